"""From a fitted model to arithmetic that no format has touched yet.

It starts from the solver's coefficients and shifted inputs, as predictions do: the printed
coefficients of a cubic in the year cancel, and lose most of their digits.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np

from leastwise.data.options import ReadOptions
from leastwise.data.types.missing import Markers
from leastwise.design.bases.wavelet import Wavelet
from leastwise.design.categorical import Category
from leastwise.design.design import Column, Design
from leastwise.design.detail import Detail, Ranks
from leastwise.design.spellings import Spellings
from leastwise.equation.bases import weighted
from leastwise.equation.reading import NEW_LEVEL, Reading
from leastwise.equation.tree import (
    Summand,
    call,
    constant,
    join,
    power,
    shifted,
    substituted,
    total,
)
from leastwise.errors import FitError
from leastwise.families.links import Link
from leastwise.formula.parse import parse_expression
from leastwise.formula.syntax import Name, Negative, Node, Text
from leastwise.model.fitted import Fitted, Input
from leastwise.model.groups import Groups
from leastwise.model.kept import kept_terms
from leastwise.numeric import Vector

_LOWEST_LOG = -700.0  # whose exponential is still a float


@dataclass(frozen=True, slots=True)
class Line:
    label: str  # for people: "P(sex = male)"
    name: str  # the column of `predict` that it matches, if any: "p_male"
    value: Node


@dataclass(frozen=True, slots=True)
class Equation:
    formula: str
    inputs: dict[str, Input]
    categories: list[Category]
    # A row has a result only if each of these takes one of its values,
    levels: list[tuple[Node, list[Node]]]
    # and none of these does: they are what --na declared missing.
    markers: list[tuple[Node, list[Node]]]
    # The inputs whose gaps are filled instead, each with the values that count as one.
    fills: dict[str, list[Node]]
    missing: tuple[str, ...]  # texts that mean no value
    daubechies: list[Wavelet]
    steps: list[Line]
    results: list[Line]
    # By column: the texts that also stand for their other spellings.
    spellings: dict[str, Spellings]
    detail: Detail | None = None
    # By axis of the detail: a number's value, or a category's position.
    axes: tuple[Node, ...] = ()


def build(fitted: Fitted | Groups) -> Equation:
    """The model's equation, or one for all the groups."""
    if isinstance(fitted, Groups):
        return _of_groups(fitted)
    fitted = kept_terms(fitted)
    pieces = fitted.design.pieces
    inputs = {name: fitted.inputs[name] for name in fitted.predictors}
    categories = list({p.expression: p for p in pieces if isinstance(p, Category)}.values())
    markers = Markers.of(ReadOptions(fitted.markers.na, fitted.markers.not_na))
    gaps = [constant(gap) for gap in sorted(markers.numbers) if math.isfinite(gap)]
    texts: list[Node] = [Text(text) for text in sorted(markers.texts)]
    by_kind = {"number": gaps, "text": texts}
    marked = {
        name: [*by_kind.get(column.type.kind, []), *map(constant, column.type.gap_codes)]
        for name, column in inputs.items()
    }
    fills = {name: marked.pop(name) for name in inputs if name in fitted.design.fills}
    closed = [category for category in fitted.design.categories if not category.takes_new_levels]
    reading = Reading(fitted)
    # Text that must be among some levels needs no other test, unless a marker spells one.
    levelled = {c.name for c in closed if c.values is None}
    levelled -= {
        n for n, own in reading.spellings.items() for t in markers.texts if own.right(t) != t
    }
    return Equation(
        fitted.formula,
        inputs,
        categories,
        [reading.known_levels(c) for c in {c.expression: c for c in closed}.values()],
        [(Name(name), found) for name, found in marked.items() if found and name not in levelled],
        fills,
        tuple(sorted(markers.texts)),
        [p for p in pieces if isinstance(p, Wavelet) and p.mother.startswith("db")],
        *_lines(fitted, reading),
        reading.spellings,
        fitted.detail and fitted.detail.times(1 / fitted.design.output_variables[0].scale),
        tuple(_on_axis(reading, axis) for axis in (fitted.detail.axes if fitted.detail else ())),
    )


def _of_groups(groups: Groups) -> Equation:
    """The sum of each group's equation, times whether a row is in it. Other rows get no result."""
    grouping, reading = groups.grouping, Reading(groups.example)
    each = [
        build(msgspec.structs.replace(m, markers=grouping.markers)) for m in groups.models.values()
    ]
    first = each[0]
    if any((own.levels, own.daubechies) != (first.levels, first.daubechies) for own in each):
        raise FitError(
            "the groups' models have different levels or wavelets, so they share no equation.\n"
            "Fit one group with --where, or in the library take model.group(name)."
        )
    tests = [reading.indicator(grouping.by, k) for k in groups.fitted_levels]

    def joined(lines: Sequence[Line]) -> Line:
        summands = [(1.0, (*test, line.value)) for test, line in zip(tests, lines, strict=True)]
        return replace(lines[0], value=total(summands))

    subject, levels = reading.known_levels(grouping.by)
    return replace(
        first,
        inputs={name: grouping.inputs[name] for name in groups.predictors},
        categories=[*first.categories, grouping.by],
        levels=[*first.levels, (subject, [levels[k] for k in groups.fitted_levels])],
        # A lasso may leave each group other inputs.
        markers=list({x: gaps for own in each for x, gaps in own.markers}.items()),
        fills={name: gaps for own in each for name, gaps in own.fills.items()},
        spellings=reading.spellings,
        steps=list(map(joined, zip(*(own.steps for own in each), strict=True))),
        results=list(map(joined, zip(*(own.results for own in each), strict=True))),
    )


def _on_axis(reading: Reading, axis: Ranks | Category) -> Node:
    if isinstance(axis, Ranks):
        return reading.value(axis.expression, held=False)
    # A new level meets no test, and so has the last position.
    size = len(axis.levels)
    return total([(size, ()), *((j - size, reading.indicator(axis, j)) for j in range(size))])


def _lines(fitted: Fitted, reading: Reading) -> tuple[list[Line], list[Line]]:
    """The steps and the results."""
    design, classes, link = fitted.design, fitted.design.classes, fitted.distribution.link
    scores = []
    for k, (name, y) in enumerate(zip(fitted.outputs, design.output_variables, strict=False)):
        score = linear(fitted, reading, design, fitted.coef[:, k] / y.scale, k)
        if fitted.detail is not None:
            score = total([(fitted.detail.readable, (score,)), (1.0, (call("detail", k),))])
        scores.append((name, score))
    if classes is not None and fitted.distribution.orders_classes:
        return _ordered_lines(fitted, classes, scores[0][1])
    if fitted.ceiling is not None:
        highest = math.log(fitted.ceiling)
        scores = [(name, call("clamp", eta, _LOWEST_LOG, highest)) for name, eta in scores]
    if fitted.quantile_order:
        return _ordered_quantiles(fitted, scores)
    if classes is None:
        return [], [Line(name, f"{name}_prediction", mean_of(link, eta)) for name, eta in scores]
    if not fitted.gives_probabilities:
        return [], [Line(f"score({name})", f"score_{name}", score) for name, score in scores]
    if fitted.link is not None:
        ((name, score),) = scores
        return [], [Line(f"P({classes.name} = {name})", f"p_{name}", mean_of(link, score))]
    steps = [Line(f"log_odds({name} vs {classes.levels[0]})", "", score) for name, score in scores]
    results = [
        Line(f"P({classes.name} = {name})", f"p_{name}", _probability(k, len(classes.levels)))
        for k, name in enumerate(classes.levels)
    ]
    return steps, results[1:] if len(results) == 2 else results


def _ordered_lines(fitted: Fitted, classes: Category, score: Node) -> tuple[list[Line], list[Line]]:
    """One score, which is taken from the first threshold, and the chance of passing each."""
    steps = [Line(f"score({classes.name})", "", score)]
    gaps = (fitted.coef[0, 0] - fitted.coef[0]).tolist()
    for name, gap in zip(classes.levels, gaps, strict=False):
        chance = mean_of(fitted.distribution.link, shifted(call("step", 0), gap))
        steps.append(Line(f"P({classes.name} > {name})", "", chance))
    above = [call("step", k) for k in range(1, len(steps))]
    chances = [*(join(a, "-", b) for a, b in pairwise([constant(1), *above])), above[-1]]
    each = zip(classes.levels, chances, strict=True)
    return steps, [Line(f"P({classes.name} = {name})", f"p_{name}", p) for name, p in each]


def _ordered_quantiles(
    fitted: Fitted, scores: list[tuple[str, Node]]
) -> tuple[list[Line], list[Line]]:
    """Each quantile as it was fitted; then as it is predicted, kept from crossing the others."""
    values = [call("step", k) for k in range(len(scores))]
    for outer, inner, is_higher in fitted.quantile_order:
        values[outer] = call("max" if is_higher else "min", values[outer], values[inner])
    steps = [Line(f"fitted({name})", "", score) for name, score in scores]
    named = zip(fitted.outputs, values, strict=True)
    return steps, [Line(name, f"{name}_prediction", value) for name, value in named]


def mean_of(link: Link, eta: Node) -> Node:
    """The link's expression, with the linear predictor in it."""
    return substituted(parse_expression(link.expression), {"eta": eta})


def _probability(own: int, n_classes: int) -> Node:
    """From differences of log-odds, so that two large ones never give infinity over infinity."""

    def lead(rival: int) -> Node:
        theirs, ours = call("step", rival - 1), call("step", own - 1)
        if own and rival:
            return join(theirs, "-", ours)
        return theirs if rival else Negative(ours)  # the reference's log-odds are 0

    odds = [(1.0, (call("safe_exp", lead(j)),)) for j in range(n_classes) if j != own]
    return join(1, "/", total([(1.0, ()), *odds]))


def linear(
    fitted: Fitted, reading: Reading, design: Design, coef: Vector, output: int | None = None
) -> Node:
    """X times some coefficients, for any design over a model's inputs.

    If they are those of one of its outputs, that output's shift and the offsets are added.
    """
    shift = 0.0 if output is None else design.output_variables[output].shift
    offsets = () if output is None else design.offsets
    weights = with_new_levels(design, dict(zip(design.columns, coef.tolist(), strict=True)))
    offset = weights.pop(Column(), 0.0) + shift
    shifts = [variable.shift for variable in design.variables]
    uses = Counter(number for column in weights for number, _ in column.powers)
    noise = 1.0 if fitted.design.classes else fitted.figure("residual_sd", output or 0)
    size = np.fmax(abs(offset), noise)
    for number, variable in enumerate(design.variables):
        # A plain slope reads best uncentred, as in the table, where that costs few digits.
        slope = weights.get(Column(((number, 1),)), 0.0) * variable.scale
        if slope and uses[number] == 1 and abs(slope * variable.shift) <= 100 * size:
            offset, shifts[number] = offset - slope * variable.shift, 0.0
    summands: list[Summand] = [(offset, ())]
    summands += [(1.0, (reading.value(text, held=False),)) for text in offsets]
    # Columns that differ only within their last basis are written together.
    groups: dict[tuple[Column, int | None], dict[int, float]] = {}
    for column, weight in weights.items():
        bases = [p for p in column.parts if not isinstance(design.pieces[p[0]], Category)]
        piece, index = bases[-1] if bases else (None, 0)
        rest = Column(column.powers, tuple(p for p in column.parts if p != (piece, index)))
        if weight:
            groups.setdefault((rest, piece), {})[index] = weight
    for (rest, piece), group in groups.items():
        scale, factors = _factors(design, reading, rest, shifts)
        basis = None if piece is None else design.pieces[piece]
        if basis is None or isinstance(basis, Category):
            summands.append((group[0] * scale, factors))
            continue
        terms = weighted(basis, {j: weight * scale for j, weight in group.items()}, reading)
        summands += [(1.0, (*factors, total(terms)))] if factors else terms
    return total(summands)


def _factors(
    design: Design, reading: Reading, column: Column, shifts: list[float]
) -> tuple[float, tuple[Node, ...]]:
    scale, factors = 1.0, []
    # The inputs' scales move into the coefficient, unless powers could then overflow.
    moved = sum(abs(math.log10(design.variables[v].scale)) * k for v, k in column.powers) < 100
    for number, exponent in column.powers:
        variable = design.variables[number]
        base = shifted(reading.value(variable.expression), shifts[number])
        scale *= variable.scale**exponent if moved else 1
        factors.append(power(base if moved else join(base, "*", variable.scale), exponent))
    for number, index in column.parts:
        piece = design.pieces[number]
        if isinstance(piece, Category):
            factors += reading.indicator(piece, index)
        else:
            factors.append(total(weighted(piece, {index: 1.0}, reading)))
    return scale, tuple(factors)


def with_new_levels(design: Design, weights: dict[Column, Any]) -> dict[Column, Any]:
    """With a column for any new level, where that gets the average effect."""
    for number, piece in enumerate(design.pieces):
        if not isinstance(piece, Category) or not piece.shares:
            continue
        for column, weight in list(weights.items()):
            if (level := dict(column.parts).get(number)) is not None:
                parts = tuple((p, NEW_LEVEL if p == number else j) for p, j in column.parts)
                new = Column(column.powers, parts)
                weights[new] = weights.get(new, 0.0) + weight * piece.shares[level]
    return weights
