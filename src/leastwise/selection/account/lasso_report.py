"""The winner's path through the strengths of the lasso, for the table and the report."""

from collections.abc import Callable, Sequence

import numpy as np

from leastwise.inference.selection import Candidate, LassoPath
from leastwise.numeric import Indices, Matrix
from leastwise.selection.contest import Contest
from leastwise.selection.scoring.scores import CandidateScore
from leastwise.solvers.core.solver import deviations

_MOST_STRENGTHS, _MOST_TERMS = 200, 30


def lasso_path(
    contest: Contest, estimates: Matrix, reported: Callable[[CandidateScore], Candidate]
) -> LassoPath | None:
    """None unless the winner has a lasso. `estimates` are its own, on all the rows."""
    scorer, plan, best = contest.search.scorer, contest.cv.plan, contest.best
    if not best.strength.lasso:
        return None
    scores, solver = _rivals(contest.tried, best), scorer.union.solver(best.formula)
    problem = scorer.problem(best.formula, [plan.everything], 0)
    design, first = problem.design, int(problem.design.intercept)
    n_outputs = 1 if problem.family.orders_classes else estimates.shape[1]
    scales = np.array([y.scale for y in design.output_variables[-n_outputs:]])
    units: Matrix = deviations(problem, wide=solver.is_wide)[first:, None] / scales

    # Only the coefficients that are not 0 are held, since there may be millions of the others.
    n_kept, points, entered = [], [], dict[int, None]()
    for solution in solver.path(problem, [score.strength for score in scores]):
        coef: Matrix = solution.coef.hi[first:, :n_outputs] * units
        n_kept.append(int(coef.any(axis=1).sum()))
        for cell in _largest(coef.ravel()).tolist():
            if len(entered) < _MOST_TERMS:
                entered[cell] = None
        points.append({cell: float(coef.flat[cell]) for cell in entered})

    names, labels = design.names[first:], design.output_names[-n_outputs:]
    prefixes = [f"{label}: " for label in labels] if len(labels) > 1 else [""]
    in_folds = sum(coef[first:].any(axis=1) for coef in scorer.coefficients(best, plan.splits))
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
        folds_kept={names[j]: int(np.take(in_folds, j)) for j in stayed},
    )


def _rivals(tried: Sequence[CandidateScore], best: CandidateScore) -> list[CandidateScore]:
    """The winner and those that differ from it in their lasso alone, thinned if they are many."""
    own = (score for score in tried if score.formula is best.formula and score.strength.lasso)
    alike = [score for score in own if score.strength.ridge == best.strength.ridge]
    alike.sort(key=lambda score: score.strength, reverse=True)
    stride = -(-len(alike) // _MOST_STRENGTHS)
    return alike[alike.index(best) % stride :: stride]


def _largest(values: Matrix) -> Indices:
    """The positions of the few that are furthest from 0."""
    filled = np.flatnonzero(values)
    return filled[np.argsort(-np.abs(values[filled]), kind="stable")[:_MOST_TERMS]]
