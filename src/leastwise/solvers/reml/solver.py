"""The solver for formulas with smooth() or shrunk() terms."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import msgspec
import numpy as np

from leastwise import limits
from leastwise.design.design import Design
from leastwise.errors import FitError
from leastwise.families.family import Family
from leastwise.numeric import Indices, Matrix
from leastwise.numeric.double import Double
from leastwise.penalties.terms import DEMAND, PENALISED_KINDS, TermPenalty, term_penalties
from leastwise.solvers.direct.linear import conditioning_notes
from leastwise.solvers.direct.rank import Dependence
from leastwise.solvers.newton.separation import refuse_if_separated
from leastwise.solvers.newton.solver import constant_coefficients
from leastwise.solvers.null import null_intercepts
from leastwise.solvers.problem import Problem, TrainingRows
from leastwise.solvers.reml import sums
from leastwise.solvers.reml.frame import Frame, FreeColumns, level_columns, standardised
from leastwise.solvers.reml.iterate import (
    EXACT,
    POOLED,
    VALIDATED,
    PenalisedFit,
    PenalisedLikelihood,
)
from leastwise.solvers.solution import Shrinkage, Smoothing, Solution, SolverReport
from leastwise.solvers.solver import Solver
from leastwise.summary.batches import Batch, Batches
from leastwise.summary.sums import Sums

# Up to this many coefficients of eliminated levels, their covariance is kept like any other.
MOST_JOINED_LEVELS = 300
_MOST_REFITS, _SETTLED = 50, 1e-4  # of a family's own parameters


class Reml(Solver):
    """Any family. Each strength maximises the restricted likelihood, or Laplace's form of it."""

    title, handles, is_wide, fits_family = "REML", frozenset({DEMAND}), True, True

    def refusal(self, problem: Problem) -> str | None:
        settings = problem.settings
        if settings.solver not in ("auto", "direct"):
            return f"{DEMAND} cannot be fitted by --solver {settings.solver}.\nLeave --solver out."
        if settings.se == "hc3":
            levels = level_columns(term_penalties(problem.design))
            if (levels.stop - levels.start) * _n_joint(problem) > MOST_JOINED_LEVELS:
                return (
                    f"HC3 errors take at most {MOST_JOINED_LEVELS} shrunk levels in one term.\n"
                    "Use --se hc1, or --cluster."
                )
        return super().refusal(problem)

    def solve(self, problem: Problem, start: Matrix | None = None) -> Solution:
        rows, family, penalties = problem.rows, problem.family, term_penalties(problem.design)
        levels, n_joint = level_columns(penalties), _n_joint(problem)
        _check_size(problem.design, levels, n_joint)
        _check_repeats(problem, penalties)
        unpenalised = _Unpenalised(problem, penalties)
        if family.is_least_squares and not problem.rough:
            batches = Batches(rows.dataset, rows.encoder, "wide", keep=False)
        else:
            batches = rows.wide_batches
        step = partial(_survey, family, levels, problem.n_predictors)
        weight, totals, products, *at_zero = batches.reduce(step, "Fitting").parts
        penalties = standardised(penalties, products, totals, weight)
        frame = Frame(unpenalised.free, penalties, family.coupling(n_joint))

        precision = VALIDATED if problem.rough else EXACT
        if any(penalty.pool for penalty in penalties):
            precision = POOLED
        passes = partial(batches.reduce, label="Fitting")
        loss = PenalisedLikelihood(passes, rows.n_rows, family, frame, precision)
        if family.is_least_squares:
            origin: Matrix = np.zeros((frame.size, 1, problem.n_predictors))
            strengths = loss.first_strengths(weight / rows.n_rows)
            fit = loss.fit(origin, strengths, Sums((*at_zero, products)))
            _, squares, descent = at_zero
            null = squares - np.square(descent[0]) / weight if problem.design.intercept else squares
            solution = _solution(problem, unpenalised, fit)
            return replace(solution, null_deviance=np.maximum(null, 0))
        curvature = family.typical_curvature(rows.response_means) * weight / rows.n_rows
        origin = frame.point_of(unpenalised.null_coefficients())
        fit = unpenalised.checked(loss, origin, loss.first_strengths(curvature))
        if problem.rough:
            return _solution(problem, unpenalised, fit)
        for _ in range(_MOST_REFITS):
            refitted = loss.family.refitted(rows.at(fit.coef))
            if _agree(refitted, loss.family):
                return replace(_solution(problem, unpenalised, fit), family=loss.family)
            loss = replace(loss, family=refitted)
            fit = unpenalised.checked(loss, fit.estimate.point, fit.estimate.strengths)
        raise FitError(
            f"the parameters of the {family.name} family did not settle.\n"
            "Use fewer terms, or another family."
        )


class _Unpenalised:
    """The columns of no penalised term, as a problem of their own.

    Only they can depend on each other, or separate classes. Ridge acts on them alone.
    """

    def __init__(self, problem: Problem, penalties: Sequence[TermPenalty]) -> None:
        design, rows = problem.design, problem.rows
        is_free = np.ones(len(design.columns), bool)
        for penalty in penalties:
            is_free[penalty.term.columns] = False
        self.columns: Indices = np.flatnonzero(is_free)
        own = msgspec.structs.replace(
            design,
            columns=tuple(design.columns[j] for j in self.columns),
            names=tuple(design.names[j] for j in self.columns),
            listed_terms=(),
        )
        self._whole, size = problem, len(self.columns)
        self._problem = replace(problem, rows=TrainingRows(rows.dataset, own, rows.weight))
        self.linear = None
        self.free = FreeColumns(self.columns, np.eye(size), np.zeros((size, size)))
        if size > design.intercept or (size and problem.settings.ridge.penalize_intercept):
            self.linear = self._problem.linear
            # Orthogonal columns, each about as long as the intercept's.
            basis = self.linear.decomposition.root * math.sqrt(rows.weight)
            ridge = self.linear.penalty.in_basis(basis).hessian
            self.free = FreeColumns(self.columns, basis, ridge)

    def null_coefficients(self) -> Matrix:
        """Those that give every row the same mean."""
        constant: Matrix = np.ones(len(self.columns))
        if self.linear is not None:
            constant = constant_coefficients(self._problem, self.linear)
        return np.outer(constant, null_intercepts(self._whole))

    def checked(self, loss: PenalisedLikelihood, start: Matrix, strengths: Matrix) -> PenalisedFit:
        """The fit, or a FitError that says why there is none."""
        doubt = self._refuse_if_separated if self.linear is not None else None
        fit = loss.fit(start, strengths, doubt=doubt)
        if not fit.converged:
            raise FitError(
                "the penalised fit did not converge: the inputs give the response all but exactly, "
                f"or some means run to the edge of the {loss.family.name} family's range.\n"
                "Use fewer terms or a smaller k, or plain terms with --ridge 1."
            )
        return fit

    def dependence(self) -> Dependence:
        """Among all the design's columns."""
        size = len(self._whole.design.columns)
        if self.linear is None or not len(self.linear.decomposition.dependence.aliased):
            return Dependence.none(size)
        own = self.linear.decomposition.dependence
        null, root = np.zeros((size, own.null.shape[1])), np.zeros((size, own.root.shape[1]))
        null[self.columns], root[self.columns] = own.null, own.root
        return Dependence(self.columns[own.aliased], null, own.noise, root)

    def _refuse_if_separated(self) -> None:
        if not self._problem.settings.ridge.value:
            refuse_if_separated(self._problem)


def _n_joint(problem: Problem) -> int:
    return 1 if problem.family.is_least_squares else problem.n_predictors


def _check_size(design: Design, levels: slice, n_joint: int) -> None:
    n_levels = (levels.stop - levels.start) * n_joint
    n_dense = len(design.columns) * n_joint - n_levels
    limits.DENSE_COLUMNS.check(n_dense, f"The model, with {n_dense:,} coefficients,")
    what = f"The model, with {n_levels:,} shrunk effects and {n_dense:,} other coefficients,"
    limits.SHRUNK_CELLS.check(n_levels * n_dense, what)


def _check_repeats(problem: Problem, penalties: Sequence[TermPenalty]) -> None:
    if problem.rough or not problem.family.estimates_dispersion:
        return
    for term in (p.term for p in penalties if p.term.kind == "shrunk" and not p.pool):
        if term.size >= problem.rows.n_rows:
            raise FitError(
                f"{term.name} has a level for every row, so its effects cannot be told from the "
                "noise.\nLeave it out, or group the rows more coarsely."
            )


def _survey(family: Family, levels: slice, n_predictors: int, batch: Batch) -> Sums:
    """For least squares this one pass is all that the fit needs."""
    parts = sums.moments(levels, batch).parts
    if family.is_least_squares:
        zeros = np.zeros((batch.x.shape[1], n_predictors))
        parts += sums.derivatives(family, zeros, None, batch).parts
    return Sums(parts)


def _agree(family: Family, other: Family) -> bool:
    pairs = zip(family.parameters.values(), other.parameters.values(), strict=True)
    return all(math.isclose(a, b, rel_tol=_SETTLED) for a, b in pairs)


def _solution(problem: Problem, unpenalised: _Unpenalised, fit: PenalisedFit) -> Solution:
    found, linear = fit.estimate, unpenalised.linear
    frame = found.posterior.frame
    solution = Solution(
        coef=Double.of(fit.coef),
        root=None,
        deviance=fit.deviance,
        rank=frame.size,
        effective_df=float(found.degrees_of_freedom.sum()) / frame.n_joint,
        dependence=unpenalised.dependence(),
        report=SolverReport("reml", problem.rows.dataset.passes, fit.iterations),
        notes=() if linear is None else tuple(conditioning_notes(linear)),
    )
    if problem.rough:
        return solution
    joined = (frame.size - frame.n_dense) * frame.n_joint <= MOST_JOINED_LEVELS
    root = found.posterior.root(whole=joined)
    by_column = frame.coefficients(root).reshape(frame.n_columns, frame.n_joint, -1)
    root *= np.sqrt(found.posterior.diagonal)[:, None, None]
    order = sorted(range(len(frame.penalties)), key=lambda j: frame.penalties[j].term.start)
    shrinkage = Shrinkage(
        tuple(_smoothing(problem, fit, j) for j in order if _is_listed(frame.penalties[j])),
        {p.term: root[at] for p, at in zip(frame.penalties, frame.coordinates, strict=True)},
        frame.levels.start,
        None if joined else found.posterior.level_roots(),
    )
    stacked = by_column.swapaxes(0, 1).reshape(-1, by_column.shape[2])
    return replace(solution, root=stacked, shrinkage=shrinkage)


def _is_listed(penalty: TermPenalty) -> bool:
    return penalty.term.kind in PENALISED_KINDS


def _smoothing(problem: Problem, fit: PenalisedFit, number: int) -> Smoothing:
    found, frame = fit.estimate, fit.estimate.posterior.frame
    term, at = frame.penalties[number].term, frame.coordinates[number]
    effective_df = float(found.degrees_of_freedom[at].sum())
    if term.kind != "shrunk" or len(found.dispersion) > 1:
        return Smoothing(term.name, effective_df)
    deviation = math.sqrt(found.dispersion[0] / found.posterior.diagonal[at.start])
    return Smoothing(term.name, effective_df, deviation / problem.design.output_variables[0].scale)
