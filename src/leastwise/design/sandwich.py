"""XᵀWX, with the levels that a solver eliminates kept apart from the other columns."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

import numpy as np

from leastwise.design.matrix import DesignMatrix, with_values
from leastwise.kernels.grouped import GroupSums, sum_by
from leastwise.kernels.sparse import sparse_gram
from leastwise.numeric import Indices, Matrix, Vector
from leastwise.numeric.products import squared_lengths
from leastwise.numeric.sparse import is_sparse

_CELLS_IN_CACHE, _LEAST_ROWS = 150_000, 600
# The products of levels with more columns than this stay sparse, unless the levels are few.
_NARROW, _FEW_LEVELS = 50, 400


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
    if not is_sparse(x.body) or x.offsets is not None:
        return Sandwich(x.panels().gram(weights))
    if blocks is None:
        return Sandwich(sparse_gram(x.body, weights)[0])
    apart = range(int(blocks[0, 0]), int(blocks[-1, -1]) + 1)
    n_others = x.shape[1] - len(apart)
    is_wide = weights.shape[1] == 1 and n_others > _NARROW and len(apart) > _FEW_LEVELS
    dense, crossed, own = sparse_gram(
        x.body, weights, apart, blocks.shape[1], with_cross=not is_wide
    )
    if is_wide:
        levels = x.body[:, apart.start : apart.stop].T.tocsr()
        others = x.body[:, np.r_[: apart.start, apart.stop : x.shape[1]]]
        crossed = with_values(levels, levels.data * weights[levels.indices, 0]) @ others
    return Sandwich(dense, crossed, own)


def _with_absorbed(x: DesignMatrix, weights: Vector) -> Sandwich:
    listed = x.listed()
    if is_sparse(listed.body) and listed.offsets is None:
        body = listed.body
        weighted = with_values(body, body.data * np.repeat(weights, np.diff(body.indptr)))
        crossed = [sum_by(c.codes, weighted, c.size).toarray() for c in x.absorbed]
    else:
        crossed = [listed.panels().level_sums(c.codes, c.size, weights) for c in x.absorbed]
    pairs = {
        (j, k): GroupSums.deferred(a.codes * b.size + b.codes, weights, a.size * b.size)
        for (j, a), (k, b) in combinations(enumerate(x.absorbed), 2)
    }
    # The first column is the intercept.
    totals, dense = np.concatenate(crossed)[None], sandwich(listed, weights[:, None]).dense
    return Sandwich(dense, totals, totals[:, :, :1, None], pairs)


def row_variances(x: DesignMatrix, root: Matrix) -> Vector:
    """The variance of each row's linear predictor; times its weight, that is its leverage.

    The coefficients have the covariance root @ root.T. Levels that share no row may share columns
    of the root, though they are independent.
    """
    size = max(_CELLS_IN_CACHE // max(root.shape[1], 1), _LEAST_ROWS)
    spreads = (x[start : start + size] @ root for start in range(0, len(x), size))
    return np.concatenate([np.empty(0), *map(squared_lengths, spreads)])
