"""The one type for X: dense, sparse, or the user's own array without a copy."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from leastwise.numeric import Indices, Matrix, Vector
from leastwise.numeric.products import cross, square

# Up to this many columns, p² memory and p³ time are nothing to speak of.
FEW_COLUMNS = 500


@dataclass(frozen=True, slots=True, eq=False)
class DesignMatrix:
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

    def __getitem__(self, rows: Indices | slice) -> "DesignMatrix":
        if isinstance(rows, slice) or is_sparse(self.body):
            return replace(self, body=self.body[rows])
        return replace(self, body=self.body.T.take(rows, axis=1).T)

    def __matmul__(self, coef: Matrix) -> Matrix:
        slopes = coef[int(self.ones) :]
        eta: Matrix = self.body @ slopes
        if self.offsets is not None:
            eta += (coef[0] if self.ones else 0) - self.offsets @ slopes
        return eta

    def dense(self) -> Matrix:
        """All its cells. It may be the body itself, so it must not be changed."""
        cells: Matrix = self.body.toarray() if is_sparse(self.body) else self.body
        if self.offsets is not None:
            cells = cells - self.offsets
        return np.hstack([np.ones((len(self), 1)), cells]) if self.ones else cells

    def gram(self, roots: Vector | None, y: Matrix | None = None) -> Matrix:
        """All products of [self | y], with its rows times `roots`."""
        if self.offsets is None or not self.ones or is_sparse(self.body):
            cells = self.dense() if y is None else np.hstack([self.dense(), y])
            return square(cells if roots is None else cells * roots[:, None])
        body, x = self.body, slice(1, self.shape[1])
        side = np.ones((len(self), 1 if y is None else 1 + y.shape[1]), order="F")
        if y is not None:
            side[:, 1:] = y
        if roots is not None:
            body, side = body * roots[:, None], side * roots[:, None]
        inner, edge, corner = square(body), cross(side, body), square(side)
        products = np.empty((x.stop + len(edge) - 1,) * 2)
        beside = np.array([0, *range(x.stop, len(products))])
        products[x, x], products[beside[:, None], beside] = inner, corner
        products[beside, x], products[x, beside] = edge, edge.T
        products[x] -= self.offsets[:, None] * products[0]
        products[:, x] -= products[:, :1] * self.offsets
        return products

    @classmethod
    def stacked(cls, parts: Sequence["DesignMatrix"]) -> "DesignMatrix":
        return replace(parts[0], body=stack([part.body for part in parts]))


@dataclass(frozen=True, slots=True, eq=False)
class _Transposed:
    x: DesignMatrix

    def __matmul__(self, values: Matrix) -> Matrix:
        x = self.x
        products = cross(x.body, values)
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
