"""A tally of the forms in a column. Tallies of parts merge into that of the whole."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leastwise.data.block import Origin
from leastwise.data.cells import DAY, LONG_INTEGER, Cells, plain_spelling
from leastwise.data.types.classify import Rules, classify
from leastwise.data.types.form import Form
from leastwise.data.types.missing import Markers
from leastwise.numeric import Mask

EMPTY = Form("missing")
_PADDED = re.compile(r"(?m)^0\d")


@dataclass(frozen=True, slots=True)
class Sighting:
    """How often a form occurs, and the first cell that has it."""

    count: int
    text: str
    origin: Origin
    row: int

    def describe(self, column: str) -> str:
        return f'{self.origin.locate(self.row)}: column "{column}" holds {quoted(self.text)}'


@dataclass(frozen=True, slots=True)
class FormTally:
    sightings: Mapping[Form, Sighting] = field(default_factory=dict)  # in order of appearance
    fractional: bool = False  # some number is not whole
    long: bool = False  # some number is too large for a float to tell from the next integer
    written: bool = False  # some number is stored as text
    padded: bool = False  # some number is written like 007

    def merge(self, later: "FormTally") -> "FormTally":
        sightings = dict(self.sightings)
        for form, sighting in later.sightings.items():
            first = sightings.get(form)
            sightings[form] = (
                replace(first, count=first.count + sighting.count) if first else sighting
            )
        return FormTally(
            sightings,
            self.fractional or later.fractional,
            self.long or later.long,
            self.written or later.written,
            self.padded or later.padded,
        )

    def ways_only(self) -> "FormTally":
        """Its witnesses to a decimal mark, counting for nothing."""
        return FormTally({f: replace(s, count=0) for f, s in self.sightings.items() if f.ways})

    @property
    def present(self) -> dict[Form, Sighting]:
        return {form: seen for form, seen in self.sightings.items() if not form.is_missing}


def gather(cells: Cells, rules: Rules, origin: Origin) -> FormTally:
    found: list[tuple[Form, int, int]] = []  # with a count and the first row
    numbers: list[NDArray[Any]] = []
    empty: Mask | bool = True
    written = padded = False
    if cells.values is not None:
        empty = np.isnan(cells.values)
        for form, rows in value_forms(cells, rules.markers):
            found.append((form, int(np.count_nonzero(rows)), int(rows.argmax())))
            numbers += [cells.values[rows]] if form.kind == "number" else []
    if cells.text is not None:
        empty = empty & (cells.text.codes < 0)
        groups = classify(cells.text.levels, rules)
        forms = {form: i for i, form in enumerate(dict.fromkeys(g.form for g in groups))}
        form_of_level = np.full(len(cells.text.levels) + 1, -1, np.int32)
        for group in groups:
            form_of_level[group.members] = forms[group.form]
            numbers += group.values.values() if group.form.kind == "number" else []
        written = any(form.kind == "number" for form in forms)
        padded = written and _PADDED.search("\n".join(cells.text.levels)) is not None
        form_of_row = form_of_level[cells.text.codes]
        for form, index in forms.items():
            if (rows := form_of_row == index).any():
                found.append((form, int(np.count_nonzero(rows)), int(rows.argmax())))
    if np.any(empty):
        found.append((EMPTY, int(np.count_nonzero(empty)), int(np.argmax(empty))))

    finite = np.concatenate([np.empty(0), *numbers])
    finite = finite[np.isfinite(finite)]
    tally = FormTally(
        {}, bool((finite != np.floor(finite)).any()), is_long(finite), written, padded
    )
    for form, count, row in sorted(found, key=lambda entry: entry[2]):
        sighting = Sighting(count, cells.spell(row)[:200].strip(), origin, row)
        tally = tally.merge(FormTally({form: sighting}))
    return tally


def value_forms(cells: Cells, markers: Markers) -> Iterator[tuple[Form, Mask]]:
    """The forms of the cells that are values already, each with its rows."""
    assert cells.values is not None
    rest = ~np.isnan(cells.values)
    parts: list[tuple[Form, Mask]] = []
    if cells.kind == "number":
        for number, rows in markers.matches(cells.values):
            parts.append((Form("missing", sign=plain_spelling(number)), rows & rest))
            rest = rest & ~rows
        if cells.mark:
            whole = cells.values == np.floor(cells.values)
            parts.append((Form("number", frozenset(cells.mark)), rest & ~whole))
            rest = rest & whole
    elif cells.kind == "datetime":
        midnight = cells.values % DAY == 0
        parts.append((Form("date"), midnight))
        rest = rest & ~midnight
    parts.append((Form(cells.kind), rest))
    return ((form, rows) for form, rows in parts if rows.any())


def is_long(numbers: NDArray[Any]) -> bool:
    if numbers.min(initial=0) > -LONG_INTEGER and numbers.max(initial=0) < LONG_INTEGER:
        return False
    return bool((np.isfinite(numbers) & (np.abs(numbers) >= LONG_INTEGER)).any())


def quoted(text: str, most: int = 60) -> str:
    """A user's text, fit for a message."""
    shown = text if len(text) <= most else text[: most - 1] + "…"
    return '"' + "".join(c if c.isprintable() else repr(c)[1:-1] for c in shown) + '"'
