"""Newton's method with step halving. It is the same in any units."""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from leastwise.numeric import Matrix
from leastwise.solvers.objective import Point


class Objective(Protocol):
    def at(self, coef: Matrix, *, curvature: bool) -> Point: ...


@dataclass(frozen=True, slots=True, eq=False)
class OptimizeResult:
    coef: Matrix
    point: Point  # the last one evaluated, within the tolerance of `coef` if converged
    iterations: int
    converged: bool


@dataclass(frozen=True, slots=True, eq=False)
class Newton:
    """Stops when a step moves the scores by less than `tolerance`: as a root mean square, and
    relative to their size where they are large.

    The loss would be a poor guide: it also stops changing where classes are separated, while
    the scores of those rows go on growing.
    """

    # ‖ruler @ w‖ is the root mean square of the scores Xw.
    metric: Matrix
    tolerance: float = 1e-10
    # Near the minimum, save the cost of new Hessians until the last step.
    reuse_hessian: bool = False

    @np.errstate(over="ignore")  # a wild step fails the test of descent
    def minimise(
        self, objective: Objective, start: Matrix, most_steps: int, hessian: Matrix | None = None
    ) -> OptimizeResult:
        """`hessian` is an estimate to begin with. Steps without a new one are not limited."""
        point = objective.at(start, curvature=hessian is None)
        last_move, iteration = math.inf, 0
        most_steps *= math.isfinite(point.value)
        while most_steps > 0:
            iteration += 1
            fresh = point.hessian is not None
            hessian, most_steps = point.hessian if fresh else hessian, most_steps - fresh
            assert hessian is not None
            step = _solve(hessian, point.downhill)
            moved = None
            if step is not None:
                size = max(float(np.linalg.norm(self.metric @ point.coef)) / 3, 1)
                move = float(np.linalg.norm(self.metric @ step)) / size
                stalled = not self.reuse_hessian and last_move / 2 < move < 1e3 * self.tolerance
                if fresh and (move < self.tolerance or stalled):
                    return OptimizeResult(point.coef + step, point, iteration, True)
                # With an old Hessian, each step shrinks the next by about the same ratio.
                ratio = move if fresh else 0.1 if iteration == 1 else move / last_move
                reuse = self.reuse_hessian and ratio < 0.4 and move * ratio > self.tolerance / 2
                moved = self._descend(objective, point, step * 30 / max(move, 30), not reuse)
                last_move = move or math.inf
            if moved is None and fresh:
                break
            moved = moved or objective.at(point.coef, curvature=True)
            if moved.hessian is None:
                hessian = _updated(hessian, point, moved)
            point = moved
        return OptimizeResult(point.coef, point, iteration, False)

    @staticmethod
    def _descend(objective: Objective, point: Point, step: Matrix, curvature: bool) -> Point | None:
        promised = float((step * point.downhill).sum())
        for halvings in range(40):
            length = 0.5**halvings
            trial = objective.at(point.coef + length * step, curvature=curvature)
            rounding = 1e-12 * (abs(point.value) + abs(point.loss))
            if trial.value <= point.value - 1e-4 * length * promised + rounding:
                return trial
        return None


def inverse_root(hessian: Matrix) -> Matrix:
    """L with L Lᵀ = the inverse."""
    return np.linalg.inv(np.linalg.cholesky(hessian).T)


def _updated(hessian: Matrix, before: Point, after: Point) -> Matrix:
    """BFGS: the least change that agrees with how the gradient changed over a step."""
    step = (after.coef - before.coef).T.ravel()
    seen, expected = (before.downhill - after.downhill).T.ravel(), hessian @ step
    if not (step @ seen > 0 and step @ expected > 0):
        return hessian
    return (
        hessian
        + np.outer(seen, seen / (step @ seen))
        - np.outer(expected, expected / (step @ expected))
    )


def _solve(hessian: Matrix, downhill: Matrix) -> Matrix | None:
    scale = np.sqrt(hessian.diagonal())
    if not (scale > 0).all():
        return None
    try:
        scaled = np.linalg.solve(hessian / scale / scale[:, None], downhill.T.ravel() / scale)
    except np.linalg.LinAlgError:
        return None
    step: Matrix = (scaled / scale).reshape(downhill.shape[::-1]).T
    return step if np.isfinite(step).all() and (step * downhill).sum() >= 0 else None
