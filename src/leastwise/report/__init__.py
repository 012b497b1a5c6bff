"""Plots, the HTML report and the notebook display. Matplotlib and Jinja2 load on first use."""

from typing import TYPE_CHECKING

from leastwise.atomic import PathLike
from leastwise.model.fitted import Fitted
from leastwise.model.groups import Groups
from leastwise.model.prediction.new_rows import NewRows
from leastwise.notes import Note, warn

if TYPE_CHECKING:
    from matplotlib.figure import Figure

__all__ = ["notebook_html", "plot", "plot_groups", "write_groups_report", "write_report"]


def plot(fitted: Fitted, rows: NewRows | None, name: str) -> "Figure":
    """One plot by name; "fit" is the most telling one for this model."""
    from leastwise.report.plots import catalogue

    return catalogue.named_figure(fitted, rows, name)


def write_report(
    fitted: Fitted, rows: NewRows | None, path: PathLike, command: str | None
) -> tuple[Note, ...]:
    """Write the page, and return what the checks of the residuals found. Most of that warns."""
    from leastwise.report import page

    notes = page.write(fitted, rows, path, command)
    warn(notes, quiet=("negative-predictions", "skewed"))
    return notes


def plot_groups(groups: Groups, name: str) -> "Figure":
    """As `plot`, for a model for each group."""
    from leastwise.report.groups import named_figure

    return named_figure(groups, name)


def write_groups_report(groups: Groups, path: PathLike, command: str | None) -> None:
    """As `write_report`, for a model for each group."""
    from leastwise.report.groups import write

    write(groups, path, command)


def notebook_html(fitted: Fitted) -> str:
    from leastwise.report import tables

    return tables.notebook_html(fitted)
