"""The one type for X: dense, sparse, or the user's own array without a copy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from leastwise.kernels.dense import Panels, add_effects, dense_normal_times
from leastwise.kernels.grouped import sum_by
from leastwise.kernels.sparse import sparse_normal_times
from leastwise.numeric import Indices, Matrix, Vector
from leastwise.numeric.products import cross
from leastwise.numeric.sparse import as_dense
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

    Subtracting the offsets would fill a sparse body or copy a very wide one, so for those the
    products allow for them instead.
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
        body = self.body[rows] if isinstance(rows, slice) else take_rows(self.body, rows)
        return DesignMatrix(body, self.ones, self.offsets, absorbed)

    def __matmul__(self, coef: Matrix) -> Matrix:
        start = self.ones + self.body.shape[1]
        if self._is_tiled:
            eta = self.panels().times(coef[:start])
        else:
            slopes = coef[int(self.ones) : start]
            eta = self.body @ slopes
            if self.offsets is not None:
                eta += (coef[0] if self.ones else 0) - self.offsets @ slopes
        for codes, size in self.absorbed:
            effects = coef[start - 1 : start + size - 1].reshape(size, -1).copy()
            effects[0], start = 0, start + size - 1
            add_effects(eta if eta.ndim > 1 else eta[:, None], effects, codes)
        return eta

    @property
    def _is_tiled(self) -> bool:
        return isinstance(self.body, np.ndarray) and self.body.shape[1] <= FEW_COLUMNS

    def panels(self, *beside: Matrix) -> Panels:
        """The listed columns, and then any others, for the kernels."""
        offsets = self.offsets
        if beside and offsets is not None:
            offsets = np.concatenate([offsets, *(np.zeros(part.shape[1]) for part in beside)])
        return Panels([as_dense(self.body), *beside], offsets, ones=self.ones)

    def normal_times(self, weights: Vector | None, direction: Matrix) -> Matrix:
        """XᵀWX times some directions. For one, a wide X is read from memory just once."""
        by_rows = is_sparse(self.body) or (self.body.flags.c_contiguous and not self._is_tiled)
        if direction.shape[1] > 1 or self.absorbed or not by_rows:
            change = self @ direction
            return self.T @ (change if weights is None else change * weights[:, None])
        slopes, offsets = direction[int(self.ones) :, 0], self.offsets
        constant = self.ones * direction[0, 0] - (0 if offsets is None else offsets @ slopes)
        kernel = sparse_normal_times if is_sparse(self.body) else dense_normal_times
        products, total = kernel(self.body, weights, slopes, constant)
        if offsets is not None:
            products -= total * offsets
        return (np.append(total, products) if self.ones else products)[:, None]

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
        cells: Matrix = as_dense(self.body)
        if self.offsets is not None:
            cells = cells - self.offsets
        return np.hstack([np.ones((len(self), 1)), cells]) if self.ones else cells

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
        if x._is_tiled:
            products = x.panels().transposed_times(values)
        else:
            products = cross(x.body, values)
            if x.offsets is not None:
                totals = values.sum(axis=0)
                products -= np.multiply.outer(x.offsets, totals)
                products = np.concatenate([totals[None], products]) if x.ones else products
        if not x.absorbed:
            return products
        return np.concatenate([products, *(sum_by(c, values, n)[1:] for c, n in x.absorbed)])


def take_rows(matrix: Any, rows: Indices) -> Any:
    """Some rows, in the layout that the matrix has. Changing that costs as much again."""
    if is_sparse(matrix) or matrix.strides[0] > matrix.strides[1]:
        return matrix[rows]
    return matrix.T.take(rows, axis=1).T


def with_values(matrix: Any, values: Vector) -> Any:
    """A sparse matrix with other values in the same places."""
    return type(matrix)((values, matrix.indices, matrix.indptr), shape=matrix.shape)


def by_column(function: Callable[[Any, Vector], Any], matrix: Any, values: Vector) -> Any:
    """The function of each stored cell and its column's value, as a new matrix."""
    if is_sparse(matrix):
        return with_values(matrix, function(matrix.data, values[matrix.indices]))
    return function(matrix, values)


def rows_of(matrix: Any, entries: Indices) -> Indices:
    """The row of each of these stored entries."""
    return np.searchsorted(matrix.indptr, entries, side="right") - 1


def column_extremes(panels: Sequence[Any]) -> Matrix:
    """The lows and the negated highs of the columns, NaN where one is missing."""
    if not panels:
        return np.empty((2, 0))
    if not is_sparse(first := panels[0]):
        return Panels(panels).extremes()
    columns = first.indices.astype(np.intp)
    is_full = np.bincount(columns, minlength=first.shape[1]) == first.shape[0]
    # A column that is not full holds zeros too.
    low, high = np.where(is_full, np.inf, 0), np.where(is_full, -np.inf, 0)
    with np.errstate(invalid="ignore"):
        np.minimum.at(low, columns, first.data)
        np.maximum.at(high, columns, first.data)
    return np.hstack([np.array([low, -high]), column_extremes(panels[1:])])
