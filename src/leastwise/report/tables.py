"""A model's tables as HTML, for the notebook and the page. No Matplotlib is needed here."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import jinja2
import numpy as np

from leastwise.design.categorical import spell
from leastwise.inference.selection import SelectionReport
from leastwise.model.fitted import Fitted, Input
from leastwise.numeric import Indices
from leastwise.render.coefficients import is_summarised
from leastwise.render.selection import detail_text, leader_columns, leaders, other_errors, own_terms
from leastwise.render.summary import description, output_tables
from leastwise.render.text import LOSSES, Cells, harmless, length, number, without_empty
from leastwise.report.ordering import level_order

_MOST_TABLES, _MOST_TERMS, _SHORT_FORMULA = 12, 12, 60
# Only text that would swell the page is cut.
LONGEST_NAME, LONGEST_FORMULA = 400, 4_000
_FLAG = re.compile(r"(?<!\S)(--[a-z][a-z-]{1,20}(?: (?:COLUMN|hc\d|hac)\b)?)")


def render(template: str, **context: Any) -> str:
    return _environment().get_template(template).render(context)


def notebook_html(fitted: Fitted) -> str:
    return render("notebook.html", notes=fitted.notes, **model_context(fitted))


def model_context(fitted: Fitted, *, sort: bool = False) -> dict[str, Any]:
    """With `sort`, the levels of a category are in reading order, not in that of the design."""
    return {
        "formula": shortened(fitted.formula, LONGEST_FORMULA),
        "description": list(description(fitted, with_errors=fitted.gives_errors)),
        "tables": list(coefficient_tables(fitted, sort=sort)),
        "more_outputs": max(len(fitted.outputs) - _MOST_TABLES, 0),
        "search": fitted.selection and _search(fitted.selection),
    }


def coefficient_tables(fitted: Fitted, *, sort: bool = False) -> Iterator[dict[str, Any]]:
    levels = [[fitted.design.names[j] for j in each] for each in level_columns(fitted) if sort]
    for output, rows, lines in output_tables(fitted, _MOST_TABLES):
        shown = _with_one_interval(_filled(_reordered(rows, levels)))
        yield {"output": output if fitted.outputs[1:] else "", "rows": shown, "lines": lines}


def readable_terms(fitted: Fitted) -> Indices:
    """The coefficients that mean something alone: no intercept, basis function or shrunk level."""
    design = fitted.design
    readable = np.ones(len(design.names), bool)
    readable[: int(design.intercept)] = False
    for term in design.listed_terms:
        if term.kind not in ("plain", "basis") or is_summarised(fitted, term):
            readable[term.columns] = False
    return np.flatnonzero(readable)


def level_columns(fitted: Fitted) -> Iterator[list[int]]:
    """The columns of each plain category of text, in reading order."""
    for term in fitted.design.listed_terms:
        column = fitted.inputs.get(term.name)
        if term.kind == "plain" and column and column.type.kind == "text":
            names = fitted.design.names[term.columns]
            levels = [name.removeprefix(f"{term.name}[").removesuffix("]") for name in names]
            order = level_order(levels, fitted.estimates[term.columns, 0], column.type.levels)
            yield [term.start + j for j in order]


def range_text(column: Input) -> str:
    kind, ends = column.type.kind, (column.low or 0.0, column.high or 0.0)
    return " to ".join(number(end, 6) if kind == "number" else spell(end, kind) for end in ends)


def shortened(text: str, most: int = LONGEST_NAME) -> str:
    return text if len(text) <= most else text[:most] + " …"


def percent(share: float) -> str:
    """With enough digits that nearly all does not read as all, nor a few as none."""
    if not 0 < (nearest := min(share, 1 - share)) < 0.01:
        return f"{share:.0%}"
    if nearest < 0.0001:
        return "over 99.99%" if share > 0.5 else "under 0.01%"
    return f"{share:.2%}"


def _reordered(rows: Cells, levels: Sequence[Sequence[str]]) -> Cells:
    places = {row[0]: j for j, row in enumerate(rows)}
    result = list(rows)
    for names in levels:
        own = [places[name] for name in names if name in places]
        for place, j in zip(sorted(own), own, strict=True):
            result[place] = rows[j]
    return result


def _filled(rows: Cells) -> Cells:
    """Without the columns that hold only dashes, as in a model with no standard errors."""
    return [list(map(shortened, row)) for row in without_empty(rows, kept=(0, 1))]


def _with_one_interval(rows: Cells) -> Cells:
    """With the two ends in one cell, so that no width of screen parts them."""
    if "to" not in rows[0]:
        return rows
    end = rows[0].index("to")
    joined = [
        [*row[: end - 1], f"{row[end - 1]} to {row[end]}", *row[end + 1 :]] if row[2:] else row
        for row in rows
    ]
    joined = [[cell.replace("- to -", "-") for cell in row] for row in joined]
    joined[0][end - 1] = rows[0][end - 1].replace("from", "interval")
    return joined


def _search(selection: SelectionReport) -> dict[str, Any]:
    shown, figures = leaders(selection), leader_columns(selection)
    # On a page, the figures that decide come first.
    figures = {key: figures.pop(key) for key in ("validation", "±", "training")} | figures
    rows = [["candidate", *figures]]
    names, shared = [c.description or c.formula.partition(" ~ ")[2] for c in shown], ""
    if max(map(len, names)) > _SHORT_FORMULA and not selection.series:
        names, shared = own_terms([c.formula for c in shown], _MOST_TERMS)
    for c, terms, *cells in zip(shown, names, *figures.values(), strict=True):
        rows.append([terms + " + detail" * c.detail + " (chosen)" * (c == selection.best), *cells])
    count, loss = len(selection.candidates), LOSSES[selection.loss]
    nested = "Being picked flatters the winner. Nested, which allows for that"
    errors = {nested: selection.nested_loss if count > 1 else None}
    errors["On the test rows"] = selection.test_loss
    said = [f"{name}: {loss} {number(v)}." for name, v in errors.items() if v is not None]
    said += other_errors(selection, loss)
    if selection.detail is not None:
        said.append(f"{detail_text(selection.detail)} The curves show only the readable terms.")
    lead = f"The best of {count:,} candidates" if count > 1 else "One candidate"
    return {
        "heading": f"{lead}, by {loss} on {selection.validation}.",
        "rows": _filled(rows),
        "chosen": shown.index(selection.best) + 1,
        "shared": shared and shortened(shared, LONGEST_FORMULA),
        "errors": said,
        "verdict": selection.diagnosis.advice,
    }


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("leastwise.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_visible,
    )
    # Every second piece is a flag, which a line must not break after its hyphens.
    environment.filters["around_flags"] = _FLAG.split
    environment.globals["characters_across"] = _characters_across
    return environment


def _characters_across(rows: Cells) -> tuple[int, int]:
    """What a table's first column needs, and all of it. Headings and long cells can wrap."""
    header, *body = ([str(cell) for cell in row] for row in rows if len(row) == len(rows[0]))
    # A heading is bold, and so a little wider.
    widths = [
        max([1 + _width(word) for word in heading.split()] + [*map(_width, cells), 0])
        for heading, *cells in zip(header, *body, strict=True)
    ]
    first = min(max(widths[0], *(_width(str(row[0])) for row in rows)), 22)
    return first, first + sum(min(width, 30) + 2 for width in widths[1:])


def _width(text: str) -> int:
    """In characters, with more for the wide ones."""
    return length(text) + sum(c.isupper() or c in "mw%" for c in text) // 2


def _visible(value: object) -> object:
    """Control characters in users' text are spelled out. Markup, a subclass, is our own."""
    return "\n".join(map(harmless, value.split("\n"))) if type(value) is str else value
