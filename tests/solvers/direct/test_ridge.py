import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import exact, least_squares
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler

import leastwise as lw

rng = np.random.default_rng(0)
X = rng.normal(size=(80, 4)) * [1, 100, 0.01, 5] + [0, 1e3, 1, -9]
Y = (X / X.std(axis=0)) @ [1, -1, 2, 0] + rng.normal(size=80)
W = rng.uniform(0.5, 2, 80)


def test_standardised_ridge_is_scikit_learns_on_scaled_columns():
    scaler = StandardScaler().fit(X, sample_weight=W)
    peer = Ridge(alpha=7).fit(scaler.transform(X), Y, sample_weight=W)
    model = lw.fit_arrays(X, Y, weights=W, ridge=7)
    assert_allclose(model.coef[1:], peer.coef_ / scaler.scale_, rtol=1e-10)
    values = np.linalg.svd(scaler.transform(X) * np.sqrt(W)[:, None])[1] ** 2
    assert_allclose(model.statistics[0]["effective_df"], 1 + (values / (values + 7)).sum())


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize(("origin", "span"), [(0, 1), (1990, 30), (1.7e9, 1e5)])
def test_the_textbook_form_penalises_raw_powers(origin, span, intercept):
    x = origin + span * np.linspace(0, 1, 80)
    model = lw.fit({"x": x, "y": Y}, "y ~ poly(x, 3)", ridge=lw.Ridge(0.5, False, intercept))
    columns = [exact(x) ** k for k in range(4)]
    expected = least_squares(columns, Y, penalty=[0.5 * intercept, 0.5, 0.5, 0.5])[0]
    assert_allclose(model.coef, expected, rtol=1e-9)


def test_a_penalty_shares_an_effect_between_equal_columns():
    model = lw.fit_arrays(X[:, [0, 0]], Y, ridge=4)
    assert_allclose(model.coef[1:], np.full(2, lw.fit_arrays(X[:, 0], Y, ridge=2).coef[1] / 2))


def test_intervals_cover_when_the_penalty_matches_the_coefficients():
    covered = []
    for seed in range(150):
        draw = np.random.default_rng(seed)
        x = StandardScaler().fit_transform(draw.normal(size=(40, 10)))
        truth = draw.normal(0, 0.3, 10)
        y = x @ truth + draw.normal(size=40)
        table = lw.fit_arrays(x, y, ridge=1 / 0.09, se="classical").coefficients[1:]
        covered += list((table["lower"].to_numpy() < truth) & (truth < table["upper"].to_numpy()))
    assert 0.93 < np.mean(covered) < 0.97


@pytest.mark.parametrize("ridge", [-1, np.inf, "much", [1, 2], "auto"])
def test_fit_takes_one_finite_penalty(ridge):
    with pytest.raises(lw.OptionError):
        lw.fit_arrays(X, Y, ridge=ridge)
