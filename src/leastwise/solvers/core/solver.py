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
from leastwise.solvers.core.hessian import Hessian
from leastwise.solvers.core.inner import minimum
from leastwise.solvers.core.lasso_path import follow, pressures
from leastwise.solvers.core.loop import Fit, Precision, minimise
from leastwise.solvers.core.loss import FirthLoss
from leastwise.solvers.core.setup import Setup
from leastwise.solvers.direct.ladder import by_gram
from leastwise.solvers.mixed.fit import finished, has_likelihood, method_of
from leastwise.solvers.problem import Problem, Solver
from leastwise.solvers.solution import Solution
from leastwise.strengths import Strength
from leastwise.summary.batches import Batches
from leastwise.summary.dataset import Dataset

# The last step squares a move, so even a fold's losses have eight digits.
_EXACT, _ROUGH, _FIRTH_ROUGH = 1e-10, 1e-4, 1e-8
# A robust loss has steps of its own scale. Along a path over many rows, five digits will do.
_ROBUST_EXACT, _ROBUST_ROUGH, _ROUGH_PATH = 1e-7, 1e-3, 0.045
_QUANTILE_DECREMENT = 1e-8
_ENDLESS = 1e150
# A far row hides a plain input's slope until its weight fades. Meanwhile a step gains next to
# nothing, but moves that row's linear predictor by far more than this.
_ONE_ROW = 0.05

_SAMPLE_FROM, _FEWEST_SAMPLED = 50_000, 7_000
_ON_SAMPLE, _SAMPLE_HESSIANS = Precision(1e-2), 12
# The last step is taken too, so coefficients get twice these digits. Errors get these.
_AFTER_SAMPLE, _LATER_HESSIANS = Precision(2e-7, reuses=20), 5
# Up to so many coefficients, a Hessian costs less than the passes that it saves.
_CHEAP_HESSIAN = 32
# Below so many rows, one more pass for eight digits in the errors costs milliseconds.
_CHEAP_PASS, _FINER_MOVE = 100_000, 5e-9


class Newton(Solver):
    """Newton's method, with REML for smooth and shrunk terms and an active set for kinks."""

    def solve(self, problem: Problem, start: Matrix | None = None) -> Solution:
        sample = _starting_sample(problem) if start is None else None
        if sample and (solution := _from_sample(problem, sample)):
            return solution
        setup, (ridge, lasso) = Setup(problem, wide=self.is_wide), problem.strength
        if lasso:
            return next(_lasso_solutions(setup, ridge, [lasso]))
        fits = [_fit(setup, output, start) for output in setup.outputs]
        if (
            isinstance(problem.family, Bisquare)
            and fits[0].converged
            and not problem.for_validation
        ):
            from leastwise.solvers.robust.estimate import robust_solution

            return robust_solution(setup, fits[0])
        return _solution(setup, fits)

    def path(self, problem: Problem, strengths: Sequence[Strength]) -> Iterator[Solution]:
        if not problem.lasso:
            yield from super().path(problem, strengths)
            return
        setup = Setup(problem, wide=self.is_wide)
        for ridge, run in groupby(strengths, lambda strength: strength.ridge):
            try:
                yield from _lasso_solutions(setup, ridge, [strength.lasso for strength in run])
            except FitError:
                return


def zeroing_strength(problem: Problem, *, wide: bool) -> float:
    """The least strength of the lasso at which every coefficient that it acts on is 0."""
    setup, found = Setup(problem, wide=wide), [0.0]
    for output in setup.outputs:
        loss, penalty = setup.objective(output, 0.0)
        fit = next(follow(setup, output, 0.0, [_ENDLESS], _precision(setup)))
        frame, point = fit.loss.frame, fit.point
        if frame.working is not None:
            point = setup.point_of(setup.coefficients(frame, point))
        found.append(float(pressures(loss, penalty, point, [fit.loss.family]).max(initial=0)))
    return max(found)


def deviations(problem: Problem, *, wide: bool) -> Vector:
    """By column: the standard deviation that the lasso weighs it by, or 0 if it does not."""
    setup, found = Setup(problem, wide=wide), np.zeros(len(problem.design.columns))
    found[setup.columns] = setup.moments.deviations
    return found


def _precision(setup: Setup) -> Precision:
    """When the loop may stop."""
    problem, terms, family = setup.problem, setup.frame.terms, setup.problem.family
    is_rough = problem.for_validation
    if terms:
        found = stages.VALIDATED if is_rough else stages.EXACT
        found = stages.POOLED if any(term.pool for term in terms) else found
        are_shrunk = len(terms) == len(setup.design.shrunk_terms)
        if are_shrunk and method_of(setup) and has_likelihood(setup):
            found = stages.BEFORE_MARGINAL
        if family.is_least_squares:
            return replace(found, move=math.inf, laplace=False)
        if family.is_likelihood and not is_rough and setup.columns[1:].size:
            found = replace(found, longest_move=_ONE_ROW / math.sqrt(problem.rows.n_observations))
        is_single = len(setup.frame.mixing) == 1 and not setup.absorbed
        return replace(found, laplace=found.laplace and is_single)
    if isinstance(family, Bisquare):
        return Precision(_ROBUST_ROUGH if is_rough else _ROBUST_EXACT)
    if not family.is_likelihood:
        return Precision(decrement=stages.VALIDATED.decrement if is_rough else _QUANTILE_DECREMENT)
    if not is_rough:
        return Precision(_EXACT)
    if family.is_least_squares:
        return Precision(math.inf)
    if problem.lasso and problem.has_many_rows:
        return Precision(_ROUGH_PATH)
    return Precision(_FIRTH_ROUGH if problem.firth else _ROUGH)


def _fit(setup: Setup, output: int | None, start: Matrix | None) -> Fit:
    """Of one output, without a lasso."""
    problem, precision = setup.problem, _precision(setup)
    loss, penalty = setup.objective(output, problem.ridge.value)
    if isinstance(loss.family, Bisquare) and problem.is_plain:
        from leastwise.solvers.robust.estimate import mm_fit

        return mm_fit(setup, loss, penalty, precision)
    if not loss.family.is_likelihood:
        return stages.fit_other_loss(loss, penalty, precision)
    first = setup.first_expansion(loss, setup.start(start))
    if not math.isfinite(first.loss):
        raise FitError(
            f"the {loss.family.link.name} link gives no valid mean to start from.\n"
            "Keep the intercept, or use the log link."
        )
    if problem.firth:
        # Its objective is not convex: a far row makes a false minimum near the slope 0.
        starts = first.point, minimise(loss, penalty, first, precision, most_hessians=15).point
        tried = [minimise(FirthLoss(**vars(loss)), penalty, point, precision) for point in starts]
        return min(tried, key=lambda fit: fit.expansion.loss if fit.converged else math.inf)
    fit = minimise(loss, penalty, first, precision, check_separation=setup.check_separation)
    # A held-out loss keeps the family's own parameters as they are.
    return fit if problem.for_validation else stages.with_parameters(fit, precision)


def _starting_sample(problem: Problem) -> Dataset | None:
    """The rows to start on; None if a sample would not pay."""
    if problem.for_validation or problem.rows.n_rows < _SAMPLE_FROM:
        return None
    if not problem.is_plain or problem.firth or not problem.family.is_likelihood:
        return None
    size = len(problem.design.columns) * problem.n_predictors
    n_rows, enough = problem.rows.n_rows, max(_FEWEST_SAMPLED, 40 * size)
    sample = problem.rows.dataset.sample(min(max(enough, n_rows // 20), 14 * enough))
    return None if sample is problem.rows.dataset else sample


def _from_sample(problem: Problem, sample: Dataset) -> Solution | None:
    """Starts on a sample, and keeps its Hessian while that serves. None if it proves untypical."""
    # Columns that are independent in a sample are so in all rows.
    linear = None if problem.ridge.value else by_gram(sample, problem.design, problem.solve_linear)
    is_independent = linear is not None and not len(linear.decomposition.dependence.aliased)
    setup, stride = Setup(problem, linear=linear if is_independent else None), sample.reader.stride
    few = Batches(sample, problem.rows.encoder, "wide" if problem.design.is_sparse else "dense")
    loss, penalty = setup.objective(None, problem.ridge.value, batches=setup.in_basis(few))
    start, scaled = setup.start(), penalty.scaled(1 / stride)
    fit = minimise(loss, scaled, start, _ON_SAMPLE, most_hessians=_SAMPLE_HESSIANS)
    known, point = fit.expansion.hessian, fit.point
    if not fit.converged or known is None:
        return None
    family = loss.family.refitted(partial(loss.total, point))
    if has_parameters := family is not loss.family:
        known = replace(loss, family=family).expand(point, curvature=True).hessian or known
    loss = replace(loss, batches=setup.batches, family=family)
    guess = Hessian(stride * known.dense, stride * known.curvature)
    if has_parameters:
        # After one step on all the rows, the family's own parameters are all but final.
        point = minimum(loss.expand(point, curvature=False), guess, penalty).point
        loss = replace(loss, family=family.refitted(partial(loss.total, point)))
    precision = replace(_AFTER_SAMPLE, reuses=0) if len(point) <= _CHEAP_HESSIAN else _AFTER_SAMPLE
    if problem.rows.n_rows < _CHEAP_PASS:
        precision = replace(precision, move=_FINER_MOVE)
    fit = minimise(loss, penalty, point, precision, hessian=guess, most_hessians=_LATER_HESSIANS)
    if not fit.converged or (last := fit.expansion.hessian) is None:
        return None
    # The sample cannot see what a step does to a far row that it lacks.
    is_typical = (last.dense.diagonal() < 2 * guess.dense.diagonal()).all()
    return (
        _solution(setup, [stages.with_parameters(fit, _precision(setup))]) if is_typical else None
    )


def _lasso_solutions(setup: Setup, ridge: float, lassos: Sequence[float]) -> Iterator[Solution]:
    """One for each strength; FitError at the first that has none."""
    paths = [follow(setup, output, ridge, lassos, _precision(setup)) for output in setup.outputs]
    return (_solution(setup, fits) for fits in zip(*paths, strict=True))


def _solution(setup: Setup, fits: Sequence[Fit]) -> Solution:
    if not all(fit.converged for fit in fits):
        _give_up(setup)
    try:
        solution = finished(setup, fits)
    except np.linalg.LinAlgError:
        _give_up(setup)
    smoothed = [fit.loss.family for fit in fits if isinstance(fit.loss.family, SmoothedPinball)]
    if not smoothed:
        return solution
    family = SmoothedPinball.joined(smoothed)
    return replace(solution.noting(family.smoothing_note()), family=family)


def _give_up(setup: Setup) -> NoReturn:
    family = setup.problem.family
    setup.check_separation()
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
            "the fit did not converge: the classes are all but separated, or an input has a wild "
            "value.\nCheck the inputs' ranges. Or add --ridge 1, or a larger penalty, or use fewer "
            "terms."
        )
    add = (
        "Add"
        if family.link.name in ("log", "logit")
        else "Use the log link, which has none. Or add"
    )
    raise FitError(
        f"the fit did not converge: some fitted means run to the edge of the {family.name} "
        f"family's range.\n{add} --ridge 1, or a larger penalty, or use fewer terms."
    )
