import msgspec
import polars as pl
import pytest

from leastwise.data.inspect import inspect_table
from leastwise.data.open import open_table
from leastwise.data.options import ReadOptions
from leastwise.render.inspection import inspection_text
from leastwise.runners.threads import Threads

ROWS = [
    "1,5;a;2024-01-31;1;01/02/2024",
    "?;None;2024-03-01;<0,5;03/04/2024",
    "-99,0;a;;2;",
    "NaN;NA;2023-12-31;3;",
    "7;\x1b[31m日本語;NA;4;",
]


def inspect(data, **options):
    with Threads(2) as runner:
        return inspect_table(open_table(data, ReadOptions(**options)), runner)


@pytest.mark.usefixtures("parser")
@pytest.mark.parametrize("copies", [1, 600])
def test_columns_are_described_and_problems_reported(write, copies, monkeypatch):
    monkeypatch.setattr("leastwise.data.readers.delimited.PART_BYTES", 20_000)
    found = inspect(write("\n".join(["x;g;day;dose;when", *ROWS * copies])), na=[-99])
    x, g, day, dose, when = found.columns
    assert (found.rows, found.files[0].read_as["separator"]) == (5 * copies, "semicolon")
    assert (x.type, x.minimum, x.maximum) == ("number", 1.5, 7)
    assert {m.removesuffix(",0"): n for m, n in x.missing.items()} == dict.fromkeys(
        ["?", "-99", "NaN"], copies
    )
    assert g.levels == {"a": 2 * copies, "None": copies, "\x1b[31m日本語": copies}
    assert g.missing == {"NA": copies}
    assert (day.minimum, day.maximum) == ("2023-12-31", "2024-03-01")
    assert "line 3" in dose.problem
    assert "--date-format" in when.problem
    assert msgspec.json.decode(msgspec.json.encode(found), type=type(found)) == found


def test_lists_ids_and_infinities():
    n = 1500
    table = {"lists": [[1]] * n, "id": [f"r{i}" for i in range(n)], "x": [float("inf")] * n}
    found = inspect(pl.DataFrame(table))
    assert "List" in found.columns[0].problem
    assert "row 1" in found.columns[2].problem
    assert "over 1,000 levels" in inspection_text(found, 80)


@pytest.mark.parametrize("width", [50, 80, 200])
def test_the_text_fits_and_holds_no_control_character(write, width):
    header = "x;g\x07;day;dose;" + "a very long name " * 9
    text = inspection_text(inspect(write("\n".join([header, *ROWS]))), width)
    assert all(line.isprintable() and len(line) <= width for line in text.split("\n"))
    assert "g\\x07" in text
    assert "-99 to 7" in text
