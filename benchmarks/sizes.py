"""Time and peak memory of fits with many levels or columns, a process each. Data is simulated."""

import sys
import time
import warnings

import numpy as np
from measure import process, seconds, table

import leastwise as lw


def robust_levels(rng):
    """`--robust`, 300 levels, 6,000 rows"""
    x, g = rng.normal(size=6_000), np.arange(6_000) % 300
    y = 2 * x + rng.normal(size=300)[g] + rng.normal(size=6_000)
    y[::11] += 30
    return lambda: lw.fit({"x": x, "g": g, "y": y}, "y ~ x + factor(g)", robust=True)


def robust_columns(rng):
    """`--robust`, 200 columns, 2,000 rows"""
    X = rng.normal(size=(2_000, 200))
    y = 2 * X[:, 0] + rng.normal(size=2_000)
    y[::11] += 30
    return lambda: lw.fit_arrays(X, y, robust=True)


def crossed_levels(rng):
    """`shrunk(g) + shrunk(h)`, 5,000 and 1,000 levels, 50,000 rows"""
    g, h = rng.integers(0, 5_000, 50_000), rng.integers(0, 1_000, 50_000)
    y = rng.normal(size=5_000)[g] + rng.normal(size=1_000)[h] + rng.normal(size=50_000)
    return lambda: lw.fit({"g": g, "h": h, "y": y}, "y ~ shrunk(g) + shrunk(h)")


def curves_by_level(rng):
    """`smooth(x, by=g)`, 300 levels, 30,000 rows"""
    x, g = rng.random(30_000), rng.integers(0, 300, 30_000)
    y = np.sin(6 * x + g) + rng.normal(0, 0.3, 30_000)
    return lambda: lw.fit({"x": x, "g": g, "y": y}, "y ~ smooth(x, by=g)")


CASES = {
    case.__name__: case for case in (robust_levels, robust_columns, crossed_levels, curves_by_level)
}


def measured(name):
    taken, peak = process(__file__, name)
    return CASES[name].__doc__, seconds(float(taken)), f"{peak:.0f} MB"


def run():
    table(["Fit", "Time, with imports", "Peak memory"], map(measured, CASES))


if __name__ == "__main__":
    warnings.simplefilter("ignore", lw.LeastwiseWarning)
    fit, started = CASES[sys.argv[1]](np.random.default_rng(0)), time.perf_counter()
    fit()
    print(time.perf_counter() - started)
