"""The search of a series, on simulated ones whose future is known."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import leastwise as lw
from leastwise.selection.series import search

pytestmark = pytest.mark.filterwarnings("ignore::leastwise.LeastwiseWarning")
BY_TIME = lw.Folds(time="t")


def growing(times, season, seed=0):
    """Growth, a season that grows with it, and 2% of noise."""
    rng, steps = np.random.default_rng(seed), np.arange(len(times))
    logs = 1.5 * steps / len(times) + rng.normal(0, 0.25, season)[steps % season]
    return pd.DataFrame({"t": times, "y": 100 * np.exp(logs + rng.normal(0, 0.02, len(times)))})


def dates(freq, n_periods):
    return pd.date_range("2001-02-01", periods=n_periods, freq=freq)


@pytest.mark.parametrize(
    ("times", "season"),
    [
        (dates("MS", 120), 12),
        (dates("QS-FEB", 56), 4),
        (dates("D", 150), 7),
        (dates("B", 100), 5),
        (dates("h", 240), 24),
        (np.round(1990 + np.arange(3, 123) / 12, 6), 12),
        (np.arange(100), 6),
    ],
    ids=["months", "quarters", "days", "working days", "hours", "decimal years", "counter"],
)
def test_it_finds_the_trend_and_the_season(times, season, monkeypatch):
    rows, contests, report = growing(times, season), [], search._report
    monkeypatch.setattr(search, "_report", lambda *a: contests.append(a[0]) or report(*a))
    past, future = rows[: -2 * season], rows.y[-2 * season :].to_numpy()
    chosen = lw.select(past, "y", folds=BY_TIME)
    found = chosen.model.forecast(past, ahead=2 * season)
    assert chosen.to_dict()["selection"]["series"]["season"] == season
    assert np.abs(found["prediction"].to_numpy() / future - 1).mean() < 0.06
    assert (
        (found["lower"].to_numpy() < future) & (future < found["upper"].to_numpy())
    ).mean() > 0.8
    assert set(found["flag"]) == {""}
    # The search's own arithmetic is that of a fit to the rows before an origin, run forward. Its
    # trend is in periods and not in days, so they differ a little where months do.
    (contest,) = contests
    for entry in contest.entries[5::37]:
        before = rows[: contest.origins[3]]
        model = lw.fit(before, entry.recipe.formula("y", entry.scale, "t"), time="t")
        ahead = model.forecast(before, ahead=2 * season)["prediction"]
        assert_allclose(ahead, entry.forecasts[0, 3], rtol=2e-3)


def test_the_winner_is_saved_and_speaks_of_the_column_itself(tmp_path):
    rows = growing(dates("MS", 96), 12).rename(columns={"y": "sales (€)"}).drop(index=[40, 94])
    chosen = lw.select(rows, "sales (€)", folds=BY_TIME)
    chosen.save(tmp_path / "m.json")
    model = lw.load(tmp_path / "m.json")
    assert model.formula.startswith("log(")
    assert model.forecast(rows, ahead=30).equals(chosen.model.forecast(rows, ahead=30))
    assert model.forecast(rows, ahead=30)["flag"].to_list() == [""] * 24 + ["extrapolation"] * 6
    ratios = model.predict(rows)["prediction"].to_numpy() / rows["sales (€)"].to_numpy()
    assert np.nanmax(np.abs(ratios - 1)) < 0.1
    assert 1 < model.score(rows)["rmse"] < 15
    assert "repeating the last season" in " ".join(str(chosen).split())
    chosen.report(tmp_path / "r.html")
    assert "Forecasting sales (€)" in (tmp_path / "r.html").read_text("utf-8")


def test_a_random_walk_gets_intervals_that_grow_as_its_errors_do():
    y = np.random.default_rng(2).normal(size=400).cumsum()
    rows = {"t": np.arange(400), "y": y}
    found = lw.select(rows, "y", folds=BY_TIME).model.forecast(rows, ahead=10)
    assert_allclose(found["upper"] - found["lower"], 3.92 * np.sqrt(np.arange(1, 11)), rtol=0.25)
    assert np.abs(found["prediction"].to_numpy() - y[-1]).max() < 1.5


def test_the_units_of_a_panel_share_one_model():
    one = growing(dates("QS", 40), 4)
    noise = np.random.default_rng(1).normal(1, 0.02, (6, 40))
    rows = pd.concat([one.assign(shop=f"s{k}", y=one.y * 3**k * noise[k]) for k in range(6)])
    past, future = rows[rows.t < one.t[36]], rows[rows.t >= one.t[36]]
    model = lw.select(past, "y", folds=lw.Folds(time="t", group="shop")).model
    assert_allclose(model.forecast(past, ahead=4)["prediction"], future.y, rtol=0.15)


def test_other_columns_are_kept_only_if_they_do_better():
    rows = growing(dates("QS", 80), 4).assign(x=np.random.default_rng(5).normal(size=80))
    useless = lw.select(rows, "y", folds=BY_TIME)
    assert [note.columns for note in useless.notes if note.code == "left-out"] == [("x",)]
    rows["y"] = 30 * rows.x + rows.y / 100
    useful = lw.select(rows, "y", folds=BY_TIME)
    assert "x" in useful.model.formula
    assert any('"y ~ auto(t)"' in note.message for note in useful.notes)
    assert "series" in lw.select(rows, "y ~ auto(t)", folds=BY_TIME).to_dict()["selection"]


def test_what_is_no_series_gets_the_automatic_model():
    rows = growing(np.arange(60) // 2, 4)
    (note,) = (n for n in lw.select(rows, "y", folds=BY_TIME).notes if n.code == "no-series")
    assert "the same period" in note.message
    with pytest.raises(lw.DataError, match="the same period"):
        lw.select(rows, "y ~ auto(t)", folds=BY_TIME)
    in_folds = lw.select(growing(np.arange(60), 4), "y", folds=lw.Folds(5, time="t"))
    assert "series" not in in_folds.to_dict()["selection"]


@pytest.mark.parametrize(
    "y", [np.arange(12.0) * 2, np.tile([0.0, 3, 1, 7], 9), 2.0 ** np.arange(25)]
)
def test_a_short_exact_series_goes_on_exactly(y):
    rows = {"t": np.arange(len(y)), "y": y}
    found = lw.select(rows, "y", folds=BY_TIME).model.forecast(rows, ahead=1)
    expected = {12: 24, 36: 0, 25: 2.0**25}[len(y)]
    assert found["prediction"][0] == pytest.approx(expected, rel=1e-6, abs=1e-6)


def test_rare_events_are_forecast_at_their_mean_and_never_below_zero():
    rows = {"t": np.arange(400), "y": np.random.default_rng(0).poisson(0.4, 400)}
    found = lw.select(rows, "y", folds=BY_TIME).model.forecast(rows, ahead=10)
    assert found["prediction"].mean() == pytest.approx(0.4, abs=0.15)
    assert found["lower"].min() == 0


def test_the_automatic_model_of_a_panel_keeps_its_clock_and_its_units():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"t": np.tile(np.arange(42), 2), "g": np.repeat(["a", "b"], 42)})
    rows["x"] = rng.normal(size=84)
    truth = 5 * rows.x + 20 * (rows.g == "b")
    rows["y"] = (truth + rng.normal(0, 0.3, 84)).where(rows.t < 40)
    model = lw.select(rows, "y", folds=lw.Folds(time="t", group="g")).model
    found = model.forecast(rows, ahead=2)
    assert found["g", "t"].rows() == [("a", 40), ("a", 41), ("b", 40), ("b", 41)]
    assert_allclose(found["prediction"], truth[rows.t >= 40], atol=1)
