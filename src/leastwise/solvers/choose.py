"""Which solver a problem gets, and the one way to run it."""

from dataclasses import replace

from leastwise import limits
from leastwise.design.matrix import FEW_COLUMNS
from leastwise.errors import FitError, OptionError
from leastwise.penalties.terms import is_penalised
from leastwise.solvers.absorb.solver import Absorb
from leastwise.solvers.descent.identified import Undetermined
from leastwise.solvers.descent.narrow import NarrowDescent
from leastwise.solvers.descent.wide import Wide
from leastwise.solvers.direct.solver import Direct
from leastwise.solvers.effort import is_wide, n_coefficients
from leastwise.solvers.lasso.solver import Lasso, WideLasso
from leastwise.solvers.mm.solver import MM
from leastwise.solvers.newton.solver import Newton
from leastwise.solvers.problem import Problem
from leastwise.solvers.quantile.solver import Simplex
from leastwise.solvers.reml.solver import Reml
from leastwise.solvers.solution import Solution
from leastwise.solvers.solver import Solver

# Those that the user need not name. The first that does not refuse a problem gets it.
EXACT: tuple[Solver, ...] = (Direct(), Newton(), Absorb(), Simplex(), MM())
# Up to this many coefficients, dependent columns are worth the wait for a direct solve.
_DIRECT_RESCUE = 4_000
_MOST_REFITS = 50


def choose_solver(problem: Problem) -> Solver:
    """The solver for a problem. If all refuse, the error is that of the one that came nearest."""
    offered = _offered(problem)
    for solver in offered:
        if solver.refusal(problem) is None:
            return solver
    nearest = max(offered, key=lambda solver: len(solver.handles & problem.demands))
    raise OptionError(nearest.refusal(problem))


def solve(solver: Solver, problem: Problem) -> Solution:
    """The solution. A family's own parameters are fitted in turn with the coefficients."""
    try:
        solution = solver.solve(problem)
    except Undetermined:
        if problem.settings.descent or n_coefficients(problem) > _DIRECT_RESCUE:
            raise
        solver = next(exact for exact in EXACT if exact.refusal(problem) is None)
        solution = solver.solve(problem)
    if solver.fits_family:
        return solution
    for _ in range(_MOST_REFITS):
        used = solution.family or problem.family
        family = used.refitted(problem.rows.at(solution.coef.hi))
        if family is used or not solution.report.converged:
            return solution
        problem = replace(problem, family=family)
        solution = solver.solve(problem, solution.coef.hi)
        solution = replace(solution, family=solution.family or family)
    raise FitError(
        f"the parameters of the {problem.family.name} family did not settle.\n"
        "Use fewer terms, or another family."
    )


def _offered(problem: Problem) -> tuple[Solver, ...]:
    settings, size = problem.settings, n_coefficients(problem)
    if settings.lasso:
        wide = settings.solver == "auto" and size > FEW_COLUMNS and is_wide(problem)
        return (WideLasso(),) if wide else (Lasso(),)
    if is_penalised(problem.design):
        return (Reml(),)
    if settings.descent:
        narrow = len(problem.design.columns) <= FEW_COLUMNS and size <= 4 * FEW_COLUMNS
        return (NarrowDescent(),) if narrow else (Wide(),)
    if settings.solver == "pinv":
        return (Direct(),)
    if settings.solver == "auto" and size > FEW_COLUMNS and _prefers_wide(problem, size):
        return (Wide(), *EXACT)
    return EXACT


def _prefers_wide(problem: Problem, size: int) -> bool:
    # Only the direct way gives robust errors, or drops the columns that too few rows leave over.
    if not problem.settings.classical_errors:
        return size > limits.DENSE_COLUMNS.most
    surplus = len(problem.design.columns) > problem.rows.n_rows
    if surplus and not problem.settings.ridge.strength and size <= _DIRECT_RESCUE:
        return False
    return is_wide(problem)
