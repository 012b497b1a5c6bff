"""One pass gives a summary of each group of cells; any side of any split is a merge of those.

Sides are built by adding, never by subtracting a fold from the total, so nothing cancels.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress, pairwise

import numpy as np

from leastwise import limits
from leastwise.design.design import Design
from leastwise.design.encode import Encoder
from leastwise.design.rows import Rows
from leastwise.numeric import Indices, Mask, Matrix
from leastwise.selection.plan import Plan, Split
from leastwise.solvers.direct.ladder import is_small
from leastwise.summary.gram import Gram, square_root, weighted
from leastwise.summary.qr import triangle
from leastwise.summary.sums import Each

_CHUNK_CELLS = 1_000_000
# So many numbers are not worth making twice, or saving room for.
FEW_CELLS = 4_000_000
# Of many large summaries, only the merges of at least so many are kept.
_SHORTEST_KEPT_SPAN = 8


@dataclass(frozen=True, slots=True, eq=False)
class Pile:
    """Stands for some rows of a matrix: as a triangular factor, or roughly as a Gram matrix."""

    is_rough: bool
    n_rows: int
    rows: Matrix  # the factor; or the latest rows, for as long as they take less room than `known`
    known: Matrix | None = None  # the Gram matrix of the others

    @classmethod
    @np.errstate(all="ignore")  # overflow shows in the result, and the caller then takes more care
    def joined(cls, *piles: "Pile") -> "Pile":
        """One for all their rows, in no more room than a square or two."""
        rows = np.vstack([pile.rows for pile in piles]) if piles[1:] else piles[0].rows
        n_rows = sum(pile.n_rows for pile in piles)
        grams = [pile.known for pile in piles if pile.known is not None]
        if not piles[0].is_rough:
            return cls(False, n_rows, triangle(rows))
        if len(rows) >= rows.shape[1]:
            rows, grams = rows[:0], [*grams, Gram.of(rows).products]
        return cls(True, n_rows, rows.copy(), sum(grams[1:], grams[0]) if grams else None)

    def merge(self, other: "Pile") -> "Pile":
        return self.joined(self, other) if other.n_rows else self

    def of_columns(self, chosen: Indices) -> "Pile":
        known = None if self.known is None else self.known[np.ix_(chosen, chosen)]
        return self.joined(Pile(self.is_rough, self.n_rows, self.rows[:, chosen], known))

    def gram(self) -> Gram:
        if self.known is not None and not len(self.rows):
            return Gram(self.known, self.n_rows)
        products = Gram.of(self.rows).products
        return Gram(products if self.known is None else products + self.known, self.n_rows)

    def factor(self) -> Matrix:
        """Triangular. A union's columns depend on each other, so Cholesky needs a nudge."""
        if not self.is_rough:
            return self.rows
        products = self.gram().products
        try:
            return np.linalg.cholesky(products + np.diag(1e-14 * products.diagonal() + 1e-300)).T
        except np.linalg.LinAlgError:
            return triangle(square_root(products))


class Summaries:
    """Of both sides of some splits, and of any others that tell no more cells apart."""

    def __init__(self, plan: Plan, groups: Indices, piles: Sequence[Pile]) -> None:
        """`groups` are by cell, and `piles` by group."""
        self._plan, self._groups, self._piles = plan, groups, piles
        self._examples = np.unique(groups, return_index=True)[1]
        self.is_rough, self._size = piles[0].is_rough, piles[0].rows.shape[1] ** 2
        self._spans = dict[tuple[int, int], Pile]()
        self._sides: dict[bytes, Pile] = {}

    @classmethod
    def of(
        cls, plan: Plan, design: Design, splits: Sequence[Split], *, is_rough: bool
    ) -> "Summaries":
        """From one pass."""
        groups, width = _groups(plan, design, splits), design.width
        n_rows = min(plan.whole.counts.used, (int(groups.max()) + 1) * width)
        where = f"Validating {width:,} columns on {plan.n_folds} folds"
        limits.FOLD_BYTES.check(8 * n_rows * width, where)
        step = partial(_summarise, is_rough, Encoder(design), groups.astype(np.uint16))
        size = min(max(_CHUNK_CELLS // width, 8 * width), 65_536)
        return cls(plan, groups, plan.rows(plan.cells()).reduce(step, size, "Validating").parts)

    def of_columns(self, chosen: Indices) -> "Summaries":
        return Summaries(self._plan, self._groups, [p.of_columns(chosen) for p in self._piles])

    def covers(self, splits: Sequence[Split]) -> bool:
        """Whether `sides` can serve these splits."""
        sides = np.array([side for split in splits for side in self._plan.sides(split)])
        return bool((sides == sides[:, self._examples[self._groups]]).all())

    def sides(self, split: Split) -> tuple[Pile, Pile]:
        """Of its training rows and its held-out rows."""
        train, held = self._plan.sides(split)
        return self._side(train), self._side(held)

    def _side(self, cells: Mask) -> Pile:
        wanted = cells[self._examples].tobytes()
        if wanted in self._sides:
            return self._sides[wanted]
        # The last group is that of the test rows, of which it has none.
        pile = Pile.joined(*self._pieces(wanted, 0, len(wanted)), self._piles[-1])
        if len(self._sides) * self._size < FEW_CELLS:
            self._sides[wanted] = pile
        return pile

    def _pieces(self, wanted: bytes, start: int, stop: int) -> list[Pile]:
        """Merged runs of groups are kept, so K folds cost K log K merges and not K²."""
        if stop - start < _SHORTEST_KEPT_SPAN:
            return list(compress(self._piles[start:stop], wanted[start:stop]))
        is_whole = False not in wanted[start:stop]
        if is_whole and (start, stop) in self._spans:
            return [self._spans[start, stop]]
        if True not in wanted[start:stop]:
            return []
        middle = (start + stop) // 2
        pieces = self._pieces(wanted, start, middle) + self._pieces(wanted, middle, stop)
        if is_whole:
            self._spans[start, stop] = Pile.joined(*pieces)
            return [self._spans[start, stop]]
        return pieces


def _groups(plan: Plan, design: Design, splits: Sequence[Split]) -> Indices:
    """By cell. Cells that no side tells apart share a summary, unless keeping them apart is
    cheaper than the pass that the learning curve would then need.
    """
    sides = np.array([side for split in splits for side in plan.sides(split)])
    if sides.shape[1] * design.width**2 < _CHUNK_CELLS and not is_small(plan.whole, design):
        return np.arange(sides.shape[1])
    patterns: dict[bytes, int] = {}
    groups = [patterns.setdefault(cell.tobytes(), len(patterns)) for cell in sides.T[:-1]]
    return np.array([*groups, len(patterns)])


def _summarise(is_rough: bool, encoder: Encoder, groups: Indices, rows: Rows) -> Each[Pile]:
    own = groups[rows.cells]
    # Sorting the few inputs is cheaper than sorting what they expand to.
    rows = rows.at(np.argsort(own, kind="stable"))
    matrix = weighted(encoder.matrix(rows), rows.weights)
    ends = pairwise([0, *np.cumsum(np.bincount(own, minlength=groups[-1] + 1)).tolist()])
    return Each(tuple(Pile.joined(Pile(is_rough, b - a, matrix[a:b])) for a, b in ends))
