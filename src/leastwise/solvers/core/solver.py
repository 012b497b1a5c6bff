"""The solver of the one loop: any loss, with any penalties and kinds of term."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import NoReturn

import numpy as np

from leastwise.errors import FitError
from leastwise.families.bisquare import Bisquare
from leastwise.families.pinball import SmoothedPinball
from leastwise.numeric import Matrix, Vector
from leastwise.solvers.core import stages
from leastwise.solvers.core.lasso_path import follow, pressures
from leastwise.solvers.core.loop import Precision, minimise
from leastwise.solvers.core.loss import FirthLoss, RowsLoss
from leastwise.solvers.core.sample_start import from_sample, sample_linear, starting_sample
from leastwise.solvers.core.separation import refuse_if_separated
from leastwise.solvers.core.setup import Objective, Setup
from leastwise.solvers.core.stages import Fit
from leastwise.solvers.mixed.fit import finished, has_likelihood, method_of
from leastwise.solvers.problem import Problem
from leastwise.solvers.solution import Solution
from leastwise.solvers.solver import Solver
from leastwise.strengths import Strength

# The last step squares a move, so even a fold's losses have eight digits.
_EXACT, _ROUGH, _FIRTH_ROUGH = 1e-10, 1e-4, 1e-8
# A robust loss has steps of its own scale. Along a path over many rows, five digits will do.
_ROBUST_EXACT, _ROBUST_ROUGH, _ROUGH_PATH = 1e-7, 1e-3, 0.045
_QUANTILE_DECREMENT = 1e-8
_ENDLESS = 1e150


class Newton(Solver):
    """Newton's method, with REML for smooth and shrunk terms and an active set for kinks."""

    def solve(self, problem: Problem, start: Matrix | None = None) -> Solution:
        if start is None and (sample := starting_sample(problem)):
            setup = Setup(problem, linear=sample_linear(problem, sample))
            if found := from_sample(setup, sample):
                return _solution(setup, [(found[0], _with_parameters(setup, *found))])
        setup, strength = self._setup(problem), problem.strength
        if strength.lasso:
            return next(_lasso_solutions(setup, strength.ridge, [strength.lasso]))
        objectives = [setup.objective(output, strength.ridge) for output in setup.outputs]
        if isinstance(problem.family, Bisquare):
            from leastwise.solvers.robust.estimate import mm_solution

            return mm_solution(setup, objectives[0], precision_of(setup), _solution)
        return _solution(setup, [(each, _fit(setup, each, start)) for each in objectives])

    def path(self, problem: Problem, strengths: Sequence[Strength]) -> Iterator[Solution]:
        if not problem.lasso:
            yield from super().path(problem, strengths)
            return
        setup = self._setup(problem)
        for ridge, run in groupby(strengths, lambda strength: strength.ridge):
            try:
                yield from _lasso_solutions(setup, ridge, [strength.lasso for strength in run])
            except FitError:
                return

    def _setup(self, problem: Problem) -> Setup:
        return Setup(problem, wide=self.is_wide and not problem.has_levels_or_terms)


def zeroing_strength(problem: Problem, *, wide: bool) -> float:
    """The least strength of the lasso at which every coefficient that it acts on is 0."""
    setup, found = Newton(is_wide=wide)._setup(problem), [0.0]
    for output in setup.outputs:
        whole = setup.objective(output, 0.0)
        part, fit = next(_lasso_fits(setup, output, 0.0, [_ENDLESS]))
        point = fit.minimum.point
        if part.columns is not None:
            point = setup.point_of(whole, setup.coefficients(part, point))
        else:
            whole = replace(whole, loss=fit.loss)
        found.append(float(pressures(whole, point).max(initial=0)))
    return max(found)


def deviations(problem: Problem, *, wide: bool) -> Vector:
    """By column: the standard deviation that the lasso weighs it by, or 0 if it does not."""
    setup, found = Newton(is_wide=wide)._setup(problem), np.zeros(len(problem.design.columns))
    found[setup.columns] = setup.moments.deviations
    return found


def precision_of(setup: Setup) -> Precision:
    """When the loop may stop."""
    problem, terms, family = setup.problem, setup.frame.terms, setup.problem.family
    if terms:
        found = stages.VALIDATED if problem.for_validation else stages.EXACT
        found = stages.POOLED if any(term.pool for term in terms) else found
        if (
            method_of(setup)
            and has_likelihood(setup)
            and len(terms) == len(setup.design.shrunk_terms)
        ):
            found = stages.BEFORE_MARGINAL
        if family.is_least_squares:
            return replace(found, move=math.inf, laplace=False)
        return replace(
            found, laplace=found.laplace and len(setup.frame.mixing) == 1 and not setup.absorbed
        )
    if isinstance(family, Bisquare):
        return Precision(_ROBUST_ROUGH if problem.for_validation else _ROBUST_EXACT)
    if not family.is_likelihood:
        return Precision(
            decrement=stages.VALIDATED.decrement if problem.for_validation else _QUANTILE_DECREMENT
        )
    if not problem.for_validation:
        return Precision(_EXACT)
    if family.is_least_squares:
        return Precision(math.inf)
    if problem.lasso and problem.has_many_rows:
        return Precision(_ROUGH_PATH)
    return Precision(_FIRTH_ROUGH if problem.firth else _ROUGH)


def _fit(setup: Setup, objective: Objective, start: Matrix | None) -> Fit:
    """Of one output, without a lasso."""
    problem, loss, penalty = setup.problem, objective.loss, objective.penalty
    precision = precision_of(setup)
    if isinstance(loss, RowsLoss) and not loss.family.is_likelihood:
        return stages.fit_other_loss(loss, penalty, precision)
    first = setup.first_expansion(objective, setup.start(objective, start))
    if not math.isfinite(first.loss):
        raise FitError(
            f"the {loss.family.link.name} link gives no valid mean to start from.\n"
            "Keep the intercept, or use the log link."
        )
    if problem.firth and isinstance(loss, RowsLoss):
        # Its objective is not convex: a far row makes a false minimum near the slope 0.
        firth, plain = (
            FirthLoss(loss, loss.family),
            minimise(loss, penalty, first, precision, most_hessians=15),
        )
        tried = [
            minimise(firth, penalty, firth.expand(point, curvature=True), precision)
            for point in (first.point, plain.point)
        ]
        return Fit(
            firth, min(tried, key=lambda end: end.expansion.loss if end.converged else math.inf)
        )
    check_separation = partial(_refuse_if_separated, setup)
    fit = Fit(loss, minimise(loss, penalty, first, precision, check_separation=check_separation))
    return _with_parameters(setup, objective, fit)


def _with_parameters(setup: Setup, objective: Objective, fit: Fit) -> Fit:
    """The fit, once the family's own parameters suit it. A held-out loss keeps them as they are."""
    loss = fit.loss
    if setup.problem.for_validation or not (fit.minimum.converged and isinstance(loss, RowsLoss)):
        return fit
    if (refitted := stages.with_parameters(loss, fit)) is None:
        return fit
    known = fit.penalty, fit.minimum.point, precision_of(setup)
    return stages.alternate(refitted, *known, stages.with_parameters)


def _lasso_fits(
    setup: Setup, output: int | None, ridge: float, lassos: Sequence[float]
) -> Iterator[tuple[Objective, Fit]]:
    precision = precision_of(setup)
    if setup.problem.family.is_likelihood:
        for objective, fit in follow(setup, output, ridge, lassos, precision):
            yield (
                objective,
                fit if objective.columns is not None else _with_parameters(setup, objective, fit),
            )
        return
    objective = setup.objective(output, ridge)
    assert isinstance(objective.loss, RowsLoss)
    near = None
    for lasso in lassos:
        near = stages.fit_other_loss(objective.loss, objective.at(lasso), precision, near)
        yield objective, near


def _lasso_solutions(setup: Setup, ridge: float, lassos: Sequence[float]) -> Iterator[Solution]:
    """One for each strength; FitError at the first that has none."""
    paths = [_lasso_fits(setup, output, ridge, lassos) for output in setup.outputs]
    return (_solution(setup, fits) for fits in zip(*paths, strict=True))


def _solution(setup: Setup, fits: Sequence[tuple[Objective, Fit]]) -> Solution:
    if not all(fit.minimum.converged for _, fit in fits):
        _give_up(setup)
    try:
        solution, fits = finished(setup, fits, partial(_refuse_if_separated, setup))
    except np.linalg.LinAlgError:
        _give_up(setup)
    families = [fit.loss.family for _, fit in fits]
    smoothed = [family for family in families if isinstance(family, SmoothedPinball)]
    if not smoothed:
        return replace(solution, family=families[0])
    family = SmoothedPinball.joined(smoothed)
    return replace(solution, family=family, notes=(*solution.notes, family.smoothing_note()))


def _refuse_if_separated(setup: Setup) -> None:
    """Only the plain columns can separate the rows, and ridge holds them."""
    if setup.linear is not None and not (setup.problem.ridge.value or setup.absorbed):
        refuse_if_separated(setup.plain)


def _give_up(setup: Setup) -> NoReturn:
    family = setup.problem.family
    _refuse_if_separated(setup)
    if not family.is_likelihood:
        raise FitError(f"the {family.name} fit did not converge.\nUse fewer terms.")
    if setup.absorbed:
        raise FitError(
            "the fit did not converge: an input or an absorbed effect separates some rows, so its "
            "best coefficient is infinite.\nLeave that input out, add --ridge 1, or write the "
            "category as shrunk()."
        )
    if setup.frame.terms:
        raise FitError(
            "the penalised fit did not converge: the inputs give the response all but exactly, "
            f"or some means run to the edge of the {family.name} family's range.\n"
            "Use fewer terms or a smaller k, or plain terms with --ridge 1."
        )
    if setup.design.classes is not None:
        raise FitError(
            "the fit did not converge: the classes are all but separated.\n"
            "Add --ridge 1, or a larger penalty, or use fewer terms."
        )
    other = "" if family.link.name in ("log", "logit") else "Use the log link, which has none. Or "
    raise FitError(
        f"the fit did not converge: some fitted means run to the edge of the {family.name} "
        f"family's range.\n{other}Add --ridge 1, or a larger penalty, or use fewer terms."
    )
