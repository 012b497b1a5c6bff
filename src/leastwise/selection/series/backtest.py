"""What a recipe would have forecast from each of many origins, fitted to the periods before it."""

import math
from dataclasses import dataclass

import numpy as np

from leastwise.numeric import Indices, Matrix
from leastwise.selection.series.menu import Recipe

_MOST_ORIGINS = 120
# The origins cover the later half of the series, but no more than this.
_SEASONS_TESTED, _PERIODS_TESTED = 10, 120
_SPARE_ROWS = 3  # beyond one for each coefficient


@dataclass(frozen=True, slots=True, eq=False)
class Backtest:
    """An origin is the number of periods that are known. The last is the end of the series."""

    origins: Indices
    horizon: int

    @classmethod
    def of(cls, n_periods: int, season: int, horizon: int) -> "Backtest":
        """Evenly spaced origins, which fall in every part of the season."""
        first = max(n_periods // 2, min(3 * season, 2 * n_periods // 3))
        reach = min(n_periods - first, max(_SEASONS_TESTED * season, _PERIODS_TESTED))
        stride = math.ceil(reach / _MOST_ORIGINS)
        while math.gcd(stride, season) > 1:
            stride += 1
        return cls(n_periods - np.arange(0, reach + 1, stride)[::-1], horizon)

    def ahead(self, values: Matrix) -> Matrix:
        """From values by unit and period, those by unit, origin and step ahead."""
        return np.asarray(values[:, self.origins[:, None] + np.arange(self.horizon)])

    def forecasts(self, recipe: Recipe, series: Matrix) -> Matrix | None:
        """As `ahead`, with NaN at an origin that has too few rows before it. None if all have.

        `series` is by unit and period, and has gaps for the periods ahead.
        """
        weights, calendar = recipe.weights, _calendar(recipe, series.shape[1])
        steps, n_calendar = np.flatnonzero(weights.any(axis=1)), calendar.shape[1]
        depth, weights = int(steps[-1]), weights[steps]
        if depth >= self.origins[len(self.origins) // 2]:
            return None
        padded = np.pad(series, [(0, 0), (depth, 0)], constant_values=np.nan)
        lagged = padded[:, depth + np.arange(series.shape[1])[:, None] - steps] @ weights
        lagged[:, :, -1] = series - lagged[:, :, -1]
        coef = self._coefficients(np.dstack([np.tile(calendar, (len(series), 1, 1)), lagged]))
        by_step = coef[:, n_calendar:] @ weights[:, :-1].T + weights[:, -1]
        known = _carried_forward(padded)[:, self.origins[:, None] + np.arange(depth)]
        fixed = np.einsum("uohc,oc->uoh", self.ahead(calendar[None]), coef[:, :n_calendar])
        paths = np.dstack([known, fixed.repeat(len(series), axis=0)])
        for now in range(depth, depth + self.horizon):
            paths[:, :, now] += np.einsum("uos,os->uo", paths[:, :, now - steps], by_step)
        return paths[:, :, depth:]

    def _coefficients(self, table: Matrix) -> Matrix:
        """Least squares of the last column on the others, by origin. The units are pooled."""
        (first, *_, last), size = self.origins, table.shape[2] - 1
        is_whole = np.asarray(~np.isnan(table).any(axis=2))
        table = np.where(is_whole[:, :, None], table, 0).swapaxes(0, 1)
        start = table[:first].reshape(-1, size + 1)
        added = table[first:last].reshape(len(self.origins) - 1, -1, size + 1)
        grams = np.concatenate([[start.T @ start], added.swapaxes(1, 2) @ added]).cumsum(axis=0)
        xx, xy = grams[:, :size, :size], grams[:, :size, size:]
        # So that columns which repeat each other, as in an exact series, can be solved for.
        xx = xx + np.eye(size) * (1e-11 * xx.diagonal(axis1=1, axis2=2)[:, None] + 1e-30)
        n_rows = is_whole.sum(axis=0).cumsum()[self.origins - 1, None]
        return np.where(n_rows >= size + _SPARE_ROWS, np.linalg.solve(xx, xy)[:, :, 0], np.nan)


def _calendar(recipe: Recipe, n_periods: int) -> Matrix:
    """The columns that need no past, by period."""
    line = np.vander(np.linspace(0, 1, n_periods), 2)[:, [recipe.trend, recipe.intercept]]
    return np.hstack([line, *(cycle.columns[:n_periods] for cycle in recipe.cycles)])


def _carried_forward(values: Matrix) -> Matrix:
    """With the last value before each gap in it."""
    places = np.where(np.isnan(values), 0, np.arange(values.shape[1]))
    return np.take_along_axis(values, np.maximum.accumulate(places, axis=1), axis=1)
