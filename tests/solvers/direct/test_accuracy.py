"""Against mpmath and NIST, on the inputs that break other tools."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from oracles import codes, exact, least_squares

import leastwise as lw

NIST = "Norris Pontius NoInt1 NoInt2 Filip Longley Wampler1 Wampler2 Wampler3 Wampler4 Wampler5"
seeds = st.integers(0, 2**32 - 1)


@pytest.mark.parametrize("name", NIST.split())
def test_nist_is_within_a_digit_of_what_the_input_allows(shared_data, name):
    case = json.loads((shared_data / "nist/certified.json").read_text())[name]
    model = lw.fit(shared_data / "nist" / case["file"], case["formula"])
    certified = np.array(case["coefficients"], float)
    assert_allclose(model.coef, certified, rtol=10 ** (1 - case["ceiling"]))


@settings(max_examples=40)
@given(
    seeds, st.integers(-80, 80), st.integers(0, 9), st.sampled_from([None, 7, 25]), st.booleans()
)
def test_any_units_offsets_order_and_blocks(seed, unit, offset, block_rows, weighted):
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(2, 60))
    table = {
        "a": (a + 10.0**offset) * 10.0**unit,
        "b": b * 10.0**-unit,
        "y": 1 + a + a**2 - b + a * b + rng.normal(size=60) + 10.0**offset,
        "w": rng.uniform(0.1, 10, 60) if weighted else np.ones(60),
    }
    order = np.argsort(a) if seed % 2 else rng.permutation(60)
    shuffled = {name: column[order] for name, column in table.items()}
    formula = "y ~ poly(a, 2) + b + a:b"
    model = lw.fit(shuffled, formula, weights="w", se="classical", block_rows=block_rows)
    a, b = exact(table["a"]), exact(table["b"])
    coef, errors, sd = least_squares([a**0, a, a**2, b, a * b], table["y"], table["w"])
    assert_allclose(model.coef, coef, rtol=1e-14)
    assert_allclose(model.std_errors, errors, rtol=1e-11)
    assert_allclose(model.statistics[0]["residual_sd"], sd, rtol=1e-13)


@pytest.mark.parametrize(
    ("formula", "columns"),
    [
        ("t + I(t^2) + I(t^3)", lambda t, a, b: [a + b, t, t**2, t**3]),
        ("0 + g + poly(t, 3)", lambda t, a, b: [a, b, t, t**2, t**3]),
        ("g + g:poly(t, 2)", lambda t, a, b: [a + b, b, a * t, b * t, a * t**2, b * t**2]),
        ("g * poly(t, 2)", lambda t, a, b: [a + b, b, t, t**2, b * t, b * t**2]),
        ("0 + t + g:t", lambda t, a, b: [t, a * t]),
    ],
)
def test_unix_time_however_the_polynomial_is_written(formula, columns):
    rng = np.random.default_rng(1)
    t, g = 1.7e9 + 60 * np.arange(80.0), rng.choice(["a", "b"], 80)
    y = np.sin(np.arange(80) / 20) + rng.normal(0, 0.1, 80)
    model = lw.fit({"t": t, "g": g, "y": y}, f"y ~ {formula}")
    coef, errors, _ = least_squares(columns(exact(t), exact(g == "a"), exact(g == "b")), y)
    assert_allclose(model.coef[: len(coef)], coef, rtol=1e-13)
    assert_allclose(model.std_errors[: len(coef)], errors, rtol=1e-10)


def large_table(kind):
    rng = np.random.default_rng(2)
    a, b, noise = rng.normal(size=(3, 30_000))
    if kind == "near-collinear":
        b = a + 1e-7 * b
    if kind == "sorted":
        a = np.sort(np.where(np.arange(len(a)) < 29_000, a * 1e-9, a * 1e6 + 1e7))
    if kind == "tiny, then huge":
        a = np.where(np.arange(len(a)) < 29_000, 0, a * 1e200)
    scale = 1e-6 if kind == "nearly exact" else 1
    return a, b, 3 + a / np.abs(a).max() * 4 - b + scale * noise


@pytest.mark.parametrize(
    "kind", ["plain", "near-collinear", "nearly exact", "sorted", "tiny, then huge"]
)
def test_the_fast_path_notices_when_it_is_not_accurate_enough(kind):
    a, b, y = large_table(kind)
    model = lw.fit_arrays(np.column_stack([a, b]), y, block_rows=4_000)
    coef, errors, sd = least_squares([exact(np.ones(len(a))), exact(a), exact(b)], y)
    assert_allclose(model.coef, coef, rtol=1e-10)
    assert_allclose(model.std_errors, errors, rtol=1e-8)
    assert_allclose(model.statistics[0]["residual_sd"], sd, rtol=1e-10)
    if kind in ("plain", "near-collinear", "nearly exact"):
        assert (model.to_dict()["solver"]["passes"] == 1) == (kind == "plain")


@pytest.mark.parametrize("offset", [0, 3, 6, 1e6])
@pytest.mark.parametrize("weighted", [False, True])
def test_large_tables_near_and_far_from_zero(offset, weighted):
    rng = np.random.default_rng(10)
    a, b, noise = rng.normal(size=(3, 30_000))
    a, y, w = a + offset, a - b + noise, rng.uniform(0.5, 2, len(a)) if weighted else None
    model = lw.fit_arrays(np.column_stack([a, b]), y, weights=w, se="classical")
    coef, errors, _ = least_squares([exact(np.ones(len(a))), exact(a), exact(b)], y, w)
    assert_allclose(model.coef, coef, rtol=1e-11)
    assert_allclose(model.std_errors, errors, rtol=1e-12)


@pytest.mark.parametrize("options", [{}, {"se": "hc3"}, {"ridge": 3.0}, {"family": "binomial"}])
def test_threads_change_no_bit(options):
    rng = np.random.default_rng(3)
    X = rng.normal(size=(70_000, 4))
    y = (X.sum(axis=1) + rng.normal(size=len(X)) > 0) * 1.0
    one, many = (lw.fit_arrays(X, y, threads=n, **options).to_dict() for n in (1, 5))
    assert one == many


@pytest.mark.parametrize("layout", ["F", "float32", "strided"])
def test_the_layout_of_an_array_changes_only_rounding(layout):
    rng = np.random.default_rng(4)
    X = rng.normal(size=(40_000, 6)).astype(np.float32).astype(float)
    y = X @ np.arange(1, 7) + 5 + rng.normal(size=len(X))
    given = {
        "F": np.asfortranarray(X),
        "float32": X.astype(np.float32),
        "strided": X.repeat(2, 1)[:, ::2],
    }[layout]
    before = given.copy()
    expected = np.linalg.lstsq(np.column_stack([np.ones(len(X)), X]), y)[0]
    assert_allclose(
        lw.fit_arrays(given, y, weights=np.full(len(X), 2.0)).coef, expected, rtol=1e-11
    )
    assert_array_equal(given, before)


def test_a_total_typed_in_decimals_is_dropped_and_named():
    rng = np.random.default_rng(5)
    a, b, c = np.round(rng.uniform(1e6, 1e6 + 9, (3, 50)), 2)
    table = {"a": a, "b": b, "total": np.round(a + b, 2), "c": c, "y": rng.normal(size=50)}
    model = lw.fit(table, "y ~ a + b + total * c")
    assert "total = a + b." in model.notes[-1].message
    assert "dropped: total = a + b" in str(model)
    a, b, c = exact(a), exact(b), exact(c)
    coef = least_squares([a**0, a, b, c, (a + b) * c], table["y"])[0]
    assert np.isnan(model.coef[3])
    assert_allclose(np.delete(model.coef, 3), coef, rtol=1e-7)


def test_a_row_that_breaks_a_dependency_is_flagged():
    a, b, y = np.random.default_rng(6).normal(size=(3, 30))
    model = lw.fit({"a": a, "b": b, "total": a + b, "y": y}, "y ~ a + b + total")
    flags = model.predict({"a": [0.1, 0.1], "b": [0.2, 0.2], "total": [0.3, 0.4]})["flag"]
    assert flags.to_list() == ["", "extrapolation"]


def test_nearly_dependent_columns_stay_with_a_note():
    a, b, y = np.random.default_rng(7).normal(size=(3, 50))
    model = lw.fit({"a": a, "b": a + 1e-10 * b, "y": y}, "y ~ a + b")
    coef = least_squares([exact(a) ** 0, exact(a), exact(a + 1e-10 * b)], y)[0]
    assert_allclose(model.coef, coef, rtol=1e-10)
    assert codes(model) == ["near-collinear"]


@pytest.mark.parametrize("shape", [(30, 4), (5, 9)])
def test_the_pseudoinverse_is_numpys(shape):
    rng = np.random.default_rng(8)
    X = rng.integers(0, 20, shape) + 50.0
    X[:, -1], y = 2 * X[:, 0] + 7, rng.normal(size=shape[0]) + 10
    full, new = np.column_stack([np.ones(len(X)), X]), rng.normal(size=(3, shape[1]))
    model, expected = lw.fit_arrays(X, y, solver="pinv"), np.linalg.pinv(full) @ y
    assert_allclose(model.coef, expected, rtol=1e-8)
    assert_allclose(model.predict(new)["prediction"], expected[0] + new @ expected[1:], rtol=1e-8)


def test_the_pseudoinverse_shares_a_repeated_timestamp_equally():
    t = 1.7e9 + np.arange(20.0) * 7.3
    y = np.random.default_rng(9).normal(size=20) + np.arange(20)
    intercept, slope = least_squares([exact(t) ** 0, exact(t)], y)[0]
    model = lw.fit({"t": t, "again": t, "y": y}, "y ~ t + again", solver="pinv")
    assert_allclose(model.coef, [intercept, slope / 2, slope / 2], rtol=1e-10)
