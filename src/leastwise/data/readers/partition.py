"""A file in folders such as year=2024, whose names are further columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from leastwise.data.block import Labels
from leastwise.data.cells import Cells
from leastwise.data.raw import Ask, RawBlock, RawPart, RawTable, kept_texts
from leastwise.data.source import folded
from leastwise.notes import Note


@dataclass(frozen=True, slots=True, eq=False)
class _PartitionPart:
    part: RawPart
    values: Mapping[str, str]

    def read(self, asks: Mapping[str, Ask], keep: Sequence[str]) -> RawBlock:
        stored = {name: ask for name, ask in asks.items() if name not in self.values}
        block = self.part.read(stored, [name for name in keep if name not in self.values])
        codes = np.zeros(block.n_rows, np.int32)
        constants = {name: Cells(text=Labels(codes, (text,))) for name, text in self.values.items()}
        kept = {n: kept_texts([self.values[n]] * block.n_rows) for n in keep if n in self.values}
        return replace(block, cells={**block.cells, **constants}, kept={**block.kept, **kept})


class Partition(RawTable):
    """Where the file has such a column itself, that one counts."""

    def __init__(self, table: RawTable, values: Mapping[str, str]) -> None:
        stored = set(map(folded, table.columns))
        self._table = table
        self._values = {name: text for name, text in values.items() if folded(name) not in stored}
        self.name, self.columns = table.name, (*table.columns, *self._values)
        self.index_columns, self.facts = table.index_columns, table.facts
        self.custom, self.costly, self.advice = table.custom, table.costly, table.advice
        self.typed, self.n_totals, self.is_query = table.typed, table.n_totals, table.is_query
        self.ambiguous_total = table.ambiguous_total

    @property
    def notes(self) -> tuple[Note, ...]:  # type: ignore[override]
        """A table may add to its notes as its columns are read."""
        return self._table.notes

    def sample(self, columns: Sequence[str]) -> tuple[RawPart, bool]:
        part, is_all = self._table.sample(self._stored(columns))
        return _PartitionPart(part, self._values), is_all

    def parts(self, columns: Sequence[str], block_rows: int | None) -> Sequence[RawPart]:
        parts = self._table.parts(self._stored(columns), block_rows)
        return [_PartitionPart(part, self._values) for part in parts]

    def categories(self, column: str) -> tuple[str, ...] | None:
        return None if column in self._values else self._table.categories(column)

    def stores_numbers(self, column: str) -> bool:
        return column not in self._values and self._table.stores_numbers(column)

    def with_empty_rows(self) -> RawTable:
        return Partition(self._table.with_empty_rows(), self._values)

    def _stored(self, columns: Sequence[str]) -> list[str]:
        return [column for column in columns if column not in self._values]
