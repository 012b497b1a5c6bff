"""Sums by group. Their size follows the groups that occur, not the rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from leastwise.numeric import Indices, Matrix


@dataclass(frozen=True, slots=True, eq=False)
class GroupSums:
    """sums[i] is the total of the values in groups[i]. The groups are in order."""

    groups: Indices
    sums: Matrix

    @classmethod
    def of(cls, groups: Indices, values: Matrix) -> Self:
        """From each row's group, and values whose first axis is the row."""
        order = np.argsort(groups, kind="stable")
        starts = np.flatnonzero(np.diff(groups[order], prepend=-1))
        return cls(groups[order[starts]], np.add.reduceat(values[order], starts, axis=0))

    def merge(self, other: Self) -> Self:
        groups = np.concatenate([self.groups, other.groups])
        return self.of(groups, np.concatenate([self.sums, other.sums]))
