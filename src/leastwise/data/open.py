"""Anything that holds a table, as a Source."""

import io
import os
from functools import cached_property, partial
from typing import IO, Any, cast

from leastwise.addresses import without_secrets
from leastwise.data.files import File, chunks_of, temporary
from leastwise.data.formats import open_file
from leastwise.data.joined import JoinedTables
from leastwise.data.options import ReadOptions
from leastwise.data.paths import find_files, hide_folders, inputs_behind, partition_values
from leastwise.data.raw import RawTable
from leastwise.data.readers.frames import TABLE, library_of, open_frame
from leastwise.data.readers.partition import Partition
from leastwise.data.source import Request, Scan, Source
from leastwise.errors import DataError
from leastwise.runners.runner import Runner, each_result


def open_table(
    data: Any,
    options: ReadOptions = ReadOptions(),  # noqa: B008
    runner: Runner | None = None,
) -> Source:
    """Open a path, address, folder, glob, list of those, "-", frame, Arrow table, dict or array.

    Many files are opened by the `runner`.
    """
    if isinstance(data, Source):
        return data
    if library_of(data) == "pandas" and getattr(data, "ndim", 2) == 1 and _has_labels(data):
        return _ColumnOrRow(data, options)
    given = data if isinstance(data, list | tuple) else [data]
    if all(isinstance(path, str | os.PathLike) for path in given):
        source = _open_paths(list(map(os.fspath, given)), options, runner)
    elif isinstance(data, io.IOBase):
        table = open_file(temporary("the stream", chunks_of(cast(IO[Any], data))), options)
        source = JoinedTables(table.name, [table], options)
    else:
        table = _open_object(data, options)
        return JoinedTables(table.name, [table], options)
    source.inputs = inputs_behind(data)
    return source


def _has_labels(series: Any) -> bool:
    return hasattr(series, "index") and series.index.inferred_type == "string"


class _ColumnOrRow(JoinedTables):
    """A pandas Series whose index is words: a column with labelled rows, or one row of a frame.

    Only the names that are asked for can tell: its own makes it a column, its labels a row.
    """

    def __init__(self, series: Any, options: ReadOptions) -> None:
        super().__init__(TABLE, [open_frame(series, options)], options)
        self._series = series

    def find(self, name: str) -> str | None:
        return super().find(name) or self._row.find(name)

    def scan(self, request: Request, runner: Runner, *, survey: bool = False) -> Scan:
        if {*request.wanted, *request.keep} <= self._column_set:
            return super().scan(request, runner, survey=survey)
        return self._row.scan(request, runner, survey=survey)

    @cached_property
    def _row(self) -> Source:
        return open_table({label: [cell] for label, cell in self._series.items()}, self.options)


def _open_paths(paths: list[str], options: ReadOptions, runner: Runner | None) -> Source:
    files = [file for path in paths for file in _find(path)]
    if not files:
        raise DataError("the list of files is empty.\nName at least one.")
    shown = list(map(without_secrets, paths))
    values = partition_values([file.name for file in files], shown)
    shown = hide_folders(files, shown)
    pairs = zip(_open_files(files, options, runner), values, strict=True)
    tables = [Partition(table, own) if own else table for table, own in pairs]
    name = tables[0].name
    if len(tables) > 1:
        name = shown[0] if len(paths) == 1 else f"{name} (with {len(tables) - 1} more)"
    return JoinedTables(name, tables, options)


def _open_files(files: list[File], options: ReadOptions, runner: Runner | None) -> list[RawTable]:
    first, others = open_file(files[0], options), files[1:]
    found: list[RawTable | None] = [None] * len(others)
    if runner is not None and first.in_place:
        found = each_result(runner, partial(_open_in_place, options), others, "Opening")
    pairs = zip(found, others, strict=True)
    return [first, *(table or open_file(file, options) for table, file in pairs)]


def _open_in_place(options: ReadOptions, file: File) -> RawTable | None:
    """None if it needs a working copy, which would not outlive a worker's task."""
    table = open_file(file, options)
    return table if table.in_place else None


def _find(path: str) -> list[File]:
    if "://" not in path or "\n" in path or os.path.exists(path):
        return find_files(path)
    from leastwise.data.remote import find_remote

    return find_remote(path)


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
    return open_frame(data, options)
