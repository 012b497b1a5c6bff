"""The regressions that the series search tries, with the cycles of its clock or its values."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from leastwise.design.bases.fourier import Fourier
from leastwise.design.conditions import DAY
from leastwise.design.expression import evaluate
from leastwise.design.filters.row_filter import RowFilter
from leastwise.design.series.history import History
from leastwise.formula.lags import LagColumns
from leastwise.formula.parse import parse_expression
from leastwise.formula.syntax import Name, Node, column_names, number_text, quote
from leastwise.formula.terms import read_formula
from leastwise.notes import counted
from leastwise.numeric import Matrix

# Without a season, the recent growth is taken over so many periods.
_GROWTH_PERIODS = 6
_SCALES = {"": "", "sqrt": "roots", "log": "logs"}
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


@dataclass(frozen=True, slots=True)
class Recipe:
    """A regression of a series on its past and its clock. In its texts, {z} is the series."""

    change: int  # the terms predict the change over so many periods; with 0, the value itself
    lags: Sequence[int]  # of that
    growth: Sequence[int] = ()  # the latest changes over so many periods: a damped trend
    intercept: bool = False  # among changes, a drift
    trend: bool = False
    cycles: Sequence[Cycle] = ()

    def formula(self, response: str, scale: str, time: str) -> str:
        """As `fit` takes it. `scale` is "log", "sqrt" or empty."""
        z = f"{scale}({quote(response)})" if scale else quote(response)
        calendar = [quote(time)] * self.trend + [cycle.terms for cycle in self.cycles]
        terms = ["0"] * (not self.intercept) + calendar + [self._past.format(z=z)]
        return f"{z} ~ {' + '.join(terms)}"

    def description(self, scale: str) -> str:
        """What it has, in words."""
        kinds = {0: "", 1: "changes"}
        parts = [
            _SCALES[scale],
            kinds.get(self.change, "seasonal changes"),
            "trend" * (self.trend or (self.intercept and self.change > 0)),
            "damped trend" * bool(self.growth and not self.intercept),
            *(f"cycle of {cycle.length}" for cycle in self.cycles),
            counted(len(self.lags) + len(self.growth), "lag"),
        ]
        return ", ".join(filter(None, parts))

    @property
    def size(self) -> int:
        """How many coefficients it has."""
        waves = sum(cycle.columns.shape[1] for cycle in self.cycles)
        return self.intercept + self.trend + waves + len(self.lags) + len(self.growth)

    @property
    def weights(self) -> Matrix:
        """By steps back: what each lagged term takes of the series, and last the offset."""
        return _weights(self._past.format(z="z"))

    @property
    def _past(self) -> str:
        changed = {0: "{z}", 1: "diff({z})"}.get(self.change, f"diff({{z}}, {self.change})")
        in_a_row = sum(k == place for place, k in enumerate(self.lags, 1))
        terms = [f"lags({changed}, {in_a_row})"] * bool(in_a_row)
        terms += [f"lag({changed}, {k})" for k in self.lags[in_a_row:]]
        terms += [f"lag(diff({{z}}, {k}), 1)" for k in self.growth]
        return " + ".join(terms + [f"offset(lag({{z}}, {self.change}))"] * bool(self.change))


def recipes(season: Cycle | None, longer: Cycle | None, is_panel: bool) -> Iterator[Recipe]:
    """A panel's units have levels of their own, so there only changes are modelled."""
    few, m = [(1,), (1, 2, 3)], season.length if season else _GROWTH_PERIODS
    with_season = tuple(sorted({1, 2, 3, m, m + 1}))
    growths = [(), (m,)] + [(m // 2, m)] * (m > 5)
    calendars: list[tuple[Cycle, ...]] = [()]
    calendars += [(season,)] if season else []
    calendars += [(*calendars[-1], longer)] if longer else []
    # One wild value at the end can make every fit with lags run away.
    yield Recipe(1, (), intercept=True, cycles=calendars[-1])
    for cycles in calendars:
        for lags in [*few, with_season] if cycles else few:
            for trend in () if is_panel else (False, True):
                yield Recipe(0, lags, (), True, trend, cycles)
            # Where the lags reach back so far anyway, the growth would repeat them.
            for growth in (g for g in growths if not g or not {*range(1, g[0] + 1)} <= {*lags}):
                yield Recipe(1, lags, growth, False, False, cycles)
                yield Recipe(1, lags, growth, True, False, cycles)
    two_seasons = tuple(sorted({*with_season, 2 * m, 2 * m + 1}))
    for lags in [*few, with_season, two_seasons] if season else ():
        yield Recipe(m, lags)
        yield Recipe(m, lags, intercept=True)


def cycles(history: History, response: str) -> tuple[Cycle | None, Cycle | None]:
    """The season, and a longer cycle: the year of daily rows, or the week of hourly ones."""
    clock, n_past = history.clock, history.n_past
    time, (unit, size) = quote(clock.column), (clock.step.unit, clock.step.size)
    day = DAY if clock.kind == "datetime" else 1
    season = longer = None
    # month() and weekday() would not see the date that a clock with a lead goes by.
    if unit == "month" and not 12 % size:
        by_month = size >= 1 and not clock.lead
        position, period = (f"month({time})", 12) if by_month else (time, _YEAR * day)
        season = _cycle(history, position, period, 12 / size, 5)
    elif unit == "day" and size == 1:
        n_days = clock.step.weekdays.count("1")
        position, period = (time, 7 * day) if clock.lead else (f"weekday({time})", n_days)
        season = _cycle(history, position, period, n_days)
        longer = _cycle(history, time, _YEAR * day, _YEAR * n_days / 7, 2)
    elif unit == "day" and size > 4:
        season = _cycle(history, time, _YEAR * day, _YEAR / size, 6)
    elif unit == "second" and not DAY % size and DAY / size <= _LONGEST_SEASON:
        position, period = (f"hour({time})", 24) if size == 3_600 else (time, DAY)
        season = _cycle(history, position, period, DAY / size)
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
    most = np.sort(np.nan_to_num(abs(changes)), axis=1)[:, -5:-4]  # or a spike would hide it
    changes = np.clip(changes, -most, most)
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


@lru_cache(maxsize=256)
def _weights(terms: str) -> Matrix:
    formula = read_formula(f"z ~ {terms}", str, ())
    nodes: list[Node] = [*formula.factors, *formula.offsets]
    lags = LagColumns.of(name for node in nodes for name in column_names(node))

    def unit(name: str) -> Matrix:
        return np.asarray(np.arange(lags.depth + 1) == lags.sources[name][1], float)

    columns = [evaluate(lags.expressions[n.name], unit) for n in nodes if isinstance(n, Name)]
    return np.column_stack(columns + [np.zeros(lags.depth + 1)] * (not formula.offsets))
