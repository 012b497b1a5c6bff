"""How often each residual check speaks, on simulated tables."""

from collections import Counter

import numpy as np

import leastwise as lw
from leastwise.checks.findings import TITLES
from leastwise.report.evidence import gather


def checks_of(model, data=None, **running):
    """The checks alone, without the cost of drawing a page."""
    with model._plotted_rows(data, running) as rows:
        return gather(model._fitted, rows, check=True).checks


def found(model, data=None, **running):
    return {c.code: c for c in checks_of(model, data, **running) if c.outcome == "found"}


def simulated(fault, n, rng):
    """y = a + b + c + noise, all standard normal, but for one fault."""
    a, b, c, noise = rng.normal(size=(4, n))
    mean = a + b + c + (0.5 * a**2 if fault.endswith("bend") else 0)
    if fault == "heavy tails":
        noise = rng.standard_t(5, n)
    elif fault == "funnel":
        noise *= np.exp(0.4 * a)
    elif fault == "typo":
        a[0], mean[0], noise[0] = 2.5, 2.5 + b[0] + c[0], 8
    elif fault == "memory":
        for row in range(1, n):
            noise[row] += 0.5 * noise[row - 1]
    y = mean + rng.logistic(size=n) > 0 if fault.startswith("logistic") else mean + noise
    return {"a": a, "b": b, "c": c, "y": y}


def rates(fault, n, repeats):
    rng, counts = np.random.default_rng(n), Counter()
    for _ in range(repeats):
        table, firth = simulated(fault, n, rng), fault.startswith("logistic")
        counts.update(
            list(found(lw.fit(table, "y ~ a + b + c", firth=firth, threads=1), threads=1))
        )
    return {code: counts[code] / repeats for code in TITLES}
