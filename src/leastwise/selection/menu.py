"""What auto(x) may stand for."""

import math

import numpy as np

from leastwise.design.factors import Categorical, check_numeric, interpret
from leastwise.errors import FormulaError
from leastwise.fitting.prepare import OpenData, PreparedData
from leastwise.formula.syntax import Call, Name, Node, Number, children, unparse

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
_MOST_LEVELS = 200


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


def menu(auto: Node, data: PreparedData, n_autos: int) -> list[Node | None]:
    """From the simplest up. None leaves the column out."""
    assert isinstance(auto, Call)
    inner, n_rows = auto.args[0], data.dataset.counts.used
    if probe(auto, data) == inner:
        (levels,) = interpret(inner, data.types).needs.levels
        usable = 1 < len(data.profile.levels[levels]) <= min(_MOST_LEVELS, n_rows / 2)
        return [None, inner] if usable else [None]
    distinct = len(np.unique(data.profile.sampled(unparse(inner))[0]))
    if distinct == 1:
        return [None]
    room = min(_MOST_COLUMNS, math.sqrt(_MOST_OPERATIONS / n_rows)) / n_autos - 1
    room = min(room, _MOST_EACH) if n_autos > 1 else room
    chosen = []
    for basis, size in _BASES:
        cost = 1 if basis == "poly" else size
        can_obey = basis == "spline" or not (data.settings.increasing or data.settings.decreasing)
        if can_obey and size < distinct and size <= n_rows / 5 and cost <= room:
            chosen.append((size, basis))
            room -= cost
    return [None, straight(auto), *(sized(basis, inner, size) for size, basis in sorted(chosen))]


def straight(auto: Node) -> Node:
    """What `auto` holds, as a term by itself."""
    (inner,) = children(auto)
    return inner if isinstance(inner, Name | Call) else Call("I", (inner,))


def sized(basis: str, inner: Node, size: int) -> Call:
    return Call(basis, (inner, Number(float(size))))
