"""Every row is accounted for, and bad values are located."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import codes

import leastwise as lw

X, Y = [1.0, 2, 3, 4, 5, 6], [1.0, 3, 2, 5, 4, 7]


def test_rows_are_dropped_only_for_columns_in_use():
    table = {
        "x": [*X, None, None, 1],
        "y": [*Y, 1, None, 1],
        "w": [1] * 8 + [0],
        "other": [None] * 9,
    }
    with pytest.warns(lw.LeastwiseWarning, match="Dropped 2 of 9 rows"):
        model = lw.fit(table, "y ~ x", weights="w", block_rows=2)
    assert model.to_dict()["rows"] == {"read": 9, "used": 6, "dropped": {"x": 2, "y": 1, "w": 1}}
    assert_allclose(model.coef, np.polyfit(X, Y, 1)[::-1])


def test_a_level_seen_only_in_dropped_rows_gets_no_column():
    table = {"g": [*"aabbaa", "c"], "y": [*Y, None]}
    assert lw.fit(table, "y ~ g").terms == ("(Intercept)", "g[b]")


@pytest.mark.parametrize(
    ("last", "formula", "options", "words"),
    [
        ("inf,1", "y ~ x", {}, ["line 8", '"x"', "infinite"]),
        ("0,1", "y ~ log(x)", {}, ["line 8", "log(x) is infinite", "x is 0"]),
        ("1,-2", "sqrt(y) ~ x", {}, ["line 8", "undefined", "y is -2"]),
        ("-1,1", "y ~ 1", {"weights": "x"}, ["line 8", "negative", "na=[-1]"]),
        ("1,1", "y ~ xx", {}, ['Did you mean "x"']),
    ],
)
def test_bad_values_are_located(tmp_path, last, formula, options, words):
    path = tmp_path / "lab.csv"
    path.write_text("\n".join(["x,y", *(f"{x},{y}" for x, y in zip(X, Y, strict=True)), last]))
    with pytest.raises(lw.DataError) as caught:
        lw.fit(path, formula, **options)
    assert [word for word in words if word not in str(caught.value)] == []


def test_no_usable_rows():
    with pytest.raises(lw.DataError, match='no usable rows are left of 6: "x" is missing in 6'):
        lw.fit({"x": [np.nan] * 6, "y": Y}, "y ~ x")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X, Y[:5]), "6 rows, but y has 5"),
        ((list("abcdef"), Y), "not an array of real numbers"),
        ((np.empty((0, 2)), []), "no rows"),
    ],
)
def test_bad_arrays(arguments, message):
    with pytest.raises(lw.DataError, match=message):
        lw.fit_arrays(*arguments)


@pytest.mark.parametrize(
    ("column", "code"),
    [
        (list("abcdefgh"), "many-levels"),
        (["a"] * 8, "one-level"),
    ],
)
def test_suspicious_columns_get_a_note(column, code):
    assert code in codes(lw.fit({"x": column, "y": [*Y, 9, 8]}, "y ~ x"))


@pytest.mark.parametrize("column", [[-1, 1] * 4, [-1, 0, 1, 2] * 2, [91, 99, 60, 72] * 2])
def test_ordinary_columns_get_none(column):
    assert codes(lw.fit({"x": column, "y": [*Y, 9, 8]}, "y ~ x")) == []


@pytest.mark.parametrize(
    ("y", "noted"), [([0, 1, 0, 1, 1, 0], True), ([0, 1, 0.5, 1, 1, 0], False)]
)
def test_a_response_of_zeros_and_ones_suggests_logistic_regression(y, noted):
    assert ("binary-response" in codes(lw.fit({"x": X, "y": y}, "y ~ x"))) == noted


def test_a_weight_that_swamps_the_others_is_named():
    with pytest.raises(lw.FitError, match=r'weights in "w" range from 1 to 1e\+300'):
        lw.fit({"x": X, "y": Y, "w": [1, 1, 1e300, 1, 1, 1]}, "y ~ x", weights="w")


def test_tiny_weights_do_not_make_a_fit_exact():
    assert not codes(lw.fit({"x": X, "y": Y, "w": [1e-300] * 6}, "y ~ x", weights="w"))


@pytest.mark.filterwarnings("error")
def test_a_score_that_overflows_is_null():
    scores = lw.fit({"x": X, "y": Y}, "y ~ x").score({"x": [1e300, 1], "y": [1, 2]})
    assert scores.to_dict()["scores"][0]["rmse"] is None
