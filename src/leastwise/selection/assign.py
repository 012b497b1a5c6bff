"""Gives every row its cell of a validation plan, whatever the blocks and the threads.

A cell is a fold and a tier. Tiers are nested random shares of each fold, for learning curves.
Cell number = fold · TIERS + tier; the test rows are in cell -1.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Protocol

import numpy as np

from leastwise.design.categorical import Category, Level, count_levels
from leastwise.design.rows import Rows
from leastwise.numeric import Indices, Mask, Vector
from leastwise.numeric.hashing import scramble, shuffled
from leastwise.summary.sums import Sums

TIERS = 8
TEST = -1
_MOST_REMEMBERED = 2_000_000  # rows


def census(classes: str | None, rows: Rows) -> Sums:
    """For each chunk: its block, and its usable rows by class if there are classes."""
    counts = Counter[Level]({"": rows.size}) if classes is None else count_levels(rows, classes)
    return Sums(([(rows.block.index, counts)],))


def rows_before(found: Sums, strata: Category | None) -> Indices:
    """From a `census`, by block and stratum: the rows before it. The last row has the totals."""
    (chunks,), levels = found.parts, [""] if strata is None else strata.values or strata.levels
    table = np.zeros((max(index for index, _ in chunks) + 2, len(levels)), np.intp)
    for index, counts in chunks:
        table[index + 1] += [counts[level] for level in levels]
    return table.cumsum(axis=0)


class Scheme(Protocol):
    def place(self, rows: Rows, turns: Indices, shares: Vector) -> tuple[Indices, Vector]:
        """Each row's fold (or TEST), and a number from 0 to 1 that decides its tier.

        `turns` are the rows' places in a seeded shuffle of one stratum after another, and `shares`
        their places within their own stratum, from 0 to 1.
        """


@dataclass(frozen=True, slots=True, eq=False)
class Shuffled:
    """Deals the rows out in turn. With `validation`, as many more folds share that fraction."""

    n_folds: int
    test: float
    validation: float = 0.0

    def place(self, rows: Rows, turns: Indices, shares: Vector) -> tuple[Indices, Vector]:
        folds = turns % self.n_folds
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

    def place(self, rows: Rows, turns: Indices, shares: Vector) -> tuple[Indices, Vector]:
        codes = self.category.codes(rows)
        folds = np.where(shares >= 1 - self.test, TEST, self.folds[codes])
        return folds, shares / (1 - self.test) if self.shares is None else self.shares[codes]


@dataclass(frozen=True, slots=True, eq=False)
class ByTime:
    expression: str
    ends: Vector  # of each period; later rows are the test rows

    def place(self, rows: Rows, turns: Indices, shares: Vector) -> tuple[Indices, Vector]:
        periods = np.searchsorted(self.ends, rows.values(self.expression))
        return np.where(periods < len(self.ends), periods, TEST), shares


@dataclass(frozen=True, slots=True, eq=False)
class Assigner:
    """Labels each row with its cell. Its methods, with their first argument, are `Selector`s."""

    scheme: Scheme
    strata: Category | None
    starts: Indices
    tier_ends: Vector
    seed: int
    # By block, for a table that is short enough: its cells, once a pass has seen them all.
    _known: dict[int, Indices] = field(default_factory=dict, init=False)

    def only(self, wanted: Mask, chunks: Iterator[Rows], in_order: bool = False) -> Iterator[Rows]:
        """The rows of some cells. `in_order` sorts those of each chunk by their cells."""
        for rows in self._labelled(chunks):
            chosen = rows.take(wanted[rows.cells])
            if in_order:
                chosen = chosen.at(np.argsort(np.asarray(chosen.cells, np.int16), kind="stable"))
            yield chosen

    def thinned(self, share: float, chunks: Iterator[Rows]) -> Iterator[Rows]:
        """Each row but the test's with this chance. The same ones, whatever the blocks."""
        seen = 0
        for rows in self._labelled(chunks):
            wanted = np.asarray(rows.cells) != TEST
            if share < 1:
                first = int(self.starts[rows.block.index].sum()) + seen
                ordinals = np.arange(first + 1, first + 1 + rows.size, dtype=np.uint64)
                wanted &= scramble(ordinals) < np.uint64(share * 2.0**64)
            seen += rows.size
            yield rows.take(wanted)

    def _labelled(self, chunks: Iterator[Rows]) -> Iterator[Rows]:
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
        folds, shares = self.scheme.place(rows, *self._shuffle(rows, seen))
        cells = folds * TIERS
        for end in self.tier_ends[:-1]:
            cells += shares > end
        return np.where(folds == TEST, TEST, cells)

    def _shuffle(self, rows: Rows, seen: Indices) -> tuple[Indices, Vector]:
        """The turns and the shares of the next rows. It adds them to those `seen` by stratum."""
        totals, turns, shares = self.starts[-1], np.empty(rows.size, np.intp), np.empty(rows.size)
        codes = None if self.strata is None else self.strata.codes(rows)
        for stratum, size in enumerate(totals.tolist()):
            members = slice(None) if codes is None else np.flatnonzero(codes == stratum)
            ordinals = seen[stratum] + np.arange(len(turns[members]))
            ranks = shuffled(ordinals, size, self.seed * len(totals) + stratum)
            turns[members], shares[members] = ranks + totals[:stratum].sum(), (ranks + 0.5) / size
            seen[stratum] += len(ranks)
        return turns, shares
