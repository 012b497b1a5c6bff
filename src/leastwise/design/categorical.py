"""Categories: text, booleans and factor(x)."""

import math
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from functools import cached_property
from itertools import compress, count, repeat
from typing import Any, Literal, TypeAlias, TypeGuard

import msgspec
import numpy as np

from leastwise.data.block import ColumnType, Kind
from leastwise.data.spellings import spelling_key
from leastwise.design.conditions import CALENDAR_NAMES
from leastwise.design.level_counts import NumberCounts, close_whole_numbers
from leastwise.design.rows import Rows
from leastwise.errors import FormulaError
from leastwise.formula.parse import names_in, parse_expression
from leastwise.formula.syntax import Call, Name, Node, crossed, label, number_text, unparse
from leastwise.kernels.dense import look_up
from leastwise.notes import listing
from leastwise.numeric import Indices, Vector

Level = str | float
# A crossed category, g:h, counts its rows by the levels of its margins.
LevelCounts: TypeAlias = "Counter[Any] | NumberCounts"
Role = Literal["plain", "shrunk", "absorbed"]

MISSING_LEVEL = "(missing)"
# The number that stands for that level. It sorts last, and JSON can hold it.
MISSING_VALUE = sys.float_info.max
_TABLE_ROOM = 16


class Category(
    msgspec.Struct, frozen=True, dict=True, omit_defaults=True, tag="category", tag_field="kind"
):
    """The levels of an expression, the reference first."""

    expression: str
    levels: tuple[str, ...]
    # For a numeric expression: the number that each level stands for.
    values: tuple[float, ...] | None = None
    role: Role = "plain"
    # Each level's share of the training rows, if a new level is to get the average effect.
    shares: tuple[float, ...] = ()
    # For g:h, whose levels are the pairs that occur: g and h, and each level's cell in their table.
    margins: tuple["Category", ...] = ()
    cells: tuple[int, ...] = ()

    @classmethod
    def of(cls, expression: str, found: Iterable[Level], column: ColumnType) -> "Category":
        """With the levels that occur: in the column's declared order, or else sorted."""
        present, kind = set(found), column.kind
        ordered: list[Any] = sorted(present - {MISSING_VALUE})
        if column.levels:
            ordered = list(dict.fromkeys([*filter(present.__contains__, column.levels), *ordered]))
        numeric = kind not in ("text", "boolean") and not (ordered and isinstance(ordered[0], str))
        names = _spelled(expression, ordered, kind) if numeric else list(ordered)
        if MISSING_VALUE in present and MISSING_LEVEL not in present:
            names.append(MISSING_LEVEL)
            ordered.append(MISSING_VALUE)
        return cls(expression, tuple(names), tuple(ordered) if numeric else None)

    @classmethod
    def crossing(
        cls, expression: str, found: LevelCounts, types: Sequence[ColumnType]
    ) -> "Category":
        """With a level for each combination that occurs."""
        texts = map(unparse, crossed(parse_expression(expression)))
        each = zip(texts, zip(*found, strict=True), types, strict=True)
        margins = tuple(cls.of(text, levels, column) for text, levels, column in each)
        shape = [len(margin.levels) for margin in margins]
        if math.prod(shape) >= 2**62:
            raise FormulaError(f"{expression} crosses too many levels.\nCross fewer columns.")
        cells = np.unique(_cells_of(margins, found))
        places = zip(margins, np.unravel_index(cells, shape), strict=True)
        names = zip(*([m.levels[j] for j in at.tolist()] for m, at in places), strict=True)
        return cls(
            expression, tuple(map(":".join, names)), margins=margins, cells=tuple(cells.tolist())
        )

    def in_order(self, first: Sequence[int]) -> "Category":
        """With the levels at these positions first, and the others after them."""
        order = list(dict.fromkeys([*first, *range(len(self.levels))]))
        values = self.values and tuple(self.values[j] for j in order)
        return Category(self.expression, tuple(self.levels[j] for j in order), values)

    def sizes(self, found: LevelCounts) -> Vector:
        """How many rows each level has, from a profile's counts."""
        if self.margins:
            positions = np.searchsorted(self.cells, _cells_of(self.margins, found))
        else:
            positions = self.positions_of(found)
        return np.bincount(positions, list(found.values()), len(self.levels)).astype(float)

    def positions_of(self, levels: Iterable[Level]) -> Indices:
        """Of levels as a profile holds them."""
        return np.array([self._positions[level] for level in levels], np.intp)

    @property
    def takes_new_levels(self) -> bool:
        """Whether a row with a new level still gets a prediction."""
        return self.role == "shrunk" or bool(self.shares)

    def position(self, level: Level) -> int:
        """Of a level as a user typed it: in another spelling, or 1.0 for 1."""
        text = level if isinstance(level, str) else number_text(level)
        if text in self.levels:
            return self.levels.index(text)
        key = spelling_key(text)
        if len(alike := [j for j, v in enumerate(self.levels) if spelling_key(v) == key]) == 1:
            return alike[0]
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
        if self.margins:
            codes = np.array([margin.codes(rows) for margin in self.margins])
            shape = [len(margin.levels) for margin in self.margins]
            cells = np.ravel_multi_index(tuple(codes), shape, mode="clip")
            return self._look_up(np.where((codes < 0).any(axis=0), -1, cells))
        if self.values is not None:
            return self._look_up(_numbers(rows, self.expression))
        labels = rows.labels(self.name)
        if id(self) not in rows.memo:
            # The last entry takes a gap's code, -1.
            levels: list[Level] = [*labels.levels, MISSING_VALUE]
            places = np.fromiter(map(self._positions.get, levels, repeat(-1)), np.intp)
            # The category is kept alive, or a later one could take its id and its places.
            rows.memo[id(self)] = places, self
        found: Indices = rows.memo[id(self)][0].take(labels.codes)
        return found

    def _look_up(self, keys: np.ndarray) -> Indices:
        ordered, order = self._sorted_keys
        if (table := self._table) is not None:
            return look_up(keys, float(ordered[0]), table)
        found = np.minimum(np.searchsorted(ordered, keys), len(ordered) - 1)
        codes = np.where(ordered[found] == keys, order[found], -1)
        # A fraction that was stored as Float32, in training or now, is the level it was written as.
        missed = np.flatnonzero((codes < 0) & (keys != np.floor(keys)))
        with np.errstate(over="ignore"):
            single, levels = keys[missed].astype(np.float32), ordered.astype(np.float32)
        near = np.minimum(np.searchsorted(levels, single), len(levels) - 1)
        was_single = (single == keys[missed]) | (levels[near] == ordered[near])
        is_level = (levels[near] == single) & was_single & (levels[near] != np.floor(levels[near]))
        is_level &= np.searchsorted(levels, single, "right") == near + 1  # and is no other
        codes[missed[is_level]] = order[near[is_level]]
        return codes

    @cached_property
    def _positions(self) -> dict[Level, int]:
        keys: Sequence[Level] = self.values or self.levels
        positions = dict(zip(keys, count()))
        if MISSING_LEVEL in positions:
            positions[MISSING_VALUE] = positions[MISSING_LEVEL]
        return positions

    @cached_property
    def _table(self) -> Indices | None:
        """For close whole numbers, each one's position: a search takes thirty times as long."""
        ordered, order = self._sorted_keys
        if (places := close_whole_numbers(ordered, _TABLE_ROOM * len(ordered))) is None:
            return None
        table = np.full(places[-1] + 1, -1)
        table[places] = order
        return table

    @cached_property
    def _sorted_keys(self) -> tuple[np.ndarray, Indices]:
        keys = np.array(self.cells or self.values)
        order = np.argsort(keys)
        return keys[order], order


def levels_by_column(categories: Iterable[Category | None]) -> dict[str, tuple[str, ...]]:
    """The levels that these categories, or their margins, give each column of labels."""
    margins = (m for whole in filter(None, categories) for m in whole.margins or [whole])
    return {margin.name: margin.levels for margin in margins if margin.values is None}


def count_levels(rows: Rows, expression: str) -> LevelCounts:
    """The rows at each level. Filled gaps count under MISSING_VALUE."""
    nodes = crossed(parse_expression(expression))
    if len(nodes) == 1 and not _is_labelled(nodes[0], rows):
        return NumberCounts.of(_numbers(rows, expression))
    margins = [_coded(rows, node) for node in nodes]
    levels, codes = margins[0]
    levels = list(zip(levels)) if margins[1:] else levels
    for more, their_codes in margins[1:]:
        cells, codes = np.unique(codes * len(more) + their_codes, return_inverse=True)
        pairs = zip((cells // len(more)).tolist(), (cells % len(more)).tolist(), strict=True)
        levels = [(*levels[i], more[j]) for i, j in pairs]
    counts = np.bincount(codes).tolist()
    return Counter(dict(compress(zip(levels, counts, strict=False), counts)))


def _is_labelled(node: Node, rows: Rows) -> TypeGuard[Name]:
    return isinstance(node, Name) and node.name in rows.block.labels


def _coded(rows: Rows, node: Node) -> tuple[list[Any], Indices]:
    """Levels, some of which may be unused, and each row's position among them."""
    if _is_labelled(node, rows):
        labels = rows.labels(node.name)
        return [MISSING_VALUE, *labels.levels], labels.codes.astype(np.intp) + 1
    distinct, codes = np.unique(_numbers(rows, unparse(node)) + 0.0, return_inverse=True)
    return distinct.tolist(), codes


def _numbers(rows: Rows, expression: str) -> Vector:
    values = rows.values(expression)
    if not rows.fills:
        return values
    return np.where(rows.filled(names_in(expression)), MISSING_VALUE, values)


def _cells_of(margins: Sequence[Category], found: LevelCounts) -> Indices:
    each = zip(margins, zip(*found, strict=True), strict=True)
    positions = tuple(margin.positions_of(levels) for margin, levels in each)
    return np.asarray(np.ravel_multi_index(positions, [len(m.levels) for m in margins]))


def _spelled(expression: str, values: Sequence[float], kind: Kind) -> list[str]:
    node = parse_expression(expression)
    if isinstance(node, Call) and node.function in CALENDAR_NAMES:
        return [CALENDAR_NAMES[node.function][int(value) - 1] for value in values]
    if kind == "number" and max(values, default=0) < 1e15 and min(values, default=0) > -1e15:
        whole = list(map(int, values))
        if whole == values:
            return list(map(str, whole))
    return [spell(value, kind) for value in values]


def spell(value: float, kind: Kind) -> str:
    """A number as its column shows it."""
    if value == MISSING_VALUE:
        return MISSING_LEVEL
    if kind == "time":
        return str(timedelta(seconds=value))
    if kind not in ("date", "datetime"):
        return number_text(value)
    moment = datetime(1970, 1, 1) + timedelta(**{"days" if kind == "date" else "seconds": value})
    return moment.isoformat(" ").removesuffix(" 00:00:00" if kind == "date" else "")
