"""How much of each column of a design may be rounding error."""

import numpy as np

from leastwise.design.categorical import Category
from leastwise.design.design import Column, Design
from leastwise.numeric import Vector

# What QR itself may lose of a column, with a wide margin.
_ARITHMETIC_NOISE = 5e-14
# What a value may lose by being written with 15 digits, as spreadsheets do.
_INPUT_NOISE = 2e-15
# A basis function errs by a share of its height, also where it should be 0, like sin(πj).
_BASIS_NOISE = 1e-12


def column_noise(design: Design, norms: Vector) -> Vector:
    """How much of each column may be rounding error, given the norms of [X | Y]."""
    noise = _ARITHMETIC_NOISE * norms[design.x]
    if design.plain_inputs:
        first = int(design.intercept)
        shifts = np.array([abs(v.shift) * v.scale for v in design.variables])
        noise[first:] += _INPUT_NOISE * shifts * norms[0]
        return noise
    positions = {column: index for index, column in enumerate(design.columns)}
    sizes = norms.tolist()
    for index, column in enumerate(design.columns):
        if any(not isinstance(design.pieces[piece], Category) for piece, _ in column.parts):
            noise[index] += _BASIS_NOISE * sizes[design.ones]
        for number, exponent in column.powers:
            # An error of u·x in x changes (x - shift)^k by k·u·x·(x - shift)^(k-1).
            lowered = ((v, k - (v == number)) for v, k in column.powers)
            below = positions.get(Column(tuple(pair for pair in lowered if pair[1]), column.parts))
            variable = design.variables[number]
            size = sizes[index if below is None else below]
            noise[index] += _INPUT_NOISE * exponent * abs(variable.shift) * variable.scale * size
    return noise
