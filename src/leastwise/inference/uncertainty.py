"""The covariance of a model's coefficients, what it rests on and why, as they are saved."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from leastwise.numeric import Array
from leastwise.numeric.sparse import block_diagonal, placed
from leastwise.solvers.solution import Satterthwaite


class Neighbours(msgspec.Struct, frozen=True, omit_defaults=True):
    """Rows that are near on a clock have related errors."""

    clock: str  # the column
    last: float  # its highest value in training
    correlation: float  # of neighbouring residuals
    unit: str | None = None  # the category within whose levels they are related, in a panel
    across_units: bool = False  # whether the units of one period are related too


class Departures(msgspec.Struct, frozen=True, omit_defaults=True):
    """What the rows showed that classical errors do not allow for; nothing under --se classical."""

    unequal_spread: tuple[int, ...] = ()  # the outputs that have it
    overdispersion: float | None = None  # Pearson's dispersion, where the family's is 1
    neighbours: Neighbours | None = None


class Support(msgspec.Struct, frozen=True, eq=False, omit_defaults=True):
    """How many rows or clusters a sandwich rests on, direction by direction.

    Degrees of freedom are kept as reciprocals, so that 0 sets no limit.
    """

    # A root of the classical covariance, laid out as `Uncertainty.roots`, and a lower bound on
    # the degrees of freedom along each of its columns.
    axes: Array
    inverse_df: Array
    # So many axes, the first ones, rest on a single row or cluster: no residual shows their noise.
    n_unseen: int = 0
    # Satterthwaite's, by root and coefficient, up to the first shrunk or absorbed one.
    coefficient_inverse_df: Array | None = None


class Uncertainty(msgspec.Struct, frozen=True, eq=False, omit_defaults=True):
    """Output k's coefficients have the covariance scales[k]² · R Rᵀ, in the solver's columns.

    R is roots[k], or the only one. A classifier's roots share their last axis, so that
    roots[j] @ roots[k].T is the covariance between two classes.
    """

    roots: Array
    scales: Array
    df: float | None  # of the t distribution, unless `support` gives fewer; None for the normal
    lags: int | None = None  # of HAC errors
    # Where a term has very many levels, from the column `first_level` on: by output and
    # column, a root of the covariance that its level has of its own, beside R Rᵀ. It is not scaled.
    level_roots: Array | None = None
    first_level: int = 0
    # Two-way clustering can give some directions a negative variance, which R takes as 0. These
    # are roots of what that adds. All but the intervals of predictions take it off again.
    surplus: Array | None = None
    departures: Departures = Departures()
    kind: str | None = None  # as the JSON's `se`; None where the settings say it
    support: Support | None = None
    # The code of the note that says why only the bands of curves and predictions are given.
    withheld: str | None = None
    level_size: int = 1  # the columns of each of those levels
    satterthwaite: Satterthwaite | None = None  # of a mixed model

    def root(self, output: int) -> Array:
        root: Array = self.roots[min(output, len(self.roots) - 1)] * self.scales[output]
        return root

    def own_root(self, output: int) -> Any:
        """By column, as a sparse matrix: a root of what `root` leaves out. None for nothing."""
        if self.level_roots is None:
            return None
        own = self.level_roots[output]
        blocks = own.reshape(-1, self.level_size, own.shape[1])
        return placed(block_diagonal(blocks), self.first_level, self.roots.shape[1])

    def level_root(self, output: int) -> Array:
        """As `own_root` but dense, with all the levels in the same columns: enough for one row."""
        own = np.zeros((0, 0)) if self.level_roots is None else self.level_roots[output]
        after = self.roots.shape[1] - self.first_level - len(own)
        return np.pad(own, ((self.first_level, after), (0, 0)))


def of_outputs(roots: Array, outputs: Sequence[int]) -> Array:
    """The roots of these outputs, one below the other. A single root is that of them all."""
    return np.vstack([roots[min(k, len(roots) - 1)] for k in outputs])


def less_surplus(errors: Array, surplus: Array) -> Array:
    """Errors with the variance of a `surplus` taken off; NaN where that leaves none."""
    return np.sqrt(np.where(errors > surplus, (errors - surplus) * (errors + surplus), np.nan))
