"""A weighted sum of a basis's columns, as terms of plain arithmetic."""

import math
from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise
from typing import assert_never

import numpy as np

from leastwise.design.bases import AnyBasis
from leastwise.design.bases.cosine import Cosine
from leastwise.design.bases.fourier import Fourier
from leastwise.design.bases.rbf import Rbf
from leastwise.design.bases.smooth import Smooth, polynomials
from leastwise.design.bases.spline import Spline
from leastwise.design.bases.tangent import Tangent
from leastwise.design.bases.wavelet import Wavelet
from leastwise.equation.reading import Reading
from leastwise.equation.tree import Summand, call, join, power, shifted, total
from leastwise.formula.parse import parse_expression
from leastwise.formula.syntax import Name, Node
from leastwise.numeric import Matrix

Knots = tuple[tuple[float, ...], ...]  # by input
Weights = Mapping[int, float]  # by column of the basis


def weighted(basis: AnyBasis, weights: Weights, reading: Reading) -> list[Summand]:
    """The terms of the sum of some columns of a basis, each times its weight."""
    xs = [reading.value(text) for text in basis.inputs]
    x = xs[0]
    match basis:
        case Cosine():
            return list(_cosine(basis, xs, weights))
        case Fourier():
            raw = parse_expression(basis.inputs[0])
            low = reading.fitted.inputs[raw.name].low if isinstance(raw, Name) else None
            return list(_fourier(basis, x, weights, low or 0.0))
        case Rbf():
            return list(_rbf(basis, xs, weights))
        case Smooth():
            return smooth_terms(basis, xs, weights)
        case Spline():
            return list(_spline(basis, x, weights))
        case Wavelet():
            position = join(shifted(x, basis.low), "/", basis.high - basis.low)
            return list((_haar if basis.mother == "haar" else _wavelet)(basis, position, weights))
        case Tangent():
            raise AssertionError("a curve is an offset, and its columns have no weight")
    assert_never(basis)


def smooth_terms(basis: Smooth, xs: list[Node], weights: Weights) -> list[Summand]:
    heights = np.zeros(math.prod(basis.shape))
    heights[list(weights)] = list(weights.values())
    write = _ramps if basis.ranked else _cubic_pieces
    return list(write(basis.knots, xs, heights.reshape(basis.shape)))


def _cosine(basis: Cosine, xs: list[Node], weights: Weights) -> Iterator[Summand]:
    frequencies = basis.frequencies()
    for column, weight in weights.items():
        waves = zip(xs, frequencies[column], basis.ranges, strict=True)
        angles = [join(math.pi * j / (b - a), "*", shifted(x, a)) for x, j, (a, b) in waves if j]
        yield weight, tuple(call("cos", angle) for angle in angles)


def _fourier(basis: Fourier, x: Node, weights: Weights, low: float) -> Iterator[Summand]:
    # Whole periods are taken off, for a timestamp's angle would be too large for Excel's SIN.
    x = shifted(x, low - math.fmod(low, basis.period))
    for column, weight in weights.items():
        angle = join(2 * math.pi * (column // 2 + 1) / basis.period, "*", x)
        yield weight, (call("cos" if column % 2 else "sin", angle),)


def _rbf(basis: Rbf, xs: list[Node], weights: Weights) -> Iterator[Summand]:
    for column, weight in weights.items():
        each = zip(xs, basis.centers[column], basis.widths, strict=True)
        squares = [(-0.5, (power(join(shifted(x, c), "/", width), 2),)) for x, c, width in each]
        yield weight, (call("safe_exp", total(squares)),)


def _spline(basis: Spline, x: Node, weights: Weights) -> Iterator[Summand]:
    """A cubic for each piece. Truncated powers are shorter, but cancel where knots are close."""
    cubics = np.array(list(weights.values())) @ basis.cubics()[:, list(weights)]
    for (inside, t), cubic in zip(_pieces(basis.knots, x), cubics.T, strict=True):
        if cubic.any():
            yield 1, (inside, total((c, (power(t, k),) if k else ()) for k, c in enumerate(cubic)))


def _ramps(knots: Knots, xs: list[Node], heights: Matrix) -> Iterator[Summand]:
    """The height at the first knot, then each piece's slope times the way gone along it."""
    yield from _times(knots, xs, heights[0], (), _ramps)
    for (a, b), rise in zip(pairwise(knots[0]), np.diff(heights, axis=0), strict=True):
        way = shifted(call("clamp", xs[0], a, b), a)
        yield from _times(knots, xs, rise / (b - a), (way,), _ramps)


def _cubic_pieces(knots: Knots, xs: list[Node], heights: Matrix) -> Iterator[Summand]:
    """A cubic between each two knots, and a line beyond either end."""
    x, own = xs[0], knots[0]
    for piece, (inside, t) in enumerate(_pieces(own, x)):
        first = min(max(piece - 1, 0), len(own) - 2)
        table = polynomials(own, 3)[:, :, piece]
        cubic = np.tensordot(table, heights[first : first + len(table)], (0, 0))
        terms = [
            term
            for k, coefficient in enumerate(cubic)
            for term in _times(knots, xs, coefficient, (power(t, k),) if k else (), _cubic_pieces)
        ]
        yield 1, (inside, total(terms))


def _times(
    knots: Knots,
    xs: list[Node],
    coefficient: Matrix,
    factors: tuple[Node, ...],
    write: Callable[[Knots, list[Node], Matrix], Iterator[Summand]],
) -> Iterator[Summand]:
    """Factors of the first input, times a number or a smooth of the other inputs."""
    if not coefficient.ndim:
        yield float(coefficient), factors
    elif coefficient.any():
        yield 1, (*factors, total(write(knots[1:], xs[1:], coefficient)))


def _pieces(knots: tuple[float, ...], x: Node) -> Iterator[tuple[Node, Node]]:
    """Whether x lies in each piece, and its way from that piece's knot as a share of the range."""
    inner = [call("between", x, a, b) for a, b in pairwise(knots)]
    tests = [call("below", x, knots[0]), *inner, call("at_least", x, knots[-1])]
    for inside, start in zip(tests, (knots[0], *knots), strict=True):
        yield inside, join(shifted(x, start), "/", knots[-1] - knots[0])


def _haar(basis: Wavelet, position: Node, weights: Weights) -> Iterator[Summand]:
    """A staircase: the first height, then each rise."""
    cells = 2**basis.levels
    heights = np.zeros(cells)
    for column, weight in weights.items():
        j, k = _scale_and_copy(column)
        heights.reshape(2**j, 2, -1)[k] += [[weight], [-weight]]
    yield heights[0], ()
    for cell, rise in enumerate(np.diff(heights), 1):
        yield rise, (call("at_least", position, cell / cells),)


def _wavelet(basis: Wavelet, position: Node, weights: Weights) -> Iterator[Summand]:
    for column, weight in weights.items():
        j, k = _scale_and_copy(column)
        if basis.mother == "ricker":
            square = power(shifted(join(2 ** (j + 1), "*", position), 2 * k + 1), 2)
            yield weight, (join(1, "-", square), call("safe_exp", join(-0.5, "*", square)))
        else:
            yield weight, (call("daubechies", int(basis.mother[2:]), position, j, k),)


def _scale_and_copy(column: int) -> tuple[int, int]:
    scale = (column + 1).bit_length() - 1
    return scale, column + 1 - 2**scale
