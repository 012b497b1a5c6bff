"""What the plots draw, on simulated tables, against statsmodels."""

import subprocess
import sys

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from report.models import table

import leastwise as lw
from leastwise.report.evidence import gather
from leastwise.report.plots.descent import Landscape


def line(figure, label, panel=0):
    return next(each for each in figure.axes[panel].lines if each.get_label() == label).get_data()


def test_the_curve_and_its_bands_are_those_of_statsmodels():
    rows = table()
    figure = lw.fit(rows, "y ~ poly(a, 2)").plot()
    x, y = line(figure, "fit")
    oracle = sm.OLS(rows["y"], np.vander(rows["a"], 3)).fit()
    assert_allclose(y, oracle.predict(np.vander(x, 3)))
    points, wide, narrow = figure.axes[0].collections
    assert_allclose(points.get_offsets(), np.column_stack([rows["a"], rows["y"]]))
    for band, of_rows in ((wide, True), (narrow, False)):
        x, y = band.get_paths()[0].vertices.T
        bounds = oracle.get_prediction(np.vander(x, 3)).conf_int(obs=of_rows)
        assert np.abs(bounds - y[:, None]).min(axis=1).max() < 1e-9


def test_effects_show_partial_residuals_strongest_first():
    rows = table()
    first, second = lw.fit(rows, "y ~ b + a").plot("effects").axes
    assert (first.get_xlabel(), second.get_xlabel()) == ("a", "b")
    oracle = sm.OLS(rows["y"], np.column_stack([rows["a"], rows["b"], rows["one"]])).fit()
    drawn = first.collections[0].get_offsets()[:, 1]
    assert np.ptp(drawn - oracle.params[0] * rows["a"] - oracle.resid) < 1e-9


def test_basis_functions_are_the_weighted_waves():
    rows = table()
    figure = lw.fit(rows, "y ~ fourier(a, 1, period=7)").plot("basis")
    angle = 2 * np.pi * rows["a"] / 7
    oracle = sm.OLS(rows["y"], np.column_stack([np.sin(angle), np.cos(angle), rows["one"]])).fit()
    x, y = figure.axes[0].lines[0].get_data()
    assert_allclose(y, oracle.params[0] * np.sin(2 * np.pi * x / 7), atol=1e-9)


def test_the_boundary_lies_at_even_odds():
    rows = table()
    axes = lw.fit(rows, "yes ~ a + b").plot().axes[0]
    oracle = sm.Logit(rows["yes"], np.column_stack([rows["a"], rows["b"], rows["one"]])).fit(disp=0)
    edge = next(c for c in axes.collections if getattr(c, "filled", True) is False)
    points = edge.get_paths()[0].vertices
    assert_allclose(oracle.predict(np.column_stack([points, np.ones(len(points))])), 0.5, atol=1e-3)


def test_confusion_counts_actual_by_predicted():
    rows = table()
    axes = lw.fit(rows, "yes ~ a").plot("confusion").axes[0]
    oracle = sm.Logit(rows["yes"], np.vander(rows["a"], 2)).fit(disp=0).pred_table()
    assert [int(text.get_text()) for text in axes.texts] == oracle.ravel().tolist()


def test_a_large_sorted_table_is_sampled_evenly_whatever_the_threads():
    x = np.linspace(0, 1, 300_000)
    model = lw.fit({"x": x, "y": np.sin(9 * x)}, "y ~ x")
    one, two = (
        model.plot(threads=n, block_rows=50_000).axes[0].collections[0].get_offsets()
        for n in (1, 2)
    )
    assert len(one) == 2_000
    assert np.array_equal(one, two)
    assert np.histogram(one[:, 0], 10, (0, 1))[0].min() > 150


def test_search_plots_draw_the_candidates():
    found = lw.select(table(), "y ~ poly(a, 1..4)", ridge=[0, 1, 100])
    best = found.candidates.sort("cv_loss").unique("size", keep="first").sort("size")
    assert_allclose(line(found.plot("size"), "validation"), best["size", "cv_loss"].to_numpy().T)
    tried = found.candidates.filter(formula=found.best.formula)
    assert_allclose(line(found.plot("ridge"), "training")[1], tried["train_loss"])
    assert_allclose(line(found.plot("learning"), "validation")[1], found.learning_curve["cv_loss"])


@pytest.mark.parametrize(
    ("formula", "ridge"),
    [("y ~ above", 0), ("y ~ above", 30), ("yes ~ above", 0), ("yes ~ above", 5)],
)
def test_the_cost_surface_passes_through_the_solvers_costs(formula, ridge):
    model = lw.fit(table(), formula, solver="gd", ridge=ridge)
    with model._plotted_rows(None, {}) as rows:
        landscape = Landscape(gather(model._fitted, rows))
    solver = model._fitted.solver
    assert_allclose(
        landscape.costs(landscape.path), np.take(solver.cost, solver.path_steps), rtol=1e-7
    )


def test_dates_are_ticked_where_they_fall():
    axes = lw.fit(table(), "y ~ day").plot().axes[0]
    ticks = {tick.get_text(): tick.get_position()[0] for tick in axes.get_xticklabels()}
    assert ticks["Mar"] == np.datetime64("2024-03-01").astype(int)


def test_names_are_not_read_as_mathematics_or_hidden():
    figure = lw.fit(table(), "y ~ a + h").plot()
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert len(figure.axes[0].get_legend().get_texts()) == 2


def test_a_wrong_name_lists_the_plots_that_apply(tmp_path):
    model = lw.fit(table(), "y ~ a")
    with pytest.raises(lw.OptionError, match=r'"roc" does not apply.*\n.*curve.*residuals'):
        model.plot("roc")
    with pytest.raises(lw.OptionError, match="does not exist"):
        model.plot("pie")
    model.save(tmp_path / "model.json")
    with pytest.raises(lw.OptionError, match="need a table"):
        lw.load(tmp_path / "model.json").plot("residuals")


def test_plotting_libraries_load_late_and_keep_their_settings(tmp_path):
    script = """
import sys, leastwise as lw, leastwise.report
model = lw.fit({"x": [1, 2, 3, 5], "y": [1, 3, 2, 5]}, "y ~ x")
assert "jinja2" not in sys.modules
model._repr_html_()
assert "matplotlib" not in sys.modules
import matplotlib
matplotlib.rcParams["lines.linewidth"] = 7
before = dict(dict.items(matplotlib.rcParams))  # any other copy picks a backend, through pyplot
model.plot(), model.report("page.html")
assert dict(dict.items(matplotlib.rcParams)) == before and "matplotlib.pyplot" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path)
