"""Numbers that Stata, SPSS or SAS shows as dates, in the formats that pyreadstat passes over."""

import re
from collections.abc import Callable
from functools import partial

import polars as pl

from leastwise.data.cells import DAY

# The days from each package's day 0 to 1970-01-01.
_SINCE_1960, _SINCE_1582 = 3_653, 141_428


def _days(origin: int, per_day: int, values: pl.Expr) -> pl.Expr:
    return ((values / per_day).floor() - origin).cast(pl.Int32, strict=False).cast(pl.Date)


def _moments(per_second: int, values: pl.Expr) -> pl.Expr:
    microseconds = ((values / per_second - _SINCE_1960 * DAY) * 1e6).round()
    return microseconds.cast(pl.Int64, strict=False).cast(pl.Datetime("us"))


def _periods(per_year: int, values: pl.Expr) -> pl.Expr:
    """The first day of each. Stata's year has 52 weeks, of which the last is longer."""
    year, period = 1960 + values // per_year, (values % per_year).floor()
    if per_year == 52:
        return pl.date(year, 1, 1) + pl.duration(weeks=period)
    return pl.date(year, 1 + period * (12 // per_year), 1)


_FORMATS: dict[str, dict[str, Callable[[pl.Expr], pl.Expr]]] = {
    "Stata": {
        r"%-?t?d.*": partial(_days, _SINCE_1960, 1),
        r"%-?t[cC].*": partial(_moments, 1_000),
        r"%-?tw.*": partial(_periods, 52),
        r"%-?tm.*": partial(_periods, 12),
        r"%-?tq.*": partial(_periods, 4),
        r"%-?th.*": partial(_periods, 2),
    },
    "SPSS": {r"([AEJS]?DATE|QYR|MOYR|WKYR)[\d.]*": partial(_days, _SINCE_1582, DAY)},
    "SAS": {
        r"(?i)(DATETIME|DT(DATE|MONYY|WKDATX|YEAR|YYQC)|NLDATM[A-Z]*|EURDFDT"
        r"|(B|E|IS)8601(D[NTXZ]|LX))[\d.]*": partial(_moments, 1),
        r"(?i)(DATE|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|MONYY|YYMON|JUL(IAN|DAY)"
        r"|(WEEK|WORD)DAT[EX]|WEEK(DAY|[UVW])|(DOW|MON)NAME|DAY|MONTH|QTRR?|YEAR|NLDATE[A-Z]*"
        r"|EURDF(DD|DE|DN|DWN|MN|MY|WDX|WKX)|(B|E|IS)8601DA|NENGO|MINGUO)[\d.]*": partial(
            _days, _SINCE_1960, 1
        ),
    },
}


def as_dates(package: str, display_format: str, column: str) -> pl.Expr | None:
    """The expression that turns a column's numbers into dates; None if its format shows none."""
    for pattern, convert in _FORMATS[package].items():
        if re.fullmatch(pattern, display_format):
            return convert(pl.selectors.by_name(column).cast(pl.Float64)).alias(column)
    return None
