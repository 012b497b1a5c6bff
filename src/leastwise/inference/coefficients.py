"""From a solution in the solver's columns to the user's coefficients and their errors."""

import math
from typing import Self

import msgspec
import numpy as np

from leastwise.design.design import Design
from leastwise.design.expansion import Expansion
from leastwise.inference.aliasing import Aliasing
from leastwise.inference.freedom import Freedom
from leastwise.inference.uncertainty import Uncertainty, less_surplus
from leastwise.numeric import Array, Mask, Matrix
from leastwise.penalties.terms import is_unpenalised
from leastwise.solvers.direct.rank import Dependence
from leastwise.solvers.solution import Solution


class Constraints(msgspec.Struct, frozen=True, eq=False):
    """The dependencies that every training row obeyed: |X @ null| <= tolerance."""

    null: Array
    tolerance: Array
    equations: dict[str, str]

    @classmethod
    def of(cls, dependence: Dependence, weight: float, aliasing: Aliasing | None) -> Self | None:
        """`weight` is that of all the rows. None without null vectors, as in a wide fit."""
        if not dependence.null.shape[1]:
            return None
        null, equations = np.ascontiguousarray(dependence.null), aliasing and aliasing.equations()
        return cls(null, 1_000 * dependence.noise / math.sqrt(weight), equations or {})


def coefficients(
    design: Design, solution: Solution, uncertainty: Uncertainty | None, aliasing: Aliasing | None
) -> tuple[Matrix, Matrix, Matrix]:
    """The user's coefficients, their errors, and the solver's that predictions use."""
    coef, dependence = solution.coef.hi, solution.dependence
    scales = np.array([y.scale for y in design.output_variables[-coef.shape[1] :]])
    # Absorbed effects need no expansion, and get no errors.
    shown = design.without_absorbed()
    expansion, listed, estimates = Expansion(shown), shown.x, coef / scales
    estimates[listed] = expansion.coefficients(solution.coef[listed])
    if aliasing is not None:
        excess = aliasing.excess(estimates)
        estimates = estimates - aliasing.null @ excess
        coef = coef - dependence.null @ excess * scales
    errors = np.full(coef.shape, np.nan)
    if uncertainty is not None:
        units = np.array([expansion.row_norms(root[listed]) for root in uncertainty.roots]).T
        if uncertainty.surplus is not None:
            less = np.array([expansion.row_norms(root[listed]) for root in uncertainty.surplus]).T
            units = less_surplus(units, less)
        errors[listed] = units * (uncertainty.scales / scales)
        if uncertainty.level_roots is not None:
            own = [np.linalg.norm(uncertainty.level_root(k), axis=1) for k in range(len(scales))]
            errors = np.hypot(errors, np.transpose(own) / scales)
        if uncertainty.withheld:
            errors[is_unpenalised(design)] = np.nan
        if uncertainty.support or uncertainty.satterthwaite:
            errors[np.isnan(Freedom(design, uncertainty).of_coefficients(len(scales)))] = np.nan
    dropped = dependence.aliased if aliasing is None else aliasing.dropped
    estimates[dropped] = errors[dropped] = np.nan
    # BLAS rounds by the layout in memory, which must be that of a loaded model.
    return estimates, errors, np.ascontiguousarray(coef)


def is_at_bound(estimates: Array, errors: Array) -> Mask:
    """Which estimates of a monotone model are 0 but for rounding."""
    return np.abs(estimates) <= 1e-9 * np.nan_to_num(errors)
