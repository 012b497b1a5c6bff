"""Remarks that travel with a result."""

import re
import sys
import warnings
from collections.abc import Container, Iterable, Sequence
from pathlib import Path

import msgspec

from leastwise.keywords import with_keywords


class LeastwiseWarning(UserWarning):
    """A note that puts the answer in doubt. Its text names keywords in place of flags."""

    note: "Note"


class Note(msgspec.Struct, frozen=True):
    """Something to know about a result. `code` is stable; the wording of `message` is not."""

    code: str
    message: str
    columns: tuple[str, ...] = ()


# Notes with any other code are also raised as warnings.
INFORMATIVE = frozenset(
    {
        "anderson-rubin",
        "approximate-test",
        "date-unit",
        "degenerate-errors",
        "filled-errors",
        "infinite-effects",
        "grouped-rows",
        "left-out",
        "lopsided-interval",
        "most-rows-dropped",
        "no-leverage",
        "no-series",
        "no-standard-errors",
        "no-test",
        "normal-smearing",
        "oscillating",
        "penalised",
        "quantiles-cross",
        "rate-too-small",
        "rows-filled",
        "solver-chosen",
        "post-selection",
        "read-as",
        "readable-only",
        "at-bound",
        "boundary-fit",
        "set-aside",
        "smoothed-quantile",
        "singletons",
        "uncentred-r-squared",
        "unequal-spread",
        "weighted-scores",
        "zero-weights",
    }
)


def warn(
    notes: Iterable[Note], quiet: Container[str] = INFORMATIVE, *, selecting: bool = False
) -> None:
    """Raise a warning, at the caller's line, for each note that puts the answer in doubt."""
    for note in notes:
        if note.code not in quiet:
            warning = LeastwiseWarning(
                with_keywords(note.message, note.columns, selecting=selecting)
            )
            warning.note = note
            warnings.warn(warning, stacklevel=_first_outside_frame())


def _first_outside_frame() -> int:
    package, frame, level = str(Path(__file__).parent), sys._getframe(1), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    return level


def listing(items: Sequence[str], most: int = 6) -> str:
    """ "a, b and c", or "a, b and 40 more"."""
    shown = list(map(unlike_flag, items if len(items) <= most else items[: most - 1]))
    if len(items) > most:
        shown.append(f"{len(items) - most + 1:,} more")
    return f"{', '.join(shown[:-1])} and {shown[-1]}" if shown[1:] else "".join(shown)


def unlike_flag(text: str) -> str:
    """A user's name or level, in quotes if it would otherwise read as a flag."""
    return f'"{text}"' if "--" in text and re.match(r'([^"]* )?--[a-z]', text) else text


def as_value(column: str) -> str:
    """A column's name as the value of a flag: in quotes, unless it is one plain word."""
    return column if column.isidentifier() and column != "out" else f'"{column}"'


def counted(count: int, noun: str) -> str:
    """ "1 row", "2,000 rows"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
