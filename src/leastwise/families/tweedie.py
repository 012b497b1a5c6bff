"""Amounts that may be exactly 0: a Poisson number of Gamma amounts, such as a year's claims."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from leastwise.errors import OptionError
from leastwise.families.exponential import ExponentialFamily
from leastwise.numeric import Matrix, Vector

# Expected numbers of amounts at which quantiles are worked out. Beyond them it is all but Gamma.
_RATES = np.geomspace(1e-4, 300, 600)
_MOST_AMOUNTS = 420


@dataclass(frozen=True)
class Tweedie(ExponentialFamily):
    """The variance is proportional to the mean to this `power`."""

    power: float = 1.5

    name, title, links = "tweedie", "Tweedie regression", ("log", "inverse", "identity")
    separated = "the response is all 0 in the rows that {} picks out"

    def __post_init__(self) -> None:
        if not 1 < self.power < 2:
            raise OptionError(
                f"the Tweedie power cannot be {self.power!r}.\nGive a number between 1 and 2. "
                "For 1 use --family poisson, and for 2 --family gamma."
            )

    def complaint(self, value: float) -> str | None:
        if value >= 0:
            return None
        return (
            "but the tweedie family needs values of 0 or more.\n"
            "If it stands for missing, add it to --na. Otherwise use --family gaussian."
        )

    def variance(self, mean: Matrix) -> Matrix:
        return mean**self.power

    def variance_slope(self, mean: Matrix) -> Matrix:
        return self.power * mean ** (self.power - 1)

    def half_deviance(self, y: Matrix, mean: Matrix) -> Matrix:
        one, two, ratio = 1 - self.power, 2 - self.power, y / mean
        return mean**two * (ratio**two / (one * two) - ratio / one + 1 / two)

    def quantile(
        self, probability: float, mean: Vector, error: Vector, dispersion: Vector
    ) -> Vector:
        from scipy.special import gammaincinv

        # The quantile over the mean depends only on the squared coefficient of variation.
        variation = dispersion * mean ** (self.power - 2) + np.square(error / mean)
        rates = 1 / (variation * (2 - self.power))
        tabled = np.interp(rates, _RATES, _quantile_table(self.power, probability)) / rates
        gamma = gammaincinv(1 / variation, probability) * variation
        return np.asarray(mean * np.where(rates < _RATES[-1], tabled, gamma))


@lru_cache(maxsize=8)
def _quantile_table(power: float, probability: float) -> Vector:
    """At each of `_RATES`, in units of the mean amount."""
    from scipy.special import gammainc, gammaln

    shape, counts = (2 - power) / (power - 1), np.arange(1.0, _MOST_AMOUNTS)[:, None]
    chances = np.exp(counts * np.log(_RATES) - _RATES - gammaln(counts + 1))
    totals = np.concatenate([[0], np.geomspace(1e-6, 500 + 200 / shape, 3_000)])
    distributions = np.exp(-_RATES)[:, None] + chances.T @ gammainc(counts * shape, totals * shape)
    return np.array([np.interp(probability, row, totals) for row in distributions])
