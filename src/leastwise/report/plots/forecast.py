"""A series, and where the model takes it."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes

from leastwise.design.series.timeline import unit_text
from leastwise.errors import LeastwiseError
from leastwise.model.forecast.run import models_mean
from leastwise.model.forecast.table import Forecast
from leastwise.model.forecast.table import forecast as run_forward
from leastwise.notes import counted
from leastwise.report.evidence import Evidence
from leastwise.report.grid import Axis
from leastwise.report.plots.canvas import BLUE, GREY, Panel, Plot, band, mark_axis, plain

_USUAL_AHEAD, _FEWEST_AHEAD = 12, 3
_PAST_PER_AHEAD, _MOST_UNITS = 6, 4


def forecast(evidence: Evidence) -> Plot | None:
    """None unless the model has a clock, and the table all the inputs of a few periods more."""
    fitted = evidence.fitted
    if evidence.rows is None or not models_mean(fitted):
        return None
    ahead = len(fitted.series.errors) if fitted.series else _USUAL_AHEAD
    run = partial(run_forward, fitted, evidence.rows, shown=(_PAST_PER_AHEAD * ahead, _MOST_UNITS))
    try:
        found = run(ahead)
        n_known = int((~found.history.gaps(found.response)).sum(axis=1).max())
        if n_known < 3 * ahead and not fitted.series:
            found = run(max(n_known // 3, _FEWEST_AHEAD))
    except LeastwiseError:
        return None
    n_units, ahead = found.flags.shape
    if ahead < _FEWEST_AHEAD or np.isnan(found.values[0]).all():
        return None
    caption = f"The latest periods, and the model run {counted(ahead, 'period')} past the last."
    if np.isnan(found.values[1]).all():
        caption += " It has no intervals there: leastwise forecast says why."
    if found.history.group:
        caption += f" The forecast command gives every {found.history.group}."
    interval = f"{fitted.settings.level * 100:g}% interval"
    panels = [Panel(partial(_draw, found, unit, interval)) for unit in range(n_units)]
    return Plot("Forecast", caption, panels)


def _draw(found: Forecast, unit: int, interval: str, axes: Axes) -> None:
    history, (middle, lower, upper) = found.history, found.values[:, unit]
    times, known = history.values(history.clock.column)[unit], history.values(found.response)[unit]
    ahead, first = times[history.n_past :], int(np.argmax(~np.isnan(known)))
    axes.plot(times, known, ".-", color=GREY, linewidth=1.1, markersize=2.5, label="actual")
    joined = np.append(known[history.n_past - 1], middle)
    axes.plot(times[history.n_past - 1 :], joined, color=BLUE, linewidth=1.8, label="forecast")
    if not np.isnan(lower).all():
        band(axes, ahead, lower, upper, 0.18, label=interval)
    mark_axis(axes, Axis(history.clock.column, history.clock.kind, 0.0, times[first], times[-1]))
    within = unit_text(history.block, history.group, history.rows[unit, 0])
    axes.set_ylabel(plain(found.response + within, 36))
