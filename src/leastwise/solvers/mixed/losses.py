"""Marginal likelihoods, as losses of the variance parameters.

That of a linear mixed model, restricted or not, is exact, and needs only the sums of one pass. For
other families it is Laplace's approximation, as in lme4's glmer: at each value of the parameters, a
run of the loop finds the best random effects. The gradient is exact, and the Hessian comes from its
differences.
"""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from leastwise.families.gaussian import Gaussian
from leastwise.families.negative_binomial import NegativeBinomial
from leastwise.numeric import Matrix, Vector
from leastwise.solvers.core.hessian import Factor, Hessian
from leastwise.solvers.core.inner import Step, minimum
from leastwise.solvers.core.loop import Fit, Precision, minimise
from leastwise.solvers.core.loss import Expansion, RowsLoss
from leastwise.solvers.mixed.variances import Likelihood, Variances, positive, split_coordinates

# Beyond so many coordinates that are not eliminated, the average information stands in for the
# observed one: in the steps, and in the degrees of freedom too.
_EXACT_STEPS, _EXACT_END = 300, 1_000
_MODE, _MOST_MODE_HESSIANS = Precision(decrement=1e-12), 40
# Of a difference: along a coefficient in standard errors, and along the other parameters.
_COEFFICIENT_STEP, _VARIANCE_STEP, _SHAPE_STEP = 1e-3, 1e-4, 1e-3
# Along any further coefficients, the log-determinant is taken to have no curvature.
_MOST_DIFFERENCED = 30
_POISSON_LIMIT = 1e5  # as a multiple of the mean: the largest θ


class LinearMixedLoss:
    """Minus the log-likelihood by the variance parameters, up to a constant."""

    unit = 1.0

    def __init__(self, rows: RowsLoss, near: Step, *, restricted: bool) -> None:
        self.family = Gaussian(rows.family.link)  # it is no sum of squares in the parameters
        self._near, self._restricted, self._variances = near, restricted, Variances(near)
        absorbed = near.hessian.absorbed
        n_plain = len(rows.frame.plain) + (absorbed.rank if absorbed else 0)
        self.df = rows.n_rows - n_plain * restricted
        self._size = len(near.hessian.dense) * max(term.width for term in near.penalty.random)
        decrement = 1e-12 if self._size <= _EXACT_STEPS else 1e-7 if restricted else 1e-4
        self.precision = Precision(decrement=decrement)
        # At the latest point: the best coefficients, and the likelihood at the best dispersion.
        self.step: Step
        self.likelihood: Likelihood

    def start(self) -> Expansion:
        return self.expand(self._variances.start[:, None], curvature=True)

    def expand(self, point: Matrix, *, curvature: bool) -> Expansion:
        try:
            value = self._profile(point[:, 0])
        except np.linalg.LinAlgError:
            return Expansion(point, math.inf, point)
        gradient, bend = self.likelihood.slopes()
        hessian = Hessian(positive(self._information(_EXACT_STEPS) + bend), self.df)
        return Expansion(point, value, gradient[:, None], hessian)

    def information(self) -> Matrix:
        """The observed one at the latest point, with the dispersion profiled out."""
        return self._information(_EXACT_END) + self.likelihood.slopes()[1]

    def _information(self, most_exact: int) -> Matrix:
        found = self.likelihood.average_information(self.step.factor)
        if self._size <= most_exact:
            found = 2 * found - self.likelihood.expected_information()
        shared = self.likelihood.with_dispersion()
        return found - np.outer(shared, shared) * 2 / self.df

    def _profile(self, parameters: Vector) -> float:
        covariance, hessian = self._variances.at(parameters), self._near.hessian
        penalty = covariance.penalty
        step = minimum(self._near.expansion, hessian, penalty)
        factor = step.factor
        if not self._restricted:
            if hessian.absorbed is not None:
                factor = Factor(replace(hessian, cross=None, absorbed=None), penalty)
            factor = factor.on_face(split_coordinates(step)[1])
        dispersion = 2 * (step.loss + penalty.value(step.point)) / self.df
        likelihood = Likelihood(covariance, step.point, factor, dispersion)
        value = (self.df * math.log(dispersion) + likelihood.log_det()) / 2
        self.step, self.likelihood = step, likelihood
        return value


@dataclass(frozen=True, slots=True, eq=False)
class Mode:
    """The best random effects at some parameters, and the marginal loss there."""

    parameters: Vector
    value: float
    gradient: Vector  # but for that by the negative binomial's θ
    rows: RowsLoss
    step: Step
    likelihood: Likelihood


class LaplaceLoss:
    """Minus the log-likelihood, up to a constant, at the dispersion of a known fit.

    Its parameters are the coefficients, in about their standard errors from those of that fit;
    the variance parameters; and for the negative binomial, 1/√θ in some unit.
    """

    unit, precision = 1.0, Precision(move=1e-7, decrement=1e-9, reuses=30)

    def __init__(self, near: Fit, mean: float) -> None:
        """`mean` is that of the response."""
        self._rows, self._near = replace(near.loss, observed=True), near.step
        self.family, self._dispersion = near.loss.family, float(near.dispersion[0])
        self._variances = Variances(near.step)
        self.fixed, self._free = split_coordinates(near.step)
        root = near.step.factor.seen_by(self.fixed).root()[self.fixed] * self._dispersion**0.5
        self._errors = np.asarray(np.linalg.qr(root.T, mode="r")).T
        self._start = np.append(np.zeros(len(self.fixed)), self._variances.start)
        self._own = slice(len(self.fixed), len(self._start))
        if isinstance(self.family, NegativeBinomial):
            # The known fit's levels have taken up some of the excess variance.
            excess = max(1 / self.family.theta, 0.1 / mean)
            self._excess = excess + 1 / mean, 1 / (_POISSON_LIMIT * max(mean, 1))
            self._start = np.append(self._start, math.sqrt(excess / self._excess[0]))
        self.latest: Mode
        self._best: Mode | None = None

    def start(self) -> Expansion:
        """Its Hessian leaves out the differences along the coefficients."""
        return self._expansion(self._start, n_differenced=0)

    def expand(self, point: Matrix, *, curvature: bool) -> Expansion:
        return self._expansion(point[:, 0], _MOST_DIFFERENCED if curvature else None)

    def covariance_root(self, hessian: Hessian) -> Matrix:
        """Of the `fixed` coordinates, for a dispersion of 1, from the Hessian at the minimum."""
        size = len(self.fixed)
        inverse = np.linalg.inv(hessian.dense)[:size, :size] / self._dispersion
        return np.asarray(self._errors @ np.linalg.cholesky(inverse))

    def _expansion(self, parameters: Vector, n_differenced: int | None) -> Expansion:
        point = parameters[:, None]
        try:
            self.latest = here = self._mode(parameters, self._best)
            if self._best is None or here.value < self._best.value:
                self._best = here
            gradient, hessian = here.gradient.copy(), np.zeros((len(point), len(point)))
            if isinstance(self.family, NegativeBinomial):
                below, above = (self._moved(here, -1, h) for h in (-_SHAPE_STEP, _SHAPE_STEP))
                gradient[-1] = (above.value - below.value) / (2 * _SHAPE_STEP)
                hessian[-1] = hessian[:, -1] = (above.gradient - below.gradient) / (2 * _SHAPE_STEP)
                hessian[-1, -1] = (above.value + below.value - 2 * here.value) / _SHAPE_STEP**2
            if n_differenced is None:
                return Expansion(point, here.value, gradient[:, None])
            hessian[: self._own.stop, : self._own.stop] = self._hessian(here, n_differenced)
        except np.linalg.LinAlgError:
            return Expansion(point, math.inf, point)
        found = Hessian(positive(hessian), here.step.hessian.curvature / self._dispersion)
        return Expansion(point, here.value, gradient[:, None], found)

    def _hessian(self, here: Mode, n_differenced: int) -> Matrix:
        """By the coefficients and the variance parameters."""
        size, first = self._own.stop, self._own.start
        whole = here.step.hessian.factor(replace(here.step.penalty, free=None))
        root = np.linalg.solve(self._errors, whole.seen_by(self.fixed).root()[self.fixed])
        found = np.zeros((size, size))
        found[:first, :first] = np.linalg.inv(root @ root.T * self._dispersion)
        for j in (*range(min(first, n_differenced)), *range(first, size)):
            length = _COEFFICIENT_STEP if j < first else _VARIANCE_STEP
            change = (self._moved(here, j, length).gradient - here.gradient)[:size] / length
            found[j] = found[:, j] = change
        return found

    def _moved(self, here: Mode, parameter: int, length: float) -> Mode:
        parameters = here.parameters.copy()
        parameters[parameter] += length
        return self._mode(parameters, here)

    def _mode(self, parameters: Vector, near: Mode | None) -> Mode:
        """LinAlgError if there is none."""
        covariance, rows, fixed = self._variances.at(parameters[self._own]), self._rows, self.fixed
        penalty, dispersion = replace(covariance.penalty, free=self._free), self._dispersion
        if isinstance(self.family, NegativeBinomial):
            excess = self._excess[0] * parameters[-1] ** 2 + self._excess[1]
            rows = replace(rows, family=replace(self.family, theta=float(1 / excess)))
        # The last mode's expansion predicts this one.
        known = self._near if near is None else near.step
        point = known.expansion.point.copy()
        point[fixed] = self._near.point[fixed] + self._errors @ parameters[: len(fixed), None]
        slope = known.expansion.gradient + known.hessian @ (point - known.expansion.point)
        point = minimum(Expansion(point, 0, slope), known.hessian, penalty).point
        found = minimise(rows, penalty, point, _MODE, most_hessians=_MOST_MODE_HESSIANS)
        if not found.converged:
            raise np.linalg.LinAlgError
        # As in lme4, the determinant is that of the expected curvature.
        step, here = found.step, found.expansion
        factor = (here.information or step.hessian).factor(penalty)
        likelihood = Likelihood(covariance, step.point, factor, dispersion)
        growth = rows.log_det_gradient(here.point, factor)
        drift = step.factor.solve(growth)
        slope = here.gradient + step.hessian @ step.change + penalty.gradient(step.point)
        slope = slope / dispersion + (growth - step.hessian @ drift) / 2
        gradient = np.zeros(len(parameters))
        gradient[: len(fixed)] = slope[fixed, 0] @ self._errors
        gradient[self._own] = likelihood.slopes(drift)[0]
        value = (step.loss + penalty.value(step.point)) / dispersion
        value += (likelihood.log_det() + float(np.vdot(growth, step.change))) / 2
        if isinstance(rows.family, NegativeBinomial):
            value -= float(rows.total(here.point, partial(_constant, rows.family))[0])
        return Mode(parameters, value, gradient, rows, step, likelihood)


def _constant(family: NegativeBinomial, eta: Matrix, y: Matrix, weights: Vector) -> Vector:
    return np.array([family.constant_term(y[:, 0], weights)])
