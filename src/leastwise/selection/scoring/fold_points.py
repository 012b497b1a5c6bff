"""A likelihood's value and derivatives, fold by fold, so that one pass serves every split.

With many rows the folds' fits lie close together, and an expansion that one of them needed will do
for the others. It is always of a split's own training rows.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from leastwise.families.family import Family
from leastwise.numeric import Matrix
from leastwise.penalties.quadratic import Penalty
from leastwise.selection.assign import TIERS
from leastwise.selection.scoring.summaries import FEW_CELLS
from leastwise.solvers.lasso.losses import SharedPoints
from leastwise.solvers.newton.likelihood import Likelihood, Point
from leastwise.summary.batches import Batch, Batches
from leastwise.summary.sums import Sums

# With more folds, a batch has too few rows of each.
MOST_SHARING_FOLDS = 12
_MOST_KEPT_CELLS = 4 * FEW_CELLS


class FoldPoints:
    """Of the first `tiers` tiers of each fold."""

    def __init__(self, batches: Batches, family: Family, n_folds: int, tiers: int) -> None:
        """The rows of each batch must be in the order of their cells."""
        self._likelihood = Likelihood(_ByFold(batches, n_folds, tiers), family, Penalty(0))
        # Each part of these points has the fold as its first axis.
        self.kept: dict[bytes, Point] = {}

    def at(self, coef: Matrix) -> Point:
        """By fold."""
        if (key := coef.tobytes()) in self.kept:
            return self.kept[key]
        point = self._likelihood.at(coef, curvature=True)
        assert point.hessian is not None
        if (len(self.kept) + 1) * point.hessian.size < _MOST_KEPT_CELLS:
            self.kept[key] = Point(
                coef, point.value, point.loss, point.gradient, None, point.hessian
            )
        return point


class SidePoints(SharedPoints):
    """Those of some folds together."""

    def __init__(self, points: FoldPoints, folds: tuple[int, ...]) -> None:
        self._points, self._folds = points, list(folds)

    @property
    def known(self) -> list[Matrix]:
        return [point.coef for point in self._points.kept.values()]

    def at(self, coef: Matrix) -> Point:
        point = self._points.at(coef)
        loss, gradient, hessian = (
            np.asarray(part)[self._folds].sum(axis=0)
            for part in (point.loss, point.gradient, point.hessian)
        )
        return Point(coef, float(loss), float(loss), gradient, None, hessian)


class _ByFold(Batches):
    """Its passes give sums that have the fold as their first axis."""

    def __init__(self, whole: Batches, n_folds: int, tiers: int) -> None:
        self._whole = whole
        self._ends = np.arange(n_folds)[:, None] * TIERS + [0, tiers]

    def reduce(self, step: Callable[[Batch], Any], label: str) -> Any:
        return self._whole.reduce(partial(_by_fold, step, self._ends), label)


def _by_fold(step: Callable[[Batch], Sums], ends: Matrix, batch: Batch) -> Sums:
    assert batch.cells is not None
    spans = np.searchsorted(batch.cells, ends).tolist()
    each = [step(batch.take(slice(start, stop))).parts for start, stop in spans]
    return Sums(tuple(map(np.array, zip(*each, strict=True))))
