"""Arithmetic as the formula language's trees, with a few functions that formulas lack.

equals(x, number), matches(column, text), at_least(x, a), below(x, b), between(x, a, b)
    1 or 0; `between` includes a and not b
missing(column)                1 or 0
filled(column, number)         the column, or the number where it has a gap
clamp(x, low, high)            x, held between the two
max(a, b), min(a, b)
month(x, n), weekday, hour, year       where n units of x make a day
safe_exp(x)                    exp, kept from overflowing
normal_cdf(x)                  the standard normal distribution function
daubechies(order, t, j, k)     copy k at scale j of a wavelet, for t from 0 to 1
detail(k)                      what `Equation.detail` adds to linear predictor k
step(number)                   the value of one of `Equation.steps`
"""

from collections.abc import Iterable, Mapping
from typing import TypeAlias

from leastwise.formula.syntax import Call, Chain, Name, Negative, Node, Number, with_children

# A coefficient, and the factors that it multiplies.
Summand: TypeAlias = tuple[float, tuple[Node, ...]]


def call(function: str, *args: Node | float) -> Node:
    return Call(function, tuple(map(constant, args)))


def join(left: Node | float, operator: str, right: Node | float) -> Node:
    return Chain((operator,), (constant(left), constant(right)))


def power(base: Node, exponent: int) -> Node:
    return base if exponent == 1 else join(base, "^", exponent)


def shifted(node: Node, origin: float) -> Node:
    return join(node, "-" if origin > 0 else "+", abs(origin)) if origin else node


def substituted(node: Node, known: Mapping[str, Node]) -> Node:
    """With a tree in place of each name."""
    if isinstance(node, Name):
        return known[node.name]
    return with_children(node, lambda child: substituted(child, known))


def total(terms: Iterable[Summand]) -> Node:
    kept = [(float(weight), factors) for weight, factors in terms if weight]
    if not kept:
        return Number(0.0)
    first, *rest = kept
    if not rest:
        return _product(*first)
    return Chain(
        tuple("-" if weight < 0 else "+" for weight, _ in rest),
        (_product(*first), *(_product(abs(weight), factors) for weight, factors in rest)),
    )


def _product(weight: float, factors: tuple[Node, ...]) -> Node:
    if weight != 1 or not factors:
        factors = (constant(weight), *factors)
    return Chain(("*",) * (len(factors) - 1), factors) if len(factors) > 1 else factors[0]


def constant(value: Node | float) -> Node:
    """A number as a node, with its sign apart. A node passes through."""
    if not isinstance(value, int | float):
        return value
    return Negative(Number(-float(value))) if value < 0 else Number(float(value) + 0.0)


def constant_value(node: Node) -> float | None:
    """The number that a node spells, with its sign, if it is one."""
    match node:
        case Number(value):
            return value
        case Negative(Number(value)):
            return -value
    return None
