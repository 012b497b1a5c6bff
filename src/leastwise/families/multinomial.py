"""Classes: each has its log-odds against the first."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from leastwise.families.family import Assessment, Derivatives, Family, FitTotals
from leastwise.numeric import Matrix, Vector


@dataclass(frozen=True, slots=True, eq=False)
class _Softmax(Derivatives):
    """C is diag(p) - p·pᵀ, over the classes but the first."""

    probabilities: Matrix  # of every class

    def pair_weights(self) -> Iterator[Matrix]:
        for j in range(self.probabilities.shape[1] - 1):
            yield self.probabilities[:, j, None] * self.probabilities[:, j + 1 :]

    def times(self, change: Matrix) -> Matrix:
        shares = self.probabilities[:, 1:]
        return np.asarray(shares * (change - (shares * change).sum(axis=1, keepdims=True)))

    def root_times(self, changes: Matrix) -> Matrix:
        # R is diag(√p) - √p·pᵀ / (1 + √p₀).
        roots, shares = np.sqrt(self.probabilities)[:, :, None], self.probabilities[:, None, 1:]
        return np.asarray(roots[:, 1:] * (changes - shares @ changes / (1 + roots[:, :1])))


@dataclass(frozen=True)
class Multinomial(Family):
    """The log loss of any number of classes."""

    name, title = "multinomial", "Multinomial regression"
    links: ClassVar[tuple[str, ...]] = ("logit",)
    loss_name, loss_factor, greatest_curvature, models_classes = "log_loss", 1.0, 0.5, True
    predicts_readings = False
    separated = "the classes are separated by {}: some rows can be classed without any error"

    def derivatives(self, eta: Matrix, y: Matrix) -> Derivatives:
        lowered, held = _below_largest(eta), np.ascontiguousarray(y.T)
        own = np.einsum("kn,kn->n", lowered, held)
        probabilities = np.exp(lowered, out=lowered)
        total = probabilities.sum(axis=0)
        probabilities /= total
        # 1 - p would round to 0 for a sure row, so add up the other classes instead.
        others = 1 - held
        others *= probabilities
        losses, residuals = np.log(total) - own, held[1:] * others.sum(axis=0)
        residuals -= others[1:]
        curvature = probabilities[0] * probabilities[1:].sum(axis=0)
        return _Softmax(losses, residuals.T, curvature[:, None], probabilities.T)

    def assess(self, fit: FitTotals) -> Assessment:
        n_predictors = self.n_predictors(len(fit.design.output_names))
        return Assessment([fit.of_likelihood(-float(fit.deviance[0]) / 2, n_predictors)])

    def mean(self, eta: Matrix) -> Matrix:
        odds = np.exp(_below_largest(eta))
        probabilities: Matrix = (odds / odds.sum(axis=0)).T
        return probabilities

    def mean_slopes(self, eta: Matrix, means: Matrix) -> Matrix:
        return np.asarray(means[:, :, None] * (np.eye(means.shape[1])[:, 1:] - means[:, None, 1:]))

    def start(self, means: Vector) -> Vector:
        eta: Vector = np.log(means[1:] / means[0])
        return eta

    def typical_curvature(self, means: Vector) -> float:
        return max(float((means * (1 - means)).mean()), 1e-6)

    def coupling(self, n_predictors: int) -> Matrix:
        # As if every class had weights of its own, so that the reference changes no prediction.
        return np.eye(n_predictors) - 1 / (n_predictors + 1)

    def outcomes(self, y: Matrix) -> Matrix:
        return y


def _below_largest(eta: Matrix) -> Matrix:
    """Classes by rows, the reference included, less each row's largest: exp cannot overflow."""
    lowered = np.zeros((eta.shape[1] + 1, len(eta)))
    lowered[1:] = eta.T
    lowered -= lowered.max(axis=0)
    return lowered
