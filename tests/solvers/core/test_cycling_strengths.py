"""REML for two classes where a few rows lie far out. The data is simulated."""

import numpy as np
import pytest
from scipy.special import expit

import leastwise as lw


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
