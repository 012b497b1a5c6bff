"""A cost as the iterative solvers see it, whether it comes from a summary or from passes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from leastwise.design.design import Design
from leastwise.families.family import Family
from leastwise.numeric import Matrix, Vector
from leastwise.solvers.descent.scaling import Centred, Scaling
from leastwise.solvers.newton import Objective
from leastwise.solvers.objective import Point
from leastwise.summary.moments import Moments

_SPELLED_OUT = 100


@dataclass(frozen=True, eq=False)
class Cost:
    design: Design
    family: Family
    objective: Objective
    # The Hessian times a direction; for classifiers, a bound on it that holds everywhere.
    bend: Callable[[Matrix], Matrix]
    moments: Moments
    # The diagonal of the penalty's Hessian.
    penalty_diagonal: Vector
    # Scale by the penalty alone, which must hold every slope. Steps then stay in the span of the
    # rows, as in the dual, and need not find their way back from the rest.
    in_row_span: bool = False

    @property
    def n_scores(self) -> int:
        return len(self.design.output_names) - self.family.classifies

    def at(self, coef: Matrix) -> Point:
        return self.objective.at(coef, curvature=False)

    def dot(self, a: Matrix, b: Matrix) -> Vector:
        """One for each output of least squares, whose problems are separate; else just one."""
        products: Vector = np.einsum("ij,ij->j", a, b)
        return products.sum(keepdims=True) if self.family.classifies else products

    def null_model(self) -> Matrix:
        coef = np.zeros((len(self.design.columns), self.n_scores))
        means = self.moments.response_means
        if self.design.intercept and (not self.family.classifies or means.all()):
            coef[0] = self.family.link(means)
        return coef

    @cached_property
    def spreads(self) -> Vector:
        """The size of the scores that the slopes may have to explain, by output."""
        if self.family.classifies:
            return np.ones(1)
        spreads = np.sqrt(self.moments.total_squares(self.design.intercept) / self.moments.weight)
        return np.where(spreads > 0, spreads, 1)

    def standardised(self) -> Centred:
        centres, variances = self._centred()
        # Only a penalty can move the coefficient of a constant column.
        sizes = np.where(variances > 0, variances, self.penalty_diagonal / self.moments.weight)
        return Centred.of(centres, np.sqrt(sizes))

    @cached_property
    def balanced(self) -> Centred:
        """Coordinates in which the Hessian has about a unit diagonal: Jacobi's preconditioner."""
        centres, variances = self._centred()
        if self.family.classifies:
            shares = self.moments.response_means
            variances = variances * max(float((shares * (1 - shares)).mean()), 1e-6)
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

        def bent(steps: Matrix) -> Matrix:
            turned = self.bend(scaling.times(steps.reshape(size, -1)))
            return scaling.transposed_times(turned) / self.moments.weight

        if size <= _SPELLED_OUT:
            return float(np.linalg.eigvalsh(bent(np.eye(size)))[-1])
        from scipy.sparse.linalg import LinearOperator, eigsh

        start = np.random.default_rng(0).normal(size=size)
        operator = LinearOperator(shape=(size, size), matvec=bent, dtype=float)
        return float(eigsh(operator, 1, v0=start, tol=1e-4, return_eigenvectors=False)[0])

    def _centred(self) -> tuple[Vector, Vector]:
        means, variances = self.moments.means.copy(), np.square(self.moments.deviations)
        if not self.design.intercept:
            return np.zeros(len(means)), variances + np.square(means)
        means[0], variances[0] = 0, 1
        return means, variances


@dataclass(frozen=True, slots=True, eq=False)
class Squares:
    """Least squares on the rows of a factor, so that a step costs no pass."""

    x: Matrix
    y: Matrix
    penalty: Matrix

    def at(self, coef: Matrix, *, curvature: bool) -> Point:
        residuals, shrink = self.y - self.x @ coef, self.penalty @ coef
        loss = float(np.vdot(residuals, residuals)) / 2
        value = loss + float(np.vdot(coef, shrink)) / 2
        return Point(coef, value, loss, self.x.T @ residuals - shrink, None, None)
