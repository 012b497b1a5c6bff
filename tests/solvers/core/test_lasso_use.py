"""The lasso in a search, in the table, in predictions, and where it is refused."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import Lasso

import leastwise as lw

pytestmark = pytest.mark.filterwarnings("ignore::leastwise.LeastwiseWarning")


def table(n_rows=120, n_columns=6, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_columns))
    eta = 2 * X[:, 0] - X[:, 1]
    data = {f"x{j}": column for j, column in enumerate(X.T)}
    others = {"y": eta + rng.normal(size=n_rows), "fold": np.arange(n_rows) % 4}
    return X, data | others | {"c": 1.0 * (rng.random(n_rows) < expit(eta))}


def estimates(model):
    return np.array([term["estimate"] for term in model.to_dict()["coefficients"]])


@pytest.mark.parametrize("shape", [(120, 6), (40, 600), (20_000, 6)])
def test_validation_errors_match_scikit_learn(shape):
    X, data = table(*shape)
    y, lassos = data["y"], [3.0, 30.0, 10.0]
    folds = lw.Folds(fold_column="fold")
    found = lw.select(data, "y ~ . - c - fold", lasso=lassos, folds=folds)
    errors, kept = np.zeros(3), np.zeros((3, shape[1]), int)
    for fold in range(4):
        train = data["fold"] != fold
        scaled = X / X[train].std(axis=0)
        for k, lasso in enumerate(lassos):
            peer = Lasso(lasso / train.sum(), tol=1e-13, max_iter=10**5)
            peer.fit(scaled[train], y[train])
            errors[k] += np.square(y[~train] - peer.predict(scaled[~train])).sum()
            kept[k] += peer.coef_ != 0
    np.testing.assert_allclose(found.candidates["cv_loss"], np.sqrt(errors / len(y)), rtol=1e-8)
    alone = lw.fit(data, "y ~ . - c - fold", lasso=found.best.lasso)
    np.testing.assert_allclose(estimates(found.model), estimates(alone), rtol=1e-9)
    stayed = np.flatnonzero(estimates(alone)[1:])
    path = found.to_dict()["selection"]["lasso_path"]
    assert path["folds_kept"] == {f"x{j}": kept[errors.argmin(), j] for j in stayed}


@pytest.mark.parametrize(("n_rows", "tolerance"), [(200, 1e-7), (44_000, 1e-4)])
def test_a_logistic_search_scores_what_each_fold_would_fit(n_rows, tolerance):
    X, data = table(n_rows, 4)
    lassos, formula = n_rows * np.array([0.1, 0.09, 0.01, 0.001]), "c ~ x0 + x1 + x2 + x3"
    folds = lw.Folds(fold_column="fold")
    found = lw.select(data, formula, lasso=lassos, folds=folds, family="binomial")
    losses = np.zeros((2, len(lassos)))
    for fold in range(4):
        train = data["fold"] != fold
        for k, lasso in enumerate(lassos):
            coef = estimates(
                lw.fit_arrays(X[train], data["c"][train], lasso=lasso, family="binomial")
            )
            eta = coef[0] + X @ coef[1:]
            each = np.logaddexp(0, eta) - data["c"] * eta
            losses[:, k] += each[train].sum() / 3 / n_rows, each[~train].sum() / n_rows
    ours = found.candidates.select("train_loss", "cv_loss").to_numpy().T
    np.testing.assert_allclose(ours, losses, rtol=tolerance)


def test_auto_starts_where_the_last_term_leaves():
    X, data = table()
    found = lw.select(data, "y ~ . - c - fold", lasso="auto")
    path = found.to_dict()["selection"]["lasso_path"]
    top = np.abs((X / X.std(axis=0)).T @ (data["y"] - data["y"].mean())).max()
    assert len(path["lassos"]) == 100
    assert top <= path["lassos"][0] <= 1.01 * top
    assert path["n_kept"][:2] == [0, 1]
    assert path["terms"][:2] == ["x0", "x1"]
    at = path["lassos"].index(found.best.lasso)
    assert path["coefficients"][0][at] == pytest.approx(estimates(found.model)[1] * X[:, 0].std())
    assert found.nested_loss > 0
    assert "5 of 5" in repr(found)

    simpler = lw.select(data, "y ~ . - c - fold", lasso="auto", rule="one-se")
    within = found.candidates.filter(found.candidates["cv_loss"] ** 2 <= limit(found.best))
    assert simpler.best.lasso == within["lasso"].max() > found.best.lasso


def limit(best):
    return best.cv_loss**2 + 2 * best.cv_loss * best.cv_se


@pytest.mark.parametrize(
    "folds", ["loo", lw.Folds(group="fold"), lw.Folds(time="x5"), lw.Folds(validation=0.3)]
)
def test_every_kind_of_folds_finds_the_true_terms(folds):
    found = lw.select(table(40)[1], "y ~ x0 + x1 + x2", lasso=[0, 1, 5, 200], folds=folds, test=0.1)
    assert found.best.lasso < 200
    assert estimates(found.model)[1:3].all()


def test_terms_that_left_are_not_printed_or_needed(tmp_path):
    X, data = table()
    data["g"] = np.array(["a", "b", "c"] * 40)
    lw.fit(data, "y ~ x0 + x1 * x2 + g + spline(x3, 4)", lasso=40).save(tmp_path / "model.json")
    model = lw.load(tmp_path / "model.json")
    coef = estimates(model)
    assert np.flatnonzero(coef).tolist() == [0, 1, 2]
    needed = {name: data[name] for name in ("x0", "x1")}
    np.testing.assert_allclose(model.predict(needed)["prediction"], coef[0] + X[:, :2] @ coef[1:3])
    assert "8 terms left" in str(model)
    assert "g[b]" not in str(model)
    assert "x2" not in model.equation("python").partition("def ")[2]
    assert "no-standard-errors" in [note.code for note in model.notes]


def test_a_model_without_terms_predicts_the_mean():
    X, data = table()
    model = lw.fit_arrays(X, data["y"], lasso=1e6)
    np.testing.assert_allclose(model.predict(X[:3])["prediction"], [data["y"].mean()] * 3)


@pytest.mark.parametrize("command", [lw.fit, lw.select])
@pytest.mark.parametrize(
    ("formula", "options", "named"),
    [
        ("c ~ x0", {"family": "binomial", "firth": True}, "firth"),
        ("y ~ x0", {"solver": "lbfgs"}, "lbfgs"),
        ("y ~ x0", {"se": "hc1"}, "hc1"),
        ("y ~ x0", {"cluster": "fold"}, "cluster"),
    ],
)
def test_what_it_cannot_do_is_refused_by_name(command, formula, options, named):
    with pytest.raises(lw.LeastwiseError, match=f"lasso.*{named}|{named}.*lasso"):
        command(table()[1], formula, lasso=1, **options)


def test_update_is_refused():
    data = table()[1]
    with pytest.raises(lw.LeastwiseError, match="`lasso`"):
        lw.fit(data, "y ~ x0", lasso=1).update(data)
