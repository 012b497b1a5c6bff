"""Scores least squares and ridge on any split from summaries alone."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from leastwise.errors import FitError
from leastwise.formula.terms import Formula
from leastwise.numeric import Matrix, Vector
from leastwise.penalties.quadratic import Ridge
from leastwise.selection.plan import Plan, Split
from leastwise.selection.scores import FoldLosses
from leastwise.selection.summaries import Summaries
from leastwise.selection.union import UnionDesign
from leastwise.solvers.direct import check_narrow
from leastwise.solvers.linear import solve_linear
from leastwise.solvers.rank import column_noise
from leastwise.solvers.ridge_path import RidgePath, ridge_path
from leastwise.summary.gram import Gram, square_root
from leastwise.summary.qr import QRSummary, triangle

# Past this many operations QR is slow enough for the Gram matrix to be worth trying.
_QR_BUDGET = 2e9
# The digits that a reported loss must have, and those that a plotted or compared one needs.
REPORTED, ROUGH = 8, 4


@dataclass(frozen=True, slots=True, eq=False)
class Sides:
    """The factors of some splits, padded to squares and stacked."""

    train: Matrix
    held: Matrix
    train_rows: Vector
    held_rows: Vector
    noise: Vector


class Factors:
    """A pool's factor for either side of each split that is named here."""

    def __init__(
        self, plan: Plan, union: UnionDesign, splits: Sequence[Split], digits: int
    ) -> None:
        check_narrow(union.design)
        self._plan, self._pool, self._splits = plan, union, splits
        self._stacked: dict[tuple[Split, ...], Sides] = {}
        share = plan.assigner.tier_ends[max(max(s.tiers, s.held_tiers) for s in splits) - 1]
        operations = plan.whole.counts.used * share * union.design.width**2
        self.rough = digits <= ROUGH or operations > _QR_BUDGET
        self._summaries: Summaries[Gram] | Summaries[QRSummary]
        if self.rough:
            self._summaries = Summaries(plan, union.design, splits, Gram.of)
        else:
            self.take_care()

    def take_care(self) -> None:
        self._summaries = Summaries(self._plan, self._pool.design, self._splits, QRSummary.of)
        self.rough, self._stacked = False, {}

    def sides(self, splits: Sequence[Split]) -> Sides:
        key, design = tuple(splits), self._pool.design
        if key not in self._stacked:
            stacked, counts = np.zeros((2, len(splits), design.width, design.width)), []
            for k, split in enumerate(splits):
                pair: Sequence[Gram | QRSummary] = self._summaries.of(split)
                for side, summary in enumerate(pair):
                    r = _root(summary.products) if isinstance(summary, Gram) else summary.r
                    stacked[side, k, : len(r)] = r
                counts.append([summary.n_rows for summary in pair])
            noise = column_noise(design, np.linalg.norm(stacked[0], axis=1).max(axis=0))
            # One list of splits is scored at a time.
            train_rows, held_rows = np.array(counts, float).T
            self._stacked = {key: Sides(stacked[0], stacked[1], train_rows, held_rows, noise)}
        return self._stacked[key]

    def training_factor(self, formula: Formula, splits: Sequence[Split], k: int) -> QRSummary:
        """In the layout of the formula's own design."""
        sides = self.sides(splits)
        return QRSummary(
            triangle(sides.train[k][:, self._pool.layout(formula)]), int(sides.train_rows[k])
        )


def _root(products: Matrix) -> Matrix:
    """Triangular. A pool's columns depend on each other, so Cholesky needs a nudge."""
    nudge = 1e-14 * products.diagonal() + 1e-300
    try:
        return np.linalg.cholesky(products + np.diag(nudge)).T
    except np.linalg.LinAlgError:
        return triangle(square_root(products))


class SquaresScorer:
    def __init__(
        self, plan: Plan, union: UnionDesign, ridge: Ridge, splits: Sequence[Split], digits: int
    ) -> None:
        self._pool, self._ridge = union, ridge
        self._factors = Factors(plan, union, splits, digits)
        # A Gram matrix squares whatever magnifies its rounding.
        self._most_magnified = 10.0 ** (16 - digits)

    def outcome(self, formula: Formula, strengths: Vector, splits: Sequence[Split]) -> FoldLosses:
        union, path = self._pool, self.path(formula, strengths, splits)
        sides, columns, y = self._factors.sides(splits), union.positions(formula), union.design.y
        train, held = (
            np.square(r[:, None, :, columns] @ path.coef - r[:, None, :, y]).sum(axis=2)
            for r in (sides.train, sides.held)
        )
        if self._factors.rough:
            totals = np.square(sides.train[:, :, y]).sum(axis=1)[:, None]
            most = self._most_magnified
            if path.condition**2 > most or (100 * totals > most * train).any():
                self._factors.take_care()
                return self.outcome(formula, strengths, splits)
        weights = union.output_weights[0]
        # With fewer rows than coefficients, only a penalty determines the fit.
        undetermined = np.outer(sides.train_rows < len(columns), strengths == 0)
        return FoldLosses(
            train @ weights,
            np.where(undetermined, np.nan, held @ weights),
            path.effective_df,
            np.square(sides.train[:, 0, 0]),
            np.square(sides.held[:, 0, 0]),
            sides.held_rows,
        )

    def row_counts(self, splits: Sequence[Split]) -> tuple[Vector, Vector]:
        sides = self._factors.sides(splits)
        return sides.train_rows, sides.held_rows

    def coefficients(self, formula: Formula, strengths: Vector, splits: Sequence[Split]) -> Matrix:
        return self.path(formula, strengths, splits).coef

    def is_standard(self, formula: Formula) -> bool:
        """Whether one decomposition serves every strength."""
        return formula.intercept and self._ridge.standardize and not self._ridge.penalize_intercept

    def path(self, formula: Formula, strengths: Vector, splits: Sequence[Split]) -> RidgePath:
        """Unless the formula is standard, its basis is that of the last strength alone."""
        union, sides = self._pool, self._factors.sides(splits)
        if not sides.train_rows.all():
            raise FitError("a training fold is empty.\nHold out fewer rows, or use more data.")
        if self.is_standard(formula):
            columns = union.positions(formula)[1:]
            factors = sides.train[:, :, union.layout(formula)]
            return ridge_path(factors, union.unit_free[columns], sides.noise[columns], strengths)
        # Raw coefficients can differ by more digits than a singular value decomposition keeps.
        design = union.design_of(formula)
        ridges = [msgspec.structs.replace(self._ridge, strength=s) for s in strengths.tolist()]
        fits = [
            [solve_linear(design, factor, ridge) for ridge in ridges]
            for factor in (
                self._factors.training_factor(formula, splits, k) for k in range(len(splits))
            )
        ]
        root = fits[0][-1].decomposition.root
        return RidgePath(
            np.array([[fit.coef for fit in row] for row in fits]),
            root[None],
            np.ones((1, 1, root.shape[1])),
            np.array([[fit.effective_df for fit in row] for row in fits], float),
            max(fit.decomposition.condition for row in fits for fit in row),
        )
