"""Whether a block may hold totals, told at next to no cost: only its largest rows are tried."""

from collections.abc import Sequence

import numpy as np

from leastwise.data.totals.arithmetic import (
    EDGE_ROWS,
    MOST_COLUMNS,
    PIVOTS,
    Amounts,
    dwarfs,
    find_totals,
)
from leastwise.numeric import Matrix, Vector

_NEIGHBOURS = 32
_LONGEST_REACH = 20_000
_ROUNDED_ROWS = 1_000  # a longer run comes near any value by chance, so it must add up exactly
_DWARFING = 8  # times the typical value, which the largest of small counts seldom is
_ROUGHLY, _EXACTLY = 2e-3, 1e-6
_LEVELS = 3  # a grand total is a half or a third of the rows and subtotals beside it


def may_hold_totals(columns: Sequence[Vector]) -> bool:
    columns = columns[:MOST_COLUMNS]
    if not columns or len(columns[0]) < 3:
        return False
    with np.errstate(all="ignore"):
        return any(_leads_to_totals(columns, pivot) for pivot in range(len(columns[:PIVOTS])))


def _leads_to_totals(columns: Sequence[Vector], pivot: int) -> bool:
    column = columns[pivot]
    row, n_rows = _largest(column), len(column)
    sizes = np.abs(column[max(row - _NEIGHBOURS, 0) : row + _NEIGHBOURS])
    sizes = np.sort(sizes[(sizes > 0) & (sizes < abs(column[row]))])
    if not len(sizes) or not np.isfinite(column[row]):
        return False
    ratio = abs(column[row]) / sizes[len(sizes) // 2]
    at_edge = min(row, n_rows - 1 - row) < EDGE_ROWS
    # The rest of what it sums may lie in other blocks.
    if ratio > n_rows / 30 > 10 and (at_edge or _is_huge(columns, row)):
        return True
    may_share = at_edge and ratio > max(n_rows / 30, 1.2) and _has_shared_total(columns)
    if may_share and _has_totals(columns, 0, n_rows):
        return True

    # A sum of n values of either sign is about √n times their size.
    reach = int(min(_NEIGHBOURS + 10 * ratio**2, _LONGEST_REACH))
    reach = min(reach, max(row, n_rows - 1 - row))
    errors = _errors([column], row, reach)[:, :, 0].min(axis=0)
    lengths = np.flatnonzero(errors < _EXACTLY + _ROUGHLY * (np.arange(reach) < _ROUNDED_ROWS))
    if not len(lengths):
        return False
    longest = int(lengths[-1]) + 1
    n_near = (_errors(columns, row, longest)[:, lengths] < _ROUGHLY).sum(axis=2).max()
    start, end = max(row - 8 * longest - _NEIGHBOURS, 0), row + 8 * longest + _NEIGHBOURS
    if 2 * n_near > np.count_nonzero(_rows(columns, row, row + 1)):
        return _has_totals(columns, start, end)
    # A label may vouch for a sum in one column.
    is_exact = ratio > _DWARFING and errors.min() < _EXACTLY
    return is_exact and _has_totals([column], start, end)


def _has_totals(columns: Sequence[Vector], start: int, end: int) -> bool:
    return bool(find_totals(Amounts.unlabelled(_rows(columns, start, end))).any())


def _errors(columns: Sequence[Vector], row: int, reach: int) -> Matrix:
    """By side, length of run and column: how far a row is from being the sum of its neighbours."""
    start = max(row - reach, 0)
    window = _rows(columns, start, row + reach + 1)
    runs = np.zeros((2, reach, len(columns)))
    runs[0, : row - start] = window[: row - start][::-1]
    runs[1, : len(window) - (row - start) - 1] = window[row - start + 1 :]
    ratios = np.cumsum(runs, axis=1) / window[row - start]
    errors: Matrix = np.abs(ratios - np.rint(ratios).clip(1, _LEVELS))
    errors[:, 0] = np.inf  # one row is no run
    return errors


def _is_huge(columns: Sequence[Vector], row: int) -> bool:
    """Whether a row holds a twentieth of most columns. Other subtotals may hold as much."""
    sums = np.array([[np.nansum(np.abs(column)) for column in columns]])
    return dwarfs(_rows(columns, row, row + 1)[0], sums / 20)


def _largest(column: Vector) -> int:
    """The row of the highest value; of the lowest, if the column starts with negative ones."""
    is_negative = not (column[:_NEIGHBOURS] > 0).any() and (column[:_NEIGHBOURS] < 0).any()
    row = int(column.argmin() if is_negative else column.argmax())
    if np.isnan(column[row]):
        return int(np.argmax(column == (np.fmin if is_negative else np.fmax).reduce(column)))
    return row


def _rows(columns: Sequence[Vector], start: int, end: int) -> Matrix:
    values = np.array([column[start:end] for column in columns], float).T
    return np.where(np.isfinite(values), values, 0)


def _has_shared_total(columns: Sequence[Vector]) -> bool:
    """Whether a few rows at one end hold a half of most columns, or a third."""
    values = _rows(columns, 0, len(columns[0]))
    edges = [np.cumsum(rows[:EDGE_ROWS], axis=0) for rows in (values, values[::-1])]
    ratios = values.sum(axis=0) / np.concatenate(edges)
    is_near = np.abs(ratios - ratios.round().clip(2, _LEVELS)) < _ROUGHLY
    return bool((2 * is_near.sum(axis=1) > values.shape[1]).any())
