"""Prediction intervals hold new rows where the family's own would not, or are withheld."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import leastwise as lw

pytestmark = pytest.mark.filterwarnings("ignore::leastwise.LeastwiseWarning")

DRAWS = {
    "fanning": (lambda rng, x: rng.normal(3 * x, 0.2 + 2 * x), {}),
    "counts": (lambda rng, x: rng.poisson(rng.gamma(2, np.exp(1 + 2 * x))), {"family": "poisson"}),
    "shares": (
        lambda rng, x: rng.binomial(40, rng.beta(2 * np.exp(x), 3)) / 40,
        {"family": "binomial", "weights": "n"},
    ),
    "amounts": (lambda rng, x: rng.gamma(1 / (0.05 + x), 0.05 + x), {"family": "gamma"}),
}


def table(draw, n, seed):
    rng = np.random.default_rng(seed)
    x = rng.random(n)
    return pd.DataFrame({"x": x, "y": draw(rng, x), "n": 40})


def held(model, rows):
    found = model.predict(rows, interval="prediction", as_pandas=True)
    return rows["y"].between(found["lower"] - 1e-12, found["upper"] + 1e-12)


@pytest.mark.parametrize("name", DRAWS)
def test_intervals_hold_where_the_errors_are_largest(name, tmp_path):
    draw, options = DRAWS[name]
    rows, new = table(draw, 3_000, 0), table(draw, 10_000, 1)
    lw.fit(rows, "y ~ x", **options).save(tmp_path / "m.json")
    found, top = held(lw.load(tmp_path / "m.json"), new), new["x"] > 0.8
    assert 0.935 < found.mean() < 0.985
    assert found[top].mean() > 0.925
    assert held(lw.fit(rows, "y ~ x", se="classical", **options), new)[top].mean() < 0.9


def test_arrays_groups_and_searches_follow_the_spread_too():
    rows, new = (table(DRAWS["fanning"][0], 12_000, seed) for seed in (0, 1))
    rows, top = rows.assign(g=rows.index % 30), new[new["x"] > 0.8].assign(g=0, x1=lambda r: r["x"])
    models = [
        lw.fit_arrays(rows[["x"]].to_numpy(), rows["y"].to_numpy()),
        lw.fit(rows, "y ~ x", by="g"),
        lw.select(rows, "y ~ x").model,
    ]
    for model in models:
        assert 0.9 < held(model, top).mean() < 0.99


def test_skewed_errors_get_a_lopsided_interval():
    rows, new = (table(lambda rng, x: x + rng.exponential(size=len(x)), 4_000, s) for s in (0, 1))
    found = lw.fit(rows, "y ~ x").predict(new, interval="prediction", as_pandas=True)
    misses = [(new["y"] < found["lower"]).mean(), (new["y"] > found["upper"]).mean()]
    assert_allclose(misses, 0.025, atol=0.012)


def test_a_sound_fit_keeps_the_classical_interval():
    rows = table(lambda rng, x: rng.normal(x), 300, 0)
    found = lw.fit(rows, "y ~ x").predict(rows, interval="prediction")
    assert_allclose(found[:, 1:3], smf.ols("y ~ x", rows).fit().get_prediction().conf_int(obs=True))


def test_the_mean_on_the_original_scale_follows_a_very_uneven_spread():
    rows = table(lambda rng, x: np.exp(rng.normal(0, 0.2 + (x > 0.5))), 20_000, 0)
    model = lw.fit(rows.assign(high=rows["x"] > 0.5), "log(y) ~ high")
    found = model.predict({"high": [False, True]}, original_scale=True)["prediction"]
    assert_allclose(found, np.exp(np.square([0.2, 1.2]) / 2), rtol=0.05)


def test_a_row_without_a_weight_has_no_interval():
    rows = table(lambda rng, x: rng.normal(x), 100, 0).assign(n=np.arange(100) % 3 + 9)
    model = lw.fit(rows, "y ~ x", weights="n")
    with pytest.raises(lw.DataError, match="depends on its weight"):
        model.predict({"x": 0.5}, interval="prediction")
    found = model.predict({"x": [0.5, 0.5], "n": [10, None]}, interval="prediction")
    assert found["upper"].is_null().to_list() == [False, True]


def wandering(n=300):
    rng, days = np.random.default_rng(0), pd.date_range("2020-01-01", periods=n)
    return pd.DataFrame({"day": days, "x": rng.normal(size=n), "y": rng.normal(size=n).cumsum()})


@pytest.mark.parametrize(("formula", "options"), [("y ~ day", {}), ("y ~ x", {"time": "day"})])
def test_a_series_has_no_interval_past_its_last_day(formula, options):
    rng = np.random.default_rng(1)
    rows = wandering().assign(y=np.convolve(rng.normal(size=302), np.ones(3), "valid"))
    model = lw.fit(rows[:250], formula, **options)
    with pytest.warns(lw.LeastwiseWarning, match="No prediction interval for 50 rows.*select"):
        found = model.predict(rows, interval="prediction")
    assert found["upper"].is_null().to_list() == [False] * 250 + [True] * 50
    assert found["prediction"].null_count() == 0


def test_after_folds_in_time_the_prediction_interval_is_the_validated_one():
    rows = wandering()
    model = lw.select(rows[:250], "y ~ x", folds=lw.Folds(time="day")).model
    found, validated = (model.predict(rows, interval=kind) for kind in ("prediction", "validated"))
    assert found.equals(validated)
    widths = found["upper"] - found["lower"]
    assert widths[299] > widths[251] > widths[100]
    with pytest.raises(lw.DataError, match="depends on its time"):
        model.predict({"x": 0.0}, interval="prediction")
