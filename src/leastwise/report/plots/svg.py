"""A panel as an image for the page.

Matplotlib's settings belong to the caller and are shared by all threads, so none is changed here.
"""

# mypy: allow-untyped-calls

import io
import re
from typing import Any
from urllib.parse import quote

from matplotlib import colors, font_manager, rcParams
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.backends.backend_mixed import MixedModeRenderer
from matplotlib.backends.backend_svg import RendererSVG
from matplotlib.figure import Figure
from matplotlib.text import Text

from leastwise.report.plots.canvas import INK, Panel, figure_of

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


def image(panel: Panel, size: tuple[float, float], dpi: int, *, coarse: bool) -> str:
    """A data URL. Crowds of points are bitmaps, and if it must be `coarse`, so are lines."""
    figure, drawing = figure_of([panel], size), io.StringIO()
    _restyle(figure)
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
    return "data:image/svg+xml," + quote(" ".join(svg[svg.index("<svg") :].split()), "/:=;+()")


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
