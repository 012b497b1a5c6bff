"""A bounded number of rows from all over a table, set aside during a pass that had other work."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from leastwise.data.block import Block, Labels, Origin
from leastwise.design.rows import Rows
from leastwise.numeric import Indices
from leastwise.summary.sums import S, Together

# Rows are taken in runs of neighbours, so that they can show serial correlation.
_RUN = 4
_ROW_BITS = 36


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
        numbers = {name: values[chosen] for name, values in block.numbers.items()}
        labels = {name: _taken(found, chosen) for name, found in block.labels.items()}
        return cls((Block(block.index, len(chosen), Places.of(block, chosen), numbers, labels),))

    def merge(self, other: Self) -> Self:
        return type(self)(self.blocks + other.blocks) if other.blocks else self

    def block(self) -> Block:
        """All the rows as one block. There must be some."""
        blocks, first = self.blocks, self.blocks[0]
        if len(blocks) == 1:
            return first
        places = Places.joined([Places.of(block, np.arange(block.n_rows)) for block in blocks])
        numbers = {n: np.concatenate([block.numbers[n] for block in blocks]) for n in first.numbers}
        labels = {n: _joined([block.labels[n] for block in blocks]) for n in first.labels}
        return Block(0, len(places.numbers), places, numbers, labels)


def with_excerpt(wanted: float, step: Callable[[Rows], S], rows: Rows) -> Together[S, Excerpt]:
    """What `step` gives and, with a block's first chunk, about `wanted` rows of that block."""
    if Excerpt in rows.memo:
        return Together(step(rows), Excerpt())
    rows.memo[Excerpt] = True
    block = rows.block
    chosen = spread_runs(block.n_rows, wanted, block.index)
    return Together(step(rows), Excerpt.of(block, chosen) if len(chosen) else Excerpt())


def spread_runs(n_rows: int, wanted: float, seed: int) -> Indices:
    """About `wanted` positions among so many rows: a random run from each equal stretch."""
    if wanted + _RUN >= n_rows:
        return np.arange(n_rows)
    chances = np.random.default_rng(seed).random(int(wanted / _RUN) + 2)
    count = int(wanted / _RUN + chances[-1])
    runs = (np.arange(count) + chances[:count]) * (n_rows / _RUN / max(count, 1))
    positions = (np.unique(runs.astype(np.intp))[:, None] * _RUN + np.arange(_RUN)).ravel()
    return positions[positions < n_rows]


def _taken(labels: Labels, chosen: Indices) -> Labels:
    """With only the levels that those rows hold, since a block may have a level for each row."""
    used, codes = np.unique(np.append(labels.codes[chosen], -1), return_inverse=True)
    levels = tuple(labels.levels[code] for code in used[1:].tolist())
    return Labels((codes[:-1] - 1).astype(np.int32), levels)


def _joined(parts: list[Labels]) -> Labels:
    numbers: dict[str, int] = {}
    codes = []
    for part in parts:
        renumbered = [numbers.setdefault(level, len(numbers)) for level in part.levels]
        codes.append(np.array([*renumbered, -1], np.int32)[part.codes])
    return Labels(np.concatenate(codes), tuple(numbers))
