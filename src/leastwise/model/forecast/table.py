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
from leastwise.design.series.clock import readings
from leastwise.design.series.history import History
from leastwise.design.series.lagged import lacking_lags
from leastwise.design.series.spikes import MOST_PERIODS, Spikes
from leastwise.design.series.timeline import Timeline
from leastwise.errors import DataError, FitError, OptionError
from leastwise.formula.lags import LagColumns
from leastwise.formula.syntax import Name
from leastwise.model.fitted import Fitted, Input
from leastwise.model.forecast.left_side import LeftSide
from leastwise.model.forecast.run import Forecaster, models_mean
from leastwise.model.groups import Groups
from leastwise.model.kept import kept_terms
from leastwise.model.prediction.flags import Cause, Flag, flag_notes
from leastwise.model.prediction.intervals import clock_of
from leastwise.model.prediction.new_rows import NewRows
from leastwise.model.prediction.predict import Asked, Predictions, Predictor
from leastwise.model.prediction.table import prediction_columns
from leastwise.notes import Note, counted
from leastwise.numeric import Indices, Matrix

# So many times the longest lag is read, to find a start from which to bridge the latest gaps.
_LOOK_BACK = 4
_MOST_CORRELATION = 0.99


@dataclass(frozen=True, slots=True, eq=False)
class Forecast:
    fitted: Fitted
    history: History
    response: str  # the column
    # The prediction and its two bounds, or each quantile or class; by unit and period ahead.
    values: Matrix
    flags: NDArray[np.uint8]
    notes: tuple[Note, ...]

    def table(self) -> pl.DataFrame:
        """A row for each unit and period."""
        fitted, history = self.fitted, self.history
        block = history.at(history.rows[:, history.n_past :])
        names = filter(None, [history.group, history.clock.column])
        columns = [_column(block, name, history.types[name]) for name in names]
        written = history.types[history.clock.column].date_format or ""
        if history.clock.step.unit == "month" and written and "%d" not in written:
            columns[-1] = columns[-1].dt.strftime(written)  # periods, such as 2024Q1
        values = self.values.reshape(-1, len(fitted.design.output_names), self.flags.size)
        found = Predictions(values, self.flags.ravel())
        return pl.DataFrame(columns + prediction_columns(fitted, found, fitted.settings.threshold))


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
    groups = model if isinstance(model, Groups) else None
    fitted = model.example if isinstance(model, Groups) else kept_terms(model)
    asked = Asked("prediction" if models_mean(fitted) else None, level)
    time, group = _clock(fitted), fitted.settings.group or (groups and groups.grouping.by.name)
    weights = fitted.settings.precisions if asked.interval else None
    needed = [*(groups or fitted).predictors, *filter(None, [weights])]
    read = [*needed, *(() if fitted.design.classes else fitted.responses)]
    lags = lacking_lags(read, rows.source)
    left = _left_side(fitted, lags)
    sources = {(name, 0) for name in (*read, left.column) if name not in lags.expressions}
    sources |= {*lags.sources.values()}
    _refuse_own_present(needed, left)
    if not asked.interval:
        _refuse_own_forecasts(fitted, lags, left.column, ahead, level)
    names = dict.fromkeys([time, *filter(None, [group]), *sorted(name for name, _ in sources)])
    wanted: dict[str, Want] = {
        n: fitted.inputs[n].type if n in fitted.inputs else "infer" for n in names
    }
    wanted[time] = wanted[time] if time in fitted.inputs else "clock"

    def work(scan: Scan) -> Forecast:
        line = Timeline.of(scan, rows.runner, time, group)
        n_shown, n_units = shown or (1, None)
        lengths = max(_LOOK_BACK * lags.depth, n_shown), ahead
        n_read = max(lengths[0], MOST_PERIODS if fitted.series else 0)
        latest = line.latest(rows.runner, left.column, n_read)
        history = History.of(latest, scan.types, line.clock, group, left.column, lengths, n_units)
        notes, causes = [*scan.notes], Counter[Cause]()
        is_withheld = np.zeros(history.rows.shape, bool)
        if fitted.series:
            spikes = Spikes.of(left.column, line.clock, group, fitted.series.season, latest)
            is_doubtful = spikes.among(history.block, spikes.last)[history.rows].any(axis=1)
            if is_doubtful.all():
                raise DataError(spikes.doubt)
            is_due = spikes.among(history.block, spikes.due, time)[history.rows]
            is_withheld = is_due | is_doubtful[:, None]
            history = replace(history, block=spikes.blanked(history.block))
            notes += spikes.notes()
            if is_due[:, history.n_past :].any():
                notes.append(spikes.holiday)
        history = _with_inputs(history, sources - {(left.column, 0)}, left.column, bool(shown))
        n_values = 3 if asked.interval else len(fitted.design.output_names)
        values = np.full((n_values, *history.rows[:, history.n_past :].shape), np.nan)
        flags = np.full(values.shape[1:], Flag.NEW_LEVEL, np.uint8)
        for own, units in _models(fitted, groups, history):
            forecaster, doubts = _forecaster(own, asked, time, lags, left)
            theirs = replace(history, rows=history.rows[units])
            found = forecaster.forecast(theirs)
            values[:, units] = found.values.reshape(n_values, len(units), -1)
            flags[units] = found.flags.reshape(len(units), -1)
            causes += found.causes
            notes += doubts
        notes += _lacking_past(values[0], flags, history, lags, left.column)
        is_withheld = is_withheld[:, history.n_past : history.rows.shape[1]]
        values[:, is_withheld], flags[is_withheld] = np.nan, Flag.MISSING
        if fitted.series and fitted.inputs[left.column].low == 0:
            values = np.maximum(values, 0)  # a series whose least value is 0 counts something
        causes = Predictions(values, flags, causes).counts()
        notes += [*flag_notes(fitted, causes), *_untested(fitted, flags)]
        return Forecast(fitted, history, left.column, values, flags, tuple(dict.fromkeys(notes)))

    for name in (name for name in names if not rows.source.find(name)):
        raise DataError(
            f'the forecast needs "{name}", and {rows.source.name} has no such column.\n'
            "Give the series so far, and then the future inputs in rows without a response."
        )
    return rows.read(fitted, wanted, work)


def _clock(fitted: Fitted) -> str:
    """The column of times, if the model is of a kind that can be run forward."""
    if len({output.expression for output in fitted.design.outputs}) > 1:
        raise OptionError(
            f"a forecast is of one response, and this model has several: {fitted.response}.\n"
            "Fit each by itself, or use predict, which gives the next period from the rows before."
        )
    if (time := fitted.settings.time or clock_of(fitted, "prediction")) is None:
        raise OptionError("this model has no clock.\nFit it with --time and the column of times.")
    return time


def _left_side(fitted: Fitted, lags: LagColumns) -> LeftSide:
    """The chances of classes need no way back: their column only tells where the series ends."""
    if fitted.design.classes is None:
        return LeftSide.of(fitted.design.outputs[0].expression, lags)
    column = (LagColumns.of(fitted.responses).columns or fitted.responses)[0]
    return LeftSide(fitted.response, Name(column), column)


def _refuse_own_forecasts(
    fitted: Fitted, lags: LagColumns, response: str, ahead: int, level: float | None
) -> None:
    """Raise an error if a model of quantiles or classes is asked for what only a mean gives."""
    kind = "classes" if fitted.design.classes else "quantiles"
    if level is not None:
        raise OptionError(f"a forecast of {kind} has no interval.\nLeave out --level.")
    nearest = min((k for name, k in lags.sources.values() if name == response and k), default=ahead)
    if nearest < ahead:
        raise OptionError(
            f"this model of {kind} reads lag({response}, {nearest}), and its own forecast cannot "
            f"stand in for that value.\nForecast {counted(nearest, 'period')} ahead, or fit it "
            f"with no lag of {response} that is shorter than {ahead}."
        )


def _refuse_own_present(needed: list[str], left: LeftSide) -> None:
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


def _lacking_past(
    values: Matrix, flags: NDArray[np.uint8], history: History, lags: LagColumns, response: str
) -> Iterator[Note]:
    """A note if a unit's forecast lacks an earlier response; an error if no unit has a forecast."""
    start = history.n_past - lags.depth
    is_empty = np.isnan(values) & (flags & Flag.NEW_LEVEL.value == 0)
    gaps = history.gaps(response)[:, start : history.n_past] & is_empty.any(axis=1, keepdims=True)
    for unit, period in np.argwhere(gaps)[-1:]:
        place = history.block.origin.locate(history.rows[unit, start + period])
        problem = f'needs "{response}" at {place}, and the table lacks it.'
        remedy = f"Give the last {counted(lags.depth, 'period')} or more."
        if np.isnan(values).any(axis=1).all():
            raise DataError(f"the forecast {problem}\n{remedy}")
        units = counted(int(gaps.any(axis=1).sum()), "unit")
        yield Note("missing", f"Too little past in {units}: a forecast {problem} {remedy}")


def _models(
    fitted: Fitted, groups: Groups | None, history: History
) -> Iterator[tuple[Fitted, Indices]]:
    """Each model with its units. A unit that has none is left with a new level."""
    if groups is None:
        yield fitted, np.arange(len(history.rows))
        return
    for level, _, units in groups.router.split(history.at(history.rows[:, history.n_past - 1])):
        yield groups.models[level], units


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
