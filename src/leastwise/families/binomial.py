"""Successes and failures: two classes, or a share of successes with its trials as the weight."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from leastwise.families.exponential import ExponentialFamily, x_log_ratio
from leastwise.families.family import Derivatives
from leastwise.families.links import ProbabilityLink
from leastwise.families.multinomial import Multinomial
from leastwise.numeric import Matrix, Vector

_LINKS = ("logit", "probit", "cloglog")


@dataclass(frozen=True)
class Logistic(Multinomial):
    """Two classes, with the logit link."""

    name, title, links, greatest_curvature = "binomial", "Logistic regression", _LINKS, 0.25

    def derivatives(self, eta: Matrix, y: Matrix) -> Derivatives:
        signs = y[:, 1] - y[:, 0]
        margins = eta[:, 0] * signs
        odds = np.exp(-np.abs(margins))
        total = 1 + odds
        losses = np.log(total)
        losses -= np.minimum(margins, 0)
        # Each share is taken directly, as 1 - p would round to 0 for a sure row.
        residuals = np.maximum(odds, margins < 0)
        residuals *= signs / total
        odds /= np.square(total, out=total)
        return Derivatives(losses, residuals[:, None], odds[:, None])

    def losses(self, eta: Matrix, y: Matrix) -> Vector:
        margins = eta[:, 0] * (y[:, 0] - y[:, 1])
        found: Vector = np.log(1 + np.exp(-np.abs(margins))) + np.maximum(margins, 0)
        return found

    def coupling(self, n_predictors: int) -> Matrix:
        return np.eye(1)


@dataclass(frozen=True)
class Binary(Logistic):
    """Two classes, with any link."""

    link: ProbabilityLink

    title, greatest_curvature = "Binomial regression", np.inf

    def derivatives(self, eta: Matrix, y: Matrix) -> Derivatives:
        return _derivatives(self.link, eta, y[:, 1:])

    def losses(self, eta: Matrix, y: Matrix) -> Vector:
        return self.derivatives(eta, y).losses

    def observed_curvature(self, eta: Matrix, y: Matrix) -> Matrix:
        return _observed_curvature(self.link, eta, y[:, 1:])

    def mean(self, eta: Matrix) -> Matrix:
        success, failure, _ = self.link.logs(eta)
        return np.asarray(np.exp(np.hstack([failure, success])))

    def start(self, means: Vector) -> Vector:
        return self.link.eta(means[1:])


@dataclass(frozen=True)
class Shares(ExponentialFamily):
    """A share between 0 and 1, whose weight is the number of trials."""

    link: ProbabilityLink

    name, title, links = "binomial", "Binomial regression", _LINKS
    canonical_link, n_extra, predicts_readings = "logit", 0, False
    separated = "the shares are separated by {}: they can be fitted as exactly 0 or 1 in some rows"
    overdispersion_remedy: ClassVar[str | None] = "Leave out --se classical."

    def complaint(self, value: float) -> str | None:
        if 0 <= value <= 1:
            return None
        return (
            "but the binomial family takes two classes, or a share between 0 and 1.\n"
            "For successes out of trials, write I(successes / trials) ~ ... with --weights "
            "trials. For more classes, use --family multinomial."
        )

    def derivatives(self, eta: Matrix, y: Matrix) -> Derivatives:
        found = _derivatives(self.link, eta, y)
        losses = found.losses + _negative_entropy(y[:, 0])
        return Derivatives(losses, found.residuals, found.curvature)

    def observed_curvature(self, eta: Matrix, y: Matrix) -> Matrix | None:
        if self.link.name == self.canonical_link:
            return None
        return _observed_curvature(self.link, eta, y)

    def variance(self, mean: Matrix) -> Matrix:
        return mean * (1 - mean)

    def variance_slope(self, mean: Matrix) -> Matrix:
        return 1 - 2 * mean

    def half_deviance(self, y: Matrix, mean: Matrix) -> Matrix:
        return x_log_ratio(y, mean) + x_log_ratio(1 - y, 1 - mean)

    def constant_term(self, y: Vector, weights: Vector) -> float:
        from scipy.special import betaln

        successes = weights * y
        ways = -np.log1p(weights) - betaln(successes + 1, weights - successes + 1)
        return float(ways.sum() + weights @ _negative_entropy(y))

    def outcomes(self, y: Matrix) -> Matrix:
        return np.hstack([y < 1, y > 0]).astype(float)

    def quantile(
        self, probability: float, mean: Vector, error: Vector, dispersion: Vector
    ) -> Vector:
        from scipy.stats import binom

        trials = np.maximum(np.round(1 / dispersion), 1)
        plain: Vector = binom.ppf(probability, trials, mean) / trials
        # The mean's own error widens the spread about it.
        spread = np.maximum(self.variance(mean) / trials, np.finfo(float).tiny)
        widened = mean + (plain - mean) * np.sqrt(1 + np.square(error) / spread)
        return np.round(np.clip(widened, 0, 1) * trials) / trials


@dataclass(frozen=True)
class Fractions(Shares):
    """Shares without trials, whose dispersion is estimated, as in R's quasibinomial."""

    title, overdispersion_remedy = "Fractional regression", None

    def quantile(
        self, probability: float, mean: Vector, error: Vector, dispersion: Vector
    ) -> Vector:
        from scipy.special import betaincinv

        # Of the Beta distribution with this mean and variance. No share varies more than a coin.
        size = 1 / np.minimum(dispersion + np.square(error) / self.variance(mean), 0.999) - 1
        return np.asarray(betaincinv(mean * size, (1 - mean) * size, probability))


def _negative_entropy(share: Vector) -> Vector:
    return x_log_ratio(share, 1.0) + x_log_ratio(1 - share, 1.0)


def _derivatives(link: ProbabilityLink, eta: Matrix, share: Matrix) -> Derivatives:
    success, failure, slope = link.logs(eta)
    up, down = np.exp(slope - success), np.exp(slope - failure)
    losses = -(share * success + (1 - share) * failure)
    return Derivatives(losses[:, 0], share * up - (1 - share) * down, up * down)


def _observed_curvature(link: ProbabilityLink, eta: Matrix, share: Matrix) -> Matrix:
    success, failure, slope = link.logs(eta)
    up, down, growth = np.exp(slope - success), np.exp(slope - failure), link.slope_growth(eta)
    return share * up * (up - growth) + (1 - share) * down * (down + growth)
