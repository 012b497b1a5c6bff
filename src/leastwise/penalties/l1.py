"""The lasso's penalty, and the standardised columns in which it is a weighted sum of sizes."""

from dataclasses import dataclass

import msgspec
import numpy as np

from leastwise.design.design import Design
from leastwise.numeric import Indices, Matrix, Vector
from leastwise.penalties.quadratic import Penalty
from leastwise.penalties.ridge import ridge_blocks
from leastwise.settings import Ridge
from leastwise.summary.moments import Moments


@dataclass(frozen=True, slots=True, eq=False)
class Standardised:
    """The columns (x - mean)·scale, whose mean square is 1. Arrays have a column's index last.

    Under the lasso each of a design's columns is a printed one, shifted and scaled, so these are
    the printed columns standardised. Without an intercept they cannot be centred.
    """

    means: Vector
    scales: Vector  # 0 for a column that adds nothing
    l1_weights: Vector  # standard deviations: 1 for a centred column, and 0 for a constant

    @classmethod
    def of(cls, design: Design, moments: Moments) -> "Standardised":
        """From the moments of the design's own columns."""
        means, deviations = moments.means.copy(), moments.deviations
        if design.intercept:
            sizes = deviations.copy()
            means[0], sizes[0] = 0, 1
        else:
            means, sizes = np.zeros_like(means), np.hypot(deviations, means)
        scales = np.divide(1, sizes, out=np.zeros_like(sizes), where=sizes > 0)
        weights = np.where(sizes > 0, deviations * scales, 1)
        weights[: int(design.intercept)] = 0
        return cls(means, scales, weights)

    def __getitem__(self, columns: Indices) -> "Standardised":
        """Some of them, among which must be the intercept."""
        return Standardised(self.means[columns], self.scales[columns], self.l1_weights[columns])

    def to_design(self, coef: Matrix) -> Matrix:
        """The coefficients of the design's columns that give the same linear predictor."""
        own = coef * self.scales
        own[..., 0] -= own @ self.means
        return own

    def from_design(self, coef: Matrix) -> Matrix:
        """The inverse of `to_design`."""
        own = np.divide(coef, self.scales, out=np.zeros(coef.shape), where=self.scales > 0)
        own[..., 0] += coef @ self.means
        return own

    def columns(self, values: Matrix) -> Matrix:
        """Standardises what is linear in the design's columns: rows, or a gradient."""
        return (values - values[..., :1] * self.means) * self.scales

    def ridge_diagonal(self, ridge: Ridge, design: Design, moments: Moments) -> Vector:
        """The Hessian of a ridge penalty, which is diagonal in these columns."""
        on_slopes = msgspec.structs.replace(ridge, penalize_intercept=False)
        penalty = Penalty(len(self.scales), ridge_blocks(on_slopes, design, moments))
        diagonal: Vector = penalty.diagonal() * np.square(self.scales)
        if design.intercept and ridge.penalize_intercept:
            diagonal[0] = ridge.value
        return diagonal
