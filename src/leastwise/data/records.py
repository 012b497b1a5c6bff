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
    """One call of the standard sniffer, on rows that titles and quoted text do not distort."""
    unquoted = _QUOTED.sub("q", text).replace('"', "").replace("'", "")
    lines = [
        re.sub(r"\s+" if _ALIGNED_NUMBERS.search(line) else " +", " ", line.strip(" "))
        for line in re.split(r"[\r\n]+", unquoted)[:400]
        if line.strip() and not line.startswith("# ")
    ]
    sizes = [(sum(map(line.count, _SIGNS)) or line.count(" ") / 2**30) for line in lines]
    median = sorted(sizes)[len(sizes) // 2] if sizes else 0
    typical = [line for line, size in zip(lines, sizes, strict=True) if size == median]

    # Where the rows allow two signs (1,5;2,5), the separator is the one that the header has too.
    upwards = lines[len(lines) // 2 :: -1]
    reach = {
        sign: next((i for i, line in enumerate(upwards) if sign not in line), 400)
        for sign in _SIGNS
    }
    sniffer = csv.Sniffer()
    sniffer.preferred = [*sorted(_SIGNS, key=lambda sign: -reach[sign]), BLANKS]
    try:
        return sniffer.sniff("\n".join(typical[-5:]), _SIGNS + BLANKS).delimiter
    except csv.Error:
        return ONE_COLUMN
