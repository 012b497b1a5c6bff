"""Profile intervals: how far a parameter can move, with the others refitted, before the loss rises.

An end lies where the loss has risen as much as a linear model's would at the end of its symmetric
interval. With classical errors that is Bates and Watts's interval. With others, it keeps the
profile's shape and takes their width.
"""

import math
from dataclasses import replace

import numpy as np

from leastwise.numeric import Mask, Matrix, Vector
from leastwise.penalties.penalty import Penalty
from leastwise.solvers.core.loop import minimise
from leastwise.solvers.curve.loss import CurveLoss

_MOST_TRIALS, _MOST_STEPS = 40, 30
# Of an end, in half-widths: over rows in memory, and where each trial takes passes.
_CLOSE, _CLOSE_BY_PASSES = 3e-4, 0.02
# In half-widths of the symmetric interval: the shortest first trial, and the furthest.
_NEAREST, _OPEN = 1 / 64, 1e5
# Rounding hides a rise below these shares. So near the minimum, the profile is symmetric anyway.
_OF_LOSS, _OF_RESPONSE = 1e-10, 1e-8


def profile_intervals(
    loss: CurveLoss, sample: CurveLoss, point: Matrix, root: Matrix, reaches: Vector
) -> Matrix:
    """By parameter and end; infinite where open. RRᵀ inverts the Hessian at the minimum `point`.

    `reaches` are the half-widths of the symmetric intervals, and `sample` holds some of the rows.
    """
    ends, is_held = point + np.outer(reaches, [-1, 1]), loss.batches is sample.batches
    sizes = np.hypot.reduce(root, axis=1)
    # By parameter: how the others follow it in a linear model, over one half-width.
    traces, rises = root @ (root.T / sizes) / sizes * reaches, np.square(reaches / sizes) / 2
    bent = np.isfinite(rises)
    if not is_held:
        bent &= ~_is_straight(sample, point, traces, rises * sample.n_rows / loss.n_rows)
    if not bent.any():
        return ends
    at_least = loss.expand(point, curvature=True)
    assert at_least.hessian is not None
    weight = at_least.hessian.curvature / loss.n_rows
    bent &= rises > _OF_LOSS * at_least.loss + weight * (_OF_RESPONSE * loss.unit) ** 2
    close = _CLOSE if is_held else _CLOSE_BY_PASSES
    for j in np.flatnonzero(bent).tolist():
        own = replace(loss, linear=[k for k in loss.linear if k != j])
        for side, sign in enumerate((-1, 1)):
            trace = sign * traces[:, [j]]
            distance = _distance(own, point, j, trace, at_least.loss, rises[j], close)
            ends[j, side] = point[j, 0] + sign * distance * reaches[j]
    return ends


@np.errstate(all="ignore")
def _is_straight(sample: CurveLoss, point: Matrix, traces: Matrix, due: Vector) -> Mask:
    """By trace: whether the curve follows its tangent, in rows that show their `due` rise."""
    (here,) = sample.tangent(point).gathered()
    moved = [sample.tangent(point + trace[:, None], ()).gathered()[0] for trace in traces.T]
    linear = here.x @ traces
    bends = np.hstack([here.target - there.target for there in moved]) - linear
    rises, excess = (here.weighted(np.square(each)).sum(axis=0) / 2 for each in (linear, bends))
    return np.asarray((rises > due / 2) & (excess < _CLOSE_BY_PASSES**2 * rises))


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
            value, reached = end.value, end.point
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
