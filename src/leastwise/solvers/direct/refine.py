"""Iterative refinement, with residuals in double-double: the answer that the inputs determine."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from leastwise.design.encode import Encoder
from leastwise.design.rows import Rows
from leastwise.numeric import EPSILON, Vector
from leastwise.numeric.double import Double, Sliced
from leastwise.solvers.direct.linear import LinearFit
from leastwise.summary.dataset import Dataset, chunk_rows
from leastwise.summary.sums import Sums

_MOST_PASSES = 10


@dataclass(frozen=True, slots=True, eq=False)
class Refined:
    coef: Double
    squared_error: Vector
    converged: bool


def refine(dataset: Dataset, encoder: Encoder, start: LinearFit) -> Refined:
    design, parts = encoder.design, start.decomposition
    coef, condition = Double.of(start.coef), parts.condition
    response = np.linalg.norm(start.summary.r[:, design.y], axis=0)
    size = np.hypot(response, np.linalg.norm(start.coef * parts.norms[:, None], axis=0))
    # The slices take five times the room of the matrix.
    rows = min(chunk_rows(4 * design.width), 4_096)
    previous = math.inf
    for _ in range(_MOST_PASSES):
        step = partial(_residual_products, encoder, coef)
        descent, squared_error = dataset.reduce(step, rows, "Refining").parts
        for block in start.penalty.blocks:
            root = Sliced(block.rows(len(design.columns)))
            descent += root.transposed_times(root.times(coef)) * np.array(-block.strength)
        rotated = parts.root.T @ descent.hi
        change = parts.root @ rotated
        coef += change
        if not start.penalty:
            squared_error = squared_error - np.square(rotated).sum(axis=0)
        # A step shrinks the error in the fitted values by about condition · epsilon, and the
        # coefficients feel what is left `condition` times more.
        moved = float((np.linalg.norm(rotated, axis=0) / np.where(size > 0, size, 1)).max())
        if moved * condition**2 * EPSILON < 1e-20 or moved > previous / 2:
            break
        previous = moved
    # What is left of an exact fit is rounding in the last of the 30 digits.
    exact = squared_error < np.square(1e-21 * size)
    converged = moved * min(condition * EPSILON, 1) * condition < 1e-9
    return Refined(coef, np.where(exact, 0, squared_error), converged)


def _residual_products(encoder: Encoder, coef: Double, rows: Rows) -> Sums:
    """XᵀWr and rᵀWr."""
    design = encoder.design
    matrix = encoder.exact_matrix(rows)
    x = Sliced(matrix[:, design.x])
    residuals = matrix[:, design.y] + x.times(-coef)
    weighted = residuals if rows.weights is None else residuals * rows.weights[:, None]
    return Sums((x.transposed_times(weighted), (weighted.hi * residuals.hi).sum(axis=0)))
