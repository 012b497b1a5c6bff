"""Arithmetic that would stop a whole SQL query at one row: where it is undefined, or underflows.

A product too small for a double is an error in PostgreSQL. But adding a number and subtracting it
again leaves either 0 or at least a unit of its last digit. So each factor can be given a least
size, at the cost of an error no larger than that.
"""

import math
from collections.abc import Iterator

from leastwise.equation.tree import constant, constant_value
from leastwise.formula.syntax import Call, Chain, Negative, Node, Number, children, is_call

# Far enough above the smallest double, 5e-324, for rounding not to matter.
SMALLEST = 1e-305
# A unit of a double's last digit is at least this share of it.
_LAST_DIGIT = 1e-17
# These keep a small error small. A logarithm, a root or a divisor would magnify it.
_SMOOTH = ("I", "abs", "sin", "cos", "exp", "safe_exp", "log1p")
_INDICATORS = ("equals", "matches", "at_least", "below", "between", "missing")
_OUTSIDE = {
    **dict.fromkeys(("log", "log2", "log10"), "{} <= 0"),
    "log1p": "{} <= -1",
    "sqrt": "{} < 0",
    "exp": "{} > 709",
}


def undefined(node: Node) -> Iterator[tuple[str, tuple[Node, ...]]]:
    """Conditions as templates, with their operands. Each is safe to test after those before it."""
    for child in children(node):
        yield from undefined(child)
    match node:
        case Call(function, args) if function in _OUTSIDE:
            yield _OUTSIDE[function], args
        case Chain(("^",), (base, exponent)) if constant_value(base) is None:
            if (fixed := constant_value(exponent)) is None:
                yield "{0} = 0 AND {1} < 0 OR {0} < 0 AND {1} <> FLOOR({1})", (base, exponent)
            elif sign := "<" * (not fixed.is_integer()) + "=" * (fixed < 0):
                yield f"{{}} {sign} 0", (base,)
        case Chain(signs, (_, *others)):
            for sign, other in zip(signs, others, strict=True):
                if sign == "/" and constant_value(other) is None and not _is_of_a_link(other):
                    yield "{} = 0", (other,)


def _is_of_a_link(divisor: Node) -> bool:
    """1 + exp(-eta) is never 0, and testing it would repeat the whole model."""
    return is_call(divisor, "safe_exp", "detail") or any(map(_is_of_a_link, children(divisor)))


def without_underflow(node: Node, negligible: float) -> Node:
    """The same arithmetic, with factors changed by no more than `negligible`."""
    match node:
        case Negative(operand):
            return Negative(without_underflow(operand, negligible))
        case Call(function, (inner,)) if function in _SMOOTH:
            return Call(function, (without_underflow(inner, negligible),))
        case Chain(("^",), (base, Number(exponent))) if exponent >= 1:
            return Chain(("^",), (without_underflow(base, negligible), Number(exponent)))
        case Chain(signs, operands) if signs[0] in "+-":
            return Chain(signs, tuple(without_underflow(x, negligible) for x in operands))
        case Chain(signs) if signs[0] in "*/":
            return _product(node, negligible)
    return node


def _product(node: Chain, negligible: float) -> Node:
    shrinking, varying = 1.0, []
    for place, (sign, factor) in enumerate(zip(("*", *node.operators), node.operands, strict=True)):
        if size := abs(constant_value(factor) or 0):
            shrinking *= min(size if sign == "*" else 1 / size, 1)
        elif sign == "/":
            return node
        elif not (isinstance(factor, Call) and factor.function in _INDICATORS):
            varying.append(place)
    factors = [without_underflow(factor, negligible) for factor in node.operands]
    if len(varying) > 1 or (varying and shrinking < 1):
        least = (SMALLEST / max(shrinking, SMALLEST)) ** (1 / len(varying))
        offset = constant(_power_of_ten(min(least, negligible) / _LAST_DIGIT))
        for place in varying:
            factors[place] = Chain(("+", "-"), (factors[place], offset, offset))
    return Chain(node.operators, tuple(factors))


def _power_of_ten(number: float) -> float:
    return float(f"1e{math.ceil(math.log10(number))}")
