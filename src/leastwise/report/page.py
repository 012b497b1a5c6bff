"""The report: one HTML file, with its plots inside it."""

from collections.abc import Iterator
from functools import partial
from importlib.metadata import version
from typing import Any

from leastwise.atomic import PathLike, replacing
from leastwise.checks.findings import TITLES
from leastwise.design.categorical import MISSING_LEVEL, Category, spell
from leastwise.formula import syntax
from leastwise.formula.terms import read_formula
from leastwise.model.fitted import Fitted
from leastwise.model.prediction.new_rows import NewRows
from leastwise.notes import Note, counted, listing
from leastwise.render.text import number
from leastwise.report import reliability, tables
from leastwise.report.answer import answer, casts_doubt
from leastwise.report.evidence import Evidence, gather
from leastwise.report.form import form_of
from leastwise.report.grid import exposure_of
from leastwise.report.meaning import meaning
from leastwise.report.plots.canvas import PANEL_SIZE, WIDE_SIZE, Plot
from leastwise.report.plots.catalogue import applicable, most_telling
from leastwise.report.plots.svg import image

_MOST_BYTES = 2_900_000
# Crowds of points are bitmaps. If the page is too large, so are lines and bands, ever coarser.
RESOLUTIONS = (170, 150, 100, 50)
_MOST_INPUTS = 100
_SECTIONS = {
    "effects": ("importance", "curve", "effects", "pairs", "surface", "boundary", "levels"),
    "model": ("coefficients", "basis"),
    "errors": ("predicted", "residuals", "qq", "order", "confusion", "roc", "calibration"),
    "search": ("size", "ridge", "lasso", "path", "learning"),
    "solver": ("cost", "contours", "bowl"),
}


def write(
    fitted: Fitted, rows: NewRows | None, path: PathLike, command: str | None
) -> tuple[Note, ...]:
    """Write the page, and return what the checks found."""
    with replacing(path) as draft:
        evidence = gather(fitted, rows, check=True)
        words = _words(evidence) | frame(_title(evidence), command)
        words |= {
            "form": (form := form_of(evidence)),
            "thresholds": reliability.thresholds_of(evidence),
        }
        for dpi in RESOLUTIONS:
            page = tables.render("page.html", **words, **_pictures(evidence, dpi)).encode()
            if len(page) - len(form.script) < _MOST_BYTES:
                break
        draft.write_bytes(page)
    return tuple(check.note for check in evidence.checks if check.outcome == "found")


def frame(title: str, command: str | None) -> dict[str, Any]:
    """What every page has at its head and foot."""
    return {
        "title": tables.shortened(title),
        "command": command and tables.shortened(command, tables.LONGEST_FORMULA),
        "version": version("leastwise"),
    }


def _title(evidence: Evidence) -> str:
    fitted = evidence.fitted
    if fitted.series:
        return f"Forecasting {fitted.responses[0]}"
    ranked = [axis.name for axes in evidence.ranked_sets for axis in axes]
    names = dict.fromkeys([*ranked, *fitted.predictors])
    inputs = listing([name for name in names if name != exposure_of(fitted)], 4)
    title = listing(fitted.design.output_names, 4) if fitted.design.outputs else fitted.response
    title = f"quantiles of {fitted.response}" if fitted.settings.quantile else title
    return f"Predicting {title}{evidence.per}" + f" from {inputs}" * bool(inputs)


def _words(evidence: Evidence) -> dict[str, Any]:
    fitted = evidence.fitted
    found, class_scores = answer(evidence), evidence.class_scores[0]
    # What the warnings or the checks say is not said again.
    told = {check.code for check in evidence.checks if check.outcome == "found"}
    notes = [n for n in fitted.notes if not casts_doubt(n, fitted.rows) and n.code not in told]
    if evidence.standing == "other" and evidence.scores is not None:
        notes += [*evidence.reading_notes, *evidence.scores.notes]
    return tables.model_context(fitted, sort=True) | {
        "answer": found,
        "shown": _rows_shown(evidence),
        "checks": [(TITLES[check.code], check) for check in evidence.checks],
        "confusion": class_scores and reliability.confusion_table(class_scores),
        # A table in memory has no name worth giving.
        "source": evidence.table * (evidence.standing != "other" and evidence.table[:4] != "the "),
        "rows": fitted.rows,
        "inputs": input_table(fitted),
        "notes": list(dict.fromkeys(notes)),
        "meaning": meaning(evidence),
    }


def _rows_shown(evidence: Evidence) -> str:
    if evidence.sample is None or evidence.scores is None:
        return "No table was given, so the plots show the model without rows."
    used, drawn = evidence.scores.rows.used, len(evidence.sample.points)
    text = {
        "training": f"The rows in the plots are the {used:,} that the model was fitted to.",
        "mixed": f"The plots and checks mix the {evidence.fitted.rows.used:,} training rows with "
        f"the {used - evidence.fitted.rows.used:,} held out for the test, so they are no test.",
        "other": f"The plots and checks use {counted(used, 'row')} of {evidence.table}, which "
        "differ from the rows that the model was fitted to.",
    }[evidence.standing]
    return text + f" Points are a random {drawn:,} of them." * (drawn < used)


def input_table(fitted: Fitted, by: str = "") -> list[list[str]]:
    """Each column with its role, its type and its values."""
    return [["column", "role", "read as", "values used"], *_input_rows(fitted, by)]


def _input_rows(fitted: Fitted, by: str) -> Iterator[list[str]]:
    design, settings = fitted.design, fitted.settings
    levels = {
        p.expression: p.levels for p in (*design.pieces, design.classes) if isinstance(p, Category)
    }
    instruments = read_formula(fitted.formula, str, ()).inputs() if fitted.instruments else ()
    roles = dict.fromkeys(instruments, "instrument") | dict.fromkeys(settings.clusters, "clusters")
    named = {"weights": settings.weights, "clock": settings.time, "units": settings.group}
    roles |= {name: role for role, name in (named | {"groups": by}).items() if name}
    roles |= dict.fromkeys(fitted.predictors, "input") | dict.fromkeys(fitted.responses, "response")
    left_out = (fitted.selection.left_out if fitted.selection else None) or {}
    names = [n for n in dict.fromkeys([*fitted.responses, *fitted.inputs]) if n not in left_out]
    for name in names[:_MOST_INPUTS]:
        column, values = fitted.inputs[name], ""
        kind = column.type.kind
        if found := levels.get(syntax.quote(name)):
            values = listing([*map(tables.shortened, found[:7])] + [""] * (len(found) - 7))
        elif column.low is not None and column.high is not None:
            values = tables.range_text(column)
        if count := fitted.rows.filled.get(name):
            fill = MISSING_LEVEL if found else spell(design.fills[name].value, kind)
            fill = number(design.fills[name].value) if kind == "number" and not found else fill
            values += f"; {counted(count, 'gap')} filled with {fill}"
        spelling = column.type.date_format or column.type.unit
        read_as = kind + f" ({spelling})" * bool(spelling)
        yield [name, roles.get(name, "validation"), read_as, values]
    for name, reason in list(left_out.items())[:_MOST_INPUTS]:
        yield [name, f"left out: {reason}"]
    if len(names) > _MOST_INPUTS:
        yield ["…", f"and {len(names) - _MOST_INPUTS:,} more columns"]


def _pictures(evidence: Evidence, dpi: int) -> dict[str, Any]:
    plots = applicable(evidence)
    first = most_telling(evidence.fitted, plots)
    # A few counts would look lost across the page, so the ROC curve stands beside them.
    opening = ("confusion", "roc") if first == "confusion" else (first,)
    lead = [plots.pop(name) for name in opening if name in plots]
    if len(evidence.fitted.predictors) == 1 and first == "curve":
        plots.pop("effects", None)  # the curve again
    if len(evidence.fitted.predictors) > 2:
        # Over two of many inputs, these add nothing to the effects and the pairs.
        plots = {name: plot for name, plot in plots.items() if name not in ("surface", "boundary")}
    elif first in ("curve", "surface", "boundary"):
        plots.pop("pairs", None)  # the same again
    if len(tables.readable_terms(evidence.fitted)) < 2 or first == "importance":
        plots.pop("coefficients", None)
    return {
        "lead": [picture(p, dpi, wide=len(lead) == len(p.panels) == 1) for p in lead],
        "plots": {
            section: [picture(plots[name], dpi) for name in names if name in plots]
            for section, names in _SECTIONS.items()
        },
    }


def picture(plot: Plot, dpi: int, *, wide: bool = False) -> dict[str, Any]:
    """Each panel is an image of its own, so that a phone can stack them."""
    first, draw = plot.panels[0], partial(image, dpi=dpi, coarse=dpi < RESOLUTIONS[0])
    return {
        "title": plot.title,
        "caption": plot.caption,
        "images": [draw(panel, (PANEL_SIZE[0], panel.height)) for panel in plot.panels],
        "wide": wide
        and draw(first, (WIDE_SIZE[0], first.height * WIDE_SIZE[1] / PANEL_SIZE[1])).url,
    }
