"""What frames, Parquet and the files of Stata, SPSS and SAS know beyond their cells."""

import sys
from datetime import date
from decimal import Decimal

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyreadstat
import pytest
from data.reading import read

import leastwise as lw
from leastwise.errors import DataError

FRAME = pd.DataFrame({"x": [1.0, 2, 4, 3, 7], "y": [3.0, 5, 9, 7, 15], "t": [5, 1, 2, 9, 4]})


def parquet(frame, folder):
    frame.to_parquet(folder / "t.parquet")
    return folder / "t.parquet"


HOLDERS = {
    "pandas": lambda frame, _: frame,
    "arrow": lambda frame, _: pa.Table.from_pandas(frame),
    "parquet": parquet,
    "dask": lambda frame, _: dd.from_pandas(frame, 2, sort=False),
}


@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
def test_an_index_is_usable_by_name_but_no_part_of_the_dot(hold, tmp_path):
    shuffled = hold(FRAME.drop(columns="t").iloc[[3, 0, 4, 1]], tmp_path)
    assert lw.fit(shuffled, "y ~ .").coef == pytest.approx([1, 2])
    indexed = hold(FRAME.set_index("t"), tmp_path)
    assert lw.fit(indexed, "y ~ .").coef == pytest.approx([1, 2])
    assert lw.fit(indexed, "y ~ t").coef[::-1] == pytest.approx(np.polyfit(FRAME.t, FRAME.y, 1))


def test_each_level_of_an_index_is_usable_unless_a_column_has_its_name():
    frame = FRAME.set_index([pd.Index(list("abcde"), name="g"), pd.Index([0] * 5, name="X")])
    assert read(frame, {"g": "infer", "x": "infer"}).columns == {
        "g": list("abcde"),
        "x": [*FRAME.x],
    }


def test_a_series_is_a_row_or_a_column():
    model = lw.fit(FRAME, "y ~ x")
    named = FRAME.set_axis(list("abcde"))
    for row in FRAME.iloc[2], named.loc["c"], named.assign(g="word").loc["c"]:
        assert model.predict(row)["prediction"].to_list() == pytest.approx([9])
    assert model.predict(named["x"])["prediction"].to_list() == pytest.approx([*FRAME.y])


@pytest.mark.parametrize("frequency", ["Y", "Y-JUN", "Q", "Q-MAR", "M", "W", "W-WED", "D", "h"])
def test_periods_in_parquet_are_their_starts(tmp_path, frequency):
    periods = pd.Series([*pd.period_range("1969-11-05", periods=70, freq=frequency), pd.NaT])
    result = read(parquet(pd.DataFrame({"p": periods}), tmp_path), keep=("p",))
    unit = pd.Timedelta(seconds=1) if frequency == "h" else pd.Timedelta(days=1)
    expected = (periods.dt.start_time - pd.Timestamp(0)) / unit
    assert result.columns["p"] == [*expected[:-1], None]
    assert result.blocks[0].kept["p"][0] == periods[0].start_time


def test_an_interval_column_matters_only_if_it_is_used(tmp_path, capfd):
    path = tmp_path / "t.parquet"
    duckdb.sql(f"copy (select i as x, interval 3 day as span from range(3000) t(i)) to '{path}'")
    arrow = pa.table({"x": range(3000), "span": [pa.MonthDayNano([1, 2, 3])] * 3000})
    for table in path, arrow:
        assert read(table, {"x": "infer"}, block_rows=700).columns["x"] == list(range(3000))
        with pytest.raises(DataError, match=r'(?i)"span" holds values of type .*interval'):
            read(table)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("make", [dict, pd.DataFrame, pl.DataFrame, pa.table])
def test_long_decimal_ids_stay_apart(make):
    ids = ["123456789012345678", "123456789012345679"]
    assert read(make({"id": list(map(Decimal, ids))}), {"id": "category"}).columns["id"] == ids


@pytest.mark.parametrize("zone", ["Europe/Oslo", "UTC", "+01:00"])
def test_a_kept_column_keeps_its_zone(zone):
    frame = pd.DataFrame({"t": pd.to_datetime(["1970-01-01 12:00"]).tz_localize(zone)})
    result = read(frame, keep=("t",))
    assert result.blocks[0].kept["t"][0].isoformat() == frame["t"][0].isoformat()
    assert result.columns["t"] == [frame["t"][0].timestamp()]


SURVEY = pd.DataFrame(
    {
        "Y": [1.5, 2, None, 4],
        "SEX": [2, 1, 2, 1],
        "AGE": [30, 99, 41, 52],
        "DAY": [date(1970, 1, day) for day in (1, 2, 3, 4)],
    }
)
LABELS = {"SEX": {1: "male", 2: "female"}, "AGE": {99: "refused"}}
PLAIN = {"Y": [1.5, 2, None, 4], "SEX": [2, 1, 2, 1], "AGE": [30, 99, 41, 52], "DAY": [0, 1, 2, 3]}
SEXES = ["female", "male", "female", "male"]


@pytest.mark.parametrize("kind", ["dta", "sav", "xport", "por"])
@pytest.mark.parametrize("part_cells", [8, 10**6])
def test_files_of_statistics_packages(tmp_path, monkeypatch, kind, part_cells):
    monkeypatch.setattr("leastwise.data.readers.readstat.PART_CELLS", part_cells)
    getattr(pyreadstat, f"write_{kind}")(SURVEY, tmp_path / "t")
    assert read(tmp_path / "t").columns == PLAIN


def test_value_labels_and_missing_codes(tmp_path):
    sav, dta = tmp_path / "t.sav", tmp_path / "t.dta"
    pyreadstat.write_sav(SURVEY, sav, variable_value_labels=LABELS, missing_ranges={"AGE": [99]})
    assert read(sav).columns == PLAIN | {"SEX": SEXES, "AGE": [30, None, 41, 52]}
    assert read(sav).scan.types["SEX"].levels == ("male", "female")

    survey = SURVEY.assign(Y=[1.5, 2.0, "a", 4.0])
    pyreadstat.write_dta(
        survey, dta, variable_value_labels=LABELS, missing_user_values={"Y": ["a"]}
    )
    assert read(dta).columns == PLAIN | {"SEX": SEXES}
    assert 'only 99 "refused" has a label' in read(dta).notes


def test_a_model_keeps_its_types_whatever_a_new_file_labels(tmp_path):
    pyreadstat.write_sav(SURVEY, tmp_path / "t.sav", variable_value_labels=LABELS)
    by_code = lw.fit({"SEX": [1, 2, 3], "Y": [10, 20, 30]}, "Y ~ SEX")
    by_label = lw.fit({"SEX": SEXES, "Y": [20, 10, 20, 10]}, "Y ~ SEX")
    for model in by_code, by_label:
        predicted = model.predict(tmp_path / "t.sav")["prediction"].to_list()
        assert predicted == pytest.approx([20, 10, 20, 10])


def test_value_labels_get_their_note_in_folders_too(tmp_path):
    for year in (2023, 2024):
        (folder := tmp_path / f"year={year}").mkdir()
        FRAME.to_stata(folder / "t.dta", write_index=False, value_labels={"t": {9: "refused"}})
    result = read(tmp_path)
    assert result.columns["year"] == [2023] * 5 + [2024] * 5
    assert 'only 9 "refused" has a label' in result.notes


def test_an_old_stata_file_one_cut_short_and_the_missing_extra(tmp_path, write, monkeypatch):
    FRAME.to_stata(path := tmp_path / "t.dta", version=114, write_index=False)
    assert read(path).columns == FRAME.to_dict("list")
    with pytest.raises(DataError, match="cannot be read in the Stata format"):
        read(write(path.read_bytes()[:-30]))
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with pytest.raises(DataError, match="Stata format, which needs the extra readstat"):
        read(path)
