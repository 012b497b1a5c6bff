"""Notes on what was not obvious in reading a column."""

import re
from collections.abc import Iterator

from leastwise.data.types.dates import STRPTIME_LAST_YEAR, period_format
from leastwise.data.types.form import SHORT_YEAR
from leastwise.data.types.numerals import SCALES
from leastwise.data.types.settle import FLAG_UNITS, Verdict, broad_kind_of, strays
from leastwise.data.types.tally import quoted
from leastwise.notes import Note, counted, listing

_ORDERS = {
    "dmy": "day, month, year",
    "mdy": "month, day, year",
    "ymd": "year, month, day",
    "hms": "hours, minutes, seconds",
}


def column_notes(verdict: Verdict, is_typed: bool) -> list[Note]:
    """`is_typed`: whether the source has types of its own, so that text is remarkable."""
    column, remarks = verdict.question.column, dict.fromkeys(_remarks(verdict, is_typed))
    return [Note("read-as", f'Column "{column}": {remark}.', (column,)) for remark in remarks]


def _remarks(verdict: Verdict, is_typed: bool) -> Iterator[str]:
    kind, tally = verdict.type.kind, verdict.whole
    said: set[str] = set()
    if is_typed and tally.written and kind == "number" and tally.present:
        yield "its text is read as numbers; for categories, use factor()"
    written = (f"{code:.6g}" if code % 1 else f"{code:.0f}" for code in verdict.type.gap_codes)
    if codes := list(dict.fromkeys(written)):
        yield f"likely codes for missing are gaps here ({listing(codes)}); --not-na changes that"
    odd = strays(tally, broad_kind_of(kind), verdict.type.scaled)
    if verdict.type.stray_gaps and odd:
        count = counted(sum(seen.count for seen in odd), "cell")
        yield f"{quoted(odd[0].text)} is no {kind}, so it is taken for a gap ({count} in all)"
    for form, sighting in tally.present.items():
        cell = quoted(sighting.text)
        remarks = {}
        if kind == "text":
            if form.broad_kind not in ("word", "boolean") and len(tally.present) > 1:
                remarks["mixed"] = f"it is read as categories, {cell} among them"
            if date_format := period_format(sighting.text):
                remarks["period"] = (
                    f"{cell} is read as a category; to read it as time, add "
                    f"--date-format {quoted(date_format)}"
                )
        elif form.dash:
            remarks["dash"] = f"{cell} is read as 0"
        elif form.kind == "number" and kind != "number":
            if tally.has_digit_dates:
                remarks["digits"] = f"{cell} is read as year, month and day"
        elif form.kind == "number":
            if form.flagged or (form.unit in FLAG_UNITS and not verdict.type.unit):
                remarks["flag"] = f"the flag after a number, as in {cell}, is dropped"
            elif verdict.type.scaled and form.unit in SCALES:
                remarks["scale"] = "K, M and B are read as thousands, millions and billions"
            elif form.unit:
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
            last = verdict.type.last_year or STRPTIME_LAST_YEAR
            remarks["century"] = f"two-digit years are read as {last - 99} to {last}"
        yield from (remark for topic, remark in remarks.items() if topic not in said)
        said.update(remarks)
