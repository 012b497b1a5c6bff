"""What every solver returns."""

from dataclasses import dataclass

import msgspec

from leastwise.notes import Note
from leastwise.numeric import Matrix, Vector
from leastwise.numeric.double import Double
from leastwise.solvers.rank import Dependence


class SolverReport(msgspec.Struct, frozen=True, omit_defaults=True):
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
    null_deviance: Vector
    rank: int
    effective_df: float  # for one output
    dependence: Dependence
    report: SolverReport
    notes: tuple[Note, ...] = ()
