"""The tree of a parsed formula, and its way back to text."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

NAME_PATTERN = r"(?:[^\W\d]|\.[^\W\d])[\w.\u0300-\u036f\u0900-\u0dff\u0e00-\u0e7f]*"


@dataclass(frozen=True, slots=True)
class Name:
    name: str


@dataclass(frozen=True, slots=True)
class Number:
    value: float


@dataclass(frozen=True, slots=True)
class Text:
    value: str


@dataclass(frozen=True, slots=True)
class Dot:
    """All other columns."""


@dataclass(frozen=True, slots=True)
class Span:
    """The whole numbers from `first` to `last`: 1..12."""

    first: int
    last: int


@dataclass(frozen=True, slots=True)
class Items:
    items: tuple["Node", ...]


@dataclass(frozen=True, slots=True)
class Call:
    function: str
    args: tuple["Node", ...]
    keywords: tuple[tuple[str, "Node"], ...] = ()


@dataclass(frozen=True, slots=True)
class Negative:
    operand: "Node"


@dataclass(frozen=True, slots=True)
class Chain:
    """Operands joined by operators that bind alike. It is flat, so long sums do not recurse."""

    operators: tuple[str, ...]
    operands: tuple["Node", ...]


Node: TypeAlias = Name | Number | Text | Dot | Span | Items | Call | Negative | Chain

BINDING = {"+": 1, "-": 1, "*": 2, "/": 2, ":": 3, "^": 5}
NEGATION_BINDING = 4


def children(node: Node) -> tuple[Node, ...]:
    match node:
        case Call():
            return node.args
        case Chain():
            return node.operands
        case Negative():
            return (node.operand,)
    return ()


def column_names(node: Node) -> Iterator[str]:
    """The columns that a node mentions. Keyword arguments hold settings, never columns."""
    if isinstance(node, Name):
        yield node.name
    for child in children(node):
        yield from column_names(child)


def rename(node: Node, new_name: Callable[[str], str]) -> Node:
    match node:
        case Name():
            return Name(new_name(node.name))
        case Call():
            return Call(node.function, tuple(rename(a, new_name) for a in node.args), node.keywords)
        case Chain():
            return Chain(node.operators, tuple(rename(a, new_name) for a in node.operands))
        case Negative():
            return Negative(rename(node.operand, new_name))
    return node


def quote(name: str) -> str:
    """A column's name as a formula must spell it."""
    if re.fullmatch(NAME_PATTERN, name):
        return name
    return "`" + name.replace("`", "``") + "`"


def number_text(value: float) -> str:
    """The shortest text that reads back as the same number."""
    return repr(float(value) + 0.0).removesuffix(".0")


def unparse(node: Node, spell: Callable[[str], str] = quote) -> str:
    """Text that parses to the same tree."""

    def within(child: Node, binding: int) -> str:
        loose = (isinstance(child, Chain) and BINDING[child.operators[0]] <= binding) or (
            isinstance(child, Negative) and binding >= NEGATION_BINDING
        )
        return f"({unparse(child, spell)})" if loose else unparse(child, spell)

    match node:
        case Name():
            return spell(node.name)
        case Number():
            return number_text(node.value)
        case Text():
            return json.dumps(node.value, ensure_ascii=False)
        case Dot():
            return "."
        case Span():
            return f"{node.first}..{node.last}"
        case Items():
            return f"[{', '.join(unparse(item, spell) for item in node.items)}]"
        case Call():
            args = [unparse(arg, spell) for arg in node.args]
            args += [f"{key}={unparse(value, spell)}" for key, value in node.keywords]
            return f"{node.function}({', '.join(args)})"
        case Negative():
            return "-" + within(node.operand, NEGATION_BINDING)
        case Chain():
            first, *rest = (within(a, BINDING[node.operators[0]]) for a in node.operands)
            joints = (op if op in ":^" else f" {op} " for op in node.operators)
            return first + "".join(joint + text for joint, text in zip(joints, rest, strict=True))


def label(node: Node) -> str:
    """A node as the output names it: without back-ticks."""
    return unparse(node, str)
