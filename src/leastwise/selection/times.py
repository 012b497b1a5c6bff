"""Which columns tell the time, by their kind or their name."""

import re
from collections.abc import Iterable, Mapping

from leastwise.data.block import ColumnType

_CLOCK_WORDS = frozenset({"t", "time", "year", "yr", "period", "instant", "dteday"})
_DATE_WORDS = frozenset({"date", "datetime", "timestamp"})
_CYCLE_WORDS = frozenset({"day", "week", "month", "quarter"})


def clocks(names: Iterable[str], types: Mapping[str, ColumnType]) -> list[str]:
    """Of these columns, the dates and then the numbers that seem to count time without a cycle."""
    kinds = {name: types[name].kind for name in names}
    dated = [name for name, kind in kinds.items() if kind in ("date", "datetime")]
    named = (
        name for name, kind in kinds.items() if kind == "number" and is_named_like_a_time(name)
    )
    return dated + [name for name in named if name.lower() not in _CYCLE_WORDS]


def is_named_like_a_time(name: str) -> bool:
    """ "order_date" is, but "travel_time" and "year_built" are properties of a row."""
    is_dated = not _DATE_WORDS.isdisjoint(name_words(name))
    return is_dated or name.lower() in _CLOCK_WORDS | _CYCLE_WORDS


def name_words(name: str) -> list[str]:
    """Those of a column's name, however they are joined, in lower case."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\d_]+", name)]
