"""What the response is taken to be. The solvers see a family only through these methods.

Scores are the linear predictors Xw, a column for each output. For the classifiers Y holds an
indicator of every class, and there is a score for each class but the first.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from leastwise.errors import OptionError
from leastwise.numeric import Matrix, Vector


@dataclass(frozen=True, slots=True, eq=False)
class Derivatives:
    """A family at some scores, row by row."""

    losses: Vector  # half the deviance: 0 for a perfect prediction
    residuals: Matrix  # minus the loss's derivative by each score
    # The second derivative where there is one score; else all classes' probabilities.
    curvature: Matrix


class Family(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def classifies(self) -> bool: ...

    @property
    def quadratic(self) -> bool:
        """Whether this is least squares: one solve finds the minimum, and the noise has a size."""

    @property
    def inverse_link(self) -> str | None:
        """For equations: the formula language's function from a score to a numeric Y, if any."""

    @property
    def greatest_curvature(self) -> float:
        """A bound on the loss's second derivative by the scores."""

    def pull(self, scores: Matrix, y: Matrix) -> Derivatives: ...

    def mean(self, scores: Matrix) -> Matrix:
        """The expected Y."""

    def link(self, mean: Vector) -> Vector:
        """The scores whose expected Y is `mean`."""

    def coupling(self, n_scores: int) -> Matrix:
        """K, such that ridge penalises the trace of W K Wᵀ."""


class Gaussian:
    name = "gaussian"
    classifies, quadratic, inverse_link = False, True, None
    greatest_curvature = 1.0

    def pull(self, scores: Matrix, y: Matrix) -> Derivatives:
        residuals = y - scores
        return Derivatives(np.square(residuals).sum(axis=1) / 2, residuals, np.ones((len(y), 1)))

    def mean(self, scores: Matrix) -> Matrix:
        return scores

    def link(self, mean: Vector) -> Vector:
        return mean

    def coupling(self, n_scores: int) -> Matrix:
        return np.eye(n_scores)


class Multinomial:
    name = "multinomial"
    classifies, quadratic, inverse_link = True, False, None
    greatest_curvature = 0.5

    def pull(self, scores: Matrix, y: Matrix) -> Derivatives:
        lowered = _below_largest(scores)
        odds = np.exp(lowered)
        total = odds.sum(axis=0)
        probabilities = odds / total
        losses = np.log(total) - (lowered * y.T).sum(axis=0)
        # 1 - p would round to 0 for a sure row, so add up the other classes instead.
        others = probabilities * (1 - y.T)
        residuals = (y.T * others.sum(axis=0) - others)[1:].T
        curvature = probabilities if len(odds) > 2 else probabilities[:1] * probabilities[1:]
        return Derivatives(losses, residuals, curvature.T)

    def mean(self, scores: Matrix) -> Matrix:
        odds = np.exp(_below_largest(scores))
        probabilities: Matrix = (odds / odds.sum(axis=0)).T
        return probabilities

    def link(self, mean: Vector) -> Vector:
        scores: Vector = np.log(mean[1:] / mean[0])
        return scores

    def coupling(self, n_scores: int) -> Matrix:
        # As if every class had weights of its own, so that the reference changes no prediction.
        return np.eye(n_scores) - 1 / (n_scores + 1)


class Binomial(Multinomial):
    name = "binomial"
    greatest_curvature = 0.25

    def pull(self, scores: Matrix, y: Matrix) -> Derivatives:
        signs = y[:, 1] - y[:, 0]
        margins = scores[:, 0] * signs
        odds = np.exp(-np.abs(margins))
        larger = 1 / (1 + odds)
        against = np.minimum(margins, 0)
        residuals = signs * np.exp(against - margins) * larger
        return Derivatives(
            -np.log(larger) - against, residuals[:, None], (odds * larger**2)[:, None]
        )

    def coupling(self, n_scores: int) -> Matrix:
        return np.eye(1)


def check_covered(family: Family, feature: str) -> None:
    """For what needs more of a family than this protocol tells."""
    if not (family.quadratic or family.classifies):
        raise OptionError(
            f"{feature} covers least squares and classifiers, not the {family.name} family.\n"
            "Use a plain fit."
        )


def _below_largest(scores: Matrix) -> Matrix:
    """Classes by rows, the reference included, less each row's largest: exp cannot overflow."""
    lowered = np.zeros((scores.shape[1] + 1, len(scores)))
    lowered[1:] = scores.T
    lowered -= lowered.max(axis=0)
    return lowered


FAMILIES: dict[str, Family] = {f.name: f for f in (Gaussian(), Binomial(), Multinomial())}
