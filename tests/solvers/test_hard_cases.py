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


GROUPS = np.arange(N) % 10
OTHER = np.random.default_rng(2).normal(size=N)


def estimate(model, term):
    return next(c["estimate"] for c in model.to_dict()["coefficients"] if c["term"] == term)


@pytest.mark.parametrize("far", [1e6 + 1, 1e12, 1e15])
@pytest.mark.parametrize("terms", ["shrunk(g)", "smooth(z)", "smooth(rank(z))", "(z | g)"])
def test_a_far_input_hides_no_slope_beside_penalised_terms(terms, far):
    y = with_first(1 / (1 + np.exp(-X - OTHER - np.sin(GROUPS))) > CHANCES, True)
    rows = {"x": with_first(X, far), "z": OTHER, "g": GROUPS, "y": y}
    others = lw.fit({name: values[1:] for name, values in rows.items()}, f"y ~ x + {terms}")
    found = estimate(lw.fit(rows, f"y ~ x + {terms}"), "x")
    assert found == pytest.approx(estimate(others, "x"), rel=0.01)


@pytest.mark.filterwarnings("error::RuntimeWarning")
class TestFarRandomSlopes:
    slopes = 2 + np.cos(np.arange(10))

    def rows(self, far):
        x = with_first(X, far)
        return {"x": x, "g": GROUPS, "y": self.slopes[GROUPS] * x + 0.1 * NOISE}

    @pytest.mark.parametrize(("loss", "far"), [({"robust": True}, 1e9), ({"quantile": 0.5}, 2e5)])
    def test_the_other_levels_keep_theirs(self, loss, far):
        rows = self.rows(far)
        rows["y"][0] *= "quantile" in loss
        model = lw.fit(rows, "y ~ x + (x | g)", **loss)
        (found,) = model.to_dict()["smoothing"]
        assert found["sds"][1] == pytest.approx(self.slopes.std(ddof=1), rel=0.05)

    @pytest.mark.parametrize("loss", [{}, {"quantile": 0.5}])
    def test_a_value_that_would_round_them_away_is_named(self, loss):
        with pytest.raises(lw.FitError, match=r"x reaches 1e\+09"):
            lw.fit(self.rows(1e9), "y ~ x + (x | g)", **loss)


def test_a_quantile_follows_a_whole_level_that_lies_far_out():
    truth = X + 1e6 * (np.arange(N) % 30 == 3)
    rows = {"x": X, "g": np.arange(N) % 30, "y": truth + 0.3 * NOISE}
    model = lw.fit(rows, "y ~ x + shrunk(g)", quantile=0.5)
    assert_allclose(model.predict(rows)[:, 0], truth, atol=0.5)


def test_a_quantile_smooth_ignores_one_wild_response_at_its_end():
    rows = {"x": X, "y": X + 0.3 * NOISE + 1e6 * (X.max() == X)}
    at = np.linspace(-1.5, 1.5, 31)
    found = lw.fit(rows, "y ~ smooth(x)", quantile=0.9).predict({"x": at})[:, 0]
    assert_allclose(found, at + 0.3 * 1.2816, atol=0.1)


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


@pytest.mark.filterwarnings("ignore::leastwise.LeastwiseWarning")
def test_a_gamma_smooth_fits_rows_without_noise():
    model = lw.fit({"x": X, "y": np.exp(1 + X)}, "y ~ smooth(x)", family="gamma")
    assert_allclose(model.predict({"x": [0.0, 1.0]})["prediction"], np.exp([1, 2]), rtol=1e-6)


@pytest.mark.filterwarnings("ignore::leastwise.LeastwiseWarning")
@pytest.mark.parametrize("level", [2.0, 2.1, 2.15, 2.2])
def test_steps_by_the_expected_curvature_settle_where_the_true_one_is_twice_it(level):
    g = np.arange(N) % 8
    rows = {"x": X, "g": g, "y": level * np.exp(0.1 * g * X + 0.05 * NOISE)}
    model = lw.fit(rows, "y ~ 0 + (0 + x | g)", family="gamma")
    slopes = np.log(model.predict({"x": np.ones(8), "g": np.arange(8)})["prediction"])
    assert_allclose(slopes, 0.1 * np.arange(8), atol=0.25)
