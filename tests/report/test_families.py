"""The page and the plots of every family, on simulated tables, against statsmodels."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from families.cases import CASES, NEW, options, peer_family, simulate
from numpy.testing import assert_allclose
from report.reading import words
from report.simulation import found
from scipy import stats

import leastwise as lw

NUMERIC = [case for case in NEW if case[0] != "binomial"]


def with_exposure(n=400):
    rng = np.random.default_rng(1)
    x, years = rng.uniform(-1, 1, n), rng.uniform(0.2, 20, n)
    return {"x": x, "years": years, "y": rng.poisson(years * np.exp(0.7 * x))}


@pytest.mark.parametrize(("name", "link"), [*NEW, ("gaussian", "log")])
def test_each_family_has_a_page(name, link, tmp_path):
    model = lw.fit(simulate(name, link), "y ~ x + z + g", **options(name, link))
    assert model.report(tmp_path / "page.html") == ()
    assert not {"nan", "None", "inf"} & set(words(tmp_path / "page.html").split())


@pytest.mark.parametrize(("name", "link"), CASES)
def test_the_checks_pass_a_true_model_and_find_a_missed_curve(name, link):
    table = simulate(name, link, 3_000)
    assert found(lw.fit(table, "y ~ x + z + g", **options(name, link))) == {}
    if name not in ("binomial", "tweedie"):  # whose rows are too noisy for it to matter
        assert "curvature" in found(lw.fit(table, "y ~ I(x^2) + z + g", **options(name, link)))


@pytest.mark.parametrize(("name", "link"), NUMERIC)
def test_a_true_family_has_normal_quantile_residuals(name, link):
    model = lw.fit(simulate(name, link, 2_000), "y ~ x + z + g", **options(name, link))
    residuals = model.plot("residuals").axes[0].collections[0].get_offsets()[:, 1]
    assert stats.kstest(residuals, "norm").pvalue > 0.01


def test_the_wrong_family_has_not():
    model = lw.fit(simulate("negative-binomial", "log", 2_000), "y ~ x + z + g", family="poisson")
    assert model.plot("residuals").axes[0].collections[0].get_offsets()[:, 1].std() > 1.25


def test_predictions_are_means_with_their_offset():
    table = with_exposure()
    model = lw.fit(table, "y ~ x + offset(log(years))", family="poisson")
    family = peer_family("poisson", "log")
    oracle = smf.glm("y ~ x", table, family=family, exposure=table["years"]).fit()
    drawn = model.plot("predicted").axes[0].collections[0].get_offsets()
    assert_allclose(drawn, np.column_stack([oracle.fittedvalues, table["y"]]), rtol=1e-6)
    # An offset has no effect to show, and each count is drawn as a rate.
    (panel,) = model.plot("effects").axes
    assert panel.get_ylabel() == "y per unit of years"
    rates = table["y"] / table["years"]
    assert_allclose(panel.collections[0].get_offsets()[:, 1], rates, atol=1e-9)


@pytest.mark.parametrize("how", [{"solver": "lbfgs"}, {"ridge": [0, 10]}])
def test_descents_and_searches_of_counts_have_a_page(how, tmp_path):
    make = lw.select if "ridge" in how else lw.fit
    model = make(with_exposure(), "y ~ x + offset(log(years))", family="poisson", **how)
    model.report(tmp_path / "page.html")
    assert ("mean deviance" if "ridge" in how else "The bowl") in words(tmp_path / "page.html")
