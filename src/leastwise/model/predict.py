"""Predictions, their intervals and their flags, a block at a time."""

from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leastwise.data.block import Block
from leastwise.design.encode import Encoder
from leastwise.design.expression import undo
from leastwise.design.matrix import FEW_COLUMNS, DesignMatrix, is_sparse, rows_of
from leastwise.design.row_filter import RowCounts
from leastwise.design.rows import Rows
from leastwise.errors import FitError, OptionError
from leastwise.formula.parse import parse_expression
from leastwise.formula.syntax import column_names
from leastwise.model.fitted import Fitted
from leastwise.numeric import Indices, Mask, Matrix, Vector
from leastwise.numeric.distributions import critical_value, two_sided_p
from leastwise.settings import check_choice, check_fraction
from leastwise.summary.dataset import chunk_rows


class Flag(IntEnum):
    NONE = 0
    EXTRAPOLATION = 1
    NEW_LEVEL = 2
    MISSING = 3
    FILLED = 4


FLAG_NAMES = ("", "extrapolation", "new-level", "missing", "filled")


@dataclass(frozen=True, slots=True)
class Asked:
    """What to give for each row."""

    interval: str | None = None
    level: float | None = None
    original_scale: bool = False
    threshold: float | None = None
    fill: bool = True  # if the model does. Made-up rows use a gap to ask for no prediction.

    def __post_init__(self) -> None:
        if self.interval is not None:
            check_choice("interval", self.interval, ("prediction", "confidence"))
        for option, example in (("level", 0.95), ("threshold", 0.3)):
            if getattr(self, option) is not None:
                check_fraction(option, getattr(self, option), example)


@dataclass(frozen=True, slots=True, eq=False)
class Predictions:
    """For every row of a block; NaN where there is none."""

    # By output (for a classifier, by class): the estimates, then any lower and upper bounds.
    values: Matrix
    flags: NDArray[np.uint8]


class Predictor:
    def __init__(self, fitted: Fitted, asked: Asked, weights: str | None = None) -> None:
        """`weights` names the column that gives a new row's precision, for prediction intervals."""
        _check_possible(fitted, asked)
        self.fitted, self.asked, self._weights = fitted, asked, weights
        self.encoder = Encoder(fitted.design)
        self._screen = fitted.row_filter(fitted.predictors)
        if not asked.fill:
            self._screen = replace(self._screen, fills={})
        self._categories = fitted.design.categories
        levels = fitted.design.inputs_without_range()
        ranges = [fitted.inputs[name] for name in self._screen.numeric]
        self._ranges = np.array([[r.low for r in ranges], [-(r.high or 0) for r in ranges]], float)
        spans = dict(zip(self._screen.numeric, -self._ranges.sum(axis=0), strict=True))
        self._far = self.encoder.far_columns(spans)
        wide, width = len(fitted.design.columns) > FEW_COLUMNS, fitted.design.width
        self._uncopied = not asked.interval and (wide or self._far is not None)
        self.chunk_rows = chunk_rows(width // 2 if self._uncopied else width)
        if wide and self._uncopied:
            self.chunk_rows = self.encoder.wide_rows
        self._ranges[:, [name in levels for name in self._screen.numeric]] = -np.inf
        self._reach = 0.0
        if asked.interval and fitted.uncertainty:
            self._reach = critical_value(
                asked.level or fitted.settings.level, fitted.uncertainty.df
            )

    def block(self, block: Block) -> Predictions:
        design = self.fitted.design
        shape = (3 if self.asked.interval else 1, len(design.output_names), block.n_rows)
        values = np.empty(shape)
        flags = np.full(block.n_rows, Flag.MISSING, np.uint8)
        for chunk in self._screen.cut(block, self.chunk_rows):
            rows, counts = self._screen.usable(chunk)
            x = self.predictors(rows)
            values[:, :, rows.positions] = self.values(rows, x)
            flags[rows.positions] = self.flags(rows, counts, x)
            if self._categories:
                values[:, :, rows.indices[self.unknown_levels(rows)]] = np.nan
        if flags.max(initial=0) >= Flag.MISSING:
            values[:, :, flags == Flag.MISSING] = np.nan
        return Predictions(values, flags)

    def predictors(self, rows: Rows) -> DesignMatrix:
        """X, without a copy where that is possible."""
        if self._uncopied:
            return self.encoder.wide_predictors(rows, self._far)
        return DesignMatrix(self.encoder.predictors(rows))

    def eta(self, rows: Rows, x: DesignMatrix | None = None) -> Matrix:
        """The linear predictors, in the solver's units."""
        eta = (self.predictors(rows) if x is None else x) @ self.fitted.coef
        offset = self.encoder.offset(rows)
        return eta if offset is None else eta + offset

    def values(self, rows: Rows, x: DesignMatrix) -> Matrix:
        """By estimate or bound, output and row."""
        fitted, eta = self.fitted, self.eta(rows, x)
        if fitted.gives_probabilities:
            return self._probabilities(x, eta)
        values = np.empty((3 if self.asked.interval else 1, eta.shape[1], rows.size))
        for k, output in enumerate(fitted.design.output_variables):
            np.divide(eta[:, k], output.scale, out=values[0, k])
            values[0, k] += output.shift
            if self.asked.interval:
                values[1:, k] = self._bounds(rows, values[0, k], self._errors(x, k), k)
            with np.errstate(all="ignore"):
                values[0, k] = fitted.distribution.mean(values[0, k])
            if self.asked.original_scale and fitted.design.outputs:
                values[:, k] = undo(parse_expression(output.expression), values[:, k])
        return values

    def flags(self, rows: Rows, counts: RowCounts, x: DesignMatrix) -> NDArray[np.uint8]:
        flags = np.zeros(rows.size, np.uint8)
        beyond: Mask = np.logical_or(*(counts.extremes[:2] < self._ranges))
        if rows.panels and is_sparse(rows.panels[0]):
            panel: Any = rows.panels[0]
            lows, negated_highs = self._ranges[:, panel.indices]
            outside = np.flatnonzero((panel.data < lows) | (panel.data > -negated_highs))
            flags[rows_of(panel, outside)] = Flag.EXTRAPOLATION
            # What is left are the columns in which a 0 would be new.
            beyond[: panel.shape[1]] &= (self._ranges[:, : panel.shape[1]] > 0).any(axis=0)
        for index in np.flatnonzero(beyond):
            column, (low, negated_high) = (
                rows.column(self._screen.numeric[index]),
                self._ranges[:, index],
            )
            flags[(column < low) | (column > -negated_high)] = Flag.EXTRAPOLATION
        if (constraints := self.fitted.constraints) is not None:
            # No training row broke these, so the model does not know what breaking them does.
            flags[(np.abs(x @ constraints.null) > constraints.tolerance).any(axis=1)] = (
                Flag.EXTRAPOLATION
            )
        if counts.filled:
            flags[rows.filled(counts.filled)] = Flag.FILLED
        for category in self._categories:
            # A gap where training had none is no new level, though it is treated as one.
            gaps = rows.filled(column_names(parse_expression(category.expression)))
            flags[(category.codes(rows) < 0) & ~gaps] = Flag.NEW_LEVEL
        return flags

    def unknown_levels(self, rows: Rows) -> Mask:
        """The rows with a new level that leaves them without a prediction."""
        new = np.zeros(rows.size, bool)
        for category in self._categories:
            if not category.takes_new_levels:
                new |= category.codes(rows) < 0
        return new

    def _errors(self, x: DesignMatrix, output: int) -> Vector:
        """The standard errors of a linear predictor."""
        assert self.fitted.uncertainty is not None
        spread = x @ self.fitted.uncertainty.root(output)
        errors: Vector = np.sqrt(np.einsum("ij,ij->i", spread, spread))
        return errors / self.fitted.design.output_variables[output].scale

    @np.errstate(all="ignore")
    def _bounds(self, rows: Rows, eta: Vector, errors: Vector, output: int) -> Matrix:
        """The lower and the upper end of each row's interval."""
        family, statistics = self.fitted.distribution, self.fitted.statistics[output]
        if self.asked.interval == "confidence":
            return family.link.interval(eta, self._reach * errors)
        weights = np.ones(rows.size)
        if self._weights is not None:
            weights = np.asarray(rows.block.numbers[self._weights][rows.positions], float)
            weights = np.where(weights > 0, weights, np.nan)
        if "residual_sd" in statistics:
            noise = np.array(statistics["residual_sd"], float) / np.sqrt(weights)
            return family.link.interval(eta, self._reach * np.hypot(errors, noise))
        # The normal tail beyond t's critical value allows for a dispersion that is estimated.
        tail, mean = float(two_sided_p(np.array(self._reach), None)) / 2, family.mean(eta)
        errors = errors * np.abs(family.link.slope(eta, mean))
        dispersion = np.array(statistics.get("dispersion"), float) / weights
        return np.array([family.quantile(p, mean, errors, dispersion) for p in (tail, 1 - tail)])

    def _probabilities(self, x: DesignMatrix, eta: Matrix) -> Matrix:
        """Intervals are symmetric in the link: in each class's log-odds against all the others."""
        fitted, mean = self.fitted, self.fitted.distribution.mean
        probabilities = mean(eta).T
        if not self.asked.interval or fitted.uncertainty is None:
            return probabilities[None]
        if eta.shape[1] == 1:
            reach = self._reach * self._errors(x, 0)[:, None]
            ends = np.sort([mean(eta - reach).T, mean(eta + reach).T], axis=0)
            return np.array([probabilities, *ends])
        every = np.vstack([np.zeros(len(x)), eta.T])
        spread = np.concatenate(
            [
                np.zeros((1, len(x), fitted.uncertainty.roots.shape[2])),
                x.dense() @ fitted.uncertainty.roots,
            ]
        )
        values = np.array([probabilities] * 3)
        for k in range(len(every)):
            rivals = np.arange(len(every)) != k
            against = np.logaddexp.reduce(every[rivals], axis=0)
            shares = np.exp(every[rivals] - against)
            errors = np.linalg.norm(
                spread[k] - (shares[:, :, None] * spread[rivals]).sum(axis=0), axis=1
            )
            log_odds = every[k] - against + np.outer([-1, 1], self._reach * errors)
            values[1:, k] = np.exp(-np.logaddexp(0, -log_odds))
        return values


def choose_classes(estimates: Matrix, threshold: float | None) -> Indices:
    """From estimates by class and row. Of two classes, the second if it reaches the threshold."""
    if len(estimates) == 2:
        return np.where(estimates[1] >= (0.5 if threshold is None else threshold), 1, 0)
    chosen: Indices = estimates.argmax(axis=0)
    return chosen


def _check_possible(fitted: Fitted, asked: Asked) -> None:
    classes = fitted.design.classes
    if asked.threshold is not None and (classes is None or len(classes.levels) != 2):
        raise OptionError("--threshold needs a model of two classes.\nPredict without it.")
    if asked.interval == "prediction" and classes:
        raise OptionError(
            "a class has no prediction interval.\n"
            "Use --interval confidence for intervals on the probabilities."
        )
    if asked.interval and fitted.uncertainty is None:
        raise FitError(
            "this model has no standard errors, so it gives no intervals; its notes say why.\n"
            "Predict without --interval."
        )
    if asked.interval and fitted.listed.start:
        raise FitError(
            "absorbed effects have no standard errors, so this model gives no intervals.\n"
            "Predict without --interval, or write the category as factor() or shrunk()."
        )
