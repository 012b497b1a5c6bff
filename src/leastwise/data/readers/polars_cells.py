"""A Polars column as cells."""

import numpy as np
import polars as pl

from leastwise.data.block import Labels
from leastwise.data.cells import LONG_INTEGER, Cells
from leastwise.data.readers.numpy_cells import from_array, from_objects


def from_series(column: pl.Series) -> Cells | None:
    """None if its type is not one that a model can use."""
    dtype = column.dtype
    if dtype == pl.Boolean:
        codes = column.cast(pl.Int32).fill_null(-1).to_numpy()
        return Cells(text=Labels(codes, ("false", "true")))
    if dtype in (pl.String, pl.Categorical, pl.Enum):
        return Cells(text=labels_of(column.cast(pl.String)))
    if dtype == pl.Null:
        return Cells(np.full(len(column), np.nan))
    if dtype.is_integer():
        # With a gap, or at 128 bits, NumPy would get floats, which cannot tell long ids apart.
        if column.has_nulls() or dtype in (pl.Int128, pl.UInt128):
            floats = column.cast(pl.Float64)
            if (floats.abs() >= LONG_INTEGER).any():
                return Cells(text=labels_of(column.cast(pl.String)))
            column = floats
        return Cells(column.to_numpy())
    if dtype.is_float():
        return from_array(column.to_numpy())
    if dtype.is_decimal():  # through text, which rounds once
        return Cells(column.cast(pl.String).cast(pl.Float64).to_numpy())
    if dtype == pl.Time:
        return from_array(column.cast(pl.Duration("ns")).to_numpy())
    if dtype.is_temporal():
        return from_array(column.to_numpy())
    if dtype in (pl.Object, pl.Binary):
        return from_objects(column.to_list())
    return None


def labels_of(column: pl.Series) -> Labels:
    levels = column.drop_nulls().unique(maintain_order=True)
    if len(levels) == len(column):
        codes = np.arange(len(column), dtype=np.int32)
    else:
        codes = column.cast(pl.Enum(levels)).to_physical().cast(pl.Int32).fill_null(-1).to_numpy()
    return Labels(codes, tuple(levels.to_list()))
