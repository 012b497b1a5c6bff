"""The coordinates of a penalised fit, in which every penalty that REML tunes is diagonal.

They run over the unpenalised columns, then each term, and last the levels of the largest shrunk
category, which are eliminated. Arrays are by coordinate, joint linear predictor (those of classes)
and separate response (those of least squares).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from leastwise.numeric import Indices, Matrix, Vector
from leastwise.penalties.terms import TermPenalty
from leastwise.solvers.reml.sums import Products, contrasts

_ELIMINATED_FROM = 30  # levels


@dataclass(frozen=True, slots=True, eq=False)
class FreeColumns:
    """The columns of no penalised term."""

    columns: Indices
    basis: Matrix  # it leaves out those that depend on others
    ridge: Matrix  # the Hessian of a fixed penalty, in that basis


@dataclass(frozen=True, slots=True, eq=False)
class Curvature:
    """The loss's Hessian. Each level's predictors are turned so that `own` is all of its block."""

    dense: Matrix
    cross: Matrix
    own: Vector
    turns: Matrix


def eliminated(penalties: Sequence[TermPenalty]) -> TermPenalty | None:
    """The shrunk term with the most levels, if they are many."""
    many = [p for p in penalties if p.basis is None and p.term.size >= _ELIMINATED_FROM]
    return max(many, key=lambda penalty: penalty.term.size, default=None)


def level_columns(penalties: Sequence[TermPenalty]) -> slice:
    """Those of the eliminated term, which may be none."""
    largest = eliminated(penalties)
    return slice(0, 0) if largest is None else largest.term.columns


def standardised(
    penalties: Sequence[TermPenalty], products: Products, totals: Vector, weight: float
) -> list[TermPenalty]:
    """As `TermPenalty.standardised`, from the sums of all the columns."""
    levels, found = level_columns(penalties), []
    for penalty in penalties:
        start = penalty.term.start
        if start >= levels.stop:
            start -= levels.stop - levels.start
        own = slice(start, start + penalty.term.size)
        gram = None if penalty.basis is None else products.dense[0, own, own] / weight
        found.append(penalty.standardised(gram, totals[penalty.term.columns] / weight))
    return found


class Frame:
    """Leads from the design's columns to the coordinates, and back."""

    def __init__(
        self, free: FreeColumns, penalties: Sequence[TermPenalty], coupling: Matrix
    ) -> None:
        """`coupling` is the family's, for its joint linear predictors."""
        largest = eliminated(penalties)
        self.free, self.levels = free, level_columns(penalties)
        self.penalties = sorted(penalties, key=lambda penalty: penalty is largest)
        self.n_columns = len(free.columns) + sum(p.term.size for p in penalties)
        values, vectors = np.linalg.eigh(coupling)
        self.mixing: Matrix = vectors / np.sqrt(values)
        self.n_joint = len(coupling)

        sizes = [free.basis.shape[1], *(p.weights.shape[1] for p in self.penalties)]
        ends = np.cumsum([0, *sizes]).tolist()
        self.size: int = ends[-1]
        self.n_dense: int = self.size - (self.levels.stop - self.levels.start)
        self.n_free, *_ = sizes
        # By penalty: its coordinates, and its strengths.
        self.coordinates = [slice(a, b) for a, b in pairwise(ends[1:])]
        counts = np.cumsum([0, *(len(p.weights) for p in self.penalties)]).tolist()
        self.strengths = [slice(a, b) for a, b in pairwise(counts)]
        self.pools = [p.pool for p in self.penalties for _ in p.weights]
        # The penalties' weights that are not 0, each with its strength and its coordinate.
        entries = [
            (k + own.start, j + at.start, p.weights[k, j])
            for p, own, at in zip(self.penalties, self.strengths, self.coordinates, strict=True)
            for k, j in [np.nonzero(p.weights)]
        ]
        none = np.empty(0, np.intp)
        self._owners, self._places, self._weights = (
            np.concatenate(parts) for parts in zip((none, none, none), *entries, strict=True)
        )

    def diagonal(self, strengths: Vector) -> Vector:
        """The penalty on each coordinate."""
        weights = self._weights * strengths[self._owners]
        return np.bincount(self._places, weights, self.size).astype(float)

    def by_strength(self, values: Vector) -> Vector:
        """For each penalty of strength 1, its weighted sum of a value for each coordinate."""
        weights = self._weights * values[self._places]
        return np.bincount(self._owners, weights, len(self.pools)).astype(float)

    def coefficients(self, point: Matrix) -> Matrix:
        """By column and linear predictor; or by column and whatever else the last axis holds."""
        columns = np.empty((self.n_columns, point.shape[1] * point.shape[2]))
        flat = (self.mixing @ point if self.n_joint > 1 else point).reshape(self.size, -1)
        columns[self.free.columns] = self.free.basis @ flat[: self.n_free]
        for p, at in zip(self.penalties, self.coordinates, strict=True):
            columns[p.term.columns] = flat[at] if p.basis is None else p.basis @ flat[at]
        return columns

    def point_of(self, free: Matrix) -> Matrix:
        """Where the free columns have these coefficients, and the penalised terms are 0."""
        point = np.zeros((self.size, self.n_joint, 1))
        own = np.linalg.lstsq(self.free.basis, free)[0]
        point[: self.n_free] = np.linalg.solve(self.mixing, own[:, :, None])
        return point

    def gradient(self, by_column: Matrix) -> Matrix:
        """From one by column and linear predictor."""
        found = self._pulled(by_column, self.penalties).reshape(self.size, self.n_joint, -1)
        return self.mixing.T @ found

    def curvature(self, products: Products) -> Curvature:
        """From the products of the design's columns."""
        directions = contrasts(self.n_joint) @ self.mixing
        shares = directions[:, :, None] * directions[:, None]
        dense = np.array([self._from_dense(self._from_dense(gram).T) for gram in products.dense])
        cross = np.array([self._from_dense(layer.T).T for layer in products.cross])
        if self.n_joint == 1:
            return Curvature(dense[0], cross[0], products.own[0], np.ones((len(cross[0]), 1, 1)))
        size = self.n_dense * self.n_joint
        own, turns = np.linalg.eigh(np.tensordot(products.own, shares, (0, 0)))
        dense, cross = (np.tensordot(a, shares, (0, 0)).swapaxes(1, 2) for a in (dense, cross))
        cross = turns.swapaxes(1, 2) @ cross.reshape(len(turns), self.n_joint, size)
        return Curvature(dense.reshape(size, size), cross.reshape(-1, size), own.ravel(), turns)

    def _from_dense(self, values: Matrix) -> Matrix:
        """As `_pulled`, where the first axis lacks the eliminated levels."""
        n_levels = self.size - self.n_dense
        return self._pulled(values, self.penalties[:-1] if n_levels else self.penalties, n_levels)

    def _pulled(self, values: Matrix, penalties: Sequence[TermPenalty], gap: int = 0) -> Matrix:
        """The first axis in coordinates. Columns after the levels lie `gap` earlier in it."""
        after, free = self.levels.start, self.free.columns
        parts: list[Matrix] = [
            self.free.basis.T @ values[np.where(free >= after, free - gap, free)]
        ]
        for p in penalties:
            start = p.term.start - gap if p.term.start >= after else p.term.start
            own = values[start : start + p.term.size]
            parts.append(own if p.basis is None else p.basis.T @ own)
        return np.concatenate(parts)
