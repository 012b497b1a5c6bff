"""Starts for the S-estimate, of which one should be free of outliers.

Most pass exactly through a few random rows, as in Salibián-Barrera and Yohai's fast-S. So few rows
would miss levels, so indicators are first taken out by median regression, as in Maronna and
Yohai's M-S estimate.
"""

from dataclasses import dataclass

import numpy as np

from leastwise.families import bisquare
from leastwise.families.bisquare import BREAKDOWN, NORMAL_MEDIAN, RESISTANT
from leastwise.numeric import Mask, Matrix, Vector
from leastwise.solvers.quantile.simplex import Columns, fit_in_memory

_SEED = 0
_SCORED_ROWS, _SCORED_PER_COLUMN = 500, 15
_OPERATIONS, _FEWEST_SUBSETS = 1e10, 10
_CELLS_AT_ONCE = 1_000_000
_SCALE_STEPS, _DAMPING = 4, 1e-10
_FAR = 10


@dataclass(frozen=True, slots=True)
class Effort:
    """How many starts there are, how many of them get further steps, and how many are returned."""

    subsets: int
    improved: int
    finalists: int


def indicator_columns(x: Matrix) -> Mask:
    """Those with at most two values: the intercept, levels, and numbers that are 0 or 1."""
    return np.asarray(((x == x.min(axis=0)) | (x == x.max(axis=0))).all(axis=0))


def promising_starts(
    x: Matrix, y: Vector, indicators: Mask, effort: Effort, least_scale: float
) -> list[tuple[Vector, float]]:
    """Coefficients and their robust scales. The rows are times the roots of their weights."""
    rng, size = np.random.default_rng(_SEED), x.shape[1]
    scored = rng.permutation(len(x))[: max(_SCORED_ROWS, _SCORED_PER_COLUMN * size)]
    affordable = int(_OPERATIONS / len(scored) / max(size, 1) ** 2)
    count = min(effort.subsets, max(affordable, _FEWEST_SUBSETS))
    subsets = _through_subsets(x, y, indicators, count, rng)
    starts = np.vstack([_median_fits(x, y, indicators), subsets])

    few = _Candidates(x[scored], y[scored], least_scale)
    starts = few.best(few.reweighted(starts), effort.improved)
    starts = few.best(few.reweighted(few.reweighted(starts)), effort.finalists)
    if np.count_nonzero(indicators) > 1:
        # One start rarely suits every level, and each level's median does.
        levelled = starts.copy()
        for coef in levelled:
            coef[indicators] += median_fit(x[:, indicators], y - x @ coef)
        starts = np.vstack([levelled, starts])
    scales = _Candidates(x, y, least_scale).scales(np.abs(y - starts @ x.T))
    return list(zip(starts, scales.tolist(), strict=True))


@dataclass(frozen=True, slots=True, eq=False)
class _Candidates:
    """Works on many starts at once, one to a row."""

    x: Matrix
    y: Vector
    least_scale: float

    def scales(self, distances: Matrix) -> Vector:
        """The robust scale of each start's residuals, to a digit or two."""
        n_rows, size = self.x.shape
        # The median of the rows that a start does not pass through by force.
        middle = min((n_rows + size) // 2, n_rows - 1)
        scales = np.partition(distances, middle, axis=1)[:, middle] / NORMAL_MEDIAN
        for _ in range(_SCALE_STEPS):
            scales = np.maximum(scales, self.least_scale)
            total = bisquare.rho(_ratios(distances, scales)).sum(axis=1)
            scales *= np.sqrt(total / (BREAKDOWN * max(n_rows - size, 1)))
        return np.asarray(np.maximum(scales, self.least_scale))

    def best(self, starts: Matrix, count: int) -> Matrix:
        """Those with the least scales."""
        scales = self.scales(np.abs(self.y - starts @ self.x.T))
        return starts[np.argsort(scales, kind="stable")[:count]]

    def reweighted(self, starts: Matrix) -> Matrix:
        """Each after a step of reweighted least squares."""
        residuals, root = self.y - starts @ self.x.T, _whitening(_drawn_in(self.x))
        weights = bisquare.weight(_ratios(residuals, self.scales(np.abs(residuals))))
        white, at_once = self.x @ root, max(_CELLS_AT_ONCE // max(self.x.size, 1), 1)
        steps, damping = (weights * residuals) @ white, _DAMPING * np.eye(root.shape[1])
        for first in range(0, len(starts), at_once):
            some = slice(first, first + at_once)
            products = (white.T * weights[some, None]) @ white
            products += damping * (1 + products)
            steps[some] = np.linalg.solve(products, steps[some, :, None])[:, :, 0]
        return np.asarray(starts + steps @ root.T)


@np.errstate(over="ignore")
def _ratios(residuals: Matrix, scales: Vector) -> Matrix:
    return residuals / (RESISTANT * scales[:, None])


def _whitening(x: Matrix) -> Matrix:
    """A root with x @ root orthonormal. It leaves out what the rows do not determine."""
    norms = np.linalg.norm(x, axis=0)
    norms[norms == 0] = 1
    _, values, vectors = np.linalg.svd(np.linalg.qr(x / norms, mode="r"), full_matrices=False)
    kept = values > 1e-12 * values.max(initial=0)
    return np.asarray(vectors[kept].T / values[kept] / norms[:, None])


def _extremity(x: Matrix) -> Vector:
    """How far each row lies from the columns' medians, in their median deviations."""
    distances = np.abs(x - np.median(x, axis=0))
    typical = np.median(distances, axis=0)
    return np.asarray((distances / np.where(typical > 0, typical, np.inf)).max(axis=1, initial=0))


def _drawn_in(x: Matrix) -> Matrix:
    """With far rows shortened, so that the others keep their digits."""
    return np.asarray(x / np.maximum(_extremity(x) / _FAR, 1)[:, None])


def median_fit(x: Matrix, y: Vector) -> Vector:
    """The coefficients with the least sum of absolute residuals."""
    start = np.zeros(x.shape[1])
    return fit_in_memory(x, y, np.ones(len(x)), 0.5, Columns(_whitening(x)), start).coef


def _median_fits(x: Matrix, y: Vector, indicators: Mask) -> Matrix:
    """Of all the rows, and of the half whose inputs are least extreme. They need no luck."""
    extremity = _extremity(x[:, ~indicators])
    central = np.flatnonzero(extremity <= np.median(extremity))
    return np.array([median_fit(x, y), median_fit(x[central], y[central])])


def _through_subsets(
    x: Matrix, y: Vector, indicators: Mask, count: int, rng: np.random.Generator
) -> Matrix:
    """Each through as few rows as will determine it."""
    size = x.shape[1]
    # The starts are base + free @ v.
    base, free = np.zeros(size), np.eye(size)
    if np.count_nonzero(indicators) > 1:
        levels = x[:, indicators]
        base[indicators] = median_fit(levels, y)
        for column in np.flatnonzero(~indicators):
            free[indicators, column] = -median_fit(levels, x[:, column])
        free = free[:, ~indicators]
    free = free @ _whitening(_drawn_in(x @ free))
    white, residuals, width = x @ free, y - x @ base, free.shape[1]
    rows = np.array([rng.choice(len(x), width, replace=False) for _ in range(count)])
    subsets = white[rows]
    products = subsets.mT @ subsets
    damping = 1e-13 * np.trace(products, axis1=1, axis2=2) + np.finfo(float).tiny
    products += damping[:, None, None] * np.eye(width)
    solved = np.linalg.solve(products, subsets.mT @ residuals[rows][:, :, None])[:, :, 0]
    return np.asarray(base + solved @ free.T)
