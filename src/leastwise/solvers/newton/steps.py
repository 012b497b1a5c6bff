"""Newton's method with step halving, for any objective. It is the same in any units."""

import math
from dataclasses import dataclass

import numpy as np

from leastwise.numeric import Matrix
from leastwise.solvers.newton.likelihood import Objective, Point

# Moves are root mean squares of the change in eta, relative to eta itself where that passes this.
_LARGE_ETA = 3
_LONGEST_MOVE, _SHORT_MOVE = 30, 1e-6
# Moves that no longer shrink, this near the tolerance, are rounding.
_NEAR_TOLERANCE = 1e3
# An old Hessian is kept while each step is at most this share of the one before.
_GOOD_CONTRACTION, _ASSUMED_CONTRACTION = 0.4, 0.1
_MOST_HALVINGS, _SUFFICIENT_DECREASE = 40, 1e-4


@dataclass(frozen=True, slots=True, eq=False)
class OptimizeResult:
    """Where the steps ended."""

    coef: Matrix
    point: Point  # the last one evaluated, within the tolerance of `coef` if converged
    iterations: int
    converged: bool


@dataclass(frozen=True, slots=True, eq=False)
class NewtonSteps:
    """Stops when a step moves the linear predictors by less than `tolerance`.

    The loss would be a poor guide: it also stops changing where classes are separated, while
    the linear predictors of those rows go on growing.
    """

    # ‖metric @ w‖ is the root mean square of Xw, in the link's unit.
    metric: Matrix
    tolerance: float = 1e-10
    # Near the minimum, save the cost of new Hessians until the last step.
    reuse_hessian: bool = False

    @np.errstate(over="ignore")  # a wild step fails the test of descent
    def minimise(
        self, objective: Objective, start: Matrix, most_hessians: int, hessian: Matrix | None = None
    ) -> OptimizeResult:
        """The minimum. `hessian` is an estimate to begin with."""
        point = objective.at(start, curvature=hessian is None)
        last_move, iteration, n_hessians = math.inf, 0, 0
        while n_hessians < most_hessians and math.isfinite(point.value):
            iteration += 1
            fresh = point.hessian is not None
            if fresh:
                hessian, n_hessians = point.hessian, n_hessians + 1
            assert hessian is not None
            step, moved = newton_step(hessian, point.gradient), None
            if step is not None:
                move = self._move(point.coef, step)
                if fresh and self._has_arrived(move, last_move):
                    return OptimizeResult(point.coef + step, point, iteration, True)
                # With an old Hessian, each step shrinks the next by about the same ratio.
                if fresh:
                    ratio = move
                else:
                    ratio = move / last_move if iteration > 1 else _ASSUMED_CONTRACTION
                moved = _line_search(objective, point, step, move, self._renews(move, ratio))
                last_move = move or math.inf
            if moved is None and fresh:
                break
            moved = moved or objective.at(point.coef, curvature=True)
            if moved.hessian is None:
                hessian = _bfgs_update(hessian, point, moved)
            point = moved
        return OptimizeResult(point.coef, point, iteration, False)

    def _move(self, coef: Matrix, step: Matrix) -> float:
        size = max(float(np.linalg.norm(self.metric @ coef)) / _LARGE_ETA, 1)
        return float(np.linalg.norm(self.metric @ step)) / size

    def _has_arrived(self, move: float, last_move: float) -> bool:
        stalled = last_move / 2 < move < _NEAR_TOLERANCE * self.tolerance
        return move < self.tolerance or (stalled and not self.reuse_hessian)

    def _renews(self, move: float, ratio: float) -> bool:
        """Whether the next point needs its own Hessian: the old one is poor, or it is the last."""
        last = move * ratio <= self.tolerance / 2
        return not self.reuse_hessian or ratio >= _GOOD_CONTRACTION or last


def newton_step(hessian: Matrix, gradient: Matrix) -> Matrix | None:
    """-H⁻¹g, or None if that is no direction of descent."""
    scale = np.sqrt(hessian.diagonal())
    if not (scale > 0).all():
        return None
    try:
        scaled = np.linalg.solve(hessian / scale / scale[:, None], -gradient.T.ravel() / scale)
    except np.linalg.LinAlgError:
        return None
    step: Matrix = (scaled / scale).reshape(gradient.shape[::-1]).T
    return step if np.isfinite(step).all() and (step * gradient).sum() <= 0 else None


def inverse_root(hessian: Matrix) -> Matrix:
    """L with L Lᵀ = the inverse."""
    return np.linalg.inv(np.linalg.cholesky(hessian).T)


def _line_search(
    objective: Objective, point: Point, step: Matrix, move: float, curvature: bool
) -> Point | None:
    step = step * _LONGEST_MOVE / max(move, _LONGEST_MOVE)
    promised = -float((step * point.gradient).sum())
    rounding = 1e-12 * (abs(point.value) + abs(point.loss))
    for halvings in range(_MOST_HALVINGS):
        length = 0.5**halvings
        trial = objective.at(point.coef + length * step, curvature=curvature)
        if trial.value <= point.value - _SUFFICIENT_DECREASE * length * promised + rounding:
            return trial
        # With counts in the millions the loss is too rough for a short step, but its slope is not.
        flatter = abs(float((step * trial.gradient).sum())) < promised / 2
        if move < _SHORT_MOVE and flatter and math.isfinite(trial.value):
            return trial
    return None


def _bfgs_update(hessian: Matrix, before: Point, after: Point) -> Matrix:
    """The least change that agrees with how the gradient changed over a step."""
    step = (after.coef - before.coef).T.ravel()
    seen, expected = (after.gradient - before.gradient).T.ravel(), hessian @ step
    if not (step @ seen > 0 and step @ expected > 0):
        return hessian
    return (
        hessian
        + np.outer(seen, seen / (step @ seen))
        - np.outer(expected, expected / (step @ expected))
    )
