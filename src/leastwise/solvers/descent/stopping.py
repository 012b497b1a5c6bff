"""When to stop, and whether a wide model has one finite answer, which descent would not say.

A small step or a flat cost proves nothing: both also come from a narrow valley.
"""

import math
from functools import partial
from itertools import islice

import numpy as np

from leastwise.design.expansion import Expansion
from leastwise.design.matrix import is_sparse, with_values
from leastwise.errors import FitError
from leastwise.families.family import Family
from leastwise.notes import listing
from leastwise.numeric import Matrix, Vector
from leastwise.solvers.core.hessian import conjugate_gradients, ratio
from leastwise.solvers.descent.cost import Cost, Point
from leastwise.solvers.problem import Undetermined
from leastwise.summary.batches import Batch, Batches
from leastwise.summary.sums import Sums

# Effects below this share of the response's spread are held to an absolute error.
_NEGLIGIBLE = 1e-3
# Where no penalty bounds the error, the gradient must be this far below the tolerance.
_MARGIN = 2e-6
_PROBE_STEPS, _PROBE_TOLERANCE, _LOST = 5_000, 1e-11, 1e-3


class NearMinimum:
    """For narrow models, whose standard errors need the minimum anyway: compares with that."""

    def __init__(self, cost: Cost, minimum: Matrix, tolerance: float) -> None:
        parts = cost.problem.linear.decomposition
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
        coupling = cost.problem.family.coupling(cost.problem.n_predictors)
        self._coupling = np.linalg.eigvalsh(coupling)[0]
        self._flattest: Vector = np.ones(1)
        self._marks: list[tuple[Matrix, Matrix]] = []
        self._calls = 0

    def __call__(self, point: Point) -> bool:
        cost, scaling = self._cost, self._scaling
        place = scaling.solve(point.coef)
        gradient = scaling.transposed_times(point.gradient) / cost.moments.weight
        slope = self._norm(gradient)
        slopes = self._norm(place[int(cost.design.intercept) :])
        size = np.maximum(slopes, _NEGLIGIBLE * cost.balanced_spreads)
        self._learn(place, gradient, size)
        if not (slope <= self._tolerance * size * self._flattest).all():
            return False
        proven = slope <= self._floor * np.maximum(size, cost.balanced_spreads)
        if self._held is not None:
            # With a Hessian of at least D, the error e obeys ‖D^½ e‖ <= ‖D^-½ gradient‖.
            bound = self._norm(ratio(gradient, self._held))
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


def refuse_undetermined(cost: Cost, coef: Matrix) -> None:
    """Solves for random coefficients from their own products with the Hessian at `coef`.

    What comes back is right but for its part along the directions in which the cost is flat.
    """
    scaling = cost.balanced
    shape, hessp = (len(coef), 1), cost.hessp
    if not cost.is_quadratic:
        shape, hessp = coef.shape, partial(cost.hessp_at, coef)
    planted = scaling.times(np.random.default_rng(0).normal(size=shape))
    products = hessp(planted)
    enough = _PROBE_TOLERANCE**2 * cost.dot(products, cost.preconditioned(products))
    steps = conjugate_gradients(hessp, cost.preconditioned, products, cost.dot, enough)
    found = sum(step for step, _ in islice(steps, _PROBE_STEPS))
    lost = np.abs(scaling.solve(found - planted)).max(axis=1)
    if lost.max() <= _LOST:
        return
    order = np.argsort(-lost, kind="stable")
    names = [cost.design.names[j] for j in order[: int((lost > _LOST * lost.max()).sum())]]
    cause = "depend on each other, or all but do"
    if cost.problem.family.models_classes:
        cause = "separate the classes or depend on each other"
    raise Undetermined(
        f"the columns {listing(names)} {cause}, so the rows do not determine their "
        "coefficients.\nAdd --ridge 1, or a larger one, or leave out the term that the others "
        "imply. For up to 10,000 coefficients, --solver direct drops dependent columns by itself."
    )


def refuse_lopsided(batches: Batches, family: Family) -> None:
    """The usual separation in wide data: a rare word or level that some class never has."""
    above, below = batches.reduce(partial(_signs_by_outcome, family), "Checking").parts
    lopsided = np.zeros(len(above), bool)
    for one, other in ((above > 0, below > 0), (below > 0, above > 0)):
        # No row of some class is on one side of 0, and no row of the others on the other side.
        elsewhere = other.sum(axis=1, keepdims=True) > other
        lopsided |= (~one & ~elsewhere).any(axis=1) & (one | other).any(axis=1)
    if lopsided.any():
        names = batches.design.names[-len(lopsided) :]
        at_fault = listing([names[j] for j in np.flatnonzero(lopsided)])
        raise FitError(
            f"{family.separated.format(at_fault)}, so the best coefficients are infinite.\n"
            "Add --ridge 1 for a finite fit."
        )


def _signs_by_outcome(family: Family, batch: Batch) -> Sums:
    body, held = batch.x.body, family.outcomes(batch.y)
    if is_sparse(body):
        sides = [with_values(body, (sign * body.data > 0).astype(float)) for sign in (1, -1)]
    else:
        sides = [body > 0, body < 0]
    return Sums(tuple(side.T @ held for side in sides))
