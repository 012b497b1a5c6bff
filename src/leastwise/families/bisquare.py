"""Tukey's bisquare: the squared error for small residuals, and a constant for large ones."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from leastwise.families.family import Assessment, Derivatives, Family, FitTotals, OverRows
from leastwise.numeric import Matrix, Vector

# The residuals, in scales, from which the loss is constant. The first gives 95% efficiency under
# normal errors, and the second a scale that half of the rows cannot break. Both are R's.
EFFICIENT, RESISTANT = 4.685061, 1.54764
# The mean of `rho` that defines the scale.
BREAKDOWN = 0.5
NORMAL_MEDIAN = 0.6745  # of the size of a standard normal value
# Under normal errors, the efficient loss's mean curvature over its mean weight.
_CURVATURE_SHARE = 0.83
_MEAN_CURVATURE = 0.76
_HUBER_CORNER = 0.7  # in scales
_MOST_SCALE_STEPS, _LONGEST_SCALE_STEP = 100, 1.5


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
    least_scale: float = 0.0  # below this a scale is rounding: most rows are fitted exactly

    name, title, links = "robust", "Robust regression (MM)", ("identity",)
    loss_name, greatest_curvature = "bisquare_loss", 1.0
    is_likelihood = False
    cutoff: ClassVar[float] = EFFICIENT

    def for_weights(self, weights: Vector | None) -> Self:
        if weights is None:
            return self
        return replace(self, scale=self.scale / np.sqrt(weights)[:, None])

    def derivatives(self, eta: Matrix, y: Matrix) -> Derivatives:
        residuals, cutoff = y - eta, self.cutoff * self.scale
        ratios = residuals / cutoff
        losses = rho(ratios) * (cutoff * cutoff / 6)
        return Derivatives(losses[:, 0], residuals * weight(ratios), curvature(ratios))

    def step_curvature(self, eta: Matrix, y: Matrix, found: Derivatives) -> Matrix | None:
        """The weights of reweighted least squares, scaled to the true curvature's mean."""
        return _CURVATURE_SHARE * weight((y - eta) / (self.cutoff * self.scale))

    def pearson(self, found: Derivatives) -> Matrix:
        return np.square(found.residuals) / _MEAN_CURVATURE

    @property
    def parameters(self) -> dict[str, Any]:
        return {"scale": self.scale}

    def assess(self, fit: FitTotals) -> Assessment:
        (set_aside,) = fit.over_rows(self._set_aside).tolist()
        statistics = {
            "output": fit.response,
            "residual_sd": self.scale,
            "set_aside": int(set_aside),
            "deviance": float(fit.deviance[0]),
            "df_model": max(fit.effective_df - fit.design.intercept, 0),
            **fit.freedom(),
        }
        # The solver's root holds the scale, and the tests are t tests.
        return Assessment([statistics], np.ones(1))

    def _set_aside(self, eta: Matrix, y: Matrix, weights: Vector) -> Vector:
        beyond = np.abs(y - eta) >= EFFICIENT * self.for_weights(weights).scale
        return np.asarray(beyond.sum(axis=0), float)


@dataclass(frozen=True)
class Resistant(Bisquare):
    """The loss of the S-estimate, which half of the rows cannot break."""

    cutoff = RESISTANT

    def step_curvature(self, eta: Matrix, y: Matrix, found: Derivatives) -> Matrix:
        return weight((y - eta) / (self.cutoff * self.scale))


@dataclass(frozen=True)
class Huber(Bisquare):
    """A convex start: the absolute error, rounded off near 0. It steps by reweighting."""

    def for_weights(self, weights: Vector | None) -> Self:
        return self

    def derivatives(self, eta: Matrix, y: Matrix) -> Derivatives:
        residuals, corner = y - eta, _HUBER_CORNER * self.scale
        size = np.hypot(residuals / corner, 1)
        return Derivatives((residuals * residuals / (size + 1))[:, 0], residuals / size, 1 / size)

    def step_curvature(self, eta: Matrix, y: Matrix, found: Derivatives) -> None:
        return None

    def pearson(self, found: Derivatives) -> Matrix:
        # Its mean weight is about this, and its true curvature less.
        return np.square(found.residuals) / 0.3


def robust_scale(
    over_rows: OverRows, near: Bisquare, residual_df: float, tolerance: float
) -> float:
    """The scale at which the rows' `rho` has the mean `BREAKDOWN`, from one that is near."""
    scale: float = near.scale
    for _ in range(_MOST_SCALE_STEPS):
        total, fall = over_rows(partial(_rho_sums, RESISTANT * scale)).tolist()
        excess = total - BREAKDOWN * residual_df
        change = excess / max(fall, abs(excess) / _LONGEST_SCALE_STEP, np.finfo(float).tiny)
        scale = max(scale * math.exp(change), near.least_scale)
        if change**2 < tolerance / 10 or scale == near.least_scale:
            break
    return scale


@np.errstate(over="ignore")
def _rho_sums(cutoff: float, eta: Matrix, y: Matrix, weights: Vector) -> Vector:
    """The sum of `rho`, and its fall for each unit of log(scale)."""
    ratios = np.clip((y - eta)[:, 0] * np.sqrt(weights) / cutoff, -1, 1)
    return np.array([rho(ratios).sum(), 6 * weight(ratios) @ np.square(ratios)])
