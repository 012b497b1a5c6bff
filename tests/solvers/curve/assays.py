"""Simulated rows for curves."""

import numpy as np
import polars as pl


def assay(n=24, seed=0):
    """`rate` saturates along the dose, `signal` is a sigmoid of it, and `left` decays."""
    rng = np.random.default_rng(seed)
    dose, w = np.resize([0, 0.25, 0.5, 1, 2, 4, 8, 16], n), rng.uniform(0.5, 2, n)
    g = np.resize(["a", "b", "c"], n)
    return pl.DataFrame(
        {
            "dose": dose,
            "w": w,
            "g": g,
            "plate": np.arange(n) % 5,
            "rate": (10 + 2 * (g == "b")) * dose / (6 + dose) + rng.normal(0, 0.4, n) / w**0.5,
            "signal": 9 - 8 * dose**1.5 / (dose**1.5 + 2**1.5) + rng.normal(0, 0.3, n),
            "left": 2 + 5 * np.exp(-0.2 * dose) + rng.normal(0, 0.3, n),
        }
    )


ROWS = assay()
