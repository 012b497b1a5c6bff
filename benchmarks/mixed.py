"""Mixed models against R's lme4, and their memory. All tables but InstEval are simulated."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from measure import against, agree, process, race, seconds, table

import leastwise as lw

SLOPES = "y ~ x + (x | g)"
CROSSED = "y ~ service + (1 | s) + (1 | d) + (1 | dept)"
# It prints the seconds of the fit alone, then the estimates and their errors.
LME4 = """
given <- commandArgs(TRUE)
rows <- read.csv(given[1])
f <- as.formula(given[2])
invisible(loadNamespace("lme4"))
taken <- system.time(
  fit <- if (given[3] == "gaussian") lme4::lmer(f, rows) else lme4::glmer(f, rows, given[3])
)
cat(taken[["elapsed"]], coef(summary(fit))[, 1:2])
"""
MEMORY = "import sys, leastwise as lw; lw.fit(sys.argv[1], sys.argv[2])"


def simulate(n_rows, n_groups):
    """Rows in a random order, whose groups have related intercepts and slopes."""
    rng = np.random.default_rng(0)
    g, x = rng.integers(n_groups, size=n_rows), rng.normal(size=n_rows)
    own = rng.normal(size=(n_groups, 2)) @ [[1, 0.2], [0, 0.5]]
    eta = 1 + own[g, 0] + (0.5 + own[g, 1]) * x
    yes = (eta + rng.logistic(size=n_rows) > 0).astype(int)
    return pl.DataFrame({"g": g, "x": x, "y": eta + rng.normal(size=n_rows), "yes": yes})


def in_r(script, *arguments):
    command = ["Rscript", "-e", script.strip(), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def timed(title, path, formula, family="gaussian"):
    """R runs once. Both have the rows in memory, and only leastwise also checks the residuals."""
    rows = pl.read_csv(path)
    times, models = race({"leastwise": lambda: lw.fit(rows, formula, family=family)}, rounds=3)
    times["lme4"], *theirs = map(float, in_r(LME4, path, formula, family).split())
    ours = lw.fit(rows, formula, family=family, se="classical")
    agree({"leastwise": models["leastwise"].coef[:2], "lme4": theirs[:2]}, 3)
    agree({"leastwise": ours.std_errors[:2], "lme4": theirs[2:]}, 2)
    return title, seconds(times["leastwise"]), against(times)


def measured(path):
    simulate(500_000, 20_000).write_csv(path)
    yield timed("A slope for each of 20,000 groups, 500,000 rows", path, SLOPES)
    in_r("write.csv(lme4::InstEval, commandArgs(TRUE), row.names = FALSE)", path)
    yield timed("InstEval: 73,421 ratings, three crossed effects", path, CROSSED)
    simulate(50_000, 2_000).write_csv(path)
    yield timed("Two classes, 2,000 groups, 50,000 rows", path, "yes ~ x + (1 | g)", "binomial")
    peaks = []
    for n_rows in (8_000_000, 2_000_000):
        simulate(n_rows, 20_000).write_csv(path)
        peaks.append(process("-c", MEMORY, path, SLOPES)[1])
    title = "Memory: 20,000 groups in a file of 8,000,000 rows"
    yield title, f"{peaks[0]:.0f} MB", f"a quarter of the rows {peaks[1]:.0f} MB"


def run():
    with tempfile.TemporaryDirectory() as folder:
        table(["Mixed model", "leastwise", "Peers"], measured(Path(folder) / "rows.csv"))
