"""A bounded number of rows from all over a table, set aside during a pass that had other work."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from leastwise.data.block import Block, Labels, Origin
from leastwise.design.blocks import joined_labels
from leastwise.design.filters.row_filter import RowFilter
from leastwise.design.rows import Rows
from leastwise.numeric import Indices, Matrix, Vector
from leastwise.numeric.hashing import scramble
from leastwise.numeric.sparse import as_dense
from leastwise.summary.sums import S, Together

# Rows that are to show serial correlation are taken in runs of so many neighbours.
RUN = 4
EXCERPT_ROWS = 1_000  # at least, of a table that has them
_ROW_BITS = 36
_ONE_IN = 500  # rows, for an excerpt that grows with the table


@dataclass(frozen=True, slots=True, eq=False)
class Places:
    """Where some rows of a table are. It is the `Origin` of a block made of them."""

    numbers: Indices  # of the block, then of the row: neighbours differ by 1
    origins: Mapping[int, Origin]

    @classmethod
    def of(cls, block: Block, positions: Indices) -> "Places":
        """Those of some rows of a block."""
        if isinstance(block.origin, Places):
            return Places(block.origin.numbers[positions], block.origin.origins)
        return Places(positions + (block.index << _ROW_BITS), {block.index: block.origin})

    @classmethod
    def joined(cls, parts: "list[Places]") -> "Places":
        """One after the other."""
        origins = {index: origin for part in parts for index, origin in part.origins.items()}
        return Places(np.concatenate([part.numbers for part in parts]), origins)

    def locate(self, row: int) -> str:
        """As `Origin.locate`."""
        block, position = divmod(int(self.numbers[row]), 1 << _ROW_BITS)
        return self.origins[block].locate(position)


@dataclass(frozen=True, slots=True, eq=False)
class Excerpt:
    """Rows as they were read, usable or not, in file order."""

    blocks: tuple[Block, ...] = ()

    @classmethod
    def of(cls, block: Block, chosen: Indices) -> Self:
        """Copies of some rows of a block."""
        matrix = None if block.matrix is None else as_dense(block.matrix[chosen])
        labels = {name: _taken(found, chosen) for name, found in block.labels.items()}
        taken = _block(block, Places.of(block, chosen), matrix, lambda n: block.numbers[n][chosen])
        return cls((replace(taken, labels=labels),))

    def merge(self, other: Self) -> Self:
        return type(self)(self.blocks + other.blocks) if other.blocks else self

    def block(self) -> Block:
        """All the rows as one block. There must be some."""
        blocks, first = self.blocks, self.blocks[0]
        if len(blocks) == 1:
            return first
        places = Places.joined([Places.of(block, np.arange(block.n_rows)) for block in blocks])
        matrices = [block.matrix for block in blocks if block.matrix is not None]
        matrix = np.concatenate(matrices) if matrices else None
        whole = _block(first, places, matrix, lambda n: np.hstack([b.numbers[n] for b in blocks]))
        return replace(whole, labels=joined_labels(blocks))

    def usable(self, row_filter: RowFilter) -> Rows:
        """Its rows that a fit uses. There must be some blocks."""
        return row_filter.usable(row_filter.all_rows(self.block()))[0]


def with_excerpt(
    fewest: float, most: float, step: Callable[[Rows], S], rows: Rows
) -> Together[S, Excerpt]:
    """What `step` gives and, with a block's first chunk, about so many rows of that block."""
    if Excerpt in rows.memo:
        return Together(step(rows), Excerpt())
    rows.memo[Excerpt] = True
    block = rows.block
    wanted = max(fewest, min(block.n_rows / _ONE_IN, most))
    chosen = spread_runs(block.n_rows, wanted, block.index)
    return Together(step(rows), Excerpt.of(block, chosen) if len(chosen) else Excerpt())


def spread_runs(n_rows: int, wanted: float, seed: int, run: int = RUN) -> Indices:
    """About `wanted` positions among so many rows: a random run from each equal stretch."""
    if wanted + run >= n_rows:
        return np.arange(n_rows)
    chances = scramble(np.arange(int(wanted / run) + 2, dtype=np.uint64), seed) / 2.0**64
    count = int(wanted / run + chances[-1])
    runs = ((np.arange(count) + chances[:count]) * (n_rows / run / max(count, 1))).astype(np.intp)
    # Two stretches may share a run.
    positions = (runs[np.diff(runs, prepend=-1) > 0, None] * run + np.arange(run)).ravel()
    return positions[positions < n_rows]


def _block(
    like: Block, places: Places, matrix: Matrix | None, column: Callable[[str], Vector]
) -> Block:
    """With the numeric columns of another: those of the matrix, and then what `column` gives."""
    names = list(like.numbers)
    numbers = {} if matrix is None else dict(zip(names, matrix.T, strict=False))
    numbers |= {name: column(name) for name in names[len(numbers) :]}
    return Block(like.index, len(places.numbers), places, numbers, matrix=matrix)


def _taken(labels: Labels, chosen: Indices) -> Labels:
    """With only the levels that those rows hold, since a block may have a level for each row."""
    used, codes = np.unique(np.append(labels.codes[chosen], -1), return_inverse=True)
    levels = tuple(labels.levels[code] for code in used[1:].tolist())
    return Labels((codes[:-1] - 1).astype(np.int32), levels)
