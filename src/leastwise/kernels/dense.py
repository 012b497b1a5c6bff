"""A dense matrix of any layout, read in place. Its layout changes no bit of a result."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from leastwise.kernels.library import address, call, contiguous, packed
from leastwise.numeric import Indices, Mask, Matrix, Vector
from leastwise.numeric.double import Double

_FLOATS = (np.dtype(np.float64), np.dtype(np.float32))
# Past these, BLAS on a shifted copy is faster: for the products of columns, and for many outputs.
_WIDEST_GRAM, _MOST_OUTPUTS = 200, 8
_WIDEST_TILE = 1_024  # that stays in the cache
_COPIED_CELLS = 1_000_000
_MOST_LANES = 8  # of a vector


class Panels:
    """[1 | panels side by side - shifts], where the ones and the shifts may be left out."""

    def __init__(
        self, panels: Sequence[Any], shifts: Vector | None = None, *, ones: bool = False
    ) -> None:
        # The kernels see only addresses, so the arrays must be kept alive.
        self._panels = [p if p.dtype in _FLOATS else p.astype(float) for p in panels]
        self.n_rows, self._ones = len(panels[0]), ones
        self._n_columns = sum(panel.shape[1] for panel in panels)
        self.width: int = self._n_columns + ones
        self._shifts = contiguous(shifts, (self._n_columns,))
        fields = [self.n_rows, len(panels), ones, 0 if shifts is None else address(self._shifts)]
        for panel in self._panels:
            if len(panel) != self.n_rows:
                raise ValueError("the panels differ in length")
            fields += [address(panel), *panel.strides, panel.shape[1], panel.itemsize]
        self._struct = packed(fields)

    def gram(self, weights: Matrix | None = None, extremes: Matrix | None = None) -> Matrix:
        """XᵀWX for each column of `weights`, or for None XᵀX, with the layer as the first axis.

        The same sweep can fill an array with what `extremes` gives.
        """
        n_layers = 1 if weights is None else weights.shape[1]
        layers = contiguous(None if weights is None else weights.T, (n_layers, self.n_rows))
        found = None if extremes is None else np.empty((2, self._n_columns))
        if self.width > _WIDEST_GRAM:
            out, found = self._wide_gram(layers), None if found is None else self.extremes()
        else:
            out = np.empty((n_layers, self.width, self.width))
            call("gram", self._struct, layers, n_layers, out, found)
        if extremes is not None:
            extremes[:] = found
        return out

    def extremes(self) -> Matrix:
        """The lows and the negated highs of the panels' columns, NaN where one holds NaN."""
        if self._n_columns > _WIDEST_TILE:
            cut = (
                p[:, j : j + _WIDEST_TILE]
                for p in self._panels
                for j in range(0, p.shape[1], _WIDEST_TILE)
            )
            return np.hstack([Panels([part]).extremes() for part in cut])
        out = np.empty((2, self._n_columns))
        call("extremes", self._struct, out)
        return out

    def times(self, coef: Matrix) -> Matrix:
        """X @ coef."""
        if math.prod(coef.shape[1:]) > _MOST_OUTPUTS:
            out = np.empty((coef.shape[1], self.n_rows))
            for rows, cells in self._copies():
                np.matmul(coef.T, cells.T, out=out[:, rows])
            return out.T
        return self.checked_times(coef, None)[0]

    def checked_times(self, coef: Matrix, bounds: Matrix | None) -> tuple[Matrix, Mask]:
        """X @ coef, and the rows with a value that is not between its column's two `bounds`."""
        out = np.empty((*coef.shape[1:], self.n_rows))
        outside = np.empty(0 if bounds is None else self.n_rows, bool)
        coef, count = contiguous(coef, (self.width, *coef.shape[1:])), math.prod(coef.shape[1:])
        call(
            "times",
            self._struct,
            coef,
            count,
            out,
            contiguous(bounds, (2, self._n_columns)),
            outside,
        )
        return out.T, outside

    def transposed_times(self, values: Matrix) -> Matrix:
        """Xᵀ @ values."""
        outputs = values.shape[1:]
        if math.prod(outputs) > _MOST_OUTPUTS:
            return np.asarray(sum(cells.T @ values[rows] for rows, cells in self._copies()))
        out, by_output = (
            np.empty((self.width, *outputs)),
            contiguous(values.T, (*outputs, self.n_rows)),
        )
        call("transposed_times", self._struct, by_output, math.prod(outputs), out)
        return out

    def level_sums(self, codes: Indices, n_levels: int, weights: Matrix | None = None) -> Matrix:
        """By level: the sum of its rows, each times its weight. Several columns of weights give
        a second axis.
        """
        layers = () if weights is None else weights.shape[1:]
        out, codes = np.zeros((n_levels, *layers, self.width)), self._codes(codes)
        weights = contiguous(None if weights is None else weights.T, (*layers, self.n_rows))
        call("level_sums", self._struct, codes, n_levels, weights, math.prod(layers), out)
        return out

    def level_times(self, codes: Indices, matrices: Matrix) -> Matrix:
        """Each row times the matrix of its level."""
        n_levels, _, size = matrices.shape
        padded = np.zeros((n_levels, self.width, -(-size // _MOST_LANES) * _MOST_LANES))
        padded[:, :, :size] = matrices
        out = np.empty((padded.shape[2], self.n_rows))
        call("level_times", self._struct, self._codes(codes), n_levels, padded, len(out), out)
        return out[:size].T

    def level_grams(
        self, codes: Indices, n_levels: int, weights: Vector | None = None
    ) -> tuple[Matrix, Matrix]:
        """By level: XᵀWX with any ones last, and the `extremes`. No row may hold NaN."""
        stride, size = np.zeros(1, np.int64), self._n_columns
        call("padded_width", self.width, stride)
        out = np.zeros((n_levels, self.width + 2, stride[0]))
        out[:, -2], out[:, -1] = np.inf, -np.inf
        weights = contiguous(weights, (self.n_rows,))
        call("level_grams", self._struct, self._codes(codes), n_levels, weights, out)
        out[:, -1] *= -1
        return out[:, : self.width, : self.width], out[:, -2:, :size]

    def level_moments(
        self,
        codes: Indices,
        matrices: Matrix,
        n_outputs: int,
        least_room: float,
        weights: Vector | None = None,
    ) -> Matrix:
        """By level: the moments of its rows' features. The first column must be all 1.

        A row times its root weight and its level's matrix gives u and v, with `width - n_outputs`
        cells each, and then m and e, with `n_outputs` each. It counts if 1 - u·u > `least_room`.
        With t = |e| / √(1 - u·u), its features f are 1, v, m over the root weight, and t. The
        second axis holds the sums of f, f·√t by output, f², f²·t² by output, and f⁴.
        """
        n_levels, shape = len(matrices), (3 + 2 * n_outputs, 1 + self.width + n_outputs)
        out = np.zeros((n_levels, -(-math.prod(shape) // _MOST_LANES) * _MOST_LANES))
        rows = self._struct, self._codes(codes), n_levels, contiguous(weights, (self.n_rows,))
        matrices = contiguous(matrices, (n_levels, self.width, 2 * self.width))
        call("level_moments", *rows, matrices, n_outputs, least_room, out)
        return out[:, : math.prod(shape)].reshape(n_levels, *shape)

    def _codes(self, codes: Indices) -> Any:
        return contiguous(codes, (self.n_rows,), np.int64)

    def _wide_gram(self, layers: Matrix | None) -> Matrix:
        out = np.zeros((1 if layers is None else len(layers), self.width, self.width))
        with np.errstate(all="ignore"):
            for rows, cells in self._copies():
                for total, w in zip(
                    out, [None] if layers is None else layers[:, rows], strict=True
                ):
                    if w is not None and w.min(initial=0) < 0:
                        total += cells.T @ (cells * w[:, None])
                    else:
                        scaled = cells if w is None else cells * np.sqrt(w)[:, None]
                        total += scaled.T @ scaled
        return out

    def _copies(self) -> Any:
        """Runs of rows, each with its cells in a new array."""
        size = max(_COPIED_CELLS // max(self.width, 1), 512)
        for start in range(0, max(self.n_rows, 1), size):
            rows = slice(start, min(start + size, self.n_rows))
            cells = np.empty((rows.stop - start, self.width))
            cells[:, : int(self._ones)] = 1
            column = int(self._ones)
            for panel in self._panels:
                own = slice(column - self._ones, column - self._ones + panel.shape[1])
                shifts = 0.0 if self._shifts is None else self._shifts[own]
                np.subtract(
                    panel[rows], shifts, out=cells[:, column : column + panel.shape[1]], dtype=float
                )
                column += panel.shape[1]
            yield rows, cells


def add_effects(matrix: Matrix, effects: Matrix, codes: Indices, factor: float = 1.0) -> None:
    """matrix += factor · effects[codes], in place."""
    n_rows, width = matrix.shape
    if matrix.dtype != float or not (matrix.flags.writeable and matrix.flags.aligned):
        raise ValueError("effects are added to a writable array of float64")
    effects, codes = (
        contiguous(effects, (len(effects), width)),
        contiguous(codes, (n_rows,), np.int64),
    )
    strides = (stride // 8 for stride in matrix.strides)
    call("add_effects", effects, len(effects), width, codes, n_rows, factor, matrix, *strides)


def look_up(keys: Vector, first: float, table: Indices) -> Indices:
    """table[keys - first], or -1 where a key is not one of those whole numbers."""
    out, table = np.empty(len(keys), np.int64), contiguous(table, (len(table),), np.int64)
    call("look_up", contiguous(keys, out.shape), len(out), first, table, len(table), out)
    return out


def residual_products(
    matrix: Double, coef: Double, weights: Vector | None
) -> tuple[Double, Vector]:
    """XᵀWr to about 28 digits and rᵀWr, for r = Y - X @ coef.

    The matrix is [X | Y | anything], or just X if Y is 0.
    """
    (n_rows, width), (p, k) = matrix.hi.shape, coef.hi.shape
    if width != p and width < p + k:
        raise ValueError("the matrix lacks columns of X or Y")
    hi, lo = (contiguous(part.T, (width, n_rows)) for part in (matrix.hi, matrix.lo))
    weights, both = contiguous(weights, (n_rows,)), contiguous([coef.hi, coef.lo], (2, p, k))
    out = np.empty((2, p + 1, k))
    call("residual_products", hi, lo, n_rows, width, weights, both, p, k, out)
    return Double(out[0, :p], out[1, :p]), out[0, p]


def dense_normal_times(
    x: Matrix, weights: Vector | None, slopes: Vector, constant: float
) -> tuple[Vector, float]:
    """Xᵀe and the sum of e, for e = weights·(X @ slopes + constant). It suits long rows."""
    x, out = contiguous(x, x.shape), np.zeros(x.shape[1] + 1)
    weights, slopes = contiguous(weights, x.shape[:1]), contiguous(slopes, x.shape[1:])
    call("normal_times", x, *x.shape, x.shape[1], weights, slopes, constant, out)
    return out[:-1], float(out[-1])
