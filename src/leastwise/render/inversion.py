"""A calibration's answer, as text."""

import math
from contextlib import suppress

from leastwise.design.categorical import spell
from leastwise.model.calibration.invert import Crossing, Inverted
from leastwise.notes import counted, listing
from leastwise.render.text import columns, number, screen


def inversion_text(found: Inverted) -> str:
    fixed = listing([f"{name} = {value}" for name, value in found.at.items()])
    low, high = (
        f"{x:.10g}" if found.kind == "number" else spell(x, found.kind) for x in found.range
    )
    subject = (
        f"{counted(len(found.y), 'reading')} of {found.output}"
        if isinstance(found.y, list)
        else f"{found.output} = {found.y:.15g}"
    )
    if found.replicates > 1:
        subject += f", as the mean of {found.replicates:,}"
    subject += f", with {fixed}" if fixed else ""
    heading = f"{subject}; {found.input} was fitted from {low} to {high}."
    if not found.solutions:
        return screen([heading, "", "No solution in that range."])
    rows = [[found.input, f"{found.level * 100:g}% from", "to"]]
    rows += [_cells(solution, found) for solution in found.solutions]
    if isinstance(found.y, list):
        rows = [[*left, *row] for left, row in zip(_reading_cells(found), rows, strict=True)]
    return screen([heading, "", columns(rows)])


def _reading_cells(found: Inverted) -> list[list[str]]:
    """A header, then which reading each solution is for."""
    solutions = found.solutions
    if all(solution.sample is None for solution in solutions):
        rows = [[number(s.reading), number(s.y, 6)] for s in solutions]
        return [["reading", found.output], *rows]
    rows = [[s.sample or "-", number(s.replicates), number(s.y, 6)] for s in solutions]
    return [["sample", "replicates", found.output], *rows]


def _cells(solution: Crossing, found: Inverted) -> list[str]:
    if math.isnan(solution.x):
        return ["none", "-", "-"]
    x, spread = solution.x, solution.upper - solution.lower
    # Enough digits to tell the ends from the estimate.
    digits = 4 + int(min(math.log10(1 + abs(x) / spread), 11)) if 0 < spread < math.inf else 6

    def cell(value: float) -> str:
        if not math.isfinite(value):
            return "-" if math.isnan(value) else "unbounded"
        if found.kind != "number":
            with suppress(OverflowError):  # past the year 9999
                return spell(round(value, 0 if found.kind == "date" else 3), found.kind)
        return number(value, digits)

    return [cell(x), cell(solution.lower), cell(solution.upper)]
