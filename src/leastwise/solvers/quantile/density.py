"""The expected Hessian of the pinball loss: Σ w·f·x·xᵀ, for each row's density f at the fit.

Powell's estimate counts the rows in a window about the fit. It is right whatever the errors are
like, but only where many rows are alike. So the window follows a model of each row's spread, and a
row with few like it, such as one of a rare level, takes its density from that model.
"""

from dataclasses import dataclass
from functools import partial
from statistics import NormalDist

import numpy as np

from leastwise.numeric import Matrix, Vector
from leastwise.numeric.products import square
from leastwise.solvers.quantile.in_memory import rounding
from leastwise.solvers.sample import Sample, squared_lengths
from leastwise.summary.batches import Batch, Batches
from leastwise.summary.sums import Sums

# The model of the spread counts for as much as this many like rows in the window.
_MODEL_ROWS = 20
# Of the distances from the fit, this share at either end is clipped before taking logarithms.
_CLIPPED = 0.05


@dataclass(frozen=True, slots=True, eq=False)
class Density:
    """The residuals over exp(x @ spread) have the density `height` at the fit."""

    coef: Vector
    spread: Vector
    limits: tuple[float, float]  # of x @ spread
    height: float
    window: float  # the share of the rows that Powell's estimate counts; 0 for none
    on_fit: float  # a residual, over its spread, below which the fit passes through the row
    # The share of the rows that tie with the fit, if they are so many that it has no density.
    tied: float

    @classmethod
    def of(
        cls, sample: Sample, root: Matrix, coef: Vector, quantile: float, n_rows: int
    ) -> "Density | None":
        """From a sample. None if the fit passes through all its rows, or all but one."""
        residuals = sample.target - sample.x @ coef
        off = np.abs(residuals) > rounding(sample.x, sample.target, coef)
        if np.count_nonzero(off) < 2:
            return None
        spread = root @ _spread(sample.x @ root, np.abs(residuals), off, sample.counts)
        logs = sample.x @ spread
        scaled = np.where(off, residuals / np.exp(logs), 0)
        # The rows that fix the fit lie on it by force, and any others by a tie.
        counts, on_fit = sample.counts.copy(), np.flatnonzero(~off)
        counts[on_fit[: root.shape[1]]] = 0
        tied, reach = counts[on_fit].sum() / counts.sum(), _bandwidth(quantile, len(counts))
        height = _height(scaled[counts > 0], counts[counts > 0], quantile, reach)
        window = 2 * _bandwidth(quantile, n_rows)
        if tied > window / 4 and len(on_fit) > 2 * root.shape[1]:
            window = 0.0
        else:
            tied = 0.0
        least = float(np.abs(scaled[off]).min()) * len(counts) / n_rows / 2
        return cls(coef, spread, (logs.min(), logs.max()), height, window, least, tied)

    def at(self, batch: Batch, leverages: Vector) -> Vector:
        """Each row's density."""
        spreads = np.exp(np.clip(batch.x @ self.spread, *self.limits))
        if not self.window:
            return np.asarray(self.height / spreads)
        distances = np.abs(batch.target[:, 0] - batch.x @ self.coef) / spreads
        inside = (distances > self.on_fit) & (distances < self.window / self.height / 2)
        # About 1 / leverage rows are like a given one.
        doubt = _MODEL_ROWS * leverages
        return np.asarray(self.height / spreads * (inside + doubt) / (self.window + doubt))


def hessians(batches: Batches, root: Matrix, densities: list[Density]) -> Matrix:
    """For each quantile, in the columns X @ root. One pass."""
    found: Matrix = batches.reduce(partial(_products, root, densities), "Standard errors").parts[0]
    return found


def _products(root: Matrix, densities: list[Density], batch: Batch) -> Sums:
    white = batch.x @ root
    leverages = batch.weighted(squared_lengths(white))
    roots = (np.sqrt(batch.weighted(density.at(batch, leverages))) for density in densities)
    return Sums((np.array([square(white * each[:, None]) for each in roots]),))


def _bandwidth(quantile: float, n_rows: int) -> float:
    """Hall and Sheather's, as a share of the rows on either side of the quantile."""
    normal = NormalDist()
    z = normal.inv_cdf(quantile)
    cube = 1.5 * (normal.inv_cdf(0.975) * normal.pdf(z)) ** 2 / (2 * z * z + 1) / n_rows
    return float(min(cube ** (1 / 3), 0.9 * min(quantile, 1 - quantile)))


def _spread(white: Matrix, distances: Vector, off: np.ndarray, counts: Vector) -> Vector:
    """The regression of the log distances, shrunk to 0 as far as chance could explain it."""
    logs = np.log(
        np.clip(distances, *np.quantile(distances[off], [_CLIPPED / 10, 1 - _CLIPPED / 10]))
    )
    logs = np.where(off, logs - np.average(logs[off], weights=counts[off]), 0)
    weighted = white.T * counts
    coef = np.linalg.lstsq(weighted @ white, weighted @ logs)[0]
    explained, size = np.square(white @ coef).sum(), white.shape[1]
    by_chance = np.square(logs - white @ coef).sum() * size / max(np.count_nonzero(off), 1)
    return np.asarray(coef * (1 - by_chance / explained) if explained > by_chance else 0 * coef)


def _height(scaled: Vector, counts: Vector, quantile: float, reach: float) -> float:
    """Siddiqui's estimate: a share of the rows about the quantile, over the range that it spans."""
    order = np.argsort(scaled)
    shares = (np.cumsum(counts[order]) - counts[order] / 2) / counts.sum()
    while True:
        ends = np.clip([quantile - reach, quantile + reach], shares[0], shares[-1])
        low, high = np.interp(ends, shares, scaled[order])
        if high - low > 1e-6 * np.median(np.abs(scaled[scaled != 0])):
            return float((ends[1] - ends[0]) / (high - low))
        if reach > 1:
            return float(1 / np.abs(scaled).max())
        reach *= 2
