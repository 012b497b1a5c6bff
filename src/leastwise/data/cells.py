"""A column as a reader hands it over, before its type is known."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

import numpy as np
from numpy.typing import NDArray

from leastwise.data.block import Labels

H = TypeVar("H", bound=Hashable)

# From here on, neighbouring integers share a float.
LONG_INTEGER = 2**53
DAY = 86_400


@dataclass(frozen=True, slots=True, eq=False)
class Cells:
    """Each row has a value, or a text, or neither. Texts are as written, each stored once.

    So the work of reading text is done per distinct text, the same way for every source.
    """

    # Of any real dtype, NaN where there is none. Moments and times are in seconds.
    values: NDArray[Any] | None = None
    text: Labels | None = None
    kind: Literal["number", "datetime", "time"] = "number"
    # The decimal mark, where the values were parsed from text.
    mark: str = ""
    # What values are called where they are categories, as in a Stata file.
    value_labels: Mapping[float, str] = field(default_factory=dict)
    # Of moments with a time zone: the seconds by which each one's clock leads UTC.
    offsets: NDArray[Any] | None = None

    def spell(self, row: int) -> str:
        if self.text is not None and self.text.codes[row] >= 0:
            return self.text.levels[int(self.text.codes[row])]
        if self.values is None or np.isnan(self.values[row]):
            return ""
        return self.spell_value(self.values[row])

    def spell_value(self, value: Any) -> str:
        if value in self.value_labels:
            return self.value_labels[value]
        if self.kind == "number" or not np.isfinite(value):
            return plain_spelling(value)
        if self.kind == "time":
            minutes, seconds = divmod(abs(float(value)), 60)
            clock = f"{minutes // 60:02.0f}:{minutes % 60:02.0f}:{seconds:09.6f}"
            return "-" * bool(value < 0) + clock.removesuffix(".000000")
        moment = str(np.datetime64(round(value * 1e6), "us")).replace("T", " ")
        return moment.removesuffix(".000000").removesuffix(" 00:00:00")


def plain_spelling(number: Any) -> str:
    """7 for 7.0, and otherwise the shortest text that reads back the same."""
    return str(int(number)) if abs(number) < 1e16 and number == int(number) else str(number)


def factorise(items: Sequence[H]) -> tuple[NDArray[np.int32], tuple[H, ...]]:
    """The distinct items in order of appearance, and each item's position among them."""
    distinct = tuple(dict.fromkeys(items))
    if len(distinct) == len(items):
        return np.arange(len(items), dtype=np.int32), distinct
    position = dict(zip(distinct, range(len(distinct)), strict=True))
    return np.fromiter(map(position.__getitem__, items), np.int32, len(items)), distinct


def from_texts(texts: Sequence[str]) -> Cells:
    return Cells(text=Labels(*factorise(texts)))


def recode(codes: NDArray[Any], levels: Sequence[str | None]) -> Labels:
    """Labels in which equal levels are one, and the level None is missing."""
    distinct = tuple(level for level in dict.fromkeys(levels) if level is not None)
    position: dict[str | None, int] = dict(zip(distinct, range(len(distinct)), strict=True))
    position[None] = -1
    # The last entry serves the code -1.
    new_codes = np.array([*map(position.__getitem__, levels), -1], np.int32)
    return Labels(new_codes[codes], distinct)


def declared_order(orders: Sequence[Sequence[str]]) -> tuple[str, ...]:
    """The levels in the order of several tables, the fullest first; none if each is sorted."""
    if all(list(order) == sorted(order) for order in orders):
        return ()
    fullest_first = sorted(orders, key=len, reverse=True)
    return tuple(dict.fromkeys(level for order in fullest_first for level in order))


def as_written(singles: NDArray[np.float32]) -> NDArray[np.float64]:
    """32-bit floats as the shortest decimals that round to them: 0.3, and not 0.30000001."""
    numbers = singles.astype(np.float64)
    with np.errstate(all="ignore"):
        rows = np.flatnonzero(numbers != np.rint(numbers))
        places = -np.floor(np.log10(np.abs(numbers[rows]))) - 1
        for digits in range(6, 10):
            scale = 10.0 ** (places + digits)
            decimals = np.rint(numbers[rows] * scale) / scale
            found = decimals.astype(np.float32) == singles[rows]
            numbers[rows[found]] = decimals[found]
            rows, places = rows[~found], places[~found]
    return numbers
