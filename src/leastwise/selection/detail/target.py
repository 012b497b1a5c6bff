"""The rows that detail is fitted to, and the derivatives of their loss."""

from dataclasses import dataclass

import numpy as np

from leastwise.families.family import Family
from leastwise.numeric import Indices, Matrix, Vector


@dataclass(frozen=True, slots=True, eq=False)
class Target:
    """Responses with their weights, and the rows' positions on each axis."""

    family: Family
    y: Matrix
    weights: Vector
    positions: Indices

    def at(self, rows: Indices) -> "Target":
        return Target(self.family, self.y[rows], self.weights[rows], self.positions.take(rows, 1))

    def losses(self, eta: Matrix) -> Vector:
        """Each row's, times its weight."""
        return self.weights * self.family.losses(eta, self.y)

    def derivatives(self, eta: Matrix) -> tuple[Matrix, Matrix]:
        """The weighted residuals and curvature, by row and score.

        A score is the one linear predictor, or else a class: the reference is treated as any other.
        """
        weights = self.weights[:, None]
        if eta.shape[1] == 1:
            found = self.family.derivatives(eta, self.y)
            return found.residuals * weights, found.curvature * weights
        chances = self.family.mean(eta)
        return (self.y - chances) * weights, chances * (1 - chances) * weights


def as_predictors(scores: Matrix) -> Matrix:
    """From a column for each score to one for each linear predictor."""
    return scores if scores.shape[1] == 1 else scores[:, 1:] - scores[:, :1]


def against_average(eta: Matrix) -> Matrix:
    """The scores of several classes less their mean, so that the reference changes nothing."""
    if eta.shape[1] == 1:
        return eta
    scores = np.pad(eta, ((0, 0), (1, 0)))
    return np.asarray(scores - scores.mean(axis=1, keepdims=True))
