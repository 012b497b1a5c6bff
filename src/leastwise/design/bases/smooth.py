"""B-splines for penalised curves and surfaces. A row fills only a few of their columns."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Self

import numpy as np

from leastwise import limits
from leastwise.design.arguments import Arguments
from leastwise.design.bases.basis import Basis, BasisInput
from leastwise.kernels.sparse import spline_entries
from leastwise.numeric import Indices, Matrix, Vector

# Columns for each input, by the number of inputs.
_SIZES = {1: 20, 2: 8, 3: 5}
_RANKED_SIZES = {1: 24, 2: 6, 3: 4}
_CUBIC, _STRAIGHT = 3, 1
_FAR_GAP = 20  # times the gap beside it
# More than a few knots along ranks go this share of the way to Chebyshev's, which crowd the ends.
_FEW_KNOTS, _CROWDING = 8, 2 / 3


class Smooth(Basis, frozen=True, omit_defaults=True):
    """Cubic pieces that go on straight beyond the knots; for several inputs, their products.

    Along ranks the pieces are straight, and flat beyond the knots. The columns add up to 1: the
    solver centres the term, and `penalties.terms` gives it its penalty.
    """

    usage = "smooth(x), smooth(x, k=40), smooth(a, b), smooth(x, by=g) or smooth(rank(x))"
    size_name = "k"
    settings = ()

    knots: tuple[tuple[float, ...], ...]  # by input, with both ends
    ranked: bool = False

    @classmethod
    def resolve(cls, arguments: Arguments, inputs: list[BasisInput]) -> Self:
        if len(inputs) not in _SIZES:
            arguments.fail("it takes at most three inputs")
        if any(x.low == x.high for x in inputs):
            arguments.fail("its inputs must vary")
        ranked = arguments.ranked
        size = (_RANKED_SIZES if ranked else _SIZES)[len(inputs)]
        if arguments.has("k"):
            size = arguments.size(least=2 if ranked else 3)
            limits.BASIS_SIZE.check(size ** len(inputs), arguments.text)
        place, knots = knots_along_ranks if ranked else _knots_along_values, []
        for x in inputs:
            # A sample may lack the ends.
            knots.append(
                place(np.append(x.sample, [x.low, x.high]), np.append(x.counts, [0, 0]), size)
            )
        return cls(arguments.inputs, tuple(knots), ranked)

    @property
    def degree(self) -> int:
        return _STRAIGHT if self.ranked else _CUBIC

    @property
    def shape(self) -> tuple[int, ...]:
        """The columns for each input. In their products the last varies fastest."""
        return tuple(len(knots) + self.degree - 1 for knots in self.knots)

    @property
    def support(self) -> int:
        """How many columns a row fills."""
        return int((self.degree + 1) ** len(self.knots))

    def names(self, labels: list[str]) -> list[str]:
        inputs = ", ".join(f"rank({label})" if self.ranked else label for label in labels)
        return [f"smooth({inputs})[{j}]" for j in range(1, math.prod(self.shape) + 1)]

    def evaluate(self, values: list[Vector]) -> Matrix:
        matrix = np.zeros((len(values[0]), math.prod(self.shape)), order="F")
        for columns, heights in self.entries(values):
            matrix[np.arange(len(matrix)), columns] = heights
        return matrix

    def entries(self, values: Sequence[Vector]) -> list[tuple[Indices, Vector]]:
        """For each of the columns that a row fills: which that is in each row, and its height."""
        found = list(_entries(self.knots[0], self.degree, values[0]))
        for knots, size, x in zip(self.knots[1:], self.shape[1:], values[1:], strict=True):
            margin = list(_entries(knots, self.degree, x))
            found = [(i * size + j, a * b) for i, a in found for j, b in margin]
        return found


def _knots_along_values(values: Vector, counts: Vector, size: int) -> tuple[float, ...]:
    """Evenly through the distinct values, as mgcv places them.

    Where an end lies far out, the values nearer in get knots of their own, or one straight piece
    would have to serve them all.
    """
    distinct = np.unique(values)
    count = min(max(size - _CUBIC + 1, 2), len(distinct))
    for n_even in range(count, count // 2, -1):
        knots = np.unique(np.quantile(distinct, np.linspace(0, 1, n_even)))
        knots = -_toward_the_end(-_toward_the_end(knots, distinct)[::-1], -distinct[::-1])[::-1]
        if len(knots) <= count:
            break
    return tuple((knots + 0.0).tolist())


def _toward_the_end(knots: Vector, distinct: Vector) -> Vector:
    """With more knots before the last, for as long as that lies far beyond the others."""
    while len(knots) > 3 and knots[-1] - knots[-2] > _FAR_GAP * (gap := knots[-2] - knots[-3]):
        near = distinct[np.searchsorted(distinct, knots[-2] + _FAR_GAP / 3 * gap) - 1]
        if near < knots[-2] + gap:
            break
        knots = np.insert(knots, -1, near)
    return knots


def knots_along_ranks(values: Vector, counts: Vector, size: int) -> tuple[float, ...]:
    """At quantiles. Tied rows count by their square root, or one value could take every knot."""
    distinct, which = np.unique(values, return_inverse=True)
    if len(distinct) > size:
        mass = np.sqrt(np.maximum(np.bincount(which, counts), 1))
        ranks, shares = np.cumsum(mass) - mass / 2, np.linspace(0, 1, size)
        if size > _FEW_KNOTS:
            # The tails are where values lie far apart, and effects are large.
            shares += _CROWDING * ((1 - np.cos(np.pi * shares)) / 2 - shares)
        places = np.searchsorted(ranks[:-1], ranks[0] + shares * (ranks[-1] - ranks[0]))
        distinct = np.unique(distinct[places])
    return tuple(distinct.tolist())


def _entries(knots: tuple[float, ...], degree: int, x: Vector) -> Iterator[tuple[Indices, Vector]]:
    first, heights = spline_entries(x, np.array(knots), polynomials(knots, degree))
    return ((first + offset, own) for offset, own in enumerate(heights))


@lru_cache(maxsize=1_024)
def polynomials(knots: tuple[float, ...], degree: int) -> Matrix:
    """By filled column, power and piece: the coefficients in t = (x - the piece's knot) / range.

    Piece 0 lies left of the first knot and starts from it too. Piece j, between two knots, fills
    the columns from j - 1 on, and each outer piece those of its neighbour.
    """
    at = np.pad(np.array(knots), degree, "edge")
    extent, start = at[-1] - at[0], np.arange(len(knots) - 1) + degree
    inner = np.zeros((1, degree + 1, len(start)))
    inner[0, 0] = 1
    # De Boor's recursion, on polynomials: each spline is shared between two of the next degree.
    for order in range(1, degree + 1):
        lower, inner = inner, np.zeros((order + 1, degree + 1, len(start)))
        for j, spline in enumerate(lower):
            left, right = at[start - order + j + 1], at[start + j + 1]
            rising = (spline * (at[start] - left) + np.roll(spline, 1, axis=0) * extent) / (
                right - left
            )
            inner[j] += spline - rising
            inner[j + 1] += rising
    before, after = np.zeros((2, degree + 1, degree + 1, 1))
    before[0, 0] = after[-1, 0] = 1
    if degree == _CUBIC:
        before[:2, 1, 0] = np.array([-1, 1]) * degree * extent / (knots[1] - knots[0])
        after[-2:, 1, 0] = np.array([-1, 1]) * degree * extent / (knots[-1] - knots[-2])
    return np.concatenate([before, inner, after], axis=2)
