"""A family's loss over all the rows, with its derivatives. Each evaluation is one pass."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from leastwise.design.matrix import DesignMatrix
from leastwise.families.family import Family
from leastwise.numeric import Matrix, Vector
from leastwise.numeric.products import cross, square
from leastwise.penalties.quadratic import WidePenalty
from leastwise.summary.batches import Batch, Batches
from leastwise.summary.sums import Sums


@dataclass(frozen=True, slots=True, eq=False)
class Point:
    """The objective at some coefficients. Hessians run over one output after the other."""

    coef: Matrix
    value: float  # with the penalty
    loss: float  # without it
    downhill: Matrix  # minus the gradient
    information: Matrix | None  # the Hessian of the loss alone
    hessian: Matrix | None


@dataclass(frozen=True, slots=True, eq=False)
class Likelihood:
    batches: Batches
    family: Family
    # λPᵀP for the rows P of `penalty_rows`.
    penalty: Matrix | WidePenalty | None = None

    def at(self, coef: Matrix, *, curvature: bool) -> Point:
        step = partial(_derivatives, self.family, coef, curvature)
        loss, downhill, information = self.batches.reduce(step, "Fitting").parts
        if not curvature:
            information = None
        if self.penalty is None:
            return Point(coef, loss, loss, downhill, information, information)
        shrink, hessian = self.shrink(coef), None
        if curvature:
            assert isinstance(self.penalty, np.ndarray)
            hessian = information + np.kron(self.family.coupling(coef.shape[1]), self.penalty)
        value = loss + float((coef * shrink).sum()) / 2
        return Point(coef, value, loss, downhill - shrink, information, hessian)

    def shrink(self, coef: Matrix) -> Matrix:
        """The penalty's gradient."""
        assert self.penalty is not None
        pull: Matrix = self.penalty @ coef
        return (
            pull @ self.family.coupling(coef.shape[1])
            if self.family.name == "multinomial"
            else pull
        )

    def bend(self, direction: Matrix, at: Matrix | None = None) -> Matrix:
        """The Hessian at some coefficients times a direction; without them, a bound on it."""
        step = partial(_bent, self.family, direction, at)
        bent: Matrix = self.batches.reduce(step, "Fitting").parts[0]
        if self.penalty is None:
            return bent
        return bent + (self.penalty @ direction if at is None else self.shrink(direction))

    def squares(self, coef: Matrix) -> Vector:
        """Each output's squared error."""
        step = partial(_squares, coef)
        squares: Vector = self.batches.reduce(step, "Scoring").parts[0]
        return squares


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
        pull, extra = self.likelihood.batches.reduce(step, "Fitting").parts
        return replace(
            point,
            value=point.value - float(np.log(lower.diagonal()).sum()),
            downhill=point.downhill + pull,
            hessian=point.hessian + extra,
        )


def _bent(family: Family, direction: Matrix, at: Matrix | None, batch: Batch) -> Sums:
    change = batch.x @ direction
    if at is None:
        change *= family.greatest_curvature
    elif (curvature := family.pull(batch.x @ at, batch.y).curvature).shape[1] == 1:
        change *= curvature
    else:
        shares = curvature[:, 1:]
        change = shares * (change - (shares * change).sum(axis=1, keepdims=True))
    if batch.weights is not None:
        change *= batch.weights[:, None]
    return Sums((cross(batch.x, change),))


def _squares(coef: Matrix, batch: Batch) -> Sums:
    squares = np.square(batch.y - batch.x @ coef)
    return Sums((squares.sum(axis=0) if batch.weights is None else batch.weights @ squares,))


def _derivatives(family: Family, coef: Matrix, curvature: bool, batch: Batch) -> Sums:
    pull = family.pull(batch.x @ coef, batch.y)
    losses, residuals = pull.losses, pull.residuals
    if batch.weights is not None:
        losses, residuals = losses * batch.weights, residuals * batch.weights[:, None]
    information = _information(batch.x, pull.curvature, batch.weights) if curvature else 0.0
    return Sums((float(losses.sum()), cross(batch.x, residuals), information))


def _information(x: Any, curvature: Matrix, weights: Vector | None) -> Matrix:
    n_rows, n_classes = curvature.shape
    if n_classes == 1:
        roots = np.sqrt(curvature if weights is None else curvature * weights[:, None])
        return x.gram(roots[:, 0]) if isinstance(x, DesignMatrix) else square(x * roots)
    # Block (j, k) is -Σ p_j p_k xxᵀ. Since the probabilities add up to 1, each diagonal block
    # is minus the sum of the others in its row, which avoids the cancellation in p - p².
    p = x.shape[1]
    shares = curvature.T if weights is None else curvature.T * np.sqrt(weights)
    columns = np.ascontiguousarray(x.T)
    products = np.zeros((n_classes * p, n_classes * p))
    for start in range(0, n_rows, 1_024):
        run = slice(start, start + 1_024)
        spread = (shares[:, None, run] * columns[None, :, run]).reshape(n_classes * p, -1)
        products -= spread @ spread.T
    blocks = products.reshape(n_classes, p, n_classes, p)
    for k in range(n_classes):
        blocks[k, :, k] = 0
        blocks[k, :, k] = -blocks[k].sum(axis=1)
    return products[p:, p:]


def _firth_terms(family: Family, coef: Matrix, root: Matrix, batch: Batch) -> Sums:
    positive = family.mean(batch.x @ coef)[:, 1:]
    variance = positive * (1 - positive)
    leverage = variance * np.square(batch.x @ root).sum(axis=1, keepdims=True)
    if batch.weights is not None:
        leverage *= batch.weights[:, None]
    # Each row counts as if it had half its leverage more of each class.
    return Sums(
        (
            batch.x.T @ (leverage * (0.5 - positive)),
            _information(batch.x, variance * leverage, None),
        )
    )
