"""Correct digits of the worst coefficient on NIST's certified regressions, linear and nonlinear."""

import json
import warnings

import mpmath as mp
import numpy as np
import polars as pl
import polars_ds as pds
import statsmodels.api as sm
from measure import SHARED, table
from scipy.optimize import curve_fit
from sklearn.linear_model import LinearRegression

import leastwise as lw
from leastwise.design.expression import evaluate
from leastwise.formula.parse import parse_formula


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


def with_curve_fit(frame, formula, starts, **options):
    left, right = parse_formula(formula)
    columns = {name: frame[name].to_numpy() for name in frame.columns} | {"pi": np.pi}

    def curve(_, *values):
        return evaluate(right, (columns | dict(zip(starts, values, strict=True))).get)

    try:
        y = evaluate(left, columns.get)
        return curve_fit(curve, None, y, list(starts.values()), **options)[0]
    except RuntimeError:
        return [np.nan]


def curve_digits(case):
    """Ours, then SciPy's with its defaults and with the tightest tolerances."""
    _, path, formula, _, listed, *_ = case["run"][0]
    path = path.replace("$DATA", str(SHARED))
    starts = {name: float(value) for name, value in (p.split("=") for p in listed.split(","))}
    frame = pl.read_csv(path, infer_schema_length=None).cast(pl.Float64)
    tight = {"ftol": 1e-15, "xtol": 1e-15, "maxfev": 100_000}
    answers = [
        lw.fit(path, formula, parameters=starts).coef,
        with_curve_fit(frame, formula, starts),
        with_curve_fit(frame, formula, starts, **tight),
    ]
    certified = [case["expect"][f"coefficients.term={name}.estimate"] for name in starts]
    return [digits(answer, certified) for answer in answers]


def curves():
    """Each of the 27 problems has two starts, the far one first."""
    cases = json.loads((SHARED.parent / "acceptance/nist-curves.json").read_text())
    found = np.array([curve_digits(case) for case in cases])
    names = ["leastwise", "SciPy curve_fit", "curve_fit, tolerances 1e-15"]
    pairs = zip(cases[::2], found[::2], found[1::2], strict=True)
    table(
        ["NIST curve, starts 1 / 2", *names],
        ([c["name"][:-2], *map("{} / {}".format, far, near)] for c, far, near in pairs),
    )
    found = found.astype(float)
    table(
        [f"Of {len(found)} fits", *names],
        [
            ["8 digits or more", *map(str, (found >= 8).sum(axis=0))],
            ["Under 1 digit, or no answer", *map(str, (found < 1).sum(axis=0))],
            ["Fewest digits", *map(str, found.min(axis=0))],
        ],
    )


def run():
    if not SHARED.is_dir():
        print("NIST is left out: ../shared/data is absent.\n")
        return
    warnings.simplefilter("ignore")
    cases = json.loads((SHARED / "nist/certified.json").read_text())
    table(["NIST set", "Ceiling", "leastwise", *PEERS], (row(*pair) for pair in cases.items()))
    curves()
