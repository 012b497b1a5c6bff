"""Frames, Parquet, workbooks, pipes and several files."""

import gc
import gzip
import io
import pickle
import subprocess
import sys
import tempfile
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from data.reading import read

from leastwise.data.block import ColumnType
from leastwise.data.open import open_table
from leastwise.errors import DataError

GIVEN = {
    "x": [1.5, None, 1 / 3e12],
    "n": [1, 2, None],
    "g": [" a", None, "None"],
    "ok": [True, None, False],
    "day": [date(1970, 1, 3), None, date(1969, 12, 31)],
    "at": [datetime(1970, 1, 1, 0, 1), datetime(1970, 1, 2), None],
    "clock": [time(0, 2), None, time(1)],
    "span": [timedelta(hours=30), timedelta(seconds=90), None],
}
EXPECTED = {
    "x": GIVEN["x"],
    "n": GIVEN["n"],
    "g": ["a", None, "None"],
    "ok": ["true", None, "false"],
    "day": [2, None, -1],
    "at": [60, 86_400, None],
    "clock": [120, None, 3600],
    "span": [108_000, 90, None],
}


def parquet(folder):
    pl.DataFrame(GIVEN).write_parquet(folder / "t[1].parquet")
    return folder / "t[1].parquet"


def workbook(folder, rows=None):
    book = openpyxl.Workbook()
    book.active["B2"] = "A title"
    for i, row in enumerate(rows or [list(GIVEN), *zip(*GIVEN.values(), strict=True)]):
        for j, value in enumerate(row):
            book.active.cell(4 + i, 2 + j, value)
    other = book.create_sheet("May")
    other.append(["z"])
    other.append([9])
    book.save(folder / "t.xlsx")
    return folder / "t.xlsx"


MAKERS = {
    "dict": lambda _: GIVEN,
    "records": lambda _: pl.DataFrame(GIVEN).to_dicts(),
    "polars": lambda _: pl.DataFrame(GIVEN),
    "lazy": lambda _: pl.LazyFrame(GIVEN),
    "pandas": lambda _: pd.DataFrame(GIVEN),
    "nullable": lambda _: pd.DataFrame(GIVEN).convert_dtypes(),
    "object": lambda _: pd.DataFrame(GIVEN, dtype=object),
    "arrow": lambda _: pa.table(GIVEN),
    "pandas on arrow": lambda _: pa.table(GIVEN).to_pandas(types_mapper=pd.ArrowDtype),
    "parquet": parquet,
    "workbook": workbook,
}


@pytest.mark.parametrize("block_rows", [None, 1])
@pytest.mark.parametrize("source", MAKERS)
def test_every_source_gives_the_same_cells(source, block_rows, tmp_path):
    result = read(MAKERS[source](tmp_path), block_rows=block_rows, keep=tuple(GIVEN))
    for name, cells in EXPECTED.items():
        # A workbook keeps 16 digits.
        close = [pytest.approx(c, rel=1e-15, abs=0) if isinstance(c, float) else c for c in cells]
        assert result.columns[name] == close, name
    kinds = ["number", "number", "text", "boolean", "date", "datetime", "time", "time"]
    assert list(result.kinds.values()) == kinds
    assert pl.concat(block.kept for block in result.blocks)["g"].to_list() == GIVEN["g"]
    again = pickle.loads(pickle.dumps(result.scan.parts[0])).load()
    assert pickle.loads(pickle.dumps(again)).numbers["x"][0] == 1.5


@pytest.mark.parametrize("make", [dict, pd.DataFrame, pl.DataFrame])
def test_floats_are_not_copied(make):
    table = make({"x": np.arange(5000.0)})
    for block in read(table, block_rows=2000).blocks:
        assert np.shares_memory(block.numbers["x"], np.asarray(table["x"]))


def test_numbers_and_small_files_need_neither_polars_nor_pyarrow(write):
    script = f"""
import sys
sys.modules["pyarrow"] = sys.modules["polars"] = None
import pandas as pd
from leastwise.data.open import open_table
from leastwise.data.source import Request
from leastwise.runners.threads import Threads
frame = pd.DataFrame({{
    0: pd.array([1, None], "Int64"), 1: pd.array(["a", None], "string"),
    2: pd.Categorical([3, 4]), 3: pd.to_datetime(["1970-01-01 02:00+01:00"] * 2)}})
for data in frame, {str(write("x,g" + chr(10) + "1,a"))!r}:
    source = open_table(data)
    with Threads() as runner:
        scan = source.scan(Request(dict.fromkeys(source.columns, "infer")), runner)
    block = scan.parts[0].load()
    print([float(v[0]) for k, v in block.numbers.items() if k in scan.types], end=" ")
    print([v.levels for v in block.labels.values()])
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "[1.0, 3600.0] [('a',), ('3', '4')]\n[1.0] [('a',)]\n", done.stderr


def test_arrays():
    assert read(np.array([[1, 2], [3, 4]])).columns == {"x1": [1, 3], "x2": [2, 4]}
    assert read(np.eye(2), names="a,b").columns == {"a": [1, 0], "b": [0, 1]}
    structured = np.array([(1.5, "a")], [("x", "f4"), ("g", "U3")])
    assert read(structured).columns == {"x": [1.5], "g": ["a"]}
    assert read({"x": np.ma.array([1, 2], mask=[0, 1])}).columns == {"x": [1, None]}
    assert read({"g": ["a", np.nan], "x": [Decimal("0.1"), 2]}).columns == {
        "g": ["a", None],
        "x": [0.1, 2],
    }


def test_typed_columns_follow_the_options_and_the_model():
    assert read({"x": np.float32([-9.99, 1])}, na=[-9.99]).columns["x"] == [None, 1]
    assert read(pl.DataFrame({"x": [-200, 1]}), na=["-200"]).columns["x"] == [None, 1]
    assert read({"x": [7.0, 0.5]}, {"x": ColumnType("text")}).columns["x"] == ["7", "0.5"]
    assert read({"x": [1, 0]}, {"x": ColumnType("boolean")}).columns["x"] == ["true", "false"]
    ids = [1] * 2000 + [2**53, 2**53 + 1, None]
    for table in pl.DataFrame({"x": ids}), pd.DataFrame({"x": pd.array(ids, "Int64")}):
        assert read(table, {"x": "category"}).columns["x"][-3:-1] == [str(i) for i in ids[-3:-1]]


@pytest.mark.parametrize(
    ("data", "want", "message"),
    [
        ({"x": [1, 2], "y": [1]}, "infer", '"y" has 1 value, but column "x" has 2'),
        ({"x": [1.5] * 2000 + ["<1"]}, "infer", 'row 2,001: column "x" holds "<1"'),
        ({"x": np.array([1j])}, "infer", "complex"),
        (pl.DataFrame({"x": [[1]]}), "infer", "List"),
        (pl.DataFrame({"x": [date(2024, 1, 2)]}), ColumnType("number"), 'row 1.*"2024-01-02"'),
        ({"x": [45000]}, ColumnType("date"), "fitted to dates"),
        (42, "infer", "not a table"),
        ("no/such.csv", "infer", "does not exist"),
    ],
)
def test_bad_input(data, want, message):
    with pytest.raises(DataError, match=message):
        read(data, {"x": want})


def test_parquet_is_cut_at_its_row_groups(tmp_path, monkeypatch):
    monkeypatch.setattr("leastwise.data.readers.parquet.PART_CELLS", 4 * 250)
    table = pa.table({"x": np.arange(2030.0), "g": ["a"] * 2030})
    pq.write_table(table, tmp_path / "t.parquet", row_group_size=100)
    result = read(tmp_path / "t.parquet")
    assert [block.n_rows for block in result.blocks] == [200] * 9 + [230]
    assert result.columns["x"] == list(range(2030))


@pytest.mark.parametrize("make", [parquet, workbook])
def test_a_file_cut_short(make, tmp_path, write):
    with pytest.raises(DataError, match="cannot be"):
        read(write(make(tmp_path).read_bytes()[:300]))


def test_sheets(tmp_path):
    path = workbook(tmp_path)
    assert '"May"' in read(path).notes
    assert read(path, sheet="may").columns == read(path, sheet=2).columns == {"z": [9]}
    with pytest.raises(DataError, match='no sheet "June"'):
        read(path, sheet="June")


def test_text_in_a_sheet_is_not_taken_for_a_number(tmp_path):
    rows = [("code", "n", "x"), ("007", "3.194", "#DIV/0!"), ("A", "1,5", 2.5), ("B", "2", "#N/A")]
    assert read(workbook(tmp_path, rows)).columns == {
        "code": ["007", "A", "B"],
        "n": [3194, 1.5, 2],
        "x": [None, 2.5, None],
    }
    with pytest.raises(DataError, match=r'"Sheet", row 2,006: column "x" holds "<1"'):
        read(workbook(tmp_path, [("x", "y"), *[(1, 2)] * 2000, (), ("<1", 2)]))


def test_several_files_are_matched_by_name_and_typed_together(write, tmp_path):
    write("x,day,g\n1.5,01/02/1970,7\n", "in/p2.csv")
    write("G;Day;X\nA;13/01/1970;2,5\nB;13/01/1970;3\n", "in/p10.csv")
    write("", "in/_SUCCESS")
    for data in tmp_path / "in", str(tmp_path / "in" / "p*.csv"):
        assert read(data).columns == {"x": [1.5, 2.5, 3], "day": [31, 12, 12], "g": ["7", "A", "B"]}
    with pytest.raises(DataError, match=r'b\.csv has no column "y"'):
        read([write("x,y\n1,2\n", "a.csv"), write("x,z\n1,2\n", "b.csv")], {"y": "infer"})
    with pytest.raises(DataError, match=r"b\.csv, line 2"):
        read([write("x,y\n1,2\n3,4\n", "a.csv"), write("x,y\n<1,2\n", "b.csv")])


def test_standard_input_leaves_no_file(monkeypatch, tmp_path):
    piped = [b"x\n1.5\n", gzip.compress(b"x\n1.5\n"), parquet(tmp_path).read_bytes()]
    (spool := tmp_path / "spool").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(spool))
    for content in piped:
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
        source = open_table("-")
        assert read(source).columns["x"][0] == read(source).columns["x"][0] == 1.5
    del source
    gc.collect()
    assert not list(spool.iterdir())
