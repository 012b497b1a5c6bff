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
from leastwise.selection.scores import Trial, choose, trials
from leastwise.selection.search import Arena, Searched
from leastwise.selection.squares import ROUGH
from leastwise.summary.batches import Batch, Batches

# Enough to see a difference of a few percent between two models.
_CHALLENGE_ROWS, _ROWS_PER_COLUMN = 5_000, 50
_MOST_COEFFICIENTS = 120


def learning_curve(arena: Arena, searched: Searched, best: Trial) -> list[tuple[int, Trial]]:
    """The winner fitted on growing shares of each training side, by their mean number of rows."""
    outer, strength = arena.plan.outer, np.array([best.strength])
    steps = [[replace(split, tiers=tiers) for split in outer] for tiers in range(1, TIERS + 1)]
    wide = best.formula in searched.pool.wide
    pool = searched.pool if wide else arena.pool([best.formula])
    scorer = arena.scorer(pool, [split for splits in steps for split in splits], ROUGH)
    points: dict[int, Trial] = {}
    for splits in steps:
        rows = scorer.row_counts(splits)[0]
        if rows.min() > (1 if best.strength else pool.size(best.formula)) or splits == outer:
            (trial,) = trials(
                best.formula, strength, scorer.outcome(best.formula, strength, splits)
            )
            if not trial.failed:
                points[round(float(rows.mean()))] = trial
    return list(points.items())


def challenge(
    arena: Arena, searched: Searched, best: Trial, inputs: Sequence[Node]
) -> Challenge | None:
    """The best of some richer models, each with a little ridge. Of a large table, on a sample."""
    study, plan, n_rows = arena.study, arena.plan, arena.study.dataset.tally.used
    classifies = study.family(searched.pool.design).classifies
    n_scores = len(searched.pool.design.output_names) - 1 if classifies else 1
    room = max(_MOST_COEFFICIENTS // n_scores, 4 * len(inputs) if len(inputs) <= 50 else 0)
    # A category with more levels than that would fit in no rival, and its products are vast.
    levels = arena.profile.levels
    inputs = [
        node
        for node in inputs
        if all(len(levels.get(quote(name), ())) <= 2 * room + 1 for name in column_names(node))
    ]
    entrants = rivals(best.formula, inputs, arena.profile, n_rows, room)
    if not entrants:
        return None
    sizes = arena.pool([rival.formula for rival in entrants])
    own = searched.pool.size(best.formula)
    entrants = [r for r in entrants if own < sizes.size(r.formula) <= own + 2 * room]
    if not entrants:
        return None
    pool = arena.pool([best.formula, *(rival.formula for rival in entrants)])
    enough = max(_CHALLENGE_ROWS, _ROWS_PER_COLUMN * max(pool.size(r.formula) for r in entrants))
    tiers = min(int(np.searchsorted(plan.assigner.tier_ends * n_rows, enough)) + 1, TIERS)
    share = float(plan.assigner.tier_ends[tiers - 1])
    outer = plan.splits if len(plan.outer) == 1 else plan.outer
    splits = [replace(split, tiers=tiers, held_tiers=tiers) for split in outer]
    settings, strength = study.settings, np.array([best.strength * share])
    if pool.wide and best.strength:
        # Most of their columns need the winner's penalty, but a large one would flatten the curves.
        strengths = np.unique(np.minimum(strength, [np.inf, 1e-3 * arena.profile.weight * share]))
    else:
        settings = msgspec.structs.replace(settings, ridge=Ridge(), firth=False)
        exponents = (-5, -3) if classifies or pool.wide else (-9, -7, -5, -4, -3, -2, -1)
        strengths = arena.profile.weight * share * 10.0 ** np.array(exponents)
    scorer = arena.scorer(pool, splits, ROUGH, settings)
    tried = [
        t
        for r in entrants
        for t in trials(r.formula, strengths, scorer.outcome(r.formula, strengths, splits))
    ]
    richer = choose(tried, "best", 0)
    if study.settings.firth or study.settings.ridge != Ridge(study.settings.ridge.strength):
        scorer = arena.scorer(arena.pool([best.formula]), splits, ROUGH)
    (winner,) = trials(best.formula, strength, scorer.outcome(best.formula, strength, splits))
    if richer is None or winner.failed:
        return None
    return Challenge(next(r for r in entrants if r.formula == richer.formula), richer, winner)


def held_out_scores(arena: Arena, searched: Searched, best: Trial) -> dict[str, Any]:
    """A classifier's accuracy, confusion, ROC and calibration, pooled over the folds."""
    plan, design = arena.plan, searched.pool.design_of(best.formula)
    coef = searched.scorer.coefficients(best.formula, np.array([best.strength]), plan.splits)[:, 0]
    masks = np.array([plan.sides(split)[1] for split in plan.splits])
    dataset, wide = plan.rows(np.logical_or.reduce(masks)), best.formula in searched.pool.wide
    step = partial(_held_out, arena.study.family(design), coef, masks)
    totals = Batches(dataset, Encoder(design), wide=wide).summarise(step, "Scoring")
    return totals.scores(design.output_names)


def _held_out(family: Family, coef: Matrix, masks: Mask, rows: Batch) -> ClassTotals:
    x, scores = rows.x, np.empty((len(rows.y), coef.shape[2]))
    for own, mask in zip(coef, masks, strict=True):
        members = np.flatnonzero(mask[rows.cells])
        scores[members] = x[members] @ own
    return class_totals(family, scores, rows.y, rows.weights, None)
