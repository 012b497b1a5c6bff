"""The automatic model of a small table with an input that means nothing. It is simulated."""

import numpy as np
import pytest

import leastwise as lw


@pytest.mark.parametrize("seed", [0, 2, 4])
def test_a_useless_clock_is_not_bent_into_the_future(seed):
    x, noise = np.random.default_rng(seed).normal(size=(2, 150))
    rows = {"t": np.arange(150), "x": x, "y": 5 * x + noise}
    model = lw.select(rows, "y", folds=lw.Folds(time="t")).model
    assert abs(model.predict({"t": [300], "x": [0]})["prediction"][0]) < 1
