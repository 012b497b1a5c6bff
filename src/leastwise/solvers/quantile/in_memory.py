"""One quantile of rows that are in memory, and the perturbation that breaks their ties."""

from dataclasses import dataclass

import numpy as np

from leastwise.errors import FitError
from leastwise.numeric import EPSILON, Matrix, Vector
from leastwise.solvers.quantile.simplex import Vertex, minimise

# As a share of a typical residual. It only picks the vertex, which is then found without it.
_JITTER = 1e-10
_ROUNDING = 16 * EPSILON
# A start that is this many times worse than the fit has cost digits, so the fit is made again.
_POOR_START, _MOST_REFITS = 30, 6


@dataclass(frozen=True, slots=True, eq=False)
class Columns:
    """The coefficients are root @ v, where X @ root is about orthonormal."""

    root: Matrix
    penalty: Matrix | None = None  # its Hessian, by the coefficients

    def minimise(
        self, white: Matrix, residuals: Vector, weights: Vector, slope: Vector, coef: Vector
    ) -> Vertex:
        """From `coef`: the weighted sum of the positive residuals, a slope, and the penalty."""
        curvature = None
        if self.penalty is not None:
            slope = slope + coef @ self.penalty @ self.root
            curvature = self.root.T @ self.penalty @ self.root
        return minimise(white * weights[:, None], residuals * weights, slope, curvature)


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
        edges = columns.root @ vertex.edges * weights[rows]
        coef = through(x[rows], target[rows], edges, coef + columns.root @ vertex.step)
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
