"""From a CSV file to coefficients, each as a whole process. The data is simulated."""

import json
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from measure import against, agree, process, race, seconds, table

POLARS_DS = """
import sys, polars as pl, polars_ds as pds
frame = pl.read_csv(sys.argv[1])
report = frame.select(pds.lin_reg_report(*frame.columns[:-1], target="y", add_bias=True).alias("r"))
*slopes, intercept = report.unnest("r")["beta"]
print([intercept, *slopes])
"""
PARSING = "import sys, polars as pl; pl.read_csv(sys.argv[1]); print('null')"
STATSMODELS = """
import sys, pandas as pd, statsmodels.formula.api as smf
frame = pd.read_csv(sys.argv[1])
fit = smf.ols("y ~ " + " + ".join(frame.columns[:-1]), frame).fit()
fit.summary()
print(fit.params.tolist())
"""


def write(path, n_rows, n_columns, classes=False):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, n_columns))
    y = 1 + X @ rng.normal(0, 0.3, n_columns) + rng.logistic(size=n_rows)
    pl.DataFrame(X).with_columns(y=y > 0 if classes else y).write_csv(path, float_precision=6)
    return path


def ours(path):
    output, peak = process("-m", "leastwise", "fit", path, "y ~ .", "--json")
    return [row["estimate"] for row in json.loads(output)["coefficients"]], peak


def theirs(script, path):
    output, peak = process("-c", script, path)
    return json.loads(output), peak


def compare(path, peers):
    contenders = {name: partial(theirs, script, path) for name, script in peers.items()}
    times, results = race({"leastwise": partial(ours, path)} | contenders, patience=20)
    agree({name: coef and [coef] for name, (coef, _) in results.items()}, 8)
    peaks = ", ".join(f"{name} {peak:.0f}" for name, (_, peak) in results.items())
    return seconds(times["leastwise"]), against(times), peaks


def rows(folder):
    path = write(folder / "table.csv", 2_520_000, 20)
    peers = {"Polars + polars-ds": POLARS_DS, "Polars, parsing alone": PARSING}
    yield f"{path.stat().st_size / 1e6:.0f} MB", *compare(path, peers)
    yield "a tenth of it", *compare(write(path, 252_000, 20), {})
    path = write(path, 2_600_000, 20, classes=True)
    yield f"{path.stat().st_size / 1e6:.0f} MB, logistic", *compare(path, {})
    yield "100 rows", *compare(write(path, 100, 3), {"pandas + statsmodels": STATSMODELS})


def run():
    with tempfile.TemporaryDirectory() as folder:
        table(["CSV", "leastwise", "Peers", "Peak memory, MB"], rows(Path(folder)))
