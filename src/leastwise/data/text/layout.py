"""Where the data starts among the rows of a file or a sheet: below titles, a header and units."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from leastwise.data.types.classify import Rules, forms_of
from leastwise.data.types.form import Form, proven_marks
from leastwise.data.types.numerals import UNIT
from leastwise.data.types.tally import quoted
from leastwise.errors import DataError
from leastwise.notes import Note, counted

Row = Sequence[str]

_UNITS = re.compile(rf"[(\[].*[)\]]|(?i:units?|count|{UNIT})|\S{{1,6}}/\S{{1,6}}")
_NEARLY_A_NUMBER = re.compile(r"[<>≤≥~]=? ?[-+]?[.,]?\d")
_BODY_ROWS = 30


class NoHeaderError(DataError):
    """The first row of the table holds values, not names."""


@dataclass(frozen=True, slots=True)
class TableLayout:
    header: Row  # as written, or the names given
    header_row: int | None
    first_row: int  # of the data
    width: int  # the usual number of cells in a row
    notes: tuple[Note, ...]


def is_blank(row: Row) -> bool:
    return not "".join(row).strip()


def is_comment(row: Row) -> bool:
    return bool(row) and (row[0].startswith(("# ", "##")) or list(row) == ["#"])


class Preview:
    """The first rows of a file, each with the number that a user would find it by."""

    def __init__(self, rows: Sequence[Row], numbers: Sequence[int], word: str, rules: Rules):
        self.rows = [[cell.strip() for cell in row] for row in rows]
        self._numbers, self._word, self.rules = numbers, word, rules
        self._filled = [i for i, row in enumerate(self.rows) if any(row) and not is_comment(row)]
        # The lower half is surely below any titles.
        lower = self._filled[len(self._filled) // 2 :]
        lengths = Counter(len(self.rows[i]) for i in self._filled + lower)
        self.width = max(lengths, key=lambda length: (lengths[length], length), default=0)
        lower = [i for i in lower if len(self.rows[i]) == self.width]
        body = [self.rows[i] for i in lower[:: len(lower) // _BODY_ROWS + 1]]
        forms = forms_of([cell for row in body for cell in row], rules)
        self._columns = [forms[column :: self.width] for column in range(self.width)]
        self._n_used = sum(any(row[column] for row in body) for column in range(self.width))
        self.numeric = [c for c, column in enumerate(self._columns) if _mostly_values(column)]

    @property
    def decimal_marks(self) -> frozenset[str]:
        """The marks that some cell of a numeric column proves."""
        return proven_marks(form for column in self.numeric for form in self._columns[column])

    def layout(self, name: str, names: Sequence[str] | None, exact: bool) -> TableLayout:
        """With `exact`, the table starts at the first row that is not blank."""
        start = next((i for i, row in enumerate(self.rows) if any(row)), None)
        if start is None or not (self._filled or exact):
            after = " after the skipped lines" if exact else ""
            raise DataError(f"{name} is empty{after}.\nIt needs a header and rows of data.")
        if names is not None:
            first = start if exact else self._first_without_header()
            return TableLayout(
                names, None, first, self.width, self._titles(start, first, "the data")
            )
        at = start if exact else self._find_header(name)
        header = self._uncommented(self.rows[at])
        notes, first = self._titles(start, at, "the header"), at + 1
        if first < len(self.rows) and self._is_units(self.rows[first]):
            message = f"Skipped the units on {self._place(first)}: {self._excerpt(first)}."
            notes, first = (*notes, Note("read-as", message)), first + 1
        return TableLayout(header, at, first, self.width, notes)

    def _find_header(self, name: str) -> int:
        rows = self._filled[self._after_key_value_lines() :]
        if not self.numeric:
            return next((i for i in rows if self._is_full(self.rows[i])), rows[0])
        data = next((i for i in rows if self._is_data(self.rows[i])), None)
        above = [i for i in rows if data is None or i < data]
        full = [i for i in above if self._is_full(self.rows[i])]
        if wordy := [i for i in full if self._is_wordy(self.rows[i])]:
            if self._n_used <= 2 and self._starts_with_settings(wordy):
                wordy = [i for i in wordy[:0:-1] if not self._is_units(self.rows[i])] + wordy[:1]
            return max(wordy, key=lambda i: (self.rows[i][0][:1] != "#", _distinct(self.rows[i])))
        if full or data is None:
            return (full or rows)[0]
        for i in reversed(range(data)):
            # A header with many gaps, or one in a comment as NumPy writes it.
            row = self._uncommented(self.rows[i])
            if any(row) and len(row) == self.width and self._is_wordy(row):
                return i
        if self._is_series(self.rows[data]):
            return data
        if above and self._is_wordy(self.rows[above[-1]]) and len(self.rows[above[-1]]) > 1:
            return above[-1]  # too short, as the first row of data will report
        example = ",".join(f"x{i + 1}" for i in range(min(self.width, 3))) + ",…" * (self.width > 3)
        raise NoHeaderError(
            f"{name}, {self._place(data)}: there is no header above the values "
            f"{self._excerpt(data)}.\nName the {counted(self.width, 'column')} with "
            f"--names {example}. If these are the names, add --skip {self._numbers[data] - 1}."
        )

    def _starts_with_settings(self, wordy: list[int]) -> bool:
        """Whether the first of these rows is like "Site,Oslo", though as wide as the header."""
        apart = wordy[-1] - wordy[0] > 1
        return apart or len(self.numeric) > 1 or self.rows[wordy[0]][0].endswith(":")

    def _after_key_value_lines(self) -> int:
        """In a narrow table "Run,5" may pass for data. A gap and then a header show it is not."""
        for count, i in enumerate(self._filled[:20]):
            row = self.rows[i]
            if count and not any(self.rows[i - 1]) and self._is_full(row) and self._is_wordy(row):
                return 0 if row in self.rows[:i] or i == self._filled[-1] else count
            if sum(map(bool, row)) > 2 or not row[0][:1].isalpha():
                break
        return 0

    def _first_without_header(self) -> int:
        for i in self._filled:
            row = self.rows[i]
            if self.numeric:
                title = len(row) != self.width or sum(map(bool, row)) == 1 < self._n_used - 1
                forms = self._forms(row)
                if any(map(_is_value, forms)) or not (title or self._is_wordy(row)):
                    return i
            elif len(row) == self.width:
                return i
        return self._filled[0]

    def _forms(self, row: Row) -> list[Form]:
        return forms_of([row[c] for c in self.numeric if c < len(row)], self.rules)

    def _is_full(self, row: Row) -> bool:
        return 2 * sum(map(bool, row)) > self._n_used

    def _is_data(self, row: Row) -> bool:
        if len(row) != self.width or not self._is_full(row):
            return False
        forms = self._forms(row)
        return any(map(_is_value, forms)) and all(f.family != "word" for f in forms)

    def _is_wordy(self, row: Row) -> bool:
        """Whether a row has words, and only words, where the others have numbers."""
        kinds = {form.kind for form in self._forms(row) if not form.is_missing}
        return kinds == {"word"} and not any(map(_NEARLY_A_NUMBER.match, row))

    def _is_units(self, row: Row) -> bool:
        if not self._is_wordy(row):
            return False
        cells = [row[c] for c in self.numeric if c < len(row) and row[c] not in ("", "-")]
        return 2 * sum(_UNITS.fullmatch(cell) is not None for cell in cells) >= len(cells)

    def _is_series(self, row: Row) -> bool:
        """Whether numbers are names: years, wavelengths, or a frame's 0, 1, 2."""
        numbers = [int(cell) for cell in row if re.fullmatch("[0-9]{1,9}", cell)]
        steps = {later - earlier for earlier, later in pairwise(numbers)}
        if len(numbers) < sum(bool(row[c]) for c in self.numeric) or len(steps) != 1:
            return False
        return min(steps) > 0 and (1900 <= numbers[0] <= 2100 or len(numbers) >= 5)

    def _uncommented(self, row: Row) -> Row:
        if not is_comment(row) and not (row[:1] == ["#"] and len(row) == self.width + 1):
            return row
        first = row[0].lstrip("# ")
        return [first, *row[1:]] if first else row[1:]

    def _titles(self, start: int, end: int, what: str) -> tuple[Note, ...]:
        count = sum(map(any, self.rows[start:end]))
        if not count:
            return ()
        message = (
            f"Skipped {counted(count, self._word)} above {what} on {self._place(end)}, "
            f"from {self._excerpt(start)}. --skip changes that."
        )
        return (Note("read-as", message),)

    def _place(self, row: int) -> str:
        return f"{self._word} {self._numbers[row]:,}"

    def _excerpt(self, row: int) -> str:
        return quoted(", ".join(filter(None, self.rows[row][:30])), 40)


def _is_value(form: Form) -> bool:
    return not form.is_missing and form.family != "word"


def _mostly_values(column: Sequence[Form]) -> bool:
    return 2 * sum(map(_is_value, column)) > sum(not form.is_missing for form in column)


def _distinct(row: Row) -> int:
    return len(set(row) - {""})
