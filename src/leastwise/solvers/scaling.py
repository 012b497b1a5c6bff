"""The coordinates v that a solver steps in. A step changes the solver's coefficients by T v."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from leastwise.design.design import Design
from leastwise.design.expansion import Expansion
from leastwise.numeric import Matrix, Vector


class Scaling(Protocol):
    def times(self, step: Matrix) -> Matrix: ...

    def transposed_times(self, gradient: Matrix) -> Matrix: ...


@dataclass(frozen=True, slots=True, eq=False)
class Centred:
    """The coefficients of (column - centre) / size. Those of size 0 never move."""

    centres: Vector  # 0 for the intercept, and for all columns if there is none
    sizes: Vector
    units: Matrix

    @classmethod
    def of(cls, centres: Vector, sizes: Vector) -> "Centred":
        return cls(centres, sizes, 1 / np.where(sizes > 0, sizes, np.inf)[:, None])

    def times(self, step: Matrix) -> Matrix:
        change: Matrix = self.units * step
        change[0] -= self.centres @ change
        return change

    def transposed_times(self, gradient: Matrix) -> Matrix:
        turned: Matrix = self.units * (gradient - self.centres[:, None] * gradient[0])
        return turned

    def solve(self, change: Matrix) -> Matrix:
        step: Matrix = change * self.sizes[:, None]
        step[0] += self.centres @ change * self.sizes[0]
        return step


class Printed:
    """The coefficients as they are printed."""

    def __init__(self, design: Design) -> None:
        from scipy.sparse.linalg import splu

        # The expansion is triangular already, so this only stores it.
        expansion = Expansion(design).sparse().tocsc()
        self._factors: Any = splu(expansion, "NATURAL", diag_pivot_thresh=0)

    def times(self, step: Matrix) -> Matrix:
        return np.asarray(self._factors.solve(step))

    def transposed_times(self, gradient: Matrix) -> Matrix:
        return np.asarray(self._factors.solve(gradient, "T"))
