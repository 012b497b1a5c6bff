"""Least squares in memory, with standard errors. The data is simulated."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import numpy as np
import polars as pl
import polars_ds as pds
from measure import against, agree, race, seconds, table
from sklearn.linear_model import LinearRegression
from threadpoolctl import threadpool_limits

import leastwise as lw
from leastwise.checks.run import checked


def simulate(n_rows, n_columns):
    rng = np.random.default_rng(0)
    X = rng.normal(3, 2, (n_rows, n_columns))
    return X, 1 + X @ rng.normal(size=n_columns) + rng.normal(size=n_rows)


def bare_product(X, rows, product=np.dot):
    """XᵀX and nothing else, on all cores, `rows` at a time."""

    def share(part):
        runs = (part[i : i + rows] for i in range(0, len(part), rows))
        return sum(product(run.T, run) for run in runs)

    with threadpool_limits(1), ThreadPoolExecutor() as pool:
        sum(pool.map(share, np.array_split(X, os.cpu_count())))


def ours(model):
    return model.coef, model.std_errors


def with_polars_ds(frame):
    report = pds.lin_reg_report(*frame.columns[:-1], target="y", add_bias=True)
    found = frame.select(report.alias("report")).unnest("report")
    return np.roll(found["beta"], 1), np.roll(found["std_err"], 1)


def with_scikit_learn(X, y):
    model = LinearRegression().fit(X, y)
    return [[model.intercept_, *model.coef_]]


def large(n_rows, n_columns):
    X, y = simulate(n_rows, n_columns)
    frame = pl.DataFrame(X).with_columns(y=y)
    by_columns, single, far = np.asfortranarray(X), X.astype(np.float32), X + 100
    moved = y + 100 * lw.fit_arrays(X, y).coef[1:].sum()
    times, answers = race(
        {
            "leastwise": lambda: ours(lw.fit_arrays(X, y)),
            "column-major": lambda: ours(lw.fit_arrays(by_columns, y)),
            "float32": lambda: ours(lw.fit_arrays(single, y)),
            "Polars frame": lambda: ours(lw.fit(frame, "y ~ .")),
            "far from 0": lambda: ours(lw.fit_arrays(far, moved)),
            # With few columns `@` keeps Python's lock, and so uses one core.
            "with @": lambda: bare_product(X, 4_096, np.matmul),
            "whole": lambda: bare_product(X, n_rows),
            "in cache": lambda: bare_product(X, 4_096),
            "polars-ds": lambda: with_polars_ds(frame),
            "scikit-learn": lambda: with_scikit_learn(X, y),
        },
        rounds=9,
    )
    # Moving the columns changes the intercept's error.
    answers["far from 0"] = answers["far from 0"][:1]
    agree(answers, 6)
    locked = times.pop("with @")
    floor = min(times.pop("whole"), times.pop("in cache"))
    layouts = {
        name: times.pop(name) for name in ("column-major", "float32", "Polars frame", "far from 0")
    }
    ratios = ", ".join(f"{name} {taken / floor:.2f}" for name, taken in layouts.items())
    floors = f"{times['leastwise'] / floor:.2f} of {seconds(floor)}; {ratios}"
    floors += f"; {times['leastwise'] / locked:.2f} of the same with `@`"
    return f"{n_rows:,} × {n_columns}", seconds(times["leastwise"]), floors, against(times)


def small():
    X, y = simulate(100, 5)
    times, answers = race(
        {
            "leastwise": lambda: [ours(lw.fit_arrays(X, y)) for _ in range(200)][-1],
            "scikit-learn": lambda: [with_scikit_learn(X, y) for _ in range(200)][-1],
        }
    )
    agree(answers, 10)
    times = {name: taken / 200 for name, taken in times.items()}
    return "100 × 5", seconds(times["leastwise"]), "", against(times)


def predictions():
    X, y = simulate(2_000_000, 20)
    model, peer = lw.fit_arrays(X, y), LinearRegression().fit(X, y)
    times, answers = race(
        {
            "leastwise": lambda: [model.predict(X)["prediction"]],
            "scikit-learn": lambda: [peer.predict(X)],
        },
        rounds=9,
    )
    agree(answers, 10)
    return "predict, 2,000,000 × 20", seconds(times["leastwise"]), "", against(times)


def one_row():
    X, y = simulate(1_000, 20)
    model, peer, row = lw.fit_arrays(X, y), LinearRegression().fit(X, y), X[:1]
    named = dict(zip(model.terms[1:], row[0].tolist(), strict=True))
    times, answers = race(
        {
            "leastwise": lambda: [model.predict(row) for _ in range(1_000)][-1]["prediction"],
            "from a dict": lambda: [model.predict(named) for _ in range(1_000)][-1]["prediction"],
            "scikit-learn": lambda: [peer.predict(row) for _ in range(1_000)][-1],
        }
    )
    agree({name: [answer] for name, answer in answers.items()}, 10)
    times = {name: taken / 1_000 for name, taken in times.items()}
    ours = f"{seconds(times['leastwise'])}; from a dict {seconds(times.pop('from a dict'))}"
    return "predict, one row of 20", ours, "", against(times)


def checks():
    """The residual checks of `fit`, timed within the same fits."""
    X, y = simulate(5_000_000, 20)
    frame, taken = pl.DataFrame(X).with_columns(y=y), []

    def timed(*given):
        started = time.perf_counter()
        fitted = checked(*given)
        taken.append(time.perf_counter() - started)
        return fitted

    with patch("leastwise.fitting.fit.checked", timed):
        whole = race({"fit": lambda: lw.fit(frame, "y ~ .")}, rounds=7)[0]["fit"]
    share = f"{min(taken) / whole:.1%} of the fit"
    return "The residual checks, 5,000,000 × 20", seconds(min(taken)), "", share


def run():
    cases = [lambda: large(2_000_000, 20), lambda: large(500_000, 100), small, predictions]
    cases += [one_row, checks]
    table(["Arrays", "leastwise", "Times a bare XᵀX", "Peers"], (case() for case in cases))
