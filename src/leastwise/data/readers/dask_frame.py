"""A Dask DataFrame, read through a Parquet file for each partition."""

from collections.abc import Sequence
from typing import Any

from leastwise.data.files import File, temporary
from leastwise.data.options import ReadOptions
from leastwise.data.raw import PART_CELLS, RawPart, RawTable, name_columns
from leastwise.data.readers.frames import renamed
from leastwise.data.readers.parquet import Parquet
from leastwise.errors import DataError, LeastwiseError
from leastwise.runners.cluster import current_client


class DaskFrame(RawTable):
    """Its graph may shuffle, or be random, so it runs once and the workers write the result."""

    name = "the table"
    costly = True

    def __init__(self, frame: Any, options: ReadOptions) -> None:
        self._frame = frame.to_frame() if frame.ndim == 1 else frame
        labels = renamed(list(self._frame.columns), options, self.name)
        self._positions, notes = name_columns(enumerate(labels))
        self.columns, self.notes = tuple(self._positions), tuple(notes)
        self.facts = {"format": "Dask", "partitions": f"{frame.npartitions:,}"}
        self._written: list[Parquet] = []

    def is_categorical(self, column: str) -> bool:
        return type(self._frame.dtypes.iloc[self._positions[column]]).__name__ == "CategoricalDtype"

    def sample(self, columns: Sequence[str]) -> tuple[RawPart, bool]:
        first, *others = self._partitions(columns)
        part, is_all = first.sample(columns)
        return part, is_all and not others

    def parts(self, columns: Sequence[str], block_rows: int | None) -> Sequence[RawPart]:
        return [p for file in self._partitions(columns) for p in file.parts(columns, block_rows)]

    def _partitions(self, columns: Sequence[str]) -> list[Parquet]:
        """Those with rows, or else one without."""
        done = self._written[0].columns if self._written else ()
        if not self._written or not set(columns) <= set(done):
            self._written = self._write(list(dict.fromkeys((*done, *columns)) or self.columns[:1]))
        return self._written

    def _write(self, names: list[str]) -> list[Parquet]:
        import dask

        engine: Any = dask
        try:
            partitions = self._frame.iloc[:, [self._positions[name] for name in names]].to_delayed()
            files = [temporary(f"partition {n}") for n in range(len(partitions))]
            write = engine.delayed(_write_partition)
            writes = [write(p, names, file) for p, file in zip(partitions, files, strict=True)]
            outcomes = engine.compute(*writes, scheduler=current_client.get())
        except LeastwiseError:
            raise
        except Exception as error:  # the graph runs the user's own code
            reason = str(error).partition("\n")[0]
            raise DataError(
                f"the Dask DataFrame failed: {type(error).__name__}: {reason}.\n"
                "Check that its to_parquet() works."
            ) from error
        filled = [file for file, n_rows in zip(files, outcomes, strict=True) if n_rows]
        return [Parquet(file, ReadOptions()) for file in filled or files[:1]]


def _write_partition(partition: Any, names: list[str], file: File) -> int:
    rows = max(PART_CELLS // max(len(names), 4), 1)
    with file.open("r+b") as stream:
        stream.truncate()  # of a worker that died
        partition.set_axis(names, axis=1).to_parquet(stream, index=False, row_group_size=rows)
    return len(partition)
