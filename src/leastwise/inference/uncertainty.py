"""The covariance of a model's coefficients and what it rests on, as they are saved."""

import msgspec
import numpy as np

from leastwise.inference.departures import Departures
from leastwise.numeric import Array, Vector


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
    # Where a shrunk term has very many levels, from the column `first_level` on: by output and
    # level, a root of the covariance that the level has of its own, beside R Rᵀ. It is not scaled.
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

    def root(self, output: int) -> Array:
        root: Array = self.roots[min(output, len(self.roots) - 1)] * self.scales[output]
        return root

    def own_variances(self, output: int) -> Vector:
        """By column: what `root` leaves out."""
        variances = np.zeros(self.roots.shape[1])
        if self.level_roots is not None:
            own = np.square(self.level_roots[output]).sum(axis=1)
            variances[self.first_level : self.first_level + len(own)] = own
        return variances
