"""REML for a quadratic loss, by the iteration of Fellner and Schall. It needs no rows.

At the maximum, each penalty's value over the dispersion equals the degrees of freedom that it
leaves. So each step multiplies a strength by the ratio of the two.
"""

from dataclasses import dataclass

import numpy as np

from leastwise.numeric import Matrix, Vector
from leastwise.solvers.reml.frame import Curvature, Frame
from leastwise.solvers.reml.posterior import Posterior

# In a pool, each term counts as if it had this many more degrees of freedom at the pool's strength.
_POOL_WEIGHT = 1.0
_LEAST_POOLED = 1e-3  # a strength that expects effects of about 30 on the scale of the link
_LONGEST_STEP = 4.0  # of a strength's logarithm
_MOST_STRETCH, _STRETCH_GROWTH = 1_000.0, 2.0
_NEGLIGIBLE = 1e-9  # degrees of freedom
_LEAST_ERROR = 1e-15  # as a share of the squared error that it is taken from


@dataclass(frozen=True, slots=True, eq=False)
class Quadratic:
    """The loss near a point."""

    point: Matrix
    descent: Matrix  # minus its gradient
    curvature: Curvature
    pearson: Vector | None  # by response; None if the dispersion is known to be 1
    n_rows: int
    # The gradient of the Hessian's log-determinant, where the curvature depends on the point.
    tilt: Matrix | None = None
    # Noise below this is rounding, which no term should follow.
    least_dispersion: Vector | float = 0.0


@dataclass(frozen=True, slots=True, eq=False)
class Estimate:
    """The minimum of a quadratic under some strengths."""

    point: Matrix
    posterior: Posterior
    degrees_of_freedom: Vector  # by coordinate
    squared_error: Vector | None
    dispersion: Vector
    # By strength: the two sides of REML's equation, and the degrees of freedom alone.
    allowed: Vector
    spent: Vector
    held: Vector

    @property
    def strengths(self) -> Vector:
        return self.posterior.strengths

    @property
    def steps(self) -> Vector:
        """Fellner and Schall's, for the strengths' logarithms. A term that is gone stays so."""
        steps = np.log((self.allowed + _NEGLIGIBLE**2) / (self.spent + _NEGLIGIBLE**2))
        return np.where(self.held < _NEGLIGIBLE, np.minimum(steps, 0), steps)

    def is_settled(self, tolerance: float) -> bool:
        """Whether a step would move no term by this many degrees of freedom."""
        steps = self.steps
        # A term with next to none may still be on its way back.
        reach = np.minimum(self.held, 1) + (steps < 0) * tolerance**0.5
        return bool((np.abs(steps) * np.maximum(reach, np.sqrt(self.held)) < tolerance).all())


def estimate(frame: Frame, loss: Quadratic, strengths: Vector) -> Estimate:
    """The minimum at these strengths, with what the next step needs."""
    posterior = Posterior(frame, loss.curvature, strengths)
    step = posterior.solve(loss.descent - posterior.penalised(loss.point))
    point = loss.point + step
    by_coordinate, held = posterior.degrees_of_freedom()
    error, dispersion = None, np.ones(point.shape[2])
    if loss.pearson is not None:
        saved = (step * (loss.descent + posterior.penalised(point))).sum(axis=(0, 1))
        error = np.maximum(loss.pearson - saved, _LEAST_ERROR * loss.pearson)
        dispersion = error / max(loss.n_rows - by_coordinate.sum(), _NEGLIGIBLE)
        dispersion = np.maximum(dispersion, loss.least_dispersion)
    squares = np.square(point).sum(axis=1) / np.where(dispersion > 0, dispersion, np.inf)
    allowed, spent = held, strengths * frame.by_strength(squares.mean(axis=1))
    if loss.tilt is not None:
        drift = strengths * frame.by_strength((posterior.solve(loss.tilt) * point)[:, 0, 0])
        allowed, spent = allowed + np.maximum(drift, 0), spent + np.maximum(-drift, 0)
    names, pools = np.unique(frame.pools, return_inverse=True)
    typical = np.exp(np.bincount(pools, np.log(strengths)) / np.bincount(pools))[pools]
    lent = np.where(names[pools] == "", 0, _POOL_WEIGHT)
    allowed, spent = allowed + lent, spent + lent * strengths / typical
    if loss.pearson is None:
        # Where classes are separated REML has no maximum. A pool stops short of infinite effects.
        allowed = np.where(
            lent > 0, np.maximum(allowed, spent * _LEAST_POOLED / strengths), allowed
        )
    return Estimate(point, posterior, by_coordinate, error, dispersion, allowed, spent, held)


def maximise(
    loss: Quadratic,
    found: Estimate,
    tolerance: float,
    most_steps: int,
    longest_fall: float = np.inf,
) -> tuple[Estimate, int]:
    """The estimate at the best strengths, and how many steps led there from the one given.

    It stops early once the logarithm of a strength has fallen by `longest_fall`.
    """
    frame, strengths = found.posterior.frame, found.strengths
    least = strengths * np.exp(-longest_fall)
    before, taken, stretch = (
        np.zeros_like(strengths),
        np.zeros_like(strengths),
        np.ones_like(strengths),
    )
    for count in range(most_steps):
        if found.is_settled(tolerance) or (found.strengths <= least).any():
            return found, count
        steps = found.steps
        if count:
            # The plain steps crawl where a term fades. The secant says how far to stretch them.
            shrinkage = (before - steps) / np.where(taken == 0, np.inf, taken)
            most = np.minimum(_STRETCH_GROWTH * stretch, _MOST_STRETCH)
            stretch = np.where(steps * before > 0, 1 / np.clip(shrinkage, 1 / most, 1), 1)
        before, taken = steps, np.clip(steps * stretch, -_LONGEST_STEP, _LONGEST_STEP)
        found = estimate(frame, loss, np.maximum(found.strengths * np.exp(taken), least))
    return found, most_steps
