"""Sparse input, vast categories, and more columns than rows."""

import tracemalloc
from contextlib import contextmanager

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from oracles import codes
from scipy import sparse
from sklearn.linear_model import Ridge
from solvers.descent.answers import CLASSES, METHODS, gap, message, minimum, narrow, solver, words

import leastwise as lw


@contextmanager
def at_most(megabytes):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < megabytes * 2**20
    finally:
        tracemalloc.stop()


def flat(n=60, p=700, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) * rng.uniform(0.1, 10, p) + rng.normal(0, 5, p)
    return X, X[:, :20].sum(axis=1) + rng.normal(size=n), rng.uniform(0.3, 3, n)


@pytest.mark.parametrize(
    ("method", "family"), [(m, f) for m in METHODS for f in CLASSES if m != "cg" or f == "gaussian"]
)
def test_each_method_on_sparse_rows(method, family):
    X, y, weights = words(family)
    asked = lw.GradientDescent(method, batch_size=128 if method in ("sgd", "adam") else None)
    model = lw.fit_arrays(
        X, y, family=family, ridge=200, weights=weights, weight_kind="precision", solver=asked
    )
    assert solver(model)["converged"]
    assert "path" not in solver(model)
    limit = 1e-2 if asked.batch_size else 2e-6
    assert gap(model.coef, minimum(X, y, family, 200, weights)) < limit


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_no_penalty(family):
    X, y, _ = words(family, n=5_000)
    model = lw.fit_arrays(X, y, family=family, solver="lbfgs")
    assert gap(model.coef, minimum(X, y, family)) < 1e-6
    assert codes(model) == ["no-standard-errors"]


@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array])
@pytest.mark.parametrize("columns", [slice(5), slice(None)])
def test_every_format_gives_scikit_learns_ridge(kind, columns):
    X, y, _ = words(n=400)
    X = kind(X[:, columns])
    expected = Ridge(3).fit(X.toarray(), y)
    model = lw.fit_arrays(X, y, ridge=lw.Ridge(3, standardize=False))
    assert gap(model.coef, np.r_[expected.intercept_, expected.coef_]) < 1e-9
    assert_allclose(model.predict(X)["prediction"], expected.predict(X.toarray()))


def test_repeated_entries_and_integers_leave_the_input_alone():
    X, y, _ = words()
    twice = sparse.csr_array((np.repeat(X.data > 1, 2) + 1, np.repeat(X.indices, 2), 2 * X.indptr))
    model = lw.fit_arrays(twice, y, ridge=5, solver="cg")
    assert twice.nnz == 2 * X.nnz
    assert gap(model.coef, minimum(twice, y, ridge=5)) < 1e-6


@pytest.mark.parametrize("ridge", [0, 5])
def test_empty_and_constant_columns_are_dropped(ridge):
    X, y, _ = words(n=2_000)
    padded = sparse.hstack([X, sparse.csr_array((2_000, 1)), np.full((2_000, 1), 0.1)])
    model = lw.fit_arrays(padded, y, ridge=ridge, solver="cg")
    assert gap(model.coef[:-2], minimum(X, y, ridge=ridge)) < 1e-6
    assert np.isnan(model.coef[-2:]).all()
    assert "x521 and x522" in message(model, "aliased")


def test_a_column_far_from_zero():
    X, y, _ = words()
    X = sparse.hstack([X, 1.7e9 + y[:, None] + narrow(n=900)[2][:, None]])
    model = lw.fit_arrays(X, y, ridge=5, solver="cg")
    assert gap(model.coef[1:], minimum(X, y - y.mean(), ridge=5)[1:]) < 1e-6


def test_nan_is_missing_and_infinity_an_error():
    X, y, _ = words()
    X.data[X.indptr[3]], y[10] = np.nan, np.nan
    kept = np.setdiff1d(range(900), [3, 10])
    model = lw.fit_arrays(X, y, ridge=5, solver="cg")
    assert model.to_dict()["rows"]["used"] == 898
    assert gap(model.coef, minimum(X[kept], y[kept], ridge=5)) < 1e-6
    X.data[X.indptr[4]] = 100
    assert model.predict(X)["flag"][2:5].fill_null("").to_list() == ["", "missing", "extrapolation"]
    X.data[X.indptr[7]] = np.inf
    with pytest.raises(lw.LeastwiseError, match=r"row index 7.*infinite"):
        lw.fit_arrays(X, y, ridge=5, solver="cg")


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_sparse_input_is_never_dense(family, tmp_path):
    X, y, _ = words(family, n=6_000, p=3_000)  # 144 MB if it were
    with at_most(30):
        model = lw.fit_arrays(X, y, family=family, ridge=lw.Ridge(2, standardize=False))
        model.save(tmp_path / "model.json")
        loaded = lw.load(tmp_path / "model.json")
        predicted, score = loaded.predict(X), loaded.score((X, y))
    assert predicted.equals(model.predict(X))
    residuals = y - predicted["p_1" if CLASSES[family] else "prediction"].to_numpy()
    # The gradient is 0 at the minimum.
    assert_allclose(X.T @ residuals, 2 * model.coef[1:], atol=1e-5)
    if family == "gaussian":
        assert score["rmse"] == pytest.approx(np.sqrt(np.mean(residuals**2)))
    else:
        assert score["log_loss"] == pytest.approx(-np.log(1 - np.abs(residuals)).mean())
    assert solver(model)["name"] == ("lbfgs" if CLASSES[family] else "cg")
    assert solver(model)["name"] in message(model, "solver-chosen")
    with pytest.raises(lw.LeastwiseError, match="no standard errors"):
        loaded.predict(X, interval="confidence")


def test_a_category_of_100_000_levels():
    rng = np.random.default_rng(0)
    user, x = rng.permutation(200_000) % 100_000, rng.normal(size=200_000)
    y = rng.normal(size=100_000)[user] + 2 * x + rng.normal(size=200_000)
    table = pl.DataFrame({"user": user, "x": x, "y": y})
    # A dense matrix would take 160 GB.
    model = lw.fit(table, "y ~ x + factor(user)")
    x_means, y_means = np.bincount(user, x) / 2, np.bincount(user, y) / 2
    within = x - x_means[user]
    slope = within @ y / (within @ within)
    effects = y_means - slope * x_means
    assert gap(model.coef, np.r_[effects[0], slope, effects[1:] - effects[0]]) < 1e-6
    assert model.statistics[0]["df_residual"] == 99_999
    assert {"solver-chosen", "no-standard-errors"} <= set(codes(model))
    new = model.predict({"user": [7, -1], "x": [1.0, 1.0]})
    assert new["prediction"].to_list() == [pytest.approx(effects[7] + slope, abs=1e-5), None]


@pytest.mark.parametrize("formula", ["y ~ g * x", "y ~ 0 + g + spline(x, 3)", "y + z ~ g + x"])
@pytest.mark.parametrize(
    "ridge", [lw.Ridge(30), lw.Ridge(2, standardize=False), lw.Ridge(30, penalize_intercept=True)]
)
def test_formulas_have_the_penalty_of_a_direct_fit(formula, ridge):
    rng = np.random.default_rng(0)
    size = 260 if "*" in formula else 510
    g, x = np.arange(1_600) % size, rng.normal(3, 2, 1_600)
    y = rng.normal(size=size)[g] + x + rng.normal(size=1_600)
    table = {"g": [f"g{level}" for level in g], "x": x, "y": y, "z": 1e3 * np.sin(y)}
    wide, direct = (lw.fit(table, formula, ridge=ridge, solver=s) for s in ("cg", "direct"))
    assert solver(wide)["converged"]
    assert gap(wide.coef, direct.coef) < 1e-6
    for found, expected in zip(wide.statistics, direct.statistics, strict=True):
        assert found["r_squared"] == pytest.approx(expected["r_squared"])


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
def test_the_dual(standardize, kind):
    X, y, weights = flat()
    Y = np.column_stack([y, X[:, 0]])
    model = lw.fit_arrays(kind(X), Y, weights=weights, ridge=lw.Ridge(50, standardize))
    assert solver(model)["name"] == "dual"
    assert "dual" in message(model, "solver-chosen")
    assert gap(model.coef, minimum(X, Y, "gaussian", 50, weights, standardize)) < 1e-9
    Z = (X - np.average(X, 0, weights)) * np.sqrt(weights)[:, None]
    Z /= np.sqrt(np.square(Z).sum(axis=0) / weights.sum()) if standardize else 1
    squares = np.linalg.svdvals(Z) ** 2
    assert model.statistics[0]["df_residual"] == pytest.approx(59 - sum(squares / (squares + 50)))


@pytest.mark.parametrize("ridge", [1e-10, 1e-4, 1, 1e9])
def test_the_dual_without_an_intercept_at_any_strength(ridge):
    X, y, _ = flat(150)
    model = lw.fit_arrays(X, y, intercept=False, ridge=lw.Ridge(ridge, standardize=False))
    u, s, vt = np.linalg.svd(X, full_matrices=False)
    assert gap(model.coef, vt.T @ (s / (s**2 + ridge) * (u.T @ y))) < 1e-8
    assert solver(model)["converged"]


@pytest.mark.parametrize("standardize", [True, False])
def test_a_tiny_penalty_on_rows_that_contradict_each_other(standardize):
    X, y, _ = flat(30)
    ridge = lw.Ridge(1e-11, standardize)
    twice = lw.fit_arrays(np.vstack([X, X]), np.r_[y + 1, y - 1], ridge=ridge)
    assert gap(twice.coef, lw.fit_arrays(X, y, ridge=ridge).coef) < 1e-4
    # Descent cannot feel so weak a penalty.
    with pytest.raises(lw.LeastwiseError, match="do not determine"):
        lw.fit_arrays(X, y, ridge=ridge, solver="cg")


@pytest.mark.parametrize(("decay", "name"), [(0, "cg"), (1, "dual")])
def test_a_costly_dual_waits_for_a_few_steps(decay, name):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1_500, 6_000)) / np.arange(1, 6_001) ** decay
    y, ridge = X @ rng.normal(size=6_000), 1e-3 if decay else 5e4
    model = lw.fit_arrays(X, y, ridge=lw.Ridge(ridge, standardize=False))
    assert solver(model)["name"] == name
    slopes = X.T @ (y - model.coef[0] - X @ model.coef[1:]) / ridge
    assert gap(model.coef[1:], slopes) < 1e-5


def test_auto_stays_direct_where_that_is_cheap_or_needed():
    X, y, _ = words()
    model = lw.fit_arrays(X, y, ridge=5, se="classical")
    assert solver(model)["name"] == "direct"
    assert np.isfinite(model.std_errors).all()
    assert solver(lw.fit_arrays(X[:400], y[:400], ridge=5, se="hc1"))["name"] == "direct"


def test_robust_errors_that_cannot_be_given_are_noted():
    X, y, _ = words()
    model = lw.fit_arrays(X, y, ridge=5, se="hc1", solver="cg")
    assert np.isnan(model.std_errors).all()
    assert "no-standard-errors" in codes(model)


@pytest.mark.parametrize(
    ("family", "n", "method"),
    [("gaussian", 300, "auto"), ("gaussian", 900, "cg"), ("multinomial", 300, "auto")],
)
def test_threads_change_no_bit(family, n, method):
    X, y, _ = words(family, n)
    options = {"family": family, "ridge": 20, "solver": method, "block_rows": 64}
    one, many = (lw.fit_arrays(X, y, threads=threads, **options) for threads in (1, 3))
    assert one.to_dict() == many.to_dict()
