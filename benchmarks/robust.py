"""Quantile regression beside R's quantreg, and the coverage of intervals. The data is simulated."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
from measure import against, agree, race, seconds, table
from scipy import stats

import leastwise as lw

# The best of five times, without reading the data; then the coefficients.
PFN = """
suppressMessages(library(quantreg))
given <- commandArgs(TRUE)
n <- as.integer(given[2])
cells <- matrix(readBin(given[1], "double", file.size(given[1]) / 8), n)
y <- cells[, 1]
cells[, 1] <- 1
best <- Inf
for (round in 1:5) {
  best <- min(best, system.time(fit <- rq.fit(cells, y, 0.9, method = "pfn"))[["elapsed"]])
}
cat(sprintf("%.17g", c(best, fit$coefficients)))
"""
REPEATS, ROWS = 1_000, 500


def speed(n_rows, n_columns):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, n_columns))
    y = X @ rng.normal(size=n_columns) + rng.standard_t(5, n_rows)
    times, answers = race({"leastwise": lambda: lw.fit_arrays(X, y, quantile=0.9).coef.ravel()})
    with tempfile.TemporaryDirectory() as folder:
        script, cells = Path(folder, "pfn.R"), Path(folder, "cells")
        script.write_text(PFN)
        np.vstack([y, X.T]).tofile(cells)
        printed = subprocess.check_output(["Rscript", script, cells, str(n_rows)], text=True)
    times["quantreg pfn"], *answers["quantreg pfn"] = map(float, printed.split())
    agree(answers, 6)
    return f"{n_rows:,} × {n_columns}", seconds(times["leastwise"]), against(times)


def coverage(name, noise, growth, **options):
    """The errors are `noise` times 1 + growth·x."""
    rng, hits = np.random.default_rng(0), []
    shift = noise.ppf(options.get("quantile", 0.5))
    truth = [shift, 1 + growth * shift, 0]
    for _ in range(REPEATS):
        x, group = rng.uniform(0, 2, ROWS), rng.random(ROWS) < 0.3
        y = x + (1 + growth * x) * noise.rvs(ROWS, random_state=rng)
        table = lw.fit_arrays(np.column_stack([x, group]), y, threads=1, **options).coefficients
        hits.append((table["lower"].to_numpy() < truth) & (truth < table["upper"].to_numpy()))
    return name, *(f"{share:.1%}" for share in np.mean(hits, axis=0))


def run():
    table(["Quantile 0.9, with errors", "leastwise", "Peers"], [speed(1_000_000, 20)])
    errors = {"normal": (stats.norm(), 0), "t(3)": (stats.t(3), 0), "unequal": (stats.norm(), 1)}
    fits = {"Median": {"quantile": 0.5}, "Quantile 0.9": {"quantile": 0.9}, "MM": {"robust": True}}
    rows = (
        coverage(f"{fit}, {kind} errors", *noise, **options)
        for fit, options in fits.items()
        for kind, noise in errors.items()
    )
    table([f"95% intervals, {REPEATS:,} fits of {ROWS} rows", "Intercept", "Slope", "Level"], rows)
