"""--by against a separate fit of each group."""

import pickle

import duckdb
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import leastwise as lw
from leastwise.design.filters import partition


def table(n_groups, seed=0):
    rng, n = np.random.default_rng(seed), 40 * n_groups
    g, x, kind = rng.integers(0, n_groups, n), rng.normal(size=n), rng.choice(list("abc"), n)
    eta = np.sin(g) * x + (kind == "b")
    columns = {"g": g, "x": x, "z": rng.uniform(1, 2, n), "kind": kind, "w": rng.uniform(1, 3, n)}
    return pd.DataFrame(
        columns | {"y": eta + rng.normal(size=n), "n": rng.poisson(np.exp(2 + eta))}
    )


@pytest.mark.parametrize("n_groups", [4, 50])
@pytest.mark.parametrize("weights", [None, "w"])
def test_least_squares(n_groups, weights):
    rows = table(n_groups)
    model = lw.fit(rows, "y ~ x + log(z)", by="g", weights=weights, se="classical", block_rows=700)
    peers = [
        smf.wls("y ~ x + np.log(z)", own, weights=own["w"] if weights else 1.0).fit()
        for _, own in rows.groupby("g")
    ]
    assert model.groups == tuple(map(str, range(n_groups)))
    assert_allclose(model.coef, [peer.params for peer in peers], rtol=1e-8)
    assert_allclose(model.std_errors, [peer.bse for peer in peers], rtol=1e-9)
    assert_allclose(model.coefficients["p_value"], np.ravel([p.pvalues for p in peers]), rtol=1e-7)
    assert_allclose([s["log_likelihood"] for s in model.statistics], [p.llf for p in peers])
    expected = pd.concat([peer.fittedvalues for peer in peers]).sort_index()
    predicted = model.predict(rows, block_rows=333)
    assert_allclose(predicted["prediction"], expected, atol=1e-10)
    assert set(predicted["flag"]) == {""}
    errors = [np.sqrt(np.average(p.resid**2, weights=p.model.weights)) for p in peers]
    assert_allclose(model.score(rows)["rmse"], errors)


@pytest.mark.parametrize("budget", [partition.MEMORY_BUDGET, 6_000, 2_000])
def test_any_family_and_term_in_any_memory(budget, monkeypatch):
    monkeypatch.setattr(partition, "MEMORY_BUDGET", budget)
    rows = table(5).assign(g=lambda r: "site " + r["g"].astype(str))
    model = lw.fit(rows, "n ~ kind + x", by="g", family="poisson", block_rows=64)
    peers = [smf.poisson("n ~ kind + x", own).fit(disp=0) for _, own in rows.groupby("g")]
    assert_allclose(model.coef, [peer.params for peer in peers], rtol=1e-6)
    assert_allclose(model.group("site 2").std_errors, peers[2].bse, rtol=1e-6)


def test_a_group_far_from_the_others_keeps_its_digits():
    rows = table(40)
    rows["x"] = np.round(rows["x"] * 100) + 1e9 * (rows["g"] == 7)
    own = rows[rows["g"] == 7]
    expected = np.polyfit(own["x"] - 1e9, own["y"], 1)[0]
    assert_allclose(lw.fit(rows, "y ~ x", by="g").coef[7, 1], expected, rtol=1e-12)


@pytest.mark.parametrize("n_groups", [4, 50])
def test_a_group_that_cannot_be_fitted_is_named_and_stops_no_other(n_groups):
    rows = table(n_groups)
    rows.loc[rows["g"] == 1, "y"] = np.nan
    rows.loc[rows["g"] == 2, "x"] = 5.0
    with pytest.warns(lw.LeastwiseWarning):
        model = lw.fit(rows, "y ~ x", by="g")
    notes = {note.code: note.message for note in model.notes}
    assert "No model for 1 group of g: 1." in notes["group-failed"]
    assert notes["aliased"].startswith("In g 2:")
    assert np.isnan(model.coef).sum(axis=1).tolist()[:4] == [0, 2, 1, 0]
    new = {"g": [0, 1, 99, None], "x": [0.0] * 4}
    assert model.predict(new)["flag"].to_list() == ["", "new-level", "new-level", "missing"]
    with pytest.raises(lw.FitError, match="g 1 has no model"):
        model.group(1)


def test_an_error_in_one_group_names_its_line(tmp_path):
    rows = table(3)
    rows.loc[57, "n"] = -2
    rows.to_csv(tmp_path / "t.csv", index=False)
    model = lw.fit(tmp_path / "t.csv", "n ~ x", by="g", family="poisson", block_rows=20)
    assert "line 59" in model.to_dict()["failed"][str(rows["g"][57])]


@pytest.mark.parametrize("n_groups", [3, 35])
def test_it_is_saved_pickled_printed_and_exported(n_groups, tmp_path):
    rows = table(n_groups)
    model = lw.fit(rows, "y ~ x", by="g")
    model.save(tmp_path / "m.json")
    predicted = model.predict(rows, interval="prediction")
    for again in (lw.load(tmp_path / "m.json"), pickle.loads(pickle.dumps(model))):
        assert (again.to_dict(), str(again)) == (model.to_dict(), str(model))
        assert again.predict(rows, interval="prediction").equals(predicted)
    assert f"for each of {n_groups} groups of g" in str(model)

    found = duckdb.sql(f"select {model.equation('sql')} from rows").fetchnumpy()
    assert_allclose(*found.values(), predicted["prediction"], atol=1e-12)
    with pytest.raises(lw.OptionError, match="one for each g"):
        model.update(rows)


def test_arrays_take_their_groups_beside_them():
    rows = table(3)
    model = lw.fit_arrays(rows[["x"]].to_numpy(), rows["y"].to_numpy(), by=rows["g"].to_numpy())
    assert_allclose(model.coef, lw.fit(rows, "y ~ x", by="g").coef)


@pytest.mark.parametrize("n_rows", [120, 1_500])
@pytest.mark.parametrize("weights", [None, "w"])
def test_stacked_groups_of_unequal_spread_have_the_models_that_they_would_alone(n_rows, weights):
    rng, g = np.random.default_rng(0), np.arange(32 * n_rows) % 32
    (x, z, noise), w = rng.normal(size=(3, len(g))), rng.uniform(1, 2, len(g))
    rows = pd.DataFrame(
        {"g": g, "x": x + 5, "z": z, "w": w, "y": np.exp(z + noise * np.exp(x) / 9)}
    )
    model = lw.fit(rows, "log(y) ~ x + z", by="g", weights=weights, block_rows=1_000)
    for k in (0, 7, 31):
        own = rows[g == k]
        peer = smf.wls("np.log(y) ~ x + z", own, weights=own["w"] if weights else 1.0)
        assert_allclose(model.std_errors[k], peer.fit(cov_type="HC2").bse, rtol=1e-9)
        stacked, alone = model.group(k), lw.fit(own, "log(y) ~ x + z", weights=weights)
        assert_allclose(stacked.std_errors, model.std_errors[k], rtol=1e-9)
        assert_allclose(stacked.coefficients["df"], alone.coefficients["df"])
        found, expected = (m.predict(own, interval="prediction") for m in (stacked, alone))
        assert_allclose(found["upper"], expected["upper"], rtol=1e-7)


@pytest.mark.parametrize("column", ["g", "x", "w"])
def test_stacked_groups_drop_rows_with_a_gap_or_no_weight(column):
    rows = table(40).astype({"g": float})
    rows.loc[[3, 900], column], rows.loc[1_300, "w"] = np.nan, 0
    model = lw.fit(rows, "y ~ x", by="g", weights="w", se="classical", block_rows=400)
    kept = rows.dropna().query("w > 0")
    peers = [smf.wls("y ~ x", own, weights=own["w"]).fit() for _, own in kept.groupby("g")]
    assert_allclose(model.std_errors, [peer.bse for peer in peers])
    assert model.to_dict()["rows"]["used"] == len(rows) - 3
    rows.loc[700, "x"] = np.inf
    with pytest.raises(lw.DataError, match="infinite"):
        lw.fit(rows, "y ~ x", by="g", block_rows=400)


def test_a_stacked_group_gives_no_error_that_rests_on_one_row():
    rng, g = np.random.default_rng(0), np.repeat(np.arange(32), 200)
    x, noise = rng.normal(size=(2, len(g)))
    rows = {"g": g, "x": x, "once": np.arange(len(g)) % 200 == 0, "y": noise * np.exp(x)}
    model = lw.fit(rows | {"once": 1.0 * rows["once"]}, "y ~ x + once", by="g")
    assert np.isnan(model.std_errors).tolist() == [[False, False, True]] * 32


def test_stacked_groups_give_the_note_that_they_share():
    rows = table(40).assign(y=lambda r: 1.0 * (r["y"] > 0))
    assert "binary-response" in {note.code for note in lw.fit(rows, "y ~ x", by="g").notes}


def test_among_hundreds_of_sound_groups_few_lose_classical_errors():
    """Judged one by one, about 20 of the 400 would."""
    rng, g = np.random.default_rng(0), np.repeat(np.arange(401), 150)
    x, noise = rng.normal(size=(2, len(g)))
    rows = pd.DataFrame({"g": g, "x": x, "y": x + noise * np.where(g == 0, np.exp(x), 1)})
    model = lw.fit(rows, "y ~ x", by="g")
    unequal, *sound = (entry["se"] for entry in model.statistics)
    assert unequal == "hc2"
    assert sound.count("classical") >= 392
    peer = smf.ols("y ~ x", rows[g == 0]).fit(cov_type="HC2")
    assert_allclose(model.std_errors[0], peer.bse)
