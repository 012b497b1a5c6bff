"""A closer look at the winner: its learning curve, and its held-out scores."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from leastwise.design.encode import Encoder
from leastwise.families.family import Family
from leastwise.inference.metrics import ClassTotals
from leastwise.model.prediction.score import class_totals
from leastwise.numeric import Mask, Matrix
from leastwise.selection.assign import TIERS
from leastwise.selection.scoring.fold_rows import ROUGH
from leastwise.selection.scoring.scores import CandidateScore, trials
from leastwise.selection.search import Search
from leastwise.summary.batches import Batch, Batches


def learning_curve(search: Search, best: CandidateScore) -> list[tuple[int, CandidateScore]]:
    """The winner fitted on growing shares of each training side, by their mean number of rows."""
    cv = search.cv
    outer, strength = cv.plan.outer, [best.strength]
    steps = [[replace(split, tiers=tiers) for split in outer] for tiers in range(1, TIERS + 1)]
    wide = best.formula in search.union.wide
    union = search.union if wide else cv.union([best.formula])
    every = [split for splits in steps for split in splits]
    scorer = cv.scorer(union, every, ROUGH, earlier=search.scorer)
    if not (wide or cv.family.is_least_squares or cv.plan.closed_form):
        scorer.near = search.scorer.coefficients(best.formula, best.strength, outer[:1])[0]
    points: dict[int, CandidateScore] = {}
    for splits in steps:
        rows = scorer.training_rows(splits)
        if rows.min() > (1 if any(best.strength) else union.size(best.formula)) or splits == outer:
            (trial,) = trials(best.formula, strength, scorer.losses(best.formula, strength, splits))
            if not trial.failed:
                points[round(float(rows.mean()))] = trial
    return list(points.items())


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
