"""What a Parquet file's footer says and Polars does not tell: where its row groups lie, and more.

The footer is in Thrift's compact encoding. Fields have the numbers of Parquet's specification.
"""

import base64
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from leastwise.data.files import File
from leastwise.data.readers.declared import ODD_OFFSET
from leastwise.data.readers.thrift import BINARY, I32, I64, LIST, STRUCT, Thrift, encoded

_SCHEMA, _ROW_GROUPS = 2, 4  # of the file
_TYPE, _NAME, _CONVERTED_TYPE = 1, 4, 6  # of an element of the schema
_COLUMNS, _N_ROWS = 1, 3  # of a row group
_DETAILS = 3  # of a column in a row group, and then of those:
_PATH, _CODEC, _SIZE, _DATA_OFFSET, _DICTIONARY_OFFSET = 3, 4, 7, 9, 11
_DICTIONARY_HEADER = 7  # of a page's header
_INT96, _INTERVAL = 3, 21
_ARROW_KEY = b"\x0cARROW:schema\x18"  # with its length, and the header of its value
_NEXT_FIELD = 16  # a field's header holds, in its upper half, the step from the number before
_TRAILER_BYTES = 8  # the footer's length, and "PAR1"


class Extent(NamedTuple):
    """The stretch of a column in a row group."""

    label: str
    offset: int
    size: int
    codec: int


@dataclass(frozen=True, slots=True)
class RowGroup:
    n_rows: int
    extents: list[Extent]  # of the first group, and of the others only on request


class ParquetFooter:
    """Polars panics at SQL intervals and at zones such as +05:30, even in an unused column.

    So `tail` calls the first bytes, and the second UTC.
    """

    def __init__(self, file: File) -> None:
        length = int.from_bytes(file.read(file.size - _TRAILER_BYTES, 4), "little")
        self.start = file.size - _TRAILER_BYTES - length
        if self.start < 0 or file.read(file.size - 4, 4) != b"PAR1":
            raise ValueError("it does not end as a Parquet file does")
        self.tail = bytearray(file.read(self.start, length + _TRAILER_BYTES))
        self.intervals: list[str] = []
        self.spark_moments: list[str] = []  # the columns of type INT96
        self._thrift = Thrift(bytes(self.tail))
        self._fields = self._thrift.fields()
        for _ in self._items(_SCHEMA):
            element = {}
            for field, kind in self._thrift.fields():
                element[field] = self._thrift.value(kind)
                if (field, element[field]) == (_CONVERTED_TYPE, _INTERVAL):
                    self._drop_converted_type(self._thrift.position - 2)
                    self.intervals.append(element[_NAME].decode())
            if element.get(_TYPE) == _INT96:
                self.spark_moments.append(element[_NAME].decode())
        self.arrow_schema, has_odd_zones = self._drop_odd_zones()
        self.is_changed = has_odd_zones or bool(self.intervals)

    def _drop_odd_zones(self) -> tuple[bytes, bool]:
        """The Arrow schema as it was, if there is one, and whether it had such zones."""
        if (key := self.tail.rfind(_ARROW_KEY)) < 0:
            return b"", False
        reader = Thrift(bytes(self.tail[key:]), len(_ARROW_KEY))
        written = reader.value(BINARY)
        schema, end = base64.b64decode(written), key + reader.position
        changed, count = re.subn(b"\x06\0\0\0%s" % ODD_OFFSET.encode(), b"\x06\0\0\0+00:00", schema)
        if count:
            self.tail[end - len(written) : end] = base64.b64encode(changed)
        return schema, count > 0

    def row_groups(self, with_extents: bool) -> list[RowGroup]:
        """It reads on from the schema, so it can be called once."""
        groups = []
        for number in self._items(_ROW_GROUPS):
            group = self._thrift.value(STRUCT)
            columns = group[_COLUMNS] if with_extents or number == 0 else []
            groups.append(RowGroup(group[_N_ROWS], [_extent(c[_DETAILS]) for c in columns]))
        return groups

    def _drop_converted_type(self, header: int) -> None:
        """Make it the next field, a scale, which bytes ignore. Later fields keep their numbers."""
        self.tail[header] += _NEXT_FIELD
        if self.tail[header + 2] >= 2 * _NEXT_FIELD:
            self.tail[header + 2] -= _NEXT_FIELD

    def _items(self, wanted: int) -> range:
        for field, kind in self._fields:
            if field == wanted:
                return range(self._thrift.list_header()[0])
            self._thrift.value(kind)
        return range(0)


def _extent(details: dict[int, Any]) -> Extent:
    offsets = filter(None, (details[_DATA_OFFSET], details.get(_DICTIONARY_OFFSET)))
    label = details[_PATH][0].decode()
    return Extent(label, min(offsets, default=0), details[_SIZE], details[_CODEC])


def as_own_file(chunk: bytes, codec: int) -> bytes | None:
    """A Parquet file of the strings in a column chunk's dictionary; None if it has none.

    A dictionary's page holds its values as a page of plain data does, so only the header differs.
    """
    reader = Thrift(chunk)
    header = reader.value(STRUCT)
    if _DICTIONARY_HEADER not in header:
        return None
    count, plain, run_lengths, byte_array = header[_DICTIONARY_HEADER][1], (I32, 0), (I32, 3), 6
    data_header = {1: (I32, count), 2: plain, 3: run_lengths, 4: run_lengths}
    page = encoded(
        {1: (I32, 0), 2: (I32, header[2]), 3: (I32, header[3]), 5: (STRUCT, data_header)}
    )
    page += chunk[reader.position :][: header[3]]
    size, start, name = (I64, len(page)), (I64, 4), (BINARY, b"level")
    details = {1: (I32, byte_array), 2: (LIST, plain), _PATH: (LIST, name), _CODEC: (I32, codec)}
    details |= {5: (I64, count), 6: size, _SIZE: size, _DATA_OFFSET: start}
    column = {2: start, _DETAILS: (STRUCT, details)}
    group = {_COLUMNS: (LIST, (STRUCT, column)), 2: size, _N_ROWS: (I64, count)}
    root = {_NAME: (BINARY, b"schema"), 5: (I32, 1)}
    leaf = {_TYPE: (I32, byte_array), 3: (I32, 0), _NAME: name, _CONVERTED_TYPE: (I32, 0)}
    schema, groups = (LIST, (STRUCT, root, leaf)), (LIST, (STRUCT, group))
    footer = encoded({1: (I32, 1), _SCHEMA: schema, 3: (I64, count), _ROW_GROUPS: groups})
    return b"PAR1" + page + footer + len(footer).to_bytes(4, "little") + b"PAR1"
