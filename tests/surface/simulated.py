"""Simulated tables for the records of a release. `RandomState` is used as its stream is frozen."""

import numpy as np
import polars as pl
from scipy import sparse

# The notes that come from a look at the residuals, which only `fit` on a table takes.
RESIDUAL_NOTES = {
    "curvature",
    "dropped-unevenly",
    "influential-rows",
    "negative-predictions",
    "serial-correlation",
    "shares-as-classes",
    "skewed",
    "time-ordered",
    "unequal-spread",
}


def table(n=400, seed=0):
    """Numbers, a category, groups, dates and weights, with a response of each kind."""
    rng = np.random.RandomState(seed)
    x, z, u = rng.uniform(1, 9, n), rng.normal(size=n), rng.normal(50, 10, n)
    kind, site = rng.randint(3, size=n), rng.randint(25, size=n)
    score = 0.4 * (x - 5) - z + 0.5 * kind
    utilities = np.c_[np.zeros(n), score, z] + rng.gumbel(size=(n, 3))
    return pl.DataFrame(
        {
            "x": x,
            "z": z,
            "u": u,
            "kind": np.array(["a", "b", "c"])[kind],
            "site": [f"s{k}" for k in site],
            "day": np.datetime64("2020-01-01") + np.arange(n) % 3_000,
            "w": rng.uniform(0.5, 2, n),
            "y": 2 + score + np.sin(x) + 0.03 * u + rng.normal(0, 0.7, n),
            "y2": 1 - x + z**2 + rng.normal(size=n),
            "sick": np.where(score + rng.logistic(size=n) > 0, "yes", "no"),
            "grade": np.array(["low", "mid", "top"])[utilities.argmax(axis=1)],
        }
    )


def dense(n, p, classes=None):
    rng = np.random.RandomState(1)
    X = rng.normal(size=(n, p))
    return X, _response(X, classes, rng)


def scattered(n, p, per_row, classes=None):
    """As `dense`, with a sparse X."""
    rng = np.random.RandomState(2)
    places = np.repeat(np.arange(n), per_row), rng.randint(p, size=n * per_row)
    X = sparse.csr_array((rng.normal(size=n * per_row), places), shape=(n, p))
    return X, _response(X, classes, rng)


def _response(X, classes, rng):
    n, p = X.shape
    scores = X @ rng.normal(size=(p, classes or 1))
    scores *= 1.5 / scores.std()
    if classes is None:
        return 3 + scores[:, 0] + rng.normal(size=n)
    return np.array(list("abcd"))[(scores + rng.gumbel(size=scores.shape)).argmax(axis=1)]
