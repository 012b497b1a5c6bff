"""The training side of each split, as solvers see it. One pass summarises all of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from leastwise.formula.terms import Formula
from leastwise.numeric import Matrix, Vector
from leastwise.selection.plan import Plan, Split
from leastwise.selection.summaries import Summaries
from leastwise.selection.union import UnionDesign
from leastwise.solvers.ladder import check_narrow
from leastwise.solvers.linear import LinearFit
from leastwise.solvers.problem import TrainingRows
from leastwise.summary.batches import Batches
from leastwise.summary.gram import Gram, square_root
from leastwise.summary.noise import column_noise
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

    @property
    def train_weight(self) -> Vector:
        return np.square(self.train[:, 0, 0])

    @property
    def held_weight(self) -> Vector:
        return np.square(self.held[:, 0, 0])


class FoldFactors:
    """A union design's factor for either side of each split that is named here."""

    def __init__(
        self, plan: Plan, union: UnionDesign, splits: Sequence[Split], digits: int
    ) -> None:
        check_narrow(len(union.design.columns))
        self.plan, self.union, self._splits = plan, union, splits
        # A Gram matrix squares whatever magnifies its rounding.
        self.most_magnified = 10.0 ** (16 - digits)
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
        """Replace the Gram matrices by QR, in another pass."""
        self._summaries = Summaries(self.plan, self.union.design, self._splits, QRSummary.of)
        self.rough, self._stacked = False, {}

    def sides(self, splits: Sequence[Split]) -> Sides:
        key, design = tuple(splits), self.union.design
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
            triangle(sides.train[k][:, self.union.layout(formula)]), int(sides.train_rows[k])
        )


def _root(products: Matrix) -> Matrix:
    """Triangular. A union design's columns depend on each other, so Cholesky needs a nudge."""
    nudge = 1e-14 * products.diagonal() + 1e-300
    try:
        return np.linalg.cholesky(products + np.diag(nudge)).T
    except np.linalg.LinAlgError:
        return triangle(square_root(products))


class FoldRows(TrainingRows):
    """The training side of splits[k]. Its summary costs no pass."""

    def __init__(
        self,
        whole: TrainingRows,
        formula: Formula,
        factors: FoldFactors,
        splits: Sequence[Split],
        k: int,
    ) -> None:
        """`whole` has the rows of all the splits, each labelled with its cell."""
        sides, design = factors.sides(splits), whole.design
        self._cells = factors.plan.sides(splits[k])[0]
        # The first row of a factor holds the means, since its first column is the intercept.
        top, weight = sides.train[k, 0], float(sides.train_weight[k])
        means = None if design.offsets or not weight else top[factors.union.design.y] / top[0]
        super().__init__(factors.plan.rows(self._cells), design, weight, means)
        self._whole, self._n_rows = whole, int(sides.train_rows[k])
        self._factors, self._place = factors, (formula, splits, k)

    @property
    def n_rows(self) -> int:
        return self._n_rows

    def linear_fit(self, solve: Callable[[QRSummary], LinearFit]) -> LinearFit:
        factors = self._factors
        self._summary = self._summary or factors.training_factor(*self._place)
        linear = solve(self._summary)
        if factors.rough and linear.decomposition.condition**2 > factors.most_magnified:
            factors.take_care()
            self._summary = None
            return self.linear_fit(solve)
        return linear

    @cached_property
    def batches(self) -> Batches:
        if self._whole.batches.are_kept:
            return self._whole.batches.subset(self._cells)
        return Batches(self.dataset, self.encoder)

    @cached_property
    def wide_batches(self) -> Batches:
        return self._whole.wide_batches.subset(self._cells)
