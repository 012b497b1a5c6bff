"""What pandas and Arrow declare about a table's columns, and Polars does not pass on."""

import json
import re
import struct
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from leastwise.data.cells import plain_spelling

# Fields of the tables in Arrow's Schema.fbs and Message.fbs, by their numbers there.
_HEADER = 2  # of a message
_FIELDS = 1  # of a schema
_NAME, _KIND, _TYPE, _DICTIONARY = 0, 2, 3, 4  # of a field
_ZONE = 1  # of a timestamp
_IS_ORDERED = 2  # of a dictionary
_TIMESTAMP = 10
# Polars knows only the offsets from UTC that are whole hours.
ODD_OFFSET = r"([+-])(\d\d):(?!00)(\d\d)"


@dataclass(frozen=True, slots=True)
class ArrowField:
    is_dictionary: bool = False
    is_ordered: bool = False
    zone: str = ""


def stored_index(metadata: Mapping[str, str]) -> list[str]:
    """The columns in which pandas has stored its index, by a table's metadata."""
    with suppress(ValueError, LookupError, TypeError):
        levels = json.loads(metadata["pandas"])["index_columns"]
        return [level for level in levels if isinstance(level, str)]
    return []


def declares_order(field: ArrowField, metadata: Mapping[str, str]) -> bool:
    """Whether a dictionary is in the order of a Categorical or a factor, and not of the rows."""
    return field.is_ordered or "pandas" in metadata or "r" in metadata


def level_texts(levels: Any) -> tuple[str, ...]:
    """An array of strings or numbers, as the levels of a category."""
    present = (level for level in levels if level is not None and level == level)
    return tuple(v if isinstance(v, str) else plain_spelling(v) for v in present)


def odd_offset(zone: str) -> int | None:
    """The seconds by which a zone such as +05:30 leads UTC; None for any that Polars knows."""
    if found := re.fullmatch(ODD_OFFSET, zone):
        return int(found[1] + "60") * (60 * int(found[2]) + int(found[3]))
    return None


def arrow_fields(message: bytes) -> dict[str, ArrowField]:
    """The columns in a serialised Arrow schema, as a Parquet file holds one."""
    data = message[8 if message.startswith(b"\xff" * 4) else 4 :]
    found = {}
    with suppress(struct.error, ValueError):  # the table can be read without it
        for field in _Table.at(data, 0).table(_HEADER).tables(_FIELDS):
            has_levels, is_moment = field.has(_DICTIONARY), field.byte(_KIND) == _TIMESTAMP
            found[field.text(_NAME)] = ArrowField(
                has_levels,
                has_levels and bool(field.table(_DICTIONARY).byte(_IS_ORDERED)),
                field.table(_TYPE).text(_ZONE) if is_moment else "",
            )
    return found


@dataclass(frozen=True, slots=True)
class _Table:
    """A table in a FlatBuffer. It starts with the distance back to the offsets of its fields."""

    data: bytes
    start: int

    @classmethod
    def at(cls, data: bytes, pointer: int) -> "_Table":
        return cls(data, pointer + struct.unpack_from("<I", data, pointer)[0])

    def has(self, field: int) -> bool:
        return self._place(field) != self.start

    def byte(self, field: int) -> int:
        return self._number("B", self._place(field)) if self.has(field) else 0

    def table(self, field: int) -> "_Table":
        return self.at(self.data, self._place(field))

    def text(self, field: int) -> str:
        first, length = self._vector(field)
        return self.data[first : first + length].decode()

    def tables(self, field: int) -> Iterator["_Table"]:
        first, length = self._vector(field)
        return (self.at(self.data, first + 4 * k) for k in range(length))

    def _vector(self, field: int) -> tuple[int, int]:
        if not self.has(field):
            return 0, 0
        start = self.table(field).start
        return start + 4, self._number("I", start)

    def _place(self, field: int) -> int:
        offsets = self.start - self._number("i", self.start)
        entry = 4 + 2 * field
        is_listed = entry < self._number("H", offsets)
        return self.start + (self._number("H", offsets + entry) if is_listed else 0)

    def _number(self, kind: str, place: int) -> int:
        return int(struct.unpack_from("<" + kind, self.data, place)[0])
