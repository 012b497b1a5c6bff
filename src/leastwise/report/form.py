"""The report's form: its fields, and the script that works out a reader's own case."""

import base64
import hashlib
import math
from dataclasses import dataclass
from importlib.resources import files
from operator import itemgetter
from typing import Any

from markupsafe import Markup

from leastwise.design.bases.wavelet import Wavelet
from leastwise.design.categorical import MISSING_LEVEL, MISSING_VALUE, Category
from leastwise.equation.build import build, linear, mean_of
from leastwise.equation.javascript import JavaScript
from leastwise.equation.reading import NEW_LEVEL, Reading
from leastwise.equation.tree import call, join, total
from leastwise.families.links import ProbabilityLink
from leastwise.formula.syntax import Node, quote
from leastwise.inference.metrics import DEFAULT_THRESHOLD
from leastwise.model.fitted import Fitted
from leastwise.model.groups import Groups
from leastwise.model.kept import kept_terms
from leastwise.model.prediction.explain import LABELS, MOST_STEPS, Scale, scales_of
from leastwise.model.prediction.parts import (
    DETAIL,
    HELD,
    Part,
    Parts,
    inputs_of,
    readable_weight,
    training_means,
    zero_means,
)
from leastwise.model.prediction.predict import SEPARATED
from leastwise.report.evidence import Evidence
from leastwise.report.form_intervals import column_trees, interval_of
from leastwise.report.grid import Axis
from leastwise.report.tables import range_text

_MOST_GROUPS, _MOST_COLUMNS, _MOST_CHARACTERS = 200, 5_000, 6_000_000
_DAY = 86_400
# By kind of column: the type of its field, and the milliseconds in its unit.
_FIELDS = {
    "date": ("date", 1_000 * _DAY),
    "datetime": ("datetime-local", 1_000),
    "time": ("time", 1_000),
}
# Values that no level has.
_NEW_TEXT, _NEW_NUMBER = "\0", -MISSING_VALUE
_USE_PREDICT = "Use leastwise predict with --explain."


@dataclass(frozen=True, slots=True)
class Field:
    name: str
    start: float  # the typical value; with options, its position among them
    hint: str = ""
    options: tuple[tuple[str, Any], ...] = ()  # each as it is shown, and as the model reads it
    type: str = "number"
    unit: int = 1  # what the browser's number for it is divided by


@dataclass(frozen=True, slots=True)
class Form:
    """With no script, `remark` says why there is no form."""

    remark: str = ""
    fields: tuple[tuple[object, Field], ...] = ()  # in order of importance, each with its id
    script: str = ""

    @property
    def digest(self) -> str:
        """By which the page's policy lets this script run, and no other."""
        return base64.b64encode(hashlib.sha256(self.script.encode()).digest()).decode()


def form_of(evidence: Evidence, groups: Groups | None = None) -> Form:
    """With `groups`, the evidence is of their example, and a first field chooses among them."""
    fitted = kept_terms(evidence.fitted)
    if not (fitted.predictors and fitted.solver.converged):
        return Form()
    if fitted.series:
        return Form("A series is predicted from its whole history: use leastwise forecast.")
    too_large = Form(f"This model is too large for a form. {_USE_PREDICT}")
    n_models = len(groups.fitted_levels) if groups else 1
    n_columns = n_models * len(evidence.fitted.coef)
    if not evidence.has_grid or n_models > _MOST_GROUPS or n_columns > _MOST_COLUMNS:
        return too_large
    if any(isinstance(p, Wavelet) and p.mother.startswith("db") for p in fitted.design.pieces):
        return Form(f"Daubechies wavelets have no closed form to put in a page. {_USE_PREDICT}")
    models = groups.models if groups else {"": evidence.fitted}
    if any(kept_terms(own).predictors != fitted.predictors for own in models.values()):
        return Form(f"The groups use different inputs, so they share no form. {_USE_PREDICT}")
    axes = {axis.name: axis for axis in evidence.grid.axes}
    fields = [_field(fitted, axes[name]) for name in fitted.predictors]
    each = [_program(evidence, own, fields) for own in models.values()]
    programs, remarks = zip(*each, strict=True)
    if sum(map(len, programs)) > _MOST_CHARACTERS:
        return too_large
    script = f"const programs = [{', '.join(programs)}];\n"
    script += files(__package__).joinpath("templates/form.js").read_text("utf-8")
    ranks = {axis.name: rank for rank, axis in enumerate(evidence.ranked_axes)}
    ordered: list[tuple[object, Field]] = [*enumerate(fields)]
    ordered.sort(key=lambda each: ranks.get(each[1].name, len(ranks)))
    if groups is not None:
        options = tuple((level, None) for level in models)
        ordered.insert(0, ("group", Field(groups.grouping.by.name, 0, options=options)))
    return Form(max(remarks), tuple(ordered), Markup(script))


def _program(evidence: Evidence, whole: Fitted, fields: list[Field]) -> tuple[str, str]:
    """One model as a function that declares it, and a remark on anything that its form lacks."""
    writer = JavaScript(build(whole))
    means, fitted = training_means(whole), kept_terms(whole)
    reading = Reading(fitted)
    interval, remark = interval_of(fitted, reading)
    model = _model(fitted, reading, Parts.of(whole, means or zero_means(whole)), fields)
    model |= {"interval": interval, "explained": list(evidence.outputs or [0]) if means else []}
    if fitted.constraints or (interval and "roots" in interval):
        model["columns"] = column_trees(fitted, fitted.design, reading)
    if means is None:
        remark += " This model was saved without the means that parts are measured from."
    declared = f"{{isKnown, blocks, results, model: {writer.literal(model)}}}"
    return f"() => {{\n{writer.document()}\nreturn {declared};\n}}", remark.strip()


def _field(fitted: Fitted, axis: Axis) -> Field:
    name, column = axis.name, fitted.inputs[axis.name]
    if options := _options(fitted, name):
        values = [value for _, value in options]
        typical = {"false": 0, "true": 1} if axis.kind == "boolean" else {}
        value = typical.get(str(axis.typical), axis.typical)
        return Field(name, values.index(value) if value in values else 0, options=tuple(options))
    low, high, start = column.low or 0.0, column.high or 0.0, float(axis.typical)
    is_duration = axis.kind == "time" and not 0 <= low <= high < _DAY
    if axis.kind == "number" or is_duration:
        if float(f"{start:.7g}") != start:  # as a mean, it has more digits than anyone would type
            digits = max(2 - math.floor(math.log10(high - low or 1)), 0)
            start = min(max(round(start, digits), low), high)
        return Field(name, start, range_text(column) + ", in seconds" * is_duration)
    return Field(name, round(start), range_text(column), (), *_FIELDS[axis.kind])


def _options(fitted: Fitted, name: str) -> list[tuple[str, Any]]:
    """Nothing for an input that is typed in."""
    design, kind = fitted.design, fitted.inputs[name].type.kind
    users = [c for c in design.categories if name in inputs_of(c.expression)]
    own = [m for c in users for m in c.margins or [c] if m.expression == quote(name)]
    is_open = all(category.takes_new_levels for category in users)
    found: list[tuple[str, Any]]
    if kind == "boolean":
        found, is_open = [("false", 0), ("true", 1)], False
    elif kind == "text":
        levels = fitted.levels[name] if own else Reading(fitted).compared_texts(name)
        found = [(level, level) for level in levels]
    elif own and own[0].values is not None:
        found = sorted(zip(own[0].levels, own[0].values, strict=True), key=itemgetter(1))
        is_open &= sum(name in inputs_of(text) for text in design.expressions()) == len(own)
    else:
        return []
    new = _NEW_TEXT if kind == "text" else _NEW_NUMBER
    found = [option for option in found if option[0] != MISSING_LEVEL]
    return found + [("(another)", new)] * is_open + [(MISSING_LEVEL, None)] * (name in design.fills)


def _model(fitted: Fitted, reading: Reading, parts: Parts, fields: list[Field]) -> dict[str, Any]:
    """What form.js reads, but for the interval."""
    design, family = fitted.design, fitted.distribution
    places = {field.name: j for j, field in enumerate(fields)}
    unranged = design.inputs_without_range()
    inputs = [
        {
            "name": field.name,
            "start": field.start,
            "unit": field.unit,
            "values": [value for _, value in field.options] or None,
            "range": None if own.low is None or field.name in unranged else [own.low, own.high],
            "hint": range_text(own),
            "filled": field.name in design.fills,
        }
        for field, own in zip(fields, map(fitted.inputs.__getitem__, places), strict=True)
    ]
    constraints = fitted.constraints
    return {
        "inputs": inputs,
        "categories": [_category(c, reading, places) for c in design.categories],
        "base": parts.base.tolist(),
        "parts": [_part(fitted, reading, part, places) for part in parts.parts],
        "labels": {"detail": LABELS[DETAIL], "held": LABELS[HELD]},
        "mostSteps": MOST_STEPS,
        "scales": list(map(_scale, scales_of(fitted))),
        "classes": design.classes and design.classes.levels,
        "chances": fitted.gives_probabilities,
        "intercepts": fitted.estimates[0].tolist() if family.orders_classes else None,
        "threshold": fitted.settings.threshold or DEFAULT_THRESHOLD,
        "ceiling": fitted.ceiling,
        "isOrdered": bool(fitted.quantile_order),
        "isPositive": bool(fitted.link and family.complaint(-1)),
        "constraints": constraints and [constraints.null.tolist(), constraints.tolerance.tolist()],
        "separated": SEPARATED in fitted.rows.dropped,
    }


def _category(category: Category, reading: Reading, places: dict[str, int]) -> dict[str, Any]:
    inputs = [places[name] for name in sorted(inputs_of(category.expression))]
    (is_new,) = reading.indicator(category, NEW_LEVEL)
    return {"name": category.name, "inputs": inputs, "isNew": is_new}


def _part(fitted: Fitted, reading: Reading, part: Part, places: dict[str, int]) -> dict[str, Any]:
    weight = readable_weight(fitted)
    offsets = [(weight, (reading.value(text, held=False),)) for text in part.offsets]
    own = (linear(fitted, reading, part.design, coef) for coef in part.coef.T)
    return {
        "inputs": [places[name] for name in part.inputs],
        "values": [total([(1, (terms,)), *offsets]) for terms in own],
        "blocks": part.blocks,
    }


def _scale(scale: Scale) -> dict[str, Any]:
    """`mean` is the prediction for a linear predictor, and `shown` that as the reader sees it."""
    given = call("step", 0)
    shown: Node = call("exp", join(scale.log_rate, "*", given)) if scale.log_rate else given
    return {
        "subject": scale.subject,
        "heading": scale.heading,
        "rate": scale.rate,
        "mean": mean_of(scale.link, given),
        "shown": shown,
        "isChance": isinstance(scale.link, ProbabilityLink),
        "isInverse": scale.link.name == "inverse",
    }
