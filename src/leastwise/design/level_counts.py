"""How many rows each level has, kept fast for levels by the hundred thousand."""

from collections import Counter
from collections.abc import Iterator, Mapping, ValuesView
from functools import cached_property
from itertools import repeat
from operator import add
from typing import Any, Self

import numpy as np

from leastwise.numeric import Indices, Vector

_EXACT = 2.0**52
_ROOM = 4


class NumberCounts(Mapping[Any, int]):
    """As a Counter of numbers, held as two arrays."""

    def __init__(self, values: Vector, counts: Indices) -> None:
        self._values, self._counts = values, counts

    @classmethod
    def of(cls, values: Vector, counts: Indices | None = None) -> Self:
        """From values that occur once each, or `counts` times."""
        if (places := close_whole_numbers(values, _ROOM * len(values))) is not None:
            totals = np.bincount(places, counts).astype(np.intp)
            present = np.flatnonzero(totals)
            return cls(present + values.min(), totals[present])
        distinct, places = np.unique(values + 0.0, return_inverse=True)
        return cls(distinct, np.bincount(places, counts).astype(np.intp))

    def total(self) -> int:
        return int(self._counts.sum())

    def merge(self, other: Self) -> Self:
        values = np.concatenate([self._values, other._values])
        return self.of(values, np.concatenate([self._counts, other._counts]))

    def __len__(self) -> int:
        return len(self._values)

    def __iter__(self) -> Iterator[float]:
        values: list[float] = self._values.tolist()
        return iter(values)

    def __getitem__(self, level: Any) -> int:
        return self._by_level.get(level, 0)

    def values(self) -> ValuesView[int]:
        return self._by_level.values()

    def __contains__(self, level: object) -> bool:
        return level in self._by_level

    @cached_property
    def _by_level(self) -> dict[float, int]:
        return dict(zip(self, self._counts.tolist(), strict=True))


def add_counts(left: Mapping[Any, int], right: Mapping[Any, int]) -> Counter[Any] | NumberCounts:
    """The counts of two sets of rows together."""
    if isinstance(left, NumberCounts) and isinstance(right, NumberCounts):
        return left.merge(right)
    total = Counter(left)
    # Counter's own sum takes a step of Python for each level.
    sums = map(add, right.values(), map(left.get, right, repeat(0)))
    dict.update(total, zip(right, sums, strict=True))
    return total


def close_whole_numbers(values: Vector, most: int) -> Indices | None:
    """Each value less the lowest, if all are whole and none is over `most` above that."""
    if not len(values):
        return None
    low, high = float(values.min()), float(values.max())
    if not (-_EXACT < low <= high < _EXACT and high - low <= most):
        return None
    whole = values.astype(np.intp)
    return whole - int(low) if (whole == values).all() else None
