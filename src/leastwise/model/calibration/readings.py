"""The readings of a calibration: one number, several, or a table of them."""

import math
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import NamedTuple

import numpy as np

from leastwise.data.block import Block
from leastwise.data.source import Scan, folded
from leastwise.design.categorical import spell
from leastwise.design.conditions import typed
from leastwise.design.expression import evaluate, undo
from leastwise.errors import DataError, FitError, OptionError
from leastwise.formula.parse import parse_expression
from leastwise.model.calibration.curve import numeric_inputs
from leastwise.model.fitted import Fitted
from leastwise.model.prediction.new_rows import NewRows


class Reading(NamedTuple):
    """`y` is on the scale of the left side, and NaN if it or one of its other inputs is missing."""

    y: float
    at: tuple[tuple[str, object], ...] = ()  # what its row of a table fixes
    replicates: int = 1  # of which it is the mean
    sample: str | None = None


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
