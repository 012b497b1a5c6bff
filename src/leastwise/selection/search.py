"""Scores every formula at every strength, and again inside each outer split."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain

import numpy as np

from leastwise import limits
from leastwise.errors import OptionError
from leastwise.families.family import Family
from leastwise.fitting.prepare import PreparedData
from leastwise.formula.terms import Formula, is_absorbed
from leastwise.numeric import Matrix, Vector
from leastwise.selection.plan import Plan, Split
from leastwise.selection.scoring.fold_rows import REPORTED
from leastwise.selection.scoring.leave_one_out import everything, leave_one_out
from leastwise.selection.scoring.scorer import Scorer
from leastwise.selection.scoring.scores import CandidateScore, FoldLosses, failed_trials, trials
from leastwise.selection.scoring.union import UnionDesign
from leastwise.selection.strengths import strengths_to_try
from leastwise.settings import Settings, Strength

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


@dataclass(frozen=True, slots=True, eq=False)
class RowLosses:
    """Each row's loss as `select` counts it, from its linear predictors and its Y."""

    family: Family
    output_weights: Vector  # of squared errors

    def __call__(self, eta: Matrix, y: Matrix) -> Vector:
        if self.family.is_least_squares:
            return np.asarray(np.square(eta - y) @ self.output_weights)
        return self.family.loss_factor * self.family.losses(eta, y)


class Search:
    """The candidates, and their scores: on the splits, and again within each outer split."""

    def __init__(
        self, cv: CrossValidation, given: Sequence[Formula], unridged: Sequence[Formula] = ()
    ) -> None:
        """The `unridged` formulas compete too, with no ridge beside their own penalties."""
        plan, self._unridged = cv.plan, unridged
        self.cv, self.has_choice = cv, _has_choice(given, cv.data.settings)
        # The first is the search itself. Each other repeats it on one outer split's training side.
        self._split_sets = [plan.splits, *(_inner_splits(plan) if self.has_choice else [])]
        splits = [*self._all_splits(), *plan.outer, everything(plan)]

        self._formulas = list(dict.fromkeys([*given, *unridged]))
        constant = Formula(given[0].outputs, (), True, given[0].offsets)
        self.union = cv.union([*self._formulas, constant])
        self.scorer = cv.scorer(self.union, splits, REPORTED)
        self.row_losses = RowLosses(cv.family, self.union.output_weights[0])
        self.strengths = strengths_to_try(
            cv.data, cv.family, self.union, self.scorer, self._formulas, everything(plan)
        )
        self._check_size()
        if not self._can_afford_nesting():
            del self._split_sets[1:]
        self._on_all_splits = self._scorer_of_all_splits()
        # A mean loss that is only rounding.
        self.floor = _ROUNDING * self._training_loss(constant)

    def cross_validate(self) -> list[CandidateScore]:
        """The score of each candidate."""
        return self._scores(0)

    def cross_validate_within(self, outer: int) -> list[CandidateScore]:
        """The same on the training side of that outer split; nothing if it is not repeated."""
        return self._scores(1 + outer) if len(self._split_sets) > 1 else []

    def _scores(self, index: int) -> list[CandidateScore]:
        formulas, strengths = self._formulas, self.strengths
        usable = [formula for formula in formulas if self.union.size(formula)]
        if index == 0 and self.cv.plan.closed_form and usable:
            found = leave_one_out(self.cv.plan, self.union, self.scorer, usable, strengths)
        else:
            found = {f: trials(f, self._strengths_for(f), self._losses(f, index)) for f in usable}
        return [score for f in formulas for score in found.get(f) or failed_trials(f, strengths)]

    def _strengths_for(self, formula: Formula) -> Sequence[Strength]:
        if formula not in self._unridged:
            return self.strengths
        return list(dict.fromkeys(strength._replace(ridge=0.0) for strength in self.strengths))

    def _losses(self, formula: Formula, index: int) -> FoldLosses:
        splits = self._split_sets[index]
        if self._on_all_splits is None:
            return self.scorer.losses(formula, self._strengths_for(formula), splits)
        start = sum(map(len, self._split_sets[:index]))
        return self._on_all_splits(formula).of_splits(slice(start, start + len(splits)))

    def _all_splits(self) -> list[Split]:
        return list(chain.from_iterable(self._split_sets))

    def _scorer_of_all_splits(self) -> Callable[[Formula], FoldLosses] | None:
        """For small models, where the overhead of a call is most of its cost."""
        splits = self._all_splits()
        if (
            self.cv.family.is_least_squares
            and len(splits) * self.union.design.width**2 < _SMALL
            and not (self.cv.plan.closed_form or self.union.wide)
            and not self._unridged
        ):
            return cache(partial(self.scorer.losses, strengths=self.strengths, splits=splits))
        return None

    def _training_loss(self, formula: Formula) -> float:
        unpenalised = [Strength()]
        losses = self.scorer.losses(formula, unpenalised, self.cv.plan.splits)
        return trials(formula, unpenalised, losses)[0].train

    def _check_size(self) -> None:
        limits.CANDIDATES.check(len(self._formulas) * len(self.strengths), "The search")
        if self.union.wide and self.cv.plan.closed_form:
            raise OptionError(
                "--folds loo needs a direct solve, and the model is too wide for a cheap one.\n"
                "Use --folds 10, or for up to 10,000 columns --solver direct."
            )

    def _can_afford_nesting(self) -> bool:
        effort = sum(self.union.problem(formula).pass_cost for formula in self.union.wide)
        absorbing = [f for f in self._formulas if any(map(is_absorbed, f.terms))]
        return (
            effort * len(self.strengths) <= _MOST_NESTED_EFFORT
            and len(absorbing) * len(self.strengths) <= _MOST_NESTED_ABSORBING
        )


def _has_choice(given: Sequence[Formula], settings: Settings) -> bool:
    is_fixed = all(type(s) is float for s in (settings.ridge.strength, settings.lasso))
    return len(given) > 1 or not is_fixed


def _inner_splits(plan: Plan) -> list[Sequence[Split]]:
    """Those within each outer split, if every one has some."""
    inner: list[Sequence[Split]] = [plan.inner(outer) for outer in plan.outer]
    return inner if all(inner) else []
