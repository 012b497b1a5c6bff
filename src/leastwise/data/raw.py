"""What each reader provides: one file or frame, as parts of untyped cells."""

import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from leastwise.data.block import Findings, Origin
from leastwise.data.cells import Cells
from leastwise.errors import DataError
from leastwise.notes import Note, counted

if TYPE_CHECKING:
    import polars as pl

PART_CELLS = 3_000_000
SAMPLE_ROWS = 1_000


@dataclass(frozen=True, slots=True)
class Ask:
    """What a reader of text may do ahead for a column, being faster at it."""

    # Parse plain numbers with this decimal mark; with "", whole ones; with None, none.
    mark: str | None = None
    # Whether every cell is expected to be such a number, or empty.
    clean: bool = False
    # Whether a model was fitted to numbers, which a display format must not turn into dates.
    as_stored: bool = False


@dataclass(frozen=True, slots=True, eq=False)
class RawBlock:
    n_rows: int
    cells: Mapping[str, Cells]
    origin: Origin
    kept: Mapping[str, "pl.Series"]
    findings: Findings = field(default_factory=dict)


class RawPart(Protocol):
    """A stretch of a table's rows. It pickles."""

    def read(self, asks: Mapping[str, Ask], keep: Sequence[str]) -> RawBlock: ...


@dataclass(frozen=True, slots=True)
class Custom:
    """What the rest of a file suggests about a number with two readings."""

    marks: frozenset[str] = frozenset()  # the decimal marks that its first rows prove
    semicolons: bool = False  # the separator of countries that write 1.234 for a thousand


class RawTable(ABC):
    name: str
    columns: tuple[str, ...]
    index_columns: tuple[str, ...] = ()  # those of its columns that only name the rows
    notes: tuple[Note, ...] = ()
    # How it was read, for `inspect`: {"format": "delimited text", "separator": "tab"}.
    facts: Mapping[str, str]
    custom: Custom = Custom()
    costly: bool = False
    # Whether its cells have types of their own, so that a number stored as text is remarkable.
    typed: bool = True
    # Whether it reads its file as it lies, so that a Dask worker can open it for the caller.
    in_place: bool = False
    # What to try if it lacks a column.
    advice: str = ""
    # Whether reading another column computes all the rows again.
    is_query: bool = False
    # The closing summaries that it leaves out, and the place of one that has no label to say so.
    n_totals: int = 0
    ambiguous_total: str | None = None

    @abstractmethod
    def sample(self, columns: Sequence[str]) -> tuple[RawPart, bool]:
        """The first rows, and whether they are all."""

    @abstractmethod
    def parts(self, columns: Sequence[str], block_rows: int | None) -> Sequence[RawPart]:
        """All the rows, in at least one part."""

    def categories(self, column: str) -> tuple[str, ...] | None:
        """None unless the table declares that a column holds categories; their order, if any."""
        return None

    def stores_numbers(self, column: str) -> bool:
        """Whether that is known of a column without reading it."""
        return False

    def with_empty_rows(self) -> "RawTable":
        """The table with its rows of empty cells, which a fit passes over."""
        return self


def kept_texts(texts: Iterable[str]) -> "pl.Series":
    """Cells as they were written, as a column of the output."""
    import polars as pl

    return pl.Series([text or None for text in texts], dtype=pl.String)


@dataclass(frozen=True, slots=True)
class RowOrigin:
    prefix: str  # the file's name and a comma, if there is a file
    start: int

    def locate(self, row: int) -> str:
        return f"{self.prefix}row {self.start + row + 1:,}"


def spans(n_rows: int, n_columns: int, block_rows: int | None) -> list[slice]:
    """Even stretches of rows, each worth a task."""
    if block_rows is None:
        n_parts = max(1, -(-n_rows * max(n_columns, 4) // PART_CELLS))
        block_rows = max(1, -(-n_rows // n_parts))
    starts = range(0, max(n_rows, 1), block_rows)
    return [slice(start, min(start + block_rows, n_rows)) for start in starts]


def wrong_names(table: str, n_columns: int, n_names: int) -> DataError:
    """The error for --names of the wrong length."""
    return DataError(
        f"{table} has {counted(n_columns, 'column')}, but --names gives {n_names:,}.\n"
        "Give one name for each column. If a text file is split wrongly, add --sep."
    )


def name_columns(written: Iterable[tuple[int, str]]) -> tuple[dict[str, int], list[Note]]:
    """Distinct names for the columns at these positions, and a note on each that was made up."""
    tidy = {
        position: unicodedata.normalize("NFC", " ".join(name.strip("\ufeff").strip().splitlines()))
        for position, name in written
    }
    taken = set(tidy.values())
    positions: dict[str, int] = {}
    copies: dict[str, int] = {}
    notes = []
    for position, given in tidy.items():
        name = given
        if not given or given in positions:
            name = stem = given or f"column_{position + 1}"
            while name in taken:
                copies[stem] = copies.get(stem, 1) + 1
                name = f"{stem}_{copies[stem]}"
            taken.add(name)
            why = f'repeats the name "{given}"' if given else "has no name"
            message = f'Column {position + 1} {why}, so it is called "{name}".'
            notes.append(Note("read-as", message, (given, name) if given else (name,)))
        positions[name] = position
    return positions, notes
