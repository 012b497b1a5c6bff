"""What a column's name suggests that it holds: a time, a code, a counter or an id."""

import re
from collections.abc import Iterable, Mapping

from leastwise.data.block import ColumnType

_CLOCK_WORDS = frozenset({"t", "time", "year", "yr", "period", "instant", "dteday"})
_DATE_WORDS = frozenset({"date", "datetime", "timestamp"})
_CYCLE_WORDS = frozenset({"day", "week", "month", "quarter"})
_CODE_WORDS = frozenset({"id", "uid", "pid", "key", "zip", "zipcode", "postcode"})
# A whole number under one of these names alone says whose row it is.
_UNIT_WORDS = frozenset(
    {"user", "subject", "subj", "participant", "patient", "person", "speaker", "customer"}
    | {"client", "animal", "hospital", "site", "device", "firm", "company", "store"}
)
_GROUP_WORDS = frozenset({"household", "family", "school", "batch", "session", "cluster", "group"})
_ID_WORDS = _UNIT_WORDS | _GROUP_WORDS | {"id", "uid"}
_COUNTER_WORDS = frozenset(
    {"", "index", "idx", "no", "nr", "num", "number", "code", "obs", "order", "record", "row"}
    | {"rownames", "rowid", "serial", "case", "unnamed"}
)
_COUNT_WORDS = frozenset({"years", "yrs", "months", "weeks", "days", "n", "num", "per"})


def clocks(names: Iterable[str], types: Mapping[str, ColumnType]) -> list[str]:
    """Of these columns, the dates and then the numbers that seem to count time without a cycle."""
    kinds = {name: types[name].kind for name in names}
    dated = [name for name, kind in kinds.items() if kind in ("date", "datetime")]
    named = filter(is_named_like_a_time, (name for name in kinds if kinds[name] == "number"))
    return dated + [name for name in named if name.lower() not in _CYCLE_WORDS]


def is_named_like_a_time(name: str) -> bool:
    """ "order_date" is, but "travel_time" and "year_built" are properties of a row."""
    is_dated = not _DATE_WORDS.isdisjoint(name_words(name))
    return is_dated or name.lower() in _CLOCK_WORDS | _CYCLE_WORDS


def is_named_like_a_code(name: str) -> bool:
    """Whether whole numbers under this name stand for categories."""
    words = name_words(name)
    is_unit = words[0] in _UNIT_WORDS and words[1:] in ([], ["no"], ["nr"], ["number"])
    return is_unit or words[-1] in _CODE_WORDS or words[-2:] in (["zip", "code"], ["post", "code"])


def is_named_like_a_counter(name: str) -> bool:
    """Whether whole numbers under this name, if they never repeat, only number the rows."""
    return is_named_like_a_code(name) or name_words(name)[-1] in _COUNTER_WORDS


def is_named_like_an_id(name: str) -> bool:
    """Whether rows with the same value may belong together."""
    *before, last = name_words(name)
    if last != "id" and _COUNT_WORDS.intersection(before):
        return False
    word = before[-1] if before and last in ("no", "nr", "number", "code", "name") else last
    return word in _ID_WORDS or word.removesuffix("id") in _ID_WORDS


def name_words(name: str) -> list[str]:
    """Those of a column's name, however they are joined, in lower case; at least an empty one."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\d_]+", name)
    return [word.lower() for word in words] or [""]
