"""Calibration: the inputs that give each reading, with their intervals."""

import math
from collections.abc import Iterator, Mapping, Sequence
from numbers import Integral

import msgspec
import numpy as np

from leastwise.data.block import Kind
from leastwise.design.expression import undo
from leastwise.errors import DataError, FitError, OptionError
from leastwise.formula.parse import parse_expression
from leastwise.model.calibration.bands import Answer, Calibration
from leastwise.model.calibration.curve import Curve
from leastwise.model.calibration.readings import Reading
from leastwise.model.fitted import Fitted
from leastwise.notes import Note, listing

_MISSING: Answer = [], [Note("missing", "It is missing, or lacks another input.")]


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
