"""REML for a quadratic expansion, by the iteration of Fellner and Schall. It needs no rows.

At the maximum, each penalty's value over the dispersion equals the degrees of freedom that it
leaves. So each step multiplies a strength by the ratio of the two. Related effects take the same
step in matrices, which also turns the axes of their penalty.
"""

from dataclasses import dataclass

import numpy as np

from leastwise.numeric import Matrix, Vector
from leastwise.penalties.penalty import RandomTerm
from leastwise.solvers.core.hessian import products, ratio
from leastwise.solvers.core.inner import Step, minimum

# In a pool, each term counts as if it had this many more degrees of freedom at the pool's strength.
_POOL_WEIGHT = 1.0
_LEAST_POOLED = 1e-3  # a strength that expects effects of about 30 on the scale of the link
_LONGEST_STEP = 4.0  # of a strength's logarithm
_MOST_STRETCH, _STRETCH_GROWTH = 1_000.0, 2.0
_FREE_HESSIANS, _STRIDE_GROWTH = 10, 1.2
_NEGLIGIBLE = 1e-9  # degrees of freedom
_FADED = 1e-7  # those of each level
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
        self, step: Step, tolerance: float, most_steps: int, fall: float, stride: "Stride"
    ) -> tuple[Step, int, float]:
        """The step at the best strengths, how many changes led there, and the next one's size.

        Sizes are in degrees of freedom. It stops early once the logarithm of a strength has fallen
        by `fall`, or moved as far as the `stride` allows for one Hessian.
        """
        limit = stride.limits(step.penalty.strengths)
        least = step.penalty.strengths * np.exp(-np.minimum(fall, limit))
        most = step.penalty.strengths * np.exp(limit)
        before = taken = 0 * least
        stretch: Vector = np.ones(len(least))
        has_crossed = False
        for count in range(most_steps + 1):
            changes, held = self._changes(step)
            axes, turn = {}, 0.0
            for term in (term for term in step.penalty.random if term.is_related):
                changes[term.strengths], axes[term], moved = self._related_change(step, term)
                turn = max(turn, moved)
            if has_crossed:
                stride.bisect(taken, changes)
            changes = np.clip(changes, -limit, limit).clip(-stride.at_kinks, stride.at_kinks)
            # A term with next to no degrees of freedom may still be on its way back.
            reach = np.minimum(held, 1) + (changes < 0) * tolerance**0.5
            size = max(float((np.abs(changes) * np.maximum(reach, np.sqrt(held))).max()), turn)
            at_limit = (step.penalty.strengths <= least) | (step.penalty.strengths >= most)
            if size < tolerance or count == most_steps or at_limit.any():
                break
            if count:
                # The plain changes crawl where a term fades. The secant says how far to go.
                shrinkage = (before - changes) / np.where(taken == 0, np.inf, taken)
                longest = np.minimum(_STRETCH_GROWTH * stretch, _MOST_STRETCH)
                stretch = np.where(changes * before > 0, 1 / np.clip(shrinkage, 1 / longest, 1), 1)
            bound = np.minimum(stride.at_kinks, _LONGEST_STEP)
            before, taken = changes, np.clip(changes * stretch, -bound, bound)
            strengths = np.clip(step.penalty.strengths * np.exp(taken), least, most)
            penalty, free = step.penalty.retuned(strengths, axes), step.factor.is_free
            step = minimum(step.expansion, step.hessian, penalty, step.point)
            has_crossed = not np.array_equal(free, step.factor.is_free)
        return step, count, size

    def _related_change(self, step: Step, term: RandomTerm) -> tuple[Vector, Matrix, float]:
        """The changes of a term's strengths, its new axes, and the size of that turn."""
        allowed = step.factor.determined(term)
        units = np.sqrt(step.penalty.diagonal[term.coordinates]).reshape(term.n_levels, -1, 1)
        effects = step.penalty.rotated(step.point)[term.coordinates]
        noise = np.sqrt(np.where((dispersion := self.dispersion(step)) > 0, dispersion, np.inf))
        whitened = effects.reshape(*units.shape[:2], -1) * units / noise
        spent = products(whitened.reshape(term.n_levels, term.width, -1)) / len(noise)
        deviations = step.penalty.strengths[term.strengths] ** -0.5
        axes = step.penalty.axes.get(term, np.eye(term.width)).copy()
        changes, turn = np.zeros(term.width), 0.0
        for at in term.penalty.related:
            # The root of the covariance is multiplied by the square root of allowed⁻¹·spent.
            held = np.maximum(allowed.diagonal()[at], 0) + _NEGLIGIBLE**2
            sizes = np.sqrt(np.outer(held, held))
            values, vectors = np.linalg.eigh(allowed[at, at] / sizes)
            root = vectors / np.sqrt(np.maximum(values, _LEAST_ERROR))
            ratios, turned = np.linalg.eigh(root.T @ (spent[at, at] / sizes) @ root)
            ratios = ratios.clip(np.exp(-_LONGEST_STEP), np.exp(_LONGEST_STEP))
            root = root @ turned
            growth = (root * np.sqrt(ratios)) @ np.linalg.inv(root) * np.sqrt(held / held[:, None])
            rotation, new, _ = np.linalg.svd(deviations[at, None] * growth)
            axes[at, at] = axes[at, at] @ rotation
            changes[at] = 2 * np.log(deviations[at] / new)
            between = np.abs(np.triu(growth @ growth.T * sizes, 1)).max()
            turn = max(turn, between / held.sum() ** 0.5)
        # A direction that is all but gone keeps enough variance for its axis to be found.
        is_gone = allowed.diagonal() < _FADED * term.n_levels
        return np.where(is_gone, np.minimum(changes, 0), changes), axes, turn

    def _changes(self, step: Step) -> tuple[Vector, Vector]:
        """By strength: Fellner and Schall's change of its logarithm, and the df that it holds."""
        penalty = step.penalty
        blocks, strengths, rotated = penalty.blocks, penalty.strengths, penalty.rotated
        assert blocks is not None
        df, diagonal, point = step.degrees_of_freedom, step.factor.diagonal, rotated(step.point)
        # Effects far beyond the noise need less than the factor's least penalty.
        diagonal = diagonal.copy()
        for term in penalty.random:
            diagonal[term.coordinates] = penalty.diagonal[term.coordinates]
        shares = ratio(df, diagonal[: len(df)])
        squares = ratio(np.square(point), self.dispersion(step))
        allowed = held = strengths * blocks.by_strength(shares)
        spent = strengths * blocks.by_strength(squares.mean(axis=1))
        if self.log_det_gradient is not None:
            moved = rotated(step.factor.solve(self.log_det_gradient)) * point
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


class Stride:
    """Limits how far each strength's logarithm moves, so that none swings to and fro for ever."""

    def __init__(self) -> None:
        self._logs: list[Vector] = []
        self._limits: Vector | float = _LONGEST_STEP
        self.at_kinks: Vector | float = np.inf  # for one step

    def bisect(self, taken: Vector, changes: Vector) -> None:
        """After a step at which a coefficient reached 0, or left it.

        The degrees of freedom jump there, so a strength that turns back may be best at the jump.
        """
        half = np.minimum(self.at_kinks, np.abs(taken).max()) / 2
        self.at_kinks = np.where(taken * changes < 0, half, self.at_kinks)

    def limits(self, strengths: Vector) -> Vector | float:
        """For the next Hessian, given the strengths that the last one led to.

        Where a few rows are all but separated, their weights change so much with the strengths that
        each Hessian overshoots the last. So in a long loop a limit halves at every turn.
        """
        self._logs.append(np.log(strengths))
        if len(self._logs) <= _FREE_HESSIANS:
            return np.inf
        turns = np.diff(self._logs[-3:], axis=0).prod(axis=0)
        factors = np.where(turns < 0, 0.5, np.where(turns > 0, _STRIDE_GROWTH, 1))
        self._limits = np.minimum(self._limits * factors, _LONGEST_STEP)
        return self._limits
