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

    def __neg__(self) -> "Double":
        return Double(-self.hi, -self.lo)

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


class Sliced:
    """A matrix cut so that BLAS multiplies it to about 27 digits (Ozaki's scheme).

    Each column is scaled below 1, then cut into two slices of so few bits that sums of their
    products are exact, and a small rest. That is many times faster than Double elementwise.
    """

    def __init__(self, matrix: Double) -> None:
        self._bits = (52 - max(matrix.hi.shape).bit_length()) // 2
        scale, self._slices = _slice(matrix, self._bits)
        self._scale = scale[:, None]

    def times(self, other: Double) -> Double:
        return self._product(self._slices, other.scaled(self._scale))

    def transposed_times(self, other: Double) -> Double:
        return self._product([part.T for part in self._slices], other).scaled(self._scale)

    def _product(self, slices: list[Matrix], other: Double) -> Double:
        (a1, a2, a3), (scale, (b1, b2, b3)) = slices, _slice(other, self._bits)
        rest = a1 @ b3 + a2 @ (b2 + b3) + a3 @ (b1 + b2)
        # The two middle products lie on one grid, so their sum is exact too.
        top = Double.sum(a1 @ b1, a1 @ b2 + a2 @ b1)
        return Double.sum(top.hi, top.lo + rest).scaled(scale)


def _slice(matrix: Double, bits: int) -> tuple[Matrix, list[Matrix]]:
    scale = np.ldexp(1.0, np.frexp(np.abs(matrix.hi).max(axis=0, initial=0))[1])
    rest = matrix.hi / scale
    slices = []
    for grid in (bits, 2 * bits):
        # Adding a large constant rounds away every bit below 2^-grid.
        anchor = 1.5 * 2.0 ** (52 - grid)
        part = rest + anchor
        part -= anchor
        rest -= part
        slices.append(part)
    rest += matrix.lo / scale
    return scale, [*slices, rest]
