"""A scan without its totals.

Each block is watched for signs of totals as it loads. One that shows any stops the work, which
starts again once the whole table has been searched. So a table without totals is read once.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from leastwise.data.block import Block, KeptRows, Origin, rows_of
from leastwise.data.source import Request, Scan
from leastwise.data.totals.search import Totals
from leastwise.data.totals.signs import may_hold_totals
from leastwise.errors import DataError
from leastwise.notes import Note, counted, listing
from leastwise.numeric import Indices
from leastwise.runners.runner import Loadable, Runner

_MOST_NAMED = 5


class TotalsSuspected(Exception):
    """Its arguments are the columns of numbers in which a table may hold totals."""


def watched(scan: Scan) -> Scan:
    """With parts that raise TotalsSuspected if they show signs of totals."""
    return replace(scan, parts=[_Watched(part, tuple(scan.code_searches)) for part in scan.parts])


def ambiguous_total(place: str) -> DataError:
    """The error for a row that may be a total, or data."""
    return DataError(
        f"{place}: the row looks like a total of other rows, but its label and its numbers do not "
        "both say so.\nTo leave out such rows, add --totals drop. To fit them, add --totals keep."
    )


def without_totals(
    scan: Scan, found: Sequence[Totals], request: Request, runner: Runner, drops_all: bool
) -> Scan:
    """`found` is by table. Unless it `drops_all`, a total that is in doubt is an error."""
    starts = np.cumsum([0, *(each.n_rows for each in found)])
    rows = np.concatenate([each.rows + start for each, start in zip(found, starts, strict=False)])
    if not len(rows):
        return scan
    ambiguous = rows[~np.concatenate([each.agreed for each in found])]
    start, has_data = 0, False
    dropped: list[tuple[Origin, Indices]] = []
    ambiguous_places: list[tuple[Origin, Indices]] = []
    chosen = request.subset(scan) if request.subset else scan
    for origin, n_rows, kept in runner.map(_extent, chosen.parts, "Totals"):
        dropped.append((origin, kept[np.isin(kept + start, rows)]))
        ambiguous_places.append((origin, kept[np.isin(kept + start, ambiguous)]))
        has_data |= len(dropped[-1][1]) < len(kept)
        start += n_rows
    n_totals = sum(len(own) for _, own in dropped)
    if not has_data or not n_totals:  # --where asks for the totals alone, or for none of them
        return scan
    if not drops_all and (places := _places(ambiguous_places, 1)):
        raise ambiguous_total(places[0])
    places = [place.rpartition(", ")[2] for place in _places(dropped, _MOST_NAMED)]
    places += [f"{n_totals - len(places):,} more"] * (n_totals > len(places))
    message = f"Left out {counted(n_totals, 'row')} as totals or subtotals: {listing(places)}."
    notes = [note for note in scan.notes if note.code != "total-row"]
    parts = [_LeftOut(part, own) for part, (_, own) in zip(scan.parts, dropped, strict=True)]
    return replace(scan, parts=parts, notes=(*notes, Note("read-as", message)))


@dataclass(frozen=True, slots=True)
class _Watched:
    part: Loadable[Block]
    columns: tuple[str, ...]

    def load(self) -> Block:
        block = self.part.load()
        if may_hold_totals([block.numbers[name] for name in self.columns]):
            raise TotalsSuspected(*self.columns)
        return block


@dataclass(frozen=True, slots=True, eq=False)
class _LeftOut:
    """A part without these rows, which are counted as totals."""

    part: Loadable[Block]
    rows: Indices

    def load(self) -> Block:
        block = self.part.load()
        kept = np.delete(np.arange(block.n_rows), self.rows)
        block = rows_of(block, kept, [*block.numbers, *block.labels])
        return replace(block, n_totals=block.n_totals + len(self.rows))


def _extent(part: Loadable[Block]) -> tuple[Origin, int, Indices]:
    """A part's origin and number of rows before --where, and the rows that it keeps."""
    block = part.load()
    if isinstance(origin := block.origin, KeptRows):
        return origin.whole, block.n_rows + origin.filtered, origin.kept
    return origin, block.n_rows, np.arange(block.n_rows)


def _places(by_part: Sequence[tuple[Origin, Indices]], most: int) -> list[str]:
    first = [(origin, row) for origin, rows in by_part for row in rows[:most].tolist()]
    return [origin.locate(row) for origin, row in first[:most]]
