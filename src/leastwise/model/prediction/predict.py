"""Predictions, their intervals and their flags, a block at a time."""

from collections import Counter
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leastwise.data.block import Block
from leastwise.design.categorical import Category, spell
from leastwise.design.design import Design
from leastwise.design.encode import Encoder
from leastwise.design.expression import undo
from leastwise.design.factors import type_of
from leastwise.design.filters.row_filter import RowCounts
from leastwise.design.matrix import FEW_COLUMNS, DesignMatrix, is_sparse, rows_of
from leastwise.design.rows import Rows
from leastwise.design.sandwich import row_variances
from leastwise.errors import DataError, FitError, OptionError
from leastwise.formula.parse import parse_expression
from leastwise.formula.syntax import column_names
from leastwise.kernels.dense import Panels
from leastwise.model.fitted import Constraints, Fitted
from leastwise.model.prediction.class_intervals import class_intervals
from leastwise.model.prediction.new_row_bounds import (
    NewRowBounds,
    past_the_series,
    validated_spreads,
)
from leastwise.model.prediction.notes import DEPENDENCY, LATER, MOST_NAMED, NEGATIVE, Cause
from leastwise.model.prediction.original_scale import own_smearing, smearing_of
from leastwise.model.smoothing import level_spreads, new_level_df, new_level_variances
from leastwise.numeric import Mask, Matrix, Vector
from leastwise.numeric.distributions import critical_value, critical_values
from leastwise.settings import check_choice, check_fraction
from leastwise.summary.dataset import chunk_rows


class Flag(IntEnum):
    """Bits. A row has all that apply, except that one that lacks an input is just missing."""

    NONE = 0
    EXTRAPOLATION = 1
    NEW_LEVEL = 2
    FILLED = 4
    CAPPED = 8
    MISSING = 16


_WORDS = ("extrapolation", "new-level", "filled", "capped", "missing")
FLAG_NAMES = tuple(
    "+".join(word for bit, word in enumerate(_WORDS) if flags >> bit & 1)
    for flags in range(Flag.MISSING + 1)
)
SEPARATED = "(separated)"  # among the dropped rows


@dataclass(frozen=True, slots=True)
class Asked:
    """What to give for each row."""

    interval: str | None = None
    level: float | None = None
    original_scale: bool = False
    threshold: float | None = None
    fill: bool = True  # if the model does. Made-up rows use a gap to ask for no prediction.
    residuals: bool = False
    replicates: int = 1  # a prediction interval is for the mean of so many new rows
    median: bool = False  # on the original scale, in place of the mean
    explain: bool = False

    @property
    def smeared(self) -> bool:
        """Whether it is the mean on the original scale."""
        return self.original_scale and not self.median

    def of(self, fitted: Fitted) -> "Asked":
        """For this model. A scale that the series search chose is not the user's, and is undone."""
        if not fitted.series or self.original_scale or self.residuals:
            return self
        return replace(self, original_scale=True, median=True)

    def __post_init__(self) -> None:
        if self.median and not self.original_scale:
            raise OptionError("--median goes with --original-scale.\nAdd that, or leave it out.")
        if self.interval is not None:
            check_choice("interval", self.interval, ("prediction", "confidence", "validated"))
        for option, example in (("level", 0.95), ("threshold", 0.3)):
            if getattr(self, option) is not None:
                check_fraction(option, getattr(self, option), example)


@dataclass(frozen=True, slots=True, eq=False)
class Predictions:
    """For every row of a block; NaN where there is none."""

    # By output (for a classifier, by class): the estimates, then any lower and upper bounds.
    values: Matrix
    flags: NDArray[np.uint8]
    causes: Counter[Cause] = field(default_factory=Counter)  # flagged rows, by what is at fault


class Predictor:
    def __init__(self, fitted: Fitted, asked: Asked, weights: str | None = None) -> None:
        """`weights` names the column that gives a new row's precision, for prediction intervals."""
        _check_possible(fitted, asked, weights)
        smeared = range(len(fitted.design.outputs) if asked.smeared else 0)
        self._smearing = {k: smearing_of(fitted, k) for k in smeared}
        self._spreads = validated_spreads(fitted, asked.interval)
        self.fitted, self.asked = fitted, asked
        self._level = asked.level or fitted.settings.level
        self._new_rows = NewRowBounds(fitted, self._level, weights, asked.replicates)
        self.threshold = asked.threshold or fitted.settings.threshold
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
        self._uncopied |= wide and bool(fitted.smoothing)
        self.chunk_rows = chunk_rows(width // 2 if self._uncopied else width)
        if wide and self._uncopied:
            self.chunk_rows = self.encoder.wide_rows
            if asked.interval and fitted.uncertainty:
                self.chunk_rows = chunk_rows(fitted.uncertainty.roots[:, 0].size)
        self._ranges[:, [name in levels for name in self._screen.numeric]] = -np.inf
        self._bounds_seen = self._ranges * np.array([[1], [-1]])
        self._straight = self._as_straight()

    @np.errstate(all="ignore")
    def block(self, block: Block) -> Predictions:
        if swept := self._swept(block):
            return swept
        design, causes = self.fitted.design, Counter[Cause]()
        shape = (3 if self.asked.interval else 1, len(design.output_names), block.n_rows)
        values = np.empty(shape)
        flags = np.full(block.n_rows, Flag.MISSING, np.uint8)
        for chunk in self._screen.cut(block, self.chunk_rows):
            rows, counts = self._screen.usable(chunk)
            x = self.predictors(rows)
            values[:, :, rows.positions] = self.values(rows, x)
            flags[rows.positions] = self._flags(rows, counts, x, causes)
            if self._categories:
                values[:, :, rows.indices[self.unknown_levels(rows)]] = np.nan
            if counts.unexposed and self._screen.exposure:
                unexposed = chunk.indices[self._screen.exposure.absent(chunk)]
                values[:, :, unexposed], flags[unexposed] = 0, Flag.NONE
        if self.fitted.ceiling is not None:
            flags[
                (flags < Flag.MISSING) & np.isclose(values[0, 0], self.fitted.ceiling, 1e-12, 0)
            ] |= Flag.CAPPED.value
        if flags.max(initial=0) >= Flag.MISSING:
            values[:, :, flags == Flag.MISSING] = np.nan
        return self._with_negatives_flagged(Predictions(values, flags, causes))

    def _with_negatives_flagged(self, found: Predictions) -> Predictions:
        """The identity and inverse links can give a count or an amount a mean below 0."""
        if self.fitted.link and self.fitted.distribution.complaint(-1):
            negative = (found.values[0] < 0).any(axis=0)
            found.flags[negative] |= Flag.EXTRAPOLATION.value
            found.causes[NEGATIVE] += int(negative.sum())
        return found

    def _as_straight(self) -> Matrix | None:
        """The coefficients of the table's own columns, if no more than their sum is asked."""
        fitted, design = self.fitted, self.fitted.design
        if self._far is None or design.plain_inputs != self._screen.numeric:
            return None
        if self.asked.interval or self.asked.original_scale or design.offsets or fitted.constraints:
            return None
        if fitted.quantile_order:
            return None
        scales = [1.0] * design.intercept + [variable.scale for variable in design.variables]
        return np.asarray(fitted.coef * np.array(scales)[:, None])

    def _swept(self, block: Block) -> Predictions | None:
        """The short way, for a dense array without gaps: one sweep predicts and checks ranges."""
        array, (low, high) = block.matrix, self._bounds_seen
        if self._straight is None or not isinstance(array, np.ndarray):
            return None
        columns = Panels([array], self.encoder.shifts, ones=self.fitted.design.intercept)
        eta, outside = columns.checked_times(self._straight, self._bounds_seen)
        causes: Counter[Cause] = Counter()
        if outside.any():
            cells = array[outside]
            if not np.isfinite(cells).all():
                return None
            counts = ((cells < low) | (cells > high)).sum(axis=0)
            for j in np.flatnonzero(counts):
                causes[Cause("extrapolation", self._screen.numeric[j])] = int(counts[j])
        flags = outside.view(np.uint8)  # true is Flag.EXTRAPOLATION
        return self._with_negatives_flagged(Predictions(self._means(eta)[None], flags, causes))

    def predictors(self, rows: Rows) -> DesignMatrix:
        """X, without a copy where that is possible."""
        if self._uncopied:
            return self.encoder.wide_predictors(rows, self._far)
        return DesignMatrix(self.encoder.predictors(rows))

    def eta(self, rows: Rows, x: DesignMatrix | None = None) -> Matrix:
        """The linear predictors, in the solver's units."""
        eta = (self.predictors(rows) if x is None else x) @ self.fitted.coef
        offset = self.encoder.offset(rows)
        eta = eta if offset is None else eta + offset
        if self.fitted.detail is not None:
            eta = self.fitted.detail.added_to(eta, rows)
        return self.fitted.held(eta)

    def eta_of_any(self, rows: Rows) -> Matrix:
        """As `eta`, also for rows of no exposure: theirs is minus infinity."""
        if self._screen.exposure is None:
            return self.eta(rows)
        eta, exposed = np.full((rows.size, 1), -np.inf), ~self._screen.exposure.absent(rows)
        eta[exposed] = self.eta(rows.take(exposed))
        return eta

    def values(self, rows: Rows, x: DesignMatrix) -> Matrix:
        """By estimate or bound, output and row."""
        eta = self.eta(rows, x)
        if not self.asked.interval:
            return self._predictions(rows, eta)[None]
        if self.fitted.gives_probabilities:
            return np.array([self._means(eta), *self._probability_bounds(rows, x, eta)])
        if self._spreads:
            return self._validated(rows, eta)
        bounds = [
            self._bounds(rows, x, eta[:, k] / y.scale + y.shift, k)
            for k, y in enumerate(self.fitted.design.output_variables)
        ]
        return np.concatenate([self._predictions(rows, eta)[None], np.stack(bounds, axis=1)])

    def _predictions(self, rows: Rows, eta: Matrix) -> Matrix:
        """As `_means`, on the scale that was asked for."""
        means = self._means(eta)
        if not self.asked.original_scale:
            return means
        return np.array([self._restored_mean(k, rows, own) for k, own in enumerate(means)])

    def _means(self, eta: Matrix) -> Matrix:
        """The predictions, by output and row. They take the place of `eta`."""
        fitted = self.fitted
        if fitted.gives_probabilities:
            return fitted.distribution.mean(eta).T
        means = np.ascontiguousarray(eta.T)
        for k, output in enumerate(fitted.design.output_variables):
            row = means[k]
            if output.scale != 1:
                row /= output.scale
            row += output.shift
            if not fitted.distribution.is_least_squares:
                with np.errstate(all="ignore"):
                    row[:] = fitted.distribution.mean(row)
        return means

    def on_original_scale(self, rows: Rows, y: Matrix, eta: Matrix) -> tuple[Matrix, Matrix]:
        """The responses and their predictions, by row and output."""
        each = enumerate(self.fitted.design.output_variables)
        observed = [self._restored(k, y[:, k] / own.scale + own.shift) for k, own in each]
        return np.array(observed).T, self._predictions(rows, eta.copy()).T

    def _restored_mean(self, output: int, rows: Rows, means: Vector) -> Vector:
        """As `_restored`, for means."""
        if (found := self._smearing.get(output)) is None:
            return self._restored(output, means)
        bend, smearing = found
        return bend.mean(means, smearing + own_smearing(self.fitted, output, bend, rows, means))

    def _restored(self, output: int, values: Matrix) -> Matrix:
        """On the scale that was asked for."""
        outputs = self.fitted.design.outputs
        if not (self.asked.original_scale and outputs):
            return values
        return undo(parse_expression(outputs[output].expression), values)

    def _flags(
        self, rows: Rows, counts: RowCounts, x: DesignMatrix, causes: Counter[Cause]
    ) -> NDArray[np.uint8]:
        """Each row's flag. The columns at fault are added to `causes`."""
        flags = np.zeros(rows.size, np.uint8)
        beyond: Mask = np.logical_or(*(counts.extremes[:2] < self._ranges))
        if rows.panels and is_sparse(rows.panels[0]):
            panel: Any = rows.panels[0]
            lows, negated_highs = self._ranges[:, panel.indices]
            outside = np.flatnonzero((panel.data < lows) | (panel.data > -negated_highs))
            flags[rows_of(panel, outside)] = Flag.EXTRAPOLATION
            # What is left are the columns in which a 0 would be new.
            beyond[: panel.shape[1]] &= (self._ranges[:, : panel.shape[1]] > 0).any(axis=0)
            for index, count in Counter(panel.indices[outside].tolist()).items():
                if not beyond[index]:
                    causes[Cause("extrapolation", self._screen.numeric[index])] += count
        for index in np.flatnonzero(beyond):
            name, (low, negated_high) = self._screen.numeric[index], self._ranges[:, index]
            outside = np.flatnonzero(
                (rows.column(name) < low) | (rows.column(name) > -negated_high)
            )
            flags[outside] = Flag.EXTRAPOLATION
            causes[Cause("extrapolation", name)] += len(outside)
        if (constraints := self.fitted.constraints) is not None:
            broken = _breaks(constraints, x)
            flags[broken] = Flag.EXTRAPOLATION
            causes[DEPENDENCY] += int(broken.sum())
        if self.asked.interval == "prediction" and not self._spreads:
            later = past_the_series(self.fitted, rows)
            flags[later] = Flag.EXTRAPOLATION
            causes[LATER] += int((later & ~self._new_rows.is_measured(rows)).sum())
        if counts.filled:
            flags[rows.filled(counts.filled)] |= Flag.FILLED.value
        for flag, columns in (("missing", counts.missing), ("filled", counts.filled)):
            for name, count in columns.items():
                causes[Cause(flag, name)] += count
        for category in {c.expression: c for c in self._categories}.values():
            if (new := category.codes(rows) < 0).any():
                # A gap where training had none is no new level, though it is treated as one.
                new &= ~rows.filled(column_names(parse_expression(category.expression)))
                flags[new] |= Flag.NEW_LEVEL.value
                causes += self._new_levels(category, rows.take(new))
        return flags

    def _new_levels(self, category: Category, rows: Rows) -> Counter[Cause]:
        """The count of these rows, and one more of their levels than a note will name."""
        found = Counter({Cause("new-level", category.name): rows.size})
        if category.margins:
            return found
        if category.values is None:
            labels = rows.labels(category.name)
            levels = [labels.levels[k] for k in np.unique(labels.codes)[: MOST_NAMED + 1]]
        else:
            types = {name: column.type for name, column in self.fitted.inputs.items()}
            values = np.unique(rows.values(category.expression))[: MOST_NAMED + 1].tolist()
            levels = [spell(value, type_of(category.expression, types).kind) for value in values]
        return found + Counter(Cause("new-level", category.name, level) for level in levels)

    def unknown_levels(self, rows: Rows) -> Mask:
        """The rows with a new level that leaves them without a prediction.

        Rows like those that training left out as separated have none either.
        """
        new = np.zeros(rows.size, bool)
        for category in self._categories:
            if not category.takes_new_levels:
                new |= category.codes(rows) < 0
        if self.fitted.constraints and SEPARATED in self.fitted.rows.dropped:
            new |= _breaks(self.fitted.constraints, self.predictors(rows))
        return new

    def labelled(self, rows: Rows) -> Rows:
        """Those that can be judged: without a new class, or a level that has no prediction."""
        classes, unknown = self.fitted.design.classes, self.unknown_levels(rows)
        return rows.take(~(unknown if classes is None else unknown | (classes.codes(rows) < 0)))

    def _errors(self, rows: Rows, x: DesignMatrix, output: int) -> Vector:
        """The standard errors of a linear predictor."""
        fitted, uncertainty = self.fitted, self.fitted.uncertainty
        assert uncertainty is not None
        variances = row_variances(x, uncertainty.root(output))
        if uncertainty.level_roots is not None:
            variances += row_variances(x, uncertainty.level_root(output))
        errors: Vector = np.sqrt(variances) / fitted.design.output_variables[output].scale
        if not fitted.smoothing:
            return errors
        return np.hypot(errors, np.sqrt(new_level_variances(fitted, rows)))

    def _reach(self, rows: Rows, x: DesignMatrix, output: int) -> Vector:
        """Each row's critical value. NaN where its fit rests on a single row or cluster."""
        df = np.minimum(self.fitted.freedom.of(x, [output]), new_level_df(self.fitted, rows))
        return critical_values(self._level, df)

    @np.errstate(all="ignore")
    def _validated(self, rows: Rows, eta: Matrix) -> Matrix:
        """As `values`, with bounds from held-out errors."""
        fitted, family, found = self.fitted, self.fitted.distribution, []
        for k, y in enumerate(fitted.design.output_variables):
            means = family.mean(eta[:, k] / y.scale + y.shift)
            bounds = self._new_rows.validated(self._spreads[k], rows, means)
            bounds = self._new_rows.widened(bounds, k, rows, means)
            found.append(
                np.vstack([self._restored_mean(k, rows, means), self._restored(k, bounds)])
            )
        return np.stack(found, axis=1)

    @np.errstate(all="ignore")
    def _bounds(self, rows: Rows, x: DesignMatrix, eta: Vector, output: int) -> Matrix:
        """The lower and the upper end of each row's interval, on the scale that was asked for."""
        errors, reach = self._errors(rows, x, output), self._reach(rows, x, output)
        if self.asked.interval != "confidence":
            usual = critical_value(self._level, self.fitted.freedom.most)
            # Where no residual shows the error of the fit, the noise of other rows stands in.
            lone = np.hypot(errors, self.fitted.freedom.unseen(x, output) * self._noise(output))
            errors = np.where(np.isnan(reach), lone, errors * (reach / usual))
            bounds = self._new_rows.modelled(output, rows, eta, errors, usual)
            means = self.fitted.distribution.mean(eta)
            return self._restored(output, self._new_rows.widened(bounds, output, rows, means))
        family = self.fitted.distribution
        if (found := self._smearing.get(output)) is None:
            return self._restored(output, family.link.interval(eta, reach * errors))
        (bend, common), means = found, family.mean(eta)
        smearing = common + own_smearing(self.fitted, output, bend, rows, means)
        unsure = bend.smearing_errors(self.fitted, output, smearing) / family.link.slope(eta, means)
        return bend.mean(family.link.interval(eta, reach * np.hypot(errors, unsure)), smearing)

    def _noise(self, output: int) -> float:
        """The root of the dispersion."""
        found = self.fitted.statistics[output]
        return float(found.get("residual_sd") or float(found.get("dispersion") or 0) ** 0.5)

    def _probability_bounds(self, rows: Rows, x: DesignMatrix, eta: Matrix) -> Matrix:
        """By end, class and row. They are symmetric in the link."""
        uncertainty, mean = self.fitted.uncertainty, self.fitted.distribution.mean
        assert uncertainty is not None
        if eta.shape[1] > 1:
            own = level_spreads(self.fitted, rows, x)
            reach = np.max([self._reach(rows, x, k) for k in range(eta.shape[1])], axis=0)
            return class_intervals(self.fitted.distribution, x, eta, uncertainty.roots, own, reach)
        reach = (self._reach(rows, x, 0) * self._errors(rows, x, 0))[:, None]
        return np.sort([mean(eta - reach).T, mean(eta + reach).T], axis=0)


def _breaks(constraints: Constraints, x: DesignMatrix) -> Mask:
    """No training row broke these, so the model does not know what breaking them does."""
    return np.asarray((np.abs(x @ constraints.null) > constraints.tolerance).any(axis=1))


def check_threshold(design: Design, threshold: float | None) -> None:
    """Raise an OptionError if there is a threshold, and not two classes for it to part."""
    if threshold is not None and (design.classes is None or len(design.classes.levels) != 2):
        raise OptionError("--threshold needs a model of two classes.\nLeave it out.")


def _check_possible(fitted: Fitted, asked: Asked, weights: str | None) -> None:
    classes = fitted.design.classes
    check_threshold(fitted.design, asked.threshold)
    if asked.interval in ("prediction", "validated") and classes:
        raise OptionError(
            "a class has no prediction interval.\n"
            "Use --interval confidence for intervals on the probabilities."
        )
    needed = fitted.settings.precisions
    if asked.interval in ("prediction", "validated") and needed and weights is None:
        raise DataError(
            f"a row's prediction interval depends on its weight, and there is no column {needed}."
            "\nAdd that column, or use --interval confidence for the mean."
        )
    if asked.interval == "confidence" and fitted.detail is not None:
        raise OptionError(
            "the detail of this model has no standard errors, so it gives no confidence intervals."
            "\nSelect it again with --no-detail"
            + ("." if classes else ", or use --interval prediction.")
        )
    if validated_spreads(fitted, asked.interval):
        return
    if asked.interval == "validated":
        raise OptionError(
            "this model holds no held-out errors, which validated intervals come from.\n"
            "Choose it with select, on 10 rows or more; or use --interval prediction."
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
