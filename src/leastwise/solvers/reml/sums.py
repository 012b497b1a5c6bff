"""What one pass adds up for a penalised fit. X stores no zeros."""

from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from leastwise.design.matrix import with_values
from leastwise.families.family import Family
from leastwise.numeric import Matrix, Vector
from leastwise.numeric.products import square
from leastwise.summary.batches import Batch
from leastwise.summary.sums import Sums

# With this many columns for each entry of a row, a sparse product beats a dense one.
_SPARSE_FROM = 11
_CELLS_IN_CACHE, _LEAST_ROWS = 150_000, 600
_TINY = 1e-300
_SMALL_STEP = 1e-5  # of the linear predictor, for a derivative by differences


@dataclass(frozen=True, slots=True, eq=False)
class Products:
    """XᵀWX, with the indicators of one category apart: among themselves they are diagonal.

    Each array has a layer for each of `contrasts`.
    """

    dense: Matrix  # the other columns, with each other
    cross: Matrix  # the levels, with the other columns
    own: Matrix  # each level with itself

    def __add__(self, other: "Products") -> "Products":
        return Products(self.dense + other.dense, self.cross + other.cross, self.own + other.own)


def contrasts(n_joint: int) -> Matrix:
    """Directions c of the linear predictors, such that a row's curvature is Σ w·ccᵀ with w ≥ 0.

    For classes there is one for each two of them, whose w is the product of their probabilities.
    """
    classes = np.eye(n_joint + 1)[:, 1:]
    return np.array([second - first for first, second in combinations(classes, 2)])


@np.errstate(all="ignore")  # a wild step shows in the loss
def derivatives(family: Family, coef: Matrix, levels: slice | None, batch: Batch) -> Sums:
    """The loss, Pearson's statistics, minus the gradient and, given `levels`, the `Products`."""
    found = family.derivatives(batch.eta(coef), batch.y)
    residuals, curvature = batch.weighted(found.residuals), found.curvature
    pearson = (residuals * found.residuals / np.maximum(curvature[:, :1], _TINY)).sum(axis=0)
    loss = float(batch.weighted(found.losses).sum())
    parts = loss, pearson, batch.x.T @ residuals
    if levels is None:
        return Sums(parts)
    if curvature.shape[1] > 1:
        curvature = np.column_stack([p * q for p, q in combinations(curvature.T, 2)])
    return Sums((*parts, products(batch.x.body, batch.weighted(curvature), levels)))


def moments(levels: slice, batch: Batch) -> Sums:
    """The rows' weight, the sum of each column, and the `Products` under the rows' own weights."""
    weights = batch.weighted(np.ones((len(batch.y), 1)))
    totals = (batch.x.T @ weights)[:, 0]
    return Sums((float(weights.sum()), totals, products(batch.x.body, weights, levels)))


def products(x: Any, weights: Matrix, levels: slice) -> Products:
    """For each column of `weights`."""
    indicators = None
    if levels.stop > levels.start:
        indicators, x = x[:, levels].T, x[:, np.r_[: levels.start, levels.stop : x.shape[1]]]
    dense = _grams(x, weights)
    if indicators is None:
        return Products(dense, dense[:, :0], dense[:, :0, 0])
    indicators = indicators.tocsr()
    cross = [(with_values(indicators, w[indicators.indices]) @ x).toarray() for w in weights.T]
    return Products(dense, np.array(cross), (indicators @ weights).T)


def _grams(x: Any, weights: Matrix) -> Matrix:
    n_rows, width = x.shape
    if width * n_rows > _SPARSE_FROM * x.nnz:
        columns = x.T.tocsr()
        weighted = (with_values(columns, columns.data * w[columns.indices]) for w in weights.T)
        return np.array([(left @ x).toarray() for left in weighted])
    grams = np.zeros((weights.shape[1], width, width))
    size = max(_CELLS_IN_CACHE // max(width, 1), _LEAST_ROWS)
    counts, cells = np.diff(x.indptr), np.empty((min(size, n_rows), width))
    # Where each entry goes among the cells of its chunk of rows.
    places = np.repeat(np.arange(n_rows) % size * width, counts) + x.indices
    for gram, roots in zip(grams, np.sqrt(weights.T), strict=True):
        values = x.data * np.repeat(roots, counts) if (roots != 1).any() else x.data
        for start in range(0, n_rows, size):
            stop = min(start + size, n_rows)
            entries = slice(x.indptr[start], x.indptr[stop])
            cells.fill(0)
            cells.ravel()[places[entries]] = values[entries]
            gram += square(cells[: stop - start])
    return grams


def variances(x: Any, root: Matrix, own: Vector) -> Vector:
    """Of each row's linear predictor, if the coefficients have root @ root.T + diag(own)."""
    size = max(_CELLS_IN_CACHE // max(root.shape[1], 1), _LEAST_ROWS)
    spreads = (x[start : start + size] @ root for start in range(0, x.shape[0], size))
    shared = np.concatenate([np.empty(0), *(np.einsum("ij,ij->i", s, s) for s in spreads)])
    found: Vector = shared + x @ own
    return found


def tilt(family: Family, coef: Matrix, root: Matrix, own: Vector, batch: Batch) -> Sums:
    """The gradient of the Hessian's log-determinant by the coefficients, for one predictor."""
    eta = batch.eta(coef)
    step = _SMALL_STEP * (np.abs(eta) + _SMALL_STEP)
    above, below = (family.derivatives(eta + s, batch.y).curvature for s in (step, -step))
    slopes = (above - below) / (2 * step) * variances(batch.x.body, root, own)[:, None]
    return Sums((batch.x.T @ batch.weighted(slopes),))
