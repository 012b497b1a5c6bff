"""What each recipe would have forecast from many origins, and the choice of one.

A series holds few independent stretches, so the least error is largely luck. All recipes are
therefore weighted by their errors, and the winner is the one whose forecast lies nearest to the
weighted mean of the forecasts.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from leastwise.design.expression import FUNCTIONS, INVERSES
from leastwise.design.series.spikes import spliced
from leastwise.numeric import Indices, Mask, Matrix, Vector
from leastwise.selection.series.recipes import Recipe

_MOST_ORIGINS = 120
# The origins cover the later half of the series, but no more than this.
_SEASONS_TESTED, _PERIODS_TESTED = 10, 120
_SPARE_ROWS = 3  # beyond one for each coefficient
# A recipe's weight falls as this power of its error.
_SHARPNESS = 10.0
# A recipe takes part if it can be fitted at this share of the origins.
_LEAST_SHARE = 0.55
_FEWEST_ERRORS = 3
_MOST_ZEROS = 0.05
_MOST_CHOICES = 12  # for the nested error
# A forecast may leave the range of the past by this share of it, beyond what its pace would add.
_MARGIN = 0.5


@dataclass(frozen=True, slots=True, eq=False)
class Backtest:
    """An origin is the number of periods that are known. The last is the end of the series."""

    origins: Indices
    season: int  # in periods; 1 without one
    horizon: int

    @classmethod
    def of(cls, n_periods: int, season: int, horizon: int) -> "Backtest":
        """Evenly spaced origins, which fall in every part of the season."""
        first = max(n_periods // 2, min(3 * season, 2 * n_periods // 3))
        reach = min(n_periods - first, max(_SEASONS_TESTED * season, _PERIODS_TESTED))
        stride = math.ceil(reach / _MOST_ORIGINS)
        while math.gcd(stride, season) > 1:
            stride += 1
        return cls(n_periods - np.arange(0, reach + 1, stride)[::-1], season, horizon)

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

    def restrained(self, forecasts: Matrix, series: Matrix) -> tuple[Matrix, Mask]:
        """With the last value at each origin where they run away, and which origins those are."""
        low, high = (
            extreme.accumulate(extreme.reduce(series))[self.origins - 1, None]
            for extreme in (np.fmin, np.fmax)
        )
        margin = (high - low) * (_MARGIN + self.horizon / self.origins[:, None])
        runs_away = ((forecasts < low - margin) | (forecasts > high + margin)).any(axis=(0, 2))
        last = _carried_forward(series)[:, self.origins - 1, None]
        return np.where(runs_away[:, None], last, forecasts), runs_away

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


@dataclass(frozen=True, slots=True, eq=False)
class Entry:
    recipe: Recipe
    scale: str  # "log", "sqrt", or empty
    forecasts: Matrix  # on the series' own scale, by unit, origin and step ahead
    runs_away: Mask  # by origin; it cannot win there

    def on_scale(self, values: Matrix) -> Matrix:
        """The values as the recipe sees them."""
        return np.asarray(FUNCTIONS[self.scale or "I"](values))


@dataclass(frozen=True, eq=False)
class SeriesContest:
    entries: Sequence[Entry]
    origins: Indices  # those at which all have a forecast; the last is the end of the series
    actual: Matrix  # laid out as the forecasts
    sizes: Matrix  # by unit and origin: what its errors are divided by
    power: int  # of the errors that are averaged

    @classmethod
    def of(
        cls, series: Matrix, recipes: Sequence[Recipe], backtest: Backtest
    ) -> "SeriesContest | None":
        """None if no recipe can be tested."""
        low, found = np.nanmin(series), []
        # Roots and absolute errors lead to the median, which for rare events is far below the mean.
        is_rare = bool(np.mean(series == 0) > _MOST_ZEROS)
        level = np.array([spliced(unit, backtest.season) for unit in series])
        has_jumps = not np.array_equal(level, series, equal_nan=True)
        for scale in ["", *["sqrt"] * bool(low >= 0 and not is_rare), *["log"] * bool(low > 0)]:
            values = FUNCTIONS[scale or "I"](series)
            mean = np.nanmean(values)
            spread = np.nanstd(values) or 1.0
            values = (values - mean) / spread
            for recipe in recipes:
                if (forecasts := backtest.forecasts(recipe, values)) is not None:
                    forecasts, runs_away = backtest.restrained(forecasts, values)
                    restored = INVERSES[scale or "I"](forecasts * spread + mean)
                    if has_jumps:  # a jump must not go on as a trend, nor be taken back
                        runs_away[-1] |= backtest.restrained(restored, level)[1][-1]
                    found.append(Entry(recipe, scale, restored, runs_away))
        known = [~np.isnan(entry.forecasts[:, :, 0]).all(axis=0) for entry in found]
        kept = [k for k, has in enumerate(known) if has.mean() >= _LEAST_SHARE]
        shared = np.all([known[k] for k in kept], axis=0)
        if not kept or shared.sum() <= _FEWEST_ERRORS:
            return None
        entries = [
            replace(entry, forecasts=entry.forecasts[:, shared], runs_away=entry.runs_away[shared])
            for entry in (found[k] for k in kept)
        ]
        origins = backtest.origins[shared]
        # The errors of a growing series are relative, so that its last years do not decide alone.
        recent = [_mean(np.abs(series[:, :o][:, -backtest.horizon :]), 1) for o in origins]
        sizes = np.array(recent).T if low > 0 else _mean(np.abs(series), 1)[:, None] + 0 * origins
        actual = backtest.ahead(series)[:, shared]
        return cls(entries, origins, actual, np.where(sizes, sizes, 1), 2 if is_rare else 1)

    def winner(self, origin: int = -1) -> Entry:
        """The choice at one of the origins, from the errors that were known by then."""
        steps = np.arange(self.actual.shape[2])
        is_known = self.origins[:, None] + steps < self.origins[origin]
        is_known &= ~np.isnan(self._errors).all(axis=0)
        is_near = is_known & (steps < max(2, len(steps) // 8))
        # The first steps give more independent errors, so they count as much as all together.
        whole, near = (self._errors[:, some].mean(axis=1) for some in (is_known, is_near))
        losses = (whole * near) ** (0.5 / self.power)
        losses[[not entry.recipe.lags for entry in self.entries]] = 1e50  # the last resort
        losses[[entry.runs_away[origin] for entry in self.entries]] = np.inf
        losses = np.nan_to_num(losses, nan=1e100, posinf=1e100) + 1e-9
        weights = (losses.min() / losses) ** _SHARPNESS
        forecasts = np.array([entry.forecasts[:, origin] for entry in self.entries])
        forecasts = np.nan_to_num(forecasts / self.sizes[:, origin, None], posinf=0, neginf=0)
        # A recipe that is far off must not draw the mean after it.
        low, high = np.quantile(
            forecasts, [0.05, 0.95], axis=0, weights=weights, method="inverted_cdf"
        )
        consensus = np.average(np.clip(forecasts, low, high), axis=0, weights=weights)
        distances = np.abs(forecasts - consensus).mean(axis=(1, 2))
        return self.entries[int(np.argmin(np.where(weights > 0.01, distances, np.inf)))]

    def rmse(self, forecasts: Matrix, origins: slice = slice(None)) -> float:
        """Over all the steps ahead."""
        return float(np.sqrt(_mean(np.square(forecasts - self.actual[:, origins]))))

    def nested_rmse(self) -> float | None:
        """That of choosing anew at each of the later half of the origins."""
        first, end = max(len(self.origins) // 2, _FEWEST_ERRORS), len(self.origins) - 1
        if first >= end:
            return None
        later = slice(first, end, (end - first) // _MOST_CHOICES + 1)
        each = [self.winner(k).forecasts[:, k] for k in range(len(self.origins))[later]]
        return self.rmse(np.stack(each, axis=1), later)

    def errors_by_step(self, entry: Entry) -> Vector:
        """The RMSE on the entry's scale, at the steps that have enough errors. It never falls."""
        squares = np.square(entry.on_scale(entry.forecasts) - entry.on_scale(self.actual))
        enough = (~np.isnan(squares)).any(axis=0).sum(axis=0) >= _FEWEST_ERRORS
        found = np.sqrt(_mean(squares, (0, 1)))[: len(enough) - int(np.argmax(enough[::-1]))]
        return np.maximum.accumulate(np.nan_to_num(found))

    @cached_property
    def _errors(self) -> Matrix:
        """Relative, and raised to the power, by entry, origin and step."""
        relative = (
            np.abs(e.forecasts - self.actual) / self.sizes[:, :, None] for e in self.entries
        )
        return np.array([_mean(each**self.power, 0) for each in relative])


def _mean(values: Matrix, axis: int | tuple[int, ...] | None = None) -> Matrix:
    """Of those that are not NaN; NaN, with no warning, if all are."""
    return np.asarray(np.nansum(values, axis) / np.sum(~np.isnan(values), axis))


def _calendar(recipe: Recipe, n_periods: int) -> Matrix:
    """The columns that need no past, by period."""
    line = np.vander(np.linspace(0, 1, n_periods), 2)[:, [recipe.trend, recipe.intercept]]
    return np.hstack([line, *(cycle.columns[:n_periods] for cycle in recipe.cycles)])


def _carried_forward(values: Matrix) -> Matrix:
    """With the last value before each gap in it."""
    places = np.where(np.isnan(values), 0, np.arange(values.shape[1]))
    return np.take_along_axis(values, np.maximum.accumulate(places, axis=1), axis=1)
