"""One row's prediction as a staircase: from the base, part by part, to the result."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from leastwise.families.links import ProbabilityLink
from leastwise.model.prediction.explain import Account
from leastwise.render.explanation import change, outcome
from leastwise.report.plots import canvas
from leastwise.report.plots.canvas import BLUE, GREY, RED, Panel

_WIDTH, _ROW_HEIGHT = 7.2, 0.42


def waterfall(accounts: Sequence[Account]) -> Figure:
    """A panel for each outcome."""
    height = 1 + _ROW_HEIGHT * (max(len(account.steps) for account in accounts) + 1)
    panels = [Panel(partial(_draw, account), height) for account in accounts]
    return canvas.figure_of(panels, None if panels[1:] else (_WIDTH, height))


def _draw(account: Account, axes: Axes) -> None:
    scale, steps = account.scale, account.steps
    reached, last = np.array([step.reached for step in steps]), len(steps)
    moves = np.diff(reached)
    colours = [BLUE if move > 0 else RED for move in moves]
    axes.barh(range(1, last), moves, 0.6, reached[:-1], color=colours)
    axes.vlines(reached, np.arange(last), np.arange(last) + 1, GREY, linewidth=0.8)
    axes.plot(reached[[0, -1]], [0, last], "o", color=GREY)
    texts = [change(scale, step.part) for step in steps[1:]]
    texts = [outcome(scale, reached[0]), *texts, outcome(scale, reached[-1])]
    ends = [reached[0], *np.maximum(reached[:-1], reached[1:]), reached[-1]]
    for row, (text, end) in enumerate(zip(texts, ends, strict=True)):
        axes.annotate(text, (end, row), (6, 0), textcoords="offset points", va="center", size=9)
    canvas.name_rows(axes, [*(step.label for step in steps), "result"])
    axes.use_sticky_edges = False
    axes.margins(x=0.15)
    axes.set_ylim(last + 0.6, -0.6)
    axes.yaxis.grid(False)
    axes.set_xlabel(canvas.plain(scale.subject, 70))
    if scale.heading != "part":
        axes.set_title(f"Beside each bar: its {scale.heading}", loc="left", size=9, color=GREY)
    if isinstance(scale.link, ProbabilityLink):
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.set_xticks([tick for tick in axes.get_xticks() if 0 <= tick <= 1])
