"""Errors, tests and estimates that would mislead are left out, with the reason."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from oracles import codes

import leastwise as lw


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(5)
    x, z, noise = rng.normal(size=(3, 120))
    columns = {"x": x, "z": z, "y": x + z + noise, "site": np.arange(120) // 10}
    kind = np.r_[["rare"], rng.choice(list("abc"), 119)]
    return pd.DataFrame(columns | {"kind": kind, "gappy": np.where(x > 1, np.nan, z)})


def without_errors(model):
    return [c["term"] for c in model.to_dict()["coefficients"] if c["std_error"] is None]


FITS = {
    "penalised": lambda rows, **se: lw.fit(rows, "y ~ x + z", ridge=20, **se),
    "filled-errors": lambda rows, **se: lw.fit(rows, "y ~ x + gappy", missing="fill", **se),
    "post-selection": lambda rows, **se: lw.select(rows, ["y ~ x + z", "y ~ z"], **se).model,
}


@pytest.mark.parametrize("code", FITS)
def test_coefficients_lose_their_errors_everywhere_and_bands_stay(rows, code, tmp_path):
    FITS[code](rows).save(tmp_path / "m.json")
    model, as_r = lw.load(tmp_path / "m.json"), FITS[code](rows, se="classical")
    keys = ("std_error", "statistic", "df", "p_value", "lower", "upper")
    assert {c[key] for c in model.to_dict()["coefficients"] for key in keys} == {None}
    assert model.statistics[0]["f_p_value"] is None
    assert code in codes(model)
    for question in (model.test, lambda: model.covariance):
        with pytest.raises(lw.FitError, match='se="classical"'):
            question()
    effects = model.effects(rows, "x").to_dict()
    assert [effects["effects"][0][key] for key in ("std_error", "p_value")] == [None, None]
    assert code in [note["code"] for note in effects["notes"]]
    assert lw.compare(lw.fit(rows, "y ~ x"), model).to_dict()["tests"] == []
    assert not without_errors(as_r)
    bands = [m.predict(rows[:5], interval="confidence")["upper"] for m in (model, as_r)]
    assert_allclose(*bands, equal_nan=False)


def test_nothing_is_withheld_where_nothing_was_filled_or_searched(rows):
    assert not without_errors(lw.fit(rows, "y ~ x + z", missing="fill"))
    assert not without_errors(lw.select(rows, "y ~ x + z"))


def test_a_searched_model_stays_without_errors_when_updated(rows):
    assert len(without_errors(FITS["post-selection"](rows[:80]).update(rows[80:]))) == 3


@pytest.mark.parametrize(
    "options", [{"robust": True}, *({"se": se} for se in ("hc1", "hc2", "hc3", "hac"))]
)
def test_a_level_of_one_row_has_no_error_and_the_others_keep_theirs(rows, options):
    model = lw.fit(rows, "y ~ x + kind", **options)
    assert without_errors(model) == ["kind[rare]"]
    assert "leverage-one" in codes(model)
    x, kind = model.test().to_dict()["tests"]
    assert (x["p_value"] is None, kind["p_value"] is None) == (False, True)
    pairs = model.effects(rows, "kind", pairs=True).to_dict()["effects"]
    assert [e["std_error"] is None for e in pairs] == [e["level"] == "rare" for e in pairs]


def test_pairs_of_other_levels_keep_their_errors_when_the_reference_has_one_row(rows):
    model = lw.fit(rows, 'y ~ factor(kind, ref="rare")', se="hc2")
    assert len(without_errors(model)) == 4
    (test,) = model.test("kind[a] = kind[b]").to_dict()["tests"]
    a, b = (rows.y[rows.kind == level] for level in "ab")
    assert_allclose(test["std_error"], np.hypot(a.sem(), b.sem()))


@pytest.mark.parametrize(
    ("more", "options"),
    [("", {}), ("", {"se": "hc1"}), ("", {"quantile": 0.5}), (" + (1 | site)", {})],
)
def test_one_treated_cluster_has_no_error(rows, more, options):
    rows = rows.assign(treated=1.0 * (rows.site == 3))
    model = lw.fit(rows, f"y ~ x + treated{more}", cluster="site", **options)
    assert without_errors(model) == ["treated"]
    assert model.statistics[0].get("f_p_value") is None
    assert model.test("treated").to_dict()["tests"][0]["p_value"] is None
    assert np.isnan(model.covariance[2, :3]).all()


def test_a_negative_variance_has_no_error_and_no_test():
    rng, (shop, week) = np.random.default_rng(0), np.indices((6, 6)).reshape(2, -1)
    # The gradients cancel within every shop and every week, but not within their cells.
    sign = (-1.0) ** (shop + week)
    x = np.tile([1.0, -1.0], 18) * (1 + rng.uniform(size=36) / 10)
    rows = {"shop": shop, "week": week, "x": x, "y": x + sign * x}
    model = lw.fit(rows, "y ~ x", cluster=["shop", "week"])
    assert "x" in without_errors(model)
    assert model.statistics[0]["f_p_value"] is None
    tests = model.test().to_dict()
    assert (tests["tests"][0]["p_value"], tests["tests"][0].get("std_error")) == (None, None)
    assert "indefinite-errors" in [note["code"] for note in tests["notes"]]
    assert model.effects(rows).to_dict()["effects"][0]["std_error"] is None


def test_only_the_thin_quantile_loses_its_errors(rows):
    model = lw.fit(rows, "y ~ x", quantile=[0.5, 0.99])
    assert_allclose(model.std_errors[:, 0], lw.fit(rows, "y ~ x", quantile=0.5).std_errors)
    assert np.isnan(model.std_errors[:, 1]).all()
    assert [t["p_value"] is None for t in model.test().to_dict()["tests"]] == [False, True]
    assert "extreme-quantile" in codes(model)


@pytest.mark.parametrize("hidden", ["founded", "factor(region)"])
def test_an_input_that_a_category_hides_has_no_estimate(rows, hidden):
    rows = rows.assign(founded=1990 + rows.site**2, region=rows.site // 4)
    model = lw.fit(rows, f"y ~ {hidden} + x + factor(site)", se="hc2")
    peer = smf.ols("y ~ x + C(site)", rows).fit(cov_type="HC2")
    table = model.coefficients.to_pandas().dropna(subset="estimate")
    order = [0, -1, *range(1, 12)]
    assert_allclose(table.estimate, peer.params.iloc[order], rtol=1e-7)
    assert_allclose(table.std_error, peer.bse.iloc[order], rtol=1e-7)
    assert_allclose(model.predict(rows)["prediction"], peer.fittedvalues)
    assert "not-identified" in codes(model)


def test_a_total_of_two_inputs_is_dropped_as_in_r(rows):
    model = lw.fit(rows.assign(total=rows.x + rows.z), "y ~ x + z + total + kind")
    assert [term for term, c in zip(model.terms, model.coef, strict=True) if np.isnan(c)] == [
        "total"
    ]
