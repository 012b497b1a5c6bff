"""What a file cannot say about itself."""

import codecs
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral, Real

from leastwise.errors import OptionError

BLANKS = " "  # as a separator: any run of spaces and tabs

_SEPARATOR_NAMES = {
    "\\t": "\t",
    "tab": "\t",
    "space": BLANKS,
    "whitespace": BLANKS,
    "\\s+": BLANKS,
    "comma": ",",
    "semicolon": ";",
    "pipe": "|",
}
_DATE_FORMAT_NAMES = {"dmy": "%d/%m/%Y", "mdy": "%m/%d/%Y", "ymd": "%y-%m-%d"}
_DATE_FIELD_NAMES = {"yyyy": "%Y", "yy": "%y", "mmm": "%b", "mm": "%m", "dd": "%d"}


@dataclass(frozen=True, slots=True)
class ReadOptions:
    """How to read a table. Whatever is left at its default is found from the table."""

    na: Sequence[str | float] = ()
    not_na: Sequence[str] = ()
    sheet: str | int | None = None  # a name, or a position counted from 1
    names: Sequence[str] | None = None
    sep: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    skip: int | None = None
    date_format: str | None = None
    totals: str | None = None  # "drop" or "keep"
    spellings: str | None = None  # "merge" or "keep"
    last_year: int | None = None  # the latest that a two-digit year can mean
    # For a program's arrays, which come with no options: no cell has a second reading.
    as_given: bool = False

    def __post_init__(self) -> None:
        tidy = {
            "na": _markers(self.na, "--na"),
            "not_na": tuple(map(str, _markers(self.not_na, "--not-na"))),
            "names": None if self.names is None else _names(self.names),
            "sep": None if self.sep is None else _separator(self.sep),
            "date_format": None if self.date_format is None else _date_format(self.date_format),
        }
        for field, value in tidy.items():
            object.__setattr__(self, field, value)
        if both := set(self.na) & set(self.not_na):
            raise OptionError(f'--na and --not-na both hold "{both.pop()}". Drop one.')
        if self.decimal not in (None, ".", ","):
            raise OptionError(f'--decimal must be "." or ",", not {self.decimal!r}.')
        if self.skip is not None and not (isinstance(self.skip, Integral) and self.skip >= 0):
            raise OptionError(f"--skip must be a number of lines, 0 or more, not {self.skip!r}.")
        if not isinstance(self.sheet, str | int | None):
            raise OptionError(f"--sheet must be a name or a position, not {self.sheet!r}.")
        if self.totals not in (None, "drop", "keep"):
            raise OptionError(f"--totals must be drop or keep, not {self.totals!r}.")
        if self.spellings not in (None, "merge", "keep"):
            raise OptionError(f"--spellings must be merge or keep, not {self.spellings!r}.")
        if self.last_year is not None and self.last_year not in range(1000, 10_000):
            raise OptionError(f"--last-year must be a year such as 2025, not {self.last_year!r}.")
        if self.encoding is not None:
            _check_encoding(self.encoding)


def _markers(given: object, flag: str) -> tuple[str | float, ...]:
    if given is None:
        return ()
    several = isinstance(given, Iterable) and not isinstance(given, str | bytes)
    markers: list[str | float] = []
    for marker in given if several and isinstance(given, Iterable) else [given]:
        if isinstance(marker, str):
            markers.append(marker.strip())
        elif isinstance(marker, Real) and not isinstance(marker, bool):
            markers.append(float(marker))
        else:
            raise OptionError(f"{flag} takes text or numbers, not {marker!r}.")
    return tuple(markers)


def _names(given: object) -> tuple[str, ...]:
    parts = given.split(",") if isinstance(given, str) else given
    names = tuple(str(name).strip() for name in parts) if isinstance(parts, Iterable) else ()
    if not names or not all(names):
        raise OptionError("--names must give a name to every column, as in --names x,y,z.")
    seen: set[str] = set()
    for name in names:
        if name in seen:
            raise OptionError(f'--names has "{name}" twice. Give each column its own name.')
        seen.add(name)
    return names


def _separator(given: object) -> str:
    sep = _SEPARATOR_NAMES.get(str(given).lower(), str(given))
    if len(sep) != 1 or not sep.isascii() or sep.isalnum() or sep in '"\r\n':
        raise OptionError(f'--sep must be one sign such as ";", or tab or space, not {given!r}.')
    return sep


def _date_format(given: object) -> str:
    spelled = _DATE_FORMAT_NAMES.get(str(given).lower(), str(given))
    if re.fullmatch(r"(?i)(yyyy|yy|mmm|mm|dd|[-/. ])+", spelled):
        spelled = re.sub("yyyy|yy|mmm|mm|dd", lambda m: _DATE_FIELD_NAMES[m[0]], spelled.lower())
    fields = re.findall("%(.?)", spelled)
    known = set(fields) <= set("aAbBdfHIjmMpqSuUwWyYzZGV")
    if not fields or not known or len(set(fields)) < len(fields):
        raise OptionError(
            f'--date-format must be like "%d/%m/%Y" or "%m/%d/%y %H:%M", not {given!r}.'
        )
    return spelled


def _check_encoding(encoding: str) -> None:
    try:
        "a".encode(codecs.lookup(encoding).name)
    except (LookupError, TypeError, ValueError):
        raise OptionError(
            f"--encoding {encoding!r} is not known. Try utf-8, utf-16, cp1252 or latin-1."
        ) from None
