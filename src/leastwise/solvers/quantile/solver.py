"""The solver for --quantile."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from leastwise.families.pinball import Pinball
from leastwise.notes import Note, listing
from leastwise.numeric import Matrix
from leastwise.numeric.double import Double
from leastwise.numeric.triangular import inverse_root
from leastwise.solvers.core.results import side_by_side
from leastwise.solvers.direct.linear import conditioning_notes
from leastwise.solvers.problem import Problem
from leastwise.solvers.quantile.density import Density, hessians
from leastwise.solvers.quantile.in_memory import Columns, fit_in_memory
from leastwise.solvers.quantile.lasso import PenaltyRows
from leastwise.solvers.quantile.rounds import fit_in_rounds
from leastwise.solvers.sample import WeightedSample
from leastwise.solvers.solution import LASSO_NOTE, Solution, SolverReport
from leastwise.solvers.solver import Solver
from leastwise.summary.batches import Batches

# Each step costs columns² or more, on a sample with many rows for each column.
MOST_COLUMNS = 1_000
_HELD_CELLS, _FEWEST_HELD, _HELD_PER_COLUMN = 4_000_000, 5_000, 20


class Simplex(Solver):
    """Each quantile in turn, to a vertex of its linear programme."""

    def solve(self, problem: Problem, start: Matrix | None = None) -> Solution:
        family, linear, batches = problem.family, problem.linear, problem.rows.batches
        assert isinstance(family, Pinball)
        columns = Columns(
            linear.decomposition.root, linear.penalty.hessian if linear.penalty else None
        )
        added = PenaltyRows.of(problem, linear) if problem.strength.lasso else None
        if added is not None:
            linear, batches = added.linear, added.after(batches)
            columns = replace(columns, root=linear.decomposition.root)
        parts = linear.decomposition
        if start is None:
            # How far ridge shrinks a quantile depends on the response's unit, unlike a mean.
            start = np.zeros_like(linear.coef) if linear.penalty or added else linear.coef
        pairs = zip(family.quantiles, start.T, strict=True)
        most = _rows_to_hold(problem.rows.n_rows, len(problem.design.columns))
        if problem.rows.n_rows <= 2 * most or not parts.rank:
            sample = WeightedSample.whole(batches)
            rows = sample.x, sample.target, sample.weights
            fits = [fit_in_memory(*rows, q, columns, coef) for q, coef in pairs]
        else:
            share = most / 2 / problem.rows.n_rows
            sample = WeightedSample.by_leverage(
                batches, parts.root, share, most / 2 / parts.rank, most
            )
            fits = [fit_in_rounds(batches, sample, q, columns, coef, most) for q, coef in pairs]

        # The family adds up the loss itself, with its other statistics.
        unknown = np.full(len(fits), np.nan)
        passes, pivots = problem.rows.dataset.passes, sum(fit.pivots for fit in fits)
        solution = Solution(
            coef=Double.of(np.column_stack([fit.coef for fit in fits])),
            root=None,
            deviance=unknown,
            rank=parts.rank,
            effective_df=sum(f.n_exact for f in fits) / len(fits) if linear.penalty else parts.rank,
            dependence=parts.dependence,
            report=SolverReport("simplex", passes, pivots),
            notes=tuple(conditioning_notes(linear)),
            null_deviance=unknown,
        )
        if added is not None:
            coef = added.with_zeros(solution.coef.hi)
            kept = np.count_nonzero(coef, axis=0).mean()
            return replace(
                solution,
                coef=Double.of(coef),
                rank=int(coef.any(axis=1).sum()),
                effective_df=float(kept + solution.effective_df - parts.rank),
                notes=(LASSO_NOTE,),
            )
        if problem.for_validation:
            return solution
        return _with_curvature(solution, problem, family, batches, sample, columns)


def _rows_to_hold(n_rows: int, n_columns: int) -> int:
    """Enough that a few rounds do, within a bound that the table's length cannot move."""
    enough = max(3 * math.isqrt(n_rows * n_columns), 5 * _HELD_PER_COLUMN * n_columns, _FEWEST_HELD)
    return min(enough, max(_HELD_CELLS // max(n_columns, 40), _HELD_PER_COLUMN * n_columns))


def _with_curvature(
    solution: Solution,
    problem: Problem,
    family: Pinball,
    batches: Batches,
    sample: WeightedSample,
    columns: Columns,
) -> Solution:
    """With the root of the inverse Hessian: a block on the diagonal for each quantile."""
    root, n_rows, count = columns.root, problem.rows.n_rows, len(family.quantiles)
    each = zip(solution.coef.hi.T, family.quantiles, strict=True)
    densities = [d for coef, q in each if (d := Density.of(sample, root, coef, q, n_rows))]
    if len(densities) < count:
        message = (
            "The fit passes through every row, or all but one, so it has no standard errors. "
            "If there are few rows, use fewer terms."
        )
        size = float(np.abs(sample.target).max()) or 1.0
        notes = (*solution.notes, Note("exact-fit", message))
        return replace(solution, notes=notes, family=replace(family, density=1 / size))

    penalty = 0 if columns.penalty is None else root.T @ columns.penalty @ root
    roots = [root @ inverse_root(h + penalty) for h in hessians(batches, sample, root, densities)]
    return replace(
        solution,
        root=side_by_side(roots),
        report=SolverReport("simplex", problem.rows.dataset.passes, solution.report.iterations),
        notes=(*solution.notes, *_tie_notes(family, densities)),
        family=replace(family, density=sum(d.height for d in densities) / count),
    )


def _tie_notes(family: Pinball, densities: list[Density]) -> Iterator[Note]:
    pairs = zip(family.quantiles, densities, strict=True)
    if tied := [f"{d.tied:.0%} of the rows at {q}" for q, d in pairs if d.tied]:
        message = (
            f"Many rows lie exactly on the fit ({listing(tied)}), as when the response takes few "
            "values. The coefficients are exact, but move in jumps that no standard error "
            "describes."
        )
        yield Note("tied-quantile", message)
