"""Absorbed effects against the same model with indicators, fitted by statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import leastwise as lw


def panel(n=600, seed=0):
    """Unbalanced, with an input that goes with the effects."""
    rng = np.random.default_rng(seed)
    firm, year = (40 * rng.random(n) ** 2).astype(int), rng.integers(2000, 2008, n)
    effect = rng.normal(size=40)[firm] / 2 + np.sin(year) / 2
    x, z = rng.normal(size=n) + effect, rng.normal(size=n)
    eta = 1 + 0.5 * x - 0.2 * z + effect
    return pd.DataFrame(
        {
            "firm": [f"f{k}" for k in firm],
            "year": year,
            "industry": firm % 8,
            "shift": rng.integers(0, 3, n),
            "x": x,
            "z": z,
            "w": rng.uniform(0.5, 2, n),
            "y": eta + rng.normal(size=n),
            "count": rng.poisson(3 * np.exp(eta)),
        }
    )


def with_indicators(response, effects):
    return f"{response} ~ x + z + " + " + ".join(f"C({e})" for e in effects.split(" + "))


@pytest.mark.parametrize(
    "effects", ["firm", "firm + year", "year + firm + shift", "firm + industry + year"]
)
@pytest.mark.parametrize("weights", [None, "w"])
def test_least_squares(effects, weights):
    rows = panel()
    model = lw.fit(rows, f"y ~ x + z | {effects}", weights=weights, block_rows=150)
    given = rows["w"] if weights else 1.0
    peer = smf.wls(with_indicators("y", effects), rows, weights=given).fit()
    alone = smf.wls(
        with_indicators("y", effects).replace("x + z + ", ""), rows, weights=given
    ).fit()
    assert model.terms == ("x", "z")
    assert_allclose([model.coef, model.std_errors], [peer.params[-2:], peer.bse[-2:]], rtol=1e-9)
    figures = model.statistics[0]
    assert figures["df_residual"] == peer.df_resid
    assert_allclose(figures["r_squared"], peer.rsquared, rtol=1e-10)
    assert_allclose(figures["within_r_squared"], 1 - peer.ssr / alone.ssr, rtol=1e-9)
    assert_allclose(figures["f_statistic"], peer.compare_f_test(alone)[0], rtol=1e-8)
    assert_allclose(model.predict(rows)["prediction"], peer.fittedvalues, atol=1e-9)


def test_two_islands_and_a_long_chain():
    rng = np.random.default_rng(1)
    worker = np.repeat(np.arange(120), 4)
    firm = worker // 2 + rng.integers(0, 2, 480) + 5 * (worker >= 60)
    rows = pd.DataFrame({"worker": worker, "firm": firm, "x": rng.normal(size=480)})
    rows["y"] = rows["x"] + firm / 10 + rng.normal(size=480)
    model = lw.fit(rows, "y ~ x | worker + firm")
    peer = smf.ols("y ~ C(worker) + C(firm) + x", rows).fit()
    assert model.statistics[0]["df_residual"] == peer.df_resid
    assert_allclose([model.coef, model.std_errors], [peer.params[-1:], peer.bse[-1:]], rtol=1e-9)


@pytest.mark.parametrize("se", ["classical", "hc1"])
def test_poisson_with_an_offset_and_weights(se):
    rows = panel()
    formula = "count ~ x + z + offset(log(w)) | firm + year"
    model = lw.fit(rows, formula, family="poisson", se=se, block_rows=200)
    peer = smf.glm(
        with_indicators("count", "firm + year"), rows, family=sm.families.Poisson(), exposure=rows.w
    ).fit(tol=1e-13, cov_type="nonrobust" if se == "classical" else "HC0")
    factor = 1 if se == "classical" else np.sqrt(len(rows) / peer.df_resid)
    assert_allclose(model.coef, peer.params[-2:], rtol=1e-8)
    assert_allclose(model.std_errors, factor * peer.bse[-2:], rtol=1e-7)
    assert_allclose(
        [model.statistics[0][k] for k in ("deviance", "aic")], [peer.deviance, peer.aic]
    )
    assert_allclose(model.predict(rows)["prediction"], peer.fittedvalues, rtol=1e-7)


def test_a_firm_of_only_zeros_is_left_out_and_counted():
    rows = panel()
    rows.loc[rows["firm"] == "f3", "count"] = 0
    rest = rows[rows["firm"] != "f3"]
    model = lw.fit(rows, "count ~ x + z | firm", family="poisson")
    peer = smf.poisson(with_indicators("count", "firm"), rest).fit(disp=0, tol=1e-12)
    assert_allclose(model.coef, peer.params[-2:], rtol=1e-7)
    assert model.to_dict()["rows"] == {
        "read": 600,
        "used": len(rest),
        "dropped": {"(infinite effect)": 600 - len(rest)},
    }
    assert "infinite-effects" in [note.code for note in model.notes]


def test_two_classes():
    rows = panel().assign(high=lambda r: (r["y"] > 1) * 1)
    model = lw.fit(rows, "high ~ x + z | year + shift", family="binomial")
    peer = smf.logit(with_indicators("high", "year + shift"), rows).fit(disp=0, tol=1e-12)
    assert_allclose([model.coef, model.std_errors], [peer.params[-2:], peer.bse[-2:]], rtol=1e-6)


def test_an_input_that_the_effects_absorb_is_named_and_gets_no_estimate():
    rows = panel().assign(age=lambda r: r["year"] - 1900 - 1.1 * r["industry"])
    model = lw.fit(rows, "y ~ age + x + z | firm + year")
    peer = smf.ols(with_indicators("y", "firm + year"), rows).fit()
    assert_allclose(model.coef, [np.nan, *peer.params[-2:]], rtol=1e-9)
    assert [note.columns for note in model.notes if note.code == "aliased"] == [("age",)]


@pytest.mark.parametrize(("cluster", "n_counted"), [("firm", 10), ("industry", 10), ("shift", 49)])
def test_effects_within_the_clusters_are_not_counted(cluster, n_counted):
    rows = panel()
    model = lw.fit(rows, "y ~ x + z | firm + year", cluster=cluster, se="hc1")
    groups = {"groups": pd.factorize(rows[cluster])[0]}
    peer = smf.ols(with_indicators("y", "firm + year"), rows).fit("pinv", "cluster", groups)
    expected = peer.bse[-2:] * np.sqrt(peer.df_resid / (len(rows) - n_counted))
    assert_allclose(model.std_errors, expected, rtol=1e-8)


def test_ridge_shrinks_the_slopes_alone():
    rows = panel()
    X = np.column_stack([rows[["x", "z"]], pd.get_dummies(rows["firm"])]).astype(float)
    shrink = np.diag([*(50 * X[:, :2].var(axis=0)), *[0] * 40])
    expected = np.linalg.solve(X.T @ X + shrink, X.T @ rows["y"])[:2]
    assert_allclose(lw.fit(rows, "y ~ x + z | firm", ridge=50).coef, expected, rtol=1e-9)


def test_clock_time_keeps_its_digits():
    rows = panel()
    exact = lw.fit(rows.assign(x=np.round(rows["x"] * 1e3)), "y ~ x + z | firm + year")
    far = lw.fit(rows.assign(x=np.round(rows["x"] * 1e3) + 1.7e9), "y ~ x + z | firm + year")
    assert_allclose(far.coef, exact.coef, rtol=1e-11)


def test_it_is_saved_selected_and_refused_by_name(tmp_path):
    rows = panel()
    found = lw.select(rows, ["y ~ z | year", "y ~ x + z | year"])
    assert found.best.formula == "y ~ x + z | year"
    found.save(tmp_path / "m.json")
    model = lw.load(tmp_path / "m.json")
    assert model.to_dict()["absorbed"] == {"year": 8}
    assert model.predict(rows).equals(found.model.predict(rows))
    with pytest.raises(lw.FitError, match="absorbed effects have no standard errors"):
        model.predict(rows, interval="confidence")
    for asked, message in (({"se": "hc3"}, "HC3"), ({"solver": "gd"}, "absorbed effects")):
        with pytest.raises(lw.OptionError, match=message):
            lw.fit(rows, "y ~ x | firm", **asked)


def test_predictions_that_the_data_does_not_determine_are_flagged():
    table = panel()
    early = table.firm.isin(["f0", "f1", "f2"])
    islands = table[early == (table.year < 2004)]
    islands = islands[islands.duplicated("firm", keep=False)]
    model = lw.fit(islands, "y ~ x | firm + year")
    assert set(model.predict(islands)["flag"]) == {""}
    new = {"x": [0.0, 0.0], "firm": ["f0", "f0"], "year": [2001, 2006]}
    assert list(model.predict(new)["flag"]) == ["", "extrapolation"]

    with pytest.warns(lw.LeastwiseWarning, match="No estimate for industry"):
        model = lw.fit(table, "y ~ x + industry | firm")
    new = {"x": [0.0, 0.0], "firm": ["f1", "f1"], "industry": [1, 2]}
    assert list(model.predict(new)["flag"]) == ["", "extrapolation"]


def test_select_scores_ridge_as_it_does_with_one_strength_at_a_time():
    table, formula = panel(), "y ~ x + z | shift + year"
    together = lw.select(table, formula, ridge=[0, 30], folds=4).candidates.sort("ridge")
    alone = [lw.select(table, formula, ridge=r, folds=4).candidates["cv_loss"][0] for r in (0, 30)]
    assert_allclose(together["cv_loss"], alone)
    indicators = lw.select(table, "y ~ x + z + factor(shift) + factor(year)", folds=4)
    assert_allclose(alone[0], indicators.candidates["cv_loss"][0])


def test_select_sets_aside_levels_of_zeros_and_refuses_folds_of_new_levels():
    table = panel()
    table.loc[table.year == 2000, "count"] = 0
    chosen = lw.select(table, "count ~ x | year", family="poisson", folds=3).model
    assert_allclose(chosen.coef, lw.fit(table, "count ~ x | year", family="poisson").coef)
    with pytest.raises(lw.OptionError, match=r"shrunk\(year\)"):
        lw.select(table, "y ~ x | year", folds=lw.Folds(group="year"))


@pytest.mark.filterwarnings("ignore")
def test_two_way_errors_are_exact_where_the_covariance_is_indefinite():
    table, rng = panel(), np.random.default_rng(1)
    table["a"], table["b"] = rng.integers(0, 6, (2, len(table)))
    model = lw.fit(table, "y ~ x + z + factor(year)", cluster=["a", "b"])
    assert "indefinite-errors" in [note.code for note in model.notes]
    peer = smf.ols("y ~ x + z + C(year)", table).fit(
        cov_type="cluster", cov_kwds={"groups": table[["a", "b"]].to_numpy()}
    )
    order = [0, 8, 9, *range(1, 8)]
    assert_allclose(model.std_errors.ravel(), peer.bse.to_numpy()[order])
