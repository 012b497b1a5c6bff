"""The model without inputs: where other fits start, and what their deviance is compared with."""

from functools import partial

import numpy as np

from leastwise.design.encode import Encoder
from leastwise.design.rows import Rows
from leastwise.errors import FitError
from leastwise.families.family import Family
from leastwise.numeric import Matrix, Vector
from leastwise.penalties.penalty import Penalty
from leastwise.solvers.core.hessian import Hessian
from leastwise.solvers.core.loop import Precision, minimise
from leastwise.solvers.core.loss import Expansion
from leastwise.solvers.problem import Problem
from leastwise.summary.dataset import chunk_rows
from leastwise.summary.sums import Sums

_PRECISION = Precision(1e-6)


def null_intercepts(problem: Problem) -> Vector:
    """The best linear predictors that are the same in every row, apart from the offset."""
    rows, family = problem.rows, problem.family
    with np.errstate(all="ignore"):
        eta = family.start(rows.response_means)
    if not np.isfinite(eta).all():
        raise FitError(
            f"the mean of the response is {rows.response_means[-1]:g}, which the "
            f"{family.link.name} link cannot reach.\nCheck the response, or use another link."
        )
    if not problem.design.offsets:
        return eta
    step = partial(_offset_totals, rows.encoder)
    total, weight = rows.dataset.reduce(step, chunk_rows(1), "Fitting").parts
    start = (eta - total / weight)[:, None]
    return minimise(_NullLoss(problem), Penalty(), start, _PRECISION).point[:, 0]


def null_deviance(problem: Problem) -> Vector:
    """The deviance of the intercept alone, or without one of nothing; both with the offset."""
    design, rows = problem.design, problem.rows
    eta = null_intercepts(problem) if design.intercept else np.zeros(problem.n_predictors)
    if design.classes is None or design.offsets:
        return np.array([2 * _NullLoss(problem).expand(eta[:, None], curvature=False).loss])
    # One row of each class stands for all.
    classes = np.eye(len(design.output_names))
    losses = problem.family.derivatives(np.tile(eta, (len(classes), 1)), classes).losses
    return np.array([2 * rows.weight * rows.response_means @ losses])


class _NullLoss:
    """The loss as a function of the intercepts. Its passes build no X."""

    def __init__(self, problem: Problem) -> None:
        self._rows, self.family, self.unit = problem.rows, problem.family, problem.unit

    def expand(self, point: Matrix, *, curvature: bool) -> Expansion:
        step = partial(_null_terms, self.family, self._rows.encoder, point.T)
        loss, gradient, hessian = self._rows.dataset.reduce(step, chunk_rows(1), "Fitting").parts
        return Expansion(point, loss, gradient[:, None], Hessian(hessian, float(hessian.sum())))


def _null_terms(family: Family, encoder: Encoder, coef: Matrix, rows: Rows) -> Sums:
    offset, weights = encoder.offset(rows), rows.weights_or_ones
    eta = coef + (np.zeros((rows.size, 1)) if offset is None else offset)
    found = family.derivatives(eta, encoder.responses(rows))
    with np.errstate(all="ignore"):
        hessian = np.tensordot(weights, found.matrices(coef.shape[1]), 1)
        return Sums((weights @ found.losses, -weights @ found.residuals, hessian))


def _offset_totals(encoder: Encoder, rows: Rows) -> Sums:
    offset, weights = encoder.offset(rows), rows.weights_or_ones
    assert offset is not None
    return Sums((weights @ offset, weights.sum()))
