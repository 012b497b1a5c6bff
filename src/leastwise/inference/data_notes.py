"""What the user should know of the rows and columns that went into a model."""

from collections.abc import Iterator, Mapping

import numpy as np

from leastwise.data.block import ColumnType
from leastwise.design.categorical import LevelCounts
from leastwise.design.filters.row_filter import SENTINELS, RowCounts, RowFilter
from leastwise.formula.parse import parse_expression
from leastwise.formula.syntax import label, number_text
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


def column_notes(
    counts: RowCounts, row_filter: RowFilter, types: Mapping[str, ColumnType]
) -> Iterator[Note]:
    """On dates, and on extreme values that may stand for missing."""
    remarkable = (counts.extremes[:2] != counts.extremes[2:]).any(axis=0)
    remarkable |= np.array([types[name].kind != "number" for name in row_filter.numeric], bool)
    for index in np.flatnonzero(remarkable):
        name = row_filter.numeric[index]
        low, high, inner_low, inner_high = (counts.extremes[:, index] * [1, -1, 1, -1]).tolist()
        kind = types[name].kind
        if kind in UNITS:
            yield Note("date-unit", f"{name} is a {kind}, counted in {UNITS[kind]}.", (name,))
            continue
        spread = inner_high - inner_low
        if spread <= 0:
            continue
        # -1 beside 0, 1 and 2 is more likely a value than a gap.
        alone_below = inner_low - low > spread or (low < 0 <= inner_low and max(-low, spread) >= 9)
        for value, suspect in ((low, alone_below), (high, high - inner_high > 2 * spread)):
            if suspect and value in SENTINELS:
                text = number_text(value)
                message = (
                    f"{name} holds {text}, while its other values lie between {inner_low:.6g} "
                    f"and {inner_high:.6g}. If that stands for missing, add --na {text}."
                )
                yield Note("sentinel", message, (name,))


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
