"""Which products lie in the span of a design's earlier columns.

(x - 2000)^2 may stand in for x^2 only where x and 1 are in the model too. That holds for
"g + g:x" and "0 + g + x" as well, because the indicators of a category add up to 1.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import product
from typing import NamedTuple

from leastwise.design.categorical import Category
from leastwise.design.factors import Powers


class Monomial(NamedTuple):
    """A column as the user thinks of it: powers of raw expressions, times parts of pieces."""

    powers: Powers = ()
    parts: tuple[tuple[int, int], ...] = ()

    def lowered(self, shifted: Collection[str]) -> Iterator[tuple[tuple[int, ...], "Monomial"]]:
        """What appears when the shifted powers are multiplied out, with the exponents of each."""
        choices = [range(k, -1, -1) if e in shifted else (k,) for e, k in self.powers]
        for exponents in product(*choices):
            powers = tuple((e, k) for (e, _), k in zip(self.powers, exponents, strict=True) if k)
            yield exponents, Monomial(powers, self.parts)


class ColumnSpan:
    def __init__(self, pieces: Sequence[object]) -> None:
        # Shrunk and absorbed indicators are not free to take up another column's shift.
        self._sizes = {
            n: len(p.levels)
            for n, p in enumerate(pieces)
            if isinstance(p, Category) and p.role == "plain"
        }
        self._known: dict[Monomial, dict[int, int]] = {}

    def add(self, monomial: Monomial, column: int) -> None:
        self._known[monomial] = {column: 1}

    def express(self, monomial: Monomial) -> dict[int, int] | None:
        """The monomial as a sum of columns, by their multiples, or None."""
        if monomial not in self._known:
            found = next(filter(None, map(self._total, self._sums(monomial))), None)
            if found is None:
                return None
            self._known[monomial] = found
        return self._known[monomial]

    def _sums(self, monomial: Monomial) -> Iterator[Iterator[tuple[int, dict[int, int] | None]]]:
        for piece, size in self._sizes.items():
            others = tuple(part for part in monomial.parts if part[0] != piece)
            if (piece, 0) in monomial.parts:
                yield self._reference_level(Monomial(monomial.powers, others), piece, size)
            elif others == monomial.parts:
                yield ((1, self._known.get(_at(monomial, piece, j))) for j in range(size))

    def _reference_level(
        self, rest: Monomial, piece: int, size: int
    ) -> Iterator[tuple[int, dict[int, int] | None]]:
        yield 1, self.express(rest)
        for level in range(1, size):
            yield -1, self.express(_at(rest, piece, level))

    @staticmethod
    def _total(terms: Iterator[tuple[int, dict[int, int] | None]]) -> dict[int, int] | None:
        total = Counter[int]()
        for sign, columns in terms:
            if columns is None:
                return None
            for column, multiple in columns.items():
                total[column] += sign * multiple
        return dict(total)


def _at(monomial: Monomial, piece: int, level: int) -> Monomial:
    return Monomial(monomial.powers, tuple(sorted((*monomial.parts, (piece, level)))))
