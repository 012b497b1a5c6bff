"""The page and the plot of a model for each group."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from leastwise.atomic import PathLike, replacing
from leastwise.errors import OptionError
from leastwise.model import document
from leastwise.model.groups import Groups
from leastwise.notes import counted
from leastwise.numeric import Matrix, Vector
from leastwise.numeric.distributions import critical_value, f_tail
from leastwise.render.summary import method_text, rows_text
from leastwise.render.text import number
from leastwise.report import page, tables
from leastwise.report.answer import casts_doubt
from leastwise.report.evidence import Evidence
from leastwise.report.form import form_of
from leastwise.report.plots.canvas import Plot, titled_figure
from leastwise.report.plots.levels import levels_panel

_MOST_TERMS, _MOST_GROUPS = 6, 30
_ENDLESS_DF, _FEWEST_DF, _CHANCE = 1e9, 6, 0.01


def write(groups: Groups, path: PathLike, command: str | None) -> None:
    """Write the page. It needs no rows."""
    grouping, example = groups.grouping, groups.example
    by, n_fitted = grouping.by.name, len(groups.fitted_levels)
    doubts = [note for note in grouping.notes if casts_doubt(note, grouping.rows)]
    tiles = [(f"{n_fitted:,}", f"groups of {by}"), (f"{grouping.rows.used:,}", "rows fitted")]
    if grouping.failed:
        tiles.append((f"{len(grouping.failed):,}", "without a model"))
    context = page.frame(f"Predicting {example.response} for each {by}", command) | {
        "formula": tables.shortened(example.formula, tables.LONGEST_FORMULA),
        "description": [f"{method_text(example)}, on {rows_text(grouping.rows)}."],
        "tiles": tiles,
        "doubts": [note.message for note in doubts],
        "effects": list(_sentences(groups)),
        "lead": [page.picture(_plot(groups), page.RESOLUTIONS[0])],
        "tables": list(_tables(groups)),
        "more": n_fitted > _MOST_GROUPS and counted(n_fitted - _MOST_GROUPS, "more group"),
        "form": form_of(Evidence(example), groups),
        "thresholds": None,
        "source": "",
        "rows": grouping.rows,
        "inputs": page.input_table(example, by),
        "notes": [note for note in grouping.notes if note not in doubts],
    }
    with replacing(path) as draft:
        draft.write_bytes(tables.render("groups.html", **context).encode())


def named_figure(groups: Groups, name: str) -> Figure:
    """The one plot of all the groups."""
    if name not in ("fit", "coefficients"):
        raise OptionError(
            f'the plot "{name}" does not apply to a model for each group.\n'
            "Choose fit or coefficients, or plot one group: model.group(name).plot(...)."
        )
    return titled_figure(_plot(groups))


def _shown(groups: Groups, errors: Matrix) -> list[tuple[str, Vector, Vector]]:
    """Each term's name, and its estimates and these `errors` in the groups that have a model."""
    example, estimates = groups.example, groups.coefficients[0]
    names = [example.design.names[j] for j in tables.readable_terms(example)]
    terms = [groups.terms.index(name) for name in names] or [0]
    shown = [(j, k) for j in terms for k in range(len(example.outputs))][:_MOST_TERMS]
    return [
        (
            f"{example.outputs[k]}: {groups.terms[j]}" if example.outputs[1:] else groups.terms[j],
            estimates[groups.fitted_levels, j, k],
            errors[groups.fitted_levels, j, k],
        )
        for j, k in shown
    ]


def _names(groups: Groups) -> list[str]:
    return [groups.grouping.by.levels[k] for k in groups.fitted_levels]


def _plot(groups: Groups) -> Plot:
    level = groups.example.settings.level
    # Where groups were fitted together, each one's model is worked out only on demand.
    reaches = critical_value(level, None) * groups.coefficients[1]
    if groups.stacked is None or len(groups.fitted_levels) <= 1_000:
        reaches = groups.by_term(lambda model: model.listing.take(document.reaches(model)))
    panel = partial(levels_panel, groups.grouping.by.name, _names(groups))
    panels = [
        panel(each, reach, f"coefficient of {name}")
        for name, each, reach in _shown(groups, reaches)
    ]
    caption = f"Each group's own coefficient, in order of size, with its {level * 100:g}% interval."
    return Plot("How the groups differ", caption, panels)


def _sentences(groups: Groups) -> Iterator[str]:
    levels, example = _names(groups), groups.example
    df_error = groups.grouping.rows.used / len(levels) - len(example.design.columns)
    for name, estimates, errors in _shown(groups, groups.coefficients[1]):
        if np.isfinite(estimates).sum() < 2:
            continue
        low, high = int(np.nanargmin(estimates)), int(np.nanargmax(estimates))
        yield (
            f'The coefficient of {name} runs from {number(estimates[low], 3)} in "{levels[low]}" '
            f'to {number(estimates[high], 3)} in "{levels[high]}".'
            + _agreement(estimates, errors, df_error)
        )


def _agreement(estimates: Vector, errors: Vector, df_error: float) -> str:
    """By Cochran's Q, allowing for errors that are estimated on about `df_error` rows each."""
    known = errors > 0
    if known.sum() < 2 or df_error < _FEWEST_DF:
        return ""
    weights, df = errors[known] ** -2.0, int(known.sum()) - 1
    q = weights @ np.square(estimates[known] - np.average(estimates[known], weights=weights))
    if f_tail(q / df * (1 - 2 / df_error), df, _ENDLESS_DF) < _CHANCE:
        return " The groups differ by more than their standard errors explain."
    return " Chance alone could explain that."


def _tables(groups: Groups) -> Iterator[dict[str, Any]]:
    by = groups.grouping.by
    for k in groups.fitted_levels[:_MOST_GROUPS]:
        model = groups.model(k)
        heading = f"{by.name} {tables.shortened(by.levels[k])}, {counted(model.rows.used, 'row')}"
        for table in tables.coefficient_tables(model):
            yield table | {"output": ": ".join(filter(None, [heading, table["output"]]))}
