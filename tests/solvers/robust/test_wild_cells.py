"""Robust fits where some cells of an input lie far from the rest. The data is simulated."""

import numpy as np
import pytest

import leastwise as lw


@pytest.mark.parametrize("penalty", [{"ridge": 0.5}, {"lasso": 0.5}])
@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ smooth(x) + z", "y ~ x + z | g"])
def test_one_wild_cell_does_not_shrink_its_slope_to_nothing(formula, penalty):
    rng = np.random.default_rng(0)
    (x, z), g = rng.normal(size=(2, 400)), rng.integers(0, 8, 400)
    y = x + 2 * z + rng.normal(0, 0.3, 400)
    z[1] = 1e9
    model = lw.fit({"x": x, "z": z, "g": g, "y": y}, formula, robust=True, **penalty)
    low, high = model.predict({"x": [0, 0], "z": [0, 1], "g": [1, 1]})["prediction"]
    assert high - low == pytest.approx(2, abs=0.06)


@pytest.mark.parametrize("seed", [4, 8, 16])
def test_a_spline_of_a_very_skewed_input_still_resists_outliers(seed):
    rng = np.random.default_rng(seed)
    u, g = np.append([4.3, 3.7], rng.normal(size=398)), rng.integers(0, 5, 400)
    truth = np.tanh(1.5 * u) + np.sin(g)
    rows = {"x": np.exp(2.5 * u), "g": g, "y": truth + rng.normal(0, 0.3, 400)}
    rows["y"][5::12] += 20
    found = lw.fit(rows, "y ~ spline(x, 5) | g", robust=True).predict(rows)["prediction"]
    assert np.median(np.abs(found.to_numpy() - truth)) < 0.1


def test_the_ones_of_a_rare_level_are_not_wild():
    x, rare = np.linspace(-1, 1, 41), 1.0 * np.isin(np.arange(41), [9, 30])
    y = x + rare + np.random.default_rng(0).normal(0, 0.3, 41)
    rows = {"x": x[:-1], "rare": rare[:-1], "y": y[:-1]}
    assert not lw.fit(rows, "y ~ x + rare", robust=True, lasso=100).coef[1:].any()


@pytest.mark.parametrize("loss", [{"robust": True}, {"quantile": 0.5}])
@pytest.mark.parametrize(("n_far", "effect"), [(3, 100), (9, -20), (1, 0)])
def test_a_shrunk_level_is_far_only_if_its_rows_agree(loss, n_far, effect):
    rng = np.random.default_rng(0)
    g = np.where(np.arange(600) < max(n_far, 3), "rare", rng.choice(list("abcde"), 600))
    y = rng.normal(size=600) + (effect or 100) * (np.arange(600) < n_far)
    model = lw.fit({"g": g, "y": y}, "y ~ shrunk(g)", **loss)
    assert list(model.predict({"g": ["a", "rare"]})[:, 0]) == pytest.approx([0, effect], abs=1.5)
