"""Descent that was asked for by name, and that for models too wide for a direct solve."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from leastwise.descent_options import GradientDescent
from leastwise.errors import FitError
from leastwise.notes import Note, listing
from leastwise.numeric import Matrix, Vector
from leastwise.numeric.double import Double
from leastwise.solvers.core.solver import Newton
from leastwise.solvers.core.stages import MOST_REFITS, unsettled
from leastwise.solvers.descent import stopping
from leastwise.solvers.descent.cost import Cost, NarrowCost, Point
from leastwise.solvers.descent.dual import solve_dual, steps_before_dual
from leastwise.solvers.descent.run import Descent
from leastwise.solvers.direct.rank import Dependence
from leastwise.solvers.direct.solver import Direct
from leastwise.solvers.problem import Problem, Solver
from leastwise.solvers.solution import Solution, SolverReport

_NAMES = {"cg": "conjugate gradients (cg)", "lbfgs": "L-BFGS (lbfgs)", "dual": "the dual solve"}
_TOO_WEAK = 1e-8
# Of the coefficients. The losses get two digits more, far beyond their standard errors.
_ROUGH = 1e-3


class NarrowDescent(Solver):
    """Runs until it is near the exact solution, whose errors, aliasing and checks it keeps."""

    def solve(self, problem: Problem, start: Matrix | None = None) -> Solution:
        assert problem.descent is not None
        exact = (Direct() if problem.family.is_least_squares else Newton()).solve(problem, start)
        cost = NarrowCost(replace(problem, family=exact.family or problem.family))
        arrived = stopping.NearMinimum(cost, exact.coef.hi, problem.descent.tolerance)
        descent = Descent(cost, problem.descent, arrived)
        solution = replace(exact, coef=Double.of(descent.point.coef), report=descent.report())
        if not descent.converged:
            solution = replace(solution, root=None, deviance=_deviance(cost, descent.point))
        return solution.noting(*descent.notes(arrived.error(descent.point)))


class Wide(Solver):
    """Descent on products with X, or for ridge with few rows the dual solve."""

    def solve(self, problem: Problem, start: Matrix | None = None) -> Solution:
        """A family's own parameters are fitted in turn with the coefficients."""
        for _ in range(MOST_REFITS):
            solution = _wide_solution(problem, start)
            if problem.for_validation or not solution.report.converged:
                return solution
            family = problem.family.refitted(problem.rows.at(solution.coef.hi))
            if family is problem.family:
                return solution
            problem, start = replace(problem, family=family), solution.coef.hi
        raise unsettled(problem.family)


def _wide_solution(problem: Problem, start: Matrix | None) -> Solution:
    cost, size = Cost(problem), len(problem.design.columns)
    constant = np.flatnonzero(cost.balanced.sizes == 0)
    rank = size - len(constant)
    if not cost.penalty:
        _refuse_unpenalised(problem, rank)
    descent, dual_df = _descend(cost, start)
    # Any of the fits that are equally good will do for a held-out squared error.
    if (
        dual_df is None
        and _may_be_flat(cost)
        and not (problem.for_validation and cost.is_quadratic)
    ):
        stopping.refuse_undetermined(cost, descent.point.coef)
    deviance = _deviance(cost, descent.point)
    report, effective_df = descent.report(), math.nan if cost.penalty else rank
    if dual_df is not None and not descent.steps:
        report, effective_df = SolverReport("dual", report.passes), dual_df
    elif problem.for_validation:
        # As if no columns were correlated: good only for ranking.
        effective_df = float(rank - cost.penalty_shares.sum())
    notes = [*descent.notes(), *_width_notes(problem, report, effective_df)]
    if names := tuple(problem.design.names[j] for j in constant):
        message = f"Dropped the columns that never vary in the rows used: {listing(names)}."
        notes.append(Note("aliased", message, names))
    total = cost.moments.total_squares(problem.design.intercept)
    return Solution(
        coef=Double.of(descent.point.coef),
        root=None,
        deviance=deviance,
        rank=rank,
        effective_df=effective_df,
        dependence=replace(Dependence.none(size), aliased=constant),
        report=report,
        notes=tuple(notes),
        null_deviance=total if cost.is_quadratic else None,
        family=problem.family,
    )


def _descend(cost: Cost, start: Matrix | None) -> tuple[Descent, float | None]:
    """The run, and the degrees of freedom if it started from the dual solve."""
    problem, dual_df = cost.problem, None
    method, tol = "cg" if cost.is_quadratic else "lbfgs", _ROUGH if problem.for_validation else None
    asked = problem.descent or GradientDescent(method, tol=tol)
    bounded = bool(cost.penalty) and cost.penalty.slopes.ndim == 1 and not _free_slopes(cost)
    arrived = partial(stopping.SmallGradient, tolerance=asked.tolerance, bounded=bounded)
    is_primal = problem.descent or problem.ridge.penalize_intercept or problem.for_validation
    may_be_dual = bounded and cost.is_quadratic and not is_primal
    if may_be_dual and (steps := steps_before_dual(problem)) is not None:
        cost = replace(cost, in_row_span=True)
        if steps and not _may_be_flat(cost):
            descent = Descent(cost, GradientDescent("cg", max_iter=steps), arrived(cost))
            if descent.converged:
                return descent, None
        start, dual_df = solve_dual(cost) or (start, None)
    # This checks the dual's answer too, and mends what rounding may have cost it.
    return Descent(cost, asked, arrived(cost), start), dual_df


def _refuse_unpenalised(problem: Problem, rank: int) -> None:
    size, n_rows = len(problem.design.columns), problem.rows.n_rows
    if rank > n_rows:
        raise FitError(
            f"the model has {size:,} columns but only {n_rows:,} rows, so countless coefficients "
            "fit equally well.\nAdd --ridge 1, or let select choose the penalty."
        )
    if problem.family.separated:
        stopping.refuse_lopsided(problem.rows.wide_batches, problem.family)


def _deviance(cost: Cost, point: Point) -> Vector:
    if not cost.is_quadratic or cost.problem.n_predictors == 1:
        return np.array([2 * point.loss])
    return cost.batches.total(point.coef, _squared_errors)


def _squared_errors(eta: Matrix, y: Matrix, weights: Vector) -> Vector:
    return weights @ np.square(y - eta)


def _may_be_flat(cost: Cost) -> bool:
    """Whether some slopes could trade against each other with no gradient to show for it."""
    return _free_slopes(cost, _TOO_WEAK) > int(cost.penalty_diagonal.any())


def _free_slopes(cost: Cost, share: float = 0) -> int:
    """How many owe at most this share of their curvature to the penalty."""
    free = (cost.penalty_shares <= share) & (cost.balanced.sizes > 0)
    return int(free[int(cost.design.intercept) :].sum())


def _width_notes(problem: Problem, report: SolverReport, effective_df: float) -> Iterator[Note]:
    size, n_rows = len(problem.design.columns), problem.rows.n_rows
    if problem.descent is None:
        message = (
            f"With {size:,} columns and {n_rows:,} rows, {_NAMES[report.name]} was chosen as "
            "cheaper than a direct solve."
        )
        yield Note("solver-chosen", message)
    lost = "Standard errors and intervals"
    if math.isnan(effective_df):
        lost = "Standard errors, intervals and the statistics that need degrees of freedom"
    message = (
        f"{lost} are left out: they need a matrix of {size:,} by {size:,}. "
        "--solver direct gives them, for up to 10,000 coefficients."
    )
    yield Note("no-standard-errors", message)
