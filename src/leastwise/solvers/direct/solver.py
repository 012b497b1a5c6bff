"""Least squares, exactly: from a summary of the rows, refined by further passes if need be."""

from dataclasses import replace

import numpy as np

from leastwise.notes import Note
from leastwise.numeric import Matrix
from leastwise.numeric.double import Double
from leastwise.solvers.direct.ladder import is_small
from leastwise.solvers.direct.linear import LinearFit, conditioning_notes, total_squares
from leastwise.solvers.direct.refine import Refined, refine
from leastwise.solvers.direct.within import Within
from leastwise.solvers.problem import Problem
from leastwise.solvers.solution import Solution, SolverReport
from leastwise.solvers.solver import Solver


class Direct(Solver):
    """The ladder from the Gram matrix to QR to refinement. It climbs only as far as it must."""

    def solve(self, problem: Problem, start: Matrix | None = None) -> Solution:
        if problem.design.absorbed:
            return _with_absorbed(problem)
        rows, linear, refined = problem.rows, problem.linear, None
        if not (rows.from_gram or problem.for_validation) and (
            is_small(rows.dataset, rows.design) or not linear.is_accurate(from_gram=False)
        ):
            refined = refine(rows.dataset, rows.encoder, linear)
        name = "pinv" if problem.method == "pinv" else "direct"
        return linear_solution(linear, refined, SolverReport(name, rows.dataset.passes))


def _with_absorbed(problem: Problem) -> Solution:
    _, plain = problem.plain_part(())
    linear, within = plain.linear, plain.within
    assert within is not None
    report = SolverReport("absorb", problem.rows.dataset.passes)
    return absorbed_solution(within, linear, report, islands=not problem.for_validation)


def absorbed_solution(
    within: Within, linear: LinearFit, report: SolverReport, *, islands: bool = True
) -> Solution:
    """The solution that a fit of the projected columns amounts to. See `Within.dependence`."""
    design, n_effects = linear.design, within.levels.rank - 1
    solution = linear_solution(linear, None, report)
    return replace(
        solution,
        coef=Double.of(within.with_effects(linear.coef, within.effects[:, design.y])),
        root=within.with_effects(linear.decomposition.root[:, 1:]),
        rank=solution.rank + n_effects,
        effective_df=solution.effective_df + n_effects,
        dependence=within.dependence(linear, islands=islands),
        notes=(*solution.notes, *within.notes(linear)),
        null_deviance=within.total_squares,
        within_deviance=np.square(linear.summary.r[1:, design.y]).sum(axis=0),
        summary=None,
    )


def linear_solution(linear: LinearFit, refined: Refined | None, report: SolverReport) -> Solution:
    """The solution that a linear fit amounts to."""
    parts, notes = linear.decomposition, conditioning_notes(linear)
    if refined is not None and not refined.converged:
        message = (
            "The columns are so nearly dependent that the coefficients may have few correct "
            "digits. Use fewer terms, or --ridge."
        )
        notes.append(Note("inaccurate", message))
    return Solution(
        coef=Double.of(linear.coef) if refined is None else refined.coef,
        root=parts.root,
        deviance=linear.squared_error if refined is None else refined.squared_error,
        rank=parts.rank,
        effective_df=linear.effective_df,
        dependence=parts.dependence,
        report=report,
        notes=tuple(notes),
        null_deviance=total_squares(linear.design, linear.summary),
        summary=linear.summary,
    )
