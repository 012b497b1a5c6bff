"""The lasso's answers meet its optimality conditions, and match scikit-learn's."""

import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit, softmax
from scipy.stats import nbinom, norm
from sklearn.linear_model import ElasticNet, LogisticRegression

import leastwise as lw

pytestmark = pytest.mark.filterwarnings("ignore::leastwise.LeastwiseWarning")


def estimates(model):
    return np.array([term["estimate"] for term in model.to_dict()["coefficients"]])


def deviations(X, weights):
    means = weights @ X / weights.sum()
    return np.sqrt(weights @ np.square(X - means) / weights.sum())


def assert_optimal(X, residuals, slopes, lasso, ridge=0.0, weights=None, intercept=True):
    """`residuals` are minus the loss's derivatives by the linear predictor."""
    weights = np.ones(len(X)) if weights is None else weights
    scales, pulls = deviations(X, weights), weights * residuals
    if intercept:
        assert abs(pulls.sum()) <= 1e-8 * (np.abs(pulls).sum() + lasso)
        X = X - weights @ X / weights.sum()
    pressures = (X.T @ pulls / scales - ridge * scales * slopes) / lasso
    kept = slopes != 0
    np.testing.assert_allclose(pressures[kept], np.sign(slopes[kept]), atol=1e-6)
    assert np.abs(pressures[~kept]).max(initial=0) <= 1 + 1e-6


def awkward(rng, n_rows, n_columns):
    """In odd units, with copies, near copies and a sum of two columns."""
    X = rng.normal(size=(n_rows, n_columns)) + rng.uniform(0, 2) * rng.normal(size=(n_rows, 1))
    X[:, 1], X[:, 3] = -X[:, 0], X[:, 2] + 10.0 ** -rng.integers(3, 10) * X[:, 3]
    X[:, 5] = X[:, 0] + X[:, 4]
    signal = X[:, :6] @ rng.normal(size=6)
    units = 10.0 ** rng.integers(-4, 5, n_columns)
    return (X + rng.normal(size=n_columns) * 10) * units, signal / signal.std()


@pytest.mark.parametrize("seed", range(40))
def test_least_squares_is_optimal_on_awkward_columns(seed):
    rng = np.random.default_rng(seed)
    X, signal = awkward(rng, *[(60, 8), (25, 60), (200, 30), (30, 700)][seed % 4])
    y = signal + rng.normal(size=len(X))
    weights = rng.uniform(0.2, 3, len(X)) if seed % 3 == 0 else None
    lasso, ridge = len(X) * 10 ** rng.uniform(-4, -0.5), 2.0 * (seed % 5 == 0)
    found = estimates(lw.fit_arrays(X, y, lasso=lasso, ridge=ridge, weights=weights))
    assert_optimal(X, y - found[0] - X @ found[1:], found[1:], lasso, ridge, weights)
    if not ridge:
        assert np.count_nonzero(found[1:]) < len(X)
        assert not (found[1] and found[2]), "a column and its copy are both kept"


def probit(y, eta):
    return norm.pdf(eta) * np.where(y == 1, 1 / norm.cdf(eta), -1 / norm.sf(eta))


FAMILIES = {
    "logit": (
        {"family": "binomial"},
        lambda rng, eta: 1.0 * (rng.random(len(eta)) < expit(2 * eta)),
        lambda y, eta: y - expit(eta),
    ),
    "probit": (
        {"family": "binomial", "link": "probit"},
        lambda rng, eta: 1.0 * (rng.normal(size=len(eta)) < eta),
        probit,
    ),
    "poisson": (
        {"family": "poisson"},
        lambda rng, eta: 1.0 * rng.poisson(np.exp(1 + eta)),
        lambda y, eta: y - np.exp(eta),
    ),
    "gamma": (
        {"family": "gamma"},
        lambda rng, eta: rng.gamma(3, np.exp(eta)),
        lambda y, eta: y / np.exp(eta) - 1,
    ),
    "tweedie": (
        {"family": "tweedie"},
        lambda rng, eta: rng.poisson(np.exp(eta)) * rng.gamma(2, size=len(eta)),
        lambda y, eta: (y - np.exp(eta)) / np.exp(eta / 2),
    ),
}


@pytest.mark.parametrize("shape", [(150, 10), (50, 200), (40, 600)])
@pytest.mark.parametrize("name", FAMILIES)
def test_each_family_is_optimal(name, shape):
    options, draw, residuals = FAMILIES[name]
    rng = np.random.default_rng(shape[1])
    X, signal = awkward(rng, *shape)
    y, weights = draw(rng, signal), rng.integers(1, 4, len(X)).astype(float)
    options = options | {"weight_kind": "precision"}
    for lasso, ridge in [(0.1 * len(X), 0.0), (0.01 * len(X), 0.0), (0.03 * len(X), 3.0)]:
        found = estimates(lw.fit_arrays(X, y, lasso=lasso, ridge=ridge, weights=weights, **options))
        assert_optimal(X, residuals(y, found[0] + X @ found[1:]), found[1:], lasso, ridge, weights)


def test_the_negative_binomial_is_optimal_at_its_own_theta():
    rng = np.random.default_rng(0)
    X, signal = awkward(rng, 300, 8)
    y = 1.0 * rng.poisson(rng.gamma(2, np.exp(signal)))
    model = lw.fit_arrays(X, y, family="negative-binomial", lasso=10)
    found, theta = estimates(model), model.to_dict()["statistics"][0]["theta"]
    mean = np.exp(found[0] + X @ found[1:])
    assert_optimal(X, (y - mean) / (1 + mean / theta), found[1:], 10)


@pytest.mark.parametrize("n_columns", [6, 80])
def test_many_classes_match_scikit_learn(n_columns):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(150, n_columns))
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    y = (X[:, :3] + rng.gumbel(size=(150, 3))).argmax(axis=1)
    found = estimates(lw.fit_arrays(X, y, family="multinomial", lasso=6, ridge=2)).reshape(2, -1)
    # The peer's two strengths add up to 1, so it gets columns of a size s with 6s + 2s² = 1.
    s = (11**0.5 - 3) / 2
    peer = LogisticRegression(l1_ratio=6 * s, solver="saga", tol=1e-11, max_iter=20_000)
    expected = peer.fit(s * X, y).predict_proba(s * X)
    eta = np.column_stack([np.zeros(150), found[:, 0] + X @ found[:, 1:].T])
    np.testing.assert_allclose(softmax(eta, axis=1), expected, atol=1e-6)
    np.testing.assert_array_equal(found[:, 1:] == 0, peer.coef_[1:] == peer.coef_[0])


def test_the_elastic_net_matches_scikit_learn_for_each_output():
    rng = np.random.default_rng(2)
    X = rng.normal(size=(80, 12))
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    Y = (X[:, :2] + rng.normal(size=(80, 2))) * [1, 5]
    found = estimates(lw.fit_arrays(X, Y, lasso=12, ridge=4)).reshape(2, -1)
    peer = ElasticNet(alpha=16 / 80, l1_ratio=0.75, tol=1e-14).fit(X, Y)
    np.testing.assert_allclose(found[:, 1:], peer.coef_, rtol=1e-8, atol=0)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_a_sparse_matrix_is_optimal(family):
    rng = np.random.default_rng(3)
    X = sparse.random_array((300, 900), density=0.05, rng=rng, format="csr")
    y = 1.0 * rng.poisson(np.exp(X[:, :20].sum(axis=1)))
    found = estimates(lw.fit_arrays(X, y, lasso=20, family=family))
    eta = found[0] + X @ found[1:]
    assert_optimal(X.toarray(), y - (eta if family == "gaussian" else np.exp(eta)), found[1:], 20)


@pytest.mark.parametrize("intercept", [True, False])
def test_it_acts_on_products_and_powers_as_printed(intercept):
    rng = np.random.default_rng(4)
    a, b, exposure = rng.normal(3, 1, 200), rng.normal(-2, 1, 200), rng.uniform(1, 3, 200)
    g = rng.choice(["u", "v"], 200)
    y = 1.0 * rng.poisson(exposure * np.exp(-0.2 * a * b))
    formula = f"y ~ {int(intercept)} + g + poly(a, 2) + b + a:b + offset(log(e))"
    data = {"y": y, "a": a, "b": b, "g": g, "e": exposure}
    terms = lw.fit(data, formula, family="poisson", lasso=15).to_dict()["coefficients"]
    found = {term["term"]: term["estimate"] for term in terms}
    columns = {"g[u]": g == "u", "g[v]": g == "v", "a": a, "a^2": a * a, "b": b, "b:a": a * b}
    constant = found.pop("(Intercept)", 0.0)
    X, slopes = np.array([columns[name] for name in found], float).T, np.array([*found.values()])
    assert found["b:a"] != 0
    assert (slopes == 0).any()
    residuals = y - exposure * np.exp(constant + X @ slopes)
    assert_optimal(X, residuals, slopes, 15, intercept=intercept)


def test_a_wide_lasso_of_counts_fits_theta_too():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 600))
    y = rng.negative_binomial(3, 3 / (3 + np.exp(1 + X[:, 0] / 2)))
    model = lw.fit_arrays(X, y, family="negative-binomial", lasso=60)
    theta, means = model.statistics[0]["theta"], np.exp(model.coef[0] + X @ model.coef[1:])
    assert_optimal(X, (y - means) / (1 + means / theta), model.coef[1:], 60)
    tried = theta * np.array([1, 0.99, 1.01])
    assert np.argmax([nbinom.logpmf(y, t, t / (t + means)).sum() for t in tried]) == 0
