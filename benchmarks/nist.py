"""Correct digits of the worst coefficient on NIST's certified linear regressions."""

import json
import warnings

import mpmath as mp
import numpy as np
import polars as pl
import polars_ds as pds
import statsmodels.api as sm
from measure import SHARED, table
from sklearn.linear_model import LinearRegression

import leastwise as lw


def with_scikit_learn(X, y, intercept):
    model = LinearRegression(fit_intercept=intercept).fit(X, y)
    return [model.intercept_] * intercept + list(model.coef_)


def with_statsmodels(X, y, intercept):
    return sm.OLS(y, sm.add_constant(X) if intercept else X).fit().params


def with_numpy(X, y, intercept):
    return np.linalg.lstsq(sm.add_constant(X) if intercept else X, y)[0]


def with_polars_ds(X, y, intercept):
    frame = pl.DataFrame(X, orient="row").with_columns(y=y)
    coef = frame.select(pds.lin_reg(*frame.columns[:-1], target="y", add_bias=intercept)).item()
    return [np.nan] if coef is None else np.roll(coef, int(intercept))


PEERS = {
    "scikit-learn": with_scikit_learn,
    "statsmodels": with_statsmodels,
    "NumPy lstsq": with_numpy,
    "polars-ds": with_polars_ds,
}


def digits(found, certified):
    with mp.workdps(40):
        errors = [
            abs(mp.mpf(float(a)) / mp.mpf(b) - 1) for a, b in zip(found, certified, strict=False)
        ]
    worst = np.max(np.array(errors, float))
    return f"{np.clip(-np.log10(worst + 1e-300), 0, 15) + 0 if worst < 1 else 0:.1f}"


def row(name, case):
    path = SHARED / "nist" / case["file"]
    frame = pl.read_csv(path, infer_schema_length=None).cast(pl.Float64)
    X, y = frame.drop("y").to_numpy(), frame["y"].to_numpy()
    if X.shape[1] == 1:
        X = X ** np.arange(1, case["degree"] + 1)
    answers = [
        lw.fit(path, case["formula"]).coef,
        *(peer(X, y, case["intercept"]) for peer in PEERS.values()),
    ]
    return name, f"{case['ceiling']:.1f}", *(digits(a, case["coefficients"]) for a in answers)


def run():
    if not SHARED.is_dir():
        print("NIST is left out: ../shared/data is absent.\n")
        return
    warnings.simplefilter("ignore")
    cases = json.loads((SHARED / "nist/certified.json").read_text())
    table(["NIST set", "Ceiling", "leastwise", *PEERS], (row(*pair) for pair in cases.items()))
