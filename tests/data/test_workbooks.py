"""Workbooks as people keep them: with times, hidden sheets, merged cells and stray ones."""

import io
import zipfile
from datetime import date, time, timedelta

import openpyxl
import pytest
from data.reading import read
from openpyxl.styles import Font
from openpyxl.utils.datetime import CALENDAR_MAC_1904, CALENDAR_WINDOWS_1900

import leastwise as lw
from leastwise.errors import DataError

ROWS = [("g", "x", "y"), ("a", 1.27, 10), (None, 2.5, 21), ("b", 4, 33), (None, 8, 47)]


def book_of(rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book


@pytest.fixture
def save(tmp_path):
    def save(book):
        book.save(tmp_path / "t.xlsx")
        return tmp_path / "t.xlsx"

    return save


def ods(*rows):
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    )
    body = "".join(
        row if row.startswith("<table:table-row") else f"<table:table-row>{row}</table:table-row>"
        for row in rows
    )
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {spaces}><office:body><office:spreadsheet>"
            f'<table:table table:name="S">{body}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    return content.getvalue()


def cell(kind, value, more=""):
    key = "value" if kind == "float" else f"{kind}-value"
    return f'<table:table-cell office:value-type="{kind}" office:{key}="{value}" {more}/>'


@pytest.mark.parametrize("epoch", [CALENDAR_WINDOWS_1900, CALENDAR_MAC_1904])
def test_times_and_durations(save, epoch):
    book = book_of(
        [
            ("clock", "span", "day", "late"),
            (time(0, 2), timedelta(days=40, hours=1), date(1970, 1, 3), 0.5),
            (time(23, 0), timedelta(hours=-3), date(1970, 1, 4), 1.25),
        ]
    )
    book.epoch = epoch
    book.active["D2"].number_format = book.active["D3"].number_format = "h:mm"
    assert read(save(book)).columns == {
        "clock": [120, 23 * 3600],
        "span": [961 * 3600, -3 * 3600],
        "day": [2, 3],
        "late": [12 * 3600, 30 * 3600],
    }


def test_times_and_merged_cells_in_an_open_document(write):
    content = ods(
        cell("string", "g") + cell("string", "t"),
        cell("string", "a", 'table:number-rows-spanned="2"') + cell("time", "PT00H02M00S"),
        "<table:covered-table-cell/>" + cell("time", "PT961H00M01.5S"),
    )
    assert read(write(content)).columns == {"g": ["a", "a"], "t": [120, 961 * 3600 + 1.5]}


def test_a_hidden_sheet_is_read_only_by_name(save):
    book = book_of([("lookup",), (1,)])
    book.create_sheet("Data").append(["z"])
    book["Data"].append([9])
    book.active, book["Sheet"].sheet_state = 1, "hidden"
    assert read(save(book)).columns == {"z": [9]}
    assert read(save(book), sheet=1).columns == {"lookup": [1]}


@pytest.mark.parametrize("offset", [0, 2])
def test_a_label_merged_down_a_column_is_in_each_row(save, offset):
    book = book_of([()] * offset + [(None,) * offset + row for row in ROWS])
    for top in 2, 4:
        book.active.merge_cells(None, top + offset, 1 + offset, top + offset + 1, 1 + offset)
    result = read(save(book))
    assert result.columns["g"] == ["a", "a", "b", "b"]
    assert "merged cell" in result.notes


def test_a_stray_cell_is_refused_at_once_but_only_if_it_has_a_value(save, write):
    book = book_of(ROWS)
    book.active.cell(99_000, 1_000).font = Font(bold=True)
    book.create_sheet("Notes").cell(99_000, 1_000, "stray")
    assert read(save(book)).columns["y"] == [10, 21, 33, 47]
    far = ods(
        cell("string", "x"),
        '<table:table-row table:number-rows-repeated="98998"><table:table-cell/></table:table-row>',
        '<table:table-cell table:number-columns-repeated="999"/>' + cell("float", 1),
    )
    for path, sheet in (save(book), "Notes"), (write(far), None):
        with pytest.raises(DataError, match=r"as far as row 99,000 and column 1,000.*\nDelete"):
            read(path, sheet=sheet)


def test_totals_legends_and_second_tables(save):
    legend = [(), ("Flags",), ("p", "provisional")]
    result = read(save(book_of([*ROWS, ("All of them", 15.77, 111), *legend])))
    assert result.columns["y"] == [10, 21, 33, 47]
    assert "row 6 as a total" in result.notes
    first = read(save(book_of([ROWS[0], ("Total", 15.77, 111), *ROWS[1:]])))
    assert "subtotals: row 2" in first.notes
    with pytest.raises(DataError, match="row 7: a second table"):
        read(save(book_of([*ROWS, (), ("Last year",), *ROWS])))


def test_an_empty_row_gets_a_prediction(save):
    model = lw.fit({"x": [1, 2, 4], "y": [2, 4, 8]}, "y ~ x")
    predicted = model.predict(save(book_of([*ROWS[:2], (), *ROWS[2:]])))["prediction"]
    assert predicted.round(9).to_list() == [2.54, None, 5, 8, 16]
