"""Every method reaches the minimum, and gradient descent is the textbook's."""

import json

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from oracles import codes
from scipy.special import expit
from solvers.descent.answers import CLASSES, METHODS, minimum, narrow, solver

import leastwise as lw

PAIRS = [(m, f) for m in METHODS for f in CLASSES if m != "cg" or f == "gaussian"]


def digits(method):
    return 1e-2 if method in ("sgd", "adam") else 1e-6


def plane(n=40):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(n, 2)) * [1, 2] + [1, -0.5]
    return X, 2 + X @ [1.5, -1] + rng.normal(size=n)


def textbook(A, y, rate, steps, start=0.0, inertia=0.0, ridge=0.0, h=lambda scores: scores):
    path, velocity = [start + np.zeros(A.shape[1])], 0
    for _ in range(steps):
        w = path[-1]
        gradient = (A.T @ (h(A @ w) - y) + ridge * np.r_[0, w[1:]]) / len(y)
        velocity = inertia * velocity - rate * gradient
        path.append(w + velocity)
    return np.array(path)


@pytest.mark.parametrize(
    ("method", "start", "ridge"),
    [("gd", None, 0), ("gd", (1, -2, 3), 0), ("gd", None, 7), ("momentum", None, 0)],
)
def test_the_textbook_step_for_step(method, start, ridge):
    X, y = plane()
    asked = lw.GradientDescent(method, rate=0.05, max_iter=30, start=start, standardize=False)
    model = lw.fit_arrays(X, y, solver=asked, ridge=lw.Ridge(ridge, standardize=False))
    A, inertia = sm.add_constant(X), 0.9 * (method == "momentum")
    path = textbook(A, y, 0.05, 30, np.array(start or 0.0), inertia, ridge)
    cost = (np.square(path @ A.T - y).sum(axis=1) + ridge * np.square(path[:, 1:]).sum(axis=1)) / 80
    assert solver(model)["path_steps"] == list(range(31))
    assert_allclose(solver(model)["path"], path, atol=1e-12)
    assert_allclose(solver(model)["cost"], cost, rtol=1e-12)
    assert_allclose(model.coef, path[-1], rtol=1e-12)


def test_the_textbook_for_a_classifier():
    X, y = plane()
    asked = lw.GradientDescent(rate=0.3, max_iter=20, standardize=False)
    model = lw.fit_arrays(X, y > 4, solver=asked)
    expected = textbook(sm.add_constant(X), y > 4, 0.3, 20, h=expit)
    assert_allclose(solver(model)["path"], expected, atol=1e-12)
    assert solver(model)["cost"][0] == pytest.approx(np.log(2))


def test_by_default_the_steps_are_on_standardised_columns():
    X, y, _ = narrow()
    model = lw.fit_arrays(X, y, solver=lw.GradientDescent(rate=0.1, max_iter=12))
    w = textbook(sm.add_constant((X - X.mean(0)) / X.std(0)), y, 0.1, 12)[-1]
    slopes = w[1:] / X.std(0)
    assert_allclose(model.coef, [w[0] - X.mean(0) @ slopes, *slopes], rtol=1e-10)


@pytest.mark.parametrize(("method", "family"), PAIRS)
@pytest.mark.parametrize(("ridge", "weighted"), [(0, False), (20, True)])
def test_each_method_reaches_each_minimum(method, family, ridge, weighted):
    X, y, weights = narrow(family)
    weights = weights if weighted else None
    given = {"weights": weights, "weight_kind": "precision"} if weighted else {}
    model = lw.fit_arrays(X, y, family=family, ridge=ridge, **given, solver=method)
    assert_allclose(model.coef, minimum(X, y, family, ridge, weights), rtol=digits(method))
    report = solver(model)
    assert (report["name"], report["converged"]) == (method, True)
    assert len(report["cost"]) == report["iterations"] + 1
    assert_allclose(report["path"][-1], model.coef.ravel("F"), rtol=1e-9)


@pytest.mark.parametrize("method", METHODS)
def test_several_outputs_of_unlike_sizes(method):
    X, y, _ = narrow()
    Y = np.column_stack([y, 1e-4 * (X[:, 0] + narrow(seed=1)[1])])
    assert_allclose(lw.fit_arrays(X, Y, solver=method).coef, minimum(X, Y), rtol=digits(method))


@pytest.mark.parametrize("method", ["gd", "lbfgs"])
def test_a_converged_fit_has_the_usual_errors(method):
    X, y, _ = narrow("binomial")
    expected = sm.Logit(y, sm.add_constant(X)).fit(disp=0)
    model = lw.fit_arrays(X, y, family="binomial", solver=method)
    assert_allclose(model.std_errors, expected.bse, rtol=1e-5)
    assert solver(model)["cost"][-1] == pytest.approx(-expected.llf / len(y))


@pytest.mark.parametrize("method", ["sgd", "adam"])
@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_a_sorted_file_in_many_blocks(method, family, tmp_path):
    X, y, _ = narrow(family, 3_000)
    rows = np.column_stack([X, y])[np.argsort(y)]
    np.savetxt(tmp_path / "sorted.csv", rows, delimiter=",", header="a,b,c,y", comments="")
    # An epoch then draws only some of the rows.
    asked = lw.GradientDescent(method, batch_size=4)
    model = lw.fit(tmp_path / "sorted.csv", "y ~ .", family=family, solver=asked, block_rows=250)
    assert solver(model)["converged"]
    assert_allclose(model.coef, minimum(X, y, family), rtol=1e-2)


@pytest.mark.parametrize("method", ["sgd", "adam"])
def test_the_seed_decides_the_batches(method):
    X, y, _ = narrow()
    first, again, other = (
        lw.fit_arrays(X, y, solver=lw.GradientDescent(method, seed=seed)).coef for seed in (1, 1, 2)
    )
    assert_array_equal(first, again)
    assert (first != other).all()


@pytest.mark.parametrize("method", METHODS)
def test_threads_change_no_bit(method):
    family = "gaussian" if method == "cg" else "binomial"
    X, y, _ = narrow(family, 400)
    one, many = (
        lw.fit_arrays(X, y, family=family, solver=method, threads=threads, block_rows=100)
        for threads in (1, 3)
    )
    assert one.to_dict() == many.to_dict()


def test_a_step_of_narrow_least_squares_costs_no_pass():
    X, y, _ = narrow()
    report = solver(lw.fit_arrays(X, y, solver="gd"))
    assert report["iterations"] > 20
    assert report["passes"] == solver(lw.fit_arrays(X, y))["passes"]


def test_the_rate_is_chosen_from_the_curvature():
    X, y, _ = narrow()
    report = solver(lw.fit_arrays(X, y, solver="gd"))
    assert report["rate"] == pytest.approx(1 / np.linalg.eigvalsh(np.corrcoef(X.T))[-1])
    assert (np.diff(report["cost"]) <= 1e-15).all()


@pytest.mark.parametrize("method", ["gd", "lbfgs", "cg"])
def test_dependent_columns_are_named_as_in_a_direct_fit(method):
    X, y, _ = narrow()
    model = lw.fit_arrays(np.column_stack([X, X[:, 0] - X[:, 1]]), y, solver=method)
    assert_allclose(model.coef, [*minimum(X, y), np.nan], rtol=1e-6)
    assert "aliased" in codes(model)


def test_the_command_and_the_saved_record(command, examples, tmp_path):
    flags = ["--solver", "gd", "--no-standardize", "--rate", 0.5, "--max-iter", 5, "--start", "1,2"]
    done = command("fit", examples / "sine.csv", "y ~ x", *flags, "--json", "-o", "model.json")
    x, y = np.loadtxt(examples / "sine.csv", delimiter=",", skiprows=1).T
    report = json.loads(done.stdout)["solver"]
    assert_allclose(report["path"], textbook(sm.add_constant(x), y, 0.5, 5, np.array([1, 2])))
    assert solver(lw.load(tmp_path / "model.json")) == report


@pytest.mark.parametrize(
    "options",
    [
        {"method": "newton"},
        {"rate": 0},
        {"rate": float("nan")},
        {"tol": 2},
        {"max_iter": 0},
        {"start": [1, float("inf")]},
        {"method": "cg", "rate": 0.1},
        {"batch_size": 8},
    ],
)
def test_wrong_options(options):
    with pytest.raises(lw.LeastwiseError, match=r"cannot be|no use for"):
        lw.GradientDescent(**options)


def test_options_that_do_not_suit_the_model():
    X, y, _ = narrow("binomial")
    with pytest.raises(lw.LeastwiseError, match='"cg" is for least squares'):
        lw.fit_arrays(X, y, family="binomial", solver="cg")
    with pytest.raises(lw.LeastwiseError, match="2 values, but the model has 4"):
        lw.fit_arrays(X, y, solver=lw.GradientDescent(start=[0, 1]))
