"""Anderson and Rubin's test of one instrumented coefficient, which holds however weak the
instruments are: at its true value, they explain nothing of what it leaves of the response.
"""

import math
from itertools import pairwise

import msgspec
import numpy as np

from leastwise.numeric import Array, Matrix, Vector
from leastwise.numeric.distributions import f_tail

_ROUNDING = 1e-6


class AndersonRubin(msgspec.Struct, frozen=True, eq=False):
    """All in the solver's units, at the coefficient `centre + t * step`."""

    column: int
    unit: float  # the printed coefficient, over the solver's
    centre: float
    step: float
    # The instruments' coefficients and their covariance, as polynomials in t: by power first.
    effects: Array
    covariance: Array
    df: float  # the second of F
    factor: float = 1.0  # on F, as in `Freedom.of_joint_test`

    @property
    def confounding(self) -> float:
        """The size of the correlation between the noise of the input and that of the response."""
        left, twice_both, own = np.trace(self.covariance, axis1=1, axis2=2)
        return float(abs(twice_both) / 2 / math.sqrt(left * own)) if left * own > 0 else 0.0

    def test(self, value: float) -> tuple[float, float]:
        """F and its p-value, for this value of the coefficient."""
        t, count = (value - self.centre) / self.step, self.effects.shape[1]
        covariance = np.tensordot([1, t, t * t], self.covariance, 1)
        effects = self.effects[0] + t * self.effects[1]
        chi_squared = float(effects @ np.linalg.pinv(covariance, hermitian=True) @ effects)
        f = max(chi_squared, 0) * self.factor / count
        return f, f_tail(f, count, self.df)

    def accepted(self, level: float) -> list[tuple[float, float]]:
        """The stretches of values that the test does not reject. There may be none."""
        from scipy.linalg import eigvals
        from scipy.special import fdtri

        (g, h), count = self.effects, self.effects.shape[1]
        critical = float(fdtri(count, self.df, level)) * count / self.factor
        # The statistic is critical where covariance - effects·effectsᵀ / critical is singular.
        squares = [np.outer(g, g), np.outer(g, h) + np.outer(h, g), np.outer(h, h)]
        a, b, c = self.covariance - np.array(squares) / critical
        zero, one = np.zeros_like(a), np.eye(count)
        roots = eigvals(np.block([[zero, one], [-a, -b]]), np.block([[one, zero], [zero, c]]))
        real = np.unique(roots[np.isfinite(roots) & (roots.imag == 0)].real)
        ends = self.centre + real * self.step
        found: list[tuple[float, float]] = []
        for low, high in pairwise([-math.inf, *ends.tolist(), math.inf]):
            if self.test(self._inside(low, high))[1] >= 1 - level:
                found.append((found.pop()[0] if found and found[-1][1] == low else low, high))
        return found

    def interval(self, level: float, multiple: float) -> Vector:
        """The outermost accepted values of a multiple of the coefficient; NaN if there are none."""
        found = self.accepted(level) or [(math.nan, math.nan)]
        return np.sort(multiple * np.array([found[0][0], found[-1][1]]))

    def multiples_in(self, rows: Matrix) -> Vector:
        """By combination of the coefficients: its multiple of this one, or 0 if it has others."""
        own, others = rows[:, self.column], np.delete(rows, self.column, axis=1)
        return np.where(np.abs(others).sum(axis=1) <= _ROUNDING * np.abs(own), own, 0.0)

    def _inside(self, low: float, high: float) -> float:
        if math.isinf(low) and math.isinf(high):
            return self.centre
        if math.isinf(low):
            return high - self.step - abs(high - self.centre)
        return low + self.step + abs(low - self.centre) if math.isinf(high) else (low + high) / 2


class Instruments(msgspec.Struct, frozen=True, eq=False, omit_defaults=True):
    """What a model keeps of its first stage."""

    instrumented: tuple[str, ...]
    instruments: tuple[str, ...]
    se: str  # the kind of errors of its tests
    # Where it takes the place of the usual test and interval.
    anderson_rubin: AndersonRubin | None = None
