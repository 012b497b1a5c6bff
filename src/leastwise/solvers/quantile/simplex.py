"""The exact minimum of a sum of hinges, by a simplex method that passes many vertices at a step.

It minimises  Σ max(r - x·d, 0) + slope·d + d·P·d / 2  over d. Without P this is the method of
Barrodale and Roberts, with the steepest edge; with P it is an active-set method on the same lines.
The residuals must have no ties, so they are perturbed.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from leastwise.errors import FitError
from leastwise.numeric import EPSILON, Indices, Matrix, Vector

_FREE = -1
# A slope below this share of the terms that it is a sum of is rounding.
_FLAT = 1e-14
_TINY = 1e-300
_FIRST_KINKS, _MORE_KINKS = 128, 16
_PIVOTS_PER_COLUMN, _PIVOTS_BEFORE_REFRESH = 200, 100
# As a share of a typical residual. It only picks the vertex, which is then found without it.
_JITTER = 1e-10
_ROUNDING = 16 * EPSILON
# A start that is this many times worse than the fit has cost digits, so the fit is made again.
_POOR_START, _MOST_REFITS = 30, 6


@dataclass(frozen=True, slots=True, eq=False)
class Vertex:
    """Where the method ended."""

    step: Vector  # of the coefficients
    # The rows that the fit passes through, and how the step changes with each one's residual.
    rows: Indices
    edges: Matrix
    pivots: int
    is_minimum: bool


@dataclass(frozen=True, eq=False)
class Columns:
    """The coefficients are root @ v, where X @ root is about orthonormal."""

    root: Matrix
    penalty: Matrix | None = None  # its Hessian, by the coefficients

    @cached_property
    def curvature(self) -> Matrix | float:
        """The penalty's Hessian by v."""
        return 0.0 if self.penalty is None else self.root.T @ self.penalty @ self.root

    @np.errstate(over="ignore")
    def minimise(
        self, white: Matrix, residuals: Vector, weights: Vector, slope: Vector, coef: Vector
    ) -> Vertex:
        """From `coef`: the weighted sum of the positive residuals, a slope, and the penalty."""
        curvature, size, pivots = None, white.shape[1], 0
        if self.penalty is not None:
            slope, curvature = slope + coef @ self.penalty @ self.root, np.asarray(self.curvature)
        walk = _Walk(white * weights[:, None], residuals * weights, slope, curvature)
        while (direction := walk.downhill()) is not None:
            if pivots >= _PIVOTS_PER_COLUMN * (size + 1) or not walk.advance(direction):
                break
            pivots += 1
            if pivots % max(_PIVOTS_BEFORE_REFRESH, size) == 0:
                walk.refresh()
        held = walk.holders != _FREE
        rows = walk.holders[held]
        edges = self.root @ walk.edges[:, held] * weights[rows]
        return Vertex(self.root @ walk.step, rows, edges, pivots, direction is None)


@dataclass(frozen=True, slots=True, eq=False)
class QuantileFit:
    """One quantile's coefficients."""

    coef: Vector
    n_exact: int  # the rows that fix it: its degrees of freedom
    pivots: int


def fit_in_memory(
    x: Matrix, target: Vector, weights: Vector, quantile: float, columns: Columns, start: Vector
) -> QuantileFit:
    """The minimum of the weighted pinball loss plus the penalty."""
    white, coef, pivots = x @ columns.root, start, 0
    slope = (1 - quantile) * (weights @ white)
    noise = np.random.default_rng(0).random(len(x)) - 0.5
    size = jitter_size(x, target, coef)
    for _ in range(_MOST_REFITS):
        vertex = columns.minimise(white, target - x @ coef + size * noise, weights, slope, coef)
        rows, pivots = vertex.rows, pivots + vertex.pivots
        coef = through(x[rows], target[rows], vertex.edges, coef + vertex.step)
        size, last = jitter_size(x, target, coef), size
        if vertex.is_minimum and last < _POOR_START * size:
            break
    if not vertex.is_minimum:
        raise not_converged(quantile)
    return QuantileFit(coef, len(rows), pivots)


def through(x: Matrix, target: Vector, edges: Matrix, coef: Vector) -> Vector:
    """The coefficients, moved along the edges until the fit passes through these rows."""
    reach = np.abs(x).max(axis=0, initial=0)
    largest = np.abs(reach * coef).max()
    for _ in range(2):
        coef = coef + edges @ (target - x @ coef)
    # A discrete response often has coefficients of exactly 0.
    return np.where((reach > 0) & (np.abs(reach * coef) < EPSILON * largest), 0, coef)


def rounding(x: Matrix, target: Vector, coef: Vector) -> Vector:
    """How far from 0 each row's residual may be, if the fit passes through the row."""
    terms = np.abs(x) @ np.abs(coef)
    return np.asarray(_ROUNDING * (np.abs(target) + terms + terms.mean()))


def jitter_size(x: Matrix, target: Vector, coef: Vector) -> float:
    """How much to perturb the responses, for a fit near `coef`."""
    distances, limits = np.abs(target - x @ coef), rounding(x, target, coef)
    real = distances[distances > limits]
    if not len(real):
        return float(limits.max()) or 1.0
    return _JITTER * float(np.partition(real, len(real) // 2)[len(real) // 2])


def not_converged(quantile: float) -> FitError:
    """The error for a fit that could not be proved to be the minimum."""
    return FitError(
        f"the fit of the quantile {quantile} did not converge.\n"
        "Use fewer terms, or leave out columns that all but depend on the others."
    )


class _Walk:
    """A point, and a basis of edges from it.

    Edge j changes the fit at row holders[j] by 1, and at no other holder. An edge without a
    holder is free.
    """

    def __init__(self, x: Matrix, residuals: Vector, slope: Vector, penalty: Matrix | None) -> None:
        size = x.shape[1]
        self._x, self._slope, self._penalty = np.asfortranarray(x), slope, penalty
        # A holder is on the side -1, at an infinite distance, so that no search meets it.
        self._sides = np.where(residuals > 0, 1.0, -1.0)
        self._distances = np.abs(residuals) + _TINY
        self._mass = float(np.linalg.norm(np.abs(x).sum(axis=0)) + np.linalg.norm(slope))
        self._basis, self.holders = np.eye(size), np.full(size, _FREE)
        # Free edges along which nothing changes.
        self._idle = np.zeros(size, bool)
        self.step = np.zeros(size)
        self.refresh()

    def refresh(self) -> None:
        """Work out afresh what the pivots have updated."""
        self.edges = np.linalg.inv(self._basis)
        self._linear = self._slope - np.maximum(self._sides, 0) @ self._x

    def downhill(self) -> Vector | None:
        """A direction that lowers the objective, or leads to a vertex; None at the minimum."""
        gradient, rounding = self._gradient()
        lengths = np.sqrt(np.einsum("ij,ij->j", self.edges, self.edges))
        rates, free = gradient @ self.edges, (self.holders == _FREE) & ~self._idle
        if not (np.abs(rates[free]) > rounding * lengths[free]).any():
            if self._penalty is None and free.any():
                return self.edges[:, free.argmax()].copy()
            # A holder's rate is its multiplier, which lies between 0 and 1 at the minimum.
            excess = np.where(self.holders == _FREE, 0, np.maximum(-rates, rates - 1)) / lengths
            if excess.max(initial=0) <= rounding:
                return None
            worst = int(excess.argmax())
            rates[worst] -= self._release(worst, above=rates[worst] > 1)
            free[worst] = True
        edges = self.edges[:, free] / lengths[free]
        rates = rates[free] / lengths[free]
        if self._penalty is not None and len(rates) > 1:
            curvature = edges.T @ self._penalty @ edges
            curvature += (1e-12 * curvature.trace() or 1.0) * np.eye(len(rates))
            rates = np.linalg.solve(curvature / curvature.trace(), rates)
        return np.asarray(-edges @ rates)

    def advance(self, direction: Vector) -> bool:
        """Go to the lowest point in this direction. False if there is none."""
        direction = direction / np.abs(direction).max()
        gradient, rounding = self._gradient()
        rate, flat = float(gradient @ direction), rounding * float(np.linalg.norm(direction))
        curvature = 0.0 if self._penalty is None else float(direction @ self._penalty @ direction)
        approach = (self._x @ direction) * self._sides
        found = _line_search(self._distances, approach, rate - flat, curvature)
        if found is None and rate > -flat:
            direction, approach = -direction, -approach
            found = _line_search(self._distances, approach, -rate - flat, curvature)
            if found is None:
                self._idle[((self.holders == _FREE) & ~self._idle).argmax()] = True
                return True
        if found is None:
            return False
        length, crossed, stop = found
        if stop is None:
            # Between two kinks, where no allowance for rounding is needed.
            length -= flat / curvature
        self.step = self.step + length * direction
        self._distances = np.abs(self._distances - length * approach) + _TINY
        self._linear = self._linear + self._sides[crossed] @ self._x[crossed]
        self._sides[crossed] *= -1
        if stop is not None:
            self._hold(stop)
        return True

    def _gradient(self) -> tuple[Vector, float]:
        """Without the holders' hinges; and its rounding."""
        if self._penalty is None:
            return self._linear, _FLAT * self._mass
        size = float(np.linalg.norm(np.abs(self._penalty) @ np.abs(self.step)))
        return self._linear + self._penalty @ self.step, _FLAT * (self._mass + size)

    def _release(self, edge: int, *, above: bool) -> float:
        """Free an edge, putting its holder on one side. Returns the fall in the edge's rate."""
        row, self.holders[edge] = self.holders[edge], _FREE
        self._distances[row] = _TINY
        if not above:
            return 0.0
        self._sides[row], self._linear = 1, self._linear - self._x[row]
        return 1.0

    def _hold(self, row: int) -> None:
        """Give the row the free edge that makes the steadiest pivot."""
        if self._sides[row] > 0:
            self._sides[row], self._linear = -1, self._linear + self._x[row]
        changes, free = self._x[row] @ self.edges, np.flatnonzero(self.holders == _FREE)
        edge = free[0]
        if len(free) > 1:
            lengths = np.linalg.norm(self.edges[:, free], axis=0)
            edge = free[(np.abs(changes[free]) / lengths).argmax()]
        pivot = self.edges[:, edge] / changes[edge]
        self.edges -= pivot[:, None] * changes
        self.edges[:, edge], self._basis[edge] = pivot, self._x[row]
        self.holders[edge], self._idle[edge], self._distances[row] = row, False, np.inf


def _line_search(
    distances: Vector, approach: Vector, rate: float, curvature: float
) -> tuple[float, Indices, int | None] | None:
    """Where the slope turns positive: the length, the rows crossed, and any row that stops it.

    Each row that is met adds its speed of approach to the slope. None if it never turns.
    """
    haste, count = approach / distances, _FIRST_KINKS
    while True:
        is_all = count >= len(haste) // 4
        bar = 0.0 if is_all else max(float(np.partition(haste, -count)[-count]), 0.0)
        rows = np.flatnonzero(haste > bar)
        rows = rows[np.argsort(-haste[rows])]
        lengths, after = 1 / haste[rows], rate + np.cumsum(approach[rows])
        slopes = after + curvature * lengths if curvature else after
        first = int(np.searchsorted(slopes, 0, "right"))
        if first < len(rows) or bar == 0:
            break
        count *= _MORE_KINKS
    before = float(after[first - 1]) if first else rate
    if curvature > 0 and (first == len(rows) or before + curvature * lengths[first] > 0):
        return -before / curvature, rows[:first], None
    if first == len(rows):
        return None
    return float(lengths[first]), rows[:first], int(rows[first])
