"""A weighted sum of a basis's columns, as terms of plain arithmetic."""

import math
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import assert_never

import numpy as np

from leastwise.design.bases import AnyBasis
from leastwise.design.bases.cosine import Cosine
from leastwise.design.bases.fourier import Fourier
from leastwise.design.bases.rbf import Rbf
from leastwise.design.bases.spline import Spline
from leastwise.design.bases.wavelet import Wavelet
from leastwise.equation.reading import Reading
from leastwise.equation.tree import Summand, call, join, power, shifted, total
from leastwise.formula.parse import parse_expression
from leastwise.formula.syntax import Name, Node
from leastwise.model.fitted import Input

Weights = Mapping[int, float]  # by column of the basis


def weighted(
    basis: AnyBasis, weights: Weights, inputs: Mapping[str, Input], reading: Reading
) -> list[Summand]:
    xs = [reading.value(text) for text in basis.inputs]
    x = xs[0]
    match basis:
        case Cosine():
            return list(_cosine(basis, xs, weights))
        case Fourier():
            raw = parse_expression(basis.inputs[0])
            low = inputs[raw.name].low if isinstance(raw, Name) else None
            return list(_fourier(basis, x, weights, low or 0.0))
        case Rbf():
            return list(_rbf(basis, xs, weights))
        case Spline():
            return list(_spline(basis, x, weights))
        case Wavelet():
            position = join(shifted(x, basis.low), "/", basis.high - basis.low)
            return list((_haar if basis.mother == "haar" else _wavelet)(basis, position, weights))
    assert_never(basis)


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
    knots = basis.knots
    cubics = np.array(list(weights.values())) @ basis.cubics()[:, list(weights)]
    inner = [call("between", x, a, b) for a, b in pairwise(knots)]
    pieces = [call("below", x, knots[0]), *inner, call("at_least", x, knots[-1])]
    for inside, start, cubic in zip(pieces, (knots[0], *knots), cubics.T, strict=True):
        t = join(shifted(x, start), "/", knots[-1] - knots[0])
        if cubic.any():
            yield 1, (inside, total((c, (power(t, k),) if k else ()) for k, c in enumerate(cubic)))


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
