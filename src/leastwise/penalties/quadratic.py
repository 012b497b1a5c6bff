"""Ridge, as rows to stack under the design: the penalty is half their squared error."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal

import msgspec
import numpy as np

from leastwise.design.categorical import Category
from leastwise.design.design import Design
from leastwise.design.expansion import Expansion
from leastwise.errors import OptionError
from leastwise.numeric import Matrix, Vector
from leastwise.numeric.double import Double
from leastwise.solvers.rank import column_noise
from leastwise.summary.moments import Moments
from leastwise.summary.qr import QRSummary


class Ridge(msgspec.Struct, frozen=True):
    """Adds (strength / 2)·‖w‖² to the loss. `select` also takes a list of strengths, or "auto".

    With `standardize`, plain columns are penalised as if scaled to unit standard deviation and
    bases in their unit-free form; without it, the coefficients are penalised as printed.
    """

    __module__ = "leastwise"

    strength: float | tuple[float, ...] | Literal["auto"] = 0.0
    standardize: bool = True
    penalize_intercept: bool = False

    def __post_init__(self) -> None:
        given: object = self.strength
        if isinstance(given, str) and given == "auto":
            return
        listed = list(given) if isinstance(given, Iterable) else [given]
        values = tuple(float(v) for v in listed if isinstance(v, Real) and 0 <= float(v) < math.inf)
        if not values or len(values) < len(listed):
            raise OptionError(
                f"the ridge penalty cannot be {given!r}.\n"
                'Give a number, 0 or more. select also takes a list, or "auto".'
            )
        tidy = values[0] if len(values) == 1 else values
        msgspec.structs.force_setattr(self, "strength", tidy)

    @property
    def value(self) -> float:
        """The strength, where there must be just one."""
        if not isinstance(self.strength, float):
            raise OptionError("fit takes one ridge penalty.\nTo choose among several, use select.")
        return self.strength


def penalty_scales(design: Design, deviations: Vector) -> Vector:
    """What each of the solver's coefficients is multiplied by in the standardised penalty.

    Shifting has already centred the inputs of powers and products at their means.
    """
    if all(isinstance(piece, Category) for piece in design.pieces):
        return deviations.copy()
    unit_free = [design.is_unit_free(column) for column in design.columns]
    return np.where(unit_free, 1.0, deviations)


def moments(design: Design, factor: QRSummary) -> tuple[Vector, Vector]:
    """The columns' means and standard deviations. Variation that is only rounding counts as 0."""
    weight, means, deviations = factor.moments(design.ones)
    noise = column_noise(design, np.linalg.norm(factor.r, axis=0)) / math.sqrt(weight)
    return means[design.x], np.where(deviations[design.x] > noise, deviations[design.x], 0)


def penalty_rows(ridge: Ridge, design: Design, means: Vector, deviations: Vector) -> Double:
    """P, such that P @ (the solver's coefficients) are the coefficients that ridge shrinks."""
    if ridge.standardize:
        rows = Double.of(np.diag(penalty_scales(design, deviations)))
        if design.intercept:
            # The intercept of centred columns is the prediction at their means.
            rows.hi[0] = means
    else:
        rows = Expansion(design).dense()
    return rows[1:] if design.intercept and not ridge.penalize_intercept else rows


@dataclass(frozen=True, slots=True, eq=False)
class WidePenalty:
    """λPᵀP for the P of `penalty_rows`, without the square matrix."""

    squares: Vector  # the diagonal, less the intercept's row
    mixed: Any  # the sparse rows of P, again less that one, unless they are diagonal
    intercept_row: Vector | None
    strength: float = 1.0

    @classmethod
    def of(cls, ridge: Ridge, design: Design, found: Moments) -> "WidePenalty":
        if not ridge.standardize:
            return cls.printed(ridge, design)
        first, squares = int(design.intercept), np.square(penalty_scales(design, found.deviations))
        squares[:first] = 0
        return cls(squares, None, found.means if first and ridge.penalize_intercept else None)

    @classmethod
    def printed(cls, ridge: Ridge, design: Design) -> "WidePenalty":
        """Without standardising, it is the same whatever the rows."""
        first, printed = int(design.intercept), Expansion(design).sparse()
        rows = printed[first:]
        top = printed[:1].toarray()[0] if first and ridge.penalize_intercept else None
        return cls(rows.power(2).sum(axis=0), rows if rows.nnz > rows.shape[0] else None, top)

    def diagonal(self) -> Vector:
        """With the intercept's row counted for the intercept alone, as centring leaves it."""
        diagonal = self.strength * self.squares
        diagonal[0] += self.strength * (self.intercept_row is not None)
        return diagonal

    def __matmul__(self, coef: Matrix) -> Matrix:
        mixed, top = self.mixed, self.intercept_row
        pull: Matrix = self.squares[:, None] * coef if mixed is None else mixed.T @ (mixed @ coef)
        if top is not None:
            pull += np.outer(top, top @ coef)
        return self.strength * pull
