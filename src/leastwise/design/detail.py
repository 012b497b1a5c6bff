"""What the automatic model adds to its readable terms: lookup tables, and radial bases.

Both see an input only through its position: the bin of its rank, or the number of its level.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from leastwise.design.categorical import Category
from leastwise.design.rows import Rows
from leastwise.numeric import Array, Indices, Matrix

BINS = 256  # of a number's ranks
_KERNEL_CELLS = 100_000  # worked out at a time
_LISTED_PER_ROW = 64  # cells; with no more, a list of all is quicker than a search


class Ranks(msgspec.Struct, frozen=True, eq=False, tag="ranks", tag_field="kind"):
    """A number, whose position is the count of the edges at or below it. Edges may repeat."""

    expression: str
    edges: Array


Axis = Ranks | Category


def last_position(axis: Axis) -> int:
    """The highest position on an axis. For a category it is that of any new level."""
    return len(axis.edges if isinstance(axis, Ranks) else axis.levels)


def positions_on(axes: Sequence[Axis], rows: Rows) -> Indices:
    """The position of each row, by axis and row."""
    found = np.empty((len(axes), rows.size), np.intp)
    for own, axis in zip(found, axes, strict=True):
        if isinstance(axis, Ranks):
            own[:] = np.searchsorted(axis.edges, rows.values(axis.expression), "right")
        else:
            own[:] = axis.codes(rows) % (len(axis.levels) + 1)
    return found


class Cut(NamedTuple):
    """One side of a table. A row lies in the bin (position + shift) // width, of `bins`."""

    axis: int
    width: int
    shift: int
    bins: int


def cell_numbers(cuts: Sequence[Cut], positions: Indices) -> Indices:
    """Each row's cell in a table. The first side varies fastest."""
    cells, stride = np.zeros(positions.shape[1], np.intp), 1
    for axis, width, shift, bins in cuts:
        # Looking up is several times quicker than dividing.
        cells += (np.arange(shift, bins * width) // width * stride).take(positions[axis])
        stride *= bins
    return cells


class Table(msgspec.Struct, frozen=True, eq=False):
    """An effect for each of some cells. The other cells have none."""

    cuts: tuple[Cut, ...]
    cells: Array  # their numbers, in order
    effects: Array  # by cell and linear predictor

    def places(self, positions: Indices) -> Indices:
        """Each row's place among the cells; one past the last if it is in none."""
        numbers = cell_numbers(self.cuts, positions)
        size = math.prod(cut.bins for cut in self.cuts)
        if size <= _LISTED_PER_ROW * len(numbers):
            listed = np.full(size, len(self.cells), np.int32)
            listed[self.cells.astype(np.intp)] = np.arange(len(self.cells))
            return listed.take(numbers).astype(np.intp)
        found = np.searchsorted(self.cells, numbers)
        found[self.cells.take(found, mode="clip") != numbers] = len(self.cells)
        return found

    def eta(self, positions: Indices) -> Matrix:
        """The effects, by row and linear predictor."""
        padded = np.concatenate([self.effects, np.zeros_like(self.effects[:1])])
        return padded.take(self.places(positions), axis=0)


class Radial(msgspec.Struct, frozen=True, eq=False):
    """The sum of effect · exp(-distance to its centre), among the scaled positions of some axes."""

    axes: tuple[int, ...]
    scales: Array
    centres: Array  # by centre and axis
    effects: Array  # by centre and linear predictor

    def bases(self, positions: Indices) -> Matrix:
        """Their heights, by row and centre."""
        points = positions[list(self.axes)].T * self.scales
        found = squared_distances(points, self.centres)
        np.negative(np.sqrt(found, out=found), out=found)
        return np.asarray(np.exp(found, out=found))

    def eta(self, positions: Indices) -> Matrix:
        """The effects, by row and linear predictor."""
        size = _KERNEL_CELLS // len(self.centres)
        runs = (positions[:, at : at + size] for at in range(0, positions.shape[1] or 1, size))
        return np.concatenate([self.bases(run) @ self.effects for run in runs])


def squared_distances(points: Matrix, centres: Matrix) -> Matrix:
    """By point and centre."""
    # One product gives |p|² - 2p·c + |c|².
    left = np.column_stack([points, np.square(points).sum(axis=1), np.ones(len(points))])
    right = np.column_stack([-2 * centres, np.ones(len(centres)), np.square(centres).sum(axis=1)])
    found = left @ right.T
    return np.asarray(np.maximum(found, 0, out=found))


class Detail(msgspec.Struct, frozen=True, eq=False):
    """The linear predictors are `readable` times the terms', plus the constant and the blocks."""

    axes: tuple[Axis, ...]
    tables: tuple[Table, ...]
    radial: Radial | None
    constant: Array  # by linear predictor
    readable: float  # 1, except for classes

    @property
    def blocks(self) -> tuple[Table | Radial, ...]:
        return self.tables if self.radial is None else (*self.tables, self.radial)

    def times(self, factor: float) -> "Detail":
        """With the constant and every effect multiplied."""
        tables = tuple(Table(t.cuts, t.cells, factor * t.effects) for t in self.tables)
        radial = self.radial and msgspec.structs.replace(
            self.radial, effects=factor * self.radial.effects
        )
        return Detail(self.axes, tables, radial, factor * self.constant, self.readable)

    def added_to(self, eta: Matrix, rows: Rows) -> Matrix:
        """The whole model's linear predictors, from those of the readable terms."""
        eta, positions = self.readable * eta + self.constant, positions_on(self.axes, rows)
        for block in self.blocks:
            eta += block.eta(positions)
        return eta
