"""Richer models of splines and products, for a search that the automatic model cannot judge."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import msgspec
import numpy as np

from leastwise.design.profile import Profile
from leastwise.formula.syntax import Name, Node, column_names, quote, unparse
from leastwise.formula.terms import Formula
from leastwise.selection.account.diagnosis import Challenge
from leastwise.selection.assign import TIERS
from leastwise.selection.menu import sized
from leastwise.selection.scoring.fold_rows import ROUGH
from leastwise.selection.scoring.scores import CandidateScore, choose, trials
from leastwise.selection.search import Search
from leastwise.selection.strengths import information
from leastwise.settings import Ridge, Strength

# Enough to see a difference of a few percent between two models.
_CHALLENGE_ROWS, _ROWS_PER_COLUMN = 5_000, 50
_MOST_COEFFICIENTS, _MOST_CROSSED = 120, 10
# With more inputs than this, no rival has room for curves.
MOST_CURVED = 50


@dataclass(frozen=True, slots=True)
class _Rival:
    formula: Formula
    change: str  # as advice


def by_fixed_terms(
    search: Search, best: CandidateScore, inputs: Sequence[Node]
) -> Challenge | None:
    """The best of some richer models, each with a little ridge. Of a large table, on a sample."""
    cv = search.cv
    data, plan, n_rows = cv.data, cv.plan, cv.data.dataset.counts.used
    n_outputs = len(search.union.design.output_names)
    n_predictors = 1 if cv.family.is_least_squares else cv.family.n_predictors(n_outputs)
    room = max(
        _MOST_COEFFICIENTS // n_predictors, 4 * len(inputs) if len(inputs) <= MOST_CURVED else 0
    )
    # A category with more levels than that would fit in no rival, and its products are vast.
    levels = data.profile.levels
    inputs = [
        node
        for node in inputs
        if all(len(levels.get(quote(name), ())) <= 2 * room + 1 for name in column_names(node))
    ]
    entrants = _rivals(best.formula, inputs, data.profile, n_rows, room)
    if not entrants:
        return None
    sizes = cv.union([rival.formula for rival in entrants])
    own = search.union.size(best.formula)
    entrants = [r for r in entrants if own < sizes.size(r.formula) <= own + 2 * room]
    if not entrants:
        return None
    union = cv.union([best.formula, *(rival.formula for rival in entrants)])
    enough = max(_CHALLENGE_ROWS, _ROWS_PER_COLUMN * max(union.size(r.formula) for r in entrants))
    tiers = min(int(np.searchsorted(plan.assigner.tier_ends * n_rows, enough)) + 1, TIERS)
    share = float(plan.assigner.tier_ends[tiers - 1])
    outer = plan.splits if len(plan.outer) == 1 else plan.outer
    splits = [replace(split, tiers=tiers, held_tiers=tiers) for split in outer]
    settings, strength = data.settings, [Strength(*(value * share for value in best.strength))]
    scale = information(data, cv.family) * share
    if union.wide and best.strength.ridge:
        # Most of their columns need the winner's penalty, but a large one would flatten the curves.
        ridges = sorted({strength[0].ridge, min(strength[0].ridge, 1e-3 * scale)})
    else:
        settings = msgspec.structs.replace(settings, ridge=Ridge(), firth=False)
        cheap = cv.family.is_least_squares and not union.wide
        ridges = [scale * 10.0**k for k in ((-9, -7, -5, -4, -3, -2, -1) if cheap else (-5, -3))]
    settings, strengths = msgspec.structs.replace(settings, lasso=0.0), list(map(Strength, ridges))
    scorer = cv.scorer(union, splits, ROUGH, settings)
    tried = [
        t
        for r in entrants
        for t in trials(r.formula, strengths, scorer.losses(r.formula, strengths, splits))
    ]
    richer = choose(tried, "best", 0)
    if data.settings.at(Strength(0, best.strength.lasso)) != settings.at(Strength()):
        scorer = cv.scorer(cv.union([best.formula]), splits, ROUGH)
    (winner,) = trials(best.formula, strength, scorer.losses(best.formula, strength, splits))
    if richer is None or winner.failed:
        return None
    change = next(r.change for r in entrants if r.formula == richer.formula)
    crossed = any(
        len(term) > 1 for r in entrants for term in set(r.formula.terms) - set(best.formula.terms)
    )
    kinds = "curves and products" if crossed else "curves"
    return Challenge(f"Add {change}.", kinds, crossed or len(inputs) == 1, richer, winner)


def _rivals(
    winner: Formula, inputs: Sequence[Node], profile: Profile, n_rows: int, most_columns: int
) -> list[_Rival]:
    """The winner with curves added for the inputs, then with their products too."""
    numeric = [node for node in inputs if unparse(node) in profile.needs.sampled]
    distinct = {node: len(np.unique(profile.sampled(unparse(node))[0])) for node in numeric}
    inputs = [node for node in inputs if distinct.get(node, 2) > 1]
    room = min(most_columns, n_rows / 3)

    def curves(df: int) -> list[tuple[Node, ...]]:
        sizes = {node: min(df, distinct.get(node, 2) - 1) for node in inputs}
        return [(sized("spline", node, k) if k > 1 else node,) for node, k in sizes.items()]

    def added(terms: Sequence[tuple[Node, ...]], change: str) -> _Rival:
        ordered = sorted(dict.fromkeys([*winner.terms, *terms]), key=len)
        return _Rival(winner.with_terms(ordered), change)

    names = [name for node in numeric for name in column_names(node)]
    example = f"auto({unparse(Name(names[0])) if len(names) == 1 else '.'})"
    sizes = [df for df in (3, 6, 12, 30) if df * len(numeric) <= room][-2:] if numeric else []
    found = [added(curves(df), f"curves, as with {example}") for df in sizes]
    if not winner.intercept:
        found.append(added([], "an intercept"))
    if 1 < len(inputs) <= _MOST_CROSSED and math.comb(len(inputs), 2) <= room:
        terms = [*curves(1), *curves(min(sizes, default=1)), *combinations(inputs, 2)]
        crossed = " * ".join(map(unparse, inputs)) if len(inputs) == 2 else "(a + b + c)^2"
        found.append(added(terms, f"interactions, as with {crossed}"))
    return found
