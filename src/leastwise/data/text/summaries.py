"""Whether a row is a statistic of the rows above it, with the evidence of totals/arithmetic.py."""

from dataclasses import dataclass

import numpy as np

from leastwise.data.totals.arithmetic import evidence, last_place, powers, step_of
from leastwise.numeric import Matrix, Vector

_SUMS = {"sum": 1, "half": 2}  # a grand total is half of the rows and subtotals above it
_ROUNDING = 1e-9  # of floats, relative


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
    targets, values = _statistics(above), np.nan_to_num(above)
    last_digits = np.maximum(np.minimum(last_place(row), 1), _ROUNDING * np.abs(row))
    sums, steps = powers(values).sum(axis=1, keepdims=True), np.array([*map(step_of, values.T)])
    digits = {}
    for name, times in _SUMS.items():
        by_column = evidence(times * row[None], sums, steps, np.array([False]))
        digits[name] = by_column[np.isfinite(by_column)].tolist()
    for name, target in targets.items():
        if (is_equal := np.abs(row - target) <= 0.6 * last_digits).any():
            odds = np.minimum(targets["sd"], np.abs(target)) / (2 * last_digits)
            digits[name] = np.log10(np.maximum(odds[is_equal], 1)).tolist()
    if digits["sum"]:  # a row of totals gives the mean of a price or a rate
        digits["sum"] += digits.get("mean", [])
    found = [Match(name, sum(d)) for name, d in digits.items() if 2 * len(d) > len(row)]
    return max(found, key=lambda match: (not match.may_be_data, match.digits), default=None)


def _statistics(values: Matrix) -> dict[str, Vector]:
    """Of each column, without its gaps."""
    n, total = (~np.isnan(values)).sum(axis=0), np.nansum(values, axis=0)
    mean, ordered, columns = total / n, np.sort(values, axis=0), np.arange(len(n))
    squares = np.nansum((values - mean) ** 2, axis=0)
    sd = np.sqrt(squares / (n - 1))
    return {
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
