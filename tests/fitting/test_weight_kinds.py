"""What a weight means: a precision, a frequency, or a survey's weight."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import optimize, stats

import leastwise as lw
from leastwise.sklearn import Classifier

pytestmark = pytest.mark.filterwarnings("ignore::leastwise.LeastwiseWarning")


def tallied(n=90, seed=0):
    rng = np.random.default_rng(seed)
    x, g = rng.normal(size=n), rng.integers(0, 9, n)
    eta = 0.6 * x + np.sin(g)
    return pd.DataFrame(
        {
            "x": x,
            "g": [f"g{k}" for k in g],
            "half": np.arange(n) % 2,
            "n": rng.integers(1, 5, n),
            "y": eta + rng.normal(size=n),
            "fanned": eta + rng.normal(size=n) * np.exp(x),
            "count": rng.negative_binomial(2, 2 / (2 + np.exp(1 + eta))),
            "amount": rng.gamma(3, np.exp(eta)),
            "share": rng.beta(5 * np.exp(eta), 5),
            "sold": np.where(eta + rng.logistic(size=n) > 0, "yes", "no"),
            "size": rng.choice(["s", "m", "l"], n),
        }
    )


def repeated(rows):
    return rows.loc[rows.index.repeat(rows["n"])].reset_index(drop=True)


def assert_same(found, expected, rtol=1e-5):
    """Of two lists of dicts."""
    for one, other in zip(found, expected, strict=True):
        numbers = {key: value for key, value in other.items() if isinstance(value, int | float)}
        assert {key: one[key] for key in numbers} == pytest.approx(numbers, rel=rtol, abs=1e-9)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + g", {"se": "classical"}),
        ("y ~ x", {"by": "half"}),
        ("y ~ x", {"se": "hc2"}),
        ("fanned ~ x | g", {"cluster": "g"}),
        ("y ~ x", {"cluster": "size"}),
        ("y ~ x", {"se": "hc1"}),
        ("y ~ x", {"se": "hc3"}),
        ("y ~ x", {"cluster": "g"}),
        ("size ~ x", {"se": "hc3"}),
        ("y ~ x", {"ridge": 5}),
        ("y ~ x", {"lasso": 5}),
        ("fanned ~ x", {}),
        ("y ~ spline(x, 5)", {}),
        ("y ~ smooth(x)", {}),
        ("y ~ x + shrunk(g)", {}),
        ("y ~ x | g", {}),
        ("sold ~ x", {}),
        ("sold ~ x", {"firth": True}),
        ("count ~ x", {"family": "poisson"}),
        ("count ~ x", {"family": "negative-binomial"}),
        ("amount ~ x", {"family": "gamma"}),
        ("share ~ x", {"family": "binomial"}),
    ],
)
def test_frequencies_give_what_repeated_rows_do(formula, options):
    rows = tallied()
    found = lw.fit(rows, formula, weights="n", weight_kind="frequency", **options).to_dict()
    expected = lw.fit(repeated(rows), formula, **options).to_dict()
    assert_same(found["coefficients"], expected["coefficients"])
    assert_same(found["statistics"], expected["statistics"])
    assert found["rows"]["observations"] == expected["rows"]["used"]


def test_a_model_of_frequencies_is_used_as_one_of_repeated_rows():
    rows, formula = tallied(), "log(amount) ~ x * half"
    model = lw.fit(rows, formula, weights="n", weight_kind="frequency", se="classical")
    peer = lw.fit(repeated(rows), formula, se="classical")
    asked = {"interval": "prediction", "original_scale": True}
    new = rows.drop(columns="n")
    assert_allclose(model.predict(new, **asked)[:, :3], peer.predict(new, **asked)[:, :3])
    firsts = rows["n"].cumsum() - 1
    influence = peer.predict(repeated(rows), residuals=True)[firsts.to_numpy(), :5]
    assert_allclose(model.predict(rows, residuals=True)[:, :5], influence)
    assert_same(
        *(m.to_dict()["effects"] for m in (model.effects(rows), peer.effects(repeated(rows))))
    )
    assert_same(model.test().to_dict()["tests"], peer.test().to_dict()["tests"])
    more = tallied(seed=1)
    assert_allclose(model.update(more).std_errors, peer.update(repeated(more)).std_errors)


def test_a_quantile_of_frequencies_has_about_the_errors_of_repeated_rows():
    rows = tallied(2_000)
    model = lw.fit(rows, "y ~ x", weights="n", weight_kind="frequency", quantile=0.3)
    peer = lw.fit(repeated(rows), "y ~ x", quantile=0.3)
    assert_allclose(model.coef, peer.coef)
    assert_allclose(model.std_errors, peer.std_errors, rtol=0.1)


def test_sampling_weights_take_a_sandwich_whatever_the_size_of_the_population():
    rows = tallied().assign(pw=lambda r: 1_000 * r["amount"], y=lambda r: (r["sold"] == "yes") * 1)
    model = lw.fit(rows, "sold ~ x", weights="pw", weight_kind="sampling")
    peer = smf.glm("y ~ x", rows, family=sm.families.Binomial(), var_weights=rows["pw"])
    found = peer.fit(cov_type="HC0", tol=1e-12)
    assert_allclose(model.coef, found.params, rtol=1e-6)
    assert_allclose(model.std_errors, found.bse, rtol=0.015)
    assert model.statistics[0]["aic"] is None
    options = {"weight_kind": "sampling", "ridge": 5}
    small, large = (lw.fit(rows, "sold ~ x", weights=w, **options) for w in ("amount", "pw"))
    assert_allclose(small.coef, large.coef)


def test_models_whose_weights_mean_different_things_are_not_compared():
    rows = tallied()
    models = [lw.fit(rows, "y ~ x", weights="n", weight_kind=k) for k in ("precision", "frequency")]
    assert "not-comparable" in [note.code for note in lw.compare(*models).notes]


def test_a_frequency_is_a_whole_number():
    with pytest.raises(lw.DataError, match=r"whole number.*\n.*sampling"):
        lw.fit(tallied(), "y ~ x", weights="amount", weight_kind="frequency")


def test_weighted_classes_need_their_kind_except_in_scikit_learn():
    rows = tallied()
    with pytest.raises(lw.FitError, match=r"weight.kind"):
        lw.fit(rows, "sold ~ x", weights="n")
    estimator = Classifier(ridge=0).fit(rows[["x"]], rows["sold"], sample_weight=rows["amount"])
    x, y = sm.add_constant(rows["x"]), (rows["sold"] == "yes") * 1
    peer = sm.GLM(y, x, sm.families.Binomial(), freq_weights=rows["amount"]).fit()
    assert_allclose(estimator.model_.coef, peer.params, rtol=1e-6)


def test_effects_average_over_trials():
    rows = tallied().assign(trials=lambda r: 1 + 30 * (r["x"] > 0))
    model = lw.fit(rows, "share ~ x", family="binomial", weights="trials")
    p = 1 / (1 + np.exp(-model.coef[0] - model.coef[1] * rows["x"]))
    expected = np.average(model.coef[1] * p * (1 - p), weights=rows["trials"])
    assert model.effects(rows).to_dict()["effects"][0]["estimate"] == pytest.approx(expected)


def test_shares_without_trials_have_their_dispersion_estimated():
    rows = tallied()
    model = lw.fit(rows, "share ~ x", family="binomial", se="classical")
    peer = smf.glm("share ~ x", rows, family=sm.families.Binomial()).fit(scale="X2", tol=1e-12)
    assert_allclose([model.coef, model.std_errors], [peer.params, peer.bse], rtol=1e-6)
    assert model.statistics[0]["aic"] is None
    found = model.predict(rows, interval="prediction", as_pandas=True)
    assert 0.88 < rows["share"].between(found["lower"], found["upper"]).mean() < 1


def test_shares_are_found_also_after_many_rows_of_zeros_and_ones():
    share = np.append(np.arange(70_000) % 2, [0.5, 0.25])
    model = lw.fit({"share": share}, "share ~ 1", family="binomial")
    assert model.coef[0] == pytest.approx(np.log(share.mean() / (1 - share.mean())))


def test_two_values_between_zero_and_one_are_shares():
    rows = {"arm": [0, 0, 1, 1], "share": [0.2, 0.2, 0.25, 0.25], "n": [20] * 4}
    model = lw.fit(rows, "share ~ arm", family="binomial", weights="n")
    assert model.coef[1] == pytest.approx(np.log(4 / 3))
    with pytest.raises(lw.FitError, match="trials"):
        lw.fit(rows, "share ~ arm", family="binomial", weights="n", weight_kind="frequency")


def test_the_negative_binomial_of_a_rate_is_that_of_its_count():
    rng = np.random.default_rng(0)
    x, years = rng.normal(size=150), rng.uniform(1, 9, 150)
    count = rng.negative_binomial(years / 2, 1 / (1 + 2 * np.exp(x / 2)))

    def loss(values):
        mean, theta = np.exp(values[0] + values[1] * x), np.exp(values[2])
        return -stats.nbinom.logpmf(count, years * theta, theta / (theta + mean)).sum()

    best = optimize.minimize(loss, np.zeros(3))
    rows, options = {"x": x, "years": years, "count": count}, {"weights": "years"}
    model = lw.fit(rows, "I(count / years) ~ x", family="negative-binomial", **options)
    assert_allclose([*model.coef, np.log(model.statistics[0]["theta"])], best.x, atol=1e-4)
    poisson = lw.fit(rows, "I(count / years) ~ x", family="poisson", **options)
    plain = stats.poisson.logpmf(count, years * poisson.predict(rows)["prediction"].to_numpy())
    gain = model.statistics[0]["log_likelihood"] - poisson.statistics[0]["log_likelihood"]
    assert gain == pytest.approx(-best.fun - plain.sum())
