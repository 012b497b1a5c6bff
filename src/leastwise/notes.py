"""Remarks that travel with a result."""

import sys
import warnings
from collections.abc import Container, Iterable, Sequence
from pathlib import Path

import msgspec


class LeastwiseWarning(UserWarning):
    """A note that puts the answer in doubt."""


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


def warn(notes: Iterable[Note], quiet: Container[str] = INFORMATIVE) -> None:
    """Raise a warning, at the caller's line, for each note that puts the answer in doubt."""
    for note in notes:
        if note.code not in quiet:
            warnings.warn(note.message, LeastwiseWarning, stacklevel=_first_outside_frame())


def _first_outside_frame() -> int:
    package, frame, level = str(Path(__file__).parent), sys._getframe(1), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    return level


def listing(items: Sequence[str], most: int = 6) -> str:
    """ "a, b and c", or "a, b and 40 more"."""
    if len(items) > most:
        return f"{', '.join(items[: most - 1])} and {len(items) - most + 1:,} more"
    if len(items) < 2:
        return "".join(items)
    return f"{', '.join(items[:-1])} and {items[-1]}"


def counted(count: int, noun: str) -> str:
    """ "1 row", "2,000 rows"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
