"""A model's tables as HTML, for the notebook and the page. No Matplotlib is needed here."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import jinja2
import numpy as np

from leastwise.inference.selection import SelectionReport
from leastwise.model.document import statistics
from leastwise.model.fitted import Fitted
from leastwise.numeric import Indices
from leastwise.render.bases import is_summarised
from leastwise.render.selection import leaders, other_errors, own_terms
from leastwise.render.smoothing import detail_text
from leastwise.render.summary import coefficient_rows, description, fit_lines
from leastwise.render.text import harmless, length, number
from leastwise.report.ordering import level_order

_LOSS_NAMES = {"rmse": "RMSE", "deviance": "mean deviance"}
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
    levels = [[fitted.design.names[j] for j in each] for each in level_columns(fitted) if sort]
    found, outputs = statistics(fitted), fitted.outputs[:_MOST_TABLES]
    tables = [
        {
            "output": output if len(fitted.outputs) > 1 else "",
            "rows": _with_one_interval(_filled(_reordered(coefficient_rows(fitted, k), levels))),
            # A classifier's figures are for all its classes, and follow the last.
            "lines": list(fit_lines(found[min(k, len(found) - 1)]))
            if not fitted.gives_probabilities or k == len(outputs) - 1
            else [],
        }
        for k, output in enumerate(outputs)
    ]
    return {
        "formula": shortened(fitted.formula, LONGEST_FORMULA),
        "description": list(description(fitted, with_errors=fitted.gives_errors)),
        "tables": tables,
        "more_outputs": len(fitted.outputs) - len(outputs),
        "search": fitted.selection and _search(fitted.selection),
    }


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


def loss_name(loss: str) -> str:
    """As a sentence would have it."""
    return _LOSS_NAMES.get(loss, loss.replace("_", " "))


def shortened(text: str, most: int = LONGEST_NAME) -> str:
    return text if len(text) <= most else text[:most] + " …"


def percent(share: float) -> str:
    """With enough digits that nearly all does not read as all, nor a few as none."""
    if not 0 < (nearest := min(share, 1 - share)) < 0.01:
        return f"{share:.0%}"
    if nearest < 0.0001:
        return "over 99.99%" if share > 0.5 else "under 0.01%"
    return f"{share:.2%}"


def _reordered(rows: list[list[str]], levels: Sequence[Sequence[str]]) -> list[list[str]]:
    places = {row[0]: j for j, row in enumerate(rows)}
    result = list(rows)
    for names in levels:
        own = [places[name] for name in names if name in places]
        for place, j in zip(sorted(own), own, strict=True):
            result[place] = rows[j]
    return result


def _filled(rows: list[list[str]]) -> list[list[str]]:
    """Without the columns that hold only dashes, as in a model with no standard errors."""
    kept = {j for row in rows[1:] for j, cell in enumerate(row) if j < 2 or cell != "-"}
    return [[shortened(cell) for j, cell in enumerate(row) if j in kept] for row in rows]


def _with_one_interval(rows: list[list[str]]) -> list[list[str]]:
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
    rows, shown = (
        [["candidate", "validation", "±", "training", "ridge", "lasso", "df"]],
        leaders(selection),
    )
    names, shared = [c.description or c.formula.partition(" ~ ")[2] for c in shown], ""
    if max(map(len, names)) > _SHORT_FORMULA and not selection.series:
        names, shared = own_terms([c.formula for c in shown], _MOST_TERMS)
    for c, terms in zip(shown, names, strict=True):
        name = terms + " + detail" * c.detail
        name += " (chosen)" * (c == selection.best)
        losses = number(c.cv_loss), number(c.cv_se, 2), number(c.train_loss)
        rows.append(
            [name, *losses, number(c.ridge), number(c.lasso or None), number(c.effective_df, 3)]
        )
    count, loss = len(selection.candidates), loss_name(selection.loss)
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


def _characters_across(rows: list[list[str]]) -> tuple[int, int]:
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
