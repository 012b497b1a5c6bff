"""Scores every formula at every strength, and again inside each outer split."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from leastwise import limits
from leastwise.errors import OptionError
from leastwise.families.family import Family
from leastwise.fitting.prepare import PreparedData
from leastwise.formula.candidates import is_auto
from leastwise.formula.syntax import Node
from leastwise.formula.terms import Formula, is_absorbed
from leastwise.selection.greedy import Greedy
from leastwise.selection.menu import menu
from leastwise.selection.plan import Plan, Split
from leastwise.selection.scoring.fold_rows import REPORTED
from leastwise.selection.scoring.leave_one_out import everything, leave_one_out
from leastwise.selection.scoring.scorer import Scorer
from leastwise.selection.scoring.scores import CandidateScore, FoldLosses, failed_trials, trials
from leastwise.selection.scoring.union import UnionDesign
from leastwise.selection.strengths import strengths_to_try
from leastwise.settings import Settings, Strength
from leastwise.solvers.effort import pass_cost

# The cost of one pass for each wide candidate, past which the search is not repeated in each fold.
_MOST_NESTED_EFFORT = 1e9
# Candidates with absorbed effects take passes of their own in every split.
_MOST_NESTED_ABSORBING = 8
_SMALL = 2_000_000  # cells in the factors of all the splits
_ROUNDING = 1e-20  # as a share of the loss without inputs


@dataclass(frozen=True, slots=True, eq=False)
class CrossValidation:
    """The training rows, and how they are split."""

    data: PreparedData
    plan: Plan
    # With its own parameters held fixed, or the losses of two fits could not be compared.
    family: Family

    def union(self, formulas: Sequence[Formula]) -> UnionDesign:
        """One design for all these formulas."""
        return UnionDesign(self.data, formulas)

    def scorer(
        self,
        union: UnionDesign,
        splits: Sequence[Split],
        digits: int,
        settings: Settings | None = None,
        earlier: Scorer | None = None,
    ) -> Scorer:
        """One that can score the union's formulas on any of these splits."""
        settings = settings or self.data.settings
        return Scorer(self.plan, union, splits, digits, self.family, settings, earlier)


class Search:
    """Candidates in rounds: round 0 is the search itself, and each other its repeat on the
    training side of an outer split.
    """

    def __init__(self, cv: CrossValidation, given: Sequence[Formula]) -> None:
        plan, settings = cv.plan, cv.data.settings
        self.cv = cv
        self.has_choice = len(given) > 1 or any(map(is_auto, given[0].factors))
        self.has_choice |= not all(
            type(s) is float for s in (settings.ridge.strength, settings.lasso)
        )
        inner = [plan.inner(outer) for outer in plan.outer] if self.has_choice else []
        self._rounds = [plan.splits, *(inner if all(inner) else [])]
        splits = [*(s for splits in self._rounds for s in splits), *plan.outer, everything(plan)]

        proposers = [_proposer(cv, formula, splits) for formula in given]
        self._entrants = [
            list(dict.fromkeys(f for propose in proposers for f in propose(splits)))
            for splits in self._rounds
        ]
        self._constant = Formula(given[0].outputs, (), True, given[0].offsets)
        self.union = cv.union(
            [*(f for formulas in self._entrants for f in formulas), self._constant]
        )
        self.scorer = cv.scorer(self.union, splits, REPORTED)
        self.strengths = strengths_to_try(
            cv.data, cv.family, self.union, self.scorer, self._entrants[0], everything(plan)
        )
        limits.CANDIDATES.check(len(self._entrants[0]) * len(self.strengths), "The search")
        if not self._can_afford_nesting():
            self._rounds, self._entrants = self._rounds[:1], self._entrants[:1]
        if self.union.wide and plan.closed_form:
            raise OptionError(
                "--folds loo needs a direct solve, and the model is too wide for a cheap one.\n"
                "Use --folds 10, or for up to 10,000 columns --solver direct."
            )

        every = [split for splits in self._rounds for split in splits]
        self._on_every = cache(lambda formula: self.scorer.losses(formula, self.strengths, every))
        # For small models the overhead of a call is most of its cost, so one serves all the rounds.
        self._at_once = (
            cv.family.is_least_squares
            and len(every) * self.union.design.width**2 < _SMALL
            and not (plan.closed_form or self.union.wide)
            and all(formulas == self._entrants[0] for formulas in self._entrants)
        )
        nothing = [Strength()]
        (null,) = trials(
            self._constant, nothing, self.scorer.losses(self._constant, nothing, plan.splits)
        )
        # A mean loss that is only rounding.
        self.floor = _ROUNDING * null.train

    def _can_afford_nesting(self) -> bool:
        effort = sum(pass_cost(self.union.problem(formula)) for formula in self.union.wide)
        absorbing = [f for f in self._entrants[0] if any(map(is_absorbed, f.terms))]
        return (
            effort * len(self.strengths) <= _MOST_NESTED_EFFORT
            and len(absorbing) * len(self.strengths) <= _MOST_NESTED_ABSORBING
        )

    @property
    def n_rounds(self) -> int:
        """1 if the search is not repeated within the outer splits."""
        return len(self._rounds)

    def cross_validate(self, number: int = 0) -> list[CandidateScore]:
        """The score of each candidate of a round."""
        formulas, strengths = self._entrants[number], self.strengths
        usable = [formula for formula in formulas if self.union.size(formula)]
        if number == 0 and self.cv.plan.closed_form and usable:
            found = leave_one_out(self.cv.plan, self.union, self.scorer, usable, strengths)
        else:
            found = {f: trials(f, strengths, self._losses(f, number)) for f in usable}
        return [score for f in formulas for score in found.get(f) or failed_trials(f, strengths)]

    def _losses(self, formula: Formula, number: int) -> FoldLosses:
        splits = self._rounds[number]
        if not self._at_once:
            return self.scorer.losses(formula, self.strengths, splits)
        start = sum(map(len, self._rounds[:number]))
        return self._on_every(formula).of_splits(slice(start, start + len(splits)))


def _proposer(
    cv: CrossValidation, formula: Formula, splits: Sequence[Split]
) -> Callable[[Sequence[Split]], list[Formula]]:
    """Gives the formulas to score on some splits, having looked at no other rows' responses."""
    autos = [factor for factor in formula.factors if is_auto(factor)]
    menus: Mapping[Node, list[Node | None]] = {a: menu(a, cv.data, len(autos)) for a in autos}
    if len(autos) > 1:
        return Greedy(cv.data, cv.plan, formula, menus, splits).propose
    every = [formula.substitute({auto: option}) for auto in autos for option in menus[auto]]
    return lambda _: every or [formula]
