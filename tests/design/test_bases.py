import numpy as np
import pytest
import pywt
from numpy.testing import assert_allclose
from oracles import codes
from scipy import fft, interpolate

import leastwise as lw

rng = np.random.default_rng(0)
X, Z = rng.uniform(0, 10, (2, 300))
Y = np.sin(X) + Z / 5 + rng.normal(0, 0.2, 300)


def fitted(table, formula, new=None, **options):
    return lw.fit(table, formula, **options).predict(new or table)["prediction"].to_numpy()


def projected(columns, y):
    return columns @ np.linalg.lstsq(columns, y)[0]


def test_a_spline_is_the_natural_one_with_knots_at_quantiles():
    knots = np.quantile(X, np.linspace(0, 1, 7))
    cardinal = interpolate.CubicSpline(knots, np.eye(7), bc_type="natural")
    coef = np.linalg.lstsq(cardinal(X), Y)[0]
    beyond = np.array([-5.0, 20])
    ends = knots[[0, -1]]
    straight = cardinal(ends) @ coef + cardinal(ends, 1) @ coef * (beyond - ends)
    found = fitted({"x": X, "y": Y}, "y ~ spline(x, 6)", {"x": [*X, *beyond]}, block_rows=50)
    assert_allclose(found, [*cardinal(X) @ coef, *straight], atol=1e-11)


def test_cosines_on_a_grid_are_the_dct():
    y = rng.normal(size=16)
    expected = fft.dct(y) / 16 / np.array([2] + [1] * 15)
    assert_allclose(
        lw.fit({"t": 3 + 0.1 * np.arange(16), "y": y}, "y ~ cosine(t, 15)").coef,
        expected,
        atol=1e-12,
    )
    block, (row, col) = rng.normal(size=(8, 8)), np.indices((8, 8)).reshape(2, -1)
    halves = np.array([2] + [1] * 7)
    model = lw.fit({"r": row, "c": col, "y": block.ravel()}, "y ~ cosine(r, c, 7)")
    assert_allclose(
        model.coef, (fft.dctn(block) / 64 / np.outer(halves, halves)).ravel(), atol=1e-12
    )


def test_a_grid_longer_than_the_sample_is_still_the_dct():
    y = rng.normal(size=50_000)
    model = lw.fit({"t": np.arange(50_000) / 44_100, "y": y}, "y ~ cosine(t, 3)")
    assert_allclose(model.coef[1:], fft.dct(y)[1:4] / 50_000, rtol=1e-8)


def test_fourier_terms_of_dates():
    days = np.arange(19_000, 19_900)
    angle = 2 * np.pi * days / 365.25
    table = {
        "day": days.astype("datetime64[D]"),
        "y": 1 + 2 * np.sin(angle) - 3 * np.cos(2 * angle),
    }
    assert_allclose(
        lw.fit(table, 'y ~ fourier(day, 2, period="1y")').coef, [1, 2, 0, 0, -3], atol=1e-11
    )


def test_a_harmonic_that_vanishes_on_the_grid_is_dropped():
    model = lw.fit({"month": np.arange(300) % 12, "y": Y}, "y ~ fourier(month, 6, period=12)")
    assert np.flatnonzero(np.isnan(model.coef)).tolist() == [11]
    assert "aliased" in codes(model)


def test_radial_functions_in_two_inputs():
    centres = np.array([[2, 2], [5, 8], [8, 3]])
    bumps = np.exp(-((X[:, None] - centres[:, 0]) ** 2 + (Z[:, None] - centres[:, 1]) ** 2) / 18)
    found = fitted({"x": X, "z": Z, "y": Y}, f"y ~ rbf(x, z, centers={centres.tolist()}, width=3)")
    assert_allclose(found, projected(np.column_stack([X**0, bumps]), Y))


def test_haar_wavelets_give_block_means():
    found = fitted({"t": np.arange(256), "y": Y[:256]}, "y ~ wavelet(t, 4)")
    assert_allclose(found, Y[:256].reshape(16, 16).mean(axis=1).repeat(16))


@pytest.mark.parametrize("kind", ["db2", "db4", "db8"])
def test_daubechies_wavelets_span_the_coarse_part_of_the_transform(kind):
    t = np.arange(4_096)
    y = np.sin(t / 300) + (t > 1_000)
    found = fitted({"t": t, "y": y}, f"y ~ wavelet(t, 4, kind='{kind}')")

    def coarse(shift):
        kept, *details = pywt.wavedec(np.roll(y, shift), kind, "periodization", level=8)
        return np.roll(
            pywt.waverec([kept, *(0 * d for d in details)], kind, "periodization"), -shift
        )

    # The discrete transform places its wavelets a few samples off the continuous ones.
    assert min(np.abs(found - coarse(shift)).mean() for shift in range(-8, 9)) < 1e-3


def test_ricker_wavelets():
    t = np.array([(X / 10 * n - k - 0.5) * 2 for n in (1, 2) for k in range(n)]).T
    found = fitted({"x": X, "y": Y}, "y ~ wavelet(x, 2, kind='ricker', range=[0, 10])")
    assert_allclose(found, projected(np.column_stack([X**0, (1 - t**2) * np.exp(-(t**2) / 2)]), Y))


@pytest.mark.parametrize("ridge", [0.0, 2.0])
@pytest.mark.parametrize(
    "right",
    [
        *("poly(x, z, 3)", "x * z", "x + x:z", "spline(x, 5) * z", "rbf(x, 6)", "rbf(x, z, 12)"),
        *(
            "rbf(x, z, 3, centers='grid')",
            "fourier(x, 3)",
            "cosine(x, z, 2)",
            "wavelet(x, 3, kind='db4')",
        ),
    ],
)
def test_no_prediction_depends_on_units_or_origins(right, ridge):
    origin = 0 if right == "x + x:z" else 1_000
    moved = {"x": (X + origin) * 1e-9, "z": (Z - 500) * 1e12, "y": Y}
    expected = fitted({"x": X, "z": Z, "y": Y}, f"y ~ {right}", ridge=ridge)
    assert_allclose(fitted(moved, f"y ~ {right}", ridge=ridge), expected, atol=1e-6)


@pytest.mark.parametrize(
    "basis",
    ["spline(x, knots=[3, 6])", "rbf(x, 4)", "fourier(x, 2)", "cosine(x, 3)", "wavelet(x, 2)"],
)
def test_crossing_a_basis_with_a_category_fits_each_level_alone(basis):
    x, g = np.tile(X[:150], 2), np.repeat(["a", "b"], 150)
    together = fitted({"x": x, "g": g, "y": Y}, f"y ~ g * {basis}")
    assert_allclose(
        together[150:], fitted({"x": x[150:], "y": Y[150:]}, f"y ~ {basis}"), atol=1e-10
    )
