"""One pass gives a summary of each group of cells; any side of any split is a merge of those.

Sides are built by adding, never by subtracting a fold from the total, so nothing cancels.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Generic, Self

import numpy as np

from leastwise import limits
from leastwise.design.design import Design
from leastwise.design.encode import Encoder
from leastwise.design.rows import Rows
from leastwise.numeric import Indices, Mask, Matrix
from leastwise.selection.plan import Plan, Split
from leastwise.solvers.direct.ladder import is_small
from leastwise.summary.gram import weighted
from leastwise.summary.sums import S, merged

_CHUNK_CELLS = 1_000_000
# So many numbers are not worth making twice, or saving room for.
FEW_CELLS = 4_000_000
# Of many large summaries, only the merges of at least so many are kept.
_SHORTEST_KEPT_SPAN = 8


@dataclass(frozen=True, slots=True, eq=False)
class _Pile(Generic[S]):
    """A summary, or the rows themselves for as long as they take less room."""

    kind: Callable[[Matrix], S]
    content: S | Matrix

    @classmethod
    def of(cls, kind: Callable[[Matrix], S], matrix: Matrix) -> "_Pile[S]":
        return cls(kind, matrix.copy() if len(matrix) < matrix.shape[1] else kind(matrix))

    @property
    def summary(self) -> S:
        return self.kind(self.content) if isinstance(self.content, np.ndarray) else self.content

    def merge(self, other: "_Pile[S]") -> "_Pile[S]":
        if isinstance(self.content, np.ndarray) and isinstance(other.content, np.ndarray):
            return self.of(self.kind, np.vstack([self.content, other.content]))
        return _Pile(self.kind, self.summary.merge(other.summary))


@dataclass(frozen=True, slots=True, eq=False)
class _ByGroup(Generic[S]):
    piles: dict[int, _Pile[S]]

    def merge(self, other: Self) -> Self:
        mine, theirs = self.piles, other.piles
        return type(self)(
            mine | theirs | {k: mine[k].merge(theirs[k]) for k in mine.keys() & theirs}
        )


class Summaries(Generic[S]):
    """Of both sides of some splits, and of any others that tell no more cells apart."""

    def __init__(
        self, plan: Plan, design: Design, splits: Iterable[Split], kind: Callable[[Matrix], S]
    ) -> None:
        self._plan, self._size = plan, design.width**2
        self._empty = _Pile.of(kind, np.empty((0, design.width)))
        sides = np.array([side for split in splits for side in plan.sides(split)])
        self._seen, self._groups = np.logical_or.reduce(sides), _groups(plan, design, sides)
        self._examples = np.unique(self._groups, return_index=True)[1]
        n_rows = min(plan.whole.counts.used, len(self._examples) * design.width)
        where = f"Validating {design.width:,} columns on {plan.n_folds} folds"
        limits.FOLD_BYTES.check(8 * n_rows * design.width, where)
        step = partial(_summarise, kind, Encoder(design), self._groups.astype(np.uint16))
        size = max(_CHUNK_CELLS // design.width, 8 * design.width)
        found = plan.rows(self._seen).reduce(step, min(size, 65_536), "Validating")
        self._spans = {(group, group + 1): pile for group, pile in found.piles.items()}
        self._sides: dict[bytes, S] = {}

    def covers(self, splits: Iterable[Split]) -> bool:
        """Whether `of` can serve these splits."""
        sides = np.array([side for split in splits for side in self._plan.sides(split)])
        return bool((sides == sides[:, self._examples[self._groups]] & self._seen).all())

    def of(self, split: Split) -> tuple[S, S]:
        """Of its training rows and its held-out rows."""
        train, held = self._plan.sides(split)
        return self._side(train), self._side(held)

    def _side(self, cells: Mask) -> S:
        wanted = cells[self._examples].tobytes()
        if wanted in self._sides:
            return self._sides[wanted]
        summary = reduce(merged, self._pieces(wanted, 0, len(wanted)) or [self._empty]).summary
        if len(self._sides) * self._size < FEW_CELLS:
            self._sides[wanted] = summary
        return summary

    def _pieces(self, wanted: bytes, start: int, stop: int) -> list[_Pile[S]]:
        """Merged runs of groups are kept, so K folds cost K log K merges and not K²."""
        whole = False not in wanted[start:stop]
        if whole and (start, stop) in self._spans:
            return [self._spans[start, stop]]
        if stop - start == 1 or True not in wanted[start:stop]:
            return []
        middle = (start + stop) // 2
        pieces = self._pieces(wanted, start, middle) + self._pieces(wanted, middle, stop)
        if not (whole and pieces):
            return pieces
        span = reduce(merged, pieces)
        if stop - start >= _SHORTEST_KEPT_SPAN or len(wanted) * self._size < FEW_CELLS:
            self._spans[start, stop] = span
        return [span]


def _groups(plan: Plan, design: Design, sides: Mask) -> Indices:
    """By cell. Cells that no side tells apart share a summary, unless keeping them apart is
    cheaper than the pass that the learning curve would then need.
    """
    n_cells = sides.shape[1]
    is_whole = bool(np.logical_or.reduce(sides)[:-1].all())
    if is_whole and n_cells * design.width**2 < _CHUNK_CELLS and not is_small(plan.whole, design):
        return np.arange(n_cells)
    patterns: dict[bytes, int] = {}
    return np.array([patterns.setdefault(cell.tobytes(), len(patterns)) for cell in sides.T])


def _summarise(
    kind: Callable[[Matrix], S], encoder: Encoder, groups: Indices, rows: Rows
) -> _ByGroup[S]:
    own = groups[rows.cells]
    # Sorting the few inputs is cheaper than sorting what they expand to.
    rows = rows.at(np.argsort(own, kind="stable"))
    matrix = weighted(encoder.matrix(rows), rows.weights)
    ends = np.cumsum(np.bincount(own)).tolist()
    spans = enumerate(zip([0, *ends], ends, strict=False))
    return _ByGroup({group: _Pile.of(kind, matrix[a:b]) for group, (a, b) in spans if b > a})
