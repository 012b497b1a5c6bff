"""Follows the lasso's minimum down a list of strengths, with the one loop at each."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from leastwise.errors import FitError
from leastwise.families.family import Family
from leastwise.numeric import Indices, Matrix, Vector
from leastwise.solvers.core.loop import Precision, minimise
from leastwise.solvers.core.loss import Expansion, RowsLoss
from leastwise.solvers.core.setup import Objective, Setup
from leastwise.solvers.core.shared import SharedLoss
from leastwise.solvers.core.stages import Fit
from leastwise.summary.batches import Batch
from leastwise.summary.sums import Sums

# Up to so many coefficients, it costs less to take them all than to choose among them.
_FEW = 150
# The columns that a working set holds beside those in use: at least so many, or this share more.
_FEWEST_SPARE, _SPARE_SHARE = 100, 0.6
# How many strengths one pass may check, and how many coefficients they may have between them.
_MOST_CHECKED, _MOST_CHECKED_CELLS = 12, 2_000_000
_SLACK = 1e-10


def follow(
    setup: Setup, output: int | None, ridge: float, lassos: Sequence[float], precision: Precision
) -> Iterator[tuple[Objective, Fit]]:
    """The fit at each strength; FitError at the first that has none.

    Of many columns only a working set is solved for. A pass then checks, for several strengths
    at once, that no other column should have entered.
    """
    whole = setup.objective(output, ridge)
    point, loss, n_joint = setup.start(whole, setup.problem.near), whole.loss, whole.frame.n_joint
    takes_all = setup.is_structured or whole.penalty.violations is not None or len(point) <= _FEW
    takes_all |= bool(loss.family.parameters) and not (setup.wide or setup.problem.for_validation)
    if takes_all or not isinstance(loss, RowsLoss):
        if isinstance(loss, RowsLoss) and (shared := setup.problem.shared_sums()) is not None:
            loss = SharedLoss.of(loss, shared)
            yield from _along(replace(whole, loss=loss), lassos, loss.nearest(point), precision)
        else:
            yield from _along(whole, lassos, setup.first_expansion(whole, point), precision)
        return
    most = max(min(_MOST_CHECKED, _MOST_CHECKED_CELLS // len(point)), 1)
    pressure, done, stride = pressures(whole, point)[:, 0], 0, most
    while done < len(lassos):
        working = _working_set(whole, point, pressure)
        places = (working[:, None] * n_joint + np.arange(n_joint)).ravel()
        places = np.r_[places, whole.frame.gaps]
        part, found = setup.objective(output, ridge, working), []
        first = part.loss.expand(point[places], curvature=True)
        try:
            for each in _along(part, lassos[done : done + stride], first, precision):
                found.append(each)
        except FitError:
            if not found:
                raise
        points = np.zeros((len(point), len(found)))
        points[places] = np.hstack([fit.minimum.point for _, fit in found])
        seen = pressures(whole, points)
        outside = np.delete(seen, working, axis=0).max(axis=0, initial=0)
        missed = outside > np.array(lassos[done : done + len(found)]) * (1 + _SLACK)
        n_right = int(missed.argmax()) if missed.any() else len(found)
        yield from found[:n_right]
        # After a miss, the columns that caused it come first. So each round gains something.
        last = min(n_right, len(found) - 1)
        point, pressure, done = points[:, [last]], seen[:, last], done + n_right
        stride = min(n_right + 2, most)


def pressures(objective: Objective, points: Matrix) -> Matrix:
    """By plain column and point: the least strength that would keep it at 0."""
    loss, penalty, frame = objective.loss, objective.penalty, objective.frame
    assert penalty.l1 is not None
    if isinstance(loss, RowsLoss) and points.shape[1] > 1:
        coefs = np.array([frame.coefficients(point[:, None]) for point in points.T])
        (descents,) = loss.batches.reduce(partial(_descents, loss.family, coefs), "Fitting").parts
        gradients = -np.hstack([frame.gradient(descent) for descent in descents])
    else:
        gradients = loss.expand(points, curvature=False).gradient
    size = len(frame.plain) * frame.n_joint
    gradients, weights = (gradients + penalty.gradient(points))[:size], penalty.l1[:size, None]
    if penalty.signs is not None:
        gradients[penalty.signs[:size, None] * gradients > 0] = 0
    found = np.abs(gradients) / np.where(weights > 0, weights, np.inf)
    return np.asarray(found.reshape(len(frame.plain), frame.n_joint, -1).max(axis=1))


def _along(
    objective: Objective, lassos: Sequence[float], here: Expansion, precision: Precision
) -> Iterator[tuple[Objective, Fit]]:
    """An expansion serves all the strengths near it."""
    loss, guess = objective.loss, None
    if not np.isfinite(here.loss):
        raise FitError(
            "the lasso starts from coefficients of 0, where this link gives no valid mean.\n"
            "Keep the intercept, or use the log link."
        )
    for lasso in lassos:
        run = partial(minimise, loss, objective.at(lasso), precision=precision)
        if isinstance(loss, SharedLoss):
            # An expansion that other folds have paid for may be near enough.
            found = run(here, guess=guess, most_hessians=1)
            if not found.converged and found.step is not None:
                guess = found.step.point
                borrowed = loss.nearest(guess, found.step.hessian)
                found = run(borrowed, guess=guess, most_hessians=1)
            if not found.converged:
                found = run(here, guess=guess)
        else:
            found = run(here, guess=guess)
        if not found.converged or found.step is None:
            raise FitError(
                "the lasso did not converge: some fitted means run to the edge of their range.\n"
                "Use a larger --lasso, or add --ridge 1."
            )
        if objective.penalty.blocks is not None:
            tuned = found.step.penalty.strengths, found.step.penalty.axes
            objective = replace(objective, penalty=objective.penalty.retuned(*tuned))
        here, guess = found.expansion, found.point
        yield objective, Fit(loss, found)


def _working_set(objective: Objective, point: Matrix, pressure: Vector) -> Indices:
    """The columns in use, and those that press hardest to enter."""
    n_joint = objective.frame.n_joint
    used = ((point[:, 0] != 0) | (objective.penalty.l1 == 0)).reshape(-1, n_joint).any(axis=1)
    used = used[: len(pressure)]
    size = int(used.sum() + max(_FEWEST_SPARE // n_joint, _SPARE_SHARE * used.sum(), 1))
    order = np.argsort(-np.where(used, np.inf, pressure), kind="stable")
    return np.sort(order[:size])


@np.errstate(invalid="ignore", over="ignore")
def _descents(family: Family, coefs: Matrix, batch: Batch) -> Sums:
    """Minus the gradients. Side by side, so that X is read once for all the coefficients."""
    etas = np.split(batch.x @ np.hstack(list(coefs)), len(coefs), axis=1)
    offset = 0 if batch.offset is None else batch.offset
    residuals = np.hstack([family.derivatives(eta + offset, batch.y).residuals for eta in etas])
    return Sums((np.array(np.split(batch.x.T @ batch.weighted(residuals), len(coefs), axis=1)),))
