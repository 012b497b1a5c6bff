"""The usual errors of an MM-estimate, as in R's lmrob. Two more passes."""

from functools import partial

import msgspec
import numpy as np

from leastwise.families import bisquare
from leastwise.families.bisquare import BREAKDOWN, EFFICIENT, RESISTANT, Bisquare
from leastwise.inference.covariance.hc import lone_rows
from leastwise.inference.covariance.quantile import with_prior
from leastwise.inference.covariance.solved import Errors, Solved
from leastwise.numeric import Matrix, Vector
from leastwise.numeric.products import cross, square
from leastwise.summary.batches import Batch
from leastwise.summary.sums import Sums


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
