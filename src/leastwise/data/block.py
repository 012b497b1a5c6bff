"""Rows, decoded into NumPy arrays. Nothing after this layer knows about files."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Annotated, Literal, Protocol

import msgspec
import numpy as np
from numpy.typing import NDArray

from leastwise.data.spellings import SpellingRule
from leastwise.notes import Note
from leastwise.numeric import Indices, Matrix, Vector

if TYPE_CHECKING:
    import polars as pl

# "text" and "boolean" arrive as Labels (booleans with the levels "false" and "true"), and the
# others as numbers: a date in days since 1970-01-01, a datetime in seconds since then (UTC), a
# time in seconds since midnight or as a duration.
Kind = Literal["number", "text", "boolean", "date", "datetime", "time"]
EVERY_DAY = "1111111"
# Notes on what shows only as rows are read, by topic. Each is put off, as its line takes a pass.
Findings = Mapping[str, Callable[[], Note]]


class Step(msgspec.Struct, frozen=True, omit_defaults=True):
    """From one period of a series to the next: so many of a unit."""

    unit: Literal["number", "second", "day", "month"]
    size: Annotated[float, msgspec.Meta(gt=0)]
    # Which days count, from Monday on: "1111100" for working days.
    weekdays: Annotated[str, msgspec.Meta(pattern="^(?=.*1)[01]{7}$")] = EVERY_DAY


class ColumnType(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a column holds. Saved with a model, so that new files are read alike."""

    kind: Kind
    # How the training file spelled it, for a new file too short to tell (01/02/2024, "1,234").
    date_format: str | None = None
    decimal: str | None = None
    # The sign or unit that its numbers carried ("%", "kg"), so that another one is noticed.
    unit: str | None = None
    spellings: SpellingRule = "keep"
    # Its levels in the order that the table declares, unless that is the sorted one.
    levels: tuple[str, ...] = ()
    # Whether a condition reads it, so that a 32-bit float is the decimal that it was written as.
    compared: bool = False
    scaled: bool = False  # whether K, M and B after a number are thousands, millions and billions
    # The latest year that two digits can mean. With None, one in the future is refused.
    last_year: int | None = 2068
    local_clock: bool = False  # whether weekday() and hour() go by the clock as written, or by UTC
    # What the automatic model took for gaps: these codes, and any cell of another kind.
    gap_codes: tuple[float, ...] = ()
    stray_gaps: bool = False
    new_codes_are_gaps: bool = False  # in new rows, even if training had none
    step: Step | None = None  # of the clock that lags go by

    @property
    def is_labels(self) -> bool:
        return self.kind in ("text", "boolean")

    def with_only(self, levels: Iterable[str]) -> "ColumnType":
        """Without the declared levels that are not among these."""
        kept = set(levels) if self.levels else ()
        return msgspec.structs.replace(self, levels=tuple(v for v in self.levels if v in kept))


@dataclass(frozen=True, slots=True, eq=False)
class Labels:
    """A column of categories: row i holds levels[codes[i]], or is missing where the code is -1.

    The levels are this block's own, distinct and in no order; some may be unused.
    """

    codes: NDArray[np.int32]
    levels: tuple[str, ...]


class Origin(Protocol):
    def locate(self, row: int) -> str:
        """Where a block's row came from: "lab.csv, line 50,002", "row 7". It may be slow."""


@dataclass(frozen=True, slots=True, eq=False)
class Block:
    """Rows of the wanted columns. A missing number is NaN; an infinite one is passed on."""

    index: int  # among the blocks of its table
    n_rows: int
    origin: Origin
    numbers: Mapping[str, Vector]  # a column with a local clock has its `offsets_name` here too
    labels: Mapping[str, Labels] = field(default_factory=dict)
    # Columns to copy to the output: text as it was written, typed sources as they are.
    kept: "pl.DataFrame | None" = None
    # Where the table is an array: the array, whose columns are the first of `numbers`, in order.
    matrix: Matrix | None = None
    n_totals: int = 0  # rows that were left out as totals
    findings: Findings = field(default_factory=dict)


@dataclass(frozen=True, slots=True, eq=False)
class KeptRows:
    """The origin of a block from which rows were taken, `filtered` of them by --where."""

    whole: Origin
    kept: Indices
    filtered: int

    def locate(self, row: int) -> str:
        return self.whole.locate(int(self.kept[row]))


def rows_of(block: Block, rows: Indices, columns: Collection[str], filtered: int = 0) -> Block:
    """Some rows and columns of a block, which still know their lines."""
    labels = {name: found for name, found in block.labels.items() if name in columns}
    numeric = [name for name in (*columns, *map(offsets_name, columns)) if name in block.numbers]
    return replace(
        block,
        n_rows=len(rows),
        origin=KeptRows(block.origin, rows, filtered),
        numbers={name: block.numbers[name][rows] for name in numeric},
        labels={name: Labels(found.codes[rows], found.levels) for name, found in labels.items()},
        kept=None if block.kept is None else block.kept[rows],
        matrix=None,
    )


def offsets_name(column: str) -> str:
    """The key, among a block's numbers, of the seconds by which a column's clocks lead UTC."""
    return f" offsets of {column}"  # no column's name starts with a space
