"""Delimited text split by Python's csv module: slower than Polars, but exact about any row."""

import csv
import io
import re
from collections.abc import Iterator

from leastwise.data.options import BLANKS
from leastwise.limits import LINE_BYTES

ONE_COLUMN = "\x1f"  # as a separator: a character that tables do not hold

_SEPARATORS = ["\t", ";", ",", "|", BLANKS]  # by preference, where several would do
_QUOTED = re.compile(r'(?<![^\s,;|])"(?:[^"]++|"")*+"')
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
    sniffer.preferred = _SEPARATORS
    try:
        return sniffer.sniff(_typical_lines(text), "".join(_SEPARATORS)).delimiter
    except csv.Error:
        return ONE_COLUMN


def _typical_lines(text: str) -> str:
    """Rows of the table for the sniffer, which titles, comments and quoted text mislead."""
    lines = re.split(r"[\r\n]+", _QUOTED.sub("q", text).replace('"', "").replace("'", ""))
    lines = [line.strip(" ") for line in lines if line.strip() and not line.startswith("# ")]
    lines = [
        re.sub(r"\s+" if _ALIGNED_NUMBERS.search(line) else " +", " ", line[: 2**20])
        for line in lines[:400]
    ]
    lines.sort(key=lambda line: sum(map(line.count, "\t;,|")) or line.count(" ") / 2**20)
    middle = lines[len(lines) * 2 // 5 : len(lines) * 7 // 10 + 1]
    return "\n".join(middle[:: len(middle) // 10 or 1])
