"""A right side that is arithmetic in named parameters, and the curves that have a name."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real

from leastwise import limits
from leastwise.errors import DataError, FormulaError, OptionError
from leastwise.formula.parse import parse_expression, parse_formula
from leastwise.formula.syntax import (
    COMPARISONS,
    Call,
    Chain,
    Name,
    Negative,
    Node,
    Number,
    children,
    column_names,
    is_call,
    is_condition,
    unparse,
    walk,
    with_children,
)
from leastwise.notes import listing

# Their parameters, and their shapes as in `Curve`.
NAMED = {
    "michaelis": (("max", "half"), "p0 * x0 / (p1 + x0)"),
    "logistic4": (("bottom", "top", "middle", "slope"), "p0 + (p1 - p0) / (1 + (x0 / p2)^-p3)"),
    "exponential": (("start", "end", "rate"), "p1 + (p0 - p1) * exp(-p2 * x0)"),
}
# These read a column that may hold text or dates, so they are inputs as a whole.
_READERS = ("month", "weekday", "hour", "year", "lag", "diff")


@dataclass(frozen=True, slots=True)
class Curve:
    """The right side of nonlinear least squares."""

    written: Node
    shape: Node  # the same in the parameters p0, p1... and the inputs x0, x1...
    names: tuple[str, ...]
    inputs: tuple[Node, ...]
    starts: tuple[float, ...]  # none for a named curve that is to find its own

    def at(self, values: Sequence[float]) -> Node:
        """In the table's columns, with numbers for the parameters."""
        if is_call(self.written, "logistic4") and values[3] > 0:
            # The same curve, in the form that exported code can compute at a dose of 0.
            values = values[1], values[0], values[2], -values[3]
        known = {f"x{j}": node for j, node in enumerate(self.inputs)}
        for j, value in enumerate(values):
            known[f"p{j}"] = Negative(Number(-value)) if value < 0 else Number(value)

        def filled(node: Node) -> Node:
            node = known[node.name] if isinstance(node, Name) else with_children(node, filled)
            match node:
                case Negative(Negative(operand)):
                    return operand
            return node

        return filled(self.shape)

    @property
    def places(self) -> dict[int, int]:
        """The parameters that are places along an input, as m is in x - m; and that input."""
        pairs = (
            sorted(each.name for each in node.operands if isinstance(each, Name))
            for node in walk(self.shape)
            if isinstance(node, Chain) and node.operators in [("-",), *zip(COMPARISONS)]
        )
        return {int(n[0][1:]): int(n[1][1:]) for n in pairs if [s[0] for s in n] == ["p", "x"]}

    @property
    def has_corners(self) -> bool:
        """Whether a parameter stands in a condition, or in abs()."""
        corners = (n for n in walk(self.shape) if is_condition(n) or is_call(n, "abs"))
        return any(name[0] == "p" for node in corners for name in column_names(node))


def linear_parameters(shape: Node, count: int) -> list[int]:
    """Some that are the coefficients of a linear model, once the others are fixed."""
    found: list[int] = []
    for j in range(count):
        if _degree(shape, {f"p{k}" for k in (*found, j)}) == 1:
            found.append(j)
    return found


def read_curve(right: Node, starts: object, bind: Callable[[Node], Node]) -> Curve | None:
    """None for a formula of terms. `bind` gives a node's names as the table spells them."""
    named = [node for node in walk(right) if isinstance(node, Call) and node.function in NAMED]
    if starts is None and not named:
        return None
    given = {} if starts is None else _checked(starts)
    if is_condition(right):
        raise FormulaError(
            f"{unparse(right)} is no curve: a curve takes no absorbed effects or instruments.\n"
            'Use --by, or give a level a parameter of its own: (a + d * (g == "b")) * x^c.'
        )
    if named:
        return _named_curve(right, named[0], given, bind)
    if unused := [name for name in given if name not in set(column_names(right))]:
        raise FormulaError(
            f"the formula's right side does not use the parameter {listing(unused)}.\n"
            "Check its spelling, or leave it out."
        )
    names, inputs = tuple(given), dict[Node, int]()

    def parts(node: Node) -> tuple[Node, Node]:
        """As written, and as a shape."""
        if isinstance(node, Name) and node.name in given:
            return node, Name(f"p{names.index(node.name)}")
        is_whole = isinstance(node, Name) or is_condition(node) or is_call(node, *_READERS)
        if is_whole and given.keys().isdisjoint(column_names(node)):
            node = bind(node)
            is_input = any(column_names(node))
            return node, Name(f"x{inputs.setdefault(node, len(inputs))}") if is_input else node
        each = {child: parts(child) for child in children(node)}
        return with_children(node, lambda c: each[c][0]), with_children(node, lambda c: each[c][1])

    written, shape = parts(right)
    if not inputs:
        raise FormulaError(
            f"{unparse(right)} reads no column: each of its names is a parameter.\n"
            "Give the parameters other names than the inputs have."
        )
    return Curve(written, shape, names, tuple(inputs), tuple(given.values()))


def parameter_names(text: str) -> set[str]:
    """The names that a formula's right side could take as parameters."""
    right = parse_formula(text)[1]
    named = (node.function for node in walk(right) if isinstance(node, Call))
    return {*column_names(right), *(n for each in named if each in NAMED for n in NAMED[each][0])}


def parameters_hint(right: Node, bind: Callable[[Node], Node]) -> str:
    """What to add to the error of an unknown name, if the right side looks like a curve."""
    unknown = []
    for name in dict.fromkeys(column_names(right)):
        try:
            bind(Name(name))
        except DataError:
            unknown.append(name)
    signs = {sign for node in walk(right) if isinstance(node, Chain) for sign in node.operators}
    is_bent = bool(signs & {"/", "^"}) or any(is_call(node, "exp") for node in walk(right))
    if not (unknown and (is_bent or ("*" in signs and unknown[1:]))):
        return ""
    what = "are parameters of a curve, give their" if unknown[1:] else "is a parameter, give its"
    starts = ",".join(f"{name}=1" for name in unknown[:6])
    return f" If {listing(unknown)} {what} start{'s' * bool(unknown[1:])}: --parameters {starts}."


def _checked(starts: object) -> dict[str, float]:
    if not (isinstance(starts, Mapping) and starts and all(isinstance(n, str) for n in starts)):
        raise OptionError(
            f'parameters cannot be {starts!r}.\nGive each name its start: {{"a": 1, "b": 0.1}}.'
        )
    limits.PARAMETERS.check(len(starts), "The curve")
    for name, value in starts.items():
        if not (isinstance(value, Real) and math.isfinite(value)):
            raise OptionError(f"the parameter {name} cannot start at {value!r}.\nGive a number.")
    return {name: float(value) for name, value in starts.items()}


def _named_curve(
    right: Node, call: Call, given: Mapping[str, float], bind: Callable[[Node], Node]
) -> Curve:
    names, text = NAMED[call.function]
    shape = parse_expression(text)
    if call is not right or len(call.args) != 1 or call.keywords or not any(column_names(call)):
        spelled = unparse(shape, lambda name: "x" if name == "x0" else names[int(name[1:])])
        raise FormulaError(
            f"{call.function}() takes one column, and must be the whole right side.\n"
            f"To add to it, write it out as {spelled}, and give its starts with --parameters."
        )
    if given and given.keys() != set(names):
        raise OptionError(
            f"the parameters of {call.function}() are {listing(names)}.\n"
            "Give a start for each, or for none."
        )
    written = bind(call)
    return Curve(written, shape, names, children(written), tuple(given[n] for n in names if given))


def _degree(node: Node, names: set[str]) -> float:
    """Of a polynomial in these names; infinite if it is none."""
    if isinstance(node, Name):
        return node.name in names
    degrees = [_degree(child, names) for child in children(node)]
    signs = node.operators if isinstance(node, Chain) else ("",)
    if isinstance(node, Negative) or is_call(node, "I") or signs[0] in ("+", "-"):
        return max(degrees, default=0)
    if signs[0] in ("*", "/") and not any(
        degree for sign, degree in zip(signs, degrees[1:], strict=True) if sign == "/"
    ):
        return sum(degrees)
    return math.inf if any(degrees) else 0
