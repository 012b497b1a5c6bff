"""Absorbed effects, many clusters and many groups. The data is simulated."""

import warnings

import numpy as np
import polars as pl
import polars_ds as pds
import pyfixest
from measure import against, agree, process, race, seconds, table

import leastwise as lw

N_ROWS, INPUTS = 5_000_000, [f"x{j}" for j in range(1, 6)]
FORMULA = f"y ~ {' + '.join(INPUTS)}"
MEMORY = """
import sys, numpy as np, leastwise as lw
rng, n = np.random.default_rng(0), 200_000
rows = {"y": rng.normal(size=n), "x": rng.normal(size=n), "g": rng.integers(0, 300, n)}
lw.fit(rows | {"c": np.arange(n) % 100_000}, "y ~ x + factor(g)", cluster=sys.argv[1] or None)
"""


def simulate(n_rows=N_ROWS):
    """Rows in a random order, whose inputs go with the firm's effect."""
    rng = np.random.default_rng(0)
    firm, year = rng.integers(0, 100_000, n_rows), rng.integers(1990, 2020, n_rows)
    effect = rng.normal(size=100_000)[firm] + np.sin(year)
    inputs = {name: rng.normal(size=n_rows) + effect / 2 for name in INPUTS}
    y = sum(inputs.values()) + effect + rng.normal(size=n_rows)
    return pl.DataFrame(inputs | {"y": y, "firm": firm, "year": year, "group": firm % 10_000})


def absorbed(rows):
    formula, frame = f"{FORMULA} | firm + year", rows.to_pandas()

    def ours():
        model = lw.fit(frame, formula, cluster="firm")
        return model.coef, model.std_errors

    def theirs():
        fit = pyfixest.feols(formula, frame, vcov={"CRV1": "firm"}, lean=True, copy_data=False)
        return fit.coef(), fit.se()

    # Its first fit compiles some code, so it must not be the only one.
    times, answers = race({"leastwise": ours, "pyfixest": theirs}, rounds=3, patience=40)
    agree(answers, 6)
    return "100,000 firms and 30 years absorbed, clustered", times


def clustered(rows, formula, title):
    contenders = {
        "leastwise": lambda: lw.fit(rows, formula, cluster="firm"),
        "our fit without clusters": lambda: lw.fit(rows, formula),
    }
    return title, race(contenders)[0]


def grouped(rows):
    def theirs():
        fits = rows.group_by("group").agg(pds.lin_reg(*INPUTS, target="y", add_bias=True))
        return np.roll(np.array(fits.sort("group")[:, 1].to_list()), 1, axis=1)

    contenders = {
        "leastwise": lambda: lw.fit(rows, FORMULA, by="group").coef,
        "ours with --se classical": lambda: lw.fit(rows, FORMULA, by="group", se="classical").coef,
        "polars-ds": theirs,
    }
    times, answers = race(contenders)
    agree(answers, 8)
    return "10,000 groups", times


def run():
    warnings.simplefilter("ignore")
    rows = simulate()
    found = [
        absorbed(rows),
        clustered(rows, FORMULA, "100,000 clusters"),
        clustered(rows, f"{FORMULA} + factor(year)", "The same, with 30 indicators"),
        grouped(rows),
    ]
    lines = [(title, seconds(times["leastwise"]), against(times)) for title, times in found]
    peaks = [process("-c", MEMORY, cluster)[1] for cluster in ("c", "")]
    title = "200,000 rows, 300 levels, 100,000 clusters: memory"
    lines.append((title, f"{peaks[0]:.0f} MB", f"without clusters {peaks[1]:.0f} MB"))
    table(["5,000,000 × 5", "leastwise", "Peers"], lines)
