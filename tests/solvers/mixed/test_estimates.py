"""Mixed models against lme4 1.1, lmerTest 3.1 and ordinal, whose answers are recorded."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from solvers.mixed.groups import groups

import leastwise as lw

TABLE = groups()

# The estimates, their errors, their degrees of freedom, the SDs in order of size, and the AIC.
RECORDED = [
    (
        "y ~ treated + x + (x | g)",
        {},
        [-0.3877152, 0.3746612, 0.2777891],
        [0.1927358, 0.2514054, 0.1279389],
        [37.08753, 31.66509, 33.25292],
        [0.6601511, 0.8073112],
        1333.53009,
    ),
    (
        "y ~ x + (x || g) + (1 | rater)",
        {},
        [-0.2051533, 0.2656794],
        [0.2101922, 0.1256036],
        [9.134828, 32.69047],
        [0.3565421, 0.6480787, 0.7462676],
        1321.04826,
    ),
    (
        "y ~ x + (x | site) + (1 | site:g)",
        {},
        [-0.1689376, 0.3391431],
        [0.142531, 0.1336938],
        [21.43119, 8.134703],
        [0.119917, 0.3471194, 0.7261898],
        1378.17773,
    ),
    (
        "yes ~ treated + x + (x | g)",
        {"family": "binomial"},
        [-0.05332172, -0.1594731, 0.4686237],
        [0.2131169, 0.3028134, 0.143903],
        None,
        [0.3974346, 0.6535961],
        536.660427,
    ),
    (
        "yes ~ x + (1 | g) + (1 | rater)",
        {"family": "binomial", "link": "probit"},
        [-0.1167472, 0.2710314],
        [0.1733862, 0.07274598],
        None,
        [0.3239033, 0.3912948],
        522.68116,
    ),
    (
        "count ~ x + (1 | g)",
        {"family": "negative-binomial"},
        [0.8483082, 0.2245608],
        [0.07710168, 0.05056098],
        None,
        [0.3555966],
        1630.41034,
    ),
    (
        "grade ~ x + (1 | g)",
        {"family": "ordinal"},
        [-0.6921379, 1.098793, 0.3494732],
        [0.1801646, 0.1859032, 0.1036357],
        None,
        [0.8264634],
        842.239634,
    ),
]


def sds(model):
    return [sd for each in model.to_dict()["smoothing"] for sd in each.get("sds") or [each["sd"]]]


def codes(model):
    return [note.code for note in model.notes]


@pytest.mark.parametrize(("formula", "options", "coef", "errors", "df", "sd", "aic"), RECORDED)
def test_a_fit_agrees_with_r(formula, options, coef, errors, df, sd, aic):
    model = lw.fit(TABLE, formula, se="classical", **options)
    rows = model.to_dict()["coefficients"]
    assert_allclose([row["estimate"] for row in rows], coef, atol=2e-5)
    assert_allclose([row["std_error"] for row in rows], errors, rtol=1e-5 if df else 5e-3)
    assert [row["df"] for row in rows] == (
        pytest.approx(df, rel=1e-4) if df else [None] * len(rows)
    )
    assert_allclose(sorted(sds(model)), sd, rtol=2e-4)
    assert model.statistics[0]["aic"] == pytest.approx(aic, abs=1e-4)


def test_related_effects_have_a_correlation_and_each_level_its_own():
    model = lw.fit(TABLE, "y ~ treated + x + (x | g)", block_rows=64)
    (found,) = model.to_dict()["smoothing"]
    assert found["effects"] == ["(Intercept)", "x"]
    assert_allclose(found["correlation"], [[1, 0.6297], [0.6297, 1]], atol=1e-4)
    assert_allclose(
        [row["estimate"] for row in found["levels"][:2]], [-0.3104974, -0.1787726], 1e-5
    )
    assert_allclose(model.predict(TABLE[:2])["prediction"], [-1.035615, 1.960934], rtol=1e-5)
    assert "Linear mixed model by REML" in str(model)
    assert "correlation 0.63 with (Intercept)" in str(model)


@pytest.mark.parametrize(
    ("short", "long"),
    [
        ("(x || g)", "(0 + x | g) + (1 | g)"),
        ("(1 | site/g)", "shrunk(site) + shrunk(site:g)"),
        ("(x | g)", "(1 + I(1000 * x + 2e6) | g)"),
    ],
)
def test_other_ways_to_write_a_model_give_the_same_fit(short, long):
    first, second = (lw.fit(TABLE, f"y ~ x + {terms}") for terms in (short, long))
    assert_allclose(first.std_errors[:2], second.std_errors[:2], rtol=1e-6)
    assert_allclose(*(m.predict(TABLE)["prediction"] for m in (first, second)), atol=1e-6)


@pytest.mark.parametrize("options", [{"lasso": 1e-7}, {"increasing": "treated"}])
def test_a_kink_that_does_not_bind_leaves_the_variances_of_reml(options):
    model = lw.fit(TABLE, "y ~ treated + x + (x | g)", **options)
    assert_allclose(sds(model), [0.8073112, 0.6601511], rtol=1e-4)
    assert model.to_dict()["smoothing"][0]["correlation"][0][1] == pytest.approx(0.6297, abs=2e-4)


def test_a_treatment_of_whole_groups_has_the_t_test_of_their_means():
    rng = np.random.default_rng(0)
    y = rng.normal(size=(6, 1)) + rng.normal(size=(6, 8))
    table = {"g": np.repeat(np.arange(6), 8), "fed": np.repeat([0, 1], 24), "y": y.ravel()}
    exact = stats.ttest_ind(*y.mean(axis=1).reshape(2, 3))
    row = lw.fit(table, "y ~ fed + (1 | g)").to_dict()["coefficients"][1]
    assert (row["df"], row["p_value"]) == pytest.approx((4, exact.pvalue), rel=1e-6)
    robust = lw.fit(table, "y ~ fed + (1 | g)", robust=True).to_dict()["coefficients"][1]
    assert robust["df"] == pytest.approx(4, abs=0.1)


def test_large_counts_in_few_groups_have_the_t_test_of_their_logarithms():
    # The rows add next to no noise, so the plain maximum of the likelihood is 18% too sure.
    means = np.exp(9 + np.random.default_rng(0).normal(size=6)).round()
    table = {"g": np.repeat(np.arange(6), 4), "fed": np.repeat([0, 1], 12), "y": means.repeat(4)}
    exact = stats.ttest_ind(*np.log(means).reshape(2, 3))
    row = lw.fit(table, "y ~ fed + (1 | g)", family="poisson").to_dict()["coefficients"][1]
    expected = -exact.statistic, 4, exact.pvalue
    assert (row["statistic"], row["df"], row["p_value"]) == pytest.approx(expected, rel=2e-3)


def test_a_boundary_is_a_result():
    related = lw.fit(TABLE, "y ~ x + (x | site) + (1 | site:g)")
    assert abs(related.to_dict()["smoothing"][0]["correlation"][0][1]) == pytest.approx(1)
    assert "vary only together" in related.notes[codes(related).index("boundary-fit")].message
    alike = TABLE.with_columns(pl.col("y") - pl.col("y").mean().over("g"))
    model, plain = (
        lw.fit(alike, "y ~ treated + (1 | g)"),
        lw.fit(alike, "y ~ treated", se="classical"),
    )
    assert sds(model) == [0]
    assert "boundary-fit" in codes(model)
    assert_allclose(model.std_errors[:2], plain.std_errors, rtol=1e-6)


@pytest.mark.parametrize("noise", [1e-4, 0])
def test_levels_may_vary_far_more_than_the_rows(noise):
    heights = np.random.default_rng(0).normal(size=36)
    table = TABLE.with_columns(y=heights[TABLE["g"]] + TABLE["x"] + noise * TABLE["z"])
    assert sds(lw.fit(table, "y ~ x + (1 | g)")) == pytest.approx([heights.std(ddof=1)], rel=2e-3)


def test_a_model_may_have_random_effects_alone():
    assert sds(lw.fit(TABLE, "yes ~ 0 + (1 | g)", family="binomial"))[0] > 0.4
    assert min(sds(lw.fit(TABLE, "y ~ 0 + (x | g)"))) > 0.6


def test_absorbed_effects_and_frequencies_equal_their_long_forms():
    table = TABLE.with_columns(times=1 + np.arange(400) % 3)
    repeated = table[np.arange(400).repeat(table["times"])]
    short = lw.fit(table, "y ~ x + (x | g) | rater", weights="times", weight_kind="frequency")
    long = lw.fit(repeated, "y ~ x + factor(rater) + (x | g)")
    assert_allclose(sds(short), sds(long), rtol=1e-5)
    assert_allclose([short.coef[0], short.std_errors[0]], [long.coef[1], long.std_errors[1]], 1e-5)
    assert short.statistics[0]["aic"] == pytest.approx(long.statistics[0]["aic"])


def test_many_crossed_levels_give_the_fit_of_the_dense_equations():
    rng = np.random.default_rng(0)
    a, b, x = rng.integers(200, size=600), rng.integers(70, size=600), rng.normal(size=600)
    y = x + rng.normal(size=200)[a] + rng.normal(size=70)[b] + rng.normal(size=600)
    model = lw.fit({"a": a, "b": b, "x": x, "y": y}, "y ~ x + (1 | a) + (1 | b)", se="classical")
    parts, columns = [a == a[:, None], b == b[:, None], np.eye(600)], np.column_stack([x**0, x])
    variances = np.square([*sds(model), model.statistics[0]["residual_sd"]])
    inverse = np.linalg.inv(np.tensordot(variances, parts, 1))
    covariance = np.linalg.inv(columns.T @ inverse @ columns)
    left = inverse - inverse @ columns @ covariance @ columns.T @ inverse
    # REML's equations.
    expected, seen = np.transpose([((left * v).sum(), y @ left @ v @ left @ y) for v in parts])
    assert_allclose(seen, expected, rtol=1e-5)
    assert_allclose(model.std_errors[:2], np.sqrt(covariance.diagonal()), rtol=1e-5)


@pytest.mark.parametrize(("uneven", "kind"), [("x", "hc2"), ("treated", "classical")])
def test_a_costly_sandwich_is_skipped_only_where_it_would_not_count(uneven, kind, monkeypatch):
    table = TABLE.with_columns(y=pl.col("y") + pl.col("z") * 2 * pl.col(uneven) ** 2)
    whole = lw.fit(table, "y ~ treated + x + (1 | g)")
    monkeypatch.setattr("leastwise.inference.covariance.shrunk._COSTLY", 0)
    screened = lw.fit(table, "y ~ treated + x + (1 | g)")
    assert screened.to_dict()["se"] == kind
    assert_allclose(screened.std_errors, whole.std_errors)


def test_errors_are_withheld_where_the_variances_are_only_approximate():
    rng, pairs = np.random.default_rng(0), np.arange(2_000) // 2
    x = rng.normal(size=2_000)
    yes = x + 2 * rng.normal(size=1_000)[pairs] + rng.logistic(size=2_000) > 0
    bounded = lw.fit({"g": pairs, "x": x, "yes": yes}, "yes ~ x + (1 | g)", increasing="x")
    for model in (bounded, lw.fit(TABLE, "y + alike ~ x + (1 | g)")):
        assert "approximate-variances" in codes(model)
        assert np.isnan(model.std_errors[:2]).all()
    mild = lw.fit(TABLE, "yes ~ x + (1 | g)", family="binomial", increasing="x")
    assert np.isfinite(mild.std_errors).all()


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        ("y ~ (1 | g) + (x | g)", {}, "twice"),
        ("y ~ (smooth(x) | g)", {}, "plain terms"),
        ("y ~ (. | g)", {}, "Name its columns"),
        ("y ~ z * (x | g)", {}, "cannot be crossed"),
        ("y ~ (x + I(2 * x) | g)", {}, "depend on each other"),
        ("y ~ kind + (1 | kind)", {}, "more levels than treatments"),
        ("y ~ x + (x | g) | g", {}, "slopes alone"),
        ("y ~ x + (1 | site) | g", {}, "needs no random intercept"),
        ("y ~ (x | z)", {}, "an effect for every row"),
        ("y + z ~ (x | g)", {}, "one at a time"),
        ("y ~ x + (x | g)", {"increasing": "x"}, "cannot be held"),
    ],
)
def test_what_cannot_be_fitted_is_refused_by_name(formula, options, words):
    with pytest.raises(lw.LeastwiseError, match=words):
        lw.fit(TABLE, formula, **options)


@pytest.mark.parametrize("options", [{"robust": True}, {"quantile": 0.5}, {"lasso": 1e-9}])
def test_rows_all_but_free_of_noise_give_the_sd_of_the_levels(options):
    rng = np.random.default_rng(0)
    g, effects, (x, noise) = np.arange(400) % 20, rng.normal(size=20), rng.normal(size=(2, 400))
    rows = {"x": x, "g": g, "y": x + effects[g] + 1e-9 * noise}
    assert sds(lw.fit(rows, "y ~ x + (1 | g)", **options)) == pytest.approx([effects.std()], 0.03)
