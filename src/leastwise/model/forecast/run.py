"""Runs a model forward on its own predictions, and finds how errors add up on the way.

Each period's noise, and each direction in which the coefficients are unsure, gets a path of its
own: the forecast again, with one standard deviation of it added. The squares of the paths'
distances from the forecast add up to its variance. That is exact for the noise of a linear model.
"""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from leastwise.data.block import Block
from leastwise.design.series.history import History
from leastwise.design.series.lagged import evaluated, source_types
from leastwise.design.series.timeline import gathered
from leastwise.errors import OptionError
from leastwise.formula.lags import LagColumns
from leastwise.model.fitted import Fitted
from leastwise.model.forecast.left_side import LeftSide, Values
from leastwise.model.prediction.flags import Cause
from leastwise.model.prediction.predict import Predictions, Predictor
from leastwise.numeric import Indices, Matrix
from leastwise.numeric.distributions import critical_value

# Units are run together while their paths have no more cells than this.
_MOST_CELLS = 2_000_000


def models_mean(fitted: Fitted) -> bool:
    """Whether a prediction can stand in for a later row's lag. A quantile or a class cannot."""
    return not (fitted.settings.quantile or fitted.design.classes)


@dataclass(frozen=True, slots=True, eq=False)
class Forecaster:
    """One model, ready to run."""

    points: Predictor
    bounds: Predictor  # for one step ahead; the same as `points` if the model gives none
    lags: LagColumns
    left: LeftSide
    correlation: float  # of neighbouring residuals

    @np.errstate(all="ignore")
    def forecast(self, history: History) -> Predictions:
        """On the scale of the response's column, by unit and then by period ahead."""
        if not models_mean(self.points.fitted):
            return self._from_known_lags(history)
        n_periods, n_units = history.rows.shape[1], len(history.rows)
        size = max(_MOST_CELLS // (n_periods * (n_periods + len(self.points.fitted.coef))), 1)
        each = [
            self._forecast(replace(history, rows=history.rows[start : start + size]))
            for start in range(0, n_units, size)
        ]
        return Predictions(
            np.concatenate([found.values for found in each], axis=2),
            np.concatenate([found.flags for found in each]),
            sum((found.causes for found in each), Counter[Cause]()),
        )

    def _from_known_lags(self, history: History) -> Predictions:
        """Quantiles, or the chances of classes. Their lags are all actual values."""
        rows = history.rows[:, history.n_past :].ravel()
        earlier = {name: (column, rows - k) for name, (column, k) in self.lags.sources.items()}
        block = gathered(history.block, history.at(rows), earlier)
        found = self.points.block(self._with_lags(history, block))
        values, higher = (
            self.left.to_column(own, block.numbers.__getitem__)
            for own in (found.values, found.values + 1e-6 * np.abs(found.values))
        )
        if (higher < values).any():
            raise OptionError(
                f"{self.left.name} falls as {self.left.column} rises, so their quantiles are not "
                f"the same.\nFit the quantiles of {self.left.column}, or of its logarithm."
            )
        return replace(found, values=values)

    def _forecast(self, history: History) -> Predictions:
        known = history.values(self.left.column)
        # A gap in the latest periods is forecast too, since what follows it may need it.
        periods = np.flatnonzero(np.isnan(known).any(axis=0))
        periods = periods[periods >= self.lags.depth]
        path = self._run(history, periods, np.zeros((1, len(known), len(periods))))
        ahead = periods[periods >= history.n_past]
        found = self.bounds.block(self._inputs(history, path, ahead))
        values = found.values.reshape(-1, len(known), len(ahead))
        if len(values) == 1:
            values = np.concatenate([values, np.full((2, *values.shape[1:]), np.nan)])
        elif self._reads_own_past:
            values = self._widened(values, history, path, periods)
        values = self.left.to_column(values, self._values(history, path, ahead))
        values[1:] = np.sort(values[1:], axis=0)
        return replace(found, values=values.reshape(3, 1, -1))

    @property
    def _reads_own_past(self) -> bool:
        return any(column == self.left.column and k for column, k in self.lags.sources.values())

    def _run(self, history: History, periods: Indices, shocks: Matrix) -> Matrix:
        """The response by path, unit and period. Each prediction has its shock added."""
        known = history.values(self.left.column)
        paths = np.repeat(known[None], len(shocks), axis=0)
        steps = np.split(np.arange(len(periods)), len(periods) if self._reads_own_past else 1)
        for now, step in ((periods[step], step) for step in steps):
            means = self.points.block(self._inputs(history, paths, now)).values
            means = means.reshape(*paths.shape[:2], -1) + shocks[:, :, step]
            found = self.left.to_column(means, self._values(history, paths, now))
            paths[:, :, now] = np.where(np.isnan(known[:, now]), found, known[:, now])
        return paths

    def _values(self, history: History, paths: Matrix, periods: Indices) -> Values:
        """What the left side reads beside its column."""

        def values(name: str) -> Matrix:
            column, k = self.lags.sources.get(name, (name, 0))
            whole = paths if column == self.left.column else history.values(column)
            return whole[..., periods - k]

        return values

    def _inputs(self, history: History, paths: Matrix, periods: Indices) -> Block:
        """A row for each path, unit and one of these periods, with the model's lags."""
        rows = np.tile(history.rows[:, periods].ravel(), len(paths))
        sources, response = self.lags.sources.items(), self.left.column
        others = {name: (column, rows - k) for name, (column, k) in sources if column != response}
        own = {n: paths[:, :, periods - k].ravel() for n, (c, k) in sources if c == response}
        block = gathered(history.block, history.at(rows), others)
        return self._with_lags(history, replace(block, numbers={**block.numbers, **own}))

    def _with_lags(self, history: History, block: Block) -> Block:
        return evaluated(self.lags, source_types(self.lags, history.types), block)

    def _widened(self, values: Matrix, history: History, path: Matrix, periods: Indices) -> Matrix:
        """The bounds for one step ahead, with the errors of the steps before added."""
        fitted, n_ahead = self.bounds.fitted, values.shape[2]
        reach = critical_value(self.bounds.level, fitted.freedom.most)
        inputs = self._inputs(history, path, periods)
        _, lower, upper = self.bounds.block(inputs).values.reshape(3, path.shape[1], -1)
        one_step = np.square((upper - lower) / (2 * reach))
        of_fit = self._errors_of_fit(inputs).reshape(-1, *one_step.shape)
        noise = np.sqrt(np.maximum(one_step - np.square(of_fit).sum(axis=0), 0))
        shocks = np.concatenate([self._carried(periods)[:, None] * noise, of_fit])
        paths, ahead = self._run(history, periods, shocks), periods[-n_ahead:]
        reached = self.left.of_column(paths[:, :, ahead], self._values(history, path, ahead))
        variances = np.square(reached - values[0]).sum(axis=0)
        if fitted.series:
            variances = _at_least(variances, np.square(fitted.series.errors))
        added = reach**2 * np.maximum(variances - one_step[:, -n_ahead:], 0)
        sides = np.sqrt(np.square(values[1:] - values[0]) + added)
        bounds = np.array([values[0] - sides[0], values[0] + sides[1]])
        bounds = np.maximum(bounds, 0) if fitted.distribution.complaint(-1) else bounds
        return np.concatenate([values[:1], bounds])

    def _carried(self, periods: Indices) -> Matrix:
        """The share of each period's noise in each later one's, where neighbours err alike."""
        later = periods - periods[:, None]
        shares = np.where(later < 0, 0, self.correlation ** np.abs(later))
        return np.asarray(shares / np.linalg.norm(shares, axis=0))

    def _errors_of_fit(self, inputs: Block) -> Matrix:
        """By direction and row: what one standard error of the coefficients adds to the mean."""
        fitted = self.points.fitted
        if fitted.uncertainty is None:
            return np.zeros((1, inputs.n_rows))
        screen, (output,) = self.points.screen, fitted.design.outputs
        rows = screen.usable(next(screen.cut(inputs, inputs.n_rows + 1)))[0]
        x, mean = self.points.predictors(rows), fitted.distribution.mean
        eta = self.points.eta(rows, x) / output.scale + output.shift
        moves = x @ fitted.uncertainty.root(0) / output.scale
        found = np.zeros((moves.shape[1], inputs.n_rows))
        found[:, rows.positions] = (mean(eta + moves) - mean(eta)).T
        return found


def _at_least(variances: Matrix, measured: Matrix) -> Matrix:
    """The larger of the two at each step. Past the measured steps, the last ratio holds."""
    n_steps = min(len(measured), variances.shape[1])
    ratios = np.maximum(measured[:n_steps] / variances[:, :n_steps], 1)
    ratios = np.pad(np.nan_to_num(ratios), [(0, 0), (0, variances.shape[1] - n_steps)], "edge")
    return np.maximum.accumulate(variances * ratios, axis=1)
