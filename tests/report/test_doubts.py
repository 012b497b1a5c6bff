"""What `fit` and `select` say of a doubtful model, on simulated tables."""

import re
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from report.simulation import simulated

import leastwise as lw


@pytest.fixture
def rng():
    return np.random.default_rng(11)


def notes(result):
    return {note.code: note for note in result.notes}


@pytest.mark.parametrize("n", [200, 150_000])
@pytest.mark.parametrize(
    ("fault", "codes"),
    [
        ("none", set()),
        ("bend", {"curvature"}),
        ("funnel", {"unequal-spread"}),
        ("memory", {"serial-correlation"}),
    ],
)
def test_fit_names_the_fault(fault, codes, n, rng):
    assert set(notes(lw.fit(simulated(fault, n, rng), "y ~ a + b + c"))) == codes


def test_the_report_warns_of_what_it_finds(rng, tmp_path):
    model = lw.fit(simulated("bend", 200, rng), "y ~ a")
    with pytest.warns(lw.LeastwiseWarning, match="curve along a") as raised:
        model.report(tmp_path / "page.html")
    assert len(raised) == 1


def test_a_long_file_is_checked_all_over_and_read_once(rng, tmp_path, monkeypatch):
    table = pl.DataFrame(simulated("none", 200_000, rng))
    late = pl.int_range(pl.len()) > 100_000
    table.with_columns(y=pl.col("y") + late * pl.col("a") ** 2).write_parquet(
        tmp_path / "t.parquet"
    )
    monkeypatch.delattr("leastwise.checks.run.draw_sample")
    model = lw.fit(tmp_path / "t.parquet", "y ~ a + b + c", block_rows=20_000)
    assert notes(model)["curvature"].columns == ("a",)


def test_blocks_with_different_levels_and_gaps_make_one_excerpt(rng):
    g = np.sort(rng.choice(["p", "q", "r"], 60_000))
    y = np.where(rng.random(len(g)) < 0.3, np.nan, rng.normal(size=len(g)) * (1 + 3 * (g == "r")))
    assert notes(lw.fit({"g": g, "y": y}, "y ~ g", block_rows=7_000))["unequal-spread"].columns == (
        "g",
    )


@pytest.mark.parametrize(("fault", "se"), [("funnel", "hc3"), ("memory", "hac")])
def test_a_remedy_that_was_taken_is_not_urged_again(fault, se, rng):
    assert lw.fit(simulated(fault, 500, rng), "y ~ a + b + c", se=se).notes == ()


def test_outliers_that_mask_each_other_are_named_and_not_called_a_curve(rng):
    x = np.append(rng.normal(size=45), rng.normal(7, 0.1, 5))
    y = np.append(x[:45], np.zeros(5) - 2) + rng.normal(0, 0.5, 50)
    assert sm.OLS(y, np.vander(x, 2)).fit().get_influence().cooks_distance[0].max() < 0.5
    (note,) = lw.fit({"x": x, "y": y}, "y ~ x").notes
    assert "row 46; row 47; row 48; row 49; row 50." in note.message
    assert "--robust" in note.message


@pytest.mark.parametrize(("formula", "lasso"), [("y ~ x", 0.01), ("y ~ x | g", 0)])
def test_the_lasso_and_absorbed_effects_get_the_usual_remedies(formula, lasso, rng):
    x, noise = rng.normal(size=(2, 400))
    rows = {"x": x, "g": np.arange(400) % 5}
    bent = notes(lw.fit(rows | {"y": x**2 + noise}, formula, lasso=lasso))
    assert "smooth(x)" in bent["curvature"].message
    skewed = notes(lw.fit(rows | {"y": x - np.exp(noise)}, formula, lasso=lasso))
    assert "--quantile" in skewed["skewed"].message


def test_a_steep_curve_is_not_called_outliers(rng):
    x = np.linspace(0, 4, 40)
    found = notes(lw.fit({"x": x, "y": np.exp(x) + rng.normal(0, 0.5, 40)}, "y ~ x"))
    assert "curvature" in found
    assert "influential-rows" not in found


def test_skew_is_called_skew(rng):
    x = rng.uniform(size=600)
    (note,) = lw.fit({"x": x, "y": np.exp(x + rng.normal(size=600))}, "y ~ x").notes
    assert note.code == "skewed"
    assert "--family gamma" in note.message


def test_negative_predictions_of_counts_are_counted(rng):
    x = rng.normal(size=200)
    y = rng.poisson(np.exp(x))
    count = (sm.OLS(y, np.vander(x, 2)).fit().fittedvalues < 0).sum()
    (note,) = lw.fit({"x": x, "y": y}, "y ~ x").notes
    assert f"negative value for {count} of 200 rows. Use --family poisson" in note.message
    assert "negative-predictions" not in notes(lw.fit({"x": x, "y": y * 0.37}, "y ~ x"))


@pytest.mark.parametrize("remedy", [{"firth": True}, {"ridge": 1}])
def test_separated_classes_show_no_curve(remedy, rng):
    a, b = rng.uniform(-1, 1, (2, 400))
    assert "curvature" not in notes(lw.fit({"a": a, "b": b, "y": a > 0}, "y ~ a + b", **remedy))


def test_an_unfinished_descent_gets_no_findings(rng):
    solver = lw.GradientDescent(rate=1e-3, max_iter=2)
    found = notes(lw.fit(simulated("bend", 300, rng), "y ~ a + b + c", solver=solver))
    assert set(found) <= {"not-converged", "rate-too-small"}


def test_an_input_that_is_constant_within_levels_is_not_identified(rng):
    person = np.arange(120) // 6
    table = {"person": person, "age": rng.normal(size=20)[person], "x": rng.normal(size=120)}
    table |= {"y": rng.normal(size=120), "town": np.array(["p", "q"])[person % 2]}
    for name in ("age", "town"):
        found = notes(lw.fit(table, f"y ~ {name} + x + factor(person)"))
        assert found["not-identified"].columns == (name,)
    assert "not-identified" not in notes(lw.fit(table, "y ~ x + I(2 * x) + factor(person)"))


@pytest.mark.parametrize(
    ("formula", "columns"),
    [
        ("y ~ a + copy + b", ("a", "copy")),
        ("y ~ a + rough", ()),
        ("y ~ poly(year, 14)", ()),
        ("y ~ year + I(year^2) + I(year^3)", ()),
        ("y ~ rbf(a, 20, width=2) + b", ()),
    ],
)
def test_near_collinearity_is_between_inputs(formula, columns, rng):
    table = simulated("none", 300, rng)
    table |= {"copy": table["a"] + 3e-4 * table["c"], "rough": table["a"] + 1e-2 * table["c"]}
    found = notes(lw.fit(table | {"year": rng.uniform(1950, 2020, 300)}, formula))
    assert (found["near-collinear"].columns if "near-collinear" in found else ()) == columns


@pytest.mark.parametrize("make", [lw.fit, lw.select])
def test_rows_dropped_mostly_from_one_class_are_told(make, rng):
    kind, x = np.repeat(["p", "q", "r"], 100), rng.normal(size=300)
    uneven = np.where((np.arange(300) % 10 < 7) & (kind == "q"), np.nan, x)
    message = notes(make({"x": uneven, "y": kind}, "y ~ x"))["dropped-unevenly"].message
    assert message.startswith('70% of the rows whose y is "q" were dropped for lack of x')
    even = np.where(rng.random(300) < 0.3, np.nan, x)
    assert "dropped-unevenly" not in notes(make({"x": even, "y": kind}, "y ~ x"))


def test_a_second_class_that_loses_rows_is_told_too(rng):
    kind, tenth = np.repeat(["p", "q", "r"], 100), np.arange(300) % 10
    lost = ((kind == "q") & (tenth < 8)) | ((kind == "r") & (tenth < 4))
    model = lw.fit({"x": np.where(lost, np.nan, rng.normal(size=300)), "y": kind}, "y ~ x")
    assert notes(model)["dropped-unevenly"].message.startswith(
        '80% of the rows whose y is "q" and 40% of the rows whose y is "r" were dropped for lack '
        "of x, against 0% of the others."
    )


def test_shuffled_folds_on_a_series_are_told_and_the_date_is_no_leak(rng):
    day, x = np.datetime64("2020-01-01") + np.arange(400), rng.normal(size=400)
    table = pl.DataFrame({"when": day, "x": x, "y": np.cumsum(1 + rng.normal(size=400))})
    for rows in (table, table.sample(fraction=1, shuffle=True, seed=0)):
        found = notes(lw.select(rows, "y ~ when + x"))
        assert "--time when" in found["time-ordered"].message
        assert "target-leak" not in found
    assert "time-ordered" not in notes(lw.select(table, "y ~ when", folds=lw.Folds(time="when")))
    steady = table.with_columns(y=np.arange(400) + rng.normal(size=400))
    assert "time-ordered" not in notes(lw.select(steady, "y ~ when + x"))


def test_a_count_of_years_is_no_id(rng):
    table = simulated("none", 500, rng) | {"YearsAtCompany": rng.integers(0, 30, 500)}
    table |= {"school": np.where(rng.random(500) < 0.4, 12, rng.integers(5, 19, 500))}
    table |= {"store": rng.integers(0, 30, 500)}
    assert notes(lw.select(table, "y ~ a"))["repeated-id"].columns == ("store",)


@pytest.mark.parametrize(
    ("y", "family", "always"),
    [(list("nynynnn"), None, '"n"'), ([1, 2, 0, 3, 0, 0, 0], "poisson", "0")],
)
def test_separation_names_the_level_and_its_rows(y, family, always):
    with pytest.raises(lw.FitError) as raised:
        lw.fit({"g": list("aabbccc"), "y": y}, "y ~ g", family=family, block_rows=2)
    assert f'g is "c" (3 rows, the first at row 5), y is always {always}.' in str(raised.value)


def test_the_checks_load_no_heavy_library(tmp_path, rng):
    pl.DataFrame(simulated("typo", 200, rng)).write_csv(tmp_path / "t.csv")
    script = """
import sys, leastwise as lw
assert "line 2." in lw.fit("t.csv", "y ~ a + b + c").notes[0].message
assert not {"scipy", "matplotlib", "polars"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path)


@pytest.mark.parametrize(
    ("formula", "options"),
    [("y ~ x", {}), ("y ~ x", {"lasso": 1.0}), ("y ~ x | g", {}), ("y ~ x + shrunk(g)", {})],
)
def test_the_remedies_combine_with_the_model(formula, options, rng):
    x, g = rng.uniform(-2, 2, 900), rng.integers(0, 20, 900)
    rows = {"x": x, "g": g, "y": x**2 + rng.normal(size=900) * np.exp(x / 2) / 3}
    curve = re.search(
        r"Write (.*?) for", notes(lw.fit(rows, formula, **options))["curvature"].message
    )
    formula = formula.replace("x", curve[1])
    spread = notes(lw.fit(rows, formula, **options, se="classical"))["unequal-spread"].message
    errors = re.findall(r"--se (\w+)", spread)
    assert len(errors) == ("lasso" not in options)
    for se in errors:
        assert "unequal-spread" not in notes(lw.fit(rows, formula, **options, se=se))
