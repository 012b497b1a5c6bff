"""The design that a fit on old and new rows together would have, and the old rows' factor in it.

New levels add columns, and products are centred at the new means, on which ridge's penalty
depends. Bases stay as they were laid out: the summary could not give any other.
"""

from collections import Counter, defaultdict
from dataclasses import replace
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np

from leastwise.design.categorical import Category
from leastwise.design.design import Column, Design
from leastwise.design.expansion import monomial_of, multiplied_out
from leastwise.design.factors import Expanded
from leastwise.design.profile import Profile, ProfileRequest
from leastwise.design.recover import saved_factors
from leastwise.design.resolve import Resolver
from leastwise.design.span import ColumnSpan
from leastwise.errors import FitError
from leastwise.formula.terms import read_formula
from leastwise.model.fitted import Fitted
from leastwise.numeric import Matrix
from leastwise.summary.dataset import Dataset


def grown_design(fitted: Fitted, weight: float, dataset: Dataset) -> tuple[Design, Profile]:
    """`weight` is that of the old rows, and `dataset` holds the new. The profile is of both."""
    old, formula = fitted.design, read_formula(fitted.formula, str, ())
    types = {name: found.type for name, found in fitted.inputs.items()}
    if old.fills or any(category.role != "plain" for category in old.categories):
        raise _beyond_summary()
    factors = saved_factors(old, formula, types)
    if sum(isinstance(f, Expanded) for f in factors.values()) != len(old.pieces) - len(
        old.categories
    ):
        raise _beyond_summary()
    needs = ProfileRequest.of_all([factor.needs for factor in factors.values()])
    dataset.expect_more_passes()
    size = min(262_144, 4_000_000 // (len(needs.spreads) + 1) + 32)
    added = dataset.reduce(partial(Profile.of, needs), size, "Profiling")
    profile = replace(_old_profile(fitted, weight, needs).merge(added), sample=added.sample)
    resolver = Resolver(factors, profile, types)
    return resolver.design(resolver.columns(formula), old.outputs, old.classes), profile


def carried(r: Matrix, old: Design, new: Design) -> Matrix:
    """The old rows' factor, in the new columns. The change is worked out in exact arithmetic."""
    if [p.__class__ for p in old.pieces] != [p.__class__ for p in new.pieces]:
        raise _beyond_summary()
    span = ColumnSpan(old.pieces)
    for index, column in enumerate(old.columns):
        span.add(monomial_of(old, column), index)
    same = _same_levels(old, new)
    known = [_in_raw_columns(span, old, column) for column in old.columns]
    change = np.zeros((len(old.columns), len(new.columns)))
    for index, column in enumerate(new.columns):
        parts = tuple((p, same[p].get(j, -1) if p in same else j) for p, j in column.parts)
        if any(j < 0 for _, j in parts):
            continue  # no old row has a new level
        rest = _in_raw_columns(span, new, Column(column.powers, parts))
        # Each old column is its own raw one, plus earlier ones.
        while last := [j for j, value in rest.items() if value]:
            j = max(last)
            change[j, index] = multiple = rest[j] / known[j][j]
            for row, value in known[j].items():
                rest[row] -= multiple * value
    return np.hstack([r[:, old.x] @ change, r[:, old.x.stop :]])


def _old_profile(fitted: Fitted, weight: float, needs: ProfileRequest) -> Profile:
    """As far as resolving needs it: a shifted variable keeps its mean, and its scale its reach."""
    by_shift = sorted(fitted.design.variables, key=lambda variable: abs(variable.shift))
    known = {variable.expression: (variable.shift, 1 / variable.scale) for variable in by_shift}
    mean, reach = np.array([known.get(e, (0, 0)) for e in needs.spreads], float).reshape(-1, 2).T
    levels = {}
    for piece in fitted.design.pieces:
        if isinstance(piece, Category):
            # Only the levels and the total of their counts are known.
            levels[piece.expression] = counts = Counter[Any](piece.values or piece.levels)
            counts[next(iter(counts))] += fitted.rows.used - len(counts)
    return Profile(needs, weight, mean, mean - reach, mean + reach, levels, None)


def _same_levels(old: Design, new: Design) -> dict[int, dict[int, int]]:
    """For each category, the old positions of its levels by their new ones."""
    same = {}
    for number, (before, after) in enumerate(zip(old.pieces, new.pieces, strict=True)):
        if isinstance(before, Category) and isinstance(after, Category):
            now = {level: j for j, level in enumerate(after.levels)}
            same[number] = {now[level]: j for j, level in enumerate(before.levels)}
    return same


def _in_raw_columns(span: ColumnSpan, design: Design, column: Column) -> dict[int, Fraction]:
    """A shifted and scaled column, as a sum of the old design's columns in the user's units."""
    total: dict[int, Fraction] = defaultdict(Fraction)
    for monomial, value in multiplied_out(design, column):
        if (found := span.express(monomial)) is None:
            raise _beyond_summary()
        for index, multiple in found.items():
            total[index] += multiple * value
    return total


def _beyond_summary() -> FitError:
    return FitError(
        "the model cannot be updated: with the new rows its formula gives columns that the saved "
        "summary does not determine.\nFit it again on all the rows."
    )
