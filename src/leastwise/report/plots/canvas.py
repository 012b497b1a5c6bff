"""What all plots share: colours, axes, and users' words kept as plain text."""

# mypy: allow-untyped-calls

import io
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import dates, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from leastwise.design.categorical import spell
from leastwise.model.fitted import Fitted
from leastwise.numeric import Indices, Vector
from leastwise.render.text import harmless, length, number
from leastwise.report.grid import Axis

# Okabe and Ito's colours for colour-blind readers. Shapes and dashes repeat what they say.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#222222", "#999933")
MARKERS = "o^sDvPX*"
DASHES = ("-", "--", "-.", ":") * 2
BLUE, RED = COLOURS[:2]
INK, GREY, FAINT = "#1c232b", "#56606b", "#e4e7eb"
PANEL_SIZE, WIDE_SIZE = (4.8, 3.5), (8.6, 4.4)
# Of the ticks' text, in inches: a line's height, and a letter's width.
_LINE, _LETTER = 0.15, 0.072
# The least height of a panel that `name_rows` makes as high as it needs.
LOW = 2.0
FIT_LAYER = 4  # the z-order of fitted lines
# A line may break after any of these.
_WORD = re.compile(r"[^ _:/\[-]*[ _:/\[-]*")


@dataclass(frozen=True, slots=True)
class Panel:
    draw: Callable[[Axes], None]
    height: float = PANEL_SIZE[1]
    projection: str | None = None


@dataclass(frozen=True, slots=True)
class Plot:
    title: str
    caption: str
    panels: Sequence[Panel]


class NotebookFigure(Figure):
    """Shows in a notebook although pyplot, which usually sees to that, was never imported."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def figure_of(panels: Sequence[Panel], size: tuple[float, float] | None = None) -> Figure:
    across = len(panels) if len(panels) < 4 else 2 if len(panels) == 4 else 3
    down = math.ceil(len(panels) / across)
    size = size or (PANEL_SIZE[0] * across, max(panel.height for panel in panels) * down)
    figure = NotebookFigure(size, layout="constrained")
    for place, panel in enumerate(panels, 1):
        axes = figure.add_subplot(down, across, place, projection=panel.projection)
        if panel.projection is None:
            axes.spines[["top", "right"]].set_visible(False)
            axes.spines[["left", "bottom"]].set_color("#9aa3ad")
            axes.tick_params(which="both", color="#9aa3ad", labelsize=9)
            axes.grid(color=FAINT, linewidth=0.6)
            axes.set_axisbelow(True)
            axes.locator_params(nbins=6)
            # A factor such as 1e6 above the axis would run into the legend.
            axes.ticklabel_format(useOffset=False, useMathText=False, scilimits=(-6, 10))
        panel.draw(axes)
        if axes.get_legend() is None:
            legend(axes)
    return figure


def titled_figure(plot: Plot) -> Figure:
    """All of a plot's panels, under its title."""
    alone = (6.8, max(4.4, plot.panels[0].height)) if len(plot.panels) == 1 else None
    figure = figure_of(plot.panels, alone)
    figure.suptitle(plot.title, x=0.01, ha="left", fontweight="bold")
    return figure


def plain(text: str, width: int = 44, lines: int = 3) -> str:
    """Wrapped, and meaning nothing to Matplotlib, which reads $ and a leading _.

    Only what overflows the `lines` is cut, from the middle, since names differ at their ends.
    """
    text = harmless(text)
    if len(text) > (most := width * lines):
        text = f"{text[: most * 2 // 3]}…{text[-(most // 3 - 1) :]}"
    found = [""]
    for word in _WORD.findall(text):
        for start in range(0, len(word.rstrip()) or 1, width):
            piece = word[start : start + width]
            if found[-1] and length(found[-1] + piece.rstrip()) > width:
                found.append("")
            found[-1] += piece
    text = "\n".join(line.rstrip() for line in found)
    return (" " if text.startswith("_") else "") + text.replace("$", r"\$")


def _make_room(axes: Axes, inches: float) -> None:
    """Grow the figure, if need be, until this panel is so high."""
    figure, grid = axes.get_figure(root=True), axes.get_gridspec()
    assert figure is not None
    figure.set_figheight(max(figure.get_figheight(), inches * (grid.nrows if grid else 1)))


def on_link(fitted: Fitted, k: int) -> str:
    """The name of linear predictor k: "y", "log of y", "log-odds of yes"."""
    link, name = fitted.distribution.link.name, fitted.outputs[k]
    if fitted.distribution.orders_classes:
        name = f"higher {name}"
    return name if link == "identity" else f"{link.replace('logit', 'log-odds')} of {name}"


def label(axes: Axes, x: str, y: str) -> None:
    axes.set_xlabel(plain(x, 46))
    axes.set_ylabel(plain(y, 32))


def legend(axes: Axes, title: str | None = None) -> None:
    """Above the plot, where it hides nothing."""
    texts = axes.get_legend_handles_labels()[1]
    labels = [max(text.split("\n"), key=len) for text in texts]
    if not labels:
        return
    # In characters, from the inches that the axes span.
    room = 14 * axes.bbox.width / axes.figure.dpi
    across = len(labels)
    widths = [len(label) + 6 for label in labels]
    while across > 1 and sum(map(max, np.array_split(widths, across))) > room:
        across -= 1
    lines = len(texts) + sum(text.count("\n") for text in texts)
    _make_room(axes, 3 + 0.2 * (lines / across + len(title or "") // 44))
    drawn = axes.legend(
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=across,
        frameon=False,
        fontsize=9,
        title=title and plain(title),
        title_fontsize=9,
        alignment="left",
        borderaxespad=0.1,
        columnspacing=1.0,
        handlelength=1.7,
        handletextpad=0.5,
    )
    for handle in drawn.legend_handles:
        if hasattr(handle, "set_sizes") and handle is not None:
            handle.set_sizes([24])
            handle.set_alpha(1)


def scatter(axes: Axes, x: Vector, y: Vector, crowd: int = 0, **style: Any) -> None:
    """The more points there are (`crowd`, if other calls add some), the finer each is."""
    crowd = crowd or len(x)
    size, alpha = (24, 0.85) if crowd < 60 else (16, 0.65) if crowd < 500 else (9, 0.45)
    usual: dict[str, Any] = {"color": GREY, "s": size, "alpha": alpha, "linewidths": 0}
    axes.scatter(x, y, rasterized=crowd > 300, **usual | style)


def band(
    axes: Axes, x: Any, low: Any, high: Any, alpha: float, bar: float = 0, **style: Any
) -> None:
    """Shade between two curves; or, if x holds levels, draw bars of the width `bar`."""
    style = {"color": BLUE, "alpha": alpha, "linewidth": bar, **style}
    (axes.vlines if bar else axes.fill_between)(x, low, high, **style)


def spaced(count: int, most: int) -> Indices:
    """At most so many positions among `count`, from the first to the last."""
    return np.unique(np.linspace(0, count - 1, min(count, most)).astype(np.intp))


def jitter(count: int, reach: float) -> Vector:
    return np.random.default_rng(0).uniform(-reach, reach, count)


def name_ticks(axes: Axes, names: Sequence[str]) -> None:
    """Categories along the bottom: level if they fit so, and else upright."""
    room, longest = 46 // len(names), max(map(length, names))
    words = max(length(word.rstrip()) for name in names for word in _WORD.findall(name))
    if words <= room and longest <= 3 * room:
        axes.set_xticks(range(len(names)), [plain(name, room) for name in names])
        return
    lines = min(max(24 // len(names), 1), 3)
    width = min(longest, max(math.ceil(1.3 * longest / lines), 18), 60)
    axes.set_xticks(range(len(names)), [plain(name, width, lines) for name in names], rotation=90)
    _make_room(axes, 3 + _LETTER * width)


def name_rows(axes: Axes, names: Sequence[str]) -> None:
    """Names down the side, from the top, each with room for its lines."""
    texts = [plain(name, 26, 5) for name in names]
    axes.set_yticks(range(len(names)), texts)
    axes.set_ylim(len(names) - 0.4, -0.6)
    lines = 1 + max((text.count("\n") for text in texts), default=0)
    _make_room(axes, 1.1 + (0.07 + _LINE * lines) * len(names))


def mark_axis(axes: Axes, axis: Axis, *, vertical: bool = False) -> None:
    """Ticks as the column shows its values: levels by name, dates as dates."""
    side = axes.yaxis if vertical else axes.xaxis
    some = f" ({len(axis.levels)} of {axis.n_levels:,})" * (len(axis.levels) < axis.n_levels)
    side.set_label_text(plain(axis.name + some, 32 if vertical else 46))
    if axis.levels:
        name_ticks(axes, axis.level_names)
        axes.set_xlim(-0.6, len(axis.levels) - 0.4)
        side.grid(False)
    elif axis.kind in ("date", "datetime"):
        unit = "D" if axis.kind == "date" else "s"
        per_day, epoch = (1 if unit == "D" else 86_400), dates.date2num(np.datetime64(0, "s"))
        locator = dates.AutoDateLocator(minticks=3, maxticks=7)
        ends = dates.num2date([axis.low / per_day + epoch, axis.high / per_day + epoch])
        days = np.array(locator.tick_values(*ends))
        ticks = (days - epoch) * per_day
        inside = (axis.low <= ticks) & (ticks <= axis.high)
        formatter = dates.ConciseDateFormatter(locator)
        side.set_ticks(ticks[inside], formatter.format_ticks(days[inside]))
        if offset := formatter.get_offset():
            side.set_label_text(plain(f"{axis.name} (to {offset})", 32))
    elif axis.kind == "time":
        side.set_major_formatter(lambda value, _: spell(round(value), "time"))


def log_scale(axes: Axes, *, vertical: bool) -> None:
    (axes.set_yscale if vertical else axes.set_xscale)("log")
    side = axes.yaxis if vertical else axes.xaxis
    low, high = side.get_view_interval()
    multiples = (1, 2, 5) if high < 200 * low else (1,)
    side.set_major_locator(ticker.LogLocator(subs=multiples, numticks=7))
    side.set_major_formatter(lambda value, _: number(float(value)))
    side.set_minor_locator(ticker.NullLocator())
