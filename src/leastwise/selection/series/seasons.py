"""The cycles of a series, from its clock or else from its values, as terms of a formula."""

import math
from dataclasses import dataclass

import numpy as np

from leastwise.design.bases.fourier import Fourier
from leastwise.design.conditions import DAY
from leastwise.design.filters.row_filter import RowFilter
from leastwise.design.series.history import History
from leastwise.formula.parse import parse_expression
from leastwise.formula.syntax import number_text, quote
from leastwise.numeric import Matrix

_LONGEST_SEASON, _MOST_HARMONICS = 400, 12
_YEAR = 365.25
# Of the changes a season apart, for a clock that only counts the periods.
_LEAST_CORRELATION = 0.25


@dataclass(frozen=True, slots=True, eq=False)
class Cycle:
    """Waves that average 0, so that a model can have them without a drift."""

    length: int  # in periods
    terms: str
    columns: Matrix  # by period and wave


def cycles(history: History, response: str) -> tuple[Cycle | None, Cycle | None]:
    """The season, and a longer cycle: the year of daily rows, or the week of hourly ones."""
    clock, n_past = history.clock, history.n_past
    time, (unit, size) = quote(clock.column), (clock.step.unit, clock.step.size)
    day = DAY if clock.kind == "datetime" else 1
    season = longer = None
    if unit == "month" and not 12 % size:
        season = _cycle(history, f"month({time})", 12, 12 / size)
    elif unit == "day" and size == 1:
        n_days = clock.step.weekdays.count("1")
        season = _cycle(history, f"weekday({time})", n_days, n_days)
        longer = _cycle(history, time, _YEAR * day, _YEAR * n_days / 7, 2)
    elif unit == "day" and size > 4:
        season = _cycle(history, time, _YEAR * day, _YEAR / size, 6)
    elif unit == "second" and not DAY % size and DAY / size <= _LONGEST_SEASON:
        position = (f"hour({time})", 24) if size == 3_600 else (time, DAY)
        season = _cycle(history, *position, DAY / size)
        longer = _cycle(history, time, 7 * DAY, 7 * DAY / size, 6)
    elif unit == "number" and clock.step_text.startswith("1/") and 1 / size <= _LONGEST_SEASON:
        season = _cycle(history, time, 1, round(1 / size))
    elif unit in ("number", "second"):
        length = _season_of(history.values(response)[:, :n_past])
        season = _cycle(history, time, length * size, length)
    return season, longer


def _cycle(
    history: History, position: str, period: float, length: float, most: int = _MOST_HARMONICS
) -> Cycle | None:
    """None if the series has not been round it often enough to tell."""
    if not 2 <= length <= history.n_past / 1.7:
        return None
    block, time = history.at(history.rows[0]), history.clock.column
    rows = next(RowFilter.of({time: history.types[time]}, None).cut(block, block.n_rows + 1))
    values, harmonics = rows.values(position), min(math.ceil(length / 2) - 1, most)
    terms, columns = [], []
    if harmonics:
        terms.append(f"fourier({position}, {harmonics}, period={number_text(period)})")
        columns.append(Fourier((position,), harmonics, period).evaluate([values]))
    if length == 2 * harmonics + 2:
        # The quickest wave alternates, and has no sine.
        step = period / length
        start = round(float(values[history.n_past - 1] % step), 4)
        turns = f"({position} - {number_text(start)})" if start else position
        scale = f" * {length / period:.12g}" if step < 1 else f" / {step:.12g}" * (step != 1)
        terms.append(f"cos(pi() * {turns}{scale})")
        columns.append(rows.evaluate(parse_expression(terms[-1]))[:, None])
    return Cycle(round(length), " + ".join(terms), np.hstack(columns))


def _season_of(values: Matrix) -> int:
    """The first lag at which the changes are about as alike as at any; 1 if at none they are."""
    changes = np.diff(values)
    changes = np.nan_to_num(changes - np.nanmean(changes))
    lags = np.arange(1, min(changes.shape[1] // 3, _LONGEST_SEASON) + 2)
    alike = np.array([np.vdot(changes[:, k:], changes[:, :-k]) for k in lags])
    alike /= np.vdot(changes, changes) or 1
    least = max(_LEAST_CORRELATION, 3 / math.sqrt(changes.size))
    is_peak = (alike[1:-1] > np.maximum(alike[:-2], alike[2:])) & (alike[1:-1] > least)
    peaks = np.where(is_peak, alike[1:-1], 0)
    if not is_peak.any():
        return 1
    slack = 0.15 * min(peaks.max(), 1 - peaks.max())
    return int(lags[1:-1][np.argmax(peaks >= peaks.max() - slack)])
