"""One quantile of a table of any length, exactly, from samples of bounded size.

As Portnoy and Koenker saw, a row far from the fit matters only by its side, so such rows add up to
one slope. Each round keeps the rows near the present fit, adds up all the rest, and solves that.
If none of the rest changes sides, the answer is that of all the rows. A thin sample of the rest is
kept too, so that a round which is not the last still comes much nearer.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from leastwise.numeric import Matrix, Vector
from leastwise.numeric.products import squared_lengths
from leastwise.solvers.quantile.simplex import (
    Columns,
    QuantileFit,
    fit_in_memory,
    jitter_size,
    not_converged,
    through,
)
from leastwise.solvers.sample import Drawn, WeightedSample, few_rows, uniforms
from leastwise.summary.batches import Batch, Batches
from leastwise.summary.sums import Sums, Together

# A row whose nearness is 1 or more is kept. Any other has the chance nearness / _THINNING.
_THINNING = 8
# So many times the rows that a round may keep would be kept, by the sum of their nearness.
_SURPLUS = 6
# This share of a round's rows is drawn from all alike, or many ties could crowd out the rest.
_UNIFORM_SHARE = 0.2
# The density at the fit is judged by about this many rows for each column.
_NEIGHBOURS, _METRIC_STEPS = 10, 3
_MOST_ROUNDS, _ROUNDS_BEFORE_GROWTH, _MOST_GROWTH = 100, 8, 4
_MANY_CROSSED = 30
_JITTER_SEED = 1
_LENGTHS = 0.5 ** np.arange(30)
_TINY, _MARGIN = 1e-300, 1 + 1e-9


@dataclass(frozen=True, slots=True, eq=False)
class _Round:
    """The present fit, base + shift. The base never moves, so ties round alike in every pass."""

    quantile: float
    base: Vector
    shift: Vector
    jitter: float
    # A row's nearness is its weight times |x @ metric|², over its distance from the fit.
    metric: Matrix
    # The first of these is taken to be at most this, so most rows need not be looked at.
    most_reach: float

    def about(self, metric: Matrix, *seen: tuple[Matrix, Vector]) -> "_Round":
        """With a new metric. `seen` holds rows and their weights, among them the most extreme."""
        reach = max((weights * squared_lengths(x @ metric)).max() for x, weights in seen)
        return replace(self, metric=metric, most_reach=float(reach))

    def residuals(self, batch: Batch) -> Vector:
        noise = self.jitter * (uniforms(batch, _JITTER_SEED) - 0.5)
        from_base = batch.target[:, 0] - batch.x @ self.base
        return np.asarray(from_base + noise - batch.x @ self.shift)

    @np.errstate(over="ignore")
    def nearness(self, x: Matrix, weights: Vector, residuals: Vector) -> Vector:
        reach = np.minimum(weights * squared_lengths(x @ self.metric), self.most_reach)
        return np.asarray(np.minimum(reach / (np.abs(residuals) + _TINY), 1 / _TINY**0.5))


def fit_in_rounds(
    batches: Batches,
    sample: WeightedSample,
    quantile: float,
    columns: Columns,
    start: Vector,
    most: int,
) -> QuantileFit:
    """The minimum over all the rows, holding about `most` at a time. It starts on the sample."""
    weights, n_rows = sample.weights * sample.counts, sample.counts.sum()
    first = fit_in_memory(sample.x, sample.target, weights, quantile, columns, start)
    jitter, pivots = jitter_size(sample.x, sample.target, first.coef), first.pivots
    residuals: Vector = sample.target - sample.x @ first.coef
    residuals += jitter * (np.random.default_rng(0).random(len(residuals)) - 0.5)
    metric = _metric(sample.x @ columns.root, residuals, weights, columns, most)
    extremes = sample.x, sample.weights
    now = _Round(quantile, first.coef, np.zeros(len(start)), jitter, metric, np.inf)
    now = now.about(metric, extremes)

    for number in range(_MOST_ROUNDS):
        size = most * min(1 + number // _ROUNDS_BEFORE_GROWTH, _MOST_GROWTH)
        floor, seed = _UNIFORM_SHARE * size / n_rows, _JITTER_SEED + 1 + number
        gathered = batches.reduce(partial(_gather, now, size, floor, seed), "Fitting")
        drawn, (gradient,) = gathered.first, gathered.second.parts
        target, residuals, own_weights, nearness = drawn.values.T
        is_near = nearness > drawn.bar
        chances = np.where(is_near, 1, np.maximum(nearness / (_THINNING * drawn.bar), floor))
        weights = own_weights / chances
        white, coef = drawn.x @ columns.root, now.base + now.shift
        # The kept rows bring their own part of the gradient.
        slope = gradient @ columns.root + np.where(residuals > 0, weights, 0) @ white
        vertex = columns.minimise(white, residuals, weights, slope, coef)
        step, rows, pivots = vertex.step, vertex.rows, pivots + vertex.pivots

        crossed = (residuals > 0) != (residuals > drawn.x @ step)
        # A first step that takes many far rows across is surely not the last, nor a wild one.
        if number or not vertex.is_minimum or np.count_nonzero(crossed & ~is_near) < _MANY_CROSSED:
            found = batches.reduce(partial(_check, now, drawn.bar, step), "Checking")
            strays, beyond = found.parts
            if vertex.is_minimum and not strays and is_near[rows].all():
                exact = through(drawn.x[rows], target[rows], vertex.edges, coef + step)
                return QuantileFit(exact, len(rows), pivots)
            step = step * _best_length(columns, coef, step, gradient, beyond)
        metric = _metric(white, residuals - drawn.x @ step, weights, columns, size)
        now = replace(now, shift=now.shift + step).about(metric, extremes, (drawn.x, own_weights))
    raise not_converged(quantile)


def _best_length(
    columns: Columns, coef: Vector, step: Vector, gradient: Vector, beyond: Vector
) -> float:
    """The one of `_LENGTHS` that lowers the whole loss most. `beyond` is from `_check`."""
    changes = beyond + _LENGTHS * (gradient @ step)
    if columns.penalty is not None:
        bend = columns.penalty @ step
        changes += _LENGTHS * (coef @ bend + _LENGTHS * (step @ bend) / 2)
    return float(_LENGTHS[changes.argmin()])


def _metric(
    white: Matrix, residuals: Vector, weights: Vector, columns: Columns, most: int
) -> Matrix:
    """A root of the inverse of the loss's curvature near the fit, scaled to keep `most` rows.

    A row's nearness is then its leverage among the rows near the fit. That gives each group its
    share of the sample, whether it is rare, widely spread or all tied.
    """
    size, root = white.shape[1], columns.root
    distances = np.abs(residuals) + _TINY
    # The rows that the fit passes through say nothing of the density, at first.
    floors = np.where(distances <= np.partition(distances, size - 1)[size - 1], np.inf, 0)
    for _ in range(_METRIC_STEPS):
        scaled = white * np.sqrt(weights / np.maximum(distances, floors))[:, None]
        values, vectors = np.linalg.eigh(scaled.T @ scaled + columns.curvature)
        inverse_root = vectors / np.sqrt(np.maximum(values, 1e-15 * values[-1]))
        floors = _NEIGHBOURS * weights * squared_lengths(white @ inverse_root)
    return np.asarray(root @ inverse_root * np.sqrt(_SURPLUS * most / size))


def _gather(now: _Round, most: int, floor: float, seed: int, batch: Batch) -> Together[Drawn, Sums]:
    """The rows to keep, and the gradient of all."""
    residuals, luck = now.residuals(batch), uniforms(batch, seed)
    gradient = batch.x.T @ batch.weighted((residuals <= 0) - now.quantile)
    hurdles = np.where(luck < floor, 0, np.minimum(_THINNING * luck, 1))
    rows = np.flatnonzero(np.abs(residuals) * hurdles < now.most_reach)
    x, weights, residuals = few_rows(batch, rows), batch.weights_or_ones[rows], residuals[rows]
    nearness = now.nearness(x, weights, residuals)
    priorities = np.full(len(rows), np.inf)
    np.divide(nearness, hurdles[rows], out=priorities, where=hurdles[rows] > 0)
    values = [batch.target[rows, 0], residuals, weights, nearness]
    return Together(Drawn.of(x, values, priorities, most), Sums((gradient,)))


def _check(now: _Round, bar: float, step: Vector, batch: Batch) -> Sums:
    """How many far rows the step takes across, and what all that cross add to the loss.

    That is for each of `_LENGTHS` of the step.
    """
    residuals, moves = now.residuals(batch), batch.x @ step
    rows = np.flatnonzero((residuals > 0) != (residuals > moves))
    x, weights, residuals = few_rows(batch, rows), batch.weights_or_ones[rows], residuals[rows]
    strays = np.count_nonzero(now.nearness(x, weights, residuals) <= bar * _MARGIN)
    beyond = np.maximum(np.outer(_LENGTHS, np.abs(moves[rows])) - np.abs(residuals), 0)
    return Sums((strays, beyond @ weights))
