"""The solver for --quantile.

The pinball losses of t and of -t add up to |t|. So the lasso enters as added rows: two for each
column, with the response 0.
"""

import math
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from leastwise.design.matrix import DesignMatrix
from leastwise.families.pinball import Pinball
from leastwise.notes import Note, listing
from leastwise.numeric import Matrix
from leastwise.numeric.double import Double
from leastwise.numeric.triangular import inverse_root
from leastwise.solvers.core.hessian import ratio
from leastwise.solvers.core.results import side_by_side
from leastwise.solvers.direct.linear import conditioning_notes
from leastwise.solvers.problem import Problem, Solver
from leastwise.solvers.quantile.density import Density, hessians
from leastwise.solvers.quantile.rounds import fit_in_rounds
from leastwise.solvers.quantile.simplex import Columns, fit_in_memory
from leastwise.solvers.sample import WeightedSample
from leastwise.solvers.solution import LASSO_NOTE, Solution, SolverReport
from leastwise.summary.batches import Batch, Batches
from leastwise.summary.moments import summary_moments
from leastwise.summary.qr import QRSummary
from leastwise.summary.sums import S

# Each step costs columns² or more, on a sample with many rows for each column.
MOST_COLUMNS = 1_000
_HELD_CELLS, _FEWEST_HELD, _HELD_PER_COLUMN = 4_000_000, 5_000, 20
# A standardised coefficient below this share of the response's size is rounding.
_ROUNDING = 1e-12


class Simplex(Solver):
    """Each quantile in turn, to a vertex of its linear programme."""

    def solve(self, problem: Problem, start: Matrix | None = None) -> Solution:
        family, linear, batches = problem.family, problem.linear, problem.rows.batches
        assert isinstance(family, Pinball)
        ridge, lasso = linear.penalty, problem.strength.lasso
        moments = summary_moments(problem.design, linear.summary)
        if lasso:
            x = np.diag(moments.deviations)[moments.deviations > 0]
            x, y = np.vstack([x, -x]), np.zeros((2 * len(x), problem.n_predictors))
            added = Batch(DesignMatrix(x), y, np.full(len(x), lasso), place=(2**31, 0))
            # With those rows no column depends on the others.
            padded = np.pad(x, ((0, 0), (0, problem.design.width - x.shape[1])))
            summary = linear.summary.merge(QRSummary(padded, 0))
            linear, batches = problem.solve_linear(summary), _Extended(batches, added)
        parts, n_rows = linear.decomposition, problem.rows.n_rows
        columns = Columns(parts.root, ridge.hessian if ridge else None)
        if start is None:
            # How far ridge shrinks a quantile depends on the response's unit, unlike a mean.
            start = np.zeros_like(linear.coef) if ridge or lasso else linear.coef
        pairs = zip(family.quantiles, start.T, strict=True)
        most = _rows_to_hold(n_rows, len(problem.design.columns))
        if n_rows <= 2 * most or not parts.rank:
            sample = WeightedSample.of(batches, parts.root, 1, 0, sys.maxsize)
            rows = sample.x, sample.target, sample.weights
            fits = [fit_in_memory(*rows, q, columns, coef) for q, coef in pairs]
        else:
            share, per_column = most / 2 / n_rows, most / 2 / parts.rank
            sample = WeightedSample.of(batches, parts.root, share, per_column, most)
            fits = [fit_in_rounds(batches, sample, q, columns, coef, most) for q, coef in pairs]

        coef, rank = np.column_stack([fit.coef for fit in fits]), parts.rank
        effective_df = sum(fit.n_exact for fit in fits) / len(fits) if ridge else rank
        if lasso:
            size = np.hypot(moments.response_deviations, moments.response_means).max()
            coef[np.abs(coef) < ratio(_ROUNDING * size, moments.deviations)[:, None]] = 0
            effective_df = float(np.count_nonzero(coef, axis=0).mean() + effective_df - rank)
            rank = int(coef.any(axis=1).sum())
        # The family adds up the loss itself, with its other statistics.
        unknown, pivots = np.full(len(fits), np.nan), sum(fit.pivots for fit in fits)
        solution = Solution(
            coef=Double.of(coef),
            root=None,
            deviance=unknown,
            rank=rank,
            effective_df=effective_df,
            dependence=parts.dependence,
            report=SolverReport("simplex", problem.rows.dataset.passes, pivots),
            notes=(LASSO_NOTE,) if lasso else tuple(conditioning_notes(linear)),
            null_deviance=unknown,
        )
        if lasso or problem.for_validation:
            return solution
        return _with_curvature(solution, problem, family, sample, columns)


class _Extended(Batches):
    """Some rows, and then one more batch."""

    def __init__(self, batches: Batches, added: Batch) -> None:
        self._batches, self._added = batches, added

    def reduce(self, step: Callable[[Batch], S], label: str) -> S:
        return self._batches.reduce(step, label).merge(step(self._added))


def _rows_to_hold(n_rows: int, n_columns: int) -> int:
    """Enough that a few rounds do, within a bound that the table's length cannot move."""
    enough = max(3 * math.isqrt(n_rows * n_columns), 5 * _HELD_PER_COLUMN * n_columns, _FEWEST_HELD)
    return min(enough, max(_HELD_CELLS // max(n_columns, 40), _HELD_PER_COLUMN * n_columns))


def _with_curvature(
    solution: Solution, problem: Problem, family: Pinball, sample: WeightedSample, columns: Columns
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
        family = replace(family, density=1 / size)
        return replace(solution, family=family).noting(Note("exact-fit", message))

    found = hessians(problem.rows.batches, sample, root, densities)
    return replace(
        solution.noting(*_tie_notes(family, densities)),
        root=side_by_side([root @ inverse_root(each + columns.curvature) for each in found]),
        report=SolverReport("simplex", problem.rows.dataset.passes, solution.report.iterations),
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
