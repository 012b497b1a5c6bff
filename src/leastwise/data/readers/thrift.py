"""Thrift's compact encoding, in which a Parquet file describes itself."""

from collections.abc import Iterator, Mapping
from typing import Any

_TRUE, _FALSE, _BYTE, I32, I64, _DOUBLE, BINARY, LIST, _SET, STRUCT = 1, 2, 3, 5, 6, 7, 8, 9, 10, 12
_INTEGERS = (4, I32, I64)


class Thrift:
    def __init__(self, data: bytes, position: int = 0) -> None:
        self._data, self.position = data, position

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
        if kind == STRUCT:
            return {field: self.value(inner) for field, inner in self.fields()}
        if kind in (LIST, _SET):
            count, inner = self.list_header()
            if count > len(self._data):
                raise ValueError("its footer is damaged")
            return [self.value(_BYTE if inner in (_TRUE, _FALSE) else inner) for _ in range(count)]
        size = self._varint() if kind == BINARY else {_BYTE: 1, _DOUBLE: 8}.get(kind, 0)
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


def encoded(fields: Mapping[int, tuple[int, Any]]) -> bytes:
    """A struct, from the kind and the value of each field. A list is a kind and a few items."""
    parts, last = [], 0
    for field, (kind, value) in fields.items():
        parts += [bytes([(field - last) << 4 | kind]), _encoded(kind, value)]
        last = field
    return b"".join(parts) + b"\0"


def _encoded(kind: int, value: Any) -> bytes:
    if kind == STRUCT:
        return encoded(value)
    if kind == LIST:
        inner, *items = value
        return bytes([len(items) << 4 | inner]) + b"".join(_encoded(inner, v) for v in items)
    return _varint(len(value)) + value if kind == BINARY else _varint(2 * value)


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)
