"""A sheet of a workbook: .xlsx, .xlsm, .xlsb, .xls or .ods."""

import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any

import fastexcel
import numpy as np
import polars as pl

from leastwise.data.cells import Cells, plain_spelling
from leastwise.data.files import CHUNK_BYTES, File
from leastwise.data.options import ReadOptions
from leastwise.data.raw import (
    SAMPLE_ROWS,
    Ask,
    Custom,
    RawBlock,
    RawPart,
    RawTable,
    name_columns,
    spans,
    wrong_names,
)
from leastwise.data.readers.polars_cells import labels_of
from leastwise.data.text.footer import Footer
from leastwise.data.text.layout import Preview, TableLayout
from leastwise.data.types.classify import Rules, forms_of
from leastwise.data.types.form import proven_marks
from leastwise.data.types.missing import Markers
from leastwise.errors import DataError
from leastwise.limits import SHEET_CELLS, WORKBOOK_BYTES
from leastwise.notes import Note, listing
from leastwise.numeric import Indices

_EDGE_ROWS = 200


@dataclass(frozen=True, slots=True, eq=False)
class SheetOrigin:
    name: str
    numbers: Indices  # of the rows, as the spreadsheet shows them

    def locate(self, row: int) -> str:
        return f"{self.name}, row {self.numbers[row]:,}"


@dataclass(frozen=True, slots=True, eq=False)
class SheetPart:
    # Each cell twice, as its text alone would round a number to nine decimals.
    texts: Mapping[str, pl.Series]
    numbers: Mapping[str, pl.Series]
    origin: SheetOrigin

    def read(self, asks: Mapping[str, Ask], keep: Sequence[str]) -> RawBlock:
        cells = {name: self._cells(name) for name in asks}
        kept = pl.DataFrame({name: self._written(name) for name in keep}) if keep else None
        return RawBlock(len(self.origin.numbers), cells, self.origin, kept)

    def _cells(self, name: str) -> Cells:
        text, number = self.texts[name], self.numbers[name]
        return Cells(number.to_numpy(), labels_of(text.set(number.is_not_null(), None)))

    def _written(self, name: str) -> pl.Series:
        pairs = zip(self.numbers[name], self.texts[name], strict=True)
        written = [text if value is None else plain_spelling(value) for value, text in pairs]
        return pl.Series(written, dtype=pl.String)


class Sheet(RawTable):
    def __init__(self, file: File, options: ReadOptions) -> None:
        _check_size(file)
        with _workbook_errors(file.name):
            book = fastexcel.read_excel(file.read(0, file.size))
            sheet, texts = _choose_sheet(book, options.sheet, file.name)
            numbers = _true_numbers(book, sheet, texts)
        others = [f'"{name}"' for name in book.sheet_names if name != sheet]
        self.name = f'{file.name}, sheet "{sheet}"' if others else file.name
        skip = options.skip or 0
        texts = texts.select(_tidy_moments(column) for column in texts)
        filled = texts.select(pl.all().str.strip_chars().fill_null("") != "").to_numpy()
        filled = filled.reshape(texts.shape)[skip:]
        used = np.flatnonzero(filled.any(axis=0)).tolist()
        present = skip + np.flatnonzero(filled.any(axis=1))
        start, end = (int(present[0]), int(present[-1]) + 1) if len(present) else (0, 0)
        texts, numbers = texts[:, used], numbers[:, used]

        head = texts[start : min(end, start + _EDGE_ROWS)].fill_null("").rows()
        rules = Rules(Markers.of(options), options.date_format)
        preview = Preview(head, range(start + 1, end + 1), "row", rules)
        layout = preview.layout(self.name, options.names, options.skip is not None)
        first = start + layout.first_row
        tail = texts[max(first, end - _EDGE_ROWS) : end].fill_null("").rows()
        found = Footer(
            preview.pattern,
            tail,
            end - first <= _EDGE_ROWS,
            lambda i: f"row {end - len(tail) + i + 1:,}",
        )
        n_footer, footer = found.n_rows, found.notes
        body = filled[first - skip : end - n_footer - skip, used]
        self._positions, name_notes = self._name(layout, list(np.any(body, axis=0)))
        is_row = body.any(axis=1) | (len(self._positions) == 1)
        self._rows = first + np.flatnonzero(is_row)
        self._texts, self._numbers = texts[self._rows], numbers[self._rows]

        self.columns = tuple(self._positions)
        self.notes = (*layout.notes, *name_notes, *footer)
        self.custom = Custom(self._decimal_marks(rules))
        at = layout.header_row
        header = "none" if at is None else f"row {start + at + 1:,}"
        self.facts = {"format": "workbook", "sheet": sheet, "header": header}
        if others and options.sheet is None:
            self.advice = f"To read {listing(others)} instead, add --sheet."
            message = f'Read the sheet "{sheet}", not {listing(others)}. --sheet changes that.'
            self.notes = (Note("read-as", message), *self.notes)

    def _name(
        self, layout: TableLayout, has_values: list[bool]
    ) -> tuple[dict[str, int], list[Note]]:
        if layout.header_row is not None:
            named = enumerate(layout.header)
            return name_columns((i, name) for i, name in named if name or has_values[i])
        positions = [i for i, has in enumerate(has_values) if has]
        if len(layout.header) == len(has_values):
            positions = list(range(len(has_values)))
        if len(positions) != len(layout.header):
            raise wrong_names(self.name, len(positions), len(layout.header))
        return name_columns(zip(positions, layout.header, strict=True))

    def _decimal_marks(self, rules: Rules) -> frozenset[str]:
        """Only numbers stored as text show how the sheet's author writes them."""
        pairs = zip(self._texts[:_EDGE_ROWS], self._numbers[:_EDGE_ROWS], strict=True)
        cells = [cell for text, number in pairs for cell in text.filter(number.is_null()) if cell]
        return proven_marks(forms_of(cells, rules))

    def sample(self, columns: Sequence[str]) -> tuple[RawPart, bool]:
        return self._part(columns, slice(0, SAMPLE_ROWS)), len(self._rows) <= SAMPLE_ROWS

    def parts(self, columns: Sequence[str], block_rows: int | None) -> Sequence[RawPart]:
        cuts = spans(len(self._rows), len(columns), block_rows)
        return [self._part(columns, rows) for rows in cuts]

    def _part(self, columns: Sequence[str], rows: slice) -> SheetPart:
        texts, numbers = (
            {name: frame.to_series(self._positions[name])[rows] for name in columns}
            for frame in (self._texts, self._numbers)
        )
        return SheetPart(texts, numbers, SheetOrigin(self.name, self._rows[rows] + 1))


def _load(book: fastexcel.ExcelReader, sheet: str, dtype: Any) -> pl.DataFrame:
    # With skip_rows=0, rows keep the numbers that they have on the screen.
    return book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=dtype).to_polars()


def _true_numbers(book: fastexcel.ExcelReader, sheet: str, texts: pl.DataFrame) -> pl.DataFrame:
    """The cells that are stored as numbers.

    Asked for floats, fastexcel also converts truth values, and text such as 007 or 1.720.
    Asked for truth values, it converts numbers but no text.
    """
    loads = zip(_load(book, sheet, "float"), _load(book, sheet, "boolean"), texts, strict=True)
    return pl.DataFrame(
        number.set(truth.is_null() | text.is_in(["true", "false"]).fill_null(False), None)
        for number, truth, text in loads
    )


def _choose_sheet(
    book: fastexcel.ExcelReader, wanted: str | int | None, name: str
) -> tuple[str, pl.DataFrame]:
    sheets = book.sheet_names
    if wanted is None:
        for sheet in sheets:
            if not (texts := _load(book, sheet, "string")).is_empty():
                return sheet, texts
        raise DataError(f"{name} is empty.\nIt needs a header and rows of data.")
    by_position = {str(position): sheet for position, sheet in enumerate(sheets, 1)}
    by_folded = {sheet.strip().casefold(): sheet for sheet in sheets}
    found = wanted if wanted in sheets else None
    if isinstance(wanted, str):
        found = found or by_folded.get(wanted.strip().casefold())
    found = found or by_position.get(str(wanted))
    if found is None:
        names = listing([f'"{sheet}"' for sheet in sheets], 12)
        raise DataError(
            f'{name} has no sheet "{wanted}".\n'
            f"Give --sheet a position counted from 1, or a name: it has {names}."
        )
    return str(found), _load(book, str(found), "string")


def _tidy_moments(column: pl.Series) -> pl.Series:
    """Dates without midnight, and times without the day zero that a spreadsheet gives them."""
    moments = column.filter(column.str.contains(r"^\d{4}-\d\d-\d\d \d\d:"))
    if moments.is_empty():
        return column
    if not moments.str.contains("^(1899-12-3[01]|1900-01-..) ").all():
        return column.str.replace(r"^(\d{4}-\d\d-\d\d) 00:00:00$", "${1}")
    clocks = {}
    for moment in moments.unique():
        days = int(moment[8:10]) if moment.startswith("1900") else 0
        clocks[moment] = f"{24 * days + int(moment[11:13]):02}{moment[13:]}"
    return column.replace(clocks)


def _check_size(file: File) -> None:
    """Refuse, before unpacking it, a workbook that would not fit in memory."""
    WORKBOOK_BYTES.check(file.size, file.name)
    if file.read(0, 2) != b"PK":
        return
    with _workbook_errors(file.name), zipfile.ZipFile(file.path) as archive:
        members = archive.infolist()
        WORKBOOK_BYTES.check(sum(member.file_size for member in members), file.name)
        for member in members:
            if member.filename.startswith("xl/worksheets/"):
                with archive.open(member) as stream:
                    SHEET_CELLS.check(_extent(stream), file.name)


def _extent(sheet: IO[bytes]) -> int:
    """Rows times columns, from the cells: the size that a sheet declares may be absent or wrong."""
    height, width, chunk = 0, 26, b""
    while more := sheet.read(CHUNK_BYTES):
        chunk = chunk[-20:] + more
        height = max([height, *map(int, re.findall(rb' r="(\d{1,9})"', chunk))])
        for letters in set(re.findall(rb' r="([A-Z]{2,3})\d', chunk)):
            width = max(width, sum((c - 64) * 26**i for i, c in enumerate(reversed(letters))))
    return height * width


@contextmanager
def _workbook_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (fastexcel.FastExcelError, zipfile.BadZipFile, RuntimeError, zlib.error) as error:
        reason = str(error).partition("\n")[0]
        raise DataError(
            f"{name} cannot be opened as a workbook: {reason}.\n"
            "If it is an archive, unpack it. If it has a password, save it without. "
            "If it has cells far outside its table, delete them."
        ) from None
