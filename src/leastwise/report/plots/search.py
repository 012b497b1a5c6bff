"""Training and validation error, as `select` measured them."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes

from leastwise.inference.selection import Candidate, SelectionReport
from leastwise.numeric import Vector
from leastwise.render.text import number
from leastwise.report.evidence import Evidence
from leastwise.report.plots import canvas
from leastwise.report.plots.canvas import BLUE, RED, Panel, Plot
from leastwise.report.tables import loss_name


def size(evidence: Evidence) -> Plot | None:
    selection = evidence.fitted.selection
    if selection is None:
        return None
    # Later entries win: the best of each size, but the chosen one for its own.
    ranked = sorted(_scored(selection), key=lambda candidate: -(candidate.cv_loss or 0))
    by_size = {candidate.size: candidate for candidate in (*ranked, selection.best)}
    if len(by_size) < 2:
        return None
    caption = (
        "Too small a model misses the pattern and too large a one learns the noise, so validation "
        "error falls and then rises. Each size shows its best candidate, ± one standard error."
    )
    draw = partial(_draw_size, selection, [by_size[key] for key in sorted(by_size)])
    return Plot("Error against size", caption, [Panel(draw)])


def ridge(evidence: Evidence) -> Plot | None:
    selection = evidence.fitted.selection
    if selection is None:
        return None
    tried = {c.ridge: c for c in _scored(selection) if c.formula == selection.best.formula}
    if len(tried) < 2:
        return None
    caption = "For the chosen formula. A larger penalty gives a smoother, more cautious model."
    draw = partial(_draw_ridge, selection, [tried[key] for key in sorted(tried)])
    return Plot("Error against the penalty", caption, [Panel(draw)])


def learning(evidence: Evidence) -> Plot | None:
    selection = evidence.fitted.selection
    if selection is None or len(selection.learning_curve) < 2:
        return None
    caption = (
        "If a gap remains at the right, more rows will help. If the curves have met, only better "
        "inputs or a more flexible model can."
    )
    return Plot("Learning curve", caption, [Panel(partial(_draw_learning, selection))])


def _scored(selection: SelectionReport) -> list[Candidate]:
    return [candidate for candidate in selection.candidates if candidate.cv_loss is not None]


def _draw_size(selection: SelectionReport, candidates: list[Candidate], axes: Axes) -> None:
    x = np.array([candidate.size for candidate in candidates], float)
    _draw_candidates(axes, selection, candidates, x, selection.best.size)
    axes.xaxis.set_major_locator(ticker.MaxNLocator(7, integer=True))
    axes.set_xlabel("number of coefficients")


def _draw_ridge(selection: SelectionReport, candidates: list[Candidate], axes: Axes) -> None:
    x = np.array([candidate.ridge for candidate in candidates])
    # A logarithmic axis has no 0, so no penalty is drawn a step left of the least one.
    powers = np.log10(x[x > 0])
    step = max(1, int(np.ceil(np.ptp(powers) / 5)))
    ticks = np.arange(np.floor(powers[0]), np.ceil(powers[-1]) + 1, step)
    places, names = list(ticks), [number(10.0**power) for power in ticks]
    if x[0] == 0:
        places, names = [ticks[0] - step, *places], ["0", *names]
        powers = np.concatenate([places[:1], powers])
    chosen = powers[np.argmin(np.abs(x - selection.best.ridge))]
    _draw_candidates(axes, selection, candidates, powers, chosen)
    axes.set_xticks(places, names)
    axes.set_xlabel("ridge penalty λ")


def _draw_candidates(
    axes: Axes,
    selection: SelectionReport,
    candidates: Sequence[Candidate],
    x: Vector,
    chosen: float,
) -> None:
    train, held, errors = np.array(
        [(c.train_loss, c.cv_loss, c.cv_se) for c in candidates], float
    ).T
    axes.fill_between(
        x, np.maximum(held - errors, held / 3), held + errors, color=RED, alpha=0.15, linewidth=0
    )
    _draw_losses(axes, selection, x, train, held)
    if selection.best.cv_loss is not None:
        axes.plot(
            chosen, selection.best.cv_loss, "o", ms=12, mfc="none", mec="#222222", label="chosen"
        )
    canvas.legend(axes)


def _draw_learning(selection: SelectionReport, axes: Axes) -> None:
    rows, train, held = np.array(
        [(p.rows, p.train_loss, p.cv_loss) for p in selection.learning_curve], float
    ).T
    _draw_losses(axes, selection, rows, train, held)
    if rows.max() > 20 * rows.min():
        canvas.log_scale(axes, vertical=False)
    axes.set_xlabel("training rows")
    canvas.legend(axes)


def _draw_losses(
    axes: Axes, selection: SelectionReport, x: Vector, train: Vector, held: Vector
) -> None:
    axes.plot(x, train, "s--", color=BLUE, markersize=3.5, label="training")
    axes.plot(x, held, "o-", color=RED, markersize=4, label="validation")
    axes.set_ylabel(loss_name(selection.loss))
    least, most = np.nanmin(held), np.nanmax(held)
    if most > 8 * least > 0:
        # An exact fit's training error, or a wild candidate's, would squeeze all else flat.
        floor = float(max(np.nanmin([*train, least]), least / 30))
        axes.set_ylim(floor / 1.3, min(most, 1_000 * least) * 1.5)
        canvas.log_scale(axes, vertical=True)
