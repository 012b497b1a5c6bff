"""Newton steps for the coefficients, in turn with REML steps for the strengths."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from leastwise.errors import FitError
from leastwise.families.family import Family
from leastwise.numeric import Matrix, Vector
from leastwise.solvers.reml import sums
from leastwise.solvers.reml.frame import Curvature, Frame
from leastwise.solvers.reml.posterior import Posterior
from leastwise.solvers.reml.strengths import Estimate, Quadratic, estimate, maximise
from leastwise.summary.batches import Batch
from leastwise.summary.sums import Sums

# One pass over the rows, wherever they are.
Passes = Callable[[Callable[[Batch], Sums]], Sums]

# At first each term is expected to explain a thirtieth as much as the noise does.
_FIRST_STRENGTH = 30.0
_HESSIANS_BEFORE_DOUBT, _MOST_HESSIANS, _MOST_HALVINGS = 12, 80, 30
# A squared error that is a smaller share of the one it was taken from has lost too many digits.
_SAFE_SHARE = 1e-6
_ROUNDING = 1e-11
# What one quadratic is trusted with: a squared distance in standard errors for each degree of
# freedom, and a fall in the logarithm of a strength.
_NEAR, _LONGEST_FALL = 10.0, 4.0


@dataclass(frozen=True, slots=True)
class Precision:
    """When to stop."""

    strengths: float  # in degrees of freedom
    coefficients: float  # the squared length of a step, in standard errors
    most_steps: int  # of the strengths, for one Hessian
    # Further Newton steps with one Hessian, each of which costs only a gradient.
    reuses: int = 0
    # Whether REML allows for the curvature's change with the strengths, as Laplace's method does.
    laplace: bool = False


EXACT = Precision(1e-5, 1e-9, 200, laplace=True)
VALIDATED = Precision(0.01, 1e-3, 50, reuses=3)  # enough for a held-out loss
# Pooled strengths are a compromise, whose last digits mean nothing.
POOLED = Precision(0.1, 1e-3, 30, reuses=6)
ROUGH = Precision(0.4, 0.3, 8, reuses=4)


@dataclass(frozen=True, slots=True, eq=False)
class PenalisedFit:
    """Where the iteration ended."""

    estimate: Estimate
    quadratic: Quadratic  # near the end
    deviance: Vector  # by response of least squares; else just one
    iterations: int
    converged: bool

    @property
    def frame(self) -> Frame:
        return self.estimate.posterior.frame

    @property
    def coef(self) -> Matrix:
        """By column and linear predictor."""
        return self.frame.coefficients(self.estimate.point)


@dataclass(frozen=True, slots=True, eq=False)
class _Visit:
    point: Matrix
    loss: float
    pearson: Vector
    descent: Matrix
    curvature: Curvature | None

    def value(self, posterior: Posterior) -> float:
        return self.loss + float((self.point * posterior.penalised(self.point)).sum()) / 2


@dataclass(frozen=True, slots=True, eq=False)
class PenalisedLikelihood:
    """A family's loss over some rows, in a frame."""

    passes: Passes
    n_rows: int
    family: Family
    frame: Frame
    precision: Precision

    def first_strengths(self, typical_curvature: float) -> Vector:
        """For a row of this curvature, its weight included."""
        return np.full(len(self.frame.pools), _FIRST_STRENGTH * typical_curvature)

    def fit(
        self,
        start: Matrix,
        strengths: Vector,
        known: Sums | None = None,
        doubt: Callable[[], None] | None = None,
    ) -> PenalisedFit:
        """The coefficients and strengths.

        `known` is what a pass at the start would give. `doubt` is called if the steps go on long.
        """
        visit = self._visit(start, curvature=True) if known is None else self._read(start, known)
        if self.family.is_least_squares:
            return self._least_squares(visit, strengths)
        if not math.isfinite(visit.loss):
            raise FitError(
                f"the {self.family.link.name} link gives no valid mean to start from.\n"
                "Keep the intercept, or use the log link."
            )
        precision, tilt = self.precision, None
        for iteration in range(1, _MOST_HESSIANS + 1):
            if doubt is not None and iteration == _HESSIANS_BEFORE_DOUBT:
                doubt()
            loss = replace(self._quadratic(visit), tilt=tilt)
            found, steps = estimate(self.frame, loss, strengths), 0
            # Far from the minimum the quadratic is a poor guide to the strengths. The first one
            # is safe, for there the curvature is the same in every row.
            if iteration == 1 or self._is_near(visit, found, _NEAR):
                tolerance = max(precision.strengths, 0.1 ** (iteration - 1))
                found, steps = maximise(loss, found, tolerance, precision.most_steps, _LONGEST_FALL)
            strengths, posterior = found.strengths, found.posterior
            settled = found.is_settled(precision.strengths)
            length = self._length(visit, found, found.point - visit.point)
            if settled and not steps and length < precision.coefficients:
                return PenalisedFit(found, loss, self._deviance(visit, found), iteration, True)
            moved = self._descend(visit, posterior, found.point - visit.point)
            if moved is None:
                break
            if not precision.reuses:
                visit = moved
            else:
                trusted = settled and self._is_near(visit, found, _NEAR * precision.strengths)
                visit, arrived = self._polish(moved, found)
                if arrived and trusted:
                    ended = replace(found, point=visit.point)
                    loss = self._quadratic(replace(visit, curvature=loss.curvature))
                    return PenalisedFit(ended, loss, np.array([2 * visit.loss]), iteration, True)
                visit = self._visit(visit.point, curvature=True)
            if precision.laplace and self.frame.n_joint == 1:
                coef = self.frame.coefficients(visit.point)
                step = partial(sums.tilt, self.family, coef, *posterior.by_column())
                tilt = self.frame.gradient(self.passes(step).parts[0])
        return PenalisedFit(found, loss, np.array([2 * visit.loss]), iteration, False)

    def _least_squares(self, visit: _Visit, strengths: Vector) -> PenalisedFit:
        """The quadratic is the loss itself. Only a fit all but exact needs another pass."""
        tolerance, most_steps = self.precision.strengths, self.precision.most_steps
        loss = self._quadratic(visit)
        found, steps = maximise(loss, estimate(self.frame, loss, strengths), tolerance, most_steps)
        assert found.squared_error is not None
        if (found.squared_error < _SAFE_SHARE * visit.pearson).any():
            rounding = _ROUNDING**2 * visit.pearson
            visit = replace(self._visit(found.point, curvature=False), curvature=visit.curvature)
            loss = replace(self._quadratic(visit), least_dispersion=rounding)
            found = estimate(self.frame, loss, found.strengths)
            found, _ = maximise(loss, found, tolerance, most_steps)
        assert found.squared_error is not None
        return PenalisedFit(found, loss, found.squared_error, steps, True)

    def _polish(self, visit: _Visit, found: Estimate) -> tuple[_Visit, bool]:
        """Further steps with the same Hessian, and whether they came to the minimum."""
        posterior = found.posterior
        for _ in range(self.precision.reuses):
            step = posterior.solve(visit.descent - posterior.penalised(visit.point))
            if self._length(visit, found, step) < self.precision.coefficients:
                return visit, True
            visit = self._descend(visit, posterior, step) or visit
        return visit, False

    def _descend(self, visit: _Visit, posterior: Posterior, step: Matrix) -> _Visit | None:
        value = visit.value(posterior)
        for halvings in range(_MOST_HALVINGS):
            trial = self._visit(visit.point + step / 2**halvings, not self.precision.reuses)
            if trial.value(posterior) <= value + _ROUNDING * abs(value):
                return trial
        return None

    def _is_near(self, visit: _Visit, found: Estimate, reach: float) -> bool:
        """Whether the estimate is within this squared distance for each degree of freedom."""
        length = self._length(visit, found, found.point - visit.point)
        return length < reach * (1 + float(found.degrees_of_freedom.sum()))

    def _length(self, visit: _Visit, found: Estimate, step: Matrix) -> float:
        """Of a Newton step: its square, in standard errors."""
        gain = float((step * (visit.descent - found.posterior.penalised(visit.point))).sum())
        return gain / (float(found.dispersion[0]) or math.inf)

    def _deviance(self, visit: _Visit, found: Estimate) -> Vector:
        saved = float(((found.point - visit.point) * visit.descent).sum())
        return np.array([max(2 * (visit.loss - saved), 0)])

    def _quadratic(self, visit: _Visit) -> Quadratic:
        assert visit.curvature is not None
        pearson = visit.pearson if self.family.estimates_dispersion else None
        return Quadratic(visit.point, visit.descent, visit.curvature, pearson, self.n_rows)

    def _visit(self, point: Matrix, curvature: bool) -> _Visit:
        levels = self.frame.levels if curvature else None
        step = partial(sums.derivatives, self.family, self.frame.coefficients(point), levels)
        return self._read(point, self.passes(step))

    def _read(self, point: Matrix, found: Sums) -> _Visit:
        loss, pearson, descent, *products = found.parts
        curvature = self.frame.curvature(*products) if products and math.isfinite(loss) else None
        return _Visit(point, loss, pearson, self.frame.gradient(descent), curvature)
