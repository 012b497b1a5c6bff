"""The penalties that a search tries."""

import math
from collections.abc import Sequence
from itertools import product

import numpy as np

from leastwise.errors import OptionError
from leastwise.families.family import Family
from leastwise.fitting.prepare import PreparedData
from leastwise.fitting.problem import check_errors, problem_of
from leastwise.formula.terms import Formula
from leastwise.selection.plan import Split
from leastwise.selection.scoring.scorer import Scorer
from leastwise.selection.scoring.union import UnionDesign
from leastwise.settings import Strength
from leastwise.solvers.choose import choose_solver
from leastwise.solvers.core.solver import zeroing_strength

# The lasso's path: how many strengths, and the last as a share of the first. Where the columns
# outnumber the rows it ends sooner, since by then the fit passes through them all.
_PATH_LENGTH, _PATH_END, _WIDE_PATH_END = 100, 1e-4, 1e-2


def strengths_to_try(
    data: PreparedData,
    family: Family,
    union: UnionDesign,
    scorer: Scorer,
    formulas: Sequence[Formula],
    whole: Split,
) -> list[Strength]:
    """Every combination of those given, where "auto" is a range that suits the data.

    `whole` is a split of the scorer's that trains on all the rows.
    """
    ridge, lasso = data.settings.ridge.strength, data.settings.lasso
    if ridge == "auto":
        ridge = _wide_ridges(data, family, union) if union.wide else _ridges(data, family)
    usable = [formula for formula in formulas if union.size(formula)]
    if lasso and usable:
        _check_lasso(data, union, usable[0])
    if lasso == "auto":
        lasso = _lassos(scorer, usable, whole)
    ridges, lassos = ((s,) if isinstance(s, float) else dict.fromkeys(s) for s in (ridge, lasso))
    return [Strength(*pair) for pair in product(ridges, lassos)]


def _check_lasso(data: PreparedData, union: UnionDesign, formula: Formula) -> None:
    """Refuses before the search what could not be refitted after it as it was validated."""
    settings = data.settings
    problem = problem_of(union.problem(formula).rows, data.family, settings)
    choose_solver(problem)
    check_errors(problem, settings)
    if not (settings.ridge.strength and isinstance(settings.lasso, tuple) and 0 in settings.lasso):
        return
    if any(
        c.powers and sum(k for _, k in c.powers) + len(c.parts) > 1 for c in union.design.columns
    ):
        raise OptionError(
            "ridge centres the inputs of powers and products, but not with a lasso, so a lasso of "
            "0 cannot be searched beside others.\nGive a small one in place of 0."
        )


def _lassos(scorer: Scorer, formulas: Sequence[Formula], whole: Split) -> tuple[float, ...]:
    """Down from the least that leaves no term in any formula, with three digits."""
    top, end = 0.0, _PATH_END
    for formula in formulas:
        problem, solver = scorer.problem(formula, [whole], 0), scorer.solver(formula)
        top = max(top, zeroing_strength(problem, wide=solver.is_wide))
        if len(problem.design.columns) > problem.rows.n_rows:
            end = _WIDE_PATH_END
    if not top:
        return (1.0,)
    digit = 10.0 ** (math.floor(math.log10(top)) - 2)
    top = (math.floor(top / digit) + 1) * digit
    return tuple(float(f"{value:.3g}") for value in np.geomspace(top, top * end, _PATH_LENGTH))


def information(data: PreparedData, family: Family) -> float:
    """About the loss's curvature along a standardised column: what a penalty is measured by."""
    if math.isfinite(family.greatest_curvature) or data.response_means is None:
        return data.profile.weight
    return data.profile.weight * family.typical_curvature(data.response_means)


def _ridges(data: PreparedData, family: Family) -> tuple[float, ...]:
    top = math.ceil(math.log10(information(data, family)))
    if not family.is_least_squares:
        # Fewer, since each costs passes.
        return tuple(float(f"1e{k}") for k in range(top - 6, top + 1))
    return (0.0, *_half_decades(top - 8, top))


def _wide_ridges(data: PreparedData, family: Family, union: UnionDesign) -> tuple[float, ...]:
    """Fewer, since each costs a descent, and larger, since there is more noise to fit."""
    dataset, size = data.dataset, len(union.design.columns)
    middle = information(data, family) * max(size / dataset.counts.used, 1)
    if not data.settings.ridge.standardize:
        middle *= 10 * dataset.row_entries(union.design) / size
    top = round(math.log10(middle * (1 if family.models_classes else 10)))
    return _half_decades(top - 4, top)


def _half_decades(first: int, last: int) -> tuple[float, ...]:
    return tuple(float(f"{m}e{k}") for k in range(first, last + 1) for m in (1, 3))
