"""Scores models too wide for summaries: descent on each split, warm-started down the penalties."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from leastwise.design.encode import Encoder
from leastwise.families.family import Family
from leastwise.formula.terms import Formula
from leastwise.numeric import Matrix, Vector
from leastwise.penalties.quadratic import Ridge, WidePenalty
from leastwise.selection.plan import Plan, Split
from leastwise.selection.scores import FoldLosses, Scorer
from leastwise.selection.union import UnionDesign
from leastwise.solvers.descent.wide import PathPoint, ridge_path
from leastwise.summary.batches import Batch, Batches
from leastwise.summary.sums import Sums

# Of the coefficients. The losses get two digits more, far beyond their standard errors.
_TOLERANCE = 1e-3


class WideScorer:
    def __init__(
        self, plan: Plan, union: UnionDesign, family: Family, ridge: Ridge, narrow: Scorer
    ) -> None:
        """`narrow` scores those of the pool's formulas that are not wide."""
        self._plan, self._pool, self._family, self._ridge = plan, union, family, ridge
        self._narrow = narrow
        self._tables: dict[Formula, _Table] = {}

    def outcome(self, formula: Formula, strengths: Vector, splits: Sequence[Split]) -> FoldLosses:
        if formula not in self._pool.wide:
            return self._narrow.outcome(formula, strengths, splits)
        table = self._table(formula)
        losses, sizes = np.full((2, len(splits), len(strengths)), np.nan), []
        alive, masks = sorted(strengths.tolist(), reverse=True), self._masks(splits)
        for k, split in enumerate(splits):
            # Nested validation meets each training side twice.
            fits = table.fits.setdefault((split.train, split.tiers), {})
            if wanted := [s for s in alive if s not in fits]:
                for s, point in zip(wanted, self._path(table, split, wanted), strict=False):
                    fits[s] = table.losses(point.coef), point.size
            # What fails in one fold is passed over in the rest.
            alive = [s for s in alive if s in fits]
            for s in alive:
                losses[:, k, strengths == s] = (masks[:, k] @ fits[s][0])[:, None]
            sizes.append([fits[s][1] if s in alive else np.nan for s in strengths.tolist()])
        train, held = masks @ table.weights
        return FoldLosses(
            losses[0], losses[1], np.array(sizes), train, held, self.row_counts(splits)[1]
        )

    def row_counts(self, splits: Sequence[Split]) -> tuple[Vector, Vector]:
        return self._narrow.row_counts(splits)

    def coefficients(self, formula: Formula, strengths: Vector, splits: Sequence[Split]) -> Matrix:
        if formula not in self._pool.wide:
            return self._narrow.coefficients(formula, strengths, splits)
        table = self._table(formula)
        return np.array(
            [[point.coef for point in self._path(table, s, strengths.tolist())] for s in splits]
        )

    def _masks(self, splits: Sequence[Split]) -> Matrix:
        """By side, split and cell."""
        return np.array([self._plan.sides(split) for split in splits], float).swapaxes(0, 1)

    def _path(self, table: "_Table", split: Split, strengths: list[float]) -> Iterator[PathPoint]:
        training = table.batches.within(self._plan.sides(split)[0])
        return ridge_path(training, self._family, table.penalty, strengths, _TOLERANCE)

    def _table(self, formula: Formula) -> "_Table":
        if formula not in self._tables:
            every = self._plan.cells(range(self._plan.n_folds))
            encoder = Encoder(self._pool.design_of(formula))
            batches = Batches(self._plan.rows(every), encoder, wide=True)
            step = partial(_by_cell, self._family, self._pool.output_weights[0], len(every))
            weights = batches.reduce(partial(step, None), "Validating").parts[0]
            ridge = self._ridge
            penalty = ridge if ridge.standardize else WidePenalty.printed(ridge, batches.design)
            self._tables[formula] = _Table(batches, penalty, step, weights, {})
        return self._tables[formula]


@dataclass(frozen=True, slots=True, eq=False)
class _Table:
    """A formula's rows. Of its fits only the loss in each cell is kept, which serves any split."""

    batches: Batches
    penalty: Ridge | WidePenalty
    step: partial[Sums]
    weights: Vector  # by cell
    # By training side and strength: those losses, and the size of the fit.
    fits: dict[tuple[tuple[int, ...], int], dict[float, tuple[Vector, float]]]

    def losses(self, coef: Matrix) -> Vector:
        found: Vector = self.batches.reduce(partial(self.step, coef), "Validating").parts[0]
        return found


def _by_cell(
    family: Family, output_weights: Vector, n_cells: int, coef: Matrix | None, batch: Batch
) -> Sums:
    """The sum of the losses; without coefficients, of the weights."""
    assert batch.cells is not None
    values: Vector = np.ones(len(batch.y)) if batch.weights is None else batch.weights
    if coef is not None and family.classifies:
        values = values * family.pull(batch.x @ coef, batch.y).losses
    elif coef is not None:
        values = values * (np.square(batch.y - batch.x @ coef) @ output_weights)
    return Sums((np.bincount(batch.cells, values, n_cells),))
