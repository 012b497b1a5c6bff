"""A descent converges, or says why not."""

import re

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from oracles import codes
from solvers.descent.answers import METHODS, gap, message, minimum, narrow, solver, words

import leastwise as lw


def steepest(X):
    return np.linalg.eigvalsh(np.corrcoef(X.T))[-1]


def advised(text):
    return float(re.search(r"--rate ([\d.e+-]+),", text)[1])


def stable(error):
    return float(re.search(r"stable rate.* is ([\d.e+-]+)\.\n", str(error.value))[1])


def descend(X, y, method="gd", **options):
    return lw.fit_arrays(X, y, solver=lw.GradientDescent(method, **options))


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize(("excess", "max_iter"), [(1.01, None), (1.5, 5), (1e200, None)])
def test_divergence_gives_the_largest_stable_rate(standardize, excess, max_iter):
    X, y, _ = narrow()
    limit = 2 / (steepest(X) if standardize else np.linalg.norm(sm.add_constant(X), 2) ** 2 / 200)
    with pytest.raises(lw.LeastwiseError, match="diverged") as error:
        descend(X, y, rate=limit * excess, max_iter=max_iter, standardize=standardize)
    assert 0.99 * limit <= stable(error) <= limit


@pytest.mark.parametrize("method", ["gd", "momentum", "sgd"])
def test_the_rate_advised_after_divergence_arrives(method):
    X, y, _ = narrow()
    with pytest.raises(lw.LeastwiseError, match="diverged") as error:
        descend(X, y, method, rate=5)
    model = descend(X, y, method, rate=advised(error.value.message))
    assert_allclose(model.coef, minimum(X, y), rtol=1e-2)
    assert codes(model) == []


def test_a_classifier_diverges_too():
    X, y, _ = narrow("binomial")
    with pytest.raises(lw.LeastwiseError, match="diverged") as error:
        descend(X, y == 1, rate=500, max_iter=200)
    assert stable(error) == pytest.approx(8 / steepest(X), rel=0.01)


def test_a_wide_descent_diverges_too():
    X, y, _ = words()
    with pytest.raises(lw.LeastwiseError, match="diverged") as error:
        descend(X, y, rate=3)
    assert stable(error) == pytest.approx(2 / steepest(X.toarray()), rel=0.01)


@pytest.mark.parametrize(("share", "code"), [(1.99, "oscillating"), (1e-4, "rate-too-small")])
def test_a_poor_rate_gets_a_note_with_a_better_one(share, code):
    X, y, _ = narrow()
    model = descend(X, y, rate=share / steepest(X), max_iter=200)
    assert codes(model) == ["not-converged", code]
    assert codes(descend(X, y, rate=advised(message(model, code)), max_iter=200)) == []


def test_oscillation_is_noted_even_if_it_arrives():
    X, y, _ = narrow()
    model = descend(X, y, rate=1.95 / steepest(X))
    assert codes(model) == ["oscillating"]
    assert_allclose(model.coef, minimum(X, y), rtol=1e-6)


@pytest.mark.parametrize("method", METHODS)
def test_running_out_of_steps_warns_and_gives_no_tests(method):
    X, y, _ = narrow()
    with pytest.warns(lw.LeastwiseWarning, match="did not converge in 1 "):
        model = descend(X, y, method, max_iter=1)
    assert not solver(model)["converged"]
    assert np.isnan(model.std_errors).all()
    residuals = y - sm.add_constant(X) @ model.coef
    assert model.statistics[0]["r_squared"] == pytest.approx(1 - np.mean(residuals**2) / y.var())


def test_columns_in_their_own_units_do_not_blow_up_sgd():
    rng = np.random.default_rng(0)
    area = rng.uniform(500, 4_000, 200)
    price = 70 + 0.198 * area + rng.normal(0, 20, 200)
    assert_allclose(descend(area, price, "sgd").coef, np.polyfit(area, price, 1)[::-1], rtol=1e-2)
    raw = descend(area, price, "sgd", standardize=False, max_iter=50)
    assert codes(raw) == ["not-converged"]
    assert abs(raw.coef[1]) < 1


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("apart", [1e-1, 1e-3, 1e-6])
def test_a_narrow_valley_is_not_taken_for_the_minimum(method, apart):
    X, y, _ = narrow(n=60)
    X[:, 2] = X[:, 0] + apart * np.random.default_rng(5).normal(size=60)
    model = descend(X, y, method, max_iter=150)
    right = np.allclose(model.coef, np.linalg.lstsq(sm.add_constant(X), y)[0], rtol=1e-3)
    assert right or "not-converged" in codes(model)


@pytest.mark.parametrize("method", ["cg", "lbfgs", "momentum"])
@pytest.mark.parametrize(("apart", "ridge"), [(1e-2, 0), (1e-4, 0), (1e-4, 1e-6)])
def test_nor_is_one_among_many_columns(method, apart, ridge):
    rng = np.random.default_rng(0)
    X, y, _ = words(n=2_000)
    X = X.tolil()
    X[:, [1]] = X[:, [0]].toarray() * (1 + apart * rng.normal(size=(2_000, 1)))
    model = lw.fit_arrays(X, y, ridge=ridge, solver=lw.GradientDescent(method, max_iter=400))
    assert "not-converged" in codes(model) or gap(model.coef, minimum(X, y, ridge=ridge)) < 1e-3
    assert apart < 1e-2 or method == "momentum" or solver(model)["converged"]


@pytest.mark.parametrize("method", ["gd", "adam", "lbfgs"])
def test_separated_classes_are_an_error(method):
    X, _, _ = narrow()
    with pytest.raises(lw.LeastwiseError, match="separated by x1"):
        descend(X, X[:, 0] > 5, method)


def test_wide_models_without_one_answer_are_errors():
    X, y, _ = words()
    with pytest.raises(lw.LeastwiseError, match=r"only 300 rows[^$]*ridge=1"):
        descend(X[:300], y[:300], "cg")
    with pytest.raises(lw.LeastwiseError, match=r"separate[^$]*ridge=1"):
        descend(X, X[:, [0]].toarray()[:, 0] > 0, "lbfgs")
    with pytest.raises(lw.LeastwiseError, match=r"x\d+ and x\d+ depend on each other"):
        descend(X[:, [*range(520), 7]], y, "cg")
    with pytest.raises(lw.LeastwiseError, match="or a larger one"):
        lw.fit_arrays(X[:, [*range(520), 7]], y, solver="cg", ridge=1e-9)


def test_many_dense_columns_that_only_together_separate_the_classes():
    X = np.random.default_rng(0).normal(size=(700, 510))
    with pytest.raises(lw.LeastwiseError, match="separate"):
        descend(X, X.sum(axis=1) > 0, "lbfgs")
