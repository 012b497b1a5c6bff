"""Rows that say nothing about the slopes are left out and counted."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import leastwise as lw
from leastwise.sklearn import Regressor


def sparse_panel(n=300, seed=0):
    """Many workers have one row, and leaving those out leaves some firms with one."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    return pd.DataFrame(
        {
            "worker": rng.integers(0, n // 2, n),
            "firm": rng.integers(0, n // 3, n),
            "x": x,
            "y": x + rng.normal(size=n),
            "count": rng.poisson(np.exp(0.5 + x / 2)),
        }
    )


def informative(rows, effects, counts=None):
    """By brute force."""
    while True:
        kept = rows
        for effect in effects:
            kept = kept[kept.groupby(effect)["x"].transform("size") > 1]
            if counts:
                kept = kept[kept.groupby(effect)[counts].transform("sum") > 0]
        if len(kept) == len(rows):
            return rows
        rows = kept


@pytest.mark.parametrize("effects", [["worker"], ["worker", "firm"]])
def test_rows_alone_in_a_level_do_not_count(effects):
    rows = sparse_panel()
    rest = informative(rows, effects)
    model = lw.fit(rows, "y ~ x | " + " + ".join(effects), se="hc1", block_rows=64)
    indicators = " + ".join(f"C({effect})" for effect in effects)
    peer = smf.ols(f"y ~ x + {indicators}", rest).fit(cov_type="HC1")
    assert_allclose([*model.coef, *model.std_errors], [peer.params["x"], peer.bse["x"]])
    dropped = {"(alone in a level)": 300 - len(rest)}
    assert model.to_dict()["rows"] == {"read": 300, "used": len(rest), "dropped": dropped}


@pytest.mark.filterwarnings("ignore::leastwise.LeastwiseWarning")
def test_the_table_with_its_lone_rows_is_still_the_training_table():
    rows = sparse_panel()
    rest = informative(rows, ["worker"])
    found = lw.fit(rows, "y ~ x | worker").predict(rows, residuals=True, as_pandas=True)
    peer = smf.ols("y ~ x + C(worker)", rest).fit().get_influence()
    assert_allclose(found["leverage"].dropna(), peer.hat_matrix_diag)


def test_lone_rows_and_levels_of_zeros_are_left_out_in_turn():
    rows = sparse_panel().assign(firm=lambda r: r["firm"] // 5)
    rest = informative(rows, ["worker", "firm"], "count")
    account = lw.fit(rows, "count ~ x | worker + firm", family="poisson").to_dict()["rows"]
    assert account["used"] == len(rest) == 300 - sum(account["dropped"].values())
    assert account["dropped"].keys() == {"(infinite effect)", "(alone in a level)"}


def test_a_chain_of_levels_leaves_no_row():
    steps = np.arange(2_000)
    rows = sparse_panel(2_000).assign(worker=steps // 2, firm=(steps + 1) // 2)
    with pytest.raises(lw.FitError, match="fit every row exactly"):
        lw.fit(rows, "y ~ x | worker + firm")


def trade(seed=0):
    rng = np.random.default_rng(seed)
    pair, year, x = np.arange(240) // 12, np.arange(240) % 12, rng.normal(size=240)
    loads = rng.poisson(np.exp(1 + x / 3 + np.sin(pair) / 2))
    return pd.DataFrame({"pair": pair, "year": year, "x": x, "z": rng.normal(size=240)}).assign(
        loads=loads, banned=(np.arange(240) % 23 == 0) * 1.0, busy=np.where(loads > 2, "yes", "no")
    )


@pytest.mark.filterwarnings("ignore::leastwise.LeastwiseWarning")
@pytest.mark.parametrize(
    ("formula", "named"),
    [
        ("x + banned", ("banned",)),
        ("x + I(banned * (1 + z^2))", ("banned", "z")),
        ("x + z + I(z + banned)", ("z", "banned")),
    ],
)
@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_rows_that_an_input_separates_are_left_out(formula, named, family):
    rows = trade()
    rows.loc[rows["banned"] == 1, ["loads", "busy"]] = 0, "no"
    response = "loads" if family == "poisson" else "busy"
    model = lw.fit(rows, f"{response} ~ {formula} | pair + year", family=family)
    rest = rows[rows["banned"] == 0].assign(busy=lambda r: (r["busy"] == "yes") * 1)
    others = "x + z" if "+ z +" in formula else "x"
    peer_family = sm.families.Poisson() if family == "poisson" else sm.families.Binomial()
    peer = smf.glm(f"{response} ~ {others} + C(pair) + C(year)", rest, family=peer_family).fit()
    assert_allclose(model.coef[0], peer.params["x"], rtol=1e-6)
    assert model.to_dict()["rows"]["dropped"]["(separated)"] == 11
    assert model.predict(rows)["prediction"].is_null().to_list() == list(rows["banned"] == 1)
    assert named in [note.columns for note in model.notes]


def test_rows_that_two_effects_separate_are_left_out():
    rows = trade()
    early, small = rows["year"] < 6, rows["pair"] < 10
    rows.loc[early & ~small, "loads"] = 0
    rows = rows[early | ~small]
    model = lw.fit(rows, "loads ~ x | pair + year", family="poisson")
    assert model.to_dict()["rows"]["dropped"] == {"(separated)": 60}


def exposed():
    rng = np.random.default_rng(1)
    years, x = rng.uniform(0.2, 2, 100) * (np.arange(100) % 25 > 0), rng.normal(size=100)
    return pd.DataFrame({"years": years, "x": x, "claims": rng.poisson(years * np.exp(x / 2))})


def test_rows_of_no_exposure_are_left_out_and_predicted_as_zero(tmp_path):
    rows, formula = exposed(), "claims ~ x + offset(log(years))"
    rest = rows[rows["years"] > 0]
    model = lw.fit(rows, formula, family="poisson", se="classical")
    peer = smf.poisson("claims ~ x", rest, exposure=rest["years"]).fit(disp=0, tol=1e-12)
    assert_allclose([model.coef, model.std_errors], [peer.params, peer.bse], rtol=1e-6)
    assert model.to_dict()["rows"] == {"read": 100, "used": 96, "dropped": {"(no exposure)": 4}}
    found = model.predict(rows, interval="prediction", residuals=True)
    assert found.select("prediction", "lower", "upper", "flag").row(25) == (0, 0, 0, "")
    assert model.score(rows)["deviance"] == pytest.approx(model.score(rest)["deviance"])
    assert model.effects(rows).to_dict()["effects"] == model.effects(rest).to_dict()["effects"]
    assert lw.select(rows, formula, family="poisson").to_dict()["rows"]["used"] == 96
    estimator = Regressor("x + offset(log(years))", family="poisson")
    estimator.fit(rows[["x", "years"]], rows["claims"])
    assert_allclose(estimator.predict(rows[["x", "years"]]), found["prediction"], atol=1e-99)


def test_events_without_exposure_are_an_error():
    rows = exposed()
    rows.loc[50, "claims"] = 2
    with pytest.raises(lw.DataError, match=r"claims is 2, but .* no exposure") as caught:
        lw.fit(rows, "claims ~ x + offset(log(years))", family="poisson")
    assert "log1p" not in str(caught.value)
