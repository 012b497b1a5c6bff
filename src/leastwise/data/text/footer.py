"""The rows below a table that are not data: blank ones, remarks and totals."""

import re
from collections.abc import Sequence

import numpy as np

from leastwise.data.text.layout import Preview, Row, is_comment
from leastwise.data.types.classify import classify, forms_of
from leastwise.data.types.tally import quoted
from leastwise.notes import Note, listing

_TOTAL = re.compile(
    r"(?i)((grand |sub)?totals?|sum|summe|gesamt|totale|totaal|somme|suma|average|avg|mean"
    r"|mittelwert|moyenne|合計|合计)\W*(\(.*\))?"
)
# These count only beside a total: SD is also a state, and Max a name.
_STATISTIC = re.compile(
    r"(?i)(n|count|median|min(imum)?|max(imum)?|sd|sem?|st\w*\.? ?dev\w*|std)\W*"
)


def find_footer(preview: Preview, last_rows: Sequence[Row], whole: bool) -> tuple[int, list[Note]]:
    """How many of the last rows to leave out. `whole`: whether they are all of the table's."""
    rows = [[cell.strip() for cell in row] for row in last_rows]
    end, notes = len(rows), []
    while end and preview.width > 1:
        start = _summary_start(rows[:end])
        if start is not None:
            labels = listing([quoted(_first_cell(row)) for row in rows[start:end]])
            if whole and not _sums_up(rows[start:end], rows[:start], preview):
                message = f"The row {labels} is read as data: it does not sum up the others."
                notes.append(Note("total-row", message))
                break
            message = f"Left out {labels} at the end as a summary of the other rows."
            doubt = "" if whole else " If it is data, give it another label."
            notes.append(Note("read-as" if whole else "total-row", message + doubt))
            end = start
        elif not any(rows[end - 1]):
            end -= 1
        elif _is_remark(rows[end - 1], rows[: end - 1], preview):
            end -= 1
            message = f"Skipped the remark {quoted(_first_cell(rows[end]))} below the table."
            notes.append(Note("read-as", message))
        else:
            break
    return len(rows) - end, notes[::-1]


def _summary_start(rows: Sequence[Row]) -> int | None:
    """Where the closing run of rows such as Total, Mean and SD starts."""
    labels = [_first_cell(row) for row in rows]
    start = len(rows)
    while start and (_TOTAL.fullmatch(last := labels[start - 1]) or _STATISTIC.fullmatch(last)):
        if labels.count(last) > 1:
            break  # a category, such as the rating Average
        start -= 1
    return next((i for i in range(start, len(rows)) if _TOTAL.fullmatch(labels[i])), None)


def _sums_up(summary: Sequence[Row], above: Sequence[Row], preview: Preview) -> bool:
    first = summary[0]
    if first.index(_first_cell(first)) in preview.numeric or len(first) != preview.width:
        return True  # it could not be data
    claims = []
    for column in preview.numeric:
        cells = [row[column] for row in (*above, first) if len(row) == preview.width]
        groups = [g for g in classify(cells, preview.rules) if g.form.kind == "number"]
        for mark in ".,":
            values = np.full(len(cells), np.nan)
            for group in groups:
                values[group.members] = group.values.get(mark, group.values.get("", np.nan))
            claimed, known = values[-1], values[:-1][np.isfinite(values[:-1])]
            if np.isfinite(claimed) and len(known):
                # A mean is often rounded to the last digit shown.
                decimals = re.search(rf"[{mark}](\d+)", first[column])
                slack = 0.5 * 10.0 ** -len(decimals[1][:20] if decimals else "") + 0.01 * abs(
                    claimed
                )
                claims.append(min(abs(claimed - known.sum()), abs(claimed - known.mean())) <= slack)
    return any(claims) or not claims


def _is_remark(row: Row, above: Sequence[Row], preview: Preview) -> bool:
    if (is_comment(row) and len(row) < preview.width) or row == ["```"]:
        return True
    text = _first_cell(row)
    if sum(map(bool, row)) != 1 or not re.search(r"[^\W\d]{3}", text):
        return False
    if forms_of([text], preview.rules)[0].kind != "word":
        return False
    before = next((other for other in reversed(above) if sum(map(bool, other)) != 1), None)
    if before is not None and not any(before):
        return True  # set off by a blank row
    if ": " in text:
        return True
    return len(text.split()) > 2 and (len(row) == 1 or row.index(text) in preview.numeric)


def _first_cell(row: Row) -> str:
    return next(filter(None, row), "")
