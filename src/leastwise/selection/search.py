"""Scores every candidate, chooses one, and repeats the whole search inside each outer fold."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from leastwise import limits
from leastwise.design.profile import Profile
from leastwise.errors import OptionError
from leastwise.fitting.prepare import Study
from leastwise.formula.candidates import is_auto
from leastwise.formula.syntax import Node
from leastwise.formula.terms import Formula
from leastwise.numeric import Vector
from leastwise.selection.greedy import Greedy
from leastwise.selection.leave_one_out import everything, leave_one_out
from leastwise.selection.likelihood import LikelihoodScorer
from leastwise.selection.menu import menu
from leastwise.selection.plan import Plan, Split
from leastwise.selection.scores import (
    CandidateScore,
    FoldLosses,
    Scorer,
    choose,
    failed_trials,
    trials,
)
from leastwise.selection.squares import REPORTED, SquaresScorer
from leastwise.selection.union import UnionDesign
from leastwise.selection.wide import WideScorer
from leastwise.settings import Settings
from leastwise.solvers.effort import pass_cost

# The cost of one pass for each wide candidate, past which the search is not repeated in each fold.
_MOST_NESTED_EFFORT = 1e9
_SMALL = 2_000_000  # cells in the factors of all the splits


@dataclass(frozen=True, slots=True, eq=False)
class CrossValidation:
    """The training rows, and how they are validated."""

    study: Study
    profile: Profile
    plan: Plan

    def union(self, formulas: Sequence[Formula]) -> UnionDesign:
        return UnionDesign(self.study, self.profile, formulas)

    def scorer(
        self,
        union: UnionDesign,
        splits: Sequence[Split],
        digits: int,
        settings: Settings | None = None,
    ) -> Scorer:
        """One that can score the pool's formulas on any of these splits."""
        settings, family = settings or self.study.settings, self.study.family(union.design)
        if union.wide:
            constant = Formula(tuple(self.study.outputs), (), True)
            narrow = self.scorer(self.union([*union.narrow, constant]), splits, digits, settings)
            return WideScorer(self.plan, union, family, settings.ridge, narrow)
        if family.quadratic:
            return SquaresScorer(self.plan, union, settings.ridge, splits, digits)
        return LikelihoodScorer(self.plan, union, family, settings, splits)

    def strengths(self, union: UnionDesign) -> Vector:
        given = self.study.settings.ridge.strength
        if given != "auto":
            return np.array(list(dict.fromkeys(np.atleast_1d(given).tolist())), float)
        if union.wide:
            return self._wide_strengths(union)
        # Standardised columns have squared norms equal to the rows' weight.
        top = math.ceil(math.log10(self.profile.weight))
        if self.study.classes is not None and self.study.settings.family != "gaussian":
            return np.array([float(f"1e{k}") for k in range(top - 6, top + 1)])
        return np.array([0, *(float(f"{m}e{k}") for k in range(top - 8, top + 1) for m in (1, 3))])

    def _wide_strengths(self, union: UnionDesign) -> Vector:
        """Fewer, since each costs a descent, and larger, since there is more noise to fit."""
        dataset, size = self.study.dataset, len(union.design.columns)
        middle = self.profile.weight * max(size / dataset.counts.used, 1)
        if not self.study.settings.ridge.standardize:
            middle *= 10 * dataset.row_entries(union.design) / size
        top = round(math.log10(middle)) + 1 - self.study.family(union.design).classifies
        return np.array([float(f"{m}e{k}") for k in range(top - 4, top + 1) for m in (1, 3)])


@dataclass(frozen=True, slots=True, eq=False)
class Searched:
    union: UnionDesign
    scorer: Scorer
    trials: list[CandidateScore]
    best: CandidateScore | None
    nested: float | None
    floor: float  # a mean loss that is only rounding


def search(cv: CrossValidation, given: Sequence[Formula], rule: str, one_by_one: bool) -> Searched:
    plan = cv.plan
    searching = len(given) > 1 or any(map(is_auto, given[0].factors))
    searching |= not isinstance(cv.study.settings.ridge.strength, float)
    nests = [(outer, plan.inner(outer)) for outer in plan.outer] if searching else []
    if not all(inner for _, inner in nests):
        nests = []
    rounds = [plan.splits, *(inner for _, inner in nests)]
    splits = [*(s for splits in rounds for s in splits), *plan.outer, everything(plan)]
    proposers = [_proposer(cv, formula, splits) for formula in given]
    entrants = [list(dict.fromkeys(f for propose in proposers for f in propose(r))) for r in rounds]
    constant = Formula(given[0].outputs, (), True)
    union = cv.union([*(f for formulas in entrants for f in formulas), constant])
    strengths = cv.strengths(union)
    limits.CANDIDATES.check(len(entrants[0]) * len(strengths), "The search")
    if union.wide and one_by_one and not cv.study.family(union.design).classifies:
        raise OptionError(
            "--folds loo needs a direct solve, and the model is too wide for that to be cheap.\n"
            "Use --folds 10, or for up to 10,000 columns --solver direct."
        )
    effort = sum(pass_cost(cv.study.dataset, union.design_of(f)) for f in union.wide)
    if effort * len(strengths) > _MOST_NESTED_EFFORT:
        nests, entrants = [], entrants[:1]
    scorer = cv.scorer(union, splits, REPORTED)

    every = [split for splits in rounds[: len(entrants)] for split in splits]
    # For small models the overhead of a call is most of its cost, so one serves all the rounds.
    at_once = isinstance(scorer, SquaresScorer) and len(every) * union.design.width**2 < _SMALL
    at_once &= not one_by_one and all(formulas == entrants[0] for formulas in entrants)
    on_every = cache(lambda formula: scorer.outcome(formula, strengths, every))

    def outcome_of(formula: Formula, number: int) -> FoldLosses:
        if not at_once:
            return scorer.outcome(formula, strengths, rounds[number])
        start = sum(map(len, rounds[:number]))
        return on_every(formula).of_splits(slice(start, start + len(rounds[number])))

    def score(number: int) -> list[CandidateScore]:
        """The entrants of a round: the search itself, then its repeat in each outer split."""
        return [
            trial
            for formula in entrants[number]
            for trial in (
                trials(formula, strengths, outcome_of(formula, number))
                if union.size(formula)
                else failed_trials(formula, strengths)
            )
        ]

    zero = np.zeros(1)
    floor = 1e-20 * trials(constant, zero, scorer.outcome(constant, zero, plan.splits))[0].train
    if one_by_one and isinstance(scorer, SquaresScorer):
        usable = [formula for formula in entrants[0] if union.size(formula)]
        found = leave_one_out(plan, union, scorer, usable, strengths) if usable else {}
        tried = [t for f in entrants[0] for t in found.get(f) or failed_trials(f, strengths)]
    else:
        tried = score(0)
    best = choose(tried, rule, floor)
    if best is None or not searching:
        return Searched(union, scorer, tried, best, None if best is None else best.loss, floor)
    total, weight = 0.0, 0.0
    for number, (outer, _) in enumerate(nests, 1):
        chosen = choose(score(number), rule, floor)
        if chosen is None:
            total = math.nan
            break
        outcome = scorer.outcome(chosen.formula, np.array([chosen.strength]), [outer])
        total, weight = total + float(outcome.held[0, 0]), weight + float(outcome.held_weight[0])
    return Searched(
        union, scorer, tried, best, total / weight if weight and total >= 0 else None, floor
    )


def _proposer(
    cv: CrossValidation, formula: Formula, splits: Sequence[Split]
) -> Callable[[Sequence[Split]], list[Formula]]:
    """Gives the formulas to score on some splits, having looked at no other rows' responses."""
    autos = [factor for factor in formula.factors if is_auto(factor)]
    menus: Mapping[Node, list[Node | None]] = {
        auto: menu(auto, cv.study, cv.profile, len(autos)) for auto in autos
    }
    if len(autos) > 1:
        return Greedy(cv.study, cv.profile, cv.plan, formula, menus, splits).propose
    every = [formula.substitute({auto: option}) for auto in autos for option in menus[auto]]
    return lambda _: every or [formula]
