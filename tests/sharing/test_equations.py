"""Each format is run by its own kind of program, and must agree with `predict`."""

import ast
import datetime as dt
import re
import sys

import duckdb
import formulas
import numpy as np
import polars as pl
import pytest

import leastwise as lw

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


def run_python(model, table):
    namespace = {}
    exec(model.equation("python"), namespace)
    results = [namespace["predict"](row) for row in table.iter_rows(named=True)]
    return [list(r.values()) if isinstance(r, dict) else [r] for r in results]


def run_sql(model, table):
    with duckdb.connect(config={"threads": 1}) as database:
        database.register("rows", table.to_arrow())
        return database.execute(f"SELECT {model.equation('sql')} FROM rows").fetchall()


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
        values = [sheet[cell] for cell, label, _ in cells if not label.startswith("log_odds")]
        results.append([None if str(value) == "#N/A" else value for value in values])
    return results


pytestmark = pytest.mark.filterwarnings("ignore::SyntaxWarning")  # from compiling `formulas`
RUNNERS = pytest.mark.parametrize("run", [run_python, run_sql, run_excel])


def assert_agrees(run, model, table):
    expected = model.predict(table).select(pl.col(pl.Float64)).to_numpy()
    if model.family == "binomial":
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
    assert_agrees(run, lw.fit(TRAINING, formula), NEW)


@RUNNERS
def test_scores_of_classes_and_ridge(run):
    assert_agrees(run, lw.fit(TRAINING, "three ~ x + z", family="gaussian", ridge=3), NEW)


@RUNNERS
@pytest.mark.parametrize("response", ["two", "three"])
def test_huge_log_odds_do_not_overflow(run, response):
    assert_agrees(run, lw.fit(TRAINING, f"{response} ~ z"), pl.DataFrame({"z": [-1e6, 1e6]}))


@RUNNERS
def test_gaps_markers_and_unknown_levels_give_nothing(run):
    model = lw.fit(lw.read(TRAINING, na=[-999]), "y ~ spline(x, 3) + g + factor(k) + flag")
    good = {"x": 2.0, "g": "a", "k": 1, "flag": False}
    changes = [{"x": None}, {"x": -999.0}, {"g": None}, {"g": "B"}, {"k": 7}, {"flag": None}]
    table = pl.DataFrame([good, *(good | change for change in changes)])
    first, *rest = (value for (value,) in run(model, table))
    assert first == pytest.approx(model.predict(table)["prediction"][0])
    assert rest == [None] * len(changes)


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
    model = lw.fit(TRAINING, f"y ~ wavelet(x, 3, kind='{kind}')")
    assert_agrees(run_python, model, NEW)
    assert f"{kind}(t, j, k)" in model.equation("text")
    for format in ("sql", "excel"):
        with pytest.raises(lw.FormulaError, match=f'wavelet.x, kind="{kind}".*{format}'):
            model.equation(format)


def test_a_long_model_runs_in_python_and_sql_but_is_too_long_for_excel():
    rng = np.random.default_rng(3)
    table = pl.DataFrame({"g": [f"g{j}" for j in range(1200)] * 2, "y": rng.normal(size=2400)})
    model = lw.fit(table, "y ~ g", ridge=1)
    assert_agrees(run_python, model, table[::200])
    assert_agrees(run_sql, model, table[::200])
    with pytest.raises(lw.LeastwiseError, match="8,192 characters in an Excel"):
        model.equation("excel")


def test_python_reads_text_cells_and_needs_only_the_standard_library():
    model = lw.fit(TRAINING, "y ~ x + g + flag + day + stamp + clock")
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
    model = lw.fit(TRAINING, "y ~ spline(x, 3) + g")
    model.save(tmp_path / "m.json")
    assert command("show", "m.json", "--equation", "sql").stdout == model.equation("sql") + "\n"
