"""What a user sees of models that combine losses, penalties and terms. The data is simulated."""

import pickle

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import nnls

import leastwise as lw
from leastwise.model.questions.averages import Averager
from leastwise.sklearn import Classifier, Regressor
from leastwise.solvers.core import frame, results


def simulate(n, n_levels):
    rng = np.random.default_rng(0)
    (x, z, w), g = rng.random((3, n)), np.arange(n) % n_levels
    y = np.sin(4 * x + g / 9) + 2 * z - w + rng.normal(size=n_levels)[g] + rng.normal(0, 0.3, n)
    return pl.DataFrame({"x": x, "z": z, "w": w, "g": [f"g{k}" for k in g], "y": y})


ROWS = simulate(400, 40)


@pytest.fixture(scope="module")
def held():
    return lw.fit(ROWS, "y ~ z + w", increasing="w")


def test_a_coefficient_at_its_bound_has_no_error_anywhere(held):
    assert "The prediction never falls with w." in str(held)
    assert "0, at its bound; no error" in str(held)
    (effect,) = held.effects(ROWS, "w").to_dict()["effects"]
    tests = held.test("w")
    for found in (effect, tests.to_dict()["tests"][0], held.to_dict()["coefficients"][2]):
        assert (found["estimate"], found["std_error"], found["p_value"]) == (0, None, None)
    assert "at-bound" in {note.code for note in tests.notes}


def test_a_held_model_is_neither_updated_nor_tested_against_another(held):
    with pytest.raises(lw.FitError, match="held to rise or fall"):
        held.update(simulate(50, 5))
    assert not lw.compare(lw.fit(ROWS, "y ~ w", increasing="w"), held).to_dict()["tests"]


@pytest.mark.parametrize(
    ("formula", "name", "message"),
    [
        ("y ~ x + g", "g", "g is used as levels"),
        ("y ~ x | g", "g", "g is used as levels"),
        ("y ~ poly(x, 2)", "x", r"poly\(x, 2\) cannot be held"),
        ("y ~ x * z", "x", "x:z cannot be held"),
        ("y ~ z", "x", "no input of the model"),
    ],
)
@pytest.mark.parametrize("run", [lw.fit, lw.select])
def test_what_cannot_obey_is_named(run, formula, name, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        run(ROWS, formula, increasing=name)


def test_each_of_many_groups_obeys():
    model = lw.fit(ROWS, "y ~ z + w", by="g", increasing=".")
    for (name,), rows in ROWS.group_by("g"):
        cells = rows["z", "w", "y"].to_numpy()
        cells = cells - cells.mean(axis=0)
        assert_allclose(model.group(name).coef[1:], nnls(cells[:, :2], cells[:, 2])[0], atol=1e-9)


def test_scikit_learn_takes_directions_and_opens_pickles_without_them():
    cells = ROWS["z", "w", "y"].to_numpy()
    X, y = (cells - cells.mean(axis=0))[:, :2], cells[:, 2]
    fitted = Regressor(increasing=".").fit(X, y)
    assert_allclose(fitted.coef_, nnls(X, y - y.mean())[0], atol=1e-9)
    assert Classifier(decreasing="x1").fit(X, y > 0).coef_[0] == 0
    del fitted.increasing, fitted.decreasing
    assert pickle.loads(pickle.dumps(fitted)).fit(X, y).coef_[1] < 0


def test_a_lasso_table_lists_plain_columns_and_one_row_for_a_term():
    lines = str(lw.fit(ROWS, "y ~ smooth(x) + z + w | g", lasso=1e4)).splitlines()
    table = lines[lines.index("") + 2 :][:2]
    assert [line.split()[0] for line in table] == ["smooth(x)", "..."]
    assert table[1].endswith("2 terms left the model")


def test_the_table_names_a_smoothed_loss_and_blames_no_residuals():
    model = lw.fit(ROWS, "y ~ smooth(x) + z", quantile=0.5)
    assert "smoothed pinball loss" in str(model)
    assert "se_reason" not in model.to_dict()


def test_frequencies_equal_repeated_rows_in_a_smoothed_quantile():
    counts = np.arange(len(ROWS)) % 3 + 1
    options = {"weights": "n", "weight_kind": "frequency", "quantile": 0.5}
    weighted = lw.fit(ROWS.with_columns(n=counts), "y ~ z + w | g", **options)
    repeated = lw.fit(ROWS[np.arange(len(ROWS)).repeat(counts)], "y ~ z + w | g", quantile=0.5)
    assert_allclose(weighted.coef, repeated.coef, rtol=0.01)
    assert_allclose(weighted.std_errors, repeated.std_errors, rtol=0.05)


@pytest.mark.parametrize("most_joined", [0, 10_000])
def test_eliminated_curves_have_the_dense_intervals_and_tests(most_joined, monkeypatch):
    rows = simulate(900, 30)

    def answers():
        model = lw.fit(rows, "y ~ z + smooth(x, by=g, k=5)", se="classical")
        bands = model.predict(rows, interval="confidence")["lower", "upper"].to_numpy()
        tests = [(test["statistic"], test["df"]) for test in model.test().to_dict()["tests"]]
        errors = [effect["std_error"] for effect in model.effects(rows, "x").to_dict()["effects"]]
        return model._fitted.uncertainty.level_size, bands, tests, errors

    monkeypatch.setattr(results, "MOST_JOINED_LEVELS", most_joined)
    level_size, *by_blocks = answers()
    assert level_size == (1 if most_joined else 5)
    monkeypatch.setattr(frame, "_ELIMINATED_FROM", 1_000)
    for found, dense in zip(by_blocks, answers()[1:], strict=True):
        assert_allclose(found, dense, rtol=1e-4, atol=1e-6)


def test_too_many_groups_of_effects_are_refused_before_any_is_averaged(monkeypatch):
    rows = simulate(6_000, 6_000)
    model = lw.fit(rows, "y ~ x + z")
    monkeypatch.delattr(Averager, "_totals")
    with pytest.raises(lw.LeastwiseError, match="limit of 10,000 effects"):
        model.effects(rows, by="g", block_rows=500)


def test_a_bound_does_not_narrow_the_errors_of_the_other_coefficients():
    rng = np.random.default_rng(0)
    x, noise, error = rng.normal(size=(3, 200))
    v = x + noise / 3
    y = x - v / 2 + error
    model = lw.fit({"x": x, "v": v, "y": y}, "y ~ x + v", increasing="v", se="classical")
    free = np.column_stack([np.ones(200), x, v])
    variance = np.linalg.lstsq(free[:, :2], y)[1][0] / 198
    expected = np.sqrt(variance * np.linalg.inv(free.T @ free).diagonal())
    np.testing.assert_allclose(model.std_errors, [*expected[:2], np.nan])
    for hypothesis, has_test in {
        "v = 0.1": False,
        "x = 1, v = 0": False,
        "x + v = 1": True,
    }.items():
        assert (model.test(hypothesis).to_dict()["tests"][0]["p_value"] is not None) == has_test


def test_slopes_within_levels_are_at_their_bounds_too():
    rows = ROWS.with_columns(k=pl.col("x") > 0.5)
    model = lw.fit(rows, "y ~ z + w * k", increasing="w")
    slopes = [c for c in model.to_dict()["coefficients"] if c["term"].startswith("w")]
    assert [(c["estimate"], c["std_error"]) for c in slopes] == [(0, None)] * 2
    assert model.effects(rows, "w").to_dict()["effects"][0]["std_error"] is None


def test_any_slope_that_a_bound_holds_is_0_without_an_error():
    rows = ROWS.with_columns(k=pl.col("x") > 0.5)
    rows = rows.with_columns(y=pl.col("y") + 5 * pl.col("w") * ~pl.col("k"))
    within = lw.fit(rows, "y ~ z + w * k", increasing="w").effects(rows, "w", by="k").table
    assert within["std_error"].is_null().to_list() == [False, True]
    assert within["estimate"][1] == 0
    curve = lw.fit(ROWS, "y ~ smooth(z)", decreasing="z").effects(ROWS).table
    assert curve.select("estimate", "std_error").row(0) == (0, None)


def test_a_bound_may_hold_one_quantile_and_not_another():
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 5, 500)
    model = lw.fit(
        {"x": x, "y": x * rng.normal(size=500)}, "y ~ x", quantile=[0.2, 0.8], increasing="x"
    )
    assert np.isnan(model.std_errors[1]).tolist() == [True, False]
    assert str(model).count("0, at its bound") == 1


def test_robust_errors_with_absorbed_effects_allow_for_unequal_spread():
    rng = np.random.default_rng(0)
    x, g = rng.normal(size=4_000), np.arange(4_000) % 3
    rows = {"x": x, "g": g, "y": x + g + np.exp(x / 2) * rng.normal(size=4_000)}
    absorbed, plain = (lw.fit(rows, f"y ~ x {f}", robust=True) for f in ("| g", "+ factor(g)"))
    # The plain fit's errors are those of R's lmrob.
    assert absorbed.std_errors[0] == pytest.approx(plain.std_errors[1], rel=0.03)


@pytest.mark.parametrize("loss", [{"robust": True}, {"quantile": 0.5}])
@pytest.mark.parametrize("seed", range(4))
def test_a_bound_that_the_rows_are_far_from_leaves_the_other_errors(loss, seed):
    x, error = np.random.default_rng(seed).normal(size=(2, 150))
    rare = 1.0 * (np.arange(150) < 4)
    rows = {"x": x, "v": rare, "y": x - 30 * rare + error}
    errors = lw.fit(rows, "y ~ x + v", increasing="v", **loss).std_errors
    assert 0.5 < errors[1] * 150**0.5 < 3
    assert np.isnan(errors[2])


@pytest.mark.parametrize("n_levels", [50, 400])
def test_a_new_level_widens_each_quantile_by_the_spread_of_its_levels(n_levels):
    rng = np.random.default_rng(0)
    g, (x, error) = np.arange(60 * n_levels) % n_levels, rng.normal(size=(2, 60 * n_levels))
    # The levels differ more at the top than at the bottom.
    effects = rng.uniform(0, 10, n_levels)
    rows = {"x": x, "g": g, "y": 100 * (x + effects[g] * (1 + error / 2))}
    model = lw.fit(rows, "y ~ x + shrunk(g)", quantile=[0.3, 0.7])
    found = model.predict({"x": [0.0], "g": [-1]}, interval="confidence").row(0, named=True)
    for name, z in {"y_q0.3": -0.5244, "y_q0.7": 0.5244}.items():
        reach = found[f"{name}_upper"] - found[f"{name}_prediction"]
        assert reach == pytest.approx(1.96 * 100 * effects.std() * (1 + z / 2), rel=0.1)


def test_a_new_level_widens_each_response_by_the_spread_of_its_levels():
    rng = np.random.default_rng(0)
    g, noise, effects = np.arange(2_000) % 50, rng.normal(size=(2, 2_000)), rng.normal(size=(2, 50))
    a, b = (effects[:, g] + noise) * [[1], [1e6]]
    model = lw.fit({"a": a, "b": b, "g": g}, "a + b ~ shrunk(g)")
    found = model.predict({"g": [-1]}, interval="confidence").row(0, named=True)
    reaches = [found[f"{name}_upper"] - found[f"{name}_prediction"] for name in "ab"]
    assert reaches == pytest.approx(2 * effects.std(axis=1) * [1, 1e6], rel=0.1)
