"""Which rows of a matrix are sums of other rows.

Small whole numbers often add up by chance, so each match is weighed by its evidence: the number of
decimal digits on which it agrees beyond chance. A match of 6 digits has odds of one in a million.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from leastwise.numeric import Indices, Mask, Matrix, Vector

MOST_COLUMNS = 12  # more add time, and no certainty
PIVOTS = 3  # the first columns, in which sums are looked for; the others confirm them
EDGE_ROWS = 12  # so many rows at either end may share the total between them

_SURE_DIGITS = 6  # among a hundred rows
_WHOLE_TABLE_DIGITS = 2  # a table has many runs of rows, but only one of all the others
_LABEL_DIGITS = 3
_ROUNDING = 3e-7  # relative, of 32-bit floats
_REPEATS = 1e-4  # the relative difference of two sums of squares
_POWERS = 10.0 ** np.arange(9, -10, -1)


@dataclass(frozen=True, slots=True, eq=False)
class Amounts:
    """Rows of numbers, with 0 for a gap."""

    values: Matrix
    n_used: int  # the first columns, most of which a row must add up in unless it is labelled
    labelled: Mask  # as a total
    single: Mask  # the rows that stand for themselves, and not for a stretch of the table

    @classmethod
    def unlabelled(cls, values: Matrix) -> "Amounts":
        no_rows = np.zeros(len(values), bool)
        return cls(values, values.shape[1], no_rows, ~no_rows)

    def at(self, rows: Indices) -> "Amounts":
        return Amounts(self.values[rows], self.n_used, self.labelled[rows], self.single[rows])


def find_totals(amounts: Amounts) -> Mask:
    """The rows that are sums beyond chance. Subtotals are taken out to find the totals of those."""
    found = np.zeros(len(amounts.values), bool)
    is_open = amounts.values.any(axis=1)
    with np.errstate(all="ignore"):
        steps = np.array([step_of(column[amounts.single]) for column in amounts.values.T])
        while len(rows := np.flatnonzero(is_open & ~found)) > 2:
            whole_table = _SURE_DIGITS if found.sum() > 1 else _WHOLE_TABLE_DIGITS
            each = (
                order[search(amounts.at(order), steps, whole_table)]
                for search in (_sums_of_runs, _shared_total)
                for order in (rows, rows[::-1])
            )
            if (totals := next(filter(len, each), None)) is None:
                break
            found[totals] = True
    return found


def evidence(claims: Matrix, sums: Matrix, steps: Vector, is_lenient: Mask) -> Matrix:
    """By claim and column, the digits on which it agrees with a sum; NaN where it does not.

    `sums` has, for the rows summed, the four totals of `powers`.
    """
    count, total, size, squares = sums
    # A typical value, but for the largest: a row that nearly repeats another is no evidence.
    typical = (size - np.sqrt(squares)) / np.maximum(count - 1, 1)
    spread = np.minimum(typical, 3 * np.sqrt(np.abs(squares / count - (total / count) ** 2)))
    error, rounding = np.abs(claims - total), _ROUNDING * np.abs(claims)
    # The total may have been taken before its parts were rounded.
    is_rounded = (error <= steps * np.sqrt(count)) & (is_lenient[:, None] | (spread > 100 * steps))
    is_rounded &= error < 0.01 * np.abs(claims)
    grain = np.maximum(np.maximum(steps, rounding), last_place(claims)) + 2 * error
    # A row that is far larger than those it sums is remarkable for that too.
    digits = np.log10(np.maximum(np.maximum(spread / grain, 1) * claims**2 / squares, 1))
    # The same amounts in another unit, which have the same shape, are no further evidence.
    shapes = claims**2 / squares
    for column in range(1, claims.shape[1]):
        is_copy = (np.abs(shapes[:, :column] - shapes[:, [column]]) < _ROUNDING).any(axis=1)
        digits[is_copy, column] = 0
    return np.where((claims != 0) & ((error <= rounding) | is_rounded), digits, np.nan)


def powers(values: Matrix) -> Matrix:
    """Of each value: whether it is not 0, itself, its size and its square."""
    return np.array([values != 0, values, np.abs(values), values**2])


def last_place(values: Matrix) -> Matrix:
    """The place of each value's last digit that is not 0: 0.1 for 1.5, and 100 for 300."""
    scaled = values[..., None] / _POWERS
    is_whole = np.abs(scaled - scaled.round()) <= 1e-13 * np.abs(scaled)
    return np.where(is_whole.any(axis=-1), _POWERS[is_whole.argmax(axis=-1)], 0)


def step_of(values: Vector) -> float:
    """The largest decimal number of which the values are multiples: 0.75 for 1.5 and 2.25."""
    values = values[values != 0][:256]
    if not len(values):
        return 0.0
    # np.unique would import numpy.ma, which a small table's fit would notice.
    distinct, size = np.array(sorted(set(values.tolist()))), float(np.abs(values).max())
    unit = max(float(last_place(distinct).min()), 1e-12 * size)
    # However many digits they have, values that repeat lie on a coarser grid.
    most_distinct = len(values) if unit < 1e-9 * size else len(values) / 2
    if 1 < len(distinct) < most_distinct:
        gaps = np.diff(distinct)
        return float(gaps[gaps > 1e-6 * gaps.max()].min())
    return max(int(np.gcd.reduce((values / unit).round().astype(np.int64))), 1) * unit


def dwarfs(row: Vector, others: Matrix) -> bool:
    """Whether a row is about as large as all the others together, or larger, in most columns."""
    is_larger = np.abs(row) > 0.9 * np.nansum(np.abs(others), axis=0)
    return bool(2 * is_larger.sum() > np.count_nonzero(np.nan_to_num(row)))


def _sums_of_runs(amounts: Amounts, steps: Vector, whole_table: float) -> Indices:
    """The rows that sum a run of the rows just before them."""
    values, n_rows = amounts.values, len(amounts.values)
    running = np.pad(np.cumsum(powers(values), axis=1), ((0, 0), (1, 0), (0, 0)))
    rows, starts = _candidates(amounts, running[1], steps)
    labelled, sums = amounts.labelled[rows], running[:, rows] - running[:, starts]
    digits = evidence(values[rows], sums, steps, labelled)
    is_used = np.arange(values.shape[1]) < amounts.n_used
    in_most = _in_most(digits[:, is_used], values[rows][:, is_used])
    # Of all the rows, only the first and the last could be the sum of the others and dwarf them.
    dwarfing = np.where(np.isfinite(digits), values[rows] ** 2 / sums[3], 1).max(axis=1, initial=1)
    bonus = (whole_table + 2 * np.log10(dwarfing)) * (rows - starts == n_rows - 1)

    # A group of rows starts at the top or after another total.
    is_group = (starts == 0) | amounts.labelled[starts - 1]
    is_plain = is_group & (in_most | _in_most(digits, values[rows]))
    label_digits = np.nansum(digits, axis=1) + _LABEL_DIGITS + is_group + 2 * is_plain
    label_digits += np.where(label_digits > _LABEL_DIGITS + 2, bonus, 0)
    is_sure = labelled & (label_digits >= _SURE_DIGITS)
    # A row that repeats one other is a subtotal only among subtotals of several.
    by_label = rows[is_sure & (is_sure & (rows - starts > 1)).any()]

    scores = (np.nansum(digits[:, is_used], axis=1) + bonus)[in_most]
    by_sum = _sure_chains(values, rows[in_most], starts[in_most], scores)
    return np.union1d(by_label, by_sum).astype(np.intp)


def _in_most(digits: Matrix, claims: Matrix) -> Mask:
    agree: Mask = 2 * np.isfinite(digits).sum(axis=1) > np.count_nonzero(claims, axis=1)
    return agree


def _candidates(amounts: Amounts, running: Matrix, steps: Vector) -> tuple[Indices, Indices]:
    """Rows that are about the sum of a run in some column, and where that run starts."""
    n_rows, pairs = len(amounts.values), []
    marks = np.flatnonzero(amounts.labelled)
    for column, sums in enumerate(running.T):
        is_pivot = column < min(PIVOTS, amounts.n_used)
        rows = np.flatnonzero(amounts.single) if is_pivot else marks
        claims, order = amounts.values[rows, column], np.argsort(sums, kind="stable")
        nearest = np.searchsorted(sums[order], sums[rows] - claims) + np.arange(-2, 2)[:, None]
        starts = np.vstack([order[nearest.clip(0, n_rows)], np.zeros_like(rows)])
        slack = steps[column] * np.sqrt(np.abs(rows - starts)) + _ROUNDING * np.abs(claims)
        slack = np.minimum(slack, 0.01 * np.abs(claims))
        is_near = (starts < rows) & (np.abs(sums[rows] - sums[starts] - claims) < slack)
        pairs.append((rows * n_rows + starts)[is_near])
    pairs.append((marks[1:] * n_rows + marks[:-1] + 1)[np.diff(marks) > 1])
    return np.divmod(np.unique(np.concatenate(pairs)), n_rows)


def _sure_chains(values: Matrix, rows: Indices, starts: Indices, scores: Vector) -> list[int]:
    """The rows whose evidence is enough, with that of the subtotals right before their runs."""
    best = {int(rows[i]): (int(starts[i]), scores[i]) for i in np.lexsort((-starts, scores, rows))}
    # In a progression such as Fibonacci's, every row is a sum.
    sums = {row for row, (start, _) in best.items() if row - start > 1}
    best = {row: found for row, found in best.items() if not {row - 1, row - 2} <= sums}
    chained: dict[int, float] = {}
    seen: set[bytes] = set()
    for row, (start, score) in best.items():
        # A design that repeats its rows gives the same evidence again, not more.
        chained[row] = chained.get(start - 1, 0) + score * (values[row].tobytes() not in seen)
        seen.add(values[row].tobytes())
    needed = _SURE_DIGITS + max(math.log10(len(values) / 100), 0)
    found, end = [], len(values)
    for row in reversed(best):
        if row < end and chained[row] >= needed and (row in sums or row == len(values) - 1):
            link = row
            while link in best:
                found.append(link)
                end = best[link][0]
                link = end - 1
    return found


def _shared_total(amounts: Amounts, steps: Vector, whole_table: float) -> Indices:
    """Rows that between them sum all the others, as West and East do, though not run by run."""
    values, n_used = amounts.values, amounts.n_used
    everything = powers(values).sum(axis=1)
    for rows in _sharers(amounts):
        labelled = np.array([amounts.labelled[rows].all()])
        own = powers(values[rows]).sum(axis=1)
        digits = evidence(own[1][None], (everything - own)[:, None], steps, labelled)
        # Rows that only repeat others, as those of a high plateau do, are no evidence.
        digits[~labelled[:, None] & (np.abs(2 * own[3] / everything[3] - 1) < _REPEATS)] = np.nan
        is_valid = labelled | _in_most(digits[:, :n_used], own[1][None, :n_used])
        score = np.nansum(digits) + _LABEL_DIGITS if labelled else np.nansum(digits[:, :n_used])
        if is_valid and score + _WHOLE_TABLE_DIGITS >= _SURE_DIGITS + 1:
            return rows
    return np.empty(0, np.intp)


def _sharers(amounts: Amounts) -> Iterator[Indices]:
    """The labelled rows, and any first few that hold half of a column's sum."""
    if 1 < len(marks := np.flatnonzero(amounts.labelled)) <= len(amounts.values) / 2:
        yield marks
    values = amounts.values[:, : amounts.n_used]
    shares = np.cumsum(values[: min(EDGE_ROWS, len(values) // 3)], axis=0) / values.sum(axis=0)
    for last in np.flatnonzero((np.abs(shares - 0.5) < 0.005).any(axis=1)):
        if last and amounts.single[: last + 1].all():
            yield np.arange(last + 1)
