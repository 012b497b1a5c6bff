"""Products of a matrix in compressed rows, and the entries of splines."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from leastwise.kernels.library import address, call, contiguous, packed
from leastwise.numeric import Indices, Matrix, Vector

_RUN = 4  # as in native/vectors.h
_MOST_INDEX = 2**31 - 1


class _Rows:
    """A scipy.sparse.csr_array as the kernels take it. It keeps the arrays alive."""

    def __init__(self, x: Any) -> None:
        if x.format != "csr" or max(*x.shape, len(x.data)) > _MOST_INDEX:
            raise ValueError("a kernel needs compressed rows, with under 2³¹ entries")
        self._arrays = (
            contiguous(x.indptr, (x.shape[0] + 1,), np.int32),
            contiguous(x.indices, x.data.shape, np.int32),
            contiguous(x.data, x.data.shape),
        )
        self.struct = packed([*x.shape, len(x.data), *map(address, self._arrays)])


def sparse_gram(
    x: Any, weights: Matrix, apart: range = range(0), size: int = 1, *, with_cross: bool = True
) -> tuple[Matrix, Matrix, Matrix]:
    """XᵀWX for each column of `weights`, which becomes the first axis, in three parts.

    The columns `apart` come in levels of `size`, of which a row fills only one. The parts are: the
    other columns with each other; those apart with the others; and by level, its own with its own.
    """
    rows, n_layers, width = _Rows(x), weights.shape[1], x.shape[1] - len(apart)
    if not 0 <= apart.start <= apart.stop <= x.shape[1] or size < 1 or len(apart) % size:
        raise ValueError("the levels are not among the columns")
    flat = np.zeros(width * width * n_layers + _RUN)
    cross = np.zeros((len(apart) * with_cross, width, n_layers))
    own = np.zeros((len(apart) // size, size, size, n_layers))
    layers = contiguous(weights, (x.shape[0], n_layers))
    levels = apart.start, len(apart), size
    call(
        "sparse_gram",
        rows.struct,
        layers,
        n_layers,
        *levels,
        flat,
        cross if with_cross else None,
        own,
    )
    half = np.moveaxis(flat[:-_RUN].reshape(width, width, n_layers), 2, 0)
    return half + half.mT, np.moveaxis(cross, 2, 0), np.moveaxis(own, 3, 0)


def sparse_normal_times(
    x: Any, weights: Vector | None, slopes: Vector, constant: float
) -> tuple[Vector, float]:
    """Xᵀe and the sum of e, for e = weights·(X @ slopes + constant)."""
    rows, out = _Rows(x), np.zeros(x.shape[1] + 1)
    weights, slopes = contiguous(weights, x.shape[:1]), contiguous(slopes, x.shape[1:])
    call("sparse_normal_times", rows.struct, weights, slopes, constant, out)
    return out[:-1], float(out[-1])


def sparse_quadratic_forms(x: Any, matrix: Matrix) -> Vector:
    """The diagonal of X·matrix·Xᵀ, for a symmetric matrix."""
    rows, out = _Rows(x), np.empty(x.shape[0])
    call("sparse_quadratic_forms", rows.struct, contiguous(matrix, (x.shape[1],) * 2), out)
    return out


def compressed_rows(slots: Sequence[tuple[Any, Any]], shape: tuple[int, int]) -> Any:
    """A csr_array in which each row has an entry for each slot: its columns and its values.

    Either may be one number for all the rows. An entry is left out if it is 0, or its column -1.
    """
    from scipy.sparse import csr_array

    size, fields = shape[0] * len(slots), []
    if max(size, shape[1]) > _MOST_INDEX:
        raise ValueError("a kernel needs under 2³¹ entries")
    arrays = [(_by_row(c, shape[0], np.int64), _by_row(v, shape[0], float)) for c, v in slots]
    for pair in arrays:
        fields += [*map(address, pair), *(len(array) > 1 for array in pair)]
    starts, columns, values = np.empty(shape[0] + 1, "i4"), np.empty(size, "i4"), np.empty(size)
    call("compress_rows", packed(fields), len(slots), shape[0], starts, columns, values)
    return csr_array((values[: starts[-1]], columns[: starts[-1]], starts), shape)


def _by_row(values: Any, n_rows: int, dtype: Any) -> Any:
    return contiguous(values, (n_rows if np.ndim(values) else 1,), dtype)


def spline_entries(x: Vector, knots: Vector, polynomials: Matrix) -> tuple[Indices, Matrix]:
    """For each x, the first spline that is not 0 there; and the heights of it and the next.

    `polynomials` is by spline, power and piece, in (x - the piece's knot) / range.
    """
    order = len(polynomials)
    if not (0 < order <= _RUN and len(knots) > 1):
        raise ValueError("a spline has at most the degree 3, and at least two knots")
    pieces = np.zeros((len(knots) + 1, order, _RUN))
    pieces[:, :, :order] = polynomials.T
    firsts, heights = np.empty(len(x), np.int64), np.empty((order, len(x)))
    given = contiguous(x, (len(x),)), len(x), contiguous(knots, (len(knots),)), len(knots)
    call("spline_entries", *given, pieces, order, firsts, heights)
    return firsts, heights
