"""The lasso beside an exact quantile, as added rows.

The pinball losses of t and of -t add up to |t|. So each column gets two rows with the response 0.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from leastwise.design.matrix import DesignMatrix
from leastwise.numeric import Matrix
from leastwise.solvers.direct.linear import LinearFit
from leastwise.solvers.problem import Problem
from leastwise.summary.batches import Batch, Batches
from leastwise.summary.moments import summary_moments
from leastwise.summary.qr import QRSummary
from leastwise.summary.sums import S

# Of the largest standardised coefficient, or of the response's spread.
_ROUNDING = 1e-12


@dataclass(frozen=True, slots=True, eq=False)
class PenaltyRows:
    batch: Batch
    linear: LinearFit  # with them, so that no column depends on the others
    least: Matrix  # by column: a coefficient below this is rounding

    @classmethod
    def of(cls, problem: Problem, linear: LinearFit) -> Self:
        design, moments = problem.design, summary_moments(problem.design, linear.summary)
        x = np.diag(moments.deviations)[moments.deviations > 0]
        x, y = np.vstack([x, -x]), np.zeros((2 * len(x), problem.n_predictors))
        weights = np.full(len(x), problem.strength.lasso)
        added = QRSummary(np.pad(x, ((0, 0), (0, design.width - x.shape[1]))), 0)
        spread = np.hypot(moments.response_deviations, moments.response_means).max()
        least = _ROUNDING * spread / np.where(moments.deviations > 0, moments.deviations, np.inf)
        batch = Batch(DesignMatrix(x), y, weights, place=(2**31, 0))
        with_rows = problem.solve_linear(linear.summary.merge(added))
        return cls(batch, replace(with_rows, penalty=linear.penalty), least[:, None])

    def after(self, batches: Batches) -> Batches:
        """Those rows, and then these."""
        return _Extended(batches, self.batch)

    def with_zeros(self, coef: Matrix) -> Matrix:
        """The coefficients, with exact zeros where the fit passes through these rows."""
        return np.where(np.abs(coef) < self.least, 0, coef)


class _Extended(Batches):
    def __init__(self, batches: Batches, added: Batch) -> None:
        self._batches, self._added = batches, added

    def reduce(self, step: Callable[[Batch], S], label: str) -> S:
        return self._batches.reduce(step, label).merge(step(self._added))

    def gathered(self) -> list[Batch]:
        each = [*self._batches.gathered(), self._added]
        return [Batch(DesignMatrix(b.x.dense()), b.target, b.weights_or_ones) for b in each]
