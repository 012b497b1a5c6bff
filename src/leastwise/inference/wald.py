"""Wald tests of linear combinations, in the solver's columns, and of all pairs of some levels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np

from leastwise.inference.uncertainty import less_surplus
from leastwise.numeric import Indices, Mask, Matrix, Vector
from leastwise.numeric.distributions import critical_value, critical_values, two_sided_p

# A sum below this share of its terms' sizes is rounding.
_CANCELLED = 1e-7
# Shares of a root's largest singular value. A sandwich's root has half the digits of a float.
_SINGULAR_SANDWICH, _SINGULAR = 1e-7, 1e-14
_SINGULAR_OWN = 1e-10  # of a variance
# SciPy integrates the studentized range to about this absolute error. So far out, two pairs
# rarely exceed a bound together, and Bonferroni's sum is a close upper limit.
_LEAST_INTEGRATED = 1e-10


class Equation(NamedTuple):
    """Σ multiple·coefficient = value, exactly. The multiples are by position."""

    multiples: dict[int, Fraction]
    value: Fraction = Fraction(0)

    def plus(self, other: "Equation", times: Fraction) -> "Equation":
        """The sum of this and a multiple of another."""
        total = dict(self.multiples)
        for position, multiple in other.multiples.items():
            total[position] = total.get(position, 0) + times * multiple
        return Equation({j: m for j, m in total.items() if m}, self.value + times * other.value)


def reduced(equations: Sequence[Equation]) -> list[Equation] | None:
    """Independent equations that say the same, none nearly another; None if they conflict.

    "year = 0, year² = 0" can be two all but equal rows in shifted columns. Exact elimination
    takes them apart before anything is rounded.
    """
    by_pivot: dict[int, Equation] = {}
    for equation in equations:
        while known := equation.multiples.keys() & by_pivot.keys():
            pivot = min(known)
            equation = equation.plus(by_pivot[pivot], -equation.multiples[pivot])
        if equation.multiples:
            pivot = max(equation.multiples, key=lambda j: abs(equation.multiples[j]))
            by_pivot[pivot] = Equation({}).plus(equation, 1 / equation.multiples[pivot])
        elif equation.value:
            return None
    return list(by_pivot.values())


@dataclass(frozen=True, slots=True, eq=False)
class Hypothesis:
    """rows @ coefficients[positions] = values."""

    positions: Indices
    rows: Matrix
    values: Vector

    @classmethod
    def of(cls, equations: Sequence[Equation]) -> Self:
        """The equations, rounded."""
        positions = sorted({j for equation in equations for j in equation.multiples})
        places = {position: place for place, position in enumerate(positions)}
        rows = np.zeros((len(equations), len(positions)))
        for row, equation in zip(rows, equations, strict=True):
            row[[places[j] for j in equation.multiples]] = list(equation.multiples.values())
        values = np.array([equation.value for equation in equations], float)
        return cls(np.array(positions, np.intp), rows, values)

    def __len__(self) -> int:
        return len(self.rows)


@dataclass(frozen=True, slots=True, eq=False)
class Estimates:
    """Coefficients with the covariance root @ root.T + own @ own.T - surplus @ surplus.T.

    The data say nothing along `null`.
    """

    coef: Vector
    root: Matrix
    null: Matrix
    classical: bool
    own: Any  # sparse, for the levels of a very large term; else None
    surplus: Matrix  # has no columns, unless two-way clustering gave a negative variance

    def cleaned(self) -> Self:
        """With the entries of `null` that are only rounding set to 0."""
        root, null = self.root, self.null
        errors = np.linalg.norm(root, axis=1, keepdims=True)
        sizes = np.abs(null) / np.where(errors > 0, errors, np.inf)
        # A dependent column's own entry is 1, and its error is only rounding.
        sizes[null == 1] = 0
        rounding = (sizes > 0) & (sizes < _CANCELLED * sizes.max(axis=0, initial=0))
        return replace(self, null=np.where(rounding, 0, null))

    def spread(self, rows: Matrix, positions: Indices | slice) -> Matrix:
        """A root of the covariance of some combinations, with any surplus still in it."""
        shared = rows @ self.root[positions]
        if self.own is None:
            return shared
        own = self.own[positions]
        return np.hstack([shared, rows @ own[:, np.unique(own.indices)]])

    def errors(self, rows: Matrix, positions: Indices | slice = slice(None)) -> Vector:
        """The standard errors of some combinations; NaN where the variance is negative."""
        errors = np.hypot.reduce(self.spread(rows, positions), axis=1, initial=0)
        if not self.surplus.size:
            return np.asarray(errors)
        return less_surplus(errors, np.hypot.reduce(rows @ self.surplus[positions], axis=1))

    def chi_squared_of_levels(self, positions: Indices) -> float | None:
        """By Woodbury's identity; None unless all the coefficients have variance of their own."""
        if self.own is None or not np.diff((own := self.own[positions]).indptr).all():
            return None
        from scipy.sparse import diags_array
        from scipy.sparse.linalg import splu

        # A curve that averages 0 cannot vary in every direction.
        variance = own @ own.T
        inverse = splu((variance + diags_array(_SINGULAR_OWN * variance.diagonal())).tocsc())
        coef, root = self.coef[positions], self.root[positions]
        miss = inverse.solve(coef)
        rotated, shared = root.T @ miss, root.T @ inverse.solve(root)
        return float(
            coef @ miss - rotated @ np.linalg.solve(np.eye(len(rotated)) + shared, rotated)
        )

    def is_estimable(self, rows: Matrix, positions: Indices | slice = slice(None)) -> Mask:
        """For each combination, whether all equally good fits agree on it."""
        null = self.null[positions]
        return np.asarray((np.abs(rows @ null) <= _CANCELLED * np.abs(rows) @ np.abs(null)).all(1))

    def estimable_part(self, hypothesis: Hypothesis) -> Hypothesis:
        """As much of a hypothesis as the data can speak to."""
        rows, values, positions = hypothesis.rows, hypothesis.values, hypothesis.positions
        sizes, errors = np.abs(rows), np.linalg.norm(self.root[positions], axis=1)
        for direction in self.null[positions].T:
            along = rows @ direction
            along[np.abs(along) <= _CANCELLED * sizes @ np.abs(direction)] = 0
            if not along.any():
                continue
            # Give up the row that leans most on this direction, to rid the others of it.
            pivot = np.argmax(np.abs(along) / np.maximum(sizes @ errors, 1e-150))
            times, others = along / along[pivot], np.arange(len(rows)) != pivot
            rows = (rows - np.outer(times, rows[pivot]))[others]
            values = (values - times * values[pivot])[others]
            sizes = (sizes + np.outer(np.abs(times), sizes[pivot]))[others]
        return Hypothesis(positions, rows, values)

    def beyond(self, hypothesis: Hypothesis, given: Hypothesis) -> Hypothesis:
        """Its combinations, less as much of another's as makes the two independent."""
        positions = np.union1d(hypothesis.positions, given.positions)
        own, other = (np.zeros((len(each), len(positions))) for each in (hypothesis, given))
        own[:, np.searchsorted(positions, hypothesis.positions)] = hypothesis.rows
        other[:, np.searchsorted(positions, given.positions)] = given.rows
        shares = np.linalg.lstsq(self.spread(other, positions).T, self.spread(own, positions).T)[0]
        values = hypothesis.values - given.values @ shares
        return Hypothesis(positions, own - shares.T @ other, values)

    def chi_squared(
        self, hypothesis: Hypothesis, given: Hypothesis | None = None, *, shrunk: bool = False
    ) -> float:
        """Wald's statistic, beyond that of a hypothesis which this one includes.

        It is NaN if the covariance is singular, as with fewer clusters than equations. A `shrunk`
        term's is so by design, and only the directions in which it can vary count.
        """
        if not len(hypothesis) or np.isnan(self.root[hypothesis.positions]).any():
            return math.nan
        if self.surplus.size and not shrunk:
            return self._net(hypothesis) - (self._net(given) if given else 0)
        if (found := self._whitened(hypothesis, shrunk)) is None:
            return math.nan
        miss = found[1]
        if given is not None and len(given) and (inner := self._whitened(given, shrunk)):
            miss = miss - inner[0].T @ (inner[0] @ miss)
        return float(miss @ miss)

    def _net(self, hypothesis: Hypothesis) -> float:
        """Wald's statistic without the surplus. NaN unless all variances are then positive."""
        rows, positions = hypothesis.rows, hypothesis.positions
        spread, less = self.spread(rows, positions), rows @ self.surplus[positions]
        norms = np.linalg.norm(spread, axis=1, keepdims=True) + np.finfo(float).tiny
        spread, less = spread / norms, less / norms
        values, vectors = np.linalg.eigh(spread @ spread.T - less @ less.T)
        miss = (rows @ self.coef[positions] - hypothesis.values) / norms[:, 0]
        return float(np.sum((miss @ vectors) ** 2 / values)) if values[0] > _SINGULAR else math.nan

    def _whitened(self, hypothesis: Hypothesis, shrunk: bool) -> tuple[Matrix, Vector] | None:
        """Where the covariance is the identity: a basis of the hypothesis, and the way to it."""
        spread = self.spread(hypothesis.rows, hypothesis.positions)
        miss = hypothesis.rows @ self.coef[hypothesis.positions] - hypothesis.values
        norms = np.linalg.norm(spread, axis=1)
        norms[norms == 0] = 1
        left, values, right = np.linalg.svd(spread / norms[:, None], full_matrices=False)
        least = _SINGULAR if self.classical and not shrunk else _SINGULAR_SANDWICH
        kept = values > least * values.max(initial=0)
        if kept.sum() < len(hypothesis) and not shrunk:
            return None
        return right[kept], right[kept].T @ (left[:, kept].T @ (miss / norms) / values[kept])


def chi_squared_tail(statistic: float, df: float) -> float:
    """The chance of a larger χ²."""
    from scipy.special import chdtrc

    return float(chdtrc(df, statistic))


def tukey(statistics: Vector, n_levels: int, df: Vector, level: float) -> tuple[Vector, float]:
    """The p-value of each t statistic, and the critical value of simultaneous intervals.

    That is for the fewest degrees of freedom.
    """
    fewest = float(np.fmin.reduce(df))
    plain = two_sided_p(statistics, df)
    if n_levels < 3 or math.isnan(fewest):
        return plain, critical_value(level, fewest)
    from scipy.stats import studentized_range

    p_values = np.minimum(plain * math.comb(n_levels, 2), 1)
    wanted = p_values > _LEAST_INTEGRATED
    tails = studentized_range.sf(np.abs(statistics[wanted]) * math.sqrt(2), n_levels, df[wanted])
    p_values[wanted] = np.clip(tails, plain[wanted], p_values[wanted])
    return p_values, _tukey_critical(level, n_levels, fewest)


@lru_cache(maxsize=16)
def _tukey_critical(level: float, n_levels: int, df: float) -> float:
    from scipy.stats import studentized_range

    return float(studentized_range.ppf(level, n_levels, df)) / math.sqrt(2)


def holm(statistics: Vector, df: Vector, level: float) -> tuple[Vector, Vector]:
    """Holm's p-values, and Bonferroni's critical values, for Holm's method has none."""
    p_values = two_sided_p(statistics, df)
    count = int(np.isfinite(p_values).sum())
    order = np.argsort(p_values)[:count]
    p_values[order] = np.minimum(
        np.maximum.accumulate(p_values[order] * np.arange(count, 0, -1)), 1
    )
    return p_values, critical_values(1 - (1 - level) / max(count, 1), df)
