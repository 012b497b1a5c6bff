"""A tally of the forms in a column. Tallies of parts merge into that of the whole."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from leastwise.data.block import Labels, Origin
from leastwise.data.cells import DAY, LONG_INTEGER, Cells, plain_spelling
from leastwise.data.types.classify import Rules, classify
from leastwise.data.types.dates import digit_dates
from leastwise.data.types.form import Form
from leastwise.data.types.missing import Markers
from leastwise.numeric import Mask, Vector

K = TypeVar("K")

EMPTY = Form("missing")
_UNMARKED = Form("number")
_ZERO_DECIMALS = re.compile(r"^\+|[.,]0*$")
_PADDED = re.compile(r"(?m)^0\d")
_TWO_CAPITALS = re.compile(r"\s*([A-Z]{2})?\s*")


@dataclass(frozen=True, slots=True)
class Sighting:
    """How often a form occurs, and the first cell that has it."""

    count: int
    text: str
    origin: Origin
    row: int

    def describe(self, column: str) -> str:
        return f'{self.origin.locate(self.row)}: column "{column}" holds {quoted(self.text)}'


def merged_sightings(first: Mapping[K, Sighting], later: Mapping[K, Sighting]) -> dict[K, Sighting]:
    """The counts added up, each with the earlier cell."""
    merged = dict(first)
    for key, seen in later.items():
        merged[key] = (
            replace(first[key], count=first[key].count + seen.count) if key in first else seen
        )
    return merged


@dataclass(frozen=True, slots=True)
class FormTally:
    sightings: Mapping[Form, Sighting] = field(default_factory=dict)  # in order of appearance
    fractional: bool = False  # some number is not whole
    long: bool = False  # some number is too large for a float to tell from the next integer
    written: bool = False  # some number is stored as text
    padded: bool = False  # some number is written like 007
    tens: bool = False  # some number has two digits or more, and no mark
    thousands: bool = False  # some has four or more
    wordy: bool = False  # some text is not a code of two capitals
    n_digit_dates: int = 0  # numbers such as 20240131
    # Of numbers that name categories: each value's first spelling, and the first two that differ.
    spellings: Mapping[float, Sighting] = field(default_factory=dict)
    twins: tuple[Sighting, Sighting] | None = None

    def merge(self, later: "FormTally") -> "FormTally":
        shared = sorted(self.spellings.keys() & later.spellings.keys())
        pairs = ((self.spellings[value], later.spellings[value]) for value in shared)
        return FormTally(
            merged_sightings(self.sightings, later.sightings),
            self.fractional or later.fractional,
            self.long or later.long,
            self.written or later.written,
            self.padded or later.padded,
            self.tens or later.tens,
            self.thousands or later.thousands,
            self.wordy or later.wordy,
            self.n_digit_dates + later.n_digit_dates,
            {**later.spellings, **self.spellings},
            self.twins or next((p for p in pairs if p[0].text != p[1].text), later.twins),
        )

    def ways_only(self) -> "FormTally":
        """Its witnesses to a decimal mark, counting for nothing."""
        return FormTally({f: replace(s, count=0) for f, s in self.sightings.items() if f.ways})

    @property
    def may_be_grouped(self) -> bool:
        """Whether 1.020 could be a thousand here, as it could beside 650 but not beside 1650."""
        return self.tens and not self.thousands

    @property
    def has_digit_dates(self) -> bool:
        """Whether its numbers are dates such as 20240131, but for a few slips."""
        n_numbers = sum(seen.count for form, seen in self.present.items() if form.kind == "number")
        return self.n_digit_dates >= max(3, 0.8 * n_numbers)

    @property
    def present(self) -> dict[Form, Sighting]:
        return {form: seen for form, seen in self.sightings.items() if not form.is_missing}


def gather(cells: Cells, rules: Rules, origin: Origin, as_codes: bool = False) -> FormTally:
    """The tally of one part. With `as_codes`, it has the spellings of the numbers too."""
    found: list[tuple[Form, int, int]] = []  # with a count and the first row
    numbers: list[NDArray[Any]] = []
    unmarked: list[NDArray[Any]] = []  # by row, the numbers with no decimal mark and no unit
    empty: Mask | bool = True
    tally = FormTally()
    if cells.values is not None:
        empty = np.isnan(cells.values)
        for form, rows in value_forms(cells, rules.markers):
            found.append((form, int(np.count_nonzero(rows)), int(rows.argmax())))
            numbers += [cells.values[rows]] if form.kind == "number" else []
            unmarked += numbers[-1:] if form == _UNMARKED else []
    if cells.text is not None:
        codes, levels = cells.text.codes, cells.text.levels
        empty = empty & (codes < 0)
        groups = classify(levels, rules)
        forms = {form: i for i, form in enumerate(dict.fromkeys(g.form for g in groups))}
        form_of_level = np.full(len(levels) + 1, -1, np.int32)
        value_of_level = np.full(len(levels) + 1, np.nan)
        for group in groups:
            form_of_level[group.members] = forms[group.form]
            if group.form.kind == "number":
                numbers += group.values.values()
                value_of_level[group.members] = group.values[max(group.values)]
        form_of_row = form_of_level[codes]
        for form, index in forms.items():
            if (rows := form_of_row == index).any():
                found.append((form, int(np.count_nonzero(rows)), int(rows.argmax())))
                unmarked += [value_of_level[codes[rows]]] if form == _UNMARKED else []
        if written := any(form.kind == "number" for form in forms):
            tally = _spellings(cells.text, value_of_level, origin) if as_codes else tally
            padded = _PADDED.search("\n".join(levels)) is not None
            tally = replace(tally, written=written, padded=padded)
        tally = replace(tally, wordy=not all(map(_TWO_CAPITALS.fullmatch, levels)))
    if np.any(empty):
        found.append((EMPTY, int(np.count_nonzero(empty)), int(np.argmax(empty))))

    sightings: dict[Form, Sighting] = {}
    for form, count, row in sorted(found, key=lambda entry: entry[2]):
        first = sightings.get(form) or Sighting(0, cells.spell(row)[:200].strip(), origin, row)
        sightings[form] = replace(first, count=first.count + count)
    finite, plain = (np.concatenate([np.empty(0), *arrays]) for arrays in (numbers, unmarked))
    finite, largest = finite[np.isfinite(finite)], np.abs(plain).max(initial=0)
    return replace(
        tally,
        sightings=sightings,
        fractional=bool((finite != np.floor(finite)).any()),
        long=is_long(finite),
        tens=bool(largest >= 10),
        thousands=bool(largest >= 1000),
        n_digit_dates=int(np.isfinite(digit_dates(plain)).sum()) if largest > 1e7 else 0,
    )


def _spellings(text: Labels, value_of_level: Vector, origin: Origin) -> FormTally:
    """2 and 2.0 are one spelling. 1.1 and 1.10 are two, and so are 7 and 007."""
    levels, first_rows = np.unique(text.codes, return_index=True)
    spellings: dict[float, Sighting] = {}
    for row, level in sorted(zip(first_rows.tolist(), levels.tolist(), strict=True)):
        if (value := float(value_of_level[level])) == value:
            seen = Sighting(1, _ZERO_DECIMALS.sub("", text.levels[level].strip()), origin, row)
            if spellings.setdefault(value, seen).text != seen.text:
                return FormTally(twins=(spellings[value], seen))
    return FormTally(spellings=spellings)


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
        if markers.moments:
            rows = markers.among_moments(
                cells.values, 0 if cells.offsets is None else cells.offsets
            )
            parts.append((Form("missing", sign=cells.spell(int(rows.argmax()))), rows))
            rest = rest & ~rows
        # An infinite date has no time of day either.
        midnight = np.floor(cells.values / DAY) * DAY == cells.values
        if cells.offsets is not None:
            midnight &= cells.offsets == 0
        parts.append((Form("date"), rest & midnight))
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
    mark = "'" if text == '"' else '"'
    return mark + "".join(c if c.isprintable() else repr(c)[1:-1] for c in shown) + mark
