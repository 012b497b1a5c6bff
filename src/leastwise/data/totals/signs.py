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
    if ratio > n_rows / 30 > 10:
        # The rest of what it sums may lie in other blocks.
        sums = np.array([[np.nansum(np.abs(other)) for other in columns]])
        # Its equals may be other subtotals of the block.
        if at_edge or (len(columns) > 1 and dwarfs(_rows(columns, row, row + 1)[0], sums / 20)):
            return True
    # A sum of n values of either sign is about √n times their size.
    reach = int(min(_NEIGHBOURS + 10 * ratio**2, _LONGEST_REACH))
    start = max(row - reach, 0)
    window = _rows(columns, start, row + reach)
    row -= start
    before, after = (np.cumsum(run, axis=0)[1:] for run in (window[:row][::-1], window[row + 1 :]))
    ratios = np.concatenate([before, after]) / window[row]
    errors = np.abs(ratios - ratios.round().clip(1, _LEVELS))
    in_most = 2 * (errors < _ROUGHLY).sum(axis=1) > np.count_nonzero(window[row])
    if in_most.any() or (at_edge and _has_shared_total(window)):
        return bool(find_totals(Amounts.unlabelled(window)).any())
    # A label may vouch for a sum in one column.
    is_exact = ratio > 2 and errors[:, pivot].min(initial=1) < _EXACTLY
    return bool(is_exact and find_totals(Amounts.unlabelled(window[:, [pivot]])).any())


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


def _has_shared_total(values: Matrix) -> bool:
    """Whether a few rows at one end hold a half of most columns, or a third."""
    edges = [np.cumsum(rows[:EDGE_ROWS], axis=0) for rows in (values, values[::-1])]
    ratios = values.sum(axis=0) / np.concatenate(edges)
    is_near = np.abs(ratios - ratios.round().clip(2, _LEVELS)) < _ROUGHLY
    return bool((2 * is_near.sum(axis=1) > values.shape[1]).any())
