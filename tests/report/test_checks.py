"""The residual checks, on simulated tables, against statsmodels."""

import re

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from report.simulation import checks_of, found, rates, simulated

import leastwise as lw


@pytest.fixture
def rng():
    return np.random.default_rng(7)


@pytest.mark.parametrize("fault", ["none", "logistic"])
def test_sound_models_rarely_raise_a_note(fault):
    assert max(rates(fault, 100, 100).values()) <= 0.04


@pytest.mark.parametrize(
    ("fault", "code", "columns"),
    [
        ("bend", "curvature", ("a",)),
        ("logistic bend", "curvature", ("a",)),
        ("funnel", "unequal-spread", ("a",)),
        ("typo", "influential-rows", ()),
        ("memory", "serial-correlation", ()),
    ],
)
def test_each_fault_is_found_and_laid_at_its_input(fault, code, columns, rng):
    table = simulated(fault, 200 if fault == "typo" else 3000, rng)
    checks = found(lw.fit(table, "y ~ a + b + c"))
    assert checks[code].columns == columns


def test_negligible_faults_in_a_huge_table_raise_nothing(rng):
    x, noise = rng.normal(size=(2, 400_000))
    noise[1:] += 0.05 * noise[:-1]
    y = x + 0.05 * x**2 + noise * np.exp(0.06 * x)
    assert sm.OLS(y, np.vander(x, 3)).fit().pvalues[0] < 1e-100
    assert found(lw.fit({"x": x, "y": y}, "y ~ x")) == {}


def test_the_right_weights_cure_unequal_spread(rng):
    x = rng.uniform(1, 10, 500)
    table = {"x": x, "y": x + x * rng.normal(size=500), "w": x**-2}
    assert "unequal-spread" in found(lw.fit(table, "y ~ x"))
    assert found(lw.fit(table, "y ~ x", weights="w")) == {}


def test_spread_is_compared_between_levels(rng):
    group = rng.choice(["a", "b", "c"], 300)
    y = rng.normal(size=300) * np.where(group == "b", 3, 1)
    assert found(lw.fit({"g": group, "y": y}, "y ~ g"))["unequal-spread"].columns == ("g",)


@pytest.mark.parametrize("options", [{}, {"se": "hc3"}, {"weights": "w"}])
def test_an_influential_row_is_named_by_line_with_its_dffits(options, rng, tmp_path):
    x, w = rng.normal(size=60_000), rng.uniform(0.5, 2, 60_000)
    y = x + rng.normal(size=len(x))
    x[41_234], y[41_234] = 60, 0
    gapped = pl.DataFrame({"x": x, "y": y, "w": w}).with_columns(
        x=pl.when(pl.int_range(len(x)) != 10).then("x")
    )
    gapped.write_csv(tmp_path / "rows.csv")
    model = lw.fit(tmp_path / "rows.csv", "y ~ x", **options)
    message = found(model, block_rows=7_000)["influential-rows"].message
    assert "rows.csv, line 41,236" in message

    weights = w if "weights" in options else np.ones(len(x))
    rest = np.delete(np.arange(len(x)), [10, 41_234])
    both = np.append(rest, 41_234)
    without, within = (sm.WLS(y[r], np.vander(x[r], 2), weights[r]).fit() for r in (rest, both))
    row = np.array([60, 1])
    error = np.sqrt(without.scale * row @ within.normalized_cov_params @ row)
    shift = float(re.search(r"by about ([\d.]+) standard", message)[1])
    assert shift == float(f"{abs(row @ (within.params - without.params)) / error:.2g}")


def test_the_serial_correlation_is_that_of_statsmodels(rng):
    table = simulated("memory", 500, rng)
    oracle = sm.OLS(table["y"], np.vander(table["a"], 2)).fit()
    message = found(lw.fit(table, "y ~ a"), block_rows=70)["serial-correlation"].message
    assert f"correlation {sm.tsa.acf(oracle.resid, nlags=1)[1]:.2f}" in message


def test_a_table_sorted_by_its_response_is_not_called_serial(rng):
    table = pl.DataFrame(simulated("none", 500, rng)).sort("y")
    outcomes = {check.code: check.outcome for check in checks_of(lw.fit(table, "y ~ a"))}
    assert outcomes["serial-correlation"] == "skipped"


def test_new_rows_cannot_sway_the_fit(rng):
    model = lw.fit(simulated("none", 200, rng), "y ~ a + b + c")
    outcomes = {c.code: c.outcome for c in checks_of(model, simulated("typo", 200, rng))}
    assert outcomes["influential-rows"] == "skipped"


def test_a_plain_bend_is_found_in_ten_rows():
    x = np.arange(10.0)
    y = x + 0.1 * x**2 + 0.05 * np.cos(7 * x**2)
    assert "curvature" in found(lw.fit({"x": x, "y": y}, "y ~ x"))
