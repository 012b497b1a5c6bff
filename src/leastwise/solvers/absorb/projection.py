"""Least squares on indicators alone, from sums by level and by pair of levels.

The largest category is eliminated exactly, since its block of the normal equations is diagonal.
Conjugate gradients solve for the others, with no pass over the rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from leastwise.errors import FitError
from leastwise.numeric import Indices, Matrix, Vector
from leastwise.summary.grouped import GroupSums

_TOLERANCE = 1e-13
_SPARE_STEPS = 1_000
# Up to this many levels beside the largest category's, the rank is computed and not counted.
_EXACT_RANK = 500


@dataclass(frozen=True, slots=True, eq=False)
class LevelSums:
    """The normal equations of the indicators D for some columns Z: DᵀWD and DᵀWZ."""

    totals: tuple[GroupSums, ...]  # by category: the weight, then the weighted columns
    pairs: dict[tuple[int, int], GroupSums]  # the weight of each cell of two categories
    squares: Vector  # of the columns

    @classmethod
    def of(
        cls, codes: Sequence[Indices], sizes: Sequence[int], weighted: Matrix, z: Matrix
    ) -> Self:
        """`weighted` is W times [1 | Z], and `z` is [1 | Z] itself."""
        totals = tuple(GroupSums.of(c, weighted, n) for c, n in zip(codes, sizes, strict=True))
        pairs = {
            (a, b): GroupSums.of(
                codes[a] * sizes[b] + codes[b], weighted[:, 0], sizes[a] * sizes[b]
            )
            for a, b in combinations(range(len(codes)), 2)
        }
        return cls(totals, pairs, np.einsum("ij,ij->j", weighted, z))

    def merge(self, other: Self) -> Self:
        return type(self)(
            tuple(a.merge(b) for a, b in zip(self.totals, other.totals, strict=True)),
            {key: cells.merge(other.pairs[key]) for key, cells in self.pairs.items()},
            self.squares + other.squares,
        )


class Projection:
    """The first category must be the largest."""

    def __init__(self, sums: LevelSums) -> None:
        self._totals = [totals.dense() for totals in sums.totals]
        self._squares, self._sizes = sums.squares, [len(totals) for totals in self._totals]
        self._tables = {key: self._table(*key, cells) for key, cells in sums.pairs.items()}
        self._inverse = _reciprocal(self._totals[0][:, :1])
        others = range(1, len(self._sizes))
        if others:
            self._cross = sparse.hstack([self._tables[0, b] for b in others], format="csr")
            blocks = [[self._block(a, b) for b in others] for a in others]
            self._rest = sparse.block_array(blocks, format="csr")

    def effects(self) -> list[Matrix]:
        """By category: each level's effect on each column of [1 | Z]."""
        first, *others = self._totals
        if not others:
            return [first * self._inverse]
        right = np.vstack(others) - self._cross.T @ (first * self._inverse)
        return self._by_category(first, self._solve(right, self._squares))

    def idle_effects(self) -> list[Matrix]:
        """By category: random effects that cancel in every row. Where levels fall into islands,
        they do not cancel in a row that joins two, so the data does not determine its prediction.
        """
        rest = np.random.default_rng(0).normal(size=(sum(self._sizes[1:]), 1))
        rest -= self._solve(self._reduced(rest), self._rest.diagonal() @ np.square(rest))
        return self._by_category(np.zeros((self._sizes[0], 1)), rest)

    def _by_category(self, first: Matrix, rest: Matrix) -> list[Matrix]:
        """From the first category's totals, and the others' effects."""
        parts = np.split(rest, np.cumsum(self._sizes[1:-1]))
        return [(first - self._cross @ rest) * self._inverse, *parts]

    @cached_property
    def rank(self) -> int:
        """Of the indicators. With over two large categories it may be a little too high."""
        used = [int(np.count_nonzero(totals[:, 0])) for totals in self._totals]
        n_others = sum(self._sizes[1:])
        if len(used) > 2 and n_others <= _EXACT_RANK:
            scale = np.sqrt(_reciprocal(self._rest.diagonal()))
            schur = (
                self._rest - self._cross.T @ sparse.diags_array(self._inverse[:, 0]) @ self._cross
            )
            return used[0] + int(
                np.linalg.matrix_rank(schur.toarray() * np.outer(scale, scale), 1e-10)
            )
        # Each island of two categories lets a constant move from one to the other.
        lost = [max(self._islands(a, b) for a in range(b)) for b in range(1, len(used))]
        return sum(used) - sum(lost)

    def _islands(self, a: int, b: int) -> int:
        """How many sets of levels of two categories share no row with each other."""
        table, size = self._tables[a, b], self._sizes[a] + self._sizes[b]
        starts = np.pad(table.indptr, (0, self._sizes[b]), mode="edge")
        graph = sparse.csr_array((table.data, table.indices + self._sizes[a], starts), (size, size))
        empty = sum(int((self._totals[c][:, 0] == 0).sum()) for c in (a, b))
        return int(connected_components(graph, directed=False)[0]) - empty

    def _solve(self, right: Matrix, squares: Vector) -> Matrix:
        """The equations that are left when the first category is eliminated, column by column."""
        scale = _reciprocal(self._rest.diagonal())[:, None]
        solution, direction = np.zeros(right.shape), np.zeros(right.shape)
        residual, last = right.copy(), np.ones(right.shape[1])
        for _ in range(2 * len(right) + _SPARE_STEPS):
            size = np.einsum("ij,ij->j", residual, scale * residual)
            active = size > _TOLERANCE**2 * squares
            if not active.any():
                return solution
            direction = (scale * residual + size * _reciprocal(last) * direction) * active
            product = self._reduced(direction)
            length, last = size * _reciprocal(np.einsum("ij,ij->j", direction, product)), size
            solution += length * direction
            residual -= length * product
        raise FitError(
            "the absorbed effects did not converge: their levels are linked by too few rows.\n"
            "Absorb fewer categories, or leave out the rare levels."
        )

    def _reduced(self, rest: Matrix) -> Matrix:
        product: Matrix = self._rest @ rest - self._cross.T @ (self._inverse * (self._cross @ rest))
        return product

    def _table(self, a: int, b: int, cells: GroupSums) -> Any:
        shape = (self._sizes[a], self._sizes[b])
        filled = np.flatnonzero(cells.sums)
        # The cells are in order already, so they need no sorting into rows.
        rows, columns = np.divmod(cells.groups[filled], shape[1])
        starts = np.searchsorted(rows, np.arange(shape[0] + 1))
        return sparse.csr_array((cells.sums[filled], columns, starts), shape)

    def _block(self, a: int, b: int) -> Any:
        if a == b:
            return sparse.diags_array(self._totals[a][:, 0])
        return self._tables[a, b] if a < b else self._tables[b, a].T


def _reciprocal(values: Matrix) -> Matrix:
    """0 for a level with no weight."""
    return 1 / np.where(values > 0, values, np.inf)
