"""The winner's path through the strengths of the lasso, for the table and the report."""

from collections.abc import Callable, Sequence

import numpy as np

from leastwise.inference.lasso_path import LassoPath
from leastwise.inference.selection import Candidate
from leastwise.numeric import Indices, Matrix
from leastwise.selection.scoring.leave_one_out import everything
from leastwise.selection.scoring.scores import CandidateScore
from leastwise.selection.search import Search
from leastwise.solvers.core.solver import deviations

_MOST_STRENGTHS, _MOST_TERMS = 200, 30


def lasso_path(
    search: Search,
    tried: Sequence[CandidateScore],
    best: CandidateScore,
    estimates: Matrix,
    reported: Callable[[CandidateScore], Candidate],
) -> LassoPath | None:
    """None unless the winner has a lasso. `estimates` are its own, on all the rows."""
    if not best.strength.lasso:
        return None
    scorer, plan, formula = search.scorer, search.cv.plan, best.formula
    scores = _rivals(tried, best)
    problem, solver = scorer.problem(formula, [everything(plan)], 0), scorer.solver(formula)
    design, first = problem.design, int(problem.design.intercept)
    outputs = design.output_variables[
        -(1 if problem.family.orders_classes else estimates.shape[1]) :
    ]
    units: Matrix = deviations(problem, wide=solver.is_wide)[first:, None] / np.array(
        [y.scale for y in outputs]
    )

    # Only the coefficients that are not 0 are held, since there may be millions of the others.
    n_kept, points, entered = [], [], dict[int, None]()
    for solution in solver.path(problem, [score.strength for score in scores]):
        coef: Matrix = solution.coef.hi[first:, : len(outputs)] * units
        n_kept.append(int(coef.any(axis=1).sum()))
        for cell in _largest(coef.ravel()).tolist():
            if len(entered) < _MOST_TERMS:
                entered[cell] = None
        points.append({cell: float(coef.flat[cell]) for cell in entered})

    names, labels = design.names[first:], design.output_names[-len(outputs) :]
    prefixes = [f"{label}: " for label in labels] if len(labels) > 1 else [""]
    in_folds = scorer.folds_kept(formula, best.strength, plan.splits)[first:]
    stayed = np.flatnonzero((estimates[first:] * units).any(axis=1))
    candidates = [reported(score) for score in scores[: len(points)]]
    return LassoPath(
        lassos=tuple(candidate.lasso for candidate in candidates),
        cv_loss=tuple(candidate.cv_loss for candidate in candidates),
        cv_se=tuple(candidate.cv_se for candidate in candidates),
        n_kept=tuple(n_kept),
        terms=tuple(prefixes[cell % len(labels)] + names[cell // len(labels)] for cell in entered),
        coefficients=tuple(tuple(point.get(cell, 0.0) for point in points) for cell in entered),
        n_folds=len(plan.splits),
        folds_kept={names[j]: int(in_folds[j]) for j in stayed},
    )


def _rivals(tried: Sequence[CandidateScore], best: CandidateScore) -> list[CandidateScore]:
    """The winner and those that differ from it in their lasso alone, thinned if they are many."""
    alike = [
        score
        for score in tried
        if score.formula is best.formula
        and score.strength.ridge == best.strength.ridge
        and score.strength.lasso
    ]
    alike.sort(key=lambda score: score.strength, reverse=True)
    stride = -(-len(alike) // _MOST_STRENGTHS)
    return alike[alike.index(best) % stride :: stride]


def _largest(values: Matrix) -> Indices:
    """The positions of the few that are furthest from 0."""
    filled = np.flatnonzero(values)
    return filled[np.argsort(-np.abs(values[filled]), kind="stable")[:_MOST_TERMS]]
