"""Sines and cosines of a period and its harmonics."""

import re
from typing import Self

import numpy as np

from leastwise import limits
from leastwise.design.arguments import Arguments
from leastwise.design.bases.basis import Basis, BasisInput
from leastwise.design.conditions import DAY
from leastwise.numeric import Matrix, Vector

_YEAR = 365.25 * DAY
_SECONDS = {"y": _YEAR, "mo": _YEAR / 12, "w": 7 * DAY, "d": DAY, "h": 3_600, "min": 60, "s": 1}


class Fourier(Basis, frozen=True):
    """sin, then cos, of 2πj·x / period, for j = 1..harmonics."""

    usage = 'fourier(x, 3, period=24) or, for dates, fourier(day, 3, period="1y")'
    size_name = "k"
    settings = ("period",)

    harmonics: int
    period: float

    @classmethod
    def resolve(cls, arguments: Arguments, inputs: list[BasisInput]) -> Self:
        if len(inputs) > 1:
            arguments.fail("it takes one input")
        duration = arguments.word("period")
        if duration is not None:
            period = _in_column_units(duration, inputs[0], arguments)
        elif (period := arguments.number("period")) is None:
            low, high = inputs[0].cell_range(arguments)
            period = high - low
        if not period or period < 0:
            arguments.fail("its period must be above 0")
        limits.BASIS_SIZE.check(2 * arguments.size(), arguments.text)  # a sine and a cosine each
        return cls(arguments.inputs, arguments.size(), period)

    def names(self, labels: list[str]) -> list[str]:
        term = f"fourier({labels[0]}, {self.period:g})"
        return [f"{term}[{f}{j}]" for j in range(1, self.harmonics + 1) for f in ("sin", "cos")]

    def evaluate(self, values: list[Vector]) -> Matrix:
        # The remainder is exact, so a timestamp loses no digits of its phase.
        turns = np.fmod(values[0], self.period) / self.period
        angles = np.outer(2 * np.pi * np.arange(1, self.harmonics + 1), turns)
        columns = np.empty((2 * self.harmonics, len(turns)))
        columns[0::2], columns[1::2] = np.sin(angles), np.cos(angles)
        return columns.T


def _in_column_units(duration: str, x: BasisInput, arguments: Arguments) -> float | None:
    found = re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]+)?)?\s*([a-z]+)", duration.strip().lower())
    if found is None or found[2] not in _SECONDS:
        arguments.fail(f"a period is a number with one of the units {', '.join(_SECONDS)}")
    if x.kind == "number":
        arguments.fail("its input is not a date or a time, so give the period in the input's unit")
    return float(found[1] or 1) * _SECONDS[found[2]] / (DAY if x.kind == "date" else 1)
