"""A new family is one class: here Poisson, which leastwise does not ship."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.special import xlogy

import leastwise as lw
from leastwise.families.family import FAMILIES, Derivatives, Gaussian


class Poisson(Gaussian):
    name, quadratic, inverse_link, greatest_curvature = "poisson", False, "exp", np.inf

    def pull(self, scores, y):
        mean = np.exp(scores)
        return Derivatives((xlogy(y, y) - y * scores - y + mean)[:, 0], y - mean, mean)

    def mean(self, scores):
        return np.exp(scores)

    def link(self, mean):
        return np.log(mean)


@pytest.fixture(params=[300, 60_000])
def counts(request, monkeypatch):
    monkeypatch.setitem(FAMILIES, "poisson", Poisson())
    rng, n = np.random.default_rng(0), request.param
    x, g = rng.normal(size=n), rng.choice(["a", "b"], n)
    return pd.DataFrame({"x": x, "g": g, "y": rng.poisson(np.exp(1 + x / 2 + (g == "b")))})


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ g * x"])
def test_it_fits_saves_and_predicts(counts, formula, tmp_path):
    lw.fit(counts, formula, family="poisson").save(tmp_path / "m.json")
    model = lw.load(tmp_path / "m.json")
    peer = smf.glm(formula, counts, family=sm.families.Poisson()).fit(tol=1e-13)
    assert_allclose([model.coef, model.std_errors], [peer.params, peer.bse], rtol=1e-7)
    figures = model.statistics[0]
    assert_allclose(figures["deviance"], peer.deviance)
    assert_allclose(figures["null_deviance"], peer.null_deviance)
    expected = peer.get_prediction(counts[:9]).summary_frame().drop(columns="mean_se")
    assert_allclose(model.predict(counts[:9], interval="confidence")[:, :3], expected, rtol=1e-6)
    assert_allclose(model.score(counts)["mae"], np.abs(peer.resid_response).mean())
    assert "Poisson regression" in str(model)
    assert "exp(" in model.equation()


def test_what_it_does_not_reach_refuses_it(counts):
    model = lw.fit(counts, "y ~ x", family="poisson")
    for attempt in (
        lambda: lw.fit(counts, "y ~ x", family="poisson", solver="gd"),
        lambda: lw.select(counts, "y ~ x", family="poisson"),
        lambda: model.predict(counts, interval="prediction"),
        model.plot,
    ):
        with pytest.raises(lw.OptionError, match="the poisson family"):
            attempt()
