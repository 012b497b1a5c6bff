"""A model that is given more rows equals one fitted to them all."""

import numpy as np
import polars as pl
import pytest
import statsmodels.formula.api as smf
from surface.simulated import RESIDUAL_NOTES

import leastwise as lw


def grown(parts, formula, se="classical", **options):
    model = lw.fit(parts[0], formula, se=se, **options)
    for part in parts[1:]:
        model = model.update(part)
    return model


def codes(model):
    return {note.code for note in model.notes}


def assert_same(model, whole, rows):
    assert model.terms == whole.terms
    np.testing.assert_allclose(model.coef, whole.coef, rtol=1e-8, atol=1e-11)
    np.testing.assert_allclose(model.std_errors, whole.std_errors, rtol=1e-8)
    for ours, theirs in zip(model.statistics, whole.statistics, strict=True):
        assert ours == {
            key: pytest.approx(value, rel=1e-8, abs=1e-11) if isinstance(value, float) else value
            for key, value in theirs.items()
        }
    assert model.to_dict()["rows"] == whole.to_dict()["rows"]
    assert codes(model) - {"levels-added", "basis-kept"} == codes(whole) - RESIDUAL_NOTES
    ours, theirs = (m.predict(rows, interval="confidence") for m in (model, whole))
    assert ours["flag"].equals(theirs["flag"])
    np.testing.assert_allclose(ours.drop("flag"), theirs.drop("flag"), rtol=1e-8, atol=1e-10)


def test_against_statsmodels(frame):
    model = grown([frame[:20], frame[20:21], frame[21:]], "y ~ g + x + z", weights="w")
    table = frame.drop_nulls().to_pandas()
    expected = smf.wls("y ~ g + x + z", table, weights=table.w).fit()
    np.testing.assert_allclose(model.coef, expected.params, rtol=1e-11)
    np.testing.assert_allclose(model.std_errors, expected.bse, rtol=1e-11)
    assert model.statistics[0]["r_squared"] == pytest.approx(expected.rsquared, rel=1e-11)
    assert model.statistics[0]["log_likelihood"] == pytest.approx(expected.llf, rel=1e-11)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"ridge": 30, "weights": "w"},
        {"ridge": lw.Ridge(3, standardize=False)},
        {"ridge": lw.Ridge(30, penalize_intercept=True)},
    ],
    ids=["plain", "weighted-ridge", "unstandardised", "with-intercept"],
)
@pytest.mark.parametrize(
    "formula",
    [
        "y ~ 1",
        "y + site ~ x + z",
        "y ~ 0 + x + z",
        "log(site + 1) ~ poly(x, 6)",
        "y ~ poly(x, z, 2) * g",
        "y ~ x + x:z + I(x^3)",
        "y ~ 0 + g + g:log(x)",
        "y ~ g:yes + x",
        'y ~ factor(g, ref="c") * yes + factor(site)',
        "y ~ z * spline(x, knots=[3, 6], range=[1, 9]) + cosine(x, 2, range=[0, 10])",
    ],
)
def test_equals_a_fit_on_all_the_rows(frame, formula, options):
    # Each part brings a level that sorts first, and the ranges and means move.
    rows = frame.sort(pl.col("g").rank("dense") * -1, "x")
    parts = [rows[:200], rows[200:700], rows[700:]]
    whole = lw.fit(rows, formula, se="classical", **options)
    assert_same(grown(parts, formula, **options), whole, frame)


def test_a_mean_of_exactly_zero_moves_too():
    x = np.r_[-3:4, 4:20].astype(float)
    rows = pl.DataFrame({"x": x, "y": np.cos(x)})
    whole = lw.fit(rows, "y ~ poly(x, 3)", ridge=2, se="classical")
    assert_same(grown([rows[:7], rows[7:]], "y ~ poly(x, 3)", ridge=2), whole, rows)


def test_a_polynomial_far_from_the_origin_stays_accurate():
    t = np.arange(400.0)
    rows = pl.DataFrame({"t": 1.7e9 + t, "y": np.sin(t / 50) + np.cos(t * t)})
    model = grown([rows[:12], rows[12:]], "y ~ poly(t, 7)")
    expected = np.polynomial.Chebyshev.fit(t, rows["y"].to_numpy(), 7)(t)
    np.testing.assert_allclose(model.predict(rows)["prediction"], expected, atol=1e-11)


@pytest.mark.parametrize("solver", ["auto", "pinv"])
def test_aliased_columns_come_back(frame, solver):
    early = pl.int_range(pl.len()) < 300
    rows = frame.with_columns(
        twice=pl.when(early).then(2 * pl.col("x")).otherwise("w"),
        level=pl.when(early).then(0.1).otherwise("site"),
    )
    formula = "y ~ x + twice + level"
    model = grown([rows[:100], rows[100:300]], formula, solver=solver)
    assert "aliased" in codes(model)
    assert_same(model, lw.fit(rows[:300], formula, solver=solver), rows)
    assert_same(model.update(rows[300:]), lw.fit(rows, formula, solver=solver), rows)


def test_from_fewer_rows_than_coefficients(frame):
    model = grown([frame[:2], frame[2:]], "y ~ poly(x, 3) + w")
    assert_same(model, lw.fit(frame, "y ~ poly(x, 3) + w"), frame)


def test_from_the_fast_summary_of_many_rows():
    rng = np.random.default_rng(2)
    X = rng.normal(size=(30_000, 5)) + np.arange(30_000)[:, None] / 1e4
    rows = pl.DataFrame(X).with_columns(y=X.sum(axis=1) + rng.normal(size=len(X)))
    expected = np.linalg.lstsq(np.column_stack([np.ones(len(X)), X]), rows["y"])[0]
    np.testing.assert_allclose(grown([rows[:25_000], rows[25_000:]], "y ~ .").coef, expected, 1e-9)


def test_the_account_of_the_rows(frame):
    rows = frame.with_columns(frame["w"].clone().scatter([1, 2, 800], 0).scatter([3, 999], None))
    model = grown([rows[:500], rows[500:950], rows[950:]], "y ~ z", weights="w")
    assert model.to_dict()["rows"] == {"read": 1_500, "used": 1_493, "dropped": {"w": 5, "z": 2}}
    dropped, weightless = (note.message for note in model.notes)
    assert dropped.startswith("Dropped 4 of 1,500 rows")
    assert weightless == "Left out 3 rows of weight 0."


def test_new_levels_and_wider_ranges_are_noted(frame):
    old = (pl.col("g") != "a") & (pl.col("x") < 5)
    model = grown([frame.filter(old), frame.filter(~old)], "y ~ g + spline(x, 3)")
    notes = {note.code: note for note in model.notes}
    assert '1 new level: a. The reference is now "a"' in notes["levels-added"].message
    assert notes["basis-kept"].columns == ("x",)
    # A natural spline is a line beyond the range that it was laid over.
    far = model.predict({"g": ["a"] * 3, "x": [6.0, 7.0, 8.0]})
    assert np.diff(far["prediction"], 2) == pytest.approx([0], abs=1e-12)
    assert far["flag"].to_list() == [""] * 3


def test_a_selected_model_loses_its_scores(frame):
    found = lw.select(frame[:700], "y ~ poly(x, 1..5)", ridge=[0, 1], test=0.2)
    before, model = found.to_dict()["rows"], found.model.update(frame[700:])
    assert model.to_dict().get("selection") is None
    assert codes(model) == codes(model.update(frame)) <= {"post-selection", "penalised"}
    assert model.to_dict()["rows"] == before | {"read": 1_500, "used": before["used"] + 800}


@pytest.mark.parametrize(
    ("formula", "options", "reason"),
    [
        ("yes ~ x", {}, "logistic"),
        ("y ~ x", {"se": "hc1"}, "robust"),
        ("y ~ x", {"cluster": "site"}, "clustered"),
        ("y ~ x", {"solver": "gd"}, 'solver="gd"'),
    ],
)
def test_refuses_what_cannot_be_exact(frame, formula, options, reason):
    with pytest.raises(lw.FitError, match=f"cannot be updated exactly: .*{reason}"):
        grown([frame, frame], formula, **options)


def test_refuses_a_wide_model():
    rng = np.random.default_rng(3)
    model = lw.fit_arrays(rng.normal(size=(40, 5_000)), rng.normal(size=40), ridge=1)
    with pytest.raises(lw.FitError, match="too wide"):
        model.update({"y": [1.0]})


def test_least_squares_on_classes(frame):
    model = grown([frame[:700], frame[700:]], "g ~ y", family="gaussian")
    np.testing.assert_allclose(model.coef, lw.fit(frame, "g ~ y", family="gaussian").coef, 1e-10)
    with pytest.raises(lw.DataError, match="row 2: g has a class that the model lacks"):
        model.update({"g": ["a", "d"], "y": [1, 2]})


def test_the_command_keeps_the_old_file_unless_it_succeeds(tmp_path, command):
    (tmp_path / "old.csv").write_text("x,y\n0,1\n1,3\n2,4\n-9,0\n")
    (tmp_path / "bad.csv").write_text("x,y\n3,7\n4,inf\n")
    (tmp_path / "new.csv").write_text("x,y\n3,7\n-9,5\n")
    lw.fit(lw.read(tmp_path / "old.csv", na=[-9]), "y ~ x").save(path := tmp_path / "model.json")
    before = path.read_bytes()
    assert "bad.csv, line 3" in command("update", path, "bad.csv", "-o", path, status=1).stderr
    assert path.read_bytes() == before
    command("update", path, "new.csv", "-o", path)
    assert lw.load(path).coef == pytest.approx([0.9, 1.9])
    assert lw.load(path).predict({"x": [-9]})["flag"][0] == "missing"


@pytest.mark.parametrize("formula", ["y ~ x * z + g", "y ~ 0 + g", "y + z ~ spline(x, 3)", "g ~ x"])
def test_rows_that_the_model_has_are_refused(frame, tmp_path, formula):
    first, second, third = frame[:40], frame[40:50], frame[50:]
    lw.fit(first, formula, family="gaussian").update(second).update(third).save(tmp_path / "m.json")
    second.write_csv(tmp_path / "second.csv")
    for rows in first.reverse(), tmp_path / "second.csv", third, frame:
        with pytest.raises(lw.DataError, match=r"^these [\d,]+ rows are in the model already"):
            lw.load(tmp_path / "m.json").update(rows)


def test_a_file_that_has_grown_is_refused(frame):
    rows = frame.drop_nulls()
    with pytest.raises(lw.DataError, match="the first 30 of these rows are in the model already"):
        lw.fit(rows[:30], "y ~ x + g").update(rows, block_rows=7)


def test_rows_that_are_alike_by_chance_are_added():
    counts = {"x": [0, 0, 1, 1], "y": [0, 1, 1, 1]}
    assert grown([counts] * 3, "y ~ x").to_dict()["rows"]["used"] == 12
    ranks = [{"g": list(teams) * 5, "y": range(15)} for teams in ("abc", "bca", "cab")]
    assert grown(ranks, "y ~ g").coef == pytest.approx([7, 0, 0], abs=1e-12)
