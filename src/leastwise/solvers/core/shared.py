"""A loss over rows that overlap with others, as the training sides of folds do.

With many rows the folds' fits lie close together, so a pass that one of them needed will do for the
others. It is always summed over a split's own training rows.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from leastwise.numeric import Matrix
from leastwise.solvers.core.hessian import Hessian
from leastwise.solvers.core.loss import Expansion, RowsLoss
from leastwise.solvers.problem import SharedSums


@dataclass(frozen=True, eq=False)
class SharedLoss(RowsLoss):
    """Every expansion has its Hessian, and is kept for the others."""

    shared: SharedSums

    @classmethod
    def of(cls, loss: RowsLoss, shared: SharedSums) -> Self:
        return cls(loss.batches, loss.family, loss.frame, loss.unit, loss.n_rows, shared)

    def expand(self, point: Matrix, *, curvature: bool) -> Expansion:
        return self.read(point, self.shared.at(self.frame.coefficients(point)))

    def nearest(self, point: Matrix, metric: Hessian | None = None) -> Expansion:
        """The expansion that costs no pass and is nearest to a point."""
        frame, known = self.frame, self.shared.known
        if not known:
            return self.expand(point, curvature=True)
        assert frame.scaling is not None
        # Of the points that give each of the known coefficients, those nearest to this one.
        gaps = frame.scaling.solve(np.hstack([coef - frame.coefficients(point) for coef in known]))
        moves = gaps.reshape(len(gaps), len(known), -1) @ np.linalg.pinv(frame.mixing).T
        moves = moves.swapaxes(1, 2).reshape(len(point), -1)
        best = int(((moves if metric is None else metric @ moves) * moves).sum(axis=0).argmin())
        return self.read(point + moves[:, [best]], self.shared.at(known[best]))
