"""What the user should know of the rows and columns that went into a model."""

from collections.abc import Iterator

from leastwise.design.categorical import LevelCounts
from leastwise.design.filters.row_filter import RowCounts, RowFilter
from leastwise.formula.parse import parse_expression
from leastwise.formula.syntax import label
from leastwise.notes import Note, counted, listing

UNITS = {
    "date": "days since 1970-01-01",
    "datetime": "seconds since 1970-01-01 00:00 UTC",
    "time": "seconds",
}


def row_notes(counts: RowCounts, row_filter: RowFilter) -> Iterator[Note]:
    if counts.missing:
        dropped = counts.read - counts.used - counts.zero_weights - counts.unexposed
        causes = [f"{name} is missing in {count:,}" for name, count in counts.missing.most_common()]
        message = f"Dropped {dropped:,} of {counted(counts.read, 'row')}: {listing(causes)}."
        yield Note("rows-dropped", message, tuple(counts.missing))
    if counts.filled:
        causes = [f"{name} in {counted(n, 'row')}" for name, n in counts.filled.most_common()]
        yield Note("rows-filled", f"Filled the gaps of {listing(causes)}.", tuple(counts.filled))
    if counts.zero_weights:
        message = f"Left out {counted(counts.zero_weights, 'row')} of weight 0."
        yield Note("zero-weights", message, (str(row_filter.weights),))
    if counts.unexposed:
        message = f"Left out {counted(counts.unexposed, 'row')} of no exposure, whose mean is 0."
        yield Note("zero-weights", message)


def column_notes(row_filter: RowFilter) -> Iterator[Note]:
    """On the units in which dates and times are counted."""
    for name, kind in row_filter.kinds.items():
        if kind in UNITS:
            yield Note("date-unit", f"{name} is a {kind}, counted in {UNITS[kind]}.", (name,))


def level_notes(expression: str, counts: LevelCounts) -> Iterator[Note]:
    name = label(parse_expression(expression))
    if len(counts) == 1:
        message = f"{name} has one level in the rows used, so it explains nothing."
        yield Note("one-level", message, (name,))
    if len(counts) >= 8 and len(counts) > 0.7 * counts.total():
        message = (
            f"{name} has {len(counts):,} levels in {counts.total():,} rows, nearly one per row. "
            "If it is an id, leave it out: it fits the rows and predicts nothing."
        )
        yield Note("many-levels", message, (name,))
