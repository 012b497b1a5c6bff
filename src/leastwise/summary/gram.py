"""The fast summary: all products of columns. It squares the condition number."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from leastwise.kernels.dense import Panels
from leastwise.numeric import Matrix, Vector


def weighted(matrix: Matrix, weights: Vector | None) -> Matrix:
    """The matrix, changed in place, whose plain least squares is the weighted one."""
    if weights is not None:
        matrix *= np.sqrt(weights)[:, None]
    return matrix


@dataclass(frozen=True, slots=True, eq=False)
class Gram:
    products: Matrix
    n_rows: int

    @classmethod
    def of(cls, matrix: Matrix) -> Self:
        # Overflow shows in the result, and the caller then takes the careful way.
        with np.errstate(all="ignore"):
            return cls(Panels([matrix]).gram()[0], len(matrix))

    def merge(self, other: Self) -> Self:
        with np.errstate(all="ignore"):
            return type(self)(self.products + other.products, self.n_rows + other.n_rows)


def square_root(products: Matrix) -> Matrix:
    """A square R with RᵀR = products, also where they are singular."""
    norms = np.sqrt(np.maximum(products.diagonal(), 0))
    units = np.where(norms > 0, norms, 1)
    values, vectors = np.linalg.eigh(products / units / units[:, None])
    root: Matrix = np.sqrt(np.maximum(values, 0))[:, None] * vectors.T * norms
    return root
