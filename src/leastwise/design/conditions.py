"""Conditions and parts of dates, rewritten for the kinds of their columns.

What comes out is arithmetic with these functions, which the engine and the equations share:

equals(a, b), below(a, b), at_least(a, b), matches(column, text)     1 or 0
all(...), any(...)                                                   of values that are 1 or 0
month(x, n), weekday(x, n), hour(x, n), year(x, n)                   where n units of x make a day
"""

import math
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime, time

import numpy as np

from leastwise.data.block import Kind
from leastwise.data.types.dates import period_format, read_moment
from leastwise.errors import FormulaError
from leastwise.formula.syntax import (
    Call,
    Chain,
    Name,
    Negative,
    Node,
    Not,
    Number,
    Text,
    children,
    column_names,
    is_call,
    is_condition,
    unparse,
    with_children,
)
from leastwise.numeric import Vector

DAY = 86_400
CALENDAR = ("month", "weekday", "hour", "year")
# The levels that stand for 1, 2, 3...
CALENDAR_NAMES = {
    "month": ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"),
    "weekday": ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"),
}
_EPOCH_WEEKDAY = 3  # 1970-01-01 was a Thursday, three days after a Monday
_EXAMPLES = {
    "date": '"2024-03-31"',
    "datetime": '"2024-03-31 13:05"',
    "time": '"13:05"',
    "boolean": "TRUE or FALSE",
    "month": '3 or "Mar"',
    "weekday": '1 or "Mon"',
}

# A column that is not listed holds numbers.
Kinds = Mapping[str, Kind]


def typed(node: Node, kinds: Kinds) -> Node:
    """The expression as plain arithmetic. What does not suit the columns' kinds is refused."""
    return _Typing(node, kinds).number(node)


def compared_columns(node: Node) -> Iterator[str]:
    """The columns that the conditions in an expression read."""
    if is_condition(node):
        return column_names(node)
    return (name for child in children(node) for name in compared_columns(child))


def calendar_part(part: str, values: Vector, per_day: float) -> Vector:
    """The month, weekday (Monday is 1), hour or year of each value. A gap stays one."""
    if part == "hour":
        return np.asarray(np.floor(values / 3600) % 24)
    days = np.floor(values / per_day)
    if part == "weekday":
        return np.asarray((days + _EPOCH_WEEKDAY) % 7 + 1)
    months = days.astype(np.int64).astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)
    found = months % 12 + 1 if part == "month" else months // 12 + 1970
    return np.where(np.isfinite(days), found, np.nan)


class _Typing:
    def __init__(self, whole: Node, kinds: Kinds) -> None:
        self._whole, self._kinds = whole, kinds

    def number(self, node: Node) -> Node:
        match node:
            case Name(name) if self._kind(node) == "text":
                raise FormulaError(
                    f'{unparse(self._whole)} needs numbers, but column "{name}" holds text.\n'
                    "Use the column by itself, as a category, or compare it with quoted text. "
                    "`leastwise inspect` shows its values."
                )
            case Text():
                raise self._error(f"{unparse(node)} is not a number", "Compare a column with it.")
            case Call("pi"):
                return Number(math.pi)
            case Call("missing", (column,)):
                if not isinstance(column, Name):
                    raise self._error("missing() takes a column", "Write missing(x).")
                return node
            case Call(function, (column,)) if function in CALENDAR:
                return self._calendar(function, column)
            case Not(operand):
                return _opposite(self._truth(operand))
            case Chain(("&" | "|" as sign, *_), operands):
                return Call("all" if sign == "&" else "any", tuple(map(self._truth, operands)))
            case Chain((sign,), (left, right)) if is_condition(node):
                return self._comparison(left, sign, right)
        return with_children(node, self.number)

    def _kind(self, node: Node) -> str:
        if isinstance(node, Call) and node.function in CALENDAR_NAMES:
            return node.function
        return self._kinds.get(node.name, "number") if isinstance(node, Name) else "number"

    def _truth(self, node: Node) -> Node:
        """As in R, any number but 0 is true."""
        if is_call(node, "I"):
            return self._truth(children(node)[0])
        if is_condition(node):
            return self.number(node)
        return _opposite(Call("equals", (self.number(node), Number(0.0))))

    def _calendar(self, part: str, column: Node) -> Node:
        kind = self._kind(column)
        if kind not in ("datetime", "time" if part == "hour" else "date"):
            needed = "times of day" if part == "hour" else "dates"
            raise self._error(
                f"{part}() needs a column of {needed}, but {unparse(column)} is of kind {kind}",
                "If it holds them, say how with --date-format. For numbers, use factor().",
            )
        return Call(part, (column, Number(1.0 if kind == "date" else float(DAY))))

    def _comparison(self, left: Node, sign: str, right: Node) -> Node:
        if "text" in (self._kind(left), self._kind(right)):
            test: Node = self._match(left, sign, right)
        else:
            a, b = self._beside(left, right), self._beside(right, left)
            if {self._kind(left), self._kind(right)} == {"date", "datetime"}:
                a, b = self._seconds(a), self._seconds(b)
            function = {"<": "below", ">": "below", "<=": "at_least", ">=": "at_least"}
            test = Call(function.get(sign, "equals"), (b, a) if sign in (">", "<=") else (a, b))
        return _opposite(test) if sign == "!=" else test

    def _seconds(self, node: Node) -> Node:
        return Chain(("*",), (node, Number(float(DAY)))) if self._kind(node) == "date" else node

    def _match(self, left: Node, sign: str, right: Node) -> Node:
        column, other = (left, right) if self._kind(left) == "text" else (right, left)
        if sign not in ("==", "!=") or not (isinstance(other, Text) or self._kind(other) == "text"):
            raise self._error(
                f"{unparse(column)} holds text, which only == and != compare, and only with text",
                f'Write {unparse(column)} == "a", with the quotes.',
            )
        if isinstance(other, Text):
            other = Text(unicodedata.normalize("NFC", other.value.strip()))
        return Call("matches", (column, other))

    def _beside(self, node: Node, other: Node) -> Node:
        """One side of a comparison. Quoted text is read as a value of the other side's kind."""
        kind = self._kind(other)
        # Unquoted, 2024-03-31 would be a subtraction and 2024 a day in 1975.
        unquoted = kind in ("date", "datetime") and not any(column_names(node))
        if unquoted and isinstance(node, Number) and len(unparse(node)) == len("20240331"):
            node = Text(unparse(node))
        if isinstance(node, Text):
            with suppress(ValueError):
                value = _read(node.value.strip(), kind)
                if math.isfinite(value):
                    return Negative(Number(-value)) if value < 0 else Number(value)
        elif not unquoted:
            return self.number(node)
        raise self._error(
            f"{unparse(node)} cannot be compared with {unparse(other)}",
            f"Write a value such as {_EXAMPLES.get(kind, '12.5')}.",
        )

    def _error(self, what: str, remedy: str) -> FormulaError:
        return FormulaError(f"{unparse(self._whole)}: {what}.\n{remedy}")


def _opposite(test: Node) -> Node:
    return Chain(("-",), (Number(1.0), test))


def _read(text: str, kind: str) -> float:
    """Raises ValueError if the text is no value of that kind."""
    if kind in ("date", "datetime"):
        period = period_format(text)
        moment = (period and read_moment(text, period)) or datetime.fromisoformat(text)
        seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        return seconds / DAY if kind == "date" else seconds
    if kind == "time":
        clock = time.fromisoformat(text)
        return clock.hour * 3600 + clock.minute * 60 + clock.second + clock.microsecond / 1e6
    if kind == "boolean":
        return float(("false", "true").index(text.lower()))
    if kind in CALENDAR_NAMES:
        return float(CALENDAR_NAMES[kind].index(text[:3].title()) + 1)
    return float(text)
