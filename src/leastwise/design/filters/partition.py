"""A table cut by the levels of a category, into tables of their own."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from leastwise.data.block import Block, Labels, Origin, rows_of
from leastwise.data.source import Request, Scan, Source
from leastwise.design.categorical import Category
from leastwise.design.filters.row_filter import RowFilter
from leastwise.numeric import Indices, Mask
from leastwise.runners.runner import Loadable, Runner
from leastwise.runners.store import MEMORY_BUDGET, InMemory


def partition(
    scan: Scan, category: Category, sizes: Indices, wanted: Mask, runner: Runner
) -> Iterator[tuple[int, Source, bool]]:
    """Each wanted level, its rows, and whether they are in memory. `sizes` counts the rows.

    One pass gathers as many levels as fit in memory. A level that is larger alone streams.
    """
    most_rows = MEMORY_BUDGET // (8 * len(scan.types)) // 2
    levels, by = (
        np.flatnonzero(wanted),
        RowFilter.of({category.name: scan.types[category.name]}, None),
    )
    large = sizes[levels] > most_rows
    for level in levels[large].tolist():
        chosen = np.arange(len(sizes)) == level
        parts = [_Chosen(part, category, by, chosen) for part in scan.parts]
        yield (
            level,
            _Scanned(replace(scan, parts=parts, notes=(), costly=True, code_searches={})),
            False,
        )
    levels = levels[~large]
    passes = np.cumsum(sizes[levels]) // most_rows
    for number in np.unique(passes):
        chosen = np.isin(np.arange(len(sizes)), levels[passes == number])
        parts = [_Chosen(part, category, by, chosen) for part in scan.parts]
        block = joined(list(runner.map(loaded, parts, "Grouping")))
        for level, members in rows_by_level(category, by, block):
            part = InMemory(rows_of(block, members, scan.types))
            yield level, _Scanned(Scan(scan.types, [part])), True


def rows_by_level(category: Category, by: RowFilter, block: Block) -> Iterator[tuple[int, Indices]]:
    """Each level that occurs, or -1 for a new or missing one, with its rows in order."""
    codes = level_codes(category, by, block)
    order = np.argsort(codes, kind="stable")
    starts = np.flatnonzero(np.diff(codes[order], prepend=-2))
    return zip(codes[order[starts]].tolist(), np.split(order, starts[1:]), strict=False)


def level_codes(category: Category, by: RowFilter, block: Block) -> Indices:
    """Each row's level; -1 if that is new or missing. `by` reads the category's column."""
    rows = next(by.cut(replace(block, matrix=None), max(block.n_rows, 1)))
    gaps, codes = by.gaps(rows), np.full(block.n_rows, -1)
    present = ~gaps[category.name] if gaps else np.ones(block.n_rows, bool)
    codes[present] = category.codes(rows.take(present))
    return codes


class _Scanned(Source):
    """A table whose types are settled."""

    def __init__(self, scan: Scan) -> None:
        self.name, self.columns, self._scan = "the group", tuple(scan.types), scan

    def scan(self, request: Request, runner: Runner, *, survey: bool = False) -> Scan:
        return replace(self._scan, types={name: self._scan.types[name] for name in request.wanted})


@dataclass(frozen=True, slots=True, eq=False)
class _Chosen:
    part: Loadable[Block]
    category: Category
    by: RowFilter
    levels: Mask

    def load(self) -> Block:
        block = replace(self.part.load(), n_totals=0)  # which are counted for the whole table
        chosen = np.append(self.levels, False)[level_codes(self.category, self.by, block)]
        return rows_of(block, np.flatnonzero(chosen), [*block.numbers, *block.labels])


@dataclass(frozen=True, slots=True, eq=False)
class _Joined:
    """The origin of rows that came from several blocks."""

    origins: Sequence[Origin]
    starts: Indices

    def locate(self, row: int) -> str:
        index = int(np.searchsorted(self.starts, row, side="right")) - 1
        return self.origins[index].locate(row - int(self.starts[index]))


def loaded(part: Loadable[Block]) -> Block:
    """As a function, for a runner."""
    return part.load()


def joined(blocks: Sequence[Block]) -> Block:
    """One block with the rows of all, which still know their lines."""
    starts = np.cumsum([0, *(block.n_rows for block in blocks)])
    numbers = {n: np.concatenate([block.numbers[n] for block in blocks]) for n in blocks[0].numbers}
    labels = {n: _joined_labels([block.labels[n] for block in blocks]) for n in blocks[0].labels}
    origin = _Joined([block.origin for block in blocks], starts[:-1])
    return Block(0, int(starts[-1]), origin, numbers, labels)


def _joined_labels(parts: Sequence[Labels]) -> Labels:
    positions: dict[str, int] = {}
    codes = []
    for part in parts:
        own = [positions.setdefault(level, len(positions)) for level in part.levels]
        codes.append(np.array([*own, -1], np.int32)[part.codes])
    return Labels(np.concatenate(codes), tuple(positions))
