"""Simulations: how often prediction intervals hold a new response, and totals after log(y)."""

import warnings

import numpy as np
from measure import table

import leastwise as lw

NEW_ROWS, TRIALS = 500, 30


def beta_binomial(rng, mean):
    return rng.binomial(TRIALS, rng.beta(5 * mean, 5 * (1 - mean))) / TRIALS


def logistic(x):
    return 1 / (1 + np.exp(2 - 2 * x))


def counts(x):
    return np.exp(0.5 + 3 * x)


POISSON, SHARES = {"family": "poisson"}, {"family": "binomial", "weights": "trials"}
# The response for an x between 0 and 1, and the options. Any spread grows with x.
SCENARIOS = {
    "Even spread": (lambda rng, x: rng.normal(3 * x, 1), {}),
    "SD from 0.2 to 2.2": (lambda rng, x: rng.normal(3 * x, 0.2 + 2 * x), {}),
    "SD from 1 to 20": (lambda rng, x: rng.normal(30 * x, np.exp(3 * x)), {}),
    "SD 3 times as large in a fifth": (lambda rng, x: rng.normal(x, 1 + 2 * (x > 0.8)), {}),
    "Skewed, in proportion to the mean": (lambda rng, x: rng.gamma(2, 0.2 + x), {}),
    "Poisson counts": (lambda rng, x: rng.poisson(counts(x)), POISSON),
    "Counts of variance 4μ": (lambda rng, x: rng.negative_binomial(counts(x) / 3, 0.25), POISSON),
    "Counts of variance μ + μ²/2": (
        lambda rng, x: rng.poisson(rng.gamma(2, counts(x) / 2)),
        POISSON,
    ),
    "Binomial shares": (lambda rng, x: rng.binomial(TRIALS, logistic(x)) / TRIALS, SHARES),
    "Overdispersed shares": (lambda rng, x: beta_binomial(rng, logistic(x)), SHARES),
    "Gamma, of growing dispersion": (
        lambda rng, x: counts(x) * rng.gamma(1 / (0.05 + x**2), 0.05 + x**2),
        {"family": "gamma"},
    ),
}


def coverage(draw, options, n_rows, n_runs):
    """Overall, and in the top fifth of x; and the mean width."""
    rng, found = np.random.default_rng(0), []
    for _ in range(n_runs):
        x = rng.random(n_rows + NEW_ROWS)
        columns = {"x": x, "z": rng.normal(size=len(x)), "y": draw(rng, x)}
        columns["trials"] = np.full(len(x), TRIALS)
        new = {name: values[n_rows:] for name, values in columns.items()}
        model = lw.fit({n: v[:n_rows] for n, v in columns.items()}, "y ~ x + z", **options)
        lower, upper = model.predict(new, interval="prediction")[:, 1:3].to_numpy().T
        held = (lower <= new["y"] + 1e-12) & (new["y"] <= upper + 1e-12)
        found.append([held.mean(), held[new["x"] > 0.8].mean(), (upper - lower).mean()])
    return np.mean(found, axis=0)


def compared(name, n_rows, n_runs):
    draw, options = SCENARIOS[name]
    default = coverage(draw, options, n_rows, n_runs)
    classical = coverage(draw, options | {"se": "classical"}, n_rows, n_runs)
    shares = (f"{share:.1%}" for share in (*default[:2], *classical[:2]))
    return name, f"{n_rows:,}", *shares, f"{default[2] / classical[2]:.2f}"


def totals(name, sd):
    """Predicted totals over the true one, after a fit of log(y) to 2,000 rows."""
    rng, found = np.random.default_rng(0), []
    for _ in range(20):
        x = rng.random(2_000)
        model = lw.fit({"x": x, "y": np.exp(rng.normal(2 * x, sd(x)))}, "log(y) ~ x")
        each = (model.predict({"x": x}, original_scale=True, median=m) for m in (False, True))
        found.append([p["prediction"].sum() / np.exp(2 * x + sd(x) ** 2 / 2).sum() for p in each])
    return name, *(f"{ratio:.3f}" for ratio in np.mean(found, axis=0))


def run(n_runs=100):
    warnings.simplefilter("ignore")
    header = ["Rows", "All", "Top fifth", "Classical: all", "Top fifth", "Width over classical"]
    rows = (compared(name, size, n_runs) for name in SCENARIOS for size in (20, 100, 1_000))
    table(["Coverage of 95% prediction intervals", *header], rows)
    spreads = {"0.5": lambda x: 0.5, "1": lambda x: 1, "From 0.2 to 1.2": lambda x: 0.2 + x}
    header = ["SD of log(y)", "Total of the means, over the truth", "Of the medians"]
    table(header, (totals(name, sd) for name, sd in spreads.items()))
