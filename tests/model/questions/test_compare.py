import json

import numpy as np
import pytest
import statsmodels.formula.api as smf
from families.cases import simulate
from numpy.testing import assert_allclose

import leastwise as lw


def compared(data, *formulas, se="classical", **options):
    return lw.compare(*(lw.fit(data, formula, se=se, **options) for formula in formulas))


def statistics(result):
    return [test["statistic"] for test in result.to_dict()["tests"]]


@pytest.fixture(scope="module")
def data():
    return simulate("gaussian", "identity")


def test_f_tests_follow_rs_anova(complete):
    """The figures are from R 4.2.2."""
    formulas = [f"body_mass_g ~ sex{more}" for more in ("", " + island", " + island + species")]
    assert_allclose(statistics(compared(complete, *formulas)), [410.126069847, 301.109939427])
    assert_allclose(statistics(compared(complete, *formulas[::-1])), [301.109939427, 410.126069847])
    gamma = compared(complete, *formulas[:2], family="gamma")
    assert_allclose(statistics(gamma), [166.481026566], rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "link", "peer"),
    [
        ("poisson", "log", smf.poisson),
        ("binomial", "logit", smf.logit),
        ("negative-binomial", "log", smf.negativebinomial),
    ],
)
def test_likelihood_ratios(name, link, peer):
    data, formulas = simulate(name, link), ("y ~ x", "y ~ x + g")
    small, large = (peer(formula, data).fit(disp=0, gtol=1e-10).llf for formula in formulas)
    (found,) = compared(data, *formulas, family=name).to_dict()["tests"]
    assert (found["df"], found["method"]) == (2, "likelihood-ratio")
    assert found["statistic"] == pytest.approx(2 * (large - small), rel=1e-5)


def test_robust_errors_get_a_wald_test(data):
    expected = smf.ols("y ~ x + g", data).fit(cov_type="HC3").f_test("g[T.b] = 0, g[T.c] = 0")
    assert_allclose(statistics(compared(data, "y ~ x", "y ~ g + x", se="hc3")), [expected.fvalue])


@pytest.mark.parametrize(
    ("small", "large", "df"),
    [
        ("x", "spline(x, 4)", 3),
        ("w", "factor(w)", 23),
        ("I(x + z)", "x + z", 1),
        ('I(g == "a")', "g", 1),
        ("z + offset(x)", "z + x", 1),
        ('factor(g, ref="b")', "g * x", 3),
        ("x", "z + g", None),
        ("log(w)", "poly(w, 3)", None),
        ("spline(x, 3)", "spline(x, 4)", None),
        ("x:g", "x + g + z", None),
        ("z + offset(x)", "z + g", None),
        ("x + z", "z + x", None),
    ],
)
def test_nesting_is_by_meaning(data, small, large, df):
    found = compared(data, f"y ~ {small}", f"y ~ {large}")
    assert [test["df"] for test in found.to_dict()["tests"]] == ([df] if df else [])
    assert [note.code for note in found.notes] == ([] if df else ["no-test"])
    assert "AIC" in str(found)


def test_other_rows_or_responses_withhold_tests_and_criteria(data):
    gaps = data.assign(
        a=data.z.mask(data.index == 5), b=data.z.mask(data.index == 6), k=data.index > 99
    )
    pairs = {
        "different responses": compared(data, "y ~ x", "log(y) ~ x + z"),
        "300 and 299": compared(gaps, "y ~ x", "y ~ x + a"),
        "mean or spread": compared(gaps, "y ~ a", "y ~ b + g"),
        "different columns": compared(gaps, "k ~ a", "k ~ b + g"),
        "weigh": lw.compare(lw.fit(data, "y ~ x"), lw.fit(data, "y ~ x + z", weights="w")),
    }
    for reason, found in pairs.items():
        document = found.to_dict()
        assert reason in found.notes[0].message
        assert not document["tests"]
        assert [model["statistics"][0]["aic"] for model in document["models"]] == [None, None]
        assert "AIC" not in str(found)


def test_penalties_and_other_families_have_no_test(data):
    plain = lw.fit(data, "y ~ x")
    for other, reason in (
        ({"ridge": 1}, "penalty"),
        ({"lasso": 1}, "penalty"),
        ({"family": "gamma"}, "family"),
    ):
        found = lw.compare(plain, lw.fit(data, "y ~ x + z", **other))
        assert not statistics(found)
        assert reason in found.notes[0].message
    with pytest.raises(lw.OptionError, match="two or more"):
        lw.compare(plain)


def test_absorbed_effects(data):
    expected = statistics(compared(data, "y ~ x + factor(site)", "y ~ x + g + factor(site)"))
    assert_allclose(statistics(compared(data, "y ~ x | site", "y ~ x + g | site")), expected)


def test_users_text_stays_text(data):
    rows = data.assign(g=np.where(data.g == "a", "0", r"<b>|\input{x}_%"))
    models = lw.fit(rows, "y ~ x"), lw.fit(rows, "y ~ x + g")
    assert r"g\[\<b\>\|\\input{x}\_%\]" in str(lw.compare(*models, format="markdown"))
    latex = str(lw.compare(*models, format="latex"))
    assert r"\textbackslash{}input\{x\}\_\%" in latex
    assert r"\input" not in latex


def test_the_command(command, data, tmp_path):
    models = lw.fit(data, "y ~ x"), lw.fit(data, "y ~ x + g")
    for name, model in zip("ab", models, strict=True):
        model.save(tmp_path / name)
    assert (
        json.loads(command("compare", "a", "b", "--json").stdout) == lw.compare(*models).to_dict()
    )
    assert command("compare", "a", "b", "--format", "latex").stdout.startswith(r"\begin{tabular}")
