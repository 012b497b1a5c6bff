"""Pins the newest format version: its schema, and models of simulated data with their answers.

Run it only while that version is unreleased: cd tests && python -m surface.make_models
"""

import json
import warnings
from datetime import date
from pathlib import Path

import msgspec
import numpy as np
import polars as pl

import leastwise as lw
from leastwise.model.file import VERSION
from leastwise.model.file.schema import Envelope, SavedGroups

from .simulated import table

FOLDER = Path(__file__).parent / "models" / f"v{VERSION}"


def schema():
    """By struct: its fields with their types, and the defaults that a file may leave out."""
    kinds = [Envelope, SavedGroups]
    _, structs = msgspec.json.schema_components(
        kinds, schema_hook=lambda kind: {"type": "array"}, ref_template="{name}"
    )
    for struct in structs.values():
        del struct["title"]
        struct.pop("description", None)
    return json.loads(json.dumps(structs))


def simulated(n, seed=0):
    """`table`, with counts, amounts, shares and a second group."""
    rows, rng = table(n, seed), np.random.RandomState(seed + 100)
    mean = np.exp(0.2 * rows["x"] - 0.4 * rows["z"]).to_numpy()
    trials = rng.randint(5, 30, n)
    return rows.with_columns(
        count=rng.poisson(mean * rows["w"].to_numpy()),
        visits=rng.poisson(mean * rng.gamma(2, 0.5, n)),
        cost=mean * rng.gamma(4, 0.25, n),
        claim=rng.gamma(rng.poisson(mean / 3) * 2.0, 1.5),
        trials=trials,
        share=rng.binomial(trials, mean / (3 + mean)) / trials,
        year=rng.randint(2011, 2019, n),
        level=pl.col("y") + pl.col("site").str.slice(1).cast(int).sin(),
    )


def new_rows():
    """With a later day, a number beyond the range, a missing one and a new level."""
    rows = simulated(6, seed=1).with_columns(pl.col(pl.Float64).round(3))
    rows[3, "x"], rows[4, "x"], rows[5, "site"] = 12.0, None, "new"
    rows[2, "day"] = date(2021, 2, 1)
    return rows


def fitted():
    """The name of each model, the kind of interval to keep, and the model."""
    rows = simulated(300)
    fits = {
        "poisson": ("count ~ x + z + offset(log(w))", {"family": "poisson"}),
        "negative-binomial": ("visits ~ x + z", {"family": "negative-binomial"}),
        "gamma": ("cost ~ x + z", {"family": "gamma"}),
        "inverse": ("cost ~ z", {"family": "gamma", "link": "inverse"}),
        "log-link": ("cost ~ x + z", {"link": "log"}),
        "tweedie": ("claim ~ x + z", {"family": "tweedie", "power": 1.4}),
        "shares": ("share ~ x + z", {"family": "binomial", "weights": "trials"}),
        "probit": ("sick ~ x + z", {"link": "probit"}),
        "cloglog": ("sick ~ x + z", {"link": "cloglog"}),
        "threshold": ("sick ~ x + z", {"threshold": 0.1}),
        "lasso": ("y ~ x + z + w + kind", {"lasso": 30.0, "ridge": 1.0}),
        "robust": ("y ~ x + z", {"robust": True}),
        "quantile": ("y ~ x + z", {"quantile": [0.25, 0.9]}),
        "smoothed-quantile": ("y ~ smooth(x) + z", {"quantile": [0.25, 0.9], "increasing": "x"}),
        "absorbed": ("level ~ x + z | site + year", {"cluster": "site"}),
        "two-way": ("y ~ x + z + u + w", {"cluster": ["kind", "year"]}),
        "hac": ("y ~ x + z", {"se": "hac", "lags": 4}),
        "shrunk": ("level ~ x + z + shrunk(site)", {}),
        "shrunk-cells": ("level ~ x + z + shrunk(kind:year)", {}),
        "mixed-slopes": ("level ~ x + z + (x | site)", {}),
        "mixed-counts": ("count ~ x + (z || site)", {"family": "poisson"}),
        "smooth": ("y ~ smooth(x) + z", {}),
        "smooth-surface": ("y2 ~ smooth(x, z, k=4)", {}),
        "smooth-by": ("y ~ kind + smooth(x, by=kind, k=5)", {}),
        "smooth-classes": ("grade ~ smooth(x, k=5) + z", {}),
        "ordinal": ('factor(grade, levels=["low", "mid", "top"]) ~ x + z', {"family": "ordinal"}),
        "weak-instrument": ("y ~ z | x ~ w", {}),
        "instruments": ("y ~ z | x ~ I(x > 7.9)", {}),
        "ridge": ("y ~ x + z", {"ridge": 5.0}),
        "signs": ("y ~ x + z", {"decreasing": "."}),
        "frequencies": ("y ~ x + z", {"weights": "trials", "weight_kind": "frequency"}),
        "overdispersed": ("visits ~ x + z", {"family": "poisson"}),
        "lone-row": ("y ~ x + I(z > 2.6)", {"se": "hc2"}),
        "curve": ("y ~ a + b * z * x^c", {"parameters": {"a": 1, "b": 1, "c": 0.5}}),
        "by": ("y ~ x + z", {"by": "kind"}),
        "notation": ('y ~ I(x >= 5) + weekday(day) + factor(kind, levels=["c", "a", "b"])', {}),
        "packed": ("y ~ I(x > 5) + site + factor(year)", {}),
    }
    for name, (formula, options) in fits.items():
        interval = None if name in ("lasso", "weak-instrument", "absorbed") else "confidence"
        yield name, interval, lw.fit(rows, formula, **options)
    yield "where", "prediction", lw.fit(lw.read(rows, where="x > 3"), "y ~ x + z")
    typed = rows.select(
        "y",
        day=pl.col("day").dt.strftime("%d.%m.%Y"),
        u=pl.format("{} kg", pl.col("u").round(2).cast(str).str.replace(".", ",", literal=True)),
    )
    yield "typed", "confidence", lw.fit(lw.read(typed, decimal=","), "y ~ day + u", se="hac")
    yield from read_with_care(rows)
    yield from with_departures(rows)
    yield (
        "updated",
        "prediction",
        lw.fit(rows[:200], "y ~ x + z", se="classical").update(rows[200:]),
    )
    many = simulated(1_000).with_columns(site=pl.format("s{}", pl.int_range(1_000) % 310))
    many = many.with_columns(level=pl.col("y") + pl.col("site").str.slice(1).cast(int).sin())
    yield "slopes-many", "prediction", lw.fit(many, "level ~ x + (z | site)")
    yield "shrunk-many", "prediction", lw.fit(many, "level ~ x + shrunk(site)")
    gaps = rows.with_columns(x=pl.when(pl.col("w") > 0.6).then("x"))
    yield "filled", "prediction", lw.fit(gaps, "y ~ x + site", missing="fill")
    yield "lasso-path", "validated", lw.select(rows, "y ~ x + z + w", lasso=[1, 10, 100]).model
    yield "automatic", "validated", lw.select(gaps["x", "z", "kind", "y"], "y").model
    yield "automatic-log", "validated", lw.select(rows["x", "z", "cost"], "cost").model
    coarse = rows.select((pl.col("x", "z", "u").rank("ordinal") - 1) // 100, "y")
    bumps = coarse.with_columns(y=pl.col("y") / 20 + (pl.sum_horizontal("x", "z", "u") * 2).sin())
    yield "automatic-detail", "validated", lw.select(bumps, "y").model
    yield "beyond", "validated", lw.select(rows, "level ~ day + x + shrunk(site)").model
    forecast = lw.select(rows, "y ~ month(day) + x", folds=lw.Folds(time="day"))
    yield "forecast", "validated", forecast.model
    working = rows.filter(pl.col("day").dt.weekday() != 2)  # no new row is of a Tuesday
    yield "working-days", "prediction", lw.fit(working, "y ~ lag(x, 1)", time="day")
    yield "lags", "prediction", lw.fit(rows, "y ~ lag(x, 1) + diff(z)", time="day")
    wandering = rows.select("day", pl.col("y").cum_sum())
    yield "series", "prediction", lw.select(wandering, "y", folds=lw.Folds(time="day")).model


def read_with_care(rows):
    """Models that remember how their table was read."""
    first = pl.int_range(pl.len()) < 4
    typed = rows.select(
        "y",
        kind=pl.when(first).then(pl.col("kind").str.to_uppercase()).otherwise("kind"),
        day=pl.col("day").dt.strftime("%Y-%m-%dT20:30-07:00"),
        u=pl.when(first).then(pl.lit("0.1k")).otherwise(pl.col("u").round(2).cast(str)),
        x=pl.col("x").cast(pl.Float32),
    )
    spelled = lw.read(typed, spellings="merge")
    yield "spelled", "confidence", lw.fit(spelled, "y ~ kind + weekday(day) + u + I(x > 5)")
    summed = rows["site", "x", "cost"]
    summed = pl.concat([summed, summed.sum().with_columns(site=pl.lit("Total"))])
    yield "totals", "prediction", lw.fit(summed, "cost ~ x")
    coded = rows.select(
        "y",
        x=pl.when(first).then(-999.0).otherwise("x"),
        z=pl.when(first).then(pl.lit("broken")).otherwise(pl.col("z").cast(str)),
    )
    yield "coded", "validated", lw.select(coded, "y").model


def with_departures(rows):
    """Models whose rows contradict classical errors."""
    uneven = rows.with_columns(cost=(pl.col("z") * pl.col("x") / 6).exp())
    yield "smeared", "prediction", lw.fit(uneven, "log(cost) ~ x")
    shocks = np.random.RandomState(2).normal(size=(30, 10)).cumsum(axis=1) + np.cos(np.arange(10))
    unit, period = np.indices(shocks.shape).reshape(2, -1)
    panel = rows.with_columns(y=rows["x"] + shocks.ravel(), unit=unit, year=2011 + period)
    yield "panel", "confidence", lw.fit(panel, "y ~ x", time="year", group="unit")


def write(name, text):
    (FOLDER / name).write_text(text + "\n", "utf-8")


if __name__ == "__main__":
    warnings.simplefilter("ignore", lw.LeastwiseWarning)
    FOLDER.mkdir(exist_ok=True)
    lines = [f'"{name}": {json.dumps(struct)}' for name, struct in sorted(schema().items())]
    write("schema.json", "{\n" + ",\n".join(lines) + "\n}")
    new_rows().write_csv(FOLDER / "rows.csv")
    for name, interval, model in fitted():
        model.save(FOLDER / f"{name}.model.json")
        predictions = model.predict(FOLDER / "rows.csv", interval=interval)
        said = {
            "document": model.to_dict(),
            "interval": interval,
            "predictions": predictions.to_dict(as_series=False),
        }
        write(f"{name}.json", json.dumps(said))
