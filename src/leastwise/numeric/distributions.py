"""Tail areas and quantiles of t, F and the normal distribution.

SciPy has them, but importing it takes a third of the time of a whole small fit.
"""

import math
from functools import lru_cache
from itertools import count

import numpy as np

from leastwise.numeric import Vector

# Of 1/z, 1/z³, ... in Stirling's series for log Γ(z).
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188)
_MOST_EXACT = 200


@lru_cache(maxsize=512)
def critical_value(level: float, df: float | None) -> float:
    """Two-sided, of Student's t; of the normal distribution if `df` is None or infinite."""
    if df is not None and not df > 0:
        return math.nan
    t = 2.0
    # Newton's method: log p is concave in log t. Short steps keep p from underflowing.
    for _ in range(400):
        p, fall = _both_tails(t, df)
        step = math.log(p / (1 - level)) * p / fall
        t *= math.exp(min(step, 1))
        if abs(step) < 1e-9:
            break
        if t > 1e100:
            return math.inf
    return t


def critical_values(level: float, df: Vector) -> Vector:
    """As `critical_value`, for each. Among very many different ones it interpolates."""
    if df.size and (df == df.flat[0]).all():
        return np.full(df.shape, critical_value(level, float(df.flat[0])))
    known = np.unique(df[df > 0])
    if not len(known):
        return np.full(df.shape, np.nan)
    if len(known) <= _MOST_EXACT:
        values = np.array([*(critical_value(level, each) for each in known.tolist()), np.nan])
        return np.asarray(values[np.searchsorted(known, df)])
    inverses = np.linspace(0, 1, _MOST_EXACT) ** 2
    logs = [math.log(critical_value(level, 1 / x if x else None)) for x in inverses.tolist()]
    return np.asarray(np.exp(np.interp(1 / df, inverses, logs)))


def two_sided_p(statistics: Vector, df: Vector | float | None) -> Vector:
    each = np.broadcast_to(math.inf if df is None else df, np.shape(statistics)).ravel().tolist()
    pairs = zip(np.ravel(statistics).tolist(), each, strict=True)
    tails = [_both_tails(abs(t), own)[0] for t, own in pairs]
    return np.reshape(tails, np.shape(statistics))


def f_tail(statistic: float, df_model: float, df_residual: float) -> float:
    return _f_tail(float(statistic), float(df_model), float(df_residual))[0]


def _both_tails(t: float, df: float | None) -> tuple[float, float]:
    """P(|T| > t), and how fast it falls with log t."""
    if df is None or df == math.inf:
        return math.erfc(t / math.sqrt(2)), t * math.exp(-t * t / 2) * math.sqrt(2 / math.pi)
    p, fall = _f_tail(t * t, 1, float(df))
    return p, 2 * fall


def _f_tail(f: float, df_model: float, df_residual: float) -> tuple[float, float]:
    """P(F > f), and how fast it falls with log f."""
    if not (df_model > 0 and df_residual > 0 and f >= 0):
        return math.nan, math.nan
    a, b, odds = df_residual / 2, df_model / 2, f * df_model / df_residual
    if odds in (0, math.inf):
        return float(odds == 0), 0.0
    # x and 1 - x each come from the odds: with many rows one is too near 1 to give the other.
    x, y = 1 / (1 + odds), odds / (1 + odds)
    fall = math.exp(-a * math.log1p(odds) - b * math.log1p(1 / odds) - _log_beta(a, b))
    if y * (a + 1) >= x * (b + 1):
        return fall / _beta_fraction(a, b, x, y), fall
    return 1 - fall / _beta_fraction(b, a, y, x), fall


def _beta_fraction(a: float, b: float, x: float, y: float) -> float:
    """The incomplete beta function is xᵃyᵇ / B(a, b) over this continued fraction."""
    excess = a * y - b * x + 1
    value = upper = a * excess / (a + 1)
    lower = 0.0
    for m in count(1):
        middle = m * (b - m) * x / (a + 2 * m - 1)
        above = (a + m - 1) * (a + b + m - 1) * middle * x / (a + 2 * m - 1)
        below = m + middle + (a + m) * (excess + m * (1 + y)) / (a + 2 * m + 1)
        upper, lower = below + above / upper, 1 / (below + above * lower)
        value *= upper * lower
        if not abs(upper * lower - 1) > 4e-16:
            break
    return value


def _log_beta(a: float, b: float) -> float:
    small, large = sorted((a, b))
    if large < 20:
        return math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    # log Γ(a + b) - log Γ(large), without the cancellation.
    growth = (large - 0.5) * math.log1p(small / large) + small * (math.log(a + b) - 1)
    for k, factor in enumerate(_STIRLING):
        growth += factor * ((a + b) ** -(2 * k + 1) - large ** -(2 * k + 1))
    return math.lgamma(small) - growth
