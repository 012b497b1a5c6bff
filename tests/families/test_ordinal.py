"""Ordered classes, against statsmodels and their own likelihood. The data is simulated."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from statsmodels.miscmodels.ordinal_model import OrderedModel

import leastwise as lw
from leastwise.sklearn import Classifier

N, WORDS = 500, np.array(["poor", "fair", "good", "great"])
CHANCES = ["p_0", "p_1", "p_2", "p_3"]


def simulate():
    rng, g = np.random.default_rng(0), np.arange(N) % 8
    x, z = rng.normal(size=(2, N))
    hidden = x - 0.5 * z + rng.logistic(size=N)
    y, bent = (np.digitize(each, [-1, 0, 1.5]) for each in (hidden, hidden + 2 * np.sin(2 * x)))
    return pd.DataFrame({"x": x, "z": z, "g": g, "half": g % 2, "y": y, "bent": bent})


ROWS = simulate()
X = ROWS[["x", "z"]].to_numpy()


def fit(formula="y ~ x + z", rows=ROWS, **options):
    return lw.fit(rows, formula, family="ordinal", **options)


def chances(coef, x=X):
    below = special.expit(coef[:3] - (x @ coef[3:])[:, None])
    return np.diff(below, prepend=0, append=1)


def scores(coef):
    """By row: the gradient of its log-likelihood."""
    logs = [
        np.log(chances(coef + 1e-6 * step)[np.arange(N), ROWS["y"]])
        for step in np.vstack([np.eye(5), -np.eye(5)])
    ]
    return np.subtract(logs[:5], logs[5:]).T / 2e-6


@pytest.mark.parametrize(
    ("link", "noise"),
    [("logit", stats.logistic), ("probit", stats.norm), ("cloglog", stats.gumbel_l)],
)
def test_a_fit_agrees_with_statsmodels(link, noise):
    model = fit(link=link, block_rows=64)
    peer = OrderedModel(ROWS["y"].to_numpy(), X, distr=noise).fit(method="newton", disp=False)
    thresholds = peer.model.transform_threshold_params(peer.params)[1:-1]
    assert model.terms == ("0|1", "1|2", "2|3", "x", "z")
    assert_allclose(model.coef, [*thresholds, *peer.params[:2]], atol=1e-6)
    assert_allclose(model.std_errors[[3, 4, 0]], peer.bse[:3], rtol=1e-4)
    assert model.statistics[0]["aic"] == pytest.approx(peer.aic)
    assert_allclose(model.predict(ROWS).select(CHANCES), peer.predict(X), atol=1e-6)


def test_words_need_a_declared_order():
    rows = ROWS.assign(y=WORDS[ROWS["y"]])
    with pytest.raises(lw.LeastwiseError, match="levels="):
        fit(rows=rows)
    listed = fit('factor(y, levels=["poor", "fair", "good", "great"]) ~ x + z', rows)
    declared = fit(rows=rows.assign(y=pd.Categorical(rows["y"], WORDS, ordered=True)))
    assert listed.terms[:3] == declared.terms[:3] == ("poor|fair", "fair|good", "good|great")
    assert_allclose([listed.coef, declared.coef], [fit().coef] * 2)


@pytest.mark.parametrize(("ridge", "lasso"), [(30, 0), (0, 15), (30, 15)])
def test_penalties_balance_the_slopes_and_leave_the_thresholds_free(ridge, lasso):
    coef, sds = fit(ridge=ridge, lasso=lasso).coef, X.std(axis=0)
    pulls = ridge * sds**2 * coef[3:] + lasso * sds * np.sign(coef[3:])
    assert_allclose(scores(coef).sum(axis=0), [0, 0, 0, *pulls], atol=1e-5)


def test_a_bound_drops_a_slope_of_the_wrong_sign():
    assert_allclose(fit(increasing=["x", "z"]).coef, [*fit("y ~ x").coef, 0], atol=1e-8)


def test_absorbed_effects_equal_indicators():
    absorbed, listed = fit("y ~ x + z | g"), fit("y ~ x + z + factor(g)")
    assert_allclose(
        [absorbed.coef, absorbed.std_errors], [listed.coef[3:5], listed.std_errors[3:5]]
    )
    assert_allclose(*(model.predict(ROWS).select(CHANCES) for model in (absorbed, listed)))


def test_a_smooth_and_the_automatic_model_find_a_bend():
    rows, grid = ROWS[["x", "z", "bent"]], {"x": np.linspace(-1.5, 1.5, 30), "z": np.zeros(30)}
    above = special.expit(grid["x"] + 2 * np.sin(2 * grid["x"]))
    automatic = lw.select(rows, "bent", family="ordinal").model
    for model in (fit("bent ~ smooth(x) + z"), automatic):
        found = model.predict(grid).select(CHANCES[2:]).to_numpy().sum(axis=1)
        assert np.abs(found - above).mean() < 0.05


def test_unequal_slopes_are_named():
    rng = np.random.default_rng(1)
    hidden = rng.logistic(size=N) * np.exp(0.6 * ROWS["z"])
    model = fit(rows=ROWS.assign(y=np.digitize(hidden, [-1, 0, 1.5])))
    (note,) = model.notes
    assert (note.code, note.columns) == ("non-proportional-odds", ("z",))
    assert model.statistics[0]["proportional_odds_p_value"] < 1e-4
    assert not fit().notes


def test_scores_count_a_far_miss_as_worse():
    model, y = fit(), ROWS["y"].to_numpy()
    below = chances(model.coef).cumsum(axis=1)[:, :3]
    expected = np.square(below - (y[:, None] <= np.arange(3))).mean()
    assert model.score(ROWS)["ranked_probability_score"] == pytest.approx(expected)


def test_tests_and_effects_of_a_saved_model(tmp_path):
    fit().save(tmp_path / "model.json")
    model, small = lw.load(tmp_path / "model.json"), fit("y ~ x")
    (wald,) = model.test("z").to_dict()["tests"]
    assert wald["statistic"] == pytest.approx((model.coef[4] / model.std_errors[4]) ** 2)
    (ratio,) = lw.compare(small, model).to_dict()["tests"]
    gain = small.statistics[0]["aic"] - model.statistics[0]["aic"] + 2
    assert (ratio["df"], ratio["statistic"]) == pytest.approx((1, gain))
    slopes = (chances(model.coef, np.add(X, [1e-6, 0])) - chances(model.coef)).mean(axis=0) / 1e-6
    effects = model.effects(ROWS, "x").to_dict()["effects"]
    assert_allclose([effect["estimate"] for effect in effects], slopes, atol=1e-6)


def test_arrays_equations_and_scikit_learn_give_the_same_chances():
    model, names = fit(), {}
    expected = chances(model.coef)
    assert_allclose(lw.fit_arrays(X, ROWS["y"], family="ordinal").coef, model.coef)
    exec(model.equation("python"), names)
    assert_allclose(list(names["predict"](ROWS.iloc[0]).values()), expected[0])
    estimator = Classifier(family="ordinal", ridge=0).fit(X, 10 * ROWS["y"])
    assert_allclose(estimator.predict_proba(X), expected)
    assert_allclose(special.softmax(estimator.decision_function(X), axis=1), expected)
    assert_allclose([*-estimator.intercept_, *estimator.coef_], model.coef)
    with pytest.raises(lw.FitError, match="no order"):
        estimator.fit(X, WORDS[ROWS["y"]])


def test_each_group_has_its_own_thresholds(tmp_path):
    groups = fit(by="half")
    assert_allclose(groups.coef[1], fit(rows=ROWS[ROWS["half"] == 1]).coef)
    assert "1|2" in str(groups)
    groups.report(tmp_path / "report.html", ROWS)
    assert "1|2" in (tmp_path / "report.html").read_text("utf-8")


def test_separated_classes_are_refused():
    with pytest.raises(lw.FitError, match="separated"):
        fit(rows=ROWS.assign(y=np.digitize(ROWS["x"], [-1, 1])))


def test_inputs_that_are_nearly_alike_give_the_same_model():
    near = fit("y ~ x + near", ROWS.assign(near=ROWS["x"] + 1e-3 * ROWS["z"]))
    expected = OrderedModel(ROWS["y"], X, distr="logit").fit(method="newton", disp=False)
    assert_allclose(near.coef[-1] * 1e-3, expected.params.iloc[1], rtol=1e-5)
    assert_allclose(near.std_errors[-1] * 1e-3, expected.bse.iloc[1], rtol=1e-4)
