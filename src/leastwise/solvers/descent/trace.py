"""Follows a method's steps until it arrives, diverges or runs out, and keeps the record."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from leastwise.numeric import Matrix
from leastwise.solvers.descent.cost import Cost
from leastwise.solvers.descent.objective import Point

Method = Callable[[Point], Iterator[Point]]

_PATH_COEFFICIENTS = 50
# Up to about 100 every step is kept, and after that one for each 2% more.
_PATH_SPACING = 1.02
_BLOWN_UP = 1e8
_RESTARTS = 4


@dataclass(frozen=True, slots=True, eq=False)
class Trace:
    point: Point
    before: Point  # one step earlier
    values: list[float]  # at the start, and after each step
    path: dict[int, Matrix]
    converged: bool

    @property
    def steps(self) -> int:
        return len(self.values) - 1

    @property
    def blew_up(self) -> bool:
        return not self.values[-1] <= _BLOWN_UP * self.values[0] < np.inf


def follow(
    cost: Cost,
    method: Method,
    start: Matrix,
    arrived: Callable[[Point], bool],
    most_steps: int,
    *,
    drifts: bool = False,
) -> Trace:
    """If the method `drifts`, its arrival is checked by a true evaluation."""
    with np.errstate(all="ignore"):
        point = before = cost.at(start)
        values, converged = [point.value], arrived(point)
        path, due = {0: start}, 1 if start.size <= _PATH_COEFFICIENTS else np.inf
        for _ in range(_RESTARTS if drifts else 1):
            if converged or len(values) > most_steps or not np.isfinite(point.value):
                break
            for following in method(point):
                before, point, step = point, following, len(values)
                values.append(point.value)
                if step >= due:
                    path[step], due = point.coef, int(step * _PATH_SPACING)
                converged = arrived(point)
                if converged or step >= most_steps or not point.value <= _BLOWN_UP * values[0]:
                    break
            if drifts:
                point = cost.at(point.coef)
                values[-1], converged = point.value, arrived(point)
    path = path | {len(values) - 1: point.coef} if np.isfinite(due) else {}
    return Trace(point, before, values, path, converged)
