"""The table on a sheet of a workbook."""

import re
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leastwise.data.block import Labels
from leastwise.data.cells import Cells, factorise, recode
from leastwise.data.files import File
from leastwise.data.options import ReadOptions
from leastwise.data.raw import (
    SAMPLE_ROWS,
    Ask,
    Custom,
    RawBlock,
    RawPart,
    RawTable,
    kept_texts,
    name_columns,
    spans,
    wrong_names,
)
from leastwise.data.readers.numpy_cells import spelled
from leastwise.data.readers.workbook import SheetCells, load_sheet
from leastwise.data.text.footer import Footer
from leastwise.data.text.layout import Preview, TableLayout
from leastwise.data.text.pattern import OPENING_ROWS, Row, second_table
from leastwise.data.types.classify import Rules, forms_of
from leastwise.data.types.form import proven_marks
from leastwise.data.types.missing import Markers
from leastwise.notes import Note, listing
from leastwise.numeric import Indices

_EDGE_ROWS = 200
_MOST_GAPS = 1_000  # to look behind for a second table
# How an .ods file gives a duration of a day or more.
_ISO_DURATION = re.compile(r"(-?)P(?:(\d+)D)?T(\d+)H(\d+)M([\d.]+)S")


@dataclass(frozen=True, slots=True, eq=False)
class SheetPart:
    name: str
    columns: Mapping[str, Cells]
    numbers: Indices  # of the rows, as the spreadsheet shows them

    def read(self, asks: Mapping[str, Ask], keep: Sequence[str]) -> RawBlock:
        rows = range(len(self.numbers))
        kept = {name: kept_texts(map(self.columns[name].spell, rows)) for name in keep}
        return RawBlock(len(rows), self.columns, self, kept)

    def locate(self, row: int) -> str:
        return f"{self.name}, row {self.numbers[row]:,}"


class Sheet(RawTable):
    def __init__(self, file: File, options: ReadOptions) -> None:
        sheet = load_sheet(file, options.sheet)
        self.name = f'{file.name}, sheet "{sheet.name}"' if sheet.others else file.name
        skipped = max((options.skip or 0) - sheet.first[0], 0)
        self._top = sheet.first[0] + skipped + 1  # the number of the first row on the screen
        cells = sheet.cells[skipped:]
        used = np.flatnonzero((cells != "").any(axis=0))
        self._cells = [_column_cells(cells[:, column]) for column in used]
        filled = np.array([_is_filled(column) for column in self._cells], bool)
        filled = filled.reshape(len(used), len(cells)).T
        present = np.flatnonzero(filled.any(axis=1))
        start, end = (int(present[0]), int(present[-1]) + 1) if len(present) else (0, 0)
        shown = np.flatnonzero(filled.any(axis=0))
        self._cells = [self._cells[column] for column in shown]
        used, filled = used[shown], filled[:, shown]

        rules = Rules(Markers.of(options), options.date_format)
        head = self._written(start, min(end, start + _EDGE_ROWS))
        preview = Preview(head, range(self._top + start, self._top + end), "row", rules)
        layout = preview.layout(self.name, options.names, options.skip is not None)
        self._pattern, first = preview.pattern, start + layout.first_row
        tail = max(first, end - _EDGE_ROWS)
        last_rows, whole = self._written(tail, end), tail == first
        footer = Footer(
            self._pattern, last_rows, whole, lambda i: self._place(tail + i), options.totals
        )
        self.n_totals, self.ambiguous_total = footer.n_totals, footer.ambiguous
        self._every_row = np.arange(first, end - footer.n_rows)
        body = filled[self._every_row]
        self._positions, name_notes = self._name(layout, list(np.any(body, axis=0)))
        self._rows = self._every_row[body.any(axis=1) | (len(self._positions) == 1)]
        self._refuse_second_table()

        self.columns = tuple(self._positions)
        merge_notes = self._fill_merged(sheet, used + sheet.first[1])
        self.notes = (*layout.notes, *name_notes, *merge_notes, *footer.notes)
        self.custom = Custom(self._decimal_marks(rules))
        at = layout.header_row
        header = "none" if at is None else self._place(start + at)
        self.facts = {"format": "workbook", "sheet": sheet.name, "header": header}
        if sheet.others and options.sheet is None:
            others = listing([f'"{name}"' for name in sheet.others])
            self.advice = f"To read {others} instead, add --sheet."
            message = f'Read the sheet "{sheet.name}", not {others}. --sheet changes that.'
            self.notes = (Note("read-as", message), *self.notes)

    def sample(self, columns: Sequence[str]) -> tuple[RawPart, bool]:
        return self._part(columns, self._rows[:SAMPLE_ROWS]), len(self._rows) <= SAMPLE_ROWS

    def parts(self, columns: Sequence[str], block_rows: int | None) -> Sequence[RawPart]:
        cuts = spans(len(self._rows), len(columns), block_rows)
        return [self._part(columns, self._rows[cut]) for cut in cuts]

    def with_empty_rows(self) -> RawTable:
        table = copy(self)
        table._rows = self._every_row
        return table

    def _part(self, columns: Sequence[str], rows: Indices) -> SheetPart:
        cells = {name: _taken(self._cells[self._positions[name]], rows) for name in columns}
        return SheetPart(self.name, cells, self._top + rows)

    def _written(self, start: int, end: int) -> list[Row]:
        return [[column.spell(row) for column in self._cells] for row in range(start, end)]

    def _place(self, row: int) -> str:
        return f"row {self._top + row:,}"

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

    def _refuse_second_table(self) -> None:
        after_gaps = self._rows[1:][np.diff(self._rows) > 1]
        for row in after_gaps[:_MOST_GAPS].tolist():
            opening = self._written(row, min(row + OPENING_ROWS, self._rows[-1] + 1))
            if self._pattern.starts_table(opening, (), ()):
                raise second_table(f"{self.name}, {self._place(row)}")

    def _fill_merged(self, sheet: SheetCells, used: Indices) -> list[Note]:
        """A cell that is merged down a column is shown beside each row, but stored only once."""
        positions = {int(used[position]): name for name, position in self._positions.items()}
        filled: dict[str, None] = {}
        for (top, column), (bottom, _) in sheet.merges:
            first, last = top + 1 - self._top, bottom + 1 - self._top
            if last > first and column in positions and len(self._rows) and first >= self._rows[0]:
                cells = self._cells[self._positions[positions[column]]]
                for array in _arrays(cells):
                    array[first + 1 : last + 1] = array[first : first + 1]
                filled[positions[column]] = None
        message = 'Column "{}": a merged cell counts for each of its rows.'
        return [Note("read-as", message.format(name), (name,)) for name in filled]

    def _decimal_marks(self, rules: Rules) -> frozenset[str]:
        """Only numbers stored as text show how the sheet's author writes them."""
        first = (_taken(column, self._rows[:_EDGE_ROWS]).text for column in self._cells)
        return proven_marks(forms_of([t for text in first if text for t in text.levels], rules))


def _column_cells(column: NDArray[np.object_]) -> Cells:
    is_number = np.fromiter((type(cell) in (float, int) for cell in column), bool, len(column))
    values = np.full(len(column), np.nan)
    values[is_number] = column[is_number]
    codes, items = factorise(column[~is_number].tolist())
    day_zero = _day_zero(items)
    text = recode(codes, [_cell_text(item, day_zero) or None for item in items])
    all_codes = np.full(len(column), -1, np.int32)
    all_codes[~is_number] = text.codes
    return Cells(values, Labels(all_codes, text.levels))


def _day_zero(items: Sequence[Any]) -> datetime | None:
    """What a column's dates count from, if they are clock times that have run past midnight."""
    dates = [item for item in items if isinstance(item, date)]
    has_times = any(isinstance(item, time) for item in items)
    if dates and all((day.year, day.month) == (1900, 1) for day in dates):
        return datetime(1899, 12, 31)
    if has_times and all(day.year in (1900, 1904) for day in dates):
        return datetime(1904, 1, 1) if dates and dates[0].year == 1904 else datetime(1899, 12, 31)
    return None


def _cell_text(cell: Any, day_zero: datetime | None) -> str | None:
    if isinstance(cell, date):
        moment = cell if isinstance(cell, datetime) else datetime.combine(cell, time())
        return spelled(moment - day_zero) if day_zero else str(moment).removesuffix(" 00:00:00")
    if isinstance(cell, str) and (match := _ISO_DURATION.fullmatch(cell)):
        days, hours, minutes, seconds = (float(field or 0) for field in match.groups()[1:])
        span = timedelta(days=days, hours=hours, minutes=minutes, seconds=seconds)
        return spelled(-span if match[1] else span)
    return spelled(cell)


def _arrays(cells: Cells) -> tuple[NDArray[Any], NDArray[Any]]:
    assert cells.values is not None
    assert cells.text is not None
    return cells.values, cells.text.codes


def _is_filled(cells: Cells) -> NDArray[np.bool_]:
    values, codes = _arrays(cells)
    levels = cells.text.levels if cells.text else ()
    has_text = np.array([*(bool(level.strip()) for level in levels), False])
    filled: NDArray[np.bool_] = has_text[codes] | ~np.isnan(values)
    return filled


def _taken(cells: Cells, rows: Indices) -> Cells:
    """These rows, with none of the other rows' texts: the header's would pass for a word."""
    assert cells.text is not None
    used, codes = np.unique(cells.text.codes[rows], return_inverse=True)
    text = recode(codes, [cells.text.levels[code] if code >= 0 else None for code in used.tolist()])
    return Cells(None if cells.values is None else cells.values[rows], text)
