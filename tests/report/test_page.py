"""The page and the notebook display, on simulated tables."""

import html
import json
import re

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from report.models import HOSTILE, KINDS, table
from report.reading import title_in_chromium, words

import leastwise as lw


@pytest.fixture
def page(tmp_path):
    return tmp_path / "page.html"


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_model_has_a_page(kind, page):
    make, lead = KINDS[kind]
    model = make()
    model.report(page)
    assert re.search("<h3>(.*?)</h3>", page.read_text("utf-8"))[1] == lead
    assert not re.search(r"\b(nan|None)\b", words(page))
    assert html.escape(model.terms[0]) in model._repr_html_()


def test_the_page_opens_with_the_figures_of_statsmodels(page):
    rows = table()
    lw.fit(rows, "y ~ a").report(page)
    oracle = sm.OLS(rows["y"], np.vander(rows["a"], 2)).fit()
    top = words(page).partition("What next")[0]
    assert f"explains {oracle.rsquared:.0%} of the variation in y" in top
    assert f"misses y by {oracle.scale**0.5:.3g}" in top
    width = np.median(np.diff(oracle.get_prediction().conf_int(obs=True)))
    assert f"is usually {width:.3g} wide" in top


def test_the_page_says_which_rows_it_shows(page, tmp_path):
    lw.select(table(), "y ~ a", test=0.25).report(page)
    assert "mix the 90 training rows with the 30 held out" in words(page)
    lw.fit(table(), "y ~ a").save(tmp_path / "model.json")
    loaded = lw.load(tmp_path / "model.json")
    loaded.report(page)
    assert "No table was given" in words(page)
    loaded.report(page, table())
    assert "the 120 that the model was fitted to" in words(page)
    loaded.report(page, table() | {"y": table()["y"][::-1]})
    assert "differ from the rows" in words(page)


def test_the_command_writes_the_page_and_tells_its_notes(command, tmp_path, page):
    rows = table()
    pl.DataFrame({"a": rows["a"], "y": rows["y"] + 3 * rows["a"] ** 2}).write_csv(
        tmp_path / "t.csv"
    )
    done = command("fit", "t.csv", "y ~ a", "--report", page.name)
    assert "curve along a" in done.stderr
    assert "curve along a" in words(page).partition("What the model says")[0]
    assert "leastwise fit t.csv 'y ~ a' --report page.html" in words(page)


def test_a_model_that_can_follow_noise_opens_with_a_warning(page):
    lw.fit(table(12), "y ~ poly(a, 8)").report(page)
    assert "9 coefficients for 12 rows" in words(page).partition("Residual SD")[0]
    lw.fit(table(), "y ~ poly(a, 8)").report(page)
    assert "follow their noise" not in words(page)


def test_a_model_without_standard_errors_has_no_columns_for_them():
    assert "std error" in lw.fit(table(5), "y ~ poly(a, 3)")._repr_html_()
    with pytest.warns(lw.LeastwiseWarning):
        assert "std error" not in lw.fit(table(4), "y ~ poly(a, 3)")._repr_html_()


def test_the_effects_of_all_inputs_share_a_scale():
    panels = lw.fit(table(), "y ~ a + w + g").plot("effects").axes
    limits = np.array([axes.get_ylim() for axes in panels])
    assert limits.shape == (3, 2)
    assert np.ptp(limits, axis=0).max() < 0.01 * np.ptp(limits)


def test_a_failure_leaves_the_old_page(page):
    page.write_text("old")
    with pytest.raises(lw.DataError, match='no column "y"'):
        lw.fit(table(), "y ~ a").report(page, {"a": [1.0]})
    assert [path.read_text() for path in page.parent.iterdir()] == ["old"]


def test_the_fullest_page_stays_under_three_megabytes(page):
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(5_000, 4))
    lw.fit_arrays(X, X @ rng.normal(size=(4, 7)) + rng.uniform(size=(5_000, 7))).report(page)
    assert page.stat().st_size < 3_000_000
    assert "cover 6 of 7 responses" in words(page)


def test_long_labels_do_not_swell_the_page(page):
    labels = [f"{j % 100} " + "long " * 8_000 for j in range(300)]
    lw.fit({"g": labels, "y": table(300)["y"]}, "y ~ g").report(page)
    assert page.stat().st_size < 3_000_000


def test_many_classes_and_inputs_do_not_swell_the_page(page):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2_000, 12))
    y = (X @ rng.normal(size=(12, 8)) / 3 + rng.gumbel(size=(2_000, 8))).argmax(axis=1)
    lw.fit_arrays(X, y, family="multinomial").report(page)
    assert page.stat().st_size < 3_000_000


def test_the_notebook_shows_the_leaderboard_and_escapes_names():
    found = lw.select(table(), f"y ~ poly(`{HOSTILE}`, 1..3) + h")
    shown = found._repr_html_()
    assert "(chosen)" in shown
    assert found.diagnosis.advice in html.unescape(shown)
    assert "<script" not in shown
    assert "<img" not in shown


def test_one_warning_comes_before_the_first_plot_and_none_is_repeated(page):
    rows = table(400)
    rows["y"] += 3 * rows["a"] ** 2 + 4 * np.sin(np.arange(400) / 20)
    notes = lw.fit(rows, "y ~ a + b + total").report(page)
    assert len(notes) > 1
    assert all(words(page).count(note.message[:40]) == 1 for note in notes)
    before_plot = page.read_text("utf-8").partition("<body>")[2].partition("<figure")[0]
    assert before_plot.partition('class="doubts"')[2].count("<li>") == 1


def test_pictures_are_also_given_in_words(page):
    rows = table()
    lw.fit(rows, "yes ~ a + g + w").report(page)
    design = np.column_stack(
        [rows["one"], rows["a"], rows["g"] == "q", rows["g"] == "r", rows["w"]]
    )
    counts = sm.Logit(rows["yes"], design).fit(disp=0).pred_table().astype(int).ravel()
    assert "as false as true false {} {} true {} {}".format(*counts) in words(page)
    alts = re.findall('alt="(.*?)"', page.read_text("utf-8"))
    assert len(set(alts)) == len(alts)
    assert any(re.match("probability that yes is true against a. It runs from 0", a) for a in alts)


def test_long_names_are_wrapped_and_not_cut():
    name, rows = "average_weekly_hours_worked in the last twelve months", table()
    levels = np.char.add("Associate professor of comparative literature, ", rows["g"])
    model = lw.fit({name: rows["a"], "job": levels, "y": rows["y"]}, "y ~ .")
    numeric, categorical = model.plot("effects").axes
    assert "".join(numeric.get_xlabel().split()) == "".join(name.split())
    ticks = {tick.get_text().replace("\n", " ") for tick in categorical.get_xticklabels()}
    assert ticks == set(levels)


# Each page is loaded once, and measured at every width.
PROBE = """<!DOCTYPE html><body><script>
const found = {};
for (const name of NAMES) {
  const frame = Object.assign(document.createElement("iframe"), {src: name + ".html"});
  frame.onload = () => {
    const page = frame.contentDocument, clipped = [];
    for (let width = 320; width <= 1400; width += 10) {
      frame.width = width;
      const isClipped = box => box.scrollWidth > box.clientWidth + 1;
      const boxes = page.querySelectorAll("html, .table, tbody th, tbody td");
      const hidesRows = box => box.scrollHeight > box.clientHeight + 1;
      if ([...boxes].some(isClipped) || [...page.querySelectorAll(".table")].some(hidesRows)) {
        clipped.push(width);
      }
    }
    found[name] = {
      clipped,
      images: [...page.images].map(image => [image.naturalWidth, image.currentSrc.slice(0, 5)]),
      loads: page.querySelectorAll("[src]:not(img), link, [href]:not([href^='#'])").length,
      scripts: page.querySelectorAll("script:not(#case > *), object").length,
      title: page.querySelector("h1").textContent,
      cells: [...page.querySelectorAll("th")].map(cell => cell.textContent),
    };
    document.title = JSON.stringify(found);
  };
  document.body.append(frame);
}
</script>"""


def write_wide_tables(folder, monkeypatch):
    """Pages with tables of every shape, and without plots, which take long to draw."""
    rows = table(600)
    rows |= {"W" * 90: rows["a"] * 1e-9, "y": rows["y"] * 1e8, "体重" * 20: rows["b"]}
    monkeypatch.setattr("leastwise.report.page.picture", lambda *_, **__: NO_PICTURE)
    models = {
        "terms": lw.fit(rows, f"y ~ many + {'W' * 90} + `{'体重' * 20}` + day", cluster="grade"),
        "short": lw.fit({"x": [1, 2, 3, 5], "y": [1, 3, 2, 5]}, "y ~ x"),
        "capitals": lw.fit(rows | {"k": np.char.add("WMW", rows["g"])}, "k ~ a"),
        "odds": lw.fit(rows, "yes ~ a * g + total + b"),
        "classes": lw.fit(rows | {"k": np.arange(600) % 9}, "factor(k) ~ a"),
        "mixed": lw.fit(rows, "z ~ a + smooth(w) + (a | many)"),
        "lasso": lw.select(rows, "y ~ a + b + g", lasso="auto"),
        "groups": lw.fit(rows, "y ~ a", by="h"),
    }
    for name, model in models.items():
        model.report(folder / f"{name}.html")
    return list(models)


NO_PICTURE = {"title": "", "caption": "", "images": [], "wide": False}


def test_chromium_clips_no_table_from_320_to_1400_pixels(page, tmp_path, monkeypatch):
    lw.select(table(), f"y ~ poly(`{HOSTILE}`, 1..3) + h").report(page, command="x" * 300)
    names = ["page", *write_wide_tables(tmp_path, monkeypatch)]
    # A page that is known to be clipped shows that the probe can tell.
    squeezed = page.read_text("utf-8").replace(
        "@container (width < 56em)", "@container (width < 0)"
    )
    (tmp_path / "squeezed.html").write_text(squeezed, "utf-8")
    (tmp_path / "probe.html").write_text(PROBE.replace("NAMES", json.dumps([*names, "squeezed"])))
    found = json.loads(title_in_chromium(tmp_path / "probe.html"))
    assert 320 in found.pop("squeezed")["clipped"]
    assert {name: seen["clipped"] for name, seen in found.items()} == {name: [] for name in names}
    seen = found["page"]
    assert seen["loads"] == seen["scripts"] == 0
    assert len(seen["images"]) >= 8
    assert all(width > 0 and scheme == "data:" for width, scheme in seen["images"])
    assert HOSTILE in seen["title"]
    assert "h[_$x^$]" in seen["cells"]


@pytest.mark.parametrize("by", ["h", "many"])
def test_groups_have_a_page(by, page):
    rows = table(600)
    model = lw.fit(rows, "y ~ a", by=by)
    model.report(page)
    slopes = [
        np.polyfit(*(rows[n][rows[by] == g] for n in "ay"), 1)[0] for g in np.unique(rows[by])
    ]
    text = page.read_text("utf-8")
    ends = re.search(r"runs from (\S+) in .*? to (\S+) in", text).groups()
    np.testing.assert_allclose(list(map(float, ends)), [min(slopes), max(slopes)], rtol=5e-3)
    assert "<img" not in text.replace('<img src="data:', "")
    assert model.plot().axes
