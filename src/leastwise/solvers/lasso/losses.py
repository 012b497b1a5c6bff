"""The loss in standardised columns, from a summary or from passes.

Coefficients have a row for each linear predictor. With more than two classes every class has one,
the reference too, so that the choice of the reference changes no prediction.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from leastwise.families.family import Family
from leastwise.numeric import Indices, Matrix, Vector
from leastwise.penalties.l1 import Standardised
from leastwise.penalties.quadratic import Penalty
from leastwise.solvers.newton.likelihood import Likelihood, Point
from leastwise.summary.batches import Batch, Batches
from leastwise.summary.sums import S, Sums


@dataclass(frozen=True, slots=True, eq=False)
class Quadratic:
    """The loss to second order, over some columns. Vectors run over one row after another."""

    centre: Vector
    loss: float
    gradient: Vector
    hessian: Matrix


class Loss(ABC):
    """A loss without any penalty."""

    columns: Standardised
    # The linear predictors are this matrix times the rows of the coefficients.
    contrasts: Matrix
    is_quadratic: bool
    # Up to so many coefficients, it costs less to take them all than to choose among them.
    few: float

    @abstractmethod
    def expanded(self, working: Indices, coef: Vector) -> Quadratic:
        """About some coefficients of the working columns. The others are 0."""

    @abstractmethod
    def gradients(self, coefs: Matrix) -> tuple[Vector, Matrix]:
        """The loss at each of several sets of all the coefficients, and its gradient."""

    def known_near(self, coef: Vector, metric: Matrix) -> Quadratic | None:
        """The nearest expansion over all the columns that costs no pass, if there is any."""
        return None


class SummaryLoss(Loss):
    """Half the squared error of one output, from a triangular factor."""

    contrasts, is_quadratic, few = np.eye(1), True, np.inf

    def __init__(self, columns: Standardised, x: Matrix, y: Vector) -> None:
        self.columns, self._x, self._y = columns, columns.columns(x), y

    def expanded(self, working: Indices, coef: Vector) -> Quadratic:
        (loss,), gradient = self.gradients(coef[None, None])
        return Quadratic(coef, loss, gradient.ravel(), self._hessian)

    def gradients(self, coefs: Matrix) -> tuple[Vector, Matrix]:
        errors = coefs @ self._x.T - self._y
        return np.square(errors).sum(axis=(1, 2)) / 2, errors @ self._x

    @cached_property
    def _hessian(self) -> Matrix:
        return self._x.T @ self._x


class SharedPoints(ABC):
    """Rows that overlap with others, as the training sides of folds do, and share their passes."""

    @property
    @abstractmethod
    def known(self) -> list[Matrix]:
        """The coefficients at which `at` needs no pass."""

    @abstractmethod
    def at(self, coef: Matrix) -> Point:
        """The loss with its gradient and Hessian."""


class RowsLoss(Loss):
    """Any family's loss; for least squares, that of one output. Each use is a pass."""

    few = 150

    def __init__(
        self,
        columns: Standardised,
        batches: Callable[[], Batches],
        family: Family,
        n_predictors: int,
        output: int | None = None,
        shared: SharedPoints | None = None,
    ) -> None:
        self.columns, self.is_quadratic = columns, family.is_least_squares
        self.contrasts = np.eye(1)
        if n_predictors > 1:
            self.contrasts = np.hstack([-np.ones((n_predictors, 1)), np.eye(n_predictors)])
        self._batches, self._family, self._output, self._shared = batches, family, output, shared

    def expanded(self, working: Indices, coef: Vector) -> Quadratic:
        columns, is_all = self.columns[working], len(working) == len(self.columns.scales)
        own = (self.contrasts @ columns.to_design(coef.reshape(-1, len(working)))).T
        if is_all and self._shared is not None:
            return self._standardised(columns, coef, self._shared.at(own))
        batches = _Part(self._batches(), None if is_all else working, self._output)
        point = Likelihood(batches, self._family, Penalty(0)).at(own, curvature=True)
        return self._standardised(columns, coef, point)

    def gradients(self, coefs: Matrix) -> tuple[Vector, Matrix]:
        own = self.contrasts @ self.columns.to_design(coefs)
        step = partial(_gradients, self._family, own)
        losses, found = _Part(self._batches(), None, self._output).reduce(step, "Fitting").parts
        return losses, self.columns.columns(self.contrasts.T @ found)

    def known_near(self, coef: Vector, metric: Matrix) -> Quadratic | None:
        if self._shared is None or not (known := self._shared.known):
            return None
        rows = coef.reshape(self.contrasts.shape[1], -1)
        if rows.shape[1] < len(self.columns.scales):
            return None
        # Of the coefficients that give each known point, those nearest to these.
        gaps = self.columns.from_design(np.array(known).swapaxes(1, 2)) - self.contrasts @ rows
        moves = (np.linalg.pinv(self.contrasts) @ gaps).reshape(len(known), -1)
        nearest = int(((moves @ metric) * moves).sum(axis=1).argmin())
        point = self._shared.at(known[nearest])
        return self._standardised(self.columns, coef + moves[nearest], point)

    def _standardised(self, columns: Standardised, coef: Vector, point: Point) -> Quadratic:
        def mapped(values: Matrix) -> Matrix:
            by_predictor = values.reshape(len(values), len(self.contrasts), -1)
            if len(self.contrasts) > 1:
                by_predictor = self.contrasts.T @ by_predictor
            return columns.columns(by_predictor).reshape(len(values), -1)

        assert point.hessian is not None
        with np.errstate(invalid="ignore", over="ignore"):  # a wild step shows in the loss
            gradient = mapped(point.gradient.T.reshape(1, -1))[0]
            return Quadratic(coef, point.loss, gradient, mapped(mapped(point.hessian).T))


class _Part(Batches):
    """Some columns of X, and one of Y. None stands for all."""

    def __init__(self, whole: Batches, columns: Indices | None, output: int | None) -> None:
        self._whole, self._wanted = whole, (columns, output)

    def reduce(self, step: Callable[[Batch], S], label: str) -> S:
        return self._whole.reduce(partial(_on_part, step, *self._wanted), label)


def _on_part(
    step: Callable[[Batch], S], columns: Indices | None, output: int | None, batch: Batch
) -> S:
    if output is not None:
        batch = replace(batch, y=batch.target[:, output, None], offset=None)
    if columns is not None:
        x = batch.x
        own = columns[int(x.ones) :] - int(x.ones)
        offsets = None if x.offsets is None else x.offsets[own]
        batch = replace(batch, x=replace(x, body=x.body[:, own], offsets=offsets))
    return step(batch)


@np.errstate(invalid="ignore", over="ignore")
def _gradients(family: Family, coefs: Matrix, batch: Batch) -> Sums:
    """Side by side, so that X is read from memory once for all the sets of coefficients."""
    n_sets, _, n_columns = coefs.shape
    etas = np.split(batch.x @ coefs.reshape(-1, n_columns).T, n_sets, axis=1)
    offset = 0 if batch.offset is None else batch.offset
    found = [family.derivatives(eta + offset, batch.y) for eta in etas]
    losses = np.array([batch.weighted(each.losses).sum() for each in found])
    residuals = batch.weighted(np.hstack([each.residuals for each in found]))
    return Sums((losses, (batch.x.T @ -residuals).T.reshape(coefs.shape)))
