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

        counts, exposures, repeats = self.counted(y, weights)
        sizes = exposures * self.theta
        ways = -np.log(counts + sizes) - betaln(counts + 1, sizes)
        best = x_log_ratio(counts, counts + sizes) - sizes * np.log1p(counts / sizes)
        return float(repeats @ (ways + best))

    def counted(self, y: Vector, weights: Vector) -> tuple[Vector, Vector | float, Vector]:
        """The counts behind these rows, the exposure of each, and how often each occurs."""
        counts, repeats = tallied(y, weights)
        return counts, 1.0, repeats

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


@dataclass(frozen=True)
class NegativeBinomialRates(NegativeBinomial):
    """A row is a count over its weight w, so the count has the mean wμ and the shape wθ."""

    def counted(self, y: Vector, weights: Vector) -> tuple[Vector, Vector | float, Vector]:
        return y * weights, weights, np.ones(len(y))

    def constant_term(self, y: Vector, weights: Vector) -> float:
        # On the footing of the Poisson fit of the same rates, so that their AICs compare.
        poisson = Poisson(self.link).constant_term
        footing = poisson(y, weights) - poisson(y * weights, np.ones(len(y)))
        return super().constant_term(y, weights) + footing


def _theta_terms(
    family: NegativeBinomial, theta: float, eta: Matrix, y: Matrix, weights: Vector
) -> Vector:
    """The log-likelihood's first two derivatives by θ, the weight, and the weighted sum of y."""
    from scipy.special import digamma, polygamma

    mean, observed = family.mean(eta)[:, 0], y[:, 0]
    counts, exposures, repeats = family.counted(observed, weights)
    sizes = exposures * theta
    inverse = 1 / (mean + theta)
    excess = (observed - mean) * inverse
    slope = repeats @ (exposures * (digamma(counts + sizes) - digamma(sizes)))
    slope -= weights @ (np.log1p(mean / theta) + excess)
    curvature = repeats @ (exposures**2 * (polygamma(1, counts + sizes) - polygamma(1, sizes)))
    curvature += weights @ ((mean / theta + excess) * inverse)
    return np.array([slope, curvature, weights.sum(), repeats @ counts])
