"""What every family must do. A new one is tested here by being listed."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from families.cases import CASES, options, peer_family, simulate
from numpy.testing import assert_allclose
from scipy import optimize, stats

import leastwise as lw
from leastwise.families import FAMILIES, make_family

pytestmark = pytest.mark.filterwarnings("ignore:The .* link function does not respect")
FORMULA = "y ~ g + x + z"


def peer_fit(rows, name, link, theta, weights=None, **how):
    family = peer_family(name, link, theta)
    return smf.glm(FORMULA, rows, family=family, var_weights=weights).fit(tol=1e-14, **how)


def at_truth(name, link):
    rows = simulate(name, link, 50)
    family = make_family(options(name, link)["family"], link, classes=name == "binomial")
    y = rows[["y"]].to_numpy(float)
    y = np.hstack([1 - y, y]) if name == "binomial" else y
    return family, family.link.eta(rows[["mean"]].to_numpy()), y


@pytest.mark.parametrize(("name", "link"), CASES)
def test_derivatives_agree_with_finite_differences(name, link):
    (family, eta, y), step = at_truth(name, link), 1e-5
    here, up, down = (family.derivatives(eta + move, y) for move in (0, step, -step))
    slope = (up.losses - down.losses) / (2 * step)
    assert_allclose(-here.residuals[:, 0], slope, rtol=1e-6, atol=1e-8)
    observed = family.observed_curvature(eta, y)
    second = (down.residuals - up.residuals) / (2 * step)
    assert_allclose(here.curvature if observed is None else observed, second, rtol=1e-6, atol=1e-8)
    # The second derivative is linear in y, so its expectation is its value at the mean.
    up, down = (family.derivatives(eta + move, family.mean(eta)) for move in (step, -step))
    if name != "binomial" or link != "logit":
        assert_allclose(here.curvature, (down.residuals - up.residuals) / (2 * step), rtol=1e-6)


def test_the_multinomial_gradient_agrees_with_finite_differences():
    rng, family = np.random.default_rng(0), make_family("multinomial")
    eta, y = rng.normal(size=(20, 3)), np.eye(4)[rng.integers(0, 4, 20)]
    for k, move in enumerate(1e-6 * np.eye(3)):
        up, down = (family.derivatives(eta + sign * move, y).losses for sign in (1, -1))
        assert_allclose(-family.derivatives(eta, y).residuals[:, k], (up - down) / 2e-6, rtol=1e-6)


def test_every_family_is_covered():
    assert {name for name, _ in CASES} | {"multinomial", "ordinal"} == {*FAMILIES, "shares"}


@pytest.mark.parametrize(("name", "link"), CASES)
def test_estimates_errors_and_criteria_agree_with_statsmodels(name, link):
    rows = simulate(name, link)
    model = lw.fit(rows, FORMULA, **options(name, link))
    figures, weights = model.statistics[0], rows["w"] if name == "shares" else None
    peer = peer_fit(rows, name, link, figures.get("theta"), weights)
    assert_allclose([model.coef, model.std_errors], [peer.params, peer.bse], rtol=2e-6)
    if "deviance" in figures:
        assert_allclose(figures["deviance"], peer.deviance, rtol=1e-9)
        assert_allclose(figures["null_deviance"], peer.null_deviance, rtol=1e-7)
    if name == "tweedie":
        assert figures["aic"] is None
        return
    y, mean, variance = rows["y"], peer.fittedvalues, peer.deviance / len(rows)
    density, extra = {
        "gaussian": lambda: (stats.norm.logpdf(y, mean, variance**0.5), 1),
        "gamma": lambda: (stats.gamma.logpdf(y, 1 / variance, scale=mean * variance), 1),
        "shares": lambda: (stats.binom.logpmf(np.round(y * weights), weights, mean), 0),
    }.get(name, lambda: (np.array(peer.llf), name == "negative-binomial"))()
    assert_allclose(figures["aic"], 2 * (len(peer.params) + extra - density.sum()), rtol=1e-9)


@pytest.mark.parametrize(("name", "link"), CASES)
def test_weights_and_clustered_errors_agree_with_a_plain_sandwich(name, link):
    rows = simulate(name, link)
    weighted = {"weights": "w", "weight_kind": "precision"}
    model = lw.fit(rows, FORMULA, cluster="site", se="hc1", **options(name, link) | weighted)
    peer = peer_fit(rows, name, link, model.statistics[0].get("theta"), rows["w"])
    assert_allclose(model.coef, peer.params, rtol=2e-6)
    totals = np.eye(30)[rows["site"]].T @ peer.model.score_obs(peer.params, scale=1.0)
    bread = np.linalg.inv(-peer.model.hessian(peer.params, scale=1.0, observed=False))
    variances = np.diag(bread @ totals.T @ totals @ bread) * 30 / 29 * 299 / 295
    assert_allclose(model.std_errors, np.sqrt(variances), rtol=1e-5)


@pytest.mark.parametrize(("name", "link"), CASES)
def test_ridge_minimises_the_stated_objective(name, link):
    rows = simulate(name, link)
    model = lw.fit(rows, "y ~ x + z", ridge=30, **options(name, link))
    family = peer_family(name, link, model.statistics[0].get("theta"))
    X, weights = rows[["x", "z"]].to_numpy(), rows["w"].to_numpy() if name == "shares" else 1.0

    deviations = np.sqrt(np.cov(X.T, aweights=weights * np.ones(len(X)), ddof=0).diagonal())

    def objective(coef):
        mean = family.fitted(coef[0] + X @ coef[1:])
        deviance = family.deviance(rows["y"].to_numpy(float), mean, var_weights=weights)
        return (deviance + 30 * np.square(coef[1:] * deviations).sum()) / 2

    best = optimize.minimize(objective, model.coef * 1.02, method="Nelder-Mead", tol=1e-11)
    assert_allclose(model.coef, best.x, atol=2e-6)


@pytest.mark.parametrize("n", [300, 60_000])
def test_theta_is_the_maximum_likelihood_one(n):
    rows = simulate("negative-binomial", "log", n)
    model = lw.fit(rows, "y ~ x", family="negative-binomial")
    peer = smf.negativebinomial("y ~ x", rows).fit(method="newton", tol=1e-12, disp=0)
    assert_allclose([*model.coef, 1 / model.statistics[0]["theta"]], peer.params, rtol=1e-6)
