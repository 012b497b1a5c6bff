"""Products over rows that let other threads run.

`@` keeps Python's lock while it computes a result of up to 500 cells, however many rows go into
it. `np.dot` never does, but it copies an operand that is not contiguous, and always by rows.
"""

from typing import Any

import numpy as np

from leastwise.numeric import Matrix, Vector


def compact(matrix: Matrix) -> Matrix:
    """Contiguous, and in the order that it has."""
    return matrix if matrix.flags.forc else matrix.copy("K")


def cross(left: Any, right: Matrix) -> Matrix:
    """leftᵀ right, for any `left` that offers it."""
    contiguous = isinstance(left, np.ndarray) and left.flags.forc
    product: Matrix = np.dot(left.T, compact(right)) if contiguous else left.T @ right
    return product


def squared_lengths(rows: Matrix) -> Vector:
    """Of each row."""
    return np.asarray(np.einsum("ij,ij->i", rows, rows))


def square(matrix: Matrix) -> Matrix:
    """matrixᵀ matrix."""
    matrix = compact(matrix)
    return cross(matrix, matrix)
