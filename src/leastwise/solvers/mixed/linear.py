"""The likelihood of a linear mixed model, restricted or not. It needs only the sums of one pass."""

import math
from dataclasses import dataclass, replace

import numpy as np

from leastwise.families.gaussian import Gaussian
from leastwise.numeric import Matrix, Vector
from leastwise.solvers.core.hessian import Factor, Hessian
from leastwise.solvers.core.inner import Step, minimum
from leastwise.solvers.core.loop import Precision
from leastwise.solvers.core.loss import Expansion, RowsLoss
from leastwise.solvers.mixed.variances import Likelihood, Variances, positive, split_coordinates

# Beyond so many coordinates that are not eliminated, the average information stands in for the
# observed one: in the steps, and in the degrees of freedom too.
_EXACT_STEPS, _EXACT_END = 300, 1_000


@dataclass(frozen=True, slots=True, eq=False)
class Profiled:
    """The best coefficients and dispersion, at some variance parameters."""

    value: float
    step: Step
    likelihood: Likelihood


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
        self.latest: Profiled

    def start(self) -> Expansion:
        return self.expand(self._variances.start[:, None], curvature=True)

    def expand(self, point: Matrix, *, curvature: bool) -> Expansion:
        try:
            self.latest = found = self._profiled(point[:, 0])
        except np.linalg.LinAlgError:
            return Expansion(point, math.inf, point)
        gradient, bend = found.likelihood.slopes()
        hessian = Hessian(positive(self._information(_EXACT_STEPS) + bend), self.df)
        return Expansion(point, found.value, gradient[:, None], hessian)

    def information(self) -> Matrix:
        """The observed one at the latest point, with the dispersion profiled out."""
        return self._information(_EXACT_END) + self.latest.likelihood.slopes()[1]

    def _information(self, most_exact: int) -> Matrix:
        likelihood = self.latest.likelihood
        found = likelihood.average_information(self.latest.step.factor)
        if self._size <= most_exact:
            found = 2 * found - likelihood.expected_information()
        shared = likelihood.with_dispersion()
        return found - np.outer(shared, shared) * 2 / self.df

    def _profiled(self, parameters: Vector) -> Profiled:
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
        return Profiled(value, step, likelihood)
