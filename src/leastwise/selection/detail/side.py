"""Detail fitted on one training side, as ingredients whose weights held-out rows decide."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from leastwise.design.detail import Axis, Detail, Radial, Ranks, Table, squared_distances
from leastwise.numeric import Indices, Matrix, Vector
from leastwise.selection.detail.tables import CLASS_CURVATURE, Booster, Target, as_predictors

# The ingredients. Only classes have the second and third, and the radial fits come last.
TABLES, READABLE, PRIOR, RADIAL = range(4)
STRENGTHS = (0.02, 0.5)  # of the radial fits
# A classifier leaves its own rows almost no residuals, so tables start from a less sure one.
_SURENESS = 0.5
_ROWS_PER_CENTRE, _MOST_OPERATIONS = 2, 4e9
_LEAST_READABLE, _MOST_READABLE, _MOST_TABLES = 0.1, 1.25, 2.0  # weights
_NEIGHBOURS, _JITTER = 3, 0.05
_SEARCHED_ROWS = 2_000  # for a centre's neighbours
_ROUNDING = 1e-8


@dataclass(frozen=True, slots=True, eq=False)
class Trial:
    """A side's readable model and ingredients, on rows that they have not seen."""

    target: Target
    eta: Matrix
    # By ingredient, row and linear predictor: what a weight of 1 adds to the terms.
    ingredients: Matrix


class Side:
    """Some rows of a sample to fit on, and the readable model that was fitted to them."""

    def __init__(
        self, axes: Sequence[Axis], target: Target, rows: Indices, eta: Matrix, importance: Vector
    ) -> None:
        """`target` and the readable `eta` cover the whole sample. `importance` is by axis."""
        # What lies beyond these rows must be treated as a new row would be.
        ranked = np.array([isinstance(axis, Ranks) for axis in axes])
        tops = np.where(ranked, target.positions[:, rows].max(axis=1), target.positions.max())
        self._axes = [_up_to(axis, top) for axis, top in zip(axes, tops, strict=True)]
        positions = np.minimum(target.positions, tops[:, None])
        self.target = Target(target.family, target.y, target.weights, positions)
        self._rows, self._own, self.eta = rows, self.target.at(rows), eta
        is_number = [isinstance(axis, Ranks) or len(axis.levels) == 2 for axis in axes]
        self._sizes = np.sqrt(importance) * is_number
        self._prior: Vector = np.zeros(eta.shape[1])
        start = eta[rows]
        if target.family.models_classes:
            shares = np.average(self._own.y, axis=0, weights=self._own.weights)
            self._prior = target.family.start(np.maximum(shares, 0.5 / len(rows)))
            start = self._prior + _SURENESS * (start - self._prior)
        self.tables = list(Booster(self._axes, importance, self._own, start).tables())
        self._tabled = sum((table.eta(positions) for table in self.tables), np.zeros(eta.shape))
        self._block: Radial | None = None
        # By radial fit: its effects, and its linear predictors over the sample.
        self._fits: list[tuple[Matrix, Matrix]] = []

    def fit_radial(self, most_centres: int) -> None:
        """Fits a block with up to so many centres, in place of any earlier one."""
        own, n_rows = self._own, len(self._rows)
        n_centres = min(most_centres, n_rows // _ROWS_PER_CENTRE)
        n_centres = min(n_centres, int((_MOST_OPERATIONS / n_rows) ** 0.5))
        self._block, self._fits = None, []
        if not n_centres or np.count_nonzero(self._sizes) < 2:
            return
        self._block = _radial_block(own.positions, self._sizes, n_centres)
        bases = self._block.bases(self.target.positions)
        residuals, curvature = own.derivatives(self.eta[self._rows])
        if own.family.models_classes:
            # The classes themselves give a second opinion, which owes nothing to the readable one.
            centred = own.y - np.average(own.y, axis=0, weights=own.weights)
            classes = centred[:, -residuals.shape[1] :] * own.weights[:, None]
            targets = [residuals / CLASS_CURVATURE, classes / CLASS_CURVATURE]
        else:
            targets = [residuals * own.weights.mean() / curvature.mean()]
        seen = bases[self._rows]
        ridge, moments = KernelRidge(self._block, seen, own.weights), seen.T @ np.hstack(targets)
        for strength in STRENGTHS:
            each = np.split(ridge.solve(moments, strength), len(targets), axis=1)
            self._fits += [(effects, bases @ effects) for effects in map(as_predictors, each)]

    def trial(self, rows: Indices) -> Trial:
        found = np.zeros((RADIAL + 2 * len(STRENGTHS), len(rows), self.eta.shape[1]))
        found[TABLES] = self._tabled[rows]
        if self.target.family.models_classes:
            found[READABLE], found[PRIOR] = self.eta[rows] - self._prior, self._prior
        for own, (_, eta) in zip(found[RADIAL:], self._fits, strict=False):
            own[:] = eta[rows]
        return Trial(self.target.at(rows), self.eta[rows], found)

    def detail(self, weights: Vector) -> Detail:
        """The ingredients at these weights, over just the axes that they use."""
        found = self.tables if weights[TABLES] else []
        radial = self._block if weights[RADIAL:].any() else None
        crossed = {cut.axis for table in found for cut in table.cuts}
        used = sorted(crossed.union(radial.axes if radial else ()))
        tables = []
        for table in found:
            cuts = tuple(cut._replace(axis=used.index(cut.axis)) for cut in table.cuts)
            tables.append(Table(cuts, table.cells, weights[TABLES] * table.effects))
        if radial is not None:
            each = zip(weights[RADIAL:], self._fits, strict=False)
            effects = np.sum([weight * fit[0] for weight, fit in each], axis=0)
            places = tuple(map(used.index, radial.axes))
            radial = Radial(places, radial.scales, radial.centres, effects)
        axes = tuple(self._axes[j] for j in used)
        constant = (weights[PRIOR] - weights[READABLE]) * self._prior
        return Detail(axes, tuple(tables), radial, constant, 1 + float(weights[READABLE]))


def _radial_block(positions: Indices, sizes: Vector, n_centres: int) -> Radial:
    """Bases without effects. Each axis is stretched to its size, and left out if that is 0.

    A centre is the mean of three neighbouring rows, moved a little: so it is none of the rows.
    """
    random, axes = np.random.default_rng(0), np.flatnonzero(sizes)
    chosen = positions[axes].T[random.permutation(positions.shape[1])[:_SEARCHED_ROWS]]
    # Two rows are then about 1 apart.
    scales = sizes[axes] / np.linalg.norm(sizes) / np.maximum(chosen.std(axis=0), 0.1) / 2**0.5
    points = chosen * scales
    seeds = random.permutation(np.unique(points, axis=0))[:n_centres]
    distances, centres = squared_distances(seeds, points), np.zeros(seeds.shape)
    for _ in range(_NEIGHBOURS):
        nearest = distances.argmin(axis=1)
        centres += points[nearest] / _NEIGHBOURS
        distances[np.arange(len(seeds)), nearest] = np.inf
    centres += _JITTER * points.std(axis=0) * random.standard_normal(centres.shape)
    return Radial(tuple(axes.tolist()), scales, centres, np.empty((len(centres), 0)))


class KernelRidge:
    """The normal equations of a block on some rows."""

    def __init__(self, block: Radial, bases: Matrix, weights: Vector) -> None:
        """`bases` are the block's heights in those rows."""
        weighted = bases if (weights == 1).all() else bases * np.sqrt(weights)[:, None]
        self._gram = weighted.T @ weighted
        penalty = np.exp(-np.sqrt(squared_distances(block.centres, block.centres)))
        self._penalty = weights.mean() * (penalty + _ROUNDING * len(bases) * np.eye(len(penalty)))

    def solve(self, moments: Matrix, strength: float) -> Matrix:
        """The effects, from the products of the bases with some weighted targets."""
        from scipy.linalg import cho_factor, cho_solve

        factor = cho_factor(self._gram + strength * self._penalty, check_finite=False)
        return np.asarray(cho_solve(factor, moments, check_finite=False))


def best_weights(trials: Sequence[Trial], start: Vector | None = None) -> tuple[Vector, float]:
    """The weights with the least loss on these trials, and the share of the loss that they save."""
    from scipy.optimize import minimize

    # Sides may differ in their link, so each loss counts as a share of the readable model's.
    n_rows = sum(len(trial.eta) for trial in trials)
    totals = (float(t.target.weights @ t.target.family.losses(t.eta, t.target.y)) for t in trials)
    units = [len(t.eta) / n_rows / (total or 1) for t, total in zip(trials, totals, strict=True)]

    @np.errstate(all="ignore")
    def loss_and_gradient(weights: Vector) -> tuple[float, Vector]:
        loss, gradient = 0.0, np.zeros(len(weights))
        for trial, unit in zip(trials, units, strict=True):
            target, flat = trial.target, trial.ingredients.reshape(len(weights), -1)
            eta = trial.eta + (weights @ flat).reshape(trial.eta.shape)
            found = target.family.derivatives(eta, target.y)
            loss += unit * float(target.weights @ found.losses)
            gradient -= unit * flat @ (found.residuals * target.weights[:, None]).ravel()
        return loss, gradient

    zeros = np.zeros(len(trials[0].ingredients))
    bounds: list[tuple[float, float]] = [(0, np.inf)] * len(zeros)
    bounds[:RADIAL] = (0, _MOST_TABLES), (_LEAST_READABLE - 1, _MOST_READABLE - 1), (-1, 1)
    options: Any = {"maxiter": 25, "ftol": 1e-5}
    first: Any = zeros if start is None else start
    found = minimize(loss_and_gradient, first, jac=True, bounds=bounds, options=options)
    return (found.x, 1 - float(found.fun)) if found.fun < 1 else (zeros, 0.0)


def _up_to(axis: Axis, top: int) -> Axis:
    return Ranks(axis.expression, axis.edges[:top]) if isinstance(axis, Ranks) else axis
