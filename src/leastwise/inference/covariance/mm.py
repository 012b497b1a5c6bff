"""The usual errors of an MM-estimate, as in R's lmrob. Two more passes."""

from dataclasses import replace
from functools import partial

import msgspec
import numpy as np

from leastwise.design.categorical import Category
from leastwise.design.rows import Rows
from leastwise.families import bisquare
from leastwise.families.bisquare import BREAKDOWN, EFFICIENT, RESISTANT, Bisquare
from leastwise.inference.covariance.hc import lone_rows
from leastwise.inference.covariance.quantile import with_prior
from leastwise.inference.covariance.solved import Errors, Sandwich, Solved
from leastwise.kernels.grouped import sum_by
from leastwise.numeric import Matrix, Vector
from leastwise.numeric.products import cross, square
from leastwise.summary.batches import Batch
from leastwise.summary.sums import Sums

_LEAST_SHARE = 0.5  # of the steps' curvature. Along a level of few rows, the true one is erratic.


def mm_sandwich(fit: Solved) -> Errors:
    """Croux, Dhaene and Hoorelbeke's sandwich, which allows for the error of the scale too."""
    problem, solution, classical = fit.problem, fit.solution, fit.classical
    assert solution.resistant_coef is not None
    assert isinstance(problem.family, Bisquare)
    root, coef = classical.roots[0], solution.coef.hi[:, 0]
    step = partial(_sums, root, coef, solution.resistant_coef, problem.family.scale)
    sums = problem.rows.batches.reduce(step, "Standard errors").parts
    meat, by_scale, growth, with_rho, rho_squares = sums
    # A row's rho moves the scale, and so the gradient, by this much for each unit.
    shift = by_scale / growth
    variance = rho_squares - problem.rows.n_rows * BREAKDOWN**2
    mixed = np.outer(shift, with_rho)
    meat = meat - mixed - mixed.T + variance * np.outer(shift, shift)
    meat = with_prior(meat, square(problem.linear.penalty.root @ root))
    found = fit.sandwiched("classical", meat[None])
    return msgspec.structs.replace(found, support=lone_rows(fit)), []


def with_true_curvature(fit: Solved) -> Solved:
    """The same with the loss's own Hessian as the sandwich's bread. It takes a pass.

    With curves or levels the solver has only that of its steps, which is too large where the
    errors have long tails or unequal spread.
    """
    sandwich, effect = fit.sandwich, next(iter(fit.design.absorbed), None)
    step, root = partial(_excess_curvature, sandwich, effect), sandwich.root.copy()
    excess, *by_level = fit.dataset.reduce(step, sandwich.chunk_rows, "Standard errors").parts
    if by_level:
        # The columns are centred within levels by the steps' curvature, and must be by the true.
        totals, true, stepped = by_level
        shifts = totals / np.maximum(true, _LEAST_SHARE * stepped + np.finfo(float).tiny)
        excess, first = excess + totals.T @ shifts, fit.design.without_absorbed().x.stop
        root[0] += shifts[0]
        root[first : first + len(shifts) - 1] += shifts[1:] - shifts[0]
    values, vectors = np.linalg.eigh(excess)
    roots = fit.classical.roots @ (vectors / np.maximum(1 - values, _LEAST_SHARE) @ vectors.T)
    classical = msgspec.structs.replace(fit.classical, roots=roots)
    return replace(fit, classical=classical, solution=replace(fit.solution, root=root))


def _excess_curvature(sandwich: Sandwich, effect: Category | None, rows: Rows) -> Sums:
    """The whitened products under it; and by level its totals, and the two curvatures."""
    white, family = sandwich.whitened(rows), sandwich.family.for_weights(rows.weights)
    found, x, weights = white.derivatives, white.white[0], white.weights[:, None]
    own = family.step_curvature(white.eta, sandwich.encoder.responses(rows), found)
    true, stepped = weights * found.curvature, weights * np.asarray(own)
    parts = x * (stepped - true), true, stepped
    by_level = (sum_by(effect.codes(rows), v, len(effect.levels)) for v in parts) if effect else ()
    return Sums((cross(x, parts[0]), *by_level))


def _sums(root: Matrix, coef: Vector, s_coef: Vector, scale: float, batch: Batch) -> Sums:
    roots = np.sqrt(batch.weighted(np.ones((len(batch.y), 1))))
    white = roots * (batch.x @ root)
    residuals, resistant = (roots * (batch.target - batch.x @ np.column_stack([coef, s_coef]))).T
    ratios = residuals / (EFFICIENT * scale)
    s_ratios = np.clip(resistant / (RESISTANT * scale), -1, 1)
    psi, rho = residuals * bisquare.weight(ratios), bisquare.rho(s_ratios)
    return Sums(
        (
            square(white * psi[:, None]),
            cross(white, residuals * bisquare.curvature(ratios)),
            6 * float(bisquare.weight(s_ratios) @ np.square(s_ratios)),
            cross(white, psi * rho),
            float(rho @ rho),
        )
    )
