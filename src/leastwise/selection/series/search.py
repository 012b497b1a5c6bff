"""`select` with a clock: it gives lags their clock, and a series a search of its own past."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

import msgspec
import numpy as np

from leastwise.data.block import Block
from leastwise.data.source import Request, Scan, Want
from leastwise.design.series.history import History
from leastwise.design.series.spikes import MOST_PERIODS, Spikes
from leastwise.design.series.timeline import Timeline
from leastwise.errors import DataError
from leastwise.fitting.errors import withheld
from leastwise.fitting.fit import fit
from leastwise.fitting.table import TrainingTable
from leastwise.formula.candidates import candidates
from leastwise.formula.syntax import Call, Name, quote
from leastwise.formula.terms import Formula
from leastwise.inference.selection import Candidate, Diagnosis, SelectionReport, SeriesReport
from leastwise.model.fitted import Fitted
from leastwise.notes import Note, counted, listing
from leastwise.numeric import Matrix
from leastwise.runners.runner import Loadable
from leastwise.selection.folds import Folds
from leastwise.selection.select import automatic_formula, names_a_column, read_formulas, select
from leastwise.selection.series.backtest import Backtest, Entry, SeriesContest
from leastwise.selection.series.recipes import cycles, recipes
from leastwise.selection.splits import SearchOptions
from leastwise.settings import Settings

T = TypeVar("T")

_FEWEST_PERIODS, _MOST_UNITS = 12, 40
_LEAST_PRESENT = 0.7  # of the periods
_MOST_AHEAD, _AHEAD_WITHOUT_SEASON = 800, 10
# The forecasts of all the recipes are kept. Units are left out to keep each to so many numbers.
_MOST_FORECASTS = 60_000


def select_in_time(table: TrainingTable, texts: Sequence[str], options: SearchOptions) -> Fitted:
    """As `select`, where the folds go forward in time."""
    folds = options.folds
    time = table.source.resolve(str(folds.time))
    # Beside a clock, a group keeps no rows in one fold: it names the units of a panel.
    series = table.as_series(time, folds.group and table.source.resolve(folds.group))
    forward = replace(options, folds=msgspec.structs.replace(folds, group=None))
    usual = partial(select, texts=texts, options=forward)
    is_plain = _is_plain(table.settings, forward)
    if names_a_column(table, texts):
        formula = automatic_formula(series, texts[0], None)
        found = _series_or(usual, table, series, formula) if is_plain else usual(table)
        # The automatic model reads them as inputs, but its forecasts need the clock and the units.
        named = msgspec.structs.replace(found.settings, time=time, group=series.settings.group)
        return msgspec.structs.replace(found, settings=named)
    read = read_formulas(series, texts)
    response, clock = read[0].outputs[0], (Call("auto", (Name(time),)),)
    if is_plain and isinstance(response, Name) and read == [Formula((response,), (clock,), True)]:
        return _search(series, response.name)[0]
    has_lags = table.has_lags([each for formula in read for each in candidates(formula)])
    return usual(series if has_lags or folds.group else table)


def _is_plain(settings: Settings, options: SearchOptions) -> bool:
    """Whether there is no option that the series search would have to ignore."""
    folds = Folds(time=options.folds.time, seed=options.folds.seed)
    usual = Settings(level=settings.level, se="classical" if settings.se == "classical" else "auto")
    plain = SearchOptions(folds, None, "best", options.detail, ridge_given=False)
    return settings == usual and options == plain


def _series_or(
    automatic: Callable[[TrainingTable], Fitted],
    table: TrainingTable,
    in_time: TrainingTable,
    formula: Formula,
) -> Fitted:
    """The model of the series alone, unless the table is none, or its other columns do better."""
    (response,), time, inputs = formula.outputs, str(in_time.settings.time), list(formula.inputs())
    assert isinstance(response, Name)
    try:
        series, spikes = _search(in_time, response.name)
    except DataError as error:
        if inputs and not in_time.settings.group:
            return automatic(table)
        reason = " ".join(error.message.splitlines())
        message = f"The rows were not searched as a series: {reason}"
        return _noted(automatic(table), Note("no-series", message))
    if not inputs:
        return series
    assert series.series is not None
    events = _events(in_time, spikes, inputs, series.series.season)
    spikes = spikes.without({period for periods in events.values() for period in periods})
    if spikes.sure or spikes.last:
        table = replace(table, change=spikes.blanked)
    rival = _noted(automatic(table), *spikes.notes())
    used = [name for name in inputs if name in rival.predictors]
    # The series' error leaves out its spikes, and any events before the periods that it tests.
    if causes := [name for name in used if name in events]:
        reason = f"The series jumps with {listing(causes)}, which its own past cannot foretell."
    elif used and _loss(rival) < _loss(series):
        reason = (
            f"With {listing(used)} known, the expected RMSE is {_loss(rival):.4g}, and from its "
            f"own past {_loss(series):.4g}."
        )
    else:
        message = f"Left out {listing(inputs, 12)}: the series' own past forecasts it better."
        return _noted(series, Note("left-out", message, tuple(inputs)))
    message = (
        f"{reason} To forecast without their future values, select "
        f'"{quote(response.name)} ~ auto({quote(time)})".'
    )
    return _noted(rival, Note("no-series", message, tuple(used)))


def _events(
    table: TrainingTable, spikes: Spikes, inputs: Sequence[str], season: int
) -> dict[str, set[str]]:
    """As `Spikes.events`, in all the parts of a table."""
    wanted: dict[str, Want] = dict.fromkeys(inputs, "input")
    wanted |= _series_columns(table, spikes.column)

    def read(scan: Scan) -> dict[str, set[str]]:
        find, found = partial(spikes.events, inputs, season), dict[str, set[str]]()
        for own in table.runner.map(partial(_in_part, find), scan.parts, "Reading"):
            found |= {name: periods | found.get(name, set()) for name, periods in own.items()}
        return found

    return table.source.run(Request(wanted, (), table.block_rows), table.runner, read)


def _series_columns(table: TrainingTable, response: str) -> dict[str, Want]:
    wanted: dict[str, Want] = {response: "infer", str(table.settings.time): "clock"}
    return wanted | ({group: "category"} if (group := table.settings.group) else {})


def _loss(fitted: Fitted) -> float:
    assert fitted.selection is not None
    return fitted.selection.nested_loss or fitted.selection.best.cv_loss or 0.0


def _noted(fitted: Fitted, *notes: Note) -> Fitted:
    return msgspec.structs.replace(fitted, notes=(*fitted.notes, *notes))


def _search(table: TrainingTable, response: str) -> tuple[Fitted, Spikes]:
    """The winner, fitted to all the rows but the spikes. A DataError says why it is no series."""
    time, group = str(table.settings.time), table.settings.group
    wanted = _series_columns(table, response)

    def read(scan: Scan) -> tuple[History, Spikes]:
        if scan.types[response].kind != "number":
            raise DataError(f'"{response}" holds no numbers.')
        line = Timeline.of(scan, table.runner, time, group)
        latest = line.latest(table.runner, response, MOST_PERIODS)
        history = _history(scan, line, latest, response)
        season = cycles(history, response)[0]
        find = partial(Spikes.of, response, line.clock, group, season.length if season else 1)
        spikes = find(latest)
        if np.nanmax(line.spans) >= MOST_PERIODS:
            for own in table.runner.map(partial(_in_part, find), line.parts, "Reading"):
                spikes = replace(spikes, sure={**own.sure, **spikes.sure})
        return replace(history, block=spikes.blanked(history.block)), spikes

    history, spikes = table.source.run(Request(wanted, (), table.block_rows), table.runner, read)
    season, longer = cycles(history, response)
    horizon = 2 * season.length if season else _AHEAD_WITHOUT_SEASON
    backtest = Backtest.of(history.n_past, season.length if season else 1, horizon)
    stride = math.ceil(len(history.rows) * horizon * len(backtest.origins) / _MOST_FORECASTS)
    history = replace(history, rows=history.rows[::stride, : history.n_past + horizon])
    series = history.values(response)
    with np.errstate(all="ignore"):
        contest = SeriesContest.of(series, [*recipes(season, longer, group is not None)], backtest)
        if contest is None:
            raise DataError(f'"{response}" has too few periods in a row to test a forecast.')
        winner = contest.winner()
        report = _report(contest, winner, history, response, backtest.season)
    fitted = fit(replace(table, change=spikes.blanked), table.formula(report.best.formula))
    # The first periods of every series lack their lags, and the clock's unit shows in no table.
    notes = tuple(note for note in fitted.notes if note.code not in ("rows-dropped", "date-unit"))
    n_dropped = fitted.rows.offered - fitted.rows.used
    fitted = msgspec.structs.replace(
        fitted,
        formula=report.best.formula,
        rows=msgspec.structs.replace(fitted.rows, dropped={"(no value or no past)": n_dropped}),
        notes=(*notes, *spikes.notes()),
        selection=report,
    )
    message = "Tests do not allow for the search, which chose the model on these same rows."
    return withheld(fitted, Note("post-selection", message)), spikes


def _in_part(find: Callable[[Block], T], part: Loadable[Block]) -> T:
    return find(part.load())


def _history(scan: Scan, line: Timeline, latest: Block, response: str) -> History:
    """The latest periods, of some of the units that last to the end of the table."""
    n_past = min(int(np.nanmax(line.spans)) + 1, MOST_PERIODS)
    lengths = n_past, min(max(2 * n_past, _AHEAD_WITHOUT_SEASON), _MOST_AHEAD)
    history = History.of(latest, scan.types, line.clock, line.group, response, lengths, _MOST_UNITS)
    # Another unit's later rows would let the fits see the future.
    ends = history.clock.ticks(history.at(history.rows[:, history.n_past - 1]))
    history = replace(history, rows=history.rows[ends == ends.max()])
    start = int(np.argmax(~history.gaps(response).all(axis=0)))
    history = replace(history, rows=history.rows[:, start:], n_past=history.n_past - start)
    values = history.values(response)[:, : history.n_past]
    if history.n_past < _FEWEST_PERIODS or (~np.isnan(values)).any(axis=0).mean() < _LEAST_PRESENT:
        raise DataError(
            f'"{response}" has values in fewer than {_FEWEST_PERIODS} periods, or in less than '
            f"{_LEAST_PRESENT:.0%} of them, at steps of {history.clock.step_text}."
        )
    if len(np.unique(values[~np.isnan(values)])) < 3:
        raise DataError(f'"{response}" has fewer than three different values.')
    return history


def _report(
    contest: SeriesContest, winner: Entry, history: History, response: str, season: int
) -> SelectionReport:
    def candidate(entry: Entry) -> Candidate:
        recipe, loss = entry.recipe, contest.rmse(entry.forecasts)
        text = recipe.formula(response, entry.scale, history.clock.column)
        losses = None, loss if math.isfinite(loss) else None, None
        words = recipe.description(entry.scale)
        return Candidate(text, 0.0, *losses, recipe.size, recipe.size, description=words)

    errors, best = contest.errors_by_step(winner), candidate(winner)
    naive = contest.rmse(_repeated(history.values(response), contest, season))
    is_useful = (best.cv_loss or 0) <= naive
    advice = (
        "Of the candidates that forecast well, this one is nearest to their average. Before "
        f"allowing for the search, its RMSE of {best.cv_loss or 0:.4g} is "
        f"{'better' if is_useful else 'no better'} than the {naive:.4g} of repeating the last "
        f"{'season' if season > 1 else 'value'}. "
        "Run leastwise forecast for the periods to come."
    )
    origins = counted(len(contest.origins) - 1, "origin")
    return SelectionReport(
        best=best,
        candidates=tuple(map(candidate, contest.entries)),
        nested_loss=contest.nested_rmse(),
        test_loss=None,
        learning_curve=(),
        diagnosis=Diagnosis("balanced" if is_useful else "high-variance", advice),
        loss="rmse",
        validation=f"forecasts up to {counted(len(errors), 'period')} ahead, from {origins}",
        series=SeriesReport(tuple(errors.tolist()), season),
    )


def _repeated(series: Matrix, contest: SeriesContest, season: int) -> Matrix:
    """The forecasts that repeat the last season."""
    steps = np.arange(contest.actual.shape[2]) % season - season
    return np.asarray(series[:, contest.origins[:, None] + steps])
