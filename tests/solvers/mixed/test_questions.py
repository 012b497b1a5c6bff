"""What a mixed model answers. Figures are those of lmerTest 3.1, or of balanced designs."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from solvers.mixed.groups import groups

import leastwise as lw
from leastwise.sklearn import Regressor

TABLE = groups()


@pytest.fixture(scope="module")
def slopes():
    return lw.fit(TABLE, "y ~ treated + x + (x | g)", se="classical")


def test_tests_have_satterthwaites_degrees_of_freedom():
    model = lw.fit(TABLE, "y ~ kind + x + (x | g)", se="classical")
    kind, contrast = model.test("kind", "kind[b] = kind[c]").to_dict()["tests"]
    assert (kind["statistic"], kind["df_residual"]) == pytest.approx((0.59658, 31.1133), rel=1e-3)
    assert (contrast["df_residual"], contrast["p_value"]) == pytest.approx((30.854, 0.471355), 1e-4)


def test_a_split_plot_compares_its_whole_plots_on_their_own_error():
    rng = np.random.default_rng(1)
    y = rng.normal(size=(5, 1, 1)) + rng.normal(size=(5, 3, 1)) + rng.normal(size=(5, 3, 4))
    block, kind, dose = (each.ravel() for each in np.indices(y.shape))
    table = {"block": block, "kind": kind.astype(str), "dose": dose.astype(str), "y": y.ravel()}
    model = lw.fit(table, "y ~ factor(kind) * factor(dose) + (1 | block/kind)")
    plots = y.mean(axis=2)
    left = plots - plots.mean(axis=0) - plots.mean(axis=1, keepdims=True) + plots.mean()
    variance, means = np.square(left).sum() / 8, plots.mean(axis=0)
    pair = model.effects(table, "kind", pairs=True).to_dict()["effects"][0]
    gap, error = means[1] - means[0], np.sqrt(2 * variance / 5)
    tukey = stats.studentized_range.sf(abs(gap) / error * 2**0.5, 3, 8)
    assert (pair["estimate"], pair["std_error"], pair["p_value"]) == pytest.approx(
        (gap, error, tukey)
    )
    (test,) = model.test("factor(kind)").to_dict()["tests"]
    assert test["p_value"] == pytest.approx(stats.f.sf(5 * means.var(ddof=1) / variance, 2, 8))


def test_an_average_slope_is_that_of_the_population(slopes):
    (effect,) = slopes.effects(TABLE, "x").to_dict()["effects"]
    assert (effect["estimate"], effect["std_error"]) == pytest.approx((0.2777891, 0.1279389), 1e-5)


def test_compare_gives_likelihood_ratio_tests(slopes):
    smaller = [lw.fit(TABLE, f"y ~ treated + x {terms}") for terms in ("", "+ (1 | g)")]
    tests = lw.compare(*smaller, slopes).to_dict()["tests"]
    assert_allclose([(t["statistic"], t["df"]) for t in tests], [(51.4475, 1), (56.31609, 2)], 1e-6)
    # Its columns lie in the span of the groups', but it is no special case.
    other = lw.fit(TABLE, "y ~ kind")
    assert not lw.compare(other, smaller[1]).to_dict()["tests"]


def test_intervals_of_known_and_new_levels_follow_from_hendersons_equations(slopes, tmp_path):
    slopes.save(tmp_path / "model.json")
    model, x = lw.load(tmp_path / "model.json"), TABLE["x"].to_numpy()
    (found,), noise = model.to_dict()["smoothing"], model.statistics[0]["residual_sd"]
    spread = np.outer(found["sds"], found["sds"]) * found["correlation"]
    z = np.eye(36)[TABLE["g"]][:, :, None] * np.column_stack([x**0, x])[:, None]
    columns = np.column_stack([x**0, TABLE["treated"], x, z.reshape(len(x), -1)])
    precision = columns.T @ columns / noise**2
    precision[3:, 3:] += np.kron(np.eye(36), np.linalg.inv(spread))
    covariance = np.linalg.inv(precision)
    errors = [level["std_error"] for level in found["levels"]]
    assert_allclose(errors, np.sqrt(covariance.diagonal()[3:]), rtol=1e-5)
    known, new = np.array([1, 0, 2, 1, 2]), np.array([1, 0, 2])
    variances = [known @ covariance[:5, :5] @ known, new @ covariance[:3, :3] @ new]
    variances[1] += known[3:] @ spread @ known[3:]
    rows = model.predict({"g": [0, 99], "treated": [0, 0], "x": [2, 2]}, interval="confidence")
    reach = (rows["upper"] - rows["prediction"]) / np.sqrt(variances)
    assert 1.96 < reach[0] < 1.98
    assert stats.t.ppf(0.975, 35) - 1e-4 < reach[1] < stats.t.ppf(0.975, 31)
    assert rows["prediction"][1] == pytest.approx(model.coef[:3] @ new)


def test_the_equation_gives_each_levels_line(slopes):
    names = {}
    exec(slopes.equation("python"), names)
    rows = TABLE[:3].with_columns(g=pl.Series([0, 1, 99]))
    own = [names["predict"](row) for row in rows.select("treated", "x", "g").to_dicts()]
    assert_allclose(own, slopes.predict(rows)["prediction"])


def test_scikit_learn_predicts_known_and_new_levels(slopes):
    estimator = Regressor("treated + x + (x | g)").fit(TABLE.drop("y"), TABLE["y"])
    rows = TABLE[:3].with_columns(g=pl.Series([0, 1, 99]))
    assert_allclose(estimator.predict(rows.drop("y")), slopes.predict(rows)["prediction"])


def test_the_report_draws_each_levels_line(slopes):
    *own, typical = slopes.plot("lines", TABLE).axes[0].lines
    rises = [np.polyfit(*line.get_data(), 1)[0] for line in (*own, typical)]
    assert len(own) == 36
    assert (rises[0], rises[-1]) == pytest.approx((0.2777891 - 0.1787726, 0.2777891), rel=1e-4)


def test_select_scores_slopes_as_a_fit_to_the_other_folds_would():
    table, formula = TABLE.with_columns(fold=np.arange(400) % 3), "y ~ poly(x, 1..2) + (x | g)"
    found = lw.select(table, formula, folds=lw.Folds(fold_column="fold"))
    sides = [(table.filter(pl.col("fold") != k), table.filter(fold=k)) for k in range(3)]
    fits = [(lw.fit(train, found.best.formula), held) for train, held in sides]
    errors = np.hstack([fit.predict(held)["prediction"] - held["y"] for fit, held in fits])
    assert found.best.cv_loss == pytest.approx(np.sqrt(np.mean(errors**2)), rel=2e-3)
