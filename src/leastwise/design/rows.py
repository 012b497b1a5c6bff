"""A few thousand usable rows of a block: small enough to stay in the processor's cache."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np

from leastwise.data.block import Block, Labels, offsets_name
from leastwise.data.spellings import SpellingRule, merges, spelling_key
from leastwise.data.types.tally import quoted
from leastwise.design.conditions import Kinds, typed
from leastwise.design.expression import evaluate
from leastwise.design.fill import Fills
from leastwise.design.matrix import take_rows
from leastwise.errors import DataError
from leastwise.formula.parse import parse_expression
from leastwise.formula.syntax import (
    Call,
    Name,
    Node,
    Text,
    column_names,
    is_call,
    label,
    number_text,
)
from leastwise.numeric import Indices, Mask, Matrix, Vector
from leastwise.numeric.sparse import as_dense, is_sparse


@dataclass(frozen=True, slots=True, eq=False)
class Rows:
    block: Block
    positions: slice | Indices  # in the block
    size: int
    # The numeric columns side by side, and where each name is: (panel, column).
    panels: tuple[Matrix, ...]
    slots: Mapping[str, tuple[int, int]]
    weights: Vector | None = None
    # Which part of a validation plan each row belongs to.
    cells: Indices | None = None
    # Shared by all the rows of a block, for what is worked out once a block.
    memo: dict[Any, Any] = field(default_factory=dict)
    # The lows and negated highs of the panels' columns, where they are known.
    extremes: Matrix | None = None
    kinds: Kinds = field(default_factory=dict)
    # The columns whose gaps are filled. The panels hold the fills, and the block still the gaps.
    fills: Fills = field(default_factory=dict)
    # How many rows --where took from the block. Its first run carries the count.
    filtered: int = 0
    weight_kind: str | None = None
    spellings: Mapping[str, SpellingRule] = field(default_factory=dict)  # by labelled column

    @property
    def weights_or_ones(self) -> Vector:
        return np.ones(self.size) if self.weights is None else self.weights

    @property
    def frequencies(self) -> Vector | None:
        """How many observations each row stands for, if the weights say that."""
        return self.weights if self.weight_kind == "frequency" else None

    @property
    def precisions(self) -> Vector | None:
        """What divides each row's variance, if the weights say that."""
        return self.weights if self.weight_kind in (None, "precision") else None

    @property
    def indices(self) -> Indices:
        if isinstance(self.positions, slice):
            return np.arange(self.positions.start, self.positions.stop)
        return self.positions

    def take(self, wanted: Mask) -> "Rows":
        return self if wanted.all() else self.at(np.flatnonzero(wanted))

    def at(self, chosen: Indices) -> "Rows":
        return replace(
            self,
            positions=self.indices[chosen],
            size=len(chosen),
            panels=tuple(take_rows(panel, chosen) for panel in self.panels),
            extremes=None,
            weights=None if self.weights is None else self.weights[chosen],
            cells=None if self.cells is None else self.cells[chosen],
        )

    def locate(self, row: int) -> str:
        return self.block.origin.locate(int(self.indices[row]))

    def labels(self, name: str) -> Labels:
        whole = self.block.labels[name]
        return Labels(whole.codes[self.positions], whole.levels)

    def column(self, name: str) -> Vector:
        """A numeric column, or a boolean one as 0 and 1."""
        if name in self.slots:
            panel, index = self.slots[name]
            found: Any = self.panels[panel]
            column = found[:, [index]].toarray()[:, 0] if is_sparse(found) else found[:, index]
            return np.asarray(column, float)
        labels = self.labels(name)
        gap = self.fills[name].value if name in self.fills else np.nan
        return np.array([*(level == "true" for level in labels.levels), gap], float)[labels.codes]

    def gaps(self, name: str) -> Mask:
        """Where the table has no value in a column, whether that was filled or not."""
        if name in self.block.labels:
            return self.labels(name).codes < 0
        return np.isnan(self.block.numbers[name][self.positions])

    def filled(self, names: Iterable[str]) -> Mask:
        """The rows in which any of these columns was filled."""
        found = np.zeros(self.size, bool)
        for name in names:
            if name in self.fills:
                found |= self.gaps(name)
        return found

    def clamped(self, bounds: Mapping[str, tuple[float, float]]) -> "Rows":
        """With some numeric columns held within their bounds."""
        panels = [as_dense(panel).astype(float) for panel in self.panels]
        for name in bounds.keys() & self.slots.keys():
            number, index = self.slots[name]
            panels[number][:, index] = np.clip(panels[number][:, index], *bounds[name])
        return replace(self, panels=tuple(panels), extremes=None)

    def evaluate(self, node: Node) -> Vector:
        """An expression's values. They are NaN or infinite where it is undefined."""
        return evaluate(typed(node, self.kinds), self.column, self._test)

    def _test(self, call: Call) -> Vector:
        """Of missing(x), utc_offset(x) and matches(x, other). A filled gap matches nothing."""
        names = list(column_names(call))
        if call.function == "utc_offset":
            offsets = self.block.numbers.get(offsets_name(names[0]))
            return np.zeros(1) if offsets is None else offsets[self.positions]
        gaps = np.logical_or.reduce([self.gaps(name) for name in names])
        if call.function == "missing":
            return np.asarray(gaps, float)
        other = call.args[1]
        theirs = (
            Labels(np.zeros(self.size, np.int32), (other.value,))
            if isinstance(other, Text)
            else self.labels(names[1])
        )
        same = self._same_level(names[0], theirs)
        return np.where(gaps, 0.0 if self.fills.keys() >= set(names) else np.nan, same)

    def _same_level(self, name: str, theirs: Labels) -> Mask:
        """Where a column holds these labels, or other spellings that count as the same."""
        ours, rule = self.labels(name), self.spellings.get(name, "keep")
        if (memo := (name, ours.levels, theirs.levels)) not in self.memo:
            self.memo[memo] = _numbered([ours.levels, theirs.levels], rule)
        (our_levels, our_keys), (their_levels, their_keys) = self.memo[memo]
        same: Mask = our_levels[ours.codes] == their_levels[theirs.codes]
        if rule == "words":
            unclear = (our_keys[ours.codes] == their_keys[theirs.codes]) & ~same
            if unclear.any():
                row = int(unclear.argmax())
                cell, other = ours.levels[ours.codes[row]], theirs.levels[theirs.codes[row]]
                raise two_spellings(self.locate(row), name, cell, other)
        return same

    def leads_with(self, names: tuple[str, ...]) -> bool:
        """Whether these are the first columns of the first panel, in order."""
        if not self.panels or self.panels[0].shape[1] < len(names):
            return False
        return tuple(islice(self.slots, len(names))) == names

    def values(self, expression: str) -> Vector:
        """An expression's values, all finite."""
        node = parse_expression(expression)
        if isinstance(node, Name):
            return self.column(node.name)
        values = self.evaluate(node)
        if np.isfinite(values).all():
            return values
        row = int(np.argmin(np.isfinite(values)))
        names = dict.fromkeys(n for n in column_names(node) if self.kinds.get(n) != "text")
        cells = " and ".join(f"{name} is {number_text(self.column(name)[row])}" for name in names)
        what = "undefined" if np.isnan(values[row]) else "infinite"
        remedy = "Correct the value, or leave such rows out with --where."
        if values[row] == -np.inf and is_call(node, "log", "log2", "log10"):
            remedy += (
                " To keep the zeros of a response, fit it as it is with --family poisson or "
                "tweedie; for those of a term that is no offset, use sqrt() in its place."
            )
        raise DataError(f"{self.locate(row)}: {label(node)} is {what}, because {cells}.\n{remedy}")


def _numbered(sides: Iterable[Sequence[str]], rule: SpellingRule) -> list[Indices]:
    """For each side, a number for each label's level and one for its key; last, -1 for a gap."""
    numbers: dict[tuple[str, str], int] = {}
    numbered = []
    for labels in sides:
        pairs = []
        for text in labels:
            key = text if rule == "keep" else spelling_key(text)
            level = key, "" if merges(key, rule) else text
            pairs.append([numbers.setdefault(item, len(numbers)) for item in (level, (key, ""))])
        numbered.append(np.array([*pairs, [-1, -1]]).T)
    return numbered


def two_spellings(place: str, column: str, cell: str, other: str) -> DataError:
    """The error for a short label that may or may not be another spelling of a level."""
    return DataError(
        f'{place}: column "{column}" holds {quoted(cell)}, which may be another spelling of '
        f"{quoted(other)}.\nIf they are the same, add --spellings merge. If they differ, add "
        "--spellings keep."
    )
