"""Errors and warnings name keywords in the library, and flags in the command."""

import ast
import inspect
import pickle
import re
from pathlib import Path

import click
import numpy as np
import pytest

import leastwise as lw
from leastwise.cli.commands import leastwise
from leastwise.families import FAMILIES
from leastwise.families.links import LINKS
from leastwise.keywords import CALLS, VALUES, with_keywords
from leastwise.settings import SOLVERS

TALLY = {"dose": [1, 1, 2, 2], "cured": ["no", "yes", "no", "yes"], "n": [30, 10, 15, 25]}
CODED = {"x": [*range(1, 30), -999], "y": [j % 7 for j in range(30)]}
# What a message may put after a flag without quotes. A column's name needs `as_value`.
UNQUOTED = {"family": "gamma", "link": "probit", "solver": "pinv", "se": "hc2", "names": "x1,x2,…"}
UNQUOTED |= {"na": "-999", "rate": "1e-05", "test": "0.01", "at": "a b", "parameters": "a=1,b=1"}
UNQUOTED |= dict.fromkeys(["lags", "skip", "ahead", "folds", "last-year"], "2030")


def source_nodes():
    """Of all but the command's own code."""
    for path in Path(lw.__file__).parent.rglob("*.py"):
        if path.parent.name != "cli" and path.name != "keywords.py":
            yield from ((path.name, node) for node in ast.walk(ast.parse(path.read_text("utf-8"))))


def message_of(node):
    """A string of the source, with a likely value for each field that follows a flag."""
    text = ""
    for part in node.values if isinstance(node, ast.JoinedStr) else [node]:
        if isinstance(part, ast.Constant):
            text += part.value
        elif text.endswith("--"):
            text += "robust"
        elif flag := re.search(r"--([a-z-]+) $", text):
            code = ast.unparse(part)
            is_quoted = re.search(r"quoted?\(|as_value\(|!r", code)
            text += "'zz z'" if is_quoted else UNQUOTED[flag[1]]
        else:
            text += " thing"
    return text


def messages():
    """All that name a flag, by their place. Docstrings are left out."""
    nodes = list(source_nodes())
    inner = {part for _, n in nodes if isinstance(n, ast.JoinedStr) for part in n.values}
    inner |= {n.value for _, n in nodes if isinstance(n, ast.Expr)}
    for file, node in nodes:
        is_text = isinstance(node, ast.Constant) and isinstance(node.value, str)
        is_whole = (is_text or isinstance(node, ast.JoinedStr)) and node not in inner
        if is_whole and re.search(r"(?<!\S)--[a-z]", text := message_of(node)):
            yield f"{file}:{node.lineno}", text


def faults_of(text):
    """What is wrong with a message as the library gives it."""
    yield from re.findall(r"(?<!\S)--[a-z-]+|leastwise (?:fit|predict|inspect|forecast)", text)
    # A value that was left outside its keyword, or a call where a quantity belongs.
    values = "|".join(map(re.escape, {"'zz z'", *UNQUOTED.values()}))
    yield from re.findall(rf"(?:`\w+`|=\.\.\.\)) (?:{values}|-?\d)", text)
    yield from re.findall(r"(?:[Rr]aise|larger|smaller|without) (?:\w+=)?lw\.", text)
    # A word of the sentence that was taken for a column or a cell.
    words = re.findall(r'(?:weights|cluster|time|group|by|column|na)=\[?"(\w+)"', text)
    yield from set(words) - {"trials", "NA"}
    for name, call in re.findall(r"lw\.(read|Folds|GradientDescent)(\(.*?\))", text):
        given = {keyword.arg for keyword in ast.parse(name + call, mode="eval").body.keywords}
        yield from given - set(inspect.signature(getattr(lw, name)).parameters)


@pytest.mark.parametrize("selecting", [False, True])
def test_every_message_reads_well_in_the_library(selecting):
    found = {place: with_keywords(text, selecting=selecting) for place, text in messages()}
    assert len(found) > 200
    assert {place: text for place, text in found.items() if any(faults_of(text))} == {}


@pytest.mark.parametrize(
    "message", ["Add --nope.", "Add --cluster too.", "Add --skip 'zz z'.", "Raise --max-iter."]
)
def test_a_message_that_reads_badly_is_noticed(message):
    assert any(faults_of(with_keywords(message)))


def refusal(work):
    with pytest.raises(lw.LeastwiseError) as caught:
        work()
    return caught.value


def test_every_flag_in_a_message_is_known():
    texts = [node.value for _, node in source_nodes() if isinstance(node, ast.Constant)]
    flags = {flag for text in texts for flag in re.findall(r"(?<!\S)--([a-z][a-z-]*)", str(text))}
    assert len(flags) > 40
    assert flags - {"json"} <= VALUES.keys()


@pytest.mark.parametrize("flag", VALUES)
def test_a_flag_becomes_a_real_keyword(flag):
    options = [p for c in leastwise.commands.values() for p in c.params if f"--{flag}" in p.opts]
    assert options[0].is_flag == (VALUES[flag] is None)
    choices = {"family": set(FAMILIES) - {"quantile", "robust"}, "link": LINKS, "solver": SOLVERS}
    is_choice = isinstance(options[0].type, click.Choice)
    for choice in options[0].type.choices if is_choice else choices.get(flag, ()):
        assert f'"{choice}"' in with_keywords(f"Use --{flag} {choice}.") or flag == "decimal"
    methods = [lw.Model.predict, lw.Model.effects, lw.Model.invert, lw.Model.forecast]
    takers = [lw.fit, lw.select, lw.Ridge, lw.Folds, lw.GradientDescent, *methods]
    for call, flags in CALLS.items():
        if flag in flags.split():
            takers = [getattr(lw, re.search(r"lw\.(\w+)", call)[1])]
    keywords = {name for taker in takers for name in inspect.signature(taker).parameters}
    keyword = flag.removeprefix("no-").replace("-", "_")
    assert keyword in {*keywords, "dask", "block_rows", "threads", "equation"}


@pytest.mark.parametrize(
    ("message", "text"),
    [
        ("Use --family poisson or tweedie.", 'Use family="poisson" or "tweedie".'),
        ("Try another --family or a quantile.", "Try another `family` or a quantile."),
        ("Add --ridge 1 or --firth.", "Add ridge=1 or firth=True."),
        ("Select it with --no-detail.", "Select it with detail=False."),
        ("Fit --quantile 0.025,0.975.", "Fit quantile=[0.025, 0.975]."),
        ("So add --na -999 --na -998.", "So use lw.read(data, na=[-999, -998])."),
        ('So add --na "5" pipe".', """So use lw.read(data, na=['5" pipe'])."""),
        ("""So add --not-na '"'.""", """So use lw.read(data, not_na=['"'])."""),
        ("Add --time with the periods.", "Add `time` with the periods."),
        ("--sep must be one sign.", "`sep` must be one sign."),
        ("Try --rate 1e-05, or not.", "Try solver=lw.GradientDescent(method, rate=1e-05), or not."),
        ("Add --at a b=VALUE --at g=VALUE.", 'Add at={"a b": ..., "g": ...}.'),
        ("Give --parameters Vm=1,K=1.", 'Give parameters={"Vm": 1, "K": 1}.'),
        ("With --family binomial --weights n.", 'With family="binomial" and weights="n".'),
        ('Use select with --time "a day".', 'Use select with folds=lw.Folds(time="a day").'),
        ("Add --validation 0.1.", "Use folds=lw.Folds(validation=0.1)."),
        ("--na and --not-na both hold 1.", "`na` and `not_na` both hold 1."),
        ("Use select with --time t.", 'Use select with folds=lw.Folds(time="t").'),
        ("R's --nope, a--na, g[--na] and `--na` in 'a --na b'", None),
        ('the cell "a --robust b" of --na.csv:\n  y ~ x --robust', None),
    ],
)
def test_how_a_message_reads(message, text):
    assert with_keywords(message) == (text or message)


def test_an_error_keeps_both_texts_through_a_pickle():
    error = pickle.loads(pickle.dumps(refusal(lambda: lw.fit(TALLY, "cured ~ dose", weights="n"))))
    assert 'weight_kind="frequency"' in str(error)
    assert "--" not in str(error)
    assert "--weight-kind frequency" in error.message


@pytest.mark.parametrize(("choice", "n_rows"), [(0, 29), (1, 30)])
def test_the_advice_can_be_run(choice, n_rows):
    advice = re.findall(r"lw\.read\(.*?\)", str(refusal(lambda: lw.fit(CODED, "y ~ x"))))[choice]
    (given,) = ast.parse(advice, mode="eval").body.keywords
    table = lw.read(CODED, **{given.arg: ast.literal_eval(given.value)})
    assert lw.fit(table, "y ~ x").to_dict()["rows"]["used"] == n_rows


def test_the_clock_is_given_to_fit_but_to_the_folds_of_select():
    assert "with `time`" in str(refusal(lambda: lw.fit(TALLY, "n ~ lag(n, 1)")))
    assert "lw.Folds(time=...)" in str(refusal(lambda: lw.select(TALLY, "n ~ lag(n, 1)")))


def test_a_column_or_a_level_like_a_flag_stays():
    coded = str(refusal(lambda: lw.fit({"--na": CODED["x"], "y": CODED["y"]}, "y ~ `--na`")))
    assert 'column "--na"' in coded
    assert "na=[-999]" in coded
    rows = {"--na": ["--firth", "b --se", "c"] * 4, "x": range(12)}
    text = str(refusal(lambda: lw.fit(rows, "`--na` ~ x", family="binomial")))
    assert text.startswith('--na has 3 classes, "--firth", "b --se" and c')
    assert 'family="multinomial"' in text


def test_an_error_within_another_is_worded_for_each_caller(command, tmp_path):
    (tmp_path / "t.csv").write_text("g,x,y\n" + "a,1,2\na,2,5\nb,1,3\nb,2,9\n")
    said = command("fit", "t.csv", "y ~ x", "--robust", "--by", "g", status=1).stderr
    assert "In g a: --robust needs more rows" in said
    error = refusal(lambda: lw.fit(tmp_path / "t.csv", "y ~ x", robust=True, by="g"))
    assert "In g a: robust=True needs more rows" in str(error)


def test_no_handler_quotes_the_text_of_an_error_in_place_of_its_message():
    ours = "|".join(name for name in lw.__all__ if name.endswith("Error"))
    quoting = [
        (file, node.lineno)
        for file, node in source_nodes()
        if isinstance(node, ast.ExceptHandler) and re.search(ours, ast.unparse(node.type or node))
        if re.search(rf"str\({node.name}\)|\{{{node.name}\}}", ast.unparse(node))
    ]
    assert quoting == []


def test_a_warning_names_keywords_and_its_note_flags():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 3, 200)
    with pytest.warns(lw.LeastwiseWarning, match='family="poisson"'):
        model = lw.fit({"x": x, "y": rng.poisson(np.exp(1.5 * x - 1))}, "y ~ x")
    assert any("--family poisson" in note.message for note in model.notes)
