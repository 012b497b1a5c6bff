"""Where a function of one number crosses zero. It is called on arrays, and NaN where undefined."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leastwise.numeric import Mask, Vector

Function = Callable[[Vector], Vector]


def with_turns(function: Function, grid: Vector) -> Vector:
    """The grid with each nearest approach to 0, which may hide two crossings between points."""
    values = function(grid)
    size = np.pad(np.abs(values), 1, constant_values=np.inf)
    turns = np.flatnonzero((size[1:-1] < size[:-2]) & (size[1:-1] <= size[2:]))
    if not len(turns):
        return grid
    low, high = grid[np.maximum(turns - 1, 0)], grid[np.minimum(turns + 1, len(grid) - 1)]
    side, each = np.where(values[turns] < 0, -1, 1), np.arange(len(turns))
    for _ in range(16):
        points = np.linspace(low, high, 9)
        heights = function(points.ravel()).reshape(points.shape) * side
        best = np.where(np.isnan(heights), np.inf, heights).argmin(axis=0)
        low, high = points[np.maximum(best - 1, 0), each], points[np.minimum(best + 1, 8), each]
    return np.union1d(grid, points[best, each])


def bisect(holds: Callable[[Vector], Mask], yes: Vector, no: Vector) -> tuple[Vector, Vector]:
    """Narrows each pair to neighbouring floats, of which `holds` is true for the first only.

    It halves the count of floats between them, so an edge at 1e-200 is as sharp as one at 1.
    """
    a, b = _ranked(yes.view(np.int64)), _ranked(no.view(np.int64))
    for _ in range(64 * bool(len(a))):
        middle = (a >> 1) + (b >> 1) + (a & b & 1)
        held = holds(_ranked(middle).view(float))
        a, b = np.where(held, middle, a), np.where(held, b, middle)
    return _ranked(a).view(float), _ranked(b).view(float)


def roots(function: Function, grid: Vector, noise: float) -> tuple[Vector, bool]:
    """All of them in order, and whether one stands for a flat stretch. Within `noise` is 0."""
    values = function(grid)
    signs = np.where(np.abs(values) <= noise, 0, np.sign(values))
    clear = np.flatnonzero(signs != 0)
    crossed = signs[clear[:-1]] * signs[clear[1:]] < 0
    left, right = clear[:-1][crossed], clear[1:][crossed]
    pairs = np.array(bisect(lambda x: function(x) * signs[left] > 0, grid[left], grid[right]))
    misses = np.abs(function(pairs.ravel())).reshape(pairs.shape)
    nearer = np.where(misses[1] < misses[0], pairs[1], pairs[0])
    # A step or a pole also changes sign, but comes no nearer to 0 for being narrowed.
    step = np.maximum((grid[-1] - grid[0]) * 1e-6, 16 * np.spacing(np.abs(nearer)))
    around = np.fmax(np.abs(function(nearer - step)), np.abs(function(nearer + step)))
    # Coefficients that cancel make small steps of their own, which are only rounding.
    slack = np.fmax(around / 4, 1e-4 * np.nanmedian(np.abs(values)))
    found = list(nearer[(misses.sum(axis=0) <= slack) | (misses <= noise).any(axis=0)])
    # Where it touches 0 without crossing, or ends there.
    edges = np.flatnonzero(np.diff(signs == 0, prepend=False, append=False)).reshape(-1, 2)
    bracketed = set((left + 1).tolist())
    found += [grid[(start + stop - 1) // 2] for start, stop in edges if start not in bracketed]
    widths = grid[edges[:, 1] - 1] - grid[edges[:, 0]]
    return np.unique(found), bool((widths > 1e-4 * (grid[-1] - grid[0])).any())


def _ranked(bits: NDArray[Any]) -> NDArray[Any]:
    """Between the bits of floats and integers in the same order. It is its own inverse."""
    return np.where(bits < 0, np.iinfo(np.int64).min - np.minimum(bits, -1), bits)
