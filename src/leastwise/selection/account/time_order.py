"""Whether the rows are a series in time, which shuffled folds flatter."""

import re
from collections.abc import Iterator

import numpy as np

from leastwise.checks.patterns import Patterns
from leastwise.checks.run import ALARM_RATE, training_sample
from leastwise.data.source import Source
from leastwise.model.fitted import Fitted
from leastwise.notes import Note
from leastwise.summary.dataset import Dataset

_TIME_WORDS = frozenset(
    {"t", "time", "timestamp", "date", "datetime", "day", "week", "month", "quarter", "year"}
    | {"yr", "period", "instant", "dteday"}
)
# With less, a neighbour's error tells under a tenth of a row's own.
_LEAST_CORRELATION = 0.3


def time_columns(fitted: Fitted, source: Source) -> list[str]:
    """The inputs that are dates, then the table's columns that are named like a time."""
    dated = [n for n in fitted.predictors if fitted.inputs[n].type.kind in ("date", "datetime")]
    named = [name for name in source.columns if _is_named_like_a_time(name)]
    return [name for name in dict.fromkeys([*dated, *named]) if name not in fitted.responses]


def time_order_notes(fitted: Fitted, dataset: Dataset, times: list[str]) -> Iterator[Note]:
    """For folds that were shuffled: a note if rows that are neighbours in time err alike."""
    sample = training_sample(fitted, dataset) if times else None
    if sample is None:
        return
    with np.errstate(all="ignore"):
        patterns = Patterns(fitted, sample, 0, ALARM_RATE)
        found = {name: patterns.serial_along(name) for name in times if name in patterns.numbers}
        # Failing that, the file's order is taken for that of time.
        found[times[0]] = max(found.get(times[0]) or 0, patterns.serial or 0)
    name = max(found, key=lambda name: found[name] or 0)
    if (found[name] or 0) >= _LEAST_CORRELATION:
        option = name if name.isidentifier() else f'"{name}"'
        message = (
            f"The rows look like a series in time: each errs like the next (correlation "
            f"{found[name]:.2f}). Shuffled folds predict a row from its neighbours on both sides, "
            f"so the error in later periods may be far larger. To measure it, add --time {option}."
        )
        yield Note("time-ordered", message, (name,))


def name_words(name: str) -> list[str]:
    """Those of a column's name, however they are joined, in lower case."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def _is_named_like_a_time(name: str) -> bool:
    """ "order_date" is, but "travel_time" and "year_built" are properties of a row."""
    words = name_words(name)
    return name.lower() in _TIME_WORDS or bool({"date", "datetime", "timestamp"} & set(words))
