"""The formulas that one with auto() terms may stand for."""

import math

import numpy as np

from leastwise.design.factors import Categorical, check_numeric, interpret
from leastwise.errors import FormulaError
from leastwise.fitting.prepare import OpenData, PreparedData
from leastwise.formula.candidates import is_auto
from leastwise.formula.syntax import Call, Name, Node, Number, children, unparse
from leastwise.formula.terms import Formula

# In order of need: where there are many columns, each gets only the first few.
_BASES = (
    ("poly", 2),
    ("spline", 5),
    ("spline", 12),
    ("spline", 3),
    ("spline", 24),
    ("poly", 3),
    ("spline", 8),
    ("spline", 48),
    ("poly", 5),
    ("rbf", 12),
    ("cosine", 12),
)
_MOST_COLUMNS, _MOST_OPERATIONS, _MOST_EACH = 1_000, 2e11, 52
_MOST_LEVELS, _MOST_SMOOTHS = 200, 40


def probe(auto: Node, data: OpenData) -> Node:
    """A factor that needs the same profile as any that `auto` could become."""
    if not isinstance(auto, Call) or len(auto.args) != 1 or auto.keywords:
        raise FormulaError(
            f"{unparse(auto)}: auto takes one column.\nWrite auto(a) + auto(b), or auto(.)."
        )
    (inner,) = auto.args
    if isinstance(inner, Name | Call) and isinstance(interpret(inner, data.types), Categorical):
        return inner
    check_numeric(inner, data.types)
    return sized("spline", inner, 3)


def auto_forms(formula: Formula, data: PreparedData) -> list[dict[Node, Node | None]]:
    """What the auto terms may be, from the simplest up: left out, straight, or all in one basis."""
    plain, distinct = _plain(formula, data)
    if not plain:
        return [{}]
    n_rows, settings, chosen = data.dataset.counts.used, data.settings, []
    room = min(_MOST_COLUMNS, math.sqrt(_MOST_OPERATIONS / n_rows)) / len(plain) - 1
    room = min(room, _MOST_EACH) if len(plain) > 1 else room
    for basis, size in _BASES:
        cost = 1 if basis == "poly" else size
        can_obey = basis == "spline" or not (settings.increasing or settings.decreasing)
        has_rows = size < max(distinct.values(), default=0) and size <= n_rows / 5
        if can_obey and has_rows and cost <= room:
            chosen.append((size, basis))
            room -= cost
    forms = [dict.fromkeys(plain), plain]
    for size, basis in sorted(chosen):
        curved = (auto for auto, count in distinct.items() if size < count)
        forms.append(plain | {auto: sized(basis, children(auto)[0], size) for auto in curved})
    return forms


def penalised_form(formula: Formula, data: PreparedData) -> list[Formula]:
    """For several auto terms, one formula in which REML gives each its own size, down to none."""
    plain, distinct = _plain(formula, data)
    curved = {auto for auto, count in distinct.items() if count > 2}
    crosses_curves = any(len(curved.intersection(term)) > 1 for term in formula.terms)
    if len(plain) < 2 or len(curved) > _MOST_SMOOTHS or crosses_curves:
        return []
    crossed = {factor for term in formula.terms if term[1:] for factor in term}
    levelled = (auto for auto in plain.keys() - distinct.keys() - crossed if plain[auto])
    shrunk = {auto: Call("shrunk", children(auto)) for auto in levelled}
    smooth = {auto: Call("smooth", children(auto)) for auto in curved}
    return [formula.substitute(plain | shrunk | smooth)] if shrunk or smooth else []


def _plain(formula: Formula, data: PreparedData) -> tuple[dict[Node, Node | None], dict[Node, int]]:
    """Each auto as a plain factor, or None if it is useless; and each number's distinct values."""
    plain: dict[Node, Node | None] = {}
    distinct, n_rows = {}, data.dataset.counts.used
    for auto in filter(is_auto, formula.factors):
        (inner,) = children(auto)
        if probe(auto, data) == inner:
            (levels,) = interpret(inner, data.types).needs.levels
            usable = 1 < len(data.profile.levels[levels]) <= min(_MOST_LEVELS, n_rows / 2)
        else:
            distinct[auto] = len(np.unique(data.profile.sampled(unparse(inner))[0]))
            usable = distinct[auto] > 1
        plain[auto] = straight(auto) if usable else None
    return plain, distinct


def straight(auto: Node) -> Node:
    """What `auto` holds, as a term by itself."""
    (inner,) = children(auto)
    return inner if isinstance(inner, Name | Call) else Call("I", (inner,))


def sized(basis: str, inner: Node, size: int) -> Call:
    return Call(basis, (inner, Number(float(size))))
