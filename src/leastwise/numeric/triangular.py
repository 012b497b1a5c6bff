"""Roots of inverses. NumPy has no triangular solve, and SciPy's BLAS is not held to one thread."""

import numpy as np

from leastwise.numeric import Matrix

_INVERTED_WHOLE, _STRIP = 48, 128


def inverse_root(matrix: Matrix) -> Matrix:
    """The upper triangle R with R Rᵀ = matrix⁻¹; LinAlgError unless it is positive definite."""
    lower = np.linalg.cholesky(matrix)
    if not np.isfinite(lower.diagonal()).all():
        raise np.linalg.LinAlgError
    invert(lower.T)
    return lower.T


def invert(upper: Matrix) -> None:
    """Replace an upper triangle by its inverse, by halves."""
    if len(upper) <= _INVERTED_WHOLE:
        upper[:] = np.linalg.inv(upper)
        return
    half = len(upper) // 2
    invert(upper[:half, :half])
    invert(upper[half:, half:])
    corner = upper[:half, half:]
    corner[:] = _upper_times(upper[:half, :half], corner) @ -upper[half:, half:]


def _upper_times(upper: Matrix, other: Matrix) -> Matrix:
    """By strips, which pass over most of the zeros."""
    strips = range(0, len(upper), _STRIP)
    return np.concatenate([upper[i : i + _STRIP, i:] @ other[i:] for i in strips])


def from_root(root: Matrix) -> Matrix:
    """R Rᵀ, in a third of the time if R is an upper triangle."""
    found = np.empty((len(root), len(root)))
    for i in range(0, len(root), _STRIP):
        strip, stop = root[i : i + _STRIP], i + _STRIP
        first = int(strip.any(axis=0).argmax()) if strip.size else 0
        found[i:stop, :stop] = strip[:, first:] @ root[:stop, first:].T
        found[:i, i:stop] = found[i:stop, :i].T
    return found
