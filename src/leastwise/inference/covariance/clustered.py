"""Errors that allow the rows of a cluster to be related in any way. One more pass for each way."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import msgspec
import numpy as np

from leastwise.design.categorical import Category
from leastwise.design.expansion import Expansion
from leastwise.design.rows import Rows
from leastwise.errors import FitError
from leastwise.inference.covariance.covariance import Covariance, Uncertainty
from leastwise.inference.covariance.sandwich import Sandwich, residual_df, sandwiched
from leastwise.notes import Note, listing
from leastwise.numeric import Indices, Matrix
from leastwise.penalties.terms import is_unpenalised
from leastwise.solvers.problem import Problem
from leastwise.solvers.solution import Solution
from leastwise.summary.dataset import Dataset, chunk_rows
from leastwise.summary.grouped import GroupSums

_FEW_CLUSTERS = 20
_CHUNK_CELLS = 2_000_000
# A clustered error this far below the classical one is looked into. It means nothing if the
# coefficient rests on effectively fewer than so many clusters.
_SUSPICIOUS, _TOO_FEW = 0.5, 2.5
_MATERIAL = 1e-6


@dataclass(frozen=True)
class Clustered(Covariance):
    """The sandwich over clusters, times G/(G - 1)·(n - 1)/(n - p).

    Two ways give V(A) + V(B) - V(A∩B), each with its own G.
    """

    ways: Sequence[Category]

    def estimate(
        self, problem: Problem, solution: Solution, classical: Uncertainty
    ) -> tuple[Uncertainty | None, list[Note]]:
        fewest, notes = min(self.ways, key=lambda way: len(way.levels)), []
        name, count = fewest.name, len(fewest.levels)
        if count < 2:
            raise FitError(
                f'all rows are in one cluster of "{name}".\nClustered errors need several.'
            )
        if count < _FEW_CLUSTERS:
            message = (
                f"With only {count} clusters, clustered errors are unsure and often too small."
            )
            notes.append(Note("few-clusters", message, (name,)))

        sandwich, rows = Sandwich.of(problem, solution), problem.rows
        each = [_meat(sandwich, rows.dataset, [way]) for way in self.ways]
        meat = sum(each[1:], each[0])
        if len(each) > 1:
            meat = meat - _meat(sandwich, rows.dataset, self.ways)
        df = residual_df(problem, solution, classical) + self._nested_df(problem)
        found = sandwiched(classical, meat, (rows.n_rows - 1) / df, classical.df and count - 1)
        if len(each) > 1 and _is_indefinite(meat):
            found = _with_surplus(found, classical, meat)
            message = (
                "Two-way clustering gave some combinations of the coefficients a negative "
                "variance. A coefficient that has one gets no error; tests of terms and intervals "
                "of predictions take it as 0. Compare the errors with those of each way alone."
            )
            notes.append(Note("indefinite-errors", message, tuple(w.name for w in self.ways)))
        for way in self.ways:
            notes += _degenerate_notes(problem, sandwich, classical, found, way)
        return found, notes

    def _nested_df(self, problem: Problem) -> int:
        """Absorbed effects that lie within the clusters cost the clusters no freedom."""
        dataset, nested = problem.rows.dataset, 0
        for effect in (c for c in problem.design.categories if c.role == "absorbed"):
            if any(is_nested(dataset, effect, way) for way in self.ways):
                # Of two that are, the coarser usually adds nothing to the finer.
                nested = max(nested, len(effect.levels) - 1)
        return nested


def _meat(sandwich: Sandwich, dataset: Dataset, ways: Sequence[Category]) -> Matrix:
    """The products of the whitened totals of the clusters that these ways cut, times G/(G - 1)."""
    n_clusters, root = math.prod(len(way.levels) for way in ways), sandwich.root
    # Totals of many indicators stay sparse until they are whitened, a slice at a time.
    late = sandwich.is_sparse and root.shape[1] > sandwich.encoder.design.row_entries
    width = sandwich.encoder.design.row_entries if late else root.shape[1] * sandwich.coef.shape[1]
    size = max(chunk_rows(2 * width), min(2 * n_clusters, _CHUNK_CELLS // max(width, 1)))
    step = partial(_sparse_totals if late else _white_totals, sandwich, ways)
    totals, meat = dataset.reduce(step, size, "Standard errors"), np.zeros(())
    slice_size = _CHUNK_CELLS // (root.shape[1] * sandwich.coef.shape[1] + 1) + 1
    for start in range(0, len(totals.groups), slice_size):
        sums = totals.sums[start : start + slice_size]
        if late:
            each = range(0, sums.shape[1], len(root))
            white = np.array([sums[:, first : first + len(root)] @ root for first in each])
        else:
            white = sums.swapaxes(0, 1)
        meat = meat + white.swapaxes(1, 2) @ white
    count = len(totals.groups) if len(ways) > 1 else n_clusters
    return meat * count / (count - 1)


def _clusters(ways: Sequence[Category], rows: Rows) -> tuple[Indices, int | None]:
    """Each row's cluster, and how many there are if all are known to occur."""
    if len(ways) == 1:
        return ways[0].codes(rows), len(ways[0].levels)
    return ways[0].codes(rows) * len(ways[1].levels) + ways[1].codes(rows), None


def _white_totals(sandwich: Sandwich, ways: Sequence[Category], rows: Rows) -> GroupSums:
    clusters, count = _clusters(ways, rows)
    return GroupSums.of(clusters, sandwich.gradients(rows).swapaxes(0, 1), count)


def _sparse_totals(sandwich: Sandwich, ways: Sequence[Category], rows: Rows) -> GroupSums:
    from scipy import sparse

    (x, residuals, _), (clusters, count) = sandwich.linearised(rows), _clusters(ways, rows)
    gradients = sparse.hstack([sparse.diags_array(r) @ x for r in residuals.T], format="csr")
    return GroupSums.of(clusters, gradients, count)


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


def _degenerate_notes(
    problem: Problem, sandwich: Sandwich, classical: Uncertainty, found: Uncertainty, way: Category
) -> Iterator[Note]:
    """The fit makes the residuals of a cluster cancel along any direction that only it informs."""
    design = problem.design.without_absorbed()
    expansion, listed = Expansion(design), design.x
    errors, usual = (expansion.row_norms(u.root(0)[listed]) for u in (found, classical))
    suspects = np.flatnonzero((errors < _SUSPICIOUS * usual) & is_unpenalised(design))
    suspects = suspects[suspects >= design.intercept][: _CHUNK_CELLS // len(way.levels) + 1]
    if not len(suspects):
        return
    # Each row's influence on these coefficients, and from that each cluster's share in them.
    root = classical.roots[0]
    directions = expansion.times(root[listed])[suspects] / usual[suspects, None]
    step = partial(_influences, sandwich, way, root @ directions.T)
    size = chunk_rows(len(suspects) + sandwich.encoder.design.row_entries)
    shares = problem.rows.dataset.reduce(step, size, "Standard errors").sums
    n_effective = np.square(shares.sum(axis=0)) / np.square(shares).sum(axis=0)
    if names := [design.names[j] for j in suspects[n_effective < _TOO_FEW]]:
        message = (
            f"The clustered errors and p-values of {listing(names)} mean nothing: they rest on one "
            f"or two clusters of {way.name}, whose residuals the fit makes cancel. Comparing "
            "clusters needs several on each side. If these are only controls, ignore their rows."
        )
        yield Note("degenerate-errors", message, tuple(names))


def _influences(sandwich: Sandwich, way: Category, directions: Matrix, rows: Rows) -> GroupSums:
    x, _, curvature = sandwich.linearised(rows)
    weights = (
        curvature[:, -1:] if rows.weights is None else curvature[:, -1:] * rows.weights[:, None]
    )
    return GroupSums.of(way.codes(rows), weights * np.square(x @ directions), len(way.levels))


def _is_indefinite(meat: Matrix) -> bool:
    values = np.linalg.eigvalsh(meat)
    return bool((values < -_MATERIAL * values.max(initial=0)).any())


def _with_surplus(found: Uncertainty, classical: Uncertainty, meat: Matrix) -> Uncertainty:
    values, vectors = np.linalg.eigh(meat)
    positive, negative = (vectors * np.sqrt(np.maximum(v, 0))[:, None] for v in (values, -values))
    negative = negative[:, :, (values < 0).any(axis=0)]
    return msgspec.structs.replace(
        found, roots=classical.roots @ positive, surplus=classical.roots @ negative
    )
