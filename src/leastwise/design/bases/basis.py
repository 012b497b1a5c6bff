"""What a basis must provide. To add one, write a subclass and list it in this package."""

from dataclasses import dataclass
from typing import ClassVar, Self

import msgspec
import numpy as np

from leastwise.data.block import Kind
from leastwise.design.arguments import Arguments
from leastwise.numeric import Matrix, Vector


@dataclass(frozen=True, slots=True, eq=False)
class BasisInput:
    """What is known of one input of a basis."""

    kind: Kind  # "number" for anything but a bare date or time column
    low: float
    high: float
    # The same rows for every input: all distinct ones, or 20,000 of them, in a random order.
    sample: Vector
    counts: Vector  # how many rows each stands for

    @property
    def deviation(self) -> float:
        extent = self.high - self.low
        if not extent:
            return 0.0
        variance = np.cov((self.sample - self.low) / extent, aweights=self.counts, ddof=0)
        return extent * float(np.sqrt(variance))

    def cell_range(self, arguments: Arguments) -> tuple[float, float]:
        """The range with half a step more at each end: the cells around the points of a grid."""
        gaps = np.diff(np.unique([self.low, *self.sample, self.high]))
        if not len(gaps):
            arguments.fail("its inputs must vary")
        # A sample may skip points of a long grid, but it holds some neighbours.
        extent = self.high - self.low
        steps = len(gaps) if len(gaps) < 1_000 else round(min(extent / gaps.min(), 1e15))
        return self.low - extent / steps / 2, self.high + extent / steps / 2


class Basis(msgspec.Struct, frozen=True, tag=str.lower, tag_field="kind"):
    """A family of columns, resolved once against the data and then only evaluated.

    Its fields are saved with the model. Its name in a formula is its class's, in lower case.
    The columns must not depend on the inputs' units or origins, for ridge penalises them as
    they are, and must not add up to a constant.
    """

    usage: ClassVar[str]  # for errors: "spline(x, 5) or spline(x, knots=[4, 8])"
    size_name: ClassVar[str]
    settings: ClassVar[tuple[str, ...]]

    inputs: tuple[str, ...]

    @classmethod
    def resolve(cls, arguments: Arguments, inputs: list[BasisInput]) -> Self:
        raise NotImplementedError

    def names(self, labels: list[str]) -> list[str]:
        """One for each column, given the inputs' names."""
        raise NotImplementedError

    def evaluate(self, values: list[Vector]) -> Matrix:
        """Rows by columns, best in column-major order."""
        raise NotImplementedError
