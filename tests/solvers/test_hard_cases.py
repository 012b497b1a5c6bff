"""Far values, constant responses and short levels. The data is simulated."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import leastwise as lw

N = 500
X, NOISE = np.random.default_rng(0).normal(size=(2, N))
CHANCES = np.random.default_rng(1).random(N)


def with_first(values, first):
    return np.r_[first, values[1:]]


def codes(model):
    return {note.code for note in model.notes}


@pytest.mark.parametrize("x", [with_first(X, 12_345), with_first(X, 1e12), np.exp(3 * X)])
def test_a_far_value_or_strong_skew_leaves_a_smooth_its_shape(x):
    rows = {"x": x, "y": np.sin(2 * X) + 0.1 * NOISE}
    misses = (rows["y"] - lw.fit(rows, "y ~ smooth(x)").predict(rows)["prediction"].to_numpy())[1:]
    assert misses.var() < 0.05 * rows["y"].var()


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x | g"])
@pytest.mark.parametrize("far", [1e9, 1e12])
def test_a_far_input_does_not_sway_a_robust_slope(formula, far):
    rows = {"x": with_first(X, far), "y": 2 * X + NOISE, "g": np.arange(N) % 20}
    assert lw.fit(rows, formula, robust=True).coef[-1] == pytest.approx(2, abs=0.15)


def test_a_far_input_does_not_separate_classes():
    y = with_first(1 / (1 + np.exp(-X)) > CHANCES, True)
    far = lw.fit({"x": with_first(X, 1e12), "y": y}, "y ~ x")
    # The far row is on its own class's side, so it adds nothing to the loss.
    assert_allclose(far.coef, lw.fit({"x": X[1:], "y": y[1:]}, "y ~ x").coef, rtol=1e-6)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("terms", ["x", "smooth(x)", "x + shrunk(g)", "x | g"])
class TestConstantResponses:
    def rows(self, value):
        return {"x": X, "y": np.full(N, value), "g": np.arange(N) % 20}

    def test_under_gamma_it_is_predicted(self, terms):
        model = lw.fit(self.rows(1.0), f"y ~ {terms}", family="gamma")
        assert_allclose(model.predict(self.rows(1.0))["prediction"], 1)

    @pytest.mark.parametrize("family", ["poisson", "tweedie", "negative-binomial"])
    def test_all_zeros_are_refused(self, terms, family):
        with pytest.raises(lw.FitError, match=r"response is (all )?0"):
            lw.fit(self.rows(0.0), f"y ~ {terms}", family=family)


def test_a_robust_fit_within_pairs_converges():
    # With this seed, one pair's effect lies on a flat stretch of the loss.
    rng, pairs = np.random.default_rng(1), np.arange(480) // 2
    for _ in range(11):
        effects, x, noise = (rng.normal(size=size) for size in (240, (480, 6), 480))
    rows = {f"x{j}": x[:, j] for j in range(6)}
    formula = f"y ~ {' + '.join(rows)} | g"
    rows |= {"g": pairs, "y": x.sum(axis=1) + effects[pairs] + noise}
    assert_allclose(lw.fit(rows, formula, robust=True).coef, 1, atol=0.2)


def test_a_high_quantile_within_pairs_settles():
    model = lw.fit({"x": X, "g": np.arange(N) // 2, "y": X + NOISE}, "y ~ x | g", quantile=0.9)
    assert model.coef[0] == pytest.approx(1, abs=0.2)


def test_a_quantile_that_short_levels_bias_gets_no_errors():
    rng, n = np.random.default_rng(0), 4_000
    x = rng.uniform(0, 2, n)
    rows = {"x": x, "y": x + (0.5 + x) * rng.normal(size=n), "short": np.arange(n) // 5}
    rows["long"], truth = np.arange(n) // 100, 1.6745
    asked = lw.fit(rows, "y ~ x | short", quantile=0.75, se="hc1")
    assert asked.coef[0] + 2 * asked.std_errors[0] < truth
    short, long = (lw.fit(rows, f"y ~ x | {g}", quantile=0.75) for g in ("short", "long"))
    assert np.isnan(short.std_errors).all()
    assert "short-levels" in (codes(short) & codes(asked)) - codes(long)
    assert abs(long.coef[0] - truth) < 2 * long.std_errors[0]
