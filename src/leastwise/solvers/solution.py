"""What every solver returns."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import msgspec
import numpy as np

from leastwise.design.design import Design
from leastwise.design.terms import Term
from leastwise.families.family import Family
from leastwise.notes import Note
from leastwise.numeric import Array, Matrix, Vector
from leastwise.numeric.double import Double
from leastwise.solvers.direct.rank import Dependence
from leastwise.summary.qr import QRSummary

LASSO_NOTE = Note(
    "no-standard-errors",
    "The lasso gives no standard errors, intervals or p-values: it chose its terms on these same "
    "rows and shrank them, so the usual ones would be wrong.",
)


class SolverReport(msgspec.Struct, frozen=True, omit_defaults=True):
    """How a solution was reached, and whether it was."""

    name: str
    # A default from a factory is always written to the JSON; a plain default is left out.
    passes: int = msgspec.field(default_factory=int)
    iterations: int = msgspec.field(default_factory=int)
    converged: bool = msgspec.field(default_factory=lambda: True)
    # The rest is for iterative solvers. The cost is (loss + penalty) / n, at the start and
    # after each step.
    cost: tuple[float, ...] = ()
    rate: float | None = None
    # For small models: the printed coefficients, output by output, after each of `path_steps`.
    path: tuple[tuple[float, ...], ...] = ()
    path_steps: tuple[int, ...] = ()


class Smoothing(msgspec.Struct, frozen=True, omit_defaults=True):
    """What REML made of a smooth or a shrunk term. `sd` is that of the levels' effects."""

    term: str
    effective_df: float
    sd: float | None = None
    # In its place, for a term with slopes: the SD of each effect, and their correlations.
    sds: tuple[float, ...] = ()
    correlation: tuple[tuple[float, ...], ...] = ()


class Satterthwaite(msgspec.Struct, frozen=True, eq=False):
    """How unsure a mixed model's covariance RRᵀ is, over the columns before its levels.

    It changes by R·M·Rᵀ with one standard error of each of some independent variance parameters.
    """

    roots: Array  # R, by joint linear predictor
    changes: Array  # M, by parameter


@dataclass(frozen=True, slots=True)
class Marginal:
    """A mixed model's likelihood at its maximum, in the solver's units."""

    deviance: float  # with the penalty of the random effects
    log_det: float  # what integrating them out takes from twice the log-likelihood
    n_parameters: float  # but for the family's own


@dataclass(frozen=True, slots=True, eq=False)
class Mixed:
    """What a mixed model has besides."""

    method: str
    marginal: Marginal | None = None
    satterthwaite: Satterthwaite | None = None
    # A and B, where the marginal likelihood's errors have the solution's root times I + ABᵀ.
    widening: tuple[Matrix, Matrix] | None = None
    restricted: tuple[Matrix, Matrix] | None = None  # the same, at the variances of REML


@dataclass(frozen=True, slots=True, eq=False)
class Shrinkage:
    """What a solution with smooth or shrunk terms has besides."""

    terms: tuple[Smoothing, ...]
    penalised: tuple[Term, ...] = ()
    # For each of those: its penalty's root times the solution's.
    penalty_root: Callable[[Term], Matrix] = lambda term: np.empty((0, 0))
    # Where a term has very many levels: its first column; and by linear predictor, level and
    # column, a root of the covariance of the level's own, which the solution's root leaves out.
    first_level: int = 0
    level_roots: Matrix | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Solution:
    """In the solver's own columns and units."""

    coef: Double  # columns by outputs, 0 for a dropped column
    # root @ root.T inverts the Hessian: of any one output for least squares, and of all of them,
    # one after the other, for other families. None where that would cost too much.
    root: Matrix | None
    # Unpenalised: each output's squared error for least squares, else the one deviance.
    deviance: Vector
    rank: int
    effective_df: float  # for one output
    dependence: Dependence
    report: SolverReport
    notes: tuple[Note, ...] = ()
    # Of the intercept alone, if the solver came by it without a pass.
    null_deviance: Vector | None = None
    # Of the absorbed effects alone.
    within_deviance: Vector | None = None
    # A summary from which the same problem can be solved again, with more rows.
    summary: QRSummary | None = None
    # The family, if its own parameters were fitted too.
    family: Family | None = None
    shrinkage: Shrinkage | None = None
    mixed: Mixed | None = None
    # By output, for a loss that is no likelihood: what the inverse Hessian must be multiplied by to
    # give a covariance. None for plain columns, which have sandwiches of their own.
    dispersion: Vector | None = None
    resistant_coef: Vector | None = None  # of a robust fit: those that its scale comes from
    # With instruments: a wider design, in which these coefficients give the same residuals, and
    # this root whitens the first stage's predictions of X. Sandwiches are made there.
    projected: tuple[Design, Matrix, Matrix] | None = None
    column_means: Vector | None = None  # of X, if the solver came by them

    def noting(self, *notes: Note) -> Self:
        """The same, with these notes too."""
        return replace(self, notes=(*self.notes, *notes))
