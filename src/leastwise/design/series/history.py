"""The latest periods of each unit and those that follow, with a row for every one."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from leastwise.data.block import Block, ColumnType, offsets_name, rows_of
from leastwise.design.series.clock import Clock
from leastwise.design.series.timeline import RowIndex, gathered, period_text
from leastwise.errors import DataError
from leastwise.numeric import Indices, Mask, Matrix


@dataclass(frozen=True, slots=True, eq=False)
class History:
    """By unit: `n_past` periods that end with its last response, and then those ahead."""

    block: Block  # a period that the table lacks has only its time and its unit
    types: Mapping[str, ColumnType]
    clock: Clock
    group: str | None
    rows: Indices  # of the block, by unit and period
    n_past: int

    @classmethod
    def of(
        cls,
        latest: Block,
        types: Mapping[str, ColumnType],
        clock: Clock,
        group: str | None,
        response: str,
        lengths: tuple[int, int],
        most_units: int | None = None,
    ) -> "History":
        """`lengths` are the numbers of past and of future periods. Units keep the table's order."""
        index, (n_past, ahead) = RowIndex(latest, clock, group), lengths
        last = index.last_ticks(latest, response)
        units = np.array([unit for unit in dict.fromkeys(index.units.tolist()) if last[unit] >= 0])
        if not len(units):
            raise DataError(
                f'no row has both a time and a value of "{response}".\nGive the series so far.'
            )
        units = units[:: math.ceil(len(units) / (most_units or len(units)))]
        ticks = (last[units, None] + np.arange(1 - n_past, ahead + 1)).ravel()
        every = units.repeat(n_past + ahead)
        found = index.rows(every, ticks)
        wanted = {name: (name, found) for name in types}
        wanted |= {group: (group, index.rows(every, last[every]))} if group else {}
        block = gathered(latest, Block(0, len(found), latest.origin, {}), wanted)
        time, (times, local) = clock.column, clock.times(ticks)
        made = {time: times, offsets_name(time): local - times}
        own = {
            n: np.where(found < 0, made[n], block.numbers[n]) for n in made if n in block.numbers
        }
        block = replace(block, numbers={**block.numbers, **own})
        block = replace(block, origin=_Period(block, clock, group))
        return cls(
            block, types, clock, group, np.arange(len(found)).reshape(len(units), -1), n_past
        )

    def values(self, column: str) -> Matrix:
        """Those of a numeric column, by unit and period."""
        return np.asarray(self.block.numbers[column][self.rows], float)

    def gaps(self, column: str) -> Mask:
        """Where a column has no value, by unit and period."""
        if column in self.block.labels:
            return np.asarray(self.block.labels[column].codes[self.rows] < 0)
        return np.isnan(self.values(column))

    def at(self, rows: Indices) -> Block:
        """Some of the block's rows, in the order of a flattened array."""
        return rows_of(self.block, rows.ravel(), self.types)


@dataclass(frozen=True, slots=True, eq=False)
class _Period:
    """The origin of rows that need not be in the table."""

    block: Block
    clock: Clock
    group: str | None

    def locate(self, row: int) -> str:
        return period_text(self.block, self.clock, self.group, row)
