"""Where the data starts among the rows of a file or a sheet: below titles, a header and units."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from leastwise.data.text.pattern import (
    Row,
    RowPattern,
    is_comment,
    is_rule,
    is_value,
    n_filled,
    shape_of,
)
from leastwise.data.types.classify import Rules, forms_of
from leastwise.data.types.form import Form, proven_marks
from leastwise.data.types.numerals import UNIT
from leastwise.data.types.tally import EMPTY, quoted
from leastwise.errors import DataError
from leastwise.notes import Note, counted

_UNITS = re.compile(
    rf"[(\[].*[)\]]|(?i:units?|count|(open-ended )?response|{UNIT})|\S{{1,6}}/\S{{1,6}}"
)
_UNITS_LABEL = re.compile(r"(?i)(units?|unités?|unidad(es)?|(maß)?einheit):?")
# A unit that looks like a number: thousands, or an index.
_MULTIPLE = re.compile(r"1(?:[ .,']?000){1,3}")
_SENTENCE = re.compile(r"\S+ \S+ \S+.*|\{.*\}", re.DOTALL)
_STARTS_AS_NUMBER = re.compile(r"[-+$.]*\d")
_BODY_ROWS = 30


class NoHeaderError(DataError):
    """The first row of the table holds values, not names."""


@dataclass(frozen=True, slots=True)
class TableLayout:
    header: Row  # as written, or the names given
    header_row: int | None
    first_row: int  # of the data
    notes: tuple[Note, ...]


class Preview:
    """The first rows of a file, each with the number that a user would find it by."""

    def __init__(
        self,
        rows: Sequence[Row],
        numbers: Sequence[int],
        word: str,
        rules: Rules,
        by_spaces: bool = False,
    ) -> None:
        self.rows = [[cell.strip() for cell in row] for row in rows]
        self._numbers, self._word, self._by_spaces = numbers, word, by_spaces
        self._filled = [
            i
            for i, row in enumerate(self.rows)
            if any(row) and not is_comment(row[:1] if by_spaces else row) and not is_rule(row)
        ]
        table = self._without_legend(self._filled)
        # The lower half is surely below any titles.
        lower = table[len(table) // 2 :]
        lengths = Counter(len(self.rows[i]) for i in table + lower)
        width = max(lengths, key=lambda length: (lengths[length], length), default=0)
        lower = [i for i in lower if len(self.rows[i]) == width]
        body = [self.rows[i] for i in lower[:: len(lower) // _BODY_ROWS + 1]]
        forms = forms_of([cell for row in body for cell in row], rules)
        self._columns = [forms[column::width] for column in range(width)]
        n_used = sum(any(row[column] for row in body) for column in range(width))
        numeric = tuple(c for c, column in enumerate(self._columns) if _mostly_values(column))
        labelled = sorted(set(range(width)) - set(numeric))
        spread = [self.rows[i] for i in table[:: len(table) // _BODY_ROWS + 1]]
        spread = [row for row in spread if any(map(_STARTS_AS_NUMBER.match, row))]
        shapes = Counter(
            (c, shape_of(row[c])) for row in spread if len(row) == width for c in labelled
        )
        recurring = frozenset(shape for shape, count in shapes.items() if count > 1)
        self.pattern = RowPattern(width, n_used, numeric, recurring, rules)
        self.width, self.numeric = width, numeric

    def _without_legend(self, filled: list[int]) -> list[int]:
        """A short table may be outnumbered by the narrow rows of words below it."""
        end = len(filled)
        while end and not any(map(_STARTS_AS_NUMBER.match, self.rows[filled[end - 1]])):
            end -= 1
        if not 3 < end < len(filled) or filled[end] == filled[end - 1] + 1:
            return filled
        widest = max(n_filled(self.rows[i]) for i in filled[end:])
        return filled[:end] if widest < n_filled(self.rows[filled[end - 1]]) else filled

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
            return TableLayout(names, None, first, self._titles(start, first, "the data"))
        at = start if exact else self._find_header(name)
        header = self._uncommented(self.rows[at])
        if at > start and len(self.rows[at - 1]) == len(header) and n_filled(self.rows[at - 1]) > 1:
            header = self._completed(header, self.rows[at - 1])
        notes, first = self._titles(start, at, "the header"), self._after_subheaders(at)
        if skipped := [i for i in range(at + 1, first) if i in self._filled]:
            what = "the units" if self._is_units(self.rows[skipped[0]]) else "the text"
            more = f", and {counted(len(skipped) - 1, 'more ' + self._word)}" if skipped[1:] else ""
            message = f"Skipped {what} on {self._place(skipped[0])}{more}."
            notes = (*notes, Note("read-as", message))
            if skipped[0] == at + 1 and not self._is_units(self.rows[at + 1]):
                header = self._completed(header, self.rows[at + 1])
            last = self.rows[skipped[-1]]
            if skipped[1:] and last[0] and n_filled(last) == 1:  # where pandas names its index
                header = [last[0], *header[1:]]
        return TableLayout(header, at, first, notes)

    def _completed(self, header: Row, other: Row) -> Row:
        """A header of two rows may name a column in either. One that is empty needs no name."""
        gaps = [c for c, name in enumerate(header[: len(other)]) if not name and other[c]]
        gaps = [c for c in gaps if c < self.width and any(f != EMPTY for f in self._columns[c])]
        if not any(gaps) or not self.pattern.is_wordy(other) or is_comment(other):
            return header
        return [other[c] if c in gaps else name for c, name in enumerate(header)]

    def _after_subheaders(self, header: int) -> int:
        """The row after the rules, units and descriptions that lie between header and data."""
        first, is_first = header + 1, True
        for i in range(header + 1, len(self.rows)):
            row = self.rows[i]
            if is_rule(row) or (self.width > 1 and set(row) - {""} == {"---"}):
                first = i + 1
            elif self._is_subheader(row, i, is_first):
                first, is_first = i + 1, False
            elif any(row):
                break
        return first

    def _is_subheader(self, row: Row, position: int, is_first: bool) -> bool:
        """Words where numbers belong may also be a row of data that says "pending"."""
        # Data has a value in its first column, where the rows that describe columns seldom do.
        lacks_key = not any(row[:1]) and EMPTY not in self._columns[0]
        lacks_key |= bool(row) and _UNITS_LABEL.fullmatch(row[0]) is not None
        if lacks_key and n_filled(row) > 1:
            row = ["units" if _MULTIPLE.fullmatch(cell) else cell for cell in row]
        if not self.pattern.is_wordy(row) or is_comment(row):
            return False
        if is_first and self._is_units(row):
            return True
        words = self.pattern.words([row[c] for c in self.numeric if c < len(row)])
        data = (other for other in self.rows[position + 1 :] if self.pattern.has_value(other))
        if self.pattern.is_labelled_as_data(row) or next(data, None) is None:
            return False
        if lacks_key or len(set(words)) > 1 or _SENTENCE.fullmatch(words[0]) or self._is_units(row):
            return True
        return not is_first and (len(words) > 1 or n_filled(row) == 1)

    def _find_header(self, name: str) -> int:
        pattern, rows = self.pattern, self._filled[self._after_key_value_lines() :]
        if not self.numeric:
            return next((i for i in rows if pattern.is_full(self.rows[i])), rows[0])
        data = next((i for i in rows if pattern.is_data(self.rows[i])), None)
        above = [i for i in rows if data is None or i < data]
        full = [i for i in above if pattern.is_full(self.rows[i])]
        if wordy := [i for i in full if pattern.is_wordy(self.rows[i])]:
            # Split by spaces, any sentence looks like a header, so the nearest is preferred.
            if self._by_spaces or (pattern.n_used <= 2 and self._starts_with_settings(wordy)):
                nearest = [i for i in wordy[:0:-1] if not self._describes_columns(self.rows[i])]
                wordy = nearest + wordy[:1]
            return max(wordy, key=lambda i: self._header_rank(self.rows[i]))
        if full or data is None:
            return (full or rows)[0]
        for i in reversed(range(data)):
            # A header with many gaps, or one in a comment as NumPy writes it.
            row = self._uncommented(self.rows[i])
            if any(row) and len(row) == self.width and pattern.is_wordy(row) and not is_rule(row):
                return i
        if self._is_series(self.rows[data]):
            return data
        if above and pattern.is_wordy(self.rows[above[-1]]) and len(self.rows[above[-1]]) > 1:
            return above[-1]  # too short, as the first row of data will report
        example = ",".join(f"x{i + 1}" for i in range(min(self.width, 3))) + ",…" * (self.width > 3)
        raise NoHeaderError(
            f"{name}, {self._place(data)}: there is no header above the values "
            f"{self._excerpt(data)}.\nName the {counted(self.width, 'column')} with "
            f"--names {example}. If these are the names, add --skip {self._numbers[data] - 1}."
        )

    def _header_rank(self, row: Row) -> tuple[bool, bool, int]:
        return row[0][:1] != "#", not any(row[self.width :]), len(set(row) - {""})

    def _describes_columns(self, row: Row) -> bool:
        return self._is_units(row) or all(
            _SENTENCE.fullmatch(row[c]) for c in self.numeric if c < len(row)
        )

    def _starts_with_settings(self, wordy: list[int]) -> bool:
        """Whether the first of these rows is like "Site,Oslo", though as wide as the header."""
        if wordy[-1] + 1 < len(self.rows) and self.pattern.is_wordy(self.rows[wordy[-1] + 1]):
            return False  # the rows of a header of several levels, and then the name of its index
        apart = wordy[-1] - wordy[0] > 1
        return apart or len(self.numeric) > 1 or self.rows[wordy[0]][0].endswith(":")

    def _after_key_value_lines(self) -> int:
        """In a narrow table "Run,5" may pass for data. A gap and then a header show it is not."""
        for count, i in enumerate(self._filled[:20]):
            row = self.rows[i]
            if (
                count
                and not any(self.rows[i - 1])
                and self.pattern.is_full(row)
                and self.pattern.is_wordy(row)
            ):
                return 0 if row in self.rows[:i] or i == self._filled[-1] else count
            if n_filled(row) > 2 or not row[0][:1].isalpha():
                break
        return 0

    def _first_without_header(self) -> int:
        for i in self._filled:
            row = self.rows[i]
            if self.numeric:
                title = len(row) != self.width or n_filled(row) == 1 < self.pattern.n_used - 1
                forms = self.pattern.forms(row)
                if any(map(is_value, forms)) or not (title or self.pattern.is_wordy(row)):
                    return i
            elif len(row) == self.width:
                return i
        return self._filled[0]

    def _is_units(self, row: Row) -> bool:
        if not self.pattern.is_wordy(row):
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
            f"Skipped {counted(count, self._word)} above {what} on {self._place(end)}. "
            "--skip changes that."
        )
        return (Note("read-as", message),)

    def _place(self, row: int) -> str:
        return f"{self._word} {self._numbers[row]:,}"

    def _excerpt(self, row: int) -> str:
        return quoted(", ".join(filter(None, self.rows[row][:30])), 40)


def _mostly_values(column: Sequence[Form]) -> bool:
    return 2 * sum(map(is_value, column)) > sum(not form.is_missing for form in column)
