"""The cells of one sheet of a workbook: .xlsx, .xlsm, .xlsb, .xls or .ods."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray
from python_calamine import (
    CalamineError,
    CalamineWorkbook,
    MergedCellsNotSupported,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from leastwise.data.files import CHUNK_BYTES, File
from leastwise.errors import DataError
from leastwise.limits import SHEET_CELLS, WORKBOOK_BYTES
from leastwise.notes import listing

# The library allots 32 bytes to every cell up to the last, so a stray one far away is costly.
_LARGE_SHEET_CELLS = 10_000_000
_LEAST_FILLED_SHARE = 0.02
_ODS = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"

Merge = tuple[tuple[int, int], tuple[int, int]]  # the first and last cell, as row and column


@dataclass(frozen=True, slots=True, eq=False)
class SheetCells:
    name: str
    others: list[str]  # the names of the workbook's other sheets
    cells: NDArray[np.object_]  # "" where empty
    first: tuple[int, int]  # the row and column, from 0, at which `cells` starts
    merges: list[Merge]


def load_sheet(file: File, wanted: str | int | None) -> SheetCells:
    """The sheet of that name or position, or else the first that is shown and is not empty."""
    WORKBOOK_BYTES.check(file.size, file.name)
    content = file.read(0, file.size)
    with _workbook_errors(file.name):
        archive = zipfile.ZipFile(io.BytesIO(content)) if content[:2] == b"PK" else None
        ods_merges = {}
        if archive is not None:
            WORKBOOK_BYTES.check(sum(member.file_size for member in archive.infolist()), file.name)
            ods_merges = _survey_ods(archive, file.name)
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        for name in _candidates(book, wanted, file.name):
            if archive is not None:
                _check_xlsx(archive, name, file.name)
            try:
                sheet = book.get_sheet_by_name(name, load_merged_cells=True)
                merges = sheet.merged_cell_ranges
            except MergedCellsNotSupported:
                sheet = book.get_sheet_by_name(name, load_merged_cells=False)
                merges = ods_merges.get(name, [])
            cells = np.array(sheet.to_python(), dtype=object, ndmin=2)
            if wanted is not None or (cells != "").any():
                others = [other for other in book.sheet_names if other != name]
                return SheetCells(name, others, cells, sheet.start or (0, 0), merges)
    raise DataError(f"{file.name} is empty.\nIt needs a header and rows of data.")


def _candidates(book: CalamineWorkbook, wanted: str | int | None, file: str) -> list[str]:
    if wanted is None:
        sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        sheets.sort(key=lambda sheet: sheet.visible != SheetVisibleEnum.Visible)
        return [sheet.name for sheet in sheets]
    names = book.sheet_names
    by_position = {str(position): name for position, name in enumerate(names, 1)}
    by_folded = {name.strip().casefold(): name for name in names}
    found = wanted if wanted in names else None
    if isinstance(wanted, str):
        found = found or by_folded.get(wanted.strip().casefold())
    found = found or by_position.get(str(wanted))
    if found is None:
        offers = listing([f'"{name}"' for name in names], 12)
        raise DataError(
            f'{file} has no sheet "{wanted}".\n'
            f"Give --sheet a position counted from 1, or a name: it has {offers}."
        )
    return [str(found)]


def _check_extent(height: int, width: int, n_filled: int, file: str) -> None:
    SHEET_CELLS.check(height * width, file)
    if height * width > max(_LARGE_SHEET_CELLS, n_filled / _LEAST_FILLED_SHARE):
        raise DataError(
            f"{file} has cells as far as row {height:,} and column {width:,}, but nearly all "
            "between are empty.\nDelete the stray cells, or save the table as CSV."
        )


def _check_xlsx(archive: zipfile.ZipFile, sheet: str, file: str) -> None:
    """Refuse a sheet, before it is loaded, by its cells: the size it declares may be wrong."""
    if "xl/workbook.xml" not in archive.namelist():
        return
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {link.get("Id"): link.get("Target", "").rpartition("/")[2] for link in links}
    for entry in ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet"):
        link = next((value for key, value in entry.items() if key.endswith("}id")), None)
        member = f"xl/worksheets/{targets.get(link)}"
        if entry.get("name") == sheet and member in archive.namelist():
            with archive.open(member) as stream:
                height, width = _rough_extent(stream)
            if height * width > _LARGE_SHEET_CELLS:
                with archive.open(member) as stream:
                    _check_extent(*_filled_extent(stream), file)


def _tags(sheet: IO[bytes]) -> Iterator[bytes]:
    """Stretches of XML that cut no row in two."""
    rest = b""
    while more := sheet.read(CHUNK_BYTES):
        whole, _, rest = (rest + more).rpartition(b"row>")
        yield whole
    yield rest


def _rough_extent(sheet: IO[bytes]) -> tuple[int, int]:
    """Quick, but it counts cells that have only a colour or a border."""
    height, width = 0, 26
    for xml in _tags(sheet):
        height = max([height, *map(int, re.findall(rb' r="(\d{1,9})"', xml))])
        width = max([width, *map(_column_number, set(re.findall(rb' r="([A-Z]{2,3})\d', xml)))])
    return height, width


def _filled_extent(sheet: IO[bytes]) -> tuple[int, int, int]:
    height = width = n_filled = 0
    for xml in _tags(sheet):
        if cells := re.findall(rb' r="([A-Z]{1,3})(\d{1,9})"[^>]*+(?<!/)>(?!</)', xml):
            columns, rows = zip(*cells, strict=True)
            height = max(height, *map(int, set(rows)))
            width = max(width, *map(_column_number, set(columns)))
            n_filled += len(cells)
    return height, width, n_filled


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**i for i, letter in enumerate(reversed(letters)))


def _survey_ods(archive: zipfile.ZipFile, file: str) -> dict[str, list[Merge]]:
    """The merged cells of each sheet, which the library does not give. It checks extents too."""
    merges: dict[str, list[Merge]] = {}
    if "content.xml" not in archive.namelist():
        return merges

    def count(element: Any, what: str) -> int:
        return int(element.get(f"{_ODS}number-{what}", 1))

    found: list[Merge] = []
    row = height = width = n_filled = 0
    for _, element in ElementTree.iterparse(archive.open("content.xml")):
        if element.tag == f"{_ODS}table-row":
            column, n_rows = 0, count(element, "rows-repeated")
            for cell in element:
                if (span := count(cell, "rows-spanned")) > 1:
                    found.append(((row, column), (row + span - 1, column)))
                column += count(cell, "columns-repeated")
                if any(key.endswith("}value-type") for key in cell.attrib):
                    height, width, n_filled = row + n_rows, max(width, column), n_filled + 1
            row += n_rows
            element.clear()
        elif element.tag == f"{_ODS}table":
            _check_extent(height, width, n_filled, file)
            merges[element.get(f"{_ODS}name", "")], found = found, []
            row = height = width = n_filled = 0
    return merges


@contextmanager
def _workbook_errors(name: str) -> Iterator[None]:
    try:
        yield
    except DataError:
        raise
    except (
        *(CalamineError, zipfile.BadZipFile, zlib.error, ElementTree.ParseError),
        *(RuntimeError, KeyError, ValueError, OSError, EOFError, OverflowError),
    ) as error:
        reason = str(error).partition("\n")[0]
        raise DataError(
            f"{name} cannot be opened as a workbook: {reason}.\n"
            "If it is an archive, unpack it. If it has a password, save it without."
        ) from None
