"""Products over rows that let other threads run.

`@` keeps Python's lock while it computes a result of up to 500 cells, however many rows go into
it. `np.dot` never does, but it copies an operand that is not contiguous.
"""

from typing import Any

import numpy as np

from leastwise.numeric import Matrix

_LOCKED_CELLS = 500


def cross(left: Any, right: Matrix) -> Matrix:
    """leftᵀ right, for any `left` that offers it."""
    contiguous = isinstance(left, np.ndarray) and left.flags.forc
    product: Matrix = np.dot(left.T, right) if contiguous else left.T @ right
    return product


def square(matrix: Matrix) -> Matrix:
    """matrixᵀ matrix."""
    if not matrix.flags.forc and matrix.shape[1] ** 2 <= _LOCKED_CELLS:
        matrix = matrix.copy("K")
    return cross(matrix, matrix)
