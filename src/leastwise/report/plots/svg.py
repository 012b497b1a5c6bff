"""A panel as an image for the page.

Matplotlib's settings belong to the caller and are shared by all threads, so none is changed here.
"""

# mypy: allow-untyped-calls

import io
import re
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np
from matplotlib import colors, font_manager, rcParams
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.backends.backend_mixed import MixedModeRenderer
from matplotlib.backends.backend_svg import RendererSVG
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import FixedLocator

from leastwise.notes import listing
from leastwise.render.text import number
from leastwise.report.plots.canvas import FIT_LAYER, INK, Panel, figure_of

_POINTS_PER_INCH = 72
_LARGEST_TEXT = 11
_ANCHORS = {"left": ("start", 0.0), "center": ("middle", 0.5), "right": ("end", 1.0)}
_NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))
_GENERATED_ID = re.compile(r'(?:(?<=id=")|(?<=url\(#)|(?<=href="#))[a-zA-Z][\w.]*')


class _Renderer(RendererSVG):
    """Text stays text, so that the browser finds a font for any script."""

    def draw_text(
        self,
        gc: Any,
        x: float,
        y: float,
        s: str,
        prop: Any,
        angle: float,
        ismath: Any = False,
        mtext: Any = None,
    ) -> None:
        # The browser's font may be of another width, so the text is held where it is aligned.
        upright = mtext is not None and (not angle or mtext.get_rotation_mode() == "anchor")
        anchor, share = _ANCHORS[mtext.get_ha() if upright else "center"]
        attributes = {
            "transform": f"translate({x:.2f} {y:.2f}) rotate({-angle:g})",
            "x": f"{share * self.get_text_width_height_descent(s, prop, False)[0]:.2f}",
            "text-anchor": anchor,
            "fill": colors.to_hex(gc.get_rgb()),
            "style": f"font: {prop.get_size_in_points():g}px 'DejaVu Sans', Verdana, sans-serif",
        }
        self.writer.element("text", s, attrib=attributes)

    def get_text_width_height_descent(self, s: str, prop: Any, ismath: Any) -> Any:
        """A character that the font lacks would raise a warning, so a wide one is measured."""
        font = font_manager.get_font(font_manager.findfont(prop))
        known = "".join(c if font.get_char_index(ord(c)) else "W" for c in s)
        return super().get_text_width_height_descent(known, prop, False)


class _Canvas(FigureCanvasBase):
    """The layout asks it for a renderer to measure with."""

    def __init__(self, figure: Figure, renderer: _Renderer) -> None:
        super().__init__(figure)
        self._measuring = renderer

    def get_renderer(self) -> _Renderer:
        return self._measuring


class Image(NamedTuple):
    url: str  # holds the data
    alt: str  # what it shows, for a reader who cannot see it


def image(panel: Panel, size: tuple[float, float], dpi: int, *, coarse: bool) -> Image:
    """Crowds of points are bitmaps, and if it must be `coarse`, so are lines."""
    figure, drawing = figure_of([panel], size), io.StringIO()
    _restyle(figure)
    size = size[0], figure.get_figheight()  # long names make it grow
    for axes in figure.axes if coarse else ():
        for mark in (*axes.lines, *axes.collections):
            mark.set_rasterized(True)
    figure.set_dpi(_POINTS_PER_INCH)
    width, height = (inches * _POINTS_PER_INCH for inches in size)
    renderer = _Renderer(width, height, drawing, image_dpi=dpi, metadata=_NO_METADATA)
    _Canvas(figure, renderer)
    mixed: Any = MixedModeRenderer(figure, *size, dpi, renderer)
    figure.draw(mixed)
    mixed.finalize()
    svg, numbers = drawing.getvalue(), dict[str, int]()
    # Matplotlib's ids are random, and the same model should give the same page.
    svg = _GENERATED_ID.sub(lambda found: f"i{numbers.setdefault(found[0], len(numbers))}", svg)
    url = "data:image/svg+xml," + quote(" ".join(svg[svg.index("<svg") :].split()), "/:=;+()")
    return Image(url, _description(figure.axes[0]))


def _description(axes: Axes) -> str:
    """What the axes are, any names along them, and the course of each fitted line."""
    sides = []
    for side in (axes.yaxis, axes.xaxis):
        names = [tick.get_text() for tick in side.get_ticklabels()]
        is_named = isinstance(side.get_major_locator(), FixedLocator)
        sides.append(f"{side.get_label_text()} {f'({listing(names, 25)})' * is_named}".strip())
    said = [" against ".join(filter(None, sides)) + "."]
    for line in axes.lines:
        y, name = np.array(line.get_ydata(), float), str(line.get_label()).partition("_child")[0]
        if line.get_zorder() == FIT_LAYER and len(y := y[np.isfinite(y)]):
            first, last, low, high = (number(float(v), 3) for v in (y[0], y[-1], min(y), max(y)))
            between = f", within {low} and {high}" * ({first, last} != {low, high})
            said.append(f"{name or 'It'} runs from {first} at the left to {last}{between}.")
    return re.sub(r"(?<=[_:/\[-])\n", "", " ".join(said)).replace("\n", " ").replace(r"\$", "$")


def _restyle(figure: Figure) -> None:
    """Dark text on white, whatever style the caller's own plots have."""
    figure.set_facecolor("white")
    for axes in figure.axes:
        axes.set_facecolor("white")
        axes.tick_params(labelcolor=INK)
    theirs = (rcParams["text.color"], rcParams["axes.labelcolor"])
    for text in figure.findobj(Text):
        text.set(usetex=False, fontfamily="DejaVu Sans")
        text.set_fontsize(min(float(text.get_fontsize()), _LARGEST_TEXT))
        if any(text.get_color() is colour for colour in theirs):
            text.set_color(INK)
