"""Newey and West's errors, which allow rows near each other in the file to be related."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Self

import msgspec
import numpy as np

from leastwise import limits
from leastwise.design.rows import Rows
from leastwise.errors import OptionError
from leastwise.inference.covariance.covariance import Covariance, Uncertainty
from leastwise.inference.covariance.sandwich import Sandwich, residual_df, sandwiched
from leastwise.notes import Note
from leastwise.numeric import Matrix
from leastwise.solvers.problem import Problem
from leastwise.solvers.solution import Solution
from leastwise.summary.dataset import Dataset
from leastwise.summary.sums import Sums, Together

# Andrews (1991), for Bartlett weights.
_BANDWIDTH_CONSTANT = 1.1447
_MOST_CORRELATION = 0.999
# Past this share of the rows, the lags leave too few independent stretches.
_LONG_SHARE = 0.2


@dataclass(frozen=True)
class NeweyWest(Covariance):
    """Bartlett weights over so many `lags`, times n / (n - p), with no prewhitening."""

    lags: int | None

    def estimate(
        self, problem: Problem, solution: Solution, classical: Uncertainty
    ) -> tuple[Uncertainty | None, list[Note]]:
        sandwich, rows, notes = Sandwich.of(problem, solution), problem.rows, []
        lags = _chosen_lags(sandwich, rows.dataset) if self.lags is None else self.lags
        if lags >= rows.n_rows:
            raise OptionError(f"--lags {lags} needs more than {rows.n_rows:,} rows.\nUse fewer.")
        if lags > _LONG_SHARE * rows.n_rows:
            message = (
                f"With {lags:,} lags and {rows.n_rows:,} rows, HAC errors are unsure and often too "
                "small. Model the trend or the cycle that the residuals hold, or fit differences."
            )
            notes.append(Note("many-lags", message))
        step, size = partial(_windows, sandwich, lags), max(sandwich.chunk_rows, 4 * lags)
        meat = rows.dataset.reduce(step, size, "Standard errors").products / (lags + 1)
        factor = rows.n_rows / residual_df(problem, solution, classical)
        found = sandwiched(classical, meat, factor, classical.df)
        return msgspec.structs.replace(found, lags=lags), notes


@dataclass(frozen=True, slots=True, eq=False)
class _Windows:
    """The products of the gradients' totals over every window of lags + 1 rows, partial ones too.

    Two rows k apart share lags + 1 - k windows, which gives Bartlett's weights at a cost that
    does not grow with the lags. Arrays are by output, row and direction.
    """

    lags: int
    products: Matrix
    # The first rows, and the last ones backwards: `lags` of each, if there are so many.
    head: Matrix
    tail: Matrix

    @classmethod
    def of(cls, gradients: Matrix, lags: int) -> Self:
        running = np.cumsum(np.pad(gradients, [(0, 0), (lags + 1, lags), (0, 0)]), axis=1)
        totals = running[:, lags + 1 :] - running[:, : -lags - 1]
        ends = gradients[:, :lags].copy(), gradients[:, ::-1][:, :lags].copy()
        return cls(lags, totals.swapaxes(1, 2) @ totals, *ends)

    def merge(self, other: Self) -> Self:
        # A window across the seam holds the last k rows here, and the first lags + 1 - k there.
        seam = self._totals(self.tail).swapaxes(1, 2) @ self._totals(other.head)[:, ::-1]
        return type(self)(
            self.lags,
            self.products + other.products + seam + seam.swapaxes(1, 2),
            np.concatenate([self.head, other.head], axis=1)[:, : self.lags],
            np.concatenate([other.tail, self.tail], axis=1)[:, : self.lags],
        )

    def _totals(self, end: Matrix) -> Matrix:
        return np.cumsum(np.pad(end, [(0, 0), (0, self.lags - end.shape[1]), (0, 0)]), axis=1)


def _windows(sandwich: Sandwich, lags: int, rows: Rows) -> _Windows:
    return _Windows.of(sandwich.gradients(rows), lags)


def _neighbours(sandwich: Sandwich, rows: Rows) -> Together[_Windows, Sums]:
    gradients = sandwich.gradients(rows)
    return Together(_Windows.of(gradients, 1), Sums((np.square(gradients).sum(axis=1),)))


def _chosen_lags(sandwich: Sandwich, dataset: Dataset) -> int:
    """Andrews' rule, from a first-order autoregression of the gradients in each direction."""
    found = dataset.reduce(partial(_neighbours, sandwich), sandwich.chunk_rows, "Standard errors")
    (squares,) = found.second.parts
    products = found.first.products.diagonal(axis1=1, axis2=2) / 2 - squares
    rho = np.clip(products / np.where(squares > 0, squares, 1), 0, _MOST_CORRELATION)
    # Each direction counts by the square of its long-run variance, relative to its own scale.
    weights = np.square((1 + rho) / (1 - rho))
    alpha = float((weights * np.square(2 * rho / (1 - rho**2))).sum() / (weights.sum() or 1))
    n_rows = dataset.counts.used
    bandwidth = _BANDWIDTH_CONSTANT * (alpha * n_rows) ** (1 / 3)
    return min(math.floor(bandwidth), n_rows // 4, limits.LAGS.most)
