"""An iterative solver's way down the cost."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from leastwise.design.expansion import Expansion
from leastwise.numeric import Matrix, Vector
from leastwise.penalties.ridge import ridge_penalty
from leastwise.render.text import number
from leastwise.report.evidence import Evidence
from leastwise.report.plots import canvas
from leastwise.report.plots.canvas import BLUE, GREY, RED, Panel, Plot, plain
from leastwise.summary.moments import summary_moments
from leastwise.summary.qr import QRSummary

_STEPS, _HIGHEST_WALL = 61, 30


def cost(evidence: Evidence) -> Plot | None:
    solver = evidence.fitted.solver
    if len(solver.cost) < 2:
        return None
    rate = f" at the rate {number(solver.rate)}" if solver.rate else ""
    outcome = "It converged." if solver.converged else "It stopped before it converged."
    caption = f"The loss and any penalty per row, by step of {solver.name}{rate}. {outcome}"
    return Plot("Cost by step", caption, [Panel(partial(_draw_cost, np.array(solver.cost)))])


def contours(evidence: Evidence) -> Plot | None:
    caption = "Each ring joins coefficients of equal cost."
    panel = Panel(partial(_draw_contours, evidence))
    return _of_landscape(evidence, "The path of the descent", caption, panel)


def bowl(evidence: Evidence) -> Plot | None:
    caption = "The same cost as a surface, with the path on it."
    panel = Panel(partial(_draw_bowl, evidence), 4, "3d")
    return _of_landscape(evidence, "The bowl", caption, panel)


class Landscape:
    """The cost over the two printed coefficients that moved most, the others at their last."""

    def __init__(self, evidence: Evidence) -> None:
        fitted, design = evidence.fitted, evidence.fitted.design
        self._fitted, self._expansion = fitted, Expansion(design).dense().hi
        if fitted.memory is not None and evidence.outputs:
            self._matrix, self._weights = fitted.memory.factor, np.ones(len(fitted.memory.factor))
            self._offset = np.zeros((1, 1))
        else:
            sample, points = evidence.sampled, evidence.points
            x, ones = sample.x[points], np.ones((len(points), design.width - design.y.stop))
            self._matrix = np.hstack([x, sample.y[points], ones])
            self._offset = sample.eta[points] - x @ fitted.coef
            self._weights = sample.weights[points] * fitted.rows.used / len(points)
        factor = QRSummary.of(self._matrix * np.sqrt(self._weights)[:, None])
        penalty = ridge_penalty(fitted.settings.ridge, design, summary_moments(design, factor))
        self._penalty = penalty.root
        whole = np.nan_to_num(np.array(fitted.solver.path, float))
        effect = np.linalg.norm(factor.r[:, design.x] @ np.linalg.inv(self._expansion), axis=0)
        self.pair = np.sort(np.argsort(-np.ptp(whole, axis=0) * effect, kind="stable")[:2])
        self.path, self._last = whole[:, self.pair], whole[-1]

    def costs(self, pairs: Matrix) -> Vector:
        fitted, design = self._fitted, self._fitted.design
        printed = np.tile(self._last, (len(pairs), 1))
        printed[:, self.pair] = pairs
        output = design.output_variables[-1]
        printed[:, 0] -= output.shift
        coef = np.linalg.solve(self._expansion, printed.T) * output.scale
        x, y = self._matrix[:, design.x], self._matrix[:, design.y]
        losses = [
            self._weights @ fitted.distribution.derivatives(x @ c[:, None] + self._offset, y).losses
            for c in coef.T
        ]
        penalties = np.square(self._penalty @ coef).sum(axis=0) / 2
        costs: Vector = (np.array(losses) + penalties) / output.scale**2 / fitted.rows.used
        return costs

    def mesh(self) -> tuple[Matrix, Matrix, Matrix]:
        """Centred on the last step, and wide enough for the whole path."""
        end = self.path[-1]
        reach = np.abs(self.path - end).max(axis=0) * 1.2
        reach = np.where(reach > 0, reach, np.abs(end) + 1)
        x, y = np.meshgrid(*np.linspace(end - reach, end + reach, _STEPS).T)
        costs = self.costs(np.column_stack([x.ravel(), y.ravel()])).reshape(x.shape)
        # Some coefficients give no valid mean, and under a log link the walls rise out of sight.
        highest = _HIGHEST_WALL * self.costs(self.path).max()
        return x, y, np.where(np.isfinite(costs), np.minimum(costs, highest), highest)

    def label(self, axes: Axes) -> None:
        first, second = (self._fitted.design.names[j] for j in self.pair)
        axes.set_xlabel(plain(first, 28))
        axes.set_ylabel(plain(second, 28))


def _of_landscape(evidence: Evidence, title: str, caption: str, panel: Panel) -> Plot | None:
    """None unless there is a path, and the cost can be worked out from a summary or the rows."""
    fitted = evidence.fitted
    if len(fitted.solver.path) < 2 or len(fitted.outputs) > 1 or len(fitted.design.names) < 2:
        return None
    remembered = fitted.memory is not None and bool(evidence.outputs)
    if not (remembered or (evidence.standing in ("training", "mixed") and evidence.has_grid)):
        return None
    if len(fitted.design.names) == 2:
        caption += " The coefficients are in your units, whatever scaling the solver used."
    else:
        caption += " This is a slice: the other coefficients stay at their final values, so the "
        caption += "path shown is a shadow of the real one."
    return Plot(title, caption, [panel])


def _draw_cost(costs: Vector, axes: Axes) -> None:
    steps = np.arange(len(costs))
    axes.plot(steps, costs, "o-" if len(costs) < 40 else "-", color=BLUE, markersize=4)
    if costs.max() > 30 * costs.min() > 0:
        canvas.log_scale(axes, vertical=True)
    axes.locator_params(axis="x", integer=True)
    canvas.label(axes, "step", "cost")


def _draw_contours(evidence: Evidence, axes: Axes) -> None:
    landscape = Landscape(evidence)
    x, y, costs = landscape.mesh()
    # Squares space the rings of a quadratic evenly.
    levels = np.unique(costs.min() + np.ptp(costs) * np.linspace(0.04, 1, 13) ** 2)
    rings = axes.contour(x, y, costs, levels, cmap="viridis", linewidths=0.9)
    axes.clabel(rings, levels[2::3], fmt=partial(number, digits=3), fontsize=8, colors=GREY)
    axes.grid(False)
    axes.plot(*landscape.path.T, ".-", color=RED, linewidth=1.3, markersize=4, label="path")
    axes.plot(*landscape.path[0], "s", color="#222222", label="start")
    axes.plot(*landscape.path[-1], "*", color="#222222", markersize=11, label="end")
    landscape.label(axes)


def _draw_bowl(evidence: Evidence, axes: Any) -> None:
    landscape = Landscape(evidence)
    axes.computed_zorder = False
    axes.plot_surface(*landscape.mesh(), cmap="viridis", alpha=0.75, linewidth=0, rasterized=True)
    axes.plot(*landscape.path.T, landscape.costs(landscape.path), ".-", color=RED, zorder=5)
    landscape.label(axes)
    axes.zaxis.set_rotate_label(False)
    axes.set_zlabel("cost", labelpad=8, rotation=90)
    axes.locator_params(nbins=4)
    axes.tick_params(labelsize=8)
    axes.view_init(32, -55)
    axes.set_box_aspect(None, zoom=0.86)
