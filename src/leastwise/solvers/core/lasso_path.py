"""Follows the lasso's minimum down a list of strengths, with the one loop at each."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from leastwise.errors import FitError
from leastwise.families.family import Family
from leastwise.numeric import Indices, Matrix, Vector
from leastwise.penalties.penalty import Penalty
from leastwise.solvers.core import stages
from leastwise.solvers.core.hessian import Hessian, ratio
from leastwise.solvers.core.loop import Fit, Precision, minimise
from leastwise.solvers.core.loss import Expansion, RowsLoss
from leastwise.solvers.core.setup import Setup
from leastwise.solvers.problem import SharedSums
from leastwise.summary.batches import Batch
from leastwise.summary.sums import Sums

# Up to so many coefficients, it costs less to take them all than to choose among them.
_FEW = 150
# The columns that a working set holds beside those in use: at least so many, or this share more.
_FEWEST_SPARE, _SPARE_SHARE = 100, 0.6
# How many strengths one pass may check, and how many coefficients they may have between them.
_MOST_CHECKED, _MOST_CHECKED_CELLS = 12, 2_000_000
_SLACK = 1e-10


@dataclass(frozen=True, eq=False)
class _SharedLoss(RowsLoss):
    """Over the many rows of a fold. Its fit lies close to those of the other folds, so a pass that
    one of them needed will do for all. Every expansion has its Hessian, and is kept.
    """

    shared: SharedSums

    def expand(self, point: Matrix, *, curvature: bool) -> Expansion:
        return self.read(point, self.shared.at(self.frame.coefficients(point)))

    def nearest(self, point: Matrix, metric: Hessian | None = None) -> Expansion:
        """The expansion that costs no pass and is nearest to a point."""
        frame, known = self.frame, self.shared.known
        if not known:
            return self.expand(point, curvature=True)
        assert frame.scaling is not None
        # Of the points that give each of the known coefficients, those nearest to this one.
        gaps = frame.scaling.solve(np.hstack([coef - frame.coefficients(point) for coef in known]))
        moves = gaps.reshape(len(gaps), len(known), -1) @ np.linalg.pinv(frame.mixing).T
        moves = moves.swapaxes(1, 2).reshape(len(point), -1)
        best = int(((moves if metric is None else metric @ moves) * moves).sum(axis=0).argmin())
        return self.read(point + moves[:, [best]], self.shared.at(known[best]))


def follow(
    setup: Setup, output: int | None, ridge: float, lassos: Sequence[float], precision: Precision
) -> Iterator[Fit]:
    """The fit at each strength; FitError at the first that has none.

    Of many columns only a working set is solved for. A pass then checks, for several strengths
    at once, that no other column should have entered.
    """
    (loss, penalty), problem = setup.objective(output, ridge), setup.problem
    if not problem.family.is_likelihood:
        fit = None
        for lasso in lassos:
            yield (fit := stages.fit_other_loss(loss, penalty.with_lasso(lasso), precision, fit))
        return
    point, n_joint = setup.start(problem.near), loss.frame.n_joint
    along = partial(_along, precision=precision, refits=not problem.for_validation)
    if setup.is_structured or setup.has_summary or penalty.violations or len(point) <= _FEW:
        if not setup.has_summary and (shared := problem.shared_sums()) is not None:
            loss = _SharedLoss(**vars(loss), shared=shared)
            yield from along(loss, penalty, lassos, loss.nearest(point))
        else:
            yield from along(loss, penalty, lassos, setup.first_expansion(loss, point))
        return
    most = max(min(_MOST_CHECKED, _MOST_CHECKED_CELLS // len(point)), 1)
    pressure, done, stride = pressures(loss, penalty, point, [loss.family])[:, 0], 0, most
    while done < len(lassos):
        working = _working_set(penalty, point, pressure, n_joint)
        places = np.r_[(working[:, None] * n_joint + np.arange(n_joint)).ravel(), loss.frame.gaps]
        part, own = setup.objective(output, ridge, working)
        fits = along(part, own, lassos[done:][:stride], part.expand(point[places], curvature=True))
        found = [next(fits)]
        with suppress(FitError):
            found.extend(fits)
        points = np.zeros((len(point), len(found)))
        points[places] = np.hstack([fit.point for fit in found])
        seen = pressures(loss, penalty, points, [fit.loss.family for fit in found])
        outside = np.delete(seen, working, axis=0).max(axis=0, initial=0)
        missed = outside > np.array(lassos[done : done + len(found)]) * (1 + _SLACK)
        n_right = int(missed.argmax()) if missed.any() else len(found)
        yield from found[:n_right]
        # After a miss, the columns that caused it come first. So each round gains something.
        last = min(n_right, len(found) - 1)
        point, pressure, done = points[:, [last]], seen[:, last], done + n_right
        stride = min(n_right + 2, most)


def pressures(loss: RowsLoss, penalty: Penalty, points: Matrix, families: list[Family]) -> Matrix:
    """By plain column and point: the least strength that would keep it at 0, under that family."""
    assert penalty.l1 is not None
    frame, size = loss.frame, len(loss.frame.plain) * loss.frame.n_joint
    coefs = np.hstack([frame.coefficients(point[:, None]) for point in points.T])
    (descents,) = loss.batches.reduce(partial(_descents, families, coefs), "Fitting").parts
    descents = np.hstack([frame.gradient(each) for each in np.hsplit(descents, len(families))])
    gradients = (penalty.gradient(points) - descents)[:size]
    if penalty.signs is not None:
        gradients[penalty.signs[:size, None] * gradients > 0] = 0
    found = ratio(np.abs(gradients), penalty.l1[:size, None])
    return np.asarray(found.reshape(len(frame.plain), frame.n_joint, len(families)).max(axis=1))


def _along(
    loss: RowsLoss,
    penalty: Penalty,
    lassos: Sequence[float],
    here: Expansion,
    *,
    precision: Precision,
    refits: bool,
) -> Iterator[Fit]:
    """An expansion serves all the strengths near it. `refits` is of the family's parameters."""
    if not np.isfinite(here.loss):
        raise FitError(
            "the lasso starts from coefficients of 0, where this link gives no valid mean.\n"
            "Keep the intercept, or use the log link."
        )
    guess = None
    for lasso in lassos:
        run, fit = partial(minimise, loss, penalty.with_lasso(lasso), precision=precision), None
        if isinstance(loss, _SharedLoss):
            # An expansion that other folds have paid for may be near enough.
            fit = run(here, guess=guess, most_hessians=1)
            if not fit.converged and fit.last_step is not None:
                guess = fit.step.point
                fit = run(loss.nearest(guess, fit.step.hessian), guess=guess, most_hessians=1)
        if fit is None or not fit.converged:
            fit = run(here, guess=guess)
        if not fit.converged:
            raise FitError(
                "the lasso did not converge: some fitted means run to the edge of their range.\n"
                "Use a larger --lasso, or add --ridge 1."
            )
        if penalty.blocks is not None:
            penalty = penalty.retuned(fit.penalty.strengths, fit.penalty.axes)
        guess = fit.point
        here = fit.expansion if fit.expansion.hessian else loss.expand(guess, curvature=True)
        yield stages.with_parameters(fit, precision) if refits else fit


def _working_set(penalty: Penalty, point: Matrix, pressure: Vector, n_joint: int) -> Indices:
    """The columns in use, and those that press hardest to enter."""
    used = ((point[:, 0] != 0) | (penalty.l1 == 0)).reshape(-1, n_joint).any(axis=1)
    used = used[: len(pressure)]
    size = int(used.sum() + max(_FEWEST_SPARE // n_joint, _SPARE_SHARE * used.sum(), 1))
    order = np.argsort(-np.where(used, np.inf, pressure), kind="stable")
    return np.sort(order[:size])


@np.errstate(invalid="ignore", over="ignore")
def _descents(families: list[Family], coefs: Matrix, batch: Batch) -> Sums:
    """Minus the gradients. Side by side, so that X is read once for all the coefficients."""
    each = zip(families, np.hsplit(batch.x @ coefs, len(families)), strict=True)
    offset, weights = 0 if batch.offset is None else batch.offset, batch.weights
    found = [f.for_weights(weights).derivatives(eta + offset, batch.y).residuals for f, eta in each]
    return Sums((batch.x.T @ batch.weighted(np.hstack(found)),))
