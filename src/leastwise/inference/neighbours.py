"""Whether rows that are neighbours on a clock have related residuals."""

import math
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from leastwise.numeric import Indices, Matrix, Vector
from leastwise.numeric.products import squared_lengths

MOST_ROWS = 2_000
# One-sided: errors that alternate seldom make classical errors too small.
_ALARM_RATE = 0.02
# Along a trend, this makes the variance a tenth larger.
_LEAST_CORRELATION = 0.05
_NEAR = 4  # rows
_FEWEST_PAIRS = 8
# A file is in order if so many of its steps go forward, as when short series are stacked.
_MOSTLY = 0.62

Pairs = tuple[Indices, Indices]


@dataclass(frozen=True, slots=True, eq=False)
class Timed:
    """Some rows of a fit, in file order. Merging keeps the earliest of the first units."""

    times: Vector
    units: Indices  # all 0 without a panel
    places: Indices  # neighbours in the file differ by 1
    residuals: Matrix  # Pearson's, by output
    white: Matrix  # the products of two rows give the hat matrix
    beside: Vector  # what an absorbed effect adds to it within a unit

    def merge(self, other: Self) -> Self:
        names = [field.name for field in fields(self)]
        both = [np.concatenate([getattr(self, name), getattr(other, name)]) for name in names]
        kept = earliest(both[0], both[1])
        return type(self)(*(values[kept] for values in both))

    def in_file(self) -> Pairs | None:
        """The rows that follow each other in the file, if those are neighbours on the clock."""
        adjacent = np.flatnonzero((np.diff(self.places) == 1) & (np.diff(self.units) == 0))
        if len(adjacent) < len(self.times) / 4:
            return None
        steps = np.sign(np.diff(self.times))[adjacent]
        steps = steps if steps.sum() >= 0 else -steps
        if (steps > 0).mean() >= _MOSTLY:
            adjacent = adjacent[steps > 0]
        elif (steps < 0).any():
            return None
        return adjacent, adjacent + 1

    def within_units(self) -> Pairs:
        """The rows of a unit that follow each other in time."""
        order = np.lexsort((self.times, self.units))
        alike = np.flatnonzero(np.diff(self.units[order]) == 0)
        return order[alike], order[alike + 1]

    def near_in_time(self) -> Pairs:
        """Each row and the next few, of any unit. They show a slow drift, or shocks to a period."""
        order, lags = np.argsort(self.times, kind="stable"), range(1, _NEAR + 1)
        earlier, later = [order[:-lag] for lag in lags], [order[lag:] for lag in lags]
        return np.concatenate(earlier), np.concatenate(later)

    def correlation(self, pairs: Pairs, alarms: float) -> float | None:
        """The highest among the outputs, if it is large and beyond chance."""
        first, second = pairs
        room = np.maximum(1 - squared_lengths(self.white) - self.beside, 0)
        variances = np.square(self.residuals).sum(axis=0) / max(room.sum(), 1)
        if len(first) < _FEWEST_PAIRS or not variances.any():
            return None
        variances[variances == 0] = np.inf
        products = self.residuals[first] * self.residuals[second] / variances
        # Fitting makes neighbours differ even where the errors are independent.
        expected = -np.einsum("ij,ij->", self.white[first], self.white[second])
        expected -= self.beside[first] @ (self.units[first] == self.units[second])
        excess = products.sum(axis=0) - expected
        scale = max(np.sqrt(room[first] * room[second]).sum(), 1)
        noise = np.maximum(np.square(products).sum(axis=0), scale)
        best = int(np.argmax(excess))
        p_value = math.erfc(excess[best] / math.sqrt(2 * noise[best])) / 2
        size = min(float(excess[best] / scale), 1.0)
        is_clear = p_value < alarms * _ALARM_RATE / len(excess)
        return size if is_clear and size >= _LEAST_CORRELATION else None


def earliest(times: Vector, units: Indices) -> Indices:
    """The positions of the first rows by unit and time, in the order that they have."""
    return np.sort(np.lexsort((times, units))[:MOST_ROWS])
