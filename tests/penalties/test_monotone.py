"""Monotone curves in hard cases. The data is simulated."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import isotonic_regression

import leastwise as lw

pytestmark = pytest.mark.filterwarnings("ignore::leastwise.LeastwiseWarning")
GRID = np.linspace(-1.5, 1.5, 31)


def rising(x, y):
    model = lw.fit({"x": x, "y": y}, "y ~ smooth(x)", increasing="x")
    return model.predict({"x": GRID})["prediction"].to_numpy()


@pytest.mark.parametrize("far", [50, 12345, 1e9])
def test_one_far_value_does_not_flatten_a_monotone_curve(far):
    rng = np.random.default_rng(0)
    x = np.append(far, rng.normal(size=300))
    found = rising(x, np.tanh(1.5 * x) + rng.normal(0, 0.3, len(x)))
    assert np.abs(found - np.tanh(1.5 * GRID)).mean() < 0.06


@pytest.mark.parametrize("sign", [1, -1])
def test_a_curve_that_turns_is_near_the_isotonic_regression(sign):
    x = np.linspace(-2, 2, 400)
    y = sign * x**2 + np.random.default_rng(1).normal(0, 0.3, len(x))
    expected = np.interp(GRID, x, isotonic_regression(y).x)
    assert np.abs(rising(x, y) - expected).mean() < 0.03


def test_the_lasso_settles_where_its_zeros_meet_the_inequalities():
    rng = np.random.default_rng(15)
    x = rng.normal(size=80)
    rows = {"x": x, "y": np.tanh(2 * x) + rng.normal(0, 0.3, 80)}
    model = lw.fit(rows, "y ~ spline(x, 6)", lasso=1, increasing="x")
    found = model.predict({"x": GRID})["prediction"].to_numpy()
    assert np.diff(found).min() > -1e-9
    assert np.abs(found - np.tanh(2 * GRID)).mean() < 0.15


@pytest.mark.parametrize("seed", range(6))
def test_a_skewed_input_does_not_flatten_a_curve_along_ranks(seed):
    u, noise = np.random.default_rng(seed).normal(size=(2, 400))
    rows = {"x": np.exp(2.5 * u), "y": np.tanh(1.5 * u) + 0.3 * noise}
    found = lw.fit(rows, "y ~ smooth(rank(x))", increasing="x").predict(rows)["prediction"]
    assert np.abs(found.to_numpy() - np.tanh(1.5 * u)).mean() < 0.08


def test_a_quantile_held_against_its_rows_keeps_its_other_curves_smooth():
    x, z, w, noise = np.random.default_rng(0).normal(size=(4, 400))
    rows = {"x": x, "z": z, "w": w, "y": z / 2 - np.tanh(1.5 * x) + 0.3 * noise}
    model = lw.fit(rows, "y ~ smooth(x) + smooth(z) + smooth(w)", quantile=0.9, increasing="x")
    assert sum(term["effective_df"] for term in model.to_dict()["smoothing"]) < 10


def test_a_quantile_does_not_reach_for_a_mistyped_response():
    x, noise = np.random.default_rng(0).normal(size=(2, 300))
    rows = {"x": x, "y": x + 0.3 * noise + 1e6 * (x == x.max())}
    found = lw.fit(rows, "y ~ smooth(x)", quantile=0.9).predict({"x": GRID})[:, 0]
    assert np.median(np.abs(found.to_numpy() - GRID - 0.385)) < 0.15


@pytest.mark.parametrize("options", [{"robust": True}, {"quantile": 0.5}])
def test_a_strong_other_input_does_not_straighten_a_monotone_curve(options):
    x, z, noise = np.random.default_rng(0).normal(size=(3, 1_000))
    rows = {"x": x, "z": z, "y": np.tanh(1.5 * x) + 1_000 * z + 0.3 * noise}
    at = np.linspace(-2, 2, 21)
    model = lw.fit(rows, "y ~ smooth(x) + z", increasing="x", **options)
    assert_allclose(model.predict({"x": at, "z": 0 * at})[:, 0], np.tanh(1.5 * at), atol=0.12)


@pytest.mark.filterwarnings("ignore::leastwise.LeastwiseWarning")
@pytest.mark.parametrize("options", [{}, {"robust": True}, {"quantile": 0.5}])
@pytest.mark.parametrize("gap", [1e-5, 1e-7, 1e-9])
def test_a_bound_on_its_twin_does_not_make_a_slope_seem_known(gap, options):
    x, apart, noise = np.random.default_rng(0).normal(size=(3, 200))
    rows = {"a": x, "b": x + gap * apart, "y": x + noise}
    errors = lw.fit(rows, "y ~ a + b", increasing=["a", "b"], **options).std_errors
    assert not (errors[1:] < 1_000).any()
