"""Profile intervals: how far a parameter can move, with the others refitted, before the loss rises.

An end lies where the loss has risen as much as a linear model's would at the end of its symmetric
interval. With classical errors that is Bates and Watts's interval. With others, it keeps the
profile's shape and takes their width.
"""

import math
from dataclasses import replace

import numpy as np

from leastwise.numeric import Matrix, Vector
from leastwise.penalties.penalty import Penalty
from leastwise.solvers.core.loop import minimise
from leastwise.solvers.curve.loss import CurveLoss
from leastwise.solvers.curve.search import loss_at

_MOST_TRIALS, _MOST_STEPS = 40, 30
# In half-widths of the symmetric interval: the shortest first trial, and the furthest.
_NEAREST, _OPEN = 1 / 64, 1e5


def profile_intervals(
    loss: CurveLoss, point: Matrix, root: Matrix, reaches: Vector, tolerance: float
) -> Matrix:
    """By parameter and end; infinite where open. RRᵀ inverts the Hessian at the minimum `point`.

    `reaches` are the half-widths of the symmetric intervals, and `tolerance` is a share of them.
    """
    least, ends = loss.expand(point, curvature=False).loss, np.full((len(point), 2), np.nan)
    for j in np.flatnonzero(reaches > 0).tolist():
        own = replace(loss, linear=[k for k in loss.linear if k != j])
        size = math.hypot(*root[j])
        # How the others follow this one in a linear model, over one half-width.
        trace, rise = root @ (root[j, :, None] / size) / size * reaches[j], (reaches[j] / size) ** 2
        for side, sign in enumerate((-1, 1)):
            distance = _distance(own, point, j, sign * trace, least, rise / 2, tolerance)
            ends[j, side] = point[j, 0] + sign * distance * reaches[j]
    return ends


def _distance(
    loss: CurveLoss, point: Matrix, j: int, trace: Matrix, least: float, rise: float, close: float
) -> float:
    """In half-widths: where the root of the profile's rise, over that of `rise`, reaches 1."""
    penalty = Penalty(free=np.delete(np.arange(len(point)), j))
    precision = loss.damped(point, decrement=close * rise / 10)
    low, high, last, inside = 0.0, math.inf, (0.0, 0.0), point
    # A long first step could leap over a pole, and those tend to lie near 0.
    at = float(np.clip(0.4 * abs(point[j, 0] / trace[j, 0]), _NEAREST, 1))
    for _ in range(_MOST_TRIALS):
        found = loss.expand(inside + (at - low) * trace, curvature=True)
        if found.loss > least + 2 * rise:
            alone = inside + (at - low) * trace * (np.arange(len(point)) == j)[:, None]
            found = min(found, loss.expand(alone, curvature=True), key=lambda each: each.loss)
        value, reached = found.loss, found.point
        if len(point) > 1 + len(loss.linear):
            end = minimise(loss, penalty, found, precision, most_hessians=_MOST_STEPS)
            value, reached = loss_at(end), end.point
        ratio = math.sqrt(max(value - least, 0) / rise)
        slope, last = (ratio - last[1]) / (at - last[0]), (at, ratio)
        if abs(ratio - 1) < close:
            return at + (1 - ratio) / max(slope, 0.01 / at)
        if ratio < 1:
            low, inside, trace = at, reached, (reached - inside) / (at - low)
        else:
            high = at
        at = min(at + (1 - ratio) / slope if slope > 0 else math.inf, (4 if at > 1 else 2) * at)
        if not low < at < high:
            at = (low + high) / 2
        if at > _OPEN or high - low < close * at / 100:
            break
    return math.inf if high == math.inf else at
