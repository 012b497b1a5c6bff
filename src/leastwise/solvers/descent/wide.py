"""Models too wide for a direct solve: nothing here is columns by columns."""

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
from leastwise.penalties.quadratic import QuadraticPenalty
from leastwise.penalties.ridge import standardised_diagonal
from leastwise.solvers.core.stages import MOST_REFITS, unsettled
from leastwise.solvers.descent.cost import Cost, step_curvature
from leastwise.solvers.descent.dual import solve_dual
from leastwise.solvers.descent.identified import refuse_lopsided, refuse_undetermined
from leastwise.solvers.descent.objective import Likelihood
from leastwise.solvers.descent.run import Descent
from leastwise.solvers.descent.stopping import SmallGradient
from leastwise.solvers.descent.trace import Trace
from leastwise.solvers.direct.rank import Dependence
from leastwise.solvers.effort import dual_is_cheaper, steps_before_dual
from leastwise.solvers.problem import Problem
from leastwise.solvers.solution import Solution, SolverReport
from leastwise.solvers.solver import Solver
from leastwise.summary.batches import Batch
from leastwise.summary.sums import Sums

_NAMES = {"cg": "conjugate gradients (cg)", "lbfgs": "L-BFGS (lbfgs)", "dual": "the dual solve"}
_TOO_WEAK = 1e-8
# Of the coefficients. The losses get two digits more, far beyond their standard errors.
_ROUGH = 1e-3


class Wide(Solver):
    """Descent on products with X, or for ridge with few rows the dual solve."""

    def __init__(self) -> None:
        super().__init__(is_wide=True)

    def solve(self, problem: Problem, start: Matrix | None = None) -> Solution:
        """A family's own parameters are fitted in turn with the coefficients."""
        for _ in range(MOST_REFITS):
            solution = replace(self._descend(problem, start), family=problem.family)
            if problem.for_validation or not solution.report.converged:
                return solution
            family = problem.family.refitted(problem.rows.at(solution.coef.hi))
            if family is problem.family:
                return solution
            problem, start = replace(problem, family=family), solution.coef.hi
        raise unsettled(problem.family)

    def _descend(self, problem: Problem, start: Matrix | None) -> Solution:
        cost, likelihood = _cost(problem)
        constant = np.flatnonzero(cost.balanced.sizes == 0)
        size, penalty = len(problem.design.columns), likelihood.penalty
        rank, bounded = size - len(constant), _is_bounded(cost, penalty)
        if not penalty:
            _refuse_unpenalised(problem, rank)

        method = "cg" if cost.is_quadratic else "lbfgs"
        chosen = GradientDescent(method, tol=_ROUGH if problem.for_validation else None)
        asked, trace, dual_df = problem.descent or chosen, None, None
        if bounded and _may_use_dual(problem):
            cost = replace(cost, in_row_span=True)
            trace = _few_steps(cost, likelihood, asked.tolerance)
            if trace is None and (dual := solve_dual(cost, likelihood.batches.gathered())):
                start, dual_df = dual
        descent = Descent(cost, asked, likelihood)
        # This checks the dual's answer too, and mends what rounding may have cost it.
        trace = trace or descent.run(SmallGradient(cost, asked.tolerance, bounded=bounded), start)
        # Any of the fits that are equally good will do for a held-out squared error.
        if (
            dual_df is None
            and _may_be_flat(cost)
            and not (problem.for_validation and cost.is_quadratic)
        ):
            refuse_undetermined(cost, likelihood, trace.point.coef)

        deviance, passes = _deviance(cost, likelihood, trace), problem.rows.dataset.passes
        report, effective_df = descent.report(trace, passes), math.nan if penalty else rank
        if dual_df is not None and not trace.steps:
            report, effective_df = SolverReport("dual", passes), dual_df
        elif problem.for_validation:
            # As if no columns were correlated: good only for ranking.
            effective_df = float(rank - cost.penalty_shares.sum())
        notes = [*descent.notes(trace), *_width_notes(problem, report, effective_df)]
        if len(constant):
            names = tuple(problem.design.names[j] for j in constant)
            message = f"Dropped the columns that never vary in the rows used: {listing(names)}."
            notes.append(Note("aliased", message, names))
        total = cost.moments.total_squares(problem.design.intercept)
        return Solution(
            coef=Double.of(trace.point.coef),
            root=None,
            deviance=deviance,
            rank=rank,
            effective_df=effective_df,
            dependence=replace(Dependence.none(size), aliased=constant),
            report=report,
            notes=tuple(notes),
            null_deviance=total if cost.is_quadratic else None,
        )


def _cost(problem: Problem) -> tuple[Cost, Likelihood]:
    moments = problem.rows.wide_moments
    penalty = problem.penalty(moments)
    likelihood = Likelihood(problem.rows.wide_batches, problem.family, penalty)
    diagonal = standardised_diagonal(problem.ridge, problem.design, moments)
    hessp = partial(likelihood.uniform_hessp, step_curvature(problem))
    return Cost(problem, likelihood, hessp, moments, diagonal), likelihood


def _on_slopes(problem: Problem, penalty: QuadraticPenalty) -> QuadraticPenalty:
    """Without the intercept's block, which comes first."""
    if problem.design.intercept and problem.ridge.penalize_intercept:
        return replace(penalty, blocks=penalty.blocks[1:])
    return penalty


def _refuse_unpenalised(problem: Problem, rank: int) -> None:
    size, n_rows = len(problem.design.columns), problem.rows.n_rows
    if rank > n_rows:
        raise FitError(
            f"the model has {size:,} columns but only {n_rows:,} rows, so countless coefficients "
            "fit equally well.\nAdd --ridge 1, or let select choose the penalty."
        )
    if problem.family.separated:
        refuse_lopsided(problem.rows.wide_batches, problem.family)


def _may_use_dual(problem: Problem) -> bool:
    if problem.descent or problem.ridge.penalize_intercept or problem.for_validation:
        return False
    return problem.family.is_least_squares and dual_is_cheaper(problem)


def _few_steps(cost: Cost, likelihood: Likelihood, tolerance: float) -> Trace | None:
    """Conjugate gradients, if they arrive for half the cost of the dual solve."""
    steps = steps_before_dual(cost.problem)
    if not steps or _may_be_flat(cost):
        return None
    descent = Descent(cost, GradientDescent("cg", max_iter=steps), likelihood)
    trace = descent.run(SmallGradient(cost, tolerance, bounded=True))
    return trace if trace.converged else None


def _deviance(cost: Cost, likelihood: Likelihood, trace: Trace) -> Vector:
    if not cost.is_quadratic or cost.problem.n_predictors == 1:
        return np.array([2 * trace.point.loss])
    step = partial(_squared_errors, trace.point.coef)
    by_output: Vector = likelihood.batches.reduce(step, "Scoring").parts[0]
    return by_output


def _squared_errors(coef: Matrix, batch: Batch) -> Sums:
    return Sums((batch.weighted(np.square(batch.y - batch.eta(coef))).sum(axis=0),))


def _may_be_flat(cost: Cost) -> bool:
    """Whether some slopes could trade against each other with no gradient to show for it."""
    return _free_slopes(cost, _TOO_WEAK) > int(cost.penalty_diagonal.any())


def _free_slopes(cost: Cost, share: float = 0) -> int:
    """How many owe at most this share of their curvature to the penalty."""
    free = (cost.penalty_shares <= share) & (cost.balanced.sizes > 0)
    return int(free[int(cost.design.intercept) :].sum())


def _is_bounded(cost: Cost, penalty: QuadraticPenalty) -> bool:
    """Whether the penalty is diagonal and holds every slope."""
    blocks = _on_slopes(cost.problem, penalty).blocks
    return bool(blocks) and all(b.root.ndim == 1 for b in blocks) and not _free_slopes(cost)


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
