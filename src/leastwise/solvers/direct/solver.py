"""Least squares, exactly: from a summary of the rows, refined by further passes if need be."""

from leastwise.notes import Note
from leastwise.numeric import Matrix
from leastwise.numeric.double import Double
from leastwise.solvers.direct.ladder import is_small
from leastwise.solvers.direct.linear import LinearFit, conditioning_notes, total_squares
from leastwise.solvers.direct.refine import Refined, refine
from leastwise.solvers.problem import Problem
from leastwise.solvers.solution import Solution, SolverReport
from leastwise.solvers.solver import Solver


class Direct(Solver):
    """The ladder from the Gram matrix to QR to refinement. It climbs only as far as it must."""

    title = "the direct solver"

    def refusal(self, problem: Problem) -> str | None:
        if not problem.family.is_least_squares:
            return least_squares_only(problem)
        return super().refusal(problem)

    def solve(self, problem: Problem, start: Matrix | None = None) -> Solution:
        rows, linear, refined = problem.rows, problem.linear, None
        if not (rows.from_gram or problem.rough) and (
            is_small(rows.dataset, rows.design) or not linear.is_accurate(from_gram=False)
        ):
            refined = refine(rows.dataset, rows.encoder, linear)
        name = "pinv" if problem.settings.solver == "pinv" else "direct"
        return linear_solution(linear, refined, SolverReport(name, rows.dataset.passes))


def least_squares_only(problem: Problem) -> str:
    """The refusal of a solver that was asked for by name, for another family."""
    return f"--solver {problem.settings.solver} is for least squares.\nLeave it out, or use lbfgs."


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
