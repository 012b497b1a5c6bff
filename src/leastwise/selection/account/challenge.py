"""Whether a richer model, or a weaker penalty, does better than the winner of a search."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from leastwise.design.encode import Encoder
from leastwise.errors import FitError
from leastwise.formula.syntax import Name, Node, children, is_call, unparse
from leastwise.formula.terms import ABSORBED
from leastwise.selection.account.diagnosis import Challenge
from leastwise.selection.account.held_out import HeldOut
from leastwise.selection.automatic.candidates import (
    ADDITIVE,
    PAIRS,
    AutomaticSearch,
)
from leastwise.selection.automatic.inputs import usable_inputs
from leastwise.selection.automatic.scope import Scope
from leastwise.selection.contest import Contest, takes_penalised_terms
from leastwise.selection.menu import sized
from leastwise.selection.scoring.fold_rows import ROUGH
from leastwise.selection.scoring.scores import CandidateScore, FoldLosses, trials
from leastwise.selection.search import Search
from leastwise.selection.splits import MOST_CURVED
from leastwise.settings import Strength

_CURVES_AND_PAIRS = "curves and pairs of inputs"
# So few that the verdict costs little beside the search.
_KNOTS, _MOST_ROWS, _MOST_SPLITS = 10, 2_500, 3
_SPLINE_DF = 6
_PAIR_GAIN = 0.05  # the share of the loss that pairs must save to be named
# A ridge is too strong if this much less of it gains so large a share of what the rival does.
_WEAKER, _RIDGE_SHARE = 1e-3, 0.8


def challenge(
    contest: Contest,
    best: CandidateScore,
    tried: Sequence[CandidateScore],
    inputs: Sequence[Node],
    held_out: HeldOut | None,
) -> Challenge | None:
    """The best richer model beside the winner; None if none could be tried."""
    search, automatic = contest.search, contest.automatic
    if automatic is not None:
        # They have competed already.
        kinds = _CURVES_AND_PAIRS if len(automatic.inputs) > 1 else "curves"
        return Challenge("", kinds, best, best)
    found = None
    if held_out is not None and 0 < len(inputs) <= MOST_CURVED:
        found = _by_automatic_model(search, best, inputs, held_out)
    if found is None and len(best.formula.outputs) > 1 and not search.union.wide:
        found = _by_splines(search, best, inputs)
    if found is not None and found.gain > 0 and _has_too_much_ridge(search, best, tried, found):
        return replace(found, remedy=f"Lower the ridge penalty from {best.strength.ridge:g}.")
    return found


def _by_automatic_model(
    search: Search, best: CandidateScore, inputs: Sequence[Node], held_out: HeldOut
) -> Challenge | None:
    cv, base = search.cv, replace(best.formula, terms=(), intercept=True)
    if not takes_penalised_terms(cv, base) or best.loss <= search.floor:
        return None
    grouped = (f for f in best.formula.factors if is_call(f, "shrunk", ABSORBED))
    inputs = [*inputs, *(f for f in grouped if isinstance(children(f)[0], Name))]
    scope = Scope.of(cv, usable_inputs(cv.data, inputs)[0])
    if scope is None:
        return None
    chosen = np.arange(0, held_out.rows.size, -(-held_out.rows.size // _MOST_ROWS))
    rows = held_out.rows.at(chosen)
    knots = min(scope.knots, _KNOTS) if inputs[1:] else scope.knots
    scope = replace(scope, knots=knots, rounds=1, most_splits=_MOST_SPLITS)
    try:
        automatic = AutomaticSearch(cv, base, scope, rows, chooses_link=False)
    except FitError:
        return None
    additive, paired = (automatic.fold_losses(stage) for stage in (ADDITIVE, PAIRS))
    y = Encoder(held_out.design).responses(rows)
    losses = search.row_losses(np.nan_to_num(held_out.eta[chosen]), y)
    # Without an intercept, least squares scales the response another way.
    losses *= (
        automatic.design.output_variables[0].scale / held_out.design.output_variables[0].scale
    ) ** 2
    losses = losses if rows.weights is None else losses * rows.weights
    held = [losses[cv.plan.sides(split)[1][rows.cells]].sum() for split in automatic.splits]
    winner = _score(best, replace(additive, held=np.array(held)[:, None]))
    winner = replace(winner, train=best.train * winner.loss / best.loss)

    richer, pairs = _score(best, additive), automatic.pairs()
    change = f"curves, as with auto({'.' if inputs[1:] else unparse(inputs[0])})"
    if not best.formula.intercept:
        change = f"an intercept, or {change}"
    if pairs and _score(best, paired).loss < (1 - _PAIR_GAIN) * min(richer.loss, winner.loss):
        first, second = (unparse(found.node) for found in pairs[0])
        change = f"interactions, as with {first} * {second}"
    richer = min(richer, _score(best, paired), key=lambda score: score.loss)
    remedy = f"Add {change}. The automatic model, select DATA TARGET, finds them for you."
    return Challenge(remedy, _CURVES_AND_PAIRS if inputs[1:] else "curves", richer, winner)


def _by_splines(search: Search, best: CandidateScore, inputs: Sequence[Node]) -> Challenge | None:
    """The automatic model has one response. Several get the winner with a spline of each number."""
    cv, profile = search.cv, search.cv.data.profile
    curves = [
        (sized("spline", node, _SPLINE_DF),)
        for node in inputs
        if unparse(node) in profile.needs.sampled
        and len(np.unique(profile.sampled(unparse(node))[0])) > _SPLINE_DF
    ]
    if not 0 < _SPLINE_DF * len(curves) <= cv.data.dataset.counts.used / 3:
        return None
    curved = best.formula.with_terms(sorted(dict.fromkeys([*best.formula.terms, *curves]), key=len))
    splits = cv.plan.splits if len(cv.plan.outer) == 1 else cv.plan.outer
    scorer, strengths = cv.scorer(cv.union([curved, best.formula]), splits, ROUGH), [best.strength]
    richer, winner = (
        trials(formula, strengths, scorer.losses(formula, strengths, splits))[0]
        for formula in (curved, best.formula)
    )
    if richer.failed or winner.failed:
        return None
    return Challenge("Add curves, as with auto(.).", "curves", richer, winner)


def _score(best: CandidateScore, losses: FoldLosses) -> CandidateScore:
    return trials(best.formula, [Strength()], losses)[0]


def _has_too_much_ridge(
    search: Search, best: CandidateScore, tried: Sequence[CandidateScore], found: Challenge
) -> bool:
    ridge = best.strength.ridge
    if not ridge or any(t.formula == best.formula and t.strength.ridge < ridge for t in tried):
        return False
    weaker = [best.strength._replace(ridge=ridge * _WEAKER)]
    losses = search.scorer.losses(best.formula, weaker, search.cv.plan.splits)
    saved = 1 - trials(best.formula, weaker, losses)[0].loss / best.loss
    return saved >= _RIDGE_SHARE * (1 - found.richer.loss / found.winner.loss)
