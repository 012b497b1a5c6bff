"""From a table to the best regression of a series on its own past and its clock."""

import math
from dataclasses import replace

import msgspec
import numpy as np

from leastwise.data.source import Request, Scan, Want
from leastwise.design.series.history import History
from leastwise.design.series.timeline import Timeline
from leastwise.errors import DataError
from leastwise.fitting.fit import fit
from leastwise.fitting.table import TrainingTable
from leastwise.inference.selection import Candidate, Diagnosis, SelectionReport, SeriesReport
from leastwise.model.fitted import Fitted
from leastwise.model.withholding import withheld
from leastwise.notes import Note, counted
from leastwise.numeric import Matrix
from leastwise.selection.series.backtest import Backtest
from leastwise.selection.series.contest import Entry, SeriesContest
from leastwise.selection.series.menu import recipes
from leastwise.selection.series.seasons import cycles

_FEWEST_PERIODS, _MOST_PERIODS, _MOST_UNITS = 12, 3_000, 40
_LEAST_PRESENT = 0.7  # of the periods
_MOST_AHEAD, _AHEAD_WITHOUT_SEASON = 800, 10
# The forecasts of all the recipes are kept. Units are left out to keep each to so many numbers.
_MOST_FORECASTS = 60_000


def search_series(table: TrainingTable, response: str) -> Fitted:
    """The winner, fitted to all the rows. A DataError says why the table is no series."""
    time, group = str(table.settings.time), table.settings.group
    history = _read(table, response, time, group)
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
        report = _report(contest, winner, history, response, season.length if season else 1)
    fitted = fit(table, table.formula(report.best.formula))
    # The first periods of every series lack their lags, and the clock's unit shows in no table.
    notes = tuple(note for note in fitted.notes if note.code not in ("rows-dropped", "date-unit"))
    n_dropped = fitted.rows.offered - fitted.rows.used
    fitted = msgspec.structs.replace(
        fitted,
        formula=report.best.formula,
        rows=msgspec.structs.replace(fitted.rows, dropped={"(no value or no past)": n_dropped}),
        notes=notes,
        selection=report,
    )
    message = "Tests do not allow for the search, which chose the model on these same rows."
    return withheld(fitted, Note("post-selection", message))


def _read(table: TrainingTable, response: str, time: str, group: str | None) -> History:
    """The latest periods, of some of the units that last to the end of the table."""
    wanted: dict[str, Want] = {response: "infer", time: "clock"}
    wanted |= {group: "category"} if group else {}

    def read(scan: Scan) -> History:
        if scan.types[response].kind != "number":
            raise DataError(f'"{response}" holds no numbers.')
        line = Timeline.of(scan, table.runner, time, group)
        latest = line.latest(table.runner, response, _MOST_PERIODS)
        n_past = min(int(np.nanmax(line.spans)) + 1, _MOST_PERIODS)
        lengths = n_past, min(max(2 * n_past, _AHEAD_WITHOUT_SEASON), _MOST_AHEAD)
        return History.of(latest, scan.types, line.clock, group, response, lengths, _MOST_UNITS)

    history = table.source.run(Request(wanted, (), table.block_rows), table.runner, read)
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
