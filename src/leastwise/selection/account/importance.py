"""How much each input, and each pair, moves a model's predictions."""

import math
from collections.abc import Iterable, Mapping

import numpy as np

from leastwise.design.detail import Radial, positions_on
from leastwise.design.encode import Encoder
from leastwise.design.rows import Rows
from leastwise.formula.parse import names_in
from leastwise.inference.selection import DetailReport, Importance
from leastwise.model.fitted import Fitted
from leastwise.numeric import Matrix
from leastwise.selection.detail.tables import against_average

Inputs = tuple[str, ...]


def rank_inputs(fitted: Fitted, rows: Rows) -> tuple[Importance, ...]:
    """By the standard deviation of their terms' sum over these rows, the largest first."""
    design, groups = fitted.design, dict[Inputs, list[slice]]()
    for term in design.terms:
        groups.setdefault(_inputs(fitted, term.factors), []).append(term.columns)
    x, deviations = Encoder(design).wide_predictors(rows), {}
    for inputs, runs in groups.items():
        own = np.zeros(fitted.coef.shape)
        for run in runs:
            own[run] = fitted.coef[run]
        deviations[inputs] = _deviation(fitted, x @ own, rows)
    return _ranked(deviations)


def detail_report(fitted: Fitted, rows: Rows) -> DetailReport | None:
    """The detail's size, its share of the prediction over these rows, and the inputs it crosses."""
    if (detail := fitted.detail) is None:
        return None
    positions, effects = positions_on(detail.axes, rows), dict[Inputs, Matrix]()
    terms = detail.readable * (Encoder(fitted.design).wide_predictors(rows) @ fitted.coef)
    for block in detail.blocks:
        axes = block.axes if isinstance(block, Radial) else [cut.axis for cut in block.cuts]
        inputs = _inputs(fitted, (detail.axes[j].expression for j in axes))
        effects[inputs] = effects.get(inputs, 0) + block.eta(positions)
    own = _deviation(fitted, sum(effects.values(), np.zeros(terms.shape)), rows)
    return DetailReport(
        (own / (np.hypot(own, _deviation(fitted, terms, rows)).item() or 1)) ** 2,
        detail.readable,
        len(detail.tables),
        sum(len(table.cells) for table in detail.tables),
        0 if detail.radial is None else len(detail.radial.centres),
        _ranked({inputs: _deviation(fitted, eta, rows) for inputs, eta in effects.items()}),
    )


def _inputs(fitted: Fitted, expressions: Iterable[str]) -> Inputs:
    names = {name for text in expressions for name in names_in(text)}
    return tuple(name for name in fitted.inputs if name in names)


def _deviation(fitted: Fitted, eta: Matrix, rows: Rows) -> float:
    """The standard deviation of a part of the linear predictors, in the user's units."""
    outputs = fitted.design.output_variables[-eta.shape[1] :]
    effects: Matrix = eta / np.array([y.scale for y in outputs])
    if fitted.gives_probabilities:
        effects = against_average(effects)
    effects -= np.average(effects, axis=0, weights=rows.weights)
    unit = float(np.abs(effects).max()) or 1.0  # or squares could overflow
    variances = np.average(np.square(effects / unit), axis=0, weights=rows.weights)
    return unit * math.sqrt(variances.mean())


def _ranked(deviations: Mapping[Inputs, float]) -> tuple[Importance, ...]:
    total = float(np.hypot.reduce([0, *deviations.values()])) or 1.0
    found = (Importance(inputs, sd, (sd / total) ** 2) for inputs, sd in deviations.items())
    return tuple(sorted(found, key=lambda importance: -importance.sd))
