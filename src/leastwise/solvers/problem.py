"""What a solver is given (the training rows of a design, a family and a penalty) and must do."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple, Self

import msgspec
import numpy as np

from leastwise.descent_options import GradientDescent
from leastwise.design.categorical import Category
from leastwise.design.design import Design
from leastwise.design.encode import Encoder
from leastwise.design.matrix import FEW_COLUMNS
from leastwise.design.rows import Rows
from leastwise.errors import FitError
from leastwise.families.bisquare import Bisquare
from leastwise.families.family import Family, OverRows
from leastwise.numeric import Indices, Matrix, Vector
from leastwise.penalties.monotone import Monotone
from leastwise.penalties.terms import TermPenalty, is_penalised
from leastwise.solvers.direct import ladder
from leastwise.solvers.direct.linear import LinearFit, solve_linear
from leastwise.solvers.direct.within import Within
from leastwise.solvers.solution import Solution
from leastwise.strengths import Ridge, Strength, Strengths, single_strength
from leastwise.summary.batches import Batches
from leastwise.summary.dataset import Dataset, chunk_rows
from leastwise.summary.moments import Moments, wide_moments, without_wild_cells
from leastwise.summary.qr import QRSummary
from leastwise.summary.sums import Sums

# From so many rows on, the fits of a search's folds lie close together.
_MANY_ROWS = 30_000
# A pass waits for memory, so an entry costs far more than its four operations.
_DENSE_ENTRY, _SPARSE_ENTRY, _COEFFICIENT = 25, 60, 500
TYPICAL_PASSES = 150  # of a descent


class SharedSums(NamedTuple):
    """Passes that several sets of rows share."""

    at: Callable[[Matrix], Sums]  # the `row_sums` at some coefficients, with the Hessian
    known: list[Matrix]  # those at which that needs no pass; it grows with every pass


class TrainingRows:
    """Some rows, seen through a design. What a pass finds is kept for every later use."""

    def __init__(
        self,
        dataset: Dataset,
        design: Design,
        weight: float | None,
        response_means: Vector | None = None,
        *,
        small: bool = False,
    ) -> None:
        """`weight` is that of all the rows; without it, that of their summary.

        If they are known to be `small`, no Gram matrix is tried.
        """
        self.dataset, self.design, self._weight = dataset, design, weight
        self._response_means, self._small = response_means, small
        self._summary: QRSummary | None = None
        # Whether the summary is a Gram matrix's, which has proved accurate.
        self.from_gram = False
        self._parts: dict[bytes, TrainingRows] = {}
        self._within: Within | None = None

    @cached_property
    def n_rows(self) -> int:
        return self.dataset.counts.used

    @property
    def n_observations(self) -> float:
        """The rows, each counted as often as its frequency says."""
        return self.weight if self.dataset.counts.repeats else self.n_rows

    @property
    def weight(self) -> float:
        if self._weight is None:
            assert self._summary is not None
            self._weight = self._summary.moments(self.design.ones)[0]
        return self._weight

    @property
    def response_means(self) -> Vector:
        """The weighted means of Y: for classes, the share of each."""
        if self._response_means is None:
            step = partial(_response_totals, self.encoder)
            totals, weight = self.dataset.reduce(step, chunk_rows(1), "Counting").parts
            self._response_means = totals / weight
        return self._response_means

    def linear_fit(self, solve: Callable[[QRSummary], LinearFit]) -> LinearFit:
        """What `solve` makes of the summary. The first call decides how careful that must be."""
        if self._summary is None:
            small = self._small or ladder.is_small(self.dataset, self.design)
            if not small and (linear := self.try_gram(solve)):
                return linear
            self._summary = ladder.by_qr(self.dataset, self.design)
        return solve(self._summary)

    def try_gram(self, solve: Callable[[QRSummary], LinearFit]) -> LinearFit | None:
        """As `ladder.by_gram`, keeping the summary if it is accurate."""
        linear = ladder.by_gram(self.dataset, self.design, solve)
        if linear is not None:
            self._summary, self.from_gram = linear.summary, True
        return linear

    def known_summary(self) -> QRSummary | None:
        """One that costs no pass. It may have only a Gram matrix's digits, and be no triangle."""
        return None

    def shared_sums(self, family: Family) -> SharedSums | None:
        """Those that other rows may have paid for, where sharing pays."""
        return None

    def of_columns(self, columns: Indices) -> "TrainingRows":
        """The same rows, through some columns of the design."""
        if (key := columns.tobytes()) not in self._parts:
            design = self.design.of_columns(columns.tolist())
            self._parts[key] = TrainingRows(self.dataset, design, self.weight, self._response_means)
        return self._parts[key]

    def within(self, categories: Sequence[Category]) -> Within:
        """What the model's absorbed effects leave of these columns."""
        self._within = self._within or Within.of(self.dataset, self.design, categories)
        return self._within

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder(self.design)

    @cached_property
    def batches(self) -> Batches:
        """With a dense X."""
        return Batches(self.dataset, self.encoder)

    @cached_property
    def wide_batches(self) -> Batches:
        """With an X that stores no zeros."""
        return Batches(self.dataset, self.encoder, "wide")

    @cached_property
    def wide_moments(self) -> Moments:
        """From passes, so that nothing is columns by columns."""
        return wide_moments(self.wide_batches)

    @cached_property
    def tame_moments(self) -> Moments:
        """The same, without any cell that lies far beyond the others."""
        return without_wild_cells(self.wide_moments, self.wide_batches)

    def at(self, coef: Matrix) -> OverRows:
        """Passes over the linear predictors that these coefficients give."""

        def on_demand(function: Callable[[Matrix, Matrix, Vector], Vector]) -> Vector:
            if len(self.design.columns) > FEW_COLUMNS:
                return self.wide_batches.total(coef, function)
            known = vars(self).get("batches")
            return (known or Batches(self.dataset, self.encoder, keep=False)).total(coef, function)

        return on_demand


@dataclass(frozen=True, eq=False)
class Problem:
    """Minimise the family's loss over the rows plus these penalties, and those of its terms."""

    rows: TrainingRows
    family: Family
    ridge: Ridge = field(default_factory=Ridge)
    lasso: Strengths = 0.0
    firth: bool = False
    # By input: 1 if the linear predictor must not fall with it, and -1 if it must not rise.
    directions: Mapping[str, int] = field(default_factory=dict)
    method: str = "auto"  # the solver that was asked for
    descent: GradientDescent | None = None
    needs_root: bool = False  # even where that is costly: robust errors were asked for
    # Only held-out losses are wanted: a few digits will do, and nothing needs explaining.
    for_validation: bool = False
    # Of a `plain_part`: the categories that the whole problem absorbs.
    beside: Sequence[Category] = ()
    # Whether shrunk terms are the random effects of a mixed model, and not just steadied inputs.
    mixed: bool = True
    near: Matrix | None = None  # coefficients to start a path from

    @property
    def design(self) -> Design:
        return self.rows.design

    @property
    def n_predictors(self) -> int:
        """How many linear predictors each row has."""
        return self.family.n_predictors(len(self.design.output_names))

    @property
    def n_slopes(self) -> int:
        """How many coefficients of each column are solved for together."""
        return self.family.n_slopes(len(self.design.output_names))

    @property
    def n_coefficients(self) -> int:
        """How many are solved for together."""
        return len(self.design.columns) * self.n_slopes

    @property
    def pass_cost(self) -> float:
        """Of a product with X and one with Xᵀ, in the operations of a product of matrices."""
        entries = self.rows.dataset.row_entries(self.design)
        price = _DENSE_ENTRY if entries >= len(self.design.columns) else _SPARSE_ENTRY
        return price * entries * self.rows.n_rows + _COEFFICIENT * self.n_coefficients

    @property
    def unit(self) -> float:
        """A change of the linear predictor that matters."""
        return self.family.link.unit(float(self.rows.response_means[-1])) or 1.0

    @property
    def strength(self) -> Strength:
        """The penalties' strengths, where there must be just one of each."""
        return Strength(self.ridge.value, single_strength("lasso", self.lasso))

    @cached_property
    def monotone(self) -> Monotone:
        return Monotone(self.directions, self.design)

    @property
    def features(self) -> list[str]:
        """What it has beyond a likelihood of plain columns under ridge, as a user would name it."""
        asked = {
            "--lasso": self.lasso,
            "--family ordinal": self.family.orders_classes,
            f"--{self.family.name}": not self.family.is_likelihood,
            "a smooth or shrunk term": is_penalised(self.design),
            "absorbed effects": self.design.absorbed,
            "--increasing or --decreasing": self.directions and self.monotone,
        }
        return [name for name, given in asked.items() if given]

    @property
    def has_levels_or_terms(self) -> bool:
        """Whether it has absorbed effects, or smooth or shrunk terms."""
        return bool(self.design.absorbed) or is_penalised(self.design)

    @property
    def is_plain(self) -> bool:
        """Whether its columns are plain, and ridge is all that may hold them."""
        return not (self.lasso or self.has_levels_or_terms or (self.directions and self.monotone))

    @property
    def has_many_rows(self) -> bool:
        return self.for_validation and self.rows.n_rows >= _MANY_ROWS

    def shared_sums(self) -> SharedSums | None:
        """As `TrainingRows.shared_sums`, where the rows are many and X is dense."""
        dense = not (self.has_levels_or_terms or self.design.is_sparse)
        pays = self.has_many_rows and dense and not self.family.orders_classes
        return self.rows.shared_sums(self.family) if pays else None

    def plain_part(self, terms: Sequence[TermPenalty]) -> tuple[Indices, "Problem"]:
        """The columns of no absorbed effect and of none of these terms, and their own problem.

        Only they can depend on each other, or separate classes. Ridge and the lasso act on them.
        """
        is_plain = np.ones(len(self.design.without_absorbed().columns), bool)
        for term in terms:
            is_plain[term.term.columns] = False
        columns = np.flatnonzero(is_plain)
        if len(columns) == len(self.design.columns) and not self.design.absorbed:
            return columns, self
        rows = self.rows.of_columns(columns)
        return columns, replace(self, rows=rows, directions={}, beside=self.design.absorbed)

    @property
    def within(self) -> Within | None:
        """Of a `plain_part`: what the absorbed effects leave of it."""
        return self.rows.within(self.beside) if self.beside else None

    @property
    def robust_moments(self) -> Moments | None:
        """Those that scale a robust fit's penalty: one wild cell would shrink its slope to 0."""
        is_scaled = isinstance(self.family, Bisquare) and (self.lasso or self.ridge.value)
        return self.rows.tame_moments if is_scaled and self.design.columns else None

    @cached_property
    def linear(self) -> LinearFit:
        """Least squares on the same columns, under the same ridge penalty."""
        if (within := self.within) is None:
            return self.rows.linear_fit(self.solve_linear)
        # Ridge scales columns by their own deviations, and not by what the effects leave.
        moments = (self.robust_moments or self.rows.wide_moments) if self.ridge.value else None
        return solve_linear(self.design, within.summary, self.ridge, within.noise, moments)

    def solve_linear(self, summary: QRSummary) -> LinearFit:
        """As `linear`, from some summary."""
        return solve_linear(self.design, summary, self.ridge, moments=self.robust_moments)

    def at(self, strength: Strength) -> Self:
        """The same problem at another strength. It shares what is known of the rows."""
        ridge = msgspec.structs.replace(self.ridge, strength=strength.ridge)
        return replace(self, ridge=ridge, lasso=strength.lasso)


class Undetermined(FitError):
    """Columns depend on each other, and only the direct way can say which to drop."""


@dataclass(frozen=True)
class Solver(ABC):
    """A way from a problem to its solution. `choose` says which one a problem gets."""

    is_wide: bool = False  # if so, it never forms a summary of all the columns

    @abstractmethod
    def solve(self, problem: Problem, start: Matrix | None = None) -> Solution:
        """The minimum; FitError if there is none. `start` solves a problem that is nearby."""

    def path(self, problem: Problem, strengths: Sequence[Strength]) -> Iterator[Solution]:
        """A solution for each strength, up to the first that has none. Put the largest first."""
        start = problem.near
        for strength in strengths:
            try:
                solution = self.solve(problem.at(strength), start)
            except FitError:
                return
            if not solution.report.converged:
                return
            start = solution.coef.hi
            yield solution


def _response_totals(encoder: Encoder, rows: Rows) -> Sums:
    weights = rows.weights_or_ones
    return Sums((weights @ encoder.responses(rows), weights.sum()))
