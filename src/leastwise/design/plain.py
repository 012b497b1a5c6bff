"""Formulas whose terms are just numeric columns, resolved without a step for each.

The design is the one that `Resolver` would give.
"""

from itertools import repeat

import numpy as np

from leastwise.design.design import (
    INTERCEPT,
    Column,
    Design,
    Variable,
    need_no_quotes,
    plain_columns,
)
from leastwise.design.profile import Profile
from leastwise.formula.lags import with_bare_lags
from leastwise.formula.syntax import Name, quote
from leastwise.formula.terms import Formula


def bare_names(formula: Formula) -> tuple[str, ...]:
    """The name of each term, if all are names; else nothing."""
    names = tuple([t[0].name for t in formula.terms if len(t) == 1 and type(t[0]) is Name])
    is_bare = len(names) == len(formula.terms) and not (formula.offsets or formula.instruments)
    return names if is_bare else ()


def quoted(names: tuple[str, ...]) -> tuple[str, ...]:
    return names if need_no_quotes(names) else tuple(map(quote, names))


def formula_text(formula: Formula) -> str:
    """As it is saved and shown."""
    names = bare_names(formula)
    if not names:
        return with_bare_lags(str(formula))
    start = str(Formula(formula.outputs, formula.terms[:1], formula.intercept))
    return with_bare_lags(" + ".join([start, *quoted(names[1:])]))


def plain_design(names: tuple[str, ...], intercept: bool, profile: Profile) -> Design | None:
    """Without its outputs. None if the profile is for others, or some need scaling or filling."""
    size, expressions = len(names), quoted(names)
    if profile.needs.spreads[:size] != expressions or any(f.gaps for f in profile.fills.values()):
        return None
    low, high = profile.low[:size], profile.high[:size]
    shifts = np.minimum(np.maximum(profile.mean[:size], low), high) if intercept else np.zeros(size)
    with np.errstate(over="ignore"):
        reach = np.maximum(high - shifts, shifts - low)
    reach = np.where(reach > 0, reach, np.abs(shifts))
    if not ((reach < 1e30) & ((reach > 1e-30) | (reach == 0))).all():
        return None
    return Design(
        tuple(map(Variable, expressions, shifts.tolist(), repeat(1.0))),
        (),
        (Column(),) * intercept + plain_columns(size),
        (INTERCEPT,) * intercept + names,
        fills=dict(profile.fills),
    )
