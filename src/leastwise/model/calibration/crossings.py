"""Where a function of one number meets a value. It takes arrays, and is NaN where undefined."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from leastwise.numeric import Indices, Mask, Vector

Function = Callable[[Vector], Vector]


def with_turns(function: Function, grid: Vector) -> Vector:
    """The grid with each peak and trough, which may hide two crossings between points."""
    values = function(grid)
    heights = np.pad([values, -values], [(0, 0), (1, 1)], constant_values=np.inf)
    lowest = (heights[:, 1:-1] < heights[:, :-2]) & (heights[:, 1:-1] <= heights[:, 2:])
    is_peak, turns = np.nonzero(lowest & np.isfinite(values))
    if not len(turns):
        return grid
    low, high = grid[np.maximum(turns - 1, 0)], grid[np.minimum(turns + 1, len(grid) - 1)]
    side, each = np.where(is_peak, -1, 1), np.arange(len(turns))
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


def roots(
    function: Function, grid: Vector, targets: Vector, noises: Vector
) -> list[tuple[Vector, bool]]:
    """For each target: where the function meets it, and whether one point stands for a stretch.

    Within a target's noise counts as meeting it.
    """
    values = function(grid)
    surveys = [_survey(grid, values - y, noise) for y, noise in zip(targets, noises, strict=True)]
    counts = [survey.brackets.shape[1] for survey in surveys]
    y, noise, slack = np.repeat([targets, noises, [s.slack for s in surveys]], counts, axis=1)
    left, right = np.hstack([survey.brackets for survey in surveys])
    signs = np.sign(values[left] - y)
    pairs = np.array(bisect(lambda x: (function(x) - y) * signs > 0, grid[left], grid[right]))
    misses = np.abs(function(pairs.ravel()).reshape(pairs.shape) - y)
    nearer = np.where(misses[1] < misses[0], pairs[1], pairs[0])
    # A step or a pole also changes sign, but comes no nearer for being narrowed.
    step = np.maximum((grid[-1] - grid[0]) * 1e-6, 16 * np.spacing(np.abs(nearer)))
    around = np.fmax(np.abs(function(nearer - step) - y), np.abs(function(nearer + step) - y))
    met = (misses.sum(axis=0) <= np.fmax(around / 4, slack)) | (misses <= noise).any(axis=0)
    each = zip(np.split(np.where(met, nearer, np.nan), np.cumsum(counts)), surveys, strict=False)
    return [(np.union1d(own[~np.isnan(own)], s.touches), s.flat) for own, s in each]


class _Survey(NamedTuple):
    brackets: Indices  # the points to the left of each change of sign, then those to its right
    touches: list[float]  # where it is 0 without crossing, or ends so
    flat: bool
    slack: float  # coefficients that cancel make steps this small, which are only rounding


def _survey(grid: Vector, misses: Vector, noise: float) -> _Survey:
    signs = np.where(np.abs(misses) <= noise, 0, np.sign(misses))
    clear = np.flatnonzero(signs != 0)
    crossed = signs[clear[:-1]] * signs[clear[1:]] < 0
    left, right = clear[:-1][crossed], clear[1:][crossed]
    edges = np.flatnonzero(np.diff(signs == 0, prepend=False, append=False)).reshape(-1, 2)
    bracketed = set((left + 1).tolist())
    touches = [grid[(start + stop - 1) // 2] for start, stop in edges if start not in bracketed]
    flat = (grid[edges[:, 1] - 1] - grid[edges[:, 0]] > 1e-4 * (grid[-1] - grid[0])).any()
    slack = 1e-4 * float(np.nanmedian(np.abs(misses)))
    return _Survey(np.array([left, right]), touches, bool(flat), slack)


def _ranked(bits: NDArray[Any]) -> NDArray[Any]:
    """Between the bits of floats and integers in the same order. It is its own inverse."""
    return np.where(bits < 0, np.iinfo(np.int64).min - np.minimum(bits, -1), bits)
