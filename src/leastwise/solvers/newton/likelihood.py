"""A family's loss over all the rows, with its derivatives. Each evaluation is one pass."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

import numpy as np

from leastwise.design.matrix import DesignMatrix
from leastwise.families.family import Family
from leastwise.numeric import Matrix, Vector
from leastwise.penalties.quadratic import Penalty
from leastwise.summary.batches import Batch, Batches
from leastwise.summary.sums import Sums

# Where the loss is not convex, Newton's method takes at least this share of the expected curvature.
_LEAST_CURVATURE = 1e-3
_ROWS_IN_CACHE = 1_024


@dataclass(frozen=True, slots=True, eq=False)
class Point:
    """The objective at some coefficients. Hessians run over one linear predictor after another."""

    coef: Matrix
    value: float  # with the penalty
    loss: float  # without it
    gradient: Matrix
    information: Matrix | None = None  # the expected Hessian of the loss alone
    hessian: Matrix | None = None  # the observed one, with the penalty


class Objective(Protocol):
    """A function to minimise."""

    def at(self, coef: Matrix, *, curvature: bool) -> Point:
        """Its value and gradient, and with `curvature` its Hessians."""


@dataclass(frozen=True, slots=True, eq=False)
class Likelihood:
    """The weighted sum of the rows' losses, plus a quadratic penalty."""

    batches: Batches
    family: Family
    penalty: Penalty

    def at(self, coef: Matrix, *, curvature: bool) -> Point:
        step = partial(_derivatives, self.family, coef, curvature)
        loss, gradient, *hessians = self.batches.reduce(step, "Fitting").parts
        information, hessian = hessians or (None, None)
        if not self.penalty:
            return Point(coef, loss, loss, gradient, information, hessian)
        shrink = self.penalty_gradient(coef)
        if hessian is not None:
            hessian = hessian + self.penalty_hessian(coef.shape[1])
        value = loss + float((coef * shrink).sum()) / 2
        return Point(coef, value, loss, gradient + shrink, information, hessian)

    def penalty_gradient(self, coef: Matrix) -> Matrix:
        """With the family's coupling of the linear predictors."""
        return (self.penalty @ coef) @ self.family.coupling(coef.shape[1])

    def penalty_hessian(self, n_predictors: int) -> Matrix:
        """As `penalty_gradient`."""
        return np.kron(self.family.coupling(n_predictors), self.penalty.hessian)

    def hessp(self, direction: Matrix, at: Matrix) -> Matrix:
        """The expected Hessian at some coefficients, times a direction."""
        step = partial(_hessp, self.family, direction, at)
        product: Matrix = self.batches.reduce(step, "Fitting").parts[0]
        return product + self.penalty_gradient(direction) if self.penalty else product

    def uniform_hessp(self, curvature: float, direction: Matrix) -> Matrix:
        """As `hessp`, if the loss had this curvature in every row."""
        step = partial(_uniform_hessp, curvature, direction)
        product: Matrix = self.batches.reduce(step, "Fitting").parts[0]
        return product + self.penalty @ direction if self.penalty else product


@dataclass(frozen=True, slots=True, eq=False)
class Firth:
    """The binomial loss less half the log-determinant of its Hessian, whose minimum is finite."""

    likelihood: Likelihood

    def at(self, coef: Matrix, *, curvature: bool) -> Point:
        point = self.likelihood.at(coef, curvature=True)
        assert point.hessian is not None
        try:
            lower = np.linalg.cholesky(point.hessian)
        except np.linalg.LinAlgError:
            return replace(point, value=np.inf)
        step = partial(_firth_terms, self.likelihood.family, coef, np.linalg.inv(lower).T)
        gradient, hessian = self.likelihood.batches.reduce(step, "Fitting").parts
        return replace(
            point,
            value=point.value - float(np.log(lower.diagonal()).sum()),
            gradient=point.gradient + gradient,
            hessian=point.hessian + hessian,
        )


@np.errstate(invalid="ignore", over="ignore")  # a wild step shows in the loss
def _derivatives(family: Family, coef: Matrix, curvature: bool, batch: Batch) -> Sums:
    eta = batch.eta(coef)
    found = family.derivatives(eta, batch.y)
    loss = float(batch.weighted(found.losses).sum())
    gradient = -(batch.x.T @ batch.weighted(found.residuals))
    if not curvature:
        return Sums((loss, gradient))
    expected = hessian = _information(batch.x, found.curvature, batch.weights)
    if (observed := family.observed_curvature(eta, batch.y)) is not None:
        observed = np.maximum(observed, _LEAST_CURVATURE * found.curvature)
        hessian = _information(batch.x, observed, batch.weights)
    return Sums((loss, gradient, expected, hessian))


def _information(x: DesignMatrix, curvature: Matrix, weights: Vector | None) -> Matrix:
    n_rows, n_classes = curvature.shape
    if n_classes == 1:
        return x.gram(np.sqrt(curvature[:, 0] if weights is None else curvature[:, 0] * weights))
    # Block (j, k) is -Σ p_j p_k xxᵀ. Since the probabilities add up to 1, each diagonal block
    # is minus the sum of the others in its row, which avoids the cancellation in p - p².
    p = x.shape[1]
    shares = curvature.T if weights is None else curvature.T * np.sqrt(weights)
    columns = np.ascontiguousarray(x.dense().T)
    products = np.zeros((n_classes * p, n_classes * p))
    for start in range(0, n_rows, _ROWS_IN_CACHE):
        rows = slice(start, start + _ROWS_IN_CACHE)
        spread = (shares[:, None, rows] * columns[None, :, rows]).reshape(n_classes * p, -1)
        products -= spread @ spread.T
    blocks = products.reshape(n_classes, p, n_classes, p)
    for k in range(n_classes):
        blocks[k, :, k] = 0
        blocks[k, :, k] = -blocks[k].sum(axis=1)
    return products[p:, p:]


def _hessp(family: Family, direction: Matrix, at: Matrix, batch: Batch) -> Sums:
    change, curvature = batch.x @ direction, family.derivatives(batch.eta(at), batch.y).curvature
    if curvature.shape[1] == 1:
        change *= curvature
    else:
        shares = curvature[:, 1:]
        change = shares * (change - (shares * change).sum(axis=1, keepdims=True))
    return Sums((batch.x.T @ batch.weighted(change),))


def _uniform_hessp(curvature: float, direction: Matrix, batch: Batch) -> Sums:
    return Sums((batch.x.T @ batch.weighted(curvature * (batch.x @ direction)),))


def _firth_terms(family: Family, coef: Matrix, root: Matrix, batch: Batch) -> Sums:
    positive = family.mean(batch.eta(coef))[:, 1:]
    variance = positive * (1 - positive)
    leverage = batch.weighted(variance * np.square(batch.x @ root).sum(axis=1, keepdims=True))
    # Each row counts as if it had half its leverage more of each class.
    gradient = batch.x.T @ (leverage * (positive - 0.5))
    return Sums((gradient, _information(batch.x, variance * leverage, None)))
