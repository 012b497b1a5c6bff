"""Anything that holds a table, as a Source."""

import io
import os
import re
from typing import IO, Any, cast

from leastwise.data.compression import unpacked
from leastwise.data.files import File, chunks_of, temporary
from leastwise.data.joined import JoinedTables
from leastwise.data.options import ReadOptions
from leastwise.data.paths import find_files, inputs_behind
from leastwise.data.raw import RawTable
from leastwise.data.readers.frames import library_of, open_frame
from leastwise.data.source import Source
from leastwise.errors import DataError

_WORKBOOK = re.compile(rb"PK\x03\x04|\xd0\xcf\x11\xe0")
_PARQUET = re.compile(rb"PAR1[\x00-\x08\x15]")


def open_table(data: Any, options: ReadOptions = ReadOptions()) -> Source:  # noqa: B008
    """Open a path, folder, glob, list of paths, "-", frame, Arrow table, dict or array."""
    if isinstance(data, Source):
        return data
    paths = data if isinstance(data, list | tuple) else [data]
    is_paths = all(isinstance(path, str | os.PathLike) for path in paths)
    if is_paths:
        files = [file for path in paths for file in find_files(os.fspath(path))]
        if not files:
            raise DataError("the list of files is empty.\nName at least one.")
        tables = [_open_file(file, options) for file in files]
    else:
        tables = [_open_object(data, options)]
    name = tables[0].name
    if len(tables) > 1:
        name = os.fspath(paths[0]) if len(paths) == 1 else f"{name} (with {len(tables) - 1} more)"
    source = JoinedTables(name, tables, options)
    if isinstance(data, io.IOBase) or is_paths:
        source.inputs = inputs_behind(data)
    return source


def _open_object(data: Any, options: ReadOptions) -> RawTable:
    if library_of(data) == "polars" and hasattr(data, "sink_parquet"):
        from leastwise.data.readers.lazy import LazyFrame

        return LazyFrame(data, options)
    if hasattr(data, "__dask_graph__") and hasattr(data, "npartitions") and hasattr(data, "dtypes"):
        from leastwise.data.readers.lazy import DaskFrame

        return DaskFrame(data, options)
    if isinstance(data, list | tuple) and all(isinstance(row, dict) for row in data):
        names = dict.fromkeys(name for row in data for name in row)
        data = {name: [row.get(name) for row in data] for name in names}
    if isinstance(data, io.IOBase):
        return _open_file(temporary("the stream", chunks_of(cast(IO[Any], data))), options)
    return open_frame(data, options)


def _open_file(file: File, options: ReadOptions) -> RawTable:
    """By its first bytes, as a name may mislead and a pipe has none."""
    file, compression = unpacked(file)
    start = file.read(0, 8)
    table: RawTable
    if _PARQUET.match(start):
        from leastwise.data.readers.parquet import Parquet

        table = Parquet(file, options)
    elif _WORKBOOK.match(start):
        from leastwise.data.readers.excel import Sheet

        table = Sheet(file, options)
    else:
        from leastwise.data.readers.delimited import Delimited

        table = Delimited(file, options)
    if compression:
        table.facts = {**table.facts, "compression": compression}
    return table
