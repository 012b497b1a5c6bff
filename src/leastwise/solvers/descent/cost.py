"""What descent minimises: a family's loss plus ridge, with what is needed to scale the steps."""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from leastwise.design.design import Design
from leastwise.design.expansion import Expansion
from leastwise.families.family import Family
from leastwise.numeric import Matrix, Vector
from leastwise.penalties.ridge import RidgePenalty, ridge_penalty
from leastwise.solvers.core.frame import Centred
from leastwise.solvers.core.hessian import column_dots
from leastwise.solvers.core.loss import row_sums
from leastwise.solvers.null import null_intercepts
from leastwise.solvers.problem import Problem
from leastwise.summary.batches import Batch, Batches
from leastwise.summary.moments import Moments, summary_moments
from leastwise.summary.sums import Sums

_SPELLED_OUT = 100


class Point(NamedTuple):
    """The cost at some coefficients."""

    coef: Matrix
    value: float  # with the penalty
    loss: float  # without it
    gradient: Matrix


class Printed:
    """Coordinates that are the coefficients as they are printed. They serve like `Centred`."""

    def __init__(self, design: Design) -> None:
        from scipy.sparse.linalg import splu

        # The expansion is triangular already, so this only stores it.
        expansion = Expansion(design).sparse().tocsc()
        self._factors: Any = splu(expansion, "NATURAL", diag_pivot_thresh=0)

    def times(self, step: Matrix) -> Matrix:
        return np.asarray(self._factors.solve(step))

    def transposed_times(self, gradient: Matrix) -> Matrix:
        return np.asarray(self._factors.solve(gradient, "T"))


@dataclass(frozen=True, eq=False)
class Cost:
    """Of a wide model. Each use is one pass, and its Hessian is never formed."""

    problem: Problem
    # Scale by the penalty alone, which must hold every slope. Steps then stay in the span of the
    # rows, as in the dual, and need not find their way back from the rest.
    in_row_span: bool = False

    @property
    def batches(self) -> Batches:
        return self.problem.rows.wide_batches

    @cached_property
    def moments(self) -> Moments:
        return self.problem.rows.wide_moments

    @cached_property
    def penalty(self) -> RidgePenalty:
        return ridge_penalty(self.problem.ridge, self.design, self.moments)

    @property
    def penalty_diagonal(self) -> Vector:
        return self.penalty.centred_diagonal

    @property
    def design(self) -> Design:
        return self.problem.design

    @property
    def is_quadratic(self) -> bool:
        return self.problem.family.is_least_squares

    @property
    def is_bounded(self) -> bool:
        """Whether `hessp` bounds the Hessian everywhere, so that a constant rate is safe."""
        return math.isfinite(self.problem.family.greatest_curvature)

    def at(self, coef: Matrix) -> Point:
        step = partial(row_sums, self.problem.family, coef)
        loss, descent, _ = self.batches.reduce(step, "Fitting").parts
        shrink = self.penalty_gradient(coef)
        return Point(coef, loss + float(np.vdot(coef, shrink)) / 2, loss, shrink - descent)

    def penalty_gradient(self, coef: Matrix) -> Matrix:
        """With the family's coupling of the linear predictors."""
        if not self.penalty:
            return np.zeros(coef.shape)
        return (self.penalty @ coef) @ self.problem.family.coupling(coef.shape[1])

    def hessp(self, direction: Matrix) -> Matrix:
        """The Hessian times a direction, if all rows had the curvature that rates assume."""
        step = partial(_uniform_hessp, self._step_curvature, direction)
        return np.asarray(self.batches.reduce(step, "Fitting").parts[0] + self.penalty @ direction)

    def hessp_at(self, coef: Matrix, direction: Matrix) -> Matrix:
        """The expected Hessian at some coefficients, times a direction."""
        step = partial(_hessp, self.problem.family, coef, direction)
        (product,) = self.batches.reduce(step, "Fitting").parts
        return np.asarray(product + self.penalty_gradient(direction))

    def dot(self, a: Matrix, b: Matrix) -> Vector:
        """One for each output of least squares, whose problems are separate; else just one."""
        return column_dots(a, b) if self.is_quadratic else column_dots(a, b).sum(keepdims=True)

    def null_model(self) -> Matrix:
        """The coefficients of the intercept alone."""
        coef = np.zeros((len(self.design.columns), self.problem.n_predictors))
        if self.design.intercept and self.is_quadratic:
            coef[0] = self.moments.response_means
        elif self.design.intercept:
            coef[0] = null_intercepts(self.problem)
        return coef

    @cached_property
    def spreads(self) -> Vector:
        """The size of the linear predictors that the slopes may have to explain, by output."""
        if not self.is_quadratic:
            return np.array([self.problem.unit])
        spreads = np.sqrt(self.moments.total_squares(self.design.intercept) / self.moments.weight)
        return np.where(spreads > 0, spreads, 1)

    @cached_property
    def balanced_spreads(self) -> Vector:
        """As `spreads`, in the coordinates of `balanced`."""
        return self.spreads if self.is_bounded else self.spreads * math.sqrt(self._curvature)

    @cached_property
    def _curvature(self) -> float:
        if self.is_quadratic:
            return 1.0
        return self.problem.family.typical_curvature(self.problem.rows.response_means)

    def preconditioned(self, gradient: Matrix) -> Matrix:
        """Times about the inverse Hessian: that of `balanced`."""
        return self.balanced.times(self.balanced.transposed_times(gradient))

    @property
    def _step_curvature(self) -> float:
        """The greatest, or where there is none, the usual."""
        return self.problem.family.greatest_curvature if self.is_bounded else self._curvature

    def standardised(self) -> Centred:
        """Coordinates in which every column has the mean 0 and the deviation 1."""
        plain = Centred.standardising(self.moments, self.design.intercept)
        # Only a penalty can move the coefficient of a constant column.
        by_penalty = np.sqrt(self.penalty_diagonal / self.moments.weight)
        return Centred(plain.centres, np.where(plain.sizes > 0, plain.sizes, by_penalty))

    @cached_property
    def balanced(self) -> Centred:
        """Coordinates in which the Hessian has about a unit diagonal: Jacobi's preconditioner."""
        plain, own = (
            Centred.standardising(self.moments, self.design.intercept),
            self.penalty_diagonal,
        )
        diagonal = np.square(plain.sizes) * self._curvature + own / self.moments.weight
        if self.in_row_span and (held := own > 0).any():
            diagonal[held] = own[held] * np.mean(diagonal[held] / own[held])
        return Centred(plain.centres, np.sqrt(diagonal))

    @cached_property
    def penalty_shares(self) -> Vector:
        """How much of each coefficient's curvature is the penalty's."""
        return self.penalty_diagonal * np.square(self.balanced.units[:, 0]) / self.moments.weight

    def steepest_curvature(self, scaling: Centred | Printed) -> float:
        """The largest eigenvalue of the cost's Hessian in these coordinates, or a bound on it."""
        size = len(self.design.columns)

        def product(steps: Matrix) -> Matrix:
            turned = self.hessp(scaling.times(steps.reshape(size, -1)))
            return scaling.transposed_times(turned) / self.moments.weight

        if size <= _SPELLED_OUT:
            return float(np.linalg.eigvalsh(product(np.eye(size)))[-1])
        from scipy.sparse.linalg import LinearOperator, eigsh

        start = np.random.default_rng(0).normal(size=size)
        operator = LinearOperator(shape=(size, size), matvec=product, dtype=float)
        return float(eigsh(operator, 1, v0=start, tol=1e-4, return_eigenvectors=False)[0])


class NarrowCost(Cost):
    """Of a model that has a summary, from which the steps of least squares need no pass."""

    @property
    def batches(self) -> Batches:
        return self.problem.rows.batches

    @cached_property
    def moments(self) -> Moments:
        return summary_moments(self.design, self.problem.linear.summary)

    @cached_property
    def penalty_diagonal(self) -> Vector:
        return self.penalty.hessian.diagonal()

    @cached_property
    def summary(self) -> tuple[Matrix, Matrix]:
        """A few rows of X and Y that stand for all."""
        r = self.problem.linear.summary.r
        return r[:, self.design.x], r[:, self.design.y]

    def at(self, coef: Matrix) -> Point:
        if not self.is_quadratic:
            return super().at(coef)
        x, y = self.summary
        residuals, shrink = y - x @ coef, self.penalty.hessian @ coef
        loss = float(np.vdot(residuals, residuals)) / 2
        return Point(coef, loss + float(np.vdot(coef, shrink)) / 2, loss, shrink - x.T @ residuals)

    def hessp(self, direction: Matrix) -> Matrix:
        x, _ = self.summary
        return self._step_curvature * (x.T @ (x @ direction)) + self.penalty.hessian @ direction


def _hessp(family: Family, coef: Matrix, direction: Matrix, batch: Batch) -> Sums:
    change = family.derivatives(batch.eta(coef), batch.y).times(batch.x @ direction)
    return Sums((batch.x.T @ batch.weighted(change),))


def _uniform_hessp(curvature: float, direction: Matrix, batch: Batch) -> Sums:
    return Sums((curvature * batch.x.normal_times(batch.weights, direction),))
