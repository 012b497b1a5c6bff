"""Reads the arguments of a call such as rbf(a, b, 8, width=2)."""

from collections.abc import Collection
from typing import NoReturn

from leastwise import limits
from leastwise.design import expression
from leastwise.design.conditions import typed
from leastwise.errors import FormulaError
from leastwise.formula.syntax import (
    PI,
    Call,
    Items,
    Name,
    Node,
    Number,
    Span,
    Text,
    children,
    column_names,
    is_call,
    unparse,
    with_children,
)


class Arguments:
    """The inputs come first, then the size, then settings by name. Errors show `usage`."""

    def __init__(self, call: Call, usage: str, size: str | None, settings: Collection[str]) -> None:
        self.text = unparse(call)
        self._usage = usage
        self._settings = dict(call.keywords)
        self._size = size
        for key in self._settings:
            if key != size and key not in settings:
                self.fail(f'there is no setting "{key}"')
        nodes = list(call.args)
        if size and nodes and size not in self._settings and not any(column_names(nodes[-1])):
            self._settings[size] = nodes.pop()
        if not nodes or not all(any(column_names(node)) for node in nodes):
            self.fail("it must start with a column")
        # smooth(rank(a), rank(b)) is a smooth of a and b, along their ranks.
        self.ranked = call.function == "smooth" and any(is_call(node, "rank") for node in nodes)
        if self.ranked:
            if not all(is_call(node, "rank") and len(children(node)) == 1 for node in nodes):
                self.fail("rank() takes one value, and must stand around every input or none")
            nodes = [children(node)[0] for node in nodes]
        for node in nodes:
            expression.check(node)
        self.inputs = tuple(unparse(node) for node in nodes)
        if len(set(self.inputs)) < len(self.inputs):
            self.fail("an input is given twice")

    def fail(self, what: str) -> NoReturn:
        raise FormulaError(f"{self.text}: {what}.\nWrite it as {self._usage}.")

    def has(self, key: str) -> bool:
        return key in self._settings

    def size(self, least: int = 1, limit: limits.Limit = limits.BASIS_SIZE) -> int:
        value = None if self._size is None else self.number(self._size)
        if value is None or value % 1 or value < least:
            self.fail(f"its {self._size} must be a whole number, {least} or more")
        limit.check(value, self.text)
        return int(value)

    def number(self, key: str) -> float | None:
        return self._constant(self._settings[key], key) if self.has(key) else None

    def word(self, key: str) -> str | None:
        """The setting, if it is text."""
        return _word(self._settings.get(key))

    def levels(self, key: str) -> tuple[str | float, ...]:
        """A list of text or numbers: levels=["low", "high"]. It is empty if it is not given."""
        words = [(item, _word(item)) for item in self._items(key)]
        return tuple(self._constant(item, key) if word is None else word for item, word in words)

    def numbers(self, key: str) -> tuple[float, ...] | None:
        """A list: knots=[4, 8]."""
        points = self.points(key, 1)
        return None if points is None else tuple(value for (value,) in points)

    def points(self, key: str, dimensions: int) -> tuple[tuple[float, ...], ...] | None:
        """A list of lists: centers=[[0, 0], [1, 2]]."""
        if not self.has(key):
            return None
        points = [item.items if isinstance(item, Items) else (item,) for item in self._items(key)]
        limits.BASIS_SIZE.check(len(points), self.text[:60])
        if any(len(point) != dimensions for point in points):
            self.fail(f"each of {key} must have {dimensions} number{'s' * (dimensions > 1)}")
        return tuple(tuple(self._constant(node, key) for node in point) for point in points)

    def ranges(self, n_inputs: int) -> tuple[tuple[float, float], ...] | None:
        """range=[low, high] for all inputs, or a list of one for each."""
        if not self.has("range"):
            return None
        nested = any(isinstance(item, Items) for item in self._items("range"))
        pairs = self.points("range", 2) if nested else (self.numbers("range") or (),) * n_inputs
        if not pairs or len(pairs) != n_inputs or any(len(p) != 2 or p[0] >= p[1] for p in pairs):
            self.fail("its range must run from a low to a higher number")
        return tuple((low, high) for low, high in pairs)

    def _items(self, key: str) -> tuple[Node, ...]:
        listed = self._settings.get(key, Items(()))
        if not isinstance(listed, Items):
            self.fail(f"{key} must be a list in square brackets")
        return listed.items

    def _constant(self, node: Node, key: str) -> float:
        if isinstance(node, Span | Items):
            raise FormulaError(
                f"{self.text} holds several values of {key} to choose from.\n"
                "Give one, or compare them with select."
            )
        if isinstance(node, Number):
            return node.value
        node = _with_pi(node)
        if isinstance(node, Text) or any(column_names(node)):
            self.fail(f"{key} must be a number")
        expression.check(node)
        value = float(expression.evaluate(typed(node, {}), self.fail))
        if not abs(value) < float("inf"):
            self.fail(f"{key} must be a finite number")
        return value


def _word(node: Node | None) -> str | None:
    match node:
        case Text(value) | Name(value):
            return value
    return None


def _with_pi(node: Node) -> Node:
    """A setting holds no columns, so there the name is always the number."""
    return PI if node == Name("pi") else with_children(node, _with_pi)
