"""Two Dask workers on Parquet with 20 inputs: scale, dask-ml, and the costs for a projection.

The data is simulated. A tenth of the rows are written, and the rest are links to those files,
so every row is decoded and fitted but the disk's speed plays no part.
"""

import json
import os
import tempfile
import warnings
from functools import partial
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import polars as pl
from dask_ml.linear_model import LinearRegression, LogisticRegression
from distributed import Client
from measure import against, agree, process, race, seconds, table

import leastwise as lw
from leastwise.api.table import source_of
from leastwise.data.source import Request
from leastwise.runners.dask import Dask

ROWS = 100_000_000
FILES, WORKERS = 100, 2
INPUTS = [f"x{j}" for j in range(20)]
FORMULAS = {
    "least squares": f"y ~ {' + '.join(INPUTS)}",
    "logistic": f"yes ~ {' + '.join(INPUTS)}",
}
DIGITS = 5


def write(folder):
    rng, n_rows = np.random.default_rng(0), ROWS // FILES
    slopes, paths = rng.normal(0, 0.3, 20), [folder / f"{n}.parquet" for n in range(FILES)]
    for path in paths[: FILES // 10]:
        X = rng.normal(size=(20, n_rows)).T
        y = 1 + X @ slopes + rng.logistic(size=n_rows)
        frame = pl.DataFrame(X, INPUTS, orient="row").with_columns(y=y, yes=y > 0)
        frame.write_parquet(path, compression="snappy", row_group_size=125_000)
    for earlier, path in zip(paths, paths[FILES // 10 :], strict=False):
        os.link(earlier, path)
    return paths


def whole_process(paths, formula, dask):
    """The coefficients, and the peak memory of the largest process."""
    script = (
        "import sys, leastwise as lw; dask, formula, *paths = sys.argv[1:]; "
        f"print(lw.fit(paths, formula, threads={WORKERS}, dask=dask or None).coef.tolist())"
    )
    output, peak = process("-c", script, dask, formula, *paths)
    return json.loads(output), peak


def scale(paths, taken):
    """Start-up is included. The logistic fit keeps its decoded blocks between passes."""
    sizes = [("least squares", n) for n in (FILES // 4, FILES // 2, FILES)]
    for model, n_files in [*sizes, ("logistic", FILES // 4)]:
        fit = partial(whole_process, paths[:n_files], FORMULAS[model])
        times, found = race({"dask": partial(fit, "local"), "threads": partial(fit, "")}, 2, 60)
        if found["dask"][0] != found["threads"][0]:
            raise SystemExit("Dask's coefficients differ from those of threads")
        n_rows = ROWS // FILES * n_files
        taken[model, n_files] = times["dask"]
        yield (
            f"{n_rows:,} rows, {model}",
            seconds(times["dask"]),
            f"{times['dask'] / n_rows * 1e9:.0f} ns",
            f"{seconds(times['threads'])} (Dask takes {times['dask'] / times['threads']:.2f}×)",
            f"{found['dask'][1]:.0f}",
        )


def ours(client, paths, formula):
    return [lw.fit(paths, formula, dask=client).coef]


def dask_ml(estimator, response, paths):
    """Its best case: the rows stay in the workers' memory. It gives no standard errors."""
    frame = dd.read_parquet(list(map(str, paths)), columns=[*INPUTS, response]).persist()
    X, y = (frame[part].to_dask_array(lengths=True).persist() for part in (INPUTS, response))
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        fitted = estimator.fit(X, y)
    return [[fitted.intercept_, *fitted.coef_]]


def peers(client, paths):
    n_rows = ROWS // FILES * len(paths)
    # Unpenalised, and stopped once it has the digits. ADMM, its default, is slow to reach them.
    tolerances = {"newton": 1e-3, "lbfgs": 1e-6 * n_rows}
    kinds = (LinearRegression, LogisticRegression)
    for (model, formula), kind in zip(FORMULAS.items(), kinds, strict=True):
        contenders = {"leastwise": partial(ours, client, paths, formula)}
        for solver, tol in tolerances.items():
            estimator = kind(solver=solver, tol=tol, C=1e30)
            contenders[f"dask-ml, {solver}"] = partial(
                dask_ml, estimator, formula.split()[0], paths
            )
        times, answers = race(contenders, rounds=3, patience=12)
        agree(answers, DIGITS)
        yield f"{n_rows:,} rows, {model}", seconds(times["leastwise"]), against(times)


def costs(client, paths, taken):
    runner, n_tasks = Dask(client), 400
    request = Request(dict.fromkeys([*INPUTS, "y"], "infer"))
    times, found = race(
        {
            "opening": lambda: source_of(paths, runner=runner).scan(request, runner),
            "tasks": lambda: list(runner.map(abs, list(range(n_tasks)), "")),
        },
        rounds=2,
    )
    yield "Opening a file, of many", seconds(times["opening"] / FILES)
    yield "A task that does nothing, sent and fetched", seconds(times["tasks"] / n_tasks)
    yield "Rows in a block; a task takes up to 16", f"{ROWS // len(found['opening'].parts):,}"
    # By the difference, start-up drops out.
    more = taken["least squares", FILES] - taken["least squares", FILES // 4]
    each = (more / 0.75 - times["opening"]) * WORKERS / ROWS
    yield "A row of least squares, on one worker", f"{each * 1e9:.0f} ns"


def run():
    with tempfile.TemporaryDirectory() as folder:
        paths, taken = write(Path(folder)), {}
        header = ["Parquet", f"{WORKERS} local workers", "A row", "Threads", "Largest process, MB"]
        table(header, scale(paths, taken))
        # As docs/cluster.md advises. The peer runs on the same workers.
        os.environ.update(MALLOC_TRIM_THRESHOLD_="67108864", MALLOC_MMAP_THRESHOLD_="33554432")
        with Client(
            n_workers=WORKERS,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
        ) as client:
            header = [f"On one running cluster, to {DIGITS} digits", "leastwise", "Peers"]
            table(header, peers(client, paths[: FILES // 25]))
            table(["Cost of", "Measured"], costs(client, paths, taken))
