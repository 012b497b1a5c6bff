"""Curves with parameters in a search, against SciPy's fits of each fold."""

import json

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose
from scipy.optimize import curve_fit
from solvers.curve.assays import assay

import leastwise as lw
from leastwise.cli.commands import leastwise

ROWS = assay(60).filter(pl.col("dose") > 0)
BY_PLATE = lw.Folds(fold_column="plate")
SHAPES = ["rate ~ michaelis(dose)", "rate ~ a * dose^b", "rate ~ dose"]
STARTS = {"a": 1, "b": 1}


def held_out_rmse(shape, n_parameters, w):
    x, y, plate = (ROWS[name].to_numpy() for name in ("dose", "rate", "plate"))
    errors = np.empty(len(y))
    for held in (plate == k for k in range(5)):
        known = x[~held], y[~held], np.ones(n_parameters), w[~held] ** -0.5
        errors[held] = y[held] - shape(x[held], *curve_fit(shape, *known, ftol=1e-14)[0])
    return np.sqrt(np.average(errors**2, weights=w))


@pytest.mark.parametrize("weights", [None, "w"])
def test_curves_and_lines_are_scored_on_the_same_folds(weights, tmp_path):
    found = lw.select(ROWS, SHAPES, parameters=STARTS, folds=BY_PLATE, weights=weights)
    w = ROWS["w"].to_numpy() if weights else np.ones(len(ROWS))
    peers = (lambda x, a, b: a * x / (b + x), lambda x, a, b: a * x**b, lambda x, a, b: a + b * x)
    expected = [held_out_rmse(shape, 2, w) for shape in peers]
    assert_allclose(found.candidates["cv_loss"], expected, rtol=1e-6)
    assert (found.best.formula, found.best.size) == (SHAPES[0], 2)
    assert found.nested_loss == pytest.approx(expected[0])
    assert {entry["lower"] for entry in found.to_dict()["coefficients"]} == {None}
    found.save(tmp_path / "model.json")
    fitted = lw.fit(ROWS, SHAPES[0], weights=weights)
    assert_allclose(lw.load(tmp_path / "model.json").coef, fitted.coef, rtol=1e-8)


def test_the_command_compares_them_and_writes_a_report(tmp_path):
    ROWS.write_csv(path := tmp_path / "rows.csv")
    long = "rate ~ a * dose / (b + dose) + a * exp(-b * dose) / 1000 + 0 * sqrt(dose)"
    arguments = ["select", str(path), long, "rate ~ auto(dose)", "--parameters", "a=1,b=1"]
    page = tmp_path / "page.html"
    result = CliRunner().invoke(leastwise, [*arguments, "--folds", "3", "--report", str(page)])
    assert long.partition(" ~ ")[2] in " ".join(result.stdout.split())
    assert "dose / (b + dose)" in page.read_text("utf-8")
    document = json.loads(CliRunner().invoke(leastwise, [*arguments, "--json"]).stdout)
    assert [c["ridge"] for c in document["selection"]["candidates"] if c["formula"] == long] == [0]


def test_a_curve_of_the_wrong_shape_is_called_too_simple():
    found = lw.select(assay(200), "signal ~ a * dose + b * dose^2", parameters=STARTS, test=0.2)
    assert found.diagnosis.verdict == "high-bias"
    assert "another shape" in found.diagnosis.advice


def test_a_robust_curve_wins_in_spite_of_outliers():
    spoiled = ROWS.with_columns(pl.col("rate") + 50 * (pl.int_range(pl.len()) % 17 == 0))
    found = lw.select(spoiled, [SHAPES[0], SHAPES[2]], robust=True, folds=2)
    assert found.model.coef == pytest.approx([10.7, 6], rel=0.2)


def test_a_curve_that_a_fold_does_not_determine_is_passed_over():
    rows = ROWS.with_columns(first=pl.int_range(pl.len()) == 0)
    found = lw.select(rows, ["rate ~ a * dose + b * (first == 1)", SHAPES[2]], parameters=STARTS)
    (note,) = (note for note in found.notes if note.code == "candidate-failed")
    assert (found.best.formula, "not determine the curve" in note.message) == (SHAPES[2], True)


@pytest.mark.parametrize(
    ("formulas", "options", "message"),
    [
        (SHAPES, {"parameters": STARTS | {"c": 1}}, "no formula uses the parameter c"),
        (SHAPES[0], {"ridge": [0, 1]}, "curves cannot be combined with"),
        (SHAPES[0], {"family": "gamma"}, "curves cannot be combined with"),
        ("rate", {"parameters": STARTS}, "formula"),
    ],
)
def test_what_a_curve_cannot_take_is_refused(formulas, options, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        lw.select(ROWS, formulas, **options)
