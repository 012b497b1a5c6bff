"""A scan without the totals that a search has found."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from leastwise.data.block import Block, KeptRows, Origin, rows_of
from leastwise.data.source import Request, Scan
from leastwise.data.totals.search import Totals
from leastwise.errors import DataError
from leastwise.notes import Note, counted, listing
from leastwise.numeric import Indices
from leastwise.runners.runner import Loadable, Runner

_MOST_NAMED = 5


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
    if not any(len(each.rows) for each in found):
        return scan
    starts = np.cumsum([0, *(each.n_rows for each in found)])
    rows = np.concatenate([each.rows + start for each, start in zip(found, starts, strict=False)])
    ambiguous = rows[~np.concatenate([each.agreed for each in found])]
    origins, dropped, doubted = [], [], []
    start = n_chosen = 0
    chosen = request.subset(scan) if request.subset else scan
    for origin, n_rows, kept in runner.map(_extent, chosen.parts, "Totals"):
        origins.append(origin)
        dropped.append(kept[np.isin(kept + start, rows)])
        doubted.append(kept[np.isin(kept + start, ambiguous)])
        start, n_chosen = start + n_rows, n_chosen + len(kept)
    n_totals = sum(map(len, dropped))
    if n_totals in (0, n_chosen):  # --where asks for none of the totals, or for them alone
        return scan
    if not drops_all and (places := _places(origins, doubted, 1)):
        raise ambiguous_total(places[0])
    places = [place.rpartition(", ")[2] for place in _places(origins, dropped, _MOST_NAMED)]
    places += [f"{n_totals - len(places):,} more"] * (n_totals > len(places))
    message = f"Left out {counted(n_totals, 'row')} as totals or subtotals: {listing(places)}."
    notes = [note for note in scan.notes if note.code != "total-row"]
    parts = [_LeftOut(part, own) for part, own in zip(scan.parts, dropped, strict=True)]
    return replace(scan, parts=parts, notes=(*notes, Note("read-as", message)))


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


def _places(origins: Sequence[Origin], rows: Sequence[Indices], most: int) -> list[str]:
    """Where the first few of these rows came from. Both are by part."""
    pairs = zip(origins, rows, strict=True)
    return list(islice((origin.locate(int(row)) for origin, own in pairs for row in own), most))
