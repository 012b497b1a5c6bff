"""Dates and times in their common spellings.

Texts of one shape have each field at the same place, so they are read as a matrix of digits.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leastwise.data.cells import DAY
from leastwise.data.types.form import SHORT_YEAR, Form, FormKind, Group
from leastwise.numeric import Indices, Mask, Vector

# The --date-format that stands for each order of fields.
FORMAT_OF_WAY = {"dmy": "%d/%m/%Y", "mdy": "%m/%d/%Y", "ymd": "%y-%m-%d", "hms": "%H.%M.%S"}
STRPTIME_LAST_YEAR = 2068

_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
_MONTHS = {
    name[:length]: number
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for length in (3, 4, len(name))
}
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_NAME = rf"(?P<name>{'|'.join(_MONTHS)})\.?"
_DAY_OF_MONTH = r"(?P<day>00?)(?:st|nd|rd|th|\.)?"
_YEAR = r"(?P<year>0000|00)"
_CLOCK = (
    r"(?P<hour>0{1,6}):(?P<minute>00)(?::(?P<second>00)(?:[.,](?P<fraction>0{1,9}))?)?"
    r"(?: ?(?P<half>[ap])\.?m\.?)?"
)
_MINUS = r"(?P<minus>-(?=0+:00:00))?"  # without seconds, -05:00 is more often a zone
_ZONE = r"(?: ?(?:z|utc|gmt))?(?: ?(?P<side>[-+])(?P<zone_hour>00?)(?::?(?P<zone_minute>00))?)?"
_DATES = (
    r"(?P<year>0000)(?P<mark>[-/.])(?P<month>00?)(?P=mark)(?P<day>00?)",
    r"(?P<year>0000)年(?P<month>00?)月(?P<day>00?)日",
    rf"(?P<first>00?)(?P<mark>[-/]|\. ?)(?P<middle>00?)(?P=mark){_YEAR}",
    rf"{_DAY_OF_MONTH}[-/ ]?{_NAME},?[-/ ]?{_YEAR}",
    rf"{_NAME}[-/ ]{_DAY_OF_MONTH}(?:, ?|[-/ ]){_YEAR}",
    rf"(?P<year>0000)[-/ ]{_NAME}[-/ ](?P<day>00?)",
    rf"{_NAME}[-/ ](?P<year>0000)",
    r"(?P<year>0000)-(?P<month>00)",
    r"(?P<month>00)/(?P<year>0000)",
)
_PERIOD = re.compile(
    r"(?i)(1[6-9]|20)\d\d[-_/ ]?(Q[1-4]|M(0?[1-9]|1[0-2]))|Q[1-4][-_/ ]?(1[6-9]|20)\d\d"
)


@cache
def _patterns() -> list[re.Pattern[str]]:
    moments = [rf"{_WEEKDAY}{date}(?:(?:t|,? +|_){_CLOCK}{_ZONE})?" for date in _DATES]
    return [re.compile(pattern, re.IGNORECASE) for pattern in (*moments, _MINUS + _CLOCK)]


@dataclass(frozen=True, slots=True)
class DateShape:
    match: re.Match[str]
    last_year: int

    @property
    def ways(self) -> tuple[str, ...]:
        """The orders of fields that the shape allows, if it leaves the order open."""
        if not self._text("first"):
            return ()
        if self.match.string == "00.00.00":
            return ("dmy", "mdy", "hms")
        return (
            ("dmy", "mdy", "ymd") if self.match.string[:9].strip() == "00-00-00" else ("dmy", "mdy")
        )

    def read(self, texts: Sequence[str], members: Indices) -> Iterator[Group]:
        points = np.frombuffer("".join(texts).encode("utf-32-le"), np.uint32)
        digits = points.reshape(len(texts), -1)
        clock = self._clock(digits)
        if not self._text("year"):
            yield from _by_validity(Form("time"), members, {"": clock}, np.zeros(len(clock)))
            return
        values = {way: self._midnight(digits, way) + clock for way in self.ways or ("",)}
        sign = SHORT_YEAR if len(self._text("year")) == 2 else ""
        offsets = 3600.0 * self._field(digits, "zone_hour") + 60 * self._field(
            digits, "zone_minute"
        )
        offsets *= -1 if self._text("side") == "-" else 1
        moments = {way: seconds - offsets for way, seconds in values.items()}
        yield from _by_kind(sign, members, moments, clock, offsets)

    def _text(self, name: str) -> str:
        return (self.match[name] or "") if name in self.match.re.groupindex else ""

    def _field(self, digits: NDArray[np.uint32], name: str, absent: int = 0) -> NDArray[np.int64]:
        if not self._text(name):
            return np.full(len(digits), absent, np.int64)
        value = np.zeros(len(digits), np.int64)
        for place in range(*self.match.span(name)):
            value = 10 * value + digits[:, place] - ord("0")
        return value

    def _clock(self, digits: NDArray[np.uint32]) -> Vector:
        hour, minute, second = (self._field(digits, name) for name in ("hour", "minute", "second"))
        valid = (minute < 60) & (second <= 60) & ((hour <= 24) | (not self._text("year")))
        if half := self._text("half").lower():
            valid &= hour <= 12
            hour = hour % 12 + 12 * (half == "p")
        whole = 3600 * hour + 60 * minute + second
        fraction = self._field(digits, "fraction") / 10 ** len(self._text("fraction"))
        seconds = np.where(valid, whole + fraction, np.nan)
        return -seconds if self._text("minus") else seconds

    def _midnight(self, digits: NDArray[np.uint32], way: str) -> Vector:
        year, day = self._field(digits, "year"), self._field(digits, "day", absent=1)
        month = self._field(digits, "month", absent=_MONTHS.get(self._text("name").lower(), 0))
        if way:
            written = (self._field(digits, "first"), self._field(digits, "middle"), year)
            if way == "hms":
                hour, minute, second = written
                valid = (hour < 24) & (minute < 60) & (second < 60)
                return np.where(valid, 3600.0 * hour + 60 * minute + second, np.nan)
            year, month, day = (written[way.index(field)] for field in "ymd")
        if len(self._text("year")) == 2:
            year = _in_century(year, self.last_year)
        return _midnights(year, month, day)


def _in_century(year: Any, last_year: int) -> Any:
    """The latest year, up to `last_year`, that ends in the same two digits."""
    return last_year - (last_year - year) % 100


def _midnights(year: NDArray[np.int64], month: NDArray[np.int64], day: NDArray[np.int64]) -> Vector:
    """Seconds since 1970, and NaN where there is no such day."""
    months = 12 * (year - 1970) + month - 1
    first, following = (
        m.astype("datetime64[M]").astype("datetime64[D]").astype(np.int64)
        for m in (months, months + 1)
    )
    valid = (month >= 1) & (month <= 12) & (day >= 1) & (day <= following - first) & (year > 0)
    return np.where(valid, (first + day - 1.0) * DAY, np.nan)


def digit_dates(numbers: NDArray[Any]) -> Vector:
    """Numbers such as 20240131 as seconds since 1970, and NaN for any others."""
    seconds = np.full(len(numbers), np.nan)
    if (near := (numbers > 1800_00_00) & (numbers < 2200_00_00)).any():
        near[near] = numbers[near] % 1 == 0
        digits = numbers[near].astype(np.int64)
        seconds[near] = _midnights(digits // 10_000, digits // 100 % 100, digits % 100)
    return seconds


def is_future(seconds: Vector) -> Mask:
    """Whether each moment is after next year, so that a two-digit year may mean the past."""
    return seconds >= datetime(datetime.now(UTC).year + 2, 1, 1, tzinfo=UTC).timestamp()


@lru_cache(maxsize=4096)
def date_shape(shape: str, last_year: int) -> DateShape | None:
    if re.fullmatch(r"0\.00?\.00|00\.0\.00", shape):
        return None  # a version or a section: 1.2.10
    for pattern in _patterns():
        if match := pattern.fullmatch(shape):
            return DateShape(match, last_year)
    return None


def _by_kind(
    sign: str, members: Indices, values: Mapping[str, Vector], clock: Vector, offsets: Vector
) -> Iterator[Group]:
    """The dates, and then the moments. Spreadsheets and frames add midnight to every date."""
    is_date = (clock == 0) & (offsets == 0)
    kinds: dict[FormKind, Mask] = {"date": is_date, "datetime": ~is_date}
    for kind, chosen in kinds.items():
        subset = {way: seconds[chosen] for way, seconds in values.items()}
        yield from _by_validity(Form(kind, sign=sign), members[chosen], subset, offsets[chosen])


def _by_validity(
    base: Form, members: Indices, values: Mapping[str, Vector], offsets: Vector
) -> Iterator[Group]:
    """The members by the ways in which they are valid. What is valid in none is a word."""
    validity = np.zeros(len(members), np.int64)
    for bit, seconds in enumerate(values.values()):
        validity |= ~np.isnan(seconds) << bit
    for pattern in np.flatnonzero(np.bincount(validity)):
        chosen = validity == pattern
        valid = {
            way: v[chosen] for bit, (way, v) in enumerate(values.items()) if pattern >> bit & 1
        }
        form = base._replace(ways=frozenset(valid) - {""}) if valid else Form("word")
        yield Group(form, members[chosen], valid, offsets[chosen])


def way_of_format(date_format: str | None) -> str | None:
    """The order of fields that a format gives to a text such as 01/02/03."""
    fields = "".join(re.findall("%([dmyYHMS])", date_format or ""))[:3].lower()
    return fields if fields in FORMAT_OF_WAY else None


def period_format(text: str) -> str | None:
    """The format of a quarter or month such as 2024Q1 or 2024M03; None for any other text."""
    if not _PERIOD.fullmatch(text):
        return None
    quarterly = re.sub(r"(?<=[Qq])\d", "%q", text)
    return re.sub(r"\d+", "%Y", re.sub(r"(?<=[Mm])\d+", "%m", quarterly))


def read_formatted(
    texts: Sequence[str], members: Indices, date_format: str, last_year: int
) -> list[Group]:
    """The texts that follow a strptime format."""
    moments = [read_moment(text, date_format, last_year) for text in texts]
    members = members[[moment is not None for moment in moments]]
    seconds = np.array([moment.timestamp() for moment in moments if moment])
    if not re.search("%[djmbByYG]", date_format):
        return [Group(Form("time"), members, {"": seconds % DAY})]
    offsets = np.array([(m.utcoffset() or timedelta()).total_seconds() for m in moments if m])
    sign = SHORT_YEAR if "%y" in date_format else ""
    return list(_by_kind(sign, members, {"": seconds}, seconds % DAY, offsets))


def read_moment(
    text: str, date_format: str, last_year: int = STRPTIME_LAST_YEAR
) -> datetime | None:
    """What a text says in a strptime format, or None if it does not follow that."""
    if "%q" in date_format:  # a quarter, which strptime lacks, stands for its first month
        for quarter, month in enumerate((1, 4, 7, 10), 1):
            if moment := read_moment(text, date_format.replace("%q", str(quarter)), last_year):
                return moment.replace(month=month)
        return None
    try:
        moment = datetime.strptime(text, date_format)
        if "%y" in date_format:
            moment = moment.replace(year=_in_century(moment.year, last_year))
    except ValueError:
        return None
    # strptime would take the number 12345 for 1234-5 under "%Y%m".
    if text.isdigit() and moment.strftime(date_format).zfill(len(text)) != text:
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC)
