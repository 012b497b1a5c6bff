"""Calibration: the inputs that give each reading, with their intervals."""

import math
from collections.abc import Iterator, Mapping, Sequence
from numbers import Integral

import msgspec
import numpy as np

from leastwise.data.block import Kind
from leastwise.errors import DataError, FitError, OptionError
from leastwise.model.calibration.bands import Calibration
from leastwise.model.calibration.curve import Curve
from leastwise.model.calibration.readings import Reading, on_original_scale
from leastwise.model.fitted import Fitted
from leastwise.notes import Note, listing
from leastwise.numeric import Matrix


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
    alike: dict[tuple[object, int], list[int]] = {}
    for k, reading in enumerate(readings):
        if not math.isnan(reading.y):
            alike.setdefault((reading.at, reading.replicates), []).append(k)
    if not alike:
        raise DataError("every reading is missing, or lacks another input.\nFill in the gaps.")
    answers: dict[int, tuple[Matrix, list[Note]]] = {}
    for members in alike.values():
        first = readings[members[0]]
        try:
            curve = Curve(
                fitted,
                {**request.at, **dict(first.at)},
                level,
                first.replicates * request.replicates,
            )
        except DataError as error:
            if not first.at:
                raise
            raise DataError(
                f"reading {members[0] + 1:,}: {error.message}".replace("--at", "it", 1)
            ) from None
        solved = Calibration(fitted, curve, output).solve(
            np.array([readings[k].y for k in members])
        )
        answers |= zip(members, solved, strict=True)
    ys = [reading.y for reading in readings]
    if request.original_scale and not fitted.design.classes:
        # The way there and back costs the last digits.
        ys = [float(f"{on_original_scale(fitted, y):.13g}") for y in ys]
        output = fitted.responses[0]
    if request.several:
        solutions, notes = (
            list(_lined_up(readings, ys, answers, request)),
            tuple(_pooled(len(ys), answers)),
        )
    else:
        solutions, notes = (
            [Crossing(*row) for row in answers[0][0].T.tolist()],
            tuple(answers[0][1]),
        )
    fixed = {name: str(value) for name, value in curve.at.items() if name not in dict(first.at)}
    span, y = (curve.low, curve.high), ys if request.several else ys[0]
    return Inverted(
        curve.name,
        curve.kind,
        span,
        output,
        y,
        fixed,
        level,
        solutions,
        notes,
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
    readings: Sequence[Reading],
    ys: Sequence[float],
    answers: Mapping[int, tuple[Matrix, list[Note]]],
    request: Request,
) -> Iterator[Crossing]:
    """At least one for each reading, in order."""
    for k, (reading, y) in enumerate(zip(readings, ys, strict=True)):
        found = answers[k][0].T.tolist() if k in answers else []
        replicates = int(reading.replicates * request.replicates)
        for x, lower, upper in found or [[math.nan] * 3]:
            yield Crossing(x, lower, upper, k + 1, y, replicates, reading.sample)


def _pooled(count: int, answers: Mapping[int, tuple[Matrix, list[Note]]]) -> Iterator[Note]:
    """One note of each kind: that of the first reading, with the others that it is true of."""
    missing = [Note("missing", "It is missing, or lacks another input.")]
    by_code: dict[str, tuple[Note, list[str]]] = {}
    for k in range(count):
        for note in answers[k][1] if k in answers else missing:
            by_code.setdefault(note.code, (note, []))[1].append(f"{k + 1:,}")
    for note, (first, *others) in by_code.values():
        likewise = (
            f" Likewise for reading{'s' * (len(others) > 1)} {listing(others)}." if others else ""
        )
        yield Note(note.code, f"Reading {first}: {note.message}{likewise}", note.columns)
