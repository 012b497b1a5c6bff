"""What robust errors share: the rows and their gradients, where the Hessian is the identity.

Working there squares no condition number.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from leastwise.design.encode import Encoder
from leastwise.design.rows import Rows
from leastwise.families.family import Derivatives, Family
from leastwise.numeric import Matrix, Vector
from leastwise.numeric.products import square
from leastwise.summary.dataset import chunk_rows
from leastwise.summary.sums import Sums

_SPARSE_FROM, _SPARSE_RATIO = 24, 3
_LEAST_CURVATURE = 1e-150


@dataclass(frozen=True, eq=False)
class Whitened:
    """Some rows of the linearised model."""

    eta: Matrix
    white: Matrix  # X times the root: by linear predictor of a joint model, row and direction
    slopes: Matrix  # minus the weighted loss's derivative by each linear predictor
    derivatives: Derivatives
    weights: Vector
    copies: Vector  # each row's frequency, or 1

    @cached_property
    def information(self) -> Vector:
        """Each row's weight in the linearised model, if there is one linear predictor."""
        return self.weights * np.maximum(self.derivatives.curvature[:, 0], _LEAST_CURVATURE)

    @cached_property
    def factors(self) -> Matrix:
        """By row, a matrix F whose FᵀF is the row's share of the Hessian."""
        white = self.white.swapaxes(0, 1)
        if len(self.white) == 1:
            return white * np.sqrt(self.information)[:, None, None]
        return self.derivatives.root_times(white) * np.sqrt(self.weights)[:, None, None]

    @property
    def leverages(self) -> Vector:
        """Of all a row's copies together, apart from any absorbed effects."""
        return np.asarray(np.einsum("ijk,ijk->i", self.factors, self.factors))

    @property
    def residuals(self) -> Matrix:
        """Pearson's, by row and output, if there is one linear predictor or it is least squares."""
        return self.slopes / np.sqrt(self.information)[:, None]

    @property
    def gradients(self) -> Matrix:
        """By output of least squares (else just one), row and direction."""
        gradients: Matrix = self.slopes.T[:, :, None] * self.white
        return gradients if len(self.white) == 1 else gradients.sum(axis=0, keepdims=True)


@dataclass(frozen=True, eq=False)
class Sandwich:
    """A solution, as a pass needs it."""

    encoder: Encoder
    family: Family
    coef: Matrix
    root: Matrix

    @property
    def is_sparse(self) -> bool:
        """Whether X is mostly the zeros of indicators."""
        design = self.encoder.design
        return len(design.columns) > max(_SPARSE_FROM, _SPARSE_RATIO * design.row_entries)

    @property
    def n_roots(self) -> int:
        """How many linear predictors share the whitened directions."""
        return len(self.root) // len(self.coef)

    @property
    def chunk_rows(self) -> int:
        return chunk_rows(self.root.shape[1] * (1 + self.coef.shape[1]))

    def whitened(self, rows: Rows) -> Whitened:
        size = self.coef.shape[1]
        if self.is_sparse:
            products = np.ascontiguousarray(self.encoder.product(rows, self._beside).T)
        else:
            products = self._beside[:-1].T @ self.encoder.predictors(rows).T
        white = products[size:].reshape(self.n_roots, self.root.shape[1], rows.size).swapaxes(1, 2)
        offset, fitted = self.encoder.offset(rows), products[:size].T
        eta, y = fitted if offset is None else fitted + offset, self.encoder.responses(rows)
        found, ones = self.family.for_weights(rows.weights).derivatives(eta, y), np.ones(rows.size)
        weights, copies = (ones if w is None else w for w in (rows.weights, rows.frequencies))
        slopes = found.residuals * weights[:, None]
        return Whitened(eta, white, slopes, found, weights, copies)

    def sparse_gradients(self, rows: Rows, slopes: Matrix) -> Any:
        """Before they are whitened: those of each linear predictor, side by side."""
        from scipy import sparse

        x = self.encoder.wide_predictors(rows).body
        return sparse.hstack([sparse.diags_array(each) @ x for each in slopes.T], format="csr")

    def gram(self, rows: Rows) -> Sums:
        """These rows' share of the whitened Hessian."""
        return Sums((square(self.whitened(rows).factors.reshape(-1, self.root.shape[1])),))

    @cached_property
    def _beside(self) -> Matrix:
        """The coefficients, then each linear predictor's root, for one product with X."""
        roots = self.root.reshape(self.n_roots, len(self.coef), self.root.shape[1])
        beside = np.concatenate([self.coef, *roots], axis=1)
        return np.concatenate([beside, np.zeros((1, beside.shape[1]))])
