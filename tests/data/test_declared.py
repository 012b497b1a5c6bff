"""What a typed source declares counts the same in every format."""

import datetime as dt
import io

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
from data.reading import read

import leastwise as lw
from leastwise.errors import DataError

ORDER = ["low", "unused", "mid", "high"]
DOSES = pd.DataFrame(
    {"g": pd.Categorical(["high", "mid", "low"] * 2, ORDER), "y": [7.0, 3, 1, 9, 5, 3]}
)
POLARS = pl.DataFrame(DOSES.to_dict("list")).cast({"g": pl.Enum(ORDER)})
BARE = pa.Table.from_pandas(DOSES.assign(g=DOSES.g.cat.as_ordered())).replace_schema_metadata()


def parquet(table, **options):
    pq.write_table(table, content := io.BytesIO(), **options)
    return io.BytesIO(content.getvalue())


def days(*date):
    return (dt.date(*date) - dt.date(1970, 1, 1)).days


DECLARED = {
    "pandas": lambda: DOSES,
    "Enum": lambda: POLARS,
    "lazy": POLARS.lazy,
    "Arrow of pandas": lambda: pa.Table.from_pandas(DOSES),
    "Arrow of Polars": POLARS.to_arrow,
    "Arrow stream": BARE.to_reader,
    "Parquet of pandas": lambda: io.BytesIO(DOSES.to_parquet(row_group_size=2)),
    "Parquet of Polars": lambda: parquet(POLARS.to_arrow()),
    "Parquet in zstd": lambda: parquet(BARE, compression="zstd", data_page_version="2.0"),
    "Parquet unpacked": lambda: parquet(BARE, compression="none"),
}


@pytest.mark.parametrize("source", DECLARED)
def test_levels_come_in_their_declared_order(source):
    model = lw.fit(DECLARED[source](), "y ~ g")
    assert (model.terms[1:], model.coef) == (("g[mid]", "g[high]"), pytest.approx([2, 2, 6]))


def test_the_order_holds_for_classes_groups_and_added_rows(tmp_path):
    assert lw.fit(DOSES, "g ~ 1").classes == ("low", "mid", "high")
    assert lw.fit(DOSES, "y ~ 1", by="g").coefficients["group"].to_list() == ["low", "mid", "high"]
    assert lw.fit(DOSES, 'y ~ factor(g, ref="mid")').terms[1:] == ("g[low]", "g[high]")
    lw.fit(DOSES[DOSES.g != "mid"], "y ~ g").save(path := tmp_path / "m.json")
    assert "unused" not in path.read_text()
    assert lw.load(path).update(DOSES[DOSES.g == "mid"]).terms[1:] == ("g[mid]", "g[high]")
    assert lw.load(path).update({"g": ["a"], "y": [1]}).terms[1:] == ("g[high]", "g[a]")


def test_a_dictionary_in_the_order_of_its_rows_is_sorted():
    table = pa.table({"g": pa.array(["mid", "low"] * 2).dictionary_encode(), "y": [1, 2, 3, 5]})
    for data in table, parquet(table), pl.from_arrow(table):
        assert lw.fit(data, "y ~ g").terms[1:] == ("g[mid]",)


def test_categories_of_integers_stay_categories():
    frame = DOSES.assign(g=pd.Categorical([10, 2, 1] * 2))
    table = pa.Table.from_pandas(frame)
    for data in frame, table, parquet(table), parquet(table.replace_schema_metadata()):
        model = lw.fit(data, "y ~ g")
        assert (model.terms[1:], model.coef) == (("g[2]", "g[10]"), pytest.approx([2, 2, 6]))


def test_the_moments_of_spark_reach_beyond_2262():
    moments = [dt.datetime(9999, 12, 31), dt.datetime(1500, 1, 1), None]
    data = parquet(
        pa.table({"t": moments, "y": [1, 2, 3]}),
        use_deprecated_int96_timestamps=True,
        store_schema=False,
    )
    assert read(data).columns["t"] == [days(9999, 12, 31), days(1500, 1, 1), None]


@pytest.mark.parametrize("kind", ["DATE", "TIMESTAMP", "TIMESTAMPTZ"])
def test_an_infinite_date_is_refused_or_declared_missing(tmp_path, kind):
    cells = "('2020-01-01', 1), ('2020-01-02', 3), ('2020-01-04', 7), ('infinity', 0)"
    table = duckdb.sql(f"SELECT t::{kind} AS t, y FROM (VALUES {cells}) AS v(t, y)")
    table.write_parquet(path := str(tmp_path / "t.parquet"))
    for data in path, table.to_arrow_table():
        with pytest.raises(DataError, match=r'row 4: column "t" holds an infinite value(?s:.*)na='):
            lw.fit(data, "y ~ t")
        for marker in "inf", "infinity":
            assert lw.fit(lw.read(data, na=marker), "y ~ t").coef[1] == pytest.approx(2)


@pytest.mark.parametrize("kind", ["csv", "other csv", "parquet", "stata", "xlsx", "frame"])
def test_a_date_that_means_missing(tmp_path, kind):
    dates = np.array(["2020-01-01", "2020-01-02", "2020-01-04", "9999-12-31"], "M8[s]")
    frame, path = pd.DataFrame({"t": dates, "y": [1, 3, 7, 0]}), tmp_path / "t.xlsx"
    {
        "csv": lambda: frame.to_csv(path, index=False),
        "other csv": lambda: frame.to_csv(path, index=False, date_format="%d/%m/%Y"),
        "parquet": lambda: frame.to_parquet(path),
        "stata": lambda: frame.to_stata(path, convert_dates={"t": "td"}),
        "xlsx": lambda: frame.to_excel(path, index=False),
    }.get(kind, list)()
    model = lw.fit(lw.read(frame if kind == "frame" else path, na="9999-12-31"), "y ~ t")
    assert (model.coef[1], model.to_dict()["rows"]["used"]) == (pytest.approx(2), 3)


def test_a_zone_of_half_hours(capfd):
    moments = pd.to_datetime(["2024-03-02 00:10", "2024-03-02 23:50"] * 2).tz_localize("+05:30")
    frame = pd.DataFrame({"t": moments, "x": [0, 1, 2, 3], "y": [1, 3, 5, 7]})
    table = pa.Table.from_pandas(frame)
    assert lw.fit(parquet(table), "y ~ x").coef == pytest.approx([1, 2])
    for data in lambda: frame, lambda: table, lambda: parquet(table):
        assert read(data()).columns["t"] == [moment.timestamp() for moment in moments]
        assert lw.fit(data(), "y ~ 0 + hour(t)").terms == ("hour(t)[0]", "hour(t)[23]")
    assert "panicked" not in capfd.readouterr().err


def test_a_marker_among_the_floats_of_stata(tmp_path):
    pd.DataFrame({"x": np.float32([1.5, 99.9])}).to_stata(tmp_path / "t", write_index=False)
    assert read(tmp_path / "t", na="99.9").columns == {"x": [1.5, None]}


# The numbers follow each package's manual: day 0 is 1960-01-01, or for SPSS 1582-10-14.
@pytest.mark.parametrize(
    ("kind", "display", "number", "date"),
    [
        ("dta", "%tdDD/NN/CCYY", 21_946, (2020, 2, 1)),
        ("dta", "%-tdMon_dd,_CCYY", -1, (1959, 12, 31)),
        ("dta", "%tcCCYY-NN-DD_HH:MM", 21_946 * 86_400_000, (2020, 2, 1)),
        ("dta", "%tm", 721, (2020, 2, 1)),
        ("dta", "%tq", -1, (1959, 10, 1)),
        ("dta", "%th", 121, (2020, 7, 1)),
        ("dta", "%tw", 3_121, (2020, 1, 8)),
        ("sav", "MOYR8", 159_721 * 86_400, (2020, 2, 1)),
        ("sav", "EDATE8", 159_721 * 86_400, (2020, 2, 1)),
        ("xport", "MONYY7.", 21_946, (2020, 2, 1)),
        ("xport", "WORDDATE18.", 21_946, (2020, 2, 1)),
        ("xport", "DTDATE9.", 21_946 * 86_400, (2020, 2, 1)),
    ],
)
def test_dates_with_a_display_format(tmp_path, kind, display, number, date):
    write, path = getattr(pyreadstat, f"write_{kind}"), tmp_path / "t"
    write(pd.DataFrame({"T": [float(number), None]}), path, variable_format={"T": display})
    result = read(path, keep=("T",))
    assert (result.kinds, result.columns) == ({"T": "date"}, {"T": [days(*date), None]})
    assert result.blocks[0].kept["T"].cast(pl.Date).to_list() == [dt.date(*date), None]


def test_a_model_fitted_to_the_numbers_of_such_dates_still_gets_them(tmp_path):
    frame = pd.DataFrame({"month": [720.0, 721, 723], "y": [1, 3, 7]})
    pyreadstat.write_dta(frame, tmp_path / "t", variable_format={"month": "%tm"})
    predicted = lw.fit(frame, "y ~ month").predict(tmp_path / "t")
    assert predicted["prediction"].to_list() == pytest.approx([1, 3, 7])
