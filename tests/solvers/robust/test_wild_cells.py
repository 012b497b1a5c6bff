"""A robust fit under a penalty, where one cell of an input is wild. The data is simulated."""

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
