"""Ordered classes, by cumulative links: P(Y ≤ k) = F(θₖ - x·β), as in R's clm and polr.

Linear predictor k is x·β - θₖ, and its mean under the link is the chance of a class above k.
"""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from leastwise.families.family import Assessment, Derivatives, Family, FitTotals
from leastwise.families.links import Cloglog, ProbabilityLink
from leastwise.numeric import Indices, Matrix, Vector

_TINY = 1e-300
# The log chance of lying above the lowest class's floor, and above the highest one's ceiling.
_OPEN = np.array([[0], [-np.inf]])


class _MirroredCloglog(ProbabilityLink):
    """The chance of a higher class, where the cloglog link gives that of the others."""

    name, expression = "cloglog", "safe_exp(-safe_exp(-eta))"

    def eta(self, mean: Matrix) -> Matrix:
        return -np.log(-np.log(mean))

    def logs(self, eta: Matrix) -> tuple[Matrix, Matrix, Matrix]:
        success, failure, slope = Cloglog().logs(-eta)
        return failure, success, slope

    def slope_growth(self, eta: Matrix) -> Matrix:
        return -Cloglog().slope_growth(-eta)


@dataclass(frozen=True, slots=True, eq=False)
class Cumulative(Derivatives):
    """A row's loss depends on two linear predictors: at the thresholds below and above its class.

    Its curvature is the observed one, which these links keep positive. As all the predictors
    share their slopes, `pair_weights` are those of one.
    """

    places: Indices  # of those two, by side and row. An end class has 0 curvature on its open side.
    own: Matrix  # the second derivative by each, by side and row
    mixed: Vector  # that by both

    def times(self, change: Matrix) -> Matrix:
        pair = change[np.arange(len(change)), self.places]
        return _spread(self.own * pair + self.mixed * pair[::-1], self.places, change.shape[1])

    def root_times(self, changes: Matrix) -> Matrix:
        below, above = changes[np.arange(len(changes)), self.places]
        first = np.sqrt(self.own[0, :, None])
        shared = self.mixed[:, None] / np.maximum(first, _TINY) * (first > 0)
        second = np.sqrt(np.maximum(self.own[1, :, None] - np.square(shared), 0))
        return np.stack([first * below + shared * above, second * above], axis=1)

    def with_common_change(self) -> Matrix:
        """As `times`, for a change of 1 in every linear predictor."""
        return _spread(self.own + self.mixed, self.places, self.residuals.shape[1])

    def total(self, weights: Vector | None) -> Matrix:
        """The weighted sum of the rows' curvatures."""
        size, factor = self.residuals.shape[1], 1.0 if weights is None else weights
        diagonal = np.bincount(self.places.ravel(), (self.own * factor).ravel(), size)
        beside = np.diag(np.bincount(self.places[0], self.mixed * factor, size)[:-1], 1)
        return np.asarray(np.diag(diagonal) + beside + beside.T)


@dataclass(frozen=True)
class Ordinal(Family):
    """The log loss of three or more classes in order. A positive slope means higher classes."""

    link: ProbabilityLink

    name, title = "ordinal", "Ordinal regression"
    links: ClassVar[tuple[str, ...]] = ("logit", "probit", "cloglog")
    loss_name, loss_factor, predicts_readings = "log_loss", 1.0, False
    models_classes = orders_classes = True
    separated = "the classes are separated by {}: some rows lie wholly on one side of a threshold"

    def __post_init__(self) -> None:
        if isinstance(self.link, Cloglog):
            object.__setattr__(self, "link", _MirroredCloglog())

    @np.errstate(all="ignore")
    def derivatives(self, eta: Matrix, y: Matrix) -> Cumulative:
        count = eta.shape[1]
        classes = (y @ np.arange(count + 1.0)).astype(np.intp)
        places = np.array([np.maximum(classes - 1, 0), np.minimum(classes, count - 1)])
        is_open = np.array([classes == 0, classes == count])
        pair = eta[np.arange(len(eta)), places]
        higher, lower, density = self.link.logs(pair)
        higher, lower = np.where(is_open, _OPEN, higher), np.where(is_open, _OPEN[::-1], lower)
        logs = _log_between(higher[0], higher[1], lower[0], lower[1])
        slopes = np.where(is_open, 0, np.exp(density - logs)) * [[1], [-1]]
        own = np.maximum(slopes * (slopes - self.link.slope_growth(pair)), 0)
        mixed = slopes[0] * slopes[1]
        common = np.maximum(own.sum(axis=0) + 2 * mixed, 0)[:, None]
        # No row keeps apart the thresholds about a class that none holds.
        losses = np.where((eta[:, 1:] < eta[:, :-1]).all(axis=1), -logs, np.nan)
        return Cumulative(losses, _spread(slopes, places, count), common, places, own, mixed)

    def assess(self, fit: FitTotals) -> Assessment:
        count = self.n_predictors(len(fit.design.output_names))
        found = fit.of_likelihood(-float(fit.deviance[0]) / 2, count)
        # The slopes' degrees of freedom were shared out among the linear predictors.
        for key in ("df_model", "df_residual", "effective_df"):
            if isinstance(df := found[key], float) and math.isclose(df, round(df), abs_tol=1e-12):
                found[key] = round(df)
        return Assessment([found])

    def mean(self, eta: Matrix) -> Matrix:
        return np.exp(self.log_probabilities(eta))

    @np.errstate(all="ignore")
    def log_probabilities(self, eta: Matrix) -> Matrix:
        """By row and class."""
        higher, lower, _ = self.link.logs(eta)
        inner = _log_between(higher[:, :-1], higher[:, 1:], lower[:, :-1], lower[:, 1:])
        return np.hstack([lower[:, :1], inner, higher[:, -1:]])

    def mean_slopes(self, eta: Matrix, means: Matrix) -> Matrix:
        shape = means.shape[1], eta.shape[1]
        return np.exp(self.link.logs(eta)[2])[:, None] * (np.eye(*shape, -1) - np.eye(*shape))

    def start(self, means: Vector) -> Vector:
        return self.link.eta(np.cumsum(means[::-1])[-2::-1] / means.sum())

    def typical_curvature(self, means: Vector) -> float:
        found = self.derivatives(np.tile(self.start(means), (len(means), 1)), np.eye(len(means)))
        return max(float(np.nansum(means * found.curvature[:, 0])), 1e-6)

    def outcomes(self, y: Matrix) -> Matrix:
        """As all the linear predictors move together: only an end class lets them run off."""
        return 1 - y[:, [-1, 0]]


def _log_between(above_a: Matrix, above_b: Matrix, below_a: Matrix, below_b: Matrix) -> Matrix:
    """The log chance between thresholds a and b, from those on either side of each.

    It is taken as a difference of the smaller tails, so that no digits cancel.
    """
    is_high = above_a < below_b
    larger, smaller = np.where(is_high, above_a, below_b), np.where(is_high, above_b, below_a)
    return np.asarray(larger + np.log(-np.expm1(smaller - larger)))


def _spread(pair: Matrix, places: Indices, count: int) -> Matrix:
    """From values by side and row to values by row and linear predictor."""
    cells = places + count * np.arange(pair.shape[1])
    totals = np.bincount(cells.ravel(), pair.ravel(), count * pair.shape[1])
    return np.asarray(totals.reshape(-1, count), float)
