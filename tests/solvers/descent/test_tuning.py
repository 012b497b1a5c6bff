"""`select` on wide models, against loops over the folds."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import codes
from scipy.special import log_softmax
from solvers.descent.answers import CLASSES, gap, message, minimum, response, solver, words

import leastwise as lw

BY_FOLD = lw.Folds(fold_column="fold")


def users(family="gaussian", n=480, size=260):
    """Two categories with more levels than there are rows. Many occur in only one fold."""
    rng = np.random.default_rng(0)
    a, b = (rng.permutation(n) % size for _ in range(2))
    x = rng.normal(size=n)
    X = np.column_stack([x, np.eye(size)[a, 1:], np.eye(size)[b, 1:]])
    table = {"a": a, "b": b, "x": x, "y": response(X, family, rng), "fold": np.arange(n) % 3}
    return table | {"w": rng.uniform(0.3, 3, n)}, X


def held_loss(X, table, family, ridge, standardize, train, held):
    """The weighted sum of the losses."""
    y, weights = table["y"], table["w"]
    coef = minimum(X[train], y[train], family, ridge, weights[train], standardize)
    scores = coef[0] + X[held] @ coef[1:]
    if family == "gaussian":
        return weights[held] @ (y[held] - scores) ** 2
    logs = log_softmax(np.column_stack([np.zeros(len(scores)), scores]), axis=1)
    return -weights[held] @ logs[np.arange(len(logs)), y[held]]


@pytest.mark.parametrize(
    ("family", "standardize"), [("gaussian", True), ("binomial", False), ("multinomial", True)]
)
def test_the_losses_are_those_of_a_loop(family, standardize):
    table, X = users(family)
    ridges = (300, 30, 3e3) if standardize else (3, 0.5, 60)
    options = {
        "family": family,
        "weights": "w",
        "weight_kind": "precision",
        "ridge": lw.Ridge(ridges, standardize),
    }
    found = lw.select(table, "y ~ x + factor(a) + factor(b)", folds=BY_FOLD, **options)
    folds, power = [table["fold"] == k for k in range(3)], 1 if CLASSES[family] else 0.5

    def loss(ridge, train, held):
        return held_loss(X, table, family, ridge, standardize, train, held) / table["w"].sum()

    outer = {ridge: np.array([loss(ridge, ~fold, fold) for fold in folds]) for ridge in ridges}
    assert_allclose(found.candidates["cv_loss"], [outer[r].sum() ** power for r in ridges], 1e-4)
    nested = 0
    for k in range(3):
        one, other = folds[k - 1], folds[k - 2]
        nested += outer[min(ridges, key=lambda r: loss(r, one, other) + loss(r, other, one))][k]
    assert found.nested_loss == pytest.approx(nested**power, 1e-4)
    assert found.best.ridge == min(ridges, key=lambda r: outer[r].sum())
    expected = minimum(X, table["y"], family, found.best.ridge, table["w"], standardize)
    assert gap(found.model.coef, expected) < 2e-6
    assert solver(found.model)["name"] in ("dual", "lbfgs")
    assert found.learning_curve.row(-1)[::2] == (320, pytest.approx(found.best.cv_loss, 1e-4))
    assert found.best.effective_df is None
    if CLASSES[family]:
        scores = found.to_dict()["selection"]["scores"]
        assert scores["log_loss"] == pytest.approx(found.best.cv_loss, 1e-4)


def test_narrow_and_wide_formulas_compete():
    table, _ = users()
    formulas = ["y ~ x", "y ~ x + factor(a) + factor(b)"]
    found = lw.select(table, formulas, ridge=[0, 100], folds=BY_FOLD)
    alone = lw.select(table, formulas[0], ridge=[0, 100], folds=BY_FOLD)
    assert_allclose(found.candidates["cv_loss"][:2], alone.candidates["cv_loss"], 1e-12)
    assert found.candidates["cv_loss"].is_null().to_list() == [False, False, True, False]
    assert "too few rows" in message(found, "candidate-failed")


def test_the_verdict_sees_a_missing_curve_and_overfitting():
    table, _ = users()
    formula = "y ~ x + factor(a) + factor(b)"
    assert lw.select(table, formula, ridge=1).diagnosis.verdict == "high-variance"
    table["y"] = table["y"] + 8 * np.abs(table["x"])
    ridge = lw.Ridge(30, standardize=False)
    assert lw.select(table, formula, ridge=ridge).diagnosis.verdict == "high-bias"


@pytest.mark.parametrize(("family", "standardize"), [("gaussian", True), ("binomial", False)])
def test_arrays_with_an_automatic_grid(family, standardize):
    X, y, weights = words(family, n=500)
    options = {"family": family, "weights": weights, "weight_kind": "precision"}
    found = lw.select((X, y), ridge=lw.Ridge("auto", standardize), folds=3, **options)
    assert "edge-of-range" not in codes(found)
    again = lw.fit_arrays(X, y, ridge=lw.Ridge(found.best.ridge, standardize), **options)
    assert gap(found.model.coef, again.coef) < 2e-6
    assert found.model.predict(X).height == 500


def test_a_formula_too_long_to_spell_out():
    X, y, _ = words(n=100, p=13_000)
    found = lw.select((X, y), ridge=[10, 100], folds=2)
    assert found.best.formula == "y ~ ."
    assert "2 candidates" in str(found)


def test_a_test_share_and_threads():
    X, y, _ = words(n=500)
    one, many = (
        lw.select((X, y), ridge=[100, 1e3], folds=2, test=0.2, threads=threads, block_rows=128)
        for threads in (1, 3)
    )
    assert one.to_dict() == many.to_dict()
    assert one.to_dict()["rows"]["used"] == 400
    assert one.test_loss == pytest.approx(one.best.cv_loss, rel=0.2)


def test_categories_too_large_for_any_dense_matrix():
    rng = np.random.default_rng(0)
    a, b = rng.integers(6_000, size=(2, 20_000))
    y = rng.normal(size=6_000)[a] + rng.normal(size=6_000)[b] + rng.normal(0, 2, 20_000)
    table = {"a": a, "b": b, "y": y}
    ridge = lw.Ridge([0.4, 4, 40], standardize=False)
    found = lw.select(table, "y ~ factor(a) + factor(b)", ridge=ridge, folds=3)
    # The best penalty is the noise's variance over that of the effects.
    assert found.best.ridge == 4
    assert 2 < found.best.cv_loss < y.std()


def test_what_cannot_be_done_says_so():
    X, y, _ = words("binomial", n=500)
    with pytest.raises(lw.LeastwiseError, match="folds=10"):
        lw.select((X, y), ridge=[1, 10], folds="loo")
    with pytest.raises(lw.LeastwiseError, match="ridge="):
        lw.select((X[:, [*range(520)] * 9], y), family="binomial")
    with pytest.raises(lw.LeastwiseError, match="takes no formula"):
        lw.select((X, y), "y ~ x1")
