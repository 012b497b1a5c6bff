"""Leave-one-out in closed form: a row's held-out error is its residual over 1 - its leverage."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from leastwise.design.encode import Encoder
from leastwise.design.rows import Rows
from leastwise.formula.terms import Formula
from leastwise.numeric import Indices, Vector
from leastwise.selection.plan import Plan, Split
from leastwise.selection.scoring.scorer import Scorer
from leastwise.selection.scoring.scores import CandidateScore
from leastwise.selection.scoring.union import UnionDesign
from leastwise.settings import Strength
from leastwise.solvers.direct.ridge_path import RidgePath
from leastwise.solvers.solution import Solution
from leastwise.summary.dataset import chunk_rows
from leastwise.summary.sums import Sums


@dataclass(frozen=True, slots=True, eq=False)
class _Entry:
    columns: Indices
    path: RidgePath


def everything(plan: Plan) -> Split:
    return Split(tuple(range(plan.n_folds)), ())


def leave_one_out(
    plan: Plan,
    union: UnionDesign,
    scorer: Scorer,
    formulas: Sequence[Formula],
    strengths: Sequence[Strength],
) -> dict[Formula, list[CandidateScore]]:
    """One pass for all. The penalty's scaling is that of all the rows."""
    whole, entries = [everything(plan)], []
    for formula in formulas:
        scorer.losses(formula, strengths, whole)  # takes more care if the formula needs it
        if paths := scorer.ridge_paths(formula, strengths, whole):
            each = [paths]
        else:
            each = [_as_path(next(scorer.path(formula, [s], whole, 0))) for s in strengths]
        entries += [_Entry(union.positions(formula), path) for path in each]
    step = partial(_errors, Encoder(union.design), entries, union.output_weights[0])
    size = chunk_rows(union.design.width + 4 * len(strengths))
    dataset = plan.rows(plan.cells(range(plan.n_folds)))
    sums, weight, count = dataset.reduce(step, size, "Leaving one out").parts
    train, loss, squares = sums / weight
    error = np.sqrt(np.maximum(squares * count / weight - loss**2, 0) / max(count - 1, 1))
    df = np.concatenate([entry.path.effective_df[0] for entry in entries])
    table = np.array([train, loss, error, df]).T.reshape(len(formulas), len(strengths), 4).tolist()
    return {
        formula: [
            CandidateScore(formula, s, a, b, c, d, np.empty(0))
            for s, (a, b, c, d) in zip(strengths, rows, strict=True)
        ]
        for formula, rows in zip(formulas, table, strict=True)
    }


def _as_path(solution: Solution) -> RidgePath:
    assert solution.root is not None
    inverses, df = np.ones((1, 1, solution.rank)), np.full((1, 1), solution.effective_df)
    return RidgePath(solution.coef.hi[None, None], solution.root[None], inverses, df, 1.0)


def _errors(encoder: Encoder, entries: list[_Entry], output_weights: Vector, rows: Rows) -> Sums:
    matrix, sums = encoder.matrix(rows), []
    weights = rows.weights_or_ones
    for entry in entries:
        x, path = matrix[:, entry.columns], entry.path
        fitted = np.square(x @ path.coef[0] - matrix[:, encoder.design.y]) @ output_weights
        free = 1 - weights * (path.inverses[0] @ np.square(x @ path.basis[0]).T)
        # The fit passes through a row of leverage 1, and without it is undetermined.
        held = fitted / np.square(np.where(free > 1e-12, free, np.nan))
        sums.append(np.array([fitted, held, weights * held**2]) @ weights)
    return Sums((np.concatenate(sums, axis=1), float(weights.sum()), rows.size))
