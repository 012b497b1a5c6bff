"""Models too wide for a direct solve: nothing here is columns by columns."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from leastwise.design.design import Design
from leastwise.design.encode import Encoder
from leastwise.errors import FitError
from leastwise.families.family import Family
from leastwise.notes import Note, listing
from leastwise.numeric import Matrix
from leastwise.numeric.double import Double
from leastwise.penalties.quadratic import Ridge, WidePenalty
from leastwise.settings import Settings
from leastwise.solvers.descent.cost import Cost
from leastwise.solvers.descent.dual import solve_dual
from leastwise.solvers.descent.identified import (
    constant_columns,
    refuse_lopsided,
    refuse_undetermined,
)
from leastwise.solvers.descent.options import GradientDescent
from leastwise.solvers.descent.run import Descent
from leastwise.solvers.descent.stopping import SmallGradient
from leastwise.solvers.effort import dual_is_cheaper, steps_before_dual
from leastwise.solvers.likelihood import null_deviance
from leastwise.solvers.objective import Likelihood
from leastwise.solvers.rank import Dependence
from leastwise.solvers.solution import Solution, SolverReport
from leastwise.summary.batches import Batch, Batches
from leastwise.summary.dataset import Dataset
from leastwise.summary.moments import Moments, wide_moments
from leastwise.summary.sums import Sums

_NAMES = {"cg": "conjugate gradients (cg)", "lbfgs": "L-BFGS (lbfgs)", "dual": "the dual solve"}
_TOO_WEAK = 1e-8


class PathPoint(NamedTuple):
    coef: Matrix  # the solver's, columns by scores
    size: float  # the degrees of freedom if no columns were correlated: good only for ranking


def ridge_path(
    batches: Batches,
    family: Family,
    form: Ridge | WidePenalty,
    strengths: Iterable[float],
    tol: float,
) -> Iterator[PathPoint]:
    """A fit for each strength, starting from the one before, so the largest should come first.

    It stops at the first that has no answer.
    """
    n_rows = batches.reduce(_count, "Counting").parts[0]
    if not n_rows:
        return
    moments, coef = wide_moments(batches), None
    if family.classifies and not moments.response_means.all():
        return
    unit = WidePenalty.of(form, batches.design, moments) if isinstance(form, Ridge) else form
    asked = _default_method(family, tol)
    for strength in strengths:
        penalty = replace(unit, strength=strength) if strength else None
        cost, rows = _problem(batches, family, moments, penalty)
        varying = np.count_nonzero(cost.balanced.sizes)
        if penalty is None and varying > n_rows:
            return
        may_separate = penalty is None and family.classifies
        arrived = SmallGradient(cost, asked.tolerance, bounded=_is_bounded(cost, penalty))
        try:
            if may_separate:
                refuse_lopsided(batches)
            trace = Descent(cost, asked, rows).run(arrived, coef)
            coef = trace.point.coef
            if may_separate:
                refuse_undetermined(cost, rows, coef)
        except FitError:
            return
        if not trace.converged:
            return
        yield PathPoint(coef, float(varying - cost.penalty_shares.sum()) * cost.n_scores)


def _count(batch: Batch) -> Sums:
    return Sums((len(batch.y),))


def solve_wide(dataset: Dataset, design: Design, family: Family, settings: Settings) -> Solution:
    ridge, size, n = settings.ridge, len(design.columns), dataset.counts.used
    batches = Batches(dataset, Encoder(design), wide=True)
    moments, penalty = wide_moments(batches), None
    if ridge.value:
        penalty = replace(WidePenalty.of(ridge, design, moments), strength=ridge.value)
    cost, rows = _problem(batches, family, moments, penalty)
    constant, bounded = constant_columns(cost), _is_bounded(cost, penalty)
    rank = size - len(constant)
    if penalty is None and rank > n:
        raise FitError(
            f"the model has {size:,} columns but only {n:,} rows, so countless coefficients fit "
            "equally well.\nAdd --ridge 1, or let select choose the penalty."
        )
    if penalty is None and family.classifies:
        refuse_lopsided(batches)
    asked = settings.descent or _default_method(family, None)
    trace, dual = None, None
    may_choose = settings.descent is None and not family.classifies
    if may_choose and bounded and not ridge.penalize_intercept and dual_is_cheaper(dataset, design):
        cost = replace(cost, in_row_span=True)
        if (steps := steps_before_dual(dataset, design)) and not _may_be_flat(cost):
            trial = Descent(cost, GradientDescent("cg", max_iter=steps), rows)
            trace = trial.run(SmallGradient(cost, asked.tolerance, bounded=True))
        if trace is None or not trace.converged:
            trace, dual = None, solve_dual(cost, batches.gathered(), dataset.runner)
    descent = Descent(cost, asked, rows)
    if trace is None:
        # This checks the dual's answer too, and mends what rounding may have cost it.
        arrived = SmallGradient(cost, asked.tolerance, bounded=bounded)
        trace = descent.run(arrived, None if dual is None else dual[0])
    point = trace.point
    if dual is None and _may_be_flat(cost):
        refuse_undetermined(cost, rows, point.coef)
    if family.classifies:
        deviance = np.array([2 * point.loss])
        total = np.array([null_deviance(moments.response_means * moments.weight, design.intercept)])
    else:
        deviance = np.array([2 * point.loss]) if cost.n_scores == 1 else rows.squares(point.coef)
        total = moments.total_squares(design.intercept)
    report, effective_df = descent.report(trace, dataset.passes), math.nan if penalty else rank
    if dual is not None and not trace.steps:
        report, effective_df = SolverReport("dual", dataset.passes), dual[1]
    notes = [*descent.notes(trace), *_width_notes(design, n, settings, report, effective_df)]
    if len(constant):
        names = tuple(design.names[j] for j in constant)
        message = f"Dropped the columns that never vary in the rows used: {listing(names)}."
        notes.append(Note("aliased", message, names))
    return Solution(
        coef=Double.of(point.coef),
        root=None,
        deviance=deviance,
        null_deviance=total,
        rank=rank,
        effective_df=effective_df,
        dependence=replace(Dependence.none(size), aliased=constant),
        report=report,
        notes=tuple(notes),
    )


def _default_method(family: Family, tol: float | None) -> GradientDescent:
    return GradientDescent("lbfgs" if family.classifies else "cg", tol=tol)


def _problem(
    batches: Batches,
    family: Family,
    moments: Moments,
    penalty: WidePenalty | None,
) -> tuple[Cost, Likelihood]:
    if not (np.isfinite(moments.deviations).all() and math.isfinite(moments.weight)):
        raise FitError(
            "the values are too large to compute with.\nDivide the largest column by a constant."
        )
    rows = Likelihood(batches, family, penalty)
    penalty_diagonal = np.zeros(len(moments.means)) if penalty is None else penalty.diagonal()
    return Cost(batches.design, family, rows, rows.bend, moments, penalty_diagonal), rows


def _may_be_flat(cost: Cost) -> bool:
    """Whether some slopes could trade against each other with no gradient to show for it."""
    return _free_slopes(cost, _TOO_WEAK) > int(cost.penalty_diagonal.any())


def _free_slopes(cost: Cost, share: float = 0) -> int:
    """How many owe at most this share of their curvature to the penalty."""
    free = (cost.penalty_shares <= share) & (cost.balanced.sizes > 0)
    return int(free[int(cost.design.intercept) :].sum())


def _is_bounded(cost: Cost, penalty: WidePenalty | None) -> bool:
    return penalty is not None and penalty.mixed is None and not _free_slopes(cost)


def _width_notes(
    design: Design, n_rows: int, settings: Settings, report: SolverReport, effective_df: float
) -> Iterator[Note]:
    size = len(design.columns)
    if settings.descent is None:
        message = (
            f"With {size:,} columns and {n_rows:,} rows, {_NAMES[report.name]} was chosen as "
            "cheaper than a direct solve."
        )
        yield Note("solver-chosen", message)
    lost = "Standard errors and intervals"
    if math.isnan(effective_df):
        lost = "Standard errors, intervals and the statistics that need degrees of freedom"
    message = (
        f"{lost} are left out: they need a matrix of {size:,} by {size:,}. "
        "--solver direct gives them, for up to 10,000 coefficients."
    )
    yield Note("no-standard-errors", message)
