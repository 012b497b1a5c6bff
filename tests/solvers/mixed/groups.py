"""A simulated table of 36 groups, crossed with 5 raters. `treated` is given to whole groups."""

import numpy as np
import polars as pl


def groups():
    rng, size = np.random.default_rng(7), 400
    g, rater = rng.integers(36, size=size), rng.integers(5, size=size)
    x, z, noise = rng.normal(size=(3, size))
    own = rng.normal(size=(36, 2)) @ [[0.9, 0.4], [0, 0.5]]
    eta = 0.5 * x + own[g, 0] + own[g, 1] * x + 0.6 * rng.normal(size=5)[rater]
    return pl.DataFrame(
        {
            "g": g,
            "site": g // 4,
            "rater": rater,
            "treated": g % 2,
            "kind": np.array(["a", "b", "c"])[g % 3],
            "x": x,
            "z": z,
            "y": eta + noise,
            "alike": own[g, 0] * (1 + x) + noise * 2,
            "yes": (eta + rng.logistic(size=size) > 0).astype(int),
            "count": rng.poisson(np.exp(1 + eta / 2) * rng.gamma(3, 1 / 3, size)),
            "grade": np.digitize(eta + rng.logistic(size=size), [-1, 1]),
        }
    )
