"""What a kind of standard error must provide, and the classical kind that the others start from."""

from abc import ABC, abstractmethod

import msgspec
import numpy as np

from leastwise.inference.departures import Departures
from leastwise.notes import Note
from leastwise.numeric import Array, Vector
from leastwise.solvers.problem import Problem
from leastwise.solvers.solution import Solution


class Uncertainty(msgspec.Struct, frozen=True, eq=False, omit_defaults=True):
    """Output k's coefficients have the covariance scales[k]² · R Rᵀ, in the solver's columns.

    R is roots[k], or the only one. A classifier's roots share their last axis, so that
    roots[j] @ roots[k].T is the covariance between two classes.
    """

    roots: Array
    scales: Array
    df: float | None  # of the t distribution; None for the normal
    lags: int | None = None  # of HAC errors
    # Where a shrunk term has very many levels, from the column `first_level` on: by output and
    # level, a root of the covariance that the level has of its own, beside R Rᵀ. It is not scaled.
    level_roots: Array | None = None
    first_level: int = 0
    # Two-way clustering can give some directions a negative variance, which R takes as 0. These
    # are roots of what that adds. The coefficients' own errors and covariance take it off again.
    surplus: Array | None = None
    departures: Departures = Departures()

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


class Covariance(ABC):
    """A kind of standard error. To add one, write a subclass and list it in this package."""

    @abstractmethod
    def estimate(
        self, problem: Problem, solution: Solution, classical: Uncertainty
    ) -> tuple[Uncertainty | None, list[Note]]:
        """The covariance of the coefficients, or None if there is none; and notes on it."""


class Classical(Covariance):
    """The inverse of the expected information, times the dispersion."""

    def estimate(
        self, problem: Problem, solution: Solution, classical: Uncertainty
    ) -> tuple[Uncertainty | None, list[Note]]:
        return classical, []


def classical_uncertainty(
    solution: Solution, dispersion: Vector | None, n_rows: int
) -> Uncertainty | None:
    """Under a penalty this is the posterior covariance, which allows for the shrinkage."""
    if solution.root is None:
        return None
    n_columns, n_predictors = solution.coef.hi.shape
    size, rank = solution.root.shape
    roots = solution.root.reshape(size // n_columns, n_columns, rank).copy()
    if dispersion is None:
        return Uncertainty(roots, np.ones(n_predictors), None)
    df = n_rows - solution.effective_df
    return Uncertainty(roots, np.sqrt(dispersion), df) if df > 0 else None
