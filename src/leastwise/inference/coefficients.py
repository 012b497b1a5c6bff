"""From a solution in the solver's columns to the user's coefficients and their errors."""

import math
from dataclasses import dataclass

import msgspec
import numpy as np

from leastwise.design.design import Design
from leastwise.design.expansion import Expansion
from leastwise.inference.aliasing import Aliasing
from leastwise.inference.covariance.covariance import Uncertainty
from leastwise.notes import Note
from leastwise.numeric import Array, Matrix
from leastwise.solvers.solution import Solution


class Constraints(msgspec.Struct, frozen=True, eq=False):
    """The dependencies that every training row obeyed: |X @ null| <= tolerance."""

    null: Array
    tolerance: Array
    equations: dict[str, str]


@dataclass(frozen=True, slots=True, eq=False)
class Inference:
    """The coefficients as they are printed, and as predictions use them."""

    estimates: Matrix
    std_errors: Matrix
    coef: Matrix
    uncertainty: Uncertainty | None
    constraints: Constraints | None = None
    notes: tuple[Note, ...] = ()


def infer(
    design: Design,
    solution: Solution,
    uncertainty: Uncertainty | None,
    weight: float,
    least_norm: bool,
) -> Inference:
    """The user's coefficients and their errors. `weight` is that of all the rows."""
    coef, dependence = solution.coef.hi, solution.dependence
    scales = np.array([y.scale for y in design.output_variables[-coef.shape[1] :]])
    # Absorbed effects need no expansion, and get no errors.
    design = design.without_absorbed()
    absorbs = len(design.columns) < len(coef)
    expansion, listed, estimates = Expansion(design), design.x, coef / scales
    estimates[listed] = expansion.coefficients(solution.coef[listed])
    constraints, notes = None, []
    # A wide fit drops only constant columns, and keeps no null vectors.
    if dependence.null.shape[1]:
        tolerance = 1_000 * dependence.noise / math.sqrt(weight)
        constraints = Constraints(np.ascontiguousarray(dependence.null), tolerance, {})
    if constraints is not None and not absorbs:
        aliasing = Aliasing(expansion, dependence, least_norm=least_norm)
        excess = aliasing.excess(estimates)
        estimates = estimates - aliasing.null @ excess
        coef = coef - dependence.null @ excess * scales
        if uncertainty is not None:
            roots = [
                r - dependence.null @ aliasing.excess(expansion.times(r)) for r in uncertainty.roots
            ]
            uncertainty = msgspec.structs.replace(uncertainty, roots=np.array(roots))
        constraints = msgspec.structs.replace(constraints, equations=aliasing.equations(design))
        notes += aliasing.notes(design)
    errors = np.full(coef.shape, np.nan)
    if uncertainty is not None:
        units = np.array([expansion.row_norms(root[listed]) for root in uncertainty.roots]).T
        if uncertainty.surplus is not None:
            less = np.array([expansion.row_norms(root[listed]) for root in uncertainty.surplus]).T
            units = np.sqrt(np.where(units > less, (units - less) * (units + less), np.nan))
        errors[listed] = units * (uncertainty.scales / scales)
        if uncertainty.level_roots is not None:
            own = np.array([uncertainty.own_variances(k) for k in range(len(scales))]).T
            errors = np.hypot(errors, np.sqrt(own) / scales)
        uncertainty = msgspec.structs.replace(
            uncertainty, roots=np.ascontiguousarray(uncertainty.roots)
        )
    if not least_norm:
        estimates[dependence.aliased] = errors[dependence.aliased] = np.nan
    # BLAS rounds by the layout in memory, which must be that of a loaded model.
    return Inference(
        estimates, errors, np.ascontiguousarray(coef), uncertainty, constraints, tuple(notes)
    )


def wald_f(coef: Matrix, root: Matrix) -> float | None:
    """The F statistic for all of `coef` being 0, given a root of its covariance."""
    norms = np.linalg.norm(root, axis=1)
    if not len(coef) or not norms.all():
        return None
    left, values, _ = np.linalg.svd(root / norms[:, None], full_matrices=False)
    # With fewer clusters than coefficients the covariance is singular.
    if values[-1] < 1e-7 * values[0]:
        return None
    return float(np.square(left.T @ (coef / norms) / values).mean())
