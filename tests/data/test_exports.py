"""Exports with more in them than a table: only the data is read, and the rest is named."""

import numpy as np
import pytest
from data.reading import read
from distributed import Client

import leastwise as lw
from leastwise.errors import DataError

pytestmark = pytest.mark.usefixtures("parser")


def shops(n_rows=10, seed=0):
    """Simulated amounts, and the lines of a table of them."""
    values = np.random.default_rng(seed).uniform(5, 40, (n_rows, 2)).round(2)
    return values, [line(f"Shop {i}", row) for i, row in enumerate(values)]


def line(label, numbers):
    return ",".join([label, *(f"{number:.2f}" for number in numbers)])


def table(*lines):
    return "\n".join(["shop,x,y", *lines]) + "\n"


VALUES, LINES = shops()
SD = VALUES.std(axis=0, ddof=1)
MEAN, SUM = VALUES.mean(axis=0), VALUES.sum(axis=0)


def codes(result):
    return [note.code for note in result.scan.notes]


SUMMARIES = {
    "Total all shops": [line("Total all shops", SUM)],
    "Yhteensä": [line("Yhteensä", SUM)],
    "no label": [line("", SUM)],
    "CV%": [line("Mean", MEAN), line("SD", SD), line("CV%", 100 * SD / MEAN)],
    "LOD": [line("Mean", MEAN), line("SD", SD), line("LOD", 3.3 * SD)],
    "Min": [line("Min", VALUES.min(axis=0)), line("Max", VALUES.max(axis=0)), line("Avg", MEAN)],
    "Media": [line("Media", MEAN), line("Desv.", SD)],
    "Sum": [line("Sum", SUM), "", line("Per shop", MEAN), "", "Source: the till"],
}


@pytest.mark.parametrize("label", SUMMARIES)
def test_a_closing_summary_is_left_out_and_named(write, label):
    result = read(write(table(*LINES, *SUMMARIES[label])))
    assert result.columns["y"] == VALUES[:, 1].tolist()
    assert label not in result.notes
    assert "line 12" in result.notes


def test_a_labelled_summary_of_a_long_table_is_left_out(write):
    values, lines = shops(5_000)
    statistics = [line("Mean", values.mean(axis=0)), line("SD", [10, 10]), line("LOD", [33, 33])]
    for summary in [line("Total of all shops", values.sum(axis=0))], statistics:
        result = read(write(table(*lines, *summary)))
        assert result.columns["y"] == values[:, 1].tolist()
        assert "line 5,002" in result.notes


def test_data_is_not_taken_for_totals(write):
    rng = np.random.default_rng(1)
    draws = (
        lambda n: rng.integers(0, 6, n),
        lambda n: rng.normal(size=n).round(2),
        lambda n: rng.lognormal(3, 2, n).round(1),
        lambda n: 0.39 * 2.0 ** (np.arange(n) // 2 % 8),
        lambda n: 1000 * rng.integers(0, 30, n),
    )
    for draw in draws:
        for n_rows in (4, 7, 12, 40, 300) * 3:
            names = ["".join(rng.choice(list("bcdfgh"), 5)) for _ in range(n_rows)]
            rows = zip(names, draw(n_rows), draw(n_rows), strict=True)
            result = read(write(table(*(line(name, xy) for name, *xy in rows))))
            assert (len(result.columns["y"]), codes(result)) == (n_rows, [])


ROWS = "a1,1.5,10\na2,2.5,20\na3,4,35\na4,8,41\n"
SPACED = ROWS.replace(",", "   ")
EXPORTS = {
    "survey": 'id,x,y\nId,How far is it?,"How long, in all?"\n{"a":1},{"b":2},{"c":3}\n' + ROWS,
    "open-ended": "id,x,y\n,Open-Ended Response,Open-Ended Response\n" + ROWS,
    "responses": "id,x,y\n,Response,\n" + ROWS,
    "two header rows": "id,x,\n,,y\n" + ROWS,
    "unit that is a number": "id,x,y\n,1000,Prozent\n" + ROWS,
    "comments": "# Made by hand, so take care\n#\n# of it, please\n" * 4 + "id x y\n" + SPACED,
    "quoted footnote": "id,x,y\n" + ROWS + '______\n"Homes:\nnot all\nof them."\nAs of: May\n',
    "numbered footnote": "id,x,y\n" + ROWS + "______\n1) Revised.\nCopyright Office\n",
    "named units": "id,x,y\nEinheit,1000,Prozent\n" + ROWS,
    "summary block": "id,x,y\n" + ROWS + ",,\nSUMMARY,,\nEast,2,14\nWorld,3,27\n",
    "spare column": "id,x,y,spare\n" + ROWS.replace("0\n", "0,\n"),
    "rare remark": "id,x,y,remark\n" + ROWS.replace("20\n", "20,wet\n"),
    "logger": "TOA5,Mast,CR3,OS1,Hourly\nid,x,y\nTS,Deg C,Deg C\n,Avg,Avg\n" + ROWS,
    "types": "id,x,y\nstring,float,int\n" + ROWS,
    "dashes": "id   x   y\n----   -----   ----\n" + SPACED + "----   -----   ----\n",
    "rule between rows": "id   x   y\n" + SPACED.replace("a3", "----   ----   ----\na3"),
    "one long rule": "=" * 20 + "\nid   x   y\n" + "=" * 20 + "\n" + SPACED,
    "psql": "id | x | y\n---+---+---\n" + ROWS.replace(",", " | ") + "(4 rows)\n",
    "markdown": "| id | x | y |\n|---|--:|:-:|\n"
    + "".join(f"| {row.replace(',', ' | ')} |\n" for row in ROWS.split()),
    "prose": "These values were smoothed, as usual, by hand\nSee the manual\nid x y\n" + SPACED,
    "long prose": "A line of prose about the kiln\nAnd more of it here\n" * 4 + "id x y\n" + SPACED,
    "legend": "id,x,y\n" + ROWS + "\nFlags\np,provisional\ne,estimated\n\nSpecial\n:,not known\n",
    "padded legend": "id,x,y\n" + ROWS + ",,\nFlags,,\np,provisional,\n",
    "footnotes": "id,x,y\n" + ROWS + "* estimated\nNote: p is provisional, e estimated\n",
    "codebook": "id,x,y\n" + ROWS + "\nCodes\n1,male\n",
    "commented": "id,x,y\n" + ROWS.replace("a3", "# a9,7,7\na3"),
    "commented number": "x,y\n1.5,10\n2.5,20\n#3,7\n4,35\n8,41\n",
    "row numbers": "x\ty\n" + ROWS.replace("a", "").replace(",", "\t"),
    "row names": "x y\n" + SPACED,
    "ctrl-z": ("id,x,y\n" + ROWS.replace("a3", "é\x1a") + "\x1a\n\x1a"),
}


@pytest.mark.parametrize("block_rows", [None, 1])
@pytest.mark.parametrize("export", EXPORTS)
def test_only_the_data_is_read(write, export, block_rows):
    result = read(write(EXPORTS[export]), {"x": "infer", "y": "infer"}, block_rows=block_rows)
    assert result.columns == {"x": [1.5, 2.5, 4, 8], "y": [10, 20, 35, 41]}


def test_a_ticker_export_names_its_dates(write):
    text = "Price,Close\nTicker,ZZQ\nDate,\n1970-01-02,5\n1970-01-03,6\n1970-01-04,8\n"
    assert read(write(text)).columns == {"Date": [1, 2, 3], "Close": [5, 6, 8]}


def test_row_names_are_not_inputs(write):
    assert lw.read(write(EXPORTS["row names"])).columns == ("x", "y")


@pytest.mark.parametrize("first", ["a0,ND,absent", "Ann,pending,pending"])
def test_a_first_row_of_data_with_words_is_not_skipped(write, first):
    with pytest.raises(DataError, match='line 2: column "x" holds'):
        read(write(f"id,x,y\n{first}\n{ROWS}"))


def test_a_commented_row_is_noted_wherever_it_is(write):
    _, lines = shops(5_000)
    result = read(write(table(*lines, "# Shop 9,1,2", *lines[:3])), block_rows=2_000)
    assert len(result.columns["y"]) == 5_003
    assert "line 5,002: skipped a row that is commented out" in result.notes


def test_labels_that_start_with_a_hash_are_data(write):
    assert read(write("id,y\n# 1,5\n# 2,7\n")).columns["y"] == [5, 7]
    assert read(write('id,y\na,5\n"# b",7\n#3,8\n')).columns["y"] == [5, 7, 8]


@pytest.mark.parametrize("n_rows", [10, 5_000])
@pytest.mark.parametrize(
    "opening",
    ["Annual\nshop,x,y", "Annual,,\n\nshop,x,y", "town,cost,price", "shop,2021,2022", "town,cost"],
)
def test_a_second_table_is_refused_at_its_line(write, n_rows, opening):
    _, lines = shops(n_rows)
    rows = "\nOslo,1\nRome,2" if opening == "town,cost" else "\nOslo,1,2\nRome,3,4"
    with pytest.raises(DataError, match=f"line {n_rows + 3:,}: a second table"):
        read(write(table(*lines, "", opening + rows)))


@pytest.mark.parametrize("above", [0, 5_000])
@pytest.mark.parametrize(
    ("rows", "y"),
    [
        ('1,2,a,"\n3,4,b,dry\n5,6,c,"', [2, 4, 6]),
        ('1,2,a,"\n3,4,b, " ', [2, 4]),
        ('1,2,a,"\n3,4,b,"dry, cold"', [2, 4]),
        ('1,2,","\n3,4,"b",dry', [2, 4]),
        ('1,2,a,""""', [2]),
        ("1,2,a,〃", [2]),
    ],
)
def test_ditto_marks_are_refused_only_in_a_used_column(write, above, rows, y):
    plain = "7,8,z,dry\n" * (above + 1)
    path = write("x,y,site,remark\n" + plain + rows + "\n" + plain)
    found = read(path, {"y": "infer"}, block_rows=1_500).columns["y"]
    assert found == [8] * (above + 1) + y + [8] * (above + 1)
    with pytest.raises(DataError, match=f"line {above + 3:,}.*ditto"):
        read(path, {"remark": "infer"})
    assert read(path, {"remark": "infer"}, not_na=['"', "〃"]).columns["remark"][above + 1] in '"〃'


def test_a_remark_of_several_lines_is_one_cell(write):
    result = read(write('x,y,remark\n1,2,"dry, cold,\nwindy"\n3,4,"\nwet"\n5,6,","\n'))
    assert result.columns["remark"] == ["dry, cold,\nwindy", "wet", ","]


def test_what_is_skipped_reaches_neither_model_nor_report(write, tmp_path):
    lines = [line("Total secret", SUM), *LINES, "", "Source: secret notes of Ann"]
    model = lw.fit(write("A secret title\n\nshop,x,y\n,(secret),kg\n" + "\n".join(lines)), "y ~ x")
    model.save(tmp_path / "m.json")
    model.report(tmp_path / "r.html")
    for name in ("m.json", "r.html"):
        saved = (tmp_path / name).read_text()
        assert "above the header on line 3" in saved
        assert "secret" not in saved


def test_the_marks_of_statistical_offices_and_accountants(write):
    result = read(write('x,y\n..," $   1,200.50 "\n2, $-   \n:,$ -\n4," $ (3.00)"\n'))
    assert result.columns == {"x": [None, 2, None, 4], "y": [1200.5, 0, 0, -3]}
    assert '"$-" is read as 0' in result.notes


@pytest.mark.parametrize(
    ("cells", "date_format", "days"),
    [
        ("2021Q1 2021Q4", "%YQ%q", ["2021-01-01", "2021-10-01"]),
        ("1960q2 1961q3", "%Yq%q", ["1960-04-01", "1961-07-01"]),
        ("Q2-2021 Q3-2022", "Q%q-%Y", ["2021-04-01", "2022-07-01"]),
        ("2022M01 2022M12", "%YM%m", ["2022-01-01", "2022-12-01"]),
    ],
)
def test_periods_are_categories_until_a_format_says_otherwise(write, cells, date_format, days):
    path = write("t,y\n" + "".join(f"{cell},1\n" for cell in cells.split()))
    assert read(path).columns["t"] == cells.split()
    assert f'--date-format "{date_format}"' in read(path).notes
    expected = np.array(days, "datetime64[D]").astype(int).tolist()
    assert read(path, date_format=date_format).columns["t"] == expected


@pytest.mark.parametrize("block_rows", [None, 1])
def test_every_row_gets_a_prediction(write, tmp_path, block_rows):
    model = lw.fit({"x": [1, 2, 4], "y": [2, 4, 8]}, "y ~ x")
    path = write("id,x\n,\na,1\n,\n\nb,2\nx^,3\n,\n,\n")
    predicted = model.predict(path, block_rows=block_rows)["prediction"].round(9)
    assert predicted.to_list() == [None, 2, None, 4, 6]
    notes = model.write_predictions(path, tmp_path / "p.csv")
    assert notes[0].message == "Skipped 2 empty rows at the end of the table."


def test_a_finding_comes_back_from_a_worker_and_into_a_search(write):
    values, lines = shops(300)
    path = write(table(line("Total", values.sum(axis=0)), *lines, "# Shop 1,2,3", *lines[:2]))
    local = {"host": "127.0.0.1", "dashboard_address": None}
    with Client(n_workers=1, threads_per_worker=1, **local) as client:
        fitted = lw.fit(path, "y ~ x", dask=client)
    for result in fitted, lw.select(path, "y ~ poly(x, 1..2)"):
        said = " ".join(note["message"] for note in result.to_dict()["notes"])
        assert "subtotals: line 2." in said
        assert "line 303: skipped a row" in said
