"""Counts that vary more than Poisson's: their variance is μ + μ²/θ."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from leastwise.families.exponential import x_log_ratio
from leastwise.families.family import OverRows
from leastwise.families.poisson import Poisson, count_quantile, tallied
from leastwise.notes import Note
from leastwise.numeric import Matrix, Vector

# Where θ is this many times the mean, the counts cannot be told from Poisson's.
_POISSON_LIMIT = 1e5
_MOST_STEPS, _LONGEST_STEP = 100, 2.0
# Of log θ. The last step of Newton's method squares what is left.
_SETTLED, _LAST_STEP = 5e-7, 5e-4


@dataclass(frozen=True)
class NegativeBinomial(Poisson):
    """θ is found by maximum likelihood, in turn with the coefficients."""

    theta: float = 1.0

    name, title = "negative-binomial", "Negative binomial regression"
    canonical_link, n_extra = None, 1

    def variance(self, mean: Matrix) -> Matrix:
        return mean * (1 + mean / self.theta)

    def variance_slope(self, mean: Matrix) -> Matrix:
        return 1 + 2 * mean / self.theta

    def half_deviance(self, y: Matrix, mean: Matrix) -> Matrix:
        growth = np.log1p((y - mean) / (mean + self.theta))
        return np.asarray(x_log_ratio(y, mean) - (y + self.theta) * growth)

    def constant_term(self, y: Vector, weights: Vector) -> float:
        from scipy.special import betaln

        (counts, totals), theta = tallied(y, weights), self.theta
        ways = -np.log(counts + theta) - betaln(counts + 1, theta)
        best = x_log_ratio(counts, counts + theta) - theta * np.log1p(counts / theta)
        return float(totals @ (ways + best))

    def quantile(
        self, probability: float, mean: Vector, error: Vector, dispersion: Vector
    ) -> Vector:
        excess = dispersion / self.theta + np.square(error / mean)
        return count_quantile(probability, mean, excess, dispersion)

    def refitted(self, over_rows: OverRows) -> Self:
        theta = self.theta
        for _ in range(_MOST_STEPS):
            slope, curvature, weight, total = over_rows(partial(_theta_terms, self, theta)).tolist()
            # Newton's method on log θ; where the likelihood is not concave, a long step uphill.
            slope, curvature = theta * slope, theta * slope + theta**2 * curvature
            step = -slope / curvature if curvature < 0 else math.copysign(_LONGEST_STEP, slope)
            step = min(max(step, -_LONGEST_STEP), _LONGEST_STEP)
            ceiling = 10.0 ** math.ceil(math.log10(_POISSON_LIMIT * max(total / weight, 1)))
            theta = min(theta * math.exp(step), ceiling)
            if abs(step) < _LAST_STEP or theta == ceiling:
                break
        if abs(math.log(theta / self.theta)) < _SETTLED:
            return self
        return replace(self, theta=theta)

    def _overdispersion(
        self, response: str, df: float, pearson: float, kurtosis: float
    ) -> Iterator[Note]:
        # θ has taken it up.
        yield from ()


def _theta_terms(
    family: NegativeBinomial, theta: float, eta: Matrix, y: Matrix, weights: Vector
) -> Vector:
    """The log-likelihood's first two derivatives by θ, the weight, and the weighted sum of y."""
    from scipy.special import digamma, polygamma

    mean, observed = family.mean(eta)[:, 0], y[:, 0]
    counts, totals = tallied(observed, weights)
    inverse = 1 / (mean + theta)
    excess = (observed - mean) * inverse
    slope = totals @ (digamma(counts + theta) - digamma(theta))
    slope -= weights @ (np.log1p(mean / theta) + excess)
    curvature = totals @ (polygamma(1, counts + theta) - polygamma(1, theta))
    curvature += weights @ ((mean / theta + excess) * inverse)
    return np.array([slope, curvature, totals.sum(), totals @ counts])
