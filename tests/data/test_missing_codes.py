"""Codes such as -999 are refused, or are gaps to the automatic model; never numbers."""

import numpy as np
import polars as pl
import pytest

import leastwise as lw

AGES = np.arange(40) % 31 * 2.0 + 18


def table(*codes, x=AGES):
    """Simulated: y follows x, whose last cells are then replaced."""
    y = 100 + 0.5 * x + np.random.default_rng(0).normal(size=len(x))
    return {"x": np.concatenate([x[: len(x) - len(codes)], codes]), "y": y}


def estimates(model):
    return [entry["estimate"] for entry in model.to_dict()["coefficients"]]


@pytest.mark.parametrize("block_rows", [None, 3])
@pytest.mark.parametrize(
    "codes",
    [
        [-999],
        [999],
        [-999, -998, -997],
        [9999, 9998],
        [-999, 999],
        [-99, -9, -8, -1],
        [-9, -9, -9],
        [999, 888, 777],
        [-999.9],
    ],
    ids=str,
)
def test_codes_are_refused_until_they_are_settled(codes, block_rows):
    data = table(*codes)
    with pytest.raises(lw.DataError, match=f'row {41 - len(codes)}: column "x"') as caught:
        lw.fit(data, "y ~ x", block_rows=block_rows)
    assert lw.inspect(data).to_dict()["columns"][0]["problem"] == caught.value.message
    for code in codes:
        assert f"--na {code}" in caught.value.message
        assert f"--not-na {code}" in caught.value.message
    for option, n_rows in (("na", 40 - len(codes)), ("not_na", 40)):
        model = lw.fit(lw.read(data, **{option: codes}), "y ~ x")
        expected = np.polyfit(data["x"][:n_rows], data["y"][:n_rows], 1)[::-1]
        assert estimates(model) == pytest.approx(expected)


def test_one_code_above_a_wide_range():
    with pytest.raises(lw.DataError, match=r"na=\[999"):
        lw.fit(table(999, x=AGES * 6), "y ~ x")


def test_the_rest_of_a_run_is_refused_too():
    with pytest.raises(lw.DataError, match=r"na=.*-998"):
        lw.fit(lw.read(table(-999, -998), na=[-999]), "y ~ x")


def test_a_code_is_found_in_32_bit_floats_and_in_the_response(tmp_path):
    frame = pl.DataFrame(table(-999.9)).cast(pl.Float32)
    frame.write_parquet(tmp_path / "t.parquet")
    with pytest.raises(lw.DataError, match=r"row 40.*\n.*na=\[-999\.9\]"):
        lw.fit(tmp_path / "t.parquet", "x ~ y")
    assert lw.fit(lw.read(frame, not_na=["-999.9"]), "x ~ y").to_dict()["rows"]["used"] == 40


@pytest.mark.parametrize(
    "x",
    [
        table(-1, -1, -1, -1)["x"],
        np.arange(40) - 9.0,
        np.arange(60, 100.0),
        np.resize([92.0, 95, 99], 40),
        np.resize([-100, 0, 100.0], 40),
        np.resize([149.0, 299, 499, 999], 40),
        table(-100, x=AGES * 50)["x"],
    ],
)
def test_ordinary_values_are_not_codes(x):
    assert lw.fit(table(x=x), "y ~ x").to_dict()["rows"]["used"] == 40


def test_arrays_categories_and_filtered_rows_are_exempt():
    data = table(-999, -999, x=np.resize([1.0, 2, 3], 40))
    expected = np.polyfit(data["x"], data["y"], 1)[::-1]
    assert estimates(lw.fit_arrays(data["x"][:, None], data["y"])) == pytest.approx(expected)
    assert len(estimates(lw.fit(data, "y ~ factor(x)"))) == 4
    assert lw.fit(lw.read(data, where="x > 0"), "y ~ x").to_dict()["rows"]["used"] == 38


def test_new_rows_are_judged_by_the_training_range():
    model, new = lw.fit(table(), "y ~ x"), {"x": [30, -999], "y": [115, 120]}
    for use in (model.score, model.update):
        with pytest.raises(lw.DataError, match=r"na=\[-999"):
            use(new)


@pytest.mark.parametrize("strays", [["-999", "-998", "-999"], ["(S)", "<0.5", "2024-01-31"]])
def test_the_automatic_model_takes_codes_and_stray_words_for_gaps(tmp_path, strays):
    data = table()
    cells = [str(age) for age in AGES[3:]]
    model = lw.select(data | {"x": [*strays, *cells]}, "y").model
    blank = lw.select(data | {"x": ["", "", "", *cells]}, "y").model
    assert any(strays[0] in note.message and note.columns == ("x",) for note in model.notes)
    model.save(tmp_path / "m.json")
    expected = blank.predict({"x": ["", "30"]})["prediction"].to_list()
    found = lw.load(tmp_path / "m.json").predict({"x": [strays[1], "30"]})["prediction"]
    assert found.to_list() == pytest.approx(expected)
    if strays[0] == "-999":
        assert model.predict({"x": -999.0})["prediction"][0] == pytest.approx(expected[0])
        exec(model.equation("python"), module := {})
        assert module["predict"]({"x": -999}) == pytest.approx(expected[0])
    with pytest.raises(lw.DataError, match="na="):
        lw.select({"y": [*strays, *cells], "x": data["y"]}, "y")


def test_the_automatic_model_takes_a_code_for_a_gap_though_training_had_none():
    model = lw.select(table(), "y").model
    gap = model.predict({"x": [None]}).row(0)
    assert model.predict({"x": -999.0}).row(0) == model.predict({"x": ["9999"]}).row(0) == gap
    value = model.predict(lw.read({"x": [-999]}, not_na=[-999]))
    assert value["flag"].to_list() == ["extrapolation"]
