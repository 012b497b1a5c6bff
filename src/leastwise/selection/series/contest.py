"""Compares the recipes by their forward errors, and chooses one.

A series holds few independent stretches, so the least error is largely luck. All recipes are
therefore weighted by their errors, and the winner is the one whose forecast lies nearest to the
weighted mean of the forecasts.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from leastwise.design.expression import FUNCTIONS, INVERSES
from leastwise.numeric import Indices, Matrix, Vector
from leastwise.selection.series.backtest import Backtest
from leastwise.selection.series.menu import Recipe

# A recipe's weight falls as this power of its error.
_SHARPNESS = 10.0
# A recipe takes part if it can be fitted at this share of the origins.
_LEAST_SHARE = 0.55
_FEWEST_ERRORS = 3
_MOST_ZEROS = 0.05
_MOST_CHOICES = 12  # for the nested error


@dataclass(frozen=True, slots=True, eq=False)
class Entry:
    recipe: Recipe
    scale: str  # "log", "sqrt", or empty
    forecasts: Matrix  # on the series' own scale, by unit, origin and step ahead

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
        for scale in ["", *["sqrt"] * bool(low >= 0 and not is_rare), *["log"] * bool(low > 0)]:
            values = FUNCTIONS[scale or "I"](series)
            mean = np.nanmean(values)
            spread = np.nanstd(values) or 1.0
            for recipe in recipes:
                forecasts = backtest.forecasts(recipe, (values - mean) / spread)
                if forecasts is not None:
                    restored = INVERSES[scale or "I"](forecasts * spread + mean)
                    found.append(Entry(recipe, scale, restored))
        known = [~np.isnan(entry.forecasts[:, :, 0]).all(axis=0) for entry in found]
        kept = [k for k, has in enumerate(known) if has.mean() >= _LEAST_SHARE]
        shared = np.all([known[k] for k in kept], axis=0)
        if not kept or shared.sum() <= _FEWEST_ERRORS:
            return None
        entries = [replace(found[k], forecasts=found[k].forecasts[:, shared]) for k in kept]
        origins = backtest.origins[shared]
        # The errors of a growing series are relative, so that its last years do not decide alone.
        recent = np.array(
            [_mean(np.abs(series[:, :o][:, -backtest.horizon :]), 1) for o in origins]
        )
        sizes = recent.T if low > 0 else _mean(np.abs(series), 1)[:, None] + 0 * origins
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
        losses = np.nan_to_num(losses, nan=1e100, posinf=1e100) + 1e-9
        weights = (losses.min() / losses) ** _SHARPNESS
        forecasts = np.array([entry.forecasts[:, origin] for entry in self.entries])
        forecasts = np.nan_to_num(forecasts / self.sizes[:, origin, None], posinf=0, neginf=0)
        # A recipe that has run away must not draw the mean after it.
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
