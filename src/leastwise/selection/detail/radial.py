"""Kernel ridge regression on a block of radial bases."""

import msgspec
import numpy as np

from leastwise.design.detail import Radial, squared_distances
from leastwise.numeric import Indices, Matrix, Vector

_NEIGHBOURS, _JITTER = 3, 0.05
_SEARCHED_ROWS = 2_000  # for a centre's neighbours
_ROUNDING = 1e-8


def radial_block(positions: Indices, sizes: Vector, n_centres: int) -> Radial:
    """Bases without effects. Each axis is stretched to its size, and left out if that is 0.

    A centre is the mean of three neighbouring rows, moved a little: so it is none of the rows.
    """
    random, axes = np.random.default_rng(0), np.flatnonzero(sizes)
    chosen = positions[axes].T[random.permutation(positions.shape[1])[:_SEARCHED_ROWS]]
    # Two rows are then about 1 apart.
    scales = sizes[axes] / np.linalg.norm(sizes) / np.maximum(chosen.std(axis=0), 0.1) / 2**0.5
    points = chosen * scales
    seeds = random.permutation(np.unique(points, axis=0))[:n_centres]
    distances, centres = squared_distances(seeds, points), np.zeros(seeds.shape)
    for _ in range(_NEIGHBOURS):
        nearest = distances.argmin(axis=1)
        centres += points[nearest] / _NEIGHBOURS
        distances[np.arange(len(seeds)), nearest] = np.inf
    centres += _JITTER * points.std(axis=0) * random.standard_normal(centres.shape)
    return Radial(tuple(axes.tolist()), scales, centres, np.empty((len(centres), 0)))


class KernelRidge:
    """The normal equations of a block on some rows."""

    def __init__(self, block: Radial, bases: Matrix, weights: Vector) -> None:
        """`bases` are the block's heights in those rows."""
        weighted = bases if (weights == 1).all() else bases * np.sqrt(weights)[:, None]
        self._gram = weighted.T @ weighted
        penalty = np.exp(-np.sqrt(squared_distances(block.centres, block.centres)))
        self._penalty = weights.mean() * (penalty + _ROUNDING * len(bases) * np.eye(len(penalty)))

    def solve(self, moments: Matrix, strength: float) -> Matrix:
        """The effects, from the products of the bases with some weighted targets."""
        from scipy.linalg import cho_factor, cho_solve

        factor = cho_factor(self._gram + strength * self._penalty, check_finite=False)
        return np.asarray(cho_solve(factor, moments, check_finite=False))


def with_effects(block: Radial, effects: Matrix) -> Radial:
    return msgspec.structs.replace(block, effects=effects)
