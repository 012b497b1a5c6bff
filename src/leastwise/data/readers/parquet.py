"""Parquet files, read by row groups."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import polars as pl

from leastwise.data.files import File
from leastwise.data.options import ReadOptions
from leastwise.data.raw import (
    PART_CELLS,
    SAMPLE_ROWS,
    Ask,
    RawBlock,
    RawPart,
    RowOrigin,
    spans,
)
from leastwise.data.readers.frames import FramePart, LabelledTable, is_category_type
from leastwise.data.readers.row_groups import row_group_sizes
from leastwise.errors import DataError

# Each part of a row group decodes all of it again, so only a huge one is cut.
_MOST_CELLS = 8 * PART_CELLS


@dataclass(frozen=True, slots=True, eq=False)
class ParquetPart:
    file: File
    positions: Mapping[str, int]
    start: int
    n_rows: int

    def read(self, asks: Mapping[str, Ask], keep: Sequence[str]) -> RawBlock:
        names = list(dict.fromkeys((*asks, *keep)))
        chosen = [pl.nth(self.positions[name]) for name in names]
        with _parquet_errors(self.file.name):
            frame = _scan(self.file).slice(self.start, self.n_rows).select(chosen).collect()
        origin = RowOrigin(f"{self.file.name}, ", self.start)
        columns = dict(zip(names, frame.get_columns(), strict=True))
        return FramePart(columns, self.n_rows, origin).read(asks, keep)


class Parquet(LabelledTable):
    costly = True

    def __init__(self, file: File, options: ReadOptions) -> None:
        with _parquet_errors(file.name):
            schema = _scan(file).collect_schema()
        super().__init__(file.name, schema.names(), options)
        self._dtypes = schema.dtypes()
        self._file, self._groups = file, row_group_sizes(file)
        self.facts = {"format": "Parquet", "row groups": f"{len(self._groups):,}"}

    def sample(self, columns: Sequence[str]) -> tuple[RawPart, bool]:
        n_rows = sum(self._groups)
        return self._part(columns, 0, min(n_rows, SAMPLE_ROWS)), n_rows <= SAMPLE_ROWS

    def parts(self, columns: Sequence[str], block_rows: int | None) -> Sequence[RawPart]:
        if block_rows is not None:
            cuts = spans(sum(self._groups), len(columns), block_rows)
            return [self._part(columns, cut.start, cut.stop - cut.start) for cut in cuts]
        width = max(len(columns), 4)
        lengths = [0]
        for size in self._groups:
            if lengths[-1] and (lengths[-1] + size) * width > PART_CELLS:
                lengths.append(0)
            lengths[-1] += size
        parts, start = [], 0
        for length in lengths:
            for cut in spans(length, width, max(1, _MOST_CELLS // width)):
                parts.append(self._part(columns, start + cut.start, cut.stop - cut.start))
            start += length
        return parts

    def is_categorical(self, column: str) -> bool:
        return is_category_type(self._dtypes[self._positions[column]])

    def _part(self, columns: Sequence[str], start: int, n_rows: int) -> ParquetPart:
        positions = {name: self._positions[name] for name in columns}
        return ParquetPart(self._file, positions, start, n_rows)


def _scan(file: File) -> pl.LazyFrame:
    return pl.scan_parquet(file.path, glob=False, hive_partitioning=False)


@contextmanager
def _parquet_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        reason = str(error).partition("\n")[0]
        raise DataError(
            f"{name} cannot be read as Parquet: {reason}.\nCopy or write it again."
        ) from None
