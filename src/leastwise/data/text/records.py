"""Delimited text split by Python's csv module: slower than Polars, but exact about any row."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import pairwise
from typing import Any

from leastwise.data.options import BLANKS
from leastwise.data.text.pattern import is_comment
from leastwise.limits import LINE_BYTES

ONE_COLUMN = "\x1f"  # as a separator: a character that tables do not hold

_SIGNS = "\t;|,"
# A quoted cell within a line, a ditto mark, or a quoted cell of several lines.
_QUOTED = re.compile(r'(?<![^\s,;|])"(?:(?:[^"\n]++|"")*+"|(?![^\r\n,;|\t])|(?:[^"]++|"")*+")')
_NUMBER_CELL = re.compile(r"(^|[\s,;|])[-+]?\d[\d.]*($|[\s,;|])")
_ALIGNED_NUMBERS = re.compile(r"\d\.? {2,}[-+.]?\d")


class BadQuoteError(Exception):
    """A row whose quotes do not close at the end of a cell. Its argument is the line."""


def records(
    text: str, sep: str, *, strict: bool = True, width: int = 0
) -> Iterator[tuple[int, list[str]]]:
    """Each row's cells, with the number of lines before it.

    Ditto marks are cells in a line that has the table's `width`, or else that of the row above.
    """
    csv.field_size_limit(max(csv.field_size_limit(), LINE_BYTES.most))
    if sep == BLANKS:
        text = re.sub(r"(?<! ) ++(?![^\r\n])", "", text.replace("\t", " "))
    elif ' "' in text or '" ' in text:
        edge = rf"{re.escape(sep)}\r\n"
        cell = rf'(?<![^{edge}]) *+("(?:[^"]++|"")*+") *+(?![^{edge}])'
        text = re.sub(cell, r"\1", text)
    has_dittos = '"' in text and _lone_quotes(sep).search(text) is not None
    line, usual = 0, width

    def with_dittos_quoted() -> Iterator[str]:
        for number, (this, following) in enumerate(pairwise([*lines, ""])):
            starts_row = number == line
            yield (starts_row and _ditto_row(this, following, sep, usual)) or this

    lines = io.StringIO(text, newline="")
    reader = _reader(with_dittos_quoted() if has_dittos else lines, sep, strict)
    try:
        for cells in reader:
            yield line, cells
            line, usual = reader.line_num, width or len(cells) or usual
    except csv.Error:
        raise BadQuoteError(line) from None


def _reader(lines: Iterable[str], sep: str, strict: bool = True) -> Any:
    return csv.reader(lines, delimiter=sep, skipinitialspace=sep == BLANKS, strict=strict)


@cache
def _lone_quotes(sep: str) -> re.Pattern[str]:
    edge = rf"{re.escape(sep)}\r\n"
    spaces = "" if sep == BLANKS else " *+"
    return re.compile(rf'(?<![^{edge}]){spaces}"{spaces}(?![^{edge}])')


def _ditto_row(line: str, following: str, sep: str, width: int) -> str | None:
    """The line with its lone quotes as cells, if it is then a row and so is the next one."""
    if '"' not in line or not _lone_quotes(sep).search(line):
        return None
    quoted = [_lone_quotes(sep).sub('""""', text) for text in (line, following)]
    widths = [_width(text, sep) for text in (*quoted, line, following)]
    is_last = not following.strip()
    is_row = widths[0] == width != widths[2] and (is_last or width in (widths[1], widths[3]))
    return quoted[0] if is_row else None


def _width(line: str, sep: str) -> int:
    """The number of cells in a line, or -1 if it ends inside quotes."""
    try:
        return len(next(_reader([line], sep), []))
    except csv.Error:
        return -1


def sniff_separator(text: str) -> str:
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SIGNS + BLANKS)
    try:
        return sniffer.sniff("\n".join(_table_lines(text)), _SIGNS + BLANKS).delimiter
    except csv.Error:
        return ONE_COLUMN


def _table_lines(text: str) -> list[str]:
    """Lines of the table itself, not its titles or remarks, with their quoted text blanked."""
    unquoted = _QUOTED.sub("q", text).replace('"', "").replace("'", "")
    lines = [
        re.sub(r"\s+" if _ALIGNED_NUMBERS.search(line) else " +", " ", line.strip(" "))
        for line in re.split(r"[\r\n]+", unquoted)
        if line.strip("-=_+|\t ") and not is_comment([line])
    ][:400]
    # Titles are narrower than rows. Widths are by the commonest sign, which may be any.
    sign = max(_SIGNS, key=lambda sign: sum(sign in line for line in lines))
    widths = [line.count(sign) or -line.count(" ") for line in lines]
    numbered = [w for line, w in zip(lines, widths, strict=True) if _NUMBER_CELL.search(line)]
    typical = numbered if 4 * len(numbered) > len(lines) > 8 else widths
    usual = sorted(typical)[len(typical) // 2] if widths else 0
    return [line for line, width in zip(lines, widths, strict=True) if width == usual][:10]
