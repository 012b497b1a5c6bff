"""The coordinates of the one loop, in which the penalties that REML tunes are diagonal.

That of related random effects is so along axes of its own, which the penalty holds.
They run over the plain columns, then each penalised term, and last the levels that are eliminated:
the absorbed ones, or else those of the largest term. Each is repeated for every joint linear
predictor (those of classes). Ordered classes share their coordinates, but for the gaps between
their intercepts, which follow the plain columns. A point has a column for each separate response of
least squares.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np

from leastwise.design.sandwich import Sandwich
from leastwise.families.family import Family
from leastwise.families.ordinal import Cumulative
from leastwise.numeric import Indices, Matrix, Vector
from leastwise.numeric.sparse import block_diagonal, is_sparse, placed
from leastwise.penalties.penalty import TunedBlocks
from leastwise.penalties.terms import TermPenalty
from leastwise.solvers.core.hessian import Factor, Hessian
from leastwise.solvers.direct.within import absorb_into
from leastwise.summary.batches import Batch
from leastwise.summary.moments import Moments

_ELIMINATED_FROM = 30  # levels
_MOST_SPARSE_SHARE = 0.1  # of its cells that a sparse matrix is worth keeping sparse at


def eliminated_term(terms: Sequence[TermPenalty], absorbed: Sequence[int]) -> TermPenalty | None:
    """The largest term with many levels, unless absorbed ones take its place."""
    many = [t for t in terms if t.disjoint and len(t.places) >= _ELIMINATED_FROM and not absorbed]
    return max(many, key=lambda term: term.n_coordinates, default=None)


def standardised(
    terms: Sequence[TermPenalty],
    absorbed: Sequence[int],
    sums: Sandwich,
    means: Vector,
    weight: float,
) -> list[TermPenalty]:
    """As `TermPenalty.standardised`, from the products of all the columns."""
    largest, found = eliminated_term(terms, absorbed), []
    for term in terms:
        at = _beside(term.columns, largest)
        squares = sums.own if term is largest else sums.dense[:, at[:, :, None], at[:, None]]
        assert squares is not None
        found.append(term.standardised(squares[0] / weight, means))
    return found


def mixing_of(family: Family, n_predictors: int, *, each_class: bool = False) -> Matrix:
    """From joint coordinates to linear predictors, such that a penalty treats all classes alike.

    With `each_class` the reference has coordinates too, as an L1 penalty needs for that.
    """
    if not family.models_classes or n_predictors == 1:
        return np.eye(1)
    if family.orders_classes:
        return np.ones((n_predictors, 1))
    if each_class:
        return np.hstack([-np.ones((n_predictors, 1)), np.eye(n_predictors)])
    values, vectors = np.linalg.eigh(family.coupling(n_predictors))
    return np.asarray(vectors / np.sqrt(values))


@dataclass(frozen=True, eq=False)
class Centred:
    """Coordinates that are the coefficients of (column - centre) / size. Those of size 0 stay 0."""

    centres: Vector  # 0 for the intercept, and for all columns if there is none
    sizes: Vector

    @classmethod
    def standardising(cls, moments: Moments, intercept: bool) -> Self:
        """Those of columns with the mean 0 and the deviation 1, or else the mean square 1."""
        means, deviations = moments.means, moments.deviations
        if intercept:
            return cls(np.append(0, means[1:]), np.append(1, deviations[1:]))
        return cls(0 * means, np.hypot(deviations, means))

    @cached_property
    def units(self) -> Matrix:
        return 1 / np.where(self.sizes > 0, self.sizes, np.inf)[:, None]

    def times(self, step: Matrix) -> Matrix:
        change: Matrix = self.units * step
        change[:1] -= self.centres @ change
        return change

    def transposed_times(self, gradient: Matrix) -> Matrix:
        turned: Matrix = self.units * (gradient - self.centres[:, None] * gradient[:1])
        return turned

    def solve(self, change: Matrix) -> Matrix:
        step: Matrix = change * self.sizes[:, None]
        step[:1] += self.centres @ change * self.sizes[:1, None]
        return step


@dataclass(frozen=True, slots=True, eq=False)
class WithGaps:
    """Second derivatives summed over rows, with those by the gaps between ordered classes."""

    common: Sandwich  # by the coefficients that all linear predictors share
    cross: Matrix  # by column and gap
    own: Matrix  # by two gaps

    @classmethod
    def of(cls, common: Sandwich, batch: Batch, found: Cumulative) -> Self:
        cross = batch.x.T @ batch.weighted(found.with_common_change())
        return cls(common, cross[:, 1:], found.total(batch.weights)[1:, 1:])

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.common + other.common, self.cross + other.cross, self.own + other.own
        )


class Frame:
    """Leads from the columns of X to the coordinates, and back."""

    def __init__(
        self,
        n_columns: int,
        plain: Indices,
        mixing: Matrix,
        terms: Sequence[TermPenalty] = (),
        absorbed: Sequence[int] = (),
        scaling: Centred | None = None,
        working: Indices | None = None,
    ) -> None:
        """`plain` are the other columns that may have a coefficient, in the units of `scaling`.

        `absorbed` holds each category's number of levels. The linear predictors are `mixing`
        times the joint coordinates. `working` are the design's columns that X has, if not all.
        """
        self.n_columns, self.plain, self.mixing, self.scaling = n_columns, plain, mixing, scaling
        self.absorbed, self.n_joint, self.working = tuple(absorbed), mixing.shape[1], working
        self.eliminated = eliminated_term(terms, absorbed)
        self.terms = sorted(terms, key=lambda term: term is self.eliminated)
        # The intercepts of ordered classes, each less the first.
        self.n_gaps = max(len(mixing) - self.n_joint, 0)
        self.gaps = slice(len(plain), len(plain) + self.n_gaps)
        ends = np.cumsum([self.gaps.stop, *(term.n_coordinates for term in self.terms)]).tolist()
        self.size: int = (ends[-1] + sum(absorbed)) * self.n_joint
        self.n_dense: int = ends[-2 if self.eliminated else -1] * self.n_joint
        # By term: its coordinates, and its strengths.
        self._spans = [slice(a, b) for a, b in pairwise(ends)]
        self.coordinates = [slice(a * self.n_joint, b * self.n_joint) for a, b in pairwise(ends)]
        counts = np.cumsum([0, *(term.n_strengths for term in self.terms)]).tolist()
        self.strengths = [slice(a, b) for a, b in pairwise(counts)]
        self._is_identity = len(plain) == n_columns and scaling is None and not self.n_gaps

    @classmethod
    def identity(cls, size: int) -> Self:
        """One whose coordinates are the coefficients of so many columns."""
        return cls(size, np.arange(size), np.eye(1))

    @cached_property
    def tuned_blocks(self) -> TunedBlocks | None:
        """The penalties of its terms."""
        size = self.size // self.n_joint
        return (
            TunedBlocks.of(self.terms, self.gaps.stop, size, self.n_joint) if self.terms else None
        )

    @cached_property
    def blocks(self) -> Indices | None:
        """By level of the eliminated term: its columns."""
        return None if self.eliminated is None else self.eliminated.columns

    def coefficients(self, point: Matrix) -> Matrix:
        """By column, and by linear predictor and then whatever the point's columns are."""
        if self.n_joint > 1:
            size, width = len(point) // self.n_joint, point.shape[1]
            mixed = self.mixing @ point.reshape(size, self.n_joint, width)
            point = mixed.reshape(size, len(self.mixing) * width)
        if self._is_identity:
            return point
        coef, first = np.zeros((self.n_columns, point.shape[1])), point[: len(self.plain)]
        coef[self.plain] = first if self.scaling is None else self.scaling.times(first)
        for term, at in zip(self.terms, self._spans, strict=True):
            own = point[at].reshape(len(term.places), term.weights.shape[2], point.shape[1])
            coef[term.columns] = own if term.basis is None else term.basis @ own
        found = absorb_into(coef, self.absorbed, point[len(point) - sum(self.absorbed) :])
        if self.n_gaps:
            found = np.tile(found, len(self.mixing))
            found[0, point.shape[1] :] += point[self.gaps].ravel()
        return found

    def point_of(self, coef: Matrix) -> Matrix:
        """The point with these coefficients of the plain columns, and the terms at 0."""
        gaps = coef[0, 1:] - coef[0, 0]
        coef = coef[:, :1] if self.n_gaps else coef
        own = coef[self.plain] if self.scaling is None else self.scaling.solve(coef[self.plain])
        if self.n_joint > 1:
            # Where every class has coordinates, those of the reference stay 0.
            mixed = np.linalg.solve(self.mixing[:, -len(self.mixing) :], own.T).T
            own = np.pad(mixed, ((0, 0), (self.n_joint - len(self.mixing), 0))).reshape(-1, 1)
        point = np.zeros((self.size, own.shape[1]))
        point[: len(own)] = own
        point[self.gaps, 0] = gaps[: self.n_gaps]
        if self.absorbed:
            point[-self.absorbed[-1] :] = coef[0]
        return point

    def gradient(self, by_column: Matrix) -> Matrix:
        """From one by column and linear predictor."""
        found = self.by_coordinate(by_column)
        if self.n_gaps:
            found = found @ self.mixing
            found[self.gaps, 0] = by_column[0, 1:]
        return found if self.n_joint == 1 else (found @ self.mixing).reshape(-1, 1)

    def by_coordinate(self, by_column: Matrix) -> Matrix:
        """From a first axis by column, before any mixing. Gaps get 0."""
        parts = [self._on_dense(by_column, None)]
        if self.eliminated is not None:
            parts.append(_on_term(self.eliminated, by_column[self.eliminated.columns]))
        start = self.n_columns - sum(self.absorbed) + len(self.absorbed)
        for size in self.absorbed:
            rest, start = by_column[start : start + size - 1], start + size - 1
            parts += [by_column[:1] - rest.sum(axis=0), rest]
        return np.concatenate(parts) if parts[1:] else parts[0]

    def hessian(self, sums: Sandwich | WithGaps, curvature: float, noise: float) -> Hessian:
        """From products with a layer for each pair of outcomes. The rest is as in `Hessian`."""
        if isinstance(sums, WithGaps):
            return self._bordered(self.hessian(sums.common, curvature, noise), sums)
        dense = self._joint(self._across(self._across(sums.dense).mT))
        if sums.own is None:
            return Hessian(dense, curvature)
        if self.eliminated is None:
            from leastwise.solvers.core.absorbed import AbsorbedLevels

            levels = AbsorbedLevels(sums.own.ravel(), self.absorbed, sums.pairs)
            return Hessian(dense, curvature, self._across(sums.cross)[0], None, levels, noise)
        basis, own, cross = self.eliminated.basis, sums.own, sums.cross
        if basis is not None:
            own = basis.mT @ own @ basis
        if is_sparse(cross) and cross.nnz < _MOST_SPARSE_SHARE * cross.shape[0] * cross.shape[1]:
            cross = cross @ self._sparse_map
            cross = cross if basis is None else block_diagonal(basis.mT) @ cross
        else:
            cross = self._across(cross.toarray()[None] if is_sparse(cross) else cross)
            if basis is not None:
                by_level = basis.mT @ cross.reshape(len(cross), *basis.shape[:2], cross.shape[2])
                cross = by_level.reshape(len(cross), self.eliminated.n_coordinates, cross.shape[2])
            cross = self._joint(cross)
        return Hessian(dense, curvature, cross, self._joint(own))

    def level_roots(self, factor: Factor) -> Matrix:
        """By linear predictor, eliminated level and column: a root of its own covariance."""
        assert self.eliminated is not None
        assert factor.level_roots is not None
        roots, basis = factor.level_roots, self.eliminated.basis
        mixed = self.mixing @ roots.reshape(len(roots), -1, self.n_joint, roots.shape[2])
        by_predictor = np.moveaxis(mixed, 2, 0)
        return np.asarray(by_predictor if basis is None else basis @ by_predictor)

    def _bordered(self, common: Hessian, sums: WithGaps) -> Hessian:
        """The Hessian with its empty rows and columns at the gaps filled."""
        dense, cross, gaps = common.dense.copy(), common.cross, self.gaps
        top, below = np.split(self.by_coordinate(sums.cross), [len(dense)])
        dense[:, gaps], dense[gaps] = top, top.T
        dense[gaps, gaps] = sums.own
        if cross is not None and is_sparse(cross):
            from scipy.sparse import csr_array

            cross = cross + placed(csr_array(below.T), gaps.start, len(dense)).T
        elif cross is not None:
            cross = np.array(cross)
            cross[:, gaps] = below
        return replace(common, dense=dense, cross=cross)

    @cached_property
    def _sparse_map(self) -> Any:
        from scipy.sparse import csr_array

        assert self.eliminated is not None
        size = self.n_columns - self.eliminated.term.size
        return csr_array(self._across(np.eye(size)[None])[0])

    def _across(self, layers: Matrix) -> Matrix:
        """With the last axis, which lacks the levels' columns, in the dense coordinates."""
        if self._is_identity:
            return layers
        found = self._on_dense(np.concatenate(layers).T, self.eliminated)
        return found.T.reshape(*layers.shape[:2], len(found))

    def _on_dense(self, values: Matrix, lacking: TermPenalty | None) -> Matrix:
        """From a first axis by column, which may lack one term's, to one by dense coordinate."""
        if self._is_identity:
            return values
        first = values[_beside(self.plain, lacking)]
        parts = [first if self.scaling is None else self.scaling.transposed_times(first)]
        parts.append(np.zeros((self.n_gaps, values.shape[1])))
        for term in self.terms[: -1 if self.eliminated else None]:
            parts.append(_on_term(term, values[_beside(term.columns, lacking)]))
        return np.concatenate(parts)

    def _joint(self, layers: Matrix) -> Matrix:
        """The layers' last two axes, each with the joint coordinates within it."""
        if self.n_joint == 1:
            return np.asarray(layers[0])
        size = len(self.mixing) + 1
        cells, (j, k) = np.zeros((*layers.shape[1:], size, size)), np.triu_indices(size, 1)
        cells[..., j, k] = cells[..., k, j] = -np.moveaxis(layers, 0, -1)
        np.einsum("...ii->...i", cells)[:] = -cells.sum(axis=-1)
        mixed = (self.mixing.T @ cells[..., 1:, 1:] @ self.mixing).swapaxes(-2, -3)
        height, width = (size * self.n_joint for size in layers.shape[-2:])
        return np.asarray(mixed.reshape(*mixed.shape[:-4], height, width))


def _beside(columns: Indices, lacking: TermPenalty | None) -> Indices:
    """Where columns lie once one term's are taken out."""
    if lacking is None:
        return columns
    return columns - lacking.term.size * (columns >= lacking.term.stop)


def _on_term(term: TermPenalty, values: Matrix) -> Matrix:
    """From values by copy and column to values by coordinate."""
    own = values if term.basis is None else term.basis.mT @ values
    return own.reshape(term.n_coordinates, values.shape[2])
