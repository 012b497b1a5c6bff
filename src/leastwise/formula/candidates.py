"""The formulas that one with ranges and lists stands for."""

import math
from collections.abc import Iterator
from itertools import product

from leastwise import limits
from leastwise.errors import FormulaError
from leastwise.formula.lags import has_range
from leastwise.formula.syntax import Call, Items, Node, Number, Span, is_call, unparse
from leastwise.formula.terms import Formula, read_formula

# A list given to these is one setting, not several to try.
_LIST_SETTINGS = frozenset({"centers", "knots", "range"})


def is_auto(factor: Node) -> bool:
    return is_call(factor, "auto")


def candidates(formula: Formula) -> list[Formula]:
    """Every combination of the choices, the last varying fastest. `auto` terms stay as they are."""
    choices = {f: _choices(f) for f in formula.factors if isinstance(f, Call)}
    limits.CANDIDATES.check(math.prod(map(len, choices.values())), f'"{formula}"')
    found = [
        formula.substitute(dict(zip(choices, chosen, strict=True)))
        for chosen in product(*choices.values())
    ]
    if any(map(has_range, choices)):  # lags(x, 3) is three terms
        return list(dict.fromkeys(read_formula(str(each), str, ()) for each in found))
    return found


def _slots(call: Call) -> list[list[Node]]:
    """The values on offer for each argument."""
    keywords = [[v] if _is_one(call, key) else _values(v) for key, v in call.keywords]
    return [*map(_values, call.args), *keywords]


def _is_one(call: Call, key: str) -> bool:
    return key in _LIST_SETTINGS or (call.function, key) == ("factor", "levels")


def _choices(call: Call) -> list[Call]:
    slots = _slots(call)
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


def edges(formula: Formula, winner: Formula) -> Iterator[str]:
    """The winner's factors that took the largest value on offer, or a smallest that is above 1."""
    for call in (factor for factor in formula.factors if isinstance(factor, Call)):
        for chosen in (choice for choice in _choices(call) if choice in winner.factors):
            pairs = zip(_slots(call), (*chosen.args, *dict(chosen.keywords).values()), strict=True)
            if any(_is_at_edge(taken, offered) for offered, taken in pairs):
                yield unparse(chosen)


def _is_at_edge(taken: Node, offered: list[Node]) -> bool:
    values = [node.value for node in offered if isinstance(node, Number)]
    if len(values) < 2 or not isinstance(taken, Number):
        return False
    return taken.value == max(values) or taken.value == min(values) not in (0, 1)
