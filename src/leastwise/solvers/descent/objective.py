"""What descent minimises: a family's loss over the rows, plus ridge. Each use is one pass."""

from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np

from leastwise.families.family import Family
from leastwise.numeric import Matrix
from leastwise.penalties.quadratic import QuadraticPenalty
from leastwise.solvers.core.loss import Asked, row_sums
from leastwise.summary.batches import Batch, Batches
from leastwise.summary.sums import Sums


@dataclass(frozen=True, slots=True, eq=False)
class Point:
    """The objective at some coefficients."""

    coef: Matrix
    value: float  # with the penalty
    loss: float  # without it
    gradient: Matrix


class Objective(Protocol):
    def at(self, coef: Matrix) -> Point:
        """Its value and gradient."""


@dataclass(frozen=True, slots=True, eq=False)
class Likelihood:
    """Its Hessian is an operator: it is never formed."""

    batches: Batches
    family: Family
    penalty: QuadraticPenalty

    def at(self, coef: Matrix) -> Point:
        step = partial(row_sums, self.family, coef, Asked())
        loss, descent, _ = self.batches.reduce(step, "Fitting").parts
        if not self.penalty:
            return Point(coef, loss, loss, -descent)
        shrink = self.penalty_gradient(coef)
        return Point(coef, loss + float(np.vdot(coef, shrink)) / 2, loss, shrink - descent)

    def penalty_gradient(self, coef: Matrix) -> Matrix:
        """With the family's coupling of the linear predictors."""
        return (self.penalty @ coef) @ self.family.coupling(coef.shape[1])

    def hessp(self, direction: Matrix, at: Matrix) -> Matrix:
        """The expected Hessian at some coefficients, times a direction."""
        step = partial(_hessp, self.family, direction, at)
        product: Matrix = self.batches.reduce(step, "Fitting").parts[0]
        return product + self.penalty_gradient(direction) if self.penalty else product

    def uniform_hessp(self, curvature: float, direction: Matrix) -> Matrix:
        """As `hessp`, if the loss had this curvature in every row."""
        step = partial(_uniform_hessp, curvature, direction)
        product: Matrix = self.batches.reduce(step, "Fitting").parts[0]
        return product + self.penalty @ direction if self.penalty else product


def _hessp(family: Family, direction: Matrix, at: Matrix, batch: Batch) -> Sums:
    change = family.derivatives(batch.eta(at), batch.y).times(batch.x @ direction)
    return Sums((batch.x.T @ batch.weighted(change),))


def _uniform_hessp(curvature: float, direction: Matrix, batch: Batch) -> Sums:
    return Sums((curvature * batch.x.normal_times(batch.weights, direction),))
