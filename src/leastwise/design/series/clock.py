"""The step of a column of times, and the whole number of steps at which each row lies."""

import math
from dataclasses import dataclass

import numpy as np

from leastwise.data.block import EVERY_DAY, Block, Kind, Step, offsets_name
from leastwise.design.categorical import spell
from leastwise.design.conditions import DAY
from leastwise.errors import DataError
from leastwise.notes import counted
from leastwise.numeric import Indices, Matrix, Vector

# A time may be off by this share of a step, as rounded decimal years and sensors' stamps are.
_SLACK = 0.2
_WORDS = {
    "second": {3_600: "hour", 60: "minute", 1: "second"},
    "day": {7: "week", 1: "day"},
    "month": {12: "year", 3: "quarter", 1: "month"},
}


def readings(block: Block, column: str) -> Matrix:
    """The times of a block's rows, and below them the same by the local clock."""
    times = np.asarray(block.numbers[column], float)
    return np.array([times, times + block.numbers.get(offsets_name(column), 0.0)])


@dataclass(frozen=True, slots=True, eq=False)
class Clock:
    """A tick is a whole number of steps after the table's first time."""

    column: str
    kind: Kind
    step: Step
    ends: Matrix  # the `readings` of the first time and of the last
    day_of_month: int = 1  # on which later months are dated; 31 is the last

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
            return cls(column, kind, step or Step(unit, _step_size(times)), ends)  # type: ignore[arg-type]
        days = times / (DAY if kind == "datetime" else 1)
        dates = _days_of_month(np.floor(days))
        day = dates.max() if dates.min() > 24 else dates.min()
        return cls(column, kind, step or _calendar_step(days), ends, int(day))

    @property
    def step_text(self) -> str:
        """ "1 quarter", "15 minutes"; for numbers "5" or "1/12"."""
        unit, size = self.step.unit, self.step.size
        if unit == "number":
            return f"1/{1 / size:.0f}" if size < 1 and not round(1 / size, 9) % 1 else f"{size:g}"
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
        """The `readings` at these ticks. The local clock keeps its last offset."""
        (first, local), offset = self.ends[:, 0], self.ends[1, 1] - self.ends[0, 1]
        unit, distances = self.step.unit, ticks * self.step.size
        if unit in ("number", "second"):
            times = np.round(first + distances, 8 - math.floor(math.log10(self.step.size)))
            return np.array([times, times + offset])
        day, time_of_day = divmod(local, self._per_day)
        start, distances = np.datetime64(int(day), "D"), distances.astype(np.intp)
        if unit == "day":
            dates = np.busday_offset(start, distances, "forward", self.step.weekdays)
        else:
            months = start.astype("M8[M]") + distances
            last_days = (months + 1).astype("M8[D]") - 1
            dates = np.minimum(months.astype("M8[D]") + self.day_of_month - 1, last_days)
        times = dates.astype(float) * self._per_day + time_of_day
        return np.array([times - offset, times])

    @property
    def _per_day(self) -> int:
        return DAY if self.kind == "datetime" else 1

    def _positions(self, times: Matrix) -> Vector:
        """In the step's unit. A day that does not count lies half way between two that do."""
        if self.step.unit in ("number", "second"):
            return np.asarray(times[0])
        days = np.floor(np.nan_to_num(times[1]) / self._per_day)
        if self.step.unit == "month":
            found = _months(days).astype(float)
        else:
            weeks, weekdays = np.divmod(days.astype(np.intp) + 3, 7)  # 1970 began on a Thursday
            counts = np.array(list(self.step.weekdays), float)
            found = weeks * counts.sum() + (counts.cumsum() + (1 - counts) / 2)[weekdays]
        return np.where(np.isnan(times[1]), np.nan, found)


def _calendar_step(days: Vector) -> Step:
    if (gap := _short_gap(days)) < 0.6:
        return Step("second", _step_size(np.round(days * DAY, 6)))
    days = np.unique(np.floor(days))
    weekdays = set((days.astype(np.intp) + 3) % 7)
    if gap < 4 and 1 < len(weekdays) < 7 and len(days) >= 2 * len(weekdays):
        return Step("day", 1.0, "".join(str(int(day in weekdays)) for day in range(7)))
    if gap > 24:
        is_even = not (np.diff(days) % np.diff(days).min()).any()
        same_day = not (np.ptp(_days_of_month(days)) and np.ptp(_days_of_month(days + 1)))
        if same_day or not is_even:
            return Step("month", float(round(_step_size(np.unique(_months(days)).astype(float)))))
    return Step("day", float(round(_step_size(days))))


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
