"""Signs that a validation score flatters the model."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from leastwise.checks.patterns import Patterns
from leastwise.checks.run import ALARM_RATE, training_sample
from leastwise.data.block import Block
from leastwise.data.source import Request, Scan, Source
from leastwise.inference.selection import SelectionReport
from leastwise.model.fitted import Fitted
from leastwise.notes import Note, as_value, listing
from leastwise.runners.runner import Loadable, Runner
from leastwise.selection.names import is_named_like_a_time, is_named_like_an_id, name_words
from leastwise.summary.dataset import Dataset

if TYPE_CHECKING:
    import polars as pl

_LARGEST_COUNT = 100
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
        message = (
            f"The rows look like a series in time: each errs like the next (correlation "
            f"{found[name]:.2f}). Shuffled folds predict a row from its neighbours on both sides, "
            "so the error in later periods may be far larger. For those, add "
            f"--time {as_value(name)}."
        )
        yield Note("time-ordered", message, (name,))


def repeated_id_notes(source: Source, runner: Runner, responses: Sequence[str]) -> Iterator[Note]:
    """Looks at the first block of any column that is named like an id."""
    names = tuple(c for c in source.columns if is_named_like_an_id(c) and c not in responses)
    if not names:
        return

    def count(scan: Scan) -> list[tuple[int, int]]:
        return next(runner.map(_distinct_values, scan.parts[:1], "Checking"))

    counts = source.run(Request({}, names), runner, count)
    repeated = [
        (d, name) for name, (d, filled) in zip(names, counts, strict=True) if 5 <= d <= filled / 1.5
    ]
    if repeated:
        suspects = tuple(name for _, name in sorted(repeated))
        message = (
            f"{listing(suspects)} {'look like ids' if suspects[1:] else 'looks like an id'}, with "
            "values that repeat across folds. If rows with the same value are alike, the score "
            f"is too good for new ones: add --group {as_value(suspects[0])}."
        )
        yield Note("repeated-id", message, suspects)


def validation_notes(report: SelectionReport) -> Iterator[Note]:
    expected, tested = report.nested_loss or report.best.cv_loss, report.test_loss or 0
    if expected and tested > max(1.3 * expected, expected + 3 * (report.best.cv_se or 0)):
        message = (
            f"The test rows' error is {tested / expected:.2g} times that in validation. They may "
            "be few, or differ from the training rows; if they are like new rows, expect theirs."
        )
        yield Note("test-worse", message)


def grouped_rows_note(fitted: Fitted, group: str | None) -> Note | None:
    """Why the errors would mislead, if they take the rows of the folds' groups as independent."""
    if group is None or fitted.se == "cluster" or not fitted.gives_errors:
        return None
    if any(c.role == "shrunk" and c.name == group for c in fitted.design.categories):
        return None
    message = (
        f"The folds take the rows of one {group} to be alike, and the standard errors would "
        f"do so only with --cluster {as_value(group)}."
    )
    return Note("grouped-rows", message, (group,))


def _distinct_values(part: Loadable[Block]) -> list[tuple[int, int]]:
    kept = part.load().kept
    assert kept is not None
    columns = [column.drop_nulls() for column in kept.get_columns()]
    return [(0 if _holds_counts(c) else c.n_unique(), len(c)) for c in columns]


def _holds_counts(column: "pl.Series") -> bool:
    """As years of "school" are: small numbers that pile up on one, and are not in runs."""
    numbers = column.cast(str).cast(float, strict=False).to_numpy()
    if len(name_words(column.name)) > 1 or column.name.lower().endswith("id"):
        return False
    if not (len(numbers) and (np.abs(numbers) <= _LARGEST_COUNT).all()):
        return False
    sizes = np.unique(numbers, return_counts=True)[1]
    return bool(sizes.max() > 3 * sizes.mean() and np.count_nonzero(np.diff(numbers)) > len(sizes))
