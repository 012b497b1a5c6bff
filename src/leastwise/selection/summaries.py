"""One pass gives a summary of each group of cells; any side of any split is a merge of those.

Sides are built by adding, never by subtracting a fold from the total, so nothing cancels.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Generic, Self

import numpy as np

from leastwise.design.design import Design
from leastwise.design.encode import Encoder
from leastwise.design.rows import Rows
from leastwise.numeric import Indices, Mask, Matrix
from leastwise.selection.plan import Plan, Split
from leastwise.summary.gram import weighted
from leastwise.summary.sums import S, merged

_CHUNK_CELLS = 1_000_000


@dataclass(frozen=True, slots=True, eq=False)
class _ByGroup(Generic[S]):
    summaries: dict[int, S]

    def merge(self, other: Self) -> Self:
        mine, theirs = self.summaries, other.summaries
        return type(self)(
            mine | theirs | {k: mine[k].merge(theirs[k]) for k in mine.keys() & theirs}
        )


class Summaries(Generic[S]):
    def __init__(
        self, plan: Plan, design: Design, splits: Iterable[Split], kind: Callable[[Matrix], S]
    ) -> None:
        self._plan = plan
        self._empty = kind(np.empty((0, design.width)))
        sides = np.array([side for split in splits for side in plan.sides(split)])
        # Cells that no split tells apart share a summary.
        patterns: dict[bytes, int] = {}
        groups = np.array([patterns.setdefault(cell.tobytes(), len(patterns)) for cell in sides.T])
        self._examples = np.unique(groups, return_index=True)[1]
        step = partial(_summarise, kind, Encoder(design), groups.astype(np.uint16))
        size = max(_CHUNK_CELLS // design.width, 8 * design.width)
        found = plan.rows(np.logical_or.reduce(sides)).reduce(step, min(size, 65_536), "Validating")
        self._spans = {(group, group + 1): summary for group, summary in found.summaries.items()}
        self._sides: dict[bytes, S] = {}

    def of(self, split: Split) -> tuple[S, S]:
        """Of its training rows and its held-out rows."""
        train, held = self._plan.sides(split)
        return self._side(train), self._side(held)

    def _side(self, cells: Mask) -> S:
        wanted = cells[self._examples].tobytes()
        if wanted not in self._sides:
            pieces = self._pieces(wanted, 0, len(wanted))
            self._sides[wanted] = reduce(merged, pieces) if pieces else self._empty
        return self._sides[wanted]

    def _pieces(self, wanted: bytes, start: int, stop: int) -> list[S]:
        """Merged runs of groups are kept, so K folds cost K log K merges and not K²."""
        whole = False not in wanted[start:stop]
        if whole and (start, stop) in self._spans:
            return [self._spans[start, stop]]
        if stop - start == 1 or True not in wanted[start:stop]:
            return []
        middle = (start + stop) // 2
        pieces = self._pieces(wanted, start, middle) + self._pieces(wanted, middle, stop)
        if whole and pieces:
            self._spans[start, stop] = reduce(merged, pieces)
            return [self._spans[start, stop]]
        return pieces


def _summarise(
    kind: Callable[[Matrix], S], encoder: Encoder, groups: Indices, rows: Rows
) -> _ByGroup[S]:
    own = groups[rows.cells]
    # Sorting the few inputs is cheaper than sorting the matrix that they expand to.
    rows = rows.at(np.argsort(own, kind="stable"))
    matrix = weighted(encoder.matrix(rows), rows.weights)
    ends = np.cumsum(np.bincount(own)).tolist()
    spans = enumerate(zip([0, *ends], ends, strict=False))
    return _ByGroup({group: kind(matrix[a:b]) for group, (a, b) in spans if b > a})
