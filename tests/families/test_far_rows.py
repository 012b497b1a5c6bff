"""One extreme input value, such as a code for "never", among ordinary ones."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import expit

import leastwise as lw


def draw(rng, scores):
    return (rng.random(len(scores)) < expit(scores)) * 1


@pytest.mark.parametrize(("n", "far"), [(100, 100), (500, 1_000)])
def test_firth_passes_the_false_minimum_near_zero(n, far):
    rng = np.random.default_rng(0)
    x = rng.normal(size=n)
    y = draw(rng, x)
    x[1], y[1] = far, 1
    X = sm.add_constant(x)

    def cost(w):
        p = expit(X @ w)
        information = X.T @ (X * (p * (1 - p))[:, None])
        return np.logaddexp(0, (1 - 2 * y) * (X @ w)).sum() - np.linalg.slogdet(information)[1] / 2

    ends = [minimize(cost, [0, slope], method="Nelder-Mead", tol=1e-10) for slope in (0, 1)]
    model = lw.fit_arrays(x, y, family="binomial", firth=True)
    assert_allclose(model.coef, min(ends, key=lambda end: end.fun).x, atol=1e-6)


@pytest.mark.parametrize("row", [0, 1], ids=["in the sample", "outside it"])
@pytest.mark.parametrize(
    ("seed", "centre", "spread", "far", "intercept"),
    [(0, 1.7e9, 10, 9_999_999_999, 0), (0, 1.7e9, 300, 9_999_999_999, 0), (11, 0, 1, 9e6, -8.3)],
)
def test_a_sure_far_row_changes_nothing(row, seed, centre, spread, far, intercept):
    rng = np.random.default_rng(seed)
    z = rng.normal(size=70_000)
    y, x = draw(rng, intercept + z / 2), centre + spread * z
    x[row], y[row] = far, 1
    model = lw.fit_arrays(x, y, family="binomial")
    peer = sm.Logit(np.delete(y, row), sm.add_constant(np.delete(x, row) - centre)).fit(disp=0)
    assert_allclose([model.coef[1], model.std_errors[1]], [peer.params[1], peer.bse[1]], rtol=1e-6)


@pytest.mark.parametrize("far", [1e6, 1e7, 1e10])
def test_a_far_row_that_holds_a_slope_back(far):
    rng = np.random.default_rng(10)
    X = rng.normal(size=(60_000, 2))
    y = draw(rng, X @ [1, 0.02])
    X[1, 1], y[1] = far, 0
    model, design = lw.fit_arrays(X, y, family="binomial"), sm.add_constant(X)
    coef = np.zeros(3)
    for _ in range(60):
        p = expit(design @ coef)
        covariance = np.linalg.inv(design.T @ (design * (p * (1 - p))[:, None]))
        coef += covariance @ design.T @ (y - p)
    assert_allclose(model.coef, coef, rtol=1e-7)
    assert_allclose(model.std_errors, np.sqrt(covariance.diagonal()), rtol=1e-6)
