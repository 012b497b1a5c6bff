"""How a classifier errs. These plots count every row, not a sample."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from leastwise.render.text import count_text
from leastwise.report.evidence import Evidence
from leastwise.report.plots import canvas
from leastwise.report.plots.canvas import BLUE, COLOURS, DASHES, GREY, Panel, Plot
from leastwise.report.reliability import calibration_bins

_MOST_NAMED, _MOST_COUNTED = 25, 10


def confusion(evidence: Evidence) -> Plot | None:
    found, basis = evidence.class_scores[0], evidence.class_basis
    if found is None:
        return None
    caption = f"Right answers lie on the diagonal; shade is the share of the actual class. {basis}"
    height = 3.5 if len(found["classes"]) < 5 else 4.6
    return Plot("Confusion", caption, [Panel(partial(_draw_confusion, found), height)])


def roc(evidence: Evidence) -> Plot | None:
    found, basis = evidence.class_scores[0], evidence.class_basis
    if found is None or found["roc_auc"] is None:
        return None
    caption = "Each point is one threshold. The top left corner is perfect; the diagonal is chance."
    if len(found["classes"]) > len(COLOURS):
        caption += f" These are the {len(COLOURS)} classes that are hardest to tell from the rest."
    return Plot("ROC curve", f"{caption} {basis}", [Panel(partial(_draw_roc, found), 3.9)])


def calibration(evidence: Evidence) -> Plot | None:
    found, basis = evidence.class_scores[0], evidence.class_basis
    if found is None or not evidence.fitted.gives_probabilities:
        return None
    counted = evidence.fitted.settings.weights is None
    caption = "Probabilities can be taken at face value where the points follow the diagonal. "
    caption += "Bars are 95% intervals. " * counted + basis
    return Plot("Calibration", caption, [Panel(partial(_draw_calibration, found, counted))])


def _draw_confusion(found: dict[str, Any], axes: Axes) -> None:
    counts, names = np.array(found["confusion"]), [entry["class"] for entry in found["classes"]]
    totals = counts.sum(axis=1, keepdims=True)
    shares = counts / np.where(totals > 0, totals, 1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="nearest")
    axes.grid(False)
    if len(names) <= _MOST_NAMED:
        canvas.name_ticks(axes, names)
        axes.set_yticks(range(len(names)), [canvas.plain(name, 20) for name in names])
    for (i, j), count in np.ndenumerate(counts) if len(names) <= _MOST_COUNTED else ():
        colour, size = "#ffffff" if shares[i, j] > 0.55 else "#222222", 11 if len(names) < 5 else 8
        text = count_text(count, 3)
        axes.text(j, i, text, ha="center", va="center", color=colour, fontsize=size)
    numbered = " class, by number" * (len(names) > _MOST_NAMED)
    canvas.label(axes, f"predicted{numbered}", f"actual{numbered}")


def _draw_roc(found: dict[str, Any], axes: Axes) -> None:
    classes = found["classes"][len(found["classes"]) == 2 :]
    classes = [entry for entry in classes if entry["roc_curve"]]
    if len(classes) > len(COLOURS):
        classes = sorted(classes, key=lambda entry: entry["roc_auc"])[: len(COLOURS)]
    axes.plot([0, 1], [0, 1], ":", color=GREY, linewidth=1)
    for j, entry in enumerate(classes):
        name = canvas.plain(f"{entry['class']} ({entry['roc_auc']:.3f})", 36)
        axes.plot(*np.array(entry["roc_curve"]).T, DASHES[j], color=COLOURS[j], label=name)
    canvas.label(axes, "false positive rate", "true positive rate")
    canvas.legend(axes, "class (area under the curve)")


def _draw_calibration(found: dict[str, Any], counted: bool, axes: Axes) -> None:
    claimed, observed, n = calibration_bins(found)
    axes.plot([0, 1], [0, 1], ":", color=GREY, linewidth=1)
    if counted:
        # Wilson's interval, which stays sensible at 0 and 1.
        pad = 1.96**2 / n
        reach = np.sqrt(pad * observed * (1 - observed) + pad**2 / 4)
        low, high = (observed + pad / 2 + np.outer([-1, 1], reach)) / (1 + pad)
        axes.vlines(claimed, low, high, color=BLUE, alpha=0.5)
    axes.plot(claimed, observed, "o-", color=BLUE, markersize=5)
    classes = found["classes"]
    subject = classes[1]["class"] if len(classes) == 2 else "the chosen class"
    canvas.label(axes, f"predicted probability of {subject}", "observed share")
