"""Errors that allow the rows of a cluster to be related in any way. One more pass."""

from dataclasses import dataclass
from functools import partial

from leastwise.design.categorical import Category
from leastwise.design.rows import Rows
from leastwise.errors import FitError
from leastwise.inference.covariance.covariance import Covariance, Uncertainty
from leastwise.inference.covariance.sandwich import Sandwich, residual_df, sandwiched
from leastwise.notes import Note
from leastwise.solvers.problem import Problem
from leastwise.solvers.solution import Solution
from leastwise.summary.grouped import GroupSums

_FEW_CLUSTERS = 20


@dataclass(frozen=True)
class Clustered(Covariance):
    """The sandwich over clusters, times G/(G - 1)·(n - 1)/(n - p)."""

    clusters: Category

    def estimate(
        self, problem: Problem, solution: Solution, classical: Uncertainty
    ) -> tuple[Uncertainty | None, list[Note]]:
        name, count, notes = self.clusters.name, len(self.clusters.levels), []
        if count < 2:
            raise FitError(
                f'all rows are in one cluster of "{name}".\nClustered errors need several.'
            )
        if count < _FEW_CLUSTERS:
            message = (
                f"With only {count} clusters, clustered errors are unsure and often too small."
            )
            notes.append(Note("few-clusters", message, (name,)))
        sandwich, rows = Sandwich.of(problem, solution), problem.rows
        step = partial(_totals, sandwich, self.clusters)
        totals = rows.dataset.reduce(step, sandwich.chunk_rows, "Standard errors").sums
        meat = totals.transpose(1, 2, 0) @ totals.transpose(1, 0, 2)
        factor = count / (count - 1) * (rows.n_rows - 1) / residual_df(problem, solution, classical)
        return sandwiched(classical, meat, factor, classical.df and count - 1), notes


def _totals(sandwich: Sandwich, clusters: Category, rows: Rows) -> GroupSums:
    return GroupSums.of(clusters.codes(rows), sandwich.gradients(rows).swapaxes(0, 1))
