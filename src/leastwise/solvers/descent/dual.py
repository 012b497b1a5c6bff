"""Ridge with more columns than rows: w = Zᵀ(ZZᵀ + I)⁻¹y, which solves for one number a row.

Z is X centred, weighted, and scaled so that the penalty is ‖w‖²/2.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from leastwise.design.matrix import DesignMatrix, is_sparse, stack
from leastwise.numeric import Matrix, Vector
from leastwise.numeric.triangular import inverse_root
from leastwise.runners.runner import Runner
from leastwise.solvers.core.hessian import ratio
from leastwise.solvers.descent.cost import Cost
from leastwise.solvers.problem import TYPICAL_PASSES, Problem

_PANEL_CELLS = 5_000_000
_MOST_NOISE = 1e-8
_MOST_ROWS, _CHEAP = 5_000, 1e10  # operations


def steps_before_dual(problem: Problem) -> int | None:
    """How many steps to try first, for half its cost: on many tables a few dozen arrive.

    None if descent is the cheaper way in any case.
    """
    n_rows, each = problem.rows.n_rows, problem.pass_cost
    dual = n_rows**2 * problem.rows.dataset.row_entries(problem.design) + n_rows**3
    is_cheaper = dual < max(_CHEAP, TYPICAL_PASSES * each)
    if not is_cheaper or n_rows >= min(len(problem.design.columns), _MOST_ROWS):
        return None
    return int(dual / 2 / each) if dual > _CHEAP else 0


def solve_dual(cost: Cost) -> tuple[Matrix, float] | None:
    """The coefficients and the trace of the hat matrix, or None if rounding is in the way.

    The penalty must be diagonal, and hold every slope but not the intercept.
    """
    batches = cost.batches.gathered()
    xs, intercept = [batch.x for batch in batches], cost.design.intercept
    roots = np.sqrt(np.concatenate([batch.weights_or_ones for batch in batches]))
    penalty_diagonal, centres = cost.penalty_diagonal, cost.balanced.centres
    units = ratio(1, np.sqrt(penalty_diagonal))
    kernel = _kernel(xs, centres, units, cost.problem.rows.dataset.runner)
    kernel *= roots
    kernel *= roots[:, None]
    if intercept:
        # Centring leaves the constant with no curvature. It is no part of y, so give it some.
        constant = roots / np.linalg.norm(roots)
        lift = float(kernel.diagonal().mean())
        kernel += np.outer(lift * constant, constant)
    kernel[np.diag_indices_from(kernel)] += 1
    try:
        inverse = inverse_root(kernel).T
    except np.linalg.LinAlgError:
        return None
    coef = cost.null_model()
    y = np.concatenate([batch.target for batch in batches]) - coef[0]
    solved = inverse.T @ (inverse @ (roots[:, None] * y))
    duals = roots[:, None] * solved
    runs = np.split(duals, np.cumsum([len(x) for x in xs])[:-1])
    products = sum(x.T @ run for x, run in zip(xs, runs, strict=True))
    slopes = np.square(units)[:, None] * (products - np.outer(centres, duals.sum(axis=0)))
    # Rows that contradict each other under a tiny penalty get vast duals, whose products cancel.
    noise = np.finfo(float).eps * np.sqrt(kernel.trace()) * np.linalg.norm(solved, axis=0)
    if (noise > _MOST_NOISE * np.sqrt(penalty_diagonal @ np.square(slopes))).any():
        return None
    coef += slopes
    coef[0] -= centres @ slopes
    # The constant is fitted in full, by the intercept.
    unfitted = float(np.vdot(inverse, inverse)) - (1 / (1 + lift) if intercept else 0)
    return coef, len(kernel) - unfitted


def _kernel(xs: Sequence[DesignMatrix], centres: Vector, units: Vector, runner: Runner) -> Matrix:
    first, bodies = int(xs[0].ones), [x.body for x in xs]
    centres, units = centres[first:], units[first:]
    if xs[0].offsets is not None:
        centres = centres + xs[0].offsets
    if is_sparse(bodies[0]):
        scaled, middle = stack(bodies).multiply(units).tocsr(), centres * units
        along = scaled @ middle - middle @ middle / 2
        kernel: Matrix = (scaled @ scaled.T).toarray() - along - along[:, None]
        return kernel
    width = _PANEL_CELLS // sum(map(len, bodies)) + 1
    runs = [slice(start, start + width) for start in range(0, len(units), width)]
    panels = [([body[:, run] for body in bodies], centres[run], units[run]) for run in runs]
    add: Callable[[Matrix, Matrix], Matrix] = np.add
    return runner.reduce(_panel_products, add, panels, "Fitting")


def _panel_products(panel: tuple[list[Any], Vector, Vector]) -> Matrix:
    bodies, centres, units = panel
    scaled = np.concatenate(bodies)
    scaled -= centres
    scaled *= units
    return np.asarray(scaled @ scaled.T)
