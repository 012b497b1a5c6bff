"""What the model says of its leading inputs, in sentences."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from leastwise.design.categorical import MISSING_LEVEL
from leastwise.design.design import INTERCEPT
from leastwise.design.terms import Term
from leastwise.design.usage import categories_of
from leastwise.equation import equation
from leastwise.errors import LeastwiseError
from leastwise.formula.syntax import quote
from leastwise.model.fitted import Fitted
from leastwise.notes import counted, listing
from leastwise.numeric import Vector
from leastwise.render.selection import effect_scale
from leastwise.render.text import number
from leastwise.report.effects import Change, Effect, effect_of
from leastwise.report.evidence import Evidence
from leastwise.report.grid import Axis, Grid, levelled_inputs, terms_of_levels, vanished_terms
from leastwise.report.plots.canvas import on_link
from leastwise.report.tables import percent

_MOST_INPUTS, _MOST_RESPONSES, _MOST_GAPS, _COMMON_ROWS = 5, 3, 2, 20
# A gap is named if it moves the predictions by this share of what the top input does.
_STRONG_GAP = 0.25
_LONGEST_EQUATION, _MOST_EQUATION_TERMS = 400, 12
_LONG_NUMBER, _FAR_FROM_ZERO = re.compile(r"(?<=[ (^-])\d+\.\d{8,}(e[+-]?\d+)?"), 10
_DAY = 86_400
_PERIODS = {"year": 365.25 * _DAY, "week": 7 * _DAY, "day": _DAY, "hour": 3_600, "minute": 60}


@dataclass(frozen=True, slots=True)
class Meaning:
    lead: str = ""  # what matters most
    effects: Sequence[str] = ()  # of those inputs, the strongest first
    remarks: Sequence[str] = ()  # on gaps, quantiles and the lasso
    levels: Sequence[str] = ()  # on shrunk and absorbed terms
    footnote: str = ""
    equation: str = ""


def meaning(evidence: Evidence) -> Meaning:
    """Empty if the coefficients are not yet those of the best fit."""
    fitted, ranked = evidence.fitted, evidence.ranked_sets
    if not fitted.solver.converged:
        return Meaning()
    outputs = evidence.outputs[:_MOST_RESPONSES] or [0]
    found = [
        (_sentence(change, effect, _condition(evidence, axes)), effect)
        for axes in ranked[: max(_MOST_INPUTS // len(outputs), 2)]
        for k in outputs
        for change, effect in _largest(evidence, _changes(evidence, axes, k), k)
    ]
    lead = _lead(evidence)
    if len(ranked) > 1 and not all(effect.is_possible for _, effect in found):
        lead += " Some inputs follow exactly from others, so this order rests on the formula's."
    footnotes = {
        f"Brackets hold {fitted.settings.level * 100:g}% intervals.": fitted.gives_errors
        or fitted.anderson_rubin,
        "The penalty shrinks these effects toward none.": any(fitted.settings.strength),
        "These effects leave out the model's detail, which no curve shows.": fitted.detail,
    }
    return Meaning(
        lead,
        [sentence for sentence, _ in found],
        [*_ranges(evidence), *_gaps(evidence, outputs[0]), *_entries(fitted)],
        [_of_levels(fitted, term, evidence.output) for term in terms_of_levels(fitted)],
        " ".join(text for text, applies in footnotes.items() if applies and found),
        _short_equation(fitted),
    )


def _lead(evidence: Evidence) -> str:
    ranked = evidence.ranked_sets[:3]
    names = [listing([a.name for a in axes], 5) + " together" * (len(axes) > 1) for axes in ranked]
    said = []
    if names[1:]:
        subject = f" for {evidence.fitted.outputs[0]}" * (len(evidence.outputs) > 1)
        verb = "matter" if ranked[0][1:] else "matters"
        levelled = listing(levelled_inputs(evidence.fitted))
        apart = f"Apart from {levelled}, " * bool(levelled)
        said.append(f"{apart}{names[0]} {verb} most{subject}, then {', then '.join(names[1:])}.")
    if tied := [axes for axes in ranked if axes[1:]]:
        those = "Inputs taken together" if said else listing([axis.name for axis in tied[0]], 5)
        said.append(f"{those} follow from each other, so one cannot move while the rest stay.")
    return " ".join(said)


def _largest(evidence: Evidence, changes: Iterable[Change], k: int) -> list[tuple[Change, Effect]]:
    """The change with the largest effect, among the clear ones if there are any; or none."""
    found = [(c, effect) for c in changes if (effect := effect_of(evidence, c, k)) and effect.size]
    return sorted(found, key=lambda each: (not each[1].is_clear, -abs(each[1].size)))[:1]


def _sentence(change: Change, effect: Effect, condition: str = "") -> str:
    if not effect.is_possible:
        condition = ", counting the inputs that always move with it"
    doubt = "That" if change.rivals == 1 else "Between the extremes of so many, that"
    parts = [
        f"{change.words} goes with {effect.words}{condition}.",
        effect.example,
        f"{doubt} could be chance." * (not effect.is_clear),
    ]
    return " ".join(filter(None, parts))


def _condition(evidence: Evidence, axes: tuple[Axis, ...]) -> str:
    """Where the other inputs are held, if the effect depends on that or is the first."""
    grid = evidence.grid
    own = {j for axis in axes for j in grid.columns[axis.name]}
    others = [axis for axis in grid.axes if axis not in axes and axis.name != grid.exposure]
    partners = [axis for axis in others if own.intersection(grid.columns.get(axis.name, ()))]
    if partners:
        held = [f"{axis.name} is {_value(axis, axis.typical)}" for axis in partners]
        return f", where {listing(held, 3)}; elsewhere it differs"
    if others and axes is evidence.ranked_sets[0]:
        return f", at the same {listing([axis.name for axis in others], 4)}"
    return ""


def _value(axis: Axis, value: Any) -> str:
    if axis.levels:
        return f'"{axis.spelled(value)}"' if axis.kind == "text" else axis.spelled(value)
    if axis.kind != "number":
        return axis.spelled(round(value))
    digits = 2 - math.floor(math.log10(axis.high - axis.low))
    return number(float(np.round(value, digits)), 7)


def _usual_range(evidence: Evidence, axis: Axis) -> tuple[float, float]:
    """Of the middle 90% of the rows."""
    if evidence.sample is not None:
        low, high = np.quantile(evidence.sample.columns[axis.name], [0.05, 0.95], method="nearest")
        if low < high:
            return float(low), float(high)
    return axis.low, axis.high


def _changes(evidence: Evidence, axes: tuple[Axis, ...], k: int) -> Iterator[Change]:
    """The comparison that tells most of an input; of tied inputs, one led by each."""
    grid, (axis, *tied) = evidence.grid, axes
    if tied:
        yield from (_together(evidence, leader, axes) for leader in axes)
    elif axis.levels:
        heights = grid.heights(axis, k)
        yield from _between_levels(axis, heights, "")
        # The extremes are often rare levels, of which little is known.
        if evidence.sample is not None:
            counts = Counter(evidence.sample.columns[axis.name].tolist())
            is_common = [counts[level] >= _COMMON_ROWS for level in axis.levels]
            yield from _between_levels(axis, np.where(is_common, heights, np.nan), " common level")
    else:
        yield from _along_number(evidence, axis, k)


def _together(evidence: Evidence, leader: Axis, axes: tuple[Axis, ...]) -> Change:
    """From the means of the rows in one input's lowest fifth to those in its highest."""
    columns = evidence.sampled.columns
    order = np.argsort(columns[leader.name], kind="stable")
    fifths = np.array([order[: len(order) // 5], order[-(len(order) // 5) :]])
    values = {axis.name: columns[axis.name][fifths].mean(axis=1) for axis in axes}
    start, end = (_value(leader, value) for value in values[leader.name])
    others = listing([axis.name for axis in axes if axis is not leader], 4)
    words = f"Moving {leader.name} from {start} to {end}, and {others} with it as in the rows,"
    return Change(words, values)


def _between_levels(axis: Axis, heights: Vector, kind: str) -> Iterator[Change]:
    """The highest against the lowest; but the reference comes second, as in the table."""
    if np.isfinite(heights).sum() < 2:
        return
    ends = [(int(np.nanargmin(heights)), "lowest"), (int(np.nanargmax(heights)), "highest")]
    if axis.levels[ends[1][0]] == axis.reference:
        ends.reverse()
    start, end = (
        _value(axis, axis.levels[j]) + f" (the {word}{kind})" * (axis.n_levels > 2)
        for j, word in ends
    )
    values = {axis.name: axis.steps(0)[[j for j, _ in ends]]}
    yield Change(f"{axis.name} {end}, compared with {start},", values, math.comb(axis.n_levels, 2))


def _along_number(evidence: Evidence, axis: Axis, k: int) -> Iterator[Change]:
    design, grid, name = evidence.fitted.design, evidence.grid, axis.name
    low, high = _usual_range(evidence, axis)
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
        # A step of 1 can be read off the table, but may move a chance too little to show.
        widest = 200 if link.name == "identity" else 20
        step, words = _step(axis, high - low, widest, evidence.fitted.inputs[name].type.unit)
        start = min(float(axis.typical), max(axis.high - step, axis.low))
        yield Change(words, {name: np.array([start, start + step])})
    elif forms == {f"log({quote(name)})"} and 2 * axis.low <= axis.high:
        start = min(float(axis.typical), axis.high / 2)
        yield Change(f"Twice the {name}", {name: np.array([start, 2 * start])})
    else:
        yield from _along_curve(grid, axis, np.linspace(low, high, 41), k)


def _step(axis: Axis, width: float, widest: float, unit: str | None) -> tuple[float, str]:
    """A round step that is small beside the input's usual range, yet not lost in it.

    It is 1 unless the range has the width `widest` or more.
    """
    if axis.kind != "number":
        seconds = _DAY if axis.kind == "date" else 1
        period = next((p for p, size in _PERIODS.items() if 2 * size <= width * seconds), "second")
        return _PERIODS.get(period, 1) / seconds, f"One {period} later in {axis.name}"
    step = 1.0 if 1 <= width < widest else 10.0 ** math.floor(math.log10(width / 2))
    if step == 1:
        return step, f"One more {unit or 'unit'} of {axis.name}"
    return step, f"A rise of {number(step)} {unit or 'units'} in {axis.name}"


def _along_curve(grid: Grid, axis: Axis, steps: Vector, k: int) -> Iterator[Change]:
    """Between the curve's lowest and highest points."""
    if axis.kind == "number":
        steps = np.round(steps, 1 - math.floor(math.log10(np.ptp(steps)))).clip(axis.low, axis.high)
    else:
        steps = np.round(steps)
    heights = grid.heights(axis, k, steps)
    if np.isfinite(heights).any():
        ends = np.sort(steps[[np.nanargmin(heights), np.nanargmax(heights)]])
        span = " to ".join(_value(axis, end) for end in ends)
        yield Change(f"Moving {axis.name} from {span}", {axis.name: ends})


def _ranges(evidence: Evidence) -> Iterator[str]:
    """What the outer quantiles give, at a few round values of the top input."""
    fitted, quantiles = evidence.fitted, evidence.fitted.settings.quantile
    if not quantiles or not evidence.ranked_axes:
        return
    grid, axis = evidence.grid, evidence.ranked_axes[0]
    steps = axis.steps(3)
    if not axis.levels:
        low, high = _usual_range(evidence, axis)
        ticks = np.array(MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(low, high))
        steps = ticks[(low <= ticks) & (ticks <= high)]
    steps = steps[sorted({0, len(steps) // 2, len(steps) - 1})]
    outer = [quantiles.index(q) for q in sorted({min(quantiles), max(quantiles)})]
    each = zip(steps.tolist(), grid.predict({axis.name: steps})[0, outer].T.tolist(), strict=True)
    said = [
        f"{' and '.join(number(end, 3) for end in ends)} where {axis.name} is {_value(axis, step)}"
        for step, ends in each
        if math.isfinite(sum(ends))
    ]
    share, lies = (float(np.ptp(quantiles)), "between") if outer[1:] else (quantiles[0], "below")
    others = " The other inputs are at typical values." * (len(grid.axes) > 1)
    yield f"In {percent(share)} of rows {fitted.response} lies {lies} {'; '.join(said)}.{others}"


def _gaps(evidence: Evidence, k: int) -> Iterator[str]:
    """On the inputs whose mere absence predicts strongly."""
    fitted, found = evidence.fitted, []
    for axis in evidence.ranked_axes:
        if not (share := fitted.rows.filled.get(axis.name, 0) / fitted.rows.used):
            continue
        gap = MISSING_LEVEL if isinstance(axis.typical, str) else np.nan
        usual = axis.typical if axis.levels else fitted.design.fills[axis.name].value
        if axis.levels and axis.spelled(usual) == MISSING_LEVEL:
            usual = next((v for v in axis.levels if v != axis.typical), usual)
        rival = _value(axis, usual) if axis.levels else "an average value"
        words = f"A gap in {axis.name}, compared with {rival},"
        change = Change(words, {axis.name: np.array([usual, gap], axis.steps(2).dtype)})
        if (effect := effect_of(evidence, change, k)) and effect.is_clear:
            found.append((abs(effect.size) * math.sqrt(share * (1 - share)), change, effect))
    least = _STRONG_GAP * evidence.spread(*evidence.ranked_sets[0]) if found else 0
    for strength, change, effect in sorted(found, key=lambda each: -each[0])[:_MOST_GAPS]:
        if strength > least:
            yield f"{_sentence(change, effect)} Check that new rows lack it for the same reasons."


def _entries(fitted: Fitted) -> Iterator[str]:
    """The order in which the lasso takes in its terms."""
    if (path := fitted.selection and fitted.selection.lasso_path) and len(path.terms) > 1:
        first = ", ".join(path.terms[:8]) + ", then others" * (len(path.terms) > 8)
        yield f"As the lasso's penalty eases, terms enter in this order: {first}."


def _of_levels(fitted: Fitted, term: Term, k: int) -> str:
    """For a shrunk or an absorbed term."""
    category = fitted.design.category_of(term)
    levels = f"Each of the {counted(len(category.levels), 'level')} of {category.name}"
    if term.name in vanished_terms(fitted):
        return f"The levels of {category.name} do not differ by more than chance."
    found = next((each for each in fitted.smoothing if each.term == term.name), None)
    if found is not None and term.effects:
        names = [name for related in term.effects for name in related]
        own = ["baseline" if name == INTERCEPT else f"effect of {name}" for name in names]
        for j, sd in enumerate(found.sds):
            own[j] += f" (typically {number(sd, 3)} from the average)"
        return f"{levels} has its own {listing(own, 6)}, in {effect_scale(fitted)}."
    effects = np.nan_to_num(fitted.estimates[term.columns, k])
    spread = f", typically {number(found.sd, 3)} from the average" if found and found.sd else ""
    if term.kind == "absorbed":
        effects, spread = np.append(0, effects), ", so other effects compare rows within a level"
    low, high = (category.levels[int(j)] for j in (effects.argmin(), effects.argmax()))
    return (
        f'{levels} has its own baseline{spread}. The highest, "{high}", lies '
        f'{number(float(np.ptp(effects)), 3)} above the lowest, "{low}", in {on_link(fitted, k)}.'
    )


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
