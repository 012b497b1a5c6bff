"""Validated intervals, judged by how many new rows they cover."""

import numpy as np
import polars as pl
import pytest

import leastwise as lw


def covered(model, table, **options):
    rows = model.predict(table, interval="validated", **options)
    return ((rows["lower"] <= table["y"]) & (table["y"] <= rows["upper"])).to_numpy()


def fanning(n, seed):
    """The spread grows with z, on which the mean hardly depends, and the errors are skewed."""
    rng = np.random.default_rng(seed)
    x, z = rng.uniform(size=(2, n))
    errors = (0.1 + z**2) * (rng.gamma(3, size=n) - 3)
    return pl.DataFrame({"x": x, "z": z, "y": 10 * x + z + errors})


@pytest.mark.parametrize("level", [0.8, 0.95])
def test_they_cover_as_stated_where_errors_are_small_and_where_they_are_large(level):
    new = fanning(20_000, 1)
    inside = covered(lw.select(fanning(2_000, 0), "y ~ x + z").model, new, level=level)
    for rows in (new["z"] < 0.2, new["z"] > 0.8):
        assert inside[rows.to_numpy()].mean() == pytest.approx(level, abs=(1 - level) * 0.4)


def test_they_are_the_automatic_models_prediction_intervals():
    model, new = lw.select(fanning(300, 0), "y").model, fanning(5, 1)
    assert model.predict(new, interval="prediction").equals(
        model.predict(new, interval="validated")
    )


def test_a_row_of_more_weight_gets_a_narrower_one():
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=1_000), rng.choice([1.0, 16.0], 1_000)
    table = {"x": x, "w": w, "y": x + rng.normal(size=1_000) / w**0.5}
    model = lw.select(table, "y ~ x", weights="w").model
    rows = model.predict({"x": [0, 0], "w": [1, 16]}, interval="validated")
    assert list(rows["upper"] - rows["lower"]) == pytest.approx([3.92, 0.98], rel=0.15)


def test_they_are_saved(tmp_path):
    found, new = lw.select(fanning(200, 0), "y ~ poly(x, 1..2) + z"), fanning(5, 1)
    found.save(tmp_path / "model.json")
    loaded = lw.load(tmp_path / "model.json").predict(new, interval="validated")
    assert loaded.equals(found.model.predict(new, interval="validated"))


def test_they_need_a_search_and_a_number():
    table = fanning(100, 0)
    with pytest.raises(lw.OptionError, match="select"):
        lw.fit(table, "y ~ x").predict(table, interval="validated")
    classes = lw.select(table.with_columns(y=pl.col("y") > 5), "y ~ z").model
    with pytest.raises(lw.OptionError, match="a class"):
        classes.predict(table, interval="validated")


def test_forecasts_widen_with_the_distance_and_cover_a_random_walk():
    inside = []
    for seed in range(20):
        steps = np.random.default_rng(seed).normal(0.1, 1, 224)
        table = pl.DataFrame({"t": np.arange(224), "y": steps.cumsum()})
        model = lw.select(table[:200], "y ~ t", folds=lw.Folds(time="t")).model
        rows = model.predict(table[200:], interval="validated")
        assert ((rows["upper"] - rows["lower"]).diff()[1:] > 0).all()
        inside.append(covered(model, table[200:]).mean())
    assert np.mean(inside) >= 0.9
