"""The lasso as a solver: what it refuses, where it starts, and what it returns."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import groupby
from typing import Protocol, runtime_checkable

import numpy as np

from leastwise.errors import FitError
from leastwise.families.family import Family
from leastwise.notes import Note
from leastwise.numeric import Matrix, Vector
from leastwise.numeric.double import Double
from leastwise.penalties.l1 import Standardised
from leastwise.settings import Strength
from leastwise.solvers.descent.wide import Wide
from leastwise.solvers.direct.rank import Dependence
from leastwise.solvers.direct.solver import Direct
from leastwise.solvers.lasso.losses import Loss, RowsLoss, SharedPoints, SummaryLoss
from leastwise.solvers.lasso.path import Minimum, Objective, follow
from leastwise.solvers.newton.solver import Newton
from leastwise.solvers.null import link_unit, null_intercepts
from leastwise.solvers.problem import Problem
from leastwise.solvers.solution import Solution, SolverReport
from leastwise.solvers.solver import Solver
from leastwise.summary.batches import Batches
from leastwise.summary.moments import Moments, summary_moments
from leastwise.summary.qr import QRSummary

# Each is about the cube of the last step. For held-out losses alone that step may be longer, and
# with many rows longer again: those losses then have about five digits, where the others have 8.
_EXACT, _ROUGH, _ROUGH_WITH_MANY_ROWS = 1e-25, 1e-12, 3e-5
_MANY_ROWS = 30_000
_ENDLESS = 1e150
# The kinds of term that have a penalty or a solver of their own.
_PLAIN_WAYS = {
    "smooth": "use spline()",
    "shrunk": "write it as a plain category",
    "absorbed": "write it as a plain category",
}

_NO_ERRORS = Note(
    "no-standard-errors",
    "The lasso gives no standard errors, intervals or p-values: it chose its terms on these same "
    "rows and shrank them, so the usual ones would be wrong.",
)


@runtime_checkable
class Overlapping(Protocol):
    """Training rows that may share their passes with others."""

    def known_summary(self) -> QRSummary:
        """With the digits of a Gram matrix or more. It need not be triangular."""

    def shared_points(self, family: Family) -> SharedPoints | None:
        """None where sharing would not pay."""


class Lasso(Solver):
    """Any family under an L1 penalty, with or without ridge. Least squares needs only a summary."""

    title, handles = "the lasso", frozenset({"--lasso"})

    def refusal(self, problem: Problem) -> str | None:
        settings, ridge = problem.settings, problem.settings.ridge
        if settings.solver not in ("auto", "direct"):
            return f"--lasso has its own solver, not {settings.solver}.\nDrop --solver."
        if not settings.classical_errors:
            option = "--cluster" if settings.cluster else f"--se {settings.se}"
            return f"--lasso gives no standard errors, so it cannot take {option}.\nLeave it out."
        if ridge.strength and ridge.penalize_intercept and not ridge.standardize:
            return (
                "--lasso cannot be combined with a ridge penalty on the raw intercept.\n"
                "Standardise the ridge penalty, or leave the intercept free."
            )
        for term in problem.design.listed_terms:
            if term.kind in _PLAIN_WAYS:
                return (
                    f"--lasso cannot be combined with the {term.kind} term {term.name}.\n"
                    f"Leave one of them out, or {_PLAIN_WAYS[term.kind]}."
                )
        return super().refusal(problem)

    def solve(self, problem: Problem, start: Matrix | None = None) -> Solution:
        strength = problem.settings.strength
        if not strength.lasso:
            return self._without_lasso(problem).solve(problem, start)
        setup = _Setup(problem, self.is_wide)
        return next(setup.solutions(strength.ridge, [strength.lasso], start))

    def path(self, problem: Problem, strengths: Sequence[Strength]) -> Iterator[Solution]:
        setup = _Setup(problem, self.is_wide)
        for (ridge, has_lasso), run in groupby(strengths, lambda s: (s.ridge, s.lasso > 0)):
            try:
                if has_lasso:
                    yield from setup.solutions(ridge, [strength.lasso for strength in run])
                else:
                    yield from (self.solve(problem.at(strength)) for strength in run)
            except FitError:
                return

    def zeroing_strength(self, problem: Problem) -> float:
        """The least strength at which every penalised coefficient is 0."""
        return _Setup(problem, self.is_wide).zeroing_strength()

    def deviations(self, problem: Problem) -> Vector:
        """The standard deviations of the design's columns, by which the penalty weighs them."""
        return _Setup(problem, self.is_wide).moments.deviations

    def _without_lasso(self, problem: Problem) -> Solver:
        if self.is_wide:
            return Wide()
        return Direct() if problem.family.is_least_squares else Newton()


class WideLasso(Lasso):
    """With no summary: nothing is larger than the square of the columns that might stay."""

    is_wide = True


class _Setup:
    """A problem in standardised columns. Each output of least squares is a problem by itself."""

    def __init__(self, problem: Problem, wide: bool) -> None:
        self._problem, self._wide = problem, wide
        self._is_linear = problem.family.is_least_squares

    @cached_property
    def moments(self) -> Moments:
        if not self._wide:
            return summary_moments(self._problem.design, self._summary)
        moments = self._problem.rows.wide_moments
        if not (np.isfinite(moments.deviations).all() and math.isfinite(moments.weight)):
            raise FitError(
                "the values are too large to compute with.\n"
                "Divide the largest column by a constant."
            )
        return moments

    def solutions(
        self, ridge: float, lassos: Sequence[float], start: Matrix | None = None
    ) -> Iterator[Solution]:
        """One for each strength; FitError at the first that has none."""
        paths = [
            follow(objective, [lasso * scale for lasso in lassos], coef)
            for objective, scale, coef in self._parts(ridge, start)
        ]
        return map(self._solution, zip(*paths, strict=True))

    def zeroing_strength(self) -> float:
        found = []
        for objective, scale, start in self._parts(0.0, None):
            (null,) = follow(objective, [_ENDLESS], start)
            found.append(float(objective.pressures(null.coef[None]).max()) / scale)
        return max(found)

    @cached_property
    def _summary(self) -> QRSummary:
        if isinstance(rows := self._problem.rows, Overlapping):
            return rows.known_summary()
        return self._problem.at(Strength()).linear.summary

    @cached_property
    def _columns(self) -> Standardised:
        return Standardised.of(self._problem.design, self.moments)

    @cached_property
    def _losses(self) -> list[Loss]:
        problem, columns = self._problem, self._columns
        design, family, rows = problem.design, problem.family, problem.rows

        def batches() -> Batches:
            return rows.wide_batches if self._wide else rows.batches

        if not self._is_linear:
            shared = None
            if self._has_many_rows and not self._wide and isinstance(rows, Overlapping):
                shared = rows.shared_points(family)
            return [RowsLoss(columns, batches, family, problem.n_predictors, shared=shared)]
        if self._wide:
            return [RowsLoss(columns, batches, family, 1, k) for k in range(problem.n_predictors)]
        r = self._summary.r
        return [SummaryLoss(columns, r[:, design.x], y) for y in r[:, design.y].T]

    @property
    def _has_many_rows(self) -> bool:
        return self._problem.rough and self._problem.rows.n_rows >= _MANY_ROWS

    def _parts(
        self, ridge: float, start: Matrix | None
    ) -> Iterator[tuple[Objective, float, Matrix]]:
        """Each objective, the scale of its response, and where to start."""
        problem, moments, columns = self._problem, self.moments, self._columns
        design, settings = problem.design, problem.settings.at(Strength(ridge))
        diagonal = columns.ridge_diagonal(settings.ridge, design, moments)
        if self._is_linear:
            tolerance = math.inf if problem.rough else _EXACT
            units = np.sqrt(moments.total_squares(design.intercept) / moments.weight)
            for loss, unit, y in zip(self._losses, units, design.output_variables, strict=True):
                objective = Objective(loss, diagonal, float(unit) or 1.0, tolerance)
                yield objective, y.scale, np.zeros((1, len(diagonal)))
            return
        tolerance = _ROUGH if problem.rough else _EXACT
        if self._has_many_rows:
            tolerance = _ROUGH_WITH_MANY_ROWS
        (loss,) = self._losses
        coef = np.zeros((loss.contrasts.shape[1], len(diagonal)))
        if start is not None:
            coef[-problem.n_predictors :] = columns.from_design(start.T)
        elif design.intercept:
            coef[-problem.n_predictors :, 0] = null_intercepts(problem)
        yield Objective(loss, diagonal, link_unit(problem), tolerance), 1.0, coef

    @cached_property
    def _independent(self) -> Dependence:
        return Dependence.none(len(self._problem.design.columns))

    @cached_property
    def _null_deviance(self) -> Vector | None:
        centred = self._problem.design.intercept
        return self.moments.total_squares(centred) if self._is_linear else None

    def _solution(self, minima: Sequence[Minimum]) -> Solution:
        problem = self._problem
        standardised = np.concatenate([minimum.coef for minimum in minima])
        coef = self._columns.to_design(standardised)
        if not self._is_linear:
            coef = self._losses[0].contrasts @ coef
        steps = max(minimum.steps for minimum in minima)
        # An intercept that happens to be 0 was estimated all the same.
        intercepts = np.count_nonzero(standardised[:, 0])
        idle = max(len(coef) - int(intercepts), 0) if problem.design.intercept else 0
        degrees_of_freedom = idle + sum(minimum.degrees_of_freedom for minimum in minima)
        return Solution(
            # Adding 0 turns -0 into 0.
            coef=Double.of(coef.T + 0.0),
            root=None,
            deviance=np.array([2 * minimum.loss for minimum in minima]),
            rank=int(np.count_nonzero(coef.any(axis=0))),
            effective_df=degrees_of_freedom / len(coef),
            dependence=self._independent,
            report=SolverReport("lasso", problem.rows.dataset.passes, steps),
            notes=(_NO_ERRORS,),
            null_deviance=self._null_deviance,
        )
