"""The penalties that a search tries."""

import math
from collections.abc import Sequence
from itertools import product

import numpy as np

from leastwise.errors import OptionError
from leastwise.fitting.problem import check_errors, problem_of
from leastwise.formula.terms import Formula
from leastwise.selection.scoring.scorer import Scorer
from leastwise.settings import Strength
from leastwise.solvers.choose import choose_solver
from leastwise.solvers.core.solver import zeroing_strength

# The lasso's path: how many strengths, and the last as a share of the first. Where the columns
# outnumber the rows it ends sooner, since by then the fit passes through them all.
_PATH_LENGTH, _PATH_END, _WIDE_PATH_END = 100, 1e-4, 1e-2


def strengths_to_try(
    scorer: Scorer, formulas: Sequence[Formula], ridged: Sequence[Formula]
) -> list[Strength]:
    """Every combination of those given, where "auto" is a range that suits the data.

    That of ridge suits the `ridged` formulas, which are those that take it.
    """
    ridge, lasso = scorer.cv.data.settings.ridge.strength, scorer.cv.data.settings.lasso
    if ridge == "auto":
        ridge = _ridges(scorer, is_wide=not scorer.union.wide.isdisjoint(ridged))
    usable = [formula for formula in formulas if scorer.union.size(formula)]
    if lasso and usable:
        _check_lasso(scorer, usable[0])
    if lasso == "auto":
        lasso = _lassos(scorer, usable)
    ridges, lassos = ((s,) if isinstance(s, float) else dict.fromkeys(s) for s in (ridge, lasso))
    return [Strength(*pair) for pair in product(ridges, lassos)]


def _check_lasso(scorer: Scorer, formula: Formula) -> None:
    """Refuses before the search what could not be refitted after it as it was validated."""
    data, union, settings = scorer.cv.data, scorer.union, scorer.cv.data.settings
    problem = problem_of(union.problem(formula).rows, data.family, settings)
    choose_solver(problem)
    check_errors(problem, settings)
    has_zero = isinstance(settings.lasso, tuple) and 0 in settings.lasso
    degrees = (sum(k for _, k in c.powers) + len(c.parts) for c in union.design.columns if c.powers)
    if settings.ridge.strength and has_zero and max(degrees, default=0) > 1:
        raise OptionError(
            "ridge centres the inputs of powers and products, but not with a lasso, so a lasso of "
            "0 cannot be searched beside others.\nGive a small one in place of 0."
        )


def _lassos(scorer: Scorer, formulas: Sequence[Formula]) -> tuple[float, ...]:
    """Down from the least that leaves no term in any formula, with three digits."""
    top, end = 0.0, _PATH_END
    for formula in formulas:
        problem = scorer.problem(formula, [scorer.cv.plan.everything], 0)
        top = max(top, zeroing_strength(problem, wide=formula in scorer.union.wide))
        if len(problem.design.columns) > problem.rows.n_rows:
            end = _WIDE_PATH_END
    if not top:
        return (1.0,)
    digit = 10.0 ** (math.floor(math.log10(top)) - 2)
    top = (math.floor(top / digit) + 1) * digit
    return tuple(float(f"{value:.3g}") for value in np.geomspace(top, top * end, _PATH_LENGTH))


def _ridges(scorer: Scorer, *, is_wide: bool) -> tuple[float, ...]:
    data, family, design = scorer.cv.data, scorer.cv.family, scorer.union.design
    # A penalty is measured by the loss's curvature along a standardised column.
    curvature = data.profile.weight
    if not (math.isfinite(family.greatest_curvature) or data.response_means is None):
        curvature *= family.typical_curvature(data.response_means)
    if is_wide:
        # Fewer, since each costs a descent, and larger, since there is more noise to fit.
        middle = curvature * max(len(design.columns) / data.dataset.counts.used, 1)
        if not data.settings.ridge.standardize:
            middle *= 10 * data.dataset.row_entries(design) / len(design.columns)
        top = round(math.log10(middle * (1 if family.models_classes else 10)))
        return _half_decades(top - 4, top)
    top = math.ceil(math.log10(curvature))
    if not family.is_least_squares:
        # Fewer, since each costs passes.
        return tuple(float(f"1e{k}") for k in range(top - 6, top + 1))
    return (0.0, *_half_decades(top - 8, top))


def _half_decades(first: int, last: int) -> tuple[float, ...]:
    return tuple(float(f"{m}e{k}") for k in range(first, last + 1) for m in (1, 3))
