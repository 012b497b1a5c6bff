"""Which of a curve's minima is the fit. The search runs on a few thousand rows at most."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import combinations

import numpy as np

from leastwise.errors import FitError
from leastwise.families.bisquare import Resistant
from leastwise.numeric import Mask, Matrix
from leastwise.penalties.penalty import Penalty
from leastwise.solvers.core import stages
from leastwise.solvers.core.loop import Minimum, minimise
from leastwise.solvers.curve.loss import FLAT, LEAST_DAMPING, CurveLoss
from leastwise.solvers.robust.estimate import s_estimate
from leastwise.solvers.robust.search import Effort, indicator_columns, promising_starts
from leastwise.summary.batches import Batch

# So many further starts are always run, and up to so many until one ends well.
_FEWEST_RESTARTS, _MOST_RESTARTS = 2, 10
_COMPARED, _MOST_STEPS = 1e-9, 100
# Another minimum replaces that of the given start if it is lower by this F, for each parameter.
_CLEARLY = 3.0
_SAME_LOSS, _SAME_SCALE, _ROUNDING = 1e-5, 1e-2, 1e-10
# A last step below this, in standard errors, is short enough where rounding stops the loop.
_SHORT_STEP = 1e-4
_RESISTANT_STARTS, _RESISTANT_EFFORT = 5, Effort(20, 2, 1)


def descend(loss: CurveLoss, start: Matrix, move: float, most: int = _MOST_STEPS) -> Minimum:
    """One run of the loop."""
    first = loss.expand(start, curvature=True)
    return minimise(loss, Penalty(), first, loss.damped(start, move), most_hessians=most)


def undetermined(end: Minimum) -> Mask:
    """The parameters that do not move the curve there, or whose moves others can undo."""
    assert end.expansion.hessian is not None
    products = end.expansion.hessian.dense
    norms = np.sqrt(products.diagonal())
    values, vectors = np.linalg.eigh(products / norms / norms[:, None])
    shares = np.square(vectors[:, values < 3 * LEAST_DAMPING]).sum(axis=1)
    return np.asarray((shares > 1e-4) | (products.diagonal() < 2 * FLAT))


def is_settled(loss: CurveLoss, end: Minimum) -> bool:
    """Whether no step is left that matters."""
    if end.converged or end.step is None:
        return end.converged
    noise = 2 * _SHORT_STEP**2 * end.expansion.loss / loss.n_rows
    return end.step.decrement < noise + _rounding(loss, end)


def least_squares_ends(
    loss: CurveLoss, given: Matrix | None, others: Sequence[Matrix]
) -> tuple[Minimum, list[Minimum]]:
    """Where the runs end: the chosen one, and then all in order, from the given start on."""
    ends = [] if given is None else [descend(loss, given, _COMPARED)]
    if len(loss.linear) == len(others[0]):
        return ends[0], ends
    ranked = sorted(others, key=lambda start: loss.projected(start)[1])
    for count, start in enumerate(ranked[:_MOST_RESTARTS], 1):
        ends.append(descend(loss, start, _COMPARED))
        best = _chosen(loss, ends, given)
        if count >= _FEWEST_RESTARTS and is_sound(loss, best):
            break
    return best, ends


def nearest_mirror(loss: CurveLoss, point: Matrix, given: Matrix) -> Matrix:
    """The same curve, with the signs and the order of the starts where that makes no difference.

    The two rates of a * exp(-b * x) + c * exp(-d * x) can change places, and so a and c.
    """
    others = [j for j in range(len(point)) if j not in loss.linear]
    least = loss.projected(point)[1] * (1 + _SAME_LOSS) + loss.n_rows * (_ROUNDING * loss.unit) ** 2
    for j, k in [*zip(others, others, strict=True), *combinations(others, 2)]:
        mirror = point.copy()
        mirror[[j, k]] = -point[j] if j == k else point[[k, j]]
        if np.vdot(mirror - point, given) > 0 and (found := loss.projected(mirror))[1] <= least:
            point = found[0]
    return point


def loss_at(end: Minimum) -> float:
    """After the last step, if that was taken."""
    return end.step.loss if end.step and end.converged else end.expansion.loss


def is_lower(loss: CurveLoss, end: Minimum, other: Minimum, share: float = _SAME_LOSS) -> bool:
    """Whether its loss is below the other's by more than this share, and than rounding."""
    return loss_at(end) * (1 + share) + _rounding(loss, end) < loss_at(other)


def is_sound(loss: CurveLoss, end: Minimum) -> bool:
    """Whether it is a minimum that determines every parameter."""
    is_finite = math.isfinite(end.expansion.loss)
    return is_finite and is_settled(loss, end) and not undetermined(end).any()


def _chosen(loss: CurveLoss, ends: Sequence[Minimum], given: Matrix | None) -> Minimum:
    """The lowest, unless a sound one is as good. Of mirror images, the nearest to the start."""
    lowest = min(ends, key=loss_at)
    size = len(lowest.point)
    clearly = _CLEARLY * size / max(loss.n_rows - size, 1)
    if (
        given is not None
        and is_sound(loss, ends[0])
        and not is_lower(loss, lowest, ends[0], clearly)
    ):
        return ends[0]
    sound = [end for end in ends if is_sound(loss, end) and not is_lower(loss, lowest, end)]
    if given is None or not sound:
        return [*sound, lowest][0]
    sizes = np.where(given == 0, 1, np.abs(given))
    return min(sound, key=lambda end: np.square((end.point - given) / sizes).sum())


def _rounding(loss: CurveLoss, end: Minimum) -> float:
    """A loss that is as good as 0."""
    weight = end.expansion.hessian.curvature if end.expansion.hessian else 0
    return weight * (_ROUNDING * loss.unit) ** 2


def resistant_fit(loss: CurveLoss, sample: Batch, starts: Sequence[Matrix]) -> stages.Fit | None:
    """The S-estimate of the sample, which `loss` holds. The first start is always run."""
    roots = np.sqrt(sample.weighted(np.ones((len(sample.y), 1))))
    least, linear = stages.least_scale((sample.y * roots)[:, 0]), list(loss.linear)

    def resistant(start: Matrix) -> tuple[Matrix, float]:
        """With linear parameters that owe nothing to outliers, and its scale."""
        point = start.copy()
        point[linear] = 0
        (batch,) = loss.tangent(point, linear).gathered()
        x, y = batch.x.dense() * roots, (batch.target * roots)[:, 0]
        if not np.isfinite(np.square(x).sum() + y @ y):
            return point, math.inf
        if not linear:
            return point, max(stages.typical_size(y), least)
        found = promising_starts(x, y, indicator_columns(x), _RESISTANT_EFFORT, least)
        point[linear, 0], scale = found[0]
        return point, scale

    fits, plain = [], replace(loss, linear=())
    with np.errstate(all="ignore"):
        first, *others = map(resistant, starts)
    for point, scale in [first, *sorted(others, key=lambda pair: pair[1])[:_RESISTANT_STARTS]]:
        family = Resistant(loss.family.link, scale, least)
        with suppress(FitError):
            fits.append(s_estimate(plain, Penalty(), point, family, plain.damped(point, 1e-3)))
    fits = [fit for fit in fits if math.isfinite(fit.minimum.expansion.loss)]
    scale = min((fit.loss.unit for fit in fits), default=0)
    near = [fit for fit in fits if fit.loss.unit <= scale * (1 + _SAME_SCALE)]
    return min(near, key=lambda fit: not fit.minimum.converged, default=None)
