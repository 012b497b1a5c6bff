"""A cost as the iterative solvers see it, whether it comes from a summary or from passes."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from leastwise.design.design import Design
from leastwise.numeric import Matrix, Vector
from leastwise.solvers.descent.objective import Objective, Point
from leastwise.solvers.null import link_unit, null_intercepts
from leastwise.solvers.problem import Problem
from leastwise.solvers.scaling import Centred, Scaling
from leastwise.summary.moments import Moments

_SPELLED_OUT = 100


@dataclass(frozen=True, eq=False)
class Cost:
    """An objective, with what is needed to scale the steps on it."""

    problem: Problem
    objective: Objective
    # The Hessian times a direction, if every row had the curvature `step_curvature(problem)`.
    hessp: Callable[[Matrix], Matrix]
    moments: Moments
    penalty_diagonal: Vector
    # Scale by the penalty alone, which must hold every slope. Steps then stay in the span of the
    # rows, as in the dual, and need not find their way back from the rest.
    in_row_span: bool = False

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
        return self.objective.at(coef)

    def dot(self, a: Matrix, b: Matrix) -> Vector:
        """One for each output of least squares, whose problems are separate; else just one."""
        products: Vector = np.einsum("ij,ij->j", a, b)
        return products if self.is_quadratic else products.sum(keepdims=True)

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
            return np.array([link_unit(self.problem)])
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

    def standardised(self) -> Centred:
        """Coordinates in which every column has the mean 0 and the deviation 1."""
        centres, variances = self._centred()
        # Only a penalty can move the coefficient of a constant column.
        sizes = np.where(variances > 0, variances, self.penalty_diagonal / self.moments.weight)
        return Centred.of(centres, np.sqrt(sizes))

    @cached_property
    def balanced(self) -> Centred:
        """Coordinates in which the Hessian has about a unit diagonal: Jacobi's preconditioner."""
        centres, variances = self._centred()
        variances = variances * self._curvature
        diagonal = variances + self.penalty_diagonal / self.moments.weight
        if self.in_row_span and (held := self.penalty_diagonal > 0).any():
            diagonal[held] = self.penalty_diagonal[held] * np.mean(
                diagonal[held] / self.penalty_diagonal[held]
            )
        return Centred.of(centres, np.sqrt(diagonal))

    @cached_property
    def penalty_shares(self) -> Vector:
        """How much of each coefficient's curvature is the penalty's."""
        return self.penalty_diagonal * np.square(self.balanced.units[:, 0]) / self.moments.weight

    def steepest_curvature(self, scaling: Scaling) -> float:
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

    def _centred(self) -> tuple[Vector, Vector]:
        means, variances = self.moments.means.copy(), np.square(self.moments.deviations)
        if not self.design.intercept:
            return np.zeros(len(means)), variances + np.square(means)
        means[0], variances[0] = 0, 1
        return means, variances


def step_curvature(problem: Problem) -> float:
    """The curvature that rates are chosen for: the greatest, or where there is none, the usual."""
    family = problem.family
    if math.isfinite(family.greatest_curvature):
        return family.greatest_curvature
    return family.typical_curvature(problem.rows.response_means)


@dataclass(frozen=True, slots=True, eq=False)
class Squares:
    """Least squares on the rows of a factor, so that a step costs no pass."""

    x: Matrix
    y: Matrix
    penalty: Matrix

    def at(self, coef: Matrix) -> Point:
        residuals, shrink = self.y - self.x @ coef, self.penalty @ coef
        loss = float(np.vdot(residuals, residuals)) / 2
        value = loss + float(np.vdot(coef, shrink)) / 2
        return Point(coef, value, loss, shrink - self.x.T @ residuals)
