"""A reader who knows only the documented rules must get the prediction from the tables."""

import csv
import datetime as dt
import io
from collections import defaultdict
from functools import partial

import msgspec
import numpy as np
import polars as pl
import pytest
from model import zoo
from numpy.testing import assert_allclose
from scipy.interpolate import RegularGridInterpolator

import leastwise as lw

ROWS = pl.concat([zoo.TRAINING[:30], zoo.NEW[8:].with_columns(x=5.0, z=0.0, u=0.0)])
DERIVED = {"weekday(day)": lambda row: row["day"].strftime("%a")}


def tables_of(model):
    tables = defaultdict(list)
    for row in csv.DictReader(io.StringIO(model.equation("table"))):
        tables[row["table"]].append(row)
    return tables


def as_number(text):
    return dt.date.fromisoformat(text).toordinal() if text.count("-") == 2 else float(text)


def look_up(cells, row, column):
    """Levels narrow the table down, and numbers are then interpolated."""
    numeric = {}
    for key in (key for key in cells[0] if key.startswith("input") and cells[0][key]):
        name, side = cells[0][key], key.replace("input", "value")
        value = DERIVED[name](row) if name in DERIVED else row[name]
        if isinstance(value, float | dt.date):
            numeric[side], cells = (
                as_number(str(value)),
                [c for c in cells if c[side] != "(missing)"],
            )
            continue
        text = "(missing)" if value is None else str(value).lower()
        own = [cell for cell in cells if cell[side].lower() == text]
        if not (cells := own or [cell for cell in cells if cell[side] == "(other)"]):
            return np.nan
    effects = np.array([cell[column] for cell in cells], float)
    if not numeric:
        return effects.item()
    sides = [np.unique([as_number(cell[side]) for cell in cells]) for side in numeric]
    return RegularGridInterpolator(sides, effects.reshape([*map(len, sides)]))([*numeric.values()])[
        0
    ]


def assert_agrees(model, rows, exact=False):
    tables, expected = tables_of(model), model.predict(rows, explain=True)
    for column in (name for name in tables["base"][0] if name.endswith("effect")):
        prefix = column.removesuffix("effect")
        own = [c for c in expected.columns if c.startswith((f"{prefix}base", f"{prefix}part_"))]
        eta = expected.select(c for c in own if "(held)" not in c).to_numpy().sum(axis=1)
        found, room = np.zeros(len(rows)), 1e-9
        for cells in (cells for name, cells in tables.items() if name[0] != "("):
            found += list(map(partial(look_up, cells, column=column), rows.to_dicts()))
            room += 0 if exact else 2e-3 * np.ptp([float(cell[column]) for cell in cells])
        if "(offset)" in tables:
            found += np.log(rows["years"].to_numpy())
        assert_allclose(found, eta, rtol=0, atol=room)


@pytest.mark.parametrize("kind", zoo.FITTED)
def test_tables_give_the_linear_predictor(kind):
    rows = ROWS[:30] if kind in ("dates", "instruments", "aliased", "rates", "filled") else ROWS
    assert_agrees(zoo.model(kind), rows, exact=kind in ("plain", "mixed", "binomial", "absorbed"))


def test_the_automatic_model_is_exact_but_for_its_detail_and_says_so(command, tmp_path):
    model = zoo.model("automatic")
    with pytest.warns(lw.LeastwiseWarning, match="without its detail"):
        tables = tables_of(model)
    assert tables.pop("(detail)")[0]["effect"] == ""
    readable = lw.Model(msgspec.structs.replace(model._fitted, detail=None))
    assert tables == tables_of(readable)
    assert_agrees(readable, zoo.training("automatic")[:30], exact=True)
    model.save(tmp_path / "m.json")
    done = command("show", "m.json", "--equation", "table", "--workbook", "m.xlsx")
    assert done.stdout.startswith("table,input_1,value_1")
    assert done.stderr.startswith("note: These tables are the model without its detail")
    assert (tmp_path / "m.xlsx").read_bytes().startswith(b"PK")


def test_a_tariff_has_the_factors_of_its_cells():
    rows = {"g": ["a", "a", "b", "b"], "years": [1, 3, 2, 2], "claims": [1, 3, 9, 7]}
    tables = tables_of(lw.fit(rows, "claims ~ g + offset(log(years))", family="poisson"))
    # The rates are 1 and 4, and the base is their geometric mean.
    factors = [float(cell["factor"]) for cell in (*tables["base"], *tables["g"])]
    assert_allclose(factors, [2, 0.5, 2])
    assert tables["(offset)"][0]["input_1"] == "log(years)"


def test_ordered_classes_list_their_thresholds():
    model = zoo.model("ordinal")
    cells = tables_of(model)["(threshold)"]
    assert [cell["value_1"] for cell in cells] == list(model.terms[:3])
    assert_allclose([float(cell["effect"]) for cell in cells], model.coef[:3])


def test_conditions_and_values_that_are_undefined():
    model = lw.fit(zoo.TRAINING, "y ~ I(g == 'east') + I(x >= 3) + I(flag * z) + I(x < 7)")
    assert_agrees(
        model, ROWS[:30].with_columns(x=np.resize([2.9999, 3, 7, 6.9999], 30)), exact=True
    )
    rows = zoo.TRAINING.with_columns(top=pl.col("x") + pl.col("years"))
    with pytest.raises(lw.FormulaError, match=r"log\(top - x\) is undefined"):
        tables_of(lw.fit(rows, "y ~ log(top - x)"))


def test_groups_and_names_that_a_spreadsheet_would_run():
    rows = zoo.TRAINING.with_columns(pl.col("g").replace("east", "=1+1"))
    cells = tables_of(lw.fit(rows, "y ~ g", by="flag"))["g"]
    assert [(cell["group"], cell["value_1"]) for cell in cells[::3]] == [
        ("false", "'=1+1"),
        ("true", "'=1+1"),
    ]


def test_a_table_that_would_be_too_large_is_refused():
    with pytest.raises(lw.LeastwiseError, match="rows in a lookup table"):
        lw.fit(zoo.TRAINING, "y ~ sin(1e7 * x)").equation("table")
