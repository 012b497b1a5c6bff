"""Each format is run by its own kind of program, and must agree with `predict`."""

import ast
import datetime as dt
import re
import sqlite3
import sys
from contextlib import closing
from functools import partial

import duckdb
import formulas
import msgspec
import numpy as np
import polars as pl
import pytest
from families.cases import NEW as NEW_FAMILIES
from families.cases import options, simulate
from formulas.functions import wrap_ufunc
from model import zoo

import leastwise as lw

STEPS = ("log_odds", "fitted(")
ODD = ["it's", 'say "hi"', "a\\b", "two\nlines", "*/ -- {0} $%_^~", "=1+1", "Ünï", "x" * 300]


def make_table(n, seed, reach=1.0):
    rng = np.random.default_rng(seed)
    x, z = rng.uniform(1, 9 * reach, n), rng.normal(0, reach, n)
    g = rng.choice(["a", "A", "b"], n)
    y = np.sin(x) + z + (g == "b") + rng.normal(0, 0.3, n)
    seconds = rng.integers(0, int(3e7 * reach), n).tolist()
    moments = [dt.datetime(2021, 1, 1) + dt.timedelta(seconds=s) for s in seconds]
    return pl.DataFrame(
        {
            "x": x if reach == 1 else x - 0.9,
            "z": z,
            "g": g,
            "k": rng.integers(1, 4, n),
            "big": rng.integers(10**9, 2 * 10**9, n).astype(np.int32),
            "year": rng.integers(1990, 2021, n),
            "flag": rng.random(n) < 0.5,
            "day": [moment.date() for moment in moments],
            "stamp": moments,
            "clock": [moment.time() for moment in moments],
            "shift": [moments[0].replace(2021, 3, 1, h, 7, 9) for h in rng.integers(7, 10, n)],
            "tiny": x * 1e-30,
            "y": y,
            "w": np.exp(y / 3),
            "two": np.where(y + rng.normal(0, 1, n) > 0, "up", "down"),
            "three": np.array(["lo", "mid", "hi"])[np.digitize(y + rng.normal(0, 1, n), [0, 1])],
        }
    )


TRAINING, NEW = make_table(300, 0), make_table(12, 1, reach=1.4)
TABLE = lw.read(TRAINING, spellings="keep")  # a and A are two levels


def run_python(model, table):
    namespace = {}
    exec(model.equation("python"), namespace)
    results = [namespace["predict"](row) for row in table.iter_rows(named=True)]
    return [list(r.values()) if isinstance(r, dict) else [r] for r in results]


def run_duckdb(model, table):
    with duckdb.connect(config={"threads": 1}) as database:
        database.register("rows", table.to_arrow())
        return database.execute(f"SELECT {model.equation('sql')} FROM rows").fetchall()


def run_sqlite(model, table, column_type=""):
    """Dates and times go in as ISO text."""
    names = ['"{}" {}'.format(name.replace('"', '""'), column_type) for name in table.columns]
    rows = [
        [str(v) if isinstance(v, dt.date | dt.time) else v for v in row] for row in table.rows()
    ]
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute(f"CREATE TABLE rows ({', '.join(names)})")
        database.executemany(f"INSERT INTO rows VALUES ({', '.join('?' * len(names))})", rows)
        return database.execute(f"SELECT {model.equation('sqlite')} FROM rows").fetchall()


def run_postgres(postgres, model, table):
    return postgres.select(model.equation("sql"), table)


def as_cell(value):
    if isinstance(value, dt.time):
        value = dt.datetime.combine(dt.date(1899, 12, 30), value)
    if isinstance(value, dt.date):
        moment = dt.datetime.fromisoformat(value.isoformat())
        return (moment - dt.datetime(1899, 12, 30)) / dt.timedelta(days=1)
    return formulas.functions.sh.EMPTY if value is None else value


def run_excel(model, table):
    text = model.equation("excel")
    holds = re.findall(r"^([A-Z]+2) holds (.*?): ", text, re.MULTILINE)
    cells = [
        (cell, label, formulas.Parser().ast(formula)[1].compile())
        for cell, label, formula in re.findall(r"^([A-Z]+2) gives (.*):\n(=.*)", text, re.MULTILINE)
    ]
    results = []
    for row in table.iter_rows(named=True):
        sheet = {cell: as_cell(row[name]) for cell, name in holds}
        for cell, _, function in cells:
            sheet[cell] = np.ravel(function(*(sheet[name] for name in function.inputs)))[0]
        values = [sheet[cell] for cell, label, _ in cells if not label.startswith(STEPS)]
        results.append([None if str(value) == "#N/A" else value for value in values])
    return results


pytestmark = pytest.mark.filterwarnings("ignore::SyntaxWarning")  # from compiling `formulas`
RUNNERS = pytest.mark.parametrize(
    "run", ["python", "duckdb", "postgres", "sqlite", "excel"], indirect=True
)
DATABASES = pytest.mark.parametrize("run", ["duckdb", "postgres", "sqlite"], indirect=True)


@pytest.fixture
def run(request):
    if request.param == "postgres":
        return partial(run_postgres, request.getfixturevalue("postgres"))
    return {"python": run_python, "duckdb": run_duckdb, "sqlite": run_sqlite, "excel": run_excel}[
        request.param
    ]


def assert_agrees(run, model, table):
    expected = model.predict(table).select(pl.col(pl.Float64)).to_numpy()
    if model.family == "binomial" and model.classes:
        expected = expected[:, 1:]
    found = np.array(run(model, table), float)
    np.testing.assert_allclose(found, expected, rtol=1e-8, atol=1e-9)


@RUNNERS
@pytest.mark.parametrize(
    "formula",
    [
        "y ~ 1",
        "y ~ 0 + g + x",
        "y ~ x * g * flag + factor(k, ref=2):z + I(2 * x)",
        "log(w) ~ log(x) + log10(x + 1) + log2(x + 2) + log1p(x^2) + sqrt(x) + abs(z) + exp(-z)",
        "y ~ sin(x) + cos(z) + I(-x^2) + I((-z)^3) + I(2^-z^2) + I(x^0.3) + I(x - (z - -k)^2)",
        "y ~ I(k / year) + I(1 / k / 2) + I(big * big) + I(flag * z) + factor(I(k / -2))",
        "y ~ poly(year, 5) + poly(x, z, 2)",
        "y ~ poly(tiny, 6)",
        "y ~ poly(day, 2) + clock + fourier(stamp, 2, period='1h') + factor(shift)",
        "y ~ spline(x, 6) * g",
        "y ~ spline(x, 2) * spline(z, 2)",
        "y ~ rbf(x, 5) + rbf(x, z, 4):k",
        "y ~ fourier(x, 2, period=6) + cosine(z, year, 2) + spline(stamp, 3)",
        "y ~ wavelet(x, 3) + wavelet(z, 2, kind='ricker') + wavelet(year, 2, range=[1990, 2018])",
        "y + w ~ x + g",
        "two ~ z + spline(x, 3) + g",
        "three ~ z + x + flag",
    ],
)
def test_agrees_with_predict_within_and_beyond_the_range(run, formula):
    assert_agrees(run, lw.fit(TABLE, formula), NEW)


@RUNNERS
def test_quantiles_do_not_cross(run):
    model = lw.fit(TABLE, "w ~ z + x", quantile=[0.9, 0.1, 0.5, 0.7])
    rows = NEW.with_columns(z=pl.col("z") * 30)
    assert (model.predict(rows).select(pl.nth(0) == pl.nth(2))).to_series().any()
    assert_agrees(run, model, rows)


@RUNNERS
def test_scores_of_classes_and_ridge(run):
    assert_agrees(run, lw.fit(TABLE, "three ~ x + z", family="gaussian", ridge=3), NEW)


@RUNNERS
@pytest.mark.parametrize("response", ["two", "three"])
def test_huge_log_odds_do_not_overflow(run, response):
    assert_agrees(run, lw.fit(TABLE, f"{response} ~ z"), pl.DataFrame({"z": [-1e6, 1e6]}))


@RUNNERS
def test_gaps_markers_and_unknown_levels_give_nothing(run):
    model = lw.fit(
        lw.read(TRAINING, na=[-999], spellings="keep"), "y ~ spline(x, 3) + g + factor(k) + flag"
    )
    good = {"x": 2.0, "g": "a", "k": 1, "flag": False}
    changes = [{"x": None}, {"x": -999.0}, {"g": None}, {"g": "B"}, {"k": 7}, {"flag": None}]
    table = pl.DataFrame([good, *(good | change for change in changes)])
    first, *rest = (value for (value,) in run(model, table))
    assert first == pytest.approx(model.predict(table)["prediction"][0])
    assert rest == [None] * len(changes)


@DATABASES
@pytest.mark.parametrize("formula", ["y ~ log(x)", "two ~ x", "three ~ spline(x, 3)"])
def test_what_is_no_finite_number_gives_null(run, formula):
    model = lw.fit(lw.read(TRAINING, na=[-999], spellings="keep"), formula)
    table = pl.DataFrame({"x": [np.nan, np.inf, -np.inf, None, -999]})
    assert {value for row in run(model, table) for value in row} == {None}


@DATABASES
def test_real_columns_have_their_markers_and_levels(run):
    doses = TRAINING.with_columns(dose=pl.col("k") / 10 - 0.4)
    doses = doses.with_columns(pl.col("dose").round(1))
    model = lw.fit(lw.read(doses, na=[-9.99, 1e20, 1e300]), "y ~ x + factor(dose)")
    table = pl.DataFrame(
        {"x": [2, 2, 2, -9.99, 1e20, 2], "dose": [-0.1, -0.2, -0.3, -0.1, -0.1, -0.4]}, strict=False
    )
    assert model.predict(table)["prediction"].null_count() == 3
    assert_agrees(lambda *_: run(model, table.cast(pl.Float32)), model, table)


@DATABASES
def test_levels_that_a_real_cannot_tell_apart_stay_apart(run):
    single = float(np.float32(0.1))
    levels = [0.1, single, 0.3, 0.3 + 1e-12, 123_456_790.0]
    model = lw.fit({"k": levels * 2, "y": np.arange(10.0)}, "y ~ factor(k)")
    table = pl.DataFrame({"k": [*levels, float(np.float32(0.3)), 123_456_792.0]})
    assert_agrees(run, model, table)


@RUNNERS
def test_spaces_are_dropped_only_around_a_level(run, monkeypatch):
    # As Excel does, and `formulas` does not, leave single spaces between words.
    trim = wrap_ufunc(lambda text: " ".join(text.split()), input_parser=lambda *a: a)
    monkeypatch.setitem(formulas.get_functions(), "TRIM", trim)
    levels = ["a", "a b", "a  b", "c d"]
    model = lw.fit(lw.read({"g": levels * 2, "y": np.arange(8.0)}, spellings="keep"), "y ~ g")
    table = pl.DataFrame({"g": [" a", "a b  ", "  a  b ", "c d", "c  d", "a   b", " "]})
    assert model.predict(table)["prediction"].null_count() == 3
    assert_agrees(run, model, table)


@DATABASES
def test_tabs_and_line_ends_are_dropped_around_a_level(run):
    table = pl.DataFrame({"g": ["\tb", "b\r\n", " \tA\t ", "a\N{NO-BREAK SPACE}", "a\tb"]})
    assert_agrees(run, lw.fit(TABLE, "y ~ g"), table)


@DATABASES
@pytest.mark.parametrize(
    "formula",
    [
        "y ~ x + z",
        "y ~ 0 + poly(x, 4) + x:z:k",
        "y ~ 0 + poly(z, 25)",
        "y ~ I(x * z) + I(x / 7) + I(x^2.5) + sin(x * z / 100) + sqrt(x^2 + z^2)",
        "y ~ exp(-x):exp(-z^2) + I(2^-x) + I(1 / (1 + exp(-x))) + I((x + 1)^-120)",
        "y ~ rbf(x, 3) * rbf(z, 3)",
        "y ~ wavelet(x, 1, kind='ricker'):wavelet(z, 1, kind='ricker')",
        "y ~ spline(x, 3, range=[0, 9]) + fourier(z, 1, period=100)",
        "three ~ x + z",
    ],
)
def test_what_is_too_small_for_a_double_counts_as_zero(run, formula):
    values = [5e-324, 1e-310, 1e-200, 1e-100, 1e-15, 0.0, 2.0, 2_000.0]
    table = pl.DataFrame({"x": values, "z": values, "k": 1e-90})
    assert_agrees(run, lw.fit(TABLE, formula), table)


@DATABASES
@pytest.mark.parametrize(
    "formula",
    [
        "y ~ small * z",
        "y ~ I(small * large)",
        "y ~ log(p * x) + I(p / (p * x))",
        "I(y / 1e140) ~ x * z",
    ],
)
def test_tiny_values_that_matter_are_kept(run, formula):
    x, z = pl.col("x"), pl.col("z")
    table = TRAINING.with_columns(small=x * 1e-200, large=z * 1e200, p=10.0 ** (-30 * (x - 1)))
    model = lw.fit(table, formula)
    expected = model.predict(table[:20])["prediction"]
    np.testing.assert_allclose(np.array(run(model, table[:20]), float)[:, 0], expected, rtol=1e-9)


@DATABASES
@pytest.mark.parametrize(
    ("formula", "outside"),
    [
        ("y ~ log(x)", [0, -1]),
        ("two ~ sqrt(log(x)) + z", [0, 0.5]),
        ("three ~ spline(log1p(x), 3)", [-1, -2]),
        ("y ~ I(z / x) + I(x^0.5)", [0, -1]),
        ("y ~ I(x^-2) + exp(x)", [0, 800]),
        ("y ~ I(x^z)", [-1.5]),
    ],
)
def test_a_row_where_the_formula_is_undefined_gives_null(run, formula, outside):
    model = lw.fit(TABLE, formula)
    table = pl.DataFrame({"x": [2.0, *map(float, outside)], "z": 0.5})
    first, *rest = run(model, table)
    assert {value for row in rest for value in row} == {None}
    assert_agrees(lambda *_: [first], model, table[:1])


@DATABASES
@pytest.mark.parametrize("name", ["eta", "tail", "a", "column1"])
def test_no_name_of_the_query_hides_a_column(run, name):
    model = lw.fit(TRAINING.rename({"x": name}), f"two ~ {name} + z", link="probit")
    assert_agrees(run, model, NEW.rename({"x": name}))


@DATABASES
@pytest.mark.parametrize("kind", [*zoo.SELECTED, "ordinal", "mixed"])
def test_detail_and_other_kinds_of_model(run, kind):
    assert_agrees(run, zoo.model(kind), zoo.NEW)


def test_sqlite_reads_an_imported_table_of_text():
    model = lw.fit(TABLE, "y ~ x + flag + day")
    good = {"x": "2.5", "flag": "true", "day": "2021-05-01"}
    changes = [{"x": ""}, {"x": "NA"}, {"x": "2,5"}, {"flag": ""}, {"day": "2459000"}]
    table = pl.DataFrame([good, *(good | change for change in changes)])
    first, *rest = run_sqlite(model, table, "TEXT")
    assert_agrees(lambda *_: [first], model, table[:1])
    assert rest == [(None,)] * len(changes)
    with pytest.raises(sqlite3.OperationalError, match="no such column: x"):
        run_sqlite(model, table.drop("x"))


def test_sql_names_its_dialect():
    model = lw.fit(TABLE, "y ~ x")
    assert model.equation("sql").startswith("/* SQL for PostgreSQL and DuckDB; not for MySQL")
    assert model.equation("sqlite").startswith("/* SQL for SQLite")


def test_no_excel_function_has_more_than_255_arguments():
    # The lasso leaves few terms, but every level is still tested for.
    k = np.arange(600) % 300
    model = lw.fit({"k": k, "y": (k == 7) * 10.0}, "y ~ factor(k)", lasso=20)
    formula = model.equation("excel").splitlines()[-1]
    assert max(call.count(",") for call in re.findall(r"\(([^()]*)\)", formula)) == 254
    assert_agrees(run_excel, model, pl.DataFrame({"k": [7, 299, 300]}))


def test_nested_powers_give_sql_of_a_modest_length():
    nested = "x"
    for _ in range(14):
        nested = f"sin({nested})^2 + 1"
    assert len(lw.fit(TABLE, f"y ~ I({nested})").equation("sql")) < 10_000


def test_excel_dates_may_count_from_1904(monkeypatch):
    def days(moment):
        return (dt.datetime.fromisoformat(str(moment)) - dt.datetime(1904, 1, 1)) / dt.timedelta(1)

    monkeypatch.setitem(formulas.get_functions(), "DATE", lambda *date: days(dt.date(*date)))
    model = lw.fit(TABLE, "y ~ day + fourier(stamp, 1, period='1w')")
    cells = pl.DataFrame({name: list(map(days, NEW[name])) for name in ("day", "stamp")})
    assert_agrees(lambda *_: run_excel(model, cells), model, NEW)


@pytest.fixture(scope="module")
def odd():
    rng = np.random.default_rng(2)
    table = pl.DataFrame(
        {"y */ '": rng.normal(size=32), 'a "b" c': ODD * 4, "/* {x} \\": rng.normal(size=32)}
    )
    return lw.fit(table, "`y */ '` ~ ."), table


@RUNNERS
def test_names_and_levels_stay_text(run, odd):
    model, table = odd
    assert_agrees(run, model, table.head(len(ODD)))


def test_latex_escapes_every_special_character(odd):
    latex = odd[0].equation("latex")
    texts = re.findall(r"\\text\{((?:\\.|[^\\{}])*)\}", latex)
    assert len(texts) == latex.count(r"\text{")
    assert not re.search(r"[\\#$%&_^~{}\n]", re.sub(r"\\[#$%&_{}]", "", "".join(texts)))
    assert r"*/ -- \{0\} \$\%\_" in "".join(texts)
    bare = re.sub(r"\\[\\{}]", "", latex)
    assert bare.count("{") == bare.count("}")


@pytest.mark.parametrize("kind", ["db2", "db5"])
def test_daubechies_runs_in_python_and_is_refused_elsewhere(kind):
    model = lw.fit(TABLE, f"y ~ wavelet(x, 3, kind='{kind}')")
    assert_agrees(run_python, model, NEW)
    assert f"{kind}(t, j, k)" in model.equation("text")
    for format in ("sql", "excel"):
        with pytest.raises(lw.FormulaError, match=f'wavelet.x, kind="{kind}".*{format}'):
            model.equation(format)


@DATABASES
def test_a_long_model_runs_in_python_and_sql_but_is_too_long_for_excel(run):
    rng = np.random.default_rng(3)
    table = pl.DataFrame({"g": [f"g{j}" for j in range(1200)] * 2, "y": rng.normal(size=2400)})
    model = lw.fit(table, "y ~ g", ridge=1)
    assert_agrees(run_python, model, table[::200])
    assert_agrees(run, model, table[::200])
    with pytest.raises(lw.LeastwiseError, match="8,192 characters in an Excel"):
        model.equation("excel")


def test_python_reads_text_cells_and_needs_only_the_standard_library():
    model = lw.fit(TABLE, "y ~ x + g + flag + day + stamp + clock")
    as_text = NEW.select(pl.all().cast(pl.String))
    np.testing.assert_allclose(run_python(model, as_text), run_python(model, NEW))
    nodes = ast.walk(ast.parse(model.equation("python")))
    imported = {name.name for node in nodes if isinstance(node, ast.Import) for name in node.names}
    assert imported <= sys.stdlib_module_names


def test_the_text_of_a_cubic_in_the_year_has_enough_digits():
    year = np.arange(1990.0, 2021)
    y = 50 + 0.002 * (year - 2001) ** 3 - 0.3 * (year - 2001)
    equation, remarks = lw.fit({"year": year, "y": y}, "y ~ poly(year, 3)").equation().split("\n\n")
    right = " ".join(equation.removeprefix("y =").replace("^", "**").split())
    np.testing.assert_allclose(eval(right, {"year": year}), y, rtol=1e-12)
    assert "year: from 1990 to 2020" in remarks


def test_a_line_reads_as_in_the_table():
    x = np.arange(8.0)
    g = ["a", "b"] * 4
    model = lw.fit({"x": x, "g": g, "y": 3 + 2 * x - 0.5 * (x % 2)}, "y ~ x + g")
    assert model.equation().startswith('y = 3\n    + 2 * x\n    - 0.5 * [g = "b"]\n')
    assert r"+ 2 \cdot \text{x}" in model.equation("latex")
    with pytest.raises(lw.OptionError, match="Choose among text, latex, python, excel, sql"):
        model.equation("r")


def test_the_command_prints_the_equation_of_a_saved_model(command, tmp_path):
    model = lw.fit(TABLE, "y ~ spline(x, 3) + g")
    model.save(tmp_path / "m.json")
    assert command("show", "m.json", "--equation", "sql").stdout == model.equation("sql") + "\n"


def with_gaps(table, names):
    rng = np.random.default_rng(2)
    gaps = {name: pl.Series(rng.random(len(table)) < 0.25) for name in names}
    return table.with_columns(pl.when(~gap).then(name).alias(name) for name, gap in gaps.items())


STRANGE = with_gaps(
    NEW.with_columns(pl.col("g").replace("A", "new")), ["x", "z", "g", "k", "flag", "day"]
)


@pytest.mark.filterwarnings("ignore::leastwise.LeastwiseWarning")
@RUNNERS
@pytest.mark.parametrize(
    "formula",
    [
        "y ~ sin(pi * x) + offset(2 * z) + I(g == 'a' | !flag & k >= 2) + I(k != 3) + I(z > x - 4)",
        "y ~ I(day <= '2021-06-01') + I(month(day) > 3) + weekday(stamp) + year(day):z",
        "y ~ I(hour(stamp)) + I(hour(clock)^2)",
        "y ~ x | g:k + flag",
    ],
)
def test_new_terms_agree_with_predict(run, formula):
    model = lw.fit(TABLE, formula)
    assert_agrees(run, model, pl.concat([NEW, STRANGE]))


@pytest.mark.filterwarnings("ignore::leastwise.LeastwiseWarning")
@RUNNERS
@pytest.mark.parametrize(
    "formula",
    ["y ~ log(x) * g + z + factor(k)", "y ~ spline(x, 2) + flag + weekday(day) + I(g == 'b')"],
)
def test_fills_agree_with_predict(run, formula):
    model = lw.fit(
        lw.read(with_gaps(TRAINING, ["x", "k", "flag"]), spellings="keep"), formula, missing="fill"
    )
    assert model.predict(STRANGE)["prediction"].null_count() == 0
    assert_agrees(run, model, STRANGE)
    assert "filled(x, " in model.equation("text")
    assert "is missing" in model.equation("latex")


@pytest.mark.filterwarnings("ignore::leastwise.LeastwiseWarning")
@RUNNERS
@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ spline(x, 3) + poly(z, 2) + g"])
def test_bounds_hold_effects_flat(run, formula):
    free = lw.fit(TABLE, formula)
    design = free._fitted.design.held_within({"x": (3, 6), "z": (-0.5, 0.5)})
    held = lw.Model(msgspec.structs.replace(free._fitted, design=design))
    clipped = NEW.with_columns(pl.col("x").clip(3, 6), pl.col("z").clip(-0.5, 0.5))
    np.testing.assert_allclose(held.predict(NEW)["prediction"], free.predict(clipped)["prediction"])
    assert_agrees(run, held, NEW)


@RUNNERS
@pytest.mark.parametrize(("name", "link"), [*NEW_FAMILIES, ("shares", "cloglog")])
def test_families_and_links(run, name, link):
    model = lw.fit(simulate(name, link), "y ~ g + x + offset(z / 50)", **options(name, link))
    new = pl.from_pandas(simulate(name, link, 8, seed=1)[["g", "x", "z"]])
    assert_agrees(run, model, new.with_columns(x=pl.col("x") * 2))


@RUNNERS
@pytest.mark.parametrize("by", [None, "k"])
def test_other_spellings_of_a_level(run, by):
    def table(levels, n):
        return TRAINING[:n].with_columns(g=pl.Series(np.resize(levels, n)), k=pl.lit("one"))

    training = table(["Male", "Female", "m", "Zürich", "unknown"], 60)
    model = lw.fit(lw.read(training, na="Unknown"), 'y ~ g + x:I(g == "male")', by=by)
    new = table(["MALE", "male.", "Female", "m", "zürich", "M", "Unknown"], 7)
    expected = model.predict(new)["prediction"].to_list()
    assert [value is None for value in expected] == [False] * 5 + [True] * 2
    assert [row[0] for row in run(model, new)] == pytest.approx(expected)


@RUNNERS
@pytest.mark.parametrize("missing", ["drop", "fill"])
def test_a_marker_counts_in_an_input_that_only_some_groups_keep(run, missing):
    rng, g = np.random.default_rng(0), np.resize(["a", "b"], 200)
    u, v = rng.normal(size=(2, 200))
    rows = pl.DataFrame({"g": g, "u": u, "v": v, "y": 3 * np.where(g == "a", u, v)})
    model = lw.fit(lw.read(rows, na=-999), "y ~ u + v", by="g", lasso=80, missing=missing)
    assert (model.coef[:, 1:] == 0).tolist() == [[False, True], [True, False]]
    new = pl.DataFrame({"g": ["b", "b"], "u": [1.0, 1.0], "v": [2.0, -999.0]})
    expected = model.predict(new)["prediction"].to_list()
    assert (expected[1] is None) == (missing == "drop")
    assert [row[0] for row in run(model, new)] == pytest.approx(expected)
