"""Curves against R 4.2: nls, sandwich on its gradient, and profiles by nlminb and uniroot."""

import mpmath as mp
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import least_squares
from solvers.curve.assays import ROWS, assay

import leastwise as lw
from leastwise.design.bases.tangent import curve_at
from leastwise.design.expression import FUNCTIONS

BY_LEVEL = 'rate ~ (V + e * (g == "b")) * dose / (K + dose)'
# Estimates, errors, lower ends and upper ends; and the AIC.
IN_R = [
    (
        "rate ~ michaelis(dose)",
        {},
        [
            [11.6353466, 6.87104257],
            [0.772110651, 0.993279641],
            [10.2025651, 5.10693904],
            [13.5251945, 9.4205264],
        ],
        34.5768506,
    ),
    (
        "rate ~ michaelis(dose)",
        {"weights": "w"},
        [
            [11.7590447, 6.99726736],
            [0.803462929, 1.05450041],
            [10.2693517, 5.12029071],
            [13.7650203, 9.75239894],
        ],
        37.4319608,
    ),
    (
        "signal ~ logistic4(dose)",
        {},
        [
            [1.10356484, 9.22130893, 1.82046133, -1.52293933],
            [0.232982311, 0.154711026, 0.120906017, 0.137693977],
            [0.555151558, 8.90343989, 1.59293124, -1.84722138],
            [1.54002714, 9.55765642, 2.10344249, -1.26042512],
        ],
        18.298026,
    ),
    (
        "left ~ exponential(dose)",
        {},
        [
            [7.07087761, 2.55859359, 0.25546802],
            [0.103831667, 0.17189879, 0.0287768545],
            [6.85692305, 2.16871479, 0.199970703],
            [7.2899657, 2.89624683, 0.321816907],
        ],
        11.4929072,
    ),
    (
        BY_LEVEL,
        {"parameters": {"V": 1, "e": 0, "K": 1000}},
        [
            [10.9491794, 1.88404395, 6.79144623],
            [0.536738347, 0.411302912, 0.699615633],
            [9.90793543, 1.0428269, 5.48768698],
            [12.2043961, 2.7547503, 8.484053],
        ],
        19.4513096,
    ),
]


def figures(model):
    return model.coefficients.select("estimate", "std_error", "lower", "upper").to_numpy().T


def codes(model):
    return {note.code for note in model.notes}


@pytest.mark.parametrize(("formula", "options", "expected", "aic"), IN_R)
def test_estimates_errors_and_profiles_are_those_of_r(formula, options, expected, aic):
    model = lw.fit(ROWS, formula, se="classical", **options)
    assert_allclose(figures(model)[:2], expected[:2], rtol=2e-7)
    assert_allclose(figures(model)[2:], expected[2:], rtol=2e-5)
    assert model.statistics[0]["aic"] == pytest.approx(aic)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"se": "hc1"}, [0.619491944, 0.808567899]),
        ({"se": "hc2"}, [0.666134567, 0.841890089]),
        ({"se": "hc3"}, [0.753379257, 0.921950302]),
        ({"se": "hc1", "cluster": "plate"}, [0.845326737, 0.841211894]),
        ({"se": "hac", "lags": 2}, [0.582475693, 0.803713906]),
    ],
)
def test_every_kind_of_error_is_that_of_sandwich(options, expected):
    model = lw.fit(ROWS, "rate ~ michaelis(dose)", **options)
    assert_allclose(model.std_errors, expected, rtol=1e-6)


def test_nested_curves_get_the_f_test_of_anova():
    small = lw.fit(ROWS, "rate ~ michaelis(dose)", se="classical")

    def tests(formula, **options):
        return lw.compare(small, lw.fit(ROWS, formula, se="classical", **options)).to_dict()[
            "tests"
        ]

    assert tests(BY_LEVEL, parameters={"V": 1, "e": 0, "K": 1})[0]["statistic"] == pytest.approx(
        21.86633
    )
    assert tests("rate ~ factor(dose)")[0]["statistic"] == pytest.approx(0.165118733)
    assert not tests("rate ~ exponential(dose)")


@pytest.mark.parametrize("function", FUNCTIONS)
def test_derivatives_are_exact(function):
    own = {"I": mp.mpf, "abs": abs, "log2": lambda v: mp.log(v, 2)}.get(function)

    def curve(a, b):
        return (own or getattr(mp, function))(a / (b + 0.7) ** b - -a * 0.7)

    shape = f"{function}(p0 / (p1 + x0)^p1 - -p0 * x0)"
    _, slopes = curve_at(shape, [np.array([0.7])], np.array([1.3, 2.1]), [0, 1])
    with mp.workdps(40):
        expected = [float(mp.diff(curve, (1.3, 2.1), order)) for order in ((1, 0), (0, 1))]
    assert_allclose(slopes[0], expected, rtol=1e-13)


@pytest.mark.parametrize(("x_unit", "y_unit"), [(1e-12, 1e9), (1e9, 1e-12)])
def test_units_change_nothing(x_unit, y_unit):
    rows = ROWS.select(dose=pl.col("dose") * x_unit, signal=pl.col("signal") * y_unit)
    found, plain = (figures(lw.fit(each, "signal ~ logistic4(dose)")) for each in (rows, ROWS))
    assert_allclose(found, plain * [y_unit, y_unit, x_unit, 1], rtol=1e-5)


def test_frequencies_equal_repeated_rows():
    rows = ROWS.with_columns(n=pl.col("plate") + 1)
    repeated = rows[np.arange(len(rows)).repeat(rows["n"])]
    counted = lw.fit(rows, "left ~ exponential(dose)", weights="n", weight_kind="frequency")
    plain = lw.fit(repeated, "left ~ exponential(dose)")
    assert_allclose(figures(counted), figures(plain), rtol=1e-5)
    assert counted.statistics[0]["r_squared"] == pytest.approx(plain.statistics[0]["r_squared"])


@pytest.mark.parametrize("starts", [(1, 0.01, 1, 0.02), (50, 8, -40, 9), (0, 1, 0, 20)])
def test_terms_that_can_change_places_keep_the_order_of_their_starts(starts):
    x = np.linspace(0, 8, 30)
    rows = {"x": x, "y": 3 * np.exp(-0.2 * x) + 5 * np.exp(-1.5 * x)}
    parameters = dict(zip("abcd", starts, strict=True))
    model = lw.fit(rows, "y ~ a * exp(-b * x) + c * exp(-d * x)", parameters=parameters)
    assert_allclose(model.coef, [3, 0.2, 5, 1.5], rtol=1e-11)


def test_a_poor_minimum_gives_way_to_a_clearly_better_one():
    x = np.linspace(0, 10, 40)
    rows = {"x": x, "y": np.sin(2 * x) + np.random.default_rng(0).normal(0, 0.1, 40)}
    model = lw.fit(rows, "y ~ a * sin(w * x)", parameters={"a": 1, "w": 1.2})
    assert_allclose(model.coef, [1, 2], atol=0.06)
    assert "other-minimum" in codes(model)
    assert not codes(lw.fit(rows, "y ~ a * sin(w * x)", parameters={"a": 1, "w": 1.9}))


@pytest.mark.parametrize(
    ("formula", "shape"),
    [
        ("y ~ a / (1 + exp((m - x) / s))", lambda z: 1 / (1 + np.exp(-z))),
        ("y ~ a * exp(-((x - m) / s)^2)", lambda z: np.exp(-(z**2))),
    ],
)
def test_a_place_is_sought_along_its_input(formula, shape):
    x = np.linspace(1880, 2020, 40)
    rows = {"x": x, "y": 90 * shape((x - 1960) / 12)}
    model = lw.fit(rows, formula, parameters=dict.fromkeys("ams", 1))
    assert_allclose(model.coef, [90, 1960, 12])


def test_a_corner_may_lie_on_a_row():
    x = np.arange(11.0)
    rows = {"x": x, "y": np.minimum(x, 5) + 0.3 * (x == 5)}
    model = lw.fit(rows, "y ~ a + b * (x < k) * (x - k)", parameters={"a": 1, "b": 1, "k": 3.5})
    errors = [
        np.polyfit(np.minimum(x, k), rows["y"], 1, full=True)[1][0] for k in np.arange(1, 9, 0.125)
    ]
    assert model.statistics[0]["residual_sd"] ** 2 * 8 <= min(errors) * (1 + 1e-8)
    assert model.coef[2] == pytest.approx(5)


def test_an_interval_is_open_where_a_straight_line_fits_too():
    x = np.arange(1.0, 9)
    rows = {"x": x, "y": 40 * x / (40 + x) + 0.4 * (-1) ** x}
    model = lw.fit(rows, "y ~ michaelis(x)")
    half = model.to_dict()["coefficients"][1]
    assert 0 < half["lower"] < half["estimate"] < 2.4 * half["std_error"]
    assert half["upper"] is half["p_value"] is None
    assert "open-interval" in codes(model)
    assert lw.fit(rows, "y ~ michaelis(x)", se="classical").coefficients["p_value"][1] > 0.05


def test_a_long_table_with_a_rare_level_is_fitted_on_all_its_rows():
    rows = assay(30_000).with_columns(rare=pl.int_range(30_000).is_in([6, 7, 20_005]))
    dose, rare, rate = rows.select("dose", "rare", "rate").to_numpy().T
    formula, starts = "rate ~ V * dose / (K + d * rare + dose)", {"V": 1, "K": 1, "d": 0}
    model = lw.fit(rows, formula, parameters=starts, se="classical", block_rows=7_000)

    def fitted(d=None):
        def residuals(p):
            return p[0] * dose / (p[1] + (p[2] if d is None else d) * rare + dose) - rate

        return least_squares(residuals, [10, 6, 0][: 2 + (d is None)], xtol=1e-14, ftol=1e-14)

    best = fitted()
    assert_allclose(model.coef, best.x, rtol=1e-4)
    for end in figures(model)[2:, 2]:
        assert (fitted(end).cost / best.cost - 1) * 30_000 == pytest.approx(1.96**2, rel=0.01)


@pytest.mark.parametrize("n", [48, 6_000])
def test_a_robust_fit_sets_aside_a_third_of_the_rows(n):
    rows = assay(n)
    spoilt = rows.with_columns(left=pl.col("left") + 30 * (pl.col("g") == "a"))
    model = lw.fit(spoilt, "left ~ exponential(dose)", robust=True)
    clean = lw.fit(rows.filter(pl.col("g") != "a"), "left ~ exponential(dose)")
    assert model.statistics[0]["set_aside"] == n // 3
    assert (np.abs(model.coef - clean.coef) < 0.3 * clean.std_errors).all()
    assert_allclose(model.std_errors, clean.std_errors, rtol=0.4 if n < 100 else 0.05)


def test_a_robust_curve_that_is_a_line_is_the_robust_line():
    rows = ROWS.with_columns(left=pl.col("left") + 9 * (pl.col("plate") == 0))
    line = lw.fit(rows, "left ~ dose", robust=True, weights="w")
    curve = lw.fit(
        rows, "left ~ a + b * dose", parameters={"a": 0, "b": 0}, robust=True, weights="w"
    )
    assert_allclose(figures(curve)[:2], figures(line)[:2], rtol=1e-5)
