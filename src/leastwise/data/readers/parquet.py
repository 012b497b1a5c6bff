"""Parquet files, read by row groups."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import polars as pl

from leastwise.data.files import CHUNK_BYTES, File, temporary
from leastwise.data.forks import require_polars
from leastwise.data.options import ReadOptions
from leastwise.data.raw import PART_CELLS, SAMPLE_ROWS, Ask, RawBlock, RawPart, RowOrigin, spans
from leastwise.data.readers.declared import (
    ArrowField,
    arrow_fields,
    declares_order,
    level_texts,
    stored_index,
)
from leastwise.data.readers.frames import FramePart, LabelledTable, categories_of, unusable
from leastwise.data.readers.parquet_footer import ParquetFooter, as_own_file
from leastwise.errors import DataError, LeastwiseError

# Each part of a row group decodes all of it again, so only a huge one is cut.
_MOST_CELLS = 8 * PART_CELLS
_BRIDGED_BYTES = 2**16  # a shorter gap between two columns costs less than a request
_POLARS_ERRORS = (pl.exceptions.PolarsError, pl.exceptions.PanicException)


@dataclass(frozen=True, slots=True, eq=False)
class ParquetPart:
    file: File
    positions: Mapping[str, int]
    start: int
    n_rows: int
    # The starts and ends of the bytes that it needs, if Polars cannot open the file itself.
    extents: Sequence[tuple[int, int]] | None
    schema: pl.Schema | None  # where it is not the one that Polars would choose
    offsets: Mapping[str, int]

    def read(self, asks: Mapping[str, Ask], keep: Sequence[str]) -> RawBlock:
        names = list(dict.fromkeys((*asks, *keep)))
        chosen = [pl.nth(self.positions[name]) for name in names]
        with _parquet_errors(self.file.name):
            file = self.file
            if self.extents is not None:
                file = _excerpt(file, ParquetFooter(file), self.extents)
            frame = _scan(file, self.schema).slice(self.start, self.n_rows).select(chosen).collect()
        origin = RowOrigin(f"{self.file.name}, ", self.start)
        columns = dict(zip(names, frame.get_columns(), strict=True))
        return FramePart(columns, self.n_rows, origin, self.offsets).read(asks, keep)


class Parquet(LabelledTable):
    costly = True

    def __init__(self, file: File, options: ReadOptions) -> None:
        with _parquet_errors(file.name):
            footer = ParquetFooter(file)
            self._is_excerpted = file.is_remote or footer.is_changed
            self._groups = footer.row_groups(self._is_excerpted)
            readable = _excerpt(file, footer, ()) if self._is_excerpted else file
            schema = _scan(readable).collect_schema()
            self._metadata = pl.read_parquet_metadata(readable.path)
        self._labels, self._dtypes = schema.names(), schema.dtypes()
        self._fields, self._schema = arrow_fields(footer.arrow_schema), _wider(schema, footer)
        self._levels: dict[str, tuple[str, ...]] = {}
        index = [level for level in stored_index(self._metadata) if level in schema]
        super().__init__(file.name, self._labels, options, index)
        self._keep_zones([self._fields.get(label, ArrowField()).zone for label in self._labels])
        self._file, self._intervals, self.in_place = file, footer.intervals, not file.is_copy
        self._starts = list(accumulate((group.n_rows for group in self._groups), initial=0))
        self.facts = {"format": "Parquet", "row groups": f"{len(self._groups):,}"}

    def sample(self, columns: Sequence[str]) -> tuple[RawPart, bool]:
        n_rows = self._starts[-1]
        return self._part(columns, 0, min(n_rows, SAMPLE_ROWS)), n_rows <= SAMPLE_ROWS

    def parts(self, columns: Sequence[str], block_rows: int | None) -> Sequence[RawPart]:
        if block_rows is not None:
            cuts = spans(self._starts[-1], len(columns), block_rows)
            return [self._part(columns, cut.start, cut.stop - cut.start) for cut in cuts]
        width = max(len(columns), 4)
        lengths = [0]
        for size in (group.n_rows for group in self._groups):
            if lengths[-1] and (lengths[-1] + size) * width > PART_CELLS:
                lengths.append(0)
            lengths[-1] += size
        parts, start = [], 0
        for length in lengths:
            for cut in spans(length, width, max(1, _MOST_CELLS // width)):
                parts.append(self._part(columns, start + cut.start, cut.stop - cut.start))
            start += length
        return parts

    def categories(self, column: str) -> tuple[str, ...] | None:
        label, dtype = self._labels[self._positions[column]], self._dtypes[self._positions[column]]
        field = self._fields.get(label, ArrowField())
        if field.is_dictionary and column not in self._levels:
            if dtype.is_numeric():
                self._levels[column] = self._distinct_numbers(column)
            elif dtype == pl.Categorical and declares_order(field, self._metadata):
                self._levels[column] = self._dictionary(label)
        return self._levels.get(column, categories_of(dtype))

    def stores_numbers(self, column: str) -> bool:
        return self._dtypes[self._positions[column]].is_numeric()

    def _distinct_numbers(self, column: str) -> tuple[str, ...]:
        """In ascending order, for Parquet keeps only the order of strings."""
        each = (part.read({column: Ask()}, ()).cells[column] for part in self.parts([column], None))
        found = [np.unique(cells.values) for cells in each if cells.values is not None]
        return level_texts(np.unique(np.concatenate(found))) if found else ()

    def _dictionary(self, label: str) -> tuple[str, ...]:
        """The strings in the dictionary of a column's first row group, in their order."""
        with _parquet_errors(self.name):
            for group in self._groups[:1]:
                extent = next(extent for extent in group.extents if extent.label == label)
                if own := as_own_file(self._file.read(extent.offset, extent.size), extent.codec):
                    return level_texts(pl.read_parquet(own).to_series())
        return ()

    def _part(self, columns: Sequence[str], start: int, n_rows: int) -> ParquetPart:
        positions = {name: self._positions[name] for name in columns}
        extents = self._extents(columns, start, n_rows) if self._is_excerpted else None
        return ParquetPart(
            self._file, positions, start, n_rows, extents, self._schema, self._offsets
        )

    def _extents(self, columns: Sequence[str], start: int, n_rows: int) -> list[tuple[int, int]]:
        """The bytes that hold these rows. Neighbours are joined, to come in one request."""
        labels = {self._labels[self._positions[name]]: name for name in columns}
        for label in labels.keys() & self._intervals:
            raise unusable(f"{self.name}, ", labels[label], "INTERVAL")
        first = bisect_right(self._starts, start) - 1
        joined: list[tuple[int, int]] = []
        for group in self._groups[first : bisect_left(self._starts, start + n_rows)]:
            for _, offset, size, _ in (e for e in group.extents if e.label in labels):
                is_near = joined and 0 <= offset - joined[-1][1] < _BRIDGED_BYTES
                is_joined = is_near and offset - joined[-1][0] < 8 * CHUNK_BYTES
                joined.append((joined.pop()[0] if is_joined else offset, offset + size))
        return joined


def _excerpt(file: File, footer: ParquetFooter, extents: Sequence[tuple[int, int]]) -> File:
    """A local copy of a file that is all holes, but for its footer and these bytes."""
    copy = temporary(file.name, [b"PAR1"])
    with copy.open("r+b") as stream:
        for start, end in extents:
            stream.seek(start)
            stream.write(file.read(start, end - start))
        stream.seek(footer.start)
        stream.write(footer.tail)
    return copy


def _wider(schema: pl.Schema, footer: ParquetFooter) -> pl.Schema | None:
    """With Spark's moments, if there are any, in microseconds: nanoseconds end in the year 2262."""
    wider = {
        label: pl.Datetime("us", dtype.time_zone)
        for label in footer.spark_moments
        if isinstance(dtype := schema.get(label), pl.Datetime)
    }
    return pl.Schema({**schema, **wider}) if wider else None


def _scan(file: File, schema: pl.Schema | None = None) -> pl.LazyFrame:
    return pl.scan_parquet(file.path, glob=False, hive_partitioning=False, schema=schema)


@contextmanager
def _parquet_errors(name: str) -> Iterator[None]:
    require_polars(f"reading {name}")
    try:
        yield
    except LeastwiseError:
        raise
    except (*_POLARS_ERRORS, OSError, ValueError, LookupError, TypeError, RecursionError) as error:
        reason = str(error).partition("\n")[0]
        raise DataError(
            f"{name} cannot be read as Parquet: {reason}.\nCopy or write it again."
        ) from None
