"""The loss of a curve. About any point it is that of a linear model whose X is the Jacobian."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from leastwise.design.bases.tangent import curve_at
from leastwise.design.matrix import DesignMatrix
from leastwise.families.gaussian import Gaussian
from leastwise.families.links import LINKS
from leastwise.formula.curves import linear_parameters
from leastwise.formula.parse import parse_expression
from leastwise.numeric import Matrix, Vector
from leastwise.solvers.core.frame import Frame
from leastwise.solvers.core.loop import Precision
from leastwise.solvers.core.loss import Expansion, RowsLoss
from leastwise.summary.batches import Batch, Batches, HeldBatch
from leastwise.summary.gram import weighted
from leastwise.summary.qr import QRSummary

# Of the Hessian's diagonal: enough to give a step where the Jacobian has dependent columns.
LEAST_DAMPING, FLAT = 1e-13, 1e-290


@dataclass(frozen=True, eq=False)
class CurveLoss(RowsLoss):
    """The X of its batches holds the curve's inputs, and a point holds its parameters."""

    shape: str
    # Those that each expansion first puts at their best: Golub and Pereyra's variable projection.
    linear: Sequence[int] = ()

    @classmethod
    def of(cls, shape: str, size: int, batch: Batch, n_rows: float) -> Self:
        """Half the squared error of rows in memory, for so many parameters and observations."""
        frame, unit = Frame.identity(size), float(np.abs(batch.y).mean()) or 1.0
        linear = linear_parameters(parse_expression(shape), size)
        # The class of least squares would tell the loop that one expansion is exact.
        family = Gaussian(LINKS["identity"])
        return cls(HeldBatch(batch), family, frame, unit, n_rows, shape, linear)

    def expand(self, point: Matrix, *, curvature: bool) -> Expansion:
        """Its point may differ in the linear parameters."""
        point = self.projected(point)[0] if self.linear else point
        sums = self.tangent(point).reduce(self.step(np.zeros(point.shape), curvature), "Fitting")
        with np.errstate(all="ignore"):
            found = self.read(point, sums)
        if found.hessian is not None:
            diagonal = np.einsum("ii->i", found.hessian.dense)
            diagonal += LEAST_DAMPING * diagonal + FLAT
            if not np.isfinite(diagonal).all():
                return Expansion(point, math.inf, point)
        return found

    def total(self, point: Matrix, function: Callable[[Matrix, Matrix, Vector], Vector]) -> Vector:
        return self.tangent(point).total(np.zeros(point.shape), function)

    def tangent(self, point: Matrix, varied: Sequence[int] | None = None) -> Batches:
        """With the curve's values as the offset, and its derivatives as X."""
        varied = range(len(point)) if varied is None else varied
        return self.batches.mapped(partial(_linearised, self.shape, point[:, 0], varied))

    def triangle(self, point: Matrix, varied: Sequence[int] | None = None) -> Matrix:
        """The R of [derivatives | residuals]."""
        return self.tangent(point, varied).reduce(_factor, "Fitting").r

    @np.errstate(all="ignore")
    def projected(self, point: Matrix) -> tuple[Matrix, float]:
        """The point with the best linear parameters, and its squared error."""
        point, linear = point.copy(), list(self.linear)
        point[linear] = 0
        r = self.triangle(point, linear)
        if not np.isfinite(r).all():
            return point * np.nan, math.inf
        norms = np.abs(r[:, :-1]).max(axis=0, initial=FLAT)
        point[linear, 0] = np.linalg.lstsq(r[:, :-1] / norms, r[:, -1], LEAST_DAMPING)[0] / norms
        return point, float(np.square(r[:, :-1] @ point[linear, 0] - r[:, -1]).sum())

    def damped(self, start: Matrix, move: float = 0.0, decrement: float = 0.0) -> Precision:
        """For a run of the loop from there."""
        sizes = np.where(start[:, 0] == 0, 1, np.abs(start[:, 0]))
        sizes[list(self.linear)] = np.inf
        return Precision(move, decrement, sizes=sizes)


def _linearised(shape: str, parameters: Vector, varied: Sequence[int], batch: Batch) -> Batch:
    values, slopes = curve_at(shape, list(batch.x.dense().T), parameters, varied)
    return replace(batch, x=DesignMatrix(slopes), offset=values[:, None])


@np.errstate(all="ignore")
def _factor(batch: Batch) -> QRSummary:
    return QRSummary.of(weighted(np.hstack([batch.x.dense(), batch.target]), batch.weights))
