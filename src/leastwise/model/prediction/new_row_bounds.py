"""Prediction intervals: where the response of a new row will lie, on the scale that was fitted."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from leastwise.design.rows import Rows
from leastwise.families.exponential import ExponentialFamily
from leastwise.inference.selection import Beyond
from leastwise.inference.spread import LOCAL_SHARE, Spread, time_past
from leastwise.model.fitted import Fitted
from leastwise.numeric import Mask, Matrix, Vector
from leastwise.numeric.distributions import critical_value, two_sided_p


@dataclass(frozen=True, slots=True)
class NewRowBounds:
    """Its methods give the lower and the upper end for each row."""

    fitted: Fitted
    level: float
    weights: str | None  # the column of the new rows' precisions
    replicates: int  # the interval is for the mean of so many new rows

    def validated(self, spread: Spread, rows: Rows, means: Vector) -> Matrix:
        """From held-out errors, which include those of the fit."""
        sizes = spread.sizes(rows, means) / np.sqrt(self._precisions(rows))
        if spread.drift is not None:
            sizes *= spread.drift.factors(rows, means, self.level)
        bounds = spread.bounds(means, sizes, self.level)
        return np.maximum(bounds, 0) if self.fitted.distribution.complaint(-1) else bounds

    def widened(self, bounds: Matrix, output: int, rows: Rows, means: Vector) -> Matrix:
        """To take in the errors that were measured on later rows, or on new levels, where due."""
        for beyond, such in self._beyond(rows):
            own = self.validated(beyond.spreads[output], rows.take(such), means[such])
            bounds[0, such] = np.fmin(bounds[0, such], own[0])
            bounds[1, such] = np.fmax(bounds[1, such], own[1])
        return bounds

    def is_measured(self, rows: Rows) -> Mask:
        """The rows that `widened` gives an interval."""
        return np.asarray(sum((such for _, such in self._beyond(rows)), np.zeros(rows.size)) > 0)

    def _beyond(self, rows: Rows) -> Iterator[tuple[Beyond, Mask]]:
        """Each kind of row that has errors of its own and occurs here, with its rows."""
        report, categories = self.fitted.selection, self.fitted.design.categories
        for beyond in (each for each in (report.beyond if report else ()) if each.spreads):
            such = np.zeros(rows.size, bool)
            if (drift := beyond.spreads[0].drift) is not None:
                such = time_past(rows, drift.column, drift.last) > 0
            else:
                for category in (c for c in categories if c.name == beyond.column):
                    such |= category.codes(rows) < 0
            if such.any():
                yield beyond, such

    def modelled(
        self, output: int, rows: Rows, eta: Vector, errors: Vector, reach: float
    ) -> Matrix:
        """From the family, and the standard errors of `eta`, whose critical value is `reach`."""
        fitted, family, weights = self.fitted, self.fitted.distribution, self._precisions(rows)
        means, statistics = family.mean(eta), fitted.statistics[output]
        errors = errors * np.abs(family.link.slope(eta, means))
        errors = np.where(past_the_series(fitted, rows), np.nan, errors)
        if fitted.spreads and (spread := fitted.spreads[output]):
            errors *= reach / critical_value(self.level, None)
            return self._following(
                spread, rows, means, errors, float(statistics["df_residual"] or 1)
            )
        if "residual_sd" in statistics:
            noise = np.array(statistics["residual_sd"], float) / np.sqrt(weights)
            return family.link.interval(eta, reach * np.hypot(errors, noise))
        dispersion = np.array(statistics.get("dispersion"), float) / weights
        return self._quantiles(means, errors, dispersion, reach)

    def _following(
        self, spread: Spread, rows: Rows, means: Vector, errors: Vector, df: float
    ) -> Matrix:
        """Least squares takes the shape of its residuals. Other families keep their own."""
        family, weights = self.fitted.distribution, self._precisions(rows)
        dispersion = np.square(spread.sizes(rows, means)) / weights
        assert isinstance(family, ExponentialFamily)
        if family.is_least_squares:
            return spread.bounds(means, np.hypot(np.sqrt(dispersion), errors), self.level)
        if not family.estimates_dispersion:
            # Overdispersion is variation of the mean from row to row, which adds to its error.
            excess = np.maximum(dispersion - 1 / weights, 0) * family.variance(means)
            errors, dispersion = np.hypot(errors, np.sqrt(excess)), 1 / weights
        reach = critical_value(self.level, df * LOCAL_SHARE)
        return self._quantiles(means, errors, dispersion, reach)

    def _quantiles(self, means: Vector, errors: Vector, dispersion: Vector, reach: float) -> Matrix:
        """The normal tail beyond t's critical value allows for a dispersion that is estimated."""
        family, tail = self.fitted.distribution, float(two_sided_p(np.array(reach), None)) / 2
        return np.array([family.quantile(p, means, errors, dispersion) for p in (tail, 1 - tail)])

    def _precisions(self, rows: Rows) -> Vector:
        weights: Vector = np.ones(rows.size)
        if self.weights is not None:
            weights = np.asarray(rows.block.numbers[self.weights][rows.positions], float)
        return np.where(weights > 0, weights, np.nan) * self.replicates


def past_the_series(fitted: Fitted, rows: Rows) -> Mask:
    """The rows that may lie after a series with related neighbours. Its fit drifts off unseen."""
    if (neighbours := fitted.departures.neighbours) is None:
        return np.zeros(rows.size, bool)
    return np.asarray(time_past(rows, neighbours.clock, neighbours.last) != 0)


def validated_spreads(fitted: Fitted, interval: str | None) -> tuple[Spread, ...]:
    """By response, if the interval comes from them.

    The prediction interval does for the automatic model, and after folds forward in time.
    """
    report = fitted.selection
    if report is None or interval in (None, "confidence"):
        return ()
    is_usual = report.left_out is not None or report.forward or fitted.detail is not None
    return report.spreads if interval == "validated" or is_usual else ()


def clock_of(fitted: Fitted, interval: str | None) -> str | None:
    """The column of times that this kind of interval depends on."""
    if spreads := validated_spreads(fitted, interval):
        return spreads[0].drift.column if spreads[0].drift else None
    neighbours = fitted.departures.neighbours
    return neighbours.clock if neighbours and interval == "prediction" else None
