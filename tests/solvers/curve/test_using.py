"""A fitted curve answers as other models do, and bad requests are refused by name."""

import json

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose
from scipy.stats import t as student
from sklearn.base import clone
from solvers.curve.assays import ROWS

import leastwise as lw
from leastwise.cli.commands import leastwise
from leastwise.sklearn import Regressor

DOSES = ROWS["dose"].to_numpy()


@pytest.fixture(scope="module")
def model():
    return lw.fit(ROWS, "rate ~ michaelis(dose)", se="classical")


def test_a_saved_model_predicts_by_the_delta_method(model, tmp_path):
    model.save(tmp_path / "m.json")
    loaded, (most, half) = lw.load(tmp_path / "m.json"), model.coef
    assert loaded.to_dict() == model.to_dict()
    slopes = np.column_stack([DOSES / (half + DOSES), -most * DOSES / (half + DOSES) ** 2])
    reach = student.ppf(0.975, 22) * np.sqrt((slopes @ model.covariance * slopes).sum(axis=1))
    found = loaded.predict(ROWS, interval="confidence")
    assert_allclose(found["prediction"], most * slopes[:, 0])
    assert_allclose(found["upper"], most * slopes[:, 0] + reach)
    assert loaded.score(ROWS)["r_squared"] == pytest.approx(model.statistics[0]["r_squared"])


def test_inversion_tests_and_effects_follow_the_algebra(model):
    most, half = model.coef
    assert model.invert(4).to_dict()["solutions"][0]["x"] == pytest.approx(4 * half / (most - 4))
    (test,) = model.test("half = 5").to_dict()["tests"]
    assert test["statistic"] == pytest.approx(((half - 5) / model.std_errors[1]) ** 2)
    (effect,) = model.effects(ROWS).to_dict()["effects"]
    gradient = np.mean([half / (half + DOSES) ** 2, most * (DOSES - half) / (half + DOSES) ** 3], 1)
    assert effect["estimate"] == pytest.approx(most * gradient[0])
    assert effect["std_error"] == pytest.approx((gradient @ model.covariance @ gradient) ** 0.5)


@pytest.mark.parametrize(
    ("formula", "parameters"),
    [
        ("signal ~ logistic4(dose)", None),
        ("rate ~ logistic4(dose)", None),
        ('rate ~ a * atan(dose / b) / pi - c * (g == "b")', {"a": 1, "b": 1, "c": 1}),
    ],
)
def test_the_equation_gives_the_predictions_even_at_a_dose_of_zero(formula, parameters):
    fitted, code = lw.fit(ROWS, formula, parameters=parameters), {}
    exec(fitted.equation("python"), code)
    inputs = ROWS.select("dose", *["g"] * bool(parameters))
    found = [code["predict"](row) for row in inputs.iter_rows(named=True)]
    assert_allclose(found, fitted.predict(ROWS)["prediction"], atol=1e-12)


def test_each_group_gets_its_own_curve():
    groups = lw.fit(ROWS, "rate ~ a * dose^b", parameters={"a": 1, "b": 1}, by="g")
    rows = ROWS.filter(g="b")
    alone = lw.fit(rows, "rate ~ a * dose^b", parameters={"a": 1, "b": 1})
    assert_allclose(groups.predict(rows)["prediction"], alone.predict(rows)["prediction"])


def test_a_parameter_may_share_its_name_with_a_column():
    assert lw.fit(ROWS, "rate ~ exponential(dose)").terms == ("start", "end", "rate")
    found, other = (lw.fit(ROWS, f"rate ~ {n} * dose", parameters={n: 1}).coef for n in "wa")
    assert found == other == pytest.approx(ROWS["rate"] @ ROWS["dose"] / (DOSES @ DOSES))


def test_the_report_speaks_of_a_curve(model, tmp_path):
    model.report(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "of the variation in rate" in page
    assert "The data and the fit" in page
    assert "basis function" not in page


def test_scikit_learn_takes_a_curve(model):
    estimator = clone(Regressor("a * dose / (b + dose)", parameters={"a": 1, "b": 1}))
    found = estimator.fit(ROWS.select("dose"), ROWS["rate"]).predict(ROWS.select("dose"))
    assert_allclose(found, model.predict(ROWS)["prediction"])


def test_the_command_takes_starts(model, tmp_path):
    ROWS.write_csv(path := tmp_path / "rows.csv")
    line = ["fit", str(path), "rate ~ a * dose / (b + dose)", "--json", "-q", "--parameters"]
    printed = json.loads(CliRunner().invoke(leastwise, [*line, "a=1, b=1e2"]).stdout)
    assert_allclose([each["estimate"] for each in printed["coefficients"]], model.coef)
    for starts in ("a,b", "a=1,a=2,b=1", "a=1,b=x"):
        assert CliRunner().invoke(leastwise, [*line, starts]).exit_code == 2


@pytest.mark.parametrize(
    ("formula", "starts", "words"),
    [
        ("rate ~ Vm * dose / (K + dose)", None, 'parameters={"Vm": 1, "K": 1}'),
        ("rate ~ log(dsoe) * w", None, r'Did you mean "dose"\?$'),
        ("rate ~ a * b * dose^c", {"a": 1, "b": 1, "c": 1}, "do not determine a and b:"),
        ("rate ~ a * dose + b * (dose > 99)", {"a": 1, "b": 1}, "do not determine b:"),
        ("rate ~ a * log(b - dose)", {"a": 1, "b": 9}, "(?s)row 8: .* undefined.* b = 9"),
        ("rate ~ a * exp(b * dose)", {"a": 1, "b": 50}, "row 8: .* infinite"),
        ("rate ~ logistic4(dose - 1)", None, "row 1: .* undefined"),
        ("I(dose^1.2) ~ michaelis(dose)", None, "do not determine max and half"),
        (
            "I(0 * rate + 3) ~ a + b * sqrt(dose - c) + dose",
            {"a": 1, "b": 1, "c": -1},
            "not (converge|determine)",
        ),
        ("I(-rate) ~ exp(a) * dose", {"a": 1}, "(converge:|determine) a"),
        ("left ~ exponential(dose + 1e4)", None, "nearby origin"),
        ("rate ~ a * dose", {"a": 1, "b": 1}, "does not use the parameter b"),
        ("rate ~ a * dose", {"a": np.nan}, "cannot start at nan"),
        ("rate ~ a * dose", [1], "parameters cannot be"),
        ("rate ~ a * dose", {"a": 1, "dose": 1}, "reads no column"),
        ("rate ~ a * rate", {"a": 1}, "both sides"),
        ("rate ~ a * dose | plate", {"a": 1}, "no absorbed effects"),
        ("rate ~ a * smooth(dose)", {"a": 1}, "not a function"),
        ("rate ~ michaelis(dose) + w", None, "whole right side"),
        ("rate ~ michaelis(dose)", {"half": 1}, "max and half"),
        ("rate + left ~ michaelis(dose)", None, "one response"),
    ],
)
def test_errors_name_the_fault(formula, starts, words):
    with pytest.raises(lw.LeastwiseError, match=words):
        lw.fit(ROWS, formula, parameters=starts)


@pytest.mark.parametrize(
    "options",
    [{"ridge": 1}, {"lasso": 1}, {"quantile": 0.5}, {"family": "gamma"}, {"missing": "fill"}],
)
def test_other_losses_are_refused_by_name(options):
    with pytest.raises(lw.OptionError, match=f"curves cannot .* with `?{next(iter(options))}"):
        lw.fit(ROWS, "left ~ exponential(dose)", **options)


def test_too_few_rows_and_an_update_are_refused(model):
    with pytest.raises(lw.FitError, match="4 parameters, which 3 rows"):
        lw.fit(ROWS[:3], "signal ~ logistic4(dose)")
    with pytest.raises(lw.FitError, match="cannot be updated"):
        model.update(ROWS)


def test_rows_with_gaps_are_left_out(model):
    gappy = pl.concat([ROWS, ROWS[:2].with_columns(dose=None)], how="vertical_relaxed")
    assert_allclose(lw.fit(gappy, "rate ~ michaelis(dose)").coef, model.coef)


def test_logarithms_of_doses_get_the_formula_that_fits_them():
    rows = {"x": np.arange(-9.0, -3), "y": [0.0, 0.1, 0.3, 0.7, 0.9, 1.0]}
    with pytest.raises(lw.DataError, match=r"write logistic4\(10\^x\)"):
        lw.fit(rows, "y ~ logistic4(x)")


@pytest.mark.filterwarnings("ignore::leastwise.LeastwiseWarning")
def test_rounding_does_not_make_an_exact_curves_intervals_lopsided():
    x = np.arange(30.0)
    model = lw.fit({"x": x, "y": 5 * x / (3 + x)}, "y ~ michaelis(x)")
    assert [note.code for note in model.notes] == ["exact-fit"]
