"""The levels of a category: the estimate of each, and in a mixed model the line of each."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from leastwise.design.categorical import Category
from leastwise.design.design import INTERCEPT
from leastwise.design.terms import Term
from leastwise.formula.syntax import quote
from leastwise.model import document
from leastwise.numeric import Vector
from leastwise.report.evidence import Evidence
from leastwise.report.grid import Axis, grouping_columns, terms_of_levels
from leastwise.report.plots import canvas
from leastwise.report.plots.canvas import BLUE, GREY, RED, Panel, Plot
from leastwise.report.plots.curves import quantity

_MOST_NAMED, _MOST_DRAWN, _MOST_TERMS, _MOST_PANELS = 30, 300, 4, 6
_MOST_LINES, _MOST_SLOPES, _STEPS = 60, 4, 40


def levels(evidence: Evidence) -> Plot | None:
    """For shrunk and absorbed terms."""
    fitted = evidence.fitted
    terms = terms_of_levels(fitted)[:_MOST_TERMS]
    if not terms:
        return None
    caption = "How far each level lies from the average one, with the other inputs the same. "
    if any(term.kind == "shrunk" for term in terms):
        caption += "A shrunk level with few rows is drawn toward 0. "
        if fitted.uncertainty is not None:
            caption += f"Its bar is a {fitted.settings.level * 100:g}% interval."
    panels = [_panel(evidence, term, j) for term in terms for j in range(term.width)]
    return Plot("The effect of each level", caption, panels[:_MOST_PANELS])


def levels_panel(
    category: str, names: Sequence[str], estimates: Vector, reaches: Vector, what: str
) -> Panel:
    """A few levels are named, one to a line; more lie side by side."""

    def draw(axes: Axes) -> None:
        order = np.argsort(estimates)[: np.isfinite(estimates).sum()]
        places = canvas.spaced(len(order), _MOST_DRAWN)
        values, reach = estimates[order[places]], reaches[order[places]]
        if len(names) <= _MOST_NAMED:
            axes.axvline(0, color=GREY, linewidth=1)
            rows = places[::-1]  # the highest on top
            axes.hlines(rows, values - reach, values + reach, color=BLUE, linewidth=1.6)
            axes.plot(values, rows, "o", color=BLUE, markersize=5)
            canvas.name_rows(axes, [names[j] for j in order[::-1]])
            canvas.label(axes, what, category)
        else:
            axes.axhline(0, color=GREY, linewidth=1)
            canvas.band(axes, places + 1, values - reach, values + reach, 0.3, bar=1)
            axes.plot(places + 1, values, ".", color=BLUE, markersize=4)
            canvas.label(axes, f"{len(order):,} levels of {category}, lowest first", what)

    return Panel(draw, canvas.LOW if len(names) <= _MOST_NAMED else canvas.PANEL_SIZE[1])


def _panel(evidence: Evidence, term: Term, effect: int) -> Panel:
    fitted, k = evidence.fitted, evidence.output
    category, at = (
        fitted.design.category_of(term),
        slice(term.start + effect, term.stop, term.width),
    )
    estimates, reaches = fitted.estimates[at, k], document.reaches(fitted)[at, k]
    if term.kind == "absorbed":
        estimates = np.append(0, np.nan_to_num(estimates))
        estimates, reaches = estimates - estimates.mean(), np.full(len(estimates), np.nan)
    what = f"effect on {canvas.on_link(fitted, k)}"
    if term.effects and (name := [n for names in term.effects for n in names][effect]) != INTERCEPT:
        what = f"change in the effect of {name}"
    return levels_panel(category.name, category.levels, estimates, reaches, what)


def lines(evidence: Evidence) -> Plot | None:
    """Along each input that has a slope by level, or else along the strongest number."""
    fitted = evidence.fitted
    if not fitted.mixed or not evidence.has_grid or len(fitted.outputs) > 1:
        return None
    design, panels = fitted.design, list[Panel]()
    numbers = [axis for axis in (*evidence.ranked_axes, *evidence.grid.axes) if not axis.levels]
    for term in design.shrunk_terms:
        if tuple(map(quote, grouping_columns(term))) != term.factors:
            continue  # no column can be set to a level of an expression
        variables = {v for column in design.effects_of(term).columns for v, _ in column.powers}
        read = {design.variables[v].expression for v in variables}
        sloped = [axis for axis in dict.fromkeys(numbers) if quote(axis.name) in read]
        panels += [
            Panel(partial(_draw_lines, evidence, term, along)) for along in sloped or numbers[:1]
        ]
    caption = (
        "Each thin line is the fit for one level, and the thick one is for a level with no effect "
        "of its own. A level with few rows is drawn toward it. Any other inputs are at "
        "typical values."
    )
    return Plot("The line of each level", caption, panels[:_MOST_SLOPES]) if panels else None


def _draw_lines(evidence: Evidence, term: Term, along: Axis, axes: Axes) -> None:
    fitted, grid, sample = evidence.fitted, evidence.grid, evidence.sample
    category, k = fitted.design.category_of(term), -1
    count = len(category.levels)
    shown = canvas.spaced(count, _MOST_LINES)
    steps, levels = along.steps(_STEPS), _columns(category, shown.repeat(_STEPS))
    own = grid.predict({along.name: np.tile(steps, len(shown)), **levels})[0, k]
    if sample is not None and evidence.outputs and len(grid.axes) == 1 + len(levels):
        canvas.scatter(axes, evidence.seen(along.name), evidence.actual_and_fit(0)[0])
    drawn = axes.plot(steps, own.reshape(-1, _STEPS).T, color=BLUE, alpha=0.55, linewidth=0.9)
    some = f"{len(shown)} of {count:,} levels of" if len(shown) < count else "each"
    drawn[0].set_label(canvas.plain(f"{some} {category.name}", 36))
    typical = grid.predict({along.name: steps})[0, k]
    axes.plot(steps, typical, color=RED, linewidth=2.6, label="typical", zorder=canvas.FIT_LAYER)
    canvas.label(axes, "", quantity(evidence, 0))
    canvas.mark_axis(axes, along)


def _columns(category: Category, levels: NDArray[np.intp]) -> dict[str, NDArray[Any]]:
    """The values of the category's columns, at these of its levels."""
    margins, places = category.margins or (category,), [levels]
    if category.margins:
        shape = [len(margin.levels) for margin in margins]
        places = list(np.unravel_index(np.array(category.cells)[levels], shape))
    return {
        own.name: np.array(own.values or own.levels, float if own.values else object)[at]
        for own, at in zip(margins, places, strict=True)
    }
