"""From a model and a table of the series so far to a table of forecasts."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from numbers import Integral

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from leastwise import limits
from leastwise.data.block import Block, ColumnType
from leastwise.data.source import Scan, Want
from leastwise.design.categorical import spell
from leastwise.design.filters.partition import level_codes
from leastwise.design.series.clock import readings
from leastwise.design.series.history import History
from leastwise.design.series.lagged import lacking_lags
from leastwise.design.series.timeline import Timeline
from leastwise.errors import DataError, FitError, OptionError
from leastwise.formula.lags import LagColumns
from leastwise.model.fitted import Fitted, Input
from leastwise.model.forecast.left_side import LeftSide
from leastwise.model.forecast.run import Forecaster
from leastwise.model.groups import Groups
from leastwise.model.kept import kept_terms
from leastwise.model.prediction.new_row_bounds import clock_of
from leastwise.model.prediction.new_rows import NewRows
from leastwise.model.prediction.notes import Cause, flag_notes
from leastwise.model.prediction.predict import FLAG_NAMES, Asked, Flag, Predictions, Predictor
from leastwise.notes import Note, counted
from leastwise.numeric import Indices, Matrix

# So many times the longest lag is read, to find a start from which to bridge the latest gaps.
_LOOK_BACK = 4
_MOST_CORRELATION = 0.99


@dataclass(frozen=True, slots=True, eq=False)
class Forecast:
    history: History
    response: str  # the column
    values: Matrix  # the prediction, the lower and the upper bound, by unit and period ahead
    flags: NDArray[np.uint8]
    notes: tuple[Note, ...]

    def table(self) -> pl.DataFrame:
        """A row for each unit and period."""
        history = self.history
        block = history.at(history.rows[:, history.n_past :])
        names = filter(None, [history.group, history.clock.column])
        columns = [_column(block, name, history.types[name]) for name in names]
        for name, values in zip(("prediction", "lower", "upper"), self.values, strict=True):
            columns.append(pl.Series(name, values.ravel(), nan_to_null=True))
        flags = pl.Series("flag", FLAG_NAMES, pl.Enum(FLAG_NAMES)).gather(self.flags.ravel())
        return pl.DataFrame([*columns, flags])


def forecast(
    model: Fitted | Groups,
    rows: NewRows,
    ahead: int,
    level: float | None = None,
    shown: tuple[int, int] | None = None,
) -> Forecast:
    """The next periods of each unit.

    For a plot, `shown` is how many past periods and units it has room for. The forecast then ends
    early if the inputs do.
    """
    if not isinstance(ahead, Integral) or ahead < 1:
        raise OptionError(f"ahead cannot be {ahead!r}.\nGive a whole number of periods, 1 or more.")
    limits.AHEAD.check(ahead, f"--ahead {ahead}")
    asked, groups = Asked("prediction", level), model if isinstance(model, Groups) else None
    fitted = model.example if isinstance(model, Groups) else kept_terms(model)
    time, group = _clock(fitted), fitted.settings.group or (groups and groups.grouping.by.name)
    needed = [*(groups or fitted).predictors, *filter(None, [fitted.settings.precisions])]
    lags = lacking_lags([*needed, *fitted.responses], rows.source)
    left = LeftSide.of(fitted.design.outputs[0].expression, lags)
    sources = {(name, 0) for name in (*needed, *fitted.responses) if name not in lags.expressions}
    sources = {*sources, *lags.sources.values()}
    _refuse_own_present(needed, lags, left)
    names = dict.fromkeys([time, *filter(None, [group]), *sorted(name for name, _ in sources)])
    wanted: dict[str, Want] = {
        n: fitted.inputs[n].type if n in fitted.inputs else "infer" for n in names
    }

    def work(scan: Scan) -> Forecast:
        line = Timeline.of(scan, rows.runner, time, group)
        n_shown, n_units = shown or (1, None)
        lengths = max(_LOOK_BACK * lags.depth, n_shown), ahead
        latest = line.latest(rows.runner, left.column, lengths[0])
        history = History.of(latest, scan.types, line.clock, group, left.column, lengths, n_units)
        history = _with_inputs(history, sources - {(left.column, 0)}, left.column, bool(shown))
        values = np.full((3, *history.rows[:, history.n_past :].shape), np.nan)
        flags = np.full(values.shape[1:], Flag.NEW_LEVEL, np.uint8)
        notes, causes = [*scan.notes], Counter[Cause]()
        for own, units in _models(fitted, groups, history):
            forecaster, doubts = _forecaster(own, asked, time, lags, left)
            theirs = replace(history, rows=history.rows[units])
            _check_past(found := forecaster.forecast(theirs), theirs, lags, left.column)
            values[:, units] = found.values.reshape(3, len(units), -1)
            flags[units] = found.flags.reshape(len(units), -1)
            causes += found.causes
            notes += doubts
        if fitted.series and fitted.inputs[left.column].low == 0:
            values = np.maximum(values, 0)  # a series whose least value is 0 counts something
        causes += Counter({Cause(FLAG_NAMES[f]): np.count_nonzero(flags & f.value) for f in Flag})
        notes += [*flag_notes(fitted, causes), *_untested(fitted, flags)]
        return Forecast(history, left.column, values, flags, tuple(dict.fromkeys(notes)))

    for name in (name for name in names if not rows.source.find(name)):
        raise DataError(
            f'the forecast needs "{name}", and {rows.source.name} has no such column.\n'
            "Give the series so far, and then the future inputs in rows without a response."
        )
    return rows.read(fitted, wanted, work)


def _clock(fitted: Fitted) -> str:
    """The column of times, if the model is of a kind that can be run forward."""
    if len(fitted.design.outputs) != 1 or fitted.settings.quantile:
        raise OptionError(
            "a forecast needs a model of the mean of one number, and not of classes, quantiles or "
            "several responses.\nUse predict, which gives the next period from the rows before."
        )
    if (time := fitted.settings.time or clock_of(fitted, "prediction")) is None:
        raise OptionError("this model has no clock.\nFit it with --time and the column of times.")
    return time


def _refuse_own_present(needed: list[str], lags: LagColumns, left: LeftSide) -> None:
    for name in needed:
        if name == left.column or (left.column, 0) in LagColumns.of([name]).sources.values():
            raise OptionError(
                f"the input {name} needs {left.column} of the very period that is forecast.\n"
                f"Fit the model with lag({name}, 1) in its place."
            )


def _with_inputs(
    history: History, sources: set[tuple[str, int]], response: str, may_end: bool
) -> History:
    """The history, if it has all the inputs of the periods ahead; or else as far as it has."""
    for column, k in sorted(sources, key=lambda source: source[::-1]):
        end = history.rows.shape[1] - k
        lacking = history.gaps(column)[:, history.n_past - k : end]
        if column == response or not lacking.any():
            continue
        step, unit = np.argwhere(lacking.T)[0]
        if not (may_end and step):
            place = history.block.origin.locate(history.rows[unit, history.n_past + step - k])
            raise DataError(
                f'the forecast needs "{column}" at {place}, and the table lacks it.\nGive future '
                f'inputs in rows without "{response}"'
                + (f", or forecast {counted(step, 'period')} ahead." if step else ".")
            )
        history = replace(history, rows=history.rows[:, : history.n_past + step])
    return history


def _check_past(found: Predictions, history: History, lags: LagColumns, response: str) -> None:
    """Raise an error if a unit's forecast lacks an earlier response."""
    shape = len(history.rows), -1
    first = np.isnan(found.values[0].reshape(shape)).any(axis=1)
    first &= ~(found.flags.reshape(shape) & Flag.NEW_LEVEL.value).any(axis=1)
    gaps = history.gaps(response)[:, history.n_past - lags.depth : history.n_past]
    for unit, period in np.argwhere(gaps & first[:, None])[-1:]:
        place = history.block.origin.locate(
            history.rows[unit, history.n_past - lags.depth + period]
        )
        raise DataError(
            f'the forecast needs "{response}" at {place}, and the table lacks it.\n'
            f"Give the last {counted(lags.depth, 'period')} or more."
        )


def _models(
    fitted: Fitted, groups: Groups | None, history: History
) -> Iterator[tuple[Fitted, Indices]]:
    """Each model with its units. A unit that has none is left with a new level."""
    if groups is None:
        yield fitted, np.arange(len(history.rows))
        return
    by, last = groups.grouping.by, history.at(history.rows[:, history.n_past - 1])
    codes = level_codes(by, fitted.row_filter([by.name]), last)
    for level in np.intersect1d(codes, groups.fitted_levels).tolist():
        yield groups.model(level), np.flatnonzero(codes == level)


def _forecaster(
    fitted: Fitted, asked: Asked, time: str, lags: LagColumns, left: LeftSide
) -> tuple[Forecaster, list[Note]]:
    """With a note if it gives no intervals."""
    # Later times are what a forecast is for. The series search tested its lags on them too.
    unbounded = fitted.inputs.keys() if fitted.series else fitted.inputs.keys() & {time}
    inputs = fitted.inputs | {n: Input(fitted.inputs[n].type, -np.inf, np.inf) for n in unbounded}
    fitted, correlation = msgspec.structs.replace(fitted, inputs=inputs), 0.0
    if (near := fitted.departures.neighbours) and left.column in lags.columns:
        # With its own past among the inputs a series cannot wander off unseen.
        assert fitted.uncertainty is not None
        departures = msgspec.structs.replace(fitted.departures, neighbours=None)
        uncertainty = msgspec.structs.replace(fitted.uncertainty, departures=departures)
        fitted = msgspec.structs.replace(fitted, uncertainty=uncertainty)
        correlation = min(near.correlation, _MOST_CORRELATION)
    points, notes = Predictor(fitted, Asked(fill=False)), []
    try:
        bounds = Predictor(fitted, replace(asked, fill=False), fitted.settings.precisions)
    except FitError as error:
        reason = error.message.splitlines()[0]
        bounds, notes = points, [Note("no-interval", reason[0].upper() + reason[1:])]
    return Forecaster(points, bounds, lags, left, correlation), notes


def _untested(fitted: Fitted, flags: NDArray[np.uint8]) -> Iterator[Note]:
    """Flags the periods past those that the series search tested."""
    if (series := fitted.series) and flags.shape[1] > len(series.errors):
        flags[:, len(series.errors) :] |= Flag.EXTRAPOLATION.value
        message = (
            f"The model was tested up to {counted(len(series.errors), 'period')} ahead. Later ones "
            "are flagged as extrapolation."
        )
        yield Note("extrapolation", message)


def _column(block: Block, name: str, column_type: ColumnType) -> pl.Series:
    """As the table has it. A date or time is by the local clock."""
    if column_type.is_labels:
        return pl.Series(name, block.labels[name].levels).gather(block.labels[name].codes)
    values = readings(block, name)[1]
    if column_type.kind == "date":
        return pl.Series(name, values.astype(np.int32)).cast(pl.Date)
    if column_type.kind == "datetime":
        return pl.Series(name, np.rint(values * 1e6).astype(np.int64)).cast(pl.Datetime)
    if column_type.kind == "time":
        return pl.Series(name, [spell(value, "time") for value in values.tolist()])
    return pl.Series(name, values if (values % 1).any() else values.astype(np.int64))
