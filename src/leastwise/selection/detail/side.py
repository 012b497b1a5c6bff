"""Detail fitted on one training side, as ingredients whose weights held-out rows decide."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from leastwise.design.detail import Axis, Detail, Radial, Ranks, Table
from leastwise.numeric import Indices, Matrix, Vector
from leastwise.selection.detail.radial import KernelRidge, radial_block, with_effects
from leastwise.selection.detail.tables import CLASS_CURVATURE, Booster, TableSearch
from leastwise.selection.detail.target import Target, as_predictors

# The ingredients. Only classes have the second and third, and the radial fits come last.
TABLES, READABLE, PRIOR, RADIAL = range(4)
STRENGTHS = (0.02, 0.5)  # of the radial fits
# A classifier leaves its own rows almost no residuals, so tables start from a less sure one.
_SURENESS = 0.5
_ROWS_PER_CENTRE, _MOST_OPERATIONS = 2, 4e9
_LEAST_READABLE, _MOST_READABLE, _MOST_TABLES = 0.1, 1.25, 2.0  # weights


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
        search = TableSearch(self._axes, importance, len(rows))
        self.tables = list(search.tables(Booster(self._own, start)))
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
        self._block = radial_block(own.positions, self._sizes, n_centres)
        bases = self._block.bases(self.target.positions)
        residuals, curvature = own.derivatives(self.eta[self._rows])
        if own.family.models_classes:
            # The classes themselves give a second opinion, which owes nothing to the readable one.
            centred = (own.y - np.average(own.y, axis=0, weights=own.weights)) * own.weights[
                :, None
            ]
            classes = centred[:, -residuals.shape[1] :]
            targets = [residuals / CLASS_CURVATURE, classes / CLASS_CURVATURE]
        else:
            targets = [residuals * own.weights.mean() / curvature.mean()]
        seen = bases[self._rows]
        ridge, moments = KernelRidge(self._block, seen, own.weights), seen.T @ np.hstack(targets)
        for strength in STRENGTHS:
            each = np.split(ridge.solve(moments, strength), len(targets), axis=1)
            self._fits += [(effects, bases @ effects) for effects in map(as_predictors, each)]

    def ingredients(self, rows: Indices) -> Matrix:
        """By ingredient, row and linear predictor: what a weight of 1 adds to the terms."""
        found = np.zeros((RADIAL + 2 * len(STRENGTHS), len(rows), self.eta.shape[1]))
        found[TABLES] = self._tabled[rows]
        if self.target.family.models_classes:
            found[READABLE], found[PRIOR] = self.eta[rows] - self._prior, self._prior
        for own, (_, eta) in zip(found[RADIAL:], self._fits, strict=False):
            own[:] = eta[rows]
        return found

    def detail(self, weights: Vector) -> Detail:
        """The ingredients at these weights, over just the axes that they use."""
        tables = [
            Table(table.cuts, table.cells, weights[TABLES] * table.effects)
            for table in (self.tables if weights[TABLES] else ())
        ]
        radial = None
        if self._block is not None and weights[RADIAL:].any():
            each = zip(weights[RADIAL:], self._fits, strict=False)
            radial = with_effects(self._block, np.sum([w * fit[0] for w, fit in each], axis=0))
        used = {cut.axis for table in tables for cut in table.cuts}
        place = {
            old: new for new, old in enumerate(sorted(used.union(radial.axes if radial else ())))
        }
        for j, table in enumerate(tables):
            cuts = tuple(cut._replace(axis=place[cut.axis]) for cut in table.cuts)
            tables[j] = msgspec.structs.replace(table, cuts=cuts)
        if radial is not None:
            radial = msgspec.structs.replace(radial, axes=tuple(place[j] for j in radial.axes))
        axes = tuple(self._axes[j] for j in place)
        constant = (weights[PRIOR] - weights[READABLE]) * self._prior
        return Detail(axes, tuple(tables), radial, constant, 1 + float(weights[READABLE]))


@dataclass(frozen=True, slots=True, eq=False)
class Trial:
    """A side's readable model and ingredients, on rows that they have not seen."""

    target: Target
    eta: Matrix
    ingredients: Matrix

    @classmethod
    def of(cls, side: Side, held: Indices) -> "Trial":
        return cls(side.target.at(held), side.eta[held], side.ingredients(held))


def best_weights(trials: Sequence[Trial], start: Vector | None = None) -> tuple[Vector, float]:
    """The weights with the least loss on these trials, and the share of the loss that they save."""
    from scipy.optimize import minimize

    # Sides may differ in their link, so each loss counts as a share of the readable model's.
    n_rows = sum(len(trial.eta) for trial in trials)
    units = [len(t.eta) / n_rows / (float(t.target.losses(t.eta).sum()) or 1) for t in trials]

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
