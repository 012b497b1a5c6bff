"""Sorts texts into forms, and finds what each would be worth."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from leastwise.data.cells import Cells
from leastwise.data.types.dates import STRPTIME_LAST_YEAR, date_shape, read_formatted, way_of_format
from leastwise.data.types.form import Form, Group
from leastwise.data.types.missing import Markers
from leastwise.data.types.numerals import accounting_zero, number_shape
from leastwise.numeric import Indices, Vector

_TO_SHAPE = str.maketrans("123456789", "0" * 9)
# Not NFKC, which would turn 10² into 102.
_TO_ASCII = {
    **{wide: wide - 0xFEE0 for wide in range(0xFF01, 0xFF5F)},
    **str.maketrans("−–\u00a0\u202f\u2009’", "--   '", "\u200b\u200e\u200f\ufeff"),
}
_INFINITE = {
    sign + word: float(sign + "inf") for sign in ("", "+", "-") for word in ("inf", "infinity", "∞")
}
_BOUND = re.compile(r"[<>≤≥~≈]=? ?-?[.,]?0.*|[0.,]+ ?[+*]+")
_LONGEST_VALUE = 1100  # room for every digit of a float64
_WORD = Form("word")


@dataclass(frozen=True, slots=True)
class Rules:
    """What the user, or a saved model, adds to the common spellings."""

    markers: Markers
    date_format: str | None = None
    last_year: int | None = None


def classify(texts: Sequence[str], rules: Rules) -> list[Group]:
    """Groups that between them hold the position of every text once."""
    texts = list(map(str.strip, texts))
    by_form: dict[Form, list[int]] = defaultdict(list)
    by_shape: dict[str, list[int]] = defaultdict(list)
    plain, shapes = _shapes(texts)
    markers, last_year = rules.markers, rules.last_year or STRPTIME_LAST_YEAR
    for position, shape in enumerate(shapes):
        by_shape[shape].append(position)

    groups: list[Group] = []
    marker_shapes = set(_shapes(list(markers.texts))[1])
    for shape, positions in by_shape.items():
        if markers.numbers or shape in marker_shapes:
            present = []
            for position in positions:
                if markers.always(texts[position]):
                    by_form[Form("missing", sign=texts[position])].append(position)
                else:
                    present.append(position)
            if not (positions := present):
                continue
        lower = shape.lower()
        if markers.among_numbers(first := texts[positions[0]]):
            by_form[Form("placeholder", sign=first)] += positions
        elif lower in ("true", "false") or lower in _INFINITE:
            form = Form("number" if lower in _INFINITE else "boolean")
            values = np.full(len(positions), _INFINITE.get(lower, float(lower == "true")))
            groups.append(Group(form, np.array(positions), {"": values}))
        elif "-" in shape and (zero := accounting_zero(shape)):
            groups.append(Group(zero, np.array(positions), {"": np.zeros(len(positions))}))
        elif "0" not in shape or len(shape) > _LONGEST_VALUE:
            by_form[_WORD] += positions
        elif rules.date_format or number_shape(shape) or date_shape(shape, last_year):
            groups += _read_shape(shape, plain, np.array(positions), rules.date_format, last_year)
        else:
            by_form[_form_of_word(shape)] += positions
    groups += [Group(form, np.array(positions), {}) for form, positions in by_form.items()]
    return [group for group in groups if len(group.members)]


def forms_of(texts: Sequence[str], rules: Rules) -> list[Form]:
    forms = [_WORD] * len(texts)
    for group in classify(texts, rules):
        for position in group.members.tolist():
            forms[position] = group.form
    return forms


def loose_numbers(cells: Cells, rules: Rules, mark: str) -> Vector:
    """The cells that are numbers, by this decimal mark if they allow it, and NaN for the others."""
    stored = cells.values if cells.values is not None else np.array(np.nan)
    values = np.where(cells.kind == "number", stored, np.nan).astype(float)
    for _, rows in rules.markers.matches(stored):
        values[rows] = np.nan
    if cells.text is None:
        return values
    by_level = np.full(len(cells.text.levels) + 1, np.nan)
    for group in classify(cells.text.levels, rules):
        if group.form.kind == "number":
            by_level[group.members] = group.values[
                mark if mark in group.values else min(group.values)
            ]
    return np.where(cells.text.codes < 0, values, by_level[cells.text.codes])


def _shapes(texts: list[str]) -> tuple[list[str], list[str]]:
    """The texts with ASCII for look-alike signs, and their shapes."""
    if not texts:
        return [], []
    # One long string is translated many times faster than its parts.
    joined = "\0".join(texts)
    if joined.count("\0") >= len(texts):
        texts = [text.strip("\0").replace("\0", "\ufffd") for text in texts]
        joined = "\0".join(texts)
    if not joined.isascii():
        joined = joined.translate(_TO_ASCII)
        texts = joined.split("\0")
    return texts, joined.translate(_TO_SHAPE).split("\0")


def _read_shape(
    shape: str, texts: list[str], members: Indices, date_format: str | None, last_year: int
) -> Iterator[Group]:
    date = date_shape(shape, last_year)
    reader = number_shape(shape) or date
    follows = date_format and set(re.sub(r"%.|\s|[0-9]", "", date_format)) <= set(shape)
    # Where a format gives only the order of fields, the column's type applies it.
    if date_format and follows and not (date and way_of_format(date_format) in date.ways):
        chosen = [texts[position] for position in members.tolist()]
        for group in read_formatted(chosen, members, date_format, last_year):
            members = np.setdiff1d(members, group.members, assume_unique=True)
            yield group
    if reader is None or not len(members):
        yield Group(_form_of_word(shape), members, {})
    else:
        yield from reader.read([texts[position] for position in members.tolist()], members)


def _form_of_word(shape: str) -> Form:
    return Form("bound") if _BOUND.fullmatch(shape) else _WORD
