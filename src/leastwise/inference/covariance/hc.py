"""Errors that allow each row a variance of its own: HC1 and HC3. One more pass."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from leastwise.design.rows import Rows
from leastwise.inference.covariance.covariance import Covariance, Uncertainty
from leastwise.inference.covariance.sandwich import Sandwich, residual_df, sandwiched
from leastwise.notes import Note
from leastwise.numeric.products import square
from leastwise.solvers.problem import Problem
from leastwise.solvers.solution import Solution
from leastwise.summary.sums import Sums


@dataclass(frozen=True)
class Heteroscedastic(Covariance):
    """HC1 corrects by n / (n - p). HC3, with `leave_out`, corrects each row by its leverage."""

    leave_out: bool

    def estimate(
        self, problem: Problem, solution: Solution, classical: Uncertainty
    ) -> tuple[Uncertainty | None, list[Note]]:
        sandwich, rows = Sandwich.of(problem, solution), problem.rows
        step = partial(_products, sandwich, self.leave_out)
        (meat,) = rows.dataset.reduce(step, sandwich.chunk_rows, "Standard errors").parts
        if np.isnan(meat).any():
            message = (
                "A row has leverage 1: the fit passes through it whatever its value, so HC3 errors "
                "are undefined. Use --se hc1, or drop the term or level that only this row has."
            )
            return None, [Note("leverage-one", message)]
        factor = 1.0 if self.leave_out else rows.n_rows / residual_df(problem, solution, classical)
        return sandwiched(classical, meat, factor, classical.df), []


def _products(sandwich: Sandwich, leave_out: bool, rows: Rows) -> Sums:
    return Sums((np.array([square(g) for g in sandwich.gradients(rows, leave_out=leave_out)]),))
