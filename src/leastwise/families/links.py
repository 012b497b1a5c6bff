"""Links: how a mean μ follows from the linear predictor η."""

import math
from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from leastwise.numeric import Matrix

# Below this a mean's square would underflow.
_LEAST_LOG = -340.0


class Link(ABC):
    """A monotone function from means to linear predictors. Its methods work cell by cell."""

    name: ClassVar[str]
    # What exp(coefficient) is, if it has a meaning.
    ratio: ClassVar[str | None] = None
    # The mean as a formula of `eta`, for equations.
    expression: ClassVar[str]

    @abstractmethod
    def eta(self, mean: Matrix) -> Matrix:
        """The linear predictor that gives this mean."""

    @abstractmethod
    def mean(self, eta: Matrix) -> Matrix:
        """The mean that this linear predictor gives."""

    @abstractmethod
    def slope(self, eta: Matrix, mean: Matrix) -> Matrix:
        """dμ/dη."""

    @abstractmethod
    def slope_growth(self, eta: Matrix) -> Matrix | float:
        """μ''/μ'."""

    def interval(self, eta: Matrix, reach: Matrix) -> Matrix:
        """The lowest and the highest mean within η ± reach."""
        return np.array([self.mean(eta - reach), self.mean(eta + reach)])

    def unit(self, mean: float) -> float:
        """A change of η that matters, near this mean. It is 1 unless η carries the data's unit."""
        return 1.0


class Identity(Link):
    name, expression = "identity", "eta"

    def eta(self, mean: Matrix) -> Matrix:
        return mean

    def mean(self, eta: Matrix) -> Matrix:
        return eta

    def slope(self, eta: Matrix, mean: Matrix) -> Matrix:
        return np.ones_like(eta)

    def slope_growth(self, eta: Matrix) -> float:
        return 0.0

    def unit(self, mean: float) -> float:
        return abs(mean)


class Log(Link):
    name, ratio, expression = "log", "ratio", "safe_exp(eta)"

    def eta(self, mean: Matrix) -> Matrix:
        return np.log(mean)

    def mean(self, eta: Matrix) -> Matrix:
        return np.exp(np.maximum(eta, _LEAST_LOG))

    def slope(self, eta: Matrix, mean: Matrix) -> Matrix:
        return mean

    def slope_growth(self, eta: Matrix) -> float:
        return 1.0


class Inverse(Link):
    name, expression = "inverse", "1 / eta"

    def eta(self, mean: Matrix) -> Matrix:
        return 1 / mean

    def mean(self, eta: Matrix) -> Matrix:
        return 1 / eta

    def slope(self, eta: Matrix, mean: Matrix) -> Matrix:
        return -np.square(mean)

    def slope_growth(self, eta: Matrix) -> Matrix:
        return -2 / eta

    def interval(self, eta: Matrix, reach: Matrix) -> Matrix:
        # The mean grows without bound as η nears 0.
        far, near = eta + np.copysign(reach, eta), np.maximum(np.abs(eta) - reach, 0)
        return np.sort([1 / far, 1 / np.copysign(near, eta)], axis=0)

    def unit(self, mean: float) -> float:
        return 1 / abs(mean)


class ProbabilityLink(Link):
    """A link for means between 0 and 1. It works in logarithms, so that no tail rounds away."""

    @abstractmethod
    def logs(self, eta: Matrix) -> tuple[Matrix, Matrix, Matrix]:
        """The logarithms of μ, of 1 - μ and of dμ/dη."""

    def mean(self, eta: Matrix) -> Matrix:
        return np.exp(self.logs(eta)[0])

    def slope(self, eta: Matrix, mean: Matrix) -> Matrix:
        return np.exp(self.logs(eta)[2])


class Logit(ProbabilityLink):
    name, ratio, expression = "logit", "odds ratio", "1 / (1 + safe_exp(-eta))"

    def eta(self, mean: Matrix) -> Matrix:
        return np.log(mean / (1 - mean))

    def logs(self, eta: Matrix) -> tuple[Matrix, Matrix, Matrix]:
        common = np.log1p(np.exp(-np.abs(eta)))
        success, failure = np.minimum(eta, 0) - common, np.minimum(-eta, 0) - common
        return success, failure, success + failure

    def slope_growth(self, eta: Matrix) -> Matrix:
        return -np.tanh(eta / 2)


class Probit(ProbabilityLink):
    name, expression = "probit", "normal_cdf(eta)"

    def eta(self, mean: Matrix) -> Matrix:
        from scipy.special import ndtri

        return ndtri(mean)

    def logs(self, eta: Matrix) -> tuple[Matrix, Matrix, Matrix]:
        from scipy.special import log_ndtr

        return log_ndtr(eta), log_ndtr(-eta), -(np.square(eta) + math.log(2 * math.pi)) / 2

    def slope_growth(self, eta: Matrix) -> Matrix:
        return -eta


class Cloglog(ProbabilityLink):
    name, ratio, expression = "cloglog", "hazard ratio", "1 - safe_exp(-safe_exp(eta))"

    def eta(self, mean: Matrix) -> Matrix:
        return np.log(-np.log1p(-mean))

    def logs(self, eta: Matrix) -> tuple[Matrix, Matrix, Matrix]:
        eta = np.clip(eta, _LEAST_LOG, -_LEAST_LOG)
        hazard = np.exp(eta)
        # With a large hazard, 1 - μ and the slope vanish together: keep their ratio.
        hazard = np.minimum(hazard, 1e6 + np.maximum(eta, 0))
        return np.log(-np.expm1(-hazard)), -hazard, np.log(hazard) - hazard

    def slope_growth(self, eta: Matrix) -> Matrix:
        return 1 + self.logs(eta)[1]


LINKS: dict[str, Link] = {
    link.name: link for link in (Identity(), Log(), Inverse(), Logit(), Probit(), Cloglog())
}
