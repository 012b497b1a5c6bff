"""What the page says and draws of each kind of model, on simulated tables."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor

import matplotlib
import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from report.models import table
from report.reading import words

import leastwise as lw
from leastwise.report.answer import answer
from leastwise.report.evidence import gather
from leastwise.report.meaning import meaning
from leastwise.report.ordering import level_order
from leastwise.report.plots import search


def evidence(model):
    with model._plotted_rows(None, {}) as rows:
        return gather(model._fitted, rows, check=True)


def figures(model, start):
    """The estimate and its interval, from the sentence that starts so."""
    (sentence,) = [s for s in meaning(evidence(model)).effects if s.startswith(start)]
    found = re.search(r"goes with .*?([+-]?\d[\d.]*) .*?\((\S+) to (\S+)\)", sentence)
    return sentence, [float(text) for text in found.groups()]


def oracle(fit, term):
    return np.array([fit.params[term], *fit.conf_int().loc[term]])


def test_a_slope_is_a_sentence_with_its_interval():
    model, peer = lw.fit(table(), "y ~ b + a"), smf.ols("y ~ b + a", table()).fit()
    assert meaning(evidence(model)).lead == "a matters most, then b."
    sentence, found = figures(model, "One more unit of a")
    assert sentence.endswith("at the same b.")
    assert_allclose(found, oracle(peer, "a"), atol=0.005)
    sentence, found = figures(model, "One more unit of b")
    assert_allclose(found, oracle(peer, "b"), atol=0.005)  # negative, as in the table


def test_odds_are_given_for_a_step_that_shows_them():
    rows = table() | {"pay": 3e6 * table()["a"], "hit": table()["yes"] * 1}
    sentence, found = figures(lw.fit(rows, "yes ~ pay"), "A rise of 1,000,000 units in pay")
    assert 'times the odds that yes is "true"' in sentence
    peer = smf.logit("hit ~ pay", rows).fit(disp=0)
    assert_allclose(found, np.exp(1e6 * oracle(peer, "pay")), atol=0.005)
    typical = np.quantile(rows["pay"], 0.5, method="lower")
    before, after = peer.predict({"pay": [typical, typical + 1e6]})
    assert f'the chance of "true" goes from {before:.0%} to {after:.0%}.' in sentence


def test_the_extreme_levels_are_compared_and_logs_become_ratios():
    rows = table() | {
        "size": np.exp(table()["b"] + (table()["g"] == "r") - (table()["g"] == "q")),
        "x": np.exp(table()["z"]),
    }
    model, peer = (
        lw.fit(rows, "log(size) ~ g + log(x)"),
        smf.ols("np.log(size) ~ C(g, Treatment('q')) + np.log(x)", rows),
    )
    sentence, found = figures(model, 'g "r" (the highest), compared with "q" (the lowest),')
    assert "times the size" in sentence
    assert_allclose(found, np.exp(oracle(peer.fit(), "C(g, Treatment('q'))[T.r]")), atol=0.05)
    doubled = 2 ** oracle(peer.fit(), "np.log(x)")
    assert_allclose(figures(model, "Twice the x")[1], doubled, atol=0.005)


def test_inputs_that_add_up_move_together_in_any_order():
    rows, said = table(), []
    for formula in ("y ~ a + b + total + w", "y ~ w + total + b + a", "y ~ total + a + w + b"):
        found = meaning(evidence(lw.fit(rows, formula)))
        said.append((found.lead, found.effects))
    assert said[0] == said[1] == said[2]
    assert "together matter most, then w." in said[0][0]
    order = np.argsort(rows["a"])
    predicted = smf.ols("y ~ a + b + w", rows).fit().predict(rows | {"w": rows["one"]}).to_numpy()
    change = predicted[order[-24:]].mean() - predicted[order[:24]].mean()
    assert_allclose(figures(lw.fit(rows, formula), "Moving a")[1][0], change, atol=0.005)


@pytest.mark.parametrize(
    "bands",
    [
        ["<25", "25-29", "30-35", ">35", "unknown"],
        ["under $5,000", "$5,000 to $9,999", "$10,000 or more"],
        ["(-Inf,5]", "(5,100]", "(100,200]", "(200, Inf]"],
        ["<1l", "1-1.5l", "1.5-2l", ">2l"],
        ["1st", "2nd", "10th"],
    ],
)
def test_bands_are_ordered_by_their_numbers(bands):
    names = sorted(bands)
    assert [names[j] for j in level_order(names, -np.arange(len(names)))] == bands


@pytest.mark.parametrize("names", [["2 years", "6 months"], ["10001", "94110"], ["A1", "A2"]])
def test_other_levels_are_ordered_by_their_effect(names):
    assert level_order(names, np.array([1.0, 0.0])) == [1, 0]


def test_rare_extremes_of_many_levels_are_drawn():
    codes = np.append(np.arange(400) % 40, [40, 41])
    effects = np.append(np.random.default_rng(0).normal(size=40), [9, -9])
    model = lw.fit(
        {"g": [f"g{j}" for j in codes], "y": effects[codes] + np.sin(range(402))}, "y ~ g"
    )
    axes = model.plot("effects").axes[0]
    names = [tick.get_text() for tick in axes.get_xticklabels()]
    assert (names[0], names[-1], len(names)) == ("g41", "g40", 24)
    assert (np.diff(axes.lines[0].get_ydata()) > 0).all()


def test_a_gap_is_named_only_if_it_predicts():
    rows = table(400)
    lacking = rows["w"] > 1.7
    rows |= {"b": np.where(lacking, np.nan, rows["b"])}
    assert not meaning(evidence(lw.fit(rows, "y ~ a + b", missing="fill"))).remarks
    model = lw.fit(rows | {"y": rows["y"] + 5 * lacking}, "y ~ a + b", missing="fill")
    (remark,) = meaning(evidence(model)).remarks
    assert remark.startswith("A gap in b")
    assert 4.5 < float(re.search(r"of (\+[\d.]+)\.", remark)[1]) < 5.5


def test_quantiles_give_ranges_at_round_values():
    (remark,) = meaning(evidence(lw.fit(table(), "y ~ a", quantile=[0.9, 0.1]))).remarks
    ends = [smf.quantreg("y ~ a", table()).fit(q).params.sum() for q in (0.1, 0.9)]
    assert remark.startswith("In 80% of rows y lies between")
    assert f"{ends[0]:.3g} and {ends[1]:.3g} where a is 1" in remark


def test_the_terms_of_the_lasso_are_listed_as_they_enter():
    model = lw.select(table(), "y ~ w + b + a", lasso="auto").model
    assert "in this order: a, b" in meaning(evidence(model)).remarks[0]


def test_validated_intervals_need_no_input_that_left_the_lasso(tmp_path):
    rows = table(300)
    rows["y"] = 2 * rows["a"] + (rows["y"] - 2 * rows["a"] + rows["b"] - 1) * rows["w"] ** 2
    model = lw.select(rows, "y ~ a + w", lasso=[60, 80]).model
    assert model._fitted.estimates[-1, 0] == 0
    found = model.predict({"a": rows["a"]}, interval="validated")
    low, high = found["lower", "upper"].to_numpy().T
    assert 0.9 < ((low < rows["y"]) & (rows["y"] < high)).mean() < 0.99
    model.report(tmp_path / "page.html")
    assert "There is no interval" not in words(tmp_path / "page.html")


@pytest.mark.parametrize(("extra", "said"), [(0, "about as much as"), (1, "more than")])
def test_the_scatter_of_counts_is_put_in_words(extra, said):
    rng = np.random.default_rng(2)
    x, hidden = rng.normal(size=(2, 600))
    model = lw.fit(
        {"x": x, "y": rng.poisson(np.exp(x / 2 + extra * hidden))}, "y ~ x", family="poisson"
    )
    assert f"The counts scatter {said} the poisson" in " ".join(answer(evidence(model)).sure)


@pytest.mark.parametrize(("ridge", "said"), [(0, "can be taken at face"), (2_000, "Do not take")])
def test_probabilities_are_trusted_only_if_they_come_true(ridge, said):
    model = lw.fit(table(2_000), "yes ~ a", ridge=ridge)
    assert said in answer(evidence(model)).sure[0]


def test_a_slight_but_sure_correlation_is_not_denied():
    x, shocks = np.random.default_rng(4).normal(size=(2, 5_000))
    checks = evidence(lw.fit({"x": x, "y": x + shocks + 0.1 * np.roll(shocks, 1)}, "y ~ x")).checks
    assert checks[-1].outcome == "clear"
    assert "only slightly (correlation 0." in checks[-1].message


def test_a_short_equation_is_shown_and_a_long_one_is_not():
    slope = smf.ols("y ~ a", table()).fit().params["a"]
    assert f"{slope:.6g} * a" in meaning(evidence(lw.fit(table(), "y ~ a"))).equation
    assert meaning(evidence(lw.fit(table(), "y ~ many"))).equation == ""


def test_a_dropped_column_has_no_effect_drawn():
    panels = lw.fit(table(), "y ~ a + b + total").plot("effects").axes
    assert [axes.get_xlabel() for axes in panels] == ["a", "b"]


def test_each_response_keeps_its_own_finding():
    rows = table(400)
    rows |= {"u": rows["y"] + rows["a"] ** 2, "v": rows["y"] + rows["b"] ** 2}
    first, second = answer(evidence(lw.fit(rows, "u + v ~ a + b"))).doubts[:2]
    assert first.startswith("For u: The residuals still curve along a")
    assert second.startswith("For v: The residuals still curve along b")


def test_an_unfinished_descent_has_no_headline(tmp_path):
    model = lw.fit(
        table(), "y ~ a", solver=lw.GradientDescent(max_iter=1, start=[0, 50], rate=0.01)
    )
    assert model.report(tmp_path / "page.html") == ()
    top = words(tmp_path / "page.html").partition("Warning")[0]
    assert "Your own case" not in words(tmp_path / "page.html")
    assert "Unfinished" in top
    assert "%" not in top


@pytest.mark.parametrize(
    ("losses", "said"),
    [
        ([2, 1, 2], "falls and then rises"),
        ([2, 1, 1.01], "does not clearly rise"),
        ([1.02, 1, 2], "ends higher"),
        ([1.02, 1, 1.03], "no clear gain or loss"),
    ],
)
def test_a_caption_describes_its_curve(losses, said):
    assert said in search._shape([(loss, 0.05) for loss in losses])


def test_the_words_of_a_search_are_explained():
    found = answer(evidence(lw.select(table(), "y ~ poly(a, 1..2)").model))
    assert [word for word, _ in found.words] == ["RMSE", "Nested validation"]
    assert sum("misses" in sentence for sentence in found.good) == 1


def test_the_fan_has_a_line_for_each_quantile():
    axes = lw.fit(table(), "y ~ a", quantile=[0.9, 0.1]).plot().axes[0]
    assert [line.get_label() for line in axes.lines] == ["0.1", "0.9"]
    x, y = axes.lines[1].get_data()
    assert_allclose(y, smf.quantreg("y ~ a", table()).fit(0.9).predict({"a": x}), atol=1e-3)


def test_a_robust_fit_marks_the_rows_that_it_set_aside():
    rows = table()
    rows["y"][:3] += 8
    marks = lw.fit(rows, "y ~ a + b + g", robust=True).plot("predicted").axes[0].collections[1]
    assert_allclose(marks.get_offsets()[:, 1], rows["y"][:3])


@pytest.mark.parametrize("loss", [{"robust": True}, {"quantile": [0.1, 0.5]}])
def test_wild_rows_that_a_fit_resists_do_not_flatten_its_plots(loss):
    rows = table()
    rows["y"][:3] += 1_000
    model = lw.fit(rows, "y ~ a + b", **loss)
    for name in ("effects", "residuals"):
        axes = model.plot(name).axes[0]
        assert np.ptp(axes.get_ylim()) < 2 * np.ptp(rows["y"][3:])
        (marks,) = (each for each in axes.collections if each.get_label() == "off the scale")
        assert len(marks.get_offsets()) == 3


def test_a_fan_of_quantiles_is_not_called_a_band_of_doubt():
    one, two = (lw.fit(table(), "y ~ smooth(a)", quantile=q) for q in (0.5, [0.1, 0.9]))
    assert "bands" in " ".join(answer(evidence(one)).sure)
    assert "bands" not in " ".join(answer(evidence(two)).sure)


def test_absorbed_levels_are_drawn_in_order_about_their_mean():
    axes = lw.fit(table(), "y ~ a | g").plot("levels").axes[0]
    effects = smf.ols("y ~ 0 + g + a", table()).fit().params[:3].sort_values()
    assert_allclose(axes.lines[1].get_xdata(), effects - effects.mean(), atol=1e-7)
    assert [f"g[{tick.get_text()}]" for tick in axes.get_yticklabels()] == [*effects.index[::-1]]


def test_only_inputs_that_share_a_term_are_drawn_as_pairs():
    axes = lw.fit(table(), "z ~ a * b + w").plot("pairs").axes[0]
    assert {axes.get_xlabel(), axes.get_ylabel()} == {"a", "b"}
    with pytest.raises(lw.OptionError, match="does not apply"):
        lw.fit(table(), "z ~ a + b").plot("pairs")


def test_reports_from_threads_never_touch_the_callers_settings(tmp_path):
    model, done = lw.fit(table(), "y ~ a"), threading.Event()
    model.report(tmp_path / "plain.html")
    with matplotlib.rc_context({"text.color": "yellow"}), ThreadPoolExecutor(3) as pool:
        before = dict(dict.items(matplotlib.rcParams))

        def watch():
            while not done.wait(0.01):
                assert dict(dict.items(matplotlib.rcParams)) == before

        watcher = pool.submit(watch)
        try:
            list(pool.map(model.report, [tmp_path / "0.html", tmp_path / "1.html"]))
        finally:
            done.set()
        watcher.result()
    assert len({path.read_bytes() for path in tmp_path.iterdir()}) == 1
