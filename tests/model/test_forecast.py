"""Forecasts against recursions that are written out here, and against statsmodels' AutoReg."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import signal, special, stats
from statsmodels.tsa.ar_model import AutoReg

import leastwise as lw

pytestmark = pytest.mark.filterwarnings("ignore::leastwise.LeastwiseWarning")


def series(n_rows=120, seed=0, poles=(0.9, -0.3)):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n_rows)
    y = 20 + signal.lfilter([1], [1, *np.negative(poles)], x + rng.normal(size=n_rows))
    return pd.DataFrame({"t": np.arange(1, n_rows + 1), "x": x, "y": y})


def fit(rows, formula, **options):
    return lw.fit(rows, formula, time="t", **{"se": "classical"} | options)


def test_an_autoregression_is_that_of_statsmodels():
    rows = series(20_000)
    found = fit(rows, "y ~ lags(y, 2)").forecast(rows, ahead=12, level=0.9, block_rows=3_000)
    theirs = AutoReg(rows.y.to_numpy(), 2).fit().get_prediction(20_000, 20_011)
    assert found.columns == ["t", "prediction", "lower", "upper", "flag"]
    assert_allclose(found["prediction"], theirs.predicted_mean, rtol=1e-10)
    # Theirs leave out the errors of the coefficients, which so many rows make small.
    assert_allclose(found["upper"] - found["lower"], np.diff(theirs.conf_int(0.1))[:, 0], rtol=1e-3)


def test_a_random_walk_has_the_closed_form_with_the_error_of_its_drift():
    rows = series(30, poles=(1,))
    changes, steps = np.diff(np.log(rows.y)), np.arange(1, 9)
    found = fit(rows, "diff(log(y)) ~ 1").forecast(rows, ahead=8)
    middle = np.log(rows.y.iloc[-1]) + steps * changes.mean()
    reach = stats.t.ppf(0.975, 28) * changes.std(ddof=1) * np.sqrt(steps * (1 + steps / 29))
    expected = np.exp([middle, middle - reach, middle + reach])
    assert_allclose(found["prediction", "lower", "upper"].to_numpy().T, expected)


@pytest.mark.parametrize(
    ("left", "back"),
    [
        ("y", lambda v, y, x: v),
        ("sqrt(y)", lambda v, y, x: v**2),
        ("diff(y, 2)", lambda v, y, x: v + y[-2]),
        ("diff(diff(y))", lambda v, y, x: v + 2 * y[-1] - y[-2]),
        ("I(100 * diff(log(y)))", lambda v, y, x: y[-1] * np.exp(v / 100)),
        ("I(y / (x + 20))", lambda v, y, x: v * (x + 20)),
        ("I(1 / y)", lambda v, y, x: 1 / v),
    ],
)
def test_the_forecast_is_of_the_column_itself(left, back):
    rows = series()
    given = rows.assign(y=rows.y.where(rows.t <= 115)).sample(frac=1, random_state=0)
    model = fit(given, f"{left} ~ log(lag(y, 1)) + diff(x)")
    y, x = list(rows.y[:115]), rows.x.to_numpy()
    for now in range(115, 120):
        y.append(back(model.coef @ [1, np.log(y[-1]), x[now] - x[now - 1]], y, x[now]))
    found = model.forecast(given, ahead=5)
    assert_allclose(found["prediction"], y[115:])
    assert (found["lower"] < found["prediction"]).all()
    assert (found["prediction"] < found["upper"]).all()


def test_without_lags_it_is_the_prediction():
    rows = series(poles=(0,))
    model, later = fit(rows[:100], "y ~ t + x"), rows[100:]
    found = model.forecast(rows.assign(y=rows.y[:100]), ahead=20)
    expected = model.predict(later, interval="prediction")
    assert_allclose(found["prediction", "lower", "upper"], expected["prediction", "lower", "upper"])


@pytest.mark.parametrize("quantile", [0.9, [0.1, 0.9]])
def test_quantiles_go_as_far_as_their_lags_are_known(quantile):
    rows = series()
    given = rows.assign(y=rows.y[:116])
    model = fit(given, "log(y) ~ x + lag(y, 4)", quantile=quantile, se="auto")
    found = model.forecast(given, ahead=4)
    inputs = np.column_stack([np.ones(4), rows.x[116:], rows.y[112:116]])
    assert found["t"].to_list() == [117, 118, 119, 120]
    assert_allclose(found.drop("t", "flag").to_numpy().squeeze(), np.exp(inputs @ model.coef))
    with pytest.raises(lw.DataError, match='needs "y" at t 114'):
        model.forecast(given.drop(index=113), ahead=4)
    with pytest.raises(lw.OptionError, match="no interval"):
        model.forecast(given, ahead=4, level=0.8)
    with pytest.raises(lw.LeastwiseError):
        model.plot("forecast")


@pytest.mark.parametrize("classes", [("dry", "wet"), (False, True), (0, 1)])
@pytest.mark.parametrize("units", ["group", "by"])
def test_classes_get_their_chances(classes, units):
    rows = pd.concat([series(80, seed).assign(town=seed) for seed in (1, 2)], ignore_index=True)
    rows["rain"] = np.array(classes, object)[(rows.y > 20).astype(int)]
    given = rows.assign(rain=rows.rain.where(rows.t <= 78, None)).to_dict("list")
    model = fit(given, "rain ~ x + lag(rain, 2)", family="binomial", **{units: "town"})
    found, wet = model.forecast(given, ahead=2, block_rows=50), (rows.y > 20).shift(2)
    inputs = np.column_stack([np.ones(160), rows.x, wet])[rows.t > 78].astype(float)
    chances = special.expit((inputs * np.broadcast_to(model.coef, (2, 3)).repeat(2, axis=0)).sum(1))
    assert found["t"].to_list() == [79, 80, 79, 80]
    assert_allclose(found[f"p_{model.classes[1]}"], chances)
    assert found["prediction"].to_list() == [model.classes[int(p >= 0.5)] for p in chances]


def test_a_gap_in_the_latest_periods_is_bridged():
    rows = series()
    model, y = fit(rows, "y ~ lags(y, 2)"), rows.y.to_numpy()
    bridged = model.coef @ [1, y[-3], y[-4]]
    found, whole = model.forecast(rows.drop(index=118), ahead=1), model.forecast(rows, ahead=1)
    assert found["prediction"][0] == pytest.approx(model.coef @ [1, y[-1], bridged])
    assert (found["upper"] - found["lower"])[0] > (whole["upper"] - whole["lower"])[0]


def test_each_unit_goes_on_from_its_own_end():
    units = {"b": series(60, 1), "a": series(50, 2)}
    rows = pd.concat([own.assign(shop=name) for name, own in units.items()])
    pooled, apart = (fit(rows, "y ~ lag(y)", **{key: "shop"}) for key in ("group", "by"))
    for model, coef in ((pooled, [pooled.coef] * 2), (apart, apart.coef[::-1])):
        found = model.forecast(rows, ahead=2, block_rows=7)
        assert found["shop", "t"].rows() == [("b", 61), ("b", 62), ("a", 51), ("a", 52)]
        expected = [
            own @ [1, unit.y.iloc[-1]] for own, unit in zip(coef, units.values(), strict=True)
        ]
        assert_allclose(found["prediction"][::2], expected)


@pytest.mark.parametrize("truth", ["right", "too few lags", "counts"])
def test_intervals_cover_many_steps_ahead(truth):
    """One model of 150 series, so that each gives an independent error."""
    rng, y = np.random.default_rng(3), np.full((150, 70), 8.0)
    for now in range(2, 70):
        noise, last = rng.normal(size=150), y[:, now - 1]
        y[:, now] = {
            "right": 1 + 0.9 * last + noise,
            "too few lags": 1.6 * last - 0.62 * y[:, now - 2] + noise,
            "counts": rng.poisson(1.6 * (1 + np.abs(last)) ** 0.75),
        }[truth]
    unit, t = np.indices((150, 60)).reshape(2, -1)
    rows = {"unit": unit, "t": t, "y": y[:, :60].ravel()}
    options = {"family": "poisson"} if truth == "counts" else {}
    formula = "y ~ lag(log1p(y), 1)" if options else "y ~ lag(y, 1)"
    found = fit(rows, formula, group="unit", se="auto", **options).forecast(rows, ahead=10)
    lower, upper = (found[end].to_numpy().reshape(150, 10) for end in ("lower", "upper"))
    assert 0.91 < ((lower <= y[:, 60:]) & (y[:, 60:] <= upper)).mean() < 0.99
    assert (upper - lower)[:, -1].mean() > 1.25 * (upper - lower)[:, 0].mean()


def test_what_is_lacking_is_named():
    rows = series()
    model = fit(rows, "y ~ lags(y, 3) + lag(x, 2)")
    assert model.forecast(rows, ahead=2).height == 2
    with pytest.raises(lw.DataError, match=r'needs "x" at t 121.*\n.*forecast 2 periods ahead'):
        model.forecast(rows, ahead=3)
    with pytest.raises(lw.DataError, match='needs "x"'):
        model.forecast(rows[["t", "y"]], ahead=1)
    with pytest.raises(lw.DataError, match='needs "y" at t 118'):
        model.forecast(rows[-2:], ahead=1)
    with pytest.raises(lw.DataError, match="Give the series so far"):
        model.forecast(rows.assign(y=np.nan), ahead=1)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x", {"time": None}, "`time`"),
        ("y + x ~ lag(y)", {}, "has several"),
        ("y ~ lag(y)", {"quantile": 0.9}, r"quantiles reads lag\(y, 1\).*\nForecast 1 period"),
        ("diff(y) ~ t", {"quantile": 0.9}, r"quantiles reads lag\(y, 1\)"),
        ("I(y > 20) ~ lag(y)", {"family": "binomial"}, r"classes reads lag\(y, 1\)"),
        ("I(1 / y) ~ t", {"quantile": 0.9}, "falls as y rises"),
        ("y ~ diff(y)", {}, "the very period"),
        ("abs(y) ~ lag(y)", {}, "next value of its column"),
    ],
)
def test_a_model_that_cannot_run_forward_is_refused(formula, options, message):
    model = lw.fit(series(), formula, **{"time": "t"} | options)
    with pytest.raises(lw.LeastwiseError, match=message):
        model.forecast(series(), ahead=2)


def test_a_model_without_errors_gives_no_intervals_and_says_so():
    model = fit(series(), "y ~ lags(y, 4)", lasso=5.0, se="auto")
    with pytest.warns(lw.LeastwiseWarning, match="no intervals"):
        found = model.forecast(series(), ahead=3)
    assert (found["prediction"].null_count(), found["lower"].null_count()) == (0, 3)


def test_the_command_and_the_report(command, tmp_path):
    (rows := series()).to_csv(tmp_path / "rows.csv", index=False)
    (model := fit(rows, "y ~ lags(y, 2)")).save(tmp_path / "m.json")
    printed = command("forecast", "m.json", "rows.csv", "--ahead", 3, "--json").stdout
    assert json.loads(printed) == {"predictions": model.forecast(rows, ahead=3).to_dicts()}
    line = model.plot("forecast").axes[0].lines[1]
    assert_allclose(line.get_ydata()[1:], model.forecast(rows, ahead=12)["prediction"])


def test_a_unit_with_too_little_past_does_not_stop_the_others():
    old = series().assign(g="old")
    rows = pd.concat([series()[-1:].assign(g="new"), old])
    model = fit(rows, "y ~ lags(y, 2)", group="g")
    with pytest.warns(lw.LeastwiseWarning) as caught:
        found = model.forecast(rows, ahead=2)
    assert any('"y" at t 119 in g new' in str(each.message) for each in caught)
    assert found["flag"].to_list() == ["missing", "missing", "", ""]
    assert found["prediction"].null_count() == 2
    bounds = "prediction", "lower", "upper"
    assert_allclose(found[2:][bounds].to_numpy(), model.forecast(old, ahead=2)[bounds].to_numpy())
