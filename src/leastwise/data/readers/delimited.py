"""Delimited text: how a file is laid out, and where it can be cut."""

import codecs
import re
from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import BinaryIO

from leastwise.data.files import File, with_lines_checked
from leastwise.data.options import BLANKS, ReadOptions
from leastwise.data.raw import Custom, RawPart, RawTable, name_columns, wrong_names
from leastwise.data.text.encoding import as_utf8
from leastwise.data.text.footer import Footer
from leastwise.data.text.layout import NoHeaderError, Preview, TableLayout
from leastwise.data.text.part import Dialect, TextPart
from leastwise.data.text.pattern import Row, is_blank, is_comment
from leastwise.data.text.records import ONE_COLUMN, BadQuoteError, records, sniff_separator
from leastwise.data.text.structure import last_row_end, regular_rows
from leastwise.data.types.classify import Rules
from leastwise.data.types.missing import Markers
from leastwise.errors import DataError
from leastwise.limits import LINE_BYTES
from leastwise.notes import Note, counted

PART_BYTES = 8 * 2**20
_HEAD_BYTES = 2**15
_HEAD_LINES = 200
_WINDOW_BYTES = 2**16
_SEPARATOR_NAMES = {
    ",": "comma",
    ";": "semicolon",
    "\t": "tab",
    "|": "pipe",
    BLANKS: "spaces",
    ONE_COLUMN: "none",
}


class Delimited(RawTable):
    costly = True
    typed = False

    def __init__(self, file: File, options: ReadOptions) -> None:
        self.name, self._options = file.name, options
        self._file, encoding, guessed = as_utf8(file, options.encoding)
        size, self.in_place = self._file.size, not self._file.is_copy
        # A remote file is left to those who read its parts.
        self._quotes_end = size if self._file.is_remote else _quotes_end(self._file)
        offset, skipped, lines = self._read_head()
        sep = options.sep
        if lines and (declared := re.match(rb'(?i)"?sep=([^\w"\r\n])"?[,;\s]*$', lines[0])):
            sep = sep or declared[1].decode("latin-1")
            offset, skipped, lines = offset + len(lines[0]), skipped + 1, lines[1:]
        head = b"".join(lines).decode(errors="replace")
        if re.match(r'(?i)\s*(<(!doctype|html|\?xml|table)|\[\s*\{|\{\s*")', head):
            raise DataError(f"{self.name} is JSON or markup, not a table.\nSave it as CSV.")
        sep, preview, layout, starts = self._lay_out(head, sep, skipped)

        offsets = list(accumulate(map(len, lines), initial=offset))
        starts.append(len(lines))
        self._start = offsets[starts[layout.first_row]]
        self._end, footer_notes = self._find_end(
            preview, sep, size, skipped + starts[layout.first_row]
        )
        self._head_end = min(offsets[-1], self._end)
        self._row_bytes = (offsets[-1] - self._start) / max(1, len(preview.rows) - layout.first_row)
        first_line = b"".join(lines[starts[layout.first_row] :][:1])
        self._has_row_names = False
        header, width, notes = self._align(layout, preview, sep, first_line)
        body = [row for row in preview.rows[layout.first_row :] if len(row) == width]
        positions, name_notes = name_columns(
            (i, name) for i, name in enumerate(header) if name or any(row[i] for row in body)
        )
        needed = max(positions.values(), default=0) + 1
        n_filled = _usually_filled(preview.rows[layout.first_row :], needed) if body else needed
        has_header = layout.header_row is not None and width > 1
        self._dialect = Dialect(
            self._file,
            size,
            sep,
            positions,
            width,
            range(needed, max(width, len(layout.header)) + 1),
            tuple(layout.header) if has_header else (),
            lines[starts[layout.header_row or 0]].strip(b"\r\n") if has_header else b"",
            preview.rows[: layout.header_row or 0],
            preview.pattern,
            has_comments=not all(map(is_comment, body)),
            short_widths=range(n_filled, needed),
            ends_unused=not any(any(row[n_filled:]) for row in body),
        )
        self.columns = tuple(positions)
        if self._has_row_names:
            self.index_columns = self.columns[:1]
        self.notes = (*guessed, *layout.notes, *notes, *name_notes, *footer_notes)
        self.custom = Custom(preview.decimal_marks, sep == ";")
        at = layout.header_row
        self.facts = {
            "format": "delimited text",
            "encoding": encoding,
            "separator": _SEPARATOR_NAMES.get(sep, sep),
            "header": "none" if at is None else f"line {skipped + starts[at] + 1:,}",
        }
        if len(positions) == 1:
            self.advice = "If the file has several columns, name their separator with --sep."
        elif layout.notes:
            self.advice = f"The header was taken from {self.facts['header']}; see --skip."

    def sample(self, columns: Sequence[str]) -> tuple[RawPart, bool]:
        end = self._end
        if self._head_end < self._end:
            end = self._cut(self._start, max(self._head_end - self._start, 1))
        return TextPart(self._dialect, self._start, end, is_sample=True), end == self._end

    def parts(self, columns: Sequence[str], block_rows: int | None) -> Sequence[RawPart]:
        if block_rows is None:
            n_parts = -(-(self._end - self._start) // PART_BYTES)
            size = (self._end - self._start) // max(n_parts, 1) + 1
        else:
            size = max(1, round(block_rows * self._row_bytes))
        cuts = [self._start]
        while len(cuts) == 1 or cuts[-1] < self._end:
            cuts.append(self._cut(cuts[-1], size))
        return [TextPart(self._dialect, *span) for span in pairwise(cuts)]

    def with_empty_rows(self) -> RawTable:
        table = copy(self)
        table._dialect = replace(self._dialect, keep_empty=True)
        if count := self._n_empty_at_end:
            message = f"Skipped {counted(count, 'empty row')} at the end of the table."
            table.notes = (*self.notes, Note("read-as", message))
        return table

    def _cut(self, start: int, size: int) -> int:
        """The end of a row, about `size` bytes after the start of one."""
        reach = size
        while start + reach < self._end:
            with self._file.open() as stream:
                stream.seek(start + reach - 1)
                end = min(start + reach - 1 + len(self._line(stream)), self._end)
            if start >= self._quotes_end or end == self._end:
                return end
            if self._file.is_remote and reach > _WINDOW_BYTES and self._rows_start_at(end):
                return end
            data = self._file.read(start, end - start)
            if length := last_row_end(data, self._dialect.sep) or self._first_row_end(data):
                return start + length
            if reach > LINE_BYTES.most:  # asked first, as finding the line takes a pass
                LINE_BYTES.check(reach, TextPart(self._dialect, start, end).place(0))
            reach *= 2
        return self._end

    def _first_row_end(self, data: bytes) -> int:
        """The length of a first row whose quote never closes because it is a ditto mark; or 0."""
        lines = data[:_WINDOW_BYTES].splitlines(keepends=True)
        text, dialect = b"".join(lines[:2]).decode(errors="replace"), self._dialect
        found = list(records(text, dialect.sep, strict=False, width=dialect.width))
        return len(lines[0]) if len(found) > 1 else 0

    def _line(self, stream: BinaryIO) -> bytes:
        line = stream.readline(LINE_BYTES.most + 2)
        LINE_BYTES.check(len(line) - 1, self.name)
        return line

    def _rows_start_at(self, offset: int) -> bool:
        """Whether whole rows follow a line end. In a quoted cell, a stray quote would come first.

        Should a huge cell mimic rows, the part before the cut reports its unclosed quote.
        """
        window = self._file.read(offset, min(_WINDOW_BYTES, self._end - offset))
        rows = window[: last_row_end(window, self._dialect.sep)]
        if 2 * len(rows) < len(window):
            return False
        if self._dialect.sep == BLANKS:
            return b'"' not in rows
        return regular_rows(rows, self._dialect.sep, self._dialect.width, False) is not None

    def _read_head(self) -> tuple[int, int, list[bytes]]:
        """The first lines after --skip, with their offset and the number of lines before them."""
        lines: list[bytes] = []
        skipped = size = 0
        start = 3 if self._file.read(0, 3) == codecs.BOM_UTF8 else 0
        with self._file.open() as stream:
            stream.seek(start)
            while feed_line := self._line(stream):
                for line in feed_line.splitlines(keepends=True):
                    if skipped < (self._options.skip or 0):
                        start, skipped = start + len(line), skipped + 1
                    else:
                        lines.append(line)
                        size += len(line)
                # Fewer lines must do if they are very long.
                if size > _HEAD_BYTES and len(lines) > (_HEAD_LINES if size < 2**20 else 6):
                    break
        return start, skipped, lines

    def _lay_out(
        self, head: str, given: str | None, skipped: int
    ) -> tuple[str, Preview, TableLayout, list[int]]:
        options = self._options
        rules = Rules(Markers.of(options), options.date_format)

        def split(sep: str) -> tuple[str, Preview, TableLayout, list[int]]:
            found = list(records(head, sep, strict=False))
            starts = [line for line, _ in found]
            numbers = [skipped + line + 1 for line in starts]
            preview = Preview([cells for _, cells in found], numbers, "line", rules, sep == BLANKS)
            layout = preview.layout(self.name, options.names, options.skip is not None)
            return sep, preview, layout, starts

        if given or (options.names and len(options.names) == 1):
            return split(given or ONE_COLUMN)
        # A single column may hold spaces (New York) or commas (2,5), which its name need not.
        sep = sniff_separator(head)
        try:
            result = split(sep)
        except NoHeaderError:
            if sep not in (BLANKS, ",") or sep in head.strip().partition("\n")[0].strip():
                raise
            single = split(ONE_COLUMN)
            if sep == "," and not single[1].numeric:
                raise
            return single
        _, preview, layout, _ = result
        if sep == BLANKS and (not preview.numeric or len(layout.header) == 1):
            return split(ONE_COLUMN)
        return result

    def _align(
        self, layout: TableLayout, preview: Preview, sep: str, first_line: bytes
    ) -> tuple[list[str], int, list[Note]]:
        """A name, perhaps empty, for each cell of a row; and the number of those."""
        header, width = list(layout.header), preview.width
        body = [row for row in preview.rows[layout.first_row :] if len(row) == width]
        if not body or len(header) == width:
            return header, len(header), []
        if len(header) > width and is_blank(header[width:]):
            return header[:width], width, []
        if len(header) < width and all(is_blank(row[len(header) :]) for row in body):
            return header, width, []
        if layout.header_row is None:
            raise wrong_names(self.name, width, len(header))
        if len(header) == width - 1 and _has_row_names(body, preview, sep, first_line):
            message = "The header is one name short, so the first column is taken as row names."
            self._has_row_names = True
            return ["", *header], width, [Note("read-as", message)]
        return header, len(header), []

    def _find_end(
        self, preview: Preview, sep: str, size: int, lines_above: int
    ) -> tuple[int, list[Note]]:
        self._n_empty_at_end = 0
        start = max(self._start, size - 2**16)
        tail = self._file.read(start, size - start)
        if preview.width == 1:
            return start + len(tail.rstrip(b" \t\r\n\x1a")), []
        tail = tail.rstrip(b"\x1a")  # DOS ended files with Ctrl-Z
        every = tail.splitlines(keepends=True)
        first, found = _last_records(every, start == self._start, sep, preview.width)
        starts = [*(first + line for line, _ in found), len(every)]
        rows = [cells for _, cells in found]

        def place(row: int) -> str:
            from_end = len(every) - starts[row]
            if start == self._start:
                return f"line {lines_above + len(every) - from_end + 1:,}"
            if size > PART_BYTES:  # not worth a pass
                return f"line {from_end:,} from the end"
            return f"line {len(self._file.read(0, size).splitlines()) - from_end + 1:,}"

        whole = start == self._start and first == 0
        footer = Footer(preview.pattern, rows, whole, place, self._options.totals)
        self.n_totals, self.ambiguous_total = footer.n_totals, footer.ambiguous
        below = rows[len(rows) - footer.n_rows :]
        self._n_empty_at_end = sum(len(row) > 1 and is_blank(row) for row in below)
        end = start + len(tail) - sum(map(len, every[starts[len(rows) - footer.n_rows] :]))
        return end, footer.notes


def _last_records(
    lines: Sequence[bytes], are_all: bool, sep: str, width: int
) -> tuple[int, list[tuple[int, list[str]]]]:
    """The line at which a file's last rows start, and those rows."""
    first = max(len(lines) - _HEAD_LINES, not are_all)
    odd = [i for i in range(first, len(lines)) if lines[i].count(b'"') % 2]
    # A line with an odd number of quotes may close a cell that began above.
    for start in (first, *(i + 1 for i in odd[:1] + odd[-1:])):
        if start == 0 or start > first or len(odd) % 2 == 0:
            with suppress(BadQuoteError):
                text = b"".join(lines[start:]).decode(errors="replace")
                return start, list(records(text, sep, width=width))
    return len(lines), []


def _usually_filled(rows: Sequence[Row], width: int) -> int:
    """The number of columns, without the last ones that are empty or absent in most rows."""
    while width > 1 and 2 * sum(any(row[width - 1 :]) for row in rows) < sum(map(any, rows)):
        width -= 1
    return width


def _has_row_names(body: Sequence[Row], preview: Preview, sep: str, first_line: bytes) -> bool:
    """Whether a header is one name short as R writes it, and not for a stray separator."""
    names = [row[0] for row in body]
    if len(set(names)) < len(names):
        return False
    if len(names) > 2 and names == [str(number) for number in range(1, len(names) + 1)]:
        return sep != "," or not all(row[-1].isdigit() for row in body)  # decimal commas
    if sep == ",":
        return False
    if first_line[:1] == b'"':
        return True
    are_names = 0 not in preview.numeric or all(name.isdigit() for name in names)
    # Split by spaces, a name such as New York has a cell too many.
    return len(names) > 2 and are_names and (sep != BLANKS or 1 in preview.numeric)


def _quotes_end(file: File) -> int:
    """The offset from which a file has no quotes, so that any line feed ends a row."""
    offset = end = 0
    for chunk in with_lines_checked(file.chunks(), file.name):
        if (quote := chunk.rfind(b'"')) >= 0:
            end = offset + quote + 1
        offset += len(chunk)
    return end
