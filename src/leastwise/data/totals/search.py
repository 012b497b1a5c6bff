"""The search of a whole table for totals, by its labels and its numbers, used or not.

A long table is condensed as it is read. Rows that may be totals stay as they are, and each stretch
between them becomes one row, its sum. So a total is found however far its rows reach.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from leastwise.data.options import ReadOptions
from leastwise.data.raw import Ask, RawPart, RawTable
from leastwise.data.source import ColumnError
from leastwise.data.totals.arithmetic import MOST_COLUMNS, PIVOTS, Amounts, dwarfs, find_totals
from leastwise.data.totals.words import SUM_LABEL
from leastwise.data.types.classify import Rules, forms_of, loose_numbers
from leastwise.data.types.missing import Markers
from leastwise.errors import DataError
from leastwise.numeric import Indices, Mask, Matrix
from leastwise.runners.runner import Runner

_STRETCH_ROWS = 20_000
_KEPT_ROWS = 32  # of a stretch: so many at each end, and of the largest in a column
_LABEL_COLUMNS = 4  # the first ones, where a label is looked for before there is any suspicion


@dataclass(frozen=True, slots=True, eq=False)
class Totals:
    """Among so many rows."""

    n_rows: int
    rows: Indices
    agreed: Mask  # whether the label and the sum agree, or only one of them speaks


@dataclass(frozen=True, slots=True, eq=False)
class _Condensed:
    n_rows: int
    rows: Indices  # in the part; -1 for the sum of a stretch
    values: Matrix
    words: NDArray[np.object_]  # by which each row says that it is a total, or ""
    has_text: Mask

    def merge(self, later: "_Condensed") -> "_Condensed":
        return _Condensed(
            self.n_rows + later.n_rows,
            np.concatenate([self.rows, np.where(later.rows < 0, -1, later.rows + self.n_rows)]),
            np.concatenate([self.values, later.values]),
            np.concatenate([self.words, later.words]),
            np.concatenate([self.has_text, later.has_text]),
        )


def _condense(
    columns: Sequence[str], n_used: int, rules: Rules, mark: str, part: RawPart
) -> _Condensed:
    block = part.read(dict.fromkeys(columns, Ask(mark)), ())
    cells = [block.cells[name] for name in columns]
    values = np.column_stack([loose_numbers(column, rules, mark) for column in cells])
    values[~np.isfinite(values)] = 0
    words, has_text = np.full(block.n_rows, "", object), np.zeros(block.n_rows, bool)
    for text in filter(None, (column.text for column in cells)):
        own = [found[0].lower() if (found := SUM_LABEL.search(t)) else "" for t in text.levels]
        words = np.where(words == "", np.array([*own, ""], object)[text.codes], words)
        is_word = [form.kind == "word" for form in forms_of(text.levels, rules)]
        has_text |= np.array([*is_word, False])[text.codes]
    if block.n_rows <= _STRETCH_ROWS:
        return _Condensed(block.n_rows, np.arange(block.n_rows), values, words, has_text)
    is_kept = words != ""
    for start in range(0, block.n_rows, _STRETCH_ROWS):
        stretch = slice(start, start + _STRETCH_ROWS)
        is_kept[stretch] |= _may_be_totals(values[stretch, :n_used])
    is_kept = np.convolve(is_kept, [True] * 3, "same")  # so that a run has several rows
    starts = np.flatnonzero(is_kept | np.roll(is_kept, 1))
    rows, sums = np.where(is_kept[starts], starts, -1), np.add.reduceat(values, starts)
    return _Condensed(block.n_rows, rows, sums, words[starts], has_text[starts])


def _may_be_totals(values: Matrix) -> Mask:
    chosen = find_totals(Amounts.unlabelled(values))
    for column in values.T[:PIVOTS]:
        chosen[np.argsort(np.abs(column) * ~chosen)[-_KEPT_ROWS:]] = True
    chosen[:_KEPT_ROWS] = chosen[-_KEPT_ROWS:] = True
    return chosen


@dataclass(frozen=True, slots=True)
class TotalsSearch:
    table: RawTable
    used: Sequence[str]  # the columns of numbers that the work reads
    options: ReadOptions

    def in_first_rows(self) -> bool:
        """Whether the first rows have labelled totals, which the numbers alone might not show."""
        table = self.table
        # Another look at Parquet decodes a whole group of rows, and one at a query runs it again.
        if table.is_query or (table.typed and table.costly and not table.sample(self.used)[1]):
            return False
        first = dict.fromkeys((*table.index_columns, *table.columns[:_LABEL_COLUMNS]))
        labels = [name for name in first if name not in self.used]
        return bool(labels) and self._has_label(labels) and len(self.run(None).rows) > 0

    def run(self, runner: Runner | None) -> Totals:
        """The totals among all the rows; without a `runner`, among the first."""
        used, table = list(self.used[:MOST_COLUMNS]), self.table
        others = dict.fromkeys((*table.index_columns, *table.columns[:MOST_COLUMNS]))
        columns = [*used, *(name for name in others if name not in used)]
        while True:
            try:
                return _totals_in(self._condensed(columns, len(used), runner), len(used))
            except DataError as error:  # in a column that the work does not read, it is none
                if columns == used:
                    raise
                column = error.column if isinstance(error, ColumnError) else None
                is_unused = column in columns[len(used) :]
                columns = [name for name in columns if name != column] if is_unused else used

    def _has_label(self, columns: list[str]) -> bool:
        try:
            block = self.table.sample(columns)[0].read(dict.fromkeys(columns, Ask()), ())
        except DataError:
            return True  # perhaps, in a column that can be read
        texts = (cells.text.levels for cells in block.cells.values() if cells.text)
        return any(SUM_LABEL.search("\n".join(levels)) for levels in texts)

    def _condensed(self, columns: list[str], n_used: int, runner: Runner | None) -> _Condensed:
        options, custom = self.options, self.table.custom
        has_commas = custom.marks == {","} or (custom.semicolons and not custom.marks)
        mark = options.decimal or ("," if has_commas else ".")
        condense = partial(_condense, columns, n_used, Rules(Markers.of(options)), mark)
        if runner is None:
            return condense(self.table.sample(columns)[0])
        return runner.reduce(condense, _Condensed.merge, self.table.parts(columns, None), "Totals")


def _totals_in(table: _Condensed, n_used: int) -> Totals:
    labelled = table.words != ""
    amounts = Amounts(table.values, n_used, labelled, table.rows >= 0)
    found = find_totals(amounts)
    # A word that is mostly on other rows names a category, such as a total hip replacement.
    is_telling = np.zeros_like(labelled)
    for word in set(table.words[found & labelled]):
        has_word = table.words == word
        is_telling |= has_word & (2 * found[has_word].sum() >= has_word.sum())
    if (found & labelled & ~is_telling).any():
        found = find_totals(replace(amounts, labelled=is_telling))
    is_blank = ~table.has_text & table.has_text[amounts.single & ~found].all()
    agreed = found & (labelled | is_blank)
    if 2 * (found & is_telling).sum() > is_telling.sum():
        found |= is_telling  # called what the totals are called, though they do not add up
    rest = table.values[~found & ~labelled, :n_used]
    sizes = np.abs(rest).sum(axis=0, keepdims=True)
    for row in np.flatnonzero(labelled & ~found) if len(rest) > 2 else ():
        found[row] = dwarfs(table.values[row, :n_used], sizes)
    return Totals(table.n_rows, table.rows[found], agreed[found])
