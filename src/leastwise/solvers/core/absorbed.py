"""The Hessian of absorbed effects, as an operator: sums by level and by pair of levels.

The largest category is eliminated exactly, since its block of the normal equations is diagonal.
Conjugate gradients solve for the others, with no pass over the rows.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from leastwise.errors import FitError
from leastwise.kernels.grouped import GroupSums
from leastwise.numeric import Matrix, Vector
from leastwise.solvers.core.hessian import conjugate_gradients, ratio

_TOLERANCE = 1e-13
_SPARE_STEPS = 1_000
# Up to this many levels beside the largest category's, the rank is computed and not counted.
_EXACT_RANK = 500


class AbsorbedLevels:
    """DᵀWD for the indicators D of all the levels, category after category. It is singular."""

    def __init__(
        self, weights: Vector, sizes: Sequence[int], pairs: Mapping[tuple[int, int], GroupSums]
    ) -> None:
        """`weights` is each level's, and `pairs` that in each cell of two categories."""
        self._sizes, self._weights = list(sizes), weights
        self._totals = np.split(weights, np.cumsum(sizes[:-1]))
        self._tables = {key: self._table(*key, cells.settled()) for key, cells in pairs.items()}
        largest = int(np.argmax(sizes))
        self._first = np.arange(sizes[largest]) + sum(sizes[:largest])
        self._others = np.delete(np.arange(len(weights)), self._first)
        self._inverse = ratio(1, self._totals[largest][:, None])
        if others := [k for k in range(len(sizes)) if k != largest]:
            self._cross = sparse.hstack([self._block(largest, b) for b in others], format="csr")
            blocks = [[self._block(a, b) for b in others] for a in others]
            self._rest = sparse.block_array(blocks, format="csr")

    def solve(self, right: Matrix, squares: Vector | float) -> Matrix:
        """Effects e with DᵀWD·e = right, where that is DᵀWz for columns z with these `squares`."""
        first = right[self._first] * self._inverse
        if not len(self._others):
            return first
        rest = self._solve(right[self._others] - self._cross.T @ first, squares)
        return self._joined(first, rest)

    def __matmul__(self, effects: Matrix) -> Matrix:
        product: Matrix = self._weights[:, None] * effects
        if len(self._others):
            first, rest = effects[self._first], effects[self._others]
            product[self._first] += self._cross @ rest
            product[self._others] = self._cross.T @ first + self._rest @ rest
        return product

    def idle_effects(self) -> Matrix:
        """Random effects that cancel in every row. Where levels fall into islands, they do not
        cancel in a row that joins two, so the data does not determine its prediction.
        """
        rest = np.random.default_rng(0).normal(size=(len(self._others), 1))
        rest -= self._solve(self._reduced(rest), self._rest.diagonal() @ np.square(rest))
        return self._joined(np.zeros((len(self._first), 1)), rest)

    def _joined(self, first: Matrix, rest: Matrix) -> Matrix:
        """From the largest category's effects were it alone, and the others' effects."""
        effects = np.empty((len(self._weights), rest.shape[1]))
        effects[self._first] = first - (self._cross @ rest) * self._inverse
        effects[self._others] = rest
        return effects

    @cached_property
    def rank(self) -> int:
        """Of the indicators. With over two large categories it may be a little too high."""
        if len(self._sizes) > 2 and len(self._others) <= _EXACT_RANK:
            scale = np.sqrt(ratio(1, self._rest.diagonal()))
            schur = self._rest - self._cross.T @ self._cross.multiply(self._inverse)
            rank = np.linalg.matrix_rank(schur.toarray() * np.outer(scale, scale), 1e-10)
            return int(np.count_nonzero(self._inverse) + rank)
        # Each island of two categories lets a constant move from one to the other.
        order = np.argsort(-np.array(self._sizes), kind="stable").tolist()
        lost = [max(self._islands(a, b) for a in order[:k]) for k, b in enumerate(order) if k]
        return int(np.count_nonzero(self._weights)) - sum(lost)

    def _islands(self, a: int, b: int) -> int:
        """How many sets of levels of two categories share no row with each other."""
        a, b = sorted((a, b))
        table, size = self._tables[a, b], self._sizes[a] + self._sizes[b]
        starts = np.pad(table.indptr, (0, self._sizes[b]), mode="edge")
        graph = sparse.csr_array((table.data, table.indices + self._sizes[a], starts), (size, size))
        empty = sum(int((self._totals[c] == 0).sum()) for c in (a, b))
        return int(connected_components(graph, directed=False)[0]) - empty

    def _solve(self, right: Matrix, squares: Vector | float) -> Matrix:
        """The equations that are left when the largest category is eliminated, column by column."""
        scaled = partial(np.multiply, ratio(1, self._rest.diagonal())[:, None])
        steps = conjugate_gradients(self._reduced, scaled, right, enough=_TOLERANCE**2 * squares)
        solution = np.zeros(right.shape)
        for count, (step, _) in enumerate(steps):
            if count > 2 * len(right) + _SPARE_STEPS:
                raise FitError(
                    "the absorbed effects did not converge: their levels are linked by too few "
                    "rows.\nAbsorb fewer categories, or leave out the rare levels."
                )
            solution += step
        return solution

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
            return sparse.diags_array(self._totals[a])
        return self._tables[a, b] if a < b else self._tables[b, a].T
