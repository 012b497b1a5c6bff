"""What a table's rows of data look like, by which titles, headers and legends are told apart."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import dropwhile

from leastwise.data.types.classify import Rules, forms_of
from leastwise.data.types.form import Form
from leastwise.errors import DataError

Row = Sequence[str]  # its cells, stripped

# A second table shows itself within this many rows of a gap.
OPENING_ROWS = 8

_NEARLY_A_NUMBER = re.compile(r"[<>≤≥~]=? ?[-+]?[.,]?\d")
_RULE = re.compile(r"[-=_+:|* ─═┼]*")


@dataclass(frozen=True, slots=True)
class RowPattern:
    width: int  # the usual number of cells
    n_used: int  # the columns that are not empty
    numeric: tuple[int, ...]  # the columns of numbers, dates or times
    # The labels that recur in the other columns, by column, whatever their digits: "Shop 0".
    label_shapes: frozenset[tuple[int, str]]
    rules: Rules

    def forms(self, row: Row) -> list[Form]:
        """Of the row's cells in the numeric columns."""
        return forms_of([row[c] for c in self.numeric if c < len(row)], self.rules)

    def is_full(self, row: Row) -> bool:
        return 2 * n_filled(row) > self.n_used

    def has_value(self, row: Row) -> bool:
        return any(map(is_value, self.forms(row)))

    def is_data(self, row: Row) -> bool:
        if len(row) != self.width or not self.is_full(row):
            return False
        forms = self.forms(row)
        return any(map(is_value, forms)) and all(form.broad_kind != "word" for form in forms)

    def is_wordy(self, row: Row) -> bool:
        """Whether a row has words, and only words, where the others have numbers."""
        kinds = {form.kind for form in self.forms(row) if not form.is_missing}
        return kinds == {"word"} and not any(map(_NEARLY_A_NUMBER.match, row))

    def is_labelled_as_data(self, row: Row) -> bool:
        """Whether every label of a row is like those of the data, and it has one."""
        shapes = {
            (c, shape_of(cell)) for c, cell in enumerate(row) if cell and c not in self.numeric
        }
        return bool(shapes) and shapes <= self.label_shapes

    def words(self, row: Row) -> list[str]:
        """The cells that are words, in any column."""
        forms = forms_of(row, self.rules)
        return [cell for cell, form in zip(row, forms, strict=True) if form.kind == "word"]

    def starts_table(self, rows: Sequence[Row], header: Row, titles: Sequence[Row]) -> bool:
        """Whether the rows after a gap start a table other than the one with this header."""
        filled = [[cell.strip() for cell in row] for row in rows if not is_blank(row)]
        filled = [row for row in filled if not is_comment(row) and not is_rule(row)]
        rest = list(dropwhile(lambda row: n_filled(row) == 1 == len(self.words(row)), filled))
        if len(rest) < 2 or not self.numeric:
            return False
        if rest[0] == list(header):  # files joined end to end, or the pages of a report
            return any(title not in titles for title in filled[: -len(rest)])
        if any(header[:1]) and rest[0][0] == header[0] and not self.is_labelled_as_data(rest[0]):
            return True
        is_header = len(self.words(rest[0])) == n_filled(rest[0]) > 1
        if len(rest[0]) == self.width:
            is_header = self.is_wordy(rest[0]) and not self.is_labelled_as_data(rest[0])
        return is_header and any(map(is_value, forms_of(rest[1], self.rules)))


def second_table(place: str) -> DataError:
    """The error for a table that starts at `place`, below another."""
    return DataError(
        f"{place}: a second table starts here.\n"
        "Save each table in a file or sheet of its own. To read the last alone, add --skip."
    )


def is_value(form: Form) -> bool:
    return not form.is_missing and form.broad_kind != "word"


def n_filled(row: Row) -> int:
    return sum(map(bool, row))


def shape_of(label: str) -> str:
    return re.sub("[0-9]+", "0", label)


def is_blank(row: Row) -> bool:
    return not "".join(row).replace("\x1a", "").strip()  # DOS ended files with Ctrl-Z


def is_comment(row: Row) -> bool:
    return bool(row) and (row[0].startswith(("# ", "##")) or list(row) == ["#"])


def is_rule(row: Row) -> bool:
    """Whether a row is a line of dashes or the like. Up to three in a cell may mean missing."""
    return max(map(len, row), default=0) > 3 and _RULE.fullmatch("".join(row)) is not None
