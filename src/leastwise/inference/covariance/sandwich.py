"""What robust errors share: each row's gradient, where the inverse Hessian is the identity.

Working there squares no condition number.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from leastwise.design.encode import Encoder
from leastwise.design.rows import Rows
from leastwise.families.family import Family
from leastwise.inference.covariance.covariance import Uncertainty
from leastwise.numeric import Matrix
from leastwise.solvers.problem import Problem
from leastwise.solvers.solution import Solution
from leastwise.summary.dataset import chunk_rows
from leastwise.summary.gram import square_root

_LEVERAGE_OF_ONE = 1 - 1e-10
_SPARSE_FROM, _SPARSE_RATIO = 24, 3


@dataclass(frozen=True, eq=False)
class Sandwich:
    """A solution, as a pass needs it."""

    encoder: Encoder
    family: Family
    coef: Matrix
    root: Matrix

    @classmethod
    def of(cls, problem: Problem, solution: Solution) -> "Sandwich":
        assert solution.root is not None
        return cls(problem.rows.encoder, problem.family, solution.coef.hi, solution.root)

    @property
    def is_sparse(self) -> bool:
        """Whether X is mostly the zeros of indicators."""
        design = self.encoder.design
        return len(design.columns) > max(_SPARSE_FROM, _SPARSE_RATIO * design.row_entries)

    @property
    def chunk_rows(self) -> int:
        return chunk_rows(self.root.shape[1] * (1 + self.coef.shape[1]))

    def gradients(self, rows: Rows, *, leave_out: bool = False) -> Matrix:
        """By output of least squares (else just one), row and whitened direction.

        With `leave_out` each is that of a fit without the row; all NaN if one has leverage 1.
        """
        size, n_roots = self.coef.shape[1], len(self.root) // len(self.coef)
        if self.is_sparse:
            products = np.ascontiguousarray(self.encoder.product(rows, self._beside).T)
        else:
            products = self._beside[:-1].T @ self.encoder.predictors(rows).T
        residuals, curvature = self._residuals(rows, products[:size].T)
        # By linear predictor of a joint model, row, and whitened direction.
        white = products[size:].reshape(n_roots, self.root.shape[1], rows.size).swapaxes(1, 2)
        if leave_out:
            weights = np.ones((rows.size, 1)) if rows.weights is None else rows.weights[:, None]
            residuals = _left_out(residuals, curvature, weights, white)
        gradients: Matrix = residuals.T[:, :, None] * white
        return gradients if len(white) == 1 else gradients.sum(axis=0, keepdims=True)

    def linearised(self, rows: Rows) -> tuple[Any, Matrix, Matrix]:
        """X, sparse if `is_sparse`; the weighted residuals; and the family's curvature."""
        encoder = self.encoder
        x = encoder.wide_predictors(rows).body if self.is_sparse else encoder.predictors(rows)
        return x, *self._residuals(rows, x @ self.coef)

    @cached_property
    def _beside(self) -> Matrix:
        """The coefficients, then each linear predictor's root, for one product with X."""
        roots = np.split(self.root, len(self.root) // len(self.coef))
        return np.pad(np.hstack([self.coef, *roots]), ((0, 1), (0, 0)))

    def _residuals(self, rows: Rows, fitted: Matrix) -> tuple[Matrix, Matrix]:
        offset = self.encoder.offset(rows)
        eta, y = fitted if offset is None else fitted + offset, self.encoder.responses(rows)
        found = self.family.for_weights(rows.weights).derivatives(eta, y)
        weighted = (
            found.residuals if rows.weights is None else found.residuals * rows.weights[:, None]
        )
        return weighted, found.curvature


def sandwiched(
    classical: Uncertainty, meat: Matrix, factor: float, df: float | None
) -> Uncertainty:
    """`meat` is the whitened gradients' covariance, and `factor` its correction for few rows."""
    mixing = np.array([square_root(matrix).T for matrix in meat])
    scales = np.full(len(classical.scales), math.sqrt(factor))
    return Uncertainty(classical.roots @ mixing, scales, df)


def residual_df(problem: Problem, solution: Solution, classical: Uncertainty) -> float:
    """n - p, but at least 1."""
    n_predictors = len(classical.roots) if problem.family.models_classes else 1
    return max(problem.rows.n_rows - solution.effective_df * n_predictors, 1)


def _left_out(residuals: Matrix, curvature: Matrix, weights: Matrix, white: Matrix) -> Matrix:
    if len(white) == 1:
        leverage = weights * curvature * np.square(white[0]).sum(axis=1, keepdims=True)
        return residuals / np.where(leverage > _LEVERAGE_OF_ONE, np.nan, 1 - leverage)
    # With several linear predictors, a row's leverage is a small matrix.
    shares = curvature[:, 1:, None]
    variance = shares * np.eye(len(white)) - shares * shares.swapaxes(1, 2)
    spread = white.swapaxes(0, 1) @ white.transpose(1, 2, 0)
    free = np.eye(len(white)) - weights[:, :, None] * variance @ spread
    if (np.linalg.det(free) < 1 - _LEVERAGE_OF_ONE).any():
        return np.full(residuals.shape, np.nan)
    return np.linalg.solve(free, residuals[:, :, None])[:, :, 0]
