"""Blocks and parts that are made from others."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from leastwise.data.block import Block, Labels, Origin
from leastwise.numeric import Indices
from leastwise.runners.runner import Loadable


@dataclass(frozen=True, slots=True, eq=False)
class ChangedPart:
    """A part whose block goes through a function, each time that it is loaded."""

    part: Loadable[Block]
    change: Callable[[Block], Block]

    def load(self) -> Block:
        return self.change(self.part.load())


def loaded(part: Loadable[Block]) -> Block:
    """As a function, for a runner."""
    return part.load()


def joined(blocks: Sequence[Block]) -> Block:
    """One block with the rows of all, which still know their lines."""
    starts = np.cumsum([0, *(block.n_rows for block in blocks)])
    numbers = {n: np.concatenate([block.numbers[n] for block in blocks]) for n in blocks[0].numbers}
    origin = _Joined([block.origin for block in blocks], starts[:-1])
    return Block(0, int(starts[-1]), origin, numbers, joined_labels(blocks))


def joined_labels(blocks: Sequence[Block]) -> dict[str, Labels]:
    """Each column of labels, with the rows of all the blocks."""
    found = {}
    for name in blocks[0].labels:
        positions: dict[str, int] = {}
        codes = []
        for part in (block.labels[name] for block in blocks):
            own = [positions.setdefault(level, len(positions)) for level in part.levels]
            codes.append(np.array([*own, -1], np.int32)[part.codes])
        found[name] = Labels(np.concatenate(codes), tuple(positions))
    return found


@dataclass(frozen=True, slots=True, eq=False)
class _Joined:
    """The origin of rows that came from several blocks."""

    origins: Sequence[Origin]
    starts: Indices

    def locate(self, row: int) -> str:
        index = int(np.searchsorted(self.starts, row, side="right")) - 1
        return self.origins[index].locate(row - int(self.starts[index]))
