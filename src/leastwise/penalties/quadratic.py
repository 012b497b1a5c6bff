"""Quadratic penalties, in blocks: each adds strength·‖root·w‖²/2 for some of the coefficients."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from leastwise.numeric import Matrix, Vector
from leastwise.numeric.double import Double


@dataclass(frozen=True, slots=True, eq=False)
class PenaltyBlock:
    """strength·‖root @ w[columns]‖²/2, in the solver's columns."""

    columns: slice
    root: Any  # a vector for a diagonal, or a dense or sparse matrix
    strength: float
    # What rounding took from a dense root, for iterative refinement.
    remainder: Matrix | None = None

    def gradient(self, coef: Matrix) -> Matrix:
        """By its own columns."""
        own, root = coef[self.columns], self.root
        product: Matrix = (
            np.square(root)[:, None] * own if root.ndim == 1 else root.T @ (root @ own)
        )
        return self.strength * product

    def diagonal(self) -> Vector:
        """Of its Hessian, by its own columns."""
        squares = self.root * self.root
        return np.asarray(self.strength * (squares if squares.ndim == 1 else squares.sum(axis=0)))

    def rows(self, n_columns: int) -> Double:
        """The root, dense, over all the columns and without the strength."""
        root = np.diag(self.root) if self.root.ndim == 1 else self.root
        hi, lo = np.zeros((2, root.shape[0], n_columns))
        hi[:, self.columns] = root if isinstance(root, np.ndarray) else root.toarray()
        if self.remainder is not None:
            lo[:, self.columns] = self.remainder
        return Double(hi, lo)


@dataclass(frozen=True, eq=False)
class QuadraticPenalty:
    """The sum of some blocks. It is false if there are none."""

    n_columns: int
    blocks: tuple[PenaltyBlock, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.blocks)

    def __matmul__(self, coef: Matrix) -> Matrix:
        """The gradient, without forming a square matrix."""
        gradient = np.zeros(coef.shape)
        for block in self.blocks:
            gradient[block.columns] += block.gradient(coef)
        return gradient

    def diagonal(self) -> Vector:
        """Of the Hessian."""
        diagonal = np.zeros(self.n_columns)
        for block in self.blocks:
            diagonal[block.columns] += block.diagonal()
        return diagonal

    @cached_property
    def root(self) -> Matrix:
        """Rows to stack under the design: the penalty is half their squared error."""
        rows = [math.sqrt(b.strength) * b.rows(self.n_columns).hi for b in self.blocks]
        return np.vstack([np.empty((0, self.n_columns)), *rows])

    @cached_property
    def hessian(self) -> Matrix:
        """As a dense matrix."""
        return self.root.T @ self.root
