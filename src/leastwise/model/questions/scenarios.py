"""The inputs whose effects can be asked for, and rows as they would be if one were changed."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from leastwise.data.block import Labels
from leastwise.design.bases.fourier import Fourier
from leastwise.design.bases.wavelet import Wavelet
from leastwise.design.categorical import MISSING_LEVEL, Category
from leastwise.design.conditions import CALENDAR, typed
from leastwise.design.design import Design
from leastwise.design.expression import evaluate
from leastwise.design.rows import Rows
from leastwise.formula.parse import parse_expression
from leastwise.formula.syntax import (
    Name,
    Node,
    children,
    is_call,
    is_condition,
    label,
    unparse,
    with_children,
)
from leastwise.model.fitted import Fitted, inputs_of
from leastwise.numeric import Mask, Vector

# Of a central difference, as a share of the length over which a curve bends. Near the cube root of
# the machine's precision, its rounding and its curvature each cost about ten digits' accuracy.
_STEP = 1e-5
_JUMPS = ("equals", "below", "at_least", "matches", "missing", "all", "any", *CALENDAR)


@dataclass(frozen=True, slots=True, eq=False)
class _Changed(Rows):
    """Rows in which some columns and expressions are given other values."""

    columns: Mapping[str, Any] = field(default_factory=dict)  # numbers, or Labels
    expressions: Mapping[str, Vector] = field(default_factory=dict)

    @classmethod
    def of(cls, rows: Rows, columns: Mapping[str, Any], expressions: Mapping[str, Vector]) -> Rows:
        same: dict[str, Any] = {f.name: getattr(rows, f.name) for f in fields(Rows)} | {"memo": {}}
        return cls(**same, columns=columns, expressions=expressions)

    def labels(self, name: str) -> Labels:
        return self.columns[name] if name in self.columns else Rows.labels(self, name)

    def column(self, name: str) -> Vector:
        given = self.columns.get(name)
        return given if isinstance(given, np.ndarray) else Rows.column(self, name)

    def gaps(self, name: str) -> Mask:
        return np.zeros(self.size, bool) if name in self.columns else Rows.gaps(self, name)

    def leads_with(self, names: tuple[str, ...]) -> bool:
        return False

    def values(self, expression: str) -> Vector:
        given = self.expressions.get(expression)
        return Rows.values(self, expression) if given is None else given

    def clamped(self, bounds: Mapping[str, tuple[float, float]]) -> Rows:
        held = {
            name: np.clip(self.column(name), *bounds[name]) for name in bounds.keys() & self.slots
        }
        return _Changed.of(self, {**self.columns, **held}, self.expressions)


@dataclass(frozen=True, slots=True)
class Levels:
    """A category or a condition, which can be set to each of its levels."""

    name: str
    expression: str
    levels: tuple[str, ...]
    values: tuple[float, ...] | None  # None for a column of labels
    role: str = "plain"

    def at(self, rows: Rows, level: int) -> Rows:
        """The rows, all at one level."""
        if self.values is None:
            labels = Labels(np.zeros(rows.size, np.int32), (self.levels[level],))
            return _Changed.of(rows, {self.name: labels}, {})
        values = np.full(rows.size, self.values[level])
        if isinstance(parse_expression(self.expression), Name):
            return _Changed.of(rows, {self.name: values}, {})
        return _Changed.of(rows, {}, {self.expression: values})

    def changes(self, expression: str) -> bool:
        """Whether another expression follows this one."""
        if isinstance(parse_expression(self.expression), Name):
            return self.name in inputs_of(expression)
        return expression == self.expression


@dataclass(frozen=True, slots=True)
class Slope:
    """A number, which can be moved a little. Conditions and categories that read it stay put."""

    name: str
    expressions: tuple[str, ...]  # all that read it, but for categories
    held: tuple[str, ...]  # those of the categories
    length: float  # over which a curve of it may bend
    nearest: float  # the least size to take it for, if it is transformed: log(x) bends near 0
    role: str = "plain"

    def around(self, rows: Rows) -> tuple[Rows, Rows, Vector]:
        """The rows a step below and above, and 1 over the distance; 0 where there is no slope."""
        x = rows.column(self.name)
        step = np.maximum(_STEP * np.clip(np.abs(x), self.nearest, self.length), np.spacing(abs(x)))
        # A filled gap has no value to move.
        defined = ~rows.filled([self.name])
        for end in (x - step, x + step):
            for text in self.expressions:
                defined &= np.isfinite(self._moved(rows, text, end))
        ends = np.where(defined, [x - step, x + step], x)
        held = {text: rows.values(text) for text in self.held}
        made = [text for text in self.expressions if parse_expression(text) != Name(self.name)]
        below, above = (
            _Changed.of(rows, {self.name: end}, held | {t: self._moved(rows, t, end) for t in made})
            for end in ends
        )
        return below, above, 1 / np.where(defined, ends[1] - ends[0], np.inf)

    def changes(self, expression: str) -> bool:
        """Whether an expression follows this number."""
        return expression in self.expressions

    def _moved(self, rows: Rows, expression: str, x: Vector) -> Vector:
        columns = {self.name: x}

        def without_jumps(node: Node) -> Node:
            if not is_call(node, *_JUMPS):
                return with_children(node, without_jumps)
            # No column's name starts with a space.
            columns[f" {unparse(node)}"] = evaluate(node, rows.column, rows._test)
            return Name(f" {unparse(node)}")

        node = without_jumps(typed(parse_expression(expression), rows.kinds))
        return evaluate(node, lambda name: columns[name] if name in columns else rows.column(name))


def varied_inputs(fitted: Fitted) -> list[Levels | Slope]:
    """All that can be changed by itself, in the order of the formula."""
    design = fitted.design
    readers: dict[str, list[str]] = {name: [] for name in fitted.predictors}
    levels = list({found.expression: found for found in _categories(design)}.values())
    held = {found.expression for found in levels}
    for text in dict.fromkeys(design.expressions()):
        for name in inputs_of(text):
            readers[name].append(text)
    factors = {factor for term in design.terms for factor in term.factors}
    found: dict[str, Levels | Slope] = {}
    for name, texts in readers.items():
        own = [each for each in levels if each.name == name and each.expression in texts]
        if fitted.inputs[name].type.kind == "boolean" and not own:
            own = [Levels(name, unparse(Name(name)), ("false", "true"), None)]
        if own:
            found[name] = own[0]
            continue
        free = tuple(text for text in texts if text not in held)
        if any(_moves(parse_expression(text), name) for text in free):
            found |= {s.name: s for s in _slope(fitted, name, free, tuple(held & set(texts)))}
        found |= {each.name: each for each in levels if each.expression in texts}
        for text in free:
            if _is_switch(node := parse_expression(text)) and {text, f"I({text})"} & factors:
                found[label(node)] = Levels(label(node), text, ("false", "true"), (0.0, 1.0))
    return list(found.values())


def changed_columns(design: Design, varied: Levels | Slope) -> list[int]:
    """The columns of X that follow an input."""
    if design.plain_inputs:
        return [j for j, n in enumerate(design.plain_inputs, design.intercept) if n == varied.name]
    variables = [varied.changes(variable.expression) for variable in design.variables]
    pieces = [any(map(varied.changes, _read_by(piece))) for piece in design.pieces]
    return [
        j
        for j, column in enumerate(design.columns)
        if any(variables[v] for v, _ in column.powers) or any(pieces[p] for p, _ in column.parts)
    ]


def _read_by(piece: Any) -> list[str]:
    if isinstance(piece, Category):
        return [margin.expression for margin in piece.margins or [piece]]
    return list(piece.inputs)


def _categories(design: Design) -> Iterator[Levels]:
    """Ordinary ones last, so that they stand for a column that is also shrunk or absorbed."""
    for category in sorted(design.categories, key=lambda c: (c.role == "plain", not c.margins)):
        for margin in category.margins or [category]:
            # A number that is missing has no value to be set to.
            count = len(margin.levels) - bool(margin.values and MISSING_LEVEL in margin.levels)
            values = margin.values and margin.values[:count]
            yield Levels(
                margin.name, margin.expression, margin.levels[:count], values, category.role
            )


def _is_switch(node: Node) -> bool:
    return is_condition(node) and not is_call(node, "missing")


def _moves(node: Node, name: str) -> bool:
    """Whether the expression has a slope along a column."""
    if is_condition(node) or is_call(node, *CALENDAR):
        return False
    return node == Name(name) or any(_moves(child, name) for child in children(node))


def _slope(
    fitted: Fitted, name: str, expressions: tuple[str, ...], held: tuple[str, ...]
) -> Iterator[Slope]:
    """Nothing for a curve that is all steps."""
    design, low, high = fitted.design, fitted.inputs[name].low or 0, fitted.inputs[name].high or 0
    length = high - low or abs(high) or 1.0
    for piece in design.pieces:
        if isinstance(piece, Category) or not set(piece.inputs) & set(expressions):
            continue
        if isinstance(piece, Wavelet) and piece.mother == "haar":
            return
        if isinstance(piece, Fourier) and isinstance(parse_expression(piece.inputs[0]), Name):
            length = min(length, piece.period / piece.harmonics)
    nearest = length
    if not all(isinstance(parse_expression(text), Name) for text in expressions):
        nearest = min(low if low > 0 else _STEP * length, length)
    role = "offset" if set(expressions) <= set(design.offsets) else "plain"
    yield Slope(name, expressions, held, length, nearest, role)
