"""Arithmetic on columns: log(x), I(a / b^2). The tree is walked; nothing is executed."""

import difflib
from collections.abc import Callable, Iterable

import numpy as np

from leastwise.design.conditions import CALENDAR, calendar_part
from leastwise.errors import FormulaError
from leastwise.formula.syntax import (
    PI,
    Call,
    Chain,
    Name,
    Negative,
    Node,
    Not,
    Number,
    Text,
    children,
    unparse,
)
from leastwise.numeric import Vector

FUNCTIONS: dict[str, np.ufunc] = {
    "I": np.positive,
    "log": np.log,
    "log10": np.log10,
    "log2": np.log2,
    "log1p": np.log1p,
    "exp": np.exp,
    "sqrt": np.sqrt,
    "abs": np.abs,
    "sin": np.sin,
    "cos": np.cos,
    "atan": np.arctan,
}
OPERATORS: dict[str, np.ufunc] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
}
_TESTS: dict[str, np.ufunc] = {"equals": np.equal, "below": np.less, "at_least": np.greater_equal}
# Each is increasing, so it carries the ends of an interval to the ends of an interval.
INVERSES: dict[str, Callable[[Vector], Vector]] = {
    "I": np.positive,
    "log": np.exp,
    "log10": lambda values: 10.0**values,
    "log2": np.exp2,
    "log1p": np.expm1,
    "exp": lambda values: np.log(np.maximum(values, 0)),
    "sqrt": lambda values: np.maximum(values, 0) ** 2,
}


def check(node: Node, other_functions: Iterable[str] = ()) -> None:
    """Refuse whatever `evaluate` cannot compute."""
    match node:
        case Call("pi", (), ()):
            pass
        case Call(function) if function not in (*FUNCTIONS, *CALENDAR, "missing"):
            known = [*FUNCTIONS, *CALENDAR, *other_functions]
            near = difflib.get_close_matches(function, known, n=1)
            raise FormulaError(
                f'{unparse(node)}: "{function}" is not a function that can stand here.\n'
                + (f"Did you mean {near[0]}()? " if near else "")
                + f"There are {', '.join(known)}. Put back-ticks around a name with brackets."
            )
        case Call(function, args, keywords) if len(args) != 1 or keywords:
            raise FormulaError(
                f"{unparse(node)}: {function}() takes one value.\nWrite {function}(x)."
            )
        case Name() | Number() | Call() | Negative() | Not() | Text():
            pass
        case Chain(operators) if ":" not in operators:
            pass
        case _:
            raise FormulaError(
                f"{unparse(node)} is not arithmetic.\nUse columns, numbers, + - * / ^, == and <."
            )
    for child in children(node):
        check(child)


def evaluate(
    node: Node, column: Callable[[str], Vector], test: Callable[[Call], Vector] | None = None
) -> Vector:
    """The values of a tree from `conditions.typed`.

    `test` answers matches(), missing() and utc_offset(). What is undefined comes back as NaN or
    infinite, for the caller to locate.
    """
    if isinstance(node, Name):
        return column(node.name)
    if isinstance(node, Number):
        return np.array(node.value)
    if isinstance(node, Call) and node.function in ("matches", "missing"):
        assert test is not None
        return test(node)
    if node == PI:
        return np.array(np.pi)
    first, *rest = (evaluate(child, column, test) for child in children(node))
    if isinstance(node, Call) and node.function in CALENDAR and test is not None:
        first = first + test(Call("utc_offset", node.args[:1]))
    with np.errstate(all="ignore"):
        if isinstance(node, Chain):
            for operator, operand in zip(node.operators, rest, strict=True):
                first = OPERATORS[operator](first, operand)
            return first
        return _apply(node.function, first, rest) if isinstance(node, Call) else -first


def _apply(function: str, first: Vector, rest: list[Vector]) -> Vector:
    if function in _TESTS:
        unknown = np.isnan(first) | np.isnan(rest[0])
        return np.where(unknown, np.nan, _TESTS[function](first, rest[0]))
    if function in ("all", "any"):
        # One false part settles "all", and one true part "any", even if others are unknown.
        parts = np.array(np.broadcast_arrays(first, *rest))
        settling = 0.0 if function == "all" else 1.0
        return np.where((parts == settling).any(axis=0), settling, parts.max(axis=0))
    if function in CALENDAR:
        return calendar_part(function, first, float(rest[0]))
    result: Vector = FUNCTIONS[function](first)
    return result


def undo(node: Node, values: Vector) -> Vector:
    """From values of a transformed column back to the column's own scale."""
    match node:
        case Name():
            return values
        case Call(function, (inner,)) if function in INVERSES:
            with np.errstate(all="ignore"):
                return undo(inner, INVERSES[function](values))
        case Chain(("+" | "-" as sign,), (inner, Number(offset))):
            return undo(inner, values - offset if sign == "+" else values + offset)
        case Chain(("*" | "/" as sign,), (inner, Number(factor))) if factor > 0:
            return undo(inner, values / factor if sign == "*" else values * factor)
        case Chain(("+" | "*",) as signs, (Number() as constant, inner)) if not isinstance(
            inner, Number
        ):
            return undo(Chain(signs, (inner, constant)), values)
    raise FormulaError(
        f"{unparse(node)} has no increasing inverse, so there is no original scale.\n"
        "Predict without --original-scale."
    )
