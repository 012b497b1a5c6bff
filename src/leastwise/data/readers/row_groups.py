"""The sizes of a Parquet file's row groups, which Polars does not tell.

They are in the footer, in Thrift's compact encoding: field 3 of each item of field 4.
"""

from collections.abc import Iterator

from leastwise.data.files import File

_TRUE, _FALSE, _BYTE, _DOUBLE, _BINARY, _LIST, _SET, _STRUCT = 1, 2, 3, 7, 8, 9, 10, 12
_INTEGERS = (4, 5, 6)


def row_group_sizes(file: File) -> list[int]:
    """Of a file whose footer Polars has already accepted."""
    length = int.from_bytes(file.read(file.size - 8, 4), "little")
    footer = _Thrift(file.read(file.size - 8 - length, length))
    sizes = []
    for field, kind in footer.fields():
        if field != 4:
            footer.skip(kind)
            continue
        for _ in range(footer.list_header()[0]):
            for inner, inner_kind in footer.fields():
                if inner == 3:
                    sizes.append(footer.varint() >> 1)
                else:
                    footer.skip(inner_kind)
        break
    return sizes


class _Thrift:
    def __init__(self, data: bytes) -> None:
        self._data, self._at = data, 0

    def fields(self) -> Iterator[tuple[int, int]]:
        """The number and the kind of each field of a struct. The caller reads or skips it."""
        field = 0
        while header := self._byte():
            field = field + (header >> 4) if header >> 4 else self.varint() >> 1
            yield field, header & 15

    def list_header(self) -> tuple[int, int]:
        header = self._byte()
        return self.varint() if header >> 4 == 15 else header >> 4, header & 15

    def varint(self) -> int:
        value = shift = 0
        while (byte := self._byte()) & 128:
            value, shift = value | (byte & 127) << shift, shift + 7
        return value | byte << shift

    def skip(self, kind: int) -> None:
        if kind in _INTEGERS:
            self.varint()
        elif kind == _STRUCT:
            for _, inner in self.fields():
                self.skip(inner)
        elif kind in (_LIST, _SET):
            count, inner = self.list_header()
            for _ in range(count):
                self.skip(_BYTE if inner in (_TRUE, _FALSE) else inner)
        else:
            size = self.varint() if kind == _BINARY else {_BYTE: 1, _DOUBLE: 8}.get(kind, 0)
            self._at += size

    def _byte(self) -> int:
        self._at += 1
        return self._data[self._at - 1]
