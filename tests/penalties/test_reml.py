"""smooth() and shrunk() against mgcv 1.8 and lme4 1.1, whose answers for `mixed()` are recorded."""

import numpy as np
import polars as pl
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from penalties.samples import mixed
from scipy.interpolate import BSpline
from scipy.special import logit

import leastwise as lw
from leastwise.design.bases.smooth import Smooth

TABLE = mixed()


def sds(model):
    return [term.get("sd") for term in model.to_dict()["smoothing"]]


def test_the_columns_are_b_splines_that_go_on_straight():
    knots, x = (0.0, 0.1, 0.15, 0.6, 2.0), np.linspace(0, 2, 41)
    theirs = BSpline(np.pad(knots, 3, "edge"), np.eye(7), 3)
    ours = Smooth(("x",), (knots,))
    assert_allclose(ours.evaluate([x]), theirs(x), atol=1e-12)
    beyond = [theirs(0) - theirs(0, 1), theirs(2) + 3 * theirs(2, 1)]
    assert_allclose(ours.evaluate([np.array([-1.0, 5.0])]), beyond, atol=1e-12)


# gam(... + s(x, bs="bs", k=20), method="REML", select=TRUE): the model's degrees of freedom, its
# intercept, and the first three rows' linear predictors with their errors. Its knots differ.
MGCV = [
    (
        "y ~ z + s(x)",
        {"weights": "w"},
        np.positive,
        9.15,
        -0.0182,
        [-0.8302, 0.6613, 0.0061],
        [0.0728, 0.0792, 0.0929],
    ),
    (
        "count ~ z + s(x) + offset(log(w))",
        {"family": "poisson"},
        np.log,
        9.845,
        0.6149,
        [0.2432, 1.8552, 0.7379],
        [0.0959, 0.0583, 0.0855],
    ),
    (
        "yes ~ z + s(x)",
        {},
        logit,
        6.977,
        -0.0997,
        [-0.7855, 0.6901, 0.3074],
        [0.1934, 0.2204, 0.2798],
    ),
    (
        "amount ~ z + s(x)",
        {"family": "gamma"},
        np.log,
        9.374,
        0.6204,
        [-0.173, 1.4002, 0.6627],
        [0.0837, 0.0924, 0.1104],
    ),
    (
        "over ~ z + s(x)",
        {"family": "negative-binomial"},
        np.log,
        8.307,
        0.602,
        [-0.0757, 1.2976, 0.6354],
        [0.1269, 0.1143, 0.1521],
    ),
]


@pytest.mark.parametrize(("formula", "options", "link", "df", "intercept", "eta", "errors"), MGCV)
def test_a_curve_agrees_with_mgcv(formula, options, link, df, intercept, eta, errors):
    model = lw.fit(TABLE, formula, se="classical", **options)
    rows = model.predict(TABLE[:3], interval="confidence")
    names = ("p_yes", "upper_yes") if model.classes else ("prediction", "upper")
    middle, upper = link(rows.select(names).to_numpy().T)
    assert (np.abs(middle - eta) < 0.15 * np.array(errors)).all()
    assert_allclose((upper - middle) / 1.96, errors, rtol=0.05)
    assert model.statistics[0]["effective_df"] == pytest.approx(df, abs=0.5)
    assert model.coef[0] == pytest.approx(intercept, abs=0.002)


def test_a_curve_for_each_level_brings_the_levels_own_heights():
    model = lw.fit(TABLE, "y ~ smooth(x, by=h)")
    assert model.coefficients["term"].to_list() == ["(Intercept)", "h[h1]", "h[h2]"]
    # gam(y ~ h + s(x, by=h, k=20)), whose errors here are 0.13 to 0.18.
    assert_allclose(model.predict(TABLE[:3])["prediction"], [-0.5475, 0.9871, 0.5232], atol=0.07)


def test_crossed_and_weighted_levels_agree_with_lme4():
    model = lw.fit(TABLE, "y ~ z + (1 | g) + (1 | h:k)", weights="w")
    assert_allclose(model.coef[:2], [-0.037296939, 0.42643285], rtol=1e-5)
    assert_allclose(model.std_errors[:2], [0.090067086, 0.037876895], rtol=1e-5)
    assert_allclose(sds(model), [0.375019727, 0.19814885], rtol=1e-4)
    assert model.statistics[0]["residual_sd"] == pytest.approx(0.947779887, rel=1e-6)


def test_a_smooth_shrinks_to_a_line_and_to_nothing():
    rng = np.random.default_rng(3)
    x, junk = rng.uniform(size=(2, 400))
    exact = lw.fit({"x": x, "junk": junk, "y": 2 * x + 1}, "y ~ smooth(.)").to_dict()
    assert_allclose([term["effective_df"] for term in exact["smoothing"]], [1, 0], atol=0.05)


def test_a_surface_is_the_same_in_any_units():
    scaled = TABLE.with_columns(pl.col("x") * 1e6 + 3e7, pl.col("z") / 1e4)
    first, second = (
        lw.fit(t, "y ~ smooth(x, z)").predict(t)["prediction"] for t in (TABLE, scaled)
    )
    assert_allclose(first, second, atol=1e-6)


def test_no_class_is_special():
    renamed = TABLE.with_columns(pl.col("kind").replace("a", "z"))
    formula = "kind ~ z + smooth(x) + shrunk(g)"
    first, second = (lw.fit(t, formula).predict(t, interval="confidence") for t in (TABLE, renamed))
    for end in ("p", "lower"):
        assert_allclose(first[f"{end}_a"], second[f"{end}_z"], atol=1e-5)


def test_ridge_and_dependence_concern_the_other_terms_alone():
    plain, ridged = (lw.fit(TABLE, "y ~ z + smooth(x)", ridge=ridge) for ridge in (0, 600))
    # The column's sum of squares is about the number of rows.
    assert ridged.coef[1] / plain.coef[1] == pytest.approx(0.5, abs=0.02)
    doubled = lw.fit(TABLE, "y ~ z + I(2 * z) + smooth(x)")
    assert np.isnan(doubled.coef[2])
    assert_allclose(doubled.predict(TABLE)["prediction"], plain.predict(TABLE)["prediction"])


@pytest.fixture(scope="module")
def many_levels():
    """A balanced table, whose REML estimates have a closed form."""
    rng, levels, each = np.random.default_rng(0), 3_000, 4
    y = rng.normal(5, 2, (levels, 1)) + rng.normal(size=(levels, each))
    table = pl.DataFrame({"g": np.repeat(np.arange(levels), each), "y": y.ravel()})
    noise = y.var(axis=1, ddof=1).mean()
    return table, y.mean(axis=1), noise, y.mean(axis=1).var(ddof=1) - noise / each


def test_many_levels_keep_the_file_small_and_the_intervals_exact(many_levels, tmp_path):
    table, means, noise, between = many_levels
    lw.fit(table, "y ~ shrunk(g)", block_rows=5_000).save(tmp_path / "model.json")
    assert (tmp_path / "model.json").stat().st_size < 250 * len(means)
    model = lw.load(tmp_path / "model.json")
    assert sds(model) == pytest.approx([between**0.5], rel=1e-5)
    rows = model.predict({"g": [0, -1]}, interval="confidence")
    kept, of_mean = between / (between + noise / 4), (between + noise / 4) / len(means)
    shrunk = means.mean() + kept * (means[0] - means.mean())
    assert_allclose(rows["prediction"], [shrunk, means.mean()], rtol=1e-6)
    variances = [kept * noise / 4 + (1 - kept) ** 2 * of_mean, between + of_mean]
    assert_allclose((rows["upper"] - rows["prediction"]) / 1.96, np.sqrt(variances), rtol=1e-3)
    assert rows["flag"].to_list() == ["", "new-level"]
    assert len(str(model).splitlines()) < 12


def test_robust_errors_allow_for_the_levels_being_drawn(many_levels):
    table, means, *_ = many_levels
    table = table.with_columns(site=pl.col("g") // 3)
    for options, groups in (
        ({"se": "hc1"}, means),
        ({"cluster": "site"}, means.reshape(-1, 3).mean(axis=1)),
    ):
        error = lw.fit(table, "y ~ shrunk(g)", **options).std_errors[0]
        assert error == pytest.approx(groups.std(ddof=1) / len(groups) ** 0.5, rel=2e-3)


def test_clustered_errors_of_a_slope_within_levels_are_near_those_of_fixed_effects():
    frame = TABLE.to_pandas()
    theirs = smf.ols("y ~ z + C(g)", frame).fit(cov_type="cluster", cov_kwds={"groups": frame.g})
    ours = lw.fit(TABLE, "y ~ z + shrunk(g)", cluster="g")
    assert ours.std_errors[1] == pytest.approx(theirs.bse["z"], rel=0.08)
    assert not ours.notes


@pytest.mark.parametrize("response", ["y", "yes"])
def test_select_scores_each_fold_as_a_fit_to_the_others_would(response):
    table, formula = TABLE.with_columns(fold=np.arange(600) % 3), f"{response} ~ z + shrunk(g)"
    found = lw.select(table, formula, folds=lw.Folds(fold_column="fold"))
    sides = [(table.filter(pl.col("fold") != k), table.filter(fold=k)) for k in range(3)]
    scores = [lw.fit(train, formula).score(held).to_dict()["scores"][0] for train, held in sides]
    expected = np.mean([s.get("log_loss") or s["rmse"] ** 2 for s in scores])
    assert found.best.cv_loss ** (1 if found.model.classes else 2) == pytest.approx(
        expected, rel=2e-3
    )


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        ("y ~ smooth(h)", {}, "holds text"),
        ("y ~ smooth(x):smooth(z)", {}, r"write smooth\(a, b\)"),
        ("y ~ smooth(rank(x), z)", {}, "every input or none"),
        ("y ~ smooth(x, k=2)", {}, "3 or more"),
        ("y ~ shrunk(x)", {}, "a level for every row"),
        ("y ~ smooth(x)", {"solver": "lbfgs"}, "solver="),
        ("I(z > 0) ~ z + smooth(x)", {"family": "binomial"}, "separated by z"),
    ],
)
def test_what_cannot_be_fitted_is_refused_by_name(formula, options, words):
    with pytest.raises(lw.LeastwiseError, match=words):
        lw.fit(TABLE, formula, **options)
