"""A table cut by the levels of a category, into tables of their own."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from leastwise.data.block import Block, rows_of
from leastwise.data.source import Request, Scan, Source
from leastwise.design.blocks import ChangedPart, joined, loaded
from leastwise.design.categorical import Category
from leastwise.design.filters.row_filter import RowFilter
from leastwise.numeric import Indices, Mask
from leastwise.runners.runner import Runner
from leastwise.runners.store import MEMORY_BUDGET, InMemory


def partition(
    scan: Scan, category: Category, sizes: Indices, wanted: Mask, runner: Runner
) -> Iterator[tuple[int, Source, bool]]:
    """Each wanted level, its rows, and whether they are in memory. `sizes` counts the rows.

    One pass gathers as many levels as fit in memory. A level that is larger alone streams.
    """
    most_rows = MEMORY_BUDGET // (8 * len(scan.types)) // 2
    by = RowFilter.of({category.name: scan.types[category.name]})

    def parts_of(levels: Indices | int) -> list[ChangedPart]:
        return [ChangedPart(part, partial(_of_levels, category, by, levels)) for part in scan.parts]

    levels = np.flatnonzero(wanted)
    large = sizes[levels] > most_rows
    for level in levels[large].tolist():
        yield level, _Scanned(Scan(scan.types, parts_of(level), costly=True)), False
    levels = levels[~large]
    passes = np.cumsum(sizes[levels]) // most_rows
    for number in np.unique(passes):
        block = joined(list(runner.map(loaded, parts_of(levels[passes == number]), "Grouping")))
        for level, members in rows_by_level(category, by, block):
            part = InMemory(rows_of(block, members, scan.types))
            yield level, _Scanned(Scan(scan.types, [part])), True


def rows_by_level(category: Category, by: RowFilter, block: Block) -> Iterator[tuple[int, Indices]]:
    """Each level that occurs, or -1 for a new or missing one, with its rows in order."""
    codes = level_codes(category, by, block)
    # NumPy sorts short integers by radix.
    order = np.argsort(codes.astype(np.min_scalar_type(-len(category.levels) - 1)), kind="stable")
    starts = np.flatnonzero(np.diff(codes[order], prepend=-2))
    return zip(codes[order[starts]].tolist(), np.split(order, starts[1:]), strict=False)


def level_codes(category: Category, by: RowFilter, block: Block) -> Indices:
    """Each row's level; -1 if that is new or missing. `by` reads the category's column."""
    rows = by.all_rows(replace(block, matrix=None))
    if not (gaps := by.gaps(rows)):
        return category.codes(rows)
    present, codes = ~gaps[category.name], np.full(block.n_rows, -1)
    codes[present] = category.codes(rows.take(present))
    return codes


class _Scanned(Source):
    """A table whose types are settled."""

    def __init__(self, scan: Scan) -> None:
        self.name, self.columns, self._scan = "the group", tuple(scan.types), scan

    def scan(self, request: Request, runner: Runner, *, survey: bool = False) -> Scan:
        return replace(self._scan, types={name: self._scan.types[name] for name in request.wanted})


def _of_levels(category: Category, by: RowFilter, levels: Indices | int, block: Block) -> Block:
    chosen = np.zeros(len(category.levels) + 1, bool)  # the last is for the code -1
    chosen[levels] = True
    rows = np.flatnonzero(chosen.take(level_codes(category, by, block)))
    # Totals are counted for the whole table.
    return rows_of(replace(block, n_totals=0), rows, [*block.numbers, *block.labels])
