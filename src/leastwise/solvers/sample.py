"""Seeded samples of bounded size, in which the rows that matter most are sure to be."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from leastwise.design.sandwich import row_variances
from leastwise.numeric import Indices, Matrix, Vector
from leastwise.summary.batches import Batch, Batches


@dataclass(frozen=True, slots=True, eq=False)
class Drawn:
    """Up to `most` rows: those of the highest priority. All that were left out have `bar` or less.

    This is priority sampling (Duffield, Lund and Thorup), which needs no total in advance.
    """

    x: Matrix
    values: Matrix  # whatever else is kept of each row
    priorities: Vector
    most: int
    bar: float = 1.0

    @classmethod
    def of(cls, x: Matrix, values: list[Vector], priorities: Vector, most: int) -> Self:
        """Those of some rows whose priority is above 1."""
        return cls(x, np.column_stack(values), priorities, most)._trimmed()

    def merge(self, other: Self) -> Self:
        pairs = (self.x, other.x), (self.values, other.values), (self.priorities, other.priorities)
        x, values, priorities = map(np.concatenate, pairs)
        return type(self)(x, values, priorities, self.most, max(self.bar, other.bar))._trimmed()

    def _trimmed(self) -> Self:
        bar, surplus = self.bar, len(self.priorities) - self.most
        if surplus > 0:
            bar = max(bar, float(np.partition(self.priorities, surplus - 1)[surplus - 1]))
        kept = self.priorities > bar
        if kept.all():
            return self
        return type(self)(self.x[kept], self.values[kept], self.priorities[kept], self.most, bar)


@dataclass(frozen=True, slots=True, eq=False)
class WeightedSample:
    """Some rows, each of which stands for `counts` rows of the table."""

    x: Matrix
    target: Vector  # the response less its offset
    weights: Vector
    counts: Vector

    @classmethod
    def of(cls, batches: Batches, root: Matrix, floor: float, per_column: float, most: int) -> Self:
        """Each row with the chance `per_column` times its leverage, but at least `floor`.

        So a level has about `per_column` rows or more, however rare it is.
        """
        drawn = batches.reduce(partial(_by_leverage, root, floor, per_column, most), "Drawing")
        target, weights, chances = drawn.values.T
        return cls(drawn.x, target, weights, np.maximum(drawn.bar / chances, 1))


def uniforms(batch: Batch, seed: int) -> Vector:
    """A number in (0, 1] for each row: the same in every pass, whoever makes it."""
    return 1 - np.random.default_rng([seed, *batch.place]).random(len(batch.y))


def few_rows(batch: Batch, rows: Indices) -> Matrix:
    """Those of X, at a cost that follows their number whatever the layout."""
    return replace(batch.x, body=batch.x.body[rows]).dense()


def _by_leverage(root: Matrix, floor: float, per_column: float, most: int, batch: Batch) -> Drawn:
    weights = batch.weights_or_ones
    leverages = weights * (row_variances(batch.x, root) if floor < 1 else 0)
    chances = np.maximum(per_column * leverages, floor)
    priorities = chances / uniforms(batch, 0)
    rows = np.flatnonzero(priorities > 1)
    values = [batch.target[rows, 0], weights[rows], chances[rows]]
    return Drawn.of(few_rows(batch, rows), values, priorities[rows], most)
