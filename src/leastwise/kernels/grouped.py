"""Sums by group. Their size follows the groups that occur, not the rows."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from leastwise.kernels.dense import Panels
from leastwise.numeric import Indices
from leastwise.numeric.sparse import is_sparse, stack

# With a row for at least this share of the groups, it is cheaper to list all than those that occur.
_WELL_COVERED = 1 / 16


@dataclass(frozen=True, slots=True, eq=False)
class GroupSums:
    """sums[i] is the total of the values in groups[i]. The groups are in order."""

    groups: Indices
    sums: Any  # an array, or sparse rows
    n_groups: int | None = None
    is_deferred: bool = False  # then the groups are the rows' own, until it is `settled`

    @classmethod
    def of(cls, groups: Indices, values: Any, n_groups: int | None = None) -> Self:
        """From each row's group, and values whose first axis is the row.

        Given that the groups are below `n_groups`, some that do not occur may be listed too.
        """
        if n_groups is not None and len(groups) >= _WELL_COVERED * n_groups:
            listed = np.arange(n_groups)
        else:
            listed, groups = np.unique(groups, return_inverse=True)
        return cls(listed, sum_by(groups, values, len(listed)), n_groups)

    @classmethod
    def deferred(cls, groups: Indices, values: Any, n_groups: int) -> Self:
        """As `of`, but a table that would be longer than the rows waits for more of them."""
        waits = _WELL_COVERED * n_groups <= len(groups) < n_groups
        return cls(groups, values, n_groups, True) if waits else cls.of(groups, values, n_groups)

    def settled(self) -> Self:
        """With each group listed once, in order."""
        return self.of(self.groups, self.sums, self.n_groups) if self.is_deferred else self

    def merge(self, other: Self) -> Self:
        if self.is_deferred or other.is_deferred:
            assert self.n_groups is not None
            if self.n_groups in (len(self.groups), len(other.groups)):
                return self.settled().merge(other.settled())
            groups = np.concatenate([self.groups, other.groups])
            return self.deferred(groups, stack([self.sums, other.sums]), self.n_groups)
        are_whole = len(self.groups) == len(other.groups) == self.n_groups
        if are_whole or np.array_equal(self.groups, other.groups):
            return type(self)(self.groups, self.sums + other.sums, self.n_groups)
        groups = np.concatenate([self.groups, other.groups])
        return self.of(groups, stack([self.sums, other.sums]), self.n_groups)

    def dense(self) -> Any:
        """The sums of all `n_groups` groups, as an array."""
        assert self.n_groups is not None
        sums = np.zeros((self.n_groups, *self.sums.shape[1:]))
        sums[self.groups] = self.sums
        return sums


def sum_by(groups: Indices, values: Any, n_groups: int) -> Any:
    """The totals of the rows of `values` in each of the groups 0, 1, ..."""
    if isinstance(values, Panels):
        return values.level_sums(groups, n_groups)
    if is_sparse(values):
        from scipy.sparse import csr_array

        size = len(groups)
        return csr_array((np.ones(size), (groups, np.arange(size))), (n_groups, size)) @ values
    columns = values.reshape(len(values), math.prod(values.shape[1:]))
    return Panels([columns]).level_sums(groups, n_groups).reshape(n_groups, *values.shape[1:])
