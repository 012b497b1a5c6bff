"""Fits a formula on the training side of each split, and adds up its losses on both sides."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import msgspec
import numpy as np

from leastwise.errors import FitError
from leastwise.families.family import Family
from leastwise.formula.terms import Formula
from leastwise.numeric import Matrix, Vector
from leastwise.selection.fold_rows import FoldFactors, FoldRows
from leastwise.selection.plan import Plan, Split
from leastwise.selection.scores import FoldLosses
from leastwise.selection.union import UnionDesign, for_validation
from leastwise.settings import Settings, Strength
from leastwise.solvers.choose import choose_solver
from leastwise.solvers.direct import Direct
from leastwise.solvers.problem import Problem, TrainingRows
from leastwise.solvers.ridge_path import RidgePath, ridge_path
from leastwise.solvers.solution import Solution
from leastwise.solvers.solver import Solver
from leastwise.summary.batches import Batch
from leastwise.summary.sums import Sums

# Larger fits are made again if they are wanted, and not kept.
_KEPT_COEFFICIENTS = 10_000


@dataclass(frozen=True, slots=True, eq=False)
class _Fit:
    """On one training side. Its loss in each cell serves any held-out side."""

    losses: Vector
    effective_df: float
    coef: Matrix | None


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
    ) -> None:
        """`digits` is how many the losses must have."""
        self._plan, self._union, self._family, self._settings = plan, union, family, settings
        self._narrow = union.narrow()
        self._factors = FoldFactors(plan, self._narrow, splits, digits)
        self._splits = splits
        # By formula and training side, which nested validation meets twice.
        self._fits: dict[tuple[Formula, tuple[int, ...], int], dict[Strength, _Fit]] = {}
        self._solvers: dict[Formula, Solver] = {}
        self._latest: tuple[Formula, TrainingRows] | None = None

    def losses(
        self, formula: Formula, strengths: Sequence[Strength], splits: Sequence[Split]
    ) -> FoldLosses:
        """NaN where there is no fit. Least squares needs only the summaries, and others a pass."""
        if self._family.is_least_squares and formula not in self._union.wide:
            train, held, effective_df = self._from_summaries(formula, strengths, splits)
        else:
            train, held, effective_df = self._from_rows(formula, strengths, splits)
        sides = self._factors.sides(splits)
        weights = sides.train_weight, sides.held_weight
        return FoldLosses(train, held, effective_df, *weights, sides.held_rows)

    def training_rows(self, splits: Sequence[Split]) -> Vector:
        """How many each split has."""
        return self._factors.sides(splits).train_rows

    def coefficients(self, formula: Formula, strength: Strength, splits: Sequence[Split]) -> Matrix:
        """By split, column and linear predictor."""
        found = []
        for k, split in enumerate(splits):
            fit = self._fits.get((formula, split.train, split.tiers), {}).get(strength)
            if fit is not None and fit.coef is not None:
                found.append(fit.coef)
            else:
                found.append(self.path(formula, [strength], splits, k)[0].coef.hi)
        return np.array(found)

    def path(
        self, formula: Formula, strengths: Sequence[Strength], splits: Sequence[Split], k: int
    ) -> list[Solution]:
        """The solver's path on the training side of splits[k]."""
        rows = FoldRows(self._whole(formula), formula, self._factors, splits, k)
        if not rows.n_rows:
            raise _empty_fold()
        problem = Problem(rows, self._family, for_validation(self._settings), rough=True)
        return list(self._solver(formula).path(problem, strengths))

    def ridge_paths(
        self, formula: Formula, strengths: Sequence[Strength], splits: Sequence[Split]
    ) -> RidgePath | None:
        """The paths of all the splits at once, if one decomposition serves every strength.

        Raw coefficients can differ by more digits than a singular value decomposition keeps.
        """
        union, ridge = self._narrow, self._settings.ridge
        if not (formula.intercept and ridge.standardize and not ridge.penalize_intercept):
            return None
        if not isinstance(self._solver(formula), Direct):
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
            np.square(r[:, None, :, columns] @ coef - r[:, None, :, y]).sum(axis=2)
            for r in (sides.train, sides.held)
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
        for k in range(len(splits)):
            path = self.path(formula, [strengths[j] for j in order], splits, k)
            for j, solution in zip(order, path, strict=False):
                coef[k, j], effective_df[k, j] = solution.coef.hi, solution.effective_df
        return coef, effective_df

    def _from_rows(
        self, formula: Formula, strengths: Sequence[Strength], splits: Sequence[Split]
    ) -> tuple[Matrix, Matrix, Matrix]:
        found = np.full((3, len(splits), len(strengths)), np.nan)
        alive = sorted(strengths, reverse=True)
        for k, split in enumerate(splits):
            fits = self._fits.setdefault((formula, split.train, split.tiers), {})
            if wanted := [strength for strength in alive if strength not in fits]:
                path = self.path(formula, wanted, splits, k)
                fits |= dict(zip(wanted, self._scored(formula, path), strict=False))
            # What fails in one fold is passed over in the rest.
            alive = [strength for strength in alive if strength in fits]
            train, held = self._plan.sides(split)
            for strength in alive:
                fit = fits[strength]
                sums = fit.losses[train].sum(), fit.losses[held].sum(), fit.effective_df
                found[:, k, strengths.index(strength)] = sums
        return found[0], found[1], found[2]

    def _scored(self, formula: Formula, path: list[Solution]) -> list[_Fit]:
        """One pass for the whole path."""
        if not path:
            return []
        whole, coefs = self._whole(formula), [solution.coef.hi for solution in path]
        batches = whole.wide_batches if formula in self._union.wide else whole.batches
        n_cells, output_weights = len(self._plan.cells(())), self._union.output_weights[0]
        step = partial(_losses_by_cell, self._family, output_weights, n_cells, coefs)
        (losses,) = batches.reduce(step, "Validating").parts
        # A joint model counts the degrees of freedom of every linear predictor.
        times = 1 if self._family.is_least_squares else coefs[0].shape[1]
        return [
            _Fit(row, fit.effective_df * times, coef if coef.size <= _KEPT_COEFFICIENTS else None)
            for row, fit, coef in zip(losses, path, coefs, strict=True)
        ]

    def _solver(self, formula: Formula) -> Solver:
        # Whether a formula is wide was settled under the user's own settings.
        if formula in self._union.wide:
            return self._union.solver(formula)
        if formula not in self._solvers:
            exact = msgspec.structs.replace(for_validation(self._settings), solver="direct")
            self._solvers[formula] = choose_solver(self._union.problem(formula, exact))
        return self._solvers[formula]

    def _whole(self, formula: Formula) -> TrainingRows:
        """The rows of all the splits. Only the latest formula's matrices are kept."""
        if self._latest is None or self._latest[0] != formula:
            cells = np.logical_or.reduce(
                [side for s in self._splits for side in self._plan.sides(s)]
            )
            union = self._union if formula in self._union.wide else self._narrow
            self._latest = (
                formula,
                TrainingRows(self._plan.rows(cells), union.design_of(formula), None),
            )
        return self._latest[1]


def _losses_by_cell(
    family: Family, output_weights: Vector, n_cells: int, coefs: list[Matrix], batch: Batch
) -> Sums:
    assert batch.cells is not None
    family, sums = family.for_weights(batch.weights), []
    for eta in map(batch.eta, coefs):
        if family.is_least_squares:
            losses = np.square(batch.y - eta) @ output_weights
        else:
            losses = family.loss_factor * family.derivatives(eta, batch.y).losses
        sums.append(np.bincount(batch.cells, batch.weighted(losses), n_cells))
    return Sums((np.array(sums),))


def _empty_fold() -> FitError:
    return FitError("a training fold is empty.\nHold out fewer rows, or use more data.")
