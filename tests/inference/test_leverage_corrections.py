"""HC2, CR2 and Driscoll and Kraay's errors, against R 4.2's clubSandwich and sandwich."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import leastwise as lw
from leastwise.inference.covariance import clustered, correction


@pytest.fixture(scope="module")
def firms():
    """An unbalanced panel."""
    rng = np.random.default_rng(24)
    firm = np.repeat(np.arange(14), rng.integers(3, 12, 14))
    n, year = len(firm), np.concatenate([rng.permutation(12)[:k] for k in np.bincount(firm)])
    x = rng.normal(size=n) + rng.normal(size=14)[firm]
    z, w = rng.exponential(size=n), rng.uniform(0.5, 3, n)
    y = x + z * rng.normal(size=n) + rng.normal(size=14)[firm]
    columns = {"firm": firm, "year": year, "state": firm // 2, "x": x, "z": z, "w": w, "y": y}
    return pd.DataFrame(
        columns | {"treated": 1.0 * (firm < 3), "n": rng.poisson(np.exp(1 + y / 4))}
    )


def slopes(model):
    """The errors of x and z, and then their degrees of freedom."""
    table = model.coefficients.to_pandas().set_index("term").loc[["x", "z"]]
    return [*table.std_error, *table.df]


HC2, BY_FIRM = {"se": "hc2"}, {"cluster": "firm"}
# Absorbed effects were given to R as factors, and weighted clusters as rows times √w.
CLUB_SANDWICH = [
    ("y ~ x + z + treated", HC2, [0.1342306034, 0.2139656651, 25.21661515, 19.65123831]),
    ("y ~ x + z | firm + year", HC2, [0.161328698, 0.2186422943, 32.91780704, 24.18179037]),
    ("y ~ x + z", HC2 | {"weights": "w"}, [0.1439076355, 0.2366861391, 20.69504379, 22.18667163]),
    ("n ~ x + z", HC2 | {"family": "poisson"}, [0.06538005, 0.07341488, 42.10218254, 16.84150685]),
    ("y ~ x + z + treated", BY_FIRM, [0.1652532584, 0.1632320825, 5.247617211, 8.597638165]),
    ("y ~ x + z", BY_FIRM | {"weights": "w"}, [0.173523137, 0.2126351778, 5.079114596, 8.81029434]),
    ("y ~ x + z | firm", BY_FIRM, [0.1970297606, 0.1693763773, 8.868902655, 8.374071494]),
    ("y ~ x + z + factor(firm)", BY_FIRM, [0.1970297606, 0.1693763773, 8.868902655, 8.374071494]),
    ("y ~ x + z | year", BY_FIRM, [0.1682434533, 0.2379490416, 4.635641628, 9.380443761]),
    ("y ~ x + z | firm + year", BY_FIRM, [0.1701244804, 0.2283419512, 8.587738055, 9.224684773]),
    ("y ~ x + z | firm + year", {"cluster": "state"}, [0.20807215, 0.2098118, 5.4169994, 5.134842]),
]


@pytest.mark.parametrize(("formula", "options", "expected"), CLUB_SANDWICH)
def test_errors_and_degrees_of_freedom(firms, formula, options, expected, monkeypatch):
    assert_allclose(slopes(lw.fit(firms, formula, **options)), expected, rtol=1e-6)
    monkeypatch.setattr(clustered, "_PASS_CELLS", 30)
    assert_allclose(slopes(lw.fit(firms, formula, block_rows=7, **options)), expected, rtol=1e-6)


@pytest.mark.parametrize(("formula", "options", "expected"), CLUB_SANDWICH)
def test_large_problems_take_a_lower_bound(firms, formula, options, expected, monkeypatch):
    monkeypatch.setattr(correction, "_EXACT_CELLS", 1)
    ratios = np.divide(slopes(lw.fit(firms, formula, **options)), expected)
    assert_allclose(ratios[:2], 1, rtol=1e-6)
    assert ((ratios[2:] > 0.5) & (ratios[2:] < 1)).all()


@pytest.mark.parametrize("options", [HC2, BY_FIRM])
def test_very_many_crossing_levels_count_by_their_number(firms, options, monkeypatch):
    exact = lw.fit(firms, "y ~ x + z | firm + year", **options).std_errors
    monkeypatch.setattr(correction, "_MOST_LEVELS", 0)
    assert_allclose(
        lw.fit(firms, "y ~ x + z | firm + year", **options).std_errors, exact, rtol=0.06
    )


def test_among_very_many_clusters_only_the_heavy_are_corrected(monkeypatch):
    rng, g = np.random.default_rng(1), np.arange(1_800) // 2
    rows = {"g": g, "x": 1.0 * (g < 3), "z": rng.normal(size=1_800), "y": rng.normal(size=1_800)}
    exact = slopes(lw.fit(rows, "y ~ x + z", cluster="g"))
    monkeypatch.setattr(clustered, "_ALL_CLUSTERS", 0)
    found = slopes(lw.fit(rows, "y ~ x + z", cluster="g"))
    assert_allclose(found[:3], exact[:3], rtol=0.005)
    assert 2 < found[2] < 2.1
    assert found[3] > 200


@pytest.mark.parametrize(
    ("options", "joint", "contrast"),
    [
        (HC2, (25.1628, 31.457), (19.20225453, 26.047)),
        (BY_FIRM, (12.0555, 4.654), (29.671291, 10.02)),
    ],
)
def test_combinations_are_near_hotellings_test(firms, options, joint, contrast):
    """clubSandwich's HTZ, which needs the rows."""
    model = lw.fit(firms, "y ~ x + z + treated", **options)
    (figures,), (test,) = model.statistics, model.test("x = z").to_dict()["tests"]
    assert_allclose([figures["f_statistic"], figures["f_df_residual"]], joint, rtol=0.05)
    assert_allclose(test["statistic"], contrast[0], rtol=1e-7)
    assert 0.6 < test["df_residual"] / contrast[1] < 1


@pytest.mark.parametrize("options", [HC2, BY_FIRM, BY_FIRM | {"family": "poisson"}])
def test_every_question_uses_the_same_errors(firms, options, tmp_path):
    response = "n" if "family" in options else "y"
    lw.fit(firms, f"{response} ~ x + treated", **options).save(tmp_path / "m.json")
    model, small = lw.load(tmp_path / "m.json"), lw.fit(firms, f"{response} ~ x", **options)
    row = model.coefficients.filter(term="treated").row(0, named=True)
    tests = [model.test("treated"), model.test("treated = 0"), lw.compare(small, model)]
    for test in (each.to_dict()["tests"][0] for each in tests):
        assert_allclose([test["p_value"], test["df_residual"]], [row["p_value"], row["df"]])
    if response == "y":
        keys = ("std_error", "lower", "upper", "p_value")
        effect = model.effects(firms, "treated").table.select(keys).row(0)
        assert_allclose(effect, [row[key] for key in keys])
        alone = lw.fit(firms, "y ~ treated", **options)
        assert_allclose(alone.statistics[0]["f_p_value"], alone.coefficients["p_value"][1])


def test_a_band_is_as_wide_as_the_rows_behind_it():
    """The mean of a level has about the interval of a t test on that level alone."""
    rng, g = np.random.default_rng(2), np.repeat(list("abc"), [40, 4, 25])
    rows = pd.DataFrame({"g": g, "y": rng.normal(size=69) * (1 + 3 * (g == "b"))})
    band = lw.fit(rows, "y ~ g", se="hc2").predict({"g": ["a", "b", "c"]}, interval="confidence")
    expected = [smf.ols("y ~ 1", own).fit().conf_int().iloc[0] for _, own in rows.groupby("g")]
    assert_allclose(band.select("lower", "upper").to_numpy(), expected, rtol=0.06)


def test_two_effects_within_the_clusters_cost_nothing(firms):
    """firm and state:period both lie within the states, so only the slope and the mean count."""
    rows = firms.assign(period=firms.year // 6)
    model = lw.fit(rows, "y ~ x | firm + state:period", cluster="state", se="hc1")
    rows = rows[rows.groupby(["state", "period"]).x.transform("size") > 1]
    dummies = pd.get_dummies(rows[["firm"]].assign(cell=rows.state * 2 + rows.period).astype(str))
    d, both = dummies.to_numpy(float), rows[["x", "y"]].to_numpy()
    x, y = (both - d @ np.linalg.lstsq(d, both)[0]).T
    totals, n = np.bincount(rows.state, x * (y - x * (x @ y) / (x @ x))), len(rows)
    expected = np.sqrt(totals @ totals * 7 / 6 * (n - 1) / (n - 2)) / (x @ x)
    assert_allclose(model.std_errors, [expected], rtol=1e-7)


def test_hac_on_a_panel_sums_within_periods(firms):
    """R: vcovPL(cluster = ~firm, order.by = ~year, lag = 2)."""
    model = lw.fit(firms, "y ~ x + z | firm", se="hac", time="YEAR", lags=2, block_rows=20)
    assert_allclose(slopes(model), [0.08409551328, 0.1534440289, 11, 11], rtol=1e-8)
    with pytest.raises(lw.FitError, match="`time`"):
        lw.fit(firms, "y ~ x + z | firm", se="hac")
    with pytest.raises(lw.DataError, match="numbers or dates"):
        lw.fit(firms.assign(year="late"), "y ~ x", se="hac", time="year")


def test_hac_follows_the_clock_and_not_the_file(firms):
    rows = firms.assign(t=np.arange(len(firms)))
    shuffled = lw.fit(rows.sample(frac=1, random_state=0), "y ~ x + z", se="hac", time="t")
    assert_allclose(slopes(shuffled), slopes(lw.fit(rows, "y ~ x + z", se="hac")))
