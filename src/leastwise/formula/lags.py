"""lag(), lags() and diff().

Each lag() and diff() in a formula becomes a column that is named as it is written, so that the
rest of the package sees plain columns. `design/series/` adds those columns to a table.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from leastwise import limits
from leastwise.errors import FormulaError, LeastwiseError
from leastwise.formula.parse import parse_expression
from leastwise.formula.syntax import (
    Call,
    Chain,
    Items,
    Name,
    Node,
    Number,
    Span,
    column_names,
    is_call,
    quote,
    unparse,
    with_children,
)

LAG_FUNCTIONS = ("lag", "lags", "diff")
_QUOTED = re.compile(r"`((?:[^`]|``)*+)`")


def has_range(node: Node) -> bool:
    """Whether it is one of these functions, with several numbers of steps for `select` to try."""
    if not (isinstance(node, Call) and node.function in LAG_FUNCTIONS):
        return False
    given = (*node.args[1:], *(value for _, value in node.keywords))
    return any(isinstance(value, Span | Items) for value in given)


def lag_columns(factor: Node) -> list[Node]:
    """As `as_columns`, for a factor: lags() stands for several, and a range is left to `select`."""
    if isinstance(factor, Name) or has_range(factor):
        return [factor]
    if not is_call(factor, "lags"):
        return [as_columns(factor)]
    inner, steps = _arguments(factor)
    return [as_columns(Call("lag", (inner, Number(float(k))))) for k in range(1, steps + 1)]


def as_columns(node: Node) -> Node:
    """With a column's name in place of each outermost lag() and diff()."""
    if is_call(node, *LAG_FUNCTIONS) and is_call(node := _in_one_spelling(node), *LAG_FUNCTIONS):
        name = unparse(node)
        limits.DIFFERENCES.check(name.count("diff("), name)
        return Name(name)
    changed = with_children(node, as_columns)
    return node if changed == node else changed


def lag_call(name: str) -> Node | None:
    """The lag() or diff() that a column's name spells, if it does."""
    if name.startswith(("lag(", "diff(")):
        with suppress(LeastwiseError):
            if as_columns(node := parse_expression(name)) == Name(name):
                return node
    return None


def with_bare_lags(text: str) -> str:
    """A formula's text, without the back-ticks around the columns that `as_columns` made."""

    def bare(found: re.Match[str]) -> str:
        name = found[1].replace("``", "`")
        return name if lag_call(name) else found[0]

    return _QUOTED.sub(bare, text)


@dataclass(frozen=True, slots=True)
class LagColumns:
    """Columns such as diff(log(x)), as arithmetic on the earlier values of a table's own."""

    expressions: dict[str, Node]
    # By each name in those: the table's column, and how many steps back it is read.
    sources: dict[str, tuple[str, int]]

    @classmethod
    def of(cls, names: Iterable[str]) -> "LagColumns":
        """Those of the names that spell a lag() or diff()."""
        found = cls({}, {})
        calls = {name: call for name in names if (call := lag_call(name))}
        found.expressions.update({name: found._earlier(call, 0) for name, call in calls.items()})
        return found

    @property
    def columns(self) -> list[str]:
        """The table's columns that are read."""
        return list(dict.fromkeys(column for column, _ in self.sources.values()))

    @property
    def depth(self) -> int:
        """The most steps back that any is read."""
        return max((steps for _, steps in self.sources.values()), default=0)

    def _earlier(self, node: Node, steps: int) -> Node:
        if isinstance(node, Name):
            name = f"lag({quote(node.name)}, {steps})" if steps else node.name
            self.sources[name] = node.name, steps
            return Name(name)
        if not is_call(node, "lag", "diff"):
            return with_children(node, lambda child: self._earlier(child, steps))
        inner, more = _arguments(node)
        before = self._earlier(inner, steps + more)
        if is_call(node, "lag"):
            return before
        return Chain(("-",), (self._earlier(inner, steps), before))


def _in_one_spelling(node: Node) -> Node:
    """With lag(x, 1) for lag(x), diff(x) for diff(x, 1), and x for lag(x, 0)."""
    if is_call(node, "lags") or has_range(node):
        raise FormulaError(
            f"{unparse(node)} stands for several terms, so it cannot be within another.\n"
            "Put it outermost, as in lags(log(x), 3), or write one lag(x, 2)."
        )
    node = with_children(node, _in_one_spelling)
    if not (isinstance(node, Call) and node.function in LAG_FUNCTIONS):
        return node
    inner, steps = _arguments(node)
    if node.function == "diff" and steps == 1:
        return Call("diff", (inner,))
    return Call(node.function, (inner, Number(float(steps)))) if steps else inner


def _arguments(call: Node) -> tuple[Node, int]:
    """What is lagged, and by how many steps."""
    assert isinstance(call, Call)
    least = int(call.function == "diff")
    given = [*call.args, *(value if key == "k" else None for key, value in call.keywords)]
    if len(given) == 1 and call.function != "lags":
        given.append(Number(1.0))
    match given:
        case [inner, Number(k)] if inner and any(column_names(inner)) and k >= least and not k % 1:
            limits.LAG_STEPS.check(k, unparse(call))
            return inner, int(k)
    raise FormulaError(
        f"{unparse(call)}: {call.function}() takes a column, and a whole number of steps back, "
        f"{least} or more.\nWrite {call.function}(x, 2)."
    )
