"""Past a limit, reading stops with its name before the memory is spent."""

import gzip
import io
import tracemalloc
import zipfile
from dataclasses import replace

import openpyxl
import pytest
from data.reading import read

import leastwise as lw
from leastwise import limits


def refused(path, limit, most_bytes):
    tracemalloc.start()
    try:
        with pytest.raises(lw.LeastwiseError, match=f"limit of {limit.most:,} {limit.what}"):
            read(path)
        assert tracemalloc.get_traced_memory()[1] < most_bytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("pack", [bytes, lambda data: gzip.compress(data, 1)], ids=["plain", "gz"])
def test_an_endless_line(write, pack):
    refused(write(pack(b"x,y\n" + b"1," * 2**25)), limits.LINE_BYTES, 2**25)


def test_a_quote_that_never_closes(write):
    path = write(b"x,y\n" + b"1,a\n" * 20_000 + b'2,"b\n' + (b"3," + b"c" * 999 + b"\n") * 40_000)
    with pytest.raises(lw.LeastwiseError, match=r"line 20,002.*(limit of|opens a quote)"):
        read(path)


def test_a_workbook_that_unpacks_to_too_much(tmp_path):
    with zipfile.ZipFile(tmp_path / "t.xlsx", "w") as archive:
        archive.writestr("xl/worksheets/sheet1.xml", "")
        archive.infolist()[0].file_size = limits.WORKBOOK_BYTES.most + 1
    refused(tmp_path / "t.xlsx", limits.WORKBOOK_BYTES, 2**25)


@pytest.mark.parametrize("declared", [b"A1:XFD100000", b"A1"])
def test_a_stray_cell_in_the_far_corner(tmp_path, declared):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD100000"] = 1
    book.save(saved := io.BytesIO())
    with zipfile.ZipFile(saved) as old, zipfile.ZipFile(tmp_path / "t.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"A1:XFD100000", declared))
    refused(tmp_path / "t.xlsx", limits.SHEET_CELLS, 2**25)


def test_too_many_levels(write, monkeypatch):
    monkeypatch.setattr(limits, "LEVELS", replace(limits.LEVELS, most=50))
    path = write("g,y\n" + "".join(f"id{i},{i}\n" for i in range(60)))
    with pytest.raises(lw.LeastwiseError, match="limit of 50 levels"):
        lw.fit(path, "y ~ g", block_rows=20)
