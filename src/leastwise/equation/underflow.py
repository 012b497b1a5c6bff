"""Products rewritten so that one too small for a double is 0, and not an error as in PostgreSQL.

Adding a number and subtracting it again leaves either 0 or at least a unit of its last digit.
So each factor can be given a least size, at the cost of an error no larger than that.
"""

import math

from leastwise.equation.tree import constant
from leastwise.formula.syntax import Call, Chain, Negative, Node, Number

# Far enough above the smallest double, 5e-324, for rounding not to matter.
SMALLEST = 1e-305
# A unit of a double's last digit is at least this share of it.
_LAST_DIGIT = 1e-17
# These keep a small error small. A logarithm, a root or a divisor would magnify it.
_SMOOTH = ("I", "abs", "sin", "cos", "exp", "safe_exp", "log1p")
_INDICATORS = ("equals", "matches", "at_least", "below", "between", "missing")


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


def constant_value(node: Node) -> float | None:
    """The number that a node spells, with its sign, if it is one."""
    match node:
        case Number(value):
            return value
        case Negative(Number(value)):
            return -value
    return None


def _power_of_ten(number: float) -> float:
    return float(f"1e{math.ceil(math.log10(number))}")
