"""Rows of the linearised model, their leverage, and how far each one moves the fit.

Rows and their gradients are whitened: taken to where the Hessian is the identity. Working there
squares no condition number.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from leastwise.families.family import Derivatives
from leastwise.numeric import Matrix, Vector
from leastwise.numeric.products import squared_lengths

_LEAST_CURVATURE = 1e-150  # as a share of the greatest, which follows the response's unit


class Whitened:
    """Some rows, each with a weight."""

    def __init__(self, eta: Matrix, white: Matrix, found: Derivatives, weights: Vector) -> None:
        """`white` is X times a root of the inverse Hessian: by joint predictor, row, direction."""
        self.eta, self.white, self.derivatives, self.weights = eta, white, found, weights
        # Minus the weighted loss's derivative by each linear predictor.
        self.slopes = found.residuals * weights[:, None]
        least = _LEAST_CURVATURE * found.curvature[:, 0].max(initial=_LEAST_CURVATURE)
        # Each row's weight in the linearised model, if there is one linear predictor.
        self.information: Vector = weights * np.maximum(found.curvature[:, 0], least)

    @cached_property
    def factors(self) -> Matrix:
        """By row, a matrix F whose FᵀF is the row's share of the Hessian."""
        white = self.white.swapaxes(0, 1)
        if len(self.white) == 1:
            return white * np.sqrt(self.information)[:, None, None]
        return self.derivatives.root_times(white) * np.sqrt(self.weights)[:, None, None]

    @property
    def leverages(self) -> Vector:
        """The trace of that share. It leaves out any absorbed effects."""
        if len(self.white) == 1:
            return squared_lengths(self.white[0]) * self.information
        return np.asarray(sum(map(squared_lengths, self.factors.swapaxes(0, 1))))

    @property
    def residuals(self) -> Matrix:
        """Pearson's, by row and output, if there is one linear predictor or it is least squares."""
        return self.slopes / np.sqrt(self.information)[:, None]

    @property
    def gradients(self) -> Matrix:
        """By output of least squares (else just one), row and direction."""
        gradients: Matrix = self.slopes.T[:, :, None] * self.white
        return gradients if len(self.white) == 1 else gradients.sum(axis=0, keepdims=True)


@dataclass(frozen=True, slots=True, eq=False)
class Leverage:
    """By unit, which is a row or a cluster: its share B of the whitened Hessian."""

    rows: Matrix  # orthogonal, and their products add up to B
    values: Matrix  # their squared lengths: B's eigenvalues
    room: Matrix  # 1 less each value; infinite where the fit passes through the unit

    @classmethod
    def of(cls, factors: Matrix, least_room: float, beside: Vector | float = 0.0) -> Self:
        """`factors` are by unit, with FᵀF = B. Single rows may have more leverage `beside` B."""
        if factors.shape[1] == 1:
            rows, values = factors, squared_lengths(factors[:, 0])[:, None]
        else:
            values, vectors = np.linalg.eigh(factors @ factors.swapaxes(1, 2))
            rows = vectors.swapaxes(1, 2) @ factors
        room = 1 - values - np.reshape(beside, (-1, 1))
        return cls(rows, values, np.where(room > least_room, room, np.inf))

    def corrected(self, gradients: Matrix, power: float) -> Matrix:
        """Gradients by output and unit, each times (I - B) to the power -`power`.

        For the power 1 that is one Newton step from the fit without the unit to the fit with it.
        """
        stretch = self.room**-power
        if self.rows.shape[1] == 1:
            return np.asarray(gradients * stretch)
        gains = (stretch - 1) / np.maximum(self.values, 1e-14)
        along = np.einsum("gri,kgi->kgr", self.rows, gradients) * gains
        return np.asarray(gradients + np.einsum("kgr,gri->kgi", along, self.rows))
