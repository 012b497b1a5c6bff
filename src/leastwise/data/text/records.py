"""Delimited text split by Python's csv module: slower than Polars, but exact about any row."""

import csv
import io
import re
from collections.abc import Iterator

from leastwise.data.options import BLANKS
from leastwise.limits import LINE_BYTES

ONE_COLUMN = "\x1f"  # as a separator: a character that tables do not hold

_SIGNS = "\t;|,"
_QUOTED = re.compile(r'(?<![^\s,;|])"(?:[^"]++|"")*+"')
_NUMBER_CELL = re.compile(r"(^|[\s,;|])[-+]?\d[\d.]*($|[\s,;|])")
_ALIGNED_NUMBERS = re.compile(r"\d\.? {2,}[-+.]?\d")


class BadQuoteError(Exception):
    """A row whose quotes do not close at the end of a cell. Its argument is the line."""


def records(text: str, sep: str, *, strict: bool = True) -> Iterator[tuple[int, list[str]]]:
    """Each row's cells, with the number of lines before it."""
    csv.field_size_limit(max(csv.field_size_limit(), LINE_BYTES.most))
    padded = sep == BLANKS
    if sep == BLANKS:
        text = re.sub(r"(?<! ) ++(?![^\r\n])", "", text.replace("\t", " "))
    elif ' "' in text or '" ' in text:
        edge = rf"{re.escape(sep)}\r\n"
        cell = rf'(?<![^{edge}]) *+("(?:[^"]++|"")*+") *+(?![^{edge}])'
        text = re.sub(cell, r"\1", text)
    lines = io.StringIO(text, newline="")
    reader = csv.reader(lines, delimiter=sep, skipinitialspace=padded, strict=strict)
    line = 0
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num
    except csv.Error:
        raise BadQuoteError(line) from None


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
        for line in re.split(r"[\r\n]+", unquoted)[:400]
        if line.strip("-=_+|\t ") and not line.startswith("# ")
    ]
    # Titles are narrower than rows. Widths are by the commonest sign, which may be any.
    sign = max(_SIGNS, key=lambda sign: sum(sign in line for line in lines))
    widths = [line.count(sign) or -line.count(" ") for line in lines]
    numbered = [w for line, w in zip(lines, widths, strict=True) if _NUMBER_CELL.search(line)]
    typical = numbered if 4 * len(numbered) > len(lines) > 8 else widths
    usual = sorted(typical)[len(typical) // 2] if widths else 0
    return [line for line, width in zip(lines, widths, strict=True) if width == usual][:10]
