"""Levenberg and Marquardt's damping: the loop's steps for a loss that is far from quadratic."""

import math
from collections.abc import Iterator

import numpy as np

from leastwise.numeric import Matrix, Vector
from leastwise.solvers.core.inner import Step

_FIRST_RADIUS, _MOST_TRIALS = 0.5, 25
# The radius shrinks or grows after a step that gave these shares of the fall it promised.
_POOR, _GOOD = 0.25, 0.75
_ROUNDING = 1e-12  # a share of the loss


class TrustRegion:
    """Limits the relative change of the coordinates, as far as earlier steps show the need."""

    def __init__(self, sizes: Vector) -> None:
        """A coordinate counts as at least its size. An infinite one is not damped."""
        self._sizes, self._radius = sizes, _FIRST_RADIUS
        self._last: Step | None = None
        self._length = self._promised = 0.0

    def trials(self, step: Step, move: float) -> Iterator[tuple[float, Matrix]]:
        """Ever more damped steps: the share of the whole step's fall, and the point."""
        here = step.expansion
        if (last := self._last) is not None:
            gain = last.expansion.loss - here.loss
            if self._promised < _ROUNDING * here.loss:
                # The loss cannot tell such steps apart, so they go on only while they shrink.
                if step.decrement >= last.decrement:
                    return
            elif gain < _POOR * self._promised:
                self._radius = self._length / 2
            elif gain > _GOOD * self._promised:
                self._radius = max(self._radius, 2 * self._length)
        self._last, root = step, step.factor.root()
        sizes = np.maximum(self._sizes[:, None], np.abs(here.point))
        # Along these axes the Hessian is the identity, and the damping is diagonal.
        _, stretches, turn = np.linalg.svd(root / sizes, full_matrices=False)
        axes = root @ turn.T
        whole = -(axes.T @ here.gradient)[:, 0]
        for _ in range(_MOST_TRIALS):
            along = _damped(whole, stretches, self._radius)
            self._length = math.hypot(*(stretches * along))
            self._promised = float(along @ (whole - along / 2))
            yield float(along @ whole / (whole @ whole)), here.point + axes @ along[:, None]
            self._radius = self._length / 4
            if not self._radius:
                return


def _damped(whole: Vector, stretches: Vector, radius: float) -> Vector:
    """The best step of about this length at most, by Moré and Sorensen's iteration."""
    damping, squares = 0.0, np.square(stretches)
    for _ in range(_MOST_TRIALS):
        shares = 1 / (1 + damping * squares)
        moves = stretches * whole * shares
        length = math.hypot(*moves)
        if not length > 1.1 * radius:
            break
        slope = float(np.square(moves / length) @ (squares * shares))
        damping += (length / radius - 1) / (slope or math.inf)
    return np.asarray(whole * shares)
