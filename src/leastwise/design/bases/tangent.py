"""A curve with parameters as a design: its values are the offset, and its Jacobian is X.

All the coefficients are then 0. Errors, intervals and checks see a linear model, which agrees with
the curve to first order in the parameters.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from leastwise.design.bases.basis import Basis
from leastwise.design.conditions import typed
from leastwise.design.derivatives import Dual
from leastwise.design.expression import evaluate
from leastwise.formula.parse import parse_expression
from leastwise.formula.syntax import Node
from leastwise.numeric import Matrix, Vector


class Tangent(Basis, frozen=True):
    """A column for each parameter: the derivative of `shape` at these `values`."""

    shape: str  # in the parameters p0, p1... and the inputs x0, x1...
    values: tuple[float, ...]

    def evaluate(self, values: list[Vector]) -> Matrix:
        """An infinite slope is kept finite, so that it spoils no prediction."""
        every = range(len(self.values))
        return np.nan_to_num(curve_at(self.shape, values, np.array(self.values), every)[1])


def curve_at(
    shape: str, inputs: Sequence[Vector], parameters: Vector, varied: Iterable[int]
) -> tuple[Vector, Matrix]:
    """Its values, and by row its derivatives by the `varied` parameters. NaN where undefined."""
    known: dict[str, Any] = {f"x{j}": x for j, x in enumerate(inputs)}
    known |= {f"p{j}": value for j, value in enumerate(parameters)}
    duals: dict[str, Any] = {f"p{j}": Dual(parameters[j], {k: 1.0}) for k, j in enumerate(varied)}
    with np.errstate(all="ignore"):
        found: Any = evaluate(_arithmetic(shape), (known | duals).__getitem__)
    found = found if isinstance(found, Dual) else Dual(found, {})
    slopes = np.zeros((len(duals), len(inputs[0])))
    for k, slope in found.slopes.items():
        slopes[k] = slope
    return found.value, slopes.T


@lru_cache(maxsize=256)
def _arithmetic(shape: str) -> Node:
    return typed(parse_expression(shape), {})
