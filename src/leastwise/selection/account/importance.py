"""How much each input, and each pair, moves a model's predictions."""

import numpy as np

from leastwise.design.encode import Encoder
from leastwise.design.rows import Rows
from leastwise.formula.parse import parse_expression
from leastwise.formula.syntax import column_names
from leastwise.inference.selection import Importance
from leastwise.model.fitted import Fitted


def rank_inputs(fitted: Fitted, rows: Rows) -> tuple[Importance, ...]:
    """By the standard deviation of their terms' sum over these rows, the largest first."""
    design, groups = fitted.design, dict[tuple[str, ...], list[slice]]()
    for term in design.terms:
        names = {n for text in term.factors for n in column_names(parse_expression(text))}
        groups.setdefault(tuple(n for n in fitted.inputs if n in names), []).append(term.columns)
    coef = fitted.coef / [y.scale for y in design.output_variables[-fitted.coef.shape[1] :]]
    if fitted.gives_probabilities and len(fitted.outputs) > 1:
        # Against the average class, so that the reference changes nothing.
        coef = np.pad(coef, ((0, 0), (1, 0)))
        coef -= coef.mean(axis=1, keepdims=True)
    x, deviations = Encoder(design).wide_predictors(rows), {}
    for inputs, runs in groups.items():
        own = np.zeros(coef.shape)
        for run in runs:
            own[run] = coef[run]
        effects = x @ own
        effects -= np.average(effects, axis=0, weights=rows.weights)
        unit = float(np.abs(effects).max()) or 1.0  # or squares could overflow
        variances = np.average(np.square(effects / unit), axis=0, weights=rows.weights)
        deviations[inputs] = unit * float(variances.mean()) ** 0.5
    total = float(np.hypot.reduce([0, *deviations.values()])) or 1.0
    found = (Importance(inputs, sd, (sd / total) ** 2) for inputs, sd in deviations.items())
    return tuple(sorted(found, key=lambda importance: -importance.sd))
