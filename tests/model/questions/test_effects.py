"""Figures marked R are from emmeans 1.8.4 under R 4.2.2, on examples/penguins.csv."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from families.cases import NEW, options, peer_family, simulate
from numpy.testing import assert_allclose
from scipy import sparse
from statsmodels.stats.multitest import multipletests

import leastwise as lw


def codes(result):
    return {note.code for note in result.notes}


@pytest.fixture(scope="module")
def data():
    return simulate("gaussian", "identity")


@pytest.mark.parametrize(("name", "link"), NEW)
def test_every_family_by_the_delta_method(name, link):
    data, formula = simulate(name, link), "y ~ g * x + z"
    model = lw.fit(data, formula, **options(name, link))
    family = peer_family(name, link, model.statistics[0].get("theta"))
    weights = data.w if name == "shares" else None
    peer = smf.glm(formula, data, family=family, var_weights=weights).fit(tol=1e-13)

    def average(**changes):
        rows = smf.glm(formula, pd.concat([data.assign(**changes), data])).exog[: len(data)]
        eta = rows @ peer.params.to_numpy()
        slopes = family.link.inverse_deriv(eta)[:, None] * rows
        return np.average(np.c_[family.link.inverse(eta), slopes], 0, weights)

    expected = np.array(
        [average(g=level) - average(g="a") for level in "bc"]
        + [(average(x=data.x + 1e-5) - average(x=data.x - 1e-5)) / 2e-5]
    )
    errors = np.sqrt(np.diag(expected[:, 1:] @ peer.cov_params().to_numpy() @ expected[:, 1:].T))
    found = model.effects(data, block_rows=70).table
    assert found["input"].to_list() == ["g", "g", "x", "z"]
    assert_allclose(found["estimate"][:3], expected[:, 0], rtol=1e-5)
    assert_allclose(found["std_error"][:3], errors, rtol=1e-4)


def test_several_classes(data):
    peer = smf.mnlogit("k ~ y + x", data.assign(k=data.g.map("abc".index))).fit(disp=0, tol=1e-13)
    expected, found = peer.get_margeff(), lw.fit(data, "g ~ y + x").effects(data).table
    assert found["output"].to_list() == list("abcabc")
    assert_allclose(found["estimate"], expected.margeff.ravel(), rtol=1e-6)
    assert_allclose(found["std_error"], expected.margeff_se.ravel(), rtol=1e-5)


def test_tukeys_pairs_and_adjusted_means(complete):
    model = lw.fit(complete, "bill_depth_mm ~ island + species + sex", se="classical")
    pairs = model.effects(complete, "island", pairs=True).table
    assert pairs.select("level", "versus").rows() == [
        ("Dream", "Biscoe"),
        ("Torgersen", "Biscoe"),
        ("Torgersen", "Dream"),
    ]
    assert_allclose(pairs["p_value"], [0.66841186, 0.84486210, 0.31371703], rtol=1e-6)  # R
    assert_allclose(pairs["lower"], [-0.54063534, -0.31457746, -0.14862868], rtol=1e-5)  # R
    means = model.effects(complete, "island", means=True).table
    assert_allclose(means["estimate"], [17.2044698888, 17.0603212221, 17.3011042086])  # R
    assert_allclose(means["std_error"], [0.09055906625, 0.10565500370, 0.13585464092])  # R


def test_other_errors_get_holms_p_values(complete):
    formula = "bill_depth_mm ~ island + sex + species"
    peer = smf.ols(formula, complete).fit(cov_type="HC3", use_t=True)
    plain = peer.t_test(
        "island[T.Dream], island[T.Torgersen], island[T.Torgersen] - island[T.Dream]"
    )
    found = lw.fit(complete, formula, se="hc3").effects(complete, "island", pairs=True)
    assert found.to_dict()["adjustment"] == "holm"
    assert_allclose(found.table["p_value"], multipletests(plain.pvalue, method="holm")[1])


def test_by_another_column(data):
    model = lw.fit(data, "y ~ x * g")
    found = model.effects(data, "x", by="g", block_rows=50).table
    assert found["by"].to_list() == ["a", "b", "c"]
    assert_allclose(found["estimate"], [model.coef[1], *(model.coef[1] + model.coef[4:])])
    outside = model.effects(data, "g", by="SITE").table.filter(level="b")
    assert outside["by"].to_list() == list(map(str, range(30)))
    assert_allclose(
        outside["estimate"], model.coef[2] + model.coef[4] * data.groupby("site").x.mean()
    )


def test_slopes_through_transforms_of_any_range():
    rng = np.random.default_rng(0)
    x, t = np.geomspace(1e-6, 1e6, 200), 1.7e9 + rng.uniform(0, 100, 200)
    table = {"x": x, "t": t, "y": np.log(x) + (t - 1.7e9) ** 2 / 1e3 + rng.normal(size=200)}
    model = lw.fit(table, "y ~ log(x) + poly(t, 2)")
    peer = smf.ols("y ~ np.log(x) + u + I(u**2)", pd.DataFrame(table | {"u": t - t.mean()})).fit()
    found = model.effects(table).table
    assert_allclose(found["estimate"], peer.params.iloc[1:3] * [np.mean(1 / x), 1], rtol=1e-6)
    assert_allclose(found["std_error"], peer.bse.iloc[1:3] * [np.mean(1 / x), 1], rtol=1e-6)


def test_a_jump_is_a_difference_and_no_part_of_the_slope(data):
    model = lw.fit(data, "y ~ w + I(w >= 13) + I((w > 20) * (w - 20))")
    found = model.effects(data, "w").table
    assert found["input"].to_list() == ["w", "w >= 13"]
    expected = [model.coef[1] + model.coef[3] * (data.w > 20).mean(), model.coef[2]]
    assert_allclose(found["estimate"], expected, rtol=1e-6)


def test_numbers_and_dates_as_levels(data):
    days = data.assign(
        day=pd.Timestamp("2024-01-01") + pd.to_timedelta(data.site * 3, "D"), high=data.z > 0
    )
    model = lw.fit(days, "y ~ factor(w) + month(day) + high")
    assert_allclose(model.effects(days).table["estimate"], model.coef[1:], atol=1e-12)
    assert model.effects(days, "day").table["level"].to_list() == ["Feb", "Mar"]


def test_what_cannot_be_estimated_is_left_empty(complete):
    model = lw.fit(complete, "body_mass_g ~ species * island + sex")
    found = model.effects(complete)
    assert found.table["estimate"].is_null().to_list() == [True] * 4 + [False]
    assert codes(found) == {"not-estimable"}
    within = model.effects(complete, "island", by="species").table.drop_nulls("estimate")
    assert within["by"].to_list() == ["Adelie"] * 2


def test_rows_without_a_slope_or_a_known_level_are_counted(data):
    model = lw.fit(data, "y ~ sqrt(site) + g")
    rows = data.assign(g=["new", *data.g[1:]])
    found = model.effects(rows, "site")
    sites = data.site[1:][data.site > 0]
    assert found.table["estimate"][0] == pytest.approx(model.coef[1] * (0.5 / sites**0.5).mean())
    assert codes(found) == {"no-slope", "new-level"}
    assert "extrapolation" in codes(model.effects(data.assign(site=99)))


def test_offsets_fills_absorbed_effects_and_the_lasso(data):
    counts = simulate("poisson", "log")
    model = lw.fit(counts, "y ~ x + offset(log(w))", family="poisson")
    expected = model.coef[1] * counts.y.mean()
    assert_allclose(model.effects(counts).table["estimate"], [expected], rtol=1e-6)
    gaps = data.assign(x=data.x.mask(data.site < 3), g=data.g.mask(data.site > 26))
    filled = lw.fit(gaps, "y ~ x + g", missing="fill")
    by_name = filled.coefficients.filter(
        ~filled.coefficients["term"].is_in(["(Intercept)", "x[missing]"])
    )
    assert_allclose(filled.effects(gaps).table["std_error"], by_name["std_error"])
    absorbed = lw.fit(data, "y ~ x + g | site")
    assert_allclose(absorbed.effects(data).table["std_error"], absorbed.std_errors)
    assert absorbed.effects(data, "g", means=True).table["std_error"].is_null().all()
    lasso = lw.fit(data, "y ~ x + g", lasso=5)
    found = lasso.effects(data)
    assert_allclose(found.table["estimate"], lasso.coef[1:], atol=1e-9)
    assert codes(found) == {"no-standard-errors"}


def test_arrays_and_quantiles(data):
    X = data[["x", "z"]].to_numpy()
    model = lw.fit_arrays(X, data.y.to_numpy(), quantile=[0.25, 0.75])
    found = model.effects(X).table
    assert_allclose(found["estimate"], model.coef[1:].ravel())
    assert_allclose(found["std_error"], model.std_errors[1:].ravel())


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"input": "q"}, "Choose among x and g"),
        ({"input": "x", "pairs": True}, "x is a number"),
        ({"pairs": True, "means": True}, "Choose one"),
        ({"by": "q"}, 'no column "q"'),
        ({"input": ["x"]}, "one column's name"),
    ],
)
def test_bad_questions_are_named(data, asked, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        lw.fit(data, "y ~ x + g").effects(data, **asked)


def test_the_command(command, examples, tmp_path):
    path = examples / "penguins.csv"
    model = lw.fit(path, "body_mass_g ~ species * sex")
    model.save(tmp_path / "m.json")
    printed = command("effects", "m.json", path, "sex", "--by", "species", "--means", "--json")
    assert (
        json.loads(printed.stdout) == model.effects(path, "sex", by="species", means=True).to_dict()
    )


def test_too_many_effects_are_refused_at_once():
    X = sparse.random(200, 10_001, density=0.002, format="csr", random_state=0)
    model = lw.fit_arrays(X, np.arange(200.0), ridge=1)
    with pytest.raises(lw.LeastwiseError, match="10,000 effects"):
        model.effects(X)
    column = int(X.indices[0])
    found = model.effects(X, f"x{column + 1}").table["estimate"]
    assert_allclose(found, [model.coef[column + 1]], rtol=1e-6)
