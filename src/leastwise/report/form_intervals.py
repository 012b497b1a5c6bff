"""What the form's script needs to give the interval that `predict` gives."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from leastwise.design.bases.tangent import Tangent
from leastwise.design.categorical import Category
from leastwise.design.conditions import typed
from leastwise.design.design import Design
from leastwise.equation.bases import smooth_terms
from leastwise.equation.build import linear
from leastwise.equation.reading import NEW_LEVEL, Reading
from leastwise.equation.tree import Summand, call, constant, join, shifted, substituted, total
from leastwise.errors import LeastwiseError
from leastwise.formula.parse import parse_expression
from leastwise.formula.syntax import Name, Node
from leastwise.inference.selection import Beyond
from leastwise.inference.spread import Spread
from leastwise.model.fitted import Fitted
from leastwise.model.prediction.intervals import validated_spreads
from leastwise.model.prediction.predict import Asked, Predictor
from leastwise.model.smoothing import spreads_of
from leastwise.numeric.distributions import critical_value

_MOST_NUMBERS = 100_000  # in the roots of the covariance
_CRITICAL_STEPS = 100


def interval_of(fitted: Fitted, reading: Reading) -> tuple[dict[str, Any] | None, str]:
    """That of a new row where it has a closed form, else that of the mean; or None, and why."""
    kind, level = "prediction" if _bounds_rows(fitted) else "confidence", fitted.settings.level
    # A lasso has no standard errors, but after a search it has held-out errors.
    is_held_out = fitted.uncertainty is None and validated_spreads(fitted, "validated")
    asked = "validated" if is_held_out and kind == "prediction" else kind
    try:
        Predictor(fitted, Asked(asked))
    except LeastwiseError as error:
        return None, f"There is no interval: {error.message.splitlines()[0]}"
    found: dict[str, Any] = {"kind": kind, "level": level}
    if kind == "prediction":
        beyond = fitted.selection.beyond if fitted.selection else ()
        found["beyond"] = [_beyond(fitted, reading, each) for each in beyond if each.spreads]
        found["floor"] = 0 if fitted.distribution.complaint(-1) else -math.inf
        if spreads := validated_spreads(fitted, asked):
            return found | {"validated": [_spread(fitted, reading, s) for s in spreads]}, ""
        found |= _noise(fitted, reading)
    uncertainty, outputs = fitted.uncertainty, range(fitted.coef.shape[1])
    assert uncertainty is not None
    if uncertainty.roots[0].size * len(outputs) > _MOST_NUMBERS:
        advice = "Use leastwise predict with --interval."
        return None, f"There is no interval: the model has too many coefficients. {advice}"
    scales = [y.scale for y in fitted.design.output_variables]
    roots = [
        np.hstack([uncertainty.root(k), uncertainty.level_root(k)]) / scales[k] for k in outputs
    ]
    inverses = (np.linspace(0, 1, _CRITICAL_STEPS + 1) ** 2).tolist()
    return found | {
        "roots": roots,
        "freedom": [fitted.freedom.matrices(k, uncertainty.scales[k] / scales[k]) for k in outputs],
        "critical": np.log([critical_value(level, 1 / x if x else None) for x in inverses]),
        "newLevels": [list(_new_levels(fitted, reading, k)) for k in outputs],
    }, ""


def column_trees(fitted: Fitted, design: Design, reading: Reading) -> list[Node]:
    """Each column of X."""
    if design.curve is not None:
        return [_slope(fitted, reading, design.curve, j) for j in range(len(design.columns))]
    each = (design.of_columns([j]) for j in range(len(design.columns)))
    return [linear(fitted, reading, column, np.ones(1)) for column in each]


def _slope(fitted: Fitted, reading: Reading, curve: Tangent, j: int) -> Node:
    """By parameter j, as a central difference."""
    known = {f"x{i}": reading.value(text) for i, text in enumerate(curve.inputs)}
    known |= {f"p{i}": constant(value) for i, value in enumerate(curve.values)}
    value, error = curve.values[j], float(np.nan_to_num(fitted.std_errors[j, 0]))
    step = max(1e-4 * min(error, abs(value) or error), 1e-7 * abs(value)) or 1e-7
    shape = typed(parse_expression(curve.shape), {})
    high, low = (substituted(shape, known | {f"p{j}": constant(value + h)}) for h in (step, -step))
    return join(join(high, "-", low), "/", 2 * step)


def _bounds_rows(fitted: Fitted) -> bool:
    """Other families need their quantile functions, and precisions need the new row's."""
    family = fitted.distribution
    if fitted.design.classes is not None or fitted.settings.precisions:
        return False
    has_noise = fitted.statistics[0].get("residual_sd") is not None
    return bool(validated_spreads(fitted, "prediction")) or (
        has_noise and (family.is_least_squares or not fitted.spreads)
    )


def _noise(fitted: Fitted, reading: Reading) -> dict[str, Any]:
    """For `Intervals._modelled`."""
    level, series = fitted.settings.level, fitted.departures.neighbours
    return {
        "noise": [own["residual_sd"] for own in fitted.statistics],
        "spreads": [spread and _spread(fitted, reading, spread) for spread in fitted.spreads],
        "usual": critical_value(level, fitted.freedom.most),
        "normal": critical_value(level, None),
        "past": _time_past(fitted, series.clock, series.last) if series else constant(0),
    }


def _spread(fitted: Fitted, reading: Reading, spread: Spread) -> dict[str, Any]:
    """A row's interval is its prediction, which is step 0, plus `ends` times its `size`."""
    mean, level, heights = call("step", 0), fitted.settings.level, list(spread.heights)
    terms: list[Summand] = [(spread.level, ())]
    for piece in spread.pieces:
        size = len(piece.levels) if isinstance(piece, Category) else math.prod(piece.shape)
        own, heights = dict(enumerate(heights[:size])), heights[size:]
        if isinstance(piece, Category):
            terms += [(height, reading.indicator(piece, j)) for j, height in own.items()]
        else:
            xs = [reading.value(text, held=False) for text in piece.inputs]
            terms += smooth_terms(piece, xs or [mean], own)
    factors = [call("exp", total(terms))]
    if (drift := spread.drift) is not None:
        doubt = (critical_value(level, drift.df) / critical_value(level, None)) ** 2
        past = join(_time_past(fitted, drift.column, drift.last), "/", drift.reach)
        growth = (doubt, (join(past, "^", drift.power),))
        factors.append(call("sqrt", total([(1 + (doubt - 1) * drift.lasting, ()), growth])))
        factors += [call("abs", mean)] * drift.relative
    ends = spread.bounds(np.zeros(1), np.ones(1), level)[:, 0].tolist()
    return {"ends": ends, "size": total([(1, tuple(factors))])}


def _beyond(fitted: Fitted, reading: Reading, beyond: Beyond) -> dict[str, Any]:
    """A kind of row whose interval takes in errors of its own. `applies` is above 0 for one."""
    if (drift := beyond.spreads[0].drift) is not None:
        applies = _time_past(fitted, drift.column, drift.last)
    else:
        own = (c for c in fitted.design.categories if c.name == beyond.column)
        applies = total((1, reading.indicator(category, NEW_LEVEL)) for category in own)
    return {"applies": applies, "spreads": [_spread(fitted, reading, s) for s in beyond.spreads]}


def _time_past(fitted: Fitted, clock: str, last: float) -> Node:
    """0 if the clock is no input, so that the form has no field for it."""
    return call("max", shifted(Name(clock), last), 0) if clock in fitted.predictors else constant(0)


def _new_levels(fitted: Fitted, reading: Reading, output: int) -> Iterator[dict[str, Any]]:
    """For `new_level_variances` and `new_level_df`."""
    design = fitted.design
    for term, covariance in spreads_of(fitted, output):
        category = design.category_of(term)
        yield {
            "isNew": reading.indicator(category, NEW_LEVEL)[0],
            "columns": column_trees(fitted, design.effects_of(term), reading),
            "covariance": covariance,
            "df": max(len(category.levels) - 1, 1) if fitted.freedom.mixed else math.inf,
        }
