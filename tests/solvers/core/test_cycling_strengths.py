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
