"""The quick HC1 errors of a model whose terms are all penalised, as the automatic model's are."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import leastwise as lw
from leastwise.inference.covariance import hc


@pytest.mark.parametrize("options", [{}, {"weights": "w", "weight_kind": "frequency"}])
def test_they_equal_those_of_rows_that_are_whitened_one_by_one(options, monkeypatch):
    rng = np.random.default_rng(0)
    x, g = rng.random(300), rng.integers(40, size=300)
    y = np.sin(5 * x) + g % 3 + x * rng.normal(size=300)
    table = {"x": x, "g": g, "w": rng.integers(1, 4, 300), "y": y}

    def bands():
        model = lw.fit(table, "y ~ smooth(rank(x)) + shrunk(g)", se="hc1", **options)
        return model.predict(table, interval="confidence").select("lower", "upper").to_numpy()

    with monkeypatch.context() as patch:
        patch.delattr(hc, "_reliance")
        quick = bands()
    monkeypatch.setattr(hc, "_is_all_penalised", lambda fit: False)
    assert_allclose(quick, bands(), rtol=1e-8)
