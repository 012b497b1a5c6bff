"""What a Parquet file's footer says and Polars does not tell: where its row groups lie.

The footer is in Thrift's compact encoding. Fields have the numbers of Parquet's specification.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from leastwise.data.files import File

_TRUE, _FALSE, _BYTE, _DOUBLE, _BINARY, _LIST, _SET, _STRUCT = 1, 2, 3, 7, 8, 9, 10, 12
_INTEGERS = (4, 5, 6)

_SCHEMA, _ROW_GROUPS = 2, 4  # of the file
_NAME, _CONVERTED_TYPE = 4, 6  # of an element of the schema
_COLUMNS, _N_ROWS = 1, 3  # of a row group
_DETAILS = 3  # of a column in a row group, and then of those:
_PATH, _SIZE, _DATA_OFFSET, _DICTIONARY_OFFSET = 3, 7, 9, 11
_INTERVAL = 21
_NEXT_FIELD = 16  # a field's header holds, in its upper half, the step from the number before
_TRAILER_BYTES = 8  # the footer's length, and "PAR1"


@dataclass(frozen=True, slots=True)
class RowGroup:
    n_rows: int
    # The offset and size of each stretch of a column. They are found only where they are needed.
    extents: list[tuple[str, int, int]]


class ParquetFooter:
    """Polars panics at a column of SQL intervals, even if unused, so `tail` calls them bytes."""

    def __init__(self, file: File) -> None:
        length = int.from_bytes(file.read(file.size - _TRAILER_BYTES, 4), "little")
        self.start = file.size - _TRAILER_BYTES - length
        if self.start < 0 or file.read(file.size - 4, 4) != b"PAR1":
            raise ValueError("it does not end as a Parquet file does")
        self.tail = bytearray(file.read(self.start, length + _TRAILER_BYTES))
        self.intervals: list[str] = []
        self._thrift = _Thrift(bytes(self.tail))
        self._fields = self._thrift.fields()
        for _ in self._items(_SCHEMA):
            element = {}
            for field, kind in self._thrift.fields():
                element[field] = self._thrift.value(kind)
                if (field, element[field]) == (_CONVERTED_TYPE, _INTERVAL):
                    self._drop_converted_type(self._thrift.position - 2)
                    self.intervals.append(element[_NAME].decode())

    def row_groups(self, with_extents: bool) -> list[RowGroup]:
        """It reads on from the schema, so it can be called once."""
        groups = []
        for _ in self._items(_ROW_GROUPS):
            group = self._thrift.value(_STRUCT)
            columns = group[_COLUMNS] if with_extents else []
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


def _extent(details: dict[int, Any]) -> tuple[str, int, int]:
    offsets = filter(None, (details[_DATA_OFFSET], details.get(_DICTIONARY_OFFSET)))
    return details[_PATH][0].decode(), min(offsets, default=0), details[_SIZE]


class _Thrift:
    def __init__(self, data: bytes) -> None:
        self._data, self.position = data, 0

    def fields(self) -> Iterator[tuple[int, int]]:
        """The number and the kind of each field of a struct. The caller reads its value."""
        field = 0
        while header := self._byte():
            field = field + (header >> 4) if header >> 4 else self._varint() >> 1
            yield field, header & 15

    def list_header(self) -> tuple[int, int]:
        header = self._byte()
        return self._varint() if header >> 4 == 15 else header >> 4, header & 15

    def value(self, kind: int) -> Any:
        """A struct is a dict by field number. No integer that is needed is negative."""
        if kind in _INTEGERS:
            return self._varint() >> 1
        if kind == _STRUCT:
            return {field: self.value(inner) for field, inner in self.fields()}
        if kind in (_LIST, _SET):
            count, inner = self.list_header()
            if count > len(self._data):
                raise ValueError("its footer is damaged")
            return [self.value(_BYTE if inner in (_TRUE, _FALSE) else inner) for _ in range(count)]
        size = self._varint() if kind == _BINARY else {_BYTE: 1, _DOUBLE: 8}.get(kind, 0)
        self.position += size
        return self._data[self.position - size : self.position]

    def _varint(self) -> int:
        value = shift = 0
        while (byte := self._byte()) & 128:
            value, shift = value | (byte & 127) << shift, shift + 7
        return value | byte << shift

    def _byte(self) -> int:
        self.position += 1
        return self._data[self.position - 1]
