import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from oracles import class_probabilities, logistic_ridge
from scipy import optimize, special
from sklearn import metrics

import leastwise as lw


def simulate(n, n_classes, seed=0, steepness=1):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3))
    scores = steepness * X @ rng.normal(size=(3, n_classes))
    return X, (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)


@pytest.mark.parametrize("n", [300, 80_000])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_estimates_and_errors_agree_with_statsmodels_in_any_units(n, n_classes):
    X, y = simulate(n, n_classes)
    units = np.array([1e-9, 1, 1e12])
    model = lw.fit_arrays(
        (X + 50) * units, y, family="binomial" if n_classes == 2 else "multinomial"
    )
    peer = sm.MNLogit(y, sm.add_constant(X + 50)).fit(disp=0, tol=1e-12)
    scale = np.array([1, *units])[:, None]
    assert_allclose(model.coef.reshape(4, -1) * scale, peer.params, rtol=1e-8)
    assert_allclose(model.std_errors.reshape(4, -1) * scale, peer.bse, rtol=1e-8)
    figures = model.statistics[0]
    assert_allclose([figures["aic"], figures["null_deviance"]], [peer.aic, -2 * peer.llnull])


@pytest.mark.parametrize("n_classes", [2, 3])
def test_sandwich_errors(n_classes):
    X, y = simulate(300, n_classes)
    peer, groups = sm.MNLogit(y, sm.add_constant(X)).fit(disp=0), np.arange(300) % 30
    scores, bread = peer.model.score_obs(peer.params.ravel("F")), peer.cov_params()
    totals, free = np.array([scores[groups == g].sum(axis=0) for g in range(30)]), 300 - len(bread)
    for options, meat in [
        ({"se": "hc1"}, scores.T @ scores * 300 / free),
        ({"cluster": groups, "se": "hc1"}, totals.T @ totals * 30 / 29 * 299 / free),
    ]:
        found = lw.fit_arrays(X, y, family="multinomial", **options).std_errors
        assert_allclose(found.ravel("F"), np.sqrt(np.diag(bread @ meat @ bread)), rtol=1e-7)


def test_multinomial_hc3_is_the_one_step_jackknife():
    X, y = simulate(90, 3)
    design = sm.add_constant(X)
    peer = sm.MNLogit(y, design).fit(disp=0)
    coef, steps = peer.params.ravel("F"), []
    for row, score in enumerate(peer.model.score_obs(coef)):
        rest = sm.MNLogit(np.delete(y, row), np.delete(design, row, axis=0))
        steps.append(np.linalg.solve(rest.hessian(coef), score))
    found = lw.fit_arrays(X, y, family="multinomial", se="hc3").std_errors
    assert_allclose(found.ravel("F"), np.linalg.norm(steps, axis=0), rtol=1e-7)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_weighted_ridge_agrees_with_scipy(n_classes):
    X, y = simulate(200, n_classes)
    weights, labels = np.linspace(0.5, 2, 200), np.array(list("abcd"))[y]
    model = lw.fit_arrays(
        X, labels, weights=weights, weight_kind="precision", ridge=lw.Ridge(5, standardize=False)
    )
    expected = class_probabilities(X, logistic_ridge(X, y, 5, weights))
    found = model.predict(X)
    assert_allclose(found.drop("prediction", "flag").to_numpy(), expected, rtol=1e-7)
    assert found["prediction"].to_list() == ["abcd"[k] for k in expected.argmax(axis=1)]


def test_firth_maximises_the_penalised_likelihood():
    x = np.arange(10.0)
    design, y = sm.add_constant(x), x > 4

    def cost(coef):
        p = special.expit(design @ coef)
        information = design.T * (p * (1 - p)) @ design
        return -np.log(np.where(y, p, 1 - p)).sum() - np.linalg.slogdet(information)[1] / 2

    expected = optimize.minimize(cost, [0, 0], method="Nelder-Mead", options={"xatol": 1e-9}).x
    assert_allclose(lw.fit_arrays(x, y, firth=True).coef, expected, rtol=1e-6)


@pytest.mark.parametrize("n", [200, 60_000])
@pytest.mark.parametrize("kind", ["complete", "two columns", "one level", "one class of three"])
def test_separation_is_an_error_that_names_the_columns(kind, n):
    X, y = simulate(n, 2)
    table = {
        "a": X[:, 0],
        "b": X[:, 1],
        "c": X[:, 2],
        "g": np.where(np.arange(n) < 3, "rare", "usual"),
    }
    table["y"], culprits = {
        "complete": (X[:, 1] > 0.3, "b"),
        "two columns": (X[:, 0] > X[:, 2], "a and c"),
        "one level": ((y == 1) | (table["g"] == "rare"), "g"),
        "one class of three": (
            np.where(X[:, 2] > 1, "far", y.astype(str).astype(object) + "x"),
            "c",
        ),
    }[kind]
    with pytest.raises(lw.FitError, match=f"(?s)separated by {culprits}:.*ridge=1"):
        lw.fit(table, "y ~ .")
    assert np.isfinite(lw.fit(table, "y ~ .", ridge=1).coef).all()


@pytest.mark.parametrize("kind", ["steep", "one overlap", "rare", "outlier"])
def test_a_finite_fit_is_not_taken_for_separation(kind):
    rng = np.random.default_rng(1)
    x = np.sort(rng.normal(size=20_000))
    y = rng.random(len(x)) < special.expit({"steep": 300 * x, "rare": x - 9}.get(kind, x))
    if kind == "one overlap":
        y = np.arange(len(x)) >= 10_000
        y[[9_999, 10_000]] = True, False
    if kind == "outlier":
        x[-1], y[-1] = 1e6, True
    intercept, slope = lw.fit_arrays(x, y).coef
    residuals = y - special.expit(intercept + slope * x)
    assert_allclose([residuals.sum(), residuals @ x], 0, atol=1e-7)


def test_dependent_and_nearly_dependent_columns():
    X, y = simulate(300, 2)
    peer = sm.Logit(y, sm.add_constant(X[:, :2])).fit(disp=0).params
    close = X[:, 0] + 2.0**-22 * X[:, 1]
    model = lw.fit_arrays(np.column_stack([X[:, 0], 2 * X[:, 0], close]), y == 1)
    assert_allclose(
        model.coef, [peer[0], peer[1] - 2**22 * peer[2], np.nan, 2**22 * peer[2]], rtol=1e-6
    )


def test_the_positive_class_and_the_threshold():
    X, y = simulate(200, 2)
    labels = np.array(["ill", "well"])[y]
    usual, flipped = lw.fit_arrays(X, labels), lw.fit_arrays(X, labels, positive="ill")
    assert (usual.classes, flipped.classes) == (("ill", "well"), ("well", "ill"))
    assert '"ill" (positive)' in str(flipped)
    assert_allclose(flipped.coef, -usual.coef)
    found = flipped.predict(X, threshold=0.2)
    assert ((found["prediction"] == "ill") == (found["p_ill"] >= 0.2)).all()


def test_intervals_on_probabilities():
    X, y = simulate(200, 2)
    peer = sm.GLM(y, sm.add_constant(X), sm.families.Binomial()).fit(tol=1e-13).get_prediction()
    found = lw.fit_arrays(X, y, family="binomial").predict(X, interval="confidence")
    assert_allclose(found["lower_1", "upper_1"].to_numpy(), peer.conf_int(), rtol=1e-6)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_scores_agree_with_scikit_learn(n_classes):
    X, y = simulate(900, n_classes)
    model = lw.fit_arrays(X[:300], y[:300], family="multinomial")
    score = model.score({f"x{j + 1}": X[300:, j] for j in range(3)} | {"y": y[300:]}, block_rows=99)
    p, truth = model.predict(X[300:]).drop("prediction", "flag").to_numpy(), y[300:]
    area = metrics.roc_auc_score(truth, p[:, 1] if n_classes == 2 else p, multi_class="ovr")
    assert_allclose([score["log_loss"], score["roc_auc"]], [metrics.log_loss(truth, p), area])
    assert score["confusion"] == metrics.confusion_matrix(truth, p.argmax(axis=1)).tolist()
    precision, recall, *_ = metrics.precision_recall_fscore_support(
        truth, p.argmax(axis=1), average=None
    )
    assert_allclose(
        [[c["precision"], c["recall"]] for c in score["classes"]], np.transpose([precision, recall])
    )
    assert sum(b["rows"] for b in score["calibration"]) == 600


def test_the_least_squares_classifier():
    X, y = simulate(200, 3)
    model = lw.fit_arrays(X, np.array(list("abc"))[y], family="gaussian")
    expected = np.linalg.lstsq(sm.add_constant(X), np.eye(3)[y])[0]
    assert_allclose(model.coef, expected)
    winners = (sm.add_constant(X) @ expected).argmax(axis=1)
    assert model.predict(X)["prediction"].to_list() == ["abc"[k] for k in winners]


@pytest.mark.parametrize(
    ("y", "family", "message"),
    [
        (np.ones(300), "binomial", "only one class"),
        (np.arange(300), "multinomial", "limit of 100 classes"),
        (np.arange(300) % 3, "binomial", "multinomial"),
    ],
)
def test_the_wrong_number_of_classes(y, family, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        lw.fit_arrays(np.arange(300), y, family=family)


@pytest.mark.parametrize("kind", ["rare input", "heavy tails", "uneven weights", "steep", "far"])
def test_a_misleading_sample_changes_nothing(kind):
    rng = np.random.default_rng(20)
    X, weights = rng.normal(size=(60_000, 3)), np.ones(60_000)
    if kind == "rare input":
        X[:, 0] = rng.random(len(X)) < 0.002
    if kind == "heavy tails":
        X[:, 0] = rng.standard_t(2, len(X))
    if kind == "uneven weights":
        weights = rng.lognormal(0, 2.5, len(X))
    y = X @ [0.3, 25 if kind == "steep" else 1, -1] + rng.logistic(size=len(X)) > 1
    X += 100 * (kind == "far")
    model = lw.fit_arrays(X, y, weights=weights, weight_kind="precision")
    peer = sm.GLM(y, sm.add_constant(X), sm.families.Binomial(), var_weights=weights)
    peer = peer.fit(tol=1e-13, atol=1e-11, tol_criterion="params")
    assert_allclose(model.coef, peer.params, rtol=1e-9)
    assert_allclose(model.std_errors, peer.bse, rtol=1e-8)
