"""A model of every awkward kind, on simulated rows."""

import numpy as np

import leastwise as lw

HOSTILE = "<script>$\\bad{$ 体重"


def table(n=120):
    rng = np.random.default_rng(3)
    a, b, noise = rng.normal(size=(3, n))
    return {
        "a": a,
        "b": b,
        "total": a + b,
        "above": a + rng.uniform(0.1, 1, n),
        "w": rng.uniform(0.5, 2, n),
        "day": np.datetime64("2024-01-01") + np.arange(n),
        "moment": np.datetime64("2024-01-01T00:00", "ms") + np.arange(n) * 60_000,
        "g": rng.choice(["p", "q", "r"], n),
        "h": rng.choice(["_$x^$", "</td><img src=x>"], n),
        "flag": rng.random(n) < 0.5,
        "grade": rng.integers(1, 4, n),
        "many": np.array([f"class {j % 30}" for j in range(n)]),
        "one": np.ones(n),
        HOSTILE: b,
        "y": 1 + 2 * a - b + noise,
        "z": a * b + noise,
        "yes": a + noise > 0,
    }


def fitted(formula, n=120, **options):
    return lambda: lw.fit(table(n), formula, **options)


def _arrays(n_rows, n_columns, **options):
    rng = np.random.default_rng(5)
    X = rng.normal(size=(n_rows, n_columns))
    return lambda: lw.fit_arrays(X, X[:, 0] + rng.normal(size=n_rows), **options)


# Each with the plot that should tell most about it.
KINDS = {
    "no inputs": (fitted("y ~ 1"), "The data and the fit"),
    "no inputs, classes": (fitted("g ~ 1"), "The data and the fit"),
    "categories": (fitted("y ~ g * factor(grade)"), "The data and the fit"),
    "dates and weights": (fitted("y ~ spline(day, 4) + flag", weights="w"), "The data and the fit"),
    "undefined between rows": (fitted("y ~ log(above - a)"), "The fitted surface"),
    "outputs, aliased": (fitted("y + z ~ 0 + a + b + total"), "Predicted against actual"),
    "no errors": (fitted("y ~ poly(moment, 3)", n=4), "The data and the fit"),
    "constant": (fitted("one ~ a"), "The data and the fit"),
    "clusters, ridge": (fitted("yes ~ a + b + g", cluster="many", ridge=1), "Confusion"),
    "many classes": (fitted("many ~ a + b", ridge=1), "The decision boundary"),
    "indicators": (fitted("g ~ a", family="gaussian"), "The data and the fit"),
    "wide arrays": (_arrays(40, 1_200, ridge=1), "Predicted against actual"),
}


def _curved():
    rows = table()
    return {name: rows[name] for name in "abg"} | {"y": rows["y"] + 2 * rows["a"] ** 2}


def _gapped():
    rows = table()
    return rows | {"a": np.where(rows["w"] > 1.7, np.nan, rows["a"])}


KINDS |= {
    "quantiles": (fitted("y ~ a", quantile=[0.1, 0.5, 0.9]), "The data and the fit"),
    "one quantile": (fitted("y ~ a + b + g", quantile=0.9), "What each input does"),
    "robust": (fitted("z ~ a + g", robust=True), "The data and the fit"),
    "lasso": (
        lambda: lw.select(table(), "y ~ a + b + w + g", lasso="auto").model,
        "Predicted against actual",
    ),
    "smooths": (fitted("z ~ smooth(a, b) + smooth(w) + shrunk(many)"), "Predicted against actual"),
    "absorbed": (fitted("y ~ a + b | many", cluster="many"), "Predicted against actual"),
    "mixed": (fitted("y ~ a + (a | many)"), "The line of each level"),
    "ordered": (fitted("grade ~ a + g + b", family="ordinal"), "Confusion"),
    "instruments": (fitted("y ~ b | a ~ above"), "The fitted surface"),
    "monotone": (fitted("y ~ smooth(a)", increasing="a"), "The data and the fit"),
    "curve": (fitted("y ~ p * exp(q * a)", parameters={"p": 1, "q": 0.5}), "The data and the fit"),
    "lags": (fitted("y ~ lags(y, 2)", time="day"), "Forecast"),
    "filled": (lambda: lw.fit(_gapped(), "y ~ a", missing="fill"), "The data and the fit"),
    "automatic": (lambda: lw.select(_curved(), "y").model, "How much each input matters"),
}
