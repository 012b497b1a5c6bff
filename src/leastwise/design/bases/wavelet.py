"""Wavelets: copies of one small wave, at several scales and places."""

import re
from functools import cache
from typing import Self

import numpy as np

from leastwise import limits
from leastwise.design.arguments import Arguments
from leastwise.design.bases.basis import Basis, BasisInput
from leastwise.numeric import Matrix, Vector


class Wavelet(Basis, frozen=True):
    """2^j copies at each scale j < levels. Daubechies wavelets wrap round the range's ends."""

    usage = 'wavelet(x, 4, kind="haar"), with "haar", "db2" to "db20" or "ricker"'
    size_name = "levels"
    settings = ("kind", "range")

    levels: int
    mother: str
    low: float
    high: float

    @classmethod
    def resolve(cls, arguments: Arguments, inputs: list[BasisInput]) -> Self:
        if len(inputs) > 1:
            arguments.fail("it takes one input")
        levels = arguments.size()
        limits.BASIS_SIZE.check(2**levels - 1, arguments.text)
        mother = (arguments.word("kind") or "").lower() if arguments.has("kind") else "haar"
        if not re.fullmatch(r"haar|ricker|db([1-9]|1[0-9]|20)", mother):
            arguments.fail("that kind is not known")
        (ends,) = arguments.ranges(1) or [inputs[0].cell_range(arguments)]
        return cls(arguments.inputs, levels, "haar" if mother == "db1" else mother, *ends)

    def names(self, labels: list[str]) -> list[str]:
        return [
            f"{self.mother}({labels[0]})[{j},{k}]" for j in range(self.levels) for k in range(2**j)
        ]

    def evaluate(self, values: list[Vector]) -> Matrix:
        position = (values[0] - self.low) / (self.high - self.low)
        copies = _ricker if self.mother == "ricker" else self._compact
        return np.concatenate([copies(position, 2**j) for j in range(self.levels)]).T

    def _compact(self, position: Vector, count: int) -> Matrix:
        # Beyond the range, hold the value at its end.
        cell, within = np.divmod(np.clip(position, 0, 1 - 2**-53) * count, 1)
        columns, rows = np.zeros((count, len(position))), np.arange(len(position))
        if self.mother == "haar":
            columns[cell.astype(np.intp), rows] = np.where(within < 0.5, 1, -1)
            return columns
        grid, heights = _daubechies(self.mother)
        support = round(grid[-1])
        for offset in range(support):
            copy = (cell.astype(np.intp) - offset + support // 2) % count
            columns[copy, rows] += np.interp(within + offset, grid, heights)
        return columns


def _ricker(position: Vector, count: int) -> Matrix:
    """(1 - t²)·exp(-t²/2), which crosses zero at the edges of its cell."""
    t = 2 * (np.clip(position, -20, 21) * count - np.arange(count)[:, None] - 0.5)
    squares = np.minimum(t * t, 600)
    hats: Matrix = (1 - squares) * np.exp(-squares / 2)
    return hats


@cache
def _daubechies(name: str) -> tuple[Vector, Vector]:
    import pywt

    _, heights, grid = pywt.Wavelet(name).wavefun(level=12)
    return grid, heights
