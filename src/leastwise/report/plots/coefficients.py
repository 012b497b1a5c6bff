"""Coefficients with their intervals."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes

from leastwise.checks.run import MOST_OUTPUTS
from leastwise.model.document import intervals
from leastwise.model.fitted import Fitted
from leastwise.numeric import Indices
from leastwise.report.evidence import Evidence
from leastwise.report.plots import canvas
from leastwise.report.plots.canvas import BLUE, GREY, Panel, Plot, plain
from leastwise.report.tables import level_columns, readable_terms

_MOST_TERMS = 25


def coefficients(evidence: Evidence) -> Plot:
    fitted, panels = evidence.fitted, []
    for k in range(min(len(fitted.outputs), MOST_OUTPUTS)):
        terms = _shown_terms(fitted, k)
        panels.append(Panel(partial(_draw, fitted, k, terms), canvas.LOW))
    caption = "Each is in its own term's units, so a longer reach is not a stronger effect. "
    if fitted.gives_errors or fitted.anderson_rubin:
        caption += f"Bars are {fitted.settings.level * 100:g}% intervals; hollow marks could be 0. "
    if (count := len(_candidates(fitted))) > _MOST_TERMS:
        which = "clearest" if fitted.gives_errors else "largest"
        caption += f"These are the {_MOST_TERMS} {which} of {count:,}. "
    if len(panels) < len(fitted.outputs):
        caption += f"The first {len(panels)} of {len(fitted.outputs)} outputs are shown."
    return Plot("Coefficients", caption, panels)


def _candidates(fitted: Fitted) -> Indices:
    """The coefficients that can be read alone or, if there is none, all that are listed."""
    terms = readable_terms(fitted)
    if fitted.settings.lasso:
        terms = terms[(fitted.estimates[terms] != 0).any(axis=1)]
    return terms if len(terms) else np.arange(len(fitted.design.names))[fitted.listed]


@np.errstate(divide="ignore", invalid="ignore")
def _shown_terms(fitted: Fitted, k: int) -> Indices:
    estimates, errors = fitted.estimates[:, k], fitted.std_errors[:, k]
    terms = _candidates(fitted)
    terms = terms[np.isfinite(estimates[terms])]
    strength = np.abs(estimates / errors if fitted.gives_errors else estimates)[terms]
    places = np.arange(len(estimates))
    for columns in level_columns(fitted):
        places[columns] = sorted(columns)
    shown = terms[np.argsort(-strength, kind="stable")[:_MOST_TERMS]]
    return shown[np.argsort(places[shown])]


def _draw(fitted: Fitted, k: int, terms: Indices, axes: Axes) -> None:
    estimates, places = fitted.estimates[terms, k], np.arange(len(terms))
    low, high = intervals(fitted)[:, terms, k]
    axes.axvline(0, color=GREY, linewidth=1)
    if (closed := np.isfinite(low) & np.isfinite(high)).any():
        axes.hlines(places[closed], low[closed], high[closed], color=BLUE, linewidth=1.8)
    faces = np.where(((low < 0) & (high > 0)) | (estimates == 0), "white", BLUE).tolist()
    axes.scatter(estimates, places, s=28, facecolors=faces, edgecolors=BLUE, zorder=3)
    canvas.name_rows(axes, [fitted.design.names[j] for j in terms])
    axes.locator_params(axis="x", nbins=4)
    effect = plain(f"effect on {canvas.on_link(fitted, k)}", 28)
    axes.set_xlabel("value of the parameter" if fitted.design.curve else effect)
