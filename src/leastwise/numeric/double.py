"""Double-double arithmetic: about 30 digits from pairs of float64, on any platform."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from leastwise.numeric import Matrix


@dataclass(frozen=True, slots=True, eq=False)
class Double:
    """The unevaluated sum hi + lo, where lo is below the rounding of hi."""

    hi: Matrix
    lo: Matrix

    @classmethod
    def of(cls, values: Matrix) -> "Double":
        return cls(values, np.zeros(values.shape))

    @classmethod
    def sum(cls, a: Matrix, b: Matrix | float) -> "Double":
        """a + b exactly (Knuth)."""
        hi = a + b
        b_part = hi - a
        return cls(hi, (a - (hi - b_part)) + (b - b_part))

    def __getitem__(self, index: Any) -> "Double":
        return Double(self.hi[index], self.lo[index])

    def __add__(self, other: "Double | Matrix") -> "Double":
        if isinstance(other, Double):
            top = Double.sum(self.hi, other.hi)
            return Double.sum(top.hi, top.lo + (self.lo + other.lo))
        top = Double.sum(self.hi, other)
        return Double.sum(top.hi, top.lo + self.lo)

    def __mul__(self, other: "Double | Matrix") -> "Double":
        factor = other.hi if isinstance(other, Double) else other
        hi = self.hi * factor
        (a1, a2), (b1, b2) = _halves(self.hi), _halves(factor)
        lo = ((a1 * b1 - hi) + a1 * b2 + a2 * b1) + a2 * b2 + self.lo * factor
        if isinstance(other, Double):
            lo += self.hi * other.lo
        return Double.sum(hi, lo)

    def scaled(self, power_of_two: Matrix | float) -> "Double":
        return Double(self.hi * power_of_two, self.lo * power_of_two)


def _halves(values: Matrix) -> tuple[Matrix, Matrix]:
    """Two floats of 26 bits each, whose products are exact (Dekker)."""
    spread = values * (2.0**27 + 1)
    top = spread - (spread - values)
    return top, values - top
