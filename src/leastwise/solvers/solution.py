"""What every solver returns."""

from dataclasses import dataclass

import msgspec

from leastwise.families.family import Family
from leastwise.notes import Note
from leastwise.numeric import Matrix, Vector
from leastwise.numeric.double import Double
from leastwise.solvers.rank import Dependence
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
