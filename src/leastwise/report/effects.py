"""What a change of the inputs does to the prediction, in words."""

import math
from dataclasses import dataclass

import numpy as np

from leastwise.checks.sample import Columns
from leastwise.formula.parse import parse_expression
from leastwise.formula.syntax import Call, label
from leastwise.model.questions.covariance import estimates_of
from leastwise.model.smoothing import random_columns
from leastwise.numeric import Matrix, Vector
from leastwise.numeric.distributions import critical_value
from leastwise.render.text import number
from leastwise.report.evidence import Evidence
from leastwise.report.tables import percent


@dataclass(frozen=True, slots=True)
class Change:
    """Of some inputs, with the others at typical values."""

    words: str
    values: Columns  # by input: before, and after
    rivals: int = 1  # how many comparisons it is the largest of


@dataclass(frozen=True, slots=True)
class Effect:
    """What a change goes with."""

    words: str
    example: str  # a sentence with the prediction before and after, where `words` hold a ratio
    size: float  # on the scale of the link, in the solver's units
    is_clear: bool  # beyond chance, as far as the model can tell
    is_possible: bool  # whether the change keeps what held between the columns in every row


def effect_of(evidence: Evidence, change: Change, k: int) -> Effect | None:
    """On response k, or on the class that it moves most. None if the formula is undefined."""
    fitted, ties = evidence.fitted, evidence.fitted.constraints
    x, eta, _ = evidence.grid.linear(change.values, gaps=True)
    if len(eta) < 2:
        return None
    step = np.diff(x.dense(), axis=0)[0]
    step[random_columns(fitted)] = 0
    if not evidence.outputs:
        k = int(np.abs(eta[1] - eta[0]).argmax())
    level, scale = fitted.settings.level, fitted.design.output_variables[k].scale
    size, reach, widest = float(eta[1, k] - eta[0, k]) / scale, math.nan, 1.0
    if fitted.uncertainty is not None:
        df = fitted.freedom.of(step[None], [k])[0]
        reach = critical_value(level, df) * estimates_of(fitted, [k]).errors(step[None])[0] / scale
        # The largest of many differences is large by chance alone: Bonferroni allows for that.
        widest = critical_value(1 - (1 - level) / change.rivals, df) / critical_value(level, df)
    ends = size + np.array([0, -reach, reach])
    if (weak := fitted.anderson_rubin) and (multiple := weak.multiples_in(step[None])[0]):
        ends[1:] = weak.interval(level, multiple / scale)
    low, high = size + widest * (ends[1:] - size)
    if not (fitted.gives_errors or weak):
        ends[1:] = math.nan  # withheld errors may be too small, so they serve only to cast doubt
    is_possible = ties is None or bool((np.abs(step @ ties.null) <= ties.tolerance).all())
    return Effect(*_in_words(evidence, k, eta, ends), size * scale, not low < 0 < high, is_possible)


def _in_words(evidence: Evidence, k: int, eta: Matrix, ends: Vector) -> tuple[str, str]:
    """`ends` are the estimate and its interval, on the scale of the link."""
    fitted, name = evidence.fitted, _quantity(evidence, k)
    link = fitted.distribution.link
    response = parse_expression(fitted.design.outputs[k].expression) if evidence.outputs else None
    example = ""
    if link.name == "identity" and isinstance(response, Call) and response.function == "log":
        name = name.replace(label(response), label(response.args[0]))
    elif link.name == "identity":
        amount, interval = _figures(ends, 0, "+")
        return f"a change in {name} of {amount}{interval}", ""
    elif not link.ratio:
        return _before_and_after(evidence, k, eta, "going"), ""
    else:
        example = f"For typical inputs, {_before_and_after(evidence, k, eta, 'goes')}."
    with np.errstate(over="ignore"):
        ratio, interval = _figures(np.exp(ends), 1)
    if link.ratio in ("odds ratio", "hazard ratio"):
        name = f"{link.ratio.split()[0]} {'of ' * bool(evidence.outputs)}{name}"
    return f"{ratio} times the {name}{interval}", example


def _quantity(evidence: Evidence, k: int) -> str:
    fitted, names = evidence.fitted, evidence.fitted.design.output_names
    if quantiles := fitted.settings.quantile:
        return f"{fitted.response} at its {quantiles[k]:g} quantile"
    if evidence.outputs:
        return names[k] + evidence.per
    if not fitted.gives_probabilities:
        return f'the score of "{names[k]}"'
    if fitted.distribution.orders_classes:
        return f"of a higher {fitted.response}"
    rival = f' rather than "{names[0]}"' if len(names) > 2 else ""
    return f'that {fitted.response} is "{names[k + 1]}"{rival}'


def _before_and_after(evidence: Evidence, k: int, eta: Matrix, goes: str) -> str:
    fitted, names = evidence.fitted, evidence.fitted.design.output_names
    if evidence.outputs:
        before, after = (number(float(mean), 3) for mean in evidence.predicted(eta, k))
        return f"the {'rate' if evidence.per else 'prediction'} {goes} from {before} to {after}"
    chances, k, which = fitted.distribution.mean(eta), k + 1, ""
    if fitted.distribution.orders_classes:
        chances = np.cumsum(chances[:, ::-1], axis=1)[:, ::-1]
        k = int(np.ptp(chances[:, 1:], axis=0).argmax()) + 1
        which = " or higher" * (k < len(names) - 1)
    elif len(names) > 2:
        k = int(np.ptp(chances, axis=0).argmax())
    before, after = map(percent, chances[:, k])
    if before == after:
        before, after = (f"{100 * chance:.4g}%" for chance in chances[:, k])
    return f'the chance of "{names[k]}"{which} {goes} from {before} to {after}'


def _figures(values: Vector, neutral: float, sign: str = "") -> tuple[str, str]:
    """An estimate and its interval, with enough digits to tell them apart and from `neutral`."""
    estimate, low, high = values.tolist()
    if not low < estimate and abs(estimate) > 1_000:
        estimate = float(f"{estimate:.3g}")
    gap = estimate - low if low < estimate else min(abs(estimate - neutral), abs(estimate)) / 2
    texts = [sign * (value > 0) + number(value, 3) for value in (estimate, low, high)]
    if 1e-7 < gap < math.inf and max(abs(estimate), np.nan_to_num(abs(high))) < 1e7:
        decimals = max(1 - math.floor(math.log10(gap)), 0)
        texts = [f"{value:{sign}z,.{decimals}f}" for value in (estimate, low, high)]
    return texts[0], f" ({texts[1]} to {texts[2]})" if math.isfinite(low + high) else ""
