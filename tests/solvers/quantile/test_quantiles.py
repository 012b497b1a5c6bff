"""Quantile regression, against SciPy's linear programming. The data is simulated."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linprog

import leastwise as lw

pytestmark = pytest.mark.filterwarnings("ignore::leastwise.LeastwiseWarning")


def simulate(n_rows, kind="plain"):
    rng = np.random.default_rng(0)
    x, group = rng.normal(size=n_rows), rng.random(n_rows) < 0.4
    y = 1 + x + (1 + 9 * group) * rng.standard_t(3, n_rows)
    if kind == "counts":
        y = rng.poisson(np.exp(0.5 + 0.1 * x)).astype(float)
    order = np.argsort(y) if kind == "sorted" else np.arange(n_rows)
    X = np.column_stack([x, group, np.arange(n_rows) < 3])
    return X[order], y[order], rng.uniform(0.5, 2, n_rows)


def pinball(residuals, quantile):
    return np.maximum(quantile * residuals, (quantile - 1) * residuals)


def least_loss(X, y, weights, quantile):
    """From the dual programme."""
    design, bounds = np.c_[np.ones(len(y)), X], np.outer(weights, [quantile - 1, quantile])
    return -linprog(-y, A_eq=design.T, b_eq=np.zeros(design.shape[1]), bounds=bounds).fun


@pytest.mark.parametrize("kind", ["plain", "counts", "sorted"])
@pytest.mark.parametrize("n_rows", [200, 11_000])
def test_the_loss_is_the_least_there_is(n_rows, kind):
    X, y, weights = simulate(n_rows, kind)
    model = lw.fit_arrays(X, y, weights=weights, quantile=[0.5, 0.9])
    for coef, quantile in zip(model.coef.T, (0.5, 0.9), strict=True):
        loss = weights @ pinball(y - coef[0] - X @ coef[1:], quantile)
        assert_allclose(loss, least_loss(X, y, weights, quantile), rtol=1e-9)


def test_threads_change_no_bit():
    X, y, _ = simulate(150_000)
    one, two = (lw.fit_arrays(X, y, quantile=0.9, threads=count) for count in (1, 2))
    assert_array_equal([one.coef, one.std_errors], [two.coef, two.std_errors])


def test_errors_are_the_asymptotic_ones_under_normal_noise():
    rng = np.random.default_rng(0)
    model = lw.fit_arrays(rng.normal(size=40_000), rng.normal(size=40_000), quantile=0.5)
    assert_allclose(model.std_errors, np.sqrt(np.pi / 2 / 40_000), rtol=0.12)


def test_clock_time_is_as_good_as_seconds():
    _, y, _ = simulate(300)
    near, far = (lw.fit_arrays(np.arange(300.0) + t, y, quantile=0.3) for t in (0, 1.7e9))
    assert_allclose(far.coef[1], near.coef[1], rtol=1e-9)


def test_outputs_scores_crossing_and_saving(tmp_path):
    x = np.linspace(-0.3, 2, 300)
    rows = pd.DataFrame({"x": x, "y": np.maximum(x, 0) * np.random.default_rng(0).normal(size=300)})
    rows.loc[0, "x"] = -3
    lw.fit(rows, "y ~ x", quantile=[0.1, 0.9]).save(tmp_path / "m.json")
    model = lw.load(tmp_path / "m.json")
    assert "quantiles-cross" in [note.code for note in model.notes]
    residuals = rows["y"] - model.predict(rows)["y_q0.9_prediction"].to_numpy()
    assert f"{pinball(residuals, 0.9).mean():.4g}" in str(model.score(rows))


@pytest.mark.parametrize("option", [{"family": "poisson"}, {"robust": True}])
def test_what_cannot_be_combined_is_named(option):
    X, y, _ = simulate(50, "counts")
    with pytest.raises(lw.LeastwiseError, match=f"with {next(iter(option))}="):
        lw.fit_arrays(X, y, quantile=0.5, **option)
