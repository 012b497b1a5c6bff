"""Which of a curve's minima is the fit. The search runs on a few thousand rows at most."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import combinations
from typing import TypeAlias

import numpy as np

from leastwise.errors import FitError
from leastwise.families.bisquare import Resistant
from leastwise.formula.curves import Curve
from leastwise.formula.syntax import Call
from leastwise.numeric import Mask, Matrix, Vector
from leastwise.penalties.penalty import Penalty
from leastwise.solvers.core import stages
from leastwise.solvers.core.loop import Minimum, minimise
from leastwise.solvers.curve.loss import FLAT, LEAST_DAMPING, CurveLoss
from leastwise.solvers.robust.estimate import s_estimate
from leastwise.solvers.robust.search import Effort, indicator_columns, promising_starts
from leastwise.summary.batches import Batch

End: TypeAlias = Minimum[CurveLoss]

_SCATTERED, _SEED = 48, 0
# The spread of the first and the last about the given starts, in powers of ten.
_NEAREST, _FURTHEST = 0.1, 2.5
_OTHER_SIGN = 0.2
_WIDTHS = -1.7, -0.5  # shares of an input's range, in powers of ten
# So many further starts are always run, and up to so many until one ends well.
_FEWEST_RESTARTS, _MOST_RESTARTS = 2, 10
_COMPARED, _MOST_STEPS = 1e-9, 100
# Another minimum replaces that of the given start if it is lower by this F, for each parameter.
_CLEARLY = 3.0
_SAME_LOSS, _SAME_SCALE, _ROUNDING = 1e-5, 1e-2, 1e-10
# A last step below this, in standard errors, is short enough where rounding stops the loop.
_SHORT_STEP = 1e-4
_RESISTANT_STARTS, _RESISTANT_EFFORT = 5, Effort(20, 2, 1)


def other_starts(curve: Curve, sample: Batch) -> list[Matrix]:
    """A grid over the rows for a named curve. For any other, points around its given starts."""
    x, y = sample.x.dense()[:, 0], sample.y[:, 0]
    sizes = np.unique(np.abs(x[x != 0])) if x.any() else np.ones(1)
    found: list[tuple[float, ...]]
    match curve.written:
        case Call("michaelis"):
            found = [(1, half) for half in np.geomspace(sizes[0] / 10, 10 * sizes[-1], 16)]
        case Call("logistic4"):
            # Both signs of the slope give the same curves. This one keeps bottom below top.
            sign = 1 if _rises(x, y) else -1
            middles = np.quantile(sizes, np.linspace(0, 1, 9))
            found = [(0, 1, m, sign * slope) for m in middles for slope in (0.5, 1.5, 5, 20)]
        case Call("exponential"):
            rates = np.append(np.geomspace(0.1, 1_000, 16), -np.geomspace(0.1, 30, 8))
            found = [(1, 0, rate) for rate in rates / (np.ptp(x) or 1)]
        case _:
            found = [*_scattered(np.array(curve.starts)), *_placed(curve, sample.x.dense())]
    return list(np.array(found, float)[:, :, None])


def _scattered(starts: Vector) -> Matrix:
    rng, shape = np.random.default_rng(_SEED), (_SCATTERED, len(starts))
    spreads = np.geomspace(_NEAREST, _FURTHEST, _SCATTERED)[:, None]
    signs = np.where(rng.random(shape) < _OTHER_SIGN * np.minimum(spreads, 1), -1, 1)
    factors = signs * 10 ** (spreads * rng.normal(size=shape))
    return np.asarray(np.where(starts == 0, 1, starts) * factors)


def _placed(curve: Curve, x: Matrix) -> Matrix:
    """With each place at some row. Any other parameter may be a width or a rate about it."""
    rng, shape = np.random.default_rng(_SEED), (_SCATTERED, len(curve.starts))
    if not (places := curve.places):
        return np.empty((0, shape[1]))
    widths = (np.ptp(x[:, min(places.values())]) or 1) * 10 ** rng.uniform(*_WIDTHS, shape)
    found = np.choose(rng.integers(3, size=shape), [np.array(curve.starts), widths, 1 / widths])
    for j, column in places.items():
        found[:, j] = rng.choice(x[:, column], _SCATTERED)
    return np.asarray(found)


def _rises(x: Vector, y: Vector) -> bool:
    ranks = np.argsort(np.argsort(y)) - (len(y) - 1) / 2
    return bool(ranks @ np.unique(x, return_inverse=True)[1] >= 0)


def descend(loss: CurveLoss, start: Matrix, move: float, most: int = _MOST_STEPS) -> End:
    """One run of the loop."""
    return minimise(loss, Penalty(), start, loss.damped(start, move), most_hessians=most)


def undetermined(end: End) -> Mask:
    """The parameters that do not move the curve there, or whose moves others can undo."""
    assert end.expansion.hessian is not None
    products = end.expansion.hessian.dense
    norms = np.sqrt(products.diagonal())
    values, vectors = np.linalg.eigh(products / norms / norms[:, None])
    shares = np.square(vectors[:, values < 3 * LEAST_DAMPING]).sum(axis=1)
    return np.asarray((shares > 1e-4) | (products.diagonal() < 2 * FLAT))


def is_settled(end: End) -> bool:
    """Whether no step is left that matters."""
    if end.converged or end.last_step is None:
        return end.converged
    noise = 2 * _SHORT_STEP**2 * end.expansion.loss / end.loss.n_rows
    return end.step.decrement < noise + _rounding(end)


def least_squares_ends(
    loss: CurveLoss, given: Matrix | None, others: Sequence[Matrix]
) -> tuple[End, list[End]]:
    """Where the runs end: the chosen one, and then all in order, from the given start on."""
    ends = [] if given is None else [descend(loss, given, _COMPARED)]
    if len(loss.linear) == len(others[0]):
        return ends[0], ends
    ranked = sorted(others, key=lambda start: loss.projected(start)[1])
    for count, start in enumerate(ranked[:_MOST_RESTARTS], 1):
        ends.append(descend(loss, start, _COMPARED))
        best = _chosen(ends, given)
        if count >= _FEWEST_RESTARTS and is_sound(best):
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


def is_lower(end: End, other: End, share: float = _SAME_LOSS) -> bool:
    """Whether its loss is below the other's by more than this share, and than rounding."""
    return end.value * (1 + share) + _rounding(end) < other.value


def is_sound(end: End) -> bool:
    """Whether it is a minimum that determines every parameter."""
    is_finite = math.isfinite(end.expansion.loss)
    return is_finite and is_settled(end) and not undetermined(end).any()


def _chosen(ends: Sequence[End], given: Matrix | None) -> End:
    """The lowest, unless a sound one is as good. Of mirror images, the nearest to the start."""
    lowest = min(ends, key=lambda end: end.value)
    size = len(lowest.point)
    clearly = _CLEARLY * size / max(lowest.loss.n_rows - size, 1)
    if given is not None and is_sound(ends[0]) and not is_lower(lowest, ends[0], clearly):
        return ends[0]
    sound = [end for end in ends if is_sound(end) and not is_lower(lowest, end)]
    if given is None or not sound:
        return [*sound, lowest][0]
    sizes = np.where(given == 0, 1, np.abs(given))
    return min(sound, key=lambda end: np.square((end.point - given) / sizes).sum())


def _rounding(end: End) -> float:
    """A loss that is as good as 0."""
    weight = end.expansion.hessian.curvature if end.expansion.hessian else 0
    return weight * (_ROUNDING * end.loss.unit) ** 2


def resistant_fit(loss: CurveLoss, sample: Batch, starts: Sequence[Matrix]) -> End | None:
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
    fits = [fit for fit in fits if math.isfinite(fit.expansion.loss)]
    scale = min((fit.loss.unit for fit in fits), default=0)
    near = [fit for fit in fits if fit.loss.unit <= scale * (1 + _SAME_SCALE)]
    return min(near, key=lambda fit: not fit.converged, default=None)
