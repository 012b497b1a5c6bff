"""How a numeric response's predictions miss."""

from collections.abc import Callable
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from scipy import special

from leastwise.numeric import Vector
from leastwise.report.evidence import Evidence
from leastwise.report.plots import canvas
from leastwise.report.plots.canvas import BLUE, RED, Panel, Plot

_WILD = 10  # a residual, in interquartile ranges


def predicted(evidence: Evidence) -> Plot | None:
    if evidence.fitted.settings.quantile:
        return None  # a quantile is not meant to be near each row
    caption = "The closer the rows lie to the diagonal, the better the predictions."
    return _plot(evidence, "Predicted against actual", caption, _draw_predicted)


def residuals(evidence: Evidence) -> Plot | None:
    caption = "How far each row lies from its prediction, on a scale where 95% should be within ±2."
    caption = "Actual minus predicted." if evidence.has_plain_residuals else caption
    caption += " An even band around 0 is good; a bend means a missing term, and a funnel means "
    caption += "unequal spread."
    if quantiles := evidence.fitted.settings.quantile:
        share = quantiles[evidence.outputs[0]]
        caption = f"Actual minus predicted. About {100 * share:g}% should lie below 0 all along."
    return _plot(evidence, "Residuals", caption, _draw_residuals)


def qq(evidence: Evidence) -> Plot | None:
    if evidence.fitted.settings.quantile:
        return None  # it assumes nothing of the errors' shape
    errors = "Normal errors follow"
    if not evidence.has_plain_residuals:
        errors = f"If the {evidence.fitted.family} family is right, the points follow"
    caption = (
        f"{errors} the line, mostly within the band. Ends that turn away mean more extreme rows, "
        "or fewer, than prediction intervals assume."
    )
    return _plot(evidence, "Normal Q-Q", caption, _draw_qq)


def order(evidence: Evidence) -> Plot | None:
    caption = "Waves or steps mean that neighbouring rows share something the model lacks."
    return _plot(evidence, "Residuals in file order", caption, _draw_order)


def _plot(
    evidence: Evidence, title: str, caption: str, draw: Callable[[Evidence, int, Axes], None]
) -> Plot | None:
    panels = [Panel(partial(draw, evidence, k)) for k in evidence.outputs]
    return Plot(title, caption, panels) if panels and evidence.sample is not None else None


def _residuals(evidence: Evidence, k: int) -> tuple[Vector, str]:
    """Scaled so that all should have the same spread, and their name."""
    fitted, sample = evidence.fitted, evidence.sampled
    if not evidence.has_plain_residuals:
        return evidence.quantile_residuals, f"quantile residual of {fitted.outputs[k]}"
    values = evidence.in_units(sample.y, k) - evidence.predicted(sample.eta, k)
    name = f"{'weighted ' * bool(fitted.settings.weights)}residual of {fitted.outputs[k]}"
    return values * np.sqrt(sample.weights), name


def _draw_predicted(evidence: Evidence, k: int, axes: Axes) -> None:
    y, x = evidence.actual_and_fit(k)
    scatter_rows(evidence, axes, x, y)
    both = np.append(x, in_view(evidence, y))
    ends = [both.min(), both.max()]
    axes.plot(ends, ends, color=BLUE, linewidth=1.6)
    name = evidence.fitted.outputs[k]
    canvas.label(axes, f"predicted {name}", f"actual {name}")


def _draw_residuals(evidence: Evidence, k: int, axes: Axes) -> None:
    x, (y, name) = evidence.predicted(evidence.sampled.eta, k), _residuals(evidence, k)
    _draw_band(evidence, axes, x, y)
    canvas.label(axes, f"predicted {evidence.fitted.outputs[k]}", name)


def _draw_order(evidence: Evidence, k: int, axes: Axes) -> None:
    assert evidence.scores is not None
    y, name = _residuals(evidence, k)
    _draw_band(evidence, axes, np.linspace(1, evidence.scores.rows.used, len(y)), y)
    canvas.label(axes, "position among the rows used", name)


def scatter_rows(evidence: Evidence, axes: Axes, x: Vector, y: Vector, name: str = "") -> None:
    """The sample's points, with a cross for each that a robust fit set aside."""
    drawn = in_view(evidence, y)
    off = np.abs(drawn - y) > 0
    aside = evidence.set_aside[evidence.points] & ~off
    canvas.scatter(axes, x[~aside & ~off], y[~aside & ~off], label=name)
    for rows, marker, label in ((aside, "X", "set aside"), (off, "D", "off the scale")):
        if rows.any():
            canvas.scatter(axes, x[rows], drawn[rows], color=RED, marker=marker, label=label)


def in_view(evidence: Evidence, y: Vector) -> Vector:
    """The points' heights, with any wild row that the fit resists drawn near the others."""
    if evidence.fitted.distribution.is_likelihood:
        return y
    misses = np.subtract(*evidence.actual_and_fit(evidence.outputs[0]))
    low, middle, high = np.quantile(misses, [0.25, 0.5, 0.75])
    usual = y[(np.abs(misses - middle) < _WILD * (high - low)) & np.isfinite(y)]
    margin = np.ptp(usual) / 4 if len(usual) else 0
    return np.clip(y, usual.min() - margin, usual.max() + margin) if margin else y


def _draw_band(evidence: Evidence, axes: Axes, x: Vector, y: Vector) -> None:
    scatter_rows(evidence, axes, x[evidence.points], y[evidence.points])
    axes.axhline(0, color=BLUE, linewidth=1.4)
    x, y = x[~evidence.set_aside], y[~evidence.set_aside]
    # Equal values share a bin, lest their order in the file look like a trend.
    edges = np.quantile(x, np.linspace(0, 1, min(len(x) // 15, int(len(x) ** 0.4), 25) + 1)[1:-1])
    bins = np.unique(np.searchsorted(edges, x), return_inverse=True)[1]
    if bins.max() >= 2:
        across, up = (np.bincount(bins, values) / np.bincount(bins) for values in (x, y))
        name = "local average"
        if quantiles := evidence.fitted.settings.quantile:
            share, name = quantiles[evidence.outputs[0]], "local quantile"
            up = np.array([np.quantile(y[bins == j], share) for j in range(len(up))])
        axes.plot(across, up, "--", color=RED, linewidth=1.8, label=name)


def _draw_qq(evidence: Evidence, k: int, axes: Axes) -> None:
    values, name = _residuals(evidence, k)
    values, n = np.sort(values), len(values)
    # The tails matter most, so all of their rows are kept and the middle is thinned.
    every = np.arange(n)
    kept = every[(np.minimum(every, n - 1 - every) < 80) | (every % (1 + n // 300) == 0)]
    normal = special.ndtri((kept + 0.625) / (n + 0.25))
    low, middle, high = np.quantile(values, [0.25, 0.5, 0.75])
    resistant = n >= 50 or evidence.fitted.settings.robust
    spread = (high - low) / 1.349 if resistant and high > low else values.std()
    if not evidence.has_plain_residuals:
        middle, spread = 0.0, 1.0
    bounds = special.ndtri(special.betaincinv(kept + 1, n - kept, [[0.025], [0.975]]))
    canvas.band(axes, normal, middle + spread * bounds[0], middle + spread * bounds[1], 0.14)
    axes.plot(normal, middle + spread * normal, color=BLUE, linewidth=1.4)
    canvas.scatter(axes, normal, values[kept])
    canvas.label(axes, "normal quantile", name)
