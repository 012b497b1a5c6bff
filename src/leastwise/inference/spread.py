"""Prediction intervals from past errors: how large a row's error is, and what shape it has."""

import math
from collections.abc import Sequence

import msgspec
import numpy as np

from leastwise.design.bases.smooth import Smooth
from leastwise.design.categorical import Category
from leastwise.design.rows import Rows
from leastwise.numeric import Matrix, Vector
from leastwise.numeric.distributions import critical_value

# A spread that varies is known in any one place from about this share of the rows.
LOCAL_SHARE = 1 / 3


class Drift(msgspec.Struct, frozen=True):
    """Past the last training row, errors grow by the factor √(1 + (distance / reach)^power)."""

    column: str
    last: float
    reach: float
    power: float
    df: int  # one less than the forecasts that this is known from
    lasting: float  # the share of the squared error that all the rows of one forecast share
    relative: bool  # whether errors are in proportion to the prediction

    def factors(self, rows: Rows, predictions: Vector, level: float) -> Vector:
        """What lasts or grows is known from few forecasts, so it counts as in a t interval."""
        widening = critical_value(level, self.df) / critical_value(level, None)
        growth = (time_past(rows, self.column, self.last) / self.reach) ** self.power
        factors: Vector = np.sqrt(1 - self.lasting + widening**2 * (self.lasting + growth))
        return factors * np.abs(predictions) if self.relative else factors


class Spread(msgspec.Struct, frozen=True, omit_defaults=True):
    """A row's error is its size times a draw from one distribution, which `quantiles` describes.

    The size's logarithm is `level` plus an effect of each piece. A smooth of no input is one of
    the prediction.
    """

    level: float
    pieces: tuple[Smooth | Category, ...]
    heights: tuple[float, ...]
    probabilities: tuple[float, ...]
    quantiles: tuple[float, ...]
    drift: Drift | None = None

    @property
    def is_whole(self) -> bool:
        """Whether its parts fit each other."""
        sizes = (
            len(p.levels) if isinstance(p, Category) else math.prod(p.shape) for p in self.pieces
        )
        return (
            sum(sizes) == len(self.heights) and len(self.probabilities) == len(self.quantiles) > 1
        )

    def sizes(self, rows: Rows, predictions: Vector) -> Vector:
        """Of the error of each row, at the weight 1."""
        effects = piece_columns(self.pieces, rows, predictions) @ np.array(self.heights)
        return np.asarray(np.exp(self.level + effects))

    def standardised(self, rows: Rows, predictions: Vector, errors: Vector) -> "Spread":
        """The same bounds, from sizes that are the standard deviations of these errors."""
        squares = np.square(errors / self.sizes(rows, predictions))
        unit = math.sqrt((squares * (1 if rows.precisions is None else rows.precisions)).mean())
        quantiles = tuple(quantile / unit for quantile in self.quantiles)
        return msgspec.structs.replace(self, level=self.level + math.log(unit), quantiles=quantiles)

    def bounds(self, predictions: Vector, sizes: Vector, level: float) -> Matrix:
        """The lower and the upper end for rows whose errors have these sizes."""
        ends = [self._quantile(p) for p in ((1 - level) / 2, (1 + level) / 2)]
        bounds: Matrix = predictions + np.outer(ends, sizes)
        return bounds

    def _quantile(self, probability: float) -> float:
        """Beyond the most extreme error that was seen, the tail is taken to be exponential."""
        known = min(max(probability, self.probabilities[0]), self.probabilities[-1])
        middle, value = np.interp([0.5, known], self.probabilities, self.quantiles).tolist()
        if known == probability:
            return float(value)
        stretch = math.log(min(probability, 1 - probability)) / math.log(min(known, 1 - known))
        return float(middle + (value - middle) * stretch)


def time_past(rows: Rows, clock: str, last: float) -> Vector:
    """How far each row lies past the last training row. Made-up rows without a clock do not."""
    if clock not in rows.block.numbers:
        return np.zeros(rows.size)
    return np.asarray(np.maximum(rows.block.numbers[clock][rows.positions] - last, 0))


def piece_columns(pieces: Sequence[Smooth | Category], rows: Rows, predictions: Vector) -> Matrix:
    """The columns of all the pieces. A new level has none."""
    columns: list[Matrix] = [np.empty((rows.size, 0))]
    for piece in pieces:
        if isinstance(piece, Category):
            columns.append(
                np.equal.outer(piece.codes(rows), range(len(piece.levels))).astype(float)
            )
        else:
            columns.append(piece.evaluate([*map(rows.values, piece.inputs)] or [predictions]))
    return np.hstack(columns)
