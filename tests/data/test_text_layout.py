"""However a table is saved, the same rows come out, or an error that gives the line."""

import bz2
import csv
import gzip
import io
import lzma
import random

import pytest
from data.reading import read

from leastwise.errors import DataError

pytestmark = pytest.mark.usefixtures("parser")

PLAIN = "x,site,y\n1.5,Malmö,10\n2.25,Besançon,20\n3,Zürich,35\n4.5,Malmö,41\n"
TABLE = {
    "x": [1.5, 2.25, 3, 4.5],
    "site": ["Malmö", "Besançon", "Zürich", "Malmö"],
    "y": [10, 20, 35, 41],
}
HEADER, BODY = PLAIN.split("\n", 1)
GERMAN = PLAIN.replace(",", ";").replace(".", ",")

SAVINGS = {
    "tabs": PLAIN.replace(",", "\t"),
    "pipes": PLAIN.replace(",", "|"),
    "pipes and decimal commas": GERMAN.replace(";", "|"),
    "aligned": "  " + PLAIN.replace(",", "   ").replace("\n", " \n  "),
    "decimal commas": GERMAN,
    "cp1252": GERMAN.encode("cp1252"),
    "utf-16": PLAIN.encode("utf-16"),
    "bom": PLAIN.encode("utf-8-sig"),
    "crlf": PLAIN.replace("\n", "\r\n"),
    "cr": PLAIN.replace("\n", "\r"),
    "crcrlf": PLAIN.replace("\n", "\r\r\n"),
    "no last line end": PLAIN.strip(),
    "ctrl-z": PLAIN + "\x1a",
    "sep line": "sep=;\n" + GERMAN,
    "titles": "Trial results\nExported 3 May, 2024\n\n" + PLAIN,
    "titles with commas": "Results, final\nOslo, May\n" + GERMAN,
    "padded titles": "Trial,,\nOperator,Ann,\nRun,5,\n,,\n" + PLAIN,
    "comments": '# a, b, c\n# say "hi\n' + PLAIN.replace("3,Z", "# recalibrated\n3,Z"),
    "header in a comment": "# " + PLAIN.replace(",", " "),
    "units": f"{HEADER}\nmm,,(kg)\n{BODY}",
    "two header rows": "Inputs,,Output\n" + PLAIN,
    "blank rows": PLAIN.replace("\n2.25", '\n\n,,\n  \n"","",""\n2.25') + "\n,,\n",
    "trailing separators": PLAIN.replace("\n", ",,\n"),
    "separator after rows only": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "separator after header only": HEADER + ",\n" + BODY,
    "offset": "," + PLAIN.replace("\n", "\n,"),
    "padded": PLAIN.replace(",", " , "),
    "padded quotes": PLAIN.replace("Malmö", ' "Malmö" '),
    "all quoted": '"' + PLAIN.strip().replace(",", '","').replace("\n", '"\n"') + '"\n',
    "joined files": PLAIN.replace("3,Z", f"{HEADER}\n3,Z"),
    "total": PLAIN + ",Total,106\n",
    "mean and sd": PLAIN + "\nMean,,26.5\nSD,,14.1\n",
    "remarks": PLAIN + "\nSource: the lab\n(4 rows affected)\n",
    "decomposed accents": PLAIN.replace("ö", "o\u0308", 1),
    "gzip": gzip.compress(PLAIN.encode(), mtime=0),
    "bzip2": bz2.compress(PLAIN.encode()),
    "xz": lzma.compress(PLAIN.encode("utf-16")),
}


@pytest.mark.parametrize("block_rows", [None, 1])
@pytest.mark.parametrize("saving", SAVINGS)
def test_a_resaved_table_reads_the_same(write, saving, block_rows):
    assert read(write(SAVINGS[saving]), block_rows=block_rows).columns == TABLE


@pytest.mark.parametrize(
    ("saving", "said"),
    [
        ("joined files", "line 4: the header comes again"),
        ("titles", "2 lines above the header on line 4"),
        ("units", "units on line 2"),
        ("total", "line 6 as a total"),
        ("remarks", "remarks below the table, from line 7"),
    ],
)
def test_skipped_rows_are_noted(write, saving, said):
    assert said in read(write(SAVINGS[saving])).notes


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("x\n1\n\n3\n\n\n", {"x": [1, None, 3]}),
        ('x\n1\n""\n', {"x": [1, None]}),
        ("x\n1,5\n2,25\n", {"x": [1.5, 2.25]}),
        ("knee height\n1\n2\n", {"knee height": [1, 2]}),
        ("city\nNew York\nSan Jose\n", {"city": ["New York", "San Jose"]}),
        ("group\nsite 1\nsite 2\n", {"group": ["site 1", "site 2"]}),
        ("t\n1970-01-01 00:01\n1970-01-01 00:02\n", {"t": [60, 120]}),
        ("x,y\n", {"x": [], "y": []}),
        ("x,y\n,1\n2,\n", {"x": [None, 2], "y": [1, None]}),
        ("Site,Oslo\nRun,5\n\ng,y\na,1\nb,2\n", {"g": ["a", "b"], "y": [1, 2]}),
        ("Site,Oslo\nx,y\n1,2\n3,4\n5,6\n", {"x": [1, 3, 5], "y": [2, 4, 6]}),
        ("g,y\na,1\n\ng,y\nb,2\nc,3\nd,4\n", {"g": list("abcd"), "y": [1, 2, 3, 4]}),
        ("g,2019,2020\na,5,1\nb,7,2\n", {"g": ["a", "b"], "2019": [5, 7], "2020": [1, 2]}),
        (",x,x\n0,1,2\n1,3,4\n", {"column_1": [0, 1], "x": [1, 3], "x_2": [2, 4]}),
        ('"x" "y"\n"1" 5 6\n"2" 7 8\n', {"x": [5, 7], "y": [6, 8]}),
        ("tags,y\na;b,1\nc;d,2\ne;f,3\n", {"tags": ["a;b", "c;d", "e;f"], "y": [1, 2, 3]}),
        ('g,y\n5" a,1\nb,2\n7" c,3\n', {"g": ['5" a', "b", '7" c'], "y": [1, 2, 3]}),
        ("g,y\nBP,5\nShell,7\nTotal,2\n", {"g": ["BP", "Shell", "Total"], "y": [5, 7, 2]}),
        ("g,y\nGood,2\nAverage,2\nAverage,2\n", {"g": ["Good", *["Average"] * 2], "y": [2] * 3}),
        ("g,y\nSC,1\nSD,1\n", {"g": ["SC", "SD"], "y": [1, 1]}),
        ("x^,y\nx^,1\nb,2\n", {"x^": ["x^", "b"], "y": [1, 2]}),
    ],
)
def test_small_and_narrow_tables(write, text, columns):
    assert read(write(text)).columns == columns


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("\n \n", "is empty"),
        ("1,2\n3,4\n", "line 1.*no header(.|\n)*names="),
        ("x,y\n1,2,3\n", "line 2: the row has 3 cells"),
        ("x\ty\n1.5\t2\t0\n2.5\t4\t0\n3.5\t5\t1\n", "line 2: the row has 3 cells"),
        ("x,y,z\n1,2\n3,4\n5,6\n", "line 2: the row has 2 cells"),
        ("x,y\n1,2\n3,4\n5", "line 4: the row has 1 cell,"),
        ("x,y\n1,2\n3,4,\n5,6\n", "line 3: the row has 3 cells"),
        ('x,y\n1,a\n2,"b\n3,c\n', "line 3: a cell opens a quote"),
        ("x,y\n<0.5,<1\n2,3\n4,5\n6,7\n", 'line 2: column "x" holds "<0.5"'),
        ("g,y\na,pending\nb,3\nc,5\n", 'line 2: column "y" holds "pending"'),
        ('[{"x": 1}]', "JSON"),
        (bytes(range(256)) * 9, "not text"),
        (gzip.compress(PLAIN.encode(), mtime=0)[:-9], "damaged"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_what_cannot_be_read_says_why(write, text, message):
    with pytest.raises(DataError, match=message):
        read(write(text))


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_short_and_a_long_row_do_not_cancel_in_unread_columns(write, end):
    rows = ['1,2,"two\nlines"'] + ["1000,2000,3000"] * 6000 + ["1,2", "1,2,3,4", "1,2,3"]
    with pytest.raises(DataError, match="line 6,004: the row has 2 cells"):
        read(write(end.join(["a,b,c", *rows])), {"a": "infer"}, block_rows=2500)


def test_names_and_skip(write):
    assert read(write(BODY), names="x,site,y").columns == TABLE
    assert read(write("9,9,9\n" + PLAIN), skip=1).columns == TABLE
    assert read(write("7,3\n1,2\n"), skip=0).columns == {"7": [1], "3": [2]}
    assert read(write("NA,NA\n1,2\n3,4\n"), names="a,b").columns["a"] == [None, 1, 3]
    with pytest.raises(DataError, match=r"3 columns, but .*names=.* gives 2"):
        read(write(BODY), names="a,b")


def test_a_stray_byte_past_the_sample_matters_only_in_a_used_cell(write):
    text = "g,y\n" + ("plain" * 200 + ",1\n") * 5_000 + "Métis,2\nMètis,3\n"
    path = write(text.encode("latin-1"))
    with pytest.raises(DataError, match=r'line 5,002: column "g" holds "M\?tis".*\n.*encoding='):
        read(path)
    assert read(path, {"y": "infer"}).columns["y"][-2:] == [2, 3]
    assert read(path, encoding="latin-1").columns["g"][-2:] == ["Métis", "Mètis"]


@pytest.mark.parametrize("shift", range(3))
def test_a_sample_that_ends_inside_a_character_is_still_utf8(write, shift):
    label = "体重" * 500
    path = write(" " * shift + "g,y\n" + f"{label},1\n" * 1_500)
    assert set(read(path).columns["g"]) == {label}


def test_a_late_byte_decides_the_encoding(write):
    text = "g,y\n" + "plain,1\n" * 150_000 + "Métis,2\n"
    result = read(write(text.encode("latin-1")), {"g": "category"})
    assert set(result.columns["g"]) == {"plain", "Métis"}


@pytest.mark.parametrize("seed", range(12))
def test_cells_come_back_as_the_csv_module_wrote_them(write, seed):
    rng = random.Random(seed)
    bits = ["a", "b", ",", '"', "\n", "\r\n", " ", ";", "é", '""', "#"]
    texts = ["<" + "".join(rng.choices(bits, k=rng.randrange(9))) + ">" for _ in range(300)]
    numbers = [rng.gauss(0, 1) * 10 ** rng.randint(-300, 300) for _ in texts]
    out = io.StringIO()
    quoting = rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL])
    writer = csv.writer(out, delimiter=rng.choice(",;\t"), quoting=quoting)
    writer.writerows([("text", "x"), *zip(texts, numbers, strict=True)])
    result = read(write(out.getvalue()), block_rows=rng.choice([3, 17, 1000]), keep=("text",))
    assert result.columns == {"text": texts, "x": numbers}
    assert [cell for block in result.blocks for cell in block.kept["text"]] == texts


def test_kept_columns_are_as_written(write):
    result = read(write("id,x\n007,1.50\nNA,2\n,3\n"), {"x": "infer"}, keep=("x", "id"))
    assert result.blocks[0].kept.rows() == [("1.50", "007"), ("2", "NA"), ("3", None)]
