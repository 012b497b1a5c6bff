"""A Polars column as cells."""

import json

import numpy as np
import polars as pl

from leastwise.data.block import Labels
from leastwise.data.cells import LONG_INTEGER, Cells, factorise, recode
from leastwise.data.forks import polars_works
from leastwise.data.readers.numpy_cells import from_array, from_objects, from_zoned

_MONTHS = ["JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC"]
_WEEKDAYS = ["MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN"]
_MONTHS_IN = {"Y": 12, "A": 12, "Q": 3, "M": 1}
_NUMPY_UNITS = {"D": "D", "h": "h", "H": "h", "min": "m", "T": "m", "s": "s", "S": "s", "ms": "ms"}


def from_series(column: pl.Series) -> Cells | None:
    """None if its type is not one that a model can use."""
    column = without_extension(column)
    dtype = column.dtype
    if dtype == pl.Boolean:
        codes = column.cast(pl.Int32).fill_null(-1).to_numpy()
        return Cells(text=Labels(codes, ("false", "true")))
    if dtype in (pl.String, pl.Categorical, pl.Enum):
        return Cells(text=labels_of(column))
    if dtype == pl.Null:
        return Cells(np.full(len(column), np.nan))
    if dtype.is_integer() and not column.has_nulls() and dtype not in (pl.Int128, pl.UInt128):
        return Cells(column.to_numpy())
    if dtype.is_integer() or dtype.is_decimal():
        # Through text, a decimal is rounded only once.
        exact = column.cast(pl.String) if dtype.is_decimal() else column
        values = exact.cast(pl.Float64).to_numpy()
        if (np.abs(values) >= LONG_INTEGER).any():  # floats cannot tell long ids apart
            return Cells(text=labels_of(column))
        return Cells(values)
    if dtype.is_float():
        return from_array(column.to_numpy())
    if dtype == pl.Time:
        return from_array(column.cast(pl.Duration("ns")).to_numpy())
    if isinstance(dtype, pl.Datetime) and dtype.time_zone not in (None, "UTC"):
        # Polars panics at the clock of the date "infinity".
        finite = column.set(column.to_physical().abs() == np.iinfo(np.int64).max, None)
        return from_zoned(column.to_numpy(), finite.dt.replace_time_zone(None).to_numpy())
    if dtype.is_temporal():
        return from_array(column.to_numpy())
    if dtype in (pl.Object, pl.Binary):
        return from_objects(column.to_list())
    return None


def labels_of(column: pl.Series) -> Labels:
    """The cells as text."""
    if not polars_works():
        codes, items = factorise(column.to_list())
        return recode(codes, [None if item is None else str(item) for item in items])
    column = column.cast(pl.String)
    levels = column.drop_nulls().unique(maintain_order=True)
    if len(levels) == len(column):
        codes = np.arange(len(column), dtype=np.int32)
    else:
        codes = column.cast(pl.Enum(levels)).to_physical().cast(pl.Int32).fill_null(-1).to_numpy()
    return Labels(codes, tuple(levels.to_list()))


def without_extension(column: pl.Series) -> pl.Series:
    """A pandas period as the moment at which it starts. Other columns are as they were."""
    dtype = column.dtype
    if not isinstance(dtype, pl.Extension) or dtype.ext_name() != "pandas.period":
        return column
    frequency = json.loads(dtype.ext_metadata() or "{}").get("freq", "")
    unit, _, last = frequency.lstrip("0123456789").partition("-")
    # Periods count from the one that holds 1970-01-01. A year or a week may end where it likes.
    counts = column.ext.storage().fill_null(0).to_numpy()
    if unit in _MONTHS_IN:
        starts = (counts * _MONTHS_IN[unit] + _MONTHS.index(last or "DEC") - 11).astype("M8[M]")
    elif unit == "W":
        starts = (7 * counts - 9 + (_WEEKDAYS.index(last) + 1) % 7 - 1).astype("M8[D]")
    elif unit in _NUMPY_UNITS:
        starts = counts.astype(f"M8[{_NUMPY_UNITS[unit]}]")
    else:
        return column
    return pl.Series(column.name, starts.astype("M8[us]")).set(column.is_null(), None)
