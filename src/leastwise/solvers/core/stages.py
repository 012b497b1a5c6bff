"""Runs of the one loop, between which a loss's own parameters change: θ, a scale, a bandwidth."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np

from leastwise.errors import FitError
from leastwise.families.bisquare import NORMAL_MEDIAN, Bisquare, Huber, robust_scale
from leastwise.families.family import Family
from leastwise.families.pinball import Pinball, SmoothedPinball
from leastwise.numeric import EPSILON, Indices, Matrix, Vector
from leastwise.penalties.penalty import Penalty
from leastwise.solvers.core.loop import Fit, Minimum, Precision, minimise
from leastwise.solvers.core.loss import RowsLoss
from leastwise.summary.batches import Batch
from leastwise.summary.sums import Sums

R = TypeVar("R", bound=RowsLoss)

# With smooth or shrunk terms: for a final fit, and for a held-out loss.
EXACT = Precision(decrement=1e-9, strengths=1e-5, most_retunings=200, laplace=True)
VALIDATED = Precision(decrement=1e-3, strengths=0.01, most_retunings=50, reuses=3)
# A start for the marginal likelihood of a mixed model. Separated classes still show in its steps.
BEFORE_MARGINAL = Precision(decrement=1e-9, strengths=2.0, most_retunings=30)
# Pooled strengths are a compromise, whose last digits mean nothing.
POOLED = Precision(decrement=1e-3, strengths=0.1, most_retunings=30, reuses=6)
ROUGH = Precision(decrement=0.3, strengths=0.4, most_retunings=8, reuses=4)

MOST_REFITS = 100
# The secant is trusted within this gap between the logarithms of two scales, and to this slope.
_NEAR_SCALE, _FLATTEST = 0.05, 0.1
_ROUGH_SCALE = 0.05  # a change of its logarithm that a start can ignore
_SAMPLED_ROWS = 4_000
# How far out a wild response lies, in ranges of the middle ones. An outer quantile is drawn to
# nearer ones, so those are tried first.
_WILD, _NEARLY_WILD = 20, 3
_MOST_CHASED = 3
# A level is far if most of its rows, and at least so many, lie so many robust SDs to one side.
_FAR_LEVEL_ROWS, _FAR_LEVEL, _BY_CHANCE = 3, 4.0, 0.01
_ROUNDING = 2_000 * EPSILON
# A row whose input is further than so many robust SDs from its median counts less in a start.
# This share of the rows is never far: a start on the dense end of a skewed input misses the rest.
_FAR, _MOST_NEAR = 2.5, 0.9


def alternate(
    loss: R,
    penalty: Penalty,
    point: Matrix,
    precision: Precision,
    refit: Callable[[Minimum[R]], R | None],
) -> Minimum[R]:
    """Minimises in turn with `refit`, until that gives None."""
    iterations = 0
    for _ in range(MOST_REFITS):
        fit = minimise(loss, penalty, point, precision)
        iterations += fit.iterations
        if not fit.converged or (refitted := refit(fit)) is None:
            return replace(fit, iterations=iterations)
        loss, penalty, point = refitted, fit.penalty, fit.point
    raise unsettled(loss.family)


def unsettled(family: Family) -> FitError:
    return FitError(
        f"the parameters of the {family.name} family did not settle.\n"
        "Use fewer terms, or another family."
    )


def with_parameters(fit: Fit, precision: Precision) -> Fit:
    """The fit, once the family's own parameters suit it."""
    if not fit.converged or (refitted := _refitted(fit)) is None:
        return fit
    return alternate(refitted, fit.penalty, fit.point, precision, _refitted)


def _refitted(fit: Fit) -> RowsLoss | None:
    """A `refit` of a family's own parameters. Beside REML they need fewer digits."""
    loss = fit.loss
    family = loss.family.refitted(partial(loss.total, fit.point))
    tolerance = 0 if fit.penalty.blocks is None else 1e-4
    pairs = zip(family.parameters.values(), loss.family.parameters.values(), strict=True)
    agree = all(math.isclose(a, b, rel_tol=tolerance) for a, b in pairs)
    return None if agree else replace(loss, family=family)


class ScaleSearch:
    """A `refit` of a robust loss's scale, to the residuals of the `whole` rows.

    Under a penalty the fit and its scale chase each other, so it seeks where they agree: by the
    secant, within the scales that have proved too small and too large.
    """

    def __init__(self, whole: RowsLoss, tolerance: float) -> None:
        self._whole, self._tolerance = whole, tolerance
        self._low, self._high = -math.inf, math.inf
        self._last: tuple[float, float] | None = None

    def __call__(self, fit: Minimum[R]) -> R | None:
        family, passes = fit.loss.family, partial(self._whole.total, fit.point)
        assert isinstance(family, Bisquare)
        residual_df = max(self._whole.n_rows - fit.step.effective_df, 1)
        now = math.log(family.scale)
        step = gap = math.log(robust_scale(passes, family, residual_df, self._tolerance)) - now
        self._low, self._high = (now, self._high) if gap > 0 else (self._low, now)
        if min(abs(gap), self._high - self._low) <= self._tolerance:
            return None
        if self._last is not None and abs(gap) < _NEAR_SCALE:
            step /= max((self._last[1] - gap) / (now - self._last[0]), _FLATTEST)
        self._last = now, gap
        inside = self._low < now + step < self._high
        scale = math.exp(now + step if inside else (self._low + self._high) / 2)
        scale = max(scale, family.least_scale)
        return replace(fit.loss, family=replace(family, scale=scale), unit=scale)


def fit_other_loss(
    loss: RowsLoss, penalty: Penalty, precision: Precision, near: Fit | None = None
) -> Fit:
    """The fit of a robust or a quantile loss. It finds its own start, unless a fit is `near`."""
    # These losses are far from quadratic, so REML cannot see the free fit from a monotone one.
    free = penalty if penalty.blocks is None else replace(penalty, violations=None)
    fit = _from_start(loss, rough_start(loss, free, near and near.start), precision)
    if tame := _without_chased_rows(loss, fit):
        fit = _from_start(tame, rough_start(tame, free), precision)
    if weaker := _reaching_far_levels(loss, free, fit):
        fit = _from_start(loss, rough_start(loss, weaker), precision)
    if (
        not fit.converged
        or fit.start is None
        or not (tame or penalty.violations != free.violations)
    ):
        return fit
    start = replace(fit.start, point=fit.point, last_step=fit.step)
    start = rough_start(loss, penalty, start, retunings=0)
    return _from_start(loss, start, replace(precision, most_retunings=0))


def _from_start(loss: RowsLoss, start: Fit, precision: Precision) -> Fit:
    return final_fit(loss, start.penalty, start, precision) if start.converged else start


def rough_start(
    loss: RowsLoss, penalty: Penalty, near: Fit | None = None, retunings: int = ROUGH.most_retunings
) -> Fit:
    """Near a quantile's fit, with a bandwidth that suits it; or the median's, with its scale."""
    is_quantile = isinstance(loss.family, Pinball)
    precision = replace(ROUGH, most_retunings=retunings, reuses=0)
    if near is None:
        known = (_widely_smoothed if is_quantile else _near_median)(loss, penalty)
    else:
        known = near.loss, penalty.retuned(near.penalty.strengths, near.penalty.axes), near.point
    if is_quantile:
        return alternate(*known, precision, _narrowed)
    return alternate(*known, replace(precision, move=0.01), ScaleSearch(loss, _ROUGH_SCALE))


def final_fit(loss: R, penalty: Penalty, start: Minimum[R], precision: Precision) -> Minimum[R]:
    """At a start's bandwidth; or at its scale, the nearby minimum of the efficient bisquare."""
    family = start.loss.family
    if isinstance(family, Bisquare):
        family = Bisquare(family.link, family.scale, family.least_scale)
    loss = replace(loss, family=family, unit=start.loss.unit)
    fit = minimise(loss, penalty, start.point, replace(precision, laplace=False, reuses=0))
    return replace(fit, iterations=start.iterations + fit.iterations, start=start)


def _near_median(loss: RowsLoss, penalty: Penalty) -> tuple[RowsLoss, Penalty, Matrix]:
    """A convex loss in which rows with far inputs count less, and where to start it."""
    sample = _sample(loss)
    point, spread, least = _location(loss, sample, 0.5)
    huber = replace(loss, family=Huber(loss.family.link, spread, least), unit=spread)
    frame = loss.frame
    # With very many columns, every row is far out in some.
    if 0 < len(frame.plain) <= len(sample.y) // 2 and sample.x.body.shape[1]:
        columns = np.union1d(0, frame.plain)
        cells = sample.x.of_columns(columns).dense()
        centres = np.median(cells, axis=0)
        middle, outer = np.quantile(np.abs(cells - centres), [0.5, _MOST_NEAR], axis=0)
        reach = np.maximum(_FAR * middle / NORMAL_MEDIAN, outer) * (middle > 0)
        varying = (reach > 0) | (columns == 0)
        bounds = columns[varying], centres[varying], np.where(reach > 0, reach, np.inf)[varying]
        huber = replace(huber, batches=loss.batches.mapped(partial(_discounted, *bounds)))
    return huber, penalty, point


def _widely_smoothed(loss: RowsLoss, penalty: Penalty) -> tuple[RowsLoss, Penalty, Matrix]:
    """A wide bandwidth to begin with, since Newton's method sees only the rows within it."""
    assert isinstance(loss.family, Pinball)
    point, spread, _ = _location(loss, _sample(loss), loss.family.quantiles[0])
    family = SmoothedPinball.first(loss.family, spread)
    penalty = penalty.retuned(penalty.strengths * family.density)
    return replace(loss, family=family, unit=spread), penalty, point


def _without_chased_rows(loss: RowsLoss, fit: Fit) -> RowsLoss | None:
    """The loss without its wild responses, if REML has freed a quantile's terms to reach a few.

    Where the fit reaches many, they are the true shape of the data.
    """
    if not isinstance(loss.family, Pinball) or not loss.frame.terms:
        return None
    y, (quantile,) = _sample(loss).target, loss.family.quantiles
    low, high = np.quantile(y, [min(quantile / 2, 0.1), max((1 + quantile) / 2, 0.9)])
    middle, coef = (low + high) / 2, loss.frame.coefficients(fit.point)
    ranges = [_WILD] if 0.25 < quantile < 0.75 else [_NEARLY_WILD, _WILD]
    for reach in np.multiply(ranges, high - low).tolist():
        step = partial(_wild_rows, coef, middle, reach)
        n_wild, n_reached = loss.batches.reduce(step, "Checking").parts
        if not (reach and n_wild):
            break
        if not fit.converged or 0 < n_reached <= _MOST_CHASED:
            return replace(loss, batches=loss.batches.mapped(partial(_within, middle, reach)))
    return None


def _wild_rows(coef: Matrix, middle: float, reach: float, batch: Batch) -> Sums:
    """How many responses lie beyond the reach, and how many of those the fit follows."""
    is_wild = np.abs(batch.target - middle) > reach
    return Sums((is_wild.sum(), (is_wild & (np.abs(batch.x @ coef - middle) > reach / 4)).sum()))


def _within(middle: float, reach: float, batch: Batch) -> Batch:
    is_tame = np.abs(batch.target[:, 0] - middle) <= reach
    return replace(batch, weights=batch.weighted(is_tame.astype(float)))


def _reaching_far_levels(loss: RowsLoss, penalty: Penalty, fit: Fit) -> Penalty | None:
    """A weaker penalty to start from, if the fit has left a whole shrunk level far behind.

    Its rows pull no harder for being far, so REML sees no need to free the term.
    """
    each = zip(loss.frame.terms, loss.frame.strengths, strict=True)
    shrunk = [(t.columns, at) for t, at in each if t.term.kind == "shrunk" and t.term.width == 1]
    if not (shrunk and fit.converged):
        return None
    from scipy.special import bdtrc

    coef, sample = loss.frame.coefficients(fit.point), _sample(loss)
    reach = _FAR_LEVEL * typical_size((sample.target - sample.x @ coef)[:, 0]) / NORMAL_MEDIAN
    counts, far, sizes = loss.batches.reduce(partial(_far_rows, coef, reach), "Checking").parts
    factors = np.ones(len(penalty.strengths))
    for columns, at in shrunk:
        rows, hits = counts[columns[:, 0]].round(), far[columns[:, 0]].round()
        is_far = (hits >= _FAR_LEVEL_ROWS) & (hits > rows / 2)
        chances = bdtrc(hits - 1, rows.astype(int), hits.sum(axis=0) / max(rows.sum(), 1))
        if (is_far := is_far & (chances * len(rows) < _BY_CHANCE)).any():
            factors[at] = 1e-3 / (sizes[columns[:, 0]][is_far] / hits[is_far]).max() ** 2
    return penalty.retuned(penalty.strengths * factors) if factors.min() < 1 else None


def _far_rows(coef: Matrix, reach: float, batch: Batch) -> Sums:
    """By column: its rows; and for each side, those beyond the reach and their distance in it."""
    distances = (batch.target - batch.x @ coef) / reach * [1, -1]
    is_far, across = 1.0 * (distances > 1), batch.x.T
    return Sums(
        (across @ np.ones((len(is_far), 1)), across @ is_far, across @ (is_far * distances))
    )


def _narrowed(fit: Fit) -> RowsLoss | None:
    """A `refit` of the bandwidth."""
    loss, passes = fit.loss, partial(fit.loss.total, fit.point)
    assert isinstance(loss.family, SmoothedPinball)
    family = loss.family.narrowed(passes, fit.step.effective_df, loss.n_rows)
    return None if family is None else replace(loss, family=family, unit=1 / family.density)


def _sample(loss: RowsLoss) -> Batch:
    return loss.batches.draw(_SAMPLED_ROWS / loss.batches.n_rows, 0)


def _location(loss: RowsLoss, sample: Batch, quantile: float) -> tuple[Matrix, float, float]:
    """The point of a quantile without inputs, the spread about it, and `least_scale`."""
    y, frame = sample.target[:, 0], loss.frame
    coef = np.eye(frame.n_columns, 1)
    has_intercept = (sample.x @ coef == 1).all()
    coef[0] = np.quantile(y, quantile) if has_intercept else 0
    return frame.point_of(coef), typical_size(y - coef[0]) / NORMAL_MEDIAN, least_scale(y)


def typical_size(values: Vector) -> float:
    """The median size of those that are not 0; or 1."""
    return float(np.median(np.abs(values[values != 0]))) if values.any() else 1.0


def least_scale(y: Vector) -> float:
    """A scale of residuals below which they are rounding."""
    return _ROUNDING * typical_size(y)


def _discounted(columns: Indices, centres: Vector, reach: Vector, batch: Batch) -> Batch:
    distances = (np.abs(batch.x.of_columns(columns).dense() - centres) / reach).max(axis=1)
    return replace(batch, weights=batch.weighted(np.maximum(distances, 1) ** -4.0))
