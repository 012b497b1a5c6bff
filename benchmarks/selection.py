"""Searching degrees and penalties (simulated data), and auto() on real tables."""

import time

import numpy as np
import pandas as pd
from measure import SHARED, against, race, seconds, table
from pygam import LinearGAM
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

import leastwise as lw

STRENGTHS, DEGREES = np.geomspace(1e-6, 1e3, 20), range(1, 13)
# Each with how often its five folds are repeated.
TABLES = {"mcycle.csv": 4, "Concrete_Data.xls": 2, "Folds5x2_pp.xlsx": 1}


def powers(degree, last):
    return make_pipeline(PolynomialFeatures(degree, include_bias=False), StandardScaler(), last)


def with_ridge_cv(x, y):
    fits = [powers(degree, RidgeCV(STRENGTHS)).fit(x[:, None], y) for degree in DEGREES]
    return np.sqrt(-max(fit[-1].best_score_ for fit in fits))


def with_grid_search(x, y):
    grid = {"polynomialfeatures__degree": DEGREES, "ridge__alpha": STRENGTHS}
    search = GridSearchCV(powers(1, Ridge()), grid, scoring="neg_mean_squared_error", n_jobs=-1)
    return np.sqrt(-search.fit(x[:, None], y).best_score_)


def grid():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 100_000)
    y = np.sin(np.pi * x) + rng.normal(0, 0.3, len(x))
    times, losses = race(
        {
            "leastwise": lambda: (
                lw.select({"x": x, "y": y}, "y ~ poly(x, 1..12)", ridge=STRENGTHS).best.cv_loss
            ),
            "RidgeCV per degree": lambda: with_ridge_cv(x, y),
            "GridSearchCV": lambda: with_grid_search(x, y),
        }
    )
    # The folds differ, so the errors agree only closely.
    if np.ptp(list(losses.values())) > 1e-4:
        raise SystemExit(f"the validation errors differ: {losses}")
    return "12 degrees × 20 λ × 5 folds, 100,000 rows", seconds(times["leastwise"]), against(times)


def with_auto(X, y, new):
    found = lw.select({f"x{j}": column for j, column in enumerate(X.T)} | {"y": y}, "y ~ auto(.)")
    return found.model.predict({f"x{j}": column for j, column in enumerate(new.T)})[
        "prediction"
    ].to_numpy()


def with_pygam(X, y, new):
    return LinearGAM().gridsearch(X, y, progress=False).predict(new)


def auto(name, repeats):
    path = SHARED / "real" / name
    values = (
        pd.read_csv(path) if path.suffix == ".csv" else pd.read_excel(path, engine="calamine")
    ).to_numpy()
    X, y = values[:, :-1], values[:, -1]
    methods = {"leastwise": with_auto, "pyGAM": with_pygam}
    errors, times = dict.fromkeys(methods, 0.0), dict.fromkeys(methods, 0.0)
    for method, work in methods.items():
        work(X[::4], y[::4], X)
        for seed in range(repeats):
            for train, held in KFold(5, shuffle=True, random_state=seed).split(X):
                started = time.perf_counter()
                errors[method] += np.square(work(X[train], y[train], X[held]) - y[held]).sum()
                times[method] += (time.perf_counter() - started) / 5 / repeats
    ours, theirs = (np.sqrt(errors[method] / len(y) / repeats) for method in methods)
    return (
        name,
        f"{ours:.4g} against {theirs:.4g} ({ours / theirs - 1:+.1%})",
        seconds(times["leastwise"]),
        against(times),
    )


def run():
    table(["Search", "leastwise", "Peers"], [grid()])
    if SHARED.is_dir():
        table(
            ["auto(.)", "Held-out RMSE", "leastwise", "Peer"],
            (auto(*pair) for pair in TABLES.items()),
        )
    else:
        print("auto(.) is left out: ../shared/data is absent.\n")
