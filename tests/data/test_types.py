"""A column's type and values follow from all of its cells, wherever they come."""

from datetime import UTC, date, datetime

import pytest
from data.reading import read

from leastwise.data.block import ColumnType
from leastwise.data.options import ReadOptions
from leastwise.errors import DataError, OptionError

pytestmark = pytest.mark.usefixtures("parser")

MANY = 4_000  # rows, more than are looked at for a guess


@pytest.fixture
def column(write):
    def column(cells, want="infer", sep="\t", **options):
        text = f"x{sep}padding\n" + "".join(f"{cell}{sep}abcdefghij\n" for cell in cells)
        return read(write(text), {"x": want}, **options)

    return column


def days(*fields):
    return (date(*fields) - date(1970, 1, 1)).days


def seconds(*fields):
    return datetime(*fields, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (
            ["3504.", ".5", "+1", "1E3", "1.5D2", " 7 ", "−2", "１２"],
            [3504, 0.5, 1, 1e3, 150, 7, -2, 12],
        ),
        (["0.1000000000000000055511151231257827", "9007199254740993"], [0.1, 2**53]),
        (["1,234", "1,234.5", "12,34,567"], [1234, 1234.5, 1234567]),
        (["1,234", "0,125"], [1.234, 0.125]),
        (["1.234", "2,5", "1.234.567"], [1234, 2.5, 1234567]),
        (["1.234", "2.345"], [1.234, 2.345]),
        (["1 234,5", "1\u202f000", "1'000"], [1234.5, 1000, 1000]),
        (["12%", "7.5 %"], [12, 7.5]),
        (["$1,200.50", "-$3", "($4)", "5", "6-"], [1200.5, -3, -4, 5, -6]),
        (["3 kg", "4.5kg"], [3, 4.5]),
        (["1", "", "NA", "?", "n/a", "None", "#DIV/0!", "NaN"], [1] + [None] * 7),
        (["1", "-inf"], [1, float("-inf")]),
        (["", "NA"], [None, None]),
    ],
)
def test_numbers(column, cells, values):
    result = column(cells)
    assert (result.kinds["x"], result.columns["x"]) == ("number", values)


@pytest.mark.parametrize(
    ("cells", "kind", "values"),
    [
        (["2024-02-29", "2024/3/1"], "date", [days(2024, 2, 29), days(2024, 3, 1)]),
        (["01/02/2024", "13/02/2024"], "date", [days(2024, 2, 1), days(2024, 2, 13)]),
        (["1/2/24", "2/13/24"], "date", [days(2024, 1, 2), days(2024, 2, 13)]),
        (["31.12.1959", "5-Oct-10"], "date", [days(1959, 12, 31), days(2010, 10, 5)]),
        (["Monday, March 4th, 2024", "2024-03"], "date", [days(2024, 3, 4), days(2024, 3, 1)]),
        (["2024-03-04 00:00:00"], "date", [days(2024, 3, 4)]),
        (["2024-05-06T10:00:04.25Z"], "datetime", [seconds(2024, 5, 6, 10, 0, 4, 250_000)]),
        (["2024-05-06 10:00+05:30"], "datetime", [seconds(2024, 5, 6, 4, 30)]),
        (["2024-05-06T23:00:00-0200"], "datetime", [seconds(2024, 5, 7, 1)]),
        (["5/16/2024 12:05 AM"], "datetime", [seconds(2024, 5, 16, 0, 5)]),
        (["18.00.00", "10.11.12"], "time", [18 * 3600, 10 * 3600 + 11 * 60 + 12]),
        (["1:30 pm", "100:00:01"], "time", [13.5 * 3600, 360_001]),
        (["TRUE", "false", "True", "NA"], "boolean", ["true", "false", "true", None]),
        (["None", " Low ", "NA", "?"], "text", ["None", "Low", None, "?"]),
        (["A", "B", "C", "007"], "text", ["A", "B", "C", "007"]),
        (["3A", "4A", "10²"], "text", ["3A", "4A", "10²"]),
    ],
)
def test_other_kinds(column, cells, kind, values):
    result = column(cells)
    assert (result.kinds["x"], result.columns["x"]) == (kind, values)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1", "2", "<0.5"], r'line 4: column "x" holds "<0.5"(.|\n)*na=\["<0.5"\].*factor\(x\)'),
        (["<1", "<1", "<1", "2"], 'line 2: column "x" holds "<1"'),
        (["1,234", "950"], "decimal="),
        (["1.5", "2,5"], "line 3.*another decimal mark"),
        (["12%", "0.5"], "one unit"),
        (["3 kg", "500 g"], "one unit"),
        (["01/02/2024", "03/04/2024"], 'date_format="%d/%m/%Y". or'),
        (["13/02/2024", "02/13/2024"], "another order"),
        (["2023-02-28", "2023-03-01", "2023-02-29"], "line 4.*2023-02-29"),
    ],
)
def test_doubt_is_an_error_but_never_for_a_category(column, cells, message):
    with pytest.raises(DataError, match=message):
        column(cells)
    assert column(cells, "category").columns["x"] == cells


@pytest.mark.parametrize("survey", [False, True])
@pytest.mark.parametrize("sep", ["\t", ";"])
@pytest.mark.parametrize(
    ("usual", "rare", "want", "values"),
    [
        ("1", "2.7", "infer", (1, 2.7)),
        ("1", "2,7", "infer", (1, 2.7)),
        ("1,0", "2", "infer", (1, 2)),
        ("1.0", "NaN", "infer", (1, None)),
        ("1,234", "2,5", "infer", (1.234, 2.5)),
        ("1,234", "2.5", "infer", (1234, 2.5)),
        ("1", "$2", "infer", (1, 2)),
        ("", "word", "infer", (None, "word")),
        ("None", "Low", "infer", ("None", "Low")),
        ("true", "maybe", "infer", ("true", "maybe")),
        ("A", "7", "infer", ("A", "7")),
        ("01/02/1970", "13/01/1970", "infer", (31, 12)),
        ("1970-01-02", "1970-01-01 00:01", "infer", (86_400, 60)),
        ("007", "A1", "category", ("007", "A1")),
        ("1", "9007199254740993", "category", ("1", "9007199254740993")),
    ],
)
def test_it_does_not_matter_where_a_value_comes(column, usual, rare, want, values, sep, survey):
    many, one = [values[0]] * MANY, [values[1]]
    options = {"want": want, "sep": sep, "survey": survey, "block_rows": 1500}
    assert column([usual] * MANY + [rare], **options).columns["x"] == many + one
    assert column([rare] + [usual] * MANY, **options).columns["x"] == one + many


@pytest.mark.parametrize(
    ("usual", "rare"), [("1", "<0.5"), ("1", "1,234"), ("1.0", "2,5"), ("5%", "0.5"), ("1", "true")]
)
def test_a_late_contradiction_has_its_line(column, usual, rare):
    with pytest.raises(DataError, match=f'line 4,002: column "x" holds "{rare}"'):
        column([usual] * MANY + [rare, usual], block_rows=1500)


def test_other_columns_say_what_a_mark_means(write):
    assert read(write('a,b\n"1,234",2.5\n')).columns["a"] == [1234]
    assert read(write("a;b\n1.234;2,5\n")).columns["a"] == [1234]
    assert read(write("a;b\n1,234;2,5\n")).columns["a"] == [1.234]
    with pytest.raises(DataError, match="decimal="):
        read(write("a;b\n1.234;2\n"))


def test_flags_settle_doubt(column):
    assert column(["1,234"], decimal=",").columns["x"] == [1.234]
    assert column(["01/02/1970"], date_format="%m/%d/%Y").columns["x"] == [1]
    assert column(["01/02/1970"], date_format="DD/MM/YYYY").columns["x"] == [31]
    assert column(["19700201"] * MANY, date_format="%Y%m%d").columns["x"] == [31] * MANY
    assert column(["02:30"], date_format="%M:%S").columns["x"] == [150]
    assert column(["18.00.00"], date_format="%d/%m/%Y").columns["x"] == [64_800]
    assert column(["NA", "EU"], not_na=["NA"]).columns["x"] == ["NA", "EU"]
    with pytest.raises(DataError, match=r"line 3.*decimal="):
        column(["1,5", "2.5"], decimal=",")


@pytest.mark.parametrize("marker", ["-200", -200, "-200.0"])
def test_a_number_is_missing_by_value(column, marker):
    assert column(["-200", "-200,0", "2,5"], na=[marker]).columns["x"] == [None, None, 2.5]
    assert column(["-200", "a"], na=[marker]).columns["x"] == [None, "a"]


@pytest.mark.parametrize(
    ("cells", "said"),
    [(["12%"], '"12%" is read as 12'), (["$5"], '"$" is dropped'), (["5-Oct-95"], "1969 to 2068")],
)
def test_what_was_assumed_is_noted(column, cells, said):
    assert said in column(cells).notes


def test_a_trained_type_is_kept(column):
    assert column(["007", "1.50"], ColumnType("text")).columns["x"] == ["007", "1.50"]
    assert column(["Y", "0"], ColumnType("boolean")).columns["x"] == ["true", "false"]
    assert column(["1970-01-02 12:00"], ColumnType("date")).columns["x"] == [1.5]
    with pytest.raises(DataError, match=r'line 2.*"low".*fitted to numbers'):
        column(["low"], ColumnType("number"))
    with pytest.raises(DataError, match="fitted to numbers in kg"):
        column(["3 lb"], column(["3 kg"]).scan.types["x"])


def test_a_trained_spelling_only_breaks_ties(column):
    day_first = column(["13/01/1970"]).scan.types["x"]
    assert column(["01/02/1970"], day_first).columns["x"] == [31]
    assert column(["01/02/1970"] * MANY + ["01/13/1970"], day_first).columns["x"][0] == 1
    comma = column(["2,5"]).scan.types["x"]
    assert column(["1,234"], comma).columns["x"] == [1.234]
    assert column(["1,234", "2.5"], comma).columns["x"] == [1234, 2.5]


@pytest.mark.parametrize(
    "options",
    [
        {"sep": "ab"},
        {"decimal": ";"},
        {"skip": -1},
        {"encoding": "nonesuch"},
        {"encoding": "hex"},
        {"names": "a,a"},
        {"names": "a,,b"},
        {"date_format": "soon"},
        {"na": [None]},
        {"na": "x", "not_na": "x"},
    ],
)
def test_a_wrong_option_names_its_flag(options):
    with pytest.raises(OptionError) as caught:
        ReadOptions(**options)
    assert "--" + next(iter(options)).replace("_", "-") in caught.value.message
