"""Counts whose variance equals their mean."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from leastwise.families.exponential import ExponentialFamily, x_log_ratio
from leastwise.numeric import Matrix, Vector

# Up to this count, rows are tallied by their value: a logarithm of Γ is dear.
_TALLIED = 10_000


@dataclass(frozen=True)
class Poisson(ExponentialFamily):
    """Counts, or rates whose weight is their exposure."""

    name, title, links = "poisson", "Poisson regression", ("log", "identity")
    canonical_link: ClassVar[str | None] = "log"
    n_extra, models_counts = 0, True
    separated = "the response is all 0 in the rows that {} picks out"
    overdispersion_remedy = "Leave out --se classical, or use --family negative-binomial."

    def complaint(self, value: float) -> str | None:
        if value >= 0:
            return None
        return (
            "but a count cannot be negative.\n"
            "If it stands for missing, add it to --na. Otherwise use --family gaussian."
        )

    def variance(self, mean: Matrix) -> Matrix:
        return mean

    def variance_slope(self, mean: Matrix) -> Matrix | float:
        return 1.0

    def half_deviance(self, y: Matrix, mean: Matrix) -> Matrix:
        return x_log_ratio(y, mean) - (y - mean)

    def constant_term(self, y: Vector, weights: Vector) -> float:
        from scipy.special import gammaln

        counts, totals = tallied(y, weights)
        return float(totals @ (x_log_ratio(counts, 1.0) - counts - gammaln(counts + 1)))

    def quantile(
        self, probability: float, mean: Vector, error: Vector, dispersion: Vector
    ) -> Vector:
        return count_quantile(probability, mean, np.square(error / mean), dispersion)


def tallied(y: Vector, weights: Vector) -> tuple[Vector, Vector]:
    """Values and their total weights: each value once if they are small whole numbers."""
    if y.max(initial=0) <= _TALLIED and np.array_equal(whole := y.astype(np.intp), y):
        totals = np.bincount(whole, weights).astype(float)
        return np.arange(len(totals), dtype=float), totals
    return y, weights


def count_quantile(probability: float, mean: Vector, excess: Vector, unit: Vector) -> Vector:
    """Of `unit` times a count, with this mean and the variance unit·mean + excess·mean²."""
    from scipy.stats import nbinom

    size = 1 / np.maximum(excess, 1e-9 * unit / mean)
    return np.asarray(nbinom.ppf(probability, size, size / (size + mean / unit)) * unit)
