"""Whether some direction ranks no row's class below another: then no finite fit exists.

That is a linear programme with a constraint for each row and rival class. It is solved on a few
of them, a pass adds those that the answer violates most, and so on: memory stays flat.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from leastwise.numeric import Mask, Matrix, Vector
from leastwise.summary.batches import Batch, Batches
from leastwise.summary.sums import Sums

_ADDED_PER_PASS = 300
# A margin this far below 0, as a share of the typical score, is an overlap and not rounding.
_SLACK = 1e-10


class Separation:
    def __init__(self, batches: Batches) -> None:
        self._batches = batches
        total, squares, count = batches.reduce(_totals, "Checking").parts
        self._scale = np.sqrt(np.where(squares > 0, squares, count) / count)[:, None]
        self._mean_margin = total / count / self._scale
        self._constraints = np.empty((0, total.size))

    def direction(self, allowed: Mask | None = None) -> Matrix | None:
        """Separating coefficients of the allowed columns, few if possible, or None."""
        from scipy.optimize import linprog

        shape = self._mean_margin.shape
        free = np.broadcast_to(True if allowed is None else allowed[:, None], shape).ravel()
        goal = self._mean_margin.ravel()[free]
        if not goal.any():
            return None
        goal = goal / np.abs(goal).max()
        for _ in range(200):
            # The least 1-norm, of d = u - v with u, v >= 0, for a fixed total margin.
            margins = self._constraints[:, free]
            found = linprog(
                np.ones(2 * len(goal)),
                A_ub=np.hstack([-margins, margins]),
                b_ub=np.zeros(len(margins)),
                A_eq=np.concatenate([goal, -goal])[None],
                b_eq=[1],
                options={"primal_feasibility_tolerance": 1e-10},
            )
            if found.x is None:
                return None
            scaled = np.zeros(free.shape)
            scaled[free] = found.x[: len(goal)] - found.x[len(goal) :]
            direction: Matrix = scaled.reshape(shape) / np.abs(scaled).max() / self._scale
            worst = self._batches.reduce(partial(_worst, direction), "Checking")
            if not len(worst.margins):
                return direction
            added = (worst.constraints / self._scale).reshape(len(worst.margins), -1)
            grown = np.unique(np.vstack([self._constraints, added]), axis=0)
            if len(grown) == len(self._constraints):
                # What is left is the programme's own tolerance.
                return direction if worst.margins[0] > -100 * _SLACK else None
            self._constraints = grown
        return None

    def fewest(self, direction: Matrix, groups: Iterable[Mask]) -> Matrix:
        """A separating direction that needs none of the groups of columns that it can spare."""
        groups = list(groups)
        allowed = np.ones(len(direction), bool)
        used = np.abs(direction * self._scale).max(axis=1)
        for group in sorted(groups, key=lambda group: used[group].max(initial=0)):
            spared = direction if not direction[group].any() else self.direction(allowed & ~group)
            if spared is not None:
                allowed, direction = allowed & ~group, spared
        return direction


@dataclass(frozen=True, slots=True, eq=False)
class _Worst:
    margins: Vector
    constraints: Matrix  # each is columns by scores

    def merge(self, other: Self) -> Self:
        margins = np.concatenate([self.margins, other.margins])
        kept = _lowest(margins)
        return type(self)(
            margins[kept], np.concatenate([self.constraints, other.constraints])[kept]
        )


def _lowest(margins: Vector) -> np.ndarray:
    # Equal margins are nearly always repeats of one row.
    return np.unique(margins, return_index=True)[1][:_ADDED_PER_PASS]


def _totals(batch: Batch) -> Sums:
    # Summed over its rivals, a row's margin counts its own class K - 1 times and others -1.
    counts = batch.y.shape[1] * batch.y[:, 1:] - 1
    return Sums((batch.x.T @ counts, np.square(batch.x).sum(axis=0), len(batch.x)))


def _worst(direction: Matrix, batch: Batch) -> _Worst:
    scores = np.hstack([np.zeros((len(batch.x), 1)), batch.x @ direction])
    margins = (scores * batch.y).sum(axis=1, keepdims=True) - scores
    rows, rivals = np.nonzero(margins < -_SLACK)
    kept = _lowest(margins[rows, rivals])
    rows, rivals = rows[kept], rivals[kept]
    signs = (batch.y[rows] - np.eye(batch.y.shape[1])[rivals])[:, 1:]
    return _Worst(margins[rows, rivals], batch.x[rows][:, :, None] * signs[:, None, :])
