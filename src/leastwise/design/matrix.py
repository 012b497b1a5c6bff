"""The one type for X: dense, sparse, or the user's own array without a copy."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from leastwise.numeric import Indices, Matrix, Vector
from leastwise.numeric.grouped import sum_by
from leastwise.numeric.products import cross, square
from leastwise.numeric.sparse import is_sparse as is_sparse
from leastwise.numeric.sparse import stack as stack

# Up to this many columns, p² memory and p³ time are nothing to speak of.
FEW_COLUMNS = 500


class Levels(NamedTuple):
    """A block of indicators, as each row's level. The first level has no column."""

    codes: Indices
    size: int


@dataclass(frozen=True, slots=True, eq=False)
class DesignMatrix:
    """[1 | body - offsets | absorbed levels], which offers `x @ coef` and `x.T @ residuals`.

    Subtracting the offsets would fill a sparse body, so the products allow for them instead.
    """

    body: Any  # a scipy.sparse.csr_array, or an array
    ones: bool = False
    offsets: Vector | None = None
    absorbed: tuple[Levels, ...] = ()

    @property
    def shape(self) -> tuple[int, int]:
        n_levels = sum(levels.size - 1 for levels in self.absorbed)
        return self.body.shape[0], self.body.shape[1] + self.ones + n_levels

    @property
    def T(self) -> "_Transposed":
        return _Transposed(self)

    def __len__(self) -> int:
        return int(self.body.shape[0])

    def __getitem__(self, rows: Indices | slice) -> "DesignMatrix":
        absorbed = tuple(Levels(codes[rows], size) for codes, size in self.absorbed)
        by_rows = isinstance(rows, slice) or is_sparse(self.body)
        body = self.body[rows] if by_rows else self.body.T.take(rows, axis=1).T
        return DesignMatrix(body, self.ones, self.offsets, absorbed)

    def __matmul__(self, coef: Matrix) -> Matrix:
        start = self.ones + self.body.shape[1]
        slopes = coef[int(self.ones) : start]
        eta: Matrix = self.body @ slopes
        if self.offsets is not None:
            eta += (coef[0] if self.ones else 0) - self.offsets @ slopes
        for codes, size in self.absorbed:
            effects = coef[start - 1 : start + size - 1].copy()
            effects[0], start = 0, start + size - 1
            eta += effects.take(codes, axis=0)
        return eta

    def of_columns(self, columns: Indices) -> "DesignMatrix":
        """Some of the listed columns, among which must be any column of ones."""
        own = columns[int(self.ones) :] - int(self.ones)
        offsets = None if self.offsets is None else self.offsets[own]
        return DesignMatrix(self.body[:, own], self.ones, offsets)

    def listed(self) -> "DesignMatrix":
        """Without the absorbed levels."""
        return replace(self, absorbed=())

    def dense(self) -> Matrix:
        """The cells of the listed columns. It may be the body itself, so it must not be changed."""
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
        absorbed = tuple(
            Levels(np.concatenate([part.absorbed[k].codes for part in parts]), size)
            for k, (_, size) in enumerate(parts[0].absorbed)
        )
        return replace(parts[0], body=stack([part.body for part in parts]), absorbed=absorbed)


@dataclass(frozen=True, slots=True, eq=False)
class _Transposed:
    x: DesignMatrix

    def __matmul__(self, values: Matrix) -> Matrix:
        x = self.x
        products = cross(x.body, values)
        if x.offsets is not None:
            totals = values.sum(axis=0)
            products -= np.multiply.outer(x.offsets, totals)
            products = np.concatenate([totals[None], products]) if x.ones else products
        if not x.absorbed:
            return products
        return np.concatenate([products, *(sum_by(c, values, n)[1:] for c, n in x.absorbed)])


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
