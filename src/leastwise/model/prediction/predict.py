"""Predictions, with any intervals and their flags, a block at a time."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leastwise.data.block import Block
from leastwise.design.categorical import Category, spell
from leastwise.design.design import Design
from leastwise.design.encode import Encoder
from leastwise.design.factors import type_of
from leastwise.design.filters.row_filter import RowCounts
from leastwise.design.matrix import FEW_COLUMNS, DesignMatrix, is_sparse, rows_of
from leastwise.design.rows import Rows
from leastwise.errors import OptionError
from leastwise.kernels.dense import Panels
from leastwise.model.fitted import Constraints, Fitted, inputs_of
from leastwise.model.prediction.flags import (
    DEPENDENCY,
    FLAG_NAMES,
    LATER,
    MOST_NAMED,
    NEGATIVE,
    Cause,
    Flag,
)
from leastwise.model.prediction.intervals import Intervals
from leastwise.model.prediction.original_scale import OriginalScale
from leastwise.numeric import Mask, Matrix
from leastwise.settings import check_choice, check_fraction
from leastwise.summary.dataset import chunk_rows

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

    def counts(self) -> Counter[Cause]:
        """The causes, with the number of rows that have each flag."""
        flagged = {Cause(FLAG_NAMES[f]): np.count_nonzero(self.flags & f.value) for f in Flag}
        return self.causes + Counter(flagged)


class Predictor:
    def __init__(self, fitted: Fitted, asked: Asked, weights: str | None = None) -> None:
        """`weights` names the column that gives a new row's precision, for prediction intervals."""
        design = fitted.design
        check_threshold(design, asked.threshold)
        self.fitted, self.asked, self.encoder = fitted, asked, Encoder(design)
        self.level = asked.level or fitted.settings.level
        self.threshold = asked.threshold or fitted.settings.threshold
        self._intervals = None
        if asked.interval:
            self._intervals = Intervals(
                fitted, asked.interval, self.level, weights, asked.replicates
            )
        restored = range(len(design.outputs) if asked.original_scale else 0)
        self._scales = [OriginalScale(fitted, k, asked.median) for k in restored]
        self.screen = fitted.row_filter(fitted.predictors)
        if not asked.fill:
            self.screen = replace(self.screen, fills={})
        self._categories, numeric = design.categories, self.screen.numeric
        ranges = [fitted.inputs[name] for name in numeric]
        lows, highs = self._ranges = np.array(
            [[r.low for r in ranges], [r.high for r in ranges]], float
        )
        self._far = self.encoder.far_columns(dict(zip(numeric, highs - lows, strict=True)))
        unranged = design.inputs_without_range()
        self._ranges[:, [name in unranged for name in numeric]] = [[-np.inf], [np.inf]]
        wide = len(design.columns) > FEW_COLUMNS
        self._uncopied = not asked.interval and (wide or self._far is not None)
        self._uncopied |= wide and bool(fitted.smoothing)
        self.chunk_rows = chunk_rows(design.width // 2 if self._uncopied else design.width)
        if wide and self._uncopied:
            self.chunk_rows = self.encoder.wide_rows
            if asked.interval and fitted.uncertainty:
                self.chunk_rows = chunk_rows(fitted.uncertainty.roots[:, 0].size)
        self._straight = self._as_straight()

    @np.errstate(all="ignore")
    def block(self, block: Block) -> Predictions:
        """The predictions of all its rows."""
        if swept := self._swept(block):
            return swept
        design, causes = self.fitted.design, Counter[Cause]()
        shape = (3 if self.asked.interval else 1, len(design.output_names), block.n_rows)
        values = np.empty(shape)
        flags = np.full(block.n_rows, Flag.MISSING, np.uint8)
        for chunk in self.screen.cut(block, self.chunk_rows):
            rows, counts = self.screen.usable(chunk)
            x = self.predictors(rows)
            values[:, :, rows.positions] = self.values(rows, x)
            flags[rows.positions] = self._flags(rows, counts, x, causes)
            if self._categories:
                values[:, :, rows.indices[self.unknown_levels(rows)]] = np.nan
            if counts.unexposed and self.screen.exposure:
                unexposed = chunk.indices[self.screen.exposure.absent(chunk)]
                values[:, :, unexposed], flags[unexposed] = 0, Flag.NONE
        if self.fitted.ceiling is not None:
            capped = np.isclose(values[0, 0], self.fitted.ceiling, 1e-12, 0)
            flags[capped & (flags < Flag.MISSING)] |= Flag.CAPPED.value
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
        if self._far is None or design.plain_inputs != self.screen.numeric:
            return None
        asks_more = self.asked.interval or self.asked.original_scale
        if asks_more or design.offsets or fitted.constraints or fitted.quantile_order:
            return None
        scales = [1.0] * design.intercept + [variable.scale for variable in design.variables]
        return np.asarray(fitted.coef * np.array(scales)[:, None])

    def _swept(self, block: Block) -> Predictions | None:
        """The short way, for a dense array without gaps: one sweep predicts and checks ranges."""
        array, (low, high) = block.matrix, self._ranges
        if self._straight is None or not isinstance(array, np.ndarray):
            return None
        columns = Panels([array], self.encoder.shifts, ones=self.fitted.design.intercept)
        eta, outside = columns.checked_times(self._straight, self._ranges)
        causes: Counter[Cause] = Counter()
        if outside.any():
            cells = array[outside]
            if not np.isfinite(cells).all():
                return None
            counts = ((cells < low) | (cells > high)).sum(axis=0)
            for j in np.flatnonzero(counts):
                causes[Cause("extrapolation", self.screen.numeric[j])] = int(counts[j])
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
        if self.screen.exposure is None:
            return self.eta(rows)
        eta, exposed = np.full((rows.size, 1), -np.inf), ~self.screen.exposure.absent(rows)
        eta[exposed] = self.eta(rows.take(exposed))
        return eta

    def values(self, rows: Rows, x: DesignMatrix) -> Matrix:
        """By estimate or bound, output and row."""
        eta = self.eta(rows, x)
        if self._intervals is None:
            return self._predictions(rows, eta)[None]
        bounds = self._intervals.bounds(rows, x, eta, self._scales)
        return np.concatenate([self._predictions(rows, eta)[None], bounds])

    def _predictions(self, rows: Rows, eta: Matrix) -> Matrix:
        """As `_means`, on the scale that was asked for."""
        means = self._means(eta)
        for own, scale in zip(means, self._scales, strict=False):
            own[:] = scale.centre(own, scale.smearing(rows, own))
        return means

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
        observed = y.copy()
        for own, unit, scale in zip(
            observed.T, self.fitted.design.outputs, self._scales, strict=True
        ):
            own[:] = scale.undo(own / unit.scale + unit.shift)
        return observed, self._predictions(rows, eta.copy()).T

    def _flags(
        self, rows: Rows, counts: RowCounts, x: DesignMatrix, causes: Counter[Cause]
    ) -> NDArray[np.uint8]:
        """Each row's flag. The columns at fault are added to `causes`."""
        flags = self._out_of_range(rows, counts, causes).view(np.uint8)
        if (constraints := self.fitted.constraints) is not None:
            broken = _breaks(constraints, x)
            flags[broken] = Flag.EXTRAPOLATION
            causes[DEPENDENCY] += int(broken.sum())
        if self._intervals is not None:
            later, n_unbounded = self._intervals.later_rows(rows)
            flags[later] = Flag.EXTRAPOLATION
            causes[LATER] += n_unbounded
        if counts.filled:
            flags[rows.filled(counts.filled)] |= Flag.FILLED.value
        for flag, columns in (("missing", counts.missing), ("filled", counts.filled)):
            for name, count in columns.items():
                causes[Cause(flag, name)] += count
        for category in {c.expression: c for c in self._categories}.values():
            if (new := category.codes(rows) < 0).any():
                # A gap where training had none is no new level, though it is treated as one.
                new &= ~rows.filled(inputs_of(category.expression))
                flags[new] |= Flag.NEW_LEVEL.value
                causes += self._new_levels(category, rows.take(new))
        return flags

    def _out_of_range(self, rows: Rows, counts: RowCounts, causes: Counter[Cause]) -> Mask:
        """The rows with an input outside its training range. Such inputs are added to `causes`."""
        found, (lows, highs), names = np.zeros(rows.size, bool), self._ranges, self.screen.numeric
        beyond: Mask = (counts.extremes[0] < lows) | (-counts.extremes[1] > highs)
        if rows.panels and is_sparse(rows.panels[0]):
            panel: Any = rows.panels[0]
            stored, columns = panel.data, panel.indices
            outside = np.flatnonzero((stored < lows[columns]) | (stored > highs[columns]))
            found[rows_of(panel, outside)] = True
            # What is left are the columns in which a 0 would be new.
            beyond[: panel.shape[1]] &= ((lows > 0) | (highs < 0))[: panel.shape[1]]
            for j, count in Counter(columns[outside].tolist()).items():
                causes[Cause("extrapolation", names[j])] += 0 if beyond[j] else count
        for j in np.flatnonzero(beyond):
            own = (rows.column(names[j]) < lows[j]) | (rows.column(names[j]) > highs[j])
            found |= own
            causes[Cause("extrapolation", names[j])] += int(own.sum())
        return found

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


def _breaks(constraints: Constraints, x: DesignMatrix) -> Mask:
    """No training row broke these, so the model does not know what breaking them does."""
    return np.asarray((np.abs(x @ constraints.null) > constraints.tolerance).any(axis=1))


def check_threshold(design: Design, threshold: float | None) -> None:
    """Raise an OptionError if there is a threshold, and not two classes for it to part."""
    if threshold is not None and (design.classes is None or len(design.classes.levels) != 2):
        raise OptionError("--threshold needs a model of two classes.\nLeave it out.")
