"""A mixed model's line for each level, about that of the population."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from leastwise.design.categorical import Category
from leastwise.design.terms import Term
from leastwise.formula.syntax import quote
from leastwise.report.evidence import Evidence
from leastwise.report.grid import Axis, grouping_columns
from leastwise.report.plots import canvas
from leastwise.report.plots.canvas import BLUE, RED, Panel, Plot
from leastwise.report.plots.curves import quantity

_MOST_LINES, _MOST_PANELS, _STEPS = 60, 4, 40


def lines(evidence: Evidence) -> Plot | None:
    """Along each input that has a slope by level, or else along the strongest number."""
    fitted, grid = evidence.fitted, evidence.grid
    if not fitted.mixed or grid is None or len(fitted.outputs) > 1:
        return None
    design, panels = fitted.design, list[Panel]()
    numbers = [axis for axis in (*evidence.ranked_axes, *grid.axes) if not axis.levels]
    for term in design.shrunk_terms:
        if tuple(map(quote, grouping_columns(term))) != term.factors:
            continue  # no column can be set to a level of an expression
        variables = {v for column in design.effects_of(term).columns for v, _ in column.powers}
        read = {design.variables[v].expression for v in variables}
        sloped = [axis for axis in dict.fromkeys(numbers) if quote(axis.name) in read]
        panels += [Panel(partial(_draw, evidence, term, along)) for along in sloped or numbers[:1]]
    caption = (
        "Each thin line is the fit for one level, and the thick one is for a level with no effect "
        "of its own. A level with few rows is drawn toward it. Any other inputs are at "
        "typical values."
    )
    return Plot("The line of each level", caption, panels[:_MOST_PANELS]) if panels else None


def _draw(evidence: Evidence, term: Term, along: Axis, axes: Axes) -> None:
    fitted, grid, sample = evidence.fitted, evidence.grid, evidence.sample
    assert grid is not None
    category, k = fitted.design.category_of(term), -1
    count = len(category.levels)
    shown = np.unique(np.linspace(0, count - 1, min(count, _MOST_LINES)).astype(np.intp))
    steps, levels = along.steps(_STEPS), _columns(category, shown.repeat(_STEPS))
    own = grid.predict({along.name: np.tile(steps, len(shown)), **levels})[0, k]
    if sample is not None and evidence.outputs and len(grid.axes) == 1 + len(levels):
        canvas.scatter(
            axes, evidence.seen(along.name), evidence.in_units(sample.y[sample.points], 0)
        )
    drawn = axes.plot(steps, own.reshape(-1, _STEPS).T, color=BLUE, alpha=0.55, linewidth=0.9)
    some = f"{len(shown)} of {count:,} levels of" if len(shown) < count else "each"
    drawn[0].set_label(canvas.plain(f"{some} {category.name}", 36))
    typical = grid.predict({along.name: steps})[0, k]
    axes.plot(steps, typical, color=RED, linewidth=2.6, label="typical", zorder=canvas.FIT_LAYER)
    canvas.label(axes, "", quantity(evidence, 0))
    canvas.mark_axis(axes, along)
    canvas.legend(axes)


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
