"""The training side of each split, as solvers see it. One pass summarises all of them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from leastwise.data.block import Block
from leastwise.design.design import Design
from leastwise.design.encode import Encoder
from leastwise.families.family import Family
from leastwise.formula.terms import Formula
from leastwise.numeric import Mask, Matrix, Vector
from leastwise.runners.store import MEMORY_BUDGET
from leastwise.selection.plan import DEFAULT_FOLDS, Plan, Split
from leastwise.selection.scoring.carry import Carry
from leastwise.selection.scoring.fold_sums import MOST_SHARING_FOLDS, FoldSums, SideSums
from leastwise.selection.scoring.summaries import FEW_CELLS, Summaries
from leastwise.selection.scoring.union import UnionDesign
from leastwise.solvers.direct.ladder import check_narrow, is_small
from leastwise.solvers.direct.linear import LinearFit
from leastwise.solvers.problem import TrainingRows
from leastwise.summary.batches import Batch, Batches
from leastwise.summary.dataset import Dataset
from leastwise.summary.gram import Gram, square_root
from leastwise.summary.noise import column_noise
from leastwise.summary.qr import QRSummary, triangle

# Past this many operations QR is slow enough for the Gram matrix to be worth trying.
_QR_BUDGET = 2e9
# The digits that a reported loss must have, and those that a plotted or compared one needs.
REPORTED, ROUGH = 8, 4
# Below this share of the rows, a chunk has too few to hide its overhead.
_THIN = 0.3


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
        self,
        plan: Plan,
        union: UnionDesign,
        splits: Sequence[Split],
        digits: int,
        earlier: "FoldFactors | None" = None,
    ) -> None:
        """It needs no pass if `earlier`, which has at least as many digits, holds its columns."""
        check_narrow(len(union.design.columns))
        self.plan, self.union, self._splits = plan, union, splits
        # A Gram matrix squares whatever magnifies its rounding.
        self.most_magnified = 10.0 ** (16 - digits)
        # So many splits are stacked at a time, however many there are.
        self.stack_size = max(FEW_CELLS // (2 * union.design.width**2), DEFAULT_FOLDS)
        self._stacked: dict[tuple[Split, ...], Sides] = {}
        self._summaries: Summaries[Gram] | Summaries[QRSummary]
        self._carry: Carry | None = None
        if earlier is not None and earlier._carry is None and earlier._summaries.covers(splits):
            self._carry = Carry.between(earlier.union.design, union.design)
        share = plan.assigner.tier_ends[max(max(s.tiers, s.held_tiers) for s in splits) - 1]
        operations = plan.whole.counts.used * share * union.design.width**2
        self.rough: bool = digits <= ROUGH or operations > _QR_BUDGET
        if earlier is not None and self._carry is not None:
            self._summaries, self.rough = earlier._summaries, earlier.rough
        elif self.rough:
            self._summaries = Summaries(plan, union.design, splits, Gram.of)
        else:
            self.take_care()

    def take_care(self) -> None:
        """Replace the Gram matrices by QR, in another pass."""
        self._summaries = Summaries(self.plan, self.union.design, self._splits, QRSummary.of)
        self.rough, self._stacked, self._carry = False, {}, None

    def stacks(self, splits: Sequence[Split]) -> list[Sequence[Split]]:
        """The splits, in runs that `sides` can hold."""
        return [splits[k : k + self.stack_size] for k in range(0, len(splits), self.stack_size)]

    def sides(self, splits: Sequence[Split]) -> Sides:
        """Of one of `stacks`."""
        key, design = tuple(splits), self.union.design
        if key not in self._stacked:
            # One list of splits is scored at a time.
            self._stacked = {}
            stacked, counts = np.zeros((2, len(splits), design.width, design.width)), []
            for k, split in enumerate(splits):
                pair: Sequence[Gram | QRSummary] = self._summaries.of(split)
                for side, summary in enumerate(map(self._carry, pair) if self._carry else pair):
                    r = _root(summary.products) if isinstance(summary, Gram) else summary.r
                    stacked[side, k, : len(r)] = r
                counts.append([summary.n_rows for summary in pair])
            norms = np.sqrt(np.einsum("trc,trc->tc", stacked[0], stacked[0]).max(axis=0))
            train_rows, held_rows = np.array(counts, float).T
            noise = column_noise(design, norms)
            self._stacked = {key: Sides(stacked[0], stacked[1], train_rows, held_rows, noise)}
        return self._stacked[key]

    def place(self, splits: Sequence[Split], k: int) -> tuple[Sides, int]:
        """The sides among which splits[k] is stacked, and its place there."""
        number, place = divmod(k, self.stack_size)
        return self.sides(self.stacks(splits)[number]), place

    def training_factor(self, formula: Formula, splits: Sequence[Split], k: int) -> QRSummary:
        """In the layout of the formula's own design."""
        sides, place = self.place(splits, k)
        r = triangle(sides.train[place][:, self.union.layout(formula)])
        return QRSummary(r, int(sides.train_rows[place]))

    def training_summary(self, design: Design, split: Split) -> Gram | QRSummary | None:
        """Of another design, if this one holds its columns."""
        carry = None if self._carry else Carry.between(self.union.design, design)
        return None if carry is None else carry(self._summaries.of(split)[0])


def _root(products: Matrix) -> Matrix:
    """Triangular. A union design's columns depend on each other, so Cholesky needs a nudge."""
    nudge = 1e-14 * products.diagonal() + 1e-300
    try:
        return np.linalg.cholesky(products + np.diag(nudge)).T
    except np.linalg.LinAlgError:
        return triangle(square_root(products))


class _Sample(Batches):
    """Of a small share of the rows, which are kept as one batch for each block."""

    def __init__(self, dataset: Dataset, encoder: Encoder) -> None:
        super().__init__(dataset, encoder, keep=False)
        self._parts = dataset.runner.hold(self._parts, partial(_joined, self._open))
        self._open = iter


def _joined(build: Callable[[Block], Iterator[Batch]], block: Block) -> list[Batch]:
    parts = list(build(block))
    cells = np.concatenate([np.asarray(part.cells) for part in parts])
    whole = replace(Batch.joined(parts), cells=cells, place=parts[0].place)
    return [whole.take(np.argsort(cells, kind="stable"))]


class WholeRows(TrainingRows):
    """The rows of all the splits, each labelled with its cell."""

    def __init__(self, plan: Plan, cells: Mask, design: Design, *, in_order: bool) -> None:
        """With `in_order`, each batch is sorted by cell, so that a fold's share is no copy."""
        dataset = plan.whole.subset(plan.assigner.only(cells, in_order=in_order))
        super().__init__(dataset, design, None)
        self.cells, self._n_folds = cells, plan.n_folds
        self._shares = in_order and plan.n_folds <= MOST_SHARING_FOLDS
        self._points: dict[int, FoldSums] = {}
        tiers = np.diff(plan.assigner.tier_ends, prepend=0)
        self._share = float((cells[:-1].reshape(plan.n_folds, -1) @ tiers).mean())

    @cached_property
    def batches(self) -> Batches:
        size = 8 * self._share * self.n_rows * self.design.width
        if self._share < _THIN and size < MEMORY_BUDGET and not is_small(self.dataset, self.design):
            return _Sample(self.dataset, self.encoder)
        return Batches(self.dataset, self.encoder)

    def side_sums(self, family: Family, split: Split) -> SideSums | None:
        """Those of a split's training side."""
        if not self._shares:
            return None
        if split.tiers not in self._points:
            self._points[split.tiers] = FoldSums(self.batches, family, self._n_folds, split.tiers)
        return SideSums(self._points[split.tiers], split.train)


class FoldRows(TrainingRows):
    """The training side of splits[k]. Its summary costs no pass."""

    def __init__(
        self,
        whole: WholeRows,
        formula: Formula,
        factors: FoldFactors,
        splits: Sequence[Split],
        k: int,
    ) -> None:
        (sides, place), design = factors.place(splits, k), whole.design
        self._cells = factors.plan.sides(splits[k])[0]
        # The first row of a factor holds the means, since its first column is the intercept.
        top, weight = sides.train[place, 0], float(sides.train_weight[place])
        means = None if design.offsets or not weight else top[factors.union.design.y] / top[0]
        super().__init__(factors.plan.rows(self._cells), design, weight, means)
        self._whole, self._n_rows = whole, int(sides.train_rows[place])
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

    def known_summary(self) -> QRSummary:
        """For a solver that needs no more than a Gram matrix's digits, nor a triangle."""
        formula, splits, k = self._place
        sides, place = self._factors.place(splits, k)
        return QRSummary(sides.train[place][:, self._factors.union.layout(formula)], self._n_rows)

    def shared_sums(self, family: Family) -> SideSums | None:
        """For a solver that can use the passes of other splits."""
        _, splits, k = self._place
        return self._whole.side_sums(family, splits[k])

    @cached_property
    def batches(self) -> Batches:
        if self._whole.batches.are_kept:
            return self._whole.batches.subset(self._cells)
        return Batches(self.dataset, self.encoder)

    @cached_property
    def wide_batches(self) -> Batches:
        if (self._cells == self._whole.cells).all():
            return self._whole.wide_batches
        return self._whole.wide_batches.subset(self._cells)
