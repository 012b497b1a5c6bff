"""Least squares for many groups at once, each from its own Gram matrix."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from leastwise.design.categorical import Category
from leastwise.design.encode import Encoder
from leastwise.design.rows import Rows
from leastwise.numeric import EPSILON, Indices, Mask, Matrix, Vector

# As in `LinearFit.is_accurate`: ten digits of the variances.
_MOST_MAGNIFIED = 1e-10 / (2 * EPSILON)


@dataclass(frozen=True, slots=True, eq=False)
class StackedSums:
    """The last axis of each array is the group."""

    products: Matrix  # of the weighted [X | Y]
    sizes: Indices
    log_weights: Vector
    extremes: Matrix  # the lows and negated highs of the table's numeric columns

    @classmethod
    def of(cls, encoder: Encoder, groups: Category, rows: Rows) -> Self:
        from scipy.sparse import csc_array

        codes, n_groups, matrix = groups.codes(rows), len(groups.levels), encoder.matrix(rows)
        by_rows = np.ascontiguousarray(matrix)
        log_weights: Vector = np.zeros(n_groups)
        if rows.weights is not None:
            matrix = matrix * rows.weights[:, None]
            log_weights = np.bincount(codes, np.log(rows.weights), n_groups).astype(float)
        # With a column's values as its entries, this sums their products with a row by group.
        places = codes.astype(np.int32), np.arange(rows.size + 1, dtype=np.int32)
        summing = csc_array((np.ones(rows.size), *places), shape=(n_groups, rows.size))
        products = np.empty((matrix.shape[1], n_groups, matrix.shape[1]))
        for i, column in enumerate(matrix.T[1:], 1):
            summing.data = np.ascontiguousarray(column)
            products[i] = summing @ by_rows
        sizes = np.bincount(codes, minlength=n_groups)
        # The first column is all ones.
        products[0] = products[:, :, 0].T
        products[0, :, 0] = np.bincount(codes, rows.weights, n_groups)
        numeric = [column for panel in rows.panels for column in panel.T]
        lows, highs = np.full((2, len(numeric), n_groups), [[[np.inf]], [[-np.inf]]])
        for low, high, column in zip(lows, highs, numeric, strict=True):
            np.minimum.at(low, codes, column)
            np.maximum.at(high, codes, column)
        return cls(products.swapaxes(1, 2), sizes, log_weights, np.array([lows, -highs]))

    def merge(self, other: Self) -> Self:
        return type(self)(
            self.products + other.products,
            self.sizes + other.sizes,
            self.log_weights + other.log_weights,
            np.minimum(self.extremes, other.extremes),
        )


@dataclass(frozen=True, slots=True, eq=False)
class StackedFits:
    """The first axis of each array is the group. Only the `accurate` ones mean anything."""

    factors: Matrix  # triangular, of [X | Y]
    coef: Matrix
    roots: Matrix
    deviations: Matrix  # of the residuals, by output
    accurate: Mask


@np.errstate(all="ignore")  # a group that fails is not accurate
def solve_stacked(sums: StackedSums, n_columns: int) -> StackedFits:
    """Cholesky's method and back-substitution, a row at a time for all the groups together."""
    products, p = np.ascontiguousarray(sums.products), n_columns
    r = np.zeros_like(products)
    for i in range(len(r)):
        left = products[i, i:] - np.einsum("kg,kjg->jg", r[:i, i], r[:i, i:])
        r[i, i:] = left / np.sqrt(left[0])
    root = np.zeros((p, p, r.shape[2]))
    for i in reversed(range(p)):
        root[i, i] = 1
        root[i] -= np.einsum("kg,kjg->jg", r[i, i + 1 : p], root[i + 1 :])
        root[i] /= r[i, i]
    coef = np.einsum("ikg,kjg->ijg", root, r[:p, p:])
    squares, errors = np.einsum("iig->ig", products), np.square(r[p:, p:]).sum(axis=0)
    inflation = np.einsum("ijg,ijg,ig->g", root, root, squares[:p])
    terms = squares[p:] + np.einsum("ijg,ijg,ig->jg", coef, coef, squares[:p])
    accurate = (inflation < _MOST_MAGNIFIED) & (terms < _MOST_MAGNIFIED * errors).all(axis=0)
    deviations = np.sqrt(errors / (sums.sizes - p))
    factors, coef, roots = (np.moveaxis(array, -1, 0) for array in (r, coef, root))
    return StackedFits(factors, coef, roots, deviations.T, accurate & (sums.sizes > p))
