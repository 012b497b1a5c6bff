"""XᵀWX, with the levels that a solver eliminates kept apart from the other columns."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

import numpy as np

from leastwise.design.matrix import DesignMatrix, is_sparse, with_values
from leastwise.numeric import Indices, Matrix, Vector
from leastwise.numeric.grouped import GroupSums, sum_by
from leastwise.numeric.products import cross, square

# With this many columns for each entry of a row, a sparse product beats a dense one.
_SPARSE_FROM = 11
_CELLS_IN_CACHE, _LEAST_ROWS = 150_000, 600
# The products of levels with more columns than this stay sparse.
_NARROW = 50


@dataclass(frozen=True, slots=True, eq=False)
class Sandwich:
    """The first axis of each array is the layer: one for each column of weights."""

    dense: Matrix  # the other columns, with each other
    # The levels' columns with the other columns. A single layer may be a sparse matrix.
    cross: Any = None
    own: Matrix | None = None  # by level: its columns, with each other
    # By two absorbed categories: the weight in each of their cells.
    pairs: dict[tuple[int, int], GroupSums] = field(default_factory=dict)

    @classmethod
    def stacked(cls, parts: Sequence["Sandwich"]) -> "Sandwich":
        """Their layers, one after the other."""
        if len(parts) == 1:
            return parts[0]
        dense = np.concatenate([part.dense for part in parts])
        if parts[0].own is None:
            return cls(dense)
        cross = [p.cross.toarray()[None] if is_sparse(p.cross) else p.cross for p in parts]
        return cls(dense, np.concatenate(cross), np.concatenate([np.asarray(p.own) for p in parts]))

    def __add__(self, other: "Sandwich") -> "Sandwich":
        if self.own is None or other.own is None:
            return Sandwich(self.dense + other.dense)
        pairs = {key: cells.merge(other.pairs[key]) for key, cells in self.pairs.items()}
        return Sandwich(
            self.dense + other.dense, self.cross + other.cross, self.own + other.own, pairs
        )


def sandwich(x: DesignMatrix, weights: Matrix, blocks: Indices | None = None) -> Sandwich:
    """XᵀWX for each column of `weights`.

    The levels are X's absorbed ones, or `blocks`: by level, the columns of one term that only the
    level's own rows fill.
    """
    if x.absorbed:
        return _with_absorbed(x, weights[:, 0])
    if blocks is None:
        return Sandwich(_grams(x, weights))
    (n_levels, size), stop = blocks.shape, int(blocks.max()) + 1
    others = x.body[:, np.r_[: stop - blocks.size, stop : x.shape[1]]]
    levels = x.body[:, blocks.ravel()]
    columns = levels.T.tocsr()
    crossed, own = [], np.zeros((weights.shape[1], n_levels * size, size))
    for layer, w in zip(own, weights.T, strict=True):
        weighted = with_values(columns, columns.data * w[columns.indices])
        crossed.append(weighted @ others)
        inner = (weighted @ levels).tocoo()
        layer[inner.row, inner.col % size] = inner.data
    is_wide = len(crossed) == 1 and others.shape[1] > _NARROW
    return Sandwich(
        _grams(DesignMatrix(others), weights),
        crossed[0] if is_wide else np.array([layer.toarray() for layer in crossed]),
        own.reshape(-1, n_levels, size, size),
    )


def _with_absorbed(x: DesignMatrix, weights: Vector) -> Sandwich:
    listed = x.listed()
    if is_sparse(listed.body) and listed.offsets is None:
        body = listed.body
        weighted = with_values(body, body.data * np.repeat(weights, np.diff(body.indptr)))
        crossed = [sum_by(c.codes, weighted, c.size).toarray() for c in x.absorbed]
    else:
        weighted = listed.dense() * weights[:, None]
        crossed = [sum_by(c.codes, weighted, c.size) for c in x.absorbed]
    pairs = {
        (j, k): GroupSums.of(a.codes * b.size + b.codes, weights, a.size * b.size)
        for (j, a), (k, b) in combinations(enumerate(x.absorbed), 2)
    }
    # The first column is the intercept.
    totals = np.concatenate(crossed)[None]
    return Sandwich(_grams(listed, weights[:, None]), totals, totals[:, :, :1, None], pairs)


def _grams(x: DesignMatrix, weights: Matrix) -> Matrix:
    if is_sparse(x.body) and x.offsets is None:
        return _sparse_grams(x.body, weights)
    if weights.min(initial=0) >= 0:
        return np.array([x.gram(np.sqrt(w)) for w in weights.T])
    cells = x.dense()
    return np.array([cross(cells, cells * w[:, None]) for w in weights.T])


def _sparse_grams(x: Any, weights: Matrix) -> Matrix:
    n_rows, width = x.shape
    if width * n_rows > _SPARSE_FROM * x.nnz or weights.min(initial=0) < 0:
        columns = x.T.tocsr()
        weighted = (with_values(columns, columns.data * w[columns.indices]) for w in weights.T)
        return np.array([(left @ x).toarray() for left in weighted])
    grams = np.zeros((weights.shape[1], width, width))
    size = max(_CELLS_IN_CACHE // max(width, 1), _LEAST_ROWS)
    counts, cells = np.diff(x.indptr), np.empty((min(size, n_rows), width))
    # Where each entry goes among the cells of its chunk of rows.
    places = np.repeat(np.arange(n_rows) % size * width, counts) + x.indices
    for gram, roots in zip(grams, np.sqrt(weights.T), strict=True):
        values = x.data * np.repeat(roots, counts) if (roots != 1).any() else x.data
        for start in range(0, n_rows, size):
            stop = min(start + size, n_rows)
            entries = slice(x.indptr[start], x.indptr[stop])
            cells.fill(0)
            cells.ravel()[places[entries]] = values[entries]
            gram += square(cells[: stop - start])
    return grams


def row_variances(x: DesignMatrix, root: Matrix) -> Vector:
    """The variance of each row's linear predictor; times its weight, that is its leverage.

    The coefficients have the covariance root @ root.T. Levels that share no row may share columns
    of the root, though they are independent.
    """
    size = max(_CELLS_IN_CACHE // max(root.shape[1], 1), _LEAST_ROWS)
    spreads = (x[start : start + size] @ root for start in range(0, len(x), size))
    return np.concatenate([np.empty(0), *(np.einsum("ij,ij->i", s, s) for s in spreads)])
