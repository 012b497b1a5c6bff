"""Losses as the one loop sees them: to second order about a point. Most take a pass for that."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Protocol

import numpy as np

from leastwise.design.sandwich import Sandwich, row_variances, sandwich
from leastwise.families.family import Derivatives, Family
from leastwise.families.ordinal import Cumulative
from leastwise.numeric import Indices, Matrix, Vector
from leastwise.numeric.triangular import inverse_root
from leastwise.solvers.core.frame import Frame, WithGaps
from leastwise.solvers.core.hessian import Factor, Hessian
from leastwise.summary.batches import Batch, Batches
from leastwise.summary.sums import Sums

_SMALL_STEP = 1e-5  # of the linear predictor, for a derivative by differences
# Of its diagonal: what holds still a level whose rows a robust loss has all set aside.
_DAMPING = 1e-12


@dataclass(frozen=True, slots=True, eq=False)
class Expansion:
    """A loss near a point, without any penalty."""

    point: Matrix
    loss: float
    gradient: Matrix
    hessian: Hessian | None = None  # the one to step by, which is never indefinite
    # The one for standard errors, if it is another. For a robust loss it is the true one.
    information: Hessian | None = None
    pearson: Vector | None = None  # by response; None if the dispersion is not wanted


class Loss(Protocol):
    """A function to minimise."""

    @property
    def unit(self) -> float:
        """A change of the linear predictor that matters."""

    @property
    def family(self) -> Family: ...

    def expand(self, point: Matrix, *, curvature: bool) -> Expansion:
        """Its value and gradient, and with `curvature` its Hessians."""


@dataclass(frozen=True, eq=False)
class RowsLoss:
    """The weighted sum of a family's loss over some rows."""

    batches: Batches
    family: Family
    frame: Frame
    unit: float
    n_rows: float
    # Whether it steps by the observed curvature as it is, which Laplace's method needs.
    observed: bool = field(default=False, kw_only=True)

    def expand(self, point: Matrix, *, curvature: bool) -> Expansion:
        return self.read(point, self.batches.reduce(self.step(point, curvature), "Fitting"))

    def total(self, point: Matrix, function: Callable[[Matrix, Matrix, Vector], Vector]) -> Vector:
        """As `Batches.total`, at a point."""
        return self.batches.total(self.frame.coefficients(point), function)

    def step(self, point: Matrix, curvature: bool) -> Callable[[Batch], Sums]:
        """What a pass must add up for an expansion."""
        frame = self.frame
        return partial(
            row_sums,
            self.family,
            frame.coefficients(point),
            curvature=curvature,
            pearson=self._is_tuned,
            blocks=frame.blocks,
            one_hessian=bool(frame.terms or frame.absorbed) and not self.observed,
            observed=self.observed,
        )

    def read(self, point: Matrix, sums: Sums) -> Expansion:
        """The expansion that a pass has added up."""
        loss, descent, pearson, *curved = sums.parts
        if not math.isfinite(loss):
            return Expansion(point, math.inf, point)
        hessians = [self.frame.hessian(each, curved[0], 2 * loss) for each in curved[1:]]
        if hessians and not self.family.is_likelihood:
            diagonal = np.einsum("ii->i", hessians[0].dense)
            diagonal += _DAMPING * diagonal + (diagonal == 0)
        hessian, information = (*hessians, None, None)[:2]
        gradient, pearson = -self.frame.gradient(descent), pearson if self._is_tuned else None
        return Expansion(point, loss, gradient, hessian, information, pearson)

    def log_det_gradient(self, point: Matrix, factor: Factor) -> Matrix:
        """How the penalised Hessian's log-determinant changes with the point.

        It is for one linear predictor, or for ordered classes with their gaps held fixed.
        """
        coef, root = self.frame.coefficients(point), self.row_root(factor)
        sums = self.batches.reduce(partial(_log_det_sums, self.family, coef, root), "Fitting")
        return self.frame.gradient(sums.parts[0])

    def row_root(self, factor: Factor) -> Matrix:
        """For one linear predictor: a root by column, as `row_variances` takes it."""
        frame = self.frame
        root = np.split(frame.coefficients(factor.root()), len(frame.mixing), axis=1)[0]
        if frame.eliminated is None:
            return root
        blocks = frame.level_roots(factor)[0]
        own = np.zeros((frame.n_columns, blocks.shape[2]))
        own[frame.eliminated.columns] = blocks
        return np.hstack([root, own])

    @property
    def _is_tuned(self) -> bool:
        """Whether REML, or the test of a step's size, needs the dispersion."""
        family = self.family
        return not family.is_likelihood or (bool(self.frame.terms) and family.estimates_dispersion)


@dataclass(frozen=True, eq=False)
class SummaryLoss(RowsLoss):
    """Half the squared error of one response, from a few rows that stand for `weight` others."""

    weight: float

    def expand(self, point: Matrix, *, curvature: bool) -> Expansion:
        x, y = self._rows
        errors, hessian = x @ point - y, Hessian(x.T @ x, self.weight) if curvature else None
        return Expansion(point, float(np.vdot(errors, errors)) / 2, x.T @ errors, hessian)

    @cached_property
    def _rows(self) -> tuple[Matrix, Matrix]:
        """X is centred before it is squared, which keeps its digits."""
        (batch,) = self.batches.gathered()
        return self.frame.gradient(batch.x.dense().T).T, batch.y


class FirthLoss(RowsLoss):
    """The binomial loss less half the log-determinant of its Hessian, whose minimum is finite."""

    def expand(self, point: Matrix, *, curvature: bool) -> Expansion:
        found, frame = super().expand(point, curvature=True), self.frame
        assert found.hessian is not None
        try:
            root = inverse_root(found.hessian.dense)
        except np.linalg.LinAlgError:
            return replace(found, loss=math.inf)
        by_column = frame.coefficients(root)
        step = partial(_firth_sums, self.family, frame.coefficients(point), by_column)
        gradient, sums = self.batches.reduce(step, "Fitting").parts
        hessian = replace(
            found.hessian, dense=found.hessian.dense + frame.hessian(sums, 0, 0).dense
        )
        loss = found.loss + float(np.log(root.diagonal()).sum())
        gradient = found.gradient + frame.gradient(gradient)
        return Expansion(point, loss, gradient, hessian, found.hessian)


@np.errstate(all="ignore")  # a wild step shows in the loss
def row_sums(
    family: Family,
    coef: Matrix,
    batch: Batch,
    *,
    curvature: bool = False,
    pearson: bool = False,
    blocks: Indices | None = None,
    one_hessian: bool = False,
    observed: bool = False,
) -> Sums:
    """The loss, minus its gradient and any Pearson's statistics; then any curvature and products.

    `blocks` is as for `sandwich`, and `observed` as in `RowsLoss`. With `one_hessian`, the same
    products serve both the steps and the errors.
    """
    family, eta = family.for_weights(batch.weights), batch.eta(coef)
    found = family.derivatives(eta, batch.y)
    squares = batch.weighted(family.pearson(found)).sum(axis=0) if pearson else 0.0
    loss = float(batch.weighted(found.losses).sum())
    parts = loss, batch.x.T @ batch.weighted(found.residuals), squares
    if not curvature:
        return Sums(parts)
    each, safe = [found], None
    if observed:
        safe = family.observed_curvature(eta, batch.y)
    elif not (one_hessian and family.is_likelihood):
        safe = family.step_curvature(eta, batch.y, found)
    if safe is not None:
        each = [replace(found, curvature=safe), *each[one_hessian:]]
    totals, products = zip(*(_products(batch, d, blocks) for d in each), strict=True)
    return Sums((*parts, totals[0], *products))


def _products(batch: Batch, found: Derivatives, blocks: Indices | None) -> tuple[float, Any]:
    """The rows' total curvature for each linear predictor, and the products that it weighs."""
    total, layers = 0.0, []
    for weights in map(batch.weighted, found.pair_weights()):
        total += float(weights.sum())
        layers.append(sandwich(batch.x, weights, blocks))
    if isinstance(found, Cumulative):
        return total, WithGaps.of(layers[0], batch, found)
    return 2 * total / (len(layers) + 1), Sandwich.stacked(layers)


def _log_det_sums(family: Family, coef: Matrix, root: Matrix, batch: Batch) -> Sums:
    eta = batch.eta(coef)
    step = _SMALL_STEP * (np.abs(eta) + _SMALL_STEP)
    above, below = (
        np.hstack(
            [family.derivatives(eta + s * at, batch.y).curvature for at in np.eye(len(eta.T))]
        )
        for s in (step, -step)
    )
    slopes = (above - below) / (2 * step) * row_variances(batch.x, root)[:, None]
    return Sums((batch.x.T @ batch.weighted(slopes),))


def _firth_sums(family: Family, coef: Matrix, root: Matrix, batch: Batch) -> Sums:
    positive = family.mean(batch.eta(coef))[:, 1:]
    variance = positive * (1 - positive)
    leverage = batch.weighted(variance * row_variances(batch.x, root)[:, None])
    # Each row counts as if it had half its leverage more of each class.
    gradient = batch.x.T @ (leverage * (positive - 0.5))
    return Sums((gradient, sandwich(batch.x, variance * leverage)))
