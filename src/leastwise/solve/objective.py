"""A family's loss over all the rows, with its derivatives. Each evaluation is one pass."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from leastwise.numeric import Mask, Matrix, Vector
from leastwise.solve.families import Family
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
    penalty: Matrix | None = None
    # By cell of a validation plan: whether its rows count.
    cells: Mask | None = None

    def at(self, coef: Matrix, *, curvature: bool) -> Point:
        step = partial(_derivatives, self.family, self.cells, coef, curvature)
        loss, downhill, information = self.batches.summarise(step, "Fitting").parts
        if not curvature:
            information = None
        if self.penalty is None:
            return Point(coef, loss, loss, downhill, information, information)
        coupling = self.family.coupling(coef.shape[1])
        shrink = self.penalty @ coef @ coupling
        hessian = information + np.kron(coupling, self.penalty) if curvature else None
        value = loss + float((coef * shrink).sum()) / 2
        return Point(coef, value, loss, downhill - shrink, information, hessian)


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
        step = partial(_firth_terms, self.likelihood, coef, np.linalg.inv(lower).T)
        pull, extra = self.likelihood.batches.summarise(step, "Fitting").parts
        return replace(
            point,
            value=point.value - float(np.log(lower.diagonal()).sum()),
            downhill=point.downhill + pull,
            hessian=point.hessian + extra,
        )


def within(batch: Batch, cells: Mask | None) -> Batch:
    """The rows of the chosen cells."""
    if cells is None or batch.cells is None:
        return batch
    kept = np.flatnonzero(cells[batch.cells])
    x, y = (matrix.T.take(kept, axis=1).T for matrix in (batch.x, batch.y))
    return Batch(x, y, None if batch.weights is None else batch.weights[kept], batch.cells[kept])


def _derivatives(
    family: Family, cells: Mask | None, coef: Matrix, curvature: bool, batch: Batch
) -> Sums:
    batch = within(batch, cells)
    pull = family.pull(batch.x @ coef, batch.y)
    losses, residuals = pull.losses, pull.residuals
    if batch.weights is not None:
        losses, residuals = losses * batch.weights, residuals * batch.weights[:, None]
    information = _information(batch.x, pull.curvature, batch.weights) if curvature else 0.0
    return Sums((float(losses.sum()), batch.x.T @ residuals, information))


def _information(x: Matrix, curvature: Matrix, weights: Vector | None) -> Matrix:
    n_rows, n_classes = curvature.shape
    if n_classes == 1:
        scaled = x * np.sqrt(curvature if weights is None else curvature * weights[:, None])
        return scaled.T @ scaled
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


def _firth_terms(likelihood: Likelihood, coef: Matrix, root: Matrix, batch: Batch) -> Sums:
    batch = within(batch, likelihood.cells)
    positive = likelihood.family.mean(batch.x @ coef)[:, 1:]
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
