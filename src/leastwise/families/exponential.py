"""What families of one numeric response share: all follows from a variance and a deviance."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from leastwise.families.family import Assessment, Derivatives, Family, FitTotals
from leastwise.notes import Note
from leastwise.numeric import Matrix, Vector
from leastwise.numeric.distributions import f_tail

# Errors that are a tenth too small matter, and chance alone should rarely raise the note.
_OVERDISPERSED, _ALARM_RATE = 1.2, 0.02
_ENDLESS_DF, _LEAST_VARIANCE = 1e9, 0.02
TINY = 1e-300


@dataclass(frozen=True)
class ExponentialFamily(Family):
    """A generalised linear model, as in R's glm."""

    # The link under which the observed and the expected curvature are the same.
    canonical_link: ClassVar[str | None] = None
    # If the dispersion is taken to be 1: what to do when it is plainly larger. Else None.
    overdispersion_remedy: ClassVar[str | None] = None
    # Parameters that are estimated beside the coefficients, which the AIC counts.
    n_extra: ClassVar[int] = 1

    @property
    def estimates_dispersion(self) -> bool:
        return self.overdispersion_remedy is None

    @abstractmethod
    def variance(self, mean: Matrix) -> Matrix:
        """V(μ): the variance of a row of weight 1, over the dispersion."""

    @abstractmethod
    def variance_slope(self, mean: Matrix) -> Matrix | float:
        """dV/dμ."""

    @abstractmethod
    def half_deviance(self, y: Matrix, mean: Matrix) -> Matrix:
        """The loss; NaN if the mean is outside the family's range."""

    def log_likelihood(self, fit: FitTotals, constant: float) -> float | None:
        """Of the whole fit, given the sum of `constant_term`. None if it has no closed form."""
        return None if self.estimates_dispersion else constant - float(fit.deviance[0]) / 2

    def outcomes(self, y: Matrix) -> Matrix | None:
        # Where a mean may fall to 0, it can do so only in rows that are 0 themselves.
        return np.hstack([np.ones_like(y), y > 0]) if self.separated else None

    def constant_term(self, y: Vector, weights: Vector) -> float:
        """What these rows add to the log-likelihood whatever the coefficients."""
        return 0.0

    @np.errstate(all="ignore")
    def derivatives(self, eta: Matrix, y: Matrix) -> Derivatives:
        mean = self.link.mean(eta)
        slope = self.link.slope(eta, mean)
        losses = self.half_deviance(y, mean)[:, 0]
        if self.link.name == self.canonical_link == "log":
            return Derivatives(losses, y - mean, slope)
        leverage = slope / self.variance(mean)
        return Derivatives(losses, (y - mean) * leverage, slope * leverage)

    @np.errstate(all="ignore")
    def observed_curvature(self, eta: Matrix, y: Matrix) -> Matrix | None:
        if self.link.name == self.canonical_link:
            return None
        mean = self.link.mean(eta)
        slope = self.link.slope(eta, mean)
        leverage = slope / self.variance(mean)
        growth = self.link.slope_growth(eta) - leverage * self.variance_slope(mean)
        return leverage * (slope - (y - mean) * growth)

    def assess(self, fit: FitTotals) -> Assessment:
        totals = fit.over_rows(partial(_totals, self, fit.has_precisions))
        pearson, constant, *spread = totals.tolist()
        df = fit.n_rows - fit.effective_df
        dispersion = pearson / df if df > 0 else math.nan
        log_likelihood = self.log_likelihood(fit, constant)
        statistics = fit.of_likelihood(log_likelihood, n_extra=self.n_extra)
        statistics |= self.parameters
        if self.estimates_dispersion:
            return Assessment([statistics | {"dispersion": dispersion}], np.array([dispersion]))
        notes = tuple(self._overdispersion(fit.response, df, *spread))
        excess = dispersion if notes else None
        return Assessment([statistics | {"dispersion": 1.0}], None, notes, excess)

    def _overdispersion(
        self, response: str, df: float, pearson: float, kurtosis: float
    ) -> Iterator[Note]:
        if not df > 0:
            return
        # Small counts have long tails, which make Pearson's statistic vary as if on fewer rows.
        dispersion, effective_df = pearson / df, df / (1 + kurtosis / (2 * df))
        if (
            dispersion > _OVERDISPERSED
            and f_tail(dispersion, effective_df, _ENDLESS_DF) < _ALARM_RATE
        ):
            message = (
                f"{response} varies {dispersion:.3g} times as much as the {self.name} family "
                f"allows, so classical errors are about {math.sqrt(dispersion):.2g} times too "
                f"small, and prediction intervals too narrow. {self.overdispersion_remedy}"
            )
            yield Note("overdispersed", message, (response,))


def _totals(
    family: ExponentialFamily, are_precisions: bool, eta: Matrix, y: Matrix, weights: Vector
) -> Vector:
    """Pearson's statistic and the constant term of the log-likelihood. Then, for a dispersion of
    1, that statistic with no row able to decide it alone, and the rows' excess kurtosis.
    """
    mean = family.mean(eta)[:, 0]
    squares, variance = weights * np.square(y[:, 0] - mean), family.variance(mean)
    totals = [(squares / np.maximum(variance, TINY)).sum(), family.constant_term(y[:, 0], weights)]
    if not family.estimates_dispersion:
        precisions, copies = (weights, 1) if are_precisions else (1, weights)
        inverse = 1 / np.maximum(variance * precisions, _LEAST_VARIANCE)
        totals += [
            (squares * precisions) @ inverse,
            (family.variance_slope(mean) ** 2 * inverse * copies).sum(),
        ]
    return np.array(totals)


def x_log_ratio(x: Matrix, reference: Matrix | float) -> Matrix:
    """x·log(x / reference), which is 0 where x is."""
    return np.asarray(x * np.log(np.maximum(x / reference, TINY * np.sign(reference))))
