"""The table behind `fit_arrays`: a matrix of predictors, with responses and weights beside it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from leastwise.data.block import Block, ColumnType, Labels
from leastwise.data.open import open_table
from leastwise.data.source import Request, Scan, Source
from leastwise.errors import DataError
from leastwise.numeric import Matrix, Vector
from leastwise.runners.runner import Runner
from leastwise.runners.store import InMemory

PART_CELLS = 2_000_000
_NUMBER = ColumnType("number")


@dataclass(frozen=True, slots=True, eq=False)
class Beside:
    """A column that goes with the matrix."""

    type: ColumnType
    values: Vector | Labels

    @classmethod
    def of(cls, name: str, values: Any, runner: Runner) -> "Beside":
        if isinstance(values, np.ndarray) and values.dtype.kind in "iuf" and values.ndim == 1:
            return cls(_NUMBER, as_numbers(values, name))
        request = Request({name: "category"}, block_rows=max(len(values), 1))
        scan = open_table({name: values}).scan(request, runner, survey=True)
        (block,) = (part.load() for part in scan.parts)
        return cls(scan.types[name], block.labels.get(name) or block.numbers[name])

    def __len__(self) -> int:
        return len(self.values.codes if isinstance(self.values, Labels) else self.values)


class Arrays(Source):
    """Its blocks hold views of the matrix, so nothing is copied."""

    def __init__(self, matrix: Matrix, names: Sequence[str], beside: Mapping[str, Beside]) -> None:
        for name, column in beside.items():
            if len(column) != len(matrix):
                raise DataError(
                    f"X has {len(matrix):,} rows, but {name} has {len(column):,}.\n"
                    "Give one value for each row."
                )
        self.name = "the arrays"
        self.columns = (*names, *beside)
        self._matrix = matrix
        self._slots = {name: index for index, name in enumerate(names)}
        self._beside = beside

    def scan(self, request: Request, runner: Runner, *, survey: bool = False) -> Scan:
        n_rows, width = self._matrix.shape
        # Enough parts to keep every core busy to the end, whatever their number.
        size = request.block_rows or max(min(PART_CELLS // (width + 1), n_rows // 48), 8_192)
        # The engine takes the matrix whole only if it wants all its columns first, in order.
        whole = tuple(request.wanted)[:width] == tuple(self._slots) and width > 0
        starts = enumerate(range(0, max(n_rows, 1), size))
        parts = [InMemory(self._block(i, slice(start, start + size), whole)) for i, start in starts]
        types = {
            name: self._beside[name].type if name in self._beside else _NUMBER
            for name in request.wanted
        }
        return Scan(types, parts)

    def _block(self, index: int, run: slice, whole: bool) -> Block:
        matrix, numbers, labels = self._matrix[run], {}, {}
        for name, column in self._beside.items():
            if isinstance(column.values, Labels):
                labels[name] = Labels(column.values.codes[run], column.values.levels)
            else:
                numbers[name] = column.values[run]
        columns = _Columns(matrix, self._slots, numbers)
        origin = _RowNumbers(run.start)
        return Block(index, len(matrix), origin, columns, labels, None, matrix if whole else None)


@dataclass(frozen=True, slots=True, eq=False)
class _Columns(Mapping[str, Vector]):
    matrix: Matrix
    slots: Mapping[str, int]
    beside: Mapping[str, Vector]

    def __getitem__(self, name: str) -> Any:
        return self.beside[name] if name in self.beside else self.matrix[:, self.slots[name]]

    def __iter__(self) -> Iterator[str]:
        return iter([*self.slots, *self.beside])

    def __len__(self) -> int:
        return len(self.slots) + len(self.beside)


@dataclass(frozen=True, slots=True)
class _RowNumbers:
    start: int

    def locate(self, row: int) -> str:
        return f"the arrays, row index {self.start + row:,}"


def as_numbers(values: Any, name: str) -> Matrix:
    """Without a copy where the array is numeric already."""
    try:
        if isinstance(values, np.ma.MaskedArray):
            values = np.ma.filled(values.astype(float), np.nan)
        array = np.asarray(values)
        if array.dtype.kind in "cMm":
            raise TypeError(f"its type is {array.dtype}")
        return array if array.dtype.kind in "biuf" else array.astype(float)
    except (TypeError, ValueError) as error:
        raise DataError(
            f"{name} is not an array of real numbers: {error}.\n"
            "For text, categories or dates, use lw.fit with a table and a formula."
        ) from error
