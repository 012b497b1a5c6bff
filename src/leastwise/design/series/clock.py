"""The step of a column of times, and the whole number of steps at which each row lies."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Literal, get_args

import numpy as np

from leastwise.data.block import EVERY_DAY, Block, Kind, Step, offsets_name
from leastwise.design.categorical import spell
from leastwise.design.conditions import DAY
from leastwise.errors import DataError
from leastwise.notes import counted
from leastwise.numeric import Indices, Matrix, Vector

# A time may be off by this share of a step, as rounded decimal years and sensors' stamps are.
_SLACK = 0.2
# Weekends and short months move a twice-monthly date by up to so many days.
_DRIFT, _HALVES_APART = 5, 10
_WORKING_DAYS = "1111100"
_DAYS_TESTED = 120
_WORDS = {
    "second": {3_600: "hour", 60: "minute", 1: "second"},
    "day": {7: "week", 1: "day"},
    "month": {12: "year", 3: "quarter", 1: "month"},
}

Roll = Literal["backward", "forward"]


def readings(block: Block, column: str) -> Matrix:
    """The times of a block's rows, and below them the same by the local clock."""
    times = np.asarray(block.numbers[column], float)
    return np.array([times, times + block.numbers.get(offsets_name(column), 0.0)])


@dataclass(frozen=True, eq=False)
class Clock:
    """A tick is a whole number of steps after the table's first time."""

    column: str
    kind: Kind
    step: Step
    ends: Matrix  # the `readings` of the first time and of the last
    days: Vector  # of a calendar: the days of the distinct times, since 1970 and in order
    # The share of a day that is added to a time before its date is taken.
    lead: float = 0.0

    @classmethod
    def of(cls, column: str, kind: Kind, times: Vector, ends: Matrix, step: Step | None) -> "Clock":
        """`times` are distinct local ones, in order. They give the step, unless that is known."""
        if step is None and len(times) < 2:
            raise DataError(
                f'column "{column}" has a single time, which shows no step.\nGive several periods.'
            )
        if kind not in ("date", "datetime"):
            _refuse_packed_periods(column, times)
            unit = "second" if kind == "time" else "number"
            return cls(column, kind, step or Step(unit, _step_size(times)), ends, times[:0])  # type: ignore[arg-type]
        days = times / (DAY if kind == "datetime" else 1)
        # Times on both sides of midnight, as London's midnights are in UTC, go by the nearest one.
        lead = 0.5 * bool(np.ptp((days + 0.5) % 1) < _SLACK < np.ptp(days % 1))
        step = step or _calendar_step(days + lead)
        return cls(column, kind, step, ends, np.unique(np.floor(days + lead)), lead)

    @property
    def step_text(self) -> str:
        """ "1 quarter", "15 minutes"; for numbers "5" or "1/12"."""
        unit, size = self.step.unit, self.step.size
        if unit == "number":
            return f"1/{1 / size:.0f}" if size < 1 and not round(1 / size, 9) % 1 else f"{size:g}"
        if unit == "month" and size < 1:
            return "half a month"
        if self.step.weekdays != EVERY_DAY:
            return "1 working day"
        whole = (counted(int(size / n), word) for n, word in _WORDS[unit].items() if not size % n)
        return next(whole, f"{size:g} seconds")

    def steps(self, times: Matrix) -> Vector:
        """How many steps after the first time each of some `readings` is."""
        return (self._positions(times) - self._positions(self.ends[:, :1])) / self.step.size

    def ticks(self, block: Block) -> Indices:
        """Each row's tick, or -1 if it has no time. A time between two ticks is an error."""
        steps = self.steps(readings(block, self.column))
        ticks = np.rint(steps)
        if len(off := np.flatnonzero(np.abs(steps - ticks) > _SLACK)):
            time = spell(block.numbers[self.column][off[0]], self.kind)
            raise DataError(
                f"{block.origin.locate(int(off[0]))}: {self.column} goes in steps of "
                f"{self.step_text} from {spell(self.ends[0, 0], self.kind)}, and {time} lies "
                "between two.\nCorrect it, or give --time a column that numbers the periods."
            )
        return np.nan_to_num(ticks, nan=-1).astype(np.intp)

    def times(self, ticks: Indices) -> Matrix:
        """The `readings` at these ticks. The local clock keeps its last offset and time of day."""
        (first, last), (_, local) = self.ends
        unit, distances, offset = self.step.unit, ticks * self.step.size, local - last
        if unit in ("number", "second"):
            times = np.round(first + distances, 8 - math.floor(math.log10(self.step.size)))
            return np.array([times, times + offset])
        start, end = self._days(self.ends[1])
        if unit == "day":
            days = _rolled(start, distances.astype(np.intp), "forward", self.step.weekdays)
        else:
            months, parts = np.divmod(self._positions(self.ends[:, :1]) + distances, 1)
            days = np.zeros(len(ticks))
            for part in np.unique(parts):
                known = self.days[self._months_and_halves(self.days) % 1 == part]
                days[parts == part] = _dated_alike(known, months[parts == part].astype(np.intp))
        times = local + (days - end) * self.per_day
        return np.array([times - offset, times])

    @property
    def per_day(self) -> int:
        """For a calendar: how many units of its times make a day."""
        return DAY if self.kind == "datetime" else 1

    @cached_property
    def _second_half(self) -> float:
        """The day of the month from which a twice-monthly date is the later of the two."""
        dates = _days_of_month(self.days)
        if np.ptp(dates) < _HALVES_APART:
            raise DataError(
                f'column "{self.column}" goes by half months, and its dates are all in one half.\n'
                "Give several periods."
            )
        return float(dates.min() + dates.max()) / 2

    def _days(self, local: Vector) -> Vector:
        return np.asarray(np.floor(np.nan_to_num(local) / self.per_day + self.lead))

    def _months_and_halves(self, days: Vector) -> Vector:
        halves = _days_of_month(days) >= self._second_half if self.step.size < 1 else 0
        return np.asarray(_months(days) + halves / 2)

    def _positions(self, times: Matrix) -> Vector:
        """In the step's unit. A day that does not count lies half way between two that do."""
        if self.step.unit in ("number", "second"):
            return np.asarray(times[0])
        days = self._days(times[1])
        if self.step.unit == "month":
            found = self._months_and_halves(days)
        else:
            weeks, weekdays = np.divmod(days.astype(np.intp) + 3, 7)  # 1970 began on a Thursday
            counts = np.array(list(self.step.weekdays), float)
            found = weeks * counts.sum() + (counts.cumsum() + (1 - counts) / 2)[weekdays]
        return np.where(np.isnan(times[1]), np.nan, found)


def _calendar_step(days: Vector) -> Step:
    if (gap := _short_gap(days)) < 0.6:
        return Step("second", _step_size(np.round(days * DAY, 6)))
    days = np.unique(np.floor(days))
    weekdays, dates = _weekdays(days), _days_of_month(days)
    n_weekdays = weekdays.count("1")
    if gap < 4 and 1 < n_weekdays < 7 and len(days) >= 2 * n_weekdays:
        return Step("day", 1.0, weekdays)
    is_even = gap < 10 or not (np.diff(days) % np.diff(days).min()).any()
    same_day = not (np.ptp(dates) and np.ptp(_days_of_month(days + 1)))
    if gap > 24 and (same_day or not is_even):
        return Step("month", float(round(_step_size(np.unique(_months(days)).astype(float)))))
    if not is_even and (np.minimum(dates - dates.min(), dates.max() - dates) <= _DRIFT).all():
        return Step("month", 0.5)
    return Step("day", float(round(_step_size(days))))


def _dated_alike(known: Vector, months: Indices) -> Vector:
    """A day in each month, by the rule that best gives the known days.

    The rule is a day of the month, moved to the nearest weekday before or after it that counts.
    So it may be the 15th, the last day, the last working day or the third Friday.
    """
    # Of rules that fit equally, the first is taken: the last of a month is commoner than its 30th.
    known, each_date = known[-_DAYS_TESTED:], [31, *range(1, 31)]

    def days(months: Indices, weekdays: str, date: int, roll: Roll) -> Vector:
        first, following = (m.astype("M8[M]").astype("M8[D]") for m in (months, months + 1))
        return _rolled(np.minimum(first + date - 1, following - 1).astype(float), 0, roll, weekdays)

    rules = product([EVERY_DAY, _WORKING_DAYS, _weekdays(known)], each_date, get_args(Roll))
    own = _months(known)
    return days(months, *max(rules, key=lambda rule: (days(own, *rule) == known).sum()))


def _rolled(days: Vector, steps: Indices | int, roll: Roll, weekdays: str) -> Vector:
    """So many of these weekdays later. A day that is none of them first rolls to one."""
    return np.asarray(
        np.busday_offset(days.astype(np.int64).astype("M8[D]"), steps, roll, weekdays), float
    )


def _weekdays(days: Vector) -> str:
    """Those on which some days fall, as in `Step`."""
    return "".join(str(int(day in (days + 3) % 7)) for day in range(7))


def _short_gap(times: Vector) -> float:
    """The shortest gap, but for a few: a stray time must be an error, and not change the step."""
    return float(np.quantile(np.diff(times), 0.1, method="lower"))


def _step_size(times: Vector) -> float:
    """The usual short gap: exactly a whole number or one over that, if it is nearly so."""
    gaps, short = np.diff(times), _short_gap(times)
    counts = np.rint(gaps / gaps[(gaps >= short) & (gaps < 1.5 * short)].mean())
    span = float(times[-1] - times[0])
    size = span / counts.sum()
    for simple in (round(size) if size > 0.7 else 1 / round(1 / size), round(short)):
        if simple and np.mean(np.abs((times - times[0]) / simple % 1 - 0.5) > 0.5 - _SLACK) > 0.9:
            return float(simple)
    return float(size)


def _months(days: Vector) -> Indices:
    return days.astype(np.int64).astype("M8[D]").astype("M8[M]").astype(np.intp)


def _days_of_month(days: Vector) -> Vector:
    return np.asarray(days - _months(days).astype("M8[M]").astype("M8[D]").astype(float) + 1)


def _refuse_packed_periods(column: str, times: Vector) -> None:
    """As numbers, 202412 and 202501 would lie 89 steps apart, and 2024.4 and 2025.1 seven."""
    years, months = np.divmod(times, 100)
    if ((abs(years - 2_000) < 300) & np.isin(months, range(1, 13))).all():
        raise DataError(
            f'column "{column}" seems to hold months written as numbers, such as {times[0]:.0f}.\n'
            "Add --date-format %Y%m, or number the periods from 1."
        )
    for scale, base, most in ((1, 10, 4), (10, 10, 4), (1, 100, 53), (100, 100, 53)):
        years, parts = np.divmod(np.round(times * scale, 6), base)
        is_packed = (abs(years - 2_000) < 300) & np.isin(parts, range(1, most + 1))
        if is_packed.all() and np.ptp(years) and 1 in np.diff(parts):
            raise DataError(
                f'column "{column}" seems to hold a year and its period in one number, such as '
                f"{times[0]:g}.\nWrite them as 2024Q1, 2024M01 or dates, or number them from 1."
            )
