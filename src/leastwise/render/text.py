"""Plain text for terminals: numbers, columns, and users' words made harmless."""

import math
import shutil
import textwrap
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence

GAP = "  "
# What each family calls its mean loss.
LOSSES = {"deviance": "mean deviance", "log_loss": "log loss", "rmse": "RMSE"}
LOSSES |= {"pinball_loss": "pinball loss", "bisquare_loss": "bisquare loss"}

Cells = list[list[str]]  # a table by rows, the header first
Blocks = Iterator[str | Sequence[str]]  # each is a paragraph, or lines that are already laid out


def terminal_width() -> int:
    return shutil.get_terminal_size().columns


def screen(blocks: Iterable[str | Sequence[str]]) -> str:
    """The blocks as one text, with each paragraph wrapped to the terminal."""
    each = (wrap(block, terminal_width()) if isinstance(block, str) else block for block in blocks)
    return "\n".join(line for lines in each for line in lines)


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


def count_text(count: float, digits: int = 4) -> str:
    """Of rows, which under weights need not be whole."""
    return number(int(count) if count % 1 == 0 else float(count), digits)


def interval_digits(estimate: float, error: float) -> int:
    """Enough digits to tell the ends of an interval from its estimate."""
    return 4 + int(min(math.log10(1 + abs(estimate) / error / 30), 4)) if error > 0 else 4


def p_value(value: float | None) -> str:
    if value is None or math.isnan(value):
        return "-"
    return "<0.0001" if value < 1e-4 else f"{value:.4f}"


def without_empty(rows: Cells, kept: Collection[int] = ()) -> Cells:
    """Without the columns that hold only dashes, but for those that are `kept`."""
    shown = {*kept, *(j for row in rows[1:] for j, cell in enumerate(row) if cell != "-")}
    return [[cell for j, cell in enumerate(row) if j in shown] for row in rows]


def columns(
    rows: Sequence[Sequence[str]], left: Collection[int] = (0,), width: int | None = None
) -> list[str]:
    """A table. The first column wraps if it must; a row of two cells runs on to the right."""
    width = width or terminal_width()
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
