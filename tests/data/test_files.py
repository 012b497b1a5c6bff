"""Compressed files, folders, and formats that are refused by name."""

import bz2
import gzip
import io
import lzma
import pickle
import sqlite3
import subprocess
import sys
import tarfile
import zipfile

import numpy as np
import pandas as pd
import pytest
from data.reading import read

import leastwise as lw
from leastwise import limits
from leastwise.data.compression import compressor
from leastwise.errors import DataError

FIRST, SECOND = b"x,y\n1,2\n3,4\n", b"5,6\n7,8\n"
PACKERS = {
    "gzip": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zstd": compressor("zstd").compress,
}


def zipped(members):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return content.getvalue()


@pytest.mark.parametrize("pack", PACKERS.values(), ids=PACKERS)
def test_every_stream_is_read(write, pack):
    many = b"9,9\n" * 300_000  # more than is unpacked at once
    columns = read(write(pack(FIRST) + pack(SECOND + many) + b"\0" * 4)).columns
    assert columns["y"] == [2, 4, 6, 8] + [9] * 300_000


@pytest.mark.parametrize("pack", PACKERS.values(), ids=PACKERS)
def test_a_damaged_second_stream_is_not_the_end(write, pack):
    second = pack(SECOND)
    for damaged in (bytes([second[0], second[1] ^ 1]) + second[2:], second[:-3], second[:3]):
        with pytest.raises(DataError, match="damaged or cut short"):
            read(write(pack(FIRST) + damaged))


@pytest.mark.parametrize("pack", [bz2.compress, lzma.compress])
def test_no_flipped_bit_loses_rows(write, pack):
    second = pack(SECOND)
    for position in range(len(second)):
        damaged = bytearray(second)
        damaged[position] ^= 16
        try:
            columns = read(write(pack(FIRST) + damaged)).columns
        except DataError:
            continue
        assert columns["y"] == [2, 4, 6, 8]


def test_a_zip_of_one_table(write):
    members = {"d/t.csv": FIRST, "README.txt": "About it", "__MACOSX/d/._t.csv": "\0"}
    assert read(write(zipped(members))).columns == {"x": [1, 3], "y": [2, 4]}
    with pytest.raises(DataError, match=r"zip archive of 2 tables: it holds a\.csv and b\.csv"):
        read(write(zipped({"a.csv": FIRST, "b.csv": FIRST})))


def test_other_formats_are_named(write, tmp_path):
    sqlite3.connect(tmp_path / "db").execute("create table t (x)").connection.close()
    with tarfile.open(tmp_path / "tar", "w:gz") as archive:
        archive.add(write(FIRST))
    pd.DataFrame({"x": [1]}).to_feather(tmp_path / "feather")
    np.save(tmp_path / "a.npy", np.eye(2))
    arff = write("% Iris\n\n@RELATION iris\n@ATTRIBUTE x NUMERIC\n@DATA\n1\n2\n", "arff")
    for path, name in {
        tmp_path / "db": "SQLite",
        tmp_path / "tar": "tar",
        tmp_path / "feather": "Feather",
        tmp_path / "a.npy": "NumPy",
        write(pickle.dumps({"x": [1]}), "p"): "pickle",
        arff: "ARFF",
    }.items():
        with pytest.raises(DataError, match=f"{name} format, which is not read"):
            read(path)
    assert read(arff, skip=5, names="x").columns == {"x": [1, 2]}


@pytest.fixture
def partitioned(tmp_path):
    frame = pd.DataFrame({"y": [1.5, 2, 3], "year": [2023, 2024, 2024], "site": ["a/b", "c", None]})
    folder = tmp_path / "run=7"
    frame.to_parquet(folder, partition_cols=["year", "site"], index=False)
    for litter in ("_SUCCESS", "year=2023/_SUCCESS", "_temporary/0/p.parquet", ".p.crc"):
        (folder / litter).parent.mkdir(exist_ok=True, parents=True)
        (folder / litter).touch()
    return folder


@pytest.mark.parametrize("ending", ["", "/*", "/**", "/year=*/*/*.parquet"])
def test_partition_folders_are_columns(partitioned, ending):
    result = read(f"{partitioned}{ending}", keep=("site", "y"))
    assert result.columns == {
        "y": [1.5, 3, 2],
        "year": [2023, 2024, 2024],
        "site": ["a/b", None, "c"],
    }
    assert result.blocks[0].kept.rows() == [("a/b", 1.5)]


def test_partitions_of_text_and_partition_columns_alone(write, tmp_path):
    write("y\n1\n2\n", "g=a/p.csv")
    write("y\n3\n", "g=b/p.csv")
    assert read(tmp_path, {"g": "infer"}).columns == {"g": ["a", "a", "b"]}
    assert read(tmp_path / "g=a").columns == {"y": [1, 2]}


@pytest.mark.parametrize("ending", ["", "/*.parquet"])
def test_a_delta_table_is_refused(write, tmp_path, ending):
    write("{}", "_delta_log/00000000000000000000.json")
    pd.DataFrame({"x": [1]}).to_parquet(tmp_path / "part-0.parquet")
    with pytest.raises(DataError, match="Delta format, whose files may hold deleted rows"):
        read(f"{tmp_path}{ending}")


@pytest.mark.parametrize("above", [1, 20_000])
def test_a_line_just_over_the_limit(write, above):
    line = b"2," + b"a" * (limits.LINE_BYTES.most + 1)
    with pytest.raises(lw.LeastwiseError, match=r"limit of [\d,]+ bytes in a line"):
        read(write(b"x,g\n" + b"1,a\n" * above + line + b"\n3,b\n"))


FORKING = """
import multiprocessing, sys
import leastwise as lw, polars as pl
text, parquet = sys.argv[1:]

def attempt(data):
    try:
        model = lw.fit(data, "y ~ x + g")
        predicted = model.predict({"x": [1, None], "g": ["a", "b"]}, keep="g")["prediction"]
        return round(predicted[0], 6)
    except lw.LeastwiseError as error:
        return "spawn" if "spawn" in str(error) else str(error)

def of_frame(_):
    return attempt(frame)

attempt(text)
frame = pl.read_csv(text)
frame.write_parquet(parquet)
with multiprocessing.get_context("fork").Pool(1) as pool:
    for work, data in (attempt, text), (of_frame, None), (attempt, parquet):
        print(pool.apply_async(work, [data]).get(40))
"""


def test_a_forked_child_works_or_names_spawn(write, tmp_path):
    text = write("x,g,y\n" + "1,a,3\n2,a,5\n1,b,4\n3,b,8\n" * 2_000)
    arguments = [sys.executable, "-W", "ignore", "-c", FORKING, text, tmp_path / "t.parquet"]
    done = subprocess.run(arguments, capture_output=True, text=True)
    assert done.stdout.split() == ["3.0", "3.0", "spawn"], done.stderr
