"""Fits as validation needs them: their linear predictors for any rows, and the loss of those."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import msgspec
import numpy as np

from leastwise.design.design import Design
from leastwise.design.detail import Detail
from leastwise.design.encode import Encoder
from leastwise.design.rows import Rows
from leastwise.families.family import Family
from leastwise.numeric import Indices, Mask, Matrix, Vector
from leastwise.selection.plan import Bounds, Plan
from leastwise.summary.dataset import chunk_rows
from leastwise.summary.sums import S, Sums


class Metric:
    """The loss that `select` counts, in the units that a design gives Y."""

    def __init__(self, family: Family, design: Design) -> None:
        self.family = family
        # Of the intercept alone, with any offset.
        self.constant = msgspec.structs.replace(design.of_columns([0]), variables=(), pieces=())
        self.encoder = Encoder(self.constant)
        scales = np.array([y.scale for y in design.output_variables])
        # Weights that pool squared errors over the outputs, and the unit of their root.
        self.output_weights: Vector = (scales.min() / scales) ** 2 / len(scales)
        self.unit = 1 / float(scales.min())
        self.is_root = family.loss_name == "rmse"

    def losses(self, eta: Matrix, y: Matrix, weights: Vector | None) -> Vector:
        """Each row's, which is still to be multiplied by its weight."""
        if self.family.is_least_squares:
            return np.asarray(np.square(eta - y) @ self.output_weights)
        return self.family.loss_factor * self.family.for_weights(weights).losses(eta, y)

    def totals(self, eta: Matrix, rows: Rows) -> Matrix:
        """By row: its loss times its weight, its weight, and 1."""
        losses = self.losses(eta, self.encoder.responses(rows), rows.weights)
        return np.array([losses * rows.weights_or_ones, rows.weights_or_ones, np.ones(rows.size)]).T

    def shown(self, mean: float) -> float:
        """A mean loss as it is reported: for least squares, the RMSE in the user's units."""
        return math.sqrt(mean) * self.unit if self.is_root else mean


@dataclass(frozen=True, eq=False)
class BareModel:
    """Just what gives a model's linear predictors. It can be sent to a worker."""

    design: Design
    coef: Matrix
    detail: Detail | None = None
    ceiling: float = np.inf
    shift: float | None = None  # if a log link stands in for least squares: what that takes off Y
    # For rows of the sample that it was found on: their positions, and what its terms give there.
    known: tuple[Indices, Matrix] | None = None

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder(self.design)

    def eta(self, rows: Rows) -> Matrix:
        """The linear predictors, as the family that judges the search has them."""
        if self.known is not None:
            eta = self.known[1][np.searchsorted(self.known[0], rows.indices)]
        else:
            eta, offset = self.encoder.wide_predictors(rows) @ self.coef, self.encoder.offset(rows)
            eta = eta if offset is None else eta + offset
        eta = np.minimum(self.detail.added_to(eta, rows) if self.detail else eta, self.ceiling)
        return eta if self.shift is None else np.exp(eta) - self.shift

    def held_within(self, bounds: Bounds) -> "BareModel":
        """With the effects of these inputs flat beyond their bounds."""
        return replace(self, design=self.design.held_within(bounds), known=None) if bounds else self


@dataclass(frozen=True, slots=True, eq=False)
class FoldModels:
    """Models that each predict the rows of their own cells."""

    models: Sequence[BareModel]
    cells: Sequence[Mask]

    def eta(self, rows: Rows) -> Matrix:
        """The linear predictors; NaN for a row that no model has."""
        eta = np.full((rows.size, self.models[0].coef.shape[1]), np.nan)
        for model, cells in zip(self.models, self.cells, strict=True):
            if (own := cells[rows.cells]).any():
                eta[own] = model.eta(rows.take(own))
        return eta

    def reduce(self, plan: Plan, step: Callable[[Matrix, Rows], S]) -> S:
        """One pass: `step` on the linear predictors and the rows of each chunk."""
        width = plan.whole.reader.row_filter.sparse_entries or self.models[0].design.row_entries
        dataset, size = plan.rows(np.logical_or.reduce(self.cells)), chunk_rows(int(width))
        afresh = replace(self, models=[replace(model, known=None) for model in self.models])
        return dataset.reduce(partial(afresh._apply, step), size, "Validating")

    def totals(self, plan: Plan, metric: Metric, sample: Rows | None = None) -> Matrix:
        """By cell: the sums of `Metric.totals` over a sample, or else in one pass over all rows."""
        step = partial(self._by_cell, metric)
        if sample is None:
            return np.asarray(self.reduce(plan, step).parts[0])
        own = sample.take(np.logical_or.reduce(self.cells)[sample.cells])
        return np.asarray(self._apply(step, own).parts[0])

    def _apply(self, step: Callable[[Matrix, Rows], S], rows: Rows) -> S:
        return step(self.eta(rows), rows)

    def _by_cell(self, metric: Metric, eta: Matrix, rows: Rows) -> Sums:
        cells, n_cells = np.asarray(rows.cells), len(self.cells[0])
        sums = [np.bincount(cells, column, n_cells) for column in metric.totals(eta, rows).T]
        return Sums((np.array(sums).T,))
