"""REML where strengths could cycle: beside far rows, or kinks. The data is simulated."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import leastwise as lw
from leastwise.solvers.core import stages


@pytest.mark.filterwarnings("ignore::leastwise.LeastwiseWarning")
@pytest.mark.parametrize(("far", "seed"), [(50, 0), (50, 8), (12345, 1), (1e9, 2)])
def test_a_logistic_smooth_settles_beside_one_far_value(far, seed):
    rng = np.random.default_rng(seed)
    x = np.append(far, rng.normal(size=400)[1:])
    model = lw.fit({"x": x, "y": rng.random(400) < expit(np.tanh(1.5 * x))}, "y ~ smooth(x)")
    grid = np.linspace(-1.5, 1.5, 31)
    chances = model.predict({"x": grid})["p_true"].to_numpy()
    assert np.abs(chances - expit(np.tanh(1.5 * grid))).mean() < 0.07


@pytest.mark.filterwarnings("ignore::leastwise.LeastwiseWarning")
def test_a_far_row_does_not_hide_a_slope_beside_a_curve_along_ranks():
    rng = np.random.default_rng(1)
    x, z = rng.normal(size=(2, 1_000))
    y = np.tanh(x) + 0.7 * z + rng.logistic(size=1_000) > 0
    z[0], y[0] = 1e7, True
    terms = lw.fit({"x": x, "z": z, "y": y}, "y ~ z + smooth(rank(x))").to_dict()["coefficients"]
    assert terms[1]["estimate"] == pytest.approx(0.7, abs=0.15)


def rivals_of_a_curve():
    x, z, a, b, noise = np.random.default_rng(0).normal(size=(5, 150))
    rows = {"x": x, "z": z, "line": x + 0.3 * a, "square": x**2 + 0.3 * b}
    return rows | {"y": np.tanh(x) + 0.3 * z + 0.6 * noise}


@pytest.mark.filterwarnings("ignore::leastwise.LeastwiseWarning")
def test_a_strength_settles_where_the_lasso_lets_a_rival_in(monkeypatch):
    rows, found = rivals_of_a_curve(), []
    for most in (200, 201):
        monkeypatch.setattr(stages, "EXACT", replace(stages.EXACT, most_retunings=most))
        found.append(lw.fit(rows, "y ~ x + z + line + square + smooth(x)", lasso=0.01).coef)
    assert_allclose(*found, atol=1e-6)


@pytest.mark.filterwarnings("ignore::leastwise.LeastwiseWarning")
def test_a_path_of_the_lasso_runs_beside_a_smooth_of_counts():
    rows = rivals_of_a_curve()
    rows["y"] = np.random.default_rng(0).poisson(np.exp(1 + np.tanh(rows["x"]) + 0.3 * rows["z"]))
    found = lw.select(rows, "y ~ x + z + smooth(x)", family="poisson", lasso=[30, 10, 3, 1, 0.3])
    assert found.model.coef[2] == pytest.approx(0.3, abs=0.1)
