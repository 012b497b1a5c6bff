"""The report's form, filled in by Chromium, must give what `predict` gives."""

import json
from pathlib import Path
from urllib.parse import unquote

import msgspec
import numpy as np
import polars as pl
import pytest
from model import zoo
from numpy.testing import assert_allclose
from report.reading import title_in_chromium

import leastwise as lw
from leastwise.report import tables
from leastwise.report.evidence import Evidence, gather
from leastwise.report.form import form_of
from leastwise.report.reliability import thresholds_of

ODD = ["</script><img src=x>", "<!--", 'it\'s "so"', "a\\b ${c} `d`", "体重\u2028&amp;"]
ODD_NAME = "</select></script><b id=bold>"
# It types each row into each page's fields, by their labels, and reads what the page then shows.
PROBE = """<!DOCTYPE html><body><script>
const cases = CASES, frames = {};
for (const kind in cases) {
  frames[kind] = Object.assign(document.createElement("iframe"), {src: `${kind}.html`, width: 320});
  document.body.append(frames[kind]);
}
const all = (within, selector, read) => [...within.querySelectorAll(selector)].map(read);
const shown = page => ({
  results: all(page, ".case-result", line => all(line, "data", data => data.value)),
  flags: all(page, ".case-flag", flag => flag.title),
  parts: all(page, ".case-steps", steps => all(steps, ".case-part", data => data.value)),
  text: page.getElementById("case").innerText,
  fields: all(page, "#case :is(input, select)", field => field.value),
  foreign: page.querySelectorAll("#case img, #bold").length,
  overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
});
function typed(page, row) {
  for (const label of page.querySelectorAll("#case label")) {
    const field = label.querySelector("input, select"), value = row[label.firstChild.textContent];
    const options = all(field, "option", option => option.textContent);
    const place = options.indexOf(value ?? "(missing)");
    if (options.length) field.selectedIndex = place < 0 ? options.indexOf("(another)") : place;
    else field.value = value ?? "";
    if (field.selectedIndex < 0) return null;
  }
  page.getElementById("case-form").dispatchEvent(new Event("input"));
  return shown(page);
}
onload = () => {
  const found = {};
  for (const kind in cases) {
    const page = frames[kind].contentDocument;
    found[kind] = [shown(page), ...cases[kind].map(row => typed(page, row))];
  }
  document.title = encodeURIComponent(JSON.stringify(found));
};
</script>"""


def odd_table():
    rng = np.random.default_rng(0)
    columns = {ODD_NAME: ODD * 8, "<i>x": rng.normal(size=40), "</h3>y": rng.normal(size=40)}
    return pl.DataFrame(columns)


def series():
    noise = np.cumsum(np.random.default_rng(1).normal(size=150))
    return pl.DataFrame({"x": np.arange(150) / 16, "y": noise})


def more_models():
    rows = zoo.TRAINING
    lone = rows.with_columns(g=pl.when(pl.int_range(300) == 0).then(pl.lit("west")).otherwise("g"))
    return {
        "series": lw.fit(series(), "y ~ x", time="x"),
        "forecast": lw.select(series(), "y ~ x", folds=lw.Folds(time="x")).model,
        "lone row": lw.fit(lone, "uneven ~ x + g"),
        "conditions": lw.fit(rows, "y ~ I(g == 'east') + I(month(day) > 6) + year(day) + flag"),
        "capped": lw.Model(msgspec.structs.replace(zoo.model("rates")._fitted, ceiling=5.0)),
        "levels": lw.fit(rows, "uneven ~ x + shrunk(firm)", quantile=[0.2, 0.8]),
        "groups": lw.fit(rows, "y ~ x + z + g", by="firm"),
        "lags": lw.fit(series(), "y ~ lag(y, 1)", time="x"),
        "old": lw.load(Path(__file__).parents[1] / "surface/models/v1/binomial.model.json"),
    }


ROWS = pl.concat(
    [zoo.NEW, zoo.NEW[:1].with_columns(x=pl.lit(None, float)), zoo.NEW[:1].with_columns(z=9.0)]
)
ROWS = ROWS.with_columns(twice=pl.col("twice") + (pl.int_range(12) == 0))
ROWS = ROWS.with_columns(pl.col("z").alias("lag(y, 1)"))
MORE = ["series", "forecast", "lone row", "conditions", "capped", "levels", "groups", "lags", "old"]


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    """By kind: its model, what its page shows at first, and what it shows for each row."""
    folder = tmp_path_factory.mktemp("forms")
    models = {kind: zoo.model(kind) for kind in zoo.KINDS} | more_models()
    for kind, model in models.items():
        # Without the plots, which take far longer.
        groups = model._groups if kind == "groups" else None
        form = form_of(Evidence(groups.example if groups else model._fitted), groups)
        body = tables.render("form.html", form=form, thresholds=None)
        (folder / f"{kind}.html").write_text(f'<meta charset="utf-8">{body}', "utf-8")
    cases = dict.fromkeys(models, ROWS.cast(pl.String).to_dicts())
    models["odd"] = lw.fit(odd_table(), "`</h3>y` ~ .")
    models["odd"].report(folder / "odd.html")
    cases["odd"] = odd_table()[:4].cast(pl.String).to_dicts()
    probe = folder / "probe.html"
    probe.write_text(PROBE.replace("CASES", json.dumps(cases).replace("<", "\\u003c")))
    found = json.loads(unquote(title_in_chromium(probe)))
    return {kind: (model, found[kind][0], found[kind][1:]) for kind, model in models.items()}


def interval_shown(page):
    if "where a new case" in page["text"]:
        return "prediction"
    return "confidence" if "interval: how sure" in page["text"] else None


@pytest.mark.parametrize("kind", [*zoo.KINDS, *MORE])
def test_the_form_agrees_with_predict(seen, kind):
    model, first, pages = seen[kind]
    back = {"original_scale": True, "median": True} if kind == "logarithm" else {}
    table = model.predict(ROWS, interval=interval_shown(first), **back)
    expected = table.select(pl.col(pl.Float64)).to_numpy()
    expected = expected.reshape(len(ROWS), len(first["results"]), -1)
    for page, row, own in zip(pages, table.to_dicts(), expected, strict=True):
        if page is None or np.isnan(own[:, 0]).all():
            # A level that has no prediction is not offered.
            assert np.isnan(own).all()
            assert page is None or "No prediction" in page["text"]
            continue
        found = np.array(
            [[*line, np.nan, np.nan][: own.shape[1]] for line in page["results"]], float
        )
        assert_allclose(found[:, 0], own[:, 0], rtol=1e-7, atol=1e-12)
        assert_allclose(found - found[:, :1], own - own[:, :1], rtol=2e-4, atol=1e-9)
        assert "+".join(dict.fromkeys(page["flags"])) == row["flag"]
        assert not model.classes or f"Predicted: {row['prediction']}" in page["text"]


def test_each_kind_has_the_interval_that_it_can_give(seen):
    shown = {kind: interval_shown(first) for kind, (_, first, _) in seen.items()}
    lacking = {"lasso", "absorbed", "automatic classes"}
    assert {kind for kind, interval in shown.items() if interval is None} == lacking
    assert all("There is no interval" in seen[kind][1]["text"] for kind in lacking)
    assert {shown[kind] for kind in ("plain", "mixed", "curve", "automatic")} == {"prediction"}
    assert {shown[kind] for kind in ("weighted", "rates", "quantiles")} == {"confidence"}


def test_every_flag_was_met(seen):
    flags = {
        flag for *_, pages in seen.values() for page in pages if page for flag in page["flags"]
    }
    assert flags == {"extrapolation", "new-level", "filled", "capped", "missing"}


@pytest.mark.parametrize("kind", [*zoo.KINDS, "capped"])
def test_the_form_has_the_parts_of_explain(seen, kind):
    model, _, pages = seen[kind]
    for j in (0, 1, 11):
        accounts = model.explain(ROWS[j])._accounts
        accounts = accounts[1:2] if kind == "quantiles" else accounts
        for account, parts in zip(accounts, pages[j]["parts"], strict=True):
            expected = [step.part for step in account.steps[1:]]
            assert_allclose(np.array(parts, float), expected, rtol=1e-6, atol=1e-7)
            assert f"What makes up {account.scale.subject}" in pages[j]["text"]


def test_a_model_without_means_has_no_parts_and_says_so(seen):
    first = seen["old"][1]
    assert not first["parts"]
    assert "saved without the means" in first["text"]


def test_a_whole_page_starts_at_typical_values_and_keeps_odd_names_as_text(seen):
    model, first, pages = seen["odd"]
    assert pytest.approx(odd_table()["<i>x"].quantile(0.5, "lower"), abs=0.005) in [
        float(value) for value in first["fields"] if value not in ODD and "体" not in value
    ]
    found = [float(page["results"][0][0]) for page in pages]
    assert_allclose(found, model.predict(odd_table()[:4])["prediction"])
    for page, level in zip(pages, ODD, strict=False):
        assert f"{ODD_NAME} = {level}" in page["text"]
        assert "What makes up </h3>y" in page["text"]
        assert page["foreign"] == page["overflow"] == 0


@pytest.mark.parametrize(
    ("formula", "reason"),
    [("y ~ wavelet(x, 2, kind='db2')", "no closed form"), ("y ~ x | id", "too large for a form")],
)
def test_a_model_that_has_no_form_says_why(formula, reason):
    rng = np.random.default_rng(0)
    rows = {"x": rng.random(10_200), "y": rng.random(10_200), "id": np.arange(10_200) // 2}
    form = form_of(Evidence(lw.fit(rows, formula)._fitted))
    assert reason in form.remark
    assert not form.script


def threshold_rows(model, rows):
    with model._new_rows(rows, {}) as new:
        return {row[0]: row[1:] for row in thresholds_of(gather(model._fitted, new)).rows}


def test_the_thresholds_of_two_classes():
    model, is_yes = zoo.model("binomial"), (zoo.TRAINING["two"] == "yes").to_numpy()
    accepted = model.predict(zoo.TRAINING)["p_yes"].to_numpy() >= 0.3
    shares = [accepted, accepted[~is_yes], ~accepted[is_yes], accepted != is_yes]
    assert threshold_rows(model, zoo.TRAINING)["30%"] == [f"{own.mean():.1%}" for own in shares]


def test_any_threshold_of_the_model_gets_its_row():
    model = lw.fit(zoo.TRAINING, zoo.model("binomial").formula, threshold=0.335)
    accepted = model.predict(zoo.TRAINING)["p_yes"].to_numpy() >= 0.335
    rows = threshold_rows(model, zoo.TRAINING)
    assert list(rows)[4:7] == ["30%", "33.5%", "40%"]
    assert rows["33.5%"][0] == f"{accepted.mean():.1%}"


def test_the_thresholds_of_several_classes():
    table = zoo.model("multinomial").predict(zoo.TRAINING)
    accepted = table.select("^p_.*$").max_horizontal().to_numpy() >= 0.7
    wrong = (table["prediction"] != zoo.TRAINING["three"]).to_numpy()
    expected = [f"{own.mean():.1%}" for own in (accepted, wrong[accepted], wrong[~accepted])]
    assert threshold_rows(zoo.model("multinomial"), zoo.TRAINING)["70%"] == expected
