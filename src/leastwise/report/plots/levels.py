"""An estimate for each of many levels, in order of size."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from leastwise.design.design import INTERCEPT
from leastwise.design.terms import Term
from leastwise.model import document
from leastwise.numeric import Vector
from leastwise.report.evidence import Evidence
from leastwise.report.grid import terms_of_levels
from leastwise.report.plots import canvas
from leastwise.report.plots.canvas import BLUE, GREY, Panel, Plot

_MOST_NAMED, _MOST_DRAWN, _MOST_TERMS, _MOST_PANELS = 30, 300, 4, 6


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
    category: str, names: Sequence[str], estimates: Vector, reaches: Vector, quantity: str
) -> Panel:
    """A few levels are named, one to a line; more lie side by side."""
    height = canvas.LOW if len(names) <= _MOST_NAMED else canvas.PANEL_SIZE[1]
    return Panel(partial(_draw, category, names, estimates, reaches, quantity), height)


def _panel(evidence: Evidence, term: Term, effect: int) -> Panel:
    fitted, k = evidence.fitted, (evidence.outputs or [0])[0]
    category, at = (
        fitted.design.category_of(term),
        slice(term.start + effect, term.stop, term.width),
    )
    estimates, reaches = fitted.estimates[at, k], document.reaches(fitted)[at, k]
    if term.kind == "absorbed":
        estimates = np.append(0, np.nan_to_num(estimates))
        estimates, reaches = estimates - estimates.mean(), np.full(len(estimates), np.nan)
    quantity = f"effect on {canvas.on_link(fitted, k)}"
    if term.effects and (name := [n for names in term.effects for n in names][effect]) != INTERCEPT:
        quantity = f"change in the effect of {name}"
    return levels_panel(category.name, category.levels, estimates, reaches, quantity)


def _draw(
    category: str,
    names: Sequence[str],
    estimates: Vector,
    reaches: Vector,
    quantity: str,
    axes: Axes,
) -> None:
    order = np.argsort(estimates)[: np.isfinite(estimates).sum()]
    places = np.unique(np.linspace(0, len(order) - 1, min(len(order), _MOST_DRAWN)).astype(int))
    values, reaches = estimates[order[places]], reaches[order[places]]
    if len(names) <= _MOST_NAMED:
        axes.axvline(0, color=GREY, linewidth=1)
        rows = places[::-1]  # the highest on top
        axes.hlines(rows, values - reaches, values + reaches, color=BLUE, linewidth=1.6)
        axes.plot(values, rows, "o", color=BLUE, markersize=5)
        canvas.name_rows(axes, [names[j] for j in order[::-1]])
        canvas.label(axes, quantity, category)
        return
    axes.axhline(0, color=GREY, linewidth=1)
    axes.vlines(places + 1, values - reaches, values + reaches, color=BLUE, alpha=0.3, linewidth=1)
    axes.plot(places + 1, values, ".", color=BLUE, markersize=4)
    canvas.label(axes, f"{len(order):,} levels of {category}, lowest first", quantity)
