"""Finds columns of e-mail addresses and phone numbers, which a saved model would give away."""

import re
from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np

from leastwise.data.cells import Cells, plain_spelling
from leastwise.data.raw import Ask, RawPart, RawTable
from leastwise.errors import DataError
from leastwise.notes import Note

_MOST_LOOKED_AT = 200  # cells
_EMAIL = re.compile(r"@(?<=[\w+-]@)(?:[\w-]+\.)+[^\W\d_]{2,}")
# Forms that nothing else has: +44 20 7946 0958, (415) 555-0132, 415-555-0132, 06 12 34 56 78.
_PHONE = re.compile(
    r"(\+(?!\d+\.\d+$)(?=(\D*\d){9})\d[\d ()./-]{8,22}"
    r"|(1[-. ])?(\(\d{3}\) ?|\d{3}[-. ])\d{3}[-. ]\d{4}"
    r"|\(0\d{1,4}\) ?[\d -]{6,10}|0\d([ .]\d\d){4}|0\d{2,4} (\d{3,4} \d{4}|\d{6}))"
    r"( ?(x|ext\.?) ?\d+)?"
)
# Under such a name, enough digits in any form will do.
_PHONE_NAME = re.compile(
    r"(?i)(phone|tele(f|ph)on[oe]?|mobile?|msisdn|whatsapp|(?<![a-z])(tel|fax|cell|contact))"
    r"[\W_]*(number|num|no|nr|home|work|\d)?\W*$"
)
_DATE = r"\d{4}-\d\d-|\d\d?[-/]\d\d?[-/]"
_DIGITS = re.compile(rf"\d{{9,15}}|(?=.*\d[ ()/-])(?!{_DATE})[+(]*(\d[ ()/-]*){{7,15}}")


def contact_kind(column: str, texts: Collection[str]) -> str:
    """ "e-mail addresses" or "phone numbers", if a column's distinct cells are those; else ""."""
    if any("@" in text and _EMAIL.search(text) for text in texts):
        return "e-mail addresses"
    has_name = _PHONE_NAME.search(column) is not None
    numbers = [text.strip() for text in texts if re.search(r"\d", text)]
    phones = sum(bool(_PHONE.fullmatch(n) or (has_name and _DIGITS.fullmatch(n))) for n in numbers)
    return "phone numbers" if 2 * phones > len(numbers) else ""


def contact_columns(table: RawTable, columns: Sequence[str]) -> dict[str, str]:
    """Which of these columns hold contact data, and of what kind, by the first cells of each."""
    if table.is_query:
        table.sample(columns)  # so that it runs once, for the fit too
    columns = [n for n in columns if not table.stores_numbers(n) or _PHONE_NAME.search(n)]
    if not columns:
        return {}
    part, is_all = table.sample(columns)
    cells = _cells(part, columns)
    empty = [name for name, own in cells.items() if _is_empty(own)]
    for part in table.parts(empty, None) if empty and not is_all else ():
        cells |= _cells(part, empty)
        if not (empty := [name for name in empty if _is_empty(cells[name])]):
            break
    kinds = {name: contact_kind(name, _texts(name, own)) for name, own in cells.items()}
    return {name: kind for name, kind in kinds.items() if kind}


def contact_notes(contacts: Mapping[str, str], used: Container[str]) -> Iterator[Note]:
    """A note on each column of contact data that no formula uses."""
    for name, kind in contacts.items():
        if name not in used:
            message = (
                f"Left out {name}: it holds {kind}, which a saved model would give away. To use "
                "it, name it in a formula."
            )
            yield Note("left-out", message, (name,))


def _cells(part: RawPart, columns: Sequence[str]) -> dict[str, Cells]:
    with suppress(DataError):  # the fit will say what is wrong
        return dict(part.read(dict.fromkeys(columns, Ask()), ()).cells)
    return {}


def _is_empty(cells: Cells) -> bool:
    """Whether a column of text has had no cell yet."""
    return cells.values is None and not (cells.text and set(cells.text.levels) - {"", "NA"})


def _texts(column: str, cells: Cells) -> list[str]:
    texts = list(cells.text.levels[:_MOST_LOOKED_AT]) if cells.text else []
    if cells.values is not None and cells.kind == "number" and _PHONE_NAME.search(column):
        texts += map(plain_spelling, cells.values[np.isfinite(cells.values)][:_MOST_LOOKED_AT])
    return texts
