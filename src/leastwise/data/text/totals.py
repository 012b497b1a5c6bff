"""Rows that sum up other rows, recognised by their arithmetic.

Small whole numbers often add up by chance, so each match is weighed by its evidence: the number of
decimal digits on which it agrees beyond chance. A match of 6 digits has odds of one in a million.
"""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from leastwise.data.raw import Finding, RawBlock
from leastwise.data.types.tally import quoted
from leastwise.notes import Note, listing
from leastwise.numeric import Matrix, Vector

_SUM_WORDS = (
    r"(?:grand |sub-? ?)?totals?|sum|(?:zwischen|gesamt)?summe|(?:ins)?gesamt|totale|totaal|somme"
    r"|suma|合計|合计"
)
TOTAL_WORDS = rf"{_SUM_WORDS}|average|avg|mean|mittelwert|moyenne"
TOTAL_LABEL = re.compile(rf"(?i)\b({TOTAL_WORDS})\b")
_SUM_LABEL = re.compile(rf"(?i)\b({_SUM_WORDS})\b")
MOST_COLUMNS = 12  # more add time, and no certainty

_SURE_DIGITS = 6  # a block offers many rows and runs to try
_WHOLE_BLOCK_DIGITS = 2  # but only one run of all its other rows
_PIVOTS = 3
_NEIGHBOURS = 32
_MOST_DECIMALS = 10
_SUMS = ("sum", "half")
_ROUGHLY = 0.01  # a sum that is further off than this is not looked into
_ROUNDING = 1e-9  # of floats, relative
_LABELLED_ROWS = 2_000  # past this, finding a row's label is too slow to do on a hunch
_DWARFED_ROWS = 1_000
_MOST_NAMED = 6


@dataclass(frozen=True, slots=True)
class Match:
    statistic: str
    digits: float

    @property
    def is_sum(self) -> bool:
        return self.statistic in _SUMS

    @property
    def may_be_data(self) -> bool:
        """A row of data that repeats another is a minimum or a median to any number of digits."""
        return self.statistic in ("min", "max", "median")


def statistic_match(row: Vector, above: Matrix) -> Match | None:
    """How well a row is the sum, mean, spread or the like of the rows above, in most columns."""
    stated = np.isfinite(row) & (np.isfinite(above).sum(axis=0) > 1)
    if not stated.any():
        return None
    row, above = row[stated], above[:, stated]
    targets, last_digits = _statistics(above), _last_digits(row)
    evidence = {}
    for name, target in targets.items():
        error = np.abs(row - target)
        if name in _SUMS:
            near = np.flatnonzero(error < _ROUGHLY * np.abs(row))
            evidence[name] = [
                digits + _dwarfing(row[c], values)
                for c in near
                for values in [above[np.isfinite(above[:, c]), c]]
                if (digits := _sum_digits(row[c], target[c], values, _step(values))) is not None
            ]
        elif (is_equal := error <= 0.6 * last_digits).any():
            odds = np.minimum(targets["sd"], np.abs(target)) / (2 * last_digits)
            evidence[name] = np.log10(np.maximum(odds[is_equal], 1)).tolist()
    if evidence["sum"]:  # a row of totals gives the mean of a price or a rate
        evidence["sum"] += evidence.get("mean", [])
    found = [Match(name, sum(d)) for name, d in evidence.items() if 2 * len(d) > len(row)]
    return max(found, key=lambda match: (not match.may_be_data, match.digits), default=None)


def _statistics(values: Matrix) -> dict[str, Vector]:
    """Of each column, without its gaps."""
    n, total = (~np.isnan(values)).sum(axis=0), np.nansum(values, axis=0)
    mean, ordered, columns = total / n, np.sort(values, axis=0), np.arange(len(n))
    squares = np.nansum((values - mean) ** 2, axis=0)
    sd = np.sqrt(squares / (n - 1))
    return {
        "sum": total,
        "half": total / 2,  # a grand total, beside its subtotals
        "mean": mean,
        "sd": sd,
        "population sd": np.sqrt(squares / n),
        "variance": sd**2,
        "se": sd / np.sqrt(n),
        "cv": sd / mean,
        "cv%": 100 * sd / mean,
        "n": n,
        "min": ordered[0],
        "max": ordered[n - 1, columns],
        "median": (ordered[(n - 1) // 2, columns] + ordered[n // 2, columns]) / 2,
    }


def dwarfs(row: Vector, others: Matrix) -> bool:
    """Whether a row outweighs all the others together in most columns, as a total of more does."""
    is_larger = np.abs(row) > np.nansum(np.abs(others), axis=0)
    return bool(2 * is_larger.sum() > np.isfinite(row).sum())


def total_rows(columns: Sequence[Vector], block: RawBlock) -> Iterator[Finding]:
    """A finding if some rows are totals of the rows before or after them.

    Only the largest row of a column is tried, so a block without totals costs next to nothing.
    """
    if block.label is None or block.n_rows < 3:
        return
    columns = columns[:MOST_COLUMNS]
    with np.errstate(all="ignore"):
        for pivot, column in enumerate(columns[:_PIVOTS]):
            sizes = np.abs(column)
            largest = int(np.argmax(sizes == np.fmax.reduce(sizes)))
            if rows := _totals_through(largest, columns, pivot, block):
                yield Finding("totals", partial(_note, block.origin.locate, block.label, rows))
                return


def _totals_through(row: int, columns: Sequence[Vector], pivot: int, block: RawBlock) -> list[int]:
    last = block.n_rows - 1
    typical = np.nan_to_num(np.abs(columns[pivot][max(row - _NEIGHBOURS, 0) : row + _NEIGHBOURS]))
    ratio = abs(columns[pivot][row]) / ((typical.sum() - typical.max()) / (len(typical) - 1))
    if not ratio > 0 or not np.isfinite(columns[pivot][row]):
        return []
    # A sum of n values of either sign is about √n times their size.
    reach = int(min(_NEIGHBOURS + 10 * ratio**2, last))
    for backwards in (False, True):
        views = [column[::-1] for column in columns] if backwards else columns
        rows, digits = _chain(last - row if backwards else row, views, pivot, reach)
        rows = sorted(last - r for r in rows) if backwards else rows
        if digits >= _SURE_DIGITS:
            return rows
        if rows and block.label and block.n_rows <= _LABELLED_ROWS:
            labelled = [r for r in rows[:_MOST_NAMED] if _SUM_LABEL.search(block.label(r))]
            if len(labelled) == len(rows[:_MOST_NAMED]):
                return rows
    # The rest of what it sums may lie in other blocks.
    if last >= _DWARFED_ROWS and ratio > last / 2 and (len(columns) > 1 or row in (0, last)):
        matrix = np.column_stack(columns)
        if dwarfs(matrix[row], np.delete(matrix, row, axis=0)):
            return [row]
    return []


def _chain(row: int, columns: Sequence[Vector], pivot: int, reach: int) -> tuple[list[int], float]:
    """This row if it sums those before it, with the subtotals next to it; and the evidence."""
    found = _summed_rows(row, columns, pivot, reach)
    if found is None:
        return [], 0.0
    length, digits = found
    if length == len(columns[0]) - 1:
        digits += _WHOLE_BLOCK_DIGITS
    rows, reach = [row], max(reach, 4 * length)
    while rows[0] - length > 2 and len(rows) <= _MOST_NAMED:
        if (found := _summed_rows(rows[0] - length - 1, columns, pivot, reach)) is None:
            break
        rows.insert(0, rows[0] - length - 1)
        length, digits = found[0], digits + found[1]
    while len(rows) <= _MOST_NAMED:
        following = np.nan_to_num(columns[pivot][rows[-1] + 1 : rows[-1] + 1 + reach])
        if len(following) < 3:
            break
        nearest = 2 + int(np.argmin(np.abs(following[2:] - np.cumsum(following)[1:-1])))
        found = _summed_rows(rows[-1] + 1 + nearest, columns, pivot, nearest)
        if found is None or found[0] != nearest:
            break
        rows.append(rows[-1] + 1 + nearest)
        digits += found[1]
    return rows, digits


def _summed_rows(
    row: int, columns: Sequence[Vector], pivot: int, reach: int
) -> tuple[int, float] | None:
    """How many of the rows just before it a row sums in most columns, and the evidence."""
    window = np.column_stack([column[max(row - reach, 0) : row + 1][::-1] for column in columns])
    claims, before = window[0], np.nan_to_num(window[1:], posinf=0, neginf=0)
    stated = np.flatnonzero(np.isfinite(claims) & (claims != 0))
    if len(before) < 2 or not len(stated):
        return None
    sums = np.cumsum(before, axis=0)
    errors = np.sort(np.abs(sums[:, stated] / claims[stated] - 1), axis=1)[:, len(stated) // 2]
    # Of equally good runs the longest, which takes in any empty rows.
    length = len(errors) - int(np.argmin(errors[::-1]))
    if length < 2 or not errors[length - 1] < _ROUGHLY:
        return None
    evidence = []
    for c in stated:
        values = before[:length, c]
        digits = _sum_digits(claims[c], sums[length - 1, c], values, _step(window[:, c]))
        if digits is not None:
            # The pivot's row was chosen for being large.
            evidence.append(digits if c == pivot else digits + _dwarfing(claims[c], values))
    return (length, sum(evidence)) if 2 * len(evidence) > len(stated) else None


def _sum_digits(claim: float, total: float, values: Vector, step: float) -> float | None:
    """The evidence that `claim` is the total of values that are multiples of `step`."""
    sizes = np.abs(values[values != 0])
    if len(sizes) < 2 or claim in values:
        return None
    spread, error = min(np.median(sizes), np.ptp(values)), abs(claim - total)
    if error > _ROUNDING * abs(claim):
        # The total may have been taken before its parts were rounded.
        if spread < 100 * step or error > step * math.sqrt(len(values)):
            return None
        step += 2 * error
    return math.log10(max(spread / max(step, _ROUNDING * abs(claim)), 1))


def _dwarfing(claim: float, values: Vector) -> float:
    """The evidence that lies in a row being far larger than any that it sums."""
    return 2 * math.log10(max(abs(claim) / np.abs(values).max(), 1))


def _last_digits(values: Vector) -> Vector:
    """The place of the last decimal that each value needs: 0.1 for 1.5, and 1 for 300."""
    scaled = np.outer(10.0 ** np.arange(_MOST_DECIMALS), values)
    is_whole = np.abs(scaled - scaled.round()) <= 1e-13 * np.abs(scaled)
    places = np.where(is_whole.any(axis=0), 10.0 ** -is_whole.argmax(axis=0), 0)
    digits: Vector = np.maximum(places, _ROUNDING * np.abs(values))
    return digits


def _step(values: Vector) -> float:
    """The largest decimal number of which all the values are multiples: 0.75 for 1.5 and 2.25."""
    values = values[np.isfinite(values)][: 2 * _NEIGHBOURS]
    unit, distinct = float(_last_digits(values).min()), np.unique(values)
    unit = max(unit, _ROUNDING * float(np.abs(values).max()))
    if 1 < len(distinct) < len(values) / 2:  # however many digits they have, they have few values
        gaps = np.diff(distinct)
        return float(gaps[gaps > 1e-6 * gaps.max()].min())
    return max(int(np.gcd.reduce((values / unit).round().astype(np.int64))), 1) * unit


def _note(locate: Callable[[int], str], label: Callable[[int], str], rows: Sequence[int]) -> Note:
    file = locate(rows[0]).rpartition(", ")[0]
    named = [
        f"{quoted(text) if text else 'the row'} on {locate(row).rpartition(', ')[2]}"
        for row in rows[:_MOST_NAMED]
        for text in [label(row)]
    ]
    what = "looks like a total of other rows, but is"
    if len(rows) > 1:
        what = "look like subtotals, but are"
    more = ["maybe more"] if len(rows) > _MOST_NAMED else []
    return Note(
        "total-row",
        f"{file}: {listing(named + more, 7)} {what} read as data. Delete such rows from the table.",
    )
