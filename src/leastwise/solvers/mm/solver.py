"""The solver for --robust."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from leastwise.design.matrix import DesignMatrix
from leastwise.errors import FitError
from leastwise.families.bisquare import EFFICIENT, Bisquare
from leastwise.notes import Note, counted
from leastwise.numeric import EPSILON, Matrix, Vector
from leastwise.numeric.double import Double
from leastwise.settings import Strength
from leastwise.solvers.direct.linear import conditioning_notes
from leastwise.solvers.mm.reweight import Point, Reweighting
from leastwise.solvers.mm.search import Effort, indicator_columns, median_fit, promising_starts
from leastwise.solvers.mm.set_aside import set_aside_notes
from leastwise.solvers.newton.steps import inverse_root
from leastwise.solvers.problem import Problem
from leastwise.solvers.sample import Sample, batches_of, too_wide
from leastwise.solvers.solution import Solution, SolverReport
from leastwise.solvers.solver import Solver
from leastwise.summary.batches import Batch

_SAMPLE_ROWS, _SAMPLE_PER_COLUMN, _ROWS_PER_LEVEL = 4_000, 20, 20
_THOROUGH, _QUICK = Effort(500, 25, 5), Effort(50, 5, 1)
# Each is the size of the last step, after which Newton's method has about its square.
_COMPARED, _ROUGH, _EXACT = 1e-3, 1e-3, 1e-7
_ROUNDING, _NO_WEIGHT = 2_000 * EPSILON, 1e-12
# The resistant loss curves about this share as much as the efficient one, and so must its penalty.
_RESISTANT_CURVATURE = 0.25


@dataclass(frozen=True, slots=True, eq=False)
class MMSolution(Solution):
    """With what its standard errors need."""

    s_coef: Vector = field(kw_only=True)
    penalty: Matrix = field(kw_only=True)  # its Hessian


@dataclass(frozen=True, slots=True, eq=False)
class _Start:
    """The S-estimate of a sample, without any penalty."""

    coef: Vector
    scale: float
    least_scale: float


class MM(Solver):
    """Yohai's MM-estimate: the S-estimate gives a start and a scale to the efficient bisquare."""

    title, handles = "the MM method", frozenset({"--robust"})

    def refusal(self, problem: Problem) -> str | None:
        if not problem.settings.robust:
            return f"{self.title} is for robust fits.\nAdd --robust."
        return super().refusal(problem) or too_wide("--robust", problem)

    def solve(self, problem: Problem, start: Matrix | None = None) -> Solution:
        """The loss has many minima, so no `start` is trusted."""
        return _finish(problem, _search(problem))

    def path(self, problem: Problem, strengths: Sequence[Strength]) -> Iterator[Solution]:
        """One search serves all: from a fit that is shrunk, outliers could capture the next."""
        try:
            start = _search(problem.at(strengths[0]))
            for strength in strengths:
                yield _finish(problem.at(strength), start)
        except FitError:
            return


def _search(problem: Problem) -> _Start:
    parts, n_rows, batches = problem.linear.decomposition, problem.rows.n_rows, batches_of(problem)
    if n_rows <= parts.rank:
        raise FitError(
            f"--robust needs more rows than coefficients, and has {counted(n_rows, 'row')}.\n"
            "Use fewer terms, or leave out --robust."
        )
    size = max(_SAMPLE_ROWS, _SAMPLE_PER_COLUMN * parts.rank)
    if n_rows <= size:
        sample = Sample.whole(batches)
    else:
        sample = Sample.by_leverage(batches, parts.root, size / n_rows, _ROWS_PER_LEVEL, 2 * size)
    roots = np.sqrt(sample.weights)
    x, y = sample.x * roots[:, None], sample.target * roots
    sizes = np.abs(y[y != 0])
    least_scale = _ROUNDING * (float(np.median(sizes)) if len(sizes) else 1.0)

    kept = np.delete(np.arange(x.shape[1]), parts.dependence.aliased)
    indicators, effort = indicator_columns(sample.x), _QUICK if problem.rough else _THOROUGH
    batch, no_penalty = Batch(DesignMatrix(x), y[:, None]), np.zeros((x.shape[1],) * 2)
    root = parts.root * np.sqrt(n_rows / len(x))
    rows = Reweighting(
        lambda step: step(batch), root, no_penalty, len(x), len(x) - parts.rank, least_scale
    )
    ends = []
    for found, scale in promising_starts(x[:, kept], y, indicators[kept], effort, least_scale):
        start = np.zeros(x.shape[1])
        start[kept] = found
        ends.append(rows.s_estimate(start, scale, _COMPARED))
    best = min(ends, key=lambda end: end.scale)
    # A level whose rows are all set aside could never come back, so it moves to their median.
    values, vectors = np.linalg.eigh(best.reweighted)
    lost, coef = root @ vectors[:, values < _NO_WEIGHT], best.coef
    if lost.size:
        coef = coef + lost @ median_fit(x @ lost, y - x @ coef)
    return _Start(coef, best.scale, least_scale)


def _finish(problem: Problem, start: _Start) -> MMSolution:
    """On all the rows, with the penalty."""
    linear, n_rows, family = problem.linear, problem.rows.n_rows, problem.family
    assert isinstance(family, Bisquare)
    parts, penalty = linear.decomposition, linear.penalty.hessian
    over_rows = partial(batches_of(problem).reduce, label="Fitting")
    residual_df, tolerance = n_rows - linear.effective_df, _ROUGH if problem.rough else _EXACT
    rows = Reweighting(over_rows, parts.root, penalty, n_rows, residual_df, start.least_scale)
    resistant = replace(rows, penalty=_RESISTANT_CURVATURE * penalty)
    first = resistant.s_estimate(start.coef, start.scale, tolerance)
    last = rows.m_estimate(first.coef, first.scale, tolerance)
    if not (first.converged and last.converged):
        raise FitError("the robust fit did not converge.\nUse fewer terms, or --quantile 0.5.")

    root, effective_df, notes = None, linear.effective_df, conditioning_notes(linear)
    if not problem.rough:
        last = rows.at(last.coef, last.scale, EFFICIENT)
        notes += set_aside_notes(problem.rows, last.coef, last.scale)
        root, remarks = _root(rows, last)
        notes += remarks
    return MMSolution(
        coef=Double.of(last.coef[:, None]),
        root=root,
        deviance=np.array([last.rho * (EFFICIENT * last.scale) ** 2 / 3]),
        rank=parts.rank,
        effective_df=effective_df,
        dependence=parts.dependence,
        report=SolverReport("mm", problem.rows.dataset.passes, first.steps + last.steps),
        notes=tuple(notes),
        null_deviance=np.array([np.nan]),
        family=replace(family, scale=last.scale),
        s_coef=first.coef,
        penalty=penalty,
    )


def _root(rows: Reweighting, point: Point) -> tuple[Matrix | None, list[Note]]:
    """Of the inverse Hessian; or a note on why there is none."""
    if point.scale <= rows.least_scale:
        message = (
            "Half of the rows or more lie exactly on the fit, so the robust SD is 0: every other "
            "row is set aside, and there are no standard errors. If the response takes few "
            "values, or is mostly 0, use another family."
        )
        return None, [Note("exact-fit", message)]
    try:
        hessian = point.hessian + rows.root.T @ rows.penalty @ rows.root
        return rows.root @ inverse_root(hessian), []
    except np.linalg.LinAlgError:
        message = (
            "The rows that were not set aside do not determine every coefficient, so there are no "
            "standard errors. Merge rare levels, or use fewer terms."
        )
        return None, [Note("not-identified", message)]
