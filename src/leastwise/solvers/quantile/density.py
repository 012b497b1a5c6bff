"""The expected Hessian of the pinball loss: Σ w·f·x·xᵀ, for each row's density f at the fit.

Powell's estimate counts the rows in a window about the fit. It is right whatever the errors are
like, but only where many rows are alike. So the window follows a model of each row's spread, and a
row with few like it, such as one of a rare level, takes its density from that model.
"""

from dataclasses import dataclass
from functools import partial
from statistics import NormalDist

import numpy as np

from leastwise.design.matrix import DesignMatrix
from leastwise.numeric import Indices, Mask, Matrix, Vector
from leastwise.numeric.products import square, squared_lengths
from leastwise.solvers.quantile.simplex import rounding
from leastwise.solvers.sample import WeightedSample, few_rows
from leastwise.summary.batches import Batch, Batches
from leastwise.summary.sums import Sums

# The model of the spread counts for as much as this many like rows in the window.
_MODEL_ROWS = 20
# Of the distances from the fit, this share at either end is clipped before taking logarithms.
_CLIPPED = 0.005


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
        cls, sample: WeightedSample, root: Matrix, coef: Vector, quantile: float, n_rows: int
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

    def spreads(self, x: Matrix | DesignMatrix) -> Vector:
        """Each row's, relative to the others."""
        return np.asarray(np.exp(np.clip(x @ self.spread, *self.limits)))

    def inside(self, batch: Batch) -> Indices:
        """The rows in the window."""
        distances = np.abs(batch.target[:, 0] - batch.x @ self.coef) / self.spreads(batch.x)
        reach = self.window / self.height / 2
        return np.flatnonzero((distances > self.on_fit) & (distances < reach))

    def products(self, x: Matrix, weights: Vector, root: Matrix, counts: Vector | None) -> Matrix:
        """What rows in the window add to the Hessian; with `counts`, what the model adds."""
        white = x @ root
        # About 1 / leverage rows are like a given one.
        model_share = _MODEL_ROWS * weights * squared_lengths(white) + np.finfo(float).tiny
        shares = (1 if counts is None else counts * model_share) / (self.window + model_share)
        return square(white * np.sqrt(weights * shares * self.height / self.spreads(x))[:, None])


def hessians(
    batches: Batches, sample: WeightedSample, root: Matrix, densities: list[Density]
) -> Matrix:
    """For each quantile, in the columns X @ root. One pass."""
    (counted,) = batches.reduce(partial(_in_windows, root, densities), "Standard errors").parts
    modelled = [each.products(sample.x, sample.weights, root, sample.counts) for each in densities]
    return np.asarray(counted + modelled)


def _in_windows(root: Matrix, densities: list[Density], batch: Batch) -> Sums:
    found, weights = [], batch.weights_or_ones
    for density in densities:
        rows = density.inside(batch)
        found.append(density.products(few_rows(batch, rows), weights[rows], root, None))
    return Sums((np.array(found),))


def _bandwidth(quantile: float, n_rows: int) -> float:
    """Hall and Sheather's, as a share of the rows on either side of the quantile."""
    normal = NormalDist()
    z = normal.inv_cdf(quantile)
    cube = 1.5 * (normal.inv_cdf(0.975) * normal.pdf(z)) ** 2 / (2 * z * z + 1) / n_rows
    return float(min(cube ** (1 / 3), 0.9 * min(quantile, 1 - quantile)))


def _spread(white: Matrix, distances: Vector, off: Mask, counts: Vector) -> Vector:
    """The regression of the log distances, shrunk to 0 as far as chance could explain it."""
    ends = np.quantile(distances[off], [_CLIPPED, 1 - _CLIPPED])
    logs = np.log(np.clip(distances, *ends))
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
