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
from leastwise.solvers.quantile.in_memory import (
    Columns,
    QuantileFit,
    fit_in_memory,
    jitter_size,
    not_converged,
    through,
)
from leastwise.solvers.sample import Drawn, Sample, squared_lengths, uniforms, weights_of
from leastwise.summary.batches import Batch, Batches
from leastwise.summary.sums import Sums, Together

# A row whose nearness is 1 or more is kept. Any other has the chance nearness / _THINNING.
_THINNING = 8
# So many times the rows that a round may keep would be kept, by the sum of their nearness.
_SURPLUS = 6
# The density at the fit is judged by about this many rows for each column.
_NEIGHBOURS, _METRIC_STEPS = 10, 3
_MOST_ROUNDS, _ROUNDS_BEFORE_GROWTH, _MOST_GROWTH = 100, 8, 4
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

    def residuals(self, batch: Batch) -> Vector:
        noise = self.jitter * (uniforms(batch, _JITTER_SEED) - 0.5)
        from_base = batch.target[:, 0] - batch.x @ self.base
        return np.asarray(from_base + noise - batch.x @ self.shift)

    @np.errstate(over="ignore")
    def nearness(self, batch: Batch, residuals: Vector) -> Vector:
        reach = batch.weighted(squared_lengths(batch.x @ self.metric))
        return np.asarray(np.minimum(reach / (np.abs(residuals) + _TINY), 1 / _TINY**0.5))


def fit_in_rounds(
    batches: Batches, sample: Sample, quantile: float, columns: Columns, start: Vector, most: int
) -> QuantileFit:
    """The minimum over all the rows, holding about `most` at a time. It starts on the sample."""
    weights = sample.weights * sample.counts
    first = fit_in_memory(sample.x, sample.target, weights, quantile, columns, start)
    jitter, pivots = jitter_size(sample.x, sample.target, first.coef), first.pivots
    residuals: Vector = sample.target - sample.x @ first.coef
    residuals += jitter * (np.random.default_rng(0).random(len(residuals)) - 0.5)
    metric = _metric(sample.x @ columns.root, residuals, weights, columns, most)
    now = _Round(quantile, first.coef, np.zeros(len(start)), jitter, metric)

    for number in range(_MOST_ROUNDS):
        size = most * min(1 + number // _ROUNDS_BEFORE_GROWTH, _MOST_GROWTH)
        found = batches.reduce(partial(_gather, now, size, _JITTER_SEED + 1 + number), "Fitting")
        drawn, (gradient,) = found.first, found.second.parts
        target, residuals, own_weights, nearness = drawn.values.T
        is_near = nearness > drawn.bar
        weights = own_weights * np.where(is_near, 1, _THINNING * drawn.bar / nearness)
        white, coef = drawn.x @ columns.root, now.base + now.shift
        # The kept rows bring their own part of the gradient.
        slope = gradient @ columns.root + np.where(residuals > 0, weights, 0) @ white
        vertex = columns.minimise(white, residuals, weights, slope, coef)
        step, rows, pivots = columns.root @ vertex.step, vertex.rows, pivots + vertex.pivots

        strays, changes = batches.reduce(partial(_check, now, drawn.bar, step), "Checking").parts
        if vertex.is_minimum and not strays and is_near[rows].all():
            edges = columns.root @ vertex.edges * weights[rows]
            coef = through(drawn.x[rows], target[rows], edges, coef + step)
            return QuantileFit(coef, len(rows), pivots)
        changes = changes + _LENGTHS * (gradient @ step)
        if columns.penalty is not None:
            pull = columns.penalty @ step
            changes += _LENGTHS * (coef @ pull + _LENGTHS * (step @ pull) / 2)
        step = step * _LENGTHS[changes.argmin()]
        metric = _metric(white, residuals - drawn.x @ step, weights, columns, size)
        now = replace(now, shift=now.shift + step, metric=metric)
    raise not_converged(quantile)


def _metric(
    white: Matrix, residuals: Vector, weights: Vector, columns: Columns, most: int
) -> Matrix:
    """A root of the inverse of the loss's curvature near the fit, scaled to keep `most` rows.

    A row's nearness is then its leverage among the rows near the fit. That gives each group its
    share of the sample, whether it is rare, widely spread or all tied.
    """
    size, root = white.shape[1], columns.root
    penalty = 0 if columns.penalty is None else root.T @ columns.penalty @ root
    distances = np.abs(residuals) + _TINY
    # The rows that the fit passes through say nothing of the density, at first.
    floors = np.where(distances <= np.partition(distances, size - 1)[size - 1], np.inf, 0)
    for _ in range(_METRIC_STEPS):
        scaled = white * np.sqrt(weights / np.maximum(distances, floors))[:, None]
        values, vectors = np.linalg.eigh(scaled.T @ scaled + penalty)
        inverse_root = vectors / np.sqrt(np.maximum(values, 1e-15 * values[-1]))
        floors = _NEIGHBOURS * weights * squared_lengths(white @ inverse_root)
    return np.asarray(root @ inverse_root * np.sqrt(_SURPLUS * most / size))


def _gather(now: _Round, most: int, seed: int, batch: Batch) -> Together[Drawn, Sums]:
    """The rows to keep, and the gradient of all."""
    residuals = now.residuals(batch)
    nearness = now.nearness(batch, residuals)
    priorities = nearness / np.minimum(_THINNING * uniforms(batch, seed), 1)
    values = [batch.target[:, 0], residuals, weights_of(batch), nearness]
    slopes = batch.weighted(np.where(residuals > 0, -now.quantile, 1 - now.quantile))
    return Together(Drawn.of(batch, values, priorities, most), Sums((batch.x.T @ slopes,)))


def _check(now: _Round, bar: float, step: Vector, batch: Batch) -> Sums:
    """How many far rows the step takes across, and what all that cross add to the loss.

    That is for each of `_LENGTHS` of the step.
    """
    residuals, moves = now.residuals(batch), batch.x @ step
    rows = np.flatnonzero((residuals > 0) != (residuals > moves))
    crossing, residuals = batch.take(rows), residuals[rows]
    strays = np.count_nonzero(now.nearness(crossing, residuals) <= bar * _MARGIN)
    beyond = np.maximum(np.outer(_LENGTHS, np.abs(moves[rows])) - np.abs(residuals), 0)
    return Sums((strays, beyond @ weights_of(crossing)))
