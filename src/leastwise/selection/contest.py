"""All the candidates of a search, the choice among them, and the error of that choice."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import combinations
from typing import NoReturn

import msgspec
import numpy as np

from leastwise.design.matrix import FEW_COLUMNS
from leastwise.errors import FitError
from leastwise.formula.candidates import is_auto
from leastwise.formula.syntax import Call, Name, Node, children, column_names
from leastwise.formula.terms import Formula
from leastwise.selection.automatic.inputs import Input, obeying_inputs, usable_inputs
from leastwise.selection.automatic.search import AutomaticSearch
from leastwise.selection.leaks import ranked_leaks
from leastwise.selection.menu import auto_forms
from leastwise.selection.scoring.scores import ADDITIVE, PAIRS, CandidateScore, choose
from leastwise.selection.search import Search
from leastwise.selection.splits import CrossValidation
from leastwise.settings import Ridge

# What the winner of an auto() must gain over leaving its inputs out, in units of the deviance.
_ENTRY_PRICE = 2.5
_CLEAR_GAIN = 1.5  # or, for a loss that has no deviance, in standard errors
# The automatic model tries every basis of auto() for this many inputs, and the plain model of all
# the inputs up to this many coefficients.
_FEW_INPUTS, _MOST_PLAIN = 3, 50
SEARCHED_ROWS, _SEARCHED_CELLS = 30_000, 2_000_000
_DETAIL_GAIN = 0.02  # the share of the loss, as it is reported, that detail must save


class Contest:
    """The formulas that were given or proposed, and the penalised models that auto() adds."""

    def __init__(self, cv: CrossValidation, given: Sequence[Formula]) -> None:
        """Raises if no candidate has a score, or an automatic model's input restates its target."""
        self.cv, self.given, formula = cv, given, given[0]
        self.automatic: AutomaticSearch | None = None
        self.left_out: dict[str, str] = {}  # columns, with the reason
        self.leaks: dict[str, float] = {}  # suspected columns, with their R²
        # Of a search with auto(): the formula with every auto() left out.
        self.empty: Formula | None = None
        autos = list(filter(is_auto, formula.factors))
        if len(given) == 1 and (autos or cv.options.is_automatic):
            self.empty = formula.substitute(dict.fromkeys(autos))
            self.search = self._open_search(formula, self.empty, autos)
        else:
            self.search = Search(cv, given)
        self._searches = [self.search, *filter(None, [self.automatic])]
        self.tried = [score for search in self._searches for score in search.scores()]
        self.best = self._choose(self.tried) or self._explain_failure()

    def search_of(self, score: CandidateScore) -> Search | AutomaticSearch:
        """The one that a candidate comes from."""
        return self.search if score.stage is None or self.automatic is None else self.automatic

    @cached_property
    def nested_loss(self) -> float | None:
        """The mean loss on each outer split of what a search on its training side chose."""
        return self._nested_loss(detail=True) if self.search.has_choice else self.best.loss

    @property
    def readable_loss(self) -> float | None:
        """The same without detail, if the automatic model has competed."""
        if self.best.has_detail:
            return self._nested_loss(detail=False)
        return None if self.automatic is None else self.nested_loss

    def _open_search(self, formula: Formula, empty: Formula, autos: Sequence[Node]) -> Search:
        """The search of formulas for one with auto terms. It sets up the automatic one too."""
        cv, settings, is_automatic = self.cv, self.cv.data.settings, self.cv.options.is_automatic
        is_bare = settings.ridge.strength == "auto" and not (formula.absorbed or settings.lasso)
        all_open = set(formula.terms) == set(zip(autos))
        takes_penalties = all_open and is_bare and cv.takes_penalised_terms(formula)
        if not (takes_penalties or is_automatic):
            return Search(cv, [formula])
        inputs, self.left_out = usable_inputs(cv.data, (children(auto)[0] for auto in autos))
        inputs = obeying_inputs(inputs, settings.increasing + settings.decreasing)
        row_filter = cv.data.dataset.reader.row_filter
        n_columns = len(row_filter.numeric) + len(row_filter.labelled)
        rows = cv.sample(min(SEARCHED_ROWS, _SEARCHED_CELLS / n_columns))
        if is_automatic:
            self.leaks = ranked_leaks(cv, inputs, rows)
        if not takes_penalties:
            return Search(cv, [formula])
        with suppress(FitError):  # the other candidates will say what is wrong with the folds
            automatic = AutomaticSearch(cv, empty, inputs, rows)
            inputs, self.left_out = automatic.inputs, self.left_out | automatic.left_out
            automatic.scores()
            self.automatic = automatic
        if is_automatic:
            return self._cheap_search(empty, inputs)
        # No formula has pairs. If none comes near those, none would win within an outer split.
        stages = {s.stage: s for s in self.automatic.scores()} if self.automatic else {}
        if ADDITIVE in stages and self._is_far_better(stages[PAIRS], stages[ADDITIVE]):
            search = Search(cv, [formula], smooths=False, nested=False)
            if self._is_far_better(stages[PAIRS], choose(search.scores(), "best", 0)):
                return search
        return Search(cv, [formula], smooths=False)

    def _is_far_better(self, score: CandidateScore, other: CandidateScore | None) -> bool:
        """Whether it wins in every split, by more than the rule of choice allows a simpler one."""
        if other is None or not len(score.by_split) == len(other.by_split) > 1:
            return False
        margin = score.error if self.cv.options.rule == "one-se" else 0
        return bool((score.by_split + margin < other.by_split).all())

    def _cheap_search(self, empty: Formula, inputs: Sequence[Input]) -> Search:
        """The automatic model's other candidates. Unless they are alone, only cheap ones."""
        cv, family, nodes = self.cv, self.cv.family, [each.plain(self.cv.data) for each in inputs]
        given = [empty, empty.with_terms(zip(nodes))]
        size = sum(found.size if found.levels else 1 for found in inputs)
        if self.automatic is None or (family.is_least_squares and size <= _MOST_PLAIN):
            if len(inputs) <= _FEW_INPUTS and size <= FEW_COLUMNS:
                # Without these, a useless input could leave only by the automatic model.
                fewer = (part for k in range(1, len(nodes)) for part in combinations(nodes, k))
                given += (empty.with_terms(zip(part)) for part in fewer)
                # A curve in the clock would bend away after the last date.
                clock = Name(cv.options.folds.time or "") if nodes[1:] else None
                formula = empty.with_terms(
                    (n if n == clock else Call("auto", (n,)),) for n in nodes
                )
                given += map(formula.substitute, auto_forms(formula, cv.data))
            return Search(cv, given)
        size *= family.n_predictors(len(self.automatic.metric.constant.output_names))
        is_cheap = size <= _MOST_PLAIN and cv.data.dataset.counts.used <= SEARCHED_ROWS
        # A ridge of about one row, or less. More would leave nothing of a response in large units.
        # Where a row's pull is bounded, even that would cancel a large effect in a few rows.
        has_ridge = is_cheap and family.is_likelihood
        ridge = Ridge(min(1.0, float(f"{cv.row_curvature:.0e}")) * has_ridge)
        settings = msgspec.structs.replace(cv.data.settings, ridge=ridge)
        cv = replace(cv, data=replace(cv.data, settings=settings))
        return Search(cv, given if is_cheap else [empty])

    def _choose(
        self, tried: Sequence[CandidateScore], detail: bool = True
    ) -> CandidateScore | None:
        """The winner. Detail must gain clearly over the best of the others."""
        best = self._readable_choice([score for score in tried if not score.has_detail])
        detailed = next((score for score in tried if score.has_detail and detail), None)
        if best is None or detailed is None or best.loss <= self.search.floor:
            return best
        allowed = best.loss * (1 - _DETAIL_GAIN) ** (1 + self.cv.family.is_least_squares)
        if gain := detailed.gain_over(best):
            allowed = min(allowed, best.loss - gain[1])
        if self.cv.options.rule == "one-se":
            allowed = min(allowed, best.loss - detailed.error)
        return detailed if detailed.loss <= allowed else best

    def _readable_choice(self, tried: Sequence[CandidateScore]) -> CandidateScore | None:
        """That of an auto() must gain clearly, and have no aliased columns."""
        cv, rule, floor = self.cv, self.cv.options.rule, self.search.floor
        if self.empty is None:
            return choose(tried, rule, floor)
        sound = [t for t in tried if t.stage is not None or not self.search.is_aliased(t)]
        if self.automatic and (able := _with_columns(sound, self.automatic.required)):
            (n_splits, *others) = {len(t.by_split) for t in able}
            if rule == "one-se" or others or not n_splits:
                return choose(able, rule, floor)
            # In logarithms, a fold with rows that nothing could foretell does not decide alone.
            return min(able, key=lambda t: np.log(np.maximum(t.by_split, floor)).mean())
        best = choose(sound or tried, rule, floor)
        empty = choose([t for t in tried if t.formula == self.empty], rule, floor)
        if best is None or empty is None or best.loss <= floor:
            return best
        # One far response swells a pinball loss, but not the difference between two of them.
        saved = None if cv.family.is_likelihood else best.gain_over(empty)
        if saved and saved[0] > _CLEAR_GAIN * saved[1]:
            return best
        gain = cv.data.dataset.counts.used * (empty.loss - best.loss)
        gain *= 2 if cv.family.models_classes else 1 / best.loss
        return best if gain > _ENTRY_PRICE else empty

    def _nested_loss(self, *, detail: bool) -> float | None:
        best, total, weight = self._choose(self.tried, detail), 0.0, 0.0
        for outer in self.cv.plan.outer:
            tried = [score for search in self._searches for score in search.scores(outer)]
            chosen = self._choose(tried, detail)
            if best and best.stage is not None and all(score.stage is None for score in tried):
                chosen = best  # no split lies within this one to tell them apart by
            if chosen is None:
                return None
            loss, held = self.search_of(chosen).held_loss(chosen, outer)
            total, weight = total + loss, weight + held
        return total / weight if weight and math.isfinite(total) else None

    def _explain_failure(self) -> NoReturn:
        # If all the rows cannot be fitted either, that error says more.
        self.search.refit(first := self.tried[0])
        remedy = "Add --ridge auto, use fewer terms or more folds, or merge rare classes."
        if first.formula.curve:
            remedy = "Use more folds, other starts or a simpler curve."
        raise FitError(
            f"no candidate could be validated: {self.search.why_failed(first)}.\n{remedy}"
        )


def _with_columns(tried: Sequence[CandidateScore], names: set[str]) -> list[CandidateScore]:
    """Those that use some columns, each at its least ridge: the folds cannot judge any more."""
    found: dict[tuple[Formula, int | None], CandidateScore] = {}
    for score in sorted(tried, key=lambda score: score.strength.ridge) if names else ():
        used = {name for factor in score.formula.factors for name in column_names(factor)}
        if names <= used and not score.failed:
            found.setdefault((score.formula, score.stage), score)
    return list(found.values())
