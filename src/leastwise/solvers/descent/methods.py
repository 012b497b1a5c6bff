"""Methods that see all the rows in each step. Each yields its points for as long as it can."""

from collections import deque
from collections.abc import Callable, Iterator

import numpy as np

from leastwise.numeric import Matrix, Vector
from leastwise.solvers.descent.cost import Cost
from leastwise.solvers.descent.objective import Point
from leastwise.solvers.scaling import Scaling

INERTIA = 0.9
_REMEMBERED = 12
_MOST_TRIALS = 30
# A line search accepts a point where the slope has turned upward by at most this share.
_OVERSHOOT = 0.8
# A cost that rises by more than this share has really risen.
_RISE = 1e-9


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


def conjugate_gradients(
    cost: Cost, hessp: Callable[[Matrix], Matrix], point: Point
) -> Iterator[Point]:
    """For a quadratic cost, whose Hessian times a direction is `hessp`.

    The values and gradients are updated, not evaluated, so they drift by rounding.
    """
    scaling, dot = cost.balanced, cost.dot
    coef, value, gradient = point.coef, point.value, point.gradient
    direction: Matrix = np.zeros_like(coef)
    last: Vector = np.ones(1)
    while True:
        residual = scaling.transposed_times(gradient)
        size = dot(residual, residual)
        direction = _ratio(size, last) * direction - scaling.times(residual)
        product = hessp(direction)
        length, last = _ratio(size, dot(direction, product)), size
        if not length.any():
            return
        coef, gradient = coef + length * direction, gradient + length * product
        value = max(value - float(length @ size) / 2, 0)
        yield Point(coef, value, np.nan, gradient)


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
        history.append((step, turn, _ratio(np.ones(1), curvature)))
        reach = np.where(curvature > 0, _ratio(curvature, dot(turn, turn)), reach)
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
        length = length * np.where(too_far, _ratio(promised, promised - left).clip(0.01, 0.6), 1)
    return None


def _ratio(top: Vector, bottom: Vector) -> Vector:
    """0 where an output has arrived, and there is nothing left to divide."""
    return top / np.where(bottom > 0, bottom, np.inf)
