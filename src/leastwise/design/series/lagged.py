"""Adds to a table the columns that lag() and diff() stand for.

A part is loaded with the others that may hold its rows' past. In a table that is in order of time,
or of unit, those are a few. Otherwise the columns that are read are held in memory.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import msgspec
import numpy as np

from leastwise.data.block import Block, ColumnType, rows_of
from leastwise.data.source import Scan, Source, Want
from leastwise.design import expression
from leastwise.design.blocks import ChangedPart, joined, loaded
from leastwise.design.filters.row_filter import RowFilter
from leastwise.design.series.clock import Clock
from leastwise.design.series.timeline import RowIndex, Timeline, gathered
from leastwise.errors import FormulaError
from leastwise.formula.lags import LagColumns, lag_call
from leastwise.formula.syntax import Name, column_names, unparse
from leastwise.notes import Note
from leastwise.numeric import Indices
from leastwise.runners.runner import Loadable, Runner
from leastwise.runners.store import InMemory

# With more neighbours than this on average, looking through them costs more than it saves.
_MOST_NEIGHBOURS = 12


@dataclass(frozen=True, slots=True)
class Lagging:
    """How to get some wanted columns, of which the table lacks those that are lags."""

    wanted: Mapping[str, Want]
    lags: LagColumns
    time: str
    group: str | None

    @classmethod
    def of(
        cls, wanted: Mapping[str, Want], source: Source, time: str | None, group: str | None
    ) -> "Lagging | None":
        """None if the table has them all. Its own column of such a name is read as it is."""
        lags = lacking_lags(wanted, source)
        if not lags.expressions:
            return None
        if time is None:
            raise FormulaError(
                f"{next(iter(lags.expressions))} goes by a clock, and not by the order of the rows."
                "\nName the column of times with --time, and in a panel the units with --group."
            )
        return cls(wanted, lags, time, group)

    def to_read(self, known: Mapping[str, Want]) -> dict[str, Want]:
        """The table's own columns. `known` has the types that a model was trained on."""
        wanted: dict[str, Want] = {self.time: "clock"}
        wanted |= dict.fromkeys(self.lags.columns, "infer")
        wanted |= {self.group: "category"} if self.group else {}
        for name, node in self.lags.expressions.items():
            if isinstance(node, Name):
                wanted[self.lags.sources[node.name][0]] = self.wanted[name]
        wanted |= {name: known[name] for name in wanted if name in known}
        return wanted | {
            n: want for n, want in self.wanted.items() if n not in self.lags.expressions
        }

    def added(self, scan: Scan, runner: Runner) -> Scan:
        """A scan of the wanted columns, from one of those `to_read`. It takes a pass."""
        # The codes of the wanted columns are looked for in the rows that are used.
        searches = {n: search for n, search in scan.code_searches.items() if n in self.wanted}
        others = {n: search for n, search in scan.code_searches.items() if n not in searches}
        read = {name: scan.types[name] for name in self.read}
        surveyed = replace(scan, types=read, code_searches=others)
        line = Timeline.of(surveyed, runner, self.time, self.group)
        sources = source_types(self.lags, scan.types)
        near = [line.neighbours(index, self.lags.depth) for index in range(len(line.parts))]
        add = partial(self._with_lags, line.clock, sources)
        parts: Sequence[Loadable[Block]]
        if sum(map(len, near)) > _MOST_NEIGHBOURS * len(near):
            parts = list(map(InMemory, add(list(runner.map(loaded, line.parts, "Reading")))))
        else:
            each = zip(line.parts, near, strict=True)
            parts = [ChangedPart(own, partial(_beside, add, others)) for own, others in each]
        types = {**scan.types, **lag_types(self.lags, scan.types)}
        types[self.time] = msgspec.structs.replace(types[self.time], step=line.clock.step)
        within = f", within each {self.group}" if self.group else ""
        message = f"Lags go by {self.time}, in steps of {line.clock.step_text}{within}."
        notes = (*scan.notes, Note("read-as", message, (self.time,)))
        return Scan({name: types[name] for name in self.wanted}, parts, notes, True, searches)

    @property
    def read(self) -> list[str]:
        """The columns that the lags are made from."""
        return list(dict.fromkeys([self.time, *filter(None, [self.group]), *self.lags.columns]))

    def _with_lags(
        self, clock: Clock, sources: Mapping[str, ColumnType], blocks: Sequence[Block]
    ) -> Iterator[Block]:
        """Each block with its lags, as far as these blocks hold its past."""
        bare = [rows_of(replace(b, kept=None), np.arange(b.n_rows), self.read) for b in blocks]
        window, stop = joined(bare), 0
        index, each = RowIndex(window, clock, self.group), self.lags.sources
        for block in blocks:
            start, stop = stop, stop + block.n_rows
            units, ticks = index.units[start:stop], index.ticks[start:stop]
            earlier = {k: index.rows(units, ticks - k) for k in {k for _, k in each.values()}}
            wanted = {name: (column, earlier[k]) for name, (column, k) in each.items() if k}
            yield evaluated(self.lags, sources, gathered(window, block, wanted))


def _beside(
    add: Callable[[list[Block]], Iterator[Block]], others: Sequence[Loadable[Block]], own: Block
) -> Block:
    return next(add([own, *map(loaded, others)]))


def lacking_lags(names: Mapping[str, object] | Sequence[str], source: Source) -> LagColumns:
    """Those of some columns that are lags, and that a table does not have itself."""
    return LagColumns.of(n for n in names if n[-1:] == ")" and lag_call(n) and not source.find(n))


def source_types(lags: LagColumns, types: Mapping[str, ColumnType]) -> dict[str, ColumnType]:
    """The type of each earlier value that the lags read, from those of the table's columns."""
    return {name: types[column] for name, (column, _) in lags.sources.items()}


def lag_types(lags: LagColumns, types: Mapping[str, ColumnType]) -> dict[str, ColumnType]:
    """A column's lag is of its type. Anything else is arithmetic, which is checked here."""
    sources, found = source_types(lags, types), {}
    for name, node in lags.expressions.items():
        expression.check(node)
        found[name] = sources[node.name] if isinstance(node, Name) else ColumnType("number")
    return found


def evaluated(lags: LagColumns, types: Mapping[str, ColumnType], block: Block) -> Block:
    """With the columns that are arithmetic, from a block that holds their sources, of `types`."""
    numbers, copies = dict(block.numbers), dict[str, tuple[str, Indices]]()
    for name, node in lags.expressions.items():
        if isinstance(node, Name):
            copies |= {name: (node.name, np.arange(block.n_rows))} if name != node.name else {}
            continue
        screen = RowFilter.of({source: types[source] for source in column_names(node)})
        rows = screen.usable(screen.all_rows(block))[0]
        numbers[name] = np.full(block.n_rows, np.nan)
        numbers[name][rows.positions] = rows.values(unparse(node))
    return gathered(block, replace(block, numbers=numbers), copies)
