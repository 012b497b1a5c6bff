"""The formulas that one with ranges and lists stands for."""

import math
from itertools import product

from leastwise import limits
from leastwise.errors import FormulaError
from leastwise.formula.syntax import Call, Items, Node, Number, Span, unparse
from leastwise.formula.terms import Formula

# A list given to these is one setting, not several to try.
_LIST_SETTINGS = frozenset({"centers", "knots", "range"})


def is_auto(factor: Node) -> bool:
    return isinstance(factor, Call) and factor.function == "auto"


def is_open(factor: Node) -> bool:
    """Whether a factor leaves something for `select` to choose."""
    return is_auto(factor) or (isinstance(factor, Call) and _choices(factor) != [factor])


def candidates(formula: Formula) -> list[Formula]:
    """Every combination of the choices, the last varying fastest. `auto` terms stay as they are."""
    choices = {f: _choices(f) for f in formula.factors if isinstance(f, Call)}
    limits.CANDIDATES.check(math.prod(map(len, choices.values())), f'"{formula}"')
    return [
        formula.substitute(dict(zip(choices, chosen, strict=True)))
        for chosen in product(*choices.values())
    ]


def _choices(call: Call) -> list[Node]:
    slots = [_values(arg) for arg in call.args]
    slots += [[v] if key in _LIST_SETTINGS else _values(v) for key, v in call.keywords]
    limits.CANDIDATES.check(math.prod(map(len, slots)), unparse(call))
    keys, n_args = [key for key, _ in call.keywords], len(call.args)
    return [
        Call(call.function, chosen[:n_args], tuple(zip(keys, chosen[n_args:], strict=True)))
        for chosen in product(*slots)
    ]


def _values(node: Node) -> list[Node]:
    match node:
        case Span(first, last):
            limits.CANDIDATES.check(last - first + 1, unparse(node))
            return [Number(float(value)) for value in range(first, last + 1)]
        case Items(()):
            raise FormulaError("the list [] holds nothing to try.\nWrite [1, 2, 5] or 1..5.")
        case Items(items):
            return list(dict.fromkeys(value for item in items for value in _values(item)))
    return [node]
