"""What every solver returns."""

from collections.abc import Mapping
from dataclasses import dataclass

import msgspec

from leastwise.design.terms import Term
from leastwise.families.family import Family
from leastwise.notes import Note
from leastwise.numeric import Matrix, Vector
from leastwise.numeric.double import Double
from leastwise.solvers.direct.rank import Dependence
from leastwise.summary.qr import QRSummary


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


@dataclass(frozen=True, slots=True, eq=False)
class Shrinkage:
    """What a solution with smooth or shrunk terms has besides."""

    terms: tuple[Smoothing, ...]
    # By term: its penalty's root times the solution's.
    penalty_roots: Mapping[Term, Matrix]
    # Where a term has very many levels: the column of the first, and for each level a root of the
    # covariance of its own, which the solution's root leaves out.
    first_level: int
    level_roots: Matrix | None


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
