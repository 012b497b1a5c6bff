"""Simulated tables that the tests of smooths share."""

import numpy as np
import polars as pl


def mixed(n=600, seed=0):
    """A curve in x, a slope in z and 40 groups, behind a response of every kind."""
    rng = np.random.default_rng(seed)
    x, z, g = rng.uniform(0, 1, n), rng.normal(size=n), rng.integers(0, 40, n)
    h, k, w = rng.integers(0, 3, n), rng.integers(0, 4, n), rng.uniform(0.5, 2, n)
    effects = rng.normal(0, 0.5, 40)[g] + rng.normal(0, 0.3, (3, 4))[h, k]
    eta = np.sin(2 * np.pi * x) + 0.4 * z + effects
    mean = np.exp(0.5 + eta)
    return pl.DataFrame(
        {
            "x": x,
            "z": z,
            "w": w,
            "g": [f"g{j:02}" for j in g],
            "h": [f"h{j}" for j in h],
            "k": [f"k{j}" for j in k],
            "y": eta + rng.normal(0, 0.5, n) / np.sqrt(w),
            "count": rng.poisson(mean * w),
            "over": rng.negative_binomial(3, 3 / (3 + mean)),
            "amount": rng.gamma(4, mean / 4),
            "yes": np.where(eta + rng.logistic(size=n) > 0, "yes", "no"),
            "kind": np.array(list("abc"))[
                (np.outer(eta, [0, 1, -1]) + rng.gumbel(size=(n, 3))).argmax(axis=1)
            ],
        }
    )


def messy(n=900, seed=0):
    """A curve, a product and a category among columns that a real export would have."""
    rng = np.random.default_rng(seed)
    a, b, c = rng.uniform(-2, 2, (3, n))
    shop = rng.integers(0, 60, n)
    effects = np.random.default_rng(0).normal(0, 1, 60)
    y = 2 * np.sin(2 * a) + b * c + effects[shop] + rng.normal(0, 0.5, n)
    return pl.DataFrame(
        {
            "order_id": np.arange(n) + 1_000 * seed,
            "a": np.where(rng.random(n) < 0.03, np.nan, a),
            "b": b,
            "c": c,
            "twice_c": 2 * c,
            "shop": [f"shop {j}" for j in shop],
            "when": np.datetime64("2020-01-01") + rng.integers(0, 900, n),
            "remark": [f"the buyer said thing number {j} today" for j in range(n)],
            "country": ["NZ"] * n,
            "blank": [None] * n,
            "y": y,
        },
        nan_to_null=True,
        schema_overrides={"blank": pl.Float64},
    )
