"""Least squares, exactly: from a summary of the rows, refined by further passes if need be."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from leastwise.design.encode import Encoder
from leastwise.design.rows import Rows
from leastwise.kernels.dense import residual_products
from leastwise.notes import Note
from leastwise.numeric import EPSILON, Matrix
from leastwise.numeric.double import Double
from leastwise.solvers.direct.ladder import is_small
from leastwise.solvers.direct.linear import LinearFit, conditioning_notes
from leastwise.solvers.direct.within import Within
from leastwise.solvers.problem import Problem, Solver, TrainingRows
from leastwise.solvers.solution import Solution, SolverReport
from leastwise.summary.dataset import chunk_rows
from leastwise.summary.sums import Sums

_MOST_REFINEMENTS = 10
_INACCURATE = Note(
    "inaccurate",
    "The columns are so nearly dependent that the coefficients may have few correct digits. Use "
    "fewer terms, or --ridge.",
)


class Direct(Solver):
    """The ladder from the Gram matrix to QR to refinement. It climbs only as far as it must."""

    def solve(self, problem: Problem, start: Matrix | None = None) -> Solution:
        plain = problem.plain_part(())[1] if problem.design.absorbed else problem
        rows, linear, is_rough = problem.rows, plain.linear, problem.for_validation
        if (within := plain.within) is not None:
            report = SolverReport("absorb", rows.dataset.passes)
            return absorbed_solution(within, linear, report, islands=not is_rough)
        name = "pinv" if problem.method == "pinv" else "direct"
        solution = linear_solution(linear, SolverReport(name, rows.dataset.passes))
        if rows.from_gram or is_rough:
            return solution
        if is_small(rows.dataset, rows.design) or not linear.is_accurate(from_gram=False):
            return _refined(solution, rows, linear)
        return solution


def linear_solution(linear: LinearFit, report: SolverReport) -> Solution:
    """The solution that a linear fit amounts to."""
    design, parts = linear.design, linear.decomposition
    return Solution(
        coef=Double.of(linear.coef),
        root=parts.root,
        deviance=linear.squared_error,
        rank=parts.rank,
        effective_df=linear.effective_df,
        dependence=parts.dependence,
        report=report,
        notes=tuple(conditioning_notes(linear)),
        null_deviance=np.square(linear.summary.r[design.intercept :, design.y]).sum(axis=0),
        summary=linear.summary,
    )


def absorbed_solution(
    within: Within, linear: LinearFit, report: SolverReport, *, islands: bool = True
) -> Solution:
    """The solution that a fit of the projected columns amounts to. See `Within.dependence`."""
    design, n_effects = linear.design, within.levels.rank - 1
    solution = linear_solution(linear, report)
    return replace(
        solution,
        coef=Double.of(within.with_effects(linear.coef, within.effects[:, design.y])),
        root=within.with_effects(linear.decomposition.root[:, 1:]),
        rank=solution.rank + n_effects,
        effective_df=solution.effective_df + n_effects,
        dependence=within.dependence(linear, islands=islands),
        notes=(*solution.notes, *within.notes(linear)),
        null_deviance=within.total_squares,
        within_deviance=solution.null_deviance,
        summary=None,
    )


def _refined(solution: Solution, rows: TrainingRows, linear: LinearFit) -> Solution:
    """By iterative refinement, with residuals in double-double: what the inputs determine."""
    coef, parts, penalty, size = solution.coef, linear.decomposition, linear.penalty, linear.size
    chunk = min(chunk_rows(2 * linear.design.width), 4_096)  # longer sums lose digits
    previous, condition = math.inf, parts.condition
    for _ in range(_MOST_REFINEMENTS):
        step = partial(_residual_products, rows.encoder, coef)
        descent, squared_error = rows.dataset.reduce(step, chunk, "Refining").parts
        if penalty:
            root = penalty.exact_root()
            descent += residual_products(root, coef, np.full(len(root.hi), penalty.strength))[0]
        rotated = parts.root.T @ descent.hi
        coef += parts.root @ rotated
        if not penalty:
            squared_error = squared_error - np.square(rotated).sum(axis=0)
        # A step shrinks the error in the fitted values by about condition · epsilon, and the
        # coefficients feel what is left `condition` times more.
        moved = float((np.linalg.norm(rotated, axis=0) / np.where(size > 0, size, 1)).max())
        if moved * condition**2 * EPSILON < 1e-20 or moved > previous / 2:
            break
        previous = moved
    # What is left of an exact fit is rounding in the last of the 30 digits.
    deviance = np.where(squared_error < np.square(1e-21 * size), 0, squared_error)
    report = SolverReport(solution.report.name, rows.dataset.passes)
    solution = replace(solution, coef=coef, deviance=deviance, report=report)
    is_accurate = moved * min(condition * EPSILON, 1) * condition < 1e-9
    return solution if is_accurate else solution.noting(_INACCURATE)


def _residual_products(encoder: Encoder, coef: Double, rows: Rows) -> Sums:
    return Sums(residual_products(encoder.exact_matrix(rows), coef, rows.weights))
