"""A closer look at the winner: its learning curve, richer rivals, and held-out predictions."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec
import numpy as np

from leastwise.design.encode import Encoder
from leastwise.families.family import Family
from leastwise.formula.syntax import Node, column_names, quote
from leastwise.inference.metrics import ClassTotals
from leastwise.model.score import class_totals
from leastwise.numeric import Mask, Matrix
from leastwise.penalties.quadratic import Ridge
from leastwise.selection.assign import TIERS
from leastwise.selection.diagnosis import Challenge, rivals
from leastwise.selection.scores import CandidateScore, choose, trials
from leastwise.selection.search import CrossValidation, Searched
from leastwise.selection.squares import ROUGH
from leastwise.summary.batches import Batch, Batches

# Enough to see a difference of a few percent between two models.
_CHALLENGE_ROWS, _ROWS_PER_COLUMN = 5_000, 50
_MOST_COEFFICIENTS = 120


def learning_curve(
    cv: CrossValidation, searched: Searched, best: CandidateScore
) -> list[tuple[int, CandidateScore]]:
    """The winner fitted on growing shares of each training side, by their mean number of rows."""
    outer, strength = cv.plan.outer, np.array([best.strength])
    steps = [[replace(split, tiers=tiers) for split in outer] for tiers in range(1, TIERS + 1)]
    wide = best.formula in searched.union.wide
    union = searched.union if wide else cv.union([best.formula])
    scorer = cv.scorer(union, [split for splits in steps for split in splits], ROUGH)
    points: dict[int, CandidateScore] = {}
    for splits in steps:
        rows = scorer.row_counts(splits)[0]
        if rows.min() > (1 if best.strength else union.size(best.formula)) or splits == outer:
            (trial,) = trials(
                best.formula, strength, scorer.outcome(best.formula, strength, splits)
            )
            if not trial.failed:
                points[round(float(rows.mean()))] = trial
    return list(points.items())


def challenge(
    cv: CrossValidation, searched: Searched, best: CandidateScore, inputs: Sequence[Node]
) -> Challenge | None:
    """The best of some richer models, each with a little ridge. Of a large table, on a sample."""
    study, plan, n_rows = cv.study, cv.plan, cv.study.dataset.counts.used
    classifies = study.family(searched.union.design).classifies
    n_scores = len(searched.union.design.output_names) - 1 if classifies else 1
    room = max(_MOST_COEFFICIENTS // n_scores, 4 * len(inputs) if len(inputs) <= 50 else 0)
    # A category with more levels than that would fit in no rival, and its products are vast.
    levels = cv.profile.levels
    inputs = [
        node
        for node in inputs
        if all(len(levels.get(quote(name), ())) <= 2 * room + 1 for name in column_names(node))
    ]
    entrants = rivals(best.formula, inputs, cv.profile, n_rows, room)
    if not entrants:
        return None
    sizes = cv.union([rival.formula for rival in entrants])
    own = searched.union.size(best.formula)
    entrants = [r for r in entrants if own < sizes.size(r.formula) <= own + 2 * room]
    if not entrants:
        return None
    union = cv.union([best.formula, *(rival.formula for rival in entrants)])
    enough = max(_CHALLENGE_ROWS, _ROWS_PER_COLUMN * max(union.size(r.formula) for r in entrants))
    tiers = min(int(np.searchsorted(plan.assigner.tier_ends * n_rows, enough)) + 1, TIERS)
    share = float(plan.assigner.tier_ends[tiers - 1])
    outer = plan.splits if len(plan.outer) == 1 else plan.outer
    splits = [replace(split, tiers=tiers, held_tiers=tiers) for split in outer]
    settings, strength = study.settings, np.array([best.strength * share])
    if union.wide and best.strength:
        # Most of their columns need the winner's penalty, but a large one would flatten the curves.
        strengths = np.unique(np.minimum(strength, [np.inf, 1e-3 * cv.profile.weight * share]))
    else:
        settings = msgspec.structs.replace(settings, ridge=Ridge(), firth=False)
        exponents = (-5, -3) if classifies or union.wide else (-9, -7, -5, -4, -3, -2, -1)
        strengths = cv.profile.weight * share * 10.0 ** np.array(exponents)
    scorer = cv.scorer(union, splits, ROUGH, settings)
    tried = [
        t
        for r in entrants
        for t in trials(r.formula, strengths, scorer.outcome(r.formula, strengths, splits))
    ]
    richer = choose(tried, "best", 0)
    if study.settings.firth or study.settings.ridge != Ridge(study.settings.ridge.strength):
        scorer = cv.scorer(cv.union([best.formula]), splits, ROUGH)
    (winner,) = trials(best.formula, strength, scorer.outcome(best.formula, strength, splits))
    if richer is None or winner.failed:
        return None
    return Challenge(next(r for r in entrants if r.formula == richer.formula), richer, winner)


def held_out_scores(
    cv: CrossValidation, searched: Searched, best: CandidateScore
) -> dict[str, Any]:
    """A classifier's accuracy, confusion, ROC and calibration, pooled over the folds."""
    plan, design = cv.plan, searched.union.design_of(best.formula)
    coef = searched.scorer.coefficients(best.formula, np.array([best.strength]), plan.splits)[:, 0]
    masks = np.array([plan.sides(split)[1] for split in plan.splits])
    dataset, wide = plan.rows(np.logical_or.reduce(masks)), best.formula in searched.union.wide
    step = partial(_held_out, cv.study.family(design), coef, masks)
    totals = Batches(dataset, Encoder(design), wide=wide).reduce(step, "Scoring")
    return totals.scores(design.output_names)


def _held_out(family: Family, coef: Matrix, masks: Mask, rows: Batch) -> ClassTotals:
    x, scores = rows.x, np.empty((len(rows.y), coef.shape[2]))
    for own, mask in zip(coef, masks, strict=True):
        members = np.flatnonzero(mask[rows.cells])
        scores[members] = x[members] @ own
    return class_totals(family, scores, rows.y, rows.weights, None)
