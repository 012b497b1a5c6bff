"""What pandas and Arrow declare about a table's columns, and Polars does not pass on."""

import json
import re
import struct
from collections.abc import Mapping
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
    with suppress(struct.error, ValueError, LookupError):  # the table can be read without it
        schema = _table(data, _table(data, 0)[_HEADER])
        first, n_fields = _vector(data, schema[_FIELDS])
        for field in (_table(data, first + 4 * k) for k in range(n_fields)):
            has_levels, is_moment = _DICTIONARY in field, data[field[_KIND]] == _TIMESTAMP
            order = _table(data, field[_DICTIONARY]).get(_IS_ORDERED) if has_levels else None
            zone = _text(data, _table(data, field[_TYPE]).get(_ZONE)) if is_moment else ""
            is_ordered = order is not None and data[order] != 0
            found[_text(data, field.get(_NAME))] = ArrowField(has_levels, is_ordered, zone)
    return found


def _table(data: bytes, pointer: int) -> dict[int, int]:
    """The places of a FlatBuffer table's fields. It starts with the distance back to their list."""
    start = pointer + struct.unpack_from("<I", data, pointer)[0]
    listed = start - struct.unpack_from("<i", data, start)[0]
    n_fields = struct.unpack_from("<H", data, listed)[0] // 2 - 2
    offsets = struct.unpack_from(f"<{n_fields}H", data, listed + 4)
    return {field: start + offset for field, offset in enumerate(offsets) if offset}


def _vector(data: bytes, pointer: int) -> tuple[int, int]:
    """The place of its first item, and its length."""
    start = pointer + struct.unpack_from("<I", data, pointer)[0]
    return start + 4, struct.unpack_from("<I", data, start)[0]


def _text(data: bytes, pointer: int | None) -> str:
    first, length = (0, 0) if pointer is None else _vector(data, pointer)
    return data[first : first + length].decode()
