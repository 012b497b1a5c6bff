"""Mini-batch SGD and Adam, an epoch at a time.

An epoch draws its rows from the whole table, so the table's order does not matter. Each
mini-batch's gradient is corrected by how far that same batch was from the full gradient when the
epoch began (SVRG), so the noise dies away near the minimum and the rate need not.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from leastwise.numeric import Matrix
from leastwise.solvers.descent.cost import Cost
from leastwise.solvers.descent.objective import Likelihood, Point
from leastwise.solvers.scaling import Scaling
from leastwise.summary.batches import Batch

_STEPS_PER_EPOCH = 512
_HELD_CELLS = 8_000_000


class Adam:
    """Each weight's mean gradient over its root mean square, both with fading memory."""

    def __init__(self) -> None:
        self._steps = 0
        self._mean: Matrix = np.zeros(1)
        self._square: Matrix = np.zeros(1)

    def direction(self, gradient: Matrix) -> Matrix:
        self._steps += 1
        self._mean = 0.9 * self._mean + 0.1 * gradient
        self._square = 0.999 * self._square + 0.001 * np.square(gradient)
        size = np.sqrt(self._square / (1 - 0.999**self._steps))
        # Relative to the largest, so that it does not depend on the response's unit.
        size += 1e-8 * size.max(axis=0) + np.finfo(float).tiny
        direction: Matrix = self._mean / (1 - 0.9**self._steps) / size
        return direction

    def halt(self) -> None:
        self._mean = np.zeros(1)


@dataclass(frozen=True, slots=True, eq=False)
class MiniBatches:
    cost: Cost
    rows: Likelihood
    scaling: Scaling
    size: int
    seed: int

    def descend(
        self, rate: float, adam: Adam | None, adaptive: bool, point: Point
    ) -> Iterator[Point]:
        """If `adaptive`, an epoch that raises the cost is undone and the rate is halved."""
        batches, random = self.rows.batches, np.random.default_rng(self.seed)
        most = min(_STEPS_PER_EPOCH * self.size, max(_HELD_CELLS / batches.row_entries, self.size))
        share = most / batches.n_rows
        whole = batches.draw(1.0, 0) if share >= 1 else None
        ceiling = math.inf if adam else rate
        while True:
            drawn = whole or batches.draw(share, int(random.integers(2**62)))
            shuffled = drawn.take(random.permutation(len(drawn.y)))
            trial = self.cost.at(self._epoch(shuffled, point, rate, adam))
            if not adaptive or trial.value <= point.value * (1 + 1e-13):
                point, rate = trial, min(rate * 1.1, ceiling) if adaptive else rate
            else:
                rate /= 2
                adam = adam if adam is None or math.isfinite(trial.value) else Adam()
                if adam is not None:
                    adam.halt()
            yield point

    def _epoch(self, rows: Batch, anchor: Point, rate: float, adam: Adam | None) -> Matrix:
        family, weight, coef = self.rows.family, self.cost.moments.weight, anchor.coef
        anchored = family.derivatives(rows.eta(coef), rows.y).residuals
        stands_for = self.rows.batches.n_rows / max(min(self.size, len(rows.y)), 1)
        for start in range(0, len(rows.y), self.size):
            chosen = slice(start, start + self.size)
            batch = rows.take(chosen)
            change = anchored[chosen] - family.derivatives(batch.eta(coef), batch.y).residuals
            gradient = anchor.gradient + stands_for * (batch.x.T @ batch.weighted(change))
            if self.rows.penalty:
                gradient += self.rows.penalty_gradient(coef - anchor.coef)
            step = self.scaling.transposed_times(gradient) / weight
            coef = coef - self.scaling.times(rate * (adam.direction(step) if adam else step))
        return coef
