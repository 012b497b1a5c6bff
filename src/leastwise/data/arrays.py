"""The table behind `fit_arrays`: a matrix of predictors, with responses and weights beside it."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from leastwise.data.block import Block, ColumnType, Labels
from leastwise.data.open import open_table
from leastwise.data.source import Request, Scan, Source
from leastwise.data.spellings import alike_labels, merges
from leastwise.errors import DataError
from leastwise.numeric import Matrix, Vector
from leastwise.runners.runner import Runner
from leastwise.runners.store import InMemory

PART_CELLS = 2_000_000
_LONG_ROW = 5_000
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
        column, labels = scan.types[name], block.labels.get(name)
        # No option goes with arrays, and a program that tells a from A means it.
        if labels and not all(merges(key, "words") for key in alike_labels(labels.levels)):
            column = msgspec.structs.replace(column, spellings="keep")
        return cls(column, labels or block.numbers[name])

    def __len__(self) -> int:
        return len(self.values.codes if isinstance(self.values, Labels) else self.values)


class Arrays(Source):
    """Its blocks hold views of the matrix, so nothing is copied."""

    def __init__(self, matrix: Any, names: Sequence[str], beside: Mapping[str, Beside]) -> None:
        for name, column in beside.items():
            if len(column) != matrix.shape[0]:
                raise DataError(
                    f"X has {matrix.shape[0]:,} rows, but {name} has {len(column):,}.\n"
                    "Give one value for each row."
                )
        self.name = "the arrays"
        self.columns = (*names, *beside)
        self._matrix = matrix
        self._slots = dict(zip(names, range(len(names)), strict=True))
        self._beside = beside
        self.sparse_entries: float | None = None
        if not isinstance(matrix, np.ndarray):
            self.sparse_entries = max(matrix.nnz / max(matrix.shape[0], 1), 1)

    def scan(self, request: Request, runner: Runner, *, survey: bool = False) -> Scan:
        n_rows, width = self._matrix.shape
        size = request.block_rows or self._part_rows()
        # The engine takes the matrix whole only if it wants all its columns first, in order.
        whole = tuple(request.wanted)[:width] == tuple(self._slots) and width > 0
        starts = enumerate(range(0, max(n_rows, 1), size))
        parts = [InMemory(self._block(i, slice(start, start + size), whole)) for i, start in starts]
        types = dict.fromkeys(request.wanted, _NUMBER)
        types |= {name: column.type for name, column in self._beside.items() if name in types}
        return Scan(types, parts)

    def _part_rows(self) -> int:
        n_rows, width = self._matrix.shape
        if self.sparse_entries is not None:
            # Each part costs a few sweeps over all the columns, so its entries must outweigh them.
            return int(max(PART_CELLS // 2, 10 * width) / self.sparse_entries) + 1
        if width > _LONG_ROW:
            return max(2 * PART_CELLS // width, 16)
        # Enough parts to share among many cores, and few enough to hide what each one costs.
        return int(max(min(2 * PART_CELLS // (width + 1), -(-n_rows // 16)), 8_192))

    def _block(self, index: int, rows: slice, whole: bool) -> Block:
        matrix, numbers, labels = _view(self._matrix, rows), {}, {}
        for name, column in self._beside.items():
            if isinstance(column.values, Labels):
                labels[name] = Labels(column.values.codes[rows], column.values.levels)
            else:
                numbers[name] = column.values[rows]
        columns = _Columns(matrix, self._slots, numbers)
        origin = _RowNumbers(rows.start)
        return Block(
            index, matrix.shape[0], origin, columns, labels, None, matrix if whole else None
        )


@dataclass(frozen=True, slots=True, eq=False)
class _Columns(Mapping[str, Vector]):
    matrix: Any
    slots: Mapping[str, int]
    beside: Mapping[str, Vector]

    def __getitem__(self, name: str) -> Any:
        if name in self.beside:
            return self.beside[name]
        if isinstance(self.matrix, np.ndarray):
            return self.matrix[:, self.slots[name]]
        return self.matrix[:, [self.slots[name]]].toarray()[:, 0]

    def __iter__(self) -> Iterator[str]:
        return iter([*self.slots, *self.beside])

    def __len__(self) -> int:
        return len(self.slots) + len(self.beside)


@dataclass(frozen=True, slots=True)
class _RowNumbers:
    start: int

    def locate(self, row: int) -> str:
        return f"the arrays, row index {self.start + row:,}"


def _view(matrix: Any, rows: slice) -> Any:
    if isinstance(matrix, np.ndarray):
        return matrix[rows]
    starts = matrix.indptr[rows.start : rows.stop + 1]
    # SciPy copies a slice that it can tell is a small part of a larger array.
    values, columns = (
        np.asarray(memoryview(whole[starts[0] : starts[-1]]))
        for whole in (matrix.data, matrix.indices)
    )
    shape = (len(starts) - 1, matrix.shape[1])
    return type(matrix)((values, columns, starts - starts[0]), shape=shape)


def is_scipy_sparse(values: Any) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and bool(sparse.issparse(values))


def as_sparse_rows(values: Any, name: str) -> Any:
    """Compressed rows of floats with no entry twice; without a copy if it is that already."""
    from scipy.sparse import csr_array

    if values.ndim != 2 or values.dtype.kind not in "biuf":
        raise DataError(
            f"{name} has the shape {values.shape} and the type {values.dtype}.\n"
            "Give rows by columns of real numbers."
        )
    matrix = csr_array(values, dtype=float)
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix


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
