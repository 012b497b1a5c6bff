"""Finds a table's rows by their unit and time, wherever in the table they stand."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from leastwise.data.block import Block, Labels, offsets_name, rows_of
from leastwise.data.source import Scan
from leastwise.design.blocks import ChangedPart, joined, loaded
from leastwise.design.categorical import spell
from leastwise.design.filters.row_filter import RowCounts, RowFilter
from leastwise.design.series.clock import Clock, readings
from leastwise.errors import DataError
from leastwise.numeric import Indices, Matrix, Vector
from leastwise.runners.runner import Loadable, Runner

# The step is found from so many distinct times, the earliest.
_SAMPLED_TIMES = 10_000


@dataclass(frozen=True, slots=True, eq=False)
class Timeline:
    """A table's clock, and where its parts lie in time."""

    clock: Clock
    group: str | None  # the column of a panel's units
    parts: Sequence[Loadable[Block]]
    spans: Matrix  # by part: its first tick and its last, NaN if it has no time
    reaches: Indices  # by part: the first part that has any of its units

    @classmethod
    def of(cls, scan: Scan, runner: Runner, time: str, group: str | None) -> "Timeline":
        """One pass, which also refuses infinite values and codes for missing."""
        if (time_type := scan.types[time]).is_labels:
            raise no_clock(time)
        parts = runner.hold(scan.parts) if scan.costly else scan.parts
        screen = RowFilter.of(scan.types).minding_codes(scan)
        times: Vector = np.empty(0)
        counts, ends, reaches = None, [], []
        first_parts: dict[object, int] = {}
        surveys = runner.map(partial(_survey, screen, time, group), parts, "Reading the clock")
        for index, own in enumerate(surveys):
            times = np.union1d(times, own.times)[:_SAMPLED_TIMES]
            counts = own.counts if counts is None else counts.merge(own.counts)
            ends.append(own.ends)
            reaches.append(min([index, *(first_parts.setdefault(u, index) for u in own.units)]))
        if counts is None or not len(times):
            raise DataError(f'column "{time}" holds no time.\nGive --time another column.')
        screen.refuse_codes(counts)
        by_end = np.hstack(ends)
        whole = np.array([np.nanmin(by_end, axis=1), np.nanmax(by_end, axis=1)]).T
        clock = Clock.of(time, time_type.kind, times, whole, time_type.step)
        spans = np.rint(clock.steps(by_end)).reshape(-1, 2)
        return cls(clock, group, parts, spans, np.array(reaches))

    def neighbours(self, index: int, depth: int) -> list[Loadable[Block]]:
        """The other parts that may hold rows of a part's units, up to `depth` steps before its."""
        (first, last), others = self.spans[index], np.arange(len(self.parts))
        near = (self.spans[:, 1] >= first - depth) & (self.spans[:, 0] <= last)
        near &= (others >= self.reaches[index]) & (self.reaches <= index) & (others != index)
        return [self.parts[j] for j in np.flatnonzero(near).tolist()]

    def latest(self, runner: Runner, response: str, n_periods: int) -> Block:
        """Each unit's rows from so many periods up to its last response, and those after it."""
        trimmed = partial(_trimmed, self.clock, self.group, response, n_periods)
        blocks = runner.map(loaded, [ChangedPart(part, trimmed) for part in self.parts], "Reading")
        kept = next(blocks)
        for block in blocks:
            kept = trimmed(joined([kept, block]))
        return kept


def no_clock(column: str) -> DataError:
    """The error for a column of times that holds text."""
    return DataError(
        f'--time needs numbers or dates, and column "{column}" holds text.\n'
        "Number the periods, or give --date-format."
    )


class RowIndex:
    """The rows of a block by unit and tick. Two rows with both the same are an error."""

    def __init__(self, block: Block, clock: Clock, group: str | None) -> None:
        self.ticks = clock.ticks(block)
        # Numbered from 0. A row without a time or a unit has -1.
        self.units = np.where(self.ticks < 0, -1, _unit_codes(block, group))
        self._n_ticks = int(self.ticks.max(initial=0)) + 1
        placed = np.flatnonzero(self.units >= 0)
        keys = self.units[placed] * self._n_ticks + self.ticks[placed]
        order = np.argsort(keys, kind="stable")
        self.in_order = placed[order]  # by unit, and then by tick
        self._rows = np.append(self.in_order, -1)
        self._keys = np.append(keys[order], np.iinfo(np.intp).max)
        if len(twice := np.flatnonzero(np.diff(self._keys) == 0)):
            raise _repeated(block, clock, group, *self._rows[twice[0] : twice[0] + 2].tolist())

    def rows(self, units: Indices, ticks: Indices) -> Indices:
        """The row of each unit at each tick, or -1 where there is none."""
        keys = units * self._n_ticks + ticks
        places = np.searchsorted(self._keys, keys)
        is_found = (self._keys[places] == keys) & (ticks >= 0) & (ticks < self._n_ticks)
        return np.where(is_found, self._rows[places], -1)

    def last_ticks(self, block: Block, column: str) -> Indices:
        """By unit, the last tick at which a column has a value; -1 for none, and at the end."""
        labels = block.labels.get(column)
        known = ~np.isnan(block.numbers[column]) if labels is None else labels.codes >= 0
        known &= self.units >= 0
        last = np.full(self.units.max(initial=-1) + 2, -1)
        np.maximum.at(last, self.units[known], self.ticks[known])
        return last


def gathered(block: Block, onto: Block, wanted: Mapping[str, tuple[str, Indices]]) -> Block:
    """`onto` with more columns: by name, one of `block` at some rows, where -1 gives a gap."""
    numbers, labels = dict(onto.numbers), dict(onto.labels)
    for name, (column, rows) in wanted.items():
        if (found := block.labels.get(column)) is not None:
            labels[name] = Labels(np.append(found.codes, np.int32(-1))[rows], found.levels)
        for new, old in ((name, column), (offsets_name(name), offsets_name(column))):
            if old in block.numbers:
                numbers[new] = np.append(block.numbers[old], np.nan)[rows]
    return replace(onto, numbers=numbers, labels=labels, matrix=None)


def period_text(
    block: Block, clock: Clock, group: str | None, row: int, time: float | None = None
) -> str:
    """ "year 1950 in firm GM". `time` takes the place of the row's."""
    time = block.numbers[clock.column][row] if time is None else time
    return f"{clock.column} {spell(time, clock.kind)}{unit_text(block, group, row)}"


def unit_text(block: Block, group: str | None, row: int) -> str:
    """ " in firm GM", or nothing for a single series."""
    if group is None:
        return ""
    if (labels := block.labels.get(group)) is not None:
        return f" in {group} {labels.levels[labels.codes[row]]}"
    return f" in {group} {spell(block.numbers[group][row], 'number')}"


@dataclass(frozen=True, slots=True, eq=False)
class _Survey:
    times: Vector  # the earliest distinct ones, by the local clock
    ends: Matrix
    units: Sequence[object]
    counts: RowCounts


def _survey(screen: RowFilter, time: str, group: str | None, part: Loadable[Block]) -> _Survey:
    block = replace(part.load(), matrix=None)
    counts = screen.usable(screen.all_rows(block))[1]
    times = readings(block, time)
    times = times[:, np.isfinite(times[0])]
    ends = np.array([times.min(axis=1), times.max(axis=1)]).T if times.size else np.nan
    units: Sequence[object] = [None]
    if group is not None and group in block.labels:
        labels = block.labels[group]
        units = [labels.levels[code] for code in np.unique(labels.codes) if code >= 0]
    elif group is not None:
        units = np.unique(block.numbers[group]).tolist()
    return _Survey(np.unique(times[1])[:_SAMPLED_TIMES], np.full((2, 2), ends), units, counts)


def _unit_codes(block: Block, group: str | None) -> Indices:
    if group is None:
        return np.zeros(block.n_rows, np.intp)
    if group in block.labels:
        return block.labels[group].codes.astype(np.intp)
    values = block.numbers[group]
    return np.where(np.isnan(values), -1, np.unique(values, return_inverse=True)[1])


def _trimmed(clock: Clock, group: str | None, response: str, n_periods: int, block: Block) -> Block:
    index = RowIndex(block, clock, group)
    last = index.last_ticks(block, response)[index.units]
    kept = np.flatnonzero((index.units >= 0) & (index.ticks > last - n_periods))
    return rows_of(block, kept, [*block.numbers, *block.labels])


def _repeated(block: Block, clock: Clock, group: str | None, first: int, second: int) -> DataError:
    remedy = "" if group else " If the table holds several series, name their column with --group."
    return DataError(
        f"{block.origin.locate(second)}: {period_text(block, clock, group, second)} is "
        f"the same period as {block.origin.locate(first)}.\nA series has one row for each period."
        + remedy
    )
