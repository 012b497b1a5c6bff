"""Tukey's bisquare: the squared error for small residuals, and a constant for large ones."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from leastwise.families.family import Assessment, Derivatives, Family, FitTotals, Statistics
from leastwise.numeric import Matrix, Vector

# The residuals, in scales, from which the loss is constant. The first gives 95% efficiency under
# normal errors, and the second a scale that half of the rows cannot break. Both are R's.
EFFICIENT, RESISTANT = 4.685061, 1.54764
# The mean of `rho` that defines the scale.
BREAKDOWN = 0.5


def room(ratios: Matrix) -> Matrix:
    """1 - z², or 0 beyond. Here and below, z is a residual over the cut-off."""
    return np.asarray(1 - np.square(np.clip(ratios, -1, 1)))


def rho(ratios: Matrix) -> Matrix:
    """The loss, rising from 0 to 1."""
    left = room(ratios)
    return np.asarray(1 - left * left * left)


def weight(ratios: Matrix) -> Matrix:
    """A row's weight in least squares: the slope of `rho` over 6z."""
    return np.square(room(ratios))


def curvature(ratios: Matrix) -> Matrix:
    """The second derivative of `rho`, over 6."""
    left = room(ratios)
    return np.asarray(left * (5 * left - 4))


@dataclass(frozen=True)
class Bisquare(Family):
    """Half the squared error near the fit. A row beyond `EFFICIENT` scales has no pull."""

    # Of the errors of a row of weight 1. After `for_weights`, of each row.
    scale: Any = 1.0

    name, title, links = "robust", "Robust regression (MM)", ("identity",)
    loss_name, greatest_curvature = "bisquare_loss", 1.0

    def for_weights(self, weights: Vector | None) -> Self:
        return (
            self if weights is None else replace(self, scale=self.scale / np.sqrt(weights)[:, None])
        )

    def derivatives(self, eta: Matrix, y: Matrix) -> Derivatives:
        residuals, cutoff = y - eta, EFFICIENT * self.scale
        ratios = residuals / cutoff
        losses = rho(ratios) * (cutoff * cutoff / 6)
        return Derivatives(losses[:, 0], residuals * weight(ratios), curvature(ratios))

    def assess(self, fit: FitTotals) -> Assessment:
        (set_aside,) = fit.over_rows(self._set_aside).tolist()
        statistics: Statistics = {
            "output": fit.response,
            "residual_sd": self.scale,
            "set_aside": int(set_aside),
            "deviance": float(fit.deviance[0]),
            "df_model": max(fit.effective_df - fit.design.intercept, 0),
            "df_residual": fit.n_rows - fit.effective_df,
            "rank": fit.rank,
            "effective_df": fit.effective_df,
        }
        # The solver's root holds the scale, and the tests are t tests.
        return Assessment([statistics], np.ones(1))

    def _set_aside(self, eta: Matrix, y: Matrix, weights: Vector) -> Vector:
        beyond = np.abs(y - eta) >= EFFICIENT * self.for_weights(weights).scale
        return np.asarray(beyond.sum(axis=0), float)
