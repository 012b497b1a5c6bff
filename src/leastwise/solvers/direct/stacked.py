"""Least squares for many groups at once, each from its own Gram matrix."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from leastwise.design.categorical import Category
from leastwise.design.encode import Encoder
from leastwise.design.rows import Rows
from leastwise.kernels.dense import Panels
from leastwise.numeric import EPSILON, Indices, Mask, Matrix, Vector

# As in `LinearFit.is_accurate`: ten digits of the variances.
_MOST_MAGNIFIED = 1e-10 / (2 * EPSILON)


@dataclass(frozen=True, slots=True, eq=False)
class StackedSums:
    """The first axis of each array is the group."""

    products: Matrix  # weighted
    places: Indices  # of the columns of [X | Y] among them
    sizes: Indices
    log_weights: Vector
    extremes: Matrix  # the lows and negated highs of the table's numeric columns

    @classmethod
    def of(cls, encoder: Encoder, groups: Category, rows: Rows) -> Self:
        known = rows.memo.pop(cls, None)
        if isinstance(known, cls) and known.sizes.sum() == rows.size:
            return known
        return cls._of(encoder, groups.codes(rows), len(groups.levels), rows)

    @classmethod
    @np.errstate(all="ignore")
    def ranges(cls, encoder: Encoder, groups: Category, rows: Rows) -> Matrix | None:
        """The extremes of unchecked rows, from a sweep whose sums will do if no row is dropped."""
        if encoder.table_columns(rows) is None or (codes := groups.codes(rows)).min(initial=0) < 0:
            return None
        rows.memo[cls] = found = cls._of(encoder, codes, len(groups.levels), rows)
        # A gap shows only in the products.
        return np.asarray(found.extremes.min(axis=0)) if np.isfinite(found.products.sum()) else None

    @classmethod
    def _of(cls, encoder: Encoder, codes: Indices, n_groups: int, rows: Rows) -> Self:
        log_weights: Vector = np.zeros(n_groups)
        if rows.weights is not None:
            log_weights = np.bincount(codes, np.log(rows.weights), n_groups).astype(float)
        if (own := encoder.table_columns(rows)) is not None:
            table, places = Panels(rows.panels, own[1], ones=True), own[0] - 1
            products, extremes = table.level_grams(codes, n_groups, rows.weights)
        else:
            products, _ = Panels([encoder.matrix(rows)]).level_grams(codes, n_groups, rows.weights)
            _, extremes = Panels(rows.panels).level_grams(codes, n_groups)
            places = np.arange(encoder.design.width)
        return cls(products, places, np.bincount(codes, minlength=n_groups), log_weights, extremes)

    def merge(self, other: Self) -> Self:
        return type(self)(
            self.products + other.products,
            self.places,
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
    products, p = np.moveaxis(sums.products, 0, 2)[np.ix_(sums.places, sums.places)], n_columns
    products = np.ascontiguousarray(products)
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
