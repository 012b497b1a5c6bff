"""A local minimum of the bisquare loss, by reweighted least squares and then Newton's method."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from leastwise.families import bisquare
from leastwise.families.bisquare import BREAKDOWN, RESISTANT
from leastwise.numeric import Matrix, Vector
from leastwise.numeric.products import cross, square
from leastwise.summary.batches import Batch
from leastwise.summary.sums import Sums

# One pass over some rows.
Pass = Callable[[Callable[[Batch], Sums]], Sums]

_MOST_STEPS = 500
# Under a penalty the fit and the scale can chase each other. Later steps move the scale less.
_BOLD_STEPS, _CAUTION = 30, 0.25
# Newton takes over once reweighting moves the fit by less than this many scales, if the loss
# curves at least this share as much as reweighting takes it to.
_NEAR, _CONVEX = 0.02, 0.01
_DAMPING = 1e-12
# A loss that rises by this share may have done so by rounding.
_ROUNDING = 1e-11
_MOST_SCALE_CHANGE = 1.0


@dataclass(frozen=True, slots=True, eq=False)
class Point:
    """The loss about some coefficients. Its derivatives are in the columns X @ root."""

    coef: Vector
    scale: float
    rho: float  # the sum of `bisquare.rho`
    growth: float  # its fall for each unit of log(scale)
    pull: Vector  # minus the gradient
    reweighted: Matrix  # XᵀWX, which bounds the Hessian
    hessian: Matrix
    steps: int = 0
    converged: bool = False


@dataclass(frozen=True, slots=True, eq=False)
class Reweighting:
    """Some rows, in columns X @ root that are about orthonormal; and a penalty's Hessian."""

    over_rows: Pass
    root: Matrix
    penalty: Matrix
    n_rows: int
    residual_df: float
    # A scale below this is rounding: most rows are fitted exactly.
    least_scale: float

    def at(self, coef: Vector, scale: float, cutoff: float) -> Point:
        """One pass."""
        sums = self.over_rows(partial(_sums, self.root, coef, cutoff * scale))
        return Point(coef, scale, *sums.parts)

    def s_estimate(self, coef: Vector, scale: float, tolerance: float) -> Point:
        """The nearby coefficients with the least robust scale of residuals, and that scale."""
        return self._descend(coef, scale, RESISTANT, tolerance, rescale=True)

    def m_estimate(self, coef: Vector, scale: float, tolerance: float) -> Point:
        """The nearby minimum of the efficient loss, at this scale."""
        return self._descend(coef, scale, bisquare.EFFICIENT, tolerance, rescale=False)

    def _descend(
        self, coef: Vector, scale: float, cutoff: float, tolerance: float, *, rescale: bool
    ) -> Point:
        """Until a step moves the fit, and the scale, by less than `tolerance` scales."""
        point, may_leap = self.at(coef, scale, cutoff), True
        for steps in range(1, _MOST_STEPS):
            step, is_newton = self._step(point, may_leap)
            change = self._scale_change(point, step) if rescale else 0.0
            change *= _CAUTION ** min(steps // _BOLD_STEPS, 2)
            scale = max(point.scale * math.exp(change), self.least_scale)
            move = float(np.linalg.norm(step)) / math.sqrt(self.n_rows)
            allowed = max(tolerance * scale, self.least_scale / 100)
            if move <= allowed and abs(scale - point.scale) <= allowed:
                coef = point.coef + self.root @ step
                return replace(point, coef=coef, scale=scale, steps=steps, converged=True)
            trial = self.at(point.coef + self.root @ step, scale, cutoff)
            # Reweighting always lowers the loss, and Newton's step may not.
            may_leap = not is_newton or not self._is_worse(trial, point, cutoff)
            if may_leap:
                point = trial
        return replace(point, steps=_MOST_STEPS)

    def _step(self, point: Point, may_leap: bool) -> tuple[Vector, bool]:
        """In the columns X @ root, and whether it is Newton's."""
        penalty = self.root.T @ self.penalty @ self.root
        pull = point.pull - point.coef @ self.penalty @ self.root
        # Damping holds still a level whose rows are all set aside.
        damped = penalty + _DAMPING * np.eye(len(pull))
        step = np.linalg.solve(point.reweighted + damped, pull)
        if may_leap and np.linalg.norm(step) < _NEAR * point.scale * math.sqrt(self.n_rows):
            margin = point.hessian + damped - _CONVEX * point.reweighted
            if np.linalg.eigvalsh(margin).min(initial=1) > 0:
                return np.linalg.solve(point.hessian + damped, pull), True
        return step, False

    def _scale_change(self, point: Point, step: Vector) -> float:
        """Newton's step in log(scale), towards the sum of rho that defines the scale."""
        excess = point.rho - BREAKDOWN * self.residual_df
        # A penalty pulls against the loss, so the step changes that sum to first order.
        against = float(point.coef @ self.penalty @ self.root @ step)
        excess -= 6 * against / (RESISTANT * point.scale) ** 2
        change = excess / max(point.growth, abs(excess) / _MOST_SCALE_CHANGE, np.finfo(float).tiny)
        return float(change)

    def _is_worse(self, trial: Point, point: Point, cutoff: float) -> bool:
        """At the scale of `point`, to first order."""
        rho = trial.rho + (trial.growth + point.growth) / 2 * math.log(trial.scale / point.scale)
        penalty = (trial.coef - point.coef) @ self.penalty @ (trial.coef + point.coef) / 2
        rise = rho - point.rho + 6 * penalty / (cutoff * point.scale) ** 2
        return bool(rise > _ROUNDING * self.n_rows)


def weighted_residuals(batch: Batch, coef: Vector) -> Vector:
    """Each times the root of its weight, so that all have one scale."""
    residuals: Vector = batch.target[:, 0] - batch.x @ coef
    return residuals if batch.weights is None else residuals * np.sqrt(batch.weights)


def weighted_columns(batch: Batch, root: Matrix) -> Matrix:
    """X @ root, with each row times the root of its weight."""
    white = batch.x @ root
    return white if batch.weights is None else white * np.sqrt(batch.weights)[:, None]


def _sums(root: Matrix, coef: Vector, cutoff: float, batch: Batch) -> Sums:
    residuals, white = weighted_residuals(batch, coef), weighted_columns(batch, root)
    with np.errstate(over="ignore"):
        ratios = np.clip(residuals / cutoff, -1, 1)
    weights = bisquare.weight(ratios)
    return Sums(
        (
            float(bisquare.rho(ratios).sum()),
            6 * float(weights @ np.square(ratios)),
            cross(white, weights * residuals),
            square(white * bisquare.room(ratios)[:, None]),
            cross(white, white * bisquare.curvature(ratios)[:, None]),
        )
    )
