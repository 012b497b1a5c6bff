"""Training and validation error, as `select` measured them."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes

from leastwise.inference.selection import Candidate, SelectionReport
from leastwise.notes import counted
from leastwise.numeric import Vector
from leastwise.render.selection import effect_scale
from leastwise.render.text import LOSSES, number
from leastwise.report.evidence import Evidence
from leastwise.report.plots import canvas
from leastwise.report.plots.canvas import BLUE, COLOURS, DASHES, GREY, INK, RED, Panel, Plot

_MOST_RANKED = 15
# A change within a standard error, or within this share of the loss, is none.
_FLAT = 0.01


def importance(evidence: Evidence) -> Plot | None:
    """The ranking of inputs and pairs, after a search with auto()."""
    selection = evidence.fitted.selection
    if selection is None or len(selection.importance) < 2:
        return None
    shown = selection.importance[:_MOST_RANKED]

    def draw(axes: Axes) -> None:
        colours = [COLOURS[5] if each.inputs[1:] else BLUE for each in shown]
        axes.barh(range(len(shown)), [each.sd for each in shown], 0.65, color=colours)
        canvas.name_rows(axes, [" with ".join(each.inputs) for each in shown])
        axes.yaxis.grid(False)
        axes.locator_params(axis="x", nbins=4)
        axes.set_xlabel("typical size of the effect")

    caption = (
        f"Each bar is how much an input moves {effect_scale(evidence.fitted)} over the rows, as a "
        "standard deviation. A pair counts only what it adds to its inputs."
    )
    if len(shown) < len(selection.importance):
        caption += f" These are the first {len(shown)} of {len(selection.importance):,}."
    return Plot("How much each input matters", caption, [Panel(draw, canvas.LOW)])


def _size(selection: SelectionReport) -> Plot | None:
    # Later entries win: the best of each size, but the chosen one for its own.
    ranked = sorted(_scored(selection), key=lambda candidate: -(candidate.cv_loss or 0))
    tried = dict(sorted({c.size: c for c in (*ranked, selection.best)}.items()))
    if len(tried) < 2 or selection.series:
        return None

    def draw(axes: Axes) -> None:
        _draw_tried(axes, selection, tried.values(), np.array([*tried]), selection.best.size)
        axes.xaxis.set_major_locator(ticker.MaxNLocator(7, integer=True))
        axes.set_xlabel("number of coefficients")

    caption = f"As the model grows, {_shape([(c.cv_loss, c.cv_se) for c in tried.values()])} "
    caption += "Each size shows its best candidate, ± one standard error."
    return Plot("Error against size", caption, [Panel(draw)])


def _ridge(selection: SelectionReport) -> Plot | None:
    best = selection.best
    own = (c for c in _scored(selection) if (c.formula, c.lasso) == (best.formula, best.lasso))
    tried = dict(sorted({c.ridge: c for c in own}.items()))
    if len(tried) < 2:
        return None

    def draw(axes: Axes) -> None:
        x = np.array([*tried])
        # A logarithmic axis has no 0, so no penalty is drawn a step left of the least one.
        powers = np.log10(x[x > 0])
        step = max(1, int(np.ceil(np.ptp(powers) / 5)))
        ticks = np.arange(np.floor(powers[0]), np.ceil(powers[-1]) + 1, step)
        places, names = list(ticks), [number(10.0**power) for power in ticks]
        if x[0] == 0:
            places, names = [ticks[0] - step, *places], ["0", *names]
            powers = np.concatenate([places[:1], powers])
        chosen = powers[np.argmin(np.abs(x - best.ridge))]
        _draw_tried(axes, selection, tried.values(), powers, chosen)
        axes.set_xticks(places, names)
        axes.set_xlabel("ridge penalty λ")

    shape = _shape([(c.cv_loss, c.cv_se) for c in tried.values()])
    caption = f"A larger penalty makes the chosen formula more cautious. As it grows, {shape}"
    return Plot("Error against the penalty", caption, [Panel(draw)])


def _lasso(selection: SelectionReport) -> Plot | None:
    if not (found := selection.lasso_path) or len(found.lassos) < 2:
        return None

    def draw(axes: Axes) -> None:
        losses, errors = np.array([found.cv_loss, found.cv_se], float)
        canvas.band(axes, found.lassos, losses - errors, losses + errors, 0.15, color=RED)
        axes.plot(found.lassos, losses, color=RED, label="validation")
        axes.set_ylabel(LOSSES[selection.loss])
        kept = found.n_kept[int(np.argmin(np.abs(np.subtract(found.lassos, selection.best.lasso))))]
        _mark_lasso(axes, selection, f"chosen: {counted(kept, 'term')}")

    shape = _shape(list(zip(found.cv_loss, found.cv_se, strict=True))[::-1])
    caption = f"A stronger lasso keeps fewer terms. As it grows, {shape}"
    return Plot("Error against the lasso", caption, [Panel(draw)])


def _path(selection: SelectionReport) -> Plot | None:
    if not (found := selection.lasso_path) or len(found.lassos) < 2 or not found.terms:
        return None

    def draw(axes: Axes) -> None:
        for j, name in enumerate(canvas.plain(term, 36) for term in found.terms[: len(COLOURS)]):
            axes.plot(found.lassos, found.coefficients[j], DASHES[j], color=COLOURS[j], label=name)
        for line in found.coefficients[len(COLOURS) :]:
            axes.plot(found.lassos, line, color=GREY, alpha=0.4, linewidth=0.8, zorder=1)
        axes.set_ylabel("coefficient per SD")
        _mark_lasso(axes, selection, "chosen")

    caption = "Each line is a term's coefficient, per standard deviation of the term. "
    if len(found.terms) > len(COLOURS):
        caption += f"The {len(COLOURS)} that enter first are named, in that order."
    return Plot("The lasso's path", caption, [Panel(draw, 4)])


def _learning(selection: SelectionReport) -> Plot | None:
    points = [(p.rows, p.train_loss, p.cv_loss) for p in selection.learning_curve]

    def draw(axes: Axes) -> None:
        rows, train, held = np.array(points, float).T
        _draw_losses(axes, selection, rows, train, held)
        if rows.max() > 20 * rows.min():
            canvas.log_scale(axes, vertical=False)
        axes.set_xlabel("training rows")

    # Whether more rows would help is for the diagnosis alone to say.
    caption = "The error on the fitted rows and on held-out ones, as more rows are fitted."
    return Plot("Learning curve", caption, [Panel(draw)]) if points[1:] else None


CURVES = {"size": _size, "ridge": _ridge, "lasso": _lasso, "path": _path, "learning": _learning}


def of_selection(plot: Callable[[SelectionReport], Plot | None], evidence: Evidence) -> Plot | None:
    """One of the `CURVES`, if a search chose the model."""
    return plot(evidence.fitted.selection) if evidence.fitted.selection else None


def _shape(points: Sequence[tuple[float | None, float | None]]) -> str:
    """What a validation curve does from left to right, given its losses and their errors."""
    known = [(loss, error or 0) for loss, error in points if loss is not None]
    least, error = min(known, default=(0, 0))
    ceiling = least + max(error, _FLAT * least)
    falls, rises = (bool(known) and known[end][0] > ceiling for end in (0, -1))
    if falls and rises:
        return "the validation error falls and then rises."
    if falls:
        return "the validation error falls, and does not clearly rise again."
    if rises:
        return "the validation error gains nothing clear, and ends higher."
    return "the validation error makes no clear gain or loss."


def _mark_lasso(axes: Axes, selection: SelectionReport, name: str) -> None:
    axes.axvline(selection.best.lasso, color=INK, linewidth=1, label=name)
    canvas.log_scale(axes, vertical=False)
    axes.set_xlabel("lasso penalty")


def _scored(selection: SelectionReport) -> list[Candidate]:
    return [candidate for candidate in selection.candidates if candidate.cv_loss is not None]


def _draw_tried(
    axes: Axes, selection: SelectionReport, tried: Iterable[Candidate], x: Vector, chosen: float
) -> None:
    train, held, errors = np.array([(c.train_loss, c.cv_loss, c.cv_se) for c in tried], float).T
    canvas.band(axes, x, np.maximum(held - errors, held / 3), held + errors, 0.15, color=RED)
    _draw_losses(axes, selection, x, train, held)
    if (loss := selection.best.cv_loss) is not None:
        axes.plot(chosen, loss, "o", ms=12, mfc="none", mec="#222222", label="chosen")


def _draw_losses(
    axes: Axes, selection: SelectionReport, x: Vector, train: Vector, held: Vector
) -> None:
    axes.plot(x, train, "s--", color=BLUE, markersize=3.5, label="training")
    axes.plot(x, held, "o-", color=RED, markersize=4, label="validation")
    axes.set_ylabel(LOSSES[selection.loss])
    least, most = np.nanmin(held), np.nanmax(held)
    if most > 8 * least > 0:
        # An exact fit's training error, or a wild candidate's, would squeeze all else flat.
        floor = float(max(np.nanmin([*train, least]), least / 30))
        axes.set_ylim(floor / 1.3, min(most, 1_000 * least) * 1.5)
        canvas.log_scale(axes, vertical=True)
