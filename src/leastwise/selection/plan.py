"""A validation plan: which cells train and which validate, in the search and around it."""

import heapq
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from leastwise import limits
from leastwise.design.categorical import Category
from leastwise.design.factors import Categorical
from leastwise.design.profile import quantiles
from leastwise.errors import DataError
from leastwise.fitting.prepare import PreparedData
from leastwise.formula.syntax import quote
from leastwise.numeric import Indices, Mask, Vector
from leastwise.selection.assign import TEST, TIERS, Assigner, ByLevel, ByTime, Scheme, Shuffled
from leastwise.selection.folds import Folds
from leastwise.summary.dataset import Dataset

DEFAULT_FOLDS = 5
# Nested validation and learning curves pool folds beyond this many.
_MOST_OUTER = 10

Bounds = dict[str, tuple[float, float]]


@dataclass(frozen=True, slots=True)
class Split:
    """Folds to fit on, of which only the first `tiers` tiers are used, and folds to validate on."""

    train: tuple[int, ...]
    held: tuple[int, ...]
    tiers: int = TIERS


@dataclass(frozen=True, slots=True, eq=False)
class Plan:
    whole: Dataset
    assigner: Assigner
    n_folds: int
    splits: list[Split]
    outer: list[Split]  # as `splits`, but never many
    description: str
    closed_form: bool  # leave-one-out, from leverages in place of `splits`
    clock: tuple[str, Vector] | None = None  # forward in time: the column, and each period's end

    @property
    def everything(self) -> Split:
        """The split that trains on all the folds."""
        return Split(tuple(range(self.n_folds)), ())

    @property
    def few_splits(self) -> list[Split]:
        """Never many, and yet several, so that a loss has a standard error."""
        return self.splits if len(self.outer) == 1 else self.outer

    def inner(self, outer: Split) -> list[Split]:
        """The search's own validation, within the training side of an outer split."""
        if self.clock is not None:
            return _forward(outer.train, 1)[-DEFAULT_FOLDS:]
        return _each_held_out(outer.train, DEFAULT_FOLDS) if len(outer.train) > 1 else []

    def cells(self, folds: Iterable[int] | None = None, tiers: int = TIERS) -> Mask:
        """Those of some folds, or else of all. The last entry is for the test rows."""
        mask = np.zeros(self.n_folds * TIERS + 1, bool)
        mask[:-1].reshape(-1, TIERS)[slice(None) if folds is None else list(folds), :tiers] = True
        return mask

    def sides(self, split: Split) -> tuple[Mask, Mask]:
        """The cells that it trains on, and those that it holds out."""
        return self.cells(split.train, split.tiers), self.cells(split.held)

    def bounds(self, split: Split) -> Bounds:
        """Forward in time, where a split's training rows end."""
        if self.clock is None:
            return {}
        return {self.clock[0]: (-np.inf, float(self.clock[1][max(split.train)]))}

    def rows(self, cells: Mask, *, in_order: bool = False) -> Dataset:
        """Those of some cells, each labelled with its own; `in_order` of those in each chunk."""
        return self.whole.subset(partial(self.assigner.only, cells, in_order=in_order))

    def counted_rows(self, cells: Mask) -> Dataset:
        """As `rows`, with an account of their own."""
        return self.whole.recounted_subset(partial(self.assigner.only, cells))


@dataclass(frozen=True, slots=True, eq=False)
class Planner:
    """Plans the folds of some profiled rows, of which the share `test` is in none."""

    data: PreparedData
    folds: Folds
    test: float = 0.0
    closed_form: bool = False  # whether leave-one-out needs no folds

    def plan(self, strata: Category | None, starts: Indices) -> Plan:
        """`starts` are the `rows_before` each block."""
        folds, dataset, n_rows = self.folds, self.data.dataset, self.data.dataset.counts.used
        if self.test + (folds.validation or 0) >= 1:
            raise DataError("--test and --validation leave no rows to fit on.\nMake them smaller.")
        if folds.time is not None:
            scheme, n_folds, splits = self._by_time(quote(folds.time))
            way = f"forward in {folds.time}"
        elif folds.column is not None:
            scheme, n_folds, splits = self._by_level(quote(folds.column))
            way = f"by {folds.column}"
        else:
            scheme, n_folds, splits = self._shuffled(int(n_rows * (1 - self.test)))
            way = "shuffled" if strata is None else "stratified"
        outer, what = splits, f"{len(splits)} folds"
        if folds.validation:
            what = f"{folds.validation:.0%} held out"
            outer = [Split(splits[0].train, tuple(fold for split in splits for fold in split.held))]
        elif len(splits) > _MOST_OUTER and folds.time is None:
            outer = _each_held_out(range(n_folds), _MOST_OUTER)
        one_by_one = folds.k == "loo" and folds.group is None
        tier_ends = np.geomspace(min(0.2, 20 / n_rows), 1, TIERS)
        assigner = Assigner(scheme, strata, starts, tier_ends, int(folds.seed))
        description = "leave-one-out" if one_by_one else f"{what}, {way}"
        closed_form = one_by_one and self.closed_form
        clock = (str(folds.time), scheme.ends) if isinstance(scheme, ByTime) else None
        return Plan(dataset, assigner, n_folds, splits, outer, description, closed_form, clock)

    def _count(self, available: int, what: str) -> int:
        """How many folds to make of so many rows or groups."""
        k = self.folds.k
        count = available if k == "loo" else min(DEFAULT_FOLDS, available) if k is None else int(k)
        if not 2 <= count <= available:
            raise DataError(
                f"{max(count, 2)} folds need as many {what}, and the table has {available}.\n"
                "Use fewer folds, or more data."
            )
        limits.FOLDS.check(count, f"Leaving out each of {count:,} {what}")
        return count

    def _shuffled(self, n_rows: int) -> tuple[Scheme, int, list[Split]]:
        if self.folds.validation:
            return Shuffled(DEFAULT_FOLDS, self.test, self.folds.validation), *_held_out_once()
        one_pass = self.folds.k == "loo" and self.closed_form
        count = self._count(min(n_rows, _MOST_OUTER) if one_pass else n_rows, "rows")
        # Of two folds, each must be halved again for the nested search to have any.
        n_folds = 4 if count == 2 and n_rows >= 4 else count
        return Shuffled(n_folds, self.test), n_folds, _each_held_out(range(n_folds), count)

    def _by_time(self, expression: str) -> tuple[Scheme, int, list[Split]]:
        validation, count = self.folds.validation, int(self.folds.k or DEFAULT_FOLDS)
        fitted = 1 - self.test - (validation or 0)
        # The first period is halved, so that the search within it can be validated too.
        shares = np.array([0.5, *range(1, count + 2)]) / (count + 1) * fitted
        if validation:
            shares = np.append(shares, np.linspace(fitted, 1 - self.test, DEFAULT_FOLDS + 1)[1:])
        values, counts = self.data.profile.sampled(expression)
        # An end is a time that occurs, so that no period is empty.
        distinct, wanted = np.unique(values), quantiles(values, counts, shares.clip(max=1))
        at_most = distinct[np.searchsorted(distinct, wanted, "right") - 1]
        ends = np.unique(at_most)
        first_held = int(np.searchsorted(ends, at_most[count + 1 if validation else 1])) + 1
        if first_held == len(ends):
            raise DataError(
                f"{self.folds.time} has too few different values to validate forward in time.\n"
                "Use --group, or a finer time."
            )
        if not self.test:
            ends[-1] = np.inf
        periods = tuple(range(len(ends)))
        splits = _forward(periods, first_held)
        if validation:
            splits = [Split(periods[:first_held], split.held) for split in splits]
        return ByTime(expression, ends), len(ends), splits

    def _by_level(self, expression: str) -> tuple[Scheme, int, list[Split]]:
        category, found = self.data.resolver().category(Categorical(expression)), self.data.profile
        sizes = category.sizes(found.levels[expression]).astype(np.intp)
        if self.folds.group is None:
            limits.FOLDS.check(len(sizes), f"{category.name}, with {len(sizes):,} values,")
            self._count(len(sizes), f"values of {category.name}")
            scheme = ByLevel(category, np.arange(len(sizes)), None, self.test)
            return scheme, len(sizes), _each_held_out(range(len(sizes)), len(sizes))
        order = np.random.default_rng(self.folds.seed).permutation(len(sizes))
        folds = np.full(len(sizes), TEST)
        order = order[_leading(sizes[order], self.test) :]
        if self.folds.validation:
            n_held = _leading(sizes[order], self.folds.validation / (1 - self.test))
            held, order = order[:n_held], order[n_held:]
            count = self._count(len(order), f"groups of {category.name} to fit on")
            folds[held] = count + _balanced(sizes[held], min(n_held, DEFAULT_FOLDS))
            n_folds, splits = _held_out_once(count, min(n_held, DEFAULT_FOLDS))
        else:
            n_folds = count = self._count(len(order), f"groups of {category.name}")
            splits = _each_held_out(range(count), count)
        folds[order] = _balanced(sizes[order], count)
        shares = np.zeros(len(sizes))
        shares[order] = np.linspace(0, 1, len(order))
        # More data means more groups, where there are enough of them to draw a curve from.
        return ByLevel(category, folds, shares if len(order) >= 15 else None), n_folds, splits


def _leading(sizes: Indices, share: float) -> int:
    """How many of the first groups come nearest to a share of the rows; at least one."""
    return int(np.abs(np.cumsum(sizes) - share * sizes.sum()).argmin()) + 1 if share else 0


def _balanced(sizes: Indices, n_folds: int) -> Indices:
    """The largest group first, each into the fold with the fewest rows."""
    folds, loads = np.empty(len(sizes), np.intp), [(0, fold) for fold in range(n_folds)]
    for group in np.argsort(-sizes, kind="stable").tolist():
        load, folds[group] = loads[0]
        heapq.heapreplace(loads, (load + int(sizes[group]), loads[0][1]))
    return folds


def _each_held_out(folds: Sequence[int], most: int) -> list[Split]:
    pools = (tuple(pool.tolist()) for pool in np.array_split(folds, min(most, len(folds))))
    return [Split(tuple(fold for fold in folds if fold not in pool), pool) for pool in pools]


def _forward(periods: Sequence[int], first: int) -> list[Split]:
    return [Split(tuple(periods[:k]), (periods[k],)) for k in range(first, len(periods))]


def _held_out_once(
    n_fitted: int = DEFAULT_FOLDS, n_held: int = DEFAULT_FOLDS
) -> tuple[int, list[Split]]:
    """The held-out rows are in several folds only so that their error has a standard error."""
    fitted = tuple(range(n_fitted))
    return n_fitted + n_held, [Split(fitted, (n_fitted + k,)) for k in range(n_held)]
