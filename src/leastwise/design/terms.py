"""The map from a formula's terms to the columns of its design."""

from typing import Literal

import msgspec

TermKind = Literal["plain", "basis", "smooth", "shrunk", "absorbed"]


class Term(msgspec.Struct, frozen=True):
    """The columns from `start` up to `stop`. The intercept belongs to no term.

    A column that two terms give belongs to the first, so a term can be empty. poly() counts as a
    basis, and a product has the kind of its least plain factor.
    """

    name: str  # as the output names it: "g:log(x)", "shrunk(g)", "firm", "x[missing]"
    factors: tuple[str, ...]  # as a formula spells them
    start: int
    stop: int
    kind: TermKind = "plain"
    # Of a shrunk term with slopes: what each level has a column for, in sets of related effects.
    effects: tuple[tuple[str, ...], ...] = ()

    @property
    def width(self) -> int:
        """How many columns each level of a shrunk term has."""
        return sum(map(len, self.effects)) or 1

    @property
    def columns(self) -> slice:
        return slice(self.start, self.stop)

    @property
    def size(self) -> int:
        return self.stop - self.start
