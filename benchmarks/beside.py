"""This source beside a commit's: python benchmarks/beside.py COMMIT [WORDS...]

The jobs are those of the other speed benchmarks, on simulated data and through public names alone.
WORDS choose among them by title. Each version runs in processes of its own, and they take turns.
"""

import os
import subprocess
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from measure import SHARED, race, seconds, table
from scipy import sparse

import leastwise as lw

ROOT, TURNS = Path(__file__).parents[1], 2
RAW_RIDGE = {"ridge": lw.Ridge(1.0, standardize=False)}


def arrays(n_rows, n_columns, family="gaussian"):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, n_columns))
    eta = X[:, :10] @ rng.normal(0, 0.3, min(n_columns, 10))
    if family == "multinomial":
        return X, np.argmax(X[:, :6] + rng.gumbel(size=(n_rows, 6)), axis=1)
    if family in ("gaussian", "binomial"):
        y = eta + rng.logistic(size=n_rows)
        return X, y if family == "gaussian" else 1.0 * (y > 0)
    mean = np.exp(eta) * (1 if family == "poisson" else rng.gamma(4, 0.25, n_rows))
    return X, mean if family == "gamma" else rng.poisson(mean)


def frame(n_rows, n_columns, family="gaussian", **levels):
    X, y = arrays(n_rows, n_columns, family)
    rng = np.random.default_rng(1)
    codes = {name: rng.integers(count, size=n_rows) for name, count in levels.items()}
    return pl.DataFrame(X, [f"x{j}" for j in range(n_columns)]).with_columns(y=y, **codes)


def on_arrays(n_rows, n_columns, family="gaussian", **options):
    return partial(lw.fit_arrays, *arrays(n_rows, n_columns, family), family=family, **options)


def on_frame(n_rows, n_columns, formula, levels=None, **options):
    inputs = " + ".join(f"x{j}" for j in range(n_columns))
    rows = frame(n_rows, n_columns, **levels or {})
    return partial(lw.fit, rows, formula.replace("X", inputs), **options)


def on_sparse(n_rows, n_columns, family):
    rng = np.random.default_rng(0)
    cells = np.arange(n_rows).repeat(20), (n_columns * rng.random(20 * n_rows) ** 3).astype(int)
    X = sparse.csr_array((np.ones(20 * n_rows), cells), shape=(n_rows, n_columns))
    y = X @ rng.normal(0, 0.2, n_columns) + rng.logistic(size=n_rows)
    y = y if family == "gaussian" else y > 0
    return partial(lw.fit_arrays, X, y, family=family, **RAW_RIDGE)


def on_file(n_rows, n_columns, family="gaussian"):
    frame(n_rows, n_columns, family).write_csv("rows.csv", float_precision=6)
    command = [sys.executable, "-m", "leastwise", "fit", "rows.csv", "y ~ .", "--family", family]
    return partial(subprocess.run, command, check=True, capture_output=True)


def on_dask(family):
    from distributed import Client

    paths = [f"{number}.parquet" for number in range(4)]
    for path, rows in zip(paths, frame(4_000_000, 20, family).iter_slices(10**6), strict=True):
        rows.write_parquet(path, compression="snappy", row_group_size=125_000)
    client = Client(n_workers=2, threads_per_worker=1, dashboard_address=None)
    return partial(lw.fit, paths, "y ~ .", family=family, dask=client)


def lasso(n_rows, n_columns, family):
    return partial(lw.select, arrays(n_rows, n_columns, family), lasso="auto", family=family)


def predicting(n_rows):
    X, y = arrays(max(n_rows, 100), 20)
    return partial(lw.fit_arrays(X, y).predict, X[:n_rows])


def automatic(name):
    path = SHARED / "real" / name
    read = pd.read_csv if path.suffix == ".csv" else partial(pd.read_excel, engine="calamine")
    values = read(path).to_numpy()
    rows = {f"x{j}": column for j, column in enumerate(values.T[:-1])} | {"y": values[:, -1]}
    return partial(lw.select, rows, "y ~ auto(.)")


def candidates():
    strengths = np.geomspace(1e-6, 1e3, 20)
    return partial(lw.select, frame(100_000, 1), "y ~ poly(x0, 1..12)", ridge=strengths)


FIRMS = {"firm": 100_000, "year": 30}
JOBS = {
    "2,000,000 × 20": partial(on_arrays, 2_000_000, 20),
    "500,000 × 100": partial(on_arrays, 500_000, 100),
    "100 × 5": partial(on_arrays, 100, 5),
    "A frame, 2,000,000 × 20": partial(on_frame, 2_000_000, 20, "y ~ X"),
    "`predict`, 2,000,000 rows": partial(predicting, 2_000_000),
    "`predict`, one row": partial(predicting, 1),
    "A CSV, 1,000,000 × 20": partial(on_file, 1_000_000, 20),
    "A CSV, logistic": partial(on_file, 1_000_000, 20, "binomial"),
    "A CSV, 100 rows": partial(on_file, 100, 3),
    "Categories and a spline": partial(
        on_frame, 5_000_000, 2, "y ~ factor(a) + factor(b) * x0 + spline(x1, 6)", {"a": 30, "b": 8}
    ),
    "Logistic, 2,000,000 × 20": partial(on_arrays, 2_000_000, 20, "binomial"),
    "Logistic, 500,000 × 100": partial(on_arrays, 500_000, 100, "binomial"),
    "6 classes": partial(on_arrays, 200_000, 30, "multinomial"),
    "Poisson": partial(on_arrays, 2_000_000, 20, "poisson"),
    "Gamma": partial(on_arrays, 2_000_000, 20, "gamma"),
    "Negative binomial": partial(on_arrays, 2_000_000, 20, "negative-binomial"),
    "A quantile": partial(on_arrays, 1_000_000, 20, quantile=0.9),
    "Smooths": partial(on_frame, 1_000_000, 8, "y ~ smooth(.)"),
    "Shrunk levels": partial(on_frame, 1_000_000, 5, "y ~ X + shrunk(firm)", FIRMS),
    "Absorbed effects": partial(
        on_frame, 5_000_000, 5, "y ~ X | firm + year", FIRMS, cluster="firm"
    ),
    "Clusters": partial(on_frame, 5_000_000, 5, "y ~ X", FIRMS, cluster="firm"),
    "`--by`": partial(on_frame, 5_000_000, 5, "y ~ X", {"group": 10_000}, by="group"),
    "240 candidates": candidates,
    "`auto(.)`, motorcycle": partial(automatic, "mcycle.csv"),
    "`auto(.)`, concrete": partial(automatic, "Concrete_Data.xls"),
    "`auto(.)`, power plant": partial(automatic, "Folds5x2_pp.xlsx"),
    "Lasso, 500,000 × 100": partial(lasso, 500_000, 100, "gaussian"),
    "Lasso, logistic": partial(lasso, 200_000, 50, "binomial"),
    "Lasso, 500 × 20,000": partial(on_arrays, 500, 20_000, lasso=50.0),
    "Sparse ridge": partial(on_sparse, 500_000, 100_000, "gaussian"),
    "Sparse logistic": partial(on_sparse, 200_000, 50_000, "binomial"),
    "Dense ridge, 2,000 × 20,000": partial(on_arrays, 2_000, 20_000, **RAW_RIDGE),
    "Direct ridge, 10,000 × 2,000": partial(on_arrays, 10_000, 2_000, solver="direct", **RAW_RIDGE),
    "Dask": partial(on_dask, "gaussian"),
    "Dask, logistic": partial(on_dask, "binomial"),
}


def best_time(title):
    """In this process. A quick job is repeated, so that the clock's steps do not count."""
    work = JOBS[title]()
    first = race({title: work}, rounds=2, patience=1)[0][title]
    count = max(int(0.1 / first), 1)
    times = race({title: lambda: [work() for _ in range(count)]}, patience=3)[0]
    return min(first, times[title] / count)


def row(title, sources):
    times = {source: [] for source in sources}
    for source in sources * TURNS:
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, Path(__file__).resolve(), "--time", title]
            environment = os.environ | {"PYTHONPATH": str(source)}
            times[source].append(
                float(subprocess.check_output(command, env=environment, cwd=folder))
            )
    ours, theirs = map(min, times.values())
    return title, seconds(ours), seconds(theirs), f"{theirs / ours:.2f}×"


def run(commit, words):
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
        subprocess.run(["tar", "x", "-C", folder], input=archive, check=True)
        if Path(folder, "native").is_dir():
            subprocess.run([sys.executable, "native/build.py"], cwd=folder, check=True)
        sources = [ROOT.resolve() / "src", Path(folder, "src")]
        subprocess.run([sys.executable, "-m", "compileall", "-q", *sources], check=True)
        titles = [title for title in JOBS if not words or any(word in title for word in words)]
        header = ["Job", "This source", commit, "Its time over this one's"]
        table(header, (row(title, sources) for title in titles))


if __name__ == "__main__":
    warnings.simplefilter("ignore", lw.LeastwiseWarning)
    if sys.argv[1] == "--time":
        print(best_time(sys.argv[2]))
    else:
        run(sys.argv[1], sys.argv[2:])
