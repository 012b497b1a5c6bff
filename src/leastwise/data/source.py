"""What every table offers the engine: names, then typed blocks that can be read again."""

import difflib
import math
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, TypeVar

from leastwise.data.block import Block, ColumnType
from leastwise.errors import DataError
from leastwise.notes import Note, listing
from leastwise.runners.runner import Loadable, Runner

R = TypeVar("R")

# "infer": whatever the cells say; a few words among numbers are an error.
# "category": the same, but such a mixture, or integers too long for a float, is text.
# "input": of the automatic model. The rarer kind in a mixture is gaps, if it is words.
# "clock": as "infer", but periods such as 2024Q1 are dates.
# A ColumnType: what a model was trained on.
Want = Literal["infer", "category", "input", "clock"] | ColumnType


@dataclass(frozen=True, slots=True)
class Request:
    """The columns to read, by their names in `Source.columns`."""

    wanted: Mapping[str, Want]
    keep: tuple[str, ...] = ()
    block_rows: int | None = None
    compared: frozenset[str] = frozenset()  # the columns that a condition reads
    gap_codes: Mapping[str, tuple[float, ...]] = field(default_factory=dict)  # to read as missing
    # What --where will make of the scan. A total that it leaves out anyway is no concern.
    subset: "Callable[[Scan], Scan] | None" = None


@dataclass(frozen=True, slots=True)
class CodeSearch:
    """How to look for codes such as -999 in a column of numbers."""

    values: frozenset[float | None]  # by --not-na
    as_gaps: bool  # or else they are an error
    # The range of the rows that a model was trained on.
    low: float = math.inf
    high: float = -math.inf


@dataclass(frozen=True, slots=True)
class Scan:
    """A table cut into parts, each of which loads one Block. There is at least one.

    Parts pickle, load in any order and any number of times, and are cut by the table and
    `block_rows` alone, never by the number of threads.
    """

    types: Mapping[str, ColumnType]
    parts: Sequence[Loadable[Block]]
    notes: tuple[Note, ...] = ()
    # Whether loading a part parses or decompresses, so that later passes should keep the blocks.
    costly: bool = False
    code_searches: Mapping[str, CodeSearch] = field(default_factory=dict)


class SchemaMismatch(Exception):
    """Raised by a part whose cells contradict a type that was guessed from the first rows."""


class CodesAreGaps(Exception):
    """Its argument is the codes for missing in the inputs of the automatic model, by column."""


class ColumnError(DataError):
    """A fault in one column's cells, which leaves the other columns usable."""

    def __init__(self, message: str, column: str = "") -> None:
        super().__init__(message)
        self.column = column


class Source(ABC):
    """A table, as `lw.read` returns it."""

    name: str  # for messages: "lab.csv", "the table"
    columns: tuple[str, ...]  # distinct, with no spaces at their ends
    # Columns that only name the rows, like pandas' index. They resolve, but are not in `columns`.
    index_columns: tuple[str, ...] = ()
    inputs: Sequence[str | int] = ()  # the paths and descriptors that it reads
    advice: str = ""  # what to try if it lacks a column

    @abstractmethod
    def scan(self, request: Request, runner: Runner, *, survey: bool = False) -> Scan:
        """Settle the types and cut the table. With `survey`, no part will raise SchemaMismatch."""

    def run(self, request: Request, runner: Runner, work: Callable[[Scan], R]) -> R:
        """What `work` makes of a scan. It starts again if the rows overturn what was assumed."""
        return work(self.scan(request, runner))

    def contact_columns(self, columns: Sequence[str]) -> dict[str, str]:
        """Which of these columns hold e-mail addresses or phone numbers, and which of the two."""
        return {}

    def with_empty_rows(self) -> "Source":
        """The table with its empty rows and totals, for output that must match it row for row."""
        return self

    def find(self, name: str) -> str | None:
        """The column that a typed name means: itself, or the only one like it but for case."""
        if name in self._column_set:
            return name
        alike = self._by_folded_name.get(folded(name), [])
        return alike[0] if len(alike) == 1 else None

    def resolve(self, name: str) -> str:
        """As `find`, with an error that offers the nearest names."""
        found = self.find(name)
        if found is not None:
            return found
        near = difflib.get_close_matches(folded(name), self._by_folded_name, n=1)
        if near:
            offers = " or ".join(f'"{column}"' for column in self._by_folded_name[near[0]])
            remedy = f"Did you mean {offers}?"
        else:
            remedy = f"Its columns are {listing(self.columns, 12)}."
        raise DataError(f'{self.name} has no column "{name}".\n{remedy} {self.advice}'.strip())

    @cached_property
    def _column_set(self) -> frozenset[str]:
        return frozenset((*self.columns, *self.index_columns))

    @cached_property
    def _by_folded_name(self) -> dict[str, list[str]]:
        return by_folded_name((*self.columns, *self.index_columns))


def folded(name: str) -> str:
    """A name without its letter case, Unicode form or spacing."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def by_folded_name(columns: Sequence[str]) -> dict[str, list[str]]:
    """The columns that each folded name may mean."""
    names: dict[str, list[str]] = {}
    for column in columns:
        names.setdefault(folded(column), []).append(column)
    return names
