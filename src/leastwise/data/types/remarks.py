"""Notes on what was not obvious in reading a column."""

import re
from collections.abc import Iterator

from leastwise.data.types.form import SHORT_YEAR
from leastwise.data.types.settle import Verdict
from leastwise.data.types.tally import FormTally, quoted
from leastwise.notes import Note

_ORDERS = {
    "dmy": "day, month, year",
    "mdy": "month, day, year",
    "ymd": "year, month, day",
    "hms": "hours, minutes, seconds",
}


def column_notes(column: str, verdict: Verdict, tally: FormTally, from_text: bool) -> list[Note]:
    """`from_text`: whether the column was stored as text, by a source that has other types."""
    remarks = dict.fromkeys(_remarks(verdict, tally, from_text))
    return [Note("read-as", f'Column "{column}": {remark}.', (column,)) for remark in remarks]


def _remarks(verdict: Verdict, tally: FormTally, from_text: bool) -> Iterator[str]:
    kind = verdict.type.kind
    said: set[str] = set()
    if from_text and kind == "number" and tally.present:
        yield "its text is read as numbers; for categories, use factor()"
    for form, sighting in tally.present.items():
        cell = quoted(sighting.text)
        remarks = {}
        if kind == "text":
            if form.family not in ("word", "boolean") and len(tally.present) > 1:
                remarks["mixed"] = f"it is read as categories, {cell} among them"
        elif form.kind == "number":
            if form.unit:
                bare = re.sub(r"\s*" + re.escape(form.unit) + r"\s*", "", sighting.text)
                remarks["unit"] = f'"{form.unit}" is dropped, so {cell} is read as {bare}'
            if form.ledger:
                remarks["ledger"] = f"{cell} is read as a negative number"
            for way in verdict.ways if form.sign else ():
                if not way.proven and not form.sign == way.name == ".":
                    role = "a decimal mark" if form.sign == way.name else "grouping thousands"
                    remarks["mark"] = (
                        f'the "{form.sign}" in {cell} is read as {role}; --decimal changes that'
                    )
        elif kind == "time" and sighting.text.count(":") == 1:
            if verdict.type.date_format is None:
                remarks["clock"] = f"{cell} is read as hours and minutes"
        elif form.ways:
            orders = " or ".join(sorted({_ORDERS[w.name] for w in verdict.ways if w.name}))
            remarks["order"] = f"{cell} is read as {orders}"
        if form.sign == SHORT_YEAR and kind in ("date", "datetime"):
            remarks["century"] = "two-digit years are read as 1969 to 2068"
        yield from (remark for topic, remark in remarks.items() if topic not in said)
        said.update(remarks)
