"""From a problem to what the one loop works on: a loss in a frame, a penalty and a start."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from leastwise import limits
from leastwise.design.matrix import DesignMatrix
from leastwise.design.sandwich import sandwich
from leastwise.errors import FitError
from leastwise.numeric import Indices, Matrix, Vector
from leastwise.numeric.sparse import as_dense, is_sparse
from leastwise.penalties.penalty import Penalty
from leastwise.penalties.ridge import ridge_penalty
from leastwise.penalties.terms import TermPenalty, term_penalties
from leastwise.solvers.core.frame import Centred, Frame, eliminated_term, mixing_of, standardised
from leastwise.solvers.core.loss import Expansion, RowsLoss, SummaryLoss, row_sums
from leastwise.solvers.core.separation import refuse_if_separated
from leastwise.solvers.direct.linear import LinearFit
from leastwise.solvers.null import null_intercepts
from leastwise.solvers.problem import Problem
from leastwise.strengths import Strength
from leastwise.summary.batches import Batch, Batches, HeldBatch
from leastwise.summary.moments import Moments, summary_moments
from leastwise.summary.qr import QRSummary
from leastwise.summary.sums import Sums

# Past these condition numbers the plain columns are made orthogonal. That fills a sparse X.
_WELL_CONDITIONED, _WELL_CONDITIONED_SPARSE = 100, 1e4
# At first each term is expected to explain a thirtieth as much as the noise does.
FIRST_STRENGTH = 30.0


class Setup:
    """A problem's columns and rows, ready for any strength of its penalties."""

    def __init__(
        self,
        problem: Problem,
        *,
        wide: bool = False,
        linear: LinearFit | None = None,
        terms: Sequence[TermPenalty] = (),
    ) -> None:
        """A `wide` lasso forms no summary. `linear` stands in for that of the plain columns.

        `terms` are the design's penalties, if they have been standardised already.
        """
        self.problem, self.design = problem, problem.design
        self.wide = wide and not problem.has_levels_or_terms
        curved = problem.monotone.curved_columns
        self._terms = list(terms) or term_penalties(self.design, monotone=curved)
        self._linear, self._are_standardised = linear, bool(terms)
        self.absorbed = [len(category.levels) for category in self.design.absorbed]
        self.is_structured = bool(self._terms or self.absorbed)
        self.columns, self.plain = problem.plain_part(self._terms)
        self.is_kinked = bool(problem.lasso) or bool(problem.monotone.signs.any())
        self.has_summary = problem.family.is_least_squares and not (self.wide or self.is_structured)
        if not self.wide:
            _check_size(problem, self._terms, self.absorbed)

    @cached_property
    def outputs(self) -> list[int | None]:
        """Those that are solved for one by one, or None for all together."""
        family, count = self.problem.family, self.problem.n_predictors
        held = self.is_kinked or bool(self.problem.monotone)
        is_separate = held if family.is_least_squares else not family.models_classes and count > 1
        return list(range(count)) if is_separate else [None]

    @cached_property
    def linear(self) -> LinearFit | None:
        """Least squares on the plain columns, for their dependencies. The lasso needs none."""
        if self._linear is not None or self.problem.lasso:
            return self._linear
        is_trivial = len(self.columns) <= self.design.intercept and self._terms
        needed = self.absorbed or (len(self.columns) and self.problem.ridge.penalize_intercept)
        return None if is_trivial and not needed else self.plain.linear

    @cached_property
    def moments(self) -> Moments:
        """Of the plain columns."""
        if robust := self.plain.robust_moments:
            return robust
        if self.wide or self.is_structured:
            return self.plain.rows.wide_moments
        return summary_moments(self.design, self._summary)

    @cached_property
    def kept(self) -> Indices:
        """Which of the plain columns have a coordinate. One with a sign may undo another."""
        kept = np.arange(len(self.columns))
        if self.linear is not None:
            aliased = self.linear.decomposition.dependence.aliased
            kept = np.delete(kept, aliased[self.problem.monotone.signs[self.columns[aliased]] == 0])
        return kept[1:] if self.absorbed else kept

    @cached_property
    def basis(self) -> Any:
        """A matrix that X is multiplied by, if its plain columns must be made orthogonal."""
        linear, listed = self.linear, self.design.without_absorbed()
        most = _WELL_CONDITIONED_SPARSE if listed.is_sparse else _WELL_CONDITIONED
        if linear is None or self.is_kinked or self.has_summary:
            return None
        if linear.decomposition.condition <= most:
            return None
        first, kept = int(bool(self.absorbed)), self.columns[self.kept]
        size = float(np.linalg.norm(linear.summary.r[:, linear.design.ones]))
        block = linear.decomposition.root[self.kept, first:] * size
        if self.design.intercept and not self.absorbed:
            # The gaps between ordered classes rest on a first column of ones, and not of -1.
            block[0, 0] = 1
        if not listed.is_sparse:
            basis: Any = np.eye(len(listed.columns))
        else:
            from scipy.sparse import eye_array

            basis = eye_array(len(listed.columns)).tolil()
        basis[np.ix_(kept, kept)] = block
        return basis.tocsr() if is_sparse(basis) else basis

    @cached_property
    def batches(self) -> Batches:
        """The rows, in the layout that suits X."""
        rows, problem = self.problem.rows, self.problem
        # Least squares under smooth penalties takes one pass.
        keep = problem.for_validation or not problem.family.is_least_squares
        if self.absorbed:
            batches = Batches(rows.dataset, rows.encoder, "blocks", keep=keep)
        elif self._terms and not keep:
            batches = Batches(rows.dataset, rows.encoder, "wide", keep=False)
        else:
            batches = rows.wide_batches if self.wide or self.design.is_sparse else rows.batches
        return self.in_basis(batches)

    def in_basis(self, batches: Batches) -> Batches:
        """With X multiplied by `basis`."""
        if self.basis is None:
            return batches
        return batches.mapped(partial(_multiplied, self.basis), keep=self.problem.for_validation)

    @cached_property
    def frame(self) -> Frame:
        """Over all the columns."""
        terms = self._terms
        if terms and not self._are_standardised:
            weight, totals, sums, *_ = self._survey.parts
            terms = standardised(terms, self.absorbed, sums, totals / weight, weight)
        size, plain = len(self.design.columns), self.columns[self.kept]
        return Frame(size, plain, self._mixing, terms, self.absorbed, self._scaling(self.kept))

    def objective(
        self,
        output: int | None,
        ridge: float,
        working: Indices | None = None,
        batches: Batches | None = None,
    ) -> tuple[RowsLoss, Penalty]:
        """Of one of `outputs`, with any lasso at the strength 1.

        `working` are the only columns that may have a coefficient.
        """
        problem, frame, kept = self.problem, self.frame, self.kept
        if working is not None:
            kept, scaling, size = working, self._scaling(working), len(working)
            frame = Frame(size, np.arange(size), self._mixing, scaling=scaling, working=working)
        penalty = self._penalty(frame, kept, output, ridge)
        known = problem.family.of_output(output), frame, self._unit(output)
        if self.has_summary:
            r, rows = self._summary.r, problem.rows
            few = Batch(DesignMatrix(r[:, self.design.x]), r[:, self.design.y][:, [output or 0]])
            return SummaryLoss(HeldBatch(few), *known, rows.n_observations, rows.weight), penalty
        batches = batches or self.batches
        if working is not None or len(self.outputs) > 1:
            batches = batches.mapped(partial(_part, working, output))
        return RowsLoss(batches, *known, problem.rows.n_observations), penalty

    def start(self, given: Matrix | None = None) -> Matrix:
        """The point with these coefficients of the design; without any, that of the null model."""
        problem, family = self.problem, self.problem.family
        if family.is_least_squares:
            return np.zeros((self.frame.size, problem.n_predictors // len(self.outputs)))
        if given is None or self.is_structured:
            given = np.zeros((len(self.design.columns), problem.n_predictors))
            given[self.columns] = np.outer(self._constant(), null_intercepts(problem))
        return self.point_of(given)

    def point_of(self, coef: Matrix) -> Matrix:
        """From the design's coefficients of the plain columns."""
        if self.basis is not None:
            kept, coef = self.columns[self.kept], coef.copy()
            coef[kept] = np.linalg.solve(as_dense(self.basis[np.ix_(kept, kept)]), coef[kept])
        return self.frame.point_of(coef)

    def first_expansion(self, loss: RowsLoss, point: Matrix) -> Expansion:
        """With its Hessian. For least squares on terms, the survey of the columns has it."""
        if self._has_one_pass:
            weight, _, sums, *at_zero = self._survey.parts
            return loss.read(point, Sums((*at_zero, weight, sums)))
        return loss.expand(point, curvature=True)

    def coefficients(self, frame: Frame, point: Matrix) -> Matrix:
        """As `Frame.coefficients`, by column of the design."""
        coef = frame.coefficients(point)
        if frame.working is not None:
            own, coef = coef, np.zeros((len(self.design.columns), coef.shape[1]))
            coef[frame.working] = own
        if self.basis is None:
            return coef
        size = self.basis.shape[0]
        return np.concatenate([self.basis @ coef[:size], coef[size:]])

    def check_separation(self) -> None:
        """Only the plain columns can separate the rows, and ridge holds them."""
        if self.linear is not None and not (self.problem.ridge.value or self.absorbed):
            refuse_if_separated(self.plain)

    @cached_property
    def total_squares(self) -> Vector:
        """For least squares: each output's error under the intercept alone, or under nothing."""
        if not self._has_one_pass:
            return self.moments.total_squares(self.design.intercept)
        weight, _, _, _, descent, squares = self._survey.parts
        return np.asarray(np.maximum(squares - self.design.intercept * descent[0] ** 2 / weight, 0))

    @property
    def column_means(self) -> Vector | None:
        """Those of X, if a pass has found them already."""
        if not self._terms or self.basis is not None:
            return None
        weight, totals, *_ = self._survey.parts
        return np.asarray(totals / weight)

    @property
    def _has_one_pass(self) -> bool:
        """Whether the survey of the terms' columns is all that least squares needs."""
        return bool(self._terms) and self.problem.family.is_least_squares and not self.outputs[1:]

    @property
    def _summary(self) -> QRSummary:
        return self.problem.rows.known_summary() or self.problem.at(Strength()).linear.summary

    def _constant(self) -> Vector:
        """Plain coefficients that give each row a linear predictor near 1; or 0, if that does."""
        design, linear = self.plain.design, self.linear
        is_bounded = math.isfinite(self.problem.family.greatest_curvature)
        if linear is None or design.intercept or is_bounded:
            return np.asarray(np.eye(1, len(design.columns))[0] * design.intercept)
        r, root = linear.summary.r, linear.decomposition.root
        return np.asarray(root @ ((r[:, design.x] @ root).T @ r[:, design.ones]))

    @cached_property
    def _mixing(self) -> Matrix:
        problem = self.problem
        return mixing_of(problem.family, problem.n_predictors, each_class=bool(problem.lasso))

    @cached_property
    def _survey(self) -> Sums:
        largest, problem = eliminated_term(self._terms, self.absorbed), self.problem
        zeros = np.zeros((len(self.design.columns), problem.n_predictors))
        at_zero = partial(row_sums, problem.family, zeros, pearson=True)
        blocks = None if largest is None else largest.columns
        step = partial(_survey, blocks, at_zero if self._has_one_pass else None)
        return self.batches.reduce(step, "Fitting")

    def _unit(self, output: int | None) -> float:
        family = self.problem.family
        if not family.is_least_squares:
            return self.problem.unit if family.is_likelihood else 1.0
        return math.sqrt(self.total_squares[output or 0] / self.problem.rows.weight) or 1.0

    def _scaling(self, kept: Indices) -> Centred | None:
        """Under a kink the coordinates are those of standardised columns."""
        if not self.is_kinked:
            return None
        every = Centred.standardising(self.moments, self.design.intercept)
        return Centred(every.centres[kept] * (not self.absorbed), every.sizes[kept])

    def _penalty(self, frame: Frame, kept: Indices, output: int | None, ridge: float) -> Penalty:
        problem, monotone, scaling = self.problem, self.problem.monotone, frame.scaling
        curvature = problem.rows.weight / problem.rows.n_observations
        if self._terms and problem.family.is_likelihood and not problem.family.is_least_squares:
            curvature *= problem.family.typical_curvature(problem.rows.response_means)
        n_strengths = sum(term.n_strengths for term in frame.terms)
        strengths = np.full(n_strengths, FIRST_STRENGTH * curvature)
        penalty = Penalty(self._ridge(frame, kept, ridge), frame.tuned_blocks, strengths)

        def padded(values: Vector) -> Vector:
            values = values.repeat(frame.n_joint)
            return np.append(values, np.zeros(frame.n_dense - len(values)))

        if problem.lasso and scaling is not None:
            weights = self.moments.deviations[kept] * scaling.units[:, 0] + (scaling.sizes == 0)
            weights[(kept == 0) & self.design.intercept] = 0
            scale = self.design.output_variables[output or 0].scale
            penalty = replace(penalty, l1=padded(weights * scale))
        if monotone.signs.any():
            penalty = replace(penalty, signs=padded(monotone.signs[self.columns[kept]]))
        if monotone.has_inequalities:
            penalty = replace(penalty, violations=partial(self._violations, frame))
        return penalty

    def _ridge(self, frame: Frame, kept: Indices, strength: float) -> Matrix:
        if not strength or not len(kept):
            return np.empty(0)
        scaling = frame.scaling
        if self.problem.lasso and scaling is not None:
            ridge = self.problem.at(Strength(strength)).ridge
            diagonal = ridge_penalty(ridge, self.plain.design, self.moments).centred_diagonal[kept]
            return (diagonal * np.square(scaling.units[:, 0])).repeat(frame.n_joint)
        if self.linear is None:
            return np.empty(0)
        root, places = self.linear.penalty.root[:, kept].T, self.columns[kept]
        if self.basis is not None:
            root = self.basis[np.ix_(places, places)].T @ root
        root = root if scaling is None else scaling.transposed_times(root)
        return np.kron(root @ root.T, np.eye(frame.n_joint))

    def _violations(self, frame: Frame, point: Vector) -> Matrix:
        normals = self.problem.monotone.violations(self.coefficients(frame, point[:, None])[:, 0])
        if self.basis is not None:
            size = self.basis.shape[0]
            normals[:size] = self.basis.T @ normals[:size]
        return frame.by_coordinate(normals)


def _check_size(problem: Problem, terms: list[TermPenalty], absorbed: list[int]) -> None:
    largest = eliminated_term(terms, absorbed)
    n_joint = problem.n_slopes
    n_levels = (0 if largest is None else largest.term.size) * n_joint
    n_dense = len(problem.design.without_absorbed().columns) * n_joint - n_levels
    limits.DENSE_COLUMNS.check(n_dense, f"The model, with {n_dense:,} coefficients,")
    n_levels += sum(absorbed) * bool(terms)
    what = f"The model, with {n_levels:,} effects of levels and {n_dense:,} other coefficients,"
    limits.SHRUNK_CELLS.check(n_levels * n_dense, what)
    for penalty in (p for p in terms if p.term.kind == "shrunk" and not p.pool):
        _check_random(problem, penalty)


def _check_random(problem: Problem, penalty: TermPenalty) -> None:
    term, family = penalty.term, problem.family
    if term.effects and problem.n_predictors > 1 and not family.models_classes:
        raise FitError(
            f"{term.name} needs variances of its own for each response or quantile.\n"
            "Fit them one at a time."
        )
    width = max(at.stop - at.start for at in penalty.related)
    is_saturated = len(penalty.places) * width >= problem.rows.n_observations
    if is_saturated and family.estimates_dispersion and not problem.for_validation:
        what = "an effect" if width > 1 else "a level"
        raise FitError(
            f"{term.name} has {what} for every row, so its effects cannot be told from the "
            "noise.\nLeave it out, or group the rows more coarsely."
        )


def _survey(blocks: Indices | None, at_zero: Any, batch: Batch) -> Sums:
    """The rows' weight, the sum of each column, and their products; then what `at_zero` gives."""
    weights = batch.weighted(np.ones((len(batch.y), 1)))
    parts = float(weights.sum()), (batch.x.T @ weights)[:, 0], sandwich(batch.x, weights, blocks)
    return Sums(parts if at_zero is None else (*parts, *at_zero(batch).parts))


def _multiplied(basis: Any, batch: Batch) -> Batch:
    x = batch.x
    body = x.body @ basis if is_sparse(basis) else x.listed() @ basis
    return replace(batch, x=DesignMatrix(body, absorbed=x.absorbed))


def _part(columns: Indices | None, output: int | None, batch: Batch) -> Batch:
    """Some columns of X, and one of Y. None stands for all."""
    if output is not None:
        batch = replace(batch, y=batch.target[:, output, None], offset=None)
    return batch if columns is None else replace(batch, x=batch.x.of_columns(columns))
