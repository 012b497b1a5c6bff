"""Leave-one-out in closed form: a row's held-out error is its residual over 1 - its leverage."""

from collections.abc import Sequence
from functools import partial
from itertools import product

import numpy as np

from leastwise.design.encode import Encoder
from leastwise.design.rows import Rows
from leastwise.formula.terms import Formula
from leastwise.numeric import Indices, Vector
from leastwise.selection.scoring.scorer import Scorer
from leastwise.selection.scoring.scores import CandidateScore
from leastwise.settings import Strength
from leastwise.solvers.direct.ridge_path import RidgePath
from leastwise.solvers.solution import Solution
from leastwise.summary.dataset import chunk_rows
from leastwise.summary.sums import Sums


def leave_one_out(
    scorer: Scorer, formulas: Sequence[Formula], strengths: Sequence[Strength]
) -> dict[Formula, list[CandidateScore]]:
    """One pass for all. The penalty's scaling is that of all the rows."""
    plan, union = scorer.cv.plan, scorer.union
    whole, paths = [plan.everything], list[tuple[Indices, RidgePath]]()
    for formula in formulas:
        scorer.losses(formula, strengths, whole)  # takes more care if the formula needs it
        together = scorer.ridge_paths(formula, strengths, whole)
        each = (_as_path(next(scorer.path(formula, [s], whole, 0))) for s in strengths)
        paths += [(union.positions[formula], path) for path in ([together] if together else each)]
    step = partial(_errors, Encoder(union.design), paths, scorer.metric.output_weights)
    size = chunk_rows(union.design.width + 4 * len(strengths))
    sums, weight, count = plan.rows(plan.cells()).reduce(step, size, "Leaving one out").parts
    train, loss, squares = sums / weight
    error = np.sqrt(np.maximum(squares * count / weight - loss**2, 0) / max(count - 1, 1))
    df = np.concatenate([path.effective_df[0] for _, path in paths])
    table = np.array([train, loss, error, df]).T.tolist()
    found: dict[Formula, list[CandidateScore]] = {}
    for (formula, strength), row in zip(product(formulas, strengths), table, strict=True):
        found.setdefault(formula, []).append(CandidateScore(formula, strength, *row))
    return found


def _as_path(solution: Solution) -> RidgePath:
    assert solution.root is not None
    inverses, df = np.ones((1, 1, solution.rank)), np.full((1, 1), solution.effective_df)
    return RidgePath(solution.coef.hi[None, None], solution.root[None], inverses, df, 1.0)


def _errors(
    encoder: Encoder, paths: list[tuple[Indices, RidgePath]], output_weights: Vector, rows: Rows
) -> Sums:
    matrix, weights, sums = encoder.matrix(rows), rows.weights_or_ones, []
    for columns, path in paths:
        x = matrix[:, columns]
        fitted = np.square(x @ path.coef[0] - matrix[:, encoder.design.y]) @ output_weights
        free = 1 - weights * (path.inverses[0] @ np.square(x @ path.basis[0]).T)
        # The fit passes through a row of leverage 1, and without it is undetermined.
        held = fitted / np.square(np.where(free > 1e-12, free, np.nan))
        sums.append(np.array([fitted, held, weights * held**2]) @ weights)
    return Sums((np.concatenate(sums, axis=1), float(weights.sum()), rows.size))
