"""Mistyped values and new levels, in simulated series whose future is known."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import leastwise as lw
from leastwise.design.series import spikes

pytestmark = pytest.mark.filterwarnings("ignore::leastwise.LeastwiseWarning")
BY_TIME, AHEAD = lw.Folds(time="t"), 5
KINDS = ["level", "trend", "season", "walk"]


def simulated(kind, n_rows, seed):
    """Quarters with noise of one deviation, and the expected values of those that follow."""
    rng, steps = np.random.default_rng(seed), np.arange(n_rows + AHEAD)
    noise = rng.normal(size=n_rows + AHEAD) * (steps < n_rows)
    mean = (
        60
        + {
            "level": 0 * noise,
            "trend": 0.7 * steps,
            "season": 0.3 * steps + np.array([6, -2, 3, -7])[steps % 4],
            "walk": noise.cumsum(),
        }[kind]
    )
    times = pd.date_range("1940-01-01", periods=n_rows, freq="QS")
    y = mean + noise * (kind != "walk")
    return pd.DataFrame({"t": times, "y": y[:n_rows]}), mean[n_rows:]


def noted(result):
    return " ".join(note.message for note in result.notes if note.code == "spikes")


def case(seed, sizes):
    rng = np.random.default_rng(seed)
    n_rows, size = int(rng.choice([15, 20, 30, 60, 300])), sizes[seed % len(sizes)]
    return *simulated(KINDS[seed % 4], n_rows, seed), size * rng.choice([1, 1, -1]), rng


@pytest.mark.parametrize("seed", range(28))
def test_a_spike_anywhere_but_last_leaves_the_forecast_right(seed):
    rows, future, size, rng = case(seed, [5, 100, 1e3, 1e6, 1e12])
    rows.loc[len(rows) - rng.choice([2, 2, 3, 5, len(rows) // 2, len(rows)]), "y"] += size
    chosen = lw.select(rows, "y", folds=BY_TIME)
    assert_allclose(chosen.model.forecast(rows, ahead=AHEAD)["prediction"], future, atol=7)
    assert abs(size) < 100 or "for missing" in noted(chosen)


@pytest.mark.parametrize("seed", range(8))
def test_a_jump_to_the_last_value_is_withheld_until_the_next_tells_what_it_is(seed):
    rows, future, size, _ = case(seed, [180, 1e6, 1e12])
    rows.loc[len(rows) - 2, "y"] += size
    chosen = lw.select(rows[:-1], "y", folds=BY_TIME)
    assert "a mistake or a new level" in noted(chosen)
    with pytest.raises(lw.DataError, match=f"ends with a jump, at t {rows.t.iloc[-2].date()}"):
        chosen.model.forecast(rows[:-1], ahead=AHEAD)
    assert_allclose(chosen.model.forecast(rows, ahead=AHEAD)["prediction"], future, atol=7)


@pytest.mark.parametrize("seed", range(16))
def test_a_new_level_is_no_spike_and_no_trend(seed):
    rows, future, size, rng = case(seed, [200, 1e3, 1e6])
    rows.loc[len(rows) - rng.choice([2, 3, 6, len(rows) // 2]) :, "y"] += size
    chosen = lw.select(rows, "y", folds=BY_TIME)
    found = chosen.model.forecast(rows, ahead=AHEAD).to_pandas()
    assert not noted(chosen)
    assert_allclose(found["prediction"], future + size, atol=40)  # it may lose the season
    assert ((found["lower"] < future + size) & (future + size < found["upper"])).all()


@pytest.mark.parametrize(
    "y",
    [
        100 + 500.0 * (np.arange(36) % 4 == 3) + np.sin(np.arange(36.0) ** 2),
        3.0 ** np.arange(20) * (1 + np.sin(np.arange(20.0) ** 2) / 50),
        np.array([0, 0, 0, 9, 0, 0, 0, 0, 0, 0, 30, 0, 0, 0, 0, 0, 0, 0, 0, 14.0]),
    ],
    ids=["a yearly peak", "explosive growth", "rare orders"],
)
def test_what_a_series_often_does_is_no_spike(y):
    rows = pd.DataFrame({"t": pd.date_range("2000-01-01", periods=len(y), freq="QS"), "y": y})
    assert not noted(lw.select(rows, "y", folds=BY_TIME))


def test_a_panel_loses_only_the_unit_that_ends_with_a_jump():
    units = [simulated("season", 30, seed) for seed in range(50)]
    rows = pd.concat([own.assign(shop=f"s{k}") for k, (own, _) in enumerate(units)])
    rows = rows.reset_index(drop=True)
    rows.loc[[30 + 28, 3 * 30 + 29], "y"] = 1e9  # in units that the search does not try
    chosen = lw.select(rows, "y", folds=lw.Folds(time="t", group="shop"))
    found = chosen.model.forecast(rows, ahead=AHEAD).to_pandas()
    assert "1947-01-01 in shop s1 (1e+09)" in noted(chosen)
    assert set(found.flag[found.shop == "s3"]) == {"missing"}
    assert found.prediction.isna().equals(found.shop == "s3")
    assert_allclose(found.prediction.dropna(), np.tile(units[0][1], 49), atol=5)


def test_a_spike_before_the_periods_that_are_searched_is_not_fitted():
    n_rows = spikes.MOST_PERIODS + 500
    y = 60 + np.random.default_rng(0).normal(size=n_rows)
    rows = {"t": np.arange(n_rows), "y": np.where(np.arange(n_rows) == 100, 1e9, y)}
    found = lw.select(rows, "y", folds=BY_TIME, block_rows=800).model.forecast(rows, ahead=AHEAD)
    assert_allclose(found["prediction"], 60, atol=1)
    assert 3.5 < found["upper"][0] - found["lower"][0] < 6


def test_useful_inputs_are_kept_beside_a_spike():
    x, noise = np.random.default_rng(0).normal(size=(2, 200))
    y = 60 + 10 * x + noise + 1e6 * (np.arange(200) == 150)
    model = lw.select({"t": np.arange(200), "x": x, "y": y}, "y", folds=BY_TIME).model
    assert_allclose(model.predict({"t": [199, 199], "x": [0, 1]})["prediction"], [60, 70], atol=2)
    assert "t 150" in noted(model)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("kind", "days"),
    [
        ("level", [6, 16, 29, 70, 106, 201, 250, 333, 390]),
        ("trend", [40, 48, 56]),  # whole seasons apart, and before the periods that are tested
        ("level", [100, 101, 102, 150, 151]),
        ("season", [380, 399]),
    ],
)
def test_jumps_that_an_input_explains_are_its_effect(kind, days, seed):
    rows, future = simulated(kind, 400, seed)
    rows = rows.reindex(range(400 + AHEAD))
    rows["t"] = pd.date_range("1940-01-01", periods=len(rows), freq="QS")
    is_on = rows.index.isin([*days, 401])
    rows["offer"] = np.where(is_on, "sale", "none") if seed % 2 else 1 * is_on
    rows["y"] += 100 * is_on + 1e6 * (rows.index == 300) * (seed > 1)
    chosen = lw.select(rows[:400], "y", folds=BY_TIME)
    found = chosen.model.forecast(rows, ahead=AHEAD)["prediction"]
    assert_allclose(found, future + 100 * is_on[400:], atol=3)
    assert ("at t 2015-01-01 (1.0" in noted(chosen)) if seed > 1 else not noted(chosen)


def test_an_input_that_marks_the_season_does_not_displace_the_past():
    rows, _ = simulated("walk", 200, 0)
    rows["peak"] = 1 * (rows.index % 4 == 3)
    rows["y"] += 100 * rows["peak"]
    assert "lag" in lw.select(rows, "y", folds=BY_TIME).best.formula


@pytest.mark.parametrize("unit", ["D", "us"])
@pytest.mark.parametrize(
    "peaks",
    [["2022-12-24", "2023-12-24", "2024-12-24"], ["2022-12-23", "2023-12-22", "2024-12-20"]],
)
def test_a_day_with_a_spike_in_the_last_two_years_is_not_forecast_as_an_ordinary_one(peaks, unit):
    days, peaks = np.arange("2022-06-01", "2024-12-15", dtype="M8[D]"), np.array(peaks, "M8[D]")
    y = 100 + 4 * np.random.default_rng(0).normal(size=len(days)) + 200 * np.isin(days, peaks)
    rows = {"day": days.astype(f"M8[{unit}]"), "y": y}
    found = lw.select(rows, "y", folds=lw.Folds(time="day")).model.forecast(rows, ahead=14)
    is_peak = found["day"].to_numpy().astype("M8[D]") == peaks[-1]
    assert found["prediction"].is_null().to_list() == is_peak.tolist()
    assert found["prediction"].drop_nulls().to_numpy() == pytest.approx(100, abs=3)
    marked = rows | {"eve": np.isin(days, peaks)}
    model = lw.select(marked, "y", folds=lw.Folds(time="day")).model
    eve = {"day": peaks[-1:].astype(f"M8[{unit}]"), "eve": [True]}
    assert model.predict(eve)["prediction"][0] == pytest.approx(300, abs=15)


def test_select_says_where_the_clock_belongs():
    with pytest.raises(TypeError, match=r"folds=lw.Folds\(time='t'\)"):
        lw.select({"t": [1, 2], "y": [1, 2]}, "y", time="t")
