"""Whether more rows or a richer model would help. Noise is not bias: only a model that does
better shows that something was missed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from leastwise.errors import FitError
from leastwise.formula.syntax import Name, Node, children, is_call, unparse
from leastwise.formula.terms import ABSORBED, Formula
from leastwise.inference.selection import Diagnosis
from leastwise.selection.account.held_out import HeldOut
from leastwise.selection.automatic.inputs import usable_inputs
from leastwise.selection.automatic.search import AutomaticSearch
from leastwise.selection.contest import Contest
from leastwise.selection.menu import sized
from leastwise.selection.scoring.scorer import Scorer
from leastwise.selection.scoring.scores import ADDITIVE, PAIRS, CandidateScore, trials
from leastwise.selection.scoring.union import UnionDesign
from leastwise.selection.splits import MOST_CURVED, at_most, inputs_of

# Shares of the mean loss: a tenth is 5% of an RMSE.
_CLEAR_GAIN, _WIDE_GAP = 0.1, 0.15
# Of the validation loss, for a doubling of the rows: a learning curve that falls, and a flat one.
_FALLING, _FLAT = 0.1, 0.01
_CURVES_AND_PAIRS = "curves and pairs of inputs"
_MOST_ROWS = 2_500  # so few that the verdict costs little beside the search
_SPLINE_DF = 6
_PAIR_GAIN = 0.05  # the share of the loss that pairs must save to be named
# A ridge is too strong if this much less of it gains so large a share of what the rival does.
_WEAKER, _RIDGE_SHARE = 1e-3, 0.8


@dataclass(frozen=True, slots=True, eq=False)
class Challenge:
    """The best richer model and the winner, on the same rows."""

    remedy: str  # a sentence, for when the richer model wins
    kinds: str  # of terms that were tried
    richer: CandidateScore
    winner: CandidateScore

    @property
    def gain(self) -> float:
        """The share of the loss that the richer model saves, beyond what more rows would."""
        saved, error = self.richer.gain_over(self.winner) or (0, 0)
        if saved < 2 * error or not _limit(self.winner):
            return 0.0
        return 1 - self.richer.loss / _limit(self.winner)


def diagnose(
    contest: Contest, held_out: HeldOut | None, curve: Sequence[tuple[int, float, float]]
) -> Diagnosis:
    """The verdict. `curve` has rows, training loss and validation loss."""
    search, winner, folds = contest.search, contest.best, contest.cv.options.folds
    unit = "rows" if folds.group is None else f'"{folds.group}" groups'

    def percent(share: float) -> str:
        return f"{1 - math.sqrt(1 - share) if search.metric.is_root else share:.0%}"

    if winner.loss <= search.floor:
        return Diagnosis(
            "balanced", "The fit is exact, so neither more rows nor more terms can help."
        )
    challenge, gap = _challenge(contest, held_out), max(1 - _limit(winner) / winner.loss, 0)
    gain, fall = 0.0 if challenge is None else challenge.gain, _last_fall(curve)
    if challenge is not None and gain >= max(_CLEAR_GAIN, gap):
        saved = 1 - challenge.richer.loss / challenge.winner.loss
        return Diagnosis(
            "high-bias",
            f"The model is too simple: a richer one has {percent(saved)} less validation error. "
            f"More {unit} {'alone ' if fall >= _FALLING else ''}will not close that gap. "
            f"{challenge.remedy}",
        )
    if gap >= _WIDE_GAP:
        remedy = f"Collect more {unit}, use fewer terms, or use a larger ridge penalty."
        simpler = (t for t in contest.tried if t.effective_df < winner.effective_df - 0.5)
        if any(t.loss > winner.loss for t in simpler):
            remedy = f"Collect more {unit}: the simpler candidates did worse."
        if fall < _FLAT:
            remedy += " But the learning curve has been flat, so it may take many more."
        drift = " Or the relation changes with time: try the recent rows alone."
        return Diagnosis(
            "high-variance",
            f"The model follows the noise of its own rows: its error there is "
            f"{percent(1 - winner.train / winner.loss)} below that on new ones. "
            f"{remedy}{drift if folds.time else ''}",
        )
    close, more = ("close", "little") if gap < _WIDE_GAP * 2 / 3 else ("not far apart", "a little")
    more = f"More {unit} would help {more}"
    if fall >= _FALLING:
        more = f"The learning curve still falls, so more {unit} may help"
    return Diagnosis(
        "balanced", f"Training and validation errors are {close}. {more}. {_tried(challenge)}"
    )


def _challenge(contest: Contest, held_out: HeldOut | None) -> Challenge | None:
    """The best richer model beside the winner; None if none could be tried."""
    best, inputs, found = contest.best, inputs_of(contest.given), None
    if contest.automatic is not None:
        # They have competed already.
        kinds = _CURVES_AND_PAIRS if contest.automatic.inputs[1:] else "curves"
        return Challenge("", kinds, best, best)
    if held_out is not None and 0 < len(inputs) <= MOST_CURVED:
        found = _by_automatic_model(contest, inputs, held_out)
    if found is None and len(best.formula.outputs) > 1 and not contest.search.union.wide:
        found = _by_splines(contest, inputs)
    if found is not None and found.gain > 0 and _has_too_much_ridge(contest, found):
        return replace(found, remedy=f"Lower the ridge penalty from {best.strength.ridge:g}.")
    return found


def _by_automatic_model(
    contest: Contest, inputs: list[Node], held_out: HeldOut
) -> Challenge | None:
    cv, best, formula = contest.cv, contest.best, contest.best.formula
    base = Formula(formula.outputs, (), True, formula.offsets)
    if not cv.takes_penalised_terms(base):
        return None
    grouped = (f for f in formula.factors if is_call(f, "shrunk", ABSORBED))
    inputs = [*inputs, *(f for f in grouped if isinstance(children(f)[0], Name))]
    chosen = at_most(_MOST_ROWS, held_out.rows.size)
    rows = held_out.rows.at(chosen)
    try:
        automatic = AutomaticSearch(cv, base, usable_inputs(cv.data, inputs)[0], rows, quick=True)
    except FitError:
        return None
    losses = held_out.metric.totals(np.nan_to_num(held_out.eta[chosen]), rows)[:, :1]
    # Without an intercept, least squares scales the response another way.
    losses *= (held_out.metric.unit / automatic.metric.unit) ** 2
    held = [losses[cv.plan.cells(split.held)[rows.cells]].sum(axis=0) for split in automatic.splits]
    each = [automatic.fold_losses(stage) for stage in (ADDITIVE, PAIRS)]
    each.append(replace(each[0], held=np.array(held)))
    additive, paired, winner = (trials(formula, [best.strength], own)[0] for own in each)
    winner = msgspec.structs.replace(winner, train=best.train * winner.loss / best.loss)

    change = f"curves, as with auto({'.' if inputs[1:] else unparse(inputs[0])})"
    if not (formula.intercept or formula.curve):
        change = f"an intercept, or {change}"
    pairs = automatic.pairs()
    if pairs and paired.loss < (1 - _PAIR_GAIN) * min(additive.loss, winner.loss):
        change = f"interactions, as with {' * '.join(unparse(found.node) for found in pairs[0])}"
    verb = "Try another shape, or" if formula.curve else "Add"
    remedy = f"{verb} {change}. The automatic model, select DATA TARGET, finds them for you."
    richer = min(additive, paired, key=lambda score: score.loss)
    return Challenge(remedy, _CURVES_AND_PAIRS if inputs[1:] else "curves", richer, winner)


def _by_splines(contest: Contest, inputs: Sequence[Node]) -> Challenge | None:
    """The automatic model has one response. Several get the winner with a spline of each number."""
    cv, best, profile = contest.cv, contest.best, contest.cv.data.profile
    curves = [
        (sized("spline", node, _SPLINE_DF),)
        for node in inputs
        if unparse(node) in profile.needs.sampled
        and len(np.unique(profile.sampled(unparse(node))[0])) > _SPLINE_DF
    ]
    if not 0 < _SPLINE_DF * len(curves) <= cv.data.dataset.counts.used / 3:
        return None
    curved = best.formula.with_terms(sorted(dict.fromkeys([*best.formula.terms, *curves]), key=len))
    both, splits = [curved, best.formula], cv.plan.few_splits
    scorer = Scorer(cv, UnionDesign(cv.data, both), both, splits)
    richer, winner = (scorer.score(formula, best.strength, splits) for formula in both)
    if richer.failed or winner.failed:
        return None
    return Challenge("Add curves, as with auto(.).", "curves", richer, winner)


def _has_too_much_ridge(contest: Contest, found: Challenge) -> bool:
    best, ridge = contest.best, contest.best.strength.ridge
    own = (score for score in contest.tried if score.formula == best.formula)
    if not ridge or any(score.strength.ridge < ridge for score in own):
        return False
    weaker = best.strength._replace(ridge=ridge * _WEAKER)
    loss = contest.search.scorer.score(best.formula, weaker, contest.cv.plan.splits).loss
    return 1 - loss / best.loss >= _RIDGE_SHARE * (1 - found.richer.loss / found.winner.loss)


def _tried(challenge: Challenge | None) -> str:
    if challenge is None:
        return "No richer model could be tried."
    said = f"Adding {challenge.kinds} does not do clearly better"
    if challenge.richer is challenge.winner:
        said = f"The search has tried {challenge.kinds}"
    return f"{said}; to do better, look for new inputs."


def _last_fall(curve: Sequence[tuple[int, float, float]]) -> float:
    """The share of the validation loss that the last doubling of the rows saved, about."""
    earlier = [point for point in curve if 2 * point[0] <= curve[-1][0]]
    if not earlier or not earlier[-1][2]:
        return math.nan
    (before, _, then), (after, _, now) = earlier[-1], curve[-1]
    return float(1 - (now / then) ** (1 / math.log2(after / before)))


def _limit(trial: CandidateScore) -> float:
    """Where the training and validation losses would meet, given endless rows."""
    return math.sqrt(trial.train * trial.loss)
