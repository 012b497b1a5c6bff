"""NumPy arrays, pandas columns and lists as cells, through NumPy alone: pyarrow may be absent."""

from collections.abc import Sequence
from datetime import date, time, timedelta
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leastwise.data.block import Labels
from leastwise.data.cells import LONG_INTEGER, Cells, factorise, plain_spelling, recode
from leastwise.numeric import Vector


def from_array(array: NDArray[Any]) -> Cells | None:
    """None if its type is not one that a model can use."""
    if isinstance(array, np.ma.MaskedArray):
        if array.dtype.kind == "f":
            return from_array(array.filled(np.nan))
        return from_objects(array.tolist())
    match array.dtype.kind:
        case "f" | "i" | "u":
            return Cells(array.astype(np.float32) if array.dtype == np.float16 else array)
        case "b":
            return Cells(text=Labels(array.astype(np.int32), ("false", "true")))
        case "M":
            coarse = np.datetime_data(array.dtype)[0] in ("Y", "M", "generic")
            days = array.astype("datetime64[D]") if coarse else array
            return Cells(_moments(days), kind="datetime")
        case "m" if np.datetime_data(array.dtype)[0] not in ("Y", "M", "generic"):
            return Cells(_seconds(array), kind="time")
        case "O" | "U" | "S" | "T":
            return from_objects(array.tolist())
    return None


def from_zoned(moments: NDArray[np.datetime64], clocks: NDArray[np.datetime64]) -> Cells:
    """Moments in UTC, with what the clocks of their time zone showed."""
    offsets = np.nan_to_num((clocks - moments) / np.timedelta64(1, "s"))
    return Cells(_moments(moments), kind="datetime", offsets=offsets)


def _moments(moments: NDArray[np.datetime64]) -> Vector:
    """Seconds since 1970. A database stores its date "infinity" as the largest count."""
    counts, unit = moments.view(np.int64), np.datetime_data(moments.dtype)
    endless = np.abs(counts) >= np.iinfo(np.int32 if unit[0] == "D" else np.int64).max
    if not endless.any():
        return _seconds(counts.view(f"timedelta64[{unit[1]}{unit[0]}]"))
    finite = _moments(np.where(endless, 0, counts).view(moments.dtype))
    return np.where(endless, np.copysign(np.inf, counts), finite)


def _seconds(span: NDArray[np.timedelta64]) -> Vector:
    # Apart, as a count of nanoseconds is too long for a float.
    whole = span.astype("timedelta64[s]")
    second = np.timedelta64(1, "s")
    seconds: Vector = whole / second + (span - whole) / second
    return seconds


def from_objects(objects: Sequence[Any]) -> Cells | None:
    try:
        return from_distinct(*factorise(objects))
    except TypeError:  # lists or dicts in the cells
        return None


def from_distinct(codes: NDArray[Any], objects: Sequence[Any]) -> Cells:
    """Row i holds objects[codes[i]], or nothing where the code is -1."""
    values = np.full(len(objects) + 1, np.nan)
    texts: list[str | None] = []
    for position, item in enumerate(objects):
        text = None
        if isinstance(item, str):
            text = str(item)
        elif _is_number(item):
            values[position] = float(item)
        else:
            text = spelled(item)
        texts.append(text)
    return Cells(None if np.isnan(values).all() else values[codes], recode(codes, texts))


def _is_number(item: object) -> bool:
    if isinstance(item, bool | np.timedelta64):
        return False
    if isinstance(item, Integral) or (isinstance(item, Decimal) and item.is_finite()):
        return abs(int(item)) < LONG_INTEGER
    return isinstance(item, Real | Decimal)


def spelled(item: Any) -> str | None:
    """Any other object, as a file would hold it."""
    if item is None or type(item).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(item, bool | np.bool_):
        return "true" if item else "false"
    if isinstance(item, bytes):
        return item.decode("utf-8", "backslashreplace")
    if isinstance(item, date | time):
        return item.isoformat()
    if isinstance(item, timedelta):
        return Cells(kind="time").spell_value(item.total_seconds())
    return str(item)


def plain_array(column: Any) -> Any:
    """The NumPy array behind a Series, or the Series if it has a type of pandas' own."""
    if column.dtype.name.startswith("period"):
        return column.dt.to_timestamp().to_numpy()
    is_plain = isinstance(column.dtype, np.dtype) and column.dtype.kind != "O"
    return column.to_numpy() if is_plain else column


def category_texts(dtype: Any) -> list[str | None]:
    """The levels of a pandas categorical type, as a file would hold them."""
    levels = (
        np.asarray(dtype.categories) if dtype.categories.dtype.kind == "f" else dtype.categories
    )
    return [
        plain_spelling(level) if isinstance(level, float | np.floating) else spelled(level)
        for level in levels
    ]


def from_pandas(column: Any) -> Cells | None:
    """None if its type is not one that a model can use."""
    if getattr(column.dtype, "tz", None) is not None:
        moments, clocks = column.dt.tz_convert(None), column.dt.tz_localize(None)
        return from_zoned(moments.to_numpy(), clocks.to_numpy())
    if column.dtype.name == "category":
        return Cells(text=recode(column.cat.codes.to_numpy(), category_texts(column.dtype)))
    if column.dtype.kind in "fiu":
        single = column.dtype.kind == "f" and getattr(column.dtype, "itemsize", 8) == 4
        values = column.to_numpy(np.float32 if single else np.float64, na_value=np.nan)
        if column.dtype.kind == "f" or not (np.abs(values) >= LONG_INTEGER).any():
            return from_array(values)
    try:
        codes, distinct = column.factorize()
    except (TypeError, NotImplementedError):  # lists or dicts in the cells
        return None
    return from_distinct(codes, distinct.tolist())
