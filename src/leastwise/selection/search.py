"""Scores every formula at every strength, and again inside each outer split."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, product

import msgspec
import numpy as np

from leastwise import limits
from leastwise.design.rows import Rows
from leastwise.errors import OptionError
from leastwise.fitting.fit import fit_prepared
from leastwise.fitting.problem import check_errors, problem_of
from leastwise.formula.candidates import is_auto
from leastwise.formula.syntax import column_names, is_call
from leastwise.formula.terms import Formula
from leastwise.model.fitted import Fitted
from leastwise.numeric import Matrix
from leastwise.selection.assign import TIERS
from leastwise.selection.menu import penalised_form
from leastwise.selection.plan import Bounds, Plan, Split
from leastwise.selection.scoring.fold_rows import REPORTED
from leastwise.selection.scoring.models import FoldModels
from leastwise.selection.scoring.scorer import Scorer
from leastwise.selection.scoring.scores import CandidateScore, FoldLosses, ending_at, trials
from leastwise.selection.scoring.union import UnionDesign, with_summary
from leastwise.selection.sizing import proposals
from leastwise.selection.splits import CrossValidation
from leastwise.settings import Strength
from leastwise.solvers.choose import choose_solver
from leastwise.solvers.core.solver import zeroing_strength
from leastwise.solvers.direct.ladder import is_small
from leastwise.summary.dataset import Dataset

# The cost of one pass for each wide candidate, past which the search is not repeated in each fold.
_MOST_NESTED_EFFORT = 1e9
# Candidates with absorbed effects take passes of their own in every split.
_MOST_NESTED_ABSORBING = 8
_SMALL = 2_000_000  # cells in the factors of all the splits
_ROUNDING = 1e-20  # as a share of the loss without inputs
# A held-out loss this many times the usual one may come from a row far beyond the others.
_UNUSUAL_LOSS = 1.5
FEW_CURVE_POINTS = 4  # of a learning curve whose fits are costly
# The lasso's path: how many strengths, and the last as a share of the first. Where the columns
# outnumber the rows it ends sooner, since by then the fit passes through them all.
_PATH_LENGTH, _PATH_END, _WIDE_PATH_END = 100, 1e-4, 1e-2


class Search:
    """The formulas that were given, or that their auto terms stand for, and their scores."""

    def __init__(
        self,
        cv: CrossValidation,
        given: Sequence[Formula],
        *,
        smooths: bool = True,
        nested: bool = True,
    ) -> None:
        """With `smooths`, several auto terms also compete as smooth and shrunk terms.

        If it is `nested`, it is repeated within each outer split.
        """
        self.cv, self._given, plan, settings = cv, given, cv.plan, cv.data.settings
        is_open = cv.options.is_automatic or any(map(is_auto, given[0].factors))
        is_fixed = all(type(each) is float for each in (settings.ridge.strength, settings.lasso))
        self.has_choice = len(given) > 1 or is_open or not is_fixed
        # The first is the search itself. Each other repeats it on one outer split's training side.
        inner = [plan.inner(outer) for outer in plan.outer if nested and self.has_choice]
        self._searches = [plan.splits, *(inner if all(inner) else [])]
        self._scores: dict[int, list[CandidateScore]] = {}
        able = filter(cv.takes_penalised_terms, given if smooths and not plan.closed_form else ())
        penalised = [f for formula in able for f in penalised_form(formula, cv.data)]
        proposed = zip(*(proposals(cv, formula, self._searches) for formula in given), strict=True)
        self._formulas = [list(dict.fromkeys(chain(*each, penalised))) for each in proposed]
        # A ridge that nobody asked for is not laid on these.
        self._unridged = {f for f in given if f.curve}
        self._unridged.update(penalised if settings.ridge.strength == "auto" else ())

        constant = Formula(given[0].outputs, (), True, given[0].offsets)
        every = list(dict.fromkeys(chain(*self._formulas, [constant])))
        self.union = UnionDesign(cv.data, every)
        splits = list(chain(*self._searches))
        self.scorer = Scorer(cv, self.union, every, [*splits, *plan.outer], REPORTED)
        self.metric = self.scorer.metric
        ridged = [formula for formula in self._formulas[0] if formula not in self._unridged]
        self.strengths = _strengths_to_try(self.scorer, self._formulas[0], ridged)
        self._check_size()
        if not self._can_afford_nesting():
            del self._searches[1:]
        # Where the overhead of a call is most of its cost, a formula is scored on all at once.
        n_cells = len(splits) * self.scorer.factors.design.width**2
        self._is_small = cv.family.is_least_squares and n_cells < _SMALL and not plan.closed_form
        self._on_all_splits: dict[Formula, FoldLosses] = {}
        # A mean loss that is only rounding.
        self.floor = _ROUNDING * self.scorer.score(constant, Strength(), plan.splits).train

    def scores(self, within: Split | None = None) -> list[CandidateScore]:
        """Of each candidate; or of those of the same search on an outer split's training side."""
        index = 0 if within is None else 1 + self.cv.plan.outer.index(within)
        if index >= len(self._searches) or index in self._scores:
            return self._scores.get(index, [])
        formulas, strengths = self._formulas[index], self.strengths
        usable = [formula for formula in formulas if self.union.size(formula)]
        if within is None and self.cv.plan.closed_form and usable:
            found = self.scorer.leave_one_out(usable, strengths)
        else:
            found = {f: trials(f, self._strengths_for(f), self._losses(f, index)) for f in usable}
        each = (found.get(f) or [CandidateScore(f, s) for s in strengths] for f in formulas)
        return self._scores.setdefault(index, list(chain(*each)))

    def held_loss(self, score: CandidateScore, outer: Split) -> tuple[float, float]:
        """A candidate's loss on the held-out side, as its model would predict; and the weight."""
        plan, strengths = self.cv.plan, self._strengths_for(score.formula)
        if (losses := self._on_all_splits.get(score.formula)) and outer in plan.splits:
            k, j = plan.splits.index(outer), strengths.index(score.strength)
        else:
            losses, k, j = self.scorer.losses(score.formula, [score.strength], [outer]), 0, 0
        loss, weight = float(losses.held[k, j]), float(losses.held_weight[k])
        if _UNUSUAL_LOSS * score.loss * weight < loss < math.inf and self._flat_inputs(score):
            bounds = self._bounds(score, plan.counted_rows(plan.sides(outer)[0]))
            fitted = self.scorer.models(score, [outer])
            flat = FoldModels([fitted.models[0].held_within(bounds)], fitted.cells)
            loss = float(flat.totals(plan, self.metric)[:, 0].sum())
        return loss, weight

    def held_out(self, score: CandidateScore, plan: Plan, rows: Rows) -> Matrix:
        """A sample's linear predictors, each from the split that holds the row out; else NaN."""
        scorer, names = self.scorer, self._flat_inputs(score) & rows.slots.keys()
        if plan is not self.cv.plan:
            scorer = Scorer(replace(self.cv, plan=plan), self.union, [score.formula], plan.splits)
        fitted, flat = scorer.models(score, plan.splits), []
        for model, split in zip(fitted.models, plan.splits, strict=True):
            train = plan.sides(split)[0][rows.cells]
            seen = {name: rows.column(name)[train] for name in names if train.any()}
            flat.append(model.held_within({name: (x.min(), x.max()) for name, x in seen.items()}))
        return FoldModels(flat, fitted.cells).eta(rows)

    def learning_curve(self, score: CandidateScore) -> list[tuple[int, float, float]]:
        """Rows, training loss and held-out loss, on growing shares of each training side."""
        cv, formula = self.cv, score.formula
        # Each of these fits has to search for its own start, so one split must do.
        is_costly = not cv.family.is_likelihood and (formula.curve or formula in self.union.wide)
        outer, tiers = cv.plan.outer[-1 if is_costly else 0 :], range(1, TIERS + 1)
        tiers = tiers[-FEW_CURVE_POINTS if is_costly else 0 :]
        steps = [[replace(split, tiers=count) for split in outer] for count in tiers]
        scorer = Scorer(cv, self.union, [formula], list(chain(*steps)), earlier=self.scorer)
        if not (formula in self.union.wide or cv.family.is_least_squares):
            scorer.near = next(self.scorer.coefficients(score, outer))
        least, points = 1 if any(score.strength) else self.union.size(formula), {}
        for splits in steps:
            rows = [scorer.factors.training_side(splits, k).n_rows for k in range(len(splits))]
            if min(rows) > least or splits == outer:
                points[round(sum(rows) / len(rows))] = scorer.score(formula, score.strength, splits)
        points = {n: point for n, point in points.items() if not point.failed}
        if is_costly and points:
            return ending_at(score, points)
        return [(n, point.train, point.loss) for n, point in points.items()]

    def refit(self, score: CandidateScore) -> Fitted:
        """A candidate on all the rows."""
        data, factors = self.cv.data, self.scorer.factors
        data = replace(data, settings=data.settings.at(score.strength))
        if score.formula.curve:
            from leastwise.fitting.curve import fit_curve

            return fit_curve(data, score.formula)
        rows = data.training_rows(data.design(score.formula))
        if not (is_small(rows.dataset, rows.design) or score.formula in self.union.wide):
            pile, _ = factors.summaries.sides(self.cv.plan.everything)
            rows = with_summary(rows, factors.design, pile)
        fitted = fit_prepared(replace(data, resolved=rows), score.formula)
        if not (bounds := self._bounds(score, data.dataset)):
            return fitted
        design = fitted.design.held_within(bounds)
        return msgspec.structs.replace(fitted, design=design, memory=None)

    def is_aliased(self, score: CandidateScore) -> bool:
        """Whether a candidate has no penalty, and columns that depend on each other."""
        if any(score.strength) or score.formula in self.union.wide or score.formula.absorbed:
            return False
        return score.effective_df < self.union.size(score.formula) - 0.99

    def why_failed(self, score: CandidateScore) -> str:
        """Why a candidate has no score, in words."""
        if refusal := self.union.refused.get(score.formula):
            return refusal.message.splitlines()[0].rstrip(".")
        if score.formula.curve:
            return "a training fold does not determine the curve, or it is undefined in some row"
        stuck = ", or the descent did not converge" * (score.formula in self.union.wide)
        if self.cv.family.models_classes:
            return f"in a training fold the classes are separated, or one is absent{stuck}"
        if not self.cv.family.is_least_squares:
            return f"a training fold has no finite fit{stuck}"
        return f"a training fold has too few rows to determine the coefficients{stuck}"

    def _strengths_for(self, formula: Formula) -> Sequence[Strength]:
        if formula not in self._unridged:
            return self.strengths
        return list(dict.fromkeys(strength._replace(ridge=0.0) for strength in self.strengths))

    def _losses(self, formula: Formula, index: int) -> FoldLosses:
        splits, strengths = self._searches[index], self._strengths_for(formula)
        if not self._is_small or formula in self.union.wide or formula.curve:
            return self.scorer.losses(formula, strengths, splits)
        if formula not in self._on_all_splits:
            every = list(chain(*self._searches))
            self._on_all_splits[formula] = self.scorer.losses(formula, strengths, every)
        start = sum(map(len, self._searches[:index]))
        return self._on_all_splits[formula].of_splits(slice(start, start + len(splits)))

    def _flat_inputs(self, score: CandidateScore) -> set[str]:
        """The inputs whose effect is flat beyond their range, if this candidate wins."""
        factors = score.formula.factors
        if not self.cv.options.is_automatic:
            # A polynomial that nobody asked for must not explode.
            asked = {factor for formula in self._given for factor in formula.factors}
            factors = tuple(f for f in factors if is_call(f, "poly") and f not in asked)
        # An exact fit is a law, which holds beyond the range too.
        if not factors or score.loss <= self.floor:
            return set()
        names = {name for factor in factors for name in column_names(factor)}
        # Folds forward in time have judged how the trend goes on.
        names -= {self.cv.plan.clock[0]} if self.cv.plan.clock else set()
        return names - self.union.design_of(score.formula).inputs_without_range()

    def _bounds(self, score: CandidateScore, dataset: Dataset) -> Bounds:
        """The ranges of its flat inputs in some rows."""
        names = self._flat_inputs(score)
        ranges = dataset.reader.row_filter.ranges(dataset.counts) if names else {}
        return {name: ends for name, ends in ranges.items() if name in names}

    def _check_size(self) -> None:
        limits.CANDIDATES.check(len(self._formulas[0]) * len(self.strengths), "The search")
        if self.union.wide and self.cv.plan.closed_form:
            raise OptionError(
                "--folds loo needs a direct solve, and the model is too wide for a cheap one.\n"
                "Use --folds 10, or for up to 10,000 columns --solver direct."
            )

    def _can_afford_nesting(self) -> bool:
        n_fits = {formula: len(self._strengths_for(formula)) for formula in self._formulas[0]}
        wide = self.union.wide.intersection(n_fits)
        effort = sum(n_fits[formula] * self.union.problem(formula).pass_cost for formula in wide)
        n_absorbing = sum(count for formula, count in n_fits.items() if formula.absorbed)
        return effort <= _MOST_NESTED_EFFORT and n_absorbing <= _MOST_NESTED_ABSORBING


def _strengths_to_try(
    scorer: Scorer, formulas: Sequence[Formula], ridged: Sequence[Formula]
) -> list[Strength]:
    """Every combination of those given, where "auto" is a range that suits the data.

    That of ridge suits the `ridged` formulas, which are those that take it.
    """
    ridge, lasso = scorer.cv.data.settings.ridge.strength, scorer.cv.data.settings.lasso
    if ridge == "auto":
        ridge = _ridges(scorer, is_wide=not scorer.union.wide.isdisjoint(ridged))
    usable = [formula for formula in formulas if scorer.union.size(formula)]
    if lasso and usable:
        _check_lasso(scorer, usable[0])
    if lasso == "auto":
        lasso = _lassos(scorer, usable)
    ridges, lassos = ((s,) if isinstance(s, float) else dict.fromkeys(s) for s in (ridge, lasso))
    return [Strength(*pair) for pair in product(ridges, lassos)]


def _check_lasso(scorer: Scorer, formula: Formula) -> None:
    """Refuses before the search what could not be refitted after it as it was validated."""
    data, union, settings = scorer.cv.data, scorer.union, scorer.cv.data.settings
    problem = problem_of(union.problem(formula).rows, data.family, settings)
    choose_solver(problem)
    check_errors(problem, settings)
    has_zero = isinstance(settings.lasso, tuple) and 0 in settings.lasso
    degrees = (sum(k for _, k in c.powers) + len(c.parts) for c in union.design.columns if c.powers)
    if settings.ridge.strength and has_zero and max(degrees, default=0) > 1:
        raise OptionError(
            "ridge centres the inputs of powers and products, but not with a lasso, so a lasso of "
            "0 cannot be searched beside others.\nGive a small one in place of 0."
        )


def _lassos(scorer: Scorer, formulas: Sequence[Formula]) -> tuple[float, ...]:
    """Down from the least that leaves no term in any formula, with three digits."""
    top, end = 0.0, _PATH_END
    for formula in formulas:
        problem = scorer.problem(formula, [scorer.cv.plan.everything], 0)
        top = max(top, zeroing_strength(problem, wide=formula in scorer.union.wide))
        if len(problem.design.columns) > problem.rows.n_rows:
            end = _WIDE_PATH_END
    if not top:
        return (1.0,)
    digit = 10.0 ** (math.floor(math.log10(top)) - 2)
    top = (math.floor(top / digit) + 1) * digit
    return tuple(float(f"{value:.3g}") for value in np.geomspace(top, top * end, _PATH_LENGTH))


def _ridges(scorer: Scorer, *, is_wide: bool) -> tuple[float, ...]:
    data, family, design = scorer.cv.data, scorer.cv.family, scorer.union.design
    curvature = data.profile.weight * scorer.cv.row_curvature  # along a standardised column
    if is_wide:
        # Fewer, since each costs a descent, and larger, since there is more noise to fit.
        middle = curvature * max(len(design.columns) / data.dataset.counts.used, 1)
        if not data.settings.ridge.standardize:
            middle *= 10 * data.dataset.row_entries(design) / len(design.columns)
        top = round(math.log10(middle * (1 if family.models_classes else 10)))
        return _half_decades(top - 4, top)
    top = math.ceil(math.log10(curvature))
    if not family.is_least_squares:
        # Fewer, since each costs passes.
        return tuple(float(f"1e{k}") for k in range(top - 6, top + 1))
    return (0.0, *_half_decades(top - 8, top))


def _half_decades(first: int, last: int) -> tuple[float, ...]:
    return tuple(float(f"{m}e{k}") for k in range(first, last + 1) for m in (1, 3))
