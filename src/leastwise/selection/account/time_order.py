"""Whether the rows are a series in time, which shuffled folds flatter."""

from collections.abc import Iterator

import numpy as np

from leastwise.checks.patterns import Patterns
from leastwise.checks.run import ALARM_RATE, training_sample
from leastwise.data.source import Source
from leastwise.model.fitted import Fitted
from leastwise.notes import Note
from leastwise.selection.times import is_named_like_a_time
from leastwise.summary.dataset import Dataset

# With less, a neighbour's error tells under a tenth of a row's own.
_LEAST_CORRELATION = 0.3
_FEWEST_DF = 3  # a short table may have as many columns as rows


def time_columns(fitted: Fitted, source: Source) -> list[str]:
    """The inputs that are dates, then the table's columns that are named like a time."""
    dated = [n for n in fitted.predictors if fitted.inputs[n].type.kind in ("date", "datetime")]
    named = [name for name in source.columns if is_named_like_a_time(name)]
    return [name for name in dict.fromkeys([*dated, *named]) if name not in fitted.responses]


def time_order_notes(fitted: Fitted, dataset: Dataset, times: list[str]) -> Iterator[Note]:
    """For folds that were shuffled: a note if rows that are neighbours in time err alike."""
    sample = training_sample(fitted, dataset) if times else None
    if sample is None:
        return
    with np.errstate(all="ignore"):
        patterns = Patterns(fitted, sample, 0, ALARM_RATE)
        if patterns.projection.df < _FEWEST_DF:
            return
        found = {name: patterns.serial_along(name) for name in times if name in patterns.numbers}
        # Failing that, the file's order is taken for that of time.
        found[times[0]] = max(found.get(times[0]) or 0, patterns.serial or 0)
    name = max(found, key=lambda name: found[name] or 0)
    if (found[name] or 0) >= _LEAST_CORRELATION:
        option = name if name.isidentifier() else f'"{name}"'
        message = (
            f"The rows look like a series in time: each errs like the next (correlation "
            f"{found[name]:.2f}). Shuffled folds predict a row from its neighbours on both sides, "
            f"so the error in later periods may be far larger. For those, add --time {option}."
        )
        yield Note("time-ordered", message, (name,))
