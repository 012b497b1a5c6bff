"""REML for a quadratic expansion, by the iteration of Fellner and Schall. It needs no rows.

At the maximum, each penalty's value over the dispersion equals the degrees of freedom that it
leaves. So each step multiplies a strength by the ratio of the two.
"""

from dataclasses import dataclass

import numpy as np

from leastwise.numeric import Matrix, Vector
from leastwise.solvers.core.inner import Step, minimum

# In a pool, each term counts as if it had this many more degrees of freedom at the pool's strength.
_POOL_WEIGHT = 1.0
_LEAST_POOLED = 1e-3  # a strength that expects effects of about 30 on the scale of the link
_LONGEST_STEP = 4.0  # of a strength's logarithm
_MOST_STRETCH, _STRETCH_GROWTH = 1_000.0, 2.0
_NEGLIGIBLE = 1e-9  # degrees of freedom
_LEAST_ERROR = 1e-15  # as a share of the squared error that it is taken from


@dataclass(frozen=True, slots=True, eq=False)
class Reml:
    """What REML needs beside a step."""

    n_rows: float
    # Noise below this is rounding, which no term should follow.
    least_dispersion: Vector | float = 0.0
    # The gradient of the Hessian's log-determinant, where the curvature depends on the point.
    log_det_gradient: Matrix | None = None

    def dispersion(self, step: Step) -> Vector:
        """By response, at the end of a step."""
        pearson = step.expansion.pearson
        if pearson is None:
            return np.ones(1)
        error = np.maximum(pearson - 2 * step.saved, _LEAST_ERROR * pearson)
        residual_df = max(self.n_rows - step.effective_df, _NEGLIGIBLE)
        return np.asarray(np.maximum(error / residual_df, self.least_dispersion))

    def maximise(
        self, step: Step, tolerance: float, most_steps: int, longest_fall: float
    ) -> tuple[Step, int, float]:
        """The step at the best strengths, how many changes led there, and the next one's size.

        Sizes are in degrees of freedom. It stops early once the logarithm of a strength has fallen
        by `longest_fall`.
        """
        least = step.penalty.strengths * np.exp(-longest_fall)
        before = taken = 0 * least
        stretch: Vector = np.ones(len(least))
        for count in range(most_steps + 1):
            changes, held = self._changes(step)
            # A term with next to no degrees of freedom may still be on its way back.
            reach = np.minimum(held, 1) + (changes < 0) * tolerance**0.5
            size = float((np.abs(changes) * np.maximum(reach, np.sqrt(held))).max())
            if size < tolerance or count == most_steps or (step.penalty.strengths <= least).any():
                break
            if count:
                # The plain changes crawl where a term fades. The secant says how far to go.
                shrinkage = (before - changes) / np.where(taken == 0, np.inf, taken)
                most = np.minimum(_STRETCH_GROWTH * stretch, _MOST_STRETCH)
                stretch = np.where(changes * before > 0, 1 / np.clip(shrinkage, 1 / most, 1), 1)
            before, taken = changes, np.clip(changes * stretch, -_LONGEST_STEP, _LONGEST_STEP)
            penalty = step.penalty.retuned(
                np.maximum(step.penalty.strengths * np.exp(taken), least)
            )
            step = minimum(step.expansion, step.hessian, penalty, step.point)
        return step, count, size

    def _changes(self, step: Step) -> tuple[Vector, Vector]:
        """By strength: Fellner and Schall's change of its logarithm, and the df that it holds."""
        blocks, strengths, point = step.penalty.blocks, step.penalty.strengths, step.point
        assert blocks is not None
        determined, diagonal = step.degrees_of_freedom, step.factor.diagonal
        shares = determined / np.where(diagonal > 0, diagonal, np.inf)[: len(determined)]
        dispersion = self.dispersion(step)
        squares = np.square(point) / np.where(dispersion > 0, dispersion, np.inf)
        allowed = held = strengths * blocks.by_strength(shares)
        spent = strengths * blocks.by_strength(squares.mean(axis=1))
        if self.log_det_gradient is not None:
            moved = step.factor.solve(self.log_det_gradient) * point
            drift = strengths * blocks.by_strength(moved[:, 0])
            allowed, spent = allowed + np.maximum(drift, 0), spent + np.maximum(-drift, 0)
        pools = blocks.pools
        means = np.bincount(pools, np.log(strengths))[pools] / np.bincount(pools)[pools]
        lent = np.where(pools > 0, _POOL_WEIGHT, 0)
        allowed, spent = allowed + lent, spent + lent * strengths / np.exp(means)
        if step.expansion.pearson is None:
            # Where classes are separated REML has no maximum. A pool stops short of infinity.
            allowed = np.maximum(allowed, (pools > 0) * spent * _LEAST_POOLED / strengths)
        changes = np.log((allowed + _NEGLIGIBLE**2) / (spent + _NEGLIGIBLE**2))
        # A term that is gone stays so.
        return np.where(held < _NEGLIGIBLE, np.minimum(changes, 0), changes), held
