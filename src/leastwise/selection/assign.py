"""Gives every row its cell of a validation plan, whatever the blocks and the threads.

A cell is a fold and a tier. Tiers are nested random shares of each fold, for learning curves.
Cell number = fold · TIERS + tier; the test rows are in cell -1.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Protocol, Self

import numpy as np

from leastwise.design.categorical import Category, Level, LevelCounts, count_levels
from leastwise.design.level_counts import add_counts
from leastwise.design.rows import Rows
from leastwise.numeric import Indices, Mask, Vector
from leastwise.numeric.hashing import shuffled

TIERS = 8
TEST = -1
_MOST_REMEMBERED = 2_000_000  # rows


@dataclass(frozen=True, slots=True, eq=False)
class Census:
    """The usable rows of each block, by class if there are classes."""

    blocks: dict[int, LevelCounts]

    @classmethod
    def of(cls, classes: str | None, rows: Rows) -> Self:
        counts = Counter[Level]({"": rows.size}) if classes is None else count_levels(rows, classes)
        return cls({rows.block.index: counts})

    def merge(self, other: Self) -> Self:
        shared = {
            i: add_counts(self.blocks[i], other.blocks[i])
            for i in self.blocks.keys() & other.blocks
        }
        return type(self)(self.blocks | other.blocks | shared)

    def starts(self, strata: Category | None) -> Indices:
        """By block and stratum: how many such rows come before. The last row is the totals."""
        levels = [""] if strata is None else strata.values or strata.levels
        counts = [[self.blocks[i][level] for level in levels] for i in range(len(self.blocks))]
        return np.cumsum([[0] * len(levels), *counts], axis=0)


@dataclass(frozen=True, slots=True, eq=False)
class Draw:
    """Each row's place in a seeded shuffle of its stratum."""

    ranks: Indices
    sizes: Indices | int  # of its stratum
    before: Indices | int  # rows of earlier strata


class Scheme(Protocol):
    def place(self, rows: Rows, draw: Draw) -> tuple[Indices, Vector]:
        """Each row's fold (or TEST), and a number from 0 to 1 that decides its tier."""


@dataclass(frozen=True, slots=True, eq=False)
class Shuffled:
    """Deals the rows out in turn. With `validation`, as many more folds share that fraction."""

    n_folds: int
    test: float
    validation: float = 0.0

    def place(self, rows: Rows, draw: Draw) -> tuple[Indices, Vector]:
        folds, shares = (draw.ranks + draw.before) % self.n_folds, (draw.ranks + 0.5) / draw.sizes
        if self.validation:
            folds[shares >= 1 - self.test - self.validation] += self.n_folds
        if self.test:
            folds[shares >= 1 - self.test] = TEST
        return folds, shares / (1 - self.test - self.validation)


@dataclass(frozen=True, slots=True, eq=False)
class ByLevel:
    category: Category
    folds: Indices
    # By level, where whole groups make up the tiers and the test rows; else rows do.
    shares: Vector | None
    test: float = 0.0

    def place(self, rows: Rows, draw: Draw) -> tuple[Indices, Vector]:
        codes, shares = self.category.codes(rows), (draw.ranks + 0.5) / draw.sizes
        folds = np.where(shares >= 1 - self.test, TEST, self.folds[codes])
        return folds, shares / (1 - self.test) if self.shares is None else self.shares[codes]


@dataclass(frozen=True, slots=True, eq=False)
class ByTime:
    expression: str
    ends: Vector  # of each period; later rows are the test rows

    def place(self, rows: Rows, draw: Draw) -> tuple[Indices, Vector]:
        periods = np.searchsorted(self.ends, rows.values(self.expression))
        return np.where(periods < len(self.ends), periods, TEST), (draw.ranks + 0.5) / draw.sizes


@dataclass(frozen=True, slots=True, eq=False)
class Assigner:
    scheme: Scheme
    strata: Category | None
    starts: Indices
    tier_ends: Vector
    seed: int
    # By block, for a table that is short enough: its cells, once a pass has seen them all.
    _known: dict[int, Indices] = field(default_factory=dict, init=False)

    def only(
        self, wanted: Mask, *, in_order: bool = False
    ) -> Callable[[Iterator[Rows]], Iterator[Rows]]:
        """A Selector for some cells. `wanted` ends with an entry for the test rows.

        `in_order` sorts the rows of each chunk by their cells.
        """
        return _Only(self, wanted, in_order)

    def label(self, chunks: Iterator[Rows]) -> Iterator[Rows]:
        """The usable rows of one block, with their cells."""
        first = next(chunks)
        index, start, found = first.block.index, 0, []
        known, seen = self._known.get(index), self.starts[index].copy()
        for rows in chain([first], chunks):
            cells = self._cells(rows, seen) if known is None else known[start : start + rows.size]
            found.append(cells)
            start += rows.size
            yield replace(rows, cells=cells)
        if known is None and self.starts[-1].sum() <= _MOST_REMEMBERED:
            self._known[index] = np.concatenate(found)

    def _cells(self, rows: Rows, seen: Indices) -> Indices:
        folds, shares = self.scheme.place(rows, self._draw(rows, seen))
        cells = folds * TIERS
        for end in self.tier_ends[:-1]:
            cells += shares > end
        return np.where(folds == TEST, TEST, cells)

    def _draw(self, rows: Rows, seen: Indices) -> Draw:
        totals = self.starts[-1]
        if self.strata is None:
            seen += rows.size
            size = int(totals[0])
            return Draw(shuffled(np.arange(seen[0] - rows.size, seen[0]), size, self.seed), size, 0)
        codes, ranks = self.strata.codes(rows), np.empty(rows.size, np.intp)
        for stratum, size in enumerate(totals.tolist()):
            members = np.flatnonzero(codes == stratum)
            ordinals = seen[stratum] + np.arange(len(members))
            ranks[members] = shuffled(ordinals, size, self.seed * len(totals) + stratum)
            seen[stratum] += len(members)
        return Draw(ranks, totals[codes], (np.cumsum(totals) - totals)[codes])


@dataclass(frozen=True, slots=True, eq=False)
class _Only:
    assigner: Assigner
    wanted: Mask
    in_order: bool

    def __call__(self, chunks: Iterator[Rows]) -> Iterator[Rows]:
        for rows in self.assigner.label(chunks):
            chosen = rows.take(self.wanted[rows.cells])
            if self.in_order:
                chosen = chosen.at(np.argsort(np.asarray(chosen.cells, np.int16), kind="stable"))
            yield chosen
