"""X for designs with many columns. Zeros are not stored, and the user's array is not copied."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from leastwise.numeric import Indices, Matrix, Vector

# Up to this many columns, p² memory and p³ time are nothing to speak of.
FEW_COLUMNS = 500


@dataclass(frozen=True, slots=True, eq=False)
class WideMatrix:
    """[1 | body - offsets], which offers `x @ coef` and `x.T @ residuals`.

    Subtracting the offsets would fill a sparse body, so the products allow for them instead.
    """

    body: Any  # a scipy.sparse.csr_array, or an array
    ones: bool = False
    offsets: Vector | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return self.body.shape[0], self.body.shape[1] + self.ones

    @property
    def T(self) -> "_Transposed":
        return _Transposed(self)

    def __len__(self) -> int:
        return int(self.body.shape[0])

    def __getitem__(self, rows: Indices | slice) -> "WideMatrix":
        return replace(self, body=self.body[rows])

    def __matmul__(self, coef: Matrix) -> Matrix:
        slopes = coef[int(self.ones) :]
        scores: Matrix = self.body @ slopes
        if self.offsets is not None:
            scores += (coef[0] if self.ones else 0) - self.offsets @ slopes
        return scores

    @classmethod
    def stacked(cls, parts: Sequence["WideMatrix"]) -> "WideMatrix":
        return replace(parts[0], body=stack([part.body for part in parts]))


@dataclass(frozen=True, slots=True, eq=False)
class _Transposed:
    x: WideMatrix

    def __matmul__(self, values: Matrix) -> Matrix:
        x = self.x
        products: Matrix = x.body.T @ values
        if x.offsets is None:
            return products
        totals = values.sum(axis=0)
        products -= np.multiply.outer(x.offsets, totals)
        return np.concatenate([totals[None], products]) if x.ones else products


def is_sparse(matrix: Any) -> bool:
    """Of a panel or a body, without loading SciPy."""
    return not isinstance(matrix, np.ndarray)


def stack(bodies: Sequence[Any]) -> Any:
    if not is_sparse(bodies[0]):
        return np.concatenate(bodies)
    from scipy import sparse

    return sparse.vstack(bodies, format="csr")


def with_values(matrix: Any, values: Vector) -> Any:
    """A sparse matrix with other values in the same places."""
    return type(matrix)((values, matrix.indices, matrix.indptr), shape=matrix.shape)


def rows_of(matrix: Any, entries: Indices) -> Indices:
    """The row of each of these stored entries."""
    return np.searchsorted(matrix.indptr, entries, side="right") - 1


def sparse_extremes(matrix: Any) -> tuple[Vector, Vector]:
    """Each column's low and high, counting the zeros that are not stored."""
    n_rows, width = matrix.shape
    columns = matrix.indices.astype(np.intp)
    full = np.bincount(columns, minlength=width) == n_rows
    low, high = np.where(full, np.inf, 0), np.where(full, -np.inf, 0)
    with np.errstate(invalid="ignore"):
        np.minimum.at(low, columns, matrix.data)
        np.maximum.at(high, columns, matrix.data)
    return low, high
