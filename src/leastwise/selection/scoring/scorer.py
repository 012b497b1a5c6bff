"""Fits a formula on the training side of each split, and adds up its losses on both sides."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice, product

import msgspec
import numpy as np

from leastwise.design.encode import Encoder
from leastwise.design.rows import Rows
from leastwise.errors import DataError, FitError
from leastwise.fitting.problem import problem_of
from leastwise.formula.syntax import unparse
from leastwise.formula.terms import Formula
from leastwise.kernels.dense import Panels
from leastwise.numeric import Indices, Mask, Matrix, Vector
from leastwise.penalties.ridge import unit_free
from leastwise.selection.plan import Split
from leastwise.selection.scoring.fold_rows import ROUGH, FoldFactors, FoldRows, WholeRows
from leastwise.selection.scoring.models import BareModel, FoldModels, Metric
from leastwise.selection.scoring.scores import CandidateScore, FoldLosses, trials
from leastwise.selection.scoring.summaries import FEW_CELLS
from leastwise.selection.scoring.union import UnionDesign
from leastwise.selection.splits import CrossValidation
from leastwise.settings import Strength
from leastwise.solvers.direct.ridge_path import RidgePath, ridge_path
from leastwise.solvers.direct.solver import Direct
from leastwise.solvers.problem import Problem
from leastwise.solvers.solution import Solution
from leastwise.summary.batches import Batch
from leastwise.summary.dataset import chunk_rows
from leastwise.summary.sums import Sums

# Larger fits are made again if they are wanted, and not kept.
_KEPT_COEFFICIENTS = 10_000
# With fewer rows a start from other rows saves little, and may lie far off.
_WARM_FROM = 5_000
# How many losses to work out at a time, to stay in the processor's cache.
_LOSSES_AT_ONCE, _PREDICTED_AT_ONCE = 16_384, 200_000


@dataclass(frozen=True, slots=True, eq=False)
class _Fit:
    """On one training side. Its loss in each cell serves any held-out side."""

    losses: Vector
    train: float
    effective_df: float
    # The positions and values of the coefficients that are not 0.
    filled: tuple[Indices, Vector] | None


class Scorer:
    """Scores some formulas of a union design on any of the splits that it is made for."""

    def __init__(
        self,
        cv: CrossValidation,
        union: UnionDesign,
        formulas: Sequence[Formula],
        splits: Sequence[Split],
        digits: int = ROUGH,
        earlier: "Scorer | None" = None,
    ) -> None:
        """`digits` is how many the losses must have. An `earlier` scorer may save passes."""
        self.cv, self.union, self.metric = cv, union, Metric(cv.family, union.design)
        known = None if earlier is None else earlier.factors
        self.factors: FoldFactors = FoldFactors(cv.plan, union, formulas, splits, digits, known)
        self._unit_free = unit_free(self.factors.design)
        # By formula and training side, which nested validation meets twice.
        self._fits: dict[tuple[Formula, tuple[int, ...], int], dict[Strength, _Fit]]
        self._fits = {} if earlier is None else earlier._fits
        # Of a scorer of one formula: coefficients near those of every split.
        self.near: Matrix | None = None
        self._latest: tuple[Formula, WholeRows] | None = None

    def losses(
        self, formula: Formula, strengths: Sequence[Strength], splits: Sequence[Split]
    ) -> FoldLosses:
        """NaN where there is no fit. Least squares needs only the summaries, and others a pass."""
        if len(stacks := self.factors.stacks(splits)) > 1:
            return FoldLosses.joined([self.losses(formula, strengths, stack) for stack in stacks])
        if self.cv.family.is_least_squares and not (formula.curve or formula in self.union.wide):
            train, held, effective_df = self._from_summaries(formula, strengths, splits)
        else:
            train, held, effective_df = self._from_rows(formula, strengths, splits)
        sides = self.factors.sides(splits)
        train_weight, held_weight = (np.square(r[:, 0, 0]) for r in (sides.train, sides.held))
        return FoldLosses(train, held, effective_df, train_weight, held_weight, sides.held_rows)

    def score(
        self, formula: Formula, strength: Strength, splits: Sequence[Split]
    ) -> CandidateScore:
        return trials(formula, [strength], self.losses(formula, [strength], splits))[0]

    def leave_one_out(
        self, formulas: Sequence[Formula], strengths: Sequence[Strength]
    ) -> dict[Formula, list[CandidateScore]]:
        """In one pass: a row's held-out error is its residual over 1 - its leverage.

        The penalty's scaling is that of all the rows.
        """
        plan, union = self.cv.plan, self.union
        whole, paths = [plan.everything], list[tuple[Indices, RidgePath]]()
        for formula in formulas:
            self.losses(formula, strengths, whole)  # takes more care if the formula needs it
            together = self.ridge_paths(formula, strengths, whole)
            each = (_as_path(next(self.path(formula, [s], whole, 0))) for s in strengths)
            paths += [
                (union.positions[formula], path) for path in ([together] if together else each)
            ]
        step = partial(_left_out_errors, Encoder(union.design), paths, self.metric.output_weights)
        size = chunk_rows(union.design.width + 4 * len(strengths))
        sums, weight, count = plan.rows(plan.cells()).reduce(step, size, "Leaving one out").parts
        train, loss, squares = sums / weight
        error = np.sqrt(np.maximum(squares * count / weight - loss**2, 0) / max(count - 1, 1))
        df = np.concatenate([path.effective_df[0] for _, path in paths])
        table = np.array([train, loss, error, df]).T.tolist()
        found: dict[Formula, list[CandidateScore]] = {}
        for (formula, strength), row in zip(product(formulas, strengths), table, strict=True):
            found.setdefault(formula, []).append(CandidateScore(formula, strength, *row))
        return found

    def coefficients(self, score: CandidateScore, splits: Sequence[Split]) -> Iterator[Matrix]:
        """For each split, by column and linear predictor. FitError if one has no fit."""
        formula, strength = score.formula, score.strength
        n_predictors = self.cv.family.n_predictors(len(self.union.design.output_names))
        for k, split in enumerate(splits):
            fit = self._fits.get((formula, split.train, split.tiers), {}).get(strength)
            if fit is not None and fit.filled is not None:
                coef = np.zeros((self.union.size(formula), n_predictors))
                coef.put(*fit.filled)
                yield coef
            elif formula.curve:
                yield self._curve_parameters(formula, splits, k)
            elif solution := next(self.path(formula, [strength], splits, k), None):
                yield solution.coef.hi
            else:
                raise FitError("a training fold has no fit.\nUse fewer terms, or add --ridge 1.")

    def models(self, score: CandidateScore, splits: Sequence[Split]) -> FoldModels:
        """A candidate's fit on each split, for the rows that the split holds out."""
        models = [self._model(score.formula, coef) for coef in self.coefficients(score, splits)]
        return FoldModels(models, [self.cv.plan.cells(split.held) for split in splits])

    def problem(self, formula: Formula, splits: Sequence[Split], k: int) -> Problem:
        """That of the training side of splits[k]."""
        rows = FoldRows(self._whole(formula), formula, self.factors, splits, k)
        if not rows.n_rows:
            raise _empty_fold()
        problem = problem_of(rows, self.cv.family, self.cv.data.settings, for_validation=True)
        return replace(problem, near=self.near) if rows.n_rows >= _WARM_FROM else problem

    def path(
        self, formula: Formula, strengths: Sequence[Strength], splits: Sequence[Split], k: int
    ) -> Iterator[Solution]:
        """The solver's path on the training side of splits[k]."""
        return self.union.solver(formula).path(self.problem(formula, splits, k), strengths)

    def ridge_paths(
        self, formula: Formula, strengths: Sequence[Strength], splits: Sequence[Split]
    ) -> RidgePath | None:
        """The paths of all the splits at once, if one decomposition serves every strength.

        Raw coefficients can differ by more digits than a singular value decomposition keeps.
        """
        ridge = self.cv.data.settings.ridge
        if not (formula.intercept and ridge.standardize and not ridge.penalize_intercept):
            return None
        if formula.absorbed or not isinstance(self.union.solver(formula), Direct):
            return None
        sides, columns = self.factors.sides(splits), self.factors.positions(formula)[1:]
        if not sides.train_rows.all():
            raise _empty_fold()
        values = np.array([strength.ridge for strength in strengths])
        factors = sides.train[:, :, self.factors.layout(formula)]
        return ridge_path(factors, self._unit_free[columns], sides.noise[columns], values)

    def _from_summaries(
        self, formula: Formula, strengths: Sequence[Strength], splits: Sequence[Split]
    ) -> tuple[Matrix, Matrix, Matrix]:
        factors = self.factors
        if paths := self.ridge_paths(formula, strengths, splits):
            coef, effective_df, condition = paths.coef, paths.effective_df, paths.condition
        else:
            coef, effective_df, condition = *self._stacked_paths(formula, strengths, splits), 1.0
        sides, columns, y = factors.sides(splits), factors.positions(formula), factors.design.y
        train, held = (
            _squared_errors(r[:, :, columns], r[:, :, y], coef) for r in (sides.train, sides.held)
        )
        if factors.summaries.is_rough:
            totals, most = np.square(sides.train[:, :, y]).sum(axis=1), factors.most_magnified
            if condition**2 > most or (100 * totals[:, None] > most * train).any():
                factors.take_care()
                return self._from_summaries(formula, strengths, splits)
        train, held = train @ self.metric.output_weights, held @ self.metric.output_weights
        if (short := sides.train_rows < len(columns)).any():
            # With fewer rows than coefficients, only a penalty determines the fit.
            held[np.outer(short, [not any(strength) for strength in strengths])] = np.nan
        return train, held, effective_df

    def _stacked_paths(
        self, formula: Formula, strengths: Sequence[Strength], splits: Sequence[Split]
    ) -> tuple[Matrix, Matrix]:
        """The coefficients and the degrees of freedom, by split and strength."""
        effective_df = np.full((len(splits), len(strengths)), np.nan)
        shape = self.union.size(formula), len(self.union.design.output_names)
        coef = np.full(effective_df.shape + shape, np.nan)
        order = sorted(range(len(strengths)), key=strengths.__getitem__, reverse=True)
        firsts: dict[tuple[tuple[int, ...], int], int] = {}
        for k, split in enumerate(splits):
            # Nested validation meets each training side twice.
            if (first := firsts.setdefault((split.train, split.tiers), k)) < k:
                coef[k], effective_df[k] = coef[first], effective_df[first]
                continue
            path = self.path(formula, [strengths[j] for j in order], splits, k)
            for j, solution in zip(order, path, strict=False):
                coef[k, j], effective_df[k, j] = solution.coef.hi, solution.effective_df
        return coef, effective_df

    def _from_rows(
        self, formula: Formula, strengths: Sequence[Strength], splits: Sequence[Split]
    ) -> tuple[Matrix, Matrix, Matrix]:
        found = np.full((3, len(splits), len(strengths)), np.nan)
        alive = sorted(strengths, reverse=True)
        places = {strength: j for j, strength in enumerate(strengths)}
        fitted = self._fitted_curve if formula.curve else self._fitted
        for k, split in enumerate(splits):
            fits = self._fits.setdefault((formula, split.train, split.tiers), {})
            if wanted := [strength for strength in alive if strength not in fits]:
                fits |= dict(zip(wanted, fitted(formula, wanted, splits, k), strict=False))
            # What fails in one fold is passed over in the rest.
            alive = [strength for strength in alive if strength in fits]
            held = self.cv.plan.cells(split.held)
            for strength in alive:
                fit = fits[strength]
                found[:, k, places[strength]] = fit.train, fit.losses[held].sum(), fit.effective_df
        return found[0], found[1], found[2]

    def _fitted(
        self, formula: Formula, strengths: Sequence[Strength], splits: Sequence[Split], k: int
    ) -> Iterator[_Fit]:
        """Along a path. One pass scores as much of it as is worth holding."""
        path, train = self.path(formula, strengths, splits, k), self.cv.plan.sides(splits[k])[0]
        family, output_weights = self.cv.family, self.metric.output_weights
        whole = self._whole(formula)
        batches = whole.wide_batches if formula in self.union.wide else whole.batches
        # The lasso's paths are long, and it knows its training loss to the digits that it needs.
        knows_loss = family.is_likelihood and all(strength.lasso for strength in strengths)
        by_deviance = output_weights if family.is_least_squares else [family.loss_factor / 2]
        cells = ~train if knows_loss else np.ones_like(train)
        at_once = max(FEW_CELLS // (self.union.size(formula) * len(output_weights)), 1)
        while solutions := list(islice(path, at_once)):
            coefs = np.array([solution.coef.hi for solution in solutions])
            step = partial(_losses_by_cell, self.metric, cells, coefs)
            (losses,) = batches.reduce(step, "Validating").parts
            # A joint model counts the degrees of freedom of every linear predictor.
            times = 1 if family.is_least_squares else coefs.shape[2]
            for row, solution, coef in zip(losses, solutions, coefs, strict=True):
                own = solution.deviance @ by_deviance if knows_loss else row[train].sum()
                filled = np.flatnonzero(coef)
                kept = (filled, coef.take(filled)) if len(filled) <= _KEPT_COEFFICIENTS else None
                yield _Fit(row, float(own), solution.effective_df * times, kept)

    def _fitted_curve(
        self, formula: Formula, strengths: Sequence[Strength], splits: Sequence[Split], k: int
    ) -> Iterator[_Fit]:
        """As `_fitted`. Nothing if the side does not determine it, or a row has no value on it."""
        plan, size = self.cv.plan, self.union.size(formula)
        with suppress(FitError, DataError):
            point = self._curve_parameters(formula, splits, k)
            model = FoldModels([self._model(formula, point)], [plan.cells()])
            losses = model.totals(plan, self.metric)[:, 0]
            train = losses[plan.sides(splits[k])[0]].sum()
            yield _Fit(losses, train, size, (np.arange(size), point[:, 0]))

    def _curve_parameters(self, formula: Formula, splits: Sequence[Split], k: int) -> Matrix:
        from leastwise.solvers.curve.solver import solve_curve

        assert formula.curve is not None
        plan, data = self.cv.plan, self.cv.data
        rows = plan.counted_rows(plan.sides(splits[k])[0])
        weight, robust = self.factors.training_side(splits, k).r[0, 0] ** 2, data.settings.robust
        return solve_curve(formula.curve, data.responses[0], rows, weight, robust=robust).point

    def _model(self, formula: Formula, coef: Matrix) -> BareModel:
        if formula.curve is None:
            return BareModel(self.union.design_of(formula), coef)
        values = unparse(formula.curve.at(coef[:, 0].tolist()))
        design = msgspec.structs.replace(self.metric.constant, offsets=(values,))
        return BareModel(design, np.zeros((1, 1)))

    def _whole(self, formula: Formula) -> WholeRows:
        """The rows of all the splits. Only the latest formula's matrices are kept."""
        if self._latest is None or self._latest[0] != formula:
            in_order = bool(self.cv.data.settings.lasso) and formula not in self.union.wide
            design = self.union.design_of(formula)
            self._latest = formula, WholeRows(self.cv.plan, design, in_order=in_order)
        return self._latest[1]


def _squared_errors(x: Matrix, y: Matrix, coef: Matrix) -> Matrix:
    """By split, strength and output, with one product for all the strengths of a split."""
    n_splits, n_strengths, n_columns, n_outputs = coef.shape
    fitted = x @ coef.swapaxes(1, 2).reshape(n_splits, n_columns, -1)
    errors = fitted.reshape(n_splits, -1, n_strengths, n_outputs) - y[:, :, None]
    return np.asarray(np.square(errors).sum(axis=1))


def _losses_by_cell(metric: Metric, wanted: Mask, coefs: Matrix, batch: Batch) -> Sums:
    """By set of coefficients and cell; 0 for a cell that is not wanted."""
    if not wanted.all():
        batch = batch.take(np.flatnonzero(wanted[batch.cells]))
    n_rows, (_, n_columns, n_predictors) = len(batch.y), coefs.shape
    sums = np.zeros((len(coefs), len(wanted)))
    if not n_rows:
        return Sums((sums,))
    size, per_product = max(_LOSSES_AT_ONCE // n_rows, 1), max(_PREDICTED_AT_ONCE // n_rows, 1)
    cells, positions = np.unique(np.asarray(batch.cells), return_inverse=True)
    y = np.tile(batch.y.T, min(size, len(coefs))).T
    for first in range(0, len(coefs), per_product):
        some = coefs[first : first + per_product]
        etas = (batch.x @ some.swapaxes(0, 1).reshape(n_columns, -1)).T
        etas = etas.reshape(len(some), n_predictors, n_rows).swapaxes(1, 2)
        losses = np.empty((len(some), n_rows))
        for run in (slice(start, start + size) for start in range(0, len(some), size)):
            eta = etas[run] if batch.offset is None else etas[run] + batch.offset
            eta = eta.reshape(-1, n_predictors)
            weights = None if batch.weights is None else np.resize(batch.weights, len(eta))
            losses[run] = metric.losses(eta, y[: len(eta)], weights).reshape(-1, n_rows)
        totals = Panels([losses.T]).level_sums(positions, len(cells), batch.weights)
        sums[first : first + per_product, cells] = totals.T
    return Sums((sums,))


def _as_path(solution: Solution) -> RidgePath:
    assert solution.root is not None
    inverses, df = np.ones((1, 1, solution.rank)), np.full((1, 1), solution.effective_df)
    return RidgePath(solution.coef.hi[None, None], solution.root[None], inverses, df, 1.0)


def _left_out_errors(
    encoder: Encoder, paths: list[tuple[Indices, RidgePath]], output_weights: Vector, rows: Rows
) -> Sums:
    matrix, weights, sums = encoder.matrix(rows), rows.weights_or_ones, []
    for columns, path in paths:
        x = matrix[:, columns]
        fitted = np.square(x @ path.coef[0] - matrix[:, encoder.design.y]) @ output_weights
        free = 1 - weights * (path.inverses[0] @ np.square(x @ path.basis[0]).T)
        # The fit passes through a row of leverage 1, and without it is undetermined.
        held = fitted / np.square(np.where(free > 1e-12, free, np.nan))
        sums.append(np.array([fitted, held, weights * held**2]) @ weights)
    return Sums((np.concatenate(sums, axis=1), float(weights.sum()), rows.size))


def _empty_fold() -> FitError:
    return FitError("a training fold is empty.\nHold out fewer rows, or use more data.")
