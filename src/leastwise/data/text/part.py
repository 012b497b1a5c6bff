"""A byte range of delimited text, split into cells."""

import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from leastwise.data.cells import from_texts
from leastwise.data.files import File
from leastwise.data.options import BLANKS
from leastwise.data.raw import Ask, RawBlock
from leastwise.data.text.layout import is_blank, is_comment
from leastwise.data.text.records import BadQuoteError, records
from leastwise.data.text.structure import regular_rows
from leastwise.data.types.tally import quoted
from leastwise.errors import DataError
from leastwise.notes import counted

# Python splits this much in the time that Polars takes to start, and to be imported.
_WORTH_POLARS = 2**14
_WORTH_IMPORTING_POLARS = 2**20
_UNDECODED = re.compile("[\udc80-\udcff]")


@dataclass(frozen=True, slots=True, eq=False)
class Dialect:
    """What all the parts of a file share."""

    file: File
    size: int
    sep: str
    positions: Mapping[str, int]
    width: int  # the usual number of cells in a row
    widths: range  # the numbers allowed, where separators trail the header or the rows
    header: tuple[str, ...]  # stripped; empty if the file has none
    header_line: bytes


@dataclass(frozen=True, slots=True, eq=False)
class TextPart:
    dialect: Dialect
    start: int
    end: int
    is_sample: bool = False

    def read(self, asks: Mapping[str, Ask], keep: Sequence[str]) -> RawBlock:
        data = self._bytes()
        worth = _WORTH_POLARS if "polars" in sys.modules else _WORTH_IMPORTING_POLARS
        if self.dialect.size > worth and not self.is_sample and (regular := self._regular(data)):
            from leastwise.data.text.polars_parser import read_regular

            dialect = self.dialect
            read = read_regular(regular, dialect.sep, dialect.width, dialect.positions, asks, keep)
            if read is not None:
                return RawBlock(read[0], read[1], self, read[2])

        rows = [cells for _, cells in self._rows(data)]
        columns = {
            name: [row[position] for row in rows]
            for name in (*asks, *keep)
            for position in [self.dialect.positions[name]]
        }
        if not data.isascii():
            self._check_decoded(columns)
        kept = None
        if keep:
            import polars as pl

            written = {name: [cell or None for cell in columns[name]] for name in keep}
            kept = pl.DataFrame(written, schema=dict.fromkeys(keep, pl.String))
        return RawBlock(len(rows), {name: from_texts(columns[name]) for name in asks}, self, kept)

    def locate(self, row: int) -> str:
        lines = [line for line, _ in self._rows(self._bytes())]
        return self.place(lines[row])

    def _check_decoded(self, columns: Mapping[str, list[str]]) -> None:
        for name, cells in columns.items():
            if _UNDECODED.search("".join(cells)):
                row = next(row for row, cell in enumerate(cells) if _UNDECODED.search(cell))
                shown = quoted(_UNDECODED.sub("?", cells[row]))
                raise DataError(
                    f'{self.locate(row)}: column "{name}" holds {shown}, with a byte that is not '
                    "of the file's encoding.\nName the encoding, as in --encoding cp1252."
                )

    def _bytes(self) -> bytes:
        data = self.dialect.file.read(self.start, self.end - self.start)
        if len(data) < self.end - self.start:
            raise DataError(
                f"{self.dialect.file.name} changed while it was read.\nTry again when it is whole."
            )
        return data if not data or data.endswith(b"\n") else data + b"\n"

    def _regular(self, data: bytes) -> bytes | None:
        dialect = self.dialect
        if not data or _holds(data, dialect.header_line):
            return None
        if dialect.sep == BLANKS:
            if b'"' in data:
                return None
            data = b"".join(b" ".join(line.split()) + b"\n" for line in data.splitlines())
        return regular_rows(data, dialect.sep, dialect.width)

    def _rows(self, data: bytes) -> Iterator[tuple[int, list[str]]]:
        dialect = self.dialect
        first_name = dialect.header[0] if len(dialect.header) > 1 else None
        try:
            for line, cells in records(data.decode(errors="surrogateescape"), dialect.sep):
                lead = cells[0].lstrip("\ufeff").strip() if cells else ""
                if not lead and is_blank(cells):
                    if dialect.width == 1:  # here a blank line is the only way to write a gap
                        yield line, [""]
                elif lead == first_name and (lead, *map(str.strip, cells[1:])) == dialect.header:
                    continue  # files that were joined end to end
                elif len(cells) == dialect.width or self._only_trails(cells):
                    yield line, cells
                elif not is_comment(cells):
                    raise self._ragged(line, len(cells))
        except BadQuoteError as error:
            raise DataError(
                f"{self.place(error.args[0])}: a cell opens a quote and does not end with one.\n"
                'Close the quote. Inside quotes, write a quote twice: "5"" nail".'
            ) from None

    def _only_trails(self, cells: list[str]) -> bool:
        widths = self.dialect.widths
        return len(cells) in widths and is_blank(cells[widths.start :])

    def _ragged(self, line: int, count: int) -> DataError:
        width = self.dialect.width
        remedy = (
            "Put quotes around a cell that holds the separator, or remove the extra cell."
            if count > width
            else "Add the missing cells, even if empty, or remove the line."
        )
        return DataError(
            f"{self.place(line)}: the row has {counted(count, 'cell')}, but the table has "
            f"{counted(width, 'column')}.\n{remedy} If the file is split wrongly, add --sep."
        )

    def place(self, line: int) -> str:
        """Lines before the part are counted only now, when there is something to report."""
        file, step = self.dialect.file, 2**20
        for offset in range(0, self.start, step):
            size = min(step, self.start - offset)
            chunk = file.read(offset, size + 1)  # one more, to see a CR LF that is cut in two
            line += chunk.count(b"\n", 0, size)
            if b"\r" in chunk:
                line += chunk.count(b"\r", 0, size) - chunk.count(b"\r\n")
        return f"{file.name}, line {line + 1:,}"


def _holds(data: bytes, line: bytes) -> bool:
    # Single bytes are found twenty times as fast, and numbers lack most of a header's.
    return bool(line) and all(byte in data for byte in set(line)) and line in data
