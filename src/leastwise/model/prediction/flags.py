"""The flags of predictions, and the notes that say how many rows have each, and why."""

import difflib
from collections import Counter
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

from leastwise.data.source import folded
from leastwise.design.categorical import spell
from leastwise.model.fitted import Fitted
from leastwise.notes import Note, as_value, counted, listing

MOST_NAMED = 4
_MOST_COMPARED = 10_000  # levels, to look for a near spelling among
_MEANINGS = {
    "missing": "no prediction, because an input is missing",
    "new-level": "no prediction, because a level did not occur in training",
    "filled": "a missing input was filled",
    "extrapolation": "inputs beyond what the model was trained on",
    "capped": "the prediction is held at the largest response in training",
}


class Flag(IntEnum):
    """Bits. A row has all that apply, except that one that lacks an input is just missing."""

    NONE = 0
    EXTRAPOLATION = 1
    NEW_LEVEL = 2
    FILLED = 4
    CAPPED = 8
    MISSING = 16


_WORDS = ("extrapolation", "new-level", "filled", "capped", "missing")
FLAG_NAMES = tuple(
    "+".join(word for bit, word in enumerate(_WORDS) if flags >> bit & 1)
    for flags in range(Flag.MISSING + 1)
)


class Cause(NamedTuple):
    """What rows are counted under: a flag, then also a column, and then also one of its levels."""

    flag: str
    column: str | None = None
    level: str | None = None


DEPENDENCY = Cause("extrapolation", None, "dependency")
NEGATIVE = Cause("extrapolation", None, "negative")
LATER = Cause("extrapolation", None, "later")


def flag_notes(fitted: Fitted, causes: Counter[Cause]) -> Iterator[Note]:
    """One for each flag that occurred, with the columns at fault."""
    if causes[LATER]:
        clock = fitted.settings.time or getattr(fitted.departures.neighbours, "clock", "COLUMN")
        message = (
            f"No prediction interval for {counted(causes[LATER], 'row')} not within the times of "
            "training: neighbouring rows err alike, so errors grow past the last one by more than "
            "a fit can tell. For intervals tested on later rows, use select with "
            f"--time {as_value(clock)}."
        )
        yield Note("no-interval", message)
    for flag, meaning in _meanings(fitted).items():
        if not causes[Cause(flag)]:
            continue
        own = [cause for cause, _ in causes.most_common() if cause.flag == flag]
        columns = [cause.column for cause in own if cause.column and cause.level is None]
        details = [_detail(fitted, causes, Cause(flag, name)) for name in columns[:MOST_NAMED]]
        if more := columns[MOST_NAMED:]:
            details.append(f"Likewise {listing(more)}.")
        if flag == DEPENDENCY.flag and causes[DEPENDENCY]:
            rows = counted(causes[DEPENDENCY], "row")
            details.append(f"A dependency that all training rows obeyed is broken in {rows}.")
        if flag == NEGATIVE.flag and causes[NEGATIVE]:
            rows = counted(causes[NEGATIVE], "row")
            details.append(f"The mean is below 0, which cannot be, in {rows}: use the log link.")
        message = f"Flagged {counted(causes[Cause(flag)], 'row')} as {flag}: {meaning}."
        yield Note(flag, " ".join([message, *details]), tuple(columns))


def _meanings(fitted: Fitted) -> dict[str, str]:
    takes = {category.takes_new_levels for category in fitted.design.categories}
    if True not in takes:
        return _MEANINGS
    meaning = "a level did not occur in training, and gets the average effect"
    if False in takes:
        meaning += " where its term is shrunk or filled; otherwise there is no prediction"
    return _MEANINGS | {"new-level": meaning}


def _detail(fitted: Fitted, causes: Counter[Cause], cause: Cause) -> str:
    name, rows = str(cause.column), counted(causes[cause], "row")
    if cause.flag == "new-level":
        levels = [c.level for c in causes if c[:2] == cause[:2] and c.level is not None]
        shown = [_with_near_spelling(fitted, name, level) for level in levels[:MOST_NAMED]]
        such = "such as " if len(levels) > MOST_NAMED else ""
        return f"{name} is new in {rows}" + (f": {such}{listing(shown)}." if shown else ".")
    if cause.flag != "extrapolation":
        return f"{name} is missing in {rows}."
    column = fitted.inputs[name]
    low, high = (
        f"{end:.6g}" if column.type.kind == "number" else spell(end or 0, column.type.kind)
        for end in (column.low, column.high)
    )
    return f"{name} is outside {low} to {high} in {rows}."


def _with_near_spelling(fitted: Fitted, name: str, level: str) -> str:
    margins = [m for c in fitted.design.categories for m in c.margins or [c] if m.name == name]
    if margins[0].values is not None:
        return level
    known = {folded(text): text for text in margins[0].levels[:_MOST_COMPARED]}
    near = difflib.get_close_matches(folded(level)[:100], known, n=1, cutoff=0.75)
    return f'"{level[:60]}"' + (f' (did you mean "{known[near[0]]}"?)' if near else "")
