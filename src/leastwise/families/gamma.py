"""Amounts above 0, whose standard deviation is proportional to their mean."""

import math
from dataclasses import dataclass

import numpy as np

from leastwise.families.exponential import ExponentialFamily
from leastwise.families.family import FitTotals
from leastwise.numeric import Matrix, Vector


@dataclass(frozen=True)
class Gamma(ExponentialFamily):
    """The dispersion is the square of the coefficient of variation."""

    name, title, links = "gamma", "Gamma regression", ("log", "inverse", "identity")
    canonical_link = "inverse"

    def complaint(self, value: float) -> str | None:
        if value > 0:
            return None
        remedy = "For amounts with zeros, use --family tweedie."
        if value < 0:
            remedy = "If it stands for missing, add it to --na. Otherwise use --family gaussian."
        return f"but the gamma family needs values above 0.\n{remedy}"

    def variance(self, mean: Matrix) -> Matrix:
        return np.square(mean)

    def variance_slope(self, mean: Matrix) -> Matrix:
        return 2 * mean

    def half_deviance(self, y: Matrix, mean: Matrix) -> Matrix:
        ratio = y / mean
        return ratio - 1 - np.log(ratio)

    def constant_term(self, y: Vector, weights: Vector) -> float:
        return -float(weights @ np.log(y))

    def log_likelihood(self, fit: FitTotals, constant: float) -> float | None:
        if not fit.deviance[0] > 0:
            return None
        # As in R, at the dispersion that is the mean deviance.
        shape = fit.weight / float(fit.deviance[0])
        return constant + fit.weight * (shape * math.log(shape) - shape - math.lgamma(shape) - 0.5)

    def quantile(
        self, probability: float, mean: Vector, error: Vector, dispersion: Vector
    ) -> Vector:
        from scipy.special import gammaincinv

        shape = 1 / (dispersion + np.square(error / mean))
        return mean * gammaincinv(shape, probability) / shape
