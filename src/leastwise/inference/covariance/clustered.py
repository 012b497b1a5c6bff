"""Errors that allow the rows of a cluster to be related in any way."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, Self

import msgspec
import numpy as np

from leastwise.design.categorical import Category
from leastwise.design.rows import Rows
from leastwise.errors import FitError
from leastwise.inference.covariance.correction import Correction, EffectColumns, Reliance, are_few
from leastwise.inference.covariance.solved import Errors, Sandwich, Solved
from leastwise.inference.uncertainty import Uncertainty
from leastwise.kernels.dense import Panels
from leastwise.kernels.grouped import GroupSums
from leastwise.notes import Note
from leastwise.numeric import Indices, Mask, Matrix, Vector
from leastwise.numeric.products import square
from leastwise.numeric.sparse import as_dense
from leastwise.summary.dataset import Dataset, chunk_rows

_FEW_CLUSTERS = 20
_CHUNK_CELLS = 2_000_000
_MATERIAL = 1e-6
# Up to so many clusters and products, every cluster is corrected by its own leverage.
_ALL_CLUSTERS, _ALL_WORK = 1_000, 1e9
# Beyond, only those that have more leverage than each of this many equal clusters would.
_EQUAL_CLUSTERS, _LEAST_HEAVY, _MOST_LIGHT = 500, 0.01, 0.25
_ALONE = 0.999  # a cluster with less leverage has no direction to itself
_PASS_CELLS = 10_000_000


def cluster_errors(fit: Solved, ways: Sequence[Category], *, by_leverage: bool) -> Errors:
    """CR2 with Satterthwaite's degrees of freedom if `by_leverage`, and else CR1.

    CR1 is the sandwich times G/(G - 1)·(n - 1)/(n - p), on G - 1 degrees of freedom. Two ways give
    V(A) + V(B) - V(A∩B) from CR1, each with its own G.
    """
    fewest, notes = min(ways, key=lambda way: len(way.levels)), []
    name, count = fewest.name, len(fewest.levels)
    if count < 2:
        raise FitError(f'all rows are in one cluster of "{name}".\nClustered errors need several.')
    is_cr2 = by_leverage and len(ways) == 1
    if count < _FEW_CLUSTERS:
        outcome = "have few degrees of freedom" if is_cr2 else "are unsure and often too small"
        message = f"With only {count} clusters, clustered errors {outcome}."
        notes.append(Note("few-clusters", message, (name,)))

    nested = [e for e in fit.absorbed if any(is_nested(fit.dataset, e, way) for way in ways)]
    effects_df = fit.solution.rank - fit.sandwich.root.shape[1] - 1 if fit.absorbed else 0
    crossing_df = min(sum(len(e.levels) - 1 for e in fit.absorbed if e not in nested), effects_df)
    # Absorbed effects that lie within the clusters cost the clusters no freedom.
    factor = (fit.n_rows - 1) / (fit.residual_df + effects_df - crossing_df)
    each = [Totals.of(fit, [way]) for way in ways]
    if is_cr2:
        heavy = _heavy(fit, each[0])
        found = _with_df(fit, each[0], heavy, nested, crossing_df)
        meat = found.meat + factor * each[0].meat(~heavy)
    else:
        found = _of_ways(fit, each, by_leverage)
        meat = factor * reduce(np.add, (totals.meat() for totals in each))
    if len(ways) > 1:
        meat = meat - factor * Totals.of(fit, ways).meat()
    errors = msgspec.structs.replace(
        fit.sandwiched("cluster", meat),
        df=count - 1 if by_leverage or fit.classical.df else None,
        support=found.support(fit),
    )
    if len(ways) > 1 and (with_surplus := _with_surplus(errors, fit.classical, meat)):
        errors = with_surplus
        message = (
            "Two-way clustering gave some combinations of the coefficients a negative variance, "
            "so they get no error and no test. Cluster in one way, the one with fewer clusters."
        )
        notes.append(Note("indefinite-errors", message, tuple(way.name for way in ways)))
    return errors, notes


@dataclass(frozen=True, slots=True, eq=False)
class Totals:
    """By cluster: the total of its gradients, its leverage and its number of rows."""

    way: Category
    gradients: Any  # by cluster, output and direction
    leverages: Vector
    sizes: Vector
    root: Matrix | None  # if the totals are sparse, and still to be whitened

    @classmethod
    def of(cls, fit: Solved, ways: Sequence[Category], *, dense: bool = False) -> Self:
        """One pass, for the clusters that these ways cut."""
        sandwich, n_clusters = fit.sandwich, math.prod(len(way.levels) for way in ways)
        root, entries = sandwich.root, fit.design.row_entries
        is_sparse = sandwich.is_sparse and root.shape[1] > entries and not dense
        width = max(root.shape[1] * sandwich.coef.shape[1], 1)
        size = max(chunk_rows(2 * width), min(2 * n_clusters, _CHUNK_CELLS // width))
        step = partial(_totals, sandwich, ways, is_sparse)
        sums = fit.dataset.reduce(step, size, "Standard errors").sums
        (sizes, leverages), gradients = as_dense(sums[:, :2]).T, sums[:, 2:]
        if not is_sparse:
            n_outputs = sandwich.coef.shape[1] // sandwich.n_roots
            gradients = gradients.reshape(len(sizes), n_outputs, root.shape[1])
        return cls(ways[0], gradients, leverages, sizes, root if is_sparse else None)

    def meat(self, kept: Mask | None = None) -> Matrix:
        """The products of some clusters' whitened totals by output, times G/(G - 1)."""
        root, meat, count = self.root, np.zeros(()), len(self.sizes)
        step = _CHUNK_CELLS // (math.prod(self.gradients.shape[1:]) + 1) + 1
        for start in range(0, count, step):
            sums = self.gradients[start : start + step]
            if root is None:
                white = sums.swapaxes(0, 1)
            else:
                each = range(0, sums.shape[1], len(root))
                white = np.array([sums[:, first : first + len(root)] @ root for first in each])
            white = white if kept is None else white[:, kept[start : start + step]]
            meat = meat + white.swapaxes(1, 2) @ white
        return meat * count / (count - 1)

    def lone_clusters(self, fit: Solved) -> Reliance:
        """With just the directions that rest on a single cluster."""
        heavy = np.flatnonzero(self.leverages > _ALONE)
        return Reliance(unseen=of_clusters(fit, self.way, heavy, self.sizes[heavy]).unseen)


def _totals(sandwich: Sandwich, ways: Sequence[Category], is_sparse: bool, rows: Rows) -> GroupSums:
    """By cluster, side by side: the rows, their leverage and their gradients."""
    clusters, white = ways[0].codes(rows), sandwich.whitened(rows)
    count = len(ways[0].levels) if len(ways) == 1 else None
    if len(ways) > 1:
        clusters = clusters * len(ways[1].levels) + ways[1].codes(rows)
    leverages = white.leverages[:, None]
    if not is_sparse:
        return GroupSums.of(clusters, Panels([leverages, *white.gradients], ones=True), count)
    from scipy import sparse

    census = sparse.csr_array(np.hstack([np.ones_like(leverages), leverages]))
    columns = sparse.hstack([census, sandwich.sparse_gradients(rows, white.slopes)], format="csr")
    return GroupSums.of(clusters, columns, count)


def _heavy(fit: Solved, totals: Totals) -> Mask:
    """The clusters whose own leverage is worked out. For the others CR1 is as good."""
    size, leverages = fit.sandwich.root.shape[1], totals.leverages
    if len(leverages) <= _ALL_CLUSTERS and totals.sizes.sum() * size**2 <= _ALL_WORK:
        return np.ones(len(leverages), bool)
    return np.asarray(leverages > np.clip(size / _EQUAL_CLUSTERS, _LEAST_HEAVY, _MOST_LIGHT))


def _with_df(
    fit: Solved, totals: Totals, heavy: Mask, nested: Sequence[Category], crossing_df: float
) -> Reliance:
    """CR2's sums over the heavy clusters. The others are taken to share each direction alike."""
    chosen, light = np.flatnonzero(heavy), totals.leverages[~heavy]
    found = of_clusters(fit, totals.way, chosen, totals.sizes[chosen], (nested, crossing_df))
    size, total = fit.sandwich.root.shape[1], float(light.sum())
    # The reciprocal of the light clusters' effective number, which is the most that they add.
    inverse = float(light @ light) / total / max(total, 1) if total else 0.0
    rest = Reliance(bound=inverse * np.eye(size), own=np.full(len(fit.directions), inverse))
    return found.merge(rest)


def _of_ways(fit: Solved, each: Sequence[Totals], with_df: bool) -> Reliance:
    """A coefficient has the fewest degrees of freedom that any way gives it."""
    if not with_df:
        return reduce(Reliance.merge, (totals.lone_clusters(fit) for totals in each))
    found = [_with_df(fit, totals, _heavy(fit, totals), fit.absorbed, 0) for totals in each]
    return replace(reduce(Reliance.merge, found), own=np.max([way.own for way in found], axis=0))


@dataclass(frozen=True, slots=True, eq=False)
class _Extents:
    """By level of an effect: its lowest cluster, and its negated highest."""

    ends: Indices

    @classmethod
    def of(cls, effect: Category, way: Category, rows: Rows) -> Self:
        ends = np.full((2, len(effect.levels)), len(way.levels))
        levels, clusters = effect.codes(rows), way.codes(rows)
        np.minimum.at(ends[0], levels, clusters)
        np.minimum.at(ends[1], levels, -clusters)
        return cls(ends)

    def merge(self, other: Self) -> Self:
        return type(self)(np.minimum(self.ends, other.ends))


def is_nested(dataset: Dataset, effect: Category, way: Category) -> bool:
    """Whether each level of an effect lies within one cluster."""
    if effect.expression == way.expression or len(effect.levels) < len(way.levels):
        return effect.expression == way.expression
    size = max(chunk_rows(1), len(effect.levels))
    ends = dataset.reduce(partial(_Extents.of, effect, way), size, "Standard errors").ends
    return not ends.sum(axis=0).any()


def _with_surplus(found: Uncertainty, classical: Uncertainty, meat: Matrix) -> Uncertainty | None:
    """None unless some variance is negative beyond rounding."""
    values, vectors = np.linalg.eigh(meat)
    if not (values < -_MATERIAL * values.max(initial=0)).any():
        return None
    positive, negative = (vectors * np.sqrt(np.maximum(v, 0))[:, None] for v in (values, -values))
    negative = negative[:, :, (values < 0).any(axis=0)]
    return msgspec.structs.replace(
        found, roots=classical.roots @ positive, surplus=classical.roots @ negative
    )


def of_clusters(
    fit: Solved,
    way: Category,
    chosen: Indices,
    sizes: Vector,
    absorbed: tuple[Sequence[Category], float] | None = None,
) -> Reliance:
    """The sums over some clusters, of these numbers of rows. Each pass takes a bounded number.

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
