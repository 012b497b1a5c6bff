"""The linear predictor of plain columns, and their range check, in one sweep over an array."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from leastwise.numeric import Indices, Matrix, Vector

# A run stays in the processor's cache between its comparisons and its product.
_RUN_CELLS = 170_000
# NumPy is slow over short rows, so this many are taken as one.
_FOLD, _LONG_ROW = 64, 1_000
_FIRST_TRIES = 4


@dataclass(frozen=True, slots=True, eq=False)
class Straight:
    """eta = constant + array @ slopes, for columns that training saw between `low` and `high`."""

    constant: Vector
    slopes: Matrix
    low: Vector
    high: Vector

    def sweep(self, array: Any) -> tuple[Matrix, Indices]:
        """eta, and the rows that hold a value which is out of range or is not a number."""
        n_rows, width = array.shape
        if n_rows < _FOLD:
            within = (array >= self.low) & (array <= self.high)
            return array @ self.slopes + self.constant, (~within).nonzero()[0]
        fold = _FOLD if array.flags.c_contiguous and width < _LONG_ROW else 1
        size, whole = max(_RUN_CELLS // (_FOLD * width), 1) * _FOLD, n_rows - n_rows % _FOLD
        low, high = np.tile(self.low, fold), np.tile(self.high, fold)
        eta, outside = np.empty((n_rows, len(self.constant))), []
        inner, credit = (self.low.max(), self.high.min()), _FIRST_TRIES if fold > 1 else 0
        for start in range(0, whole, size):
            rows = slice(start, min(start + size, whole))
            run = array[rows].astype(float, copy=False)
            np.add(run @ self.slopes, self.constant, out=eta[rows])
            # A flat sweep is quicker, and will do where the columns have much the same range.
            if credit > 0:
                is_inner = run.min() >= inner[0] and run.max() <= inner[1]
                credit += 1 if is_inner else -1
                if is_inner:
                    continue
            cells = run.reshape(-1, fold * width)
            within = (cells.min(axis=0) >= low) & (cells.max(axis=0) <= high)
            if not within.all():
                doubted = np.flatnonzero(~within)
                own = cells[:, doubted]
                i, j = np.nonzero(~((own >= low[doubted]) & (own <= high[doubted])))
                outside.append(start + i * fold + doubted[j] // width)
        eta[whole:], last = self.sweep(array[whole:])
        return eta, np.concatenate([*outside, whole + last])
