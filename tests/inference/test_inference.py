import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from oracles import codes
from scipy import stats

import leastwise as lw


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": rng.normal(size=200), "b": rng.uniform(1, 9, 200)})
    frame["g"], frame["site"] = rng.choice(list("pqr"), 200), rng.integers(0, 25, 200)
    frame["w"] = rng.uniform(0.5, 3, 200)
    frame["y"] = frame.a + 0.1 * frame.b + rng.normal(size=200) * frame.b / 3
    frame["z"] = 1e6 * (frame.b + rng.normal(size=200))
    return frame


@pytest.mark.parametrize("right", ["g + a + b", "0 + a + b"])
@pytest.mark.parametrize("se", ["classical", "hc1", "hc3", "cluster"])
@pytest.mark.parametrize("weighted", [False, True])
def test_tables_agree_with_statsmodels(table, right, se, weighted):
    options = {"cluster": "site", "se": "hc1"} if se == "cluster" else {"se": se}
    model = lw.fit(
        table, f"y ~ {right}", weights="w" if weighted else None, block_rows=37, **options
    )
    kind = {"classical": "nonrobust", "cluster": "cluster"}.get(se, se.upper())
    peer = smf.wls(f"y ~ {right}", table, weights=table.w if weighted else 1).fit(
        cov_type=kind, use_t=True, cov_kwds={"groups": table.site} if se == "cluster" else None
    )
    found, (figures,) = model.coefficients, model.statistics
    expected = np.column_stack([peer.params, peer.bse, peer.tvalues, peer.pvalues, peer.conf_int()])
    assert_allclose(found.drop("output", "term", "df").to_numpy(), expected, rtol=1e-9)
    # statsmodels does not count the variance as a parameter.
    assert_allclose(
        [
            figures[k]
            for k in ("r_squared", "adj_r_squared", "f_statistic", "f_p_value", "aic", "bic")
        ],
        [
            peer.rsquared,
            peer.rsquared_adj,
            peer.fvalue,
            peer.f_pvalue,
            peer.aic + 2,
            peer.bic + np.log(200),
        ],
        rtol=1e-9,
    )


@pytest.mark.parametrize(("interval", "prefix"), [("prediction", "obs"), ("confidence", "mean")])
def test_intervals_agree_with_statsmodels(table, interval, prefix):
    model = lw.fit(table, "y ~ g * a", weights="w", se="classical")
    found = model.predict(table, interval=interval, level=0.9)
    peer = smf.wls("y ~ g * a", table, weights=table.w).fit()
    expected = peer.get_prediction(table, weights=table.w).summary_frame(alpha=0.1)
    columns = ["mean", f"{prefix}_ci_lower", f"{prefix}_ci_upper"]
    assert_allclose(found.drop("flag").to_numpy(), expected[columns], rtol=1e-10, atol=1e-11)


@pytest.mark.parametrize("se", ["classical", "hc3"])
def test_several_outputs_equal_separate_fits(table, se):
    both = lw.fit(table, "y + z ~ a + b", se=se)
    predictions = both.predict(table, interval="confidence")
    for k, output in enumerate("yz"):
        peer = smf.ols(f"{output} ~ a + b", table).fit(
            cov_type="HC3" if se == "hc3" else "nonrobust", use_t=True
        )
        assert_allclose(both.coef[:, k], peer.params, rtol=1e-10)
        assert_allclose(both.std_errors[:, k], peer.bse, rtol=1e-10)
        assert_allclose(predictions[f"{output}_upper"], peer.get_prediction().conf_int()[:, 1])


def test_hc3_at_leverage_one_is_null_with_a_note(table):
    model = lw.fit(table.assign(only=np.arange(200) == 3), "y ~ a + only", se="hc3")
    peer = smf.ols("y ~ a", table.drop(3)).fit(cov_type="HC3")
    assert_allclose(model.std_errors, [*peer.bse, np.nan])
    assert codes(model) == ["leverage-one"]


def test_undefined_figures_are_null_with_a_note():
    constant = lw.fit({"x": [1, 2, 3, 4], "y": [0.1] * 4}, "y ~ x")
    assert (constant.statistics[0]["r_squared"], codes(constant)) == (None, ["constant-response"])
    saturated = lw.fit({"x": [1, 2], "y": [3, 7]}, "y ~ x")
    assert_allclose(saturated.coef, [-1, 4])
    assert (saturated.statistics[0]["residual_sd"], codes(saturated)) == (None, ["no-residual-df"])
    assert "-" in str(saturated)


def test_the_mean_alone_is_a_t_test(table):
    model = lw.fit(table, "y ~ 1")
    assert_allclose(model.coefficients["p_value"], stats.ttest_1samp(table.y, 0).pvalue)
    assert_allclose(model.predict(table[["a"]])["prediction"], np.full(200, table.y.mean()))


def test_scores_on_new_rows(table):
    model, new = lw.fit(table[:150], "y ~ a + g"), table[150:].copy()
    errors = smf.ols("y ~ a + g", table[:150]).fit().predict(new) - new.y
    new.loc[199, "g"], errors = "unseen", errors[:-1]
    score = model.score(new, block_rows=7)
    assert_allclose(
        [score["rmse"], score["mae"], score["bias"]],
        [np.sqrt(np.mean(errors**2)), errors.abs().mean(), errors.mean()],
    )
    assert_allclose(score["r_squared"], 1 - np.mean(errors**2) / np.var(new.y[:-1]))
    assert score.to_dict()["rows"] == {"read": 50, "used": 49, "dropped": {"(new level)": 1}}
