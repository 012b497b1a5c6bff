"""Categories: text, booleans and factor(x)."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime, timedelta
from functools import cached_property

import msgspec
import numpy as np

from leastwise.data.block import Kind
from leastwise.design.rows import Rows
from leastwise.errors import FormulaError
from leastwise.formula.parse import parse_expression
from leastwise.formula.syntax import Name, label, number_text
from leastwise.notes import listing
from leastwise.numeric import Indices

Level = str | float


class Category(msgspec.Struct, frozen=True, dict=True, tag="category", tag_field="kind"):
    """The levels of an expression, the reference first."""

    expression: str
    levels: tuple[str, ...]
    # For a numeric expression: the number that each level stands for.
    values: tuple[float, ...] | None = None

    @classmethod
    def of(
        cls, expression: str, found: Iterable[Level], kind: Kind, reference: Level | None = None
    ) -> "Category":
        ordered = sorted(found)
        names = [level if isinstance(level, str) else spell(level, kind) for level in ordered]
        numbers = tuple(level for level in ordered if not isinstance(level, str))
        category = cls(expression, tuple(names), numbers or None)
        return category if reference is None else category.starting_at(category.position(reference))

    def starting_at(self, first: int) -> "Category":
        """With another reference level."""
        order = [first, *(j for j in range(len(self.levels)) if j != first)]
        values = self.values and tuple(self.values[j] for j in order)
        return Category(self.expression, tuple(self.levels[j] for j in order), values)

    def position(self, level: Level) -> int:
        """Of a level as a user typed it: in another case, or 1.0 for 1."""
        text = level if isinstance(level, str) else number_text(level)
        alike = [j for j, name in enumerate(self.levels) if name.casefold() == text.casefold()]
        if text in self.levels or len(alike) == 1:
            return self.levels.index(text) if text in self.levels else alike[0]
        with suppress(ValueError):
            return (self.values or ()).index(float(text))
        raise FormulaError(
            f'{self.name} has no level "{text}" in the rows used.\n'
            f"Choose among {listing(self.levels, 12)}."
        )

    @property
    def name(self) -> str:
        return label(parse_expression(self.expression))

    def codes(self, rows: Rows) -> Indices:
        """Each row's position among the levels, or -1 for a new level."""
        if self.values is not None:
            values, (ordered, order) = rows.values(self.expression), self._sorted_values
            found = np.minimum(np.searchsorted(ordered, values), len(ordered) - 1)
            return np.where(ordered[found] == values, order[found], -1)
        labels = rows.labels(self.name)
        if id(self) not in rows.memo:
            known = [self._positions.get(level, -1) for level in labels.levels]
            rows.memo[id(self)] = np.array(known, np.intp)
        codes: Indices = rows.memo[id(self)].take(labels.codes)
        return codes

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {level: position for position, level in enumerate(self.levels)}

    @cached_property
    def _sorted_values(self) -> tuple[np.ndarray, Indices]:
        values = np.array(self.values)
        order = np.argsort(values)
        return values[order], order


def count_levels(rows: Rows, expression: str) -> Counter[Level]:
    node = parse_expression(expression)
    if isinstance(node, Name) and node.name in rows.block.labels:
        labels = rows.labels(node.name)
        counts = np.bincount(labels.codes).tolist()
        return Counter({level: n for level, n in zip(labels.levels, counts, strict=False) if n})
    distinct, totals = np.unique(rows.values(expression) + 0.0, return_counts=True)
    return Counter(dict(zip(distinct.tolist(), totals.tolist(), strict=True)))


def spell(value: float, kind: Kind) -> str:
    """A number as its column shows it."""
    if kind == "time":
        return str(timedelta(seconds=value))
    if kind not in ("date", "datetime"):
        return number_text(value)
    moment = datetime(1970, 1, 1) + timedelta(**{"days" if kind == "date" else "seconds": value})
    return moment.isoformat(" ").removesuffix(" 00:00:00" if kind == "date" else "")
