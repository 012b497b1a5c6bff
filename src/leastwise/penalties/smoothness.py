"""How rough a smooth is, in coordinates where each of its penalties is diagonal."""

from functools import lru_cache, reduce

import numpy as np

from leastwise.design.bases.smooth import Smooth
from leastwise.numeric import Matrix, Vector

# The sizes that a curve along ranks is expected to have: its bends, and a line in the input
# itself, each beside a line in the ranks.
_BENDS, _LINE = 0.7, 0.5
# The variance of a bend falls as its frequency to this power: between a random walk's 2 and a
# cubic spline's 4.
_DECAY = 3
_NARROWEST, _WIDEST = 0.02, 1_000  # gaps between knots, as the penalty sees them, over their median
_LEAST_SHARE = 1e-15  # of the largest singular value; below it there is only rounding


def roughness(smooth: Smooth) -> tuple[Matrix, Matrix]:
    """An orthonormal basis of the coefficients, and by penalty the weight of each coordinate.

    The first coordinate is the constant, which no penalty touches.
    """
    if smooth.ranked:
        bases, weights = zip(*map(_along_ranks, smooth.knots), strict=True)
        # A product with a constant is an effect of fewer inputs, and is left to their own terms.
        joint = reduce(np.kron, weights)
        kept = np.append(0, np.flatnonzero(joint))
        return reduce(np.kron, bases)[:, kept], joint[None, kept]
    bases, weights = zip(*map(_along_values, smooth.knots), strict=True)
    curvatures = np.array([grid.ravel() for grid in np.meshgrid(*weights, indexing="ij")])
    # What has no curvature gets a penalty of its own, so that the term can shrink to nothing.
    straight = np.where(curvatures.sum(axis=0) > 0, 0.0, 1.0)
    straight[0] = 0
    return reduce(np.kron, bases), np.vstack([curvatures, straight])


@lru_cache(maxsize=256)
def _along_values(knots: tuple[float, ...]) -> tuple[Matrix, Vector]:
    """For the integral of the squared second derivative. The constant and the line come first."""
    gaps = np.diff(knots)
    # Curvature goes with a gap's cube, so no one strength would suit gaps of any size.
    gaps = gaps.clip(_NARROWEST * np.median(gaps), _WIDEST * np.median(gaps))
    gaps /= gaps.sum()
    at = np.pad(np.append(0, np.cumsum(gaps)), 3, "edge")
    # The second derivative is straight between the knots: this is its square's integral.
    beside = np.diag(gaps / 6, 1)
    integral = np.diag(np.append(gaps, 0) + np.append(0, gaps)) / 3 + beside + beside.T
    # Integrating curvatures of unit size twice loses no digits where the gaps differ widely.
    curves = np.linalg.inv(np.linalg.cholesky(integral)).T
    for steps in ((at[4:-2] - at[2:-4]) / 2, (at[4:-1] - at[1:-4]) / 3):
        curves = np.pad(np.cumsum(curves * steps[:, None], axis=0), ((1, 0), (0, 0)))
    line = np.append(0, np.cumsum(at[4:-1] - at[1:-4]))
    frame = np.linalg.qr(np.column_stack([np.ones(len(line)), line]), mode="complete").Q
    turn, sizes, _ = np.linalg.svd(frame[:, 2:].T @ curves)
    weights = np.maximum(sizes / sizes[0], _LEAST_SHARE) ** -2.0
    return np.hstack([frame[:, :2], frame[:, 2:] @ turn]), np.append([0, 0], weights)


@lru_cache(maxsize=1_024)
def _along_ranks(knots: tuple[float, ...]) -> tuple[Matrix, Vector]:
    """For the heights at knots that are taken to be evenly spaced. The constant comes first."""
    size = len(knots)
    line = (np.array(knots) - knots[0]) / (knots[-1] - knots[0])
    parts = [_unit(np.arange(size, dtype=float)[:, None]), _LINE * _unit(line[:, None])]
    if size > 2:
        _, values, bends = np.linalg.svd(np.diff(np.eye(size), 2, axis=0), full_matrices=False)
        parts.append(_BENDS * _unit(bends.T * values ** (-_DECAY / 4)))
    basis, sizes, _ = np.linalg.svd(np.hstack(parts), full_matrices=False)
    constant = np.full((size, 1), size**-0.5)
    return np.hstack([constant, basis[:, : size - 1]]), np.append(0, sizes[: size - 1] ** -2.0)


def _unit(shapes: Matrix) -> Matrix:
    centred: Matrix = shapes - shapes.mean(axis=0)
    return centred / float(np.linalg.norm(centred))
