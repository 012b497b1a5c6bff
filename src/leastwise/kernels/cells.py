"""Sums by the cells of a table that crosses several inputs."""

from collections.abc import Sequence
from ctypes import byref, c_int64

import numpy as np

from leastwise.kernels.library import call, contiguous, packed
from leastwise.numeric import Indices, Matrix


def sums_by_cell(
    positions: Indices, cuts: Sequence[tuple[int, int, int, int]], values: Matrix, least_rows: int
) -> Matrix:
    """For each cell with so many rows, in no order: its number, and then the sums of its values.

    `positions` is by axis and row. A cut has an axis, a width that is a power of 2, a shift and a
    number of bins: a row lies in the bin (position + shift) // width.
    """
    (n_axes, n_rows), width = positions.shape, values.shape[1]
    out, n_found = np.empty((n_rows, width + 1)), c_int64()
    sides = packed([field for cut in cuts for field in cut]), len(cuts)
    where = contiguous(positions, positions.shape, np.int64), n_axes, n_rows
    what = contiguous(values, (n_rows, width)), width
    call("cell_sums", *where, *sides, *what, least_rows, out, byref(n_found))
    return out[: n_found.value]
