"""The careful summary: a triangular factor, from QR by blocks."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from leastwise.numeric import Matrix, Vector
from leastwise.summary.gram import Gram, square_root

_UPPER = ~np.tri(64, k=-1, dtype=bool)


@dataclass(frozen=True, slots=True, eq=False)
class QRSummary:
    """R with RᵀR = MᵀM: a few rows that stand for all those of M in any least squares."""

    r: Matrix
    n_rows: int

    @classmethod
    def of(cls, matrix: Matrix) -> Self:
        return cls(triangle(matrix), len(matrix))

    @classmethod
    def from_gram(cls, gram: Gram, n_predictors: int) -> Self | None:
        """By Cholesky, or None if that fails. The columns after the predictors may be dependent."""
        products, p = gram.products, n_predictors
        if not np.isfinite(products).all():
            return None
        # An empty cell of an interaction is a column of zeros, which needs no care.
        kept = np.flatnonzero(np.append(products.diagonal()[:p], np.ones(len(products) - p)))
        # A margin on the last columns lets one factorisation give their border too.
        own, size = products[np.ix_(kept, kept)], len(products) - p
        with np.errstate(over="ignore"):
            own[len(kept) - size :, len(kept) - size :] += np.diag(products.diagonal()[p:] + 1)
        r = np.zeros_like(products)
        try:
            r[np.ix_(kept, kept)] = np.linalg.cholesky(own).T
        except np.linalg.LinAlgError:
            return None
        border = r[:p, p:]
        r[p:, p:] = triangle(square_root(products[p:, p:] - border.T @ border))
        return cls(r, gram.n_rows)

    def merge(self, other: Self) -> Self:
        # Adding Gram matrices is cheaper, but squares the condition number.
        return type(self)(triangle(np.vstack([self.r, other.r])), self.n_rows + other.n_rows)

    def moments(self, ones: int) -> tuple[float, Vector, Vector]:
        """The total weight, and each column's mean and standard deviation (divisor n)."""
        constant = self.r[:, ones]
        weight = float(constant @ constant)
        means = constant @ self.r / weight
        spread = np.linalg.norm(self.r - np.outer(constant, means), axis=0)
        return weight, means, spread / np.sqrt(weight)


def triangle(matrix: Matrix) -> Matrix:
    """The R of a QR decomposition."""
    if not len(matrix):
        return matrix
    if matrix.shape[1] > len(_UPPER):
        return np.asarray(np.linalg.qr(matrix, mode="r"))
    # For a small factor, NumPy takes longer to clear the lower half than to compute it.
    top = np.linalg.qr(matrix, mode="raw")[0].T[: matrix.shape[1]]
    return np.where(_UPPER[: len(top), : top.shape[1]], top, 0.0).copy("C")
