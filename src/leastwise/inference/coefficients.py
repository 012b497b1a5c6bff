"""From a solution in the solver's columns to the user's coefficients and their errors."""

import math
from dataclasses import dataclass

import msgspec
import numpy as np

from leastwise.design.design import Design
from leastwise.design.expansion import Expansion
from leastwise.inference.aliasing import Aliasing
from leastwise.inference.freedom import Freedom
from leastwise.inference.uncertainty import Uncertainty
from leastwise.notes import Note
from leastwise.numeric import Array, Matrix
from leastwise.penalties.terms import is_unpenalised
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
    aliasing: Aliasing | None,
) -> Inference:
    """The user's coefficients and their errors. `weight` is that of all the rows."""
    coef, dependence = solution.coef.hi, solution.dependence
    scales = np.array([y.scale for y in design.output_variables[-coef.shape[1] :]])
    # Absorbed effects need no expansion, and get no errors.
    whole, design = design, design.without_absorbed()
    expansion, listed, estimates = Expansion(design), design.x, coef / scales
    estimates[listed] = expansion.coefficients(solution.coef[listed])
    constraints, notes = None, []
    # A wide fit drops only constant columns, and keeps no null vectors.
    if dependence.null.shape[1]:
        tolerance = 1_000 * dependence.noise / math.sqrt(weight)
        constraints = Constraints(np.ascontiguousarray(dependence.null), tolerance, {})
    if constraints is not None and aliasing is not None:
        excess = aliasing.excess(estimates)
        estimates = estimates - aliasing.null @ excess
        coef = coef - dependence.null @ excess * scales
        constraints = msgspec.structs.replace(constraints, equations=aliasing.equations())
        notes += aliasing.notes()
    errors = np.full(coef.shape, np.nan)
    if uncertainty is not None:
        units = np.array([expansion.row_norms(root[listed]) for root in uncertainty.roots]).T
        if uncertainty.surplus is not None:
            less = np.array([expansion.row_norms(root[listed]) for root in uncertainty.surplus]).T
            units = np.sqrt(np.where(units > less, (units - less) * (units + less), np.nan))
        errors[listed] = units * (uncertainty.scales / scales)
        if uncertainty.level_roots is not None:
            own = [np.linalg.norm(uncertainty.level_root(k), axis=1) for k in range(len(scales))]
            errors = np.hypot(errors, np.transpose(own) / scales)
        if uncertainty.withheld:
            errors[is_unpenalised(whole)] = np.nan
        errors[np.isnan(Freedom(whole, uncertainty).of_coefficients(len(scales)))] = np.nan
        uncertainty = msgspec.structs.replace(
            uncertainty, roots=np.ascontiguousarray(uncertainty.roots)
        )
    dropped = dependence.aliased if aliasing is None else aliasing.dropped
    estimates[dropped] = errors[dropped] = errors[solution.fixed] = np.nan
    # BLAS rounds by the layout in memory, which must be that of a loaded model.
    return Inference(
        estimates, errors, np.ascontiguousarray(coef), uncertainty, constraints, tuple(notes)
    )
