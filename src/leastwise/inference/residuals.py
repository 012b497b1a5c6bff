"""Patterns that residuals should not show: curvature, unequal spread, memory of the last row.

Each test gives a p-value and a size, because among millions of rows everything is significant.
Residuals and columns arrive multiplied by the roots of their weights.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from leastwise.numeric import Indices, Matrix, Vector
from leastwise.numeric.distributions import f_tail

_FEWEST_IN_GROUP = 5


@dataclass(frozen=True, slots=True)
class Pattern:
    p_value: float = 1.0
    size: float = 0.0


class Projection:
    """What the model's columns leave unexplained, within some rows."""

    def __init__(self, x: Matrix, residuals: Vector) -> None:
        self._span = _orthonormal(x / np.maximum(np.linalg.norm(x, axis=0), 1e-300), 1e-11)
        self._leverages = np.square(self._span).sum(axis=1)
        # A penalty, or a fit to other rows, leaves some of the residuals within the span.
        self._residuals = self._outside(residuals)
        self.df = len(x) - self._span.shape[1]

    def curvature(self, values: Vector, root_weights: Vector) -> Pattern:
        """Would a curve in `values` help? The size is the share of squared error it removes."""
        centred = values - values.mean()
        square = np.square(centred / (np.abs(centred).max() or 1))[:, None]
        waves = np.cos(np.pi * np.outer(_ranks(values), np.arange(1, 7)))
        # A square has the most power against a bend; waves see what a polynomial left behind.
        bend, wiggle = (self._added(z * root_weights[:, None]) for z in (square, waves))
        return Pattern(min(2 * min(bend.p_value, wiggle.p_value), 1), max(bend.size, wiggle.size))

    def spread_along(self, values: Vector) -> Pattern:
        """The size is the ratio of the typical residuals of the widest and narrowest quarters."""
        ranks = _ranks(values)
        return self._spread(np.vander(ranks, 3), (ranks * 4).astype(np.intp))

    def spread_between(self, groups: Indices) -> Pattern:
        """As `spread_along`, for the 20 largest groups."""
        counts = np.bincount(groups)
        largest = np.argsort(-counts, kind="stable")[:20]
        indicators = np.equal.outer(groups, largest[counts[largest] >= _FEWEST_IN_GROUP])
        labels = indicators @ np.arange(1, indicators.shape[1] + 1)
        return self._spread(np.column_stack([np.ones(len(groups)), indicators]), labels)

    def _outside(self, columns: Matrix) -> Matrix:
        return columns - self._span @ (self._span.T @ columns)

    def _added(self, columns: Matrix) -> Pattern:
        norm = np.linalg.norm(columns) or 1.0
        added = _orthonormal(self._outside(columns / norm), 1e-7)
        k, total = added.shape[1], float(self._residuals @ self._residuals)
        df = self.df - k
        if not k or df < 2 or not total:
            return Pattern()
        gain = added.T @ self._residuals
        left = self._residuals - added @ gain
        noise = max(float(left @ left), 1e-20 * total) / df
        # Unequal spread fools the F test, and few rows fool its HC3 form, so both must agree.
        room = np.maximum(1 - self._leverages - np.square(added).sum(axis=1), 1e-8)
        scores = added * (left / room)[:, None]
        robust = gain @ np.linalg.solve(scores.T @ scores + 1e-9 * noise * np.eye(k), gain)
        statistic = min(float(gain @ gain) / noise, float(robust)) / k
        return Pattern(f_tail(statistic, k, df), 1 - noise / (total / self.df))

    def _spread(self, columns: Matrix, groups: Indices) -> Pattern:
        free = self._leverages < 1 - 1e-8
        sizes = np.abs(self._residuals[free]) / np.sqrt(1 - self._leverages[free])
        counts = np.bincount(groups[free])
        large = counts >= _FEWEST_IN_GROUP
        if large.sum() < 2:
            return Pattern()
        typical = np.bincount(groups[free], sizes)[large] / counts[large]
        # The root of a residual's size is nearly normal, so the F test holds with heavy tails too.
        roots = np.sqrt(sizes) - np.sqrt(sizes).mean()
        span = _orthonormal(columns[free], 1e-9)
        k, df = span.shape[1] - 1, min(len(roots) - span.shape[1], self.df)
        explained = float(np.square(span.T @ roots).sum())
        left = float(roots @ roots) - explained
        if k < 1 or df < 2 or left <= 0:
            return Pattern()
        ratio = float(typical.max() / max(typical.min(), 1e-6 * typical.max()))
        return Pattern(f_tail(explained / k / (left / df), k, df), ratio)


@dataclass(frozen=True, slots=True, eq=False)
class Succession:
    """Sums over neighbouring rows. They merge in file order, across the ends of blocks."""

    n_rows: int
    squares: float
    # Over pairs: the residuals' product, its square, the hat matrix's entry, and whether the
    # response rises or falls.
    pairs: Vector
    ends: Matrix  # the first and last rows of [residual, response, whitened columns]

    @classmethod
    def of(cls, residuals: Vector, response: Vector, whitened: Matrix) -> Self:
        """The hat matrix is whitened @ whitened.T."""
        table = np.column_stack([residuals, response, whitened])
        ends = table[[0, -1]] if len(table) else table
        return cls(len(table), float(residuals @ residuals), _pair_sums(table), ends)

    def merge(self, other: Self) -> Self:
        if not (self.n_rows and other.n_rows):
            return self if self.n_rows else other
        seam = _pair_sums(np.array([self.ends[1], other.ends[0]]))
        return type(self)(
            self.n_rows + other.n_rows,
            self.squares + other.squares,
            self.pairs + other.pairs + seam,
            np.array([self.ends[0], other.ends[1]]),
        )

    @property
    def sorted_by_response(self) -> bool:
        return not self.pairs[3:].all()

    def correlation(self, df: float) -> Pattern:
        """Between each residual and the next."""
        product, product_squares, hat = self.pairs[:3].tolist()
        if not self.squares:
            return Pattern()
        # Fitting makes neighbours differ even where the errors are independent.
        found, expected = product / self.squares, -hat / df
        variance = max(1 / df, product_squares / self.squares**2)
        return Pattern(math.erfc(abs(found - expected) / math.sqrt(2 * variance)), found)


def _pair_sums(table: Matrix) -> Vector:
    products, steps = table[1:, 0] * table[:-1, 0], np.diff(table[:, 1])
    hat = np.einsum("ij,ij->", table[1:, 2:], table[:-1, 2:])
    return np.array(
        [products.sum(), products @ products, hat, (steps > 0).sum(), (steps < 0).sum()]
    )


def _orthonormal(columns: Matrix, tolerance: float) -> Matrix:
    left, values, _ = np.linalg.svd(columns, full_matrices=False)
    return left[:, values > tolerance]


def _ranks(values: Vector) -> Vector:
    """Between 0 and 1; ties share one."""
    _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    ranks: Vector = (np.cumsum(counts) - counts / 2)[which] / len(values)
    return ranks
