"""Calibration: the readings, and the inputs that give each, with their intervals."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Integral, Real
from typing import NamedTuple

import msgspec
import numpy as np

from leastwise.data.block import Block, Kind
from leastwise.data.source import Scan, folded
from leastwise.design.categorical import spell
from leastwise.design.conditions import typed
from leastwise.design.expression import evaluate, undo
from leastwise.errors import DataError, FitError, OptionError
from leastwise.formula.parse import parse_expression
from leastwise.model.calibration.bands import Answer, Calibration
from leastwise.model.calibration.curve import Curve, numeric_inputs
from leastwise.model.fitted import Fitted
from leastwise.model.prediction.new_rows import NewRows
from leastwise.notes import Note, listing

_MISSING: Answer = [], [Note("missing", "It is missing, or lacks another input.")]


class Reading(NamedTuple):
    """`y` is on the scale of the left side, and NaN if it or one of its other inputs is missing."""

    y: float
    at: tuple[tuple[str, object], ...] = ()  # what its row of a table fixes
    replicates: int = 1  # of which it is the mean
    sample: str | None = None


class Crossing(msgspec.Struct, frozen=True, omit_defaults=True):
    """An end is infinite if it is unbounded, and NaN if the model has no band.

    Among several readings each says which it is for, and one with no solution has an x of NaN.
    """

    x: float
    lower: float
    upper: float
    reading: int | None = None  # counted from 1
    y: float | None = None
    replicates: int | None = None
    sample: str | None = None


class Inverted(msgspec.Struct, frozen=True, omit_defaults=True):
    input: str
    kind: Kind
    range: tuple[float, float]
    output: str
    y: float | list[float]
    at: dict[str, str]
    level: float
    solutions: list[Crossing]
    notes: tuple[Note, ...]
    replicates: int = 1


class Request(msgspec.Struct, frozen=True):
    """What holds for all the readings."""

    at: Mapping[str, object]
    level: float | None
    replicates: int
    original_scale: bool  # whether they were given on it
    several: bool

    def __post_init__(self) -> None:
        if not isinstance(self.replicates, Integral) or self.replicates < 1:
            raise OptionError(
                f"replicates cannot be {self.replicates!r}.\n"
                "Give how many readings each value is the mean of, or name the samples with --by."
            )


def invert(fitted: Fitted, readings: Sequence[Reading], request: Request) -> Inverted:
    """Every solution of each reading, within the fitted range."""
    output = output_name(fitted)
    _check_probabilities(fitted, readings)
    level = fitted.settings.level if request.level is None else request.level
    readings = [r._replace(replicates=int(r.replicates * request.replicates)) for r in readings]
    alike: dict[tuple[object, int], list[int]] = {}
    for k, reading in enumerate(readings):
        if not math.isnan(reading.y):
            alike.setdefault((reading.at, reading.replicates), []).append(k)
    if not alike:
        raise DataError("every reading is missing, or lacks another input.\nFill in the gaps.")
    ys, answers = [reading.y for reading in readings], [_MISSING] * len(readings)
    for members in alike.values():
        own, replicates = dict(readings[members[0]].at), readings[members[0]].replicates
        try:
            curve = Curve(fitted, {**request.at, **own}, level, replicates)
        except DataError as error:
            if not own:
                raise
            fault = error.message.replace("--at", "it", 1)
            raise DataError(f"reading {members[0] + 1:,}: {fault}") from None
        solved = Calibration(fitted, curve, output).solve(np.array([ys[k] for k in members]))
        for k, answer in zip(members, solved, strict=True):
            answers[k] = answer
    if request.original_scale and not fitted.design.classes:
        node, output = parse_expression(fitted.design.outputs[0].expression), fitted.responses[0]
        # The way there and back costs the last digits.
        ys = [float(f"{y:.13g}") for y in undo(node, np.array(ys))]
    found, notes = answers[0]
    solutions = [Crossing(x, lower, upper) for x, lower, upper in found]
    if request.several:
        solutions, notes = list(_lined_up(readings, ys, answers)), list(_pooled(answers))
    fixed = {name: str(value) for name, value in curve.at.items() if name not in own}
    return Inverted(
        curve.name,
        curve.kind,
        (curve.low, curve.high),
        output,
        ys if request.several else ys[0],
        fixed,
        level,
        solutions,
        tuple(notes),
        int(request.replicates),
    )


def output_name(fitted: Fitted) -> str:
    """What a reading is a value of. Raises a FitError unless the model has just one such."""
    classes, outputs = fitted.design.classes, fitted.outputs
    if fitted.coef.shape[1] > 1:
        raise FitError(
            f"invert needs one output, but the model has {listing(fitted.design.output_names)}.\n"
            "Fit one response, or a logistic model of two classes."
        )
    return outputs[0] if classes is None else f"P({classes.name} = {outputs[0]})"


def _check_probabilities(fitted: Fitted, readings: Sequence[Reading]) -> None:
    for y in (reading.y for reading in readings if fitted.design.classes):
        if y <= 0 or y >= 1:
            raise FitError(
                f'y is the probability of "{fitted.outputs[0]}", so it cannot be {y}.\n'
                "Give a fraction between 0 and 1, such as 0.5."
            )


def _lined_up(
    readings: Sequence[Reading], ys: Sequence[float], answers: Sequence[Answer]
) -> Iterator[Crossing]:
    """At least one for each reading, in order."""
    for k, (reading, y, (found, _)) in enumerate(zip(readings, ys, answers, strict=True), 1):
        for x, lower, upper in found or [[math.nan] * 3]:
            yield Crossing(x, lower, upper, k, y, reading.replicates, reading.sample)


def _pooled(answers: Sequence[Answer]) -> Iterator[Note]:
    """One note of each kind: that of the first reading, with the others that it is true of."""
    by_code: dict[str, tuple[Note, list[str]]] = {}
    for k, (_, notes) in enumerate(answers, 1):
        for note in notes:
            by_code.setdefault(note.code, (note, []))[1].append(f"{k:,}")
    for note, (first, *others) in by_code.values():
        likewise = f" Likewise for reading{'s' * (len(others) > 1)} {listing(others)}."
        message = f"Reading {first}: {note.message}{likewise if others else ''}"
        yield Note(note.code, message, note.columns)


def listed_readings(fitted: Fitted, given: Iterable[object], original_scale: bool) -> list[Reading]:
    """None and NaN are missing."""
    values = []
    for y in given:
        if y is not None and (not isinstance(y, Real) or math.isinf(y)):
            raise OptionError(f"y cannot be {y!r}.\nGive finite numbers.")
        values.append(math.nan if y is None else float(y))
    if not values:
        raise OptionError("there is no reading to invert.\nGive at least one.")
    return list(map(Reading, _transformed(fitted, values) if original_scale else values))


def table_readings(
    fitted: Fitted, rows: NewRows, at: Mapping[str, object], by: str | None
) -> list[Reading]:
    """From the response's own column. The rows that share a value of `by` are averaged."""
    if fitted.design.classes:
        raise FitError("a table of classes holds no readings.\nGive probabilities with --y.")
    fixed = {folded(str(name)) for name in at}
    inputs = filter(None, [*fitted.predictors, fitted.settings.precisions])
    others = [name for name in inputs if folded(name) not in fixed]
    # A table of standards also holds the answer, which is not to be fixed.
    free = [name for name in numeric_inputs(fitted) if name in others]
    others = [n for n in dict.fromkeys(others) if rows.source.find(n) and [n] != free]
    if free and set(free) <= set(others):
        raise FitError(
            f"{rows.source.name} has a column for every input, so none is left to solve for.\n"
            f"Take out the one to find: {', '.join(free[:12])}."
        )
    by = by and rows.source.resolve(by)

    def work(scan: Scan) -> list[Reading]:
        readings: list[Reading] = []
        for block in (part.load() for part in scan.parts):
            ys = _transformed(fitted, block.numbers[fitted.responses[0]].tolist(), block)
            cells = {name: _cells(block, name, scan) for name in (*others, *filter(None, [by]))}
            for row, y in enumerate(ys):
                own = tuple((name, cells[name][row]) for name in others)
                known = all(value is not None for _, value in own)
                readings.append(Reading(y if known else math.nan, own, 1, by and cells[by][row]))
        return readings

    if not (readings := rows.run(fitted, [*fitted.responses, *others, by], work)):
        raise DataError(f"{rows.source.name} has no rows.\nCheck that it was saved whole.")
    return _averaged(readings) if by else readings


def _transformed(fitted: Fitted, values: list[float], block: Block | None = None) -> list[float]:
    """From values of the response's column to those of the left side."""
    if fitted.design.classes:
        return values
    node = parse_expression(fitted.design.outputs[0].expression)
    undo(node, np.ones(1))  # refuses a left side that is more than a transform of one column
    found = evaluate(typed(node, {}), lambda _: np.array(values))
    for row in np.flatnonzero(~np.isfinite(found) & ~np.isnan(values))[:1].tolist():
        where = f"{block.origin.locate(row)}: " if block else ""
        raise DataError(
            f"{where}{fitted.response} is not finite for the reading {values[row]:g}.\n"
            "Correct it, or leave it out."
        )
    return list(found.tolist())


def _cells(block: Block, name: str, scan: Scan) -> list[str | None]:
    if name in block.labels:
        levels = (*block.labels[name].levels, None)
        return [levels[code] for code in block.labels[name].codes.tolist()]
    kind = scan.types[name].kind
    return [spell(v, kind) if math.isfinite(v) else None for v in block.numbers[name].tolist()]


def _averaged(readings: list[Reading]) -> list[Reading]:
    """In the order in which the samples first appear. A row without one stands alone."""
    groups: dict[object, list[Reading]] = {}
    for row, reading in enumerate(readings):
        key = row if reading.sample is None else (reading.sample, reading.at)
        groups.setdefault(key, []).append(reading)
    result = []
    for group in groups.values():
        ys = [reading.y for reading in group if not math.isnan(reading.y)]
        result.append(
            group[0]._replace(y=math.fsum(ys) / len(ys), replicates=len(ys)) if ys else group[0]
        )
    return result
