"""Gathers each cluster's share of the Hessian, a bounded number of clusters in each pass."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Self

import numpy as np

from leastwise.design.categorical import Category
from leastwise.design.rows import Rows
from leastwise.inference.covariance.correction import Correction, EffectColumns, Reliance, are_few
from leastwise.inference.covariance.solved import Sandwich, Solved
from leastwise.numeric import Indices, Mask, Matrix, Vector
from leastwise.numeric.products import square
from leastwise.summary.dataset import chunk_rows

_PASS_CELLS = 10_000_000


def of_clusters(
    fit: Solved,
    way: Category,
    chosen: Indices,
    sizes: Vector,
    absorbed: tuple[Sequence[Category], float] | None = None,
) -> Reliance:
    """The sums over some clusters, of these numbers of rows.

    They are CR2's if `absorbed` gives the effects that lie within the clusters, which change
    nothing, and the degrees of freedom of the others.
    """
    sandwich, effects, factor = fit.sandwich, None, 1.0
    if not (len(chosen) and sandwich.root.shape[1]):
        return Reliance()
    correction = Correction(0.0, sandwich.root.shape[1])
    if absorbed is not None and absorbed[1]:
        nested, crossing_df = absorbed
        swept = nested[0] if nested else None
        others = [effect for effect in fit.absorbed if effect is not swept]
        if are_few(others, sizes.sum()):
            effects = EffectColumns.of(fit, swept, others)
        else:
            factor += crossing_df / fit.residual_df
    n_effects = 0 if effects is None else effects.root.shape[1]
    if absorbed is not None:
        correction = Correction.with_df(fit, len(chosen), n_effects)
    width, found = correction.size + n_effects, Reliance()
    passes = np.cumsum(np.minimum(sizes * sandwich.n_roots, width) * width) // _PASS_CELLS
    for number in np.unique(passes):
        wanted = np.isin(np.arange(len(way.levels)), chosen[passes == number])
        step = partial(_Clusters.of, sandwich, effects, way, wanted)
        clusters = fit.dataset.reduce(step, chunk_rows(width * sandwich.n_roots), "Standard errors")
        found = reduce(Reliance.merge, clusters.sums(correction, n_effects), found)
    return replace(found.summed(), meat=found.meat * factor)


@dataclass(frozen=True, slots=True, eq=False)
class _Share:
    """One cluster's: its gradient by output, and B as FᵀF plus a square matrix or 0."""

    gradient: Matrix
    rows: Matrix
    products: Matrix | float = 0.0

    def merge(self, other: "_Share") -> "_Share":
        rows, products = np.concatenate([self.rows, other.rows]), self.products + other.products
        return _Share(self.gradient + other.gradient, rows, products).compact()

    def compact(self) -> "_Share":
        """Holding no more than a square matrix."""
        if len(self.rows) <= self.rows.shape[1] and not np.ndim(self.products):
            return _Share(self.gradient, self.rows.copy())
        return _Share(self.gradient, self.rows[:0].copy(), self.products + square(self.rows))

    def factor(self) -> Matrix:
        if not np.ndim(self.products):
            return self.rows
        values, vectors = np.linalg.eigh(self.products)
        return np.asarray((vectors * np.sqrt(np.maximum(values, 0))).T)


@dataclass(frozen=True, slots=True, eq=False)
class _Clusters:
    shares: dict[int, _Share]

    @classmethod
    def of(
        cls,
        sandwich: Sandwich,
        effects: EffectColumns | None,
        way: Category,
        wanted: Mask,
        rows: Rows,
    ) -> Self:
        codes = way.codes(rows)
        order = np.flatnonzero(wanted[codes])
        if not len(order):
            return cls({})
        order = order[np.argsort(codes[order], kind="stable")]
        rows, (found, starts) = rows.at(order), np.unique(codes[order], return_index=True)
        white = sandwich.whitened(rows)
        white = white if effects is None else effects.beside(white, rows)
        gradients = np.add.reduceat(white.gradients, starts, axis=1).swapaxes(0, 1)
        factors = np.ascontiguousarray(white.factors)
        each = zip(found.tolist(), gradients, np.split(factors, starts[1:]), strict=True)
        width = factors.shape[2]
        return cls({g: _Share(total, own.reshape(-1, width)).compact() for g, total, own in each})

    def merge(self, other: Self) -> Self:
        both = self.shares.keys() & other.shares.keys()
        joined = {g: self.shares[g].merge(other.shares[g]) for g in both}
        return type(self)(self.shares | other.shares | joined)

    def sums(self, correction: Correction, n_effects: int) -> Iterator[Reliance]:
        """Of the clusters whose factors have the same height, several at a time."""
        by_height: dict[int, list[tuple[Matrix, Matrix]]] = {}
        for _, share in sorted(self.shares.items()):
            factor = share.factor()
            by_height.setdefault(len(factor), []).append((factor, share.gradient))
        for height, alike in by_height.items():
            size = correction.most_units(height, n_effects)
            for start in range(0, len(alike), size):
                factors, gradients = map(np.array, zip(*alike[start : start + size], strict=True))
                yield correction.of(factors, gradients.swapaxes(0, 1), np.ones(len(factors)))
