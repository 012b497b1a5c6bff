"""The cosine basis: on an even grid the DCT-II, and in two inputs that of JPEG."""

from itertools import product
from typing import Self

import numpy as np

from leastwise import limits
from leastwise.design.arguments import Arguments
from leastwise.design.bases.basis import Basis, BasisInput
from leastwise.numeric import Matrix, Vector


class Cosine(Basis, frozen=True):
    """All products of cos(πj(x - low) / (high - low)), j = 0..order, but the constant."""

    usage = "cosine(x, 8) or cosine(row, col, 7, range=[-0.5, 7.5])"
    size_name = "k"
    settings = ("range",)

    order: int
    ranges: tuple[tuple[float, float], ...]

    @classmethod
    def resolve(cls, arguments: Arguments, inputs: list[BasisInput]) -> Self:
        order = arguments.size()
        limits.BASIS_SIZE.check((order + 1) ** len(inputs) - 1, arguments.text)
        given = arguments.ranges(len(inputs))
        return cls(arguments.inputs, order, given or tuple(x.cell_range(arguments) for x in inputs))

    def frequencies(self) -> list[tuple[int, ...]]:
        """Each column's j for every input; the last input's varies fastest."""
        return list(product(range(self.order + 1), repeat=len(self.inputs)))[1:]

    def names(self, labels: list[str]) -> list[str]:
        return [f"cosine({', '.join(labels)})[{','.join(map(str, j))}]" for j in self.frequencies()]

    def evaluate(self, values: list[Vector]) -> Matrix:
        columns = np.ones((1, len(values[0])))
        for x, (low, high) in zip(values, self.ranges, strict=True):
            waves = np.cos(np.outer(np.pi * np.arange(self.order + 1), (x - low) / (high - low)))
            columns = (columns[:, None] * waves).reshape(len(columns) * len(waves), len(x))
        return columns[1:].T
