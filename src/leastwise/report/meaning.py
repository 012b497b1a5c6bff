"""What the model says of its leading inputs, in sentences."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from leastwise.design.design import INTERCEPT
from leastwise.design.terms import Term
from leastwise.design.usage import categories_of
from leastwise.equation import equation
from leastwise.errors import LeastwiseError
from leastwise.formula.parse import parse_expression
from leastwise.formula.syntax import Call, label, quote
from leastwise.model.fitted import Fitted
from leastwise.model.questions.covariance import estimates_of
from leastwise.model.smoothing import random_columns
from leastwise.notes import counted, listing
from leastwise.numeric import Matrix, Vector
from leastwise.numeric.distributions import critical_value
from leastwise.render.smoothing import effect_scale
from leastwise.render.text import number
from leastwise.report.evidence import Evidence
from leastwise.report.grid import Axis, Grid, terms_of_levels, vanished_terms

_MOST_INPUTS, _MOST_LEVELS, _MOST_RESPONSES = 4, 2, 3
_LONGEST_EQUATION, _MOST_EQUATION_TERMS = 400, 12
_LONG_NUMBER, _FAR_FROM_ZERO = re.compile(r"(?<=[ (^-])\d+\.\d{8,}(e[+-]?\d+)?"), 10
_DAY = 86_400
_PERIODS = {"year": 365.25 * _DAY, "week": 7 * _DAY, "day": _DAY, "hour": 3_600, "minute": 60}


@dataclass(frozen=True, slots=True)
class Meaning:
    """The words of the section."""

    lead: str
    effects: list[str]
    footnote: str
    equation: str


@dataclass(frozen=True, slots=True)
class _Change:
    """From one value of an input to another, with the others at typical values."""

    words: str
    start: Any
    end: Any


def meaning(evidence: Evidence) -> Meaning | None:
    """None if the coefficients are not yet those of the best fit, or there is nothing to say."""
    fitted, ranked = evidence.fitted, evidence.ranked_axes
    if not fitted.solver.converged:
        return None
    outputs = evidence.outputs[:_MOST_RESPONSES] or [0]
    effects = [
        sentence
        for k in outputs
        for axis in ranked[: max(_MOST_INPUTS // len(outputs), 2)]
        for sentence in _sentences(evidence, axis, k)
    ]
    effects += [_of_levels(fitted, term) for term in terms_of_levels(fitted)]
    lead = footnote = ""
    if len(ranked) > 1:
        subject = f" for {fitted.outputs[0]}" if len(outputs) > 1 else ""
        lead = f"The input that matters most{subject} is {ranked[0].name}, then "
        lead += listing([axis.name for axis in ranked[1:3]]) + "."
    if effects and (fitted.gives_errors or fitted.anderson_rubin):
        footnote = f"Brackets hold {fitted.settings.level * 100:g}% intervals. "
    if effects and (fitted.settings.lasso or fitted.settings.ridge.value):
        footnote += "The penalty shrinks these effects toward none."
    found = Meaning(lead, effects, footnote, _short_equation(fitted))
    return found if effects or found.equation else None


def _sentences(evidence: Evidence, axis: Axis, k: int) -> Iterator[str]:
    fitted, grid = evidence.fitted, evidence.grid
    assert grid is not None
    own = set(grid.columns[axis.name])
    others = [name for name in fitted.predictors if name != axis.name]
    partners = [name for name in others if own.intersection(grid.columns.get(name, ()))]
    condition = ""
    if partners:
        condition = f", for a typical {listing(partners, 3)}, on which the effect depends"
    elif others and axis is evidence.ranked_axes[0]:
        condition = f", at the same {listing(others, 4)}"
    for place, change in enumerate(_changes(evidence, grid, axis, k)):
        words, is_clear = _outcome(evidence, grid, axis, change, k) or ("", False)
        if words and not place:
            doubt = "" if is_clear else " That could be chance."
            yield f"{change.words} goes with {words}{condition}.{doubt}"
        elif is_clear and not partners:
            yield f"{change.words} goes with {words}."


def _changes(evidence: Evidence, grid: Grid, axis: Axis, k: int) -> Iterator[_Change]:
    """The comparisons that tell most of this input."""
    design, name = evidence.fitted.design, axis.name
    if axis.levels:
        _, eta, defined = grid.linear({name: axis.steps(0)})
        gaps = np.abs(eta - eta[:1])
        gaps = gaps[:, k] if evidence.outputs else gaps.max(axis=1, initial=0)
        for j in np.argsort(-gaps, kind="stable")[:_MOST_LEVELS]:
            start, end = axis.levels[defined[0]], axis.levels[defined[j]]
            if gaps[j]:
                words = f'{name} "{axis.spelled(end)}", compared with "{axis.spelled(start)}",'
                yield _Change(words, start, end)
        return
    low, high = axis.low, axis.high
    if evidence.sample is not None:
        ends = np.quantile(evidence.sample.columns[name], [0.05, 0.95], method="nearest").tolist()
        low, high = ends if ends[0] < ends[1] else (low, high)
    columns = [design.columns[j] for j in grid.columns[name]]
    # The forms in which the input enters, if it enters only as a factor of straight lines.
    forms = {
        design.variables[v].expression if power == 1 else ""
        for column in columns
        for v, power in column.powers
        if name in design.variables[v].expression
    }
    link = evidence.fitted.distribution.link
    # Under other links the effect of a step depends on where it starts.
    is_steady = link.name == "identity" or link.ratio is not None
    if not is_steady or any(len(c.parts) > len(categories_of(design, c)) for c in columns):
        forms = set()
    forms.discard(f"missing({quote(name)})")
    if forms == {quote(name)}:
        step, words = _step(axis, high - low, evidence.fitted.inputs[name].type.unit)
        yield _Change(words, low, low + step)
    elif forms == {f"log({quote(name)})"} and 2 * axis.low <= axis.high:
        yield _Change(f"Twice the {name}", axis.low, 2 * axis.low)
    else:
        yield from _along_curve(grid, axis, np.linspace(low, high, 41), k)


def _step(axis: Axis, width: float, unit: str | None) -> tuple[float, str]:
    """A round step that is small beside the input's usual range, yet not lost in it."""
    if axis.kind != "number":
        seconds = _DAY if axis.kind == "date" else 1
        period = next((p for p, size in _PERIODS.items() if 2 * size <= width * seconds), "second")
        return _PERIODS.get(period, 1) / seconds, f"One {period} later in {axis.name}"
    step = 1.0 if 1 <= width < 200 else 10.0 ** math.floor(math.log10(width / 2))
    if step == 1:
        return step, f"One more {unit or 'unit'} of {axis.name}"
    return step, f"A rise of {number(step)} {unit or 'units'} in {axis.name}"


def _along_curve(grid: Grid, axis: Axis, steps: Vector, k: int) -> Iterator[_Change]:
    """Between the curve's lowest and highest points."""
    if axis.kind == "number":
        steps = np.round(steps, 1 - math.floor(math.log10(np.ptp(steps)))).clip(axis.low, axis.high)
    else:
        steps = np.round(steps)
    _, eta, defined = grid.linear({axis.name: steps})
    if len(eta) and np.ptp(eta[:, k]):
        start, end = sorted(steps[defined[[eta[:, k].argmin(), eta[:, k].argmax()]]].tolist())
        span = f"{axis.spelled(start)} to {axis.spelled(end)}"
        yield _Change(f"Moving {axis.name} from {span}", start, end)


def _outcome(
    evidence: Evidence, grid: Grid, axis: Axis, change: _Change, k: int
) -> tuple[str, bool] | None:
    """What the change goes with, and whether that is beyond chance; None if it is undefined."""
    fitted = evidence.fitted
    x, eta, _ = grid.linear({axis.name: np.array([change.start, change.end], axis.steps(2).dtype)})
    if len(eta) < 2:
        return None
    step, constraints = np.diff(x.dense(), axis=0)[0], fitted.constraints
    step[random_columns(fitted)] = 0
    if not evidence.outputs:
        k = int(np.abs(eta[1] - eta[0]).argmax())
    scale = fitted.design.output_variables[k].scale
    size, reach = float(eta[1, k] - eta[0, k]) / scale, math.nan
    if fitted.gives_errors:
        error = estimates_of(fitted, [k]).errors(step[None])[0] / scale
        reach = critical_value(fitted.settings.level, fitted.freedom.of(step[None], [k])[0]) * error
    ends = size + np.array([0, -reach, reach])
    if (weak := fitted.anderson_rubin) and (multiple := weak.multiples_in(step[None])[0]):
        ends[1:] = weak.interval(fitted.settings.level, multiple / scale)
    words = _in_words(evidence, k, eta, ends)
    if constraints is not None and (np.abs(step @ constraints.null) > constraints.tolerance).any():
        words += ", counting the columns that always move with it"
    return words, not ends[1] < 0 < ends[2]


def _in_words(evidence: Evidence, k: int, eta: Matrix, ends: Vector) -> str:
    """`ends` are the estimate and its interval, on the scale of the link."""
    fitted, name = evidence.fitted, _quantity(evidence, k)
    family, size = fitted.distribution, ends[0]
    response = parse_expression(fitted.design.outputs[k].expression) if evidence.outputs else None
    if family.link.name == "identity" and isinstance(response, Call) and response.function == "log":
        name = name.replace(label(response), label(response.args[0]))
    elif family.link.name == "identity":
        amount, interval = _figures(ends if size >= 0 else -ends[[0, 2, 1]], 0)
        return f"{amount} {'more' if size >= 0 else 'less'} {name}{interval}"
    elif not family.link.ratio:
        before, after = (number(float(mean), 3) for mean in family.mean(eta)[:, -1])
        chance = "" if evidence.outputs else "the chance "
        return f"{chance}{name} going from {before} to {after}"
    with np.errstate(over="ignore"):
        ratio, interval = _figures(np.exp(ends), 1)
    if family.link.ratio == "odds ratio":
        name = f"odds of {name}" if evidence.outputs else f"odds {name}"
    return f"{ratio} times the {name}{interval}"


def _quantity(evidence: Evidence, k: int) -> str:
    fitted, names = evidence.fitted, evidence.fitted.design.output_names
    if quantiles := fitted.settings.quantile:
        return f"{fitted.response} at its {quantiles[k]:g} quantile"
    if evidence.outputs:
        return names[k]
    if not fitted.gives_probabilities:
        return f'in the score of "{names[k]}"'
    if fitted.distribution.orders_classes:
        is_ratio = fitted.distribution.link.ratio
        return (
            f"of a higher {fitted.response}"
            if is_ratio
            else f'that {fitted.response} is "{names[-1]}"'
        )
    rival = f' rather than "{names[0]}"' if len(names) > 2 else ""
    return f'that {fitted.response} is "{names[k + 1]}"{rival}'


def _figures(values: Vector, neutral: float) -> tuple[str, str]:
    """An estimate and its interval, with enough digits to tell them apart and from `neutral`."""
    estimate, low, high = values.tolist()
    gap = estimate - low if low < estimate else abs(estimate - neutral) / 10
    texts = [number(value, 3) for value in (estimate, low, high)]
    if 1e-7 < gap < math.inf and max(abs(estimate), np.nan_to_num(abs(high))) < 1e7:
        decimals = max(1 - math.floor(math.log10(gap)), 0)
        texts = [f"{value:z,.{decimals}f}" for value in (estimate, low, high)]
    return texts[0], f" ({texts[1]} to {texts[2]})" if math.isfinite(low + high) else ""


def _of_levels(fitted: Fitted, term: Term) -> str:
    """For a shrunk or an absorbed term."""
    category = fitted.design.category_of(term)
    levels = f"Each of the {counted(len(category.levels), 'level')} of {category.name}"
    if term.kind == "absorbed":
        return f"{levels} has its own baseline, so the other effects compare rows within a level."
    if term.name in vanished_terms(fitted):
        return f"The levels of {category.name} do not differ by more than chance."
    found = next(each for each in fitted.smoothing if each.term == term.name)
    if term.effects:
        names = [name for related in term.effects for name in related]
        own = ["baseline" if name == INTERCEPT else f"effect of {name}" for name in names]
        for j, sd in enumerate(found.sds):
            own[j] += f" (typically {number(sd, 3)} from the average)"
        return f"{levels} has its own {listing(own, 6)}, in {effect_scale(fitted)}."
    sd = found.sd
    spread = f", typically {number(sd, 3)} from the average in {effect_scale(fitted)}" if sd else ""
    return f"{levels} has its own baseline{spread}."


def _short_equation(fitted: Fitted) -> str:
    """Without the remarks under it, and rounded where no large numbers cancel."""
    if np.count_nonzero(fitted.estimates) > _MOST_EQUATION_TERMS:
        return ""
    try:
        text = equation(fitted, "text").rpartition("\n\nFitted as")[0].strip()
    except LeastwiseError:
        return ""
    ranges = [(c.low, c.high) for c in fitted.inputs.values() if c.low and c.high]
    if all(abs(low) <= _FAR_FROM_ZERO * (high - low) for low, high in ranges):
        text = _LONG_NUMBER.sub(lambda found: f"{float(found[0]):.6g}", text)
    return text if len(text) <= _LONGEST_EQUATION else ""
