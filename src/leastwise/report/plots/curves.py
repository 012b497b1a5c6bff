"""Predictions along one input: the fitted curve, each input's effect, the basis functions."""

from collections import Counter
from functools import cache, partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from leastwise.design.usage import numeric_inputs
from leastwise.formula.syntax import quote
from leastwise.model.smoothing import random_columns
from leastwise.notes import listing
from leastwise.numeric import Matrix, Vector
from leastwise.render.text import number
from leastwise.report.evidence import Evidence
from leastwise.report.grid import Axis
from leastwise.report.plots import canvas
from leastwise.report.plots.canvas import COLOURS, DASHES, MARKERS, Panel, Plot
from leastwise.report.plots.errors import in_view, scatter_rows

_MOST_PANELS, _MOST_FUNCTIONS = 12, 64
_WIDE_DOSES = 30  # the largest over the least
_EVERY_ROW = Axis("", "text", "all rows", levels=("all rows",), n_levels=1)


def curve(evidence: Evidence) -> Plot | None:
    """For at most one input, or one beside a category of few levels."""
    if not evidence.has_grid or len(evidence.grid.axes) > 2:
        return None
    if len(evidence.grid.effects) < len(evidence.grid.axes) > 1:
        return None  # rows differ in an input that is not drawn
    axes = sorted(evidence.grid.axes, key=lambda axis: -(axis.n_levels or np.inf)) or [_EVERY_ROW]
    along, by = axes[0], axes[1] if len(axes) == 2 else None
    classes = evidence.fitted.design.classes
    if by and not (0 < by.n_levels <= len(COLOURS) and len(classes.levels if classes else "") < 3):
        return None
    if by and len(evidence.fitted.settings.quantile) > 1:
        return None
    subjects = evidence.outputs or [0]
    panels = [Panel(partial(draw_curve, evidence, along, by, k, False)) for k in subjects]
    caption = _bands_caption(evidence, along, prediction=by is None)
    return Plot("The data and the fit" if evidence.sample else "The fit", caption, panels)


def effects(evidence: Evidence) -> Plot | None:
    subjects = evidence.outputs or [0]  # classes share a panel
    shown = evidence.ranked_axes[: _MOST_PANELS // len(subjects)]
    if not shown:
        return None
    span = cache(partial(_span, evidence, shown))

    def draw(along: Axis, k: int, axes: Axes) -> None:
        if evidence.outputs:  # one scale for all inputs, so that a weak one looks weak
            axes.update_datalim([(0, end) for end in span(k)], updatex=False)
        draw_curve(evidence, along, None, k, True, axes)

    panels = [Panel(partial(draw, along, k)) for k in subjects for along in shown]
    caption = "The prediction as one input varies and the others stay at typical values. "
    if len(shown) < len(evidence.ranked_axes):
        caption += f"These are the {len(shown)} strongest of {len(evidence.ranked_axes)} inputs. "
    if evidence.sample and evidence.outputs:
        caption += "Each point is a row, adjusted to those values. "
    unshown = [a.name for a in evidence.grid.axes if a not in evidence.grid.effects]
    if unshown := [name for name in unshown if name != evidence.grid.exposure]:
        caption += f"No effect is drawn for {listing(unshown)}. "
    columns = list(evidence.fitted.design.columns)
    del columns[random_columns(evidence.fitted)]
    if any(len(c.powers) + len(c.parts) > 1 for c in columns):
        caption += "Where inputs interact, other values of the rest give other shapes. "
    if tied := [a.name for axes in evidence.ranked_sets if axes[1:] for a in axes]:
        caption += f"Read the panels of {listing(tied)} together: no row has one move alone. "
    elif evidence.fitted.constraints is not None:
        caption += "Some columns follow exactly from others, so separate effects may be arbitrary. "
    if any(len(axis.levels) < axis.n_levels for axis in shown):
        caption += "Of many levels, the highest, the lowest and the commonest are drawn. "
    caption += _bands_caption(evidence, shown[0], prediction=False)
    return Plot("What each input does", caption, panels)


def basis(evidence: Evidence) -> Plot | None:
    design = evidence.fitted.design
    panels: list[Panel] = []
    if not evidence.outputs or not evidence.has_grid or design.width >= 5_000 or design.curve:
        return None
    uses = Counter(j for columns in evidence.grid.columns.values() for j in columns)
    # Nobody chose a smooth's basis, and the indicator of a gap is no part of a curve.
    smooths = [term for term in design.listed_terms if term.kind == "smooth"]
    uses.update(j for term in smooths for j in range(term.start, term.stop))
    uses.update(j for j, name in enumerate(design.names) if name.endswith("[missing]"))
    for axis in evidence.ranked_axes:
        own = [j for j in evidence.grid.columns[axis.name] if uses[j] == 1]
        columns = [j for j in own if numeric_inputs(design, design.columns[j])]
        if len(columns) > 1 and not axis.levels and len(panels) < 4:
            panels.append(Panel(partial(_draw_basis, evidence, axis, columns)))
    caption = "Each thin line is one basis function times its coefficient; together they make the "
    caption += "thick one."
    if any(exponent > 1 for column in design.columns for _, exponent in column.powers):
        caption += " Powers are of the centred input."
    return Plot("How the curve is built", caption, panels) if panels else None


def _span(evidence: Evidence, inputs: list[Axis], k: int) -> list[float]:
    """The lowest and highest value in any of these inputs' panels."""
    sample, grid = evidence.sample, evidence.grid
    interval = "confidence" if has_bands(evidence) else None
    drawn = slice(None) if evidence.fitted.settings.quantile else k
    parts = [grid.predict({a.name: a.steps(40)}, interval)[:, drawn].ravel() for a in inputs]
    if sample is not None:
        parts += [in_view(evidence, _partial_residuals(evidence, along, k)) for along in inputs]
    values = np.concatenate(parts)
    values = values[np.isfinite(values)]
    return [values.min(), values.max()] if len(values) else []


def _partial_residuals(evidence: Evidence, along: Axis, k: int) -> Vector:
    actual, fit = evidence.actual_and_fit(k)
    seen = evidence.sampled.columns[along.name][evidence.points]
    held: Vector = evidence.grid.predict({along.name: seen})[0, k]
    link = evidence.fitted.distribution.link
    # A residual is carried over on the link's scale: under a log link, as a ratio.
    with np.errstate(all="ignore"):
        here, there = (link.slope(link.eta(mean), mean) for mean in (held, fit))
        moved: Vector = held + (actual - fit) * here / there
    return np.where(np.isfinite(moved), moved, np.nan)


def has_bands(evidence: Evidence) -> bool:
    """Whether curves are drawn with their confidence intervals."""
    fitted, classes = evidence.fitted, evidence.fitted.design.classes
    if fitted.uncertainty is None or fitted.design.without_absorbed() is not fitted.design:
        return False
    if len(fitted.settings.quantile) > 1:
        return False  # the fan is shaded instead
    return classes is None or (fitted.gives_probabilities and len(classes.levels) <= len(COLOURS))


def _has_row_bands(evidence: Evidence) -> bool:
    # With weights the band depends on the weight of the new row.
    settings = evidence.fitted.settings
    if settings.precisions is not None or settings.quantile:
        return False
    return has_bands(evidence) and bool(evidence.outputs)


def _bands_caption(evidence: Evidence, along: Axis, *, prediction: bool) -> str:
    level, classes = f"{evidence.fitted.settings.level * 100:g}%", evidence.fitted.design.classes
    text = ""
    if has_bands(evidence):
        text = f"Bands and bars are {level} confidence intervals for the fit."
    if prediction and _has_row_bands(evidence):
        text = (
            f"The narrow {'bar' if along.levels else 'band'} is the {level} confidence interval "
            f"for the average; the wide one should hold {level} of new rows."
        )
    if len(quantiles := evidence.fitted.settings.quantile) > 1:
        share = 100 * (max(quantiles) - min(quantiles))
        text = f"Each line is a quantile; {share:.3g}% of the rows should lie within the fan."
    if evidence.sample and evidence.fitted.rows.filled:
        text += " Rows whose number was filled in are not drawn."
    if classes is not None and len(classes.levels) > len(COLOURS):
        text += f" Only the first {len(COLOURS)} of {len(classes.levels)} classes are drawn."
    return text


def draw_curve(
    evidence: Evidence, along: Axis, by: Axis | None, k: int, held: bool, axes: Axes
) -> None:
    """`held`: other inputs are held fixed, so points are partial residuals."""
    grid, design = evidence.grid, evidence.fitted.design
    steps = along.steps(200 if held and design.width < 50 else 600)
    if least_dose := _least_dose(evidence, along):
        steps = np.union1d(
            np.linspace(along.low, least_dose), np.geomspace(least_dose, along.high, 400)
        )
    interval = "confidence" if has_bands(evidence) else None
    lines: list[tuple[str, Matrix]] = []
    if design.classes is not None and len(design.output_names) == 2:
        k = 1
    if by is not None:
        for level, name in zip(by.steps(0), by.level_names, strict=True):
            varied = {along.name: steps, by.name: np.full(len(steps), level, by.steps(0).dtype)}
            lines.append((name, grid.predict(varied, interval)[:, k]))
    elif design.classes is not None and len(design.output_names) > 2:
        values = grid.predict({along.name: steps}, interval)
        lines = [(name, values[:, j]) for j, name in enumerate(design.output_names[: len(COLOURS)])]
    elif len(evidence.fitted.settings.quantile) > 1:
        _draw_fan(evidence, along, steps, grid.predict({along.name: steps})[0], axes)
    else:
        lines = [("" if held else "fit", grid.predict({along.name: steps}, interval)[:, k])]
    x = along.positions(steps)
    _draw_rows(evidence, along, by, k, held, axes)
    if not held and by is None and _has_row_bands(evidence):
        _, low, high = grid.predict({along.name: steps}, "prediction")[:, k]
        alpha, bar, layer = (0.25, 7, 2) if along.levels else (0.1, 0, 0.6)
        canvas.band(axes, x, low, high, alpha, bar, label="new rows", zorder=layer)
    for j, (name, values) in enumerate(lines):
        shifted = x + _dodge(j, len(lines)) if along.levels else x
        _draw_line(axes, shifted, values, j, canvas.plain(name, 36), discrete=bool(along.levels))
    is_count = along.name == grid.exposure
    canvas.label(axes, "", quantity(evidence, k).removesuffix(evidence.per * is_count))
    canvas.mark_axis(axes, along)
    if least_dose:
        # Linear up to the least dose, so that the controls at 0 have a place.
        axes.set_xscale("symlog", linthresh=least_dose, linscale=0.5, subs=range(2, 10))
        axes.xaxis.set_major_formatter(lambda value, _: number(float(value)))
        axes.autoscale_view()
    if evidence.fitted.gives_probabilities:
        axes.set_ylim(-0.06, 1.06)
    canvas.legend(axes, by.name if by else None)


def _least_dose(evidence: Evidence, along: Axis) -> float:
    """Above 0, if the doses of a sigmoid span enough for a logarithmic axis; else 0."""
    is_sigmoid = evidence.fitted.formula.endswith(f"~ logistic4({quote(along.name)})")
    if not (is_sigmoid and evidence.sample and along.kind == "number") or along.levels:
        return 0.0
    doses = evidence.sample.columns[along.name]
    least = max(float(doses[doses > 0].min(initial=along.high)), along.high * 1e-9)
    return least if along.high >= _WIDE_DOSES * least and np.median(doses) < along.high / 4 else 0.0


def _draw_fan(evidence: Evidence, along: Axis, steps: Any, values: Matrix, axes: Axes) -> None:
    """Shaded between each quantile and its mirror in the order, so darkest in the middle."""
    quantiles, x = evidence.fitted.settings.quantile, along.positions(steps)
    order = np.argsort(quantiles)
    for low, high in zip(order[: len(order) // 2], order[::-1], strict=False):
        canvas.band(axes, x, values[low], values[high], *((0.2, 9) if along.levels else (0.13, 0)))
    for place, k in enumerate(order[:: 1 + (len(order) - 1) // len(COLOURS)]):
        name = f"{quantiles[k]:g}"
        _draw_line(axes, x, values[k][None], place, name, discrete=bool(along.levels))


def quantity(evidence: Evidence, k: int) -> str:
    """What the predictions of output k are of."""
    fitted, names = evidence.fitted, evidence.fitted.design.output_names
    if evidence.outputs:
        return names[k] + evidence.per if len(fitted.settings.quantile) < 2 else fitted.response
    what = "probability" if fitted.gives_probabilities else "score"
    return what if len(names) > 2 else f"{what} that {fitted.response} is {names[1]}"


def _dodge(series: Vector | int, count: int) -> Vector:
    return np.asarray((series - (count - 1) / 2) * 0.7 / count)


def _draw_line(axes: Axes, x: Vector, values: Matrix, j: int, name: str, *, discrete: bool) -> None:
    colour, style = COLOURS[j], dict[str, Any](label=name, zorder=canvas.FIT_LAYER)
    if discrete:
        axes.plot(x, values[0], MARKERS[j], color=colour, mec="white", ms=7, **style)
        if len(values) > 1:
            axes.vlines(x, values[1], values[2], color=colour, linewidth=2.2, zorder=3)
        return
    axes.plot(x, values[0], DASHES[j], color=colour, linewidth=2, **style)
    if len(values) > 1:
        canvas.band(axes, x, values[1], values[2], 0.22, color=colour)


def _draw_rows(
    evidence: Evidence, along: Axis, by: Axis | None, k: int, held: bool, axes: Axes
) -> None:
    sample = evidence.sample
    if sample is None or (held and by is not None):
        return
    if not evidence.outputs and (held or sample.y.shape[1] > 2):
        return
    points = evidence.points
    seen = evidence.seen(along.name) if along.name else along.steps(0).repeat(len(points))
    if not evidence.outputs:
        y = sample.y[points, 1] + canvas.jitter(len(points), 0.03)[::-1]
    elif held:
        y = _partial_residuals(evidence, along, k)
    else:
        y = evidence.in_units(sample.y[points], k)
    x, count = along.positions(seen), len(by.levels) if by else 1
    groups = by.positions(sample.columns[by.name][points]) if by else np.zeros(len(points))
    if along.levels:
        x = x + _dodge(groups, count) + canvas.jitter(len(x), 0.22 / count)
    if by is None:
        scatter_rows(evidence, axes, x, y, "" if held else "rows")
        return
    for j in range(count):
        within = groups == j
        canvas.scatter(axes, x[within], y[within], len(x), color=COLOURS[j], marker=MARKERS[j])


def _draw_basis(evidence: Evidence, along: Axis, columns: list[int], axes: Axes) -> None:
    fitted, grid = evidence.fitted, evidence.grid
    x = along.steps(400)
    matrix, _, defined = grid.linear({along.name: x})
    if not len(defined):
        return
    axes.set_prop_cycle(color=COLOURS[:6])
    x, functions = x[defined], matrix.dense()[:, columns]
    weighted = functions * fitted.coef[columns, 0] / fitted.design.outputs[0].scale
    largest = np.sort(np.argsort(-np.abs(weighted).max(axis=0))[:_MOST_FUNCTIONS])
    some = f"{len(largest)} of " * (len(largest) < len(columns))
    drawn = axes.plot(x, weighted[:, largest], linewidth=1, rasterized=len(largest) > 16)
    drawn[0].set_label(f"{some}{len(columns)} weighted functions")
    axes.plot(x, weighted.sum(axis=1), color="#222222", linewidth=2.2, label="their sum")
    canvas.label(axes, "", f"part of {canvas.on_link(fitted, 0)}")
    canvas.mark_axis(axes, along)
