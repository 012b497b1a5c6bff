"""Maximum likelihood by Newton passes: on a sample first, and with separation found out."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import NoReturn

import numpy as np

from leastwise import limits
from leastwise.errors import FitError
from leastwise.families.binomial import Logistic
from leastwise.families.family import Family
from leastwise.numeric import Matrix, Vector
from leastwise.numeric.double import Double
from leastwise.penalties.quadratic import Penalty
from leastwise.solvers.direct.ladder import by_gram
from leastwise.solvers.direct.linear import LinearFit, conditioning_notes
from leastwise.solvers.newton.likelihood import Firth, Likelihood
from leastwise.solvers.newton.separation import refuse_if_separated
from leastwise.solvers.newton.steps import NewtonSteps, OptimizeResult, inverse_root, newton_step
from leastwise.solvers.null import link_unit, null_intercepts
from leastwise.solvers.problem import Problem
from leastwise.solvers.solution import Solution, SolverReport
from leastwise.solvers.solver import Solver
from leastwise.summary.batches import Batches

# A finite fit rarely needs more steps than this, while separated classes never stop.
_STEPS_BEFORE_DOUBT, _MOST_STEPS = 15, 200
# The last step squares a tolerance, so even a rough fit's losses have eight digits.
_EXACT, _ROUGH, _FIRTH_ROUGH = 1e-10, 1e-4, 1e-8
_SAMPLE_FROM = 50_000
_STRIDES = (7, 13, 31, 127, 509, 2_039, 8_191)
_SAMPLE_TOLERANCE, _SAMPLE_STEPS = 1e-2, 12
_AFTER_SAMPLE_TOLERANCE, _AFTER_SAMPLE_HESSIANS = 1e-9, 5
_WELL_CONDITIONED = 100


class Newton(Solver):
    """Any family but least squares, with a Hessian that is formed."""

    title, handles = "Newton's method", frozenset({"--firth"})

    def refusal(self, problem: Problem) -> str | None:
        if problem.settings.firth and type(problem.family) is not Logistic:
            return (
                f"--firth is for two classes with the logit link, not the {problem.family.name} "
                f"family with the {problem.family.link.name} link.\nUse --ridge."
            )
        return super().refusal(problem)

    def solve(self, problem: Problem, start: Matrix | None = None) -> Solution:
        size = len(problem.design.columns) * problem.n_predictors
        limits.DENSE_COLUMNS.check(size, f"The model, with {size:,} coefficients,")
        steps = 0
        if (stride := _stride(problem, size)) > 1:
            frame = Coordinates.of(problem, _sample_fit(problem, stride))
            result, family = _from_sample(problem, frame, start, stride)
            if family is not None:
                return replace(_solution(problem, frame, result), family=family)
            steps, start = result.iterations, frame.back(result.coef) if result.converged else None
        frame = Coordinates.of(problem, problem.linear)
        result = _run_newton(problem, frame, frame.start(problem, start))
        return _solution(problem, frame, replace(result, iterations=steps + result.iterations))


@dataclass(frozen=True, slots=True, eq=False)
class Coordinates:
    """The columns that Newton works in: X itself, or X made orthogonal if it needs that."""

    linear: LinearFit
    basis: Matrix | None
    metric: Matrix
    penalty: Penalty

    @classmethod
    def of(cls, problem: Problem, linear: LinearFit) -> "Coordinates":
        """From the least-squares fit of the same design, with the same penalty."""
        design, parts, r = linear.design, linear.decomposition, linear.summary.r
        size = float(np.linalg.norm(r[:, design.ones]))
        metric = r[:, design.x] / size / link_unit(problem)
        if not len(parts.dependence.aliased) and parts.condition <= _WELL_CONDITIONED:
            return cls(linear, None, metric, linear.penalty)
        basis = parts.root * size
        return cls(linear, basis, metric @ basis, linear.penalty.in_basis(basis))

    def start(self, problem: Problem, given: Matrix | None) -> Matrix:
        """The given coefficients in these columns; without any, those of the null model."""
        if given is None:
            given = np.outer(constant_coefficients(problem, self.linear), null_intercepts(problem))
        if self.basis is None:
            return given
        # The basis is triangular in the kept columns.
        kept = np.delete(np.arange(len(given)), self.linear.decomposition.dependence.aliased)
        return np.linalg.solve(self.basis[kept], given[kept])

    def back(self, coef: Matrix) -> Matrix:
        """As coefficients of X."""
        return coef if self.basis is None else self.basis @ coef


def constant_coefficients(problem: Problem, linear: LinearFit) -> Vector:
    """Coefficients that give every row a linear predictor of about 1; or zeros, if 0 will do."""
    design, r, parts = linear.design, linear.summary.r, linear.decomposition
    if design.intercept or math.isfinite(problem.family.greatest_curvature):
        return np.asarray(np.eye(1, len(design.columns))[0] * design.intercept)
    return np.asarray(parts.root @ ((r[:, design.x] @ parts.root).T @ r[:, design.ones]))


def _run_newton(problem: Problem, frame: Coordinates, start: Matrix) -> OptimizeResult:
    """On all the rows, to the end."""
    rows, firth = problem.rows, problem.settings.firth
    if frame.basis is None:
        batches = rows.batches
    elif problem.rough and rows.batches.are_kept:
        batches = rows.batches.times(frame.basis)
    else:
        batches = Batches(rows.dataset, rows.encoder, basis=frame.basis)
    likelihood = Likelihood(batches, problem.family, frame.penalty)
    rough = _FIRTH_ROUGH if firth else _ROUGH
    newton = NewtonSteps(frame.metric, rough if problem.rough else _EXACT)
    result = newton.minimise(likelihood, start, _STEPS_BEFORE_DOUBT)
    if firth:
        # Its objective is not convex: a far row makes a false minimum near the slope 0.
        tried = [newton.minimise(Firth(likelihood), at, _MOST_STEPS) for at in (start, result.coef)]
        return min(tried, key=lambda end: end.point.value if end.converged else math.inf)
    if result.converged:
        return result
    if not problem.settings.ridge.value:
        refuse_if_separated(problem)
    last = newton.minimise(likelihood, result.coef, _MOST_STEPS)
    return replace(last, iterations=result.iterations + last.iterations)


def _stride(problem: Problem, n_coefficients: int) -> int:
    """A prime, so that the sample misses no phase of a repeating pattern; 1 for no sample."""
    if problem.settings.firth or problem.rough or problem.rows.n_rows < _SAMPLE_FROM:
        return 1
    n_rows, enough = problem.rows.n_rows, max(_SAMPLE_FROM // 10, 40 * n_coefficients)
    return max((p for p in _STRIDES if n_rows // p >= enough * (1 if p < 100 else 10)), default=1)


def _sample_fit(problem: Problem, stride: int) -> LinearFit:
    """As `Problem.linear`, from a sample if that will do."""
    if not problem.settings.ridge.value:
        # Columns that are independent in a sample are so in all rows.
        linear = by_gram(problem.rows.dataset.sample(stride), problem.design, problem.solve_linear)
        if linear is not None and not len(linear.decomposition.dependence.aliased):
            return linear
    return problem.linear


def _from_sample(
    problem: Problem, frame: Coordinates, start: Matrix | None, stride: int
) -> tuple[OptimizeResult, Family | None]:
    """A fit to all rows that leans on a sample, and its family; None if that was not typical."""
    dataset, encoder, family = problem.rows.dataset, problem.rows.encoder, problem.family
    sample = Batches(dataset.sample(stride), encoder, basis=frame.basis)
    likelihood = Likelihood(sample, family, frame.penalty.scaled(1 / stride))
    first = frame.start(problem, start)
    rough = NewtonSteps(frame.metric, _SAMPLE_TOLERANCE).minimise(likelihood, first, _SAMPLE_STEPS)
    guess = rough.point.hessian
    if not rough.converged or guess is None:
        return rough, None
    in_place = frame.basis is None and problem.n_predictors == 1 and encoder.is_in_place(guess)
    batches = Batches(dataset, encoder, "in place" if in_place else "dense", frame.basis)
    # The solution of a nearby problem is a better start than the sample's.
    coef = rough.coef if start is None else first
    if start is None and (tuned := family.refitted(partial(sample.total, coef))) is not family:
        # After one step on all the rows, the family's own parameters are all but final.
        guess = replace(likelihood, family=tuned).at(coef, curvature=True).hessian
        assert guess is not None
        point = Likelihood(batches, tuned, frame.penalty).at(coef, curvature=False)
        if (step := newton_step(stride * guess, point.gradient)) is not None:
            coef = coef + step
        family = tuned.refitted(partial(batches.total, coef))
    result = NewtonSteps(frame.metric, _AFTER_SAMPLE_TOLERANCE, reuse_hessian=True).minimise(
        Likelihood(batches, family, frame.penalty),
        coef,
        _AFTER_SAMPLE_HESSIANS,
        stride * guess,
    )
    hessian = result.point.hessian
    if not result.converged or hessian is None:
        return result, None
    # The metric is the sample's, so it cannot see what a step does to a far row that it lacks.
    typical = (hessian.diagonal() < 2 * stride * guess.diagonal()).all()
    return result, family if typical and (not in_place or encoder.is_in_place(hessian)) else None


def _solution(problem: Problem, frame: Coordinates, result: OptimizeResult) -> Solution:
    parts, n_predictors = frame.linear.decomposition, problem.n_predictors
    information = hessian = result.point.information
    if not result.converged or information is None or hessian is None:
        _give_up(problem)
    if frame.penalty:
        hessian = hessian + np.kron(problem.family.coupling(n_predictors), frame.penalty.hessian)
    try:
        root = inverse_root(hessian)
    except np.linalg.LinAlgError:
        _give_up(problem)
    effective_df: float = parts.rank
    if frame.penalty:
        effective_df = float((root * (information @ root)).sum()) / n_predictors
    return Solution(
        coef=Double.of(frame.back(result.coef)),
        root=np.vstack([frame.back(block) for block in np.split(root, n_predictors)]),
        deviance=np.array([max(2 * result.point.loss, 0)]),
        rank=parts.rank,
        effective_df=effective_df,
        dependence=parts.dependence,
        report=SolverReport("newton", problem.rows.dataset.passes, result.iterations),
        notes=tuple(conditioning_notes(frame.linear)),
    )


def _give_up(problem: Problem) -> NoReturn:
    family = problem.family
    if problem.design.classes is not None:
        raise FitError(
            "the fit did not converge: the classes are all but separated.\n"
            "Add --ridge 1, or a larger penalty, or use fewer terms."
        )
    other = "" if family.link.name in ("log", "logit") else "Use the log link, which has none. Or "
    raise FitError(
        f"the fit did not converge: some fitted means run to the edge of the {family.name} "
        f"family's range.\n{other}Add --ridge 1, or a larger penalty, or use fewer terms."
    )
