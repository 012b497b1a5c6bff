"""Lags go by the clock. The expected values come from columns that pandas shifts on a full grid."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import signal

import leastwise as lw

pytestmark = pytest.mark.filterwarnings("ignore::leastwise.LeastwiseWarning")


@pytest.fixture(scope="module")
def panel():
    """Firms by year, with periods and values missing, and the lags under plain names."""
    rng = np.random.default_rng(0)
    rows = pd.MultiIndex.from_product([list("edcba"), range(1980, 2020)], names=["firm", "year"])
    rows = rows.to_frame(index=False).assign(
        x=rng.lognormal(size=200), y=rng.normal(size=200) + 9, kind=rng.choice(["u", "v"], 200)
    )
    absent = rng.random(200) < 0.06
    rows.loc[absent, ["x", "y", "kind"]] = np.nan
    rows.loc[[7, 77], "x"] = np.nan
    shifted = rows.groupby("firm").shift
    rows = rows.assign(
        **{f"{name}{k}": shifted(k)[name] for name in ("x", "y", "kind") for k in (1, 2, 3)}
    )
    return rows[~absent]


def fit(rows, formula, **options):
    return lw.fit(rows, formula, time="year", group="firm", se="classical", **options)


@pytest.mark.parametrize(
    ("lagged", "by_hand"),
    [
        ("y ~ lags(y, 2) + lag(x)", "y ~ y1 + y2 + x1"),
        ("y ~ lags(x, 3) - lag(x, 2) + lag(x, 0)", "y ~ x1 + x3 + x"),
        ("diff(y) ~ diff(x, 2)", "I(y - y1) ~ I(x - x2)"),
        ("y ~ lag(diff(log(x)), k=2) + log(lag(x, 1))", "y ~ I(log(x2) - log(x3)) + log(x1)"),
        ("y ~ diff(diff(x))", "y ~ I(x - 2 * x1 + x2)"),
        ("y ~ lags(x, 2) * lag(kind, 1)", "y ~ (x1 + x2) * kind1"),
        ('y ~ lag(kind == "u", 2) + offset(lag(y, 1))', 'y ~ I(kind2 == "u") + offset(y1)'),
        ("y ~ spline(lag(x, 1), 3) | firm", "y ~ spline(x1, 3) | firm"),
        ("diff(y) ~ 1 | lag(diff(y)) ~ lag(y, 2)", "I(y - y1) ~ 1 | I(y1 - y2) ~ y2"),
    ],
)
def test_lags_are_the_shifted_columns(panel, lagged, by_hand):
    ours, theirs = fit(panel, lagged), fit(panel, by_hand)
    assert_allclose(ours.coef, theirs.coef, rtol=1e-8)
    assert_allclose(ours.predict(panel)["prediction"], theirs.predict(panel)["prediction"], 1e-8)
    assert "`" not in ours.formula
    assert_allclose(fit(panel, ours.formula).coef, ours.coef)


@pytest.mark.parametrize("block_rows", [4, 23])
@pytest.mark.parametrize("order", ["firm", "year", "backward", "shuffled"])
def test_the_order_of_the_file_is_of_no_account(panel, order, block_rows, tmp_path):
    rows = {
        "firm": panel,
        "year": panel.sort_values("year"),
        "backward": panel.sort_values("year", ascending=False),
        "shuffled": panel.sample(frac=1, random_state=0),
    }[order]
    rows.to_csv(path := tmp_path / "rows.csv", index=False)
    ours = fit(path, "y ~ lag(x, 3) + lag(kind, 1)", block_rows=block_rows)
    theirs = fit(rows, "y ~ x3 + kind1")
    assert_allclose(ours.coef, theirs.coef, rtol=1e-9)
    predicted = ours.predict(path, block_rows=block_rows, keep="year")
    assert_allclose(predicted["prediction"], theirs.predict(rows)["prediction"], rtol=1e-9)


def test_a_long_table_in_order_is_not_held_whole():
    n_rows = 400_000
    rows = {"t": np.arange(float(n_rows)), "y": np.random.default_rng(0).normal(size=n_rows)}
    model = lw.fit({name: values[:99] for name, values in rows.items()}, "y ~ lags(y, 8)", time="t")
    model.score({name: values[:99] for name, values in rows.items()})
    tracemalloc.start()
    model.score(rows, block_rows=5_000, threads=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < n_rows * 8 * 8 / 4  # a quarter of the lags alone


def dates(freq, start="2023-12-01", **options):
    return pd.date_range(start, periods=40, freq=freq, **options)


CLOCKS = [
    ("1", np.arange(1901, 1941)),
    ("5", np.arange(1800, 2000, 5)),
    ("1/12", np.round(1990 + np.arange(40) / 12, 2)),
    ("2.5", np.arange(40) * 2.5),
    ("15 minutes", dates("15min")),
    ("1 hour", dates("h", "2024-03-30", tz="Europe/Paris")),
    ("1 day", dates("D")),
    ("1 day", dates("D", "2024-03-10", tz="Europe/Paris")),
    ("1 working day", dates("B")),
    ("1 working day", dates(pd.offsets.CustomBusinessDay(weekmask="Sun Mon Tue Wed Thu"))),
    ("1 week", dates("W")),
    ("4 weeks", dates("4W")),
    ("1 month", dates("MS")),
    ("1 month", dates("ME")),
    ("1 month", dates("BME")),
    ("1 month", dates("BMS")),
    ("1 month", dates("WOM-3FRI")),
    ("1 month", dates("ME").map(lambda end: end.replace(day=min(end.day, 30)))),
    ("half a month", dates("SMS")),
    ("half a month", dates("SME")),
    ("half a month", dates("SME").map(pd.offsets.BDay().rollback)),
    ("2 weeks", dates("2W")),
    ("1 quarter", dates("BQE")),
    ("1 quarter", dates("QE")),
    ("1 year", dates("YS")),
]


@pytest.mark.parametrize(("step", "times"), CLOCKS)
def test_the_step_is_found_and_said(step, times):
    y = np.random.default_rng(1).normal(size=40)
    model = lw.fit(pd.DataFrame({"t": times, "y": y}).drop(index=20), "y ~ lag(y)", time="t")
    assert f"Lags go by t, in steps of {step}." in [note.message for note in model.notes]
    rows = np.setdiff1d(np.arange(1, 40), [20, 21])
    assert_allclose(model.coef, np.polyfit(y[rows - 1], y[rows], 1)[::-1])


@pytest.mark.parametrize(("step", "times"), CLOCKS)
def test_a_forecast_goes_on_by_that_step(step, times):
    rows = pd.DataFrame({"t": times, "y": np.random.default_rng(1).normal(size=40)})[:33]
    ahead = lw.fit(rows, "y ~ lag(y)", time="t").forecast(rows, ahead=7)["t"].to_numpy()
    if isinstance(times, pd.DatetimeIndex):
        assert list(ahead.astype("M8[s]")) == list(times[33:].tz_localize(None).to_numpy("M8[s]"))
    else:
        assert_allclose(ahead, times[33:], atol=0.006)


@pytest.mark.parametrize(("freq", "season"), [("D", 7), ("B", 5), ("MS", 12), ("SMS", 24)])
@pytest.mark.parametrize("start", ["2023-02-01", "2023-08-01"])
def test_london_midnights_in_utc_are_the_days_that_they_stand_for(freq, season, start):
    local = pd.date_range(start, periods=125, freq=freq, tz="Europe/London")
    rng, steps = np.random.default_rng(0), np.arange(125)
    truth = 50 + 9 * np.sin(2 * np.pi * steps / season)
    y = truth + rng.normal(0, 0.3, 125)
    rows = pd.DataFrame({"t": local.tz_convert("UTC"), "y": y})[:120]
    assert_allclose(
        lw.fit(rows, "y ~ lag(y)", time="t").coef, np.polyfit(y[:119], y[1:120], 1)[::-1]
    )
    found = lw.select(rows, "y ~ auto(t)", folds=lw.Folds(time="t")).model.forecast(rows, ahead=5)
    assert list(found["t"].to_pandas().dt.round("D")) == list(local[120:].tz_localize(None))
    assert_allclose(found["prediction"], truth[120:], atol=1)


def periods(pattern, per_year=4):
    return [pattern.format(2000 + k // per_year, k % per_year + 1) for k in range(42)]


@pytest.mark.parametrize(
    "times",
    [periods("{}Q{}"), periods("{}-Q{}"), periods("Q{1} {0}"), periods("{}M{:02}", 12)],
    ids=lambda times: times[0],
)
@pytest.mark.parametrize("table", ["file", "categories"])
def test_periods_are_a_clock_and_a_forecast_writes_them_alike(times, table, tmp_path):
    y = np.random.default_rng(1).normal(size=40)
    rows = pl.DataFrame({"t": times[:40], "y": y}).reverse()
    rows.write_csv(tmp_path / "series.csv")
    rows = tmp_path / "series.csv" if table == "file" else rows.cast({"t": pl.Categorical})
    model = lw.fit(rows, "y ~ lag(y)", time="t")
    assert_allclose(model.coef, np.polyfit(y[:-1], y[1:], 1)[::-1])
    assert not any("category" in note.message for note in model.notes)
    for each in (model, lw.fit(rows, "y ~ 1", time="t")):
        assert each.forecast(rows, ahead=2)["t"].to_list() == times[40:]


def test_periods_serve_select_and_where():
    times, noise = periods("{}Q{}"), np.random.default_rng(1).normal(size=40)
    rows = pl.DataFrame({"t": times[:40], "x": np.cos(range(40)), "y": np.arange(40) + noise})
    folds = lw.Folds(time="t")
    found = lw.select(rows.drop("x"), "y", folds=folds).model.forecast(rows, ahead=2)
    assert found["t"].to_list() == times[40:]
    assert_allclose(found["prediction"], [40, 41], atol=2)
    assert lw.select(rows, ["y ~ x", "y ~ x + t"], folds=folds).model.formula == "y ~ x + t"
    later = lw.fit(lw.read(rows, where='t >= "2005Q1"'), "y ~ 1", time="t")
    assert_allclose(later.coef, rows["y"][20:].mean())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"t": [1, 2, 3, 3, *range(5, 31)]},
            r"row 4: t 3 is the same period as .*row 3.\n.*`group`",
        ),
        ({"t": [*range(1, 30), 12.5]}, r"row 30: t goes in steps of 1 from 1, and 12.5 lies"),
        ({"t": [202001 + k // 12 * 100 + k % 12 for k in range(30)]}, 'date_format="%Y%m"'),
        ({"t": [f"p{k}" for k in range(30)]}, "holds text"),
        ({"t": [*periods("{}Q{}")[:29], "2007Q5"]}, 'row 30: column "t" holds "2007Q5"'),
        ({"t": [5] * 30}, "a single time"),
        ({"x": [*np.linspace(1, 2, 20), -999, *np.linspace(1, 2, 9)]}, r"row 21.*\n.*na=\[-999\]"),
        ({"x": [1, 2, 0, *range(1, 28)]}, r"is infinite, because"),
    ],
)
def test_a_bad_clock_or_past_is_an_error(change, message):
    rows = {"t": range(30), "x": np.linspace(1, 2, 30) ** 2, "y": np.sin(np.arange(30))} | change
    with pytest.raises(lw.DataError, match=message):
        lw.fit(pl.DataFrame(rows, strict=False), "y ~ diff(log(x))", time="t", block_rows=3)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ lag(x, -1)", "whole number of steps back"),
        ("y ~ lag(x, 1.5)", "whole number of steps back"),
        ("y ~ diff(x, 0)", "1 or more"),
        ("y ~ lags(x)", r"Write lags\(x, 2\)"),
        ("y ~ log(lags(x, 2))", "several terms"),
        ("y ~ lags(x, 1..3)", "select"),
        ("y ~ lag(y, 0)", "both sides"),
        ("y ~ diff(kind)", "holds text"),
        ("y ~ lag(smooth(x), 1)", "not a function that can stand here"),
        ("y ~ lag(x, 20000)", "limit"),
    ],
)
def test_a_bad_lag_is_an_error(panel, formula, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        fit(panel, formula)


def test_a_lag_needs_a_clock_unless_it_is_a_column(panel):
    with pytest.raises(lw.FormulaError, match="`time`"):
        lw.fit(panel, "y ~ lag(x, 1)")
    with pytest.raises(lw.FormulaError, match="time="):
        lw.select(panel, "y ~ lags(x, 1..2)", folds=lw.Folds(group="firm"))
    model = fit(panel, "y ~ lag(x, 1)")
    assert model.predict({"lag(x, 1)": 2.0})["prediction"][0] == pytest.approx(model.coef @ [1, 2])
    with pytest.raises(lw.DataError, match="forecast"):
        model.predict({"year": [2020], "firm": ["a"]})


def test_a_saved_model_keeps_its_step(panel, tmp_path):
    (model := fit(panel, "y ~ lag(x, 1)")).save(tmp_path / "m.json")
    new = {"YEAR": [2030, 2032, 2033], "Firm": ["z"] * 3, "X": [1.0, 2.0, 3.0]}
    predicted = lw.load(tmp_path / "m.json").predict(new)["prediction"].to_list()
    assert predicted == [None, None, pytest.approx(model.coef @ [1, 2])]


def test_select_tries_lags_on_the_same_rows_and_forward_in_time(panel):
    folds = lw.Folds(time="year", group="firm")
    ours = lw.select(panel, "y ~ lags(y, 0..2)", folds=folds).candidates
    theirs = lw.select(panel, ["y ~ 1", "y ~ y1", "y ~ y1 + y2"], folds=folds).candidates
    assert ours["formula"].to_list() == ["y ~ 1", "y ~ lag(y, 1)", "y ~ lag(y, 1) + lag(y, 2)"]
    assert_allclose(ours["cv_loss"], theirs["cv_loss"])


def test_lags_serve_groups_curves_updates_and_questions(panel):
    grouped = lw.fit(panel, "y ~ lag(x, 2)", time="year", by="firm")
    assert_allclose(grouped.coef, lw.fit(panel, "y ~ x2", by="firm").coef)
    starts = {"parameters": {"a": 9, "b": 0}}
    assert_allclose(
        fit(panel, "y ~ a * lag(x, 1)^b", **starts).coef, fit(panel, "y ~ a * x1^b", **starts).coef
    )
    whole = fit(panel, "diff(y) ~ lags(x, 2)")
    early = fit(panel[panel.year < 2000], "diff(y) ~ lags(x, 2)")
    assert_allclose(early.update(panel[panel.year >= 1998]).coef, whole.coef)
    plain = fit(panel, "I(y - y1) ~ x1 + x2")
    (ours,) = whole.test("lag(x, 1) + lag(x, 2) = 0").to_dict()["tests"]
    assert ours["p_value"] == pytest.approx(
        plain.test("x1 + x2 = 0").to_dict()["tests"][0]["p_value"]
    )
    leverages = [model.predict(panel, residuals=True)["leverage"] for model in (whole, plain)]
    assert_allclose(*leverages)


def test_a_lagged_response_keeps_sensible_errors_when_neighbours_err_alike():
    """An autoregression of the residuals would take the lag's coefficient for its own."""
    rng, ratios = np.random.default_rng(0), []
    for _ in range(6):
        y = signal.lfilter([1], np.convolve([1, -0.9], [1, -0.2]), rng.normal(size=300))
        rows = {"t": np.arange(300), "y": y}
        ours, usual = (lw.fit(rows, "y ~ lag(y)", time="t", se=se) for se in ("auto", "classical"))
        if ours.to_dict()["se"] == "series":
            ratios.append(ours.std_errors[1] / usual.std_errors[1])
    assert len(ratios) > 2
    assert 0.8 < min(ratios) < max(ratios) < 2.5


def test_a_short_panel_gets_no_errors_for_its_biased_lag():
    unit, t = np.indices((400, 8)).reshape(2, -1)
    rng = np.random.default_rng(0)
    y = signal.lfilter([1], [1, -0.5], rng.normal(size=(400, 8))) + rng.normal(size=(400, 1))
    rows, clock = {"unit": unit, "t": t, "y": y.ravel()}, {"time": "t", "group": "unit"}
    within = lw.fit(rows, "y ~ lag(y) | unit", **clock)
    assert within.coef[0] < 0.35
    assert np.isnan(within.std_errors[0])
    (note,) = (note for note in within.notes if note.code == "short-panel")
    advised = lw.fit(rows, note.message.partition("instrument: ")[2].partition(". ")[0], **clock)
    assert abs(advised.coef[1] - 0.5) < 2 * advised.std_errors[1] < 0.5


@pytest.mark.parametrize(
    ("of_year", "of_period", "n_periods"), [(10, 1, 4), (1, 0.1, 4), (1, 0.01, 12), (100, 1, 52)]
)
def test_a_year_and_its_period_in_one_number_are_no_clock(of_year, of_period, n_periods):
    years, periods = np.divmod(np.arange(60), n_periods)
    times = (2001 + years) * of_year + (periods + 1) * of_period
    rows = {"t": times, "y": np.random.default_rng(0).normal(size=60)}
    with pytest.raises(lw.DataError, match="a year and its period in one number"):
        lw.fit(rows, "y ~ lag(y)", time="t")
