"""Patterns that residuals should not show: curvature, unequal spread, skew, memory of the last row.

Each test gives a p-value and a size, because among millions of rows everything is significant.
Residuals and columns arrive multiplied by the roots of their weights.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from leastwise.numeric import Indices, Mask, Matrix, Vector
from leastwise.numeric.distributions import f_tail
from leastwise.numeric.products import squared_lengths

_FEWEST_IN_GROUP, _MOST_GROUPS = 5, 20
_WAVES = 6
# Below this χ² no test of a curve is significant.
_LEAST_CHI_SQUARED = 3.8
# Of √n (mean - median) / spread, for normal errors (Miao, Gel and Gastwirth, 2006).
_SKEW_VARIANCE = math.pi / 2 - 1
_MEDIAN_STEPS = 8


@dataclass(frozen=True, slots=True)
class Pattern:
    """How surely a pattern is there, and how large it is."""

    p_value: float = 1.0
    size: float = 0.0


class Projection:
    """What the model's columns leave unexplained, within some rows."""

    def __init__(self, x: Matrix, residuals: Vector, least_variance: float = 0.0) -> None:
        """A curve must stand out from noise of `least_variance`, even if the residuals are less."""
        self.span, self._least_variance = _span(x), least_variance
        self.leverages = squared_lengths(self.span)
        # A penalty, or a fit to other rows, leaves some of the residuals within the span.
        self.residuals = self._outside(residuals)
        self.df = len(x) - self.span.shape[1]

    @property
    def noise(self) -> float:
        """The residual standard deviation."""
        return math.sqrt(self.residuals @ self.residuals / self.df)

    def bends(self, curves: Matrix, least: float) -> list[Pattern]:
        """Would each set of `curve_columns` help? The size is the share of squared error removed.

        A set that would remove less than about `least` is not tested.
        """
        total = float(self.residuals @ self.residuals)
        within = (curves.reshape(-1, len(self.span)) @ self.span).reshape(*curves.shape[:2], -1)
        whole = curves @ curves.transpose(0, 2, 1)
        left = whole - within @ within.transpose(0, 2, 1)
        left += (1e-9 * whole.trace(axis1=1, axis2=2) + 1e-300)[:, None, None] * np.eye(1 + _WAVES)
        products = (curves @ self.residuals)[:, :, None]
        gains = (products * np.linalg.solve(left, products)).sum(axis=(1, 2))
        found = [Pattern()] * len(curves)
        for j in np.flatnonzero(gains > total * max(least, _LEAST_CHI_SQUARED / self.df)):
            # A square has the most power against a bend; waves see what a polynomial left behind.
            bend, wiggle = self._added(curves[j, :1].T), self._added(curves[j, 1:].T)
            p_value = min(2 * min(bend.p_value, wiggle.p_value), 1)
            found[j] = Pattern(p_value, max(bend.size, wiggle.size))
        return found

    def spread_along(self, ranks: Vector, least: float) -> Pattern:
        """The size is the ratio of the typical residuals of the widest and narrowest quarters."""
        ratio = self._ratio((ranks * 4).astype(np.intp))
        if ratio < least:
            return Pattern()
        return Pattern(self._spread_p_value(np.vander(ranks, 3)), ratio)

    def spread_between(self, groups: Indices, least: float) -> Pattern:
        """As `spread_along`, for the largest groups."""
        counts = np.bincount(groups)
        largest = np.argsort(-counts, kind="stable")[:_MOST_GROUPS]
        largest = largest[counts[largest] >= _FEWEST_IN_GROUP]
        numbers = np.zeros(len(counts), np.intp)
        numbers[largest] = np.arange(1, len(largest) + 1)
        ratio = self._ratio(numbers[groups])
        if ratio < least:
            return Pattern()
        return Pattern(self._spread_p_value(np.eye(len(largest) + 1)[numbers[groups]]), ratio)

    def skew(self) -> Pattern:
        """The size is how far the mean lies above the median, in standard deviations.

        The spread is measured so that a few wild rows do not hide or make it.
        """
        values = self._standardized
        deviations = values - np.sort(values)[len(values) // 2]
        spread = math.sqrt(math.pi / 2) * float(np.abs(deviations).mean())
        if not spread:
            return Pattern()
        size = float(deviations.mean()) / spread
        return Pattern(math.erfc(abs(size) * math.sqrt(self.df / _SKEW_VARIANCE / 2)), size)

    def about_median(self) -> "Projection":
        """With about the median fit's residuals, in whose size skew shows no false pattern."""
        moved = Projection(self.span, self.residuals)
        floor = 0.05 * float(np.abs(self.residuals).mean())
        for _ in range(_MEDIAN_STEPS):
            weighted = self.span.T / np.maximum(np.abs(moved.residuals), floor)
            step = np.linalg.solve(weighted @ self.span, weighted @ self.residuals)
            moved.residuals = self.residuals - self.span @ step
        return moved

    def correlation(self, earlier: Indices, later: Indices) -> Pattern:
        """Between the residuals of pairs of neighbouring rows."""
        variance = float(self.residuals @ self.residuals) / len(self.residuals)
        if not variance or len(later) < _FEWEST_IN_GROUP:
            return Pattern()
        products = self.residuals[earlier] * self.residuals[later] / variance
        # Fitting makes neighbours differ even where the errors are independent.
        inflation = len(self.residuals) / self.df
        expected = -inflation * float(np.einsum("ij,ij->", self.span[earlier], self.span[later]))
        noise = max(len(later) * inflation, float(products @ products))
        p_value = math.erfc(abs(float(products.sum()) - expected) / math.sqrt(2 * noise))
        return Pattern(p_value, float(np.clip(products.sum() / (len(later) + 1), -1, 1)))

    @cached_property
    def _free(self) -> Mask | slice:
        """The rows that do not decide their own fit."""
        free = self.leverages < 1 - 1e-8
        return slice(None) if free.all() else free

    @cached_property
    def _standardized(self) -> Vector:
        return self.residuals[self._free] / np.sqrt(1 - self.leverages[self._free])

    def _outside(self, columns: Matrix) -> Matrix:
        return columns - self.span @ (self.span.T @ columns)

    def _added(self, columns: Matrix) -> Pattern:
        norm = np.linalg.norm(columns) or 1.0
        added = _orthonormal(self._outside(columns / norm), 1e-7)
        k, total = added.shape[1], float(self.residuals @ self.residuals)
        df = self.df - k
        if not k or df < 2 or not total:
            return Pattern()
        gain = added.T @ self.residuals
        left = self.residuals - added @ gain
        noise = max(float(left @ left), 1e-20 * total) / df
        # Unequal spread fools the F test, and few rows fool its HC3 form, so both must agree.
        room = np.maximum(1 - self.leverages - squared_lengths(added), 1e-8)
        scores = added * (left / room)[:, None]
        robust = gain @ np.linalg.solve(scores.T @ scores + 1e-9 * noise * np.eye(k), gain)
        statistic = min(float(gain @ gain) / max(noise, self._least_variance), float(robust)) / k
        return Pattern(f_tail(statistic, k, df), 1 - noise / (total / self.df))

    def _ratio(self, groups: Indices) -> float:
        counts = np.bincount(groups[self._free])
        large = counts >= _FEWEST_IN_GROUP
        typical = np.bincount(groups[self._free], np.abs(self._standardized))[large] / counts[large]
        if len(typical) < 2 or not typical.any():
            return 1.0
        return float(typical.max() / max(typical.min(), 1e-6 * typical.max()))

    def _spread_p_value(self, columns: Matrix) -> float:
        # The root of a residual's size is nearly normal, so the F test holds with heavy tails too.
        roots = np.sqrt(np.abs(self._standardized))
        roots -= roots.mean()
        span = _orthonormal(columns[self._free], 1e-9)
        k, df = span.shape[1] - 1, min(len(roots) - span.shape[1], self.df)
        explained = float(np.square(span.T @ roots).sum())
        left = float(roots @ roots) - explained
        if k < 1 or df < 2 or left <= 0:
            return 1.0
        return f_tail(explained / k / (left / df), k, df)


def ranks_of(values: Matrix) -> Matrix:
    """Within each row of `values`, between 0 and 1; ties share one."""
    size, order = values.shape[1], np.argsort(values, axis=1)
    order += np.arange(len(values))[:, None] * size
    ordered, starts = values.take(order), np.ones(values.shape, bool)
    np.not_equal(ordered[:, 1:], ordered[:, :-1], out=starts[:, 1:])
    firsts = np.flatnonzero(starts)
    counts = np.diff(firsts, append=values.size)
    ranks = np.empty(values.shape)
    ranks.put(order, ((firsts % size + counts / 2) / size).repeat(counts))
    return ranks


def curve_columns(values: Matrix, ranks: Matrix, root_weights: Vector) -> Matrix:
    """For each row of `values`: its square, then cosine waves along its ranks."""
    curves = np.empty((len(values), 1 + _WAVES, values.shape[1]))
    centred = values - values.mean(axis=1, keepdims=True)
    centred /= np.maximum(np.abs(centred).max(axis=1, keepdims=True), 1e-300)
    curves[:, 0] = root_weights
    first = np.cos(np.float32(np.pi) * ranks.astype(np.float32)).astype(float)
    np.multiply(first, root_weights, out=curves[:, 1])
    first *= 2
    # Chebyshev's recurrence is far cheaper than more cosines.
    for k in range(2, 1 + _WAVES):
        np.multiply(first, curves[:, k - 1], out=curves[:, k])
        curves[:, k] -= curves[:, k - 2]
    curves[:, 0] *= np.square(centred)
    return curves


def _span(x: Matrix) -> Matrix:
    """Orthonormal columns with the same span."""
    products = x.T @ x
    norms = np.maximum(np.sqrt(products.diagonal()), 1e-150)
    values, vectors = np.linalg.eigh(products / norms / norms[:, None])
    if values[0] > 1e-5:
        return np.asarray(x @ (vectors / np.sqrt(values) / norms[:, None]))
    return _orthonormal(x / norms, 1e-11)


def _orthonormal(columns: Matrix, tolerance: float) -> Matrix:
    left, values, _ = np.linalg.svd(columns, full_matrices=False)
    return left[:, values > tolerance]
