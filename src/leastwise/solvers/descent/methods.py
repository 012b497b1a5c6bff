"""The methods of descent. Each yields its points for as long as it can."""

import math
from collections import deque
from collections.abc import Iterator

import numpy as np

from leastwise.numeric import Matrix, Vector
from leastwise.solvers.core.frame import Centred
from leastwise.solvers.core.hessian import conjugate_gradients, ratio
from leastwise.solvers.descent.cost import Cost, Point, Printed
from leastwise.summary.batches import Batch

Scaling = Centred | Printed

INERTIA = 0.9
_REMEMBERED = 12
_MOST_TRIALS = 30
# A line search accepts a point where the slope has turned upward by at most this share.
_OVERSHOOT = 0.8
# A cost that rises by more than this share has really risen.
_RISE = 1e-9
_STEPS_PER_EPOCH, _HELD_CELLS = 512, 8_000_000


def gradient_descent(
    cost: Cost, scaling: Scaling, rate: float, inertia: float, adaptive: bool, point: Point
) -> Iterator[Point]:
    """u ← inertia·u - rate·∇E, then w ← w + u, for all the weights at once.

    If `adaptive`, a step that raises the cost is undone: u is reset, and next the rate is halved.
    """
    velocity: Matrix = np.zeros_like(point.coef)
    while True:
        gradient = scaling.transposed_times(point.gradient) / cost.moments.weight
        moving = inertia and velocity.any()
        velocity = inertia * velocity - rate * gradient
        trial = cost.at(point.coef + scaling.times(velocity))
        if not adaptive or trial.value <= point.value * (1 + _RISE):
            point = trial
        else:
            velocity, rate = np.zeros_like(velocity), rate if moving else rate / 2
        yield point


def cg(cost: Cost, point: Point) -> Iterator[Point]:
    """For least squares. Values and gradients are updated, not evaluated, so they drift."""
    coef, value, before = point.coef, point.value, -point.gradient
    for step, after in conjugate_gradients(cost.hessp, cost.preconditioned, before):
        if not step.any():
            return
        coef, value, before = coef + step, max(value - float(np.vdot(step, before)) / 2, 0), after
        yield Point(coef, value, np.nan, -after)


def lbfgs(cost: Cost, point: Point) -> Iterator[Point]:
    """Limited-memory BFGS.

    SciPy's judges steps by the cost, whose rounding hides the last half of the digits; this one
    judges them by the slope, which a convex cost allows.
    """
    scaling, dot = cost.balanced, cost.dot
    history: deque[tuple[Matrix, Matrix, Vector]] = deque(maxlen=_REMEMBERED)
    gradient = scaling.transposed_times(point.gradient)
    reach: Vector = np.array([1 / cost.moments.weight])
    while True:
        direction, shares = -gradient, []
        for step, turn, inverse in reversed(history):
            shares.append(inverse * dot(step, direction))
            direction -= shares[-1] * turn
        direction *= reach
        for step, turn, inverse in history:
            direction += (shares.pop() - inverse * dot(turn, direction)) * step
        found = _line_search(cost, point, scaling.times(direction))
        if found is None:
            return
        point, length = found
        before, gradient = gradient, scaling.transposed_times(point.gradient)
        step, turn = length * direction, gradient - before
        curvature = dot(step, turn)
        history.append((step, turn, ratio(1, curvature)))
        reach = np.where(curvature > 0, ratio(curvature, dot(turn, turn)), reach)
        yield point


def _line_search(cost: Cost, point: Point, direction: Matrix) -> tuple[Point, Vector] | None:
    """A step along `direction` that does not go far past the lowest point on that line."""
    promised = -cost.dot(direction, point.gradient)
    length: Vector = (promised > 0).astype(float)
    if not length.any():
        return None
    # Each row's loss is rounded, however small their sum has become.
    rounding = 1e-15 * cost.moments.weight * float(cost.balanced_spreads.max()) ** 2
    ceiling = point.value * (1 + 1e-12) + rounding
    for _ in range(_MOST_TRIALS):
        trial = cost.at(point.coef + length * direction)
        left = -cost.dot(direction, trial.gradient)
        too_far = (length > 0) & ~(left >= -_OVERSHOOT * promised)
        if not (cost.is_quadratic or trial.value <= ceiling):
            too_far[:] = True
        if not too_far.any():
            return trial, length
        # Where the slope would reach 0 if it were linear.
        length = length * np.where(too_far, ratio(promised, promised - left).clip(0.01, 0.6), 1)
    return None


class _Adam:
    """Each weight's mean gradient over its root mean square, both with fading memory."""

    def __init__(self) -> None:
        self._steps = 0
        self._mean: Matrix = np.zeros(1)
        self._square: Matrix = np.zeros(1)

    def direction(self, gradient: Matrix) -> Matrix:
        self._steps += 1
        self._mean = 0.9 * self._mean + 0.1 * gradient
        self._square = 0.999 * self._square + 0.001 * np.square(gradient)
        size = np.sqrt(self._square / (1 - 0.999**self._steps))
        # Relative to the largest, so that it does not depend on the response's unit.
        size += 1e-8 * size.max(axis=0) + np.finfo(float).tiny
        direction: Matrix = self._mean / (1 - 0.9**self._steps) / size
        return direction

    def halt(self) -> None:
        self._mean = np.zeros(1)


def stochastic_descent(
    cost: Cost,
    scaling: Scaling,
    rate: float,
    point: Point,
    *,
    size: int,
    seed: int,
    is_adam: bool,
    adaptive: bool,
) -> Iterator[Point]:
    """SGD or Adam on mini-batches of this size, an epoch at a time.

    An epoch draws its rows from the whole table, so the table's order does not matter. If
    `adaptive`, one that raises the cost is undone and the rate is halved.
    """
    batches, random = cost.batches, np.random.default_rng(seed)
    most = min(_STEPS_PER_EPOCH * size, max(_HELD_CELLS / batches.row_entries, size))
    share = most / batches.n_rows
    whole = batches.draw(1.0, 0) if share >= 1 else None
    adam, ceiling = (_Adam(), math.inf) if is_adam else (None, rate)
    while True:
        drawn = whole or batches.draw(share, int(random.integers(2**62)))
        shuffled = drawn.take(random.permutation(len(drawn.y)))
        trial = cost.at(_epoch(cost, scaling, shuffled, size, point, rate, adam))
        if not adaptive or trial.value <= point.value * (1 + 1e-13):
            point, rate = trial, min(rate * 1.1, ceiling) if adaptive else rate
        else:
            rate /= 2
            if adam is not None:
                adam = adam if math.isfinite(trial.value) else _Adam()
                adam.halt()
        yield point


def _epoch(
    cost: Cost, scaling: Scaling, rows: Batch, size: int, at: Point, rate: float, adam: _Adam | None
) -> Matrix:
    """Each mini-batch's gradient is corrected by how far it was from the full gradient `at` the
    epoch's start (SVRG), so the noise dies away near the minimum and the rate need not.
    """
    family, coef = cost.problem.family, at.coef
    anchored = family.derivatives(rows.eta(coef), rows.y).residuals
    stands_for = cost.batches.n_rows / max(min(size, len(rows.y)), 1)
    for start in range(0, len(rows.y), size):
        batch = rows.take(chosen := slice(start, start + size))
        change = anchored[chosen] - family.derivatives(batch.eta(coef), batch.y).residuals
        gradient = at.gradient + stands_for * (batch.x.T @ batch.weighted(change))
        gradient += cost.penalty_gradient(coef - at.coef)
        step = scaling.transposed_times(gradient) / cost.moments.weight
        coef = coef - scaling.times(rate * (adam.direction(step) if adam else step))
    return coef
