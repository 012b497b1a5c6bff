"""One small model of every kind, on simulated rows. Each is fitted once, when first asked for."""

import datetime as dt
from functools import cache

import numpy as np
import polars as pl

import leastwise as lw


def table(n, seed=0, reach=1.0):
    rng = np.random.default_rng(seed)
    x, z, u, v = rng.uniform(1, 9 * reach, n), *rng.normal(0, reach, (3, n))
    g, firm = rng.choice(["north", "south", "east"], n), rng.integers(0, 12, n)
    signal = np.sin(x) + z + (g == "east") * (1 + x / 4) + np.sin(firm) + np.cos(firm) * z / 2
    y, years = signal + rng.normal(0, 0.5, n), rng.uniform(0.5, 2, n)
    noisy = signal + rng.logistic(size=n)
    return pl.DataFrame(
        {
            "x": x,
            "z": z,
            "u": u,
            "g": g,
            "k": rng.integers(1, 4, n),
            "firm": [f"firm {j}" for j in firm],
            "flag": rng.random(n) < 0.4,
            "day": [dt.date(2021, 1, 1) + dt.timedelta(int(d)) for d in rng.integers(0, 700, n)],
            "years": years,
            "gappy": pl.Series(np.where(rng.random(n) < 0.2, np.nan, u), nan_to_null=True),
            "twice": 2 * x,
            "d": u + v,
            "y": y,
            "caused": u + 2 * v + z + rng.normal(0, 1, n),
            "uneven": x + z + rng.normal(0, 1, n) * x**2 / 8,
            "cost": np.exp(y / 3 + 5),
            "claims": rng.poisson(years * np.exp(signal / 3)),
            "two": np.where(noisy > 0.5, "yes", "no"),
            "three": np.array(["lo", "mid", "hi"])[np.digitize(noisy, [0, 1.5])],
            "grade": np.digitize(noisy, [-1, 0.5, 2]),
            "corner": 50 * (4 * ((x > 5) & (z > 0) & (g < "s")) + u + rng.normal(0, 0.3, n)),
        }
    )


def clouds(n, seed=0):
    """Three classes, each of several clouds, which only radial bases can tell apart."""
    rng = np.random.default_rng(seed)
    cloud = rng.integers(24, size=n)
    x = np.random.default_rng(9).normal(size=(24, 4))[cloud] + rng.normal(0, 0.3, (n, 4))
    labels = np.array(list("pqr"))[cloud % 3]
    return pl.DataFrame(x, ["x", "z", "u", "years"]).with_columns(three=labels)


TRAINING = table(300)
# Some lie beyond the ranges of training, and the last ones have new levels.
NEW = pl.concat(
    [
        table(8, 1, reach=1.3),
        table(1, 2).with_columns(firm=pl.lit("a new firm")),
        table(1, 3).with_columns(g=pl.lit("west")),
    ]
)
FITTED = {
    "plain": ("y ~ x + z + g", {}),
    "products": ("y ~ x * g * flag + poly(z, u, 2) + factor(k):z", {}),
    "no intercept": ("y ~ 0 + g + log(x)", {}),
    "bases": ("y ~ spline(x, 4) * g + fourier(z, 1, period=9) + I(u > 0.5)", {}),
    "dates": ("y ~ day + weekday(day) + x", {}),
    "smooths": ("y ~ smooth(x, k=8) + smooth(z, u, k=4) + g", {}),
    "filled": ("y ~ gappy + g + x", {"missing": "fill"}),
    "aliased": ("y ~ x + twice + z", {}),
    "weighted": ("y ~ x + g", {"weights": "years"}),
    "unequal spread": ("uneven ~ x + z + g", {}),
    "clustered": ("y ~ x + z", {"cluster": "firm"}),
    "logarithm": ("log10(cost) ~ x + g", {}),
    "responses": ("y + cost ~ x + g", {}),
    "lasso": ("y ~ x + z + u + years + x:z + g", {"lasso": 40}),
    "robust": ("y ~ x + z", {"robust": True}),
    "quantiles": ("uneven ~ x + z", {"quantile": [0.45, 0.5, 0.55]}),
    "rates": ("claims ~ x + z + g + offset(log(years))", {"family": "poisson"}),
    "inverse link": ("cost ~ x + z", {"family": "gamma", "link": "inverse"}),
    "binomial": ("two ~ x * z + g", {}),
    "probit": ("two ~ x + z", {"link": "probit"}),
    "multinomial": ("three ~ x + z + g", {}),
    "scores": ("three ~ x + z", {"family": "gaussian"}),
    "ordinal": ("grade ~ x + z + g", {"family": "ordinal"}),
    "mixed": ("y ~ x + z + (z | firm)", {}),
    "mixed classes": ("two ~ z + (1 | firm)", {}),
    "mixed multinomial": ("three ~ z + (1 | firm)", {}),
    "mixed ordinal": ("grade ~ z + (1 | firm)", {"family": "ordinal", "link": "probit"}),
    "curve": ("cost ~ a + b * atan(c * z)", {"parameters": {"a": 200, "b": 100, "c": 1}}),
    "absorbed": ("y ~ x + z | firm + k", {}),
    "curve by level": (
        'y ~ a * sin(b * x) + c * z * (g == "east")',
        {"parameters": dict.fromkeys("abc", 1)},
    ),
    "instruments": ("caused ~ z | d ~ u", {}),
}
SELECTED = {
    "automatic": table(900).select("x", "z", "g", "u", "corner"),
    "automatic classes": clouds(500),
}
KINDS = [*FITTED, *SELECTED]


@cache
def model(kind):
    if kind in SELECTED:
        return lw.select(SELECTED[kind], SELECTED[kind].columns[-1]).model
    formula, options = FITTED[kind]
    return lw.fit(TRAINING, formula, **options)


def training(kind):
    return SELECTED.get(kind, TRAINING)
