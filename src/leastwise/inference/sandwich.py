"""Sandwich covariances: HC1, HC3 and clustered. One more pass."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from leastwise.design.categorical import Category
from leastwise.design.encode import Encoder
from leastwise.design.rows import Rows
from leastwise.families.family import Family
from leastwise.numeric import Indices, Matrix
from leastwise.numeric.products import square
from leastwise.summary.dataset import Dataset, chunk_rows
from leastwise.summary.gram import square_root
from leastwise.summary.sums import Sums

_LEVERAGE_OF_ONE = 1 - 1e-10


@dataclass(frozen=True, slots=True, eq=False)
class Sandwich:
    """Works where the inverse Hessian is the identity, so no condition number is squared."""

    encoder: Encoder
    family: Family
    coef: Matrix
    root: Matrix

    def mixing(self, dataset: Dataset, hc3: bool, clusters: Category | None) -> Matrix | None:
        """M such that root @ M is a root of the covariance, before any correction for n.

        There is one for each output of least squares, and one for a whole classifier. None if
        HC3 meets a row of leverage 1.
        """
        size = chunk_rows(self.root.shape[1] * (1 + self.coef.shape[1]))
        if clusters is None:
            step = partial(self._products, hc3)
            products, saturated = dataset.reduce(step, size, "Standard errors").parts
            if saturated:
                return None
        else:
            totals = dataset.reduce(partial(self._totals, clusters), size, "Standard errors")
            products = totals.sums.transpose(1, 2, 0) @ totals.sums.transpose(1, 0, 2)
        return np.array([square_root(matrix).T for matrix in products])

    def _products(self, hc3: bool, rows: Rows) -> Sums:
        scores, saturated = self._scores(rows, hc3)
        return Sums((np.array([square(matrix) for matrix in scores]), saturated))

    def _totals(self, clusters: Category, rows: Rows) -> "_ClusterTotals":
        return _ClusterTotals.of(clusters.codes(rows), self._scores(rows, False)[0].swapaxes(0, 1))

    def _scores(self, rows: Rows, hc3: bool) -> tuple[Matrix, bool]:
        """Each row's whitened gradient, and whether any row has leverage 1."""
        x = self.encoder.predictors(rows)
        pull = self.family.pull(x @ self.coef, self.encoder.responses(rows))
        weights = np.ones((rows.size, 1)) if rows.weights is None else rows.weights[:, None]
        residuals: Matrix = pull.residuals * weights
        curvature = pull.curvature
        # By score of a joint model, row, and whitened direction.
        white = x @ self.root.reshape(-1, x.shape[1], self.root.shape[1])
        if len(white) == 1:
            if hc3:
                leverage = weights * curvature * np.square(white[0]).sum(axis=1, keepdims=True)
                if (leverage > _LEVERAGE_OF_ONE).any():
                    return np.zeros((residuals.shape[1], *white.shape[1:])), True
                residuals = residuals / (1 - leverage)
            return residuals.T[:, :, None] * white, False
        if hc3:
            # With several scores, a row's leverage is a small matrix.
            shares = curvature[:, 1:, None]
            variance = shares * np.eye(len(white)) - shares * shares.swapaxes(1, 2)
            spread = white.swapaxes(0, 1) @ white.transpose(1, 2, 0)
            free = np.eye(len(white)) - weights[:, :, None] * variance @ spread
            if (np.linalg.det(free) < 1 - _LEVERAGE_OF_ONE).any():
                return np.zeros((1, *white.shape[1:])), True
            residuals = np.linalg.solve(free, residuals[:, :, None])[:, :, 0]
        return (residuals.T[:, :, None] * white).sum(axis=0, keepdims=True), False


@dataclass(frozen=True, slots=True, eq=False)
class _ClusterTotals:
    clusters: Indices
    sums: Matrix

    @classmethod
    def of(cls, clusters: Indices, values: Matrix) -> Self:
        order = np.argsort(clusters, kind="stable")
        starts = np.flatnonzero(np.diff(clusters[order], prepend=-1))
        return cls(clusters[order[starts]], np.add.reduceat(values[order], starts, axis=0))

    def merge(self, other: Self) -> Self:
        clusters = np.concatenate([self.clusters, other.clusters])
        return self.of(clusters, np.concatenate([self.sums, other.sums]))
