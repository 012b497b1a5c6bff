"""Fits a formula on the training side of each split, and adds up its losses on both sides."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import numpy as np

from leastwise.errors import FitError
from leastwise.families.family import Family
from leastwise.fitting.problem import problem_of
from leastwise.formula.terms import Formula
from leastwise.kernels.dense import Panels
from leastwise.numeric import Indices, Mask, Matrix, Vector
from leastwise.selection.plan import Plan, Split
from leastwise.selection.scoring.carry import SummarisedRows
from leastwise.selection.scoring.fold_rows import FoldFactors, FoldRows, WholeRows
from leastwise.selection.scoring.scores import FoldLosses
from leastwise.selection.scoring.summaries import FEW_CELLS
from leastwise.selection.scoring.union import UnionDesign
from leastwise.settings import Settings, Strength
from leastwise.solvers.choose import choose_solver
from leastwise.solvers.direct.ladder import is_small
from leastwise.solvers.direct.ridge_path import RidgePath, ridge_path
from leastwise.solvers.direct.solver import Direct
from leastwise.solvers.problem import Problem, Solver, TrainingRows
from leastwise.solvers.solution import Solution
from leastwise.summary.batches import Batch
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
    """Scores the formulas of a union design on any of the splits that it is made for."""

    def __init__(
        self,
        plan: Plan,
        union: UnionDesign,
        splits: Sequence[Split],
        digits: int,
        family: Family,
        settings: Settings,
        earlier: "Scorer | None" = None,
    ) -> None:
        """`digits` is how many the losses must have. An `earlier` scorer may save a pass."""
        self._plan, self._union, self._family, self._settings = plan, union, family, settings
        self._narrow = union.narrow()
        known = None if earlier is None else earlier._factors
        self._factors: FoldFactors = FoldFactors(plan, self._narrow, splits, digits, known)
        self._splits = splits
        # By formula and training side, which nested validation meets twice.
        self._fits: dict[tuple[Formula, tuple[int, ...], int], dict[Strength, _Fit]] = {}
        self._solvers: dict[Formula, Solver] = {}
        # Of a scorer of one formula: coefficients near those of every split.
        self.near: Matrix | None = None
        self._latest: tuple[Formula, WholeRows] | None = None

    def losses(
        self, formula: Formula, strengths: Sequence[Strength], splits: Sequence[Split]
    ) -> FoldLosses:
        """NaN where there is no fit. Least squares needs only the summaries, and others a pass."""
        if len(stacks := self._factors.stacks(splits)) > 1:
            return FoldLosses.joined([self.losses(formula, strengths, stack) for stack in stacks])
        if self._family.is_least_squares and formula not in self._union.wide:
            train, held, effective_df = self._from_summaries(formula, strengths, splits)
        else:
            train, held, effective_df = self._from_rows(formula, strengths, splits)
        sides = self._factors.sides(splits)
        weights = sides.train_weight, sides.held_weight
        return FoldLosses(train, held, effective_df, *weights, sides.held_rows)

    def training_rows(self, splits: Sequence[Split]) -> Vector:
        """How many each split has."""
        factors = self._factors
        return np.concatenate([factors.sides(stack).train_rows for stack in factors.stacks(splits)])

    def coefficients(self, formula: Formula, strength: Strength, splits: Sequence[Split]) -> Matrix:
        """By split, column and linear predictor."""
        return np.array(list(self._each_coefficients(formula, strength, splits)))

    def folds_kept(self, formula: Formula, strength: Strength, splits: Sequence[Split]) -> Indices:
        """By column: in how many splits it has a coefficient that is not 0."""
        each = self._each_coefficients(formula, strength, splits)
        return np.asarray(sum(coef.any(axis=1).astype(np.intp) for coef in each))

    def problem(self, formula: Formula, splits: Sequence[Split], k: int) -> Problem:
        """That of the training side of splits[k]."""
        rows = FoldRows(self._whole(formula), formula, self._factors, splits, k)
        if not rows.n_rows:
            raise _empty_fold()
        problem = problem_of(rows, self._family, self._settings, for_validation=True)
        return replace(problem, near=self.near) if rows.n_rows >= _WARM_FROM else problem

    def path(
        self, formula: Formula, strengths: Sequence[Strength], splits: Sequence[Split], k: int
    ) -> Iterator[Solution]:
        """The solver's path on the training side of splits[k]."""
        return self.solver(formula).path(self.problem(formula, splits, k), strengths)

    def summarised(self, rows: TrainingRows) -> TrainingRows:
        """The rows of all the folds, with their summary if that saves a pass."""
        if is_small(rows.dataset, rows.design) or rows.design.width > self._narrow.design.width + 1:
            return rows
        whole = Split(tuple(range(self._plan.n_folds)), ())
        known = self._factors.training_summary(rows.design, whole)
        return rows if known is None else SummarisedRows(rows, known)

    def ridge_paths(
        self, formula: Formula, strengths: Sequence[Strength], splits: Sequence[Split]
    ) -> RidgePath | None:
        """The paths of all the splits at once, if one decomposition serves every strength.

        Raw coefficients can differ by more digits than a singular value decomposition keeps.
        """
        union, ridge = self._narrow, self._settings.ridge
        if not (formula.intercept and ridge.standardize and not ridge.penalize_intercept):
            return None
        if formula.absorbed or not isinstance(self.solver(formula), Direct):
            return None
        sides, columns = self._factors.sides(splits), union.positions(formula)[1:]
        if not sides.train_rows.all():
            raise _empty_fold()
        values = np.array([strength.ridge for strength in strengths])
        factors = sides.train[:, :, union.layout(formula)]
        return ridge_path(factors, union.unit_free[columns], sides.noise[columns], values)

    def _from_summaries(
        self, formula: Formula, strengths: Sequence[Strength], splits: Sequence[Split]
    ) -> tuple[Matrix, Matrix, Matrix]:
        union, factors = self._narrow, self._factors
        if paths := self.ridge_paths(formula, strengths, splits):
            coef, effective_df, condition = paths.coef, paths.effective_df, paths.condition
        else:
            coef, effective_df, condition = *self._stacked_paths(formula, strengths, splits), 1.0
        sides, columns, y = factors.sides(splits), union.positions(formula), union.design.y
        train, held = (
            _squared_errors(r[:, :, columns], r[:, :, y], coef) for r in (sides.train, sides.held)
        )
        if factors.rough:
            totals, most = np.square(sides.train[:, :, y]).sum(axis=1), factors.most_magnified
            if condition**2 > most or (100 * totals[:, None] > most * train).any():
                factors.take_care()
                return self._from_summaries(formula, strengths, splits)
        train, held = train @ union.output_weights[0], held @ union.output_weights[0]
        if (short := sides.train_rows < len(columns)).any():
            # With fewer rows than coefficients, only a penalty determines the fit.
            held[np.outer(short, [not any(strength) for strength in strengths])] = np.nan
        return train, held, effective_df

    def _stacked_paths(
        self, formula: Formula, strengths: Sequence[Strength], splits: Sequence[Split]
    ) -> tuple[Matrix, Matrix]:
        """The coefficients and the degrees of freedom, by split and strength."""
        shape = (len(splits), len(strengths))
        n_outputs = len(self._union.design.output_names)
        coef = np.full((*shape, self._union.size(formula), n_outputs), np.nan)
        effective_df = np.full(shape, np.nan)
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
        for k, split in enumerate(splits):
            fits = self._fits.setdefault((formula, split.train, split.tiers), {})
            if wanted := [strength for strength in alive if strength not in fits]:
                fits |= dict(zip(wanted, self._fitted(formula, wanted, splits, k), strict=False))
            # What fails in one fold is passed over in the rest.
            alive = [strength for strength in alive if strength in fits]
            held = self._plan.sides(split)[1]
            for strength in alive:
                fit = fits[strength]
                found[:, k, places[strength]] = fit.train, fit.losses[held].sum(), fit.effective_df
        return found[0], found[1], found[2]

    def _fitted(
        self, formula: Formula, strengths: Sequence[Strength], splits: Sequence[Split], k: int
    ) -> Iterator[_Fit]:
        """Along a path. One pass scores as much of it as is worth holding."""
        path, train = self.path(formula, strengths, splits, k), self._plan.sides(splits[k])[0]
        whole, output_weights = self._whole(formula), self._union.output_weights[0]
        batches = whole.wide_batches if formula in self._union.wide else whole.batches
        # The lasso's paths are long, and it knows its training loss to the digits that it needs.
        knows_loss = self._family.is_likelihood and all(strength.lasso for strength in strengths)
        cells = ~train if knows_loss else np.ones_like(train)
        at_once = max(FEW_CELLS // (self._union.size(formula) * len(output_weights)), 1)
        while solutions := list(islice(path, at_once)):
            coefs = np.array([solution.coef.hi for solution in solutions])
            step = partial(_losses_by_cell, self._family, output_weights, cells, coefs)
            (losses,) = batches.reduce(step, "Validating").parts
            # A joint model counts the degrees of freedom of every linear predictor.
            times = 1 if self._family.is_least_squares else coefs.shape[2]
            for row, solution, coef in zip(losses, solutions, coefs, strict=True):
                own = self._training_loss(solution) if knows_loss else row[train].sum()
                filled = np.flatnonzero(coef)
                kept = (filled, coef.take(filled)) if len(filled) <= _KEPT_COEFFICIENTS else None
                yield _Fit(row, own, solution.effective_df * times, kept)

    def _training_loss(self, solution: Solution) -> float:
        if self._family.is_least_squares:
            return float(solution.deviance @ self._union.output_weights[0])
        return self._family.loss_factor * float(solution.deviance[0]) / 2

    def _each_coefficients(
        self, formula: Formula, strength: Strength, splits: Sequence[Split]
    ) -> Iterator[Matrix]:
        n_predictors = self._family.n_predictors(len(self._union.design.output_names))
        for k, split in enumerate(splits):
            fit = self._fits.get((formula, split.train, split.tiers), {}).get(strength)
            if fit is None or fit.filled is None:
                yield next(self.path(formula, [strength], splits, k)).coef.hi
                continue
            coef = np.zeros((self._union.size(formula), n_predictors))
            coef.put(*fit.filled)
            yield coef

    def solver(self, formula: Formula) -> Solver:
        """The one that fits a formula on every split."""
        # Whether a formula is wide was settled under the user's own settings.
        if formula not in self._solvers and formula in self._union.wide:
            self._solvers[formula] = self._union.solver(formula)
        if formula not in self._solvers:
            self._solvers[formula] = choose_solver(
                replace(self._union.problem(formula), method="direct")
            )
        return self._solvers[formula]

    def _whole(self, formula: Formula) -> WholeRows:
        """The rows of all the splits. Only the latest formula's matrices are kept."""
        if self._latest is None or self._latest[0] != formula:
            plan, wide = self._plan, formula in self._union.wide
            cells = np.logical_or.reduce([side for s in self._splits for side in plan.sides(s)])
            design = (self._union if wide else self._narrow).design_of(formula)
            in_order = bool(self._settings.lasso) and not wide
            self._latest = formula, WholeRows(plan, cells, design, in_order=in_order)
        return self._latest[1]


def _squared_errors(x: Matrix, y: Matrix, coef: Matrix) -> Matrix:
    """By split, strength and output, with one product for all the strengths of a split."""
    n_splits, n_strengths, n_columns, n_outputs = coef.shape
    fitted = x @ coef.swapaxes(1, 2).reshape(n_splits, n_columns, -1)
    errors = fitted.reshape(n_splits, -1, n_strengths, n_outputs) - y[:, :, None]
    return np.asarray(np.square(errors).sum(axis=1))


def _losses_by_cell(
    family: Family, output_weights: Vector, wanted: Mask, coefs: Matrix, batch: Batch
) -> Sums:
    """By set of coefficients and cell; 0 for a cell that is not wanted."""
    if not wanted.all():
        batch = batch.take(np.flatnonzero(wanted[batch.cells]))
    n_rows, (_, n_columns, n_predictors) = len(batch.y), coefs.shape
    sums = np.zeros((len(coefs), len(wanted)))
    if not n_rows:
        return Sums((sums,))
    assert batch.cells is not None
    size, per_product = max(_LOSSES_AT_ONCE // n_rows, 1), max(_PREDICTED_AT_ONCE // n_rows, 1)
    cells, positions = np.unique(batch.cells, return_inverse=True)
    y = np.tile(batch.y.T, min(size, len(coefs))).T
    for first in range(0, len(coefs), per_product):
        some = coefs[first : first + per_product]
        etas = (batch.x @ some.swapaxes(0, 1).reshape(n_columns, -1)).T
        etas = etas.reshape(len(some), n_predictors, n_rows).swapaxes(1, 2)
        losses = np.empty((len(some), n_rows))
        for start in range(0, len(some), size):
            eta = etas[start : start + size]
            out = losses[start : start + size].reshape(-1)
            eta = (eta if batch.offset is None else eta + batch.offset).reshape(-1, n_predictors)
            if family.is_least_squares:
                out[:] = np.square(y[: len(eta)] - eta) @ output_weights
                continue
            weights = None if batch.weights is None else np.resize(batch.weights, len(eta))
            out[:] = family.loss_factor * family.for_weights(weights).losses(eta, y[: len(eta)])
        totals = Panels([losses.T]).level_sums(positions, len(cells), batch.weights)
        sums[first : first + per_product, cells] = totals.T
    return Sums((sums,))


def _empty_fold() -> FitError:
    return FitError("a training fold is empty.\nHold out fewer rows, or use more data.")
