"""Yohai's MM-estimate: a resistant fit gives a start and a scale to the efficient bisquare."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from leastwise.design.encode import Encoder
from leastwise.design.matrix import DesignMatrix
from leastwise.design.rows import Rows
from leastwise.errors import FitError
from leastwise.families.bisquare import EFFICIENT, Bisquare, Resistant
from leastwise.notes import Note, counted, listing
from leastwise.numeric import Matrix, Vector
from leastwise.penalties.penalty import Penalty
from leastwise.solvers.core import stages
from leastwise.solvers.core.frame import Frame
from leastwise.solvers.core.loop import Fit, Minimum, Precision
from leastwise.solvers.core.loss import RowsLoss
from leastwise.solvers.core.results import solution_of
from leastwise.solvers.core.setup import Setup
from leastwise.solvers.mixed.fit import finished
from leastwise.solvers.problem import TrainingRows
from leastwise.solvers.robust.search import Effort, indicator_columns, median_fit, promising_starts
from leastwise.solvers.sample import WeightedSample
from leastwise.solvers.solution import Solution
from leastwise.summary.batches import Batch, HeldBatch
from leastwise.summary.dataset import chunk_rows
from leastwise.summary.excerpt import Places

_SAMPLE_ROWS, _ROWS_PER_LEVEL = 4_000, 20
# With more columns, no subset of the rows is likely to be free of outliers.
_MOST_SEARCHED = 60
_THOROUGH, _QUICK = Effort(500, 25, 5), Effort(50, 5, 1)
_COMPARED, _NO_WEIGHT = 1e-3, 1e-12
# The resistant loss curves about this share as much as the efficient one, and so must its penalty.
_RESISTANT_CURVATURE = 0.25
_NAMED = 5  # of the rows that are set aside

_EXACT_FIT = Note(
    "exact-fit",
    "Half of the rows or more lie exactly on the fit, so the robust SD is 0: every other row is "
    "set aside, and there are no standard errors. If the response takes few values, or is mostly "
    "0, use another family.",
)


def mm_fit(setup: Setup, loss: RowsLoss, penalty: Penalty, precision: Precision) -> Fit:
    """Of plain columns. The loss has many minima, so each fit finds its own start."""
    point, family = _first(setup, loss, penalty)
    start = s_estimate(loss, penalty.scaled(_RESISTANT_CURVATURE), point, family, precision)
    return stages.final_fit(loss, penalty, start, precision) if start.converged else start


def s_estimate(
    loss: stages.R, penalty: Penalty, point: Matrix, family: Resistant, precision: Precision
) -> Minimum[stages.R]:
    """The nearby coefficients with the least robust scale of residuals, and that scale."""
    loss = replace(loss, family=family, unit=family.scale)
    refit = stages.ScaleSearch(loss, precision.move)
    return stages.alternate(loss, penalty, point, precision, refit)


def robust_solution(setup: Setup, fit: Fit) -> Solution:
    """With its start, the rows that it set aside, and errors unless those leave it none."""
    assert fit.start is not None
    try:
        solution = finished(setup, [fit])
    except np.linalg.LinAlgError:
        message = (
            "The rows that were not set aside do not determine every coefficient, so there are no "
            "standard errors. Merge rare levels, or use fewer terms."
        )
        solution = solution_of(setup, [fit], errors=False)
        if not is_exact(fit):
            solution = solution.noting(Note("not-identified", message))
    resistant = setup.coefficients(setup.frame, fit.start.point)[:, 0]
    return with_set_aside(replace(solution, resistant_coef=resistant), setup.problem.rows, fit)


def is_exact(fit: Fit) -> bool:
    """Whether a robust fit passes through most rows."""
    assert isinstance(fit.loss.family, Bisquare)
    return bool(fit.loss.family.scale <= 2 * fit.loss.family.least_scale)


def with_set_aside(solution: Solution, rows: TrainingRows, fit: Fit) -> Solution:
    """With a note on the rows that have no weight; and without errors, if the others are exact."""
    solution = solution.noting(*_set_aside_notes(rows, solution.coef.hi[:, 0], fit.loss.unit))
    return replace(solution, root=None).noting(_EXACT_FIT) if is_exact(fit) else solution


def _first(setup: Setup, loss: RowsLoss, penalty: Penalty) -> tuple[Matrix, Resistant]:
    """A start that owes nothing to outliers, and its scale."""
    problem, rows, kept, link = setup.problem, setup.problem.rows, setup.kept, loss.family.link
    if rows.n_rows <= len(kept):
        raise FitError(
            f"--robust needs more rows than coefficients, and has {counted(rows.n_rows, 'row')}.\n"
            "Use fewer terms, or leave out --robust."
        )
    if len(kept) > _MOST_SEARCHED:
        start = stages.rough_start(loss, penalty)
        huber = start.loss.family
        assert isinstance(huber, Bisquare)
        return start.point, Resistant(link, huber.scale, huber.least_scale)
    root, share = problem.linear.decomposition.root, _SAMPLE_ROWS / rows.n_rows
    sample = WeightedSample.of(rows.batches, root, share, _ROWS_PER_LEVEL, 2 * _SAMPLE_ROWS)
    roots = np.sqrt(sample.weights)
    x, y = sample.x * roots[:, None], sample.target * roots
    least, effort = stages.least_scale(y), _QUICK if problem.for_validation else _THOROUGH
    starts = promising_starts(x[:, kept], y, indicator_columns(sample.x[:, kept]), effort, least)
    # The sample is fitted in the frame's columns, and without any penalty.
    basis, frame = setup.coefficients(loss.frame, np.eye(len(kept))), Frame.identity(len(kept))
    x, ends = x @ basis, []
    own = RowsLoss(HeldBatch(Batch(DesignMatrix(x), y[:, None])), loss.family, frame, 1.0, len(y))
    for found, scale in starts:
        family, point = Resistant(link, scale, least), np.linalg.solve(basis[kept], found[:, None])
        ends.append(s_estimate(own, Penalty(), point, family, Precision(_COMPARED)))
    best = min(ends, key=lambda end: end.loss.unit)
    # A level whose rows are all set aside could never come back, so it moves to their median.
    end, scale = best.point, best.loss.unit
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


@dataclass(frozen=True, slots=True)
class _Worst:
    """How many rows lie beyond the cut-off, and the furthest of them."""

    count: int
    rows: list[tuple[float, float, Places]]  # minus the distance, the residual, and the row

    def merge(self, other: Self) -> Self:
        rows = sorted(self.rows + other.rows, key=lambda row: row[0])
        return type(self)(self.count + other.count, rows[:_NAMED])


def _set_aside_notes(rows: TrainingRows, coef: Vector, scale: float) -> Iterator[Note]:
    step, size = partial(_worst, rows.encoder, coef, scale), chunk_rows(rows.design.row_entries)
    worst = rows.dataset.reduce(step, size, "Checking")
    named, last_file = [], ""
    for _, residual, row in worst.rows:
        place = row.locate(0)
        file, line = place.rpartition(", ")[::2]
        named.append(f"{line if file == last_file else place} ({residual:+.3g})")
        last_file = file
    if named:
        message = (
            f"Set aside {worst.count:,} of {rows.n_rows:,} rows, which lie more than "
            f"{EFFICIENT:.2g} robust SDs from the fit and have no weight in it. The worst, with "
            f"their residuals: {listing(named)}."
        )
        yield Note("set-aside", message)


def _worst(encoder: Encoder, coef: Vector, scale: float, rows: Rows) -> _Worst:
    residuals = encoder.targets(rows)[:, 0] - encoder.wide_predictors(rows) @ coef
    distances = np.abs(residuals if rows.weights is None else residuals * np.sqrt(rows.weights))
    beyond = np.flatnonzero(distances >= EFFICIENT * scale)
    furthest = beyond[np.argsort(-distances[beyond], kind="stable")[:_NAMED]]
    places = (Places.of(rows.block, rows.indices[[j]]) for j in furthest)
    found = zip(-distances[furthest], residuals[furthest], places, strict=True)
    return _Worst(len(beyond), list(found))
