"""From a solution in the solver's columns to the user's coefficients and their errors."""

import math
from dataclasses import dataclass

import numpy as np

from leastwise.design.design import Design
from leastwise.design.expansion import Expansion
from leastwise.families.family import Family
from leastwise.inference.aliasing import Aliasing
from leastwise.model.fitted import Constraints, Uncertainty
from leastwise.notes import Note
from leastwise.numeric import Matrix
from leastwise.solvers.solution import Solution


@dataclass(frozen=True, slots=True, eq=False)
class Inference:
    estimates: Matrix
    std_errors: Matrix
    coef: Matrix
    uncertainty: Uncertainty | None
    constraints: Constraints | None = None
    notes: tuple[Note, ...] = ()


def classical_uncertainty(solution: Solution, family: Family, n_rows: int) -> Uncertainty | None:
    """Under a penalty this is the posterior covariance, which allows for the shrinkage."""
    if solution.root is None:
        return None
    p, q = solution.coef.hi.shape
    if not family.quadratic:
        return Uncertainty(solution.root.reshape(q, p, solution.root.shape[1]), np.ones(q), None)
    df = n_rows - solution.effective_df
    return Uncertainty(solution.root[None], np.sqrt(solution.deviance / df), df) if df > 0 else None


def infer(
    design: Design,
    solution: Solution,
    uncertainty: Uncertainty | None,
    weight: float,
    least_norm: bool,
) -> Inference:
    """`weight` is that of all the rows."""
    expansion, dependence = Expansion(design), solution.dependence
    estimates, coef = expansion.coefficients(solution.coef), solution.coef.hi
    scales = np.array([y.scale for y in design.output_variables[-coef.shape[1] :]])
    constraints, notes = None, []
    # A wide fit drops only constant columns, and keeps no null vectors.
    if dependence.null.shape[1]:
        aliasing = Aliasing(expansion, dependence, least_norm=least_norm)
        excess = aliasing.excess(estimates)
        estimates = estimates - aliasing.null @ excess
        coef = coef - dependence.null @ excess * scales
        if uncertainty is not None:
            roots = [
                r - dependence.null @ aliasing.excess(expansion.times(r)) for r in uncertainty.roots
            ]
            uncertainty = Uncertainty(np.array(roots), uncertainty.scales, uncertainty.df)
        null = np.ascontiguousarray(dependence.null)
        tolerance = 1_000 * dependence.noise / math.sqrt(weight)
        constraints = Constraints(null, tolerance, aliasing.equations(design))
        notes.append(aliasing.note(design))
    errors = np.full(coef.shape, np.nan)
    if uncertainty is not None:
        units = np.array([expansion.row_norms(root) for root in uncertainty.roots]).T
        errors = units * (uncertainty.scales / scales)
        uncertainty = Uncertainty(
            np.ascontiguousarray(uncertainty.roots), uncertainty.scales, uncertainty.df
        )
    if not least_norm:
        estimates[dependence.aliased] = errors[dependence.aliased] = np.nan
    # BLAS rounds by the layout in memory, which must be that of a loaded model.
    return Inference(
        estimates, errors, np.ascontiguousarray(coef), uncertainty, constraints, tuple(notes)
    )
