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
from leastwise.selection.assign import TIERS
from leastwise.selection.diagnosis import Challenge, rivals
from leastwise.selection.fold_rows import ROUGH
from leastwise.selection.scores import CandidateScore, choose, trials
from leastwise.selection.search import Search
from leastwise.selection.strengths import information
from leastwise.settings import Ridge, Strength
from leastwise.summary.batches import Batch, Batches

# Enough to see a difference of a few percent between two models.
_CHALLENGE_ROWS, _ROWS_PER_COLUMN = 5_000, 50
_MOST_COEFFICIENTS = 120
# With more inputs than this, no rival has room for curves.
MOST_CURVED = 50


def learning_curve(search: Search, best: CandidateScore) -> list[tuple[int, CandidateScore]]:
    """The winner fitted on growing shares of each training side, by their mean number of rows."""
    cv = search.cv
    outer, strength = cv.plan.outer, [best.strength]
    steps = [[replace(split, tiers=tiers) for split in outer] for tiers in range(1, TIERS + 1)]
    wide = best.formula in search.union.wide
    union = search.union if wide else cv.union([best.formula])
    every = [split for splits in steps for split in splits]
    scorer = cv.scorer(union, every, ROUGH, earlier=search.scorer)
    points: dict[int, CandidateScore] = {}
    for splits in steps:
        rows = scorer.training_rows(splits)
        if rows.min() > (1 if any(best.strength) else union.size(best.formula)) or splits == outer:
            (trial,) = trials(best.formula, strength, scorer.losses(best.formula, strength, splits))
            if not trial.failed:
                points[round(float(rows.mean()))] = trial
    return list(points.items())


def challenge(search: Search, best: CandidateScore, inputs: Sequence[Node]) -> Challenge | None:
    """The best of some richer models, each with a little ridge. Of a large table, on a sample."""
    cv = search.cv
    data, plan, n_rows = cv.data, cv.plan, cv.data.dataset.counts.used
    n_outputs = len(search.union.design.output_names)
    n_predictors = 1 if cv.family.is_least_squares else cv.family.n_predictors(n_outputs)
    room = max(
        _MOST_COEFFICIENTS // n_predictors, 4 * len(inputs) if len(inputs) <= MOST_CURVED else 0
    )
    # A category with more levels than that would fit in no rival, and its products are vast.
    levels = data.profile.levels
    inputs = [
        node
        for node in inputs
        if all(len(levels.get(quote(name), ())) <= 2 * room + 1 for name in column_names(node))
    ]
    entrants = rivals(best.formula, inputs, data.profile, n_rows, room)
    if not entrants:
        return None
    sizes = cv.union([rival.formula for rival in entrants])
    own = search.union.size(best.formula)
    entrants = [r for r in entrants if own < sizes.size(r.formula) <= own + 2 * room]
    if not entrants:
        return None
    union = cv.union([best.formula, *(rival.formula for rival in entrants)])
    enough = max(_CHALLENGE_ROWS, _ROWS_PER_COLUMN * max(union.size(r.formula) for r in entrants))
    tiers = min(int(np.searchsorted(plan.assigner.tier_ends * n_rows, enough)) + 1, TIERS)
    share = float(plan.assigner.tier_ends[tiers - 1])
    outer = plan.splits if len(plan.outer) == 1 else plan.outer
    splits = [replace(split, tiers=tiers, held_tiers=tiers) for split in outer]
    settings, strength = data.settings, [Strength(*(value * share for value in best.strength))]
    scale = information(data, cv.family) * share
    if union.wide and best.strength.ridge:
        # Most of their columns need the winner's penalty, but a large one would flatten the curves.
        ridges = sorted({strength[0].ridge, min(strength[0].ridge, 1e-3 * scale)})
    else:
        settings = msgspec.structs.replace(settings, ridge=Ridge(), firth=False)
        cheap = cv.family.is_least_squares and not union.wide
        ridges = [scale * 10.0**k for k in ((-9, -7, -5, -4, -3, -2, -1) if cheap else (-5, -3))]
    settings, strengths = msgspec.structs.replace(settings, lasso=0.0), list(map(Strength, ridges))
    scorer = cv.scorer(union, splits, ROUGH, settings)
    tried = [
        t
        for r in entrants
        for t in trials(r.formula, strengths, scorer.losses(r.formula, strengths, splits))
    ]
    richer = choose(tried, "best", 0)
    if data.settings.at(Strength(0, best.strength.lasso)) != settings.at(Strength()):
        scorer = cv.scorer(cv.union([best.formula]), splits, ROUGH)
    (winner,) = trials(best.formula, strength, scorer.losses(best.formula, strength, splits))
    if richer is None or winner.failed:
        return None
    return Challenge(next(r for r in entrants if r.formula == richer.formula), richer, winner)


def held_out_scores(search: Search, best: CandidateScore) -> dict[str, Any]:
    """A classifier's accuracy, confusion, ROC and calibration, pooled over the folds."""
    cv = search.cv
    plan, design = cv.plan, search.union.design_of(best.formula)
    coef = search.scorer.coefficients(best.formula, best.strength, plan.splits)
    masks = np.array([plan.sides(split)[1] for split in plan.splits])
    dataset, wide = plan.rows(np.logical_or.reduce(masks)), best.formula in search.union.wide
    step = partial(_held_out, cv.family, cv.data.settings.threshold, coef, masks)
    totals = Batches(dataset, Encoder(design), "wide" if wide else "dense", keep=False).reduce(
        step, "Scoring"
    )
    return totals.scores(design.output_names)


def _held_out(
    family: Family, threshold: float | None, coef: Matrix, masks: Mask, rows: Batch
) -> ClassTotals:
    eta = np.empty((len(rows.y), coef.shape[2]))
    for own, mask in zip(coef, masks, strict=True):
        members = np.flatnonzero(mask[rows.cells])
        eta[members] = rows.take(members).eta(own)
    return class_totals(family, eta, rows.y, rows.weights, threshold)
