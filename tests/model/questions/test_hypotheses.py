"""Figures marked R are from car 3.1.1 under R 4.2.2, on examples/penguins.csv."""

import json
from pathlib import Path

import mpmath
import numpy as np
import pytest
import statsmodels.formula.api as smf
from families.cases import NEW, options, peer_family, simulate
from numpy.testing import assert_allclose

import leastwise as lw


def figures(result, key="statistic"):
    return [test.get(key) for test in result.to_dict()["tests"]]


def codes(result):
    return {note.code for note in result.notes}


def test_type_two_sums_of_squares(complete):
    formula = "body_mass_g ~ species * sex + bill_length_mm * sex"
    found = lw.fit(complete, formula).test().table
    without = {
        "species": ("bill_length_mm * sex", "species + bill_length_mm * sex"),
        "sex": ("species + bill_length_mm", "species + bill_length_mm + sex"),
        "bill_length_mm": ("species * sex", "species * sex + bill_length_mm"),
        "species:sex": ("species + bill_length_mm * sex", formula.partition("~")[2]),
    }
    for term, sides in without.items():
        small, large = (smf.ols(f"body_mass_g ~ {side}", complete).fit().ssr for side in sides)
        assert found.filter(term=term)["sum_sq"][0] == pytest.approx(small - large, rel=1e-9)


def test_empty_cells_cost_degrees_of_freedom(penguins):
    found = lw.fit(penguins, "body_mass_g ~ species * island + sex").test()
    assert figures(found, "df") == [2, 2, 1, 0]
    assert_allclose(figures(found, "sum_sq")[:3], [60715463.9899, 11231.9166, 37099430.0016])  # R
    assert figures(found)[3] is None
    assert codes(found) == {"no-test"}


def test_the_models_own_errors_and_family(penguins):
    robust = lw.fit(penguins, "body_mass_g ~ species * sex + bill_length_mm", se="hc3").test()
    assert_allclose(figures(robust), [503.05158271, 190.60921663, 29.643526965, 9.8170342033])  # R
    assert figures(robust, "sum_sq") == [None] * 4
    formula = "body_mass_g ~ species * sex + flipper_length_mm"
    gamma = lw.fit(penguins, formula, family="gamma", se="classical")
    expected = [135.71730743, 199.33525039, 51.397006233, 19.517505420]  # R
    assert_allclose(figures(gamma.test()), expected, rtol=1e-6)


@pytest.mark.parametrize(("name", "link"), NEW)
def test_every_family_agrees_with_statsmodels(name, link):
    data = simulate(name, link)
    model = lw.fit(data, "y ~ g + x + z", **options(name, link))
    family = peer_family(name, link, model.statistics[0].get("theta"))
    weights = data.w if name == "shares" else None
    peer = smf.glm("y ~ g + x + z", data, family=family, var_weights=weights).fit(tol=1e-13)
    assert_allclose(model.covariance, peer.cov_params(), rtol=1e-4, atol=1e-9)
    hypotheses = ["x + 2 * z = 0.1", "x = 0, z = 1"]
    expected = [peer.wald_test(h, use_f=False, scalar=True) for h in hypotheses]
    found = model.test(*hypotheses)
    assert_allclose(figures(found), [e.statistic for e in expected], rtol=1e-4)
    assert_allclose(figures(found, "p_value"), [e.pvalue for e in expected], rtol=0.01)


def test_clustered_errors_and_too_few_clusters():
    data = simulate("gaussian", "identity")
    peer = smf.ols("y ~ g + x", data).fit(
        cov_type="cluster", cov_kwds={"groups": data.site}, use_t=True
    )
    expected = peer.f_test("g[T.b] = 0, g[T.c] = 0")
    (found,) = lw.fit(data, "y ~ g + x", cluster="site", se="hc1").test("g").to_dict()["tests"]
    assert_allclose([found["statistic"], found["p_value"]], [expected.fvalue, expected.pvalue])
    few = lw.fit(data, "y ~ poly(x, 4)", cluster="g").test()
    assert figures(few) == [None]
    assert "no-test" in codes(few)


def test_several_classes_are_tested_together_or_by_name():
    data = simulate("gaussian", "identity")
    model = lw.fit(data, "g ~ y + x")
    peer = smf.mnlogit("k ~ y + x", data.assign(k=data.g.map("abc".index))).fit(disp=0, tol=1e-13)
    b, v = peer.params.to_numpy().T.ravel(), peer.cov_params().to_numpy()
    assert_allclose(model.covariance, v, rtol=1e-5)
    both = b[[1, 4]] @ np.linalg.solve(v[np.ix_([1, 4], [1, 4])], b[[1, 4]])
    between = (b[1] - b[4]) ** 2 / (v[1, 1] + v[4, 4] - 2 * v[1, 4])
    found = model.test("y", "y = 0", "b:y = c:y")
    assert_allclose(figures(found), [both, both, between], rtol=1e-5)
    assert figures(found, "df") == [2, 2, 1]


def test_several_responses_are_tested_apart(complete):
    model = lw.fit(complete, "body_mass_g + bill_depth_mm ~ species")
    alone = lw.fit(complete, "bill_depth_mm ~ species")
    assert figures(model.test())[1] == pytest.approx(figures(alone.test())[0])
    assert_allclose(model.covariance[3:, 3:], alone.covariance)
    assert np.isnan(model.covariance[:3, 3:]).all()


@pytest.mark.parametrize("origin", [2000, 1.7e9])
def test_polynomials_far_from_zero_keep_their_digits(origin):
    t = np.arange(40.0)
    y = 0.01 * (t - 15) ** 2 + np.random.default_rng(0).normal(size=40)

    def squares(*powers):
        x = mpmath.matrix([[mpmath.mpf(origin + v) ** k for k in (0, *powers)] for v in t])
        left = mpmath.matrix(y) - x * mpmath.lu_solve(x.T * x, x.T * mpmath.matrix(y))
        return mpmath.norm(left) ** 2

    with mpmath.workdps(250):
        full = squares(1, 2, 3, 4)
        kept = [(), (3, 4), (1, 3, 4), (2, 4)]
        expected = [float((squares(*k) / full - 1) * 35 / (4 - len(k))) for k in kept]
    model = lw.fit({"t": origin + t, "y": y}, "y ~ poly(t, 4)")
    found = model.test("poly(t,4)", "t = 0, t^2 = 0", "t^2", "t = t^3 = 0")
    assert_allclose(figures(found), expected, rtol=1e-9)


def test_names_hold_signs_and_spaces(complete):
    data = complete.rename(columns={"bill_length_mm": "bill (mm)"}).replace("Gentoo", "G-2 = x")
    model = lw.fit(data, "body_mass_g ~ `bill (mm)` * sex + species")
    b = dict(zip(model.terms, model.coef, strict=True))
    found = model.test(
        "species[G-2 = x]-species[Chinstrap]",
        "(`bill (mm)` + bill (mm):sex[male]) / 2 == 30",
        "Intercept + 1e1 * bill (mm) = 3000",
    )
    expected = [
        b["species[G-2 = x]"] - b["species[Chinstrap]"],
        (b["bill (mm)"] + b["bill (mm):sex[male]"]) / 2,
        b["(Intercept)"] + 10 * b["bill (mm)"],
    ]
    assert_allclose(figures(found, "estimate"), expected)
    error = figures(found, "std_error")[2]
    assert figures(found)[2] == pytest.approx(((expected[2] - 3000) / error) ** 2)
    assert figures(model.test("sex : `bill (mm)`")) == figures(model.test())[-1:]


def test_an_input_stands_for_all_its_terms(complete):
    model = lw.fit(complete, "body_mass_g ~ spline(bill_depth_mm, 3) + factor(year)")
    assert figures(model.test("bill_depth_mm", "year")) == figures(model.test())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("height", "no term or coefficient"),
        ("xx = 0", "Did you mean x"),
        ("g = 0", r"Did you mean g\[b\] and g\[c\]"),
        ("x * z = 0", "not linear"),
        ("1 / x = 2", "not linear"),
        ("x ^ 2 = 1", "not linear"),
        ("exp(x) = 1", "not linear"),
        ("x > 0", "not an equation"),
        ("x = 0, x = 1", "contradicts itself"),
        ("x = x", "says nothing"),
        ("x / 0 = 1", "divides by 0"),
        ("x = 1e999", "too large"),
        ("x +", "lacks a coefficient"),
        ("", "lacks a coefficient"),
        ("(x", "closing bracket"),
        ("twice = 0", "cannot be estimated"),
        ("z = 0", "cannot be estimated"),
        ("twice", "cannot be estimated"),
        (3, "Give text"),
    ],
)
def test_bad_hypotheses_are_named(text, message):
    data = simulate("gaussian", "identity")
    model = lw.fit(data.assign(twice=2 * data.z), "y ~ x + g + z + twice")
    with pytest.raises(lw.LeastwiseError, match=message):
        model.test(text)


@pytest.mark.parametrize("solver", ["auto", "pinv"])
def test_what_dependent_columns_share_can_be_tested(solver):
    data = simulate("gaussian", "identity")
    model = lw.fit(data.assign(more=3e6 * data.z + 1), "y ~ x + z + more", solver=solver)
    expected = smf.ols("y ~ x + z", data).fit().tvalues[1:] ** 2
    assert_allclose(figures(model.test("x = 0", "z + 3e6 * more = 0")), expected)


def test_penalties_absorbed_effects_and_other_losses():
    data = simulate("gaussian", "identity")
    assert codes(lw.fit(data, "y ~ x + g", ridge=3, se="classical").test()) == {"approximate-test"}
    with pytest.raises(lw.FitError, match="lasso"):
        lw.fit(data, "y ~ x + g", lasso=1).test()
    with pytest.raises(lw.OptionError, match="one for each g"):
        lw.fit(data, "y ~ x", by="g").test()
    absorbed, listed = lw.fit(data, "y ~ x + g | site"), lw.fit(data, "y ~ x + g + factor(site)")
    assert_allclose(figures(absorbed.test()), figures(listed.test())[:2])
    assert_allclose(absorbed.covariance, listed.covariance[1:4, 1:4])
    with pytest.raises(lw.FitError, match="absorbed"):
        absorbed.test("site")
    for model in (lw.fit(data, "y ~ x", robust=True), lw.fit(data, "y ~ x", quantile=[0.2, 0.5])):
        expected = model.coefficients.filter(term="x")["statistic"] ** 2
        assert_allclose(figures(model.test()), expected)


@pytest.mark.parametrize(
    "path",
    sorted(Path(__file__).parents[2].glob("surface/models/v1/*.model.json")),
    ids=lambda p: p.stem,
)
def test_version_one_models_answer(path):
    model = lw.load(path)
    if np.isnan(model.std_errors).all():
        with pytest.raises(lw.FitError, match="no standard errors"):
            model.test()
        return
    assert_allclose(np.sqrt(model.covariance.diagonal()), model.std_errors.T.ravel())
    tests = model.test().to_dict()["tests"]
    assert all(0 <= test["p_value"] <= 1 for test in tests if test["df"])
    assert all(test["df"] for test in tests) or "aliased" in codes(model)


def test_a_basis_has_one_row_in_print_and_all_in_json(complete):
    model = lw.fit(complete, "body_mass_g ~ spline(flipper_length_mm, 6) + poly(bill_depth_mm, 2)")
    assert f"6 coefficients; F {figures(model.test())[0]:.4g} on 6 df" in str(model)
    assert model.terms[1] not in str(model)
    assert "bill_depth_mm^2" in str(model)
    assert len(model.to_dict()["coefficients"]) == 9


def test_the_command(command, complete, tmp_path):
    model = lw.fit(complete, "body_mass_g ~ species + sex")
    model.save(tmp_path / "m.json")
    assert (
        json.loads(command("test", "m.json", "sex", "--json").stdout) == model.test("sex").to_dict()
    )
    assert "no term" in command("test", "m.json", "age", status=1).stderr


def test_smooth_terms_are_tested_approximately():
    data = simulate("gaussian", "identity")
    found = lw.fit(data, "y ~ smooth(x) + smooth(w) + z + g").test()
    assert codes(found) == {"approximate-test"}
    # The curve of x is straight, and w has no effect.
    line = smf.ols("y ~ x + z + g", data).fit().tvalues["x"] ** 2
    assert figures(found)[0] == pytest.approx(line, rel=0.02)
    assert figures(found, "p_value")[1] > 0.1


def test_thousands_of_shrunk_levels_keep_their_own_variance():
    rng = np.random.default_rng(0)
    g = np.arange(6_000) // 2
    model = lw.fit(
        {"g": g, "y": rng.normal(size=3_000)[g] + rng.normal(size=6_000)}, "y ~ shrunk(g)"
    )
    found = model.test("shrunk(g)", "shrunk(g)[7]")
    assert figures(found, "p_value")[0] < 1e-10
    # With variances of 1 and two rows, a level's posterior variance is 1/3.
    assert figures(found, "std_error")[1] == pytest.approx(3**-0.5, rel=0.05)
