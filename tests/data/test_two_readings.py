"""A cell with two readings gets the one that the table shows, or an error that offers both."""

import datetime as dt
import json

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest
from data.reading import read

import leastwise as lw
from leastwise.data.block import ColumnType
from leastwise.errors import DataError

pytestmark = pytest.mark.usefixtures("parser")

MANY = 4_000  # rows, more than are looked at for a guess


@pytest.fixture
def column(write):
    def column(cells, want="infer", **options):
        text = "x\tpadding\n" + "".join(f"{cell}\tabcdefghij\n" for cell in cells)
        return read(write(text), {"x": want}, block_rows=1_500, **options).columns["x"]

    return column


def days(*texts):
    return np.array(texts, "datetime64[D]").astype(int).tolist()


@pytest.mark.parametrize("n_above", [1, MANY])
def test_a_point_beside_hundreds_may_group_thousands(column, n_above):
    cells = ["650"] * n_above + ["1.020", "880"]
    with pytest.raises(DataError, match=rf'line {n_above + 2:,}.*"1.020".*\n.*decimal='):
        column(cells)
    assert column(cells, decimal=",")[-2:] == [1020, 880]
    assert column(cells, decimal=".")[-2:] == [1.02, 880]
    for proof in ("2.5", "1650"):
        assert column([*cells, proof])[-3] == 1.02
    assert column(["2"] * n_above + ["1.125"])[-1] == 1.125


@pytest.mark.parametrize("date_format", [None, "%d/%m/%y", "%d_%m_%y"])
def test_a_two_digit_year_in_the_future_needs_the_last_year(column, date_format):
    cells = ["24/12/98"] * MANY + ["12/03/65"]
    cells = [cell.replace("/", (date_format or "%d/")[2]) for cell in cells]
    with pytest.raises(DataError, match=r"line 4,002.*65.*\n.*last_year="):
        column(cells, date_format=date_format)
    for last_year, day in ((2025, "1965-03-12"), (2065, "2065-03-12")):
        found = column(cells, date_format=date_format, last_year=last_year)
        assert found[-2:] == days("1998-12-24", day)


def test_a_model_keeps_its_last_year(write, column):
    path = write("born\n24/12/42\n", "born.csv")
    assert column(["12/03/45"], read(path, last_year=2025).scan.types["born"]) == days("1945-03-12")
    assert "--last-year" in lw.inspect(path).to_dict()["columns"][0]["problem"]


def test_digits_that_are_all_dates_are_dates(column):
    cells, expected = [20231231, 20240101, 20240229], days("2023-12-31", "2024-01-01", "2024-02-29")
    assert column(cells * MANY) == expected * MANY
    assert read({"x": np.array(cells)}).columns["x"] == expected
    assert column([*cells, 0], na=[0]) == [*expected, None]
    with pytest.raises(DataError, match=r'line 14.*"20230229".*dates'):
        column([*cells * 4, 20230229])
    amounts = [20231231, 20500000, 19874512, 20240101]
    assert column(amounts) == amounts
    chosen = lw.read({"day": cells, "y": [1, 2, 4]}, where="day >= 20240101")
    assert lw.fit(chosen, "y ~ 1").to_dict()["coefficients"][0]["estimate"] == pytest.approx(3)


def test_a_type_that_a_release_saved_reads_as_it_did(write, column):
    assert column([20240131] * 3, ColumnType("number")) == [20240131] * 3
    assert column(["12/03/45"], ColumnType("date", "%d/%m/%Y")) == days("2045-03-12")
    assert column(["1.020", "650"], ColumnType("number", decimal=".")) == [1.02, 650]
    assert column(["2024-01-06T20:30-08:00"], ColumnType("date"))[0] > days("2024-01-07")[0]


# Evenings in California, across the start of summer time. Only Saturdays sell.
EVENINGS = pd.date_range("2024-02-20 16:00", periods=42, freq="D", tz="America/Los_Angeles")
SALES = 80.0 * (EVENINGS.day_of_week == 5) + np.arange(42) % 2 / 100
ZONED = {
    "text": lambda: {"t": [moment.isoformat() for moment in EVENINGS], "y": SALES},
    "pandas": lambda: pd.DataFrame({"t": EVENINGS, "y": SALES}),
    "polars": lambda: pl.from_pandas(ZONED["pandas"]()),
}


@pytest.mark.parametrize("source", ZONED)
def test_weekday_and_hour_go_by_the_clock_as_written(source):
    data = ZONED[source]()
    model = lw.fit(lw.read(data, where="hour(t) == 16"), "y ~ weekday(t)", block_rows=10)
    assert model.predict(data)["prediction"].to_list() == pytest.approx(SALES, abs=0.01)
    saturday = "2024-06-01T23:30:00-07:00"
    assert model.predict({"T": [saturday]})["prediction"][0] == pytest.approx(80, abs=0.01)
    exec(model.equation("python"), module := {})
    assert module["predict"]({"t": saturday}) == pytest.approx(80, abs=0.01)
    assert read(data).columns["t"] == [moment.timestamp() for moment in EVENINGS]


def test_a_model_from_a_release_goes_by_utc(request):
    path = request.path.parent / "utc_weekday.model.json"
    assert json.loads(path.read_text())["version"] == 2
    evening = dt.datetime.fromisoformat("2024-06-01T20:30:00-07:00")  # a Sunday in UTC
    rows = {"t": [evening.isoformat(), evening.replace(hour=9).isoformat()]}
    assert lw.load(path).predict(rows)["prediction"].to_list() == pytest.approx([80, 0], abs=0.01)


@pytest.mark.parametrize("want", ["infer", "category"])
@pytest.mark.parametrize("n_above", [1, MANY])
def test_na_among_codes_of_two_letters(column, want, n_above):
    cells = ["ZA"] * n_above + ["NA", "BW"]
    with pytest.raises(DataError, match=rf"line {n_above + 2:,}.*\n.*not_na=..NA.* na=..NA"):
        column(cells, want)
    assert column(cells, want, not_na=["NA"]) == cells
    assert column(cells, want, na=["NA"])[-2] is None
    assert column(["Chad", *cells], want)[-2] is None


@pytest.mark.parametrize("n_between", [0, MANY])
@pytest.mark.parametrize(("one", "other"), [("1.1", "1.10"), ("007", "7")])
def test_codes_that_are_one_number(column, one, other, n_between):
    cells = [one, "2.0", *["2"] * n_between, other]
    with pytest.raises(DataError, match=rf'line {n_between + 4:,}.*"{one}".*\n.*spellings="keep"'):
        column(cells, "category")
    assert column(cells, "category", spellings="keep") == cells
    assert set(column(cells, "category", spellings="merge")) == {float(one), 2}
    assert set(column(cells)) == set(column(cells[:-1], "category")) == {float(one), 2}


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["923.5K", "2.25M", "1B", "5K", "12"], [923_500, 2_250_000, 1e9, 5_000, 12]),
        (["$1.5M", "$300k", "$20"], [1_500_000, 300_000, 20]),
        (["1.5K"] * MANY + ["2M"], [1_500] * MANY + [2e6]),
        (["293.5K", "300.25K"], [293.5, 300.25]),
        (["950", "1.5k"], [950, 1_500]),
        (["3B", "5K"], ["3B", "5K"]),
        (["27.5", "30.0 bu", "22 d", ": u", ":", "4 (p)"], [27.5, 30, 22, None, None, 4]),
        (["12 b", "12 c", "12"], ["12 b", "12 c", "12"]),
    ],
    ids=lambda cells: str(cells[0]),
)
def test_scales_and_flags_after_a_number(column, cells, values):
    assert column(cells) == values


@pytest.mark.parametrize("cells", [["293.5K", "295.5"], ["2 d", "30"], ["5 s", "2 d"]])
def test_a_letter_that_may_be_a_unit_is_no_scale_or_flag(column, cells):
    with pytest.raises(DataError, match="one unit"):
        column(cells)


def test_exported_sql_goes_by_the_clock_of_its_timestamps():
    query = lw.fit(ZONED["text"](), "y ~ weekday(t)").equation("sql")
    with duckdb.connect() as database:
        for kind, text in (
            ("TIMESTAMP", "2024-06-01 23:30"),
            ("TIMESTAMPTZ", "2024-06-02 06:30:00Z"),
        ):
            database.execute("SET TimeZone = 'America/Los_Angeles'")
            found = database.execute(f"SELECT {query} FROM (SELECT {kind} '{text}' AS t)")
            assert found.fetchone()[0] == pytest.approx(80, abs=0.01)
