"""All the candidates of a search, the choice among them, and the error of that choice."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import msgspec

from leastwise.design.matrix import FEW_COLUMNS
from leastwise.design.rows import Rows
from leastwise.errors import FitError
from leastwise.formula.candidates import is_auto
from leastwise.formula.syntax import Call, children, column_names
from leastwise.formula.terms import Formula
from leastwise.penalties.monotone import EVERY_NUMBER
from leastwise.selection.automatic.candidates import AutomaticSearch
from leastwise.selection.automatic.inputs import Input, usable_inputs
from leastwise.selection.automatic.scope import Scope
from leastwise.selection.sample import draw_sample
from leastwise.selection.scoring.scores import CandidateScore, choose
from leastwise.selection.search import CrossValidation, Search
from leastwise.settings import Ridge, Settings

# What the winner of an auto() must gain over leaving its inputs out, in units of the deviance.
_ENTRY_PRICE = 2.5
# The automatic model tries every basis of auto() for this many inputs, and the plain model of all
# the inputs up to this many coefficients.
_FEW_INPUTS, _MOST_PLAIN = 3, 50
SEARCHED_ROWS, _SEARCHED_CELLS = 30_000, 2_000_000


@dataclass(frozen=True, slots=True, eq=False)
class Contest:
    """The formulas that were given or proposed, and the penalised models that auto() adds."""

    search: Search
    rule: str
    automatic: AutomaticSearch | None = None
    # Of a search with auto(): the formula with every auto() left out.
    empty: Formula | None = None
    left_out: Mapping[str, str] = field(default_factory=dict)  # columns, with the reason

    @classmethod
    def of(
        cls, cv: CrossValidation, given: Sequence[Formula], rule: str, is_automatic: bool
    ) -> "Contest":
        """With `is_automatic`, the user named no formula."""
        formula = given[0]
        autos = [factor for factor in formula.factors if is_auto(factor)]
        if len(given) > 1 or not (autos or is_automatic):
            return cls(Search(cv, given), rule)
        empty = formula.substitute(dict.fromkeys(autos))
        all_open = (
            set(formula.terms) == set(zip(autos)) and cv.data.settings.ridge.strength == "auto"
        )
        if not (all_open and takes_penalised_terms(cv, formula)):
            return cls(Search(cv, given), rule, None, empty)
        inputs, left_out = usable_inputs(cv.data, (children(auto)[0] for auto in autos))
        inputs = obeying_inputs(inputs, cv.data.settings)
        automatic, scope = None, Scope.of(cv, inputs)
        if scope is not None:
            settings, inputs = cv.data.settings, scope.inputs
            chooses_link = is_automatic and settings.family is None and settings.link is None
            try:
                rows = _searched_rows(cv)
                automatic = AutomaticSearch(cv, empty, scope, rows, chooses_link=chooses_link)
                inputs, left_out = automatic.inputs, left_out | automatic.repeats
                automatic.scores()
            except FitError:  # the other candidates will say what is wrong with the folds
                automatic = None
            left_out |= {
                n: "too many levels" for i in scope.crowded_out for n in column_names(i.node)
            }
        if not is_automatic:
            return cls(Search(cv, [formula, empty]), rule, automatic, empty)
        return cls(
            _cheap_search(cv, empty, inputs, automatic is None), rule, automatic, empty, left_out
        )

    def candidates(self) -> list[CandidateScore]:
        """The score of each."""
        return self.search.cross_validate() + (self.automatic.scores() if self.automatic else [])

    def choose(self, tried: Sequence[CandidateScore]) -> CandidateScore | None:
        """The winner. That of an auto() must gain clearly, and have no aliased columns."""
        floor = self.search.floor
        if self.empty is None:
            return choose(tried, self.rule, floor)
        best = choose([t for t in tried if not self._is_aliased(t)] or tried, self.rule, floor)
        empty = choose([t for t in tried if t.formula == self.empty], self.rule, floor)
        if best is None or empty is None or best.loss <= floor:
            return best
        cv = self.search.cv
        gain = cv.data.dataset.counts.used * (empty.loss - best.loss)
        gain *= 2 if cv.family.models_classes else 1 / best.loss
        return best if gain > _ENTRY_PRICE else empty

    def nested_loss(self, best: CandidateScore) -> float | None:
        """The mean loss on each outer split of what a search on its training side chose."""
        search, automatic = self.search, self.automatic
        if not search.has_choice:
            return best.loss
        total, weight = 0.0, 0.0
        for index, outer in enumerate(search.cv.plan.outer):
            tried = search.cross_validate_within(index)
            rivals = automatic.scores_within(outer) if automatic else []
            if automatic and not rivals:
                # No split lies within this one to tell them apart by.
                tried = automatic.scores()[-1:] if automatic.has(best) else tried
            chosen = self.choose([*tried, *rivals])
            if chosen is None:
                return None
            if automatic and automatic.has(chosen):
                loss, held = automatic.held_loss(chosen, outer)
            else:
                losses = search.scorer.losses(chosen.formula, [chosen.strength], [outer])
                loss, held = float(losses.held[0, 0]), float(losses.held_weight[0])
            total, weight = total + loss, weight + held
        return total / weight if weight and math.isfinite(total) else None

    def _is_aliased(self, score: CandidateScore) -> bool:
        if any(score.strength) or (self.automatic and self.automatic.has(score)):
            return False
        if score.formula in self.search.union.wide or score.formula.absorbed:
            return False
        return score.effective_df < self.search.union.size(score.formula) - 0.99


def obeying_inputs(inputs: list[Input], settings: Settings) -> list[Input]:
    """Without the months and weekdays of a date along which the prediction must rise or fall."""
    named = {*settings.increasing, *settings.decreasing}
    curved = {name for found in inputs if not found.levels for name in column_names(found.node)}
    held = curved if EVERY_NUMBER in named else curved & named
    return [i for i in inputs if not i.levels or held.isdisjoint(column_names(i.node))]


def takes_penalised_terms(cv: CrossValidation, formula: Formula) -> bool:
    """Whether a model of smooth and shrunk terms could stand in for this one."""
    data, settings = cv.data, cv.data.settings
    if not formula.intercept or formula.absorbed or settings.solver not in ("auto", "direct"):
        return False
    n_responses = len(formula.outputs) if data.classes is None or cv.family.models_classes else 2
    return n_responses == 1 and not (settings.lasso or settings.firth)


def _searched_rows(cv: CrossValidation) -> Rows:
    dataset = cv.data.dataset
    row_filter = dataset.reader.row_filter
    n_columns = len(row_filter.numeric) + len(row_filter.labelled)
    wanted = min(SEARCHED_ROWS, _SEARCHED_CELLS / n_columns)
    return draw_sample(cv.plan, row_filter, wanted / dataset.counts.used)


def _cheap_search(
    cv: CrossValidation, empty: Formula, inputs: Sequence[Input], alone: bool
) -> Search:
    """The automatic model's other candidates. Unless they are `alone`, only cheap ones."""
    family, n_rows = cv.family, cv.data.dataset.counts.used
    nodes = [found.plain(cv.data) for found in inputs]
    plain = empty.with_terms(zip(nodes))
    size = sum(found.size if found.levels else 1 for found in inputs)
    if alone or (family.is_least_squares and size <= _MOST_PLAIN):
        given = [empty, plain] if inputs else [empty]
        if 0 < len(inputs) <= _FEW_INPUTS and size <= FEW_COLUMNS:
            given[1] = empty.with_terms((Call("auto", (node,)),) for node in nodes)
        return Search(cv, given)
    n_predictors = family.n_predictors(len(cv.data.design(empty).output_names))
    if (
        not family.is_least_squares
        and size * n_predictors <= _MOST_PLAIN
        and n_rows <= SEARCHED_ROWS
    ):
        return Search(_with_ridge(cv, 1.0), [empty, plain])
    return Search(_with_ridge(cv, 0.0), [empty, empty])


def _with_ridge(cv: CrossValidation, strength: float) -> CrossValidation:
    settings: Settings = msgspec.structs.replace(cv.data.settings, ridge=Ridge(strength))
    return replace(cv, data=replace(cv.data, settings=settings))
