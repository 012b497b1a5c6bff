"""Predictions over two inputs: the fitted surface, and a classifier's decision boundary."""

from dataclasses import replace
from functools import partial
from itertools import combinations

import numpy as np
from matplotlib.axes import Axes

from leastwise.numeric import Matrix, Vector
from leastwise.report.evidence import Evidence
from leastwise.report.grid import Axis
from leastwise.report.plots import canvas
from leastwise.report.plots.canvas import COLOURS, MARKERS, Panel, Plot, plain
from leastwise.report.plots.curves import draw_curve, quantity

_STEPS, _MOST_PAIRS = 120, 6


def surface(evidence: Evidence) -> Plot | None:
    if not evidence.outputs or not (pair := _pair(evidence)):
        return None
    caption = "Colour is the prediction; trust it only near the rows. "
    if len(evidence.fitted.predictors) > 2:
        caption += "These are the two strongest numeric inputs; the others are at typical values."
    elif evidence.sample:
        caption += "Rows are coloured by their actual value, so those that stand out fit badly."
    panels = [Panel(partial(_draw_surface, evidence, *pair, k)) for k in evidence.outputs]
    return Plot("The fitted surface", caption, panels)


def boundary(evidence: Evidence) -> Plot | None:
    if evidence.outputs or not (pair := _pair(evidence)):
        return None
    caption = "Each region is where one class is predicted. "
    if len(evidence.ranked_axes) > 2:
        caption += (
            "These are the two strongest numeric inputs, with the others at typical values, so a "
            "row on the wrong side may still be predicted rightly. "
        )
    if len(evidence.fitted.design.output_names) > len(COLOURS):
        caption += "There are more classes than colours, so regions are named instead."
    panel = Panel(partial(_draw_boundary, evidence, *pair), 4)
    return Plot("The decision boundary", caption, [panel])


def pairs(evidence: Evidence) -> Plot | None:
    """For the inputs that share a term: a surface for two numbers, and else a curve by level."""
    fitted = evidence.fitted
    if fitted.design.width > 5_000 or (not evidence.outputs and fitted.outputs[1:]):
        return None
    columns = {axis.name: set(evidence.grid.columns[axis.name]) for axis in evidence.ranked_axes}
    moving = set(np.flatnonzero(np.nan_to_num(fitted.estimates).any(axis=1)).tolist())
    found = [
        (a, b)
        for a, b in combinations(evidence.ranked_axes, 2)
        if columns[a.name] & columns[b.name] & moving
    ]
    k, panels = (evidence.outputs or [1])[0], []
    for pair in found[:_MOST_PAIRS]:
        along, by = sorted(pair, key=lambda axis: -(axis.n_levels or np.inf))
        if by.levels:
            some = canvas.spaced(len(by.levels), len(COLOURS))
            by = replace(by, levels=tuple(by.levels[j] for j in some))
            panels.append(Panel(partial(draw_curve, evidence, along, by, k, True)))
        else:
            panels.append(Panel(partial(_draw_surface, evidence, along, by, k)))
    caption = (
        "The prediction over two inputs whose effects depend on each other, with the rest at "
        "typical values. Trust it only where there are rows."
    )
    if len(found) > _MOST_PAIRS:
        caption += f" These are {_MOST_PAIRS} of {len(found):,} pairs, of the strongest inputs."
    return Plot("Inputs that act together", caption, panels) if panels else None


def _pair(evidence: Evidence) -> tuple[Axis, Axis] | None:
    strongest = [axis for axis in evidence.ranked_axes if not axis.levels][:2]
    if len(strongest) < 2 or evidence.fitted.design.width > 5_000:
        return None
    first, second = sorted(strongest, key=lambda axis: evidence.fitted.predictors.index(axis.name))
    return first, second


def _plane(evidence: Evidence, across: Axis, up: Axis, axes: Axes) -> tuple[Vector, Vector, Matrix]:
    """The steps of both inputs, and the predictions by output, row and column."""
    x, y = across.steps(_STEPS), up.steps(_STEPS)
    varied = {across.name: np.tile(x, _STEPS), up.name: y.repeat(_STEPS)}
    canvas.mark_axis(axes, across)
    canvas.mark_axis(axes, up, vertical=True)
    axes.grid(False)
    return x, y, evidence.grid.predict(varied)[0].reshape(-1, _STEPS, _STEPS)


def _draw_surface(evidence: Evidence, across: Axis, up: Axis, k: int, axes: Axes) -> None:
    x, y, values = _plane(evidence, across, up, axes)
    image = axes.pcolormesh(x, y, values[k], cmap="viridis", rasterized=True)
    axes.figure.colorbar(image, ax=axes, label=plain(quantity(evidence, k), 32))
    if sample := evidence.sample:
        points = evidence.points[:: 1 + len(evidence.points) // 700]
        x, y = (sample.columns[axis.name][points] for axis in (across, up))
        if len(evidence.fitted.predictors) > 2 or not evidence.outputs:
            canvas.scatter(axes, x, y, color="white")
        else:
            actual = evidence.in_units(sample.y[points], k)
            image.set_clim(*np.quantile(actual, [0, 1]))
            fill = image.to_rgba(actual)
            canvas.scatter(
                axes, x, y, color=fill, edgecolors="white", s=16, alpha=1, linewidths=0.4
            )


def _draw_boundary(evidence: Evidence, across: Axis, up: Axis, axes: Axes) -> None:
    x, y, values = _plane(evidence, across, up, axes)
    names, sample = evidence.fitted.design.output_names, evidence.sample
    many = len(names) > len(COLOURS)
    for k, name in enumerate(plain(name, 14 if many else 36) for name in names):
        colour, marker = COLOURS[k % len(COLOURS)], MARKERS[(k + k // 8) % len(MARKERS)]
        # The lead over the best rival crosses 0 smoothly, where the winner itself would jump.
        lead = np.nan_to_num(values[k] - np.delete(values, k, axis=0).max(axis=0), nan=-1)
        if lead.max() > 0:
            axes.contourf(x, y, lead, [0, lead.max() + 1], colors=[colour], alpha=0.14)
            if lead.min() < 0:
                axes.contour(x, y, lead, [0], colors="#222222", linewidths=1)
            if many:
                row, column = np.argwhere(lead > 0).mean(axis=0).astype(int)
                axes.text(x[column], y[row], name, ha="center", fontsize=8)
        xs, ys, crowd = np.empty(0), np.empty(0), 1
        if sample:
            points, crowd = evidence.points[sample.y[evidence.points, k] == 1], len(evidence.points)
            xs, ys = (sample.columns[axis.name][points] for axis in (across, up))
        shown = "" if many else name
        canvas.scatter(axes, xs, ys, crowd, color=colour, marker=marker, label=shown, zorder=3)
    axes.use_sticky_edges = False
    axes.margins(0.015)
    canvas.legend(axes, evidence.fitted.response)
