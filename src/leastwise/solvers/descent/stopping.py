"""When to stop. A small step or a flat cost proves nothing: both also come from a narrow valley."""

import math

import numpy as np

from leastwise.design.expansion import Expansion
from leastwise.numeric import Matrix, Vector
from leastwise.solvers.descent.cost import Cost
from leastwise.solvers.descent.objective import Point
from leastwise.solvers.direct.rank import Decomposition

# Effects below this share of the response's spread are held to an absolute error.
_NEGLIGIBLE = 1e-3
# Where no penalty bounds the error, the gradient must be this far below the tolerance.
_MARGIN = 2e-6


class NearMinimum:
    """For narrow models, whose standard errors need the minimum anyway: compares with that."""

    def __init__(self, cost: Cost, minimum: Matrix, parts: Decomposition, tolerance: float) -> None:
        expansion, dependence = Expansion(cost.design), parts.dependence
        # Moving along a dependency changes nothing, so it is no error.
        reduction = np.eye(len(minimum))
        reduction[:, dependence.aliased] -= dependence.null
        self._printed, self._minimum = expansion.times(reduction), minimum
        sizes = self._printed @ minimum
        sizes[0] += [y.shift * y.scale for y in cost.design.outputs] or 0
        units = expansion.row_norms(parts.root) * math.sqrt(cost.moments.weight)
        sizes = np.maximum(np.abs(sizes), _NEGLIGIBLE * np.outer(units, cost.spreads))
        sizes[dependence.aliased] = np.inf
        self._sizes, self._tolerance = np.where(sizes > 0, sizes, np.inf), tolerance

    def __call__(self, point: Point) -> bool:
        return self.error(point) <= self._tolerance

    def error(self, point: Point) -> float:
        """The largest relative error of a printed coefficient."""
        return float((np.abs(self._printed @ (point.coef - self._minimum)) / self._sizes).max())


class SmallGradient:
    """For wide models. The error is at most the gradient over the least curvature.

    That curvature is estimated from the steps so far, which may have missed a flat direction. So
    either the penalty must prove the error small, or the gradient must be down near rounding.
    """

    def __init__(self, cost: Cost, tolerance: float, *, bounded: bool) -> None:
        """`bounded` says that the penalty is diagonal and holds every slope."""
        self._cost, self._tolerance, self._scaling = cost, tolerance, cost.balanced
        self._floor = _MARGIN * tolerance
        if cost.problem.family.separated and not bounded:
            # Separated classes flatten the cost without end, and must not pass for a minimum.
            self._floor = min(self._floor, 1e-12)
        self._held: Matrix | None = None
        if bounded:
            self._held = np.sqrt(cost.penalty_shares)[:, None]
            self._held[: int(cost.design.intercept)] = 0
        self._coupling = np.linalg.eigvalsh(
            cost.problem.family.coupling(cost.problem.n_predictors)
        )[0]
        self._flattest: Vector = np.ones(1)
        self._marks: list[tuple[Matrix, Matrix]] = []
        self._calls = 0

    def __call__(self, point: Point) -> bool:
        cost, scaling = self._cost, self._scaling
        place = scaling.solve(point.coef)
        gradient = scaling.transposed_times(point.gradient) / cost.moments.weight
        slope = self._norm(gradient)
        size = np.maximum(
            self._norm(place[int(cost.design.intercept) :]), _NEGLIGIBLE * cost.balanced_spreads
        )
        self._learn(place, gradient, size)
        if not (slope <= self._tolerance * size * self._flattest).all():
            return False
        proven = slope <= self._floor * np.maximum(size, cost.balanced_spreads)
        if self._held is not None:
            # With a Hessian of at least D, the error e obeys ‖D^½ e‖ <= ‖D^-½ gradient‖.
            bound = self._norm(gradient / np.where(self._held > 0, self._held, np.inf))
            proven |= bound <= self._coupling * self._tolerance * self._norm(place * self._held)
        return bool(proven.all())

    def _learn(self, place: Matrix, gradient: Matrix, size: Vector) -> None:
        """The curvature along the last step, and along the way from a much earlier point."""
        dot = self._cost.dot
        for earlier, its_gradient in self._marks:
            step = place - earlier
            squared, turned = dot(step, step), dot(step, gradient - its_gradient)
            # Over a very short step, the change of the gradient is rounding.
            telling = (squared > np.square(1e-10 * size)) & (turned > 0)
            self._flattest = np.minimum(self._flattest, np.where(telling, turned / squared, 1))
        self._calls += 1
        renewed = self._calls.bit_count() == 1
        self._marks = [(place, gradient), *([] if renewed else self._marks[-1:])]

    def _norm(self, matrix: Matrix) -> Vector:
        return np.sqrt(self._cost.dot(matrix, matrix))
