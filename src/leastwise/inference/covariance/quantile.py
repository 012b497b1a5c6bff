"""The usual errors of quantile regression, which allow each row a spread of its own."""

from functools import partial

import numpy as np

from leastwise.inference.covariance.solved import Errors, Solved
from leastwise.numeric import Matrix
from leastwise.numeric.products import square
from leastwise.summary.batches import Batch, Batches
from leastwise.summary.sums import Sums


def quantile_sandwich(fit: Solved) -> Errors:
    """(min(q, q') - q·q')·H⁻¹ XᵀW²X H'⁻¹, between the quantiles q and q'."""
    problem, solution, classical = fit.problem, fit.solution, fit.classical
    rows, linear, size = problem.rows, problem.linear, solution.rank
    # Each quantile's root fills its own columns, so their sum has them side by side.
    roots = classical.roots.sum(axis=0)
    if fit.settings.weights is None or fit.settings.weight_kind == "frequency":
        products = square(linear.summary.r[:, problem.design.x] @ roots)
    else:
        batches = Batches(rows.dataset, rows.encoder, keep=False)
        (products,) = batches.reduce(partial(_products, roots), "Standard errors").parts
    quantiles = np.repeat(fit.settings.quantile, size)
    meat = products * (np.minimum.outer(quantiles, quantiles) - np.outer(quantiles, quantiles))
    if linear.penalty:
        for start in range(0, len(meat), size):
            own = slice(start, start + size)
            meat[own, own] = with_prior(meat[own, own], square(linear.penalty.root @ roots[:, own]))
    return fit.sandwiched("classical", meat[None]), []


def with_prior(meat: Matrix, penalty: Matrix) -> Matrix:
    """The meat that makes the sandwich a posterior covariance, as ridge has in least squares.

    Both are in columns where the Hessian of the loss plus the penalty is the identity.
    """
    dispersion = meat.trace() / max(len(meat) - penalty.trace(), np.finfo(float).tiny)
    return np.asarray(meat + dispersion * penalty)


def _products(roots: Matrix, batch: Batch) -> Sums:
    return Sums((square(batch.weighted(batch.x @ roots)),))
