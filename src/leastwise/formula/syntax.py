"""The tree of a parsed formula, and its way back to text."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import msgspec

NAME_PATTERN = r"(?:[^\W\d]|\.[^\W\d])[\w.\u0300-\u036f\u0900-\u0dff\u0e00-\u0e7f]*"
_is_name = re.compile(NAME_PATTERN).fullmatch


# The leaves are structs, which are quicker to make and to hash: a table may have 100,000 names.
class Name(msgspec.Struct, frozen=True, gc=False):
    name: str


class Number(msgspec.Struct, frozen=True, gc=False):
    value: float


class Text(msgspec.Struct, frozen=True, gc=False):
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
    # Whether its column was written as ".", and so may be of any type.
    dotted: bool = field(default=False, compare=False)


@dataclass(frozen=True, slots=True)
class Negative:
    operand: "Node"


@dataclass(frozen=True, slots=True)
class Not:
    operand: "Node"


@dataclass(frozen=True, slots=True)
class Chain:
    """Operands joined by operators that bind alike. It is flat, so long sums do not recurse."""

    operators: tuple[str, ...]
    operands: tuple["Node", ...]


Node: TypeAlias = Name | Number | Text | Dot | Span | Items | Call | Negative | Not | Chain

COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
# As in R. A higher number binds tighter.
BINDING = {
    "|": 1,
    "&": 2,
    **dict.fromkeys(COMPARISONS, 4),
    "+": 5,
    "-": 5,
    "*": 6,
    "/": 6,
    ":": 7,
    "^": 9,
}
NOT_BINDING, NEGATION_BINDING = 3, 8
# It is saved as pi(), which no column can be taken for, and labelled pi.
PI = Call("pi", ())
# The only keyword that holds a column: smooth(x, by=g).
BY = "by"
# (x | g) and (x || g) are held as calls of these, on x and g. (1 | g) is shrunk(g).
RELATED, UNRELATED = "|", "||"
RANDOM = ("shrunk", RELATED, UNRELATED)


def children(node: Node) -> tuple[Node, ...]:
    match node:
        case Call():
            return node.args
        case Chain():
            return node.operands
        case Negative() | Not():
            return (node.operand,)
    return ()


def column_names(node: Node) -> Iterator[str]:
    """The columns that a node mentions. Of the keyword arguments, only by= holds one."""
    if isinstance(node, Name):
        yield node.name
    for child in children(node):
        yield from column_names(child)
    if isinstance(node, Call) and BY in (settings := dict(node.keywords)):
        yield from column_names(settings[BY])


def walk(node: Node) -> Iterator[Node]:
    """The node and all that lie within it, but for keyword arguments."""
    yield node
    for child in children(node):
        yield from walk(child)


def texts_in(node: Node) -> Iterator[str]:
    """The quoted texts that an expression compares columns with."""
    return (each.value for each in walk(node) if isinstance(each, Text))


def with_children(node: Node, change: Callable[[Node], Node]) -> Node:
    """The node with each of its children changed."""
    match node:
        case Call():
            return Call(node.function, tuple(map(change, node.args)), node.keywords)
        case Chain():
            return Chain(node.operators, tuple(map(change, node.operands)))
        case Negative() | Not():
            return type(node)(change(node.operand))
    return node


def crossed(node: Node) -> tuple[Node, ...]:
    """The factors of a:b:c. Any other node is the only one."""
    if isinstance(node, Chain) and node.operators[0] == ":":
        return node.operands
    return (node,)


def chained(operator: str, operands: Sequence[Node]) -> Node:
    """The operands with this operator between them. A single one stays as it is."""
    return Chain((operator,) * len(operands[1:]), tuple(operands)) if operands[1:] else operands[0]


def is_condition(node: Node) -> bool:
    """Whether its value is true or false."""
    if isinstance(node, Chain):
        return node.operators[0] in ("|", "&", *COMPARISONS)
    return isinstance(node, Not) or is_call(node, "missing")


def is_call(node: Node, *functions: str) -> bool:
    """Whether it is a call of one of these functions."""
    return isinstance(node, Call) and node.function in functions


def quote(name: str) -> str:
    """A column's name as a formula must spell it."""
    if _is_name(name):
        return name
    return "`" + name.replace("`", "``") + "`"


def number_text(value: float) -> str:
    """The shortest text that reads back as the same number."""
    return repr(float(value) + 0.0).removesuffix(".0")


def unparse(node: Node, spell: Callable[[str], str] = quote) -> str:
    """Text that parses to the same tree."""

    def within(child: Node, binding: int) -> str:
        loose = isinstance(child, Chain) and BINDING[child.operators[0]] <= binding
        loose |= isinstance(child, Negative) and binding >= NEGATION_BINDING
        loose |= isinstance(child, Not) and binding >= NOT_BINDING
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
        case Call("pi", (), ()) if spell is str:
            return "pi"
        case Call("|" | "||" as bar, (effects, group)):
            return f"({unparse(effects, spell)} {bar} {unparse(group, spell)})"
        case Not():
            return "!" + within(node.operand, NEGATION_BINDING)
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
