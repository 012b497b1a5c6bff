"""Plain text for terminals: numbers, columns, and users' words made harmless."""

import math
import textwrap
import unicodedata
from collections.abc import Collection, Sequence

GAP = "  "


def harmless(text: str) -> str:
    """With control characters spelled out, so that a cell cannot command the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def length(text: str) -> int:
    """On a terminal, where a Chinese character takes two places."""
    if text.isascii():
        return len(text)
    wide = sum(unicodedata.east_asian_width(c) in "WF" for c in text)
    return len(text) + wide - sum(unicodedata.combining(c) > 0 for c in text)


def fold(text: str, width: int) -> list[str]:
    lines = [text]
    while any(length(line) > width for line in lines):
        most = min(width, max(map(len, lines)) - 1)
        lines = textwrap.wrap(text, most, break_on_hyphens=False)
    return lines or [""]


def wrap(text: str, width: int) -> list[str]:
    """Harmless, with later lines indented."""
    first, *rest = fold(harmless(text), width - len(GAP))
    return [first, *(GAP + line for line in rest)]


def number(value: object, digits: int = 4) -> str:
    if not isinstance(value, int | float) or not math.isfinite(value):
        return "-"
    if isinstance(value, int) or 10**digits <= abs(value) < 1e7:
        return f"{value:,.0f}"
    return f"{value + 0.0:.{digits}g}".replace("e+", "e").replace("e0", "e").replace("e-0", "e-")


def p_value(value: float | None) -> str:
    if value is None or math.isnan(value):
        return "-"
    return "<0.0001" if value < 1e-4 else f"{value:.4f}"


def columns(rows: Sequence[Sequence[str]], width: int, left: Collection[int] = (0,)) -> list[str]:
    """A table. The first column wraps if it must; a row of two cells runs on to the right."""
    rows = [[harmless(cell) for cell in row] for row in rows]
    full = [row for row in rows if len(row) == len(rows[0])]
    sizes = [max(map(length, column)) for column in zip(*full, strict=True)]
    room = width - sum(sizes[1:]) - len(GAP) * (len(sizes) - 1)
    sizes[0] = min(max(length(row[0]) for row in rows), max(room, 10))
    lines = []
    for first, *rest in rows:
        # A long name reads better on a line of its own than in narrow pieces.
        if length(first) > sizes[0]:
            lines += fold(first, width)
            first = ""
        if len(rest) != len(sizes) - 1:
            start, *more = fold(" ".join(rest), max(width - sizes[0] - len(GAP), 20))
            pairs = [(first, start), *(("", line) for line in more)]
            lines += [(pad(name, sizes[0]) + GAP + line).rstrip() for name, line in pairs]
            continue
        cells = enumerate(zip([first, *rest], sizes, strict=True))
        lines.append(GAP.join(pad(cell, size, i in left) for i, (cell, size) in cells).rstrip())
    return lines


def pad(cell: str, size: int, left: bool = True) -> str:
    padding = " " * (size - length(cell))
    return cell + padding if left else padding + cell
