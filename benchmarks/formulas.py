"""Two categories, an interaction and a spline, with standard errors. The data is simulated."""

import numpy as np
import pandas as pd
import pyfixest
from glum import GeneralizedLinearRegressor
from measure import against, agree, race, seconds, table

import leastwise as lw

# The peers' formulas are formulaic's, whose cr() is the same natural spline.
SPLINE = "cr(t, knots=[2, 4, 6, 8], lower_bound=0, upper_bound=10, constraints='center')"


def simulate(n_rows):
    rng = np.random.default_rng(0)
    shop, kind = rng.integers(0, 30, n_rows), rng.integers(0, 8, n_rows)
    x, t = rng.normal(size=n_rows), rng.uniform(0, 10, n_rows)
    return pd.DataFrame(
        {
            "shop": pd.Categorical.from_codes(shop, [f"s{j:02}" for j in range(30)]),
            "kind": pd.Categorical.from_codes(kind, list("abcdefgh")),
            "x": x,
            "t": t,
            "y": shop / 10 + (1 + kind / 4) * x + np.sin(t) + rng.normal(size=n_rows),
        }
    )


def ours(frame):
    model = lw.fit(frame, "y ~ shop + kind * x + spline(t, knots=[2, 4, 6, 8], range=[0, 10])")
    slope = model.terms.index("x")
    return [[model.coef[slope]], [model.std_errors[slope]]]


def with_glum(frame):
    formula = f"y ~ shop + kind * x + {SPLINE}"
    model = GeneralizedLinearRegressor(alpha=0, formula=formula, drop_first=True, robust=False)
    found = model.fit(frame, store_covariance_matrix=True).coef_table()
    return [[found.loc["x", "coef"]], [found.loc["x", "se"]]]


def with_pyfixest(frame):
    # As its users would: the larger category is absorbed.
    model = pyfixest.feols(
        f"y ~ kind * x + {SPLINE} | shop", frame, vcov="iid", lean=True, copy_data=False
    )
    return [[model.coef()["x"]], [model.se()["x"]]]


def run(n_rows=10_000_000):
    frame = simulate(n_rows)
    for warm_up in (with_glum, with_pyfixest):
        warm_up(frame[:5_000].copy())
    times, answers = race(
        {
            "leastwise": lambda: ours(frame),
            "glum": lambda: with_glum(frame),
            "pyfixest": lambda: with_pyfixest(frame),
        },
        rounds=3,
    )
    agree(answers, 5)
    row = f"{n_rows:,} rows, 50 columns", seconds(times["leastwise"]), against(times)
    table(["Formula", "leastwise", "Peers"], [row])
