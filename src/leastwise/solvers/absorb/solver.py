"""Fits the listed columns to what the absorbed effects leave of them, and of the response.

A step takes two passes: one for the sums by level, and one to factor the projected columns.
Least squares needs one step. Other families repeat it with their working weights.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from leastwise.design.categorical import Category
from leastwise.design.design import Variable
from leastwise.design.encode import Encoder
from leastwise.design.rows import Rows
from leastwise.errors import FitError
from leastwise.families.family import Family
from leastwise.notes import Note, listing
from leastwise.numeric import Indices, Matrix, Vector
from leastwise.numeric.double import Double
from leastwise.penalties.quadratic import Penalty
from leastwise.settings import Ridge, Strength
from leastwise.solvers.direct.ladder import check_narrow, qr_rows
from leastwise.solvers.direct.linear import LinearFit, conditioning_notes, solve_linear
from leastwise.solvers.null import link_unit, null_intercepts
from leastwise.solvers.problem import Problem, TrainingRows
from leastwise.solvers.solution import Solution, SolverReport
from leastwise.solvers.solver import Solver
from leastwise.summary.dataset import chunk_rows
from leastwise.summary.noise import column_noise
from leastwise.summary.qr import QRSummary
from leastwise.summary.sums import Sums

if TYPE_CHECKING:
    from leastwise.solvers.absorb.projection import LevelSums, Projection

# What the projection may leave of a column that the effects explain, as a share of its size.
_PROJECTION_NOISE = 1e-9
_MOST_STEPS, _MOST_HALVINGS = 100, 30
_EXACT, _ROUGH = 1e-8, 1e-4
_CHUNK_CELLS = 4_000_000


class Absorb(Solver):
    """Any number of categories. Nothing that it forms is levels by levels and dense."""

    title, handles, is_wide = "absorbed effects", frozenset({"absorbed effects"}), True

    def refusal(self, problem: Problem) -> str | None:
        if self.title not in problem.demands:
            return "there are no effects to absorb."
        instead = "\nWrite the category as a term, with factor()."
        if not problem.family.is_least_squares and problem.n_predictors > 1:
            return f"absorbed effects take one linear predictor, not one for each class.{instead}"
        if problem.settings.se == "hc3":
            return "HC3 needs the leverage of the absorbed effects.\nUse --se hc1, or --cluster."
        if problem.settings.ridge.penalize_intercept:
            return (
                "with absorbed effects there is no intercept to penalise.\nLeave that option out."
            )
        return super().refusal(problem)

    def solve(self, problem: Problem, start: Matrix | None = None) -> Solution:
        fit = _Fit.first(problem)
        penalty = _penalty(_listed(problem, fit))
        if problem.family.is_least_squares:
            step = _step(problem, fit, penalty)
            return _solution(problem, fit.moved(step, 1.0), step, step.linear.squared_error, 0)
        tolerance = (_ROUGH if problem.rough else _EXACT) * link_unit(problem)
        loss = _loss(problem, fit)
        for number in range(1, _MOST_STEPS + 1):
            step = _step(problem, fit, penalty)
            if step.size < tolerance:
                return _solution(problem, fit.moved(step, 1.0), step, np.array([2 * loss]), number)
            fit, loss = _line_search(problem, fit, loss, step, penalty)
        raise _no_convergence()

    def path(self, problem: Problem, strengths: Sequence[Strength]) -> Iterator[Solution]:
        if not problem.family.is_least_squares:
            yield from super().path(problem, strengths)
            return
        # The projection owes nothing to the penalty, so one serves every strength.
        fit = _Fit.first(problem)
        plain = _step(problem, fit, Penalty(len(fit.coef)))
        listed = _listed(problem, fit)
        for strength in strengths:
            step = plain.under(_penalty(listed.at(strength)))
            yield _solution(problem, fit.moved(step, 1.0), step, step.linear.squared_error, 0)


@dataclass(frozen=True, slots=True, eq=False)
class _Step:
    """Newton's step from some coefficients."""

    linear: LinearFit  # of the projected columns; its coefficients are the new ones
    projection: "Projection"
    effects: list[Matrix]  # by category and level: on each listed column, then on each response
    total_squares: Vector  # of the working responses about their mean
    noise: Vector  # in the projected columns
    size: float  # the largest change of an effect, or the typical one that the slopes make

    def under(self, penalty: Penalty) -> "_Step":
        design, summary = self.linear.design, self.linear.summary
        return replace(
            self, linear=solve_linear(design, summary, Ridge(), penalty.blocks, self.noise)
        )

    def absorbed(self, coef: Matrix) -> list[Matrix]:
        """The effects that go with these coefficients of the listed columns."""
        return [e[:, len(coef) :] - e[:, : len(coef)] @ coef for e in self.effects]


@dataclass(frozen=True, slots=True, eq=False)
class _Fit:
    """Coefficients of the listed columns, and an effect for every level. It travels with a pass."""

    encoder: Encoder
    family: Family
    categories: Sequence[Category]  # the largest first
    coef: Matrix
    effects: Sequence[Matrix]

    @classmethod
    def first(cls, problem: Problem) -> "_Fit":
        design, width = problem.design.without_absorbed(), problem.n_predictors
        check_narrow(len(design.columns))
        terms = [term for term in problem.design.terms if term.kind == "absorbed"]
        categories = sorted(map(problem.design.category_of, terms), key=lambda c: -len(c.levels))
        effects = [np.zeros((len(category.levels), width)) for category in categories]
        if not problem.family.is_least_squares:
            effects[0] += null_intercepts(problem)
        coef = np.zeros((len(design.columns), width))
        return cls(Encoder(design), problem.family, categories, coef, effects)

    def moved(self, step: _Step, length: float) -> "_Fit":
        coef = step.linear.coef.copy()
        coef[0] = 0
        changes = step.absorbed(coef)
        effects = [old + length * new for old, new in zip(self.effects, changes, strict=True)]
        return replace(self, coef=self.coef + length * (coef - self.coef), effects=effects)

    def working(self, rows: Rows) -> tuple[list[Indices], Matrix, Vector | None]:
        """Each category's codes; [X | the working response less the effects]; and its weights."""
        codes, matrix = [c.codes(rows) for c in self.categories], self.encoder.matrix(rows)
        if self.family.is_least_squares:
            return codes, matrix, rows.weights
        size = len(self.coef)
        listed = matrix[:, :size] @ self.coef
        eta, y = self._eta(rows, codes, listed), self.encoder.responses(rows)
        found = self.family.derivatives(eta, y)
        curvature = np.maximum(found.curvature, np.finfo(float).tiny)
        matrix = matrix[:, : size + 1]
        matrix[:, size:] = listed + found.residuals / curvature
        return codes, matrix, curvature[:, 0] * (1 if rows.weights is None else rows.weights)

    def level_sums(self, rows: Rows) -> "LevelSums":
        from leastwise.solvers.absorb.projection import LevelSums

        codes, matrix, weights = self.working(rows)
        weighted = matrix if weights is None else matrix * weights[:, None]
        return LevelSums.of(codes, [len(c.levels) for c in self.categories], weighted, matrix)

    def projected(self, effects: Sequence[Matrix], rows: Rows) -> QRSummary:
        """The factor of what the effects leave. The ones stay: all else is orthogonal to them."""
        codes, matrix, weights = self.working(rows)
        for own, by_level in zip(codes, effects, strict=True):
            matrix[:, 1:] -= by_level.take(own, axis=0)[:, 1:]
        return QRSummary.of(matrix if weights is None else matrix * np.sqrt(weights)[:, None])

    def loss(self, rows: Rows) -> Sums:
        codes, listed = [c.codes(rows) for c in self.categories], self.encoder.predictors(rows)
        eta = self._eta(rows, codes, listed @ self.coef)
        losses = self.family.derivatives(eta, self.encoder.responses(rows)).losses
        return Sums((losses.sum() if rows.weights is None else rows.weights @ losses,))

    def _eta(self, rows: Rows, codes: Sequence[Indices], listed: Matrix) -> Matrix:
        offset = self.encoder.offset(rows)
        eta = listed if offset is None else listed + offset
        return sum((e[own] for e, own in zip(self.effects, codes, strict=True)), eta)


def _listed(problem: Problem, fit: _Fit) -> Problem:
    rows = TrainingRows(problem.rows.dataset, fit.encoder.design, problem.rows.weight)
    return replace(problem, rows=rows)


def _penalty(listed: Problem) -> Penalty:
    """On the listed columns, scaled by their own deviations and not by what the effects leave."""
    if not listed.settings.ridge.value:
        return Penalty(len(listed.design.columns))
    return listed.penalty(listed.rows.wide_moments)


def _step(problem: Problem, fit: _Fit, penalty: Penalty) -> _Step:
    from leastwise.solvers.absorb.projection import Projection

    dataset, design, size = problem.rows.dataset, fit.encoder.design, len(fit.coef)
    # Long chunks share the cost of the tables by level among many rows.
    n_cells = math.prod(len(category.levels) for category in fit.categories[:2])
    chunk = max(chunk_rows(design.width), min(n_cells, _CHUNK_CELLS // design.width))
    sums = dataset.reduce(fit.level_sums, chunk, "Absorbing")
    projection = Projection(sums)
    effects = [np.ascontiguousarray(by_level) for by_level in projection.effects()]
    summary = dataset.reduce(partial(fit.projected, effects), qr_rows(design), "Factoring")

    norms = np.sqrt(sums.squares)
    if not problem.family.is_least_squares:
        # There is one working response, also for two classes.
        design = msgspec.structs.replace(design, outputs=(Variable("eta", 0.0, 1.0),), classes=None)
    noise = column_noise(design, norms) + _PROJECTION_NOISE * norms[:size]
    linear = solve_linear(design, summary, Ridge(), penalty.blocks, noise)
    totals = sums.totals[0].sums.sum(axis=0)
    spread = sums.squares[size:] - np.square(totals[size:]) / totals[0]
    step = _Step(linear, projection, effects, spread, noise, 0.0)
    moved = fit.moved(step, 1.0)
    by_slopes = np.linalg.norm(summary.r[:, :size] @ (moved.coef - fit.coef)) / norms[0]
    by_effects = max(np.abs(a - b).max() for a, b in zip(moved.effects, fit.effects, strict=True))
    return replace(step, size=float(max(by_slopes, by_effects)))


def _loss(problem: Problem, fit: _Fit) -> float:
    size = chunk_rows(fit.encoder.design.width)
    return float(problem.rows.dataset.reduce(fit.loss, size, "Fitting").parts[0])


def _line_search(
    problem: Problem, fit: _Fit, loss: float, step: _Step, penalty: Penalty
) -> tuple[_Fit, float]:
    value = loss + float((fit.coef * (penalty @ fit.coef)).sum()) / 2
    for halvings in range(_MOST_HALVINGS):
        trial = fit.moved(step, 0.5**halvings)
        loss = _loss(problem, trial)
        if (
            loss + float((trial.coef * (penalty @ trial.coef)).sum()) / 2
            <= value * (1 + 1e-9) + 1e-9
        ):
            return trial, loss
    raise _no_convergence()


def _no_convergence() -> FitError:
    return FitError(
        "the fit did not converge: an input or an absorbed effect separates some rows, so its best "
        "coefficient is infinite.\nLeave that input out, add --ridge 1, or write the category as "
        "shrunk()."
    )


def _solution(problem: Problem, fit: _Fit, step: _Step, deviance: Vector, n_steps: int) -> Solution:
    design, linear = problem.design, step.linear
    parts, size, n_effects = linear.decomposition, len(fit.coef), step.projection.rank
    root = _projected(problem, fit, step, parts.root[:, 1:])
    null, noise = _projected(problem, fit, step, parts.dependence.null), parts.dependence.noise
    has_islands = n_effects <= sum(len(category.levels) - 1 for category in fit.categories)
    if has_islands and not problem.rough:
        idle = _in_columns(problem, fit, np.zeros((size, 1)), step.projection.idle_effects())
        null = np.hstack([null, idle])
        noise = np.append(noise, _PROJECTION_NOISE * math.sqrt(problem.rows.weight))
    names = tuple(design.names[j] for j in parts.dependence.aliased)
    notes = conditioning_notes(linear)
    if names:
        effects = listing([category.name for category in fit.categories])
        message = (
            f"No estimate for {listing(names)}: once {effects} and the earlier inputs are allowed "
            "for, no variation is left, so the effect cannot be told from theirs."
        )
        notes.append(Note("aliased", message, names))
    within = np.square(linear.summary.r[1:, size:]).sum(axis=0)
    quadratic = problem.family.is_least_squares
    return Solution(
        coef=Double.of(_in_columns(problem, fit, fit.coef, fit.effects)),
        root=root,
        deviance=deviance,
        rank=parts.rank - 1 + n_effects,
        effective_df=linear.effective_df - 1 + n_effects,
        dependence=replace(parts.dependence, null=null, noise=noise),
        report=SolverReport("absorb", problem.rows.dataset.passes, n_steps),
        notes=tuple(notes),
        null_deviance=step.total_squares if quadratic else None,
        within_deviance=within if quadratic else None,
    )


def _projected(problem: Problem, fit: _Fit, step: _Step, combinations: Matrix) -> Matrix:
    """X times the result is these combinations of the projected columns."""
    slopes = combinations.copy()
    slopes[0] = 0
    effects = [-by_level[:, : len(slopes)] @ slopes for by_level in step.effects]
    return _in_columns(problem, fit, slopes, effects)


def _in_columns(problem: Problem, fit: _Fit, listed: Matrix, effects: Sequence[Matrix]) -> Matrix:
    """Over the design's columns, where the intercept takes each category's first level."""
    design = problem.design
    whole = np.zeros((len(design.columns), listed.shape[1]))
    whole[: len(listed)] = listed
    by_expression = {c.expression: e for c, e in zip(fit.categories, effects, strict=True)}
    for term in (term for term in design.terms if term.kind == "absorbed"):
        by_level = by_expression[design.category_of(term).expression]
        whole[0] += by_level[0]
        whole[term.columns] = by_level[1:] - by_level[0]
    return whole
