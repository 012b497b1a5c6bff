import datetime as dt
import json

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats

import leastwise as lw


def codes(result):
    return {note.code for note in result.notes}


def table(result):
    return np.array([[s["x"], s["lower"], s["upper"]] for s in result.solutions], float)


def fieller(x, y, y0, level=0.95):
    """The estimate, and the roots of (y0 - a - bx)² = t²s²(1 + 1/n + (x - mean)²/Sxx)."""
    n, line, sxx = len(x), stats.linregress(x, y), np.sum((x - x.mean()) ** 2)
    k = (stats.t.ppf((1 + level) / 2, n - 2) * line.stderr) ** 2
    rise = y0 - y.mean()
    ends = np.roots([line.slope**2 - k, -2 * line.slope * rise, rise**2 - k * sxx * (1 + 1 / n)])
    return x.mean() + np.array([rise / line.slope, *np.sort(ends)])


def noise(n, sd, seed=0):
    return np.random.default_rng(seed).normal(0, sd, n)


@pytest.mark.parametrize(
    ("origin", "unit", "slope", "level"),
    [(0, 1, 2, 0.95), (0, 1, -2, 0.8), (1e9, 1, 2, 0.99), (0, 1e-12, 2, 0.95), (-20, 1e40, 1, 0.9)],
)
def test_a_line_gives_fiellers_interval(origin, unit, slope, level):
    t = np.linspace(0, 10, 21)
    y = 1 + slope * t + noise(21, 0.5)
    found = lw.fit({"x": (origin + t) * unit, "y": y}, "y ~ x").invert(4 * slope, level=level)
    expected = fieller(t, y, 4 * slope, level)
    np.testing.assert_allclose(
        table(found)[0] / unit - origin, expected, rtol=1e-10 + origin * 1e-15
    )
    assert not found.notes


def test_an_interval_goes_on_beyond_the_range():
    x = np.arange(8.0)
    y = 0.2 * x + noise(8, 0.6)
    found = lw.fit({"x": x, "y": y}, "y ~ x").invert(1.2)
    np.testing.assert_allclose(table(found)[0], fieller(x, y, 1.2), rtol=1e-9)
    assert codes(found) == {"beyond-range"}


def test_a_slope_that_is_not_significant_leaves_it_unbounded():
    x, y = np.arange(1.0, 7), np.array([2.0, 2.6, 1.7, 2.9, 2.1, 2.5])
    found = lw.fit({"x": x, "y": y}, "y ~ x").invert(2.4)
    assert found.solutions == [
        {"x": pytest.approx(fieller(x, y, 2.4)[0].real), "lower": None, "upper": None}
    ]
    assert codes(found) == {"unbounded"}
    assert "unbounded" in repr(found)


def test_a_slope_that_is_nearly_significant_bounds_one_side():
    x, y = np.arange(1.0, 7), np.array([1, 2.6, 1.7, 2.9, 2.1, 3.8])
    (found,) = lw.fit({"x": x, "y": y}, "y ~ x").invert(3.25, level=0.92).solutions
    assert found["lower"] == pytest.approx(fieller(x, y, 3.25, 0.92)[2])
    assert found["upper"] is None


def test_a_turn_that_nearly_reaches_y_is_mentioned():
    x = np.linspace(-2, 2, 60)
    model = lw.fit({"x": x, "y": x**3 - 2 * x + noise(60, 0.05)}, "y ~ poly(x, 3)")
    found = model.invert(1.15)  # the hump is at -0.816, and 1.089 high
    assert len(found.solutions) == 1
    assert codes(found) == {"near-miss"}
    assert "x = -0.8" in found.notes[0].message
    assert not model.invert(2).notes


def test_a_logarithm_carries_the_interval_with_it():
    x = np.geomspace(1e-9, 1e3, 25)
    y = np.log(x) + noise(25, 2)
    found = lw.fit({"x": x, "y": y}, "y ~ log(x)").invert(-19)
    np.testing.assert_allclose(np.log(table(found)[0]), fieller(np.log(x), y, -19), rtol=1e-9)


def test_an_interval_stops_where_the_transform_does():
    x = np.linspace(0, 9, 20)
    found = lw.fit({"x": x, "y": np.sqrt(x) + noise(20, 0.3)}, "y ~ sqrt(x)").invert(0.4)
    assert found.solutions[0]["lower"] == 0


def test_every_root_of_a_cubic_with_the_band_of_statsmodels():
    x = np.linspace(-2, 2, 60)
    y = x**3 - 2 * x + noise(60, 0.05)
    found = lw.fit({"x": x, "y": y}, "y ~ poly(x, 3)").invert(0.3)
    expected = np.sort(np.roots(np.polyfit(x, y - 0.3, 3)))
    np.testing.assert_allclose(table(found)[:, 0], expected, rtol=1e-10)
    ends = np.vander(table(found)[:, 1:].ravel(), 4)
    band = sm.OLS(y, np.vander(x, 4)).fit().get_prediction(ends).conf_int(obs=True)
    np.testing.assert_allclose(np.abs(band - 0.3).min(axis=1), 0, atol=1e-10)
    assert codes(found) == {"not-unique"}


@pytest.mark.parametrize(
    ("y", "expected"),
    [(1 + 1e-10, [0.7 - 1e-5, 0.7 + 1e-5]), (1, [0.7]), (1 - 1e-10, []), (6.29, [3])],
)
def test_close_roots_a_tangent_a_near_miss_and_the_end_of_the_range(y, expected):
    x = np.linspace(0, 3, 7)
    found = lw.fit({"x": x, "y": 1 + (x - 0.7) ** 2}, "y ~ poly(x, 2)").invert(y)
    assert [s["x"] for s in found.solutions] == pytest.approx(expected, abs=1e-7)
    assert ("no-solution" in codes(found)) == (not expected)


def test_thousands_of_periods():
    x = np.r_[0, np.random.default_rng(0).uniform(0, 3000, 200), 3000]
    model = lw.fit({"x": x, "y": np.sin(2 * np.pi * x)}, "y ~ fourier(x, 1, period=1)")
    expected = np.add.outer(np.arange(3000), [1 / 12, 5 / 12]).ravel()
    np.testing.assert_allclose(table(model.invert(0.5))[:, 0], expected, atol=1e-8)


def test_a_step_or_a_pole_is_no_solution():
    x = np.linspace(-1, 1.3, 16)
    steps = lw.fit({"x": x, "y": (x > 0.15) * 1.0}, "y ~ wavelet(x, 1)")
    assert codes(steps.invert(0.4)) == {"no-solution"}
    assert "not-unique" in codes(steps.invert(1))
    pole = lw.fit({"x": x, "y": 1 / x}, "y ~ I(1 / x)")
    assert [s["x"] for s in pole.invert(2).solutions] == pytest.approx([0.5])


def test_a_probability_gives_fiellers_interval_for_a_dose():
    x = np.linspace(0, 10, 200)
    y = x - 5 + np.random.default_rng(0).logistic(size=200) > 0
    peer = sm.Logit(y, sm.add_constant(x)).fit(disp=0, tol=1e-12)
    w = peer.params - [np.log(9), 0]
    q = np.outer(w, w) - stats.norm.ppf(0.975) ** 2 * peer.cov_params()
    expected = [-w[0] / w[1], *np.sort(np.roots([q[1, 1], 2 * q[0, 1], q[0, 0]]))]
    model = lw.fit({"x": x, "y": y}, "y ~ x")
    np.testing.assert_allclose(table(model.invert(0.9))[0], expected, rtol=1e-6)
    with pytest.raises(lw.FitError, match="between 0 and 1"):
        model.invert(2)


@pytest.fixture(scope="module")
def lab():
    x = np.linspace(0, 10, 40)
    data = {
        "x": x,
        "g": ["a", "b"] * 20,
        "t": 20 + noise(40, 2, 1),
        "day": [dt.date(2024, 1, 1) + dt.timedelta(j * 7 % 40) for j in range(40)],
        "w": np.tile([1.0, 2, 3, 4], 10),
    }
    data["y"] = x * np.tile([1, 2], 20) + 0.1 * data["t"] + noise(40, 0.1)
    return lw.fit(data, "y ~ x * g + log(t) + day", weights="w")


AT = {"g": "b", "t": 21, "day": "2024-01-20"}


@pytest.mark.parametrize("weight", [{}, {"w": 4}])
def test_other_inputs_and_the_weight_are_fixed(lab, weight):
    found = lab.invert(9, at=AT | weight)
    if not weight:
        assert codes(found) == {"no-interval"}
        assert found.solutions[0]["lower"] is None
        return
    rows = [AT | weight | {"x": x} for x in table(found)[0]]
    band = lab.predict(rows, interval="prediction")
    assert [band["prediction"][0], band["upper"][1], band["lower"][2]] == pytest.approx([9] * 3)
    assert codes(found) == set()
    assert "extrapolation" in codes(lab.invert(9, at=AT | {"t": 90}))


@pytest.mark.parametrize(
    ("at", "message"),
    [
        ({"t": 21, "day": "2024-01-20"}, 'add at={"g": ...}'),
        (AT | {"x": 1}, "none is left"),
        (AT | {"q": 1}, '"q", which is not an input'),
        (AT | {"g": "c"}, "Choose among a and b"),
        (AT | {"t": "warm"}, "`at`: .*warm"),
        (AT | {"t": ""}, "no value"),
        (AT | {"t": -1}, "`at`: log.t. is undefined"),
        (AT | {"w": 0}, "above 0"),
    ],
)
def test_wrong_fixed_inputs_are_named(lab, at, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        lab.invert(9, at=at)


def test_models_that_cannot_be_inverted_or_have_no_band():
    data = {"x": [1.0, 2], "y": [1.0, 3], "z": [2.0, 1]}
    with pytest.raises(lw.FitError, match="one output"):
        lw.fit(data, "y + z ~ x").invert(1)
    with pytest.raises(lw.OptionError, match="finite"):
        lw.fit(data, "y ~ x").invert(np.nan)
    found = lw.fit(data, "y ~ x").invert(2)
    assert found.solutions == [{"x": pytest.approx(1.5), "lower": None, "upper": None}]
    assert codes(found) == {"no-interval"}


def test_a_date_is_printed_as_a_date():
    days = [dt.date(2024, 1, 1) + dt.timedelta(j) for j in range(30)]
    found = lw.fit({"day": days, "y": np.arange(30) + noise(30, 0.1)}, "y ~ day").invert(14)
    assert "2024-01-15" in repr(found)


def test_the_command(command, lab, tmp_path):
    lab.save(tmp_path / "m.json")
    at = [f"--at={name.upper()}={value}" for name, value in AT.items()]
    printed = json.loads(command("invert", "m.json", "--y", 9, *at, "--json").stdout)
    assert printed == lab.invert(9, at=AT).to_dict()
    assert "No x in the fitted range" in command("invert", "m.json", "--y", 99, *at).stderr


def test_many_readings_line_up_with_their_answers():
    x = np.linspace(0, 10, 21)
    y = 1 + 2 * x + noise(21, 0.5)
    found = lw.fit({"x": x, "y": y}, "y ~ x").invert([5, 99, None, 12, 98])
    assert found.table["reading"].to_list() == [1, 2, 3, 4, 5]
    np.testing.assert_allclose(table(found)[[0, 3]], [fieller(x, y, 5), fieller(x, y, 12)])
    assert np.isnan(table(found)[[1, 2, 4]]).all()
    assert codes(found) == {"no-solution", "missing"}
    assert "Likewise for reading 5" in found.notes[0].message


def test_replicates_on_the_original_scale():
    x = np.linspace(0, 10, 21)
    y = np.exp(0.3 * x + noise(21, 0.1))
    model = lw.fit({"x": x, "y": y}, "log(y) ~ x")
    found = model.invert(6, replicates=3, original_scale=True)
    peer = sm.OLS(np.log(y), sm.add_constant(x)).fit()
    band = peer.get_prediction(sm.add_constant(table(found)[0]), weights=3).conf_int(obs=True)
    np.testing.assert_allclose([band[0].mean(), band[1, 1], band[2, 0]], np.log(6))
    wells = {"well": ["a", "b", "a", "a", "a"], "y": [4, 2, 9, None, 6], "x": [1] * 5}
    averaged = model.invert(wells, by="well")
    assert averaged.table.select("sample", "replicates", "y").rows() == [("a", 3, 6), ("b", 1, 2)]
    np.testing.assert_allclose(table(averaged)[0], table(found)[0])
    with pytest.raises(lw.DataError, match="not finite for the reading -1"):
        model.invert({"y": [-1]})


def test_a_table_fixes_the_other_inputs_row_by_row(lab):
    rows = [AT | {"y": 9, "w": 2}, AT | {"y": 5, "g": "a", "w": 1}]
    expected = [table(lab.invert(row["y"], at={k: row[k] for k in (*AT, "w")}))[0] for row in rows]
    np.testing.assert_allclose(table(lab.invert(rows)), expected)
    with pytest.raises(lw.FitError, match="none is left"):
        lab.invert([row | {"x": 1} for row in rows])


@pytest.mark.parametrize("family", ["gamma", "poisson"])
def test_other_families_allow_for_the_readings_own_noise(family):
    x = np.linspace(0, 10, 60)
    y = np.random.default_rng(0).poisson(np.exp(3 + 0.3 * x))
    model = lw.fit({"x": x, "y": y}, "y ~ x", family=family)
    band = model.predict({"x": table(model.invert(100))[0]}, interval="prediction")
    assert [band["upper"][1], band["lower"][2]] == pytest.approx([100, 100])
