"""Yohai's MM-estimate: a resistant fit gives a start and a scale to the efficient bisquare."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from leastwise.design.matrix import DesignMatrix
from leastwise.errors import FitError
from leastwise.families.bisquare import Bisquare, Resistant
from leastwise.notes import Note, counted
from leastwise.numeric import Matrix
from leastwise.penalties.penalty import Penalty
from leastwise.solvers.core import stages
from leastwise.solvers.core.frame import Frame
from leastwise.solvers.core.loop import Precision
from leastwise.solvers.core.loss import RowsLoss
from leastwise.solvers.core.results import solution_of
from leastwise.solvers.core.setup import Objective, Setup
from leastwise.solvers.core.stages import Fit
from leastwise.solvers.mixed.fit import finished
from leastwise.solvers.robust.search import Effort, indicator_columns, median_fit, promising_starts
from leastwise.solvers.robust.set_aside import set_aside_notes
from leastwise.solvers.sample import WeightedSample
from leastwise.solvers.solution import Solution
from leastwise.summary.batches import Batch, HeldBatch

_SAMPLE_ROWS, _ROWS_PER_LEVEL = 4_000, 20
# With more columns, no subset of the rows is likely to be free of outliers.
_MOST_SEARCHED = 60
_THOROUGH, _QUICK = Effort(500, 25, 5), Effort(50, 5, 1)
_COMPARED, _NO_WEIGHT = 1e-3, 1e-12
# The resistant loss curves about this share as much as the efficient one, and so must its penalty.
_RESISTANT_CURVATURE = 0.25

EXACT_FIT = Note(
    "exact-fit",
    "Half of the rows or more lie exactly on the fit, so the robust SD is 0: every other row is "
    "set aside, and there are no standard errors. If the response takes few values, or is mostly "
    "0, use another family.",
)


def mm_solution(
    setup: Setup,
    objective: Objective,
    precision: Precision,
    finish: Callable[[Setup, Sequence[tuple[Objective, Fit]]], Solution],
) -> Solution:
    """The loss has many minima, so each fit finds its own start."""
    problem, loss, penalty = setup.problem, objective.loss, objective.penalty
    assert isinstance(loss, RowsLoss)
    if not problem.is_plain:
        start = stages.median_start(loss, penalty)
        penalty = start.penalty if start.minimum.converged else penalty
    else:
        start = s_estimate(
            loss, penalty.scaled(_RESISTANT_CURVATURE), *_first(setup, objective), precision
        )
    fit = (
        stages.efficient_fit(loss, penalty, start, precision) if start.minimum.converged else start
    )
    if problem.for_validation or not fit.minimum.converged:
        return finish(setup, [(objective, fit)])
    family = fit.loss.family
    assert isinstance(family, Bisquare)
    try:
        solution, notes = finished(setup, [(objective, fit)])[0], []
    except np.linalg.LinAlgError:
        message = (
            "The rows that were not set aside do not determine every coefficient, so there are no "
            "standard errors. Merge rare levels, or use fewer terms."
        )
        solution = solution_of(setup, [(objective, fit)], errors=False)
        notes = [Note("not-identified", message)]
    if family.scale <= 2 * family.least_scale:
        solution, notes = replace(solution, root=None), [EXACT_FIT]
    aside = set_aside_notes(problem.rows, solution.coef.hi[:, 0], family.scale)
    return replace(
        solution,
        notes=(*solution.notes, *aside, *notes),
        family=family,
        resistant_coef=setup.coefficients(objective, start.minimum.point)[:, 0],
    )


def s_estimate(
    loss: RowsLoss, penalty: Penalty, point: Matrix, family: Resistant, precision: Precision
) -> Fit:
    """The nearby coefficients with the least robust scale of residuals, and that scale."""
    loss = replace(loss, family=family, unit=family.scale)
    refit = stages.ScaleSearch(loss, precision.move)
    return stages.alternate(loss, penalty, point, precision, refit)


def _first(setup: Setup, objective: Objective) -> tuple[Matrix, Resistant]:
    """A start that owes nothing to outliers, and its scale."""
    problem, linear, loss = setup.problem, setup.linear, objective.loss
    assert linear is not None
    assert isinstance(loss, RowsLoss)
    rows, kept, link = problem.rows, setup.kept, problem.family.link
    if rows.n_rows <= len(kept):
        raise FitError(
            f"--robust needs more rows than coefficients, and has {counted(rows.n_rows, 'row')}.\n"
            "Use fewer terms, or leave out --robust."
        )
    if len(kept) > _MOST_SEARCHED:
        start = stages.median_start(loss, objective.penalty)
        huber = start.loss.family
        assert isinstance(huber, Bisquare)
        return start.minimum.point, Resistant(link, huber.scale, huber.least_scale)
    if rows.n_rows <= _SAMPLE_ROWS:
        sample = WeightedSample.whole(rows.batches)
    else:
        root, share = linear.decomposition.root, _SAMPLE_ROWS / rows.n_rows
        sample = WeightedSample.by_leverage(
            rows.batches, root, share, _ROWS_PER_LEVEL, 2 * _SAMPLE_ROWS
        )
    roots = np.sqrt(sample.weights)
    x, y = sample.x * roots[:, None], sample.target * roots
    least, effort = stages.least_scale(y), _QUICK if problem.for_validation else _THOROUGH
    # The sample is fitted in the frame's columns, and without any penalty.
    basis = setup.coefficients(objective, np.eye(len(kept)))
    frame = Frame(len(kept), np.arange(len(kept)), np.eye(1))
    held = HeldBatch(Batch(DesignMatrix(x @ basis), y[:, None]))
    ends = []
    for found, scale in promising_starts(
        x[:, kept], y, indicator_columns(sample.x[:, kept]), effort, least
    ):
        family, point = Resistant(link, scale, least), np.linalg.solve(basis[kept], found[:, None])
        own = RowsLoss(held, family, frame, scale, len(y))
        ends.append(s_estimate(own, Penalty(), point, family, Precision(_COMPARED)))
    best = min(ends, key=lambda end: end.loss.unit)
    # A level whose rows are all set aside could never come back, so it moves to their median.
    end, scale, x = best.minimum.point, best.loss.unit, x @ basis
    return end + _lost_levels(x, y[:, None] - x @ end, scale), Resistant(link, scale, least)


def _lost_levels(x: Matrix, residuals: Matrix, scale: float) -> Matrix:
    """A step along the directions that the rows near the fit leave undetermined."""
    near = x[np.abs(residuals[:, 0]) < Resistant.cutoff * scale]
    norms = np.linalg.norm(near, axis=0)
    norms[norms == 0] = 1
    values, vectors = np.linalg.eigh((near / norms).T @ (near / norms))
    lost = vectors[:, values < _NO_WEIGHT] / norms[:, None]
    if not lost.size:
        return np.zeros((len(norms), 1))
    return np.asarray(lost @ median_fit(x @ lost, residuals[:, 0])[:, None])
