"""Polars lazy frames and Dask DataFrames, read through temporary Parquet files."""

import re
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import polars as pl

from leastwise.data.files import File, temporary
from leastwise.data.forks import require_polars
from leastwise.data.options import ReadOptions
from leastwise.data.raw import PART_CELLS, RawPart
from leastwise.data.readers.frames import TABLE, LabelledTable, categories_of, named_levels
from leastwise.data.readers.parquet import Parquet
from leastwise.errors import DataError, LeastwiseError
from leastwise.runners.cluster import current_client
from leastwise.scratch import no_room

# Polars and Arrow keep only the wording of the system's error.
_NO_ROOM = re.compile("No space left on device|Disk quota exceeded|File too large")


class Query(LabelledTable):
    """A query may shuffle, or be random, so it runs once and its used columns are written."""

    costly = is_query = True

    def __init__(
        self, name: str, labels: Sequence[object], options: ReadOptions, index: Sequence[str] = ()
    ) -> None:
        require_polars(f"reading {name}")
        super().__init__(name, labels, options, index)
        self._written: list[Parquet] = []

    def sample(self, columns: Sequence[str]) -> tuple[RawPart, bool]:
        first, *others = self._result(columns)
        part, is_all = first.sample(columns)
        return part, is_all and not others

    def parts(self, columns: Sequence[str], block_rows: int | None) -> Sequence[RawPart]:
        return [part for file in self._result(columns) for part in file.parts(columns, block_rows)]

    def _result(self, columns: Sequence[str]) -> list[Parquet]:
        done = self._written[0].columns if self._written else ()
        if not self._written or not set(columns) <= set(done):
            files = self._write(list(dict.fromkeys((*done, *columns)) or self.columns[:1]))
            self._written = [Parquet(file, ReadOptions()) for file in files]
        return self._written

    @abstractmethod
    def _write(self, names: list[str]) -> list[File]:
        """The files that hold these columns: those with rows, or else one without."""


class LazyFrame(Query):
    def __init__(self, query: pl.LazyFrame, options: ReadOptions) -> None:
        require_polars("reading a lazy frame")
        with _query_errors("the lazy frame's query", "collect"):
            schema = query.collect_schema()
        super().__init__(TABLE, schema.names(), options)
        self._query, self._dtypes = query, schema.dtypes()
        self.facts = {"format": "Polars, lazy"}

    def categories(self, column: str) -> tuple[str, ...] | None:
        return categories_of(self._dtypes[self._positions[column]])

    def _write(self, names: list[str]) -> list[File]:
        chosen = [pl.nth(self._positions[name]).alias(name) for name in names]
        file = temporary(self.name)
        with _query_errors("the lazy frame's query", "collect"):
            self._query.select(chosen).sink_parquet(file.path, compression="lz4")
        return [file]


class DaskFrame(Query):
    def __init__(self, frame: Any, options: ReadOptions) -> None:
        frame = frame.to_frame() if frame.ndim == 1 else frame
        labels = list(frame.columns)
        levels = named_levels([frame.index.name], labels)
        super().__init__(TABLE, labels, options, levels)
        self._frame = frame.assign(**{levels[0]: frame.index}) if levels else frame
        self.facts = {"format": "Dask", "partitions": f"{frame.npartitions:,}"}

    def categories(self, column: str) -> tuple[str, ...] | None:
        levels = categories_of(self._frame.dtypes.iloc[self._positions[column]])
        return () if levels == ("__UNKNOWN_CATEGORIES__",) else levels

    def _write(self, names: list[str]) -> list[File]:
        import dask

        engine: Any = dask
        with _query_errors("the Dask DataFrame", "to_parquet"):
            partitions = self._frame.iloc[:, [self._positions[name] for name in names]].to_delayed()
            files = [temporary(f"partition {n}") for n in range(len(partitions))]
            write = engine.delayed(_write_partition)
            writes = [write(p, names, file) for p, file in zip(partitions, files, strict=True)]
            lengths = engine.compute(*writes, scheduler=current_client.get())
        return [file for file, n_rows in zip(files, lengths, strict=True) if n_rows] or files[:1]


def _write_partition(partition: Any, names: list[str], file: File) -> int:
    rows = max(PART_CELLS // max(len(names), 4), 1)
    with file.open("r+b") as stream:
        stream.truncate()  # of a worker that died
        partition.set_axis(names, axis=1).to_parquet(stream, index=False, row_group_size=rows)
    return len(partition)


@contextmanager
def _query_errors(query: str, method: str) -> Iterator[None]:
    try:
        yield
    except LeastwiseError:
        raise
    except Exception as error:  # a query runs the user's own code
        reason = str(error).partition("\n")[0]
        if full := _NO_ROOM.search(reason):
            raise no_room(TABLE, full[0]) from None
        raise DataError(
            f"{query} failed: {type(error).__name__}: {reason}.\nCheck that its {method}() works."
        ) from error
