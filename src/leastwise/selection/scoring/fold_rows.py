"""The training side of each split, as solvers see it. One pass summarises all of them."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce

import numpy as np

from leastwise.design.design import Design
from leastwise.families.family import Family
from leastwise.formula.terms import Formula
from leastwise.numeric import Indices, Matrix, Vector
from leastwise.selection.assign import TIERS
from leastwise.selection.plan import DEFAULT_FOLDS, Plan, Split
from leastwise.selection.scoring.summaries import FEW_CELLS, Summaries
from leastwise.selection.scoring.union import UnionDesign
from leastwise.solvers.core.loss import row_sums
from leastwise.solvers.direct.ladder import check_narrow
from leastwise.solvers.direct.linear import LinearFit
from leastwise.solvers.problem import SharedSums, TrainingRows
from leastwise.summary.batches import Batch, Batches
from leastwise.summary.moments import column_noise
from leastwise.summary.qr import QRSummary, triangle
from leastwise.summary.sums import Each, Sums, merged

# Past this many operations QR is slow enough for the Gram matrix to be worth trying.
_QR_BUDGET = 2e9
# The digits that a reported loss must have, and those that a plotted or compared one needs.
REPORTED, ROUGH = 8, 4
# With more folds, a batch has too few rows of each for them to share a pass.
_MOST_SHARING_FOLDS = 12
_MOST_KEPT_CELLS = 4 * FEW_CELLS


@dataclass(frozen=True, slots=True, eq=False)
class Sides:
    """The factors of some splits, padded to squares and stacked."""

    train: Matrix
    held: Matrix
    train_rows: Vector
    held_rows: Vector
    noise: Vector


class FoldFactors:
    """The factor of either side of some splits, over the columns of a union's narrow formulas."""

    def __init__(
        self,
        plan: Plan,
        union: UnionDesign,
        formulas: Sequence[Formula],
        splits: Sequence[Split],
        digits: int,
        earlier: "FoldFactors | None",
    ) -> None:
        """`earlier` has these columns and at least as many digits, and may save the pass."""
        self.plan, self._union, self._splits = plan, union, splits
        narrow = (union.positions.get(f, [0]) for f in formulas if f not in union.wide)
        self._columns: Indices = np.unique(np.concatenate([[0], *narrow]))
        check_narrow(len(self._columns))
        self.design = union.design.of_columns(self._columns.tolist())
        self._y = np.arange(self.design.y.start, self.design.y.stop)
        # A Gram matrix squares whatever magnifies its rounding.
        self.most_magnified = 10.0 ** (16 - digits)
        # So many splits are stacked at a time, however many there are.
        self._stack_size = max(FEW_CELLS // (2 * self.design.width**2), DEFAULT_FOLDS)
        self._stacked: dict[tuple[Split, ...], Sides] = {}
        self.summaries: Summaries
        if earlier is not None and earlier.summaries.covers(splits):
            own = np.searchsorted(earlier._columns, self._columns)
            self.summaries = earlier.summaries.of_columns(np.append(own, earlier._y))
        else:
            is_rough = digits <= ROUGH or plan.whole.counts.used * self.design.width**2 > _QR_BUDGET
            self.summaries = Summaries.of(plan, self.design, splits, is_rough=is_rough)

    def take_care(self) -> None:
        """Replace the Gram matrices by QR, in another pass."""
        self.summaries = Summaries.of(self.plan, self.design, self._splits, is_rough=False)
        self._stacked = {}

    def positions(self, formula: Formula) -> Indices:
        """Where a formula's columns lie in the factors."""
        return np.searchsorted(self._columns, self._union.positions[formula])

    def layout(self, formula: Formula) -> Indices:
        """Where the whole matrix of a formula's own design lies in the factors."""
        ones = np.zeros(int(not formula.intercept), np.intp)
        return np.concatenate([self.positions(formula), self._y, ones])

    def stacks(self, splits: Sequence[Split]) -> list[Sequence[Split]]:
        """The splits, in runs that `sides` can hold."""
        return [splits[k : k + self._stack_size] for k in range(0, len(splits), self._stack_size)]

    def sides(self, splits: Sequence[Split]) -> Sides:
        """Of one of `stacks`."""
        key, width = tuple(splits), self.design.width
        if key not in self._stacked:
            self._stacked = {}  # one list of splits is scored at a time
            stacked, counts = np.zeros((2, len(splits), width, width)), np.zeros((2, len(splits)))
            for k, split in enumerate(splits):
                for side, pile in enumerate(self.summaries.sides(split)):
                    r = pile.factor()
                    stacked[side, k, : len(r)], counts[side, k] = r, pile.n_rows
            norms = np.sqrt(np.einsum("trc,trc->tc", stacked[0], stacked[0]).max(axis=0))
            noise = column_noise(self.design, norms)
            self._stacked = {key: Sides(stacked[0], stacked[1], counts[0], counts[1], noise)}
        return self._stacked[key]

    def training_side(self, splits: Sequence[Split], k: int) -> QRSummary:
        """That of splits[k]."""
        number, place = divmod(k, self._stack_size)
        sides = self.sides(self.stacks(splits)[number])
        return QRSummary(sides.train[place], int(sides.train_rows[place]))


class WholeRows(TrainingRows):
    """The rows of all the folds, each labelled with its cell."""

    def __init__(self, plan: Plan, design: Design, *, in_order: bool) -> None:
        """With `in_order`, each batch is sorted by cell, so that a fold's share is no copy."""
        super().__init__(plan.rows(plan.cells(), in_order=in_order), design, None)
        self.shares_passes = in_order and plan.n_folds <= _MOST_SHARING_FOLDS
        self._n_folds = plan.n_folds
        # By number of tiers: the coefficients at which `side_sums` needs no pass.
        self.known: defaultdict[int, list[Matrix]] = defaultdict(list)
        self._by_fold: dict[tuple[int, bytes], Each[Sums]] = {}

    def side_sums(self, family: Family, split: Split, coef: Matrix) -> Sums:
        """The `row_sums` of a split's training side. One pass serves every split."""
        if (found := self._by_fold.get(key := (split.tiers, coef.tobytes()))) is None:
            step = partial(row_sums, family, coef, curvature=True)
            ends = np.add.outer(np.arange(self._n_folds) * TIERS, [0, split.tiers])
            found = self.batches.reduce(partial(_by_fold, step, ends), "Fitting")
            if (len(self._by_fold) + 1) * self._n_folds * coef.size**2 < _MOST_KEPT_CELLS:
                self._by_fold[key] = found
                self.known[split.tiers].append(coef)
        return reduce(merged, (found.parts[fold] for fold in split.train))


def _by_fold(step: Callable[[Batch], Sums], ends: Indices, batch: Batch) -> Each[Sums]:
    spans = np.searchsorted(np.asarray(batch.cells), ends).tolist()
    return Each(tuple(step(batch.take(slice(start, stop))) for start, stop in spans))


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
        self._whole, self._formula, self._factors, self._split = whole, formula, factors, splits[k]
        self._side = partial(factors.training_side, splits, k)
        self._cells, side = factors.plan.sides(splits[k])[0], self._side()
        # The first row of a factor holds the means, since its first column is the intercept.
        top, self.n_rows = side.r[0], side.n_rows
        means = None if whole.design.offsets or not top[0] else top[factors.design.y] / top[0]
        super().__init__(factors.plan.rows(self._cells), whole.design, float(top[0] ** 2), means)

    def known_summary(self) -> QRSummary:
        """For a solver that needs no more than a Gram matrix's digits, nor a triangle."""
        return QRSummary(self._side().r[:, self._factors.layout(self._formula)], self.n_rows)

    def linear_fit(self, solve: Callable[[QRSummary], LinearFit]) -> LinearFit:
        self._summary = self._summary or QRSummary(triangle(self.known_summary().r), self.n_rows)
        linear, factors = solve(self._summary), self._factors
        is_rough = factors.summaries.is_rough
        if is_rough and linear.decomposition.condition**2 > factors.most_magnified:
            factors.take_care()
            self._summary = None
            return self.linear_fit(solve)
        return linear

    def shared_sums(self, family: Family) -> SharedSums | None:
        """For a solver that can use the passes of other splits."""
        whole, split = self._whole, self._split
        shared = SharedSums(partial(whole.side_sums, family, split), whole.known[split.tiers])
        return shared if whole.shares_passes else None

    @cached_property
    def batches(self) -> Batches:
        if self._whole.batches.are_kept:
            return self._whole.batches.subset(self._cells)
        return Batches(self.dataset, self.encoder)

    @cached_property
    def wide_batches(self) -> Batches:
        whole = self._whole.wide_batches
        return whole if self._cells[:-1].all() else whole.subset(self._cells)
