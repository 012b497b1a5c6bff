"""A pandas column as cells, through NumPy alone: pyarrow may not be there."""

from typing import Any

import numpy as np

from leastwise.data.cells import LONG_INTEGER, Cells, plain_spelling, recode
from leastwise.data.readers.numpy_cells import from_array, from_distinct, spelled


def plain_array(column: Any) -> Any:
    """The NumPy array behind a Series, or the Series if it has a type of pandas' own."""
    if getattr(column.dtype, "tz", None) is not None:
        return column.dt.tz_convert(None).to_numpy()
    if column.dtype.name.startswith("period"):
        return column.dt.to_timestamp().to_numpy()
    is_plain = isinstance(column.dtype, np.dtype) and column.dtype.kind != "O"
    return column.to_numpy() if is_plain else column


def from_pandas(column: Any) -> Cells | None:
    """None if its type is not one that a model can use."""
    if column.dtype.name == "category":
        levels = [
            plain_spelling(level) if isinstance(level, float) else spelled(level)
            for level in column.cat.categories
        ]
        return Cells(text=recode(column.cat.codes.to_numpy(), levels))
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
