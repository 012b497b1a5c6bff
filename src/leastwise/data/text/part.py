"""A byte range of delimited text, split into cells."""

import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from leastwise.data.cells import from_texts
from leastwise.data.files import File
from leastwise.data.forks import polars_works
from leastwise.data.options import BLANKS
from leastwise.data.raw import Ask, RawBlock, kept_texts
from leastwise.data.source import ColumnError
from leastwise.data.text.pattern import (
    OPENING_ROWS,
    Row,
    RowPattern,
    is_blank,
    is_comment,
    is_rule,
    second_table,
)
from leastwise.data.text.records import BadQuoteError, records
from leastwise.data.text.structure import regular_rows
from leastwise.data.types.tally import quoted
from leastwise.errors import DataError
from leastwise.notes import Note, counted

# Python splits this much in the time that Polars takes to start, and to be imported.
_WORTH_POLARS = 2**14
_WORTH_IMPORTING_POLARS = 2**20
_COMMENTED_NUMBER = re.compile(r"#[-+.]?\d")
_COMMENTED = "skipped a row that is commented out with #, and any others"
_REPEATED = "the header comes again, and its rows join those above"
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
    titles: Sequence[Row]
    pattern: RowPattern
    has_comments: bool  # or else every row starts with "# ", as an id may
    short_widths: range  # of rows that leave out the last columns, which are mostly empty
    ends_unused: bool  # whether those columns are empty in all the first rows
    keep_empty: bool = False  # whether a row of empty cells is a row


@dataclass(frozen=True, slots=True, eq=False)
class TextPart:
    dialect: Dialect
    start: int
    end: int
    is_sample: bool = False

    def read(self, asks: Mapping[str, Ask], keep: Sequence[str]) -> RawBlock:
        data = self._bytes()
        worth = _WORTH_POLARS if "polars" in sys.modules else _WORTH_IMPORTING_POLARS
        suits_polars = self.dialect.size > worth and not self.is_sample and polars_works()
        if suits_polars and (regular := self._regular(data)):
            from leastwise.data.text.polars_parser import read_regular

            if block := read_regular(*regular, self, asks, keep):
                return block

        findings: dict[str, Callable[[], Note]] = {}
        rows = [cells for _, cells in self._rows(data, findings)]
        at = {name: self.dialect.positions[name] for name in (*asks, *keep)}
        columns = {name: [row[position] for row in rows] for name, position in at.items()}
        if not data.isascii():
            self._check_decoded(columns)
        cells = {name: from_texts(columns[name]) for name in asks}
        kept = {name: kept_texts(columns[name]) for name in keep}
        return RawBlock(len(rows), cells, self, kept, findings)

    def locate(self, row: int) -> str:
        """It parses the part exactly, so a fault of layout is reported before its effects."""
        return self.place(list(self._rows(self._bytes(), {}))[row][0])

    def _check_decoded(self, columns: Mapping[str, list[str]]) -> None:
        for name, cells in columns.items():
            if _UNDECODED.search("".join(cells)):
                row = next(row for row, cell in enumerate(cells) if _UNDECODED.search(cell))
                shown = quoted(_UNDECODED.sub("?", cells[row]))
                raise ColumnError(
                    f'{self.locate(row)}: column "{name}" holds {shown}, with a byte that is not '
                    "of the file's encoding.\nName the encoding, as in --encoding cp1252.",
                    name,
                )

    def _bytes(self) -> bytes:
        data = self.dialect.file.read(self.start, self.end - self.start)
        return data if not data or data.endswith(b"\n") else data + b"\n"

    def _regular(self, data: bytes) -> tuple[bytes, int] | None:
        dialect = self.dialect
        if not data or _holds(data, dialect.header_line) or self._may_hold_comment(data):
            return None
        if dialect.sep == BLANKS:
            if b'"' in data:
                return None
            data = b"".join(b" ".join(line.split()) + b"\n" for line in data.splitlines())
        regular = regular_rows(data, dialect.sep, dialect.width, dialect.keep_empty)
        has_gaps = regular is not None and len(regular[0]) < len(data)
        if has_gaps and any(dialect.header[:1]) and f"\n{dialect.header[0]}".encode() in data:
            return None  # perhaps a second table
        return regular

    def _may_hold_comment(self, data: bytes) -> bool:
        if b"#" not in data:
            return False
        after = rb"[ #\d.+-]" if self.dialect.pattern.numeric[:1] == (0,) else rb"[ #]"
        return re.search(rb"\n#" + after, b"\n" + data) is not None

    def _rows(
        self, data: bytes, findings: dict[str, Callable[[], Note]]
    ) -> Iterator[tuple[int, list[str]]]:
        """Each row of data, with the number of the part's lines before it."""
        dialect, found = self.dialect, self._records(data)
        first_name = dialect.header[0] if len(dialect.header) > 1 else None
        after_gap = False
        lines = data.splitlines() if b"#" in data else []
        for position, (line, cells) in enumerate(found):
            lead = cells[0].lstrip("\ufeff\x1a").strip() if cells else ""
            if not lead and is_blank(cells):
                after_gap = True
                # In a single column, a blank line is the only way to write a gap.
                if dialect.width == 1 or (dialect.keep_empty and len(cells) >= dialect.width):
                    yield line, [""] * dialect.width
                continue
            fits = len(cells) == dialect.width or self._only_trails(cells)
            if (after_gap or not fits) and self._starts_table(
                found[position : position + OPENING_ROWS]
            ):
                raise second_table(self.place(line))
            after_gap = False
            if lead == first_name and (lead, *map(str.strip, cells[1:])) == dialect.header:
                findings.setdefault("header", partial(self._note, line, _REPEATED))
                continue  # files that were joined end to end
            if lead[:1] == "#" and self._is_comment(cells, fits, lines[line]):
                if len(cells) >= dialect.width:
                    findings.setdefault("comment", partial(self._note, line, _COMMENTED))
            elif lead[:4] in ("----", "====") and is_rule(cells):
                continue
            elif not fits:
                raise self._ragged(line, len(cells))
            else:
                cells += [""] * (dialect.width - len(cells))
                yield line, cells

    def _records(self, data: bytes) -> list[tuple[int, list[str]]]:
        try:
            text = data.decode(errors="surrogateescape")
            return list(records(text, self.dialect.sep, width=self.dialect.width))
        except BadQuoteError as error:
            raise DataError(
                f"{self.place(error.args[0])}: a cell opens a quote and does not end with one.\n"
                'Close the quote. Inside quotes, write a quote twice: "5"" nail".'
            ) from None

    def _starts_table(self, opening: Sequence[tuple[int, list[str]]]) -> bool:
        dialect, rows = self.dialect, [cells for _, cells in opening]
        cells = [rows[0][c] for c in dialect.pattern.numeric[:1] if c < len(rows[0])]
        # A quick way out for files that have a gap after every row.
        if cells and cells[0].strip()[:1].isdigit() and tuple(rows[0][:1]) != dialect.header[:1]:
            return False
        return dialect.width > 1 and dialect.pattern.starts_table(
            rows, dialect.header, dialect.titles
        )

    def _is_comment(self, cells: list[str], fits: bool, written: bytes) -> bool:
        if not fits:
            return is_comment(cells) or cells[0] == "#"
        if not written.startswith(b"#") or not self.dialect.has_comments:
            return False
        starts_with_number = self.dialect.pattern.numeric[:1] == (0,)
        return written.startswith((b"# ", b"## ")) or bool(
            starts_with_number and _COMMENTED_NUMBER.match(cells[0])
        )

    def _note(self, line: int, remark: str) -> Note:
        return Note("read-as", f"{self.place(line)}: {remark}.")

    def _only_trails(self, cells: list[str]) -> bool:
        widths = self.dialect.widths
        if len(cells) in self.dialect.short_widths:
            # Had it lost a cell in the middle, it would most likely end in an empty one.
            return len(cells) > 1 and (self.dialect.ends_unused or bool(cells[-1].strip()))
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
