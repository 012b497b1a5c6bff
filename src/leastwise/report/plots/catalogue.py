"""Every plot by name, and which one tells most about a model."""

from collections.abc import Callable
from functools import partial

from matplotlib.figure import Figure

from leastwise.errors import OptionError
from leastwise.model.fitted import Fitted
from leastwise.model.prediction.new_rows import NewRows
from leastwise.report.evidence import Evidence, gather
from leastwise.report.plots import (
    classes,
    coefficients,
    curves,
    descent,
    errors,
    forecast,
    levels,
    planes,
    search,
)
from leastwise.report.plots.canvas import Plot, titled_figure

PLOTS: dict[str, Callable[[Evidence], Plot | None]] = {
    "forecast": forecast.forecast,
    "curve": curves.curve,
    "surface": planes.surface,
    "boundary": planes.boundary,
    "lines": levels.lines,
    "effects": curves.effects,
    "pairs": planes.pairs,
    "levels": levels.levels,
    "basis": curves.basis,
    "coefficients": coefficients.coefficients,
    "predicted": errors.predicted,
    "residuals": errors.residuals,
    "qq": errors.qq,
    "order": errors.order,
    "confusion": classes.confusion,
    "roc": classes.roc,
    "calibration": classes.calibration,
    "importance": search.importance,
    **{name: partial(search.of_selection, plot) for name, plot in search.CURVES.items()},
    "cost": descent.cost,
    "contours": descent.contours,
    "bowl": descent.bowl,
}
_WITHOUT_ROWS = ("coefficients", "levels", "importance", "cost", *search.CURVES)


def applicable(evidence: Evidence) -> dict[str, Plot]:
    """Nothing is drawn yet."""
    return {name: plot for name, make in PLOTS.items() if (plot := make(evidence))}


def most_telling(fitted: Fitted, plots: dict[str, Plot]) -> str:
    """One that shows the whole model if there is one; else its errors; else its parts."""
    whole: tuple[str, ...] = ("curve", "boundary", "surface") if len(fitted.predictors) <= 2 else ()
    if fitted.mixed and len(fitted.predictors) <= 2:
        whole = ("lines", *whole)
    if fitted.settings.quantile:
        whole = ("curve", "effects")
    if fitted.selection is not None and fitted.selection.left_out is not None:
        whole = ("importance", *whole)  # the automatic model opens with its ranking
    wanted = ("forecast", *whole, "importance", "predicted", "confusion", "effects", "coefficients")
    return next(name for name in wanted if name in plots)


def named_figure(fitted: Fitted, rows: NewRows | None, name: str) -> Figure:
    plot = PLOTS[name](Evidence(fitted)) if name in _WITHOUT_ROWS else None
    if plot is None:
        plots = applicable(gather(fitted, rows))
        plot = plots.get(most_telling(fitted, plots) if name == "fit" else name)
    if plot is None:
        problem = "does not apply to this model" if name in PLOTS else "does not exist"
        more = " Plots of rows need a table: .plot(name, data)." if rows is None else ""
        raise OptionError(
            f'the plot "{name}" {problem}.\nChoose among {", ".join(["fit", *plots])}.{more}'
        )
    return titled_figure(plot)
