"""The workbook's formulas, worked out by the `formulas` package, must agree with `predict`."""

import datetime as dt

import formulas
import numpy as np
import openpyxl
import polars as pl
import pytest
from model import zoo
from numpy.testing import assert_allclose

import leastwise as lw

pytestmark = pytest.mark.filterwarnings("ignore::SyntaxWarning")  # from compiling `formulas`


def worked_out(model, rows, path):
    """By row and result. The helpers lie in the order in which they are needed."""
    model.workbook(path)
    book = openpyxl.load_workbook(path)
    headings, cells = book["Predict"][1], book["Predict"][2]
    n_inputs = len(model._whole.predictors)
    n_results = sum("NA()" in str(cell.value) for cell in cells)
    results = cells[n_inputs : n_inputs + n_results]
    order = [cell for cell in (*cells[n_inputs + n_results :], *results) if cell.value]
    compiled = {c.coordinate: formulas.Parser().ast(c.value)[1].compile() for c in order}
    known = {
        name: ranged(book, name) for f in compiled.values() for name in f.inputs if "!" in name
    }
    found = []
    for row in rows.to_dicts():
        known |= {
            c.coordinate: as_cell(row[h.value])
            for h, c in zip(headings, cells[:n_inputs], strict=False)
        }
        for name, function in compiled.items():
            known[name] = np.ravel(function(*map(known.get, function.inputs)))[0]
        found.append([known[cell.coordinate] for cell in results])
    return np.array([[None if str(v) == "#N/A" else v for v in row] for row in found], float)


def ranged(book, name):
    title, _, area = name.partition("!")
    (sheet,) = (sheet for sheet in book if sheet.title.upper() == title.strip("'"))
    cells = sheet[area] if ":" in area else [[sheet[area]]]
    return np.array([[as_cell(cell.value) for cell in row] for row in cells], object)


def as_cell(value):
    if isinstance(value, dt.date):
        return (value - dt.date(1899, 12, 30)).days
    return formulas.functions.sh.EMPTY if value is None else value


def assert_agrees(model, rows, path):
    expected = model.predict(rows).select(pl.col(pl.Float64)).to_numpy()
    found = worked_out(model, rows, path / "model.xlsx")
    assert_allclose(found, expected[:, -found.shape[1] :], rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize(
    "kind", ["products", "dates", "filled", "quantiles", "ordinal", "mixed", "curve", *zoo.SELECTED]
)
def test_each_kind_of_model(kind, tmp_path):
    rows = zoo.NEW[7:].with_columns(gappy=pl.Series([None, 0.5, 1.0]))
    assert_agrees(zoo.model(kind), rows, tmp_path)


def test_groups_and_crossed_levels(tmp_path):
    assert_agrees(lw.fit(zoo.TRAINING, "two ~ z", by="firm"), zoo.NEW[7:], tmp_path)
    assert_agrees(lw.fit(zoo.TRAINING, "y ~ x | g:k"), zoo.NEW[7:], tmp_path)


def test_a_model_that_is_too_long_for_one_formula(tmp_path):
    rng = np.random.default_rng(3)
    rows = pl.DataFrame({"g": [f"g{j}" for j in range(600)] * 2, "y": rng.normal(size=1200)})
    rows = rows.with_columns(x=rng.random(1200))
    model = lw.fit(rows, "y ~ g + spline(x, 30)", ridge=1)
    with pytest.raises(lw.LeastwiseError, match=r"Excel formula.\nWrite a workbook"):
        model.equation("excel")
    assert_agrees(model, rows[::500], tmp_path)


def test_odd_levels_stay_text_and_are_told_apart(tmp_path):
    levels = ["=1+1", "a*", "ab", "AB", "<r>x</r>", 'it\'s "so"', "FILTER(", "http://a.example"]
    rows = pl.DataFrame({"=a/[b]'": levels * 2, "y": np.arange(16.0) ** 2})
    assert_agrees(lw.fit(lw.read(rows, spellings="keep"), "y ~ ."), rows[:8], tmp_path)
    sheet = openpyxl.load_workbook(tmp_path / "model.xlsx").worksheets[2]
    assert {cell.value for cell in sheet["A"][2:] if cell.data_type == "s"} == set(levels)


def test_other_spellings_of_a_level(tmp_path):
    rows = pl.DataFrame({"g": [" north ", "NORTH", "South.", "west", None], "x": 2.0, "z": 0.0})
    assert_agrees(zoo.model("plain"), rows, tmp_path)


def test_a_workbook_needs_its_own_kind_of_name(tmp_path):
    with pytest.raises(lw.OptionError, match=r"End it in \.xlsx"):
        zoo.model("plain").workbook(tmp_path / "model.csv")
