"""The linear predictor of plain columns, and their range check, in one sweep over an array."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from leastwise.numeric import Indices, Matrix, Vector

# A run stays in the processor's cache between its comparisons and its product.
_RUN_CELLS = 200_000
# NumPy is slow over short rows, so several are compared as one of about this length.
_LONG_ROW = 8_192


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
        fold = max(_LONG_ROW // width, 1) if array.flags.c_contiguous else 1
        size = max(_RUN_CELLS // (fold * width), 1) * fold
        if n_rows <= fold:
            within = (array >= self.low) & (array <= self.high)
            return array @ self.slopes + self.constant, (~within.all(axis=1)).nonzero()[0]
        eta, outside = np.empty((n_rows, len(self.constant))), [np.empty(0, np.intp)]
        folded = np.tile(self.low, fold), np.tile(self.high, fold)
        for start in range(0, n_rows, size):
            run, out = (
                array[start : start + size].astype(float, copy=False),
                eta[start : start + size],
            )
            cells, (low, high) = run, (self.low, self.high)
            if len(run) % fold == 0:
                cells, (low, high) = run.reshape(-1, fold * width), folded
            for within in (cells >= low, cells <= high):
                if not within.all():
                    outside.append(start + np.flatnonzero(~within) // width)
            np.matmul(run, self.slopes, out=out)
            out += self.constant
        return eta, np.concatenate(outside)
