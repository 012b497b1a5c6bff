"""Methods that see all the rows in each step. Each yields its points for as long as it can."""

from collections import deque
from collections.abc import Callable, Iterator

import numpy as np

from leastwise.numeric import Matrix, Vector
from leastwise.solvers.descent.cost import Cost
from leastwise.solvers.descent.scaling import Scaling
from leastwise.solvers.objective import Point

INERTIA = 0.9
_REMEMBERED = 12


def gradient_descent(
    cost: Cost, scaling: Scaling, rate: float, inertia: float, point: Point
) -> Iterator[Point]:
    """u ← inertia·u - rate·∇E, then w ← w + u, for all the weights at once."""
    velocity: Matrix = np.zeros_like(point.coef)
    while True:
        downhill = scaling.transposed_times(point.downhill) / cost.moments.weight
        velocity = inertia * velocity + rate * downhill
        point = cost.at(point.coef + scaling.times(velocity))
        yield point


def conjugate_gradients(
    cost: Cost, bend: Callable[[Matrix], Matrix], point: Point
) -> Iterator[Point]:
    """For a quadratic cost with the Hessian `bend`.

    The values and gradients are updated, not evaluated, so they drift by rounding.
    """
    scaling, dot = cost.balanced, cost.dot
    coef, value, downhill = point.coef, point.value, point.downhill
    direction: Matrix = np.zeros_like(coef)
    last: Vector = np.ones(1)
    while True:
        residual = scaling.transposed_times(downhill)
        size = dot(residual, residual)
        direction = scaling.times(residual) + _ratio(size, last) * direction
        bent = bend(direction)
        length, last = _ratio(size, dot(direction, bent)), size
        if not length.any():
            return
        coef, downhill = coef + length * direction, downhill - length * bent
        value = max(value - float(length @ size) / 2, 0)
        yield Point(coef, value, np.nan, downhill, None, None)


def lbfgs(cost: Cost, point: Point) -> Iterator[Point]:
    """Limited-memory BFGS.

    SciPy's judges steps by the cost, whose rounding hides the last half of the digits; this one
    judges them by the slope, which a convex cost allows.
    """
    scaling, dot = cost.balanced, cost.dot
    history: deque[tuple[Matrix, Matrix, Vector]] = deque(maxlen=_REMEMBERED)
    downhill = scaling.transposed_times(point.downhill)
    reach: Vector = np.array([1 / cost.moments.weight])
    while True:
        direction, shares = downhill.copy(), []
        for step, turn, inverse in reversed(history):
            shares.append(inverse * dot(step, direction))
            direction -= shares[-1] * turn
        direction *= reach
        for step, turn, inverse in history:
            direction += (shares.pop() - inverse * dot(turn, direction)) * step
        found = _search(cost, point, scaling.times(direction))
        if found is None:
            return
        point, length = found
        before, downhill = downhill, scaling.transposed_times(point.downhill)
        step, turn = length * direction, before - downhill
        curvature = dot(step, turn)
        history.append((step, turn, _ratio(np.ones(1), curvature)))
        reach = np.where(curvature > 0, _ratio(curvature, dot(turn, turn)), reach)
        yield point


def _search(cost: Cost, point: Point, direction: Matrix) -> tuple[Point, Vector] | None:
    """A step along `direction` that does not go far past the lowest point on that line."""
    promised = cost.dot(direction, point.downhill)
    length: Vector = (promised > 0).astype(float)
    # Each row's loss is rounded, however small their sum has become.
    ceiling = point.value * (1 + 1e-12) + 1e-15 * cost.moments.weight
    for _ in range(30 if length.any() else 0):
        trial = cost.at(point.coef + length * direction)
        left = cost.dot(direction, trial.downhill)
        too_far = (length > 0) & ~(left >= -0.8 * promised)
        if cost.family.classifies and not trial.value <= ceiling:
            too_far[:] = True
        if not too_far.any():
            return trial, length
        # Where the slope would reach 0 if it were linear.
        length = length * np.where(too_far, _ratio(promised, promised - left).clip(0.01, 0.6), 1)
    return None


def _ratio(top: Vector, bottom: Vector) -> Vector:
    """0 where an output has arrived, and there is nothing left to divide."""
    return top / np.where(bottom > 0, bottom, np.inf)
