"""Newey and West's errors, which allow rows near each other in time to be related."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import msgspec
import numpy as np

from leastwise import limits
from leastwise.design.categorical import Category
from leastwise.design.rows import Rows
from leastwise.errors import FitError, OptionError
from leastwise.formula.syntax import quote
from leastwise.inference.covariance.clustered import Totals
from leastwise.inference.covariance.hc import lone_rows
from leastwise.inference.covariance.solved import Errors, Sandwich, Solved
from leastwise.kernels.grouped import GroupSums
from leastwise.notes import Note, as_value, counted
from leastwise.numeric import Matrix
from leastwise.summary.dataset import Dataset, chunk_rows

# Andrews (1991), for Bartlett weights.
_BANDWIDTH_CONSTANT = 1.1447
_MOST_CORRELATION = 0.999
# Past this share of the rows, the lags leave too few independent stretches.
_LONG_SHARE = 0.2


def newey_west(fit: Solved) -> Errors:
    """Bartlett weights over so many lags, times n / (n - p), with no prewhitening.

    The steps are the rows in file order or, with --time, the periods: Driscoll and Kraay's errors.
    """
    settings, sandwich, dataset = fit.settings, fit.sandwich, fit.dataset
    df, noun = fit.classical.df, "row"
    if settings.time is None:
        _refuse_panel(fit)
        n_steps, support = fit.problem.rows.n_rows, lone_rows(fit)

        def windows(lags: int) -> _Windows:
            size = max(sandwich.chunk_rows, 4 * lags)
            return dataset.reduce(partial(_windows, sandwich, lags), size, "Standard errors")

    else:
        totals = Totals.of(fit, [periods_of(dataset, settings.time)], dense=True)
        n_steps, support = len(totals.sizes), totals.lone_clusters(fit).support(fit)
        if n_steps < fit.problem.rows.n_rows:
            df, noun = min(n_steps - 1, df or math.inf), "period"

        def windows(lags: int) -> _Windows:
            return _Windows.of(totals.gradients.swapaxes(0, 1), lags)

    lags, notes = _chosen_lags(windows(1), n_steps) if settings.lags is None else settings.lags, []
    if lags >= n_steps:
        raise OptionError(f"--lags {lags} needs more than {counted(n_steps, noun)}.\nUse fewer.")
    if lags > _LONG_SHARE * n_steps:
        message = (
            f"With {lags:,} lags and {counted(n_steps, noun)}, HAC errors are unsure and often too "
            "small. Model the trend or the cycle that the residuals hold, or fit differences."
        )
        notes.append(Note("many-lags", message))
    meat = windows(lags).products / (lags + 1)
    found = fit.sandwiched("hac", meat, fit.n_rows / fit.residual_df)
    return msgspec.structs.replace(found, lags=lags, df=df, support=support), notes


def periods_of(dataset: Dataset, clock: str) -> Category:
    """With a level for each time that occurs, in order. One pass."""
    times = dataset.reduce(partial(_times, clock), chunk_rows(1), "Standard errors").groups
    if len(times) < 2:
        raise FitError(f'all rows have the same "{clock}".\n--time needs several periods.')
    return Category(quote(clock), ("",) * len(times), tuple(times.tolist()))


def _times(clock: str, rows: Rows) -> GroupSums:
    times: Any = rows.column(clock)
    return GroupSums.of(times, np.empty((rows.size, 0)))


def _refuse_panel(fit: Solved) -> None:
    """In a panel, the order of the file puts some related rows side by side, and misses others."""
    units = [c.name for c in fit.design.categories if c.role != "plain"]
    if units := [*filter(None, [fit.settings.group]), *units]:
        raise FitError(
            f"--se hac needs to know which rows of different levels of {units[0]} share a period.\n"
            f"Add --time with the column of periods, or use --cluster {as_value(units[0])}."
        )


@dataclass(frozen=True, slots=True, eq=False)
class _Windows:
    """The products of the gradients' totals over every window of lags + 1 rows, partial ones too.

    Two rows k apart share lags + 1 - k windows, which gives Bartlett's weights at a cost that
    does not grow with the lags. Arrays are by output, row and direction.
    """

    lags: int
    products: Matrix
    squares: Matrix  # of the gradients themselves, by output and direction
    # The first rows, and the last ones backwards: `lags` of each, if there are so many.
    head: Matrix
    tail: Matrix

    @classmethod
    def of(cls, gradients: Matrix, lags: int) -> Self:
        running = np.cumsum(np.pad(gradients, [(0, 0), (lags + 1, lags), (0, 0)]), axis=1)
        totals = running[:, lags + 1 :] - running[:, : -lags - 1]
        ends = gradients[:, :lags].copy(), gradients[:, ::-1][:, :lags].copy()
        return cls(lags, totals.swapaxes(1, 2) @ totals, np.square(gradients).sum(axis=1), *ends)

    def merge(self, other: Self) -> Self:
        # A window across the seam holds the last k rows here, and the first lags + 1 - k there.
        seam = self._totals(self.tail).swapaxes(1, 2) @ self._totals(other.head)[:, ::-1]
        return type(self)(
            self.lags,
            self.products + other.products + seam + seam.swapaxes(1, 2),
            self.squares + other.squares,
            np.concatenate([self.head, other.head], axis=1)[:, : self.lags],
            np.concatenate([other.tail, self.tail], axis=1)[:, : self.lags],
        )

    def _totals(self, end: Matrix) -> Matrix:
        return np.cumsum(np.pad(end, [(0, 0), (0, self.lags - end.shape[1]), (0, 0)]), axis=1)


def _windows(sandwich: Sandwich, lags: int, rows: Rows) -> _Windows:
    return _Windows.of(sandwich.whitened(rows).gradients, lags)


def _chosen_lags(pairs: _Windows, n_steps: int) -> int:
    """Andrews' rule, from a first-order autoregression of the gradients in each direction."""
    squares = pairs.squares
    products = pairs.products.diagonal(axis1=1, axis2=2) / 2 - squares
    rho = np.clip(products / np.where(squares > 0, squares, 1), 0, _MOST_CORRELATION)
    # Each direction counts by the square of its long-run variance, relative to its own scale.
    weights = np.square((1 + rho) / (1 - rho))
    alpha = float((weights * np.square(2 * rho / (1 - rho**2))).sum() / (weights.sum() or 1))
    bandwidth = _BANDWIDTH_CONSTANT * (alpha * n_steps) ** (1 / 3)
    return min(math.floor(bandwidth), n_steps // 4, limits.LAGS.most)
