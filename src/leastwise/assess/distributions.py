"""Tail areas and quantiles. SciPy loads late: a fit that prints nothing does not need it."""

import math

import numpy as np

from leastwise.numeric import Vector


def critical_value(level: float, df: float | None) -> float:
    """Two-sided, of Student's t; of the normal distribution if `df` is None."""
    from scipy import special

    tail = (1 - level) / 2
    if df is None:
        return -float(special.ndtri(tail))
    return -float(special.stdtrit(df, tail)) if df > 0 else math.nan


def two_sided_p(statistics: Vector, df: float | None) -> Vector:
    from scipy import special

    below = -np.abs(statistics)
    return 2 * (special.ndtr(below) if df is None else special.stdtr(df, below))


def f_tail(statistic: float, df_model: float, df_residual: float) -> float:
    from scipy import special

    return float(special.fdtrc(df_model, df_residual, statistic))
