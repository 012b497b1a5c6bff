"""Natural cubic splines: straight beyond their range."""

from functools import lru_cache
from typing import Self

import numpy as np

from leastwise.design.arguments import Arguments
from leastwise.design.bases.basis import Basis, BasisInput
from leastwise.design.profile import quantiles
from leastwise.numeric import Matrix, Vector


class Spline(Basis, frozen=True):
    """The span of R's ns(), in columns that make ridge a penalty on roughness.

    The first column is a straight line. Each other one bends around one inner knot alone and is
    0 at both ends, so its coefficient is the curvature there.
    """

    usage = "spline(x, 5), or spline(x, knots=[4, 8], range=[1, 12])"
    size_name = "df"
    settings = ("knots", "range")

    knots: tuple[float, ...]  # with both ends

    @classmethod
    def resolve(cls, arguments: Arguments, inputs: list[BasisInput]) -> Self:
        if len(inputs) > 1:
            arguments.fail("it takes one input; for a surface, cross two splines with *")
        (x,) = inputs
        (ends,) = arguments.ranges(1) or [(x.low, x.high)]
        if ends[0] == ends[1]:
            arguments.fail("its input must vary")
        inner = arguments.numbers("knots")
        if inner is None:
            inner = _place_knots(x, ends[0], ends[1], arguments)
        elif arguments.has("df"):
            arguments.fail("give either df or knots")
        knots = (ends[0], *sorted(inner), ends[1])
        if np.diff(knots).min() <= 0:
            arguments.fail(f"its knots must differ and lie between {ends[0]:g} and {ends[1]:g}")
        return cls(arguments.inputs, knots)

    def names(self, labels: list[str]) -> list[str]:
        return [f"spline({labels[0]})[{j}]" for j in range(1, len(self.knots))]

    def evaluate(self, values: list[Vector]) -> Matrix:
        (x,), knots = values, np.array(self.knots)
        piece = np.searchsorted(knots, x, side="right")
        t = (x - knots[np.maximum(piece - 1, 0)]) / (knots[-1] - knots[0])
        cubics = self.cubics()
        columns: Matrix = cubics[3].take(piece, axis=1)
        for power in (2, 1, 0):
            columns *= t
            columns += cubics[power].take(piece, axis=1)
        return columns.T

    def cubics(self) -> Matrix:
        """By power, column and piece: the coefficients in t = (x - the piece's knot) / range.

        Piece 0 lies left of the first knot and starts from it too.
        """
        return _cubics(self.knots)


def _place_knots(x: BasisInput, low: float, high: float, arguments: Arguments) -> tuple[float, ...]:
    df = arguments.size()
    inside = (x.sample >= low) & (x.sample <= high)
    values, counts = x.sample[inside], x.counts[inside]
    if not len(values):
        arguments.fail("no row lies in its range")
    probabilities = np.arange(1, df) / df
    knots = quantiles(values, counts, probabilities)
    if np.diff([low, *knots, high]).min() <= 0:
        # Ties put knots on each other, so spread them over the distinct values.
        knots = np.quantile(np.unique([low, *values, high]), probabilities)
    return tuple(knots.tolist())


@lru_cache(maxsize=256)
def _cubics(knots: tuple[float, ...]) -> Matrix:
    at = (np.array(knots) - knots[0]) / (knots[-1] - knots[0])
    gaps, df = np.diff(at), len(knots) - 1
    # With this height the squared coefficients add up to about the integral of the squared
    # curvature, over a range that is 2 pi long.
    curvature = np.zeros((df, df + 1))
    inner = np.arange(1, df)
    curvature[inner, inner] = (2 * np.pi) ** 1.5 / np.sqrt((gaps[:-1] + gaps[1:]) / 2)
    left, right = curvature[:, :-1], curvature[:, 1:]
    slope, value = np.zeros((2, df, df + 1))
    slope[:, 1:] = np.cumsum((left + right) / 2 * gaps, axis=1)
    value[:, 1:] = np.cumsum(slope[:, :-1] * gaps + (2 * left + right) / 6 * gaps**2, axis=1)
    added_slope = -value[:, -1:]
    # The line is steep, so that ridge straightens a spline long before it flattens it.
    added_slope[0] = 100
    cubics = np.zeros((4, df, df + 2))
    cubics[0, :, 1:], cubics[1, :, 1:] = value + added_slope * at, slope + added_slope
    cubics[2, :, 1:], cubics[3, :, 1:-1] = curvature / 2, (right - left) / (6 * gaps)
    cubics[1, :, 0] = cubics[1, :, 1]
    return cubics
