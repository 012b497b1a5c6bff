"""A likelihood's value and derivatives, fold by fold, so that one pass serves every split."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from leastwise.families.family import Family
from leastwise.numeric import Indices, Matrix
from leastwise.selection.assign import TIERS
from leastwise.selection.scoring.summaries import FEW_CELLS
from leastwise.solvers.core.loss import row_sums
from leastwise.summary.batches import Batch, Batches
from leastwise.summary.sums import Each, Sums, merged

# With more folds, a batch has too few rows of each.
MOST_SHARING_FOLDS = 12
_MOST_KEPT_CELLS = 4 * FEW_CELLS


class FoldSums:
    """Of the first `tiers` tiers of each fold."""

    def __init__(self, batches: Batches, family: Family, n_folds: int, tiers: int) -> None:
        """The rows of each batch must be in the order of their cells."""
        self._batches, self._family = batches, family
        self._ends: Indices = np.add.outer(np.arange(n_folds) * TIERS, [0, tiers])
        self.kept: dict[bytes, tuple[Matrix, Each[Sums]]] = {}

    def at(self, coef: Matrix) -> Each[Sums]:
        """By fold."""
        if (key := coef.tobytes()) in self.kept:
            return self.kept[key][1]
        step = partial(row_sums, self._family, coef, curvature=True)
        found = self._batches.reduce(partial(_by_fold, step, self._ends), "Fitting")
        if (len(self.kept) + 1) * len(self._ends) * coef.size**2 < _MOST_KEPT_CELLS:
            self.kept[key] = coef, found
        return found


@dataclass(frozen=True, slots=True, eq=False)
class SideSums:
    """Those of some folds together."""

    sums: FoldSums
    folds: tuple[int, ...]

    @property
    def known(self) -> list[Matrix]:
        return [coef for coef, _ in self.sums.kept.values()]

    def at(self, coef: Matrix) -> Sums:
        by_fold = self.sums.at(coef).parts
        return reduce(merged, (by_fold[fold] for fold in self.folds))


def _by_fold(step: Callable[[Batch], Sums], ends: Indices, batch: Batch) -> Each[Sums]:
    assert batch.cells is not None
    spans = np.searchsorted(batch.cells, ends).tolist()
    return Each(tuple(step(batch.take(slice(start, stop))) for start, stop in spans))
