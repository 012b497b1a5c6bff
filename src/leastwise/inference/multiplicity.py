"""p-values and intervals that allow for comparing all pairs of some levels."""

import math
from functools import lru_cache

import numpy as np

from leastwise.numeric import Vector
from leastwise.numeric.distributions import critical_value, critical_values, two_sided_p

# SciPy integrates the studentized range to about this absolute error. So far out, two pairs
# rarely exceed a bound together, and Bonferroni's sum is a close upper limit.
_LEAST_INTEGRATED = 1e-10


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
