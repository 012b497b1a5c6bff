"""A fitted model as plain data: what is saved, and all that predictions need."""

from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from leastwise.data.block import ColumnType
from leastwise.design import row_filter as filtering
from leastwise.design.categorical import Category
from leastwise.design.design import Design
from leastwise.design.row_filter import RowFilter
from leastwise.families.family import FAMILIES, Family
from leastwise.formula.parse import parse_expression
from leastwise.formula.syntax import column_names
from leastwise.inference.selection import SelectionReport
from leastwise.inference.statistics import Statistics
from leastwise.notes import Note
from leastwise.settings import Settings
from leastwise.solvers.solution import SolverReport

if TYPE_CHECKING:
    from leastwise.numeric import Matrix as Array
else:
    # The decoder needs a class.
    Array = np.ndarray


class Input(msgspec.Struct, frozen=True):
    """A column of the training table, with the range of its numbers in the rows used."""

    type: ColumnType
    low: float | None = None
    high: float | None = None


class RowUsage(msgspec.Struct, frozen=True):
    """A row that lacks several columns is counted under each."""

    read: int
    used: int
    dropped: dict[str, int]

    @classmethod
    def of(cls, counts: filtering.RowCounts, row_filter: RowFilter) -> "RowUsage":
        dropped = dict(sorted(counts.missing.items()))
        if row_filter.weights is not None and counts.zero_weights:
            dropped[row_filter.weights] = dropped.get(row_filter.weights, 0) + counts.zero_weights
        return cls(counts.read, counts.used, dropped)


RowCounts = RowUsage  # as pickles of the first release name it


class Markers(msgspec.Struct, frozen=True):
    """What the user declared missing, or not, for training. New files are read the same way."""

    na: tuple[str | float, ...] = ()
    not_na: tuple[str, ...] = ()


class Uncertainty(msgspec.Struct, frozen=True, eq=False):
    """Output k's coefficients have the covariance scales[k]² · R Rᵀ, in the solver's columns.

    R is roots[k], or the only one. A classifier's roots share their last axis, so that
    roots[j] @ roots[k].T is the covariance between two classes.
    """

    roots: Array
    scales: Array
    df: float | None  # of the t distribution; None for the normal

    def root(self, output: int) -> Array:
        root: Array = self.roots[min(output, len(self.roots) - 1)] * self.scales[output]
        return root


class Constraints(msgspec.Struct, frozen=True, eq=False):
    """The dependencies that every training row obeyed: |X @ null| <= tolerance."""

    null: Array
    tolerance: Array
    equations: dict[str, str]


class Memory(msgspec.Struct, frozen=True, eq=False):
    """What `update` needs of the training rows: the triangular factor of [X | Y]."""

    factor: Array
    log_weights: float
    zero_weights: int  # rows, which `RowUsage` lumps with those that lack a weight


class Fitted(msgspec.Struct, frozen=True, kw_only=True, eq=False, dict=True, omit_defaults=True):
    formula: str
    family: str
    response: str  # the left side, as the output names it
    settings: Settings
    rows: RowUsage
    inputs: dict[str, Input]
    markers: Markers = Markers()
    design: Design
    # By column and output, in the user's units. NaN where undefined.
    estimates: Array
    std_errors: Array
    statistics: list[Statistics]
    solver: SolverReport
    notes: tuple[Note, ...]
    selection: SelectionReport | None = None
    # In the solver's columns and units, in which predictions are made.
    coef: Array
    uncertainty: Uncertainty | None
    constraints: Constraints | None = None
    memory: Memory | None = None

    @property
    def distribution(self) -> Family:
        return FAMILIES[self.family]

    @property
    def outputs(self) -> tuple[str, ...]:
        """What each column of `estimates` is for: a response, or a class."""
        return self.design.output_names[-self.estimates.shape[1] :]

    @cached_property
    def predictors(self) -> tuple[str, ...]:
        """The columns that a prediction needs."""
        design = self.design
        expressions = [variable.expression for variable in design.variables]
        for piece in design.pieces:
            expressions += [piece.expression] if isinstance(piece, Category) else piece.inputs
        return self._columns_in(expressions)

    @property
    def responses(self) -> tuple[str, ...]:
        """The columns on the left side."""
        classes, outputs = self.design.classes, self.design.outputs
        return self._columns_in(
            [classes.expression] if classes else [y.expression for y in outputs]
        )

    def row_filter(self, columns: Iterable[str], weights: str | None = None) -> RowFilter:
        types = {name: self.inputs[name].type for name in columns}
        return RowFilter.of(types, weights)

    def _columns_in(self, expressions: Iterable[str]) -> tuple[str, ...]:
        used = {name for text in expressions for name in column_names(parse_expression(text))}
        return tuple(name for name in self.inputs if name in used)
