"""Roots of inverses. NumPy has no triangular solve, and SciPy's BLAS is not held to one thread."""

import numpy as np

from leastwise.numeric import Matrix

_INVERTED_WHOLE = 48


def inverse_root(matrix: Matrix) -> Matrix:
    """The upper triangle R with R Rᵀ = matrix⁻¹; LinAlgError unless it is positive definite."""
    lower = np.linalg.cholesky(matrix)
    if not np.isfinite(lower.diagonal()).all():
        raise np.linalg.LinAlgError
    _invert(lower.T)
    return lower.T


def _invert(upper: Matrix) -> None:
    """In place, by halves."""
    if len(upper) <= _INVERTED_WHOLE:
        upper[:] = np.linalg.inv(upper)
        return
    half = len(upper) // 2
    _invert(upper[:half, :half])
    _invert(upper[half:, half:])
    upper[:half, half:] = upper[:half, :half] @ (upper[:half, half:] @ -upper[half:, half:])
