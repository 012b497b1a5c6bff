"""The rows below a table that are not data: blank ones, remarks, legends and summaries."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from leastwise.data.text.pattern import Row, RowPattern, is_comment, is_rule, n_filled
from leastwise.data.text.summaries import statistic_match
from leastwise.data.totals.arithmetic import MOST_COLUMNS, dwarfs
from leastwise.data.totals.words import TOTAL_LABEL, TOTAL_WORDS
from leastwise.data.types.classify import classify
from leastwise.notes import Note, counted
from leastwise.numeric import Matrix

_TOTAL = re.compile(rf"(?i)({TOTAL_WORDS})\W*(\(.*\))?")
# These count only beside a total: SD is also a state, and Max a name.
_STATISTIC = re.compile(
    r"(?i)(n|count|median|min(imum)?|max(imum)?|r?sd|sem?|st\w*\.? ?dev\w*|std|var(iance)?|cv)\W*"
)
_SUMMARY_HEADING = re.compile(r"(?i)\b(summary|aggregates?|averages|totals|memorandum)\b|^regions$")
_FOOTNOTE = re.compile(r"[*†]+ ?\w|[^\W\d]{3,}: ")
_SUMMARY_ROWS = 12
_HEADED_ROWS = 60  # under a heading, there may be one for each region of the world
# Evidence, in digits: what a closing summary needs, and what its labels give.
_SURE_DIGITS = 4
_LABEL_DIGITS = 2


class Footer:
    """Finds how many of a table's last rows to leave out: `n_rows`, with `notes` that say why.

    Of those, `n_totals` are summaries. `ambiguous` is the place of one that may be data. The notes
    are saved with a model, so they give places and never the text.
    """

    def __init__(
        self,
        pattern: RowPattern,
        last_rows: Sequence[Row],
        whole: bool,
        place: Callable[[int], str],
        totals: str | None,
    ) -> None:
        """`whole`: whether the rows are all of the table's. `place` gives "line 7" for one.

        `totals` is the option of that name.
        """
        self._pattern, self._whole, self._place = pattern, whole, place
        self._rows = [[cell.strip() for cell in row] for row in last_rows]
        self._totals, self.n_totals = totals, 0
        self.ambiguous: str | None = None
        self._first_remark: int | None = None
        self.notes: list[Note] = []
        while self._rows and pattern.width > 1:
            if _sets_off(self._rows[-1]):
                self._rows.pop()
            elif not ((totals != "keep" and self._drop_summary()) or self._drop_remarks()):
                break
        self.notes.reverse()
        if self._first_remark is not None:
            message = f"Skipped the remarks below the table, from {place(self._first_remark)}."
            self.notes.append(Note("read-as", message))
        self.n_rows = len(last_rows) - len(self._rows)

    def _drop_summary(self) -> bool:
        filled = [i for i, row in enumerate(self._rows) if any(row) and not is_rule(row)]
        rows = [self._rows[i] for i in filled]
        with np.errstate(all="ignore"):
            start = self._by_arithmetic(rows) if self._whole else self._by_size(rows)
        if start is not None and self._whole and self._is_bare_sum(rows, start):
            self.ambiguous = self._place(filled[start])
        start = self._by_heading(filled) if start is None else start
        if start is None and (start := self._by_label(rows)) is not None:
            is_data = self._whole and not self._sums_up(rows[start], rows[:start])
            if is_data and self._totals != "drop":
                message = (
                    f"Read {self._place(filled[start])} as data: it is labelled like a total, but "
                    "does not sum up the other rows. --totals drop leaves it out."
                )
                self.notes.append(Note("total-row", message))
                return False
        if start is None:
            return False
        count = sum(map(self._pattern.has_value, rows[start:]))
        message = (
            f"Left out {counted(count, 'row')} from {self._place(filled[start])} as a total or "
            "summary of the other rows. --totals keep changes that."
        )
        self.notes.append(Note("read-as", message))
        self.n_totals += count
        del self._rows[filled[start] :]
        return True

    def _is_bare_sum(self, rows: Sequence[Row], start: int) -> bool:
        """Whether a summary is one sum that looks like a row of data, but for its size."""
        row, label = rows[start], self._label(rows[start])
        is_named = TOTAL_LABEL.search(label) or (not label and self._label(rows[start - 1]))
        if start < len(rows) - 1 or is_named or not self._pattern.is_data(row):
            return False
        values = self._values(rows)
        with np.errstate(all="ignore"):
            match = statistic_match(values[start], values[:start])
        return match is not None and match.is_sum

    def _by_heading(self, filled: Sequence[int]) -> int | None:
        """Where the closing rows start that stand under a heading such as Summary."""
        for start in range(len(filled) // 2 + 1 if self._whole else 1, len(filled) - 1):
            row = self._rows[filled[start]]
            if n_filled(row) == 1 and _SUMMARY_HEADING.search(self._label(row)):
                rest = [self._rows[i] for i in filled[start + 1 :]]
                # In a report with a summary under each group, rows like the first ones follow.
                has_data = any(map(self._pattern.is_labelled_as_data, rest))
                if not has_data and len(rest) <= _HEADED_ROWS and all(map(self._label, rest)):
                    return start
        return None

    def _by_arithmetic(self, rows: Sequence[Row]) -> int | None:
        """Where the closing rows start that are statistics of all the rows above them."""
        starts: list[int] = []
        for start in reversed(range(max(len(rows) - _SUMMARY_ROWS, 3), len(rows))):
            is_plain = self._pattern.is_labelled_as_data(rows[start]) or not self._label(
                rows[start]
            )
            if is_plain and starts:
                break
            starts.append(start)
            if is_plain:
                break
        values = self._values(rows) if starts else np.empty((0, 0))
        return next((s for s in reversed(starts) if self._is_summary(rows, values, s)), None)

    def _is_summary(self, rows: Sequence[Row], values: Matrix, start: int) -> bool:
        digits, n_recognised = 0.0, 0
        for position in range(start, len(rows)):
            label = self._label(rows[position])
            is_plain = not label or self._pattern.is_labelled_as_data(rows[position])
            match = statistic_match(values[position], values[:start])
            weight = 0.0 if match is None or (is_plain and not match.is_sum) else match.digits
            is_named = not is_plain and (TOTAL_LABEL.search(label) or _STATISTIC.fullmatch(label))
            if match is not None and is_named:
                weight += _SURE_DIGITS if TOTAL_LABEL.search(label) else _LABEL_DIGITS
            repeats_data = match is not None and match.may_be_data and not is_named
            if position == start and (weight < _LABEL_DIGITS or repeats_data):
                return False
            if weight >= _LABEL_DIGITS or is_named:
                n_recognised += 1
                digits += 0 if repeats_data else weight
            elif is_plain:
                return False
        return digits >= _SURE_DIGITS and 2 * n_recognised > len(rows) - start

    def _by_size(self, rows: Sequence[Row]) -> int | None:
        """Of a long table only the end is seen, which a "Total of all shops" must outweigh."""
        if len(rows) < 2 or not TOTAL_LABEL.search(self._label(rows[-1])):
            return None
        values = self._values(rows)
        return len(rows) - 1 if dwarfs(values[-1], values[:-1]) else None

    def _by_label(self, rows: Sequence[Row]) -> int | None:
        """Where the closing rows start that are mostly called Total, Mean, SD and the like."""
        labels = [next(filter(None, row)) for row in rows]
        found, n_known = None, 0
        for start in reversed(range(max(len(rows) - _SUMMARY_ROWS, 0), len(rows))):
            label = labels[start]
            if labels.count(label) > 1 or not self._pattern.words([label]):
                break  # a category, such as the rating Average
            if _TOTAL.fullmatch(label) or _STATISTIC.fullmatch(label):
                n_known += 1
            elif self._pattern.is_labelled_as_data(rows[start]):
                break
            if _TOTAL.fullmatch(label) and 2 * n_known > len(rows) - start:
                found = start
        return found

    def _sums_up(self, row: Row, above: Sequence[Row]) -> bool:
        """Whether a row that says it is a total or a mean is roughly so, in any column."""
        label_column = next(c for c, cell in enumerate(row) if cell)
        if label_column in self._pattern.numeric or len(row) != self._pattern.width:
            return True  # it could not be data
        values, claims = self._values([*above, row], self._pattern.width), []
        for c, claimed, column in zip(
            self._pattern.numeric, values[-1], values[:-1].T, strict=True
        ):
            known = column[np.isfinite(column)]
            if np.isfinite(claimed) and len(known):
                # A mean is often rounded to the last digit shown.
                decimals = re.search(r"[.,](\d{1,20})\D*$", row[c])
                slack = 0.5 * 10.0 ** -len(decimals[1] if decimals else "") + 0.01 * abs(claimed)
                claims.append(min(abs(claimed - known.sum()), abs(claimed - known.mean())) <= slack)
        return any(claims) or not claims

    def _values(self, rows: Sequence[Row], most_columns: int = MOST_COLUMNS) -> Matrix:
        """The numbers in the numeric columns, each by the decimal mark that suits it best."""
        columns = self._pattern.numeric[:most_columns]
        is_row = [len(row) == self._pattern.width and not is_comment(row) for row in rows]
        cells = [
            row[c] if ok else "" for row, ok in zip(rows, is_row, strict=True) for c in columns
        ]
        by_mark = {mark: np.full(len(cells), np.nan) for mark in ".,"}
        for group in classify(cells, self._pattern.rules):
            for mark, values in by_mark.items() if group.form.kind == "number" else ():
                values[group.members] = group.values.get(mark, group.values.get("", np.nan))
        point, comma = (values.reshape(len(rows), len(columns)) for values in by_mark.values())
        return np.where(np.isnan(comma).sum(axis=0) < np.isnan(point).sum(axis=0), comma, point)

    def _label(self, row: Row) -> str:
        return " ".join(self._pattern.words(row[:MOST_COLUMNS]))

    def _drop_remarks(self) -> bool:
        start = self._legend_start()
        if start is None and self._is_remark(self._rows[-1]):
            start = len(self._rows) - 1
        if start is None:
            return False
        self._first_remark = start
        del self._rows[start:]
        return True

    def _legend_start(self) -> int | None:
        """Where the last rows start, if a gap sets them off and none of them could be data."""
        pattern = self._pattern
        for start in reversed(range(1, len(self._rows))):
            row = self._rows[start]
            words = pattern.words(row)
            is_short = len(row) < pattern.width or n_filled(row) == 1
            has_word_for_number = any(form.kind == "word" for form in pattern.forms(row))
            if not (is_short or has_word_for_number) or not (words or is_rule(row)):
                return None
            if n_filled(row) > 1 and len(row) == pattern.width and pattern.is_labelled_as_data(row):
                return None
            if _sets_off(self._rows[start - 1]):
                is_prose = re.search(r"[^\W\d]{3}", " ".join(words))
                # Numbers in the first column are a code book's, and elsewhere a second table's.
                later = [cell for other in self._rows[start:] for cell in other[1:] if cell]
                is_table = len(pattern.words(later)) < len(later) and pattern.starts_table(
                    self._rows[start:], (), ()
                )
                return start if is_prose and not is_table and not pattern.has_value(row) else None
        return None

    def _is_remark(self, row: Row) -> bool:
        if (is_comment(row) and len(row) < self._pattern.width) or row == ["```"]:
            return True
        is_short = len(row) < self._pattern.width and not self._pattern.has_value(row)
        if is_short and _FOOTNOTE.match(row[0]):  # split at its own commas
            return True
        text = "".join(row)
        if n_filled(row) != 1 or not re.search(r"[^\W\d]{3}", text) or not self._pattern.words(row):
            return False
        before = next((other for other in reversed(self._rows) if n_filled(other) != 1), None)
        if (
            ": " in text
            or re.fullmatch(r"\(.*\)", text)
            or (before is not None and _sets_off(before))
        ):
            return True
        return len(text.split()) > 2 and (len(row) == 1 or row.index(text) in self._pattern.numeric)


def _sets_off(row: Row) -> bool:
    """Whether a row only parts those around it: a blank one, or a rule."""
    return not any(row) or is_rule(row)
