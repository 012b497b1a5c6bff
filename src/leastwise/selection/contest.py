"""All the candidates of a search, the choice among them, and the error of that choice."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import msgspec

from leastwise.design.encode import Encoder
from leastwise.design.matrix import FEW_COLUMNS
from leastwise.design.rows import Rows
from leastwise.errors import FitError
from leastwise.formula.candidates import is_auto
from leastwise.formula.syntax import Call, children, column_names, is_call
from leastwise.formula.terms import Formula
from leastwise.numeric import Matrix
from leastwise.penalties.monotone import EVERY_NUMBER
from leastwise.selection.automatic.candidates import AutomaticSearch, has_detail
from leastwise.selection.automatic.inputs import Input, usable_inputs
from leastwise.selection.automatic.leaks import suspected_leaks
from leastwise.selection.automatic.scope import Scope
from leastwise.selection.menu import menu, penalised_form
from leastwise.selection.plan import Split
from leastwise.selection.sample import draw_sample
from leastwise.selection.scoring.scores import CandidateScore, choose
from leastwise.selection.search import CrossValidation, RowLosses, Search
from leastwise.selection.splits import Validation
from leastwise.selection.times import clocks
from leastwise.settings import Ridge, Settings
from leastwise.summary.dataset import chunk_rows
from leastwise.summary.sums import Sums

# What the winner of an auto() must gain over leaving its inputs out, in units of the deviance.
_ENTRY_PRICE = 2.5
# The automatic model tries every basis of auto() for this many inputs, and the plain model of all
# the inputs up to this many coefficients.
_FEW_INPUTS, _MOST_PLAIN = 3, 50
SEARCHED_ROWS, _SEARCHED_CELLS = 30_000, 2_000_000
_DETAIL_GAIN = 0.02  # the share of the loss, as it is reported, that detail must save
# A held-out loss this many times the usual one may come from a row far beyond the others.
_UNUSUAL_LOSS = 1.5


@dataclass(frozen=True, slots=True, eq=False)
class Contest:
    """The formulas that were given or proposed, and the penalised models that auto() adds."""

    search: Search
    rule: str
    automatic: AutomaticSearch | None = None
    # Of a search with auto(): the formula with every auto() left out.
    empty: Formula | None = None
    left_out: Mapping[str, str] = field(default_factory=dict)  # columns, with the reason
    is_automatic: bool = False  # whether the user named no formula
    leaks: Mapping[str, float] = field(default_factory=dict)  # suspected columns, with their R²

    @classmethod
    def of(
        cls, cv: CrossValidation, given: Sequence[Formula], asked: Validation, is_automatic: bool
    ) -> "Contest":
        """Raises if an input of the automatic model restates its target."""
        formula, rule = given[0], asked.rule
        autos = [factor for factor in formula.factors if is_auto(factor)]
        if len(given) > 1 or not (autos or is_automatic):
            return cls(_menu_search(cv, given), rule)
        empty = formula.substitute(dict.fromkeys(autos))
        all_open = (
            set(formula.terms) == set(zip(autos)) and cv.data.settings.ridge.strength == "auto"
        )
        is_bare = not (formula.absorbed or cv.data.settings.lasso)
        takes_penalties = all_open and is_bare and takes_penalised_terms(cv, formula)
        if not (takes_penalties or is_automatic):
            return cls(_menu_search(cv, given), rule, None, empty)
        inputs, left_out = usable_inputs(cv.data, (children(auto)[0] for auto in autos))
        inputs, rows, leaks = obeying_inputs(inputs, cv.data.settings), _searched_rows(cv), {}
        if is_automatic:
            times = [*clocks(formula.inputs(), cv.data.types), *filter(None, [asked.folds.time])]
            leaks = suspected_leaks(cv.data, inputs, rows, times)
        if not takes_penalties:
            return cls(_menu_search(cv, [formula, empty]), rule, None, empty, left_out, True, leaks)
        automatic, scope = None, Scope.of(cv, inputs)
        if scope is not None:
            settings, inputs = cv.data.settings, scope.inputs
            chooses_link = is_automatic and settings.family is None and settings.link is None
            scope = replace(scope, detail=asked.detail)
            try:
                automatic = AutomaticSearch(cv, empty, scope, rows, chooses_link=chooses_link)
                inputs, left_out = automatic.inputs, left_out | automatic.left_out
                automatic.scores()
            except FitError:  # the other candidates will say what is wrong with the folds
                automatic = None
            left_out |= {
                n: "too many levels" for i in scope.crowded_out for n in column_names(i.node)
            }
        if not is_automatic:
            return cls(Search(cv, menu(formula, cv.data)), rule, automatic, empty)
        search = _cheap_search(cv, empty, inputs, automatic is None)
        return cls(search, rule, automatic, empty, left_out, True, leaks)

    def candidates(self) -> list[CandidateScore]:
        """The score of each."""
        return self.search.cross_validate() + (self.automatic.scores() if self.automatic else [])

    def choose(self, tried: Sequence[CandidateScore]) -> CandidateScore | None:
        """The winner. Detail must gain clearly over the best of the others."""
        best = self._readable_choice([score for score in tried if not has_detail(score)])
        detailed = next(filter(has_detail, tried), None)
        if best is None or detailed is None or best.loss <= self.search.floor:
            return best
        allowed = best.loss * (1 - _DETAIL_GAIN) ** (1 + self.search.cv.family.is_least_squares)
        if len(best.by_split) == len(detailed.by_split) > 1:
            saved = best.by_split - detailed.by_split
            allowed = min(allowed, best.loss - float(saved.std(ddof=1)) / math.sqrt(len(saved)))
        if self.rule == "one-se":
            allowed = min(allowed, best.loss - detailed.error)
        return detailed if detailed.loss <= allowed else best

    def bounded_columns(self, score: CandidateScore) -> set[str]:
        """The inputs whose effect is flat beyond their range, if this formula wins."""
        # An exact fit is a law, which holds beyond the range too.
        if self.empty is None or score.loss <= self.search.floor:
            return set()
        factors = score.formula.factors
        if not self.is_automatic:
            # A polynomial that nobody asked for must not explode.
            asked = self.empty.factors
            factors = tuple(f for f in factors if is_call(f, "poly") and f not in asked)
        design = self.search.union.design_of(score.formula)
        names = {name for factor in factors for name in column_names(factor)}
        # Folds forward in time have judged how the trend goes on.
        clock = self.search.cv.plan.clock
        return names - design.inputs_without_range() - {clock and clock[0]}

    def _readable_choice(self, tried: Sequence[CandidateScore]) -> CandidateScore | None:
        """That of an auto() must gain clearly, and have no aliased columns."""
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

    def nested_loss(self, best: CandidateScore, *, detail: bool = True) -> float | None:
        """The mean loss on each outer split of what a search on its training side chose."""
        search, automatic = self.search, self.automatic
        if not search.has_choice:
            return best.loss
        total, weight = 0.0, 0.0
        for index, outer in enumerate(search.cv.plan.outer):
            tried = search.cross_validate_within(index)
            rivals = automatic.scores_within(outer) if automatic else []
            chosen = self.choose([t for t in (*tried, *rivals) if detail or not has_detail(t)])
            if automatic and not rivals and automatic.has(best):
                # No split lies within this one to tell them apart by.
                chosen = best
            if chosen is None:
                return None
            if automatic and automatic.has(chosen):
                loss, held = automatic.held_loss(chosen, outer)
            else:
                loss, held = self._held_loss(chosen, outer)
            total, weight = total + loss, weight + held
        return total / weight if weight and math.isfinite(total) else None

    def _held_loss(self, score: CandidateScore, outer: Split) -> tuple[float, float]:
        """A formula's loss on the held-out side, as its model would predict; and the weight."""
        search, plan = self.search, self.search.cv.plan
        losses = search.scorer.losses(score.formula, [score.strength], [outer])
        loss, weight = float(losses.held[0, 0]), float(losses.held_weight[0])
        is_unusual = math.isfinite(loss) and loss > _UNUSUAL_LOSS * score.loss * weight
        if not (is_unusual and (names := self.bounded_columns(score))):
            return loss, weight
        train, held = plan.sides(outer)
        counts = plan.whole.recounted_subset(plan.assigner.only(train)).counts
        ranges = plan.whole.reader.row_filter.ranges(counts)
        bounds = {name: ends for name, ends in ranges.items() if name in names}
        design = search.union.design_of(score.formula).held_within(bounds)
        (coef,) = search.scorer.coefficients(score.formula, score.strength, [outer])
        step = partial(_total_loss, search.row_losses, Encoder(design), coef)
        return plan.rows(held).reduce(step, chunk_rows(design.width), "Validating").parts[0], weight

    def _is_aliased(self, score: CandidateScore) -> bool:
        if any(score.strength) or (self.automatic and self.automatic.has(score)):
            return False
        if score.formula in self.search.union.wide or score.formula.absorbed:
            return False
        return score.effective_df < self.search.union.size(score.formula) - 0.99


def _total_loss(losses: RowLosses, encoder: Encoder, coef: Matrix, rows: Rows) -> Sums:
    eta, offset = encoder.wide_predictors(rows) @ coef, encoder.offset(rows)
    found = losses(eta if offset is None else eta + offset, encoder.responses(rows))
    return Sums((float(found.sum() if rows.weights is None else found @ rows.weights),))


def _menu_search(cv: CrossValidation, given: Sequence[Formula]) -> Search:
    """Of the formulas, with each auto() in all the forms that it may take."""
    formulas, settings = [f for formula in given for f in menu(formula, cv.data)], cv.data.settings
    able = (f for f in given if takes_penalised_terms(cv, f) and not cv.plan.closed_form)
    penalised = [f for formula in able for f in penalised_form(formula, cv.data)]
    if settings.ridge.strength == "auto":
        return Search(cv, formulas, penalised)
    return Search(cv, [*formulas, *penalised])


def obeying_inputs(inputs: list[Input], settings: Settings) -> list[Input]:
    """Without the months and weekdays of a date along which the prediction must rise or fall."""
    named = {*settings.increasing, *settings.decreasing}
    curved = {name for found in inputs if not found.levels for name in column_names(found.node)}
    held = curved if EVERY_NUMBER in named else curved & named
    return [i for i in inputs if not i.levels or held.isdisjoint(column_names(i.node))]


def takes_penalised_terms(cv: CrossValidation, formula: Formula) -> bool:
    """Whether a model of smooth and shrunk terms could stand in for this one."""
    data, settings = cv.data, cv.data.settings
    if not formula.intercept or settings.solver not in ("auto", "direct"):
        return False
    n_responses = len(formula.outputs) if data.classes is None or cv.family.models_classes else 2
    return n_responses == 1 and not settings.firth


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
            given += menu(empty.with_terms((Call("auto", (node,)),) for node in nodes), cv.data)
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
