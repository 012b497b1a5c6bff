"""Tables in memory: pandas and Polars frames, Arrow tables, dicts and NumPy arrays."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np

from leastwise.data.cells import Cells
from leastwise.data.forks import require_polars
from leastwise.data.options import ReadOptions
from leastwise.data.raw import (
    SAMPLE_ROWS,
    Ask,
    RawBlock,
    RawPart,
    RawTable,
    RowOrigin,
    name_columns,
    spans,
    wrong_names,
)
from leastwise.data.readers.declared import (
    ArrowField,
    declares_order,
    level_texts,
    odd_offset,
    stored_index,
)
from leastwise.data.readers.numpy_cells import category_texts, from_array, from_pandas, plain_array
from leastwise.data.source import ColumnError, folded
from leastwise.errors import DataError
from leastwise.notes import counted

if TYPE_CHECKING:
    import polars as pl

# A NumPy array, a pandas Series or a Polars Series.
Column = Any

TABLE = "the table"  # the name, in messages, of data that is not a file


def unusable(prefix: str, column: str, dtype: object) -> ColumnError:
    """The error for a column of a type that no model can use."""
    return ColumnError(
        f'{prefix}column "{column}" holds values of type {dtype}, which are not single numbers, '
        "dates or labels.\nConvert it, or leave it out.",
        column,
    )


def library_of(thing: object) -> str:
    """Which library an object comes from, found without importing any."""
    libraries = {kind.__module__.partition(".")[0] for kind in type(thing).__mro__}
    return next((name for name in ("numpy", "pandas", "polars") if name in libraries), "")


@dataclass(frozen=True, slots=True, eq=False)
class FramePart:
    columns: Mapping[str, Column]
    n_rows: int
    origin: RowOrigin
    offsets: Mapping[str, int]  # as `LabelledTable._offsets`

    def read(self, asks: Mapping[str, Ask], keep: Sequence[str]) -> RawBlock:
        cells = {name: self._cells(name) for name in asks}
        kept = {name: _as_polars(self.columns[name]) for name in keep}
        return RawBlock(self.n_rows, cells, self.origin, kept)

    def _cells(self, name: str) -> Cells:
        column = self.columns[name]
        if isinstance(column, np.ndarray):
            cells = from_array(column) if column.ndim == 1 else None
        elif library_of(column) == "pandas":
            cells = from_pandas(column)
        else:
            from leastwise.data.readers.polars_cells import from_series

            cells = from_series(column)
        if cells is None:
            raise unusable(self.origin.prefix, name, column.dtype)
        if name in self.offsets:
            return replace(cells, offsets=np.full(self.n_rows, self.offsets[name]))
        return cells


class LabelledTable(RawTable):
    """A table whose columns come with labels, so that there is no header to find."""

    def __init__(
        self, name: str, labels: Sequence[object], options: ReadOptions, index: Sequence[str] = ()
    ) -> None:
        """`index` names the levels of a pandas index: among the labels, or else after them."""
        texts = [_label_text(label) for label in labels]
        names = list(options.names or texts)
        if len(names) != len(labels):
            raise wrong_names(name, len(labels), len(names))
        index_positions = {texts.index(level) for level in index if level in texts}
        extra = [level for level in index if level not in texts]
        index_positions.update(range(len(names), len(names) + len(extra)))
        self._positions, notes = name_columns(enumerate([*names, *extra]))
        self.name, self.columns, self.notes = name, tuple(self._positions), tuple(notes)
        self.index_columns = tuple(self.columns[position] for position in sorted(index_positions))
        # The seconds by which a column's clocks lead UTC, where Polars was given it in UTC.
        self._offsets: dict[str, int] = {}

    def _keep_zones(self, zones: Sequence[str]) -> None:
        """Note those of the columns' time zones that Polars does not know."""
        offsets = {name: odd_offset(zones[position]) for name, position in self._positions.items()}
        self._offsets = {name: offset for name, offset in offsets.items() if offset is not None}


class Frame(LabelledTable):
    """Columns of equal length, each fetched only if it is used."""

    def __init__(
        self,
        what: str,
        labels: Sequence[object],
        fetch: Callable[[int], Column],
        n_rows: int,
        options: ReadOptions,
        index: Sequence[str] = (),
    ) -> None:
        super().__init__(TABLE, labels, options, index)
        self.facts = {"format": what}
        self._fetch, self._n_rows = cache(fetch), n_rows

    def sample(self, columns: Sequence[str]) -> tuple[RawPart, bool]:
        rows = slice(0, min(SAMPLE_ROWS, self._n_rows))
        return self._part(columns, rows), self._n_rows <= SAMPLE_ROWS

    def parts(self, columns: Sequence[str], block_rows: int | None) -> Sequence[RawPart]:
        return [self._part(columns, rows) for rows in spans(self._n_rows, len(columns), block_rows)]

    def categories(self, column: str) -> tuple[str, ...] | None:
        return categories_of(self._fetch(self._positions[column]).dtype)

    def _part(self, names: Sequence[str], rows: slice) -> FramePart:
        whole = {name: self._fetch(self._positions[name]) for name in names}
        columns = {name: getattr(column, "iloc", column)[rows] for name, column in whole.items()}
        return FramePart(columns, rows.stop - rows.start, RowOrigin("", rows.start), self._offsets)


def _label_text(label: object) -> str:
    return " ".join(filter(None, map(str, label))) if isinstance(label, tuple) else str(label)


def categories_of(dtype: Any) -> tuple[str, ...] | None:
    """As `RawTable.categories`, for a pandas or Polars type."""
    match type(dtype).__name__:
        case "CategoricalDtype":
            return tuple(filter(None, category_texts(dtype)))
        case "Enum":
            return tuple(dtype.categories.to_list())
        case "Categorical":
            return ()
    return None


def named_levels(index_names: Sequence[object], labels: Sequence[object]) -> list[str]:
    """The levels of a pandas index that have a name which no column has."""
    names = [name for name in dict.fromkeys(index_names) if isinstance(name, str) and name]
    taken = {folded(_label_text(label)) for label in labels} if names else set()
    return [name for name in names if folded(name) not in taken]


def open_frame(data: Any, options: ReadOptions) -> RawTable:
    library = library_of(data)
    if library in ("pandas", "polars") and hasattr(data, "to_frame"):
        data = data.to_frame()
    if library == "pandas":
        return _open_pandas(data, options)
    if library == "polars":
        return Frame("Polars", data.columns, data.to_series, data.height, options)
    if isinstance(data, np.ndarray):
        return _open_array(data, options)
    if isinstance(data, Mapping):
        return _open_mapping(data, options)
    if hasattr(data, "__arrow_c_stream__"):
        return _open_arrow(data, options)
    raise DataError(
        f"a {type(data).__name__} is not a table.\nPass a path, a pandas or Polars frame, "
        "an Arrow table, a dict of columns or a NumPy array."
    )


def _open_pandas(frame: Any, options: ReadOptions) -> Frame:
    labels = list(frame.columns)
    if frame.index.names == [None] and frame.index.dtype.kind == "O":
        frame = frame.rename_axis("__index_level_0__")  # as in Parquet: it may label a row Total
    levels = named_levels(frame.index.names, labels)

    def fetch(position: int) -> Column:
        if position < len(labels):
            return plain_array(frame.iloc[:, position])
        return plain_array(frame.index.get_level_values(levels[position - len(labels)]).to_series())

    return Frame("pandas", labels, fetch, len(frame), options, levels)


def _open_arrow(table: Any, options: ReadOptions) -> Frame:
    import polars as pl

    require_polars("reading an Arrow table")
    table = table.read_all() if hasattr(table, "read_all") else table
    if hasattr(table, "column_names") and hasattr(table, "num_rows"):
        return ArrowTable(table, options)
    frame = pl.DataFrame(table)
    return Frame("Arrow", frame.columns, frame.to_series, frame.height, options)


class ArrowTable(Frame):
    """A table or a record batch of pyarrow. A dictionary holds categories, even of numbers."""

    def __init__(self, table: Any, options: ReadOptions) -> None:
        self._table, labels, pairs = table, table.column_names, table.schema.metadata or {}
        self._metadata = {k.decode("latin-1"): v.decode(errors="replace") for k, v in pairs.items()}
        index = [level for level in stored_index(self._metadata) if level in labels]
        super().__init__("Arrow", labels, partial(_from_arrow, table), len(table), options, index)
        self._keep_zones([getattr(dtype, "tz", None) or "" for dtype in table.schema.types])

    def categories(self, column: str) -> tuple[str, ...] | None:
        values = self._table.column(position := self._positions[column])
        if not hasattr(values.type, "ordered"):
            return None
        dtype = self._fetch(position).dtype
        if not dtype.is_numeric() and categories_of(dtype) is None:
            return None
        chunks = getattr(values, "chunks", [values])
        levels = [v for chunk in chunks for v in chunk.dictionary.to_numpy(zero_copy_only=False)]
        if declares_order(ArrowField(True, values.type.ordered), self._metadata):
            return level_texts(dict.fromkeys(levels))
        return level_texts(np.unique(levels)) if dtype.is_numeric() else ()


def _from_arrow(table: Any, position: int) -> Column:
    import polars as pl

    values = table.column(position)
    if odd_offset(getattr(values.type, "tz", None) or "") is not None:
        values = values.cast(import_module("pyarrow").timestamp(values.type.unit, "UTC"))
    try:
        return pl.Series(values)
    except pl.exceptions.PolarsError:
        raise unusable("", table.column_names[position], values.type) from None


def _open_array(array: Any, options: ReadOptions) -> Frame:
    if array.dtype.names and array.ndim == 1:
        fields = array.dtype.names
        return Frame("NumPy", fields, lambda i: array[fields[i]], len(array), options)
    if array.ndim not in (1, 2):
        raise DataError(
            f"an array of shape {array.shape} is not a table.\nReshape it to rows by columns."
        )
    matrix = np.asarray(array) if isinstance(array, np.matrix) else array
    matrix = matrix[:, None] if matrix.ndim == 1 else matrix
    labels = [f"x{i + 1}" for i in range(matrix.shape[1])]
    return Frame("NumPy", labels, lambda i: matrix[:, i], len(matrix), options)


def _open_mapping(data: Mapping[Any, Any], options: ReadOptions) -> Frame:
    """A dict of columns, or of single values as one row."""
    labels, columns = list(data), [_as_column(values) for values in data.values()]
    for label, column in zip(labels, columns, strict=True):
        if len(column) != len(columns[0]):
            raise DataError(
                f'column "{label}" has {counted(len(column), "value")}, but column "{labels[0]}" '
                f"has {len(columns[0]):,}.\nGive every column the same length."
            )
    return Frame("dict", labels, columns.__getitem__, len(columns[0]) if columns else 0, options)


def _as_column(values: Any) -> Column:
    library = library_of(values)
    if library == "pandas" and values.ndim == 1:
        import pandas as pd  # type: ignore[import-untyped,unused-ignore]

        return plain_array(pd.Series(values, copy=False))
    if library == "polars":
        return values
    if hasattr(values, "__arrow_c_stream__") or hasattr(values, "__arrow_c_array__"):
        import polars as pl

        return pl.Series(values)
    if hasattr(values, "__array__"):
        array = np.atleast_1d(np.asanyarray(values))
        return array[:, 0] if array.shape[1:] == (1,) else array
    single = isinstance(values, str | bytes) or not isinstance(values, Iterable)
    items = [values] if single else list(values)
    # Left to itself, NumPy would turn a NaN among words into the word "nan".
    kinds = set(map(type, items))
    if kinds in ({float}, {np.float64}, {bool}):
        return np.array(items)
    if kinds <= {int, float} and max(map(abs, items), default=0) < 2**53:
        return np.array(items)
    return np.fromiter(items, object, len(items))


def _as_polars(column: Column) -> "pl.Series":
    import polars as pl

    from leastwise.data.readers.polars_cells import without_extension

    if isinstance(column, pl.Series):
        return without_extension(column)
    if (zone := getattr(column.dtype, "tz", None)) is not None:
        moments = _as_polars(column.dt.tz_convert(None).to_numpy()).dt.replace_time_zone("UTC")
        with suppress(pl.exceptions.PolarsError):  # a zone that Polars lacks stays UTC
            return moments.dt.convert_time_zone(str(zone).removeprefix("UTC") or "UTC")
        return moments
    if isinstance(column, np.ndarray):
        if column.dtype.kind in "Mm" and np.datetime_data(column.dtype)[0] not in ("D", "ns"):
            return pl.Series(column.astype(f"{column.dtype.kind}8[us]"))
        if column.dtype.kind != "O" and not isinstance(column, np.ma.MaskedArray):
            return pl.Series(column)
        items = [
            None if isinstance(item, float) and item != item else item for item in column.tolist()
        ]
    else:
        items = column.astype(object).where(column.notna(), None).tolist()
    # By the column's type and not by a block's cells, so that all blocks agree.
    dtype = {"i": pl.Int64, "u": pl.UInt64, "f": pl.Float64, "b": pl.Boolean}.get(column.dtype.kind)
    if dtype is not None:
        return pl.Series(items, dtype=dtype)
    return pl.Series([None if item is None else str(item) for item in items], dtype=pl.String)
