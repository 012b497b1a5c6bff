"""Sums by the cells of a table, in every instruction set, against plain NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from leastwise.kernels import library
from leastwise.kernels.cells import sums_by_cell


@pytest.mark.parametrize("variant", library.VARIANTS[: library.VARIANTS.index(library.variant) + 1])
@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(
    n_rows=st.sampled_from([0, 1, 9, 512, 513, 1_300]),
    widths=st.lists(st.sampled_from([1, 2, 8, 32]), max_size=4),
    n_columns=st.integers(1, 7),
    least_rows=st.integers(1, 4),
)
def test_sums_by_cell(variant, n_rows, widths, n_columns, least_rows):
    rng = np.random.default_rng(n_rows)
    positions, values = rng.integers(20, size=(n_rows, 5)).T, rng.normal(size=(n_rows, n_columns))
    cuts, cells, stride = [], np.zeros(n_rows, int), 1
    for width in widths:
        axis, shift = int(rng.integers(5)), int(rng.integers(width))
        cuts.append((axis, width, shift, (19 + shift) // width + 1))
        cells += (positions[axis] + shift) // width * stride
        stride *= cuts[-1][3]
    full = np.flatnonzero(np.bincount(cells) >= least_rows)
    expected = np.reshape([[c, *values[cells == c].sum(axis=0)] for c in full], (-1, n_columns + 1))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(library, "variant", variant)
        found = sums_by_cell(positions, cuts, values, least_rows)
    assert_allclose(found[np.argsort(found[:, 0])], expected, atol=1e-10)


@pytest.mark.parametrize(
    ("position", "cut"),
    [
        (4, (0, 1, 0, 4)),
        (-1, (0, 1, 0, 4)),
        (0, (1, 1, 0, 4)),
        (0, (0, 3, 0, 4)),
        (0, (0, 0, 0, 4)),
        (0, (0, 1, 0, 2**31)),
    ],
)
def test_a_row_or_a_cut_out_of_bounds_is_refused(position, cut):
    with pytest.raises(IndexError):
        sums_by_cell(np.array([[0, position]]), [cut], np.ones((2, 1)), 1)
