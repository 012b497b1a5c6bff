"""A fitted model as plain data: what is saved, and all that predictions need."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any, Self

import msgspec
import numpy as np

from leastwise.data.block import ColumnType
from leastwise.design.design import Design
from leastwise.design.detail import Detail
from leastwise.design.filters import row_filter as filtering
from leastwise.design.filters.exposure import Exposure
from leastwise.design.filters.row_filter import RowFilter
from leastwise.families import make_family
from leastwise.families.family import Family, Statistics
from leastwise.families.pinball import outward_pairs
from leastwise.formula.parse import names_in, parse_expression
from leastwise.inference.anderson_rubin import AndersonRubin, Instruments
from leastwise.inference.coefficients import Constraints as Constraints
from leastwise.inference.freedom import Freedom
from leastwise.inference.selection import SelectionReport, SeriesReport
from leastwise.inference.spread import Spread
from leastwise.inference.uncertainty import Departures
from leastwise.inference.uncertainty import Uncertainty as Uncertainty
from leastwise.notes import Note
from leastwise.numeric import Array, Indices, Mask, Matrix
from leastwise.penalties.terms import is_unpenalised
from leastwise.settings import Settings
from leastwise.solvers.solution import Smoothing, SolverReport


class Input(msgspec.Struct, frozen=True, gc=False):
    """A column of the training table, with the range of its numbers in the rows used."""

    type: ColumnType
    low: float | None = None
    high: float | None = None


class RowUsage(msgspec.Struct, frozen=True, omit_defaults=True):
    """A row that lacks several columns is counted under each."""

    read: int
    used: int
    dropped: dict[str, int]
    filled: dict[str, int] = {}  # among the rows used
    filtered: int = 0  # by --where, among the rows read
    observations: int | None = None  # that the rows used stand for, under frequency weights
    totals: int = 0  # left out as totals, among the rows read

    @classmethod
    def of(cls, counts: filtering.RowCounts, row_filter: RowFilter) -> "RowUsage":
        dropped = dict(sorted(counts.missing.items()))
        if row_filter.weights is not None and counts.zero_weights:
            dropped[row_filter.weights] = dropped.get(row_filter.weights, 0) + counts.zero_weights
        if counts.unexposed:
            dropped["(no exposure)"] = counts.unexposed
        read = counts.read + counts.filtered + counts.totals
        filled = dict(sorted(counts.filled.items()))
        observations = counts.observations if counts.repeats else None
        return cls(read, counts.used, dropped, filled, counts.filtered, observations, counts.totals)

    @property
    def offered(self) -> int:
        """The rows of data that the model was meant to use."""
        return self.read - self.filtered - self.totals

    def less(self, reason: str, n_rows: int) -> "RowUsage":
        """With so many of the used rows left out after all."""
        dropped = self.dropped | {reason: n_rows}
        return msgspec.structs.replace(self, used=self.used - n_rows, dropped=dropped)


RowCounts = RowUsage  # as pickles of the first release name it


class Markers(msgspec.Struct, frozen=True):
    """What the user declared missing, or not, for training. New files are read the same way."""

    na: tuple[str | float, ...] = ()
    not_na: tuple[str, ...] = ()


class Memory(msgspec.Struct, frozen=True, eq=False):
    """What `update` needs of the training rows: the triangular factor of [X | Y]."""

    factor: Array
    log_weights: float
    zero_weights: int  # rows, which `RowUsage` lumps with those that lack a weight
    # Once rows have been added: a few moments of each set of rows, by which a repeat is known.
    additions: tuple[tuple[float, ...], ...] = ()


class Means(msgspec.Struct, frozen=True, eq=False, omit_defaults=True):
    """Over the training rows, with their weights, in the solver's units."""

    columns: Array | None = None  # of X, unless `Memory` holds them
    offsets: tuple[float, ...] = ()
    blocks: Array | None = None  # of the detail, by block and linear predictor


@dataclass(frozen=True, slots=True, eq=False)
class Listing:
    """A table by name and output. Ordered classes have one output: thresholds, then slopes."""

    names: tuple[str, ...]
    # By name: its column of the design. By name and output: its linear predictor.
    columns: Indices
    predictors: Indices
    n_thresholds: int = 0  # each is minus the intercept of its linear predictor

    @classmethod
    def of(cls, design: Design, listed: slice, n_predictors: int, *, ordered: bool) -> Self:
        names, columns = design.names[listed], np.arange(listed.start, listed.stop)
        if not ordered or listed.start:
            each = np.arange(1 if ordered else n_predictors)
            return cls(names, columns, each[None].repeat(len(names), axis=0))
        thresholds = tuple(map("|".join, pairwise(design.output_names)))
        predictors = np.pad(np.arange(n_predictors), (0, len(names) - 1))[:, None]
        columns = np.pad(columns, (n_predictors - 1, 0))
        return cls(thresholds + names[1:], columns, predictors, n_predictors)

    @property
    def signs(self) -> Matrix:
        """By name, as a column."""
        return np.where(np.arange(len(self.names)) < self.n_thresholds, -1.0, 1.0)[:, None]

    def take(self, values: Any) -> Any:
        """From values by column and linear predictor. Estimates need their `signs` too."""
        return np.asarray(values[self.columns[:, None], self.predictors])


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
    # Where it is not the family's usual one; and the family's own parameters.
    link: str | None = None
    parameters: dict[str, Any] = {}
    smoothing: tuple[Smoothing, ...] = ()
    ceiling: float | None = None  # of the predictions, if the automatic model chose the log link
    # By response, where it is a logarithm or a root: what stands for the residuals in its mean.
    smearing: tuple[float, ...] = ()
    # By response, if any needs it: the SD of a new row, over the root of the family's variance.
    spreads: tuple[Spread | None, ...] = ()
    uneven_smearing: tuple[int, ...] = ()  # the responses whose smearing follows that SD
    ordered_quantiles: bool = False  # whether predictions of several are kept from crossing
    mixed: str | None = None  # how a mixed model's variances were found: reml, laplace or pql
    instruments: Instruments | None = None
    # By parameter of a curve: the ends of its interval, with None for an open one.
    profile: tuple[tuple[float | None, float | None], ...] = ()
    detail: Detail | None = None  # what the automatic model adds to its terms
    means: Means | None = None  # from which the parts of a prediction are measured

    @cached_property
    def distribution(self) -> Family:
        """The family itself."""
        classes, trials = self.design.classes is not None, self.settings.precisions is not None
        return make_family(
            self.family, self.link, classes=classes, trials=trials, **self.parameters
        )

    @cached_property
    def quantile_order(self) -> list[tuple[int, int, bool]]:
        """As `outward_pairs`; empty unless predictions are kept from crossing."""
        return outward_pairs(self.settings.quantile) if self.ordered_quantiles else []

    def held(self, eta: Array) -> Array:
        """Linear predictors, by row, under the ceiling and kept from crossing. It changes `eta`."""
        # Unlike sorting, this leaves the middle quantile as it was fitted.
        for outer, inner, is_higher in self.quantile_order:
            eta[:, outer] = (np.maximum if is_higher else np.minimum)(eta[:, outer], eta[:, inner])
        return eta if self.ceiling is None else np.minimum(eta, np.log(self.ceiling))

    def figure(self, key: str, response: int = 0) -> float:
        """One of its statistics; NaN if it has none of that name."""
        value = self.statistics[response].get(key)
        return math.nan if value is None else float(value)

    @property
    def summarises_columns(self) -> bool:
        """Whether its `memory` is of the columns that it predicts from."""
        return self.memory is not None and self.instruments is None

    @property
    def has_centred_r_squared(self) -> bool:
        """Whether it compares with the mean, and not with 0."""
        return self.design.intercept or self.design.curve is not None

    @property
    def gives_probabilities(self) -> bool:
        """Of classes. Least squares on their indicators gives only scores."""
        return self.distribution.models_classes

    @property
    def departures(self) -> Departures:
        """What the training rows showed that classical errors do not allow for."""
        return self.uncertainty.departures if self.uncertainty else Departures()

    @property
    def se(self) -> str:
        """The kind of standard errors that it has."""
        asked = (
            "cluster" if self.settings.cluster else self.settings.se.replace("auto", "classical")
        )
        asked = self.instruments.se if self.instruments else asked
        return (self.uncertainty and self.uncertainty.kind) or asked

    @property
    def series(self) -> SeriesReport | None:
        """If the search of a series chose the model, what it found."""
        return self.selection.series if self.selection else None

    @property
    def anderson_rubin(self) -> AndersonRubin | None:
        """The test that stands in for the usual one of a weakly instrumented coefficient."""
        return self.instruments.anderson_rubin if self.instruments else None

    @property
    def has_classical_errors(self) -> bool:
        """Whether its covariance is the family's own."""
        return self.uncertainty is not None and self.se == "classical"

    @property
    def hessian_roots(self) -> Array | None:
        """Of the inverse Hessian, which gives leverages, if its kind of errors keeps them."""
        if self.uncertainty is None:
            return None
        if self.se == "hc2" and self.uncertainty.support and not self.listed.start:
            return self.uncertainty.support.axes
        return self.uncertainty.roots if self.se == "classical" else None

    @property
    def gives_errors(self) -> bool:
        """Of coefficients, and tests. A model without them may still give bands."""
        return self.uncertainty is not None and self.uncertainty.withheld is None

    @cached_property
    def freedom(self) -> Freedom:
        """The degrees of freedom of its errors."""
        return Freedom(self.design, self.uncertainty)

    @cached_property
    def listed(self) -> slice:
        """The coefficients that are shown: neither absorbed effects nor their intercept."""
        design = self.design.without_absorbed()
        return slice(0 if design is self.design else 1, len(design.columns))

    @cached_property
    def listing(self) -> Listing:
        """Those coefficients as a table."""
        ordered = self.distribution.orders_classes
        return Listing.of(self.design, self.listed, self.coef.shape[1], ordered=ordered)

    @property
    def listed_estimates(self) -> Array:
        """As in `listing`."""
        estimates: Array = self.listing.take(self.estimates)
        estimates[: self.listing.n_thresholds] *= -1
        return estimates

    @cached_property
    def plain_columns(self) -> Mask:
        """Which coefficients are listed, and belong to no smooth or shrunk term."""
        found = np.zeros(len(self.design.names), bool)
        found[self.listed] = True
        return found & is_unpenalised(self.design)

    @cached_property
    def at_bound(self) -> Mask:
        """By column and linear predictor: which coefficients a bound holds at 0."""
        names = {name for note in self.notes if note.code == "at-bound" for name in note.columns}
        is_named = np.array([name in names for name in self.design.names], bool)
        return np.asarray(is_named[:, None] & (self.coef == 0))

    @property
    def outputs(self) -> tuple[str, ...]:
        """What each set of slopes is for: a response, or a class."""
        if self.distribution.orders_classes:
            return (self.response,)
        return self.design.output_names[-self.estimates.shape[1] :]

    @cached_property
    def predictors(self) -> tuple[str, ...]:
        """The columns that a prediction needs."""
        used = self.design.inputs()
        return tuple(name for name in self.inputs if name in used)

    @property
    def responses(self) -> tuple[str, ...]:
        """The columns on the left side."""
        left = [self.design.classes] if self.design.classes else self.design.outputs
        used = inputs_of(*(side.expression for side in left))
        return tuple(name for name in self.inputs if name in used)

    @cached_property
    def levels(self) -> dict[str, tuple[str, ...]]:
        """By column of labels. The example of several groups declares those of them all."""
        declared = {name: c.type.levels for name, c in self.inputs.items() if c.type.levels}
        own = self.design.levels
        return own | {
            n: tuple(dict.fromkeys(known + own.get(n, ()))) for n, known in declared.items()
        }

    def row_filter(self, columns: Iterable[str], weights: str | None = None) -> RowFilter:
        """For new rows with these of its inputs, which it fills as in training."""
        types = {name: self.inputs[name].type for name in columns}
        found = RowFilter.of(types, weights, None, self.design.fills, self.settings.weight_kind)
        offsets = tuple(map(parse_expression, self.design.offsets))
        if not (offsets and self.settings.takes_no_exposure and types.keys() >= {*self.predictors}):
            return found
        response = parse_expression(self.design.outputs[0].expression)
        has_response = types.keys() >= {*self.responses}
        return replace(found, exposure=Exposure(offsets, response if has_response else None))


@lru_cache(maxsize=8_192)
def inputs_of(*expressions: str) -> frozenset[str]:
    """The columns of the table that some expressions read."""
    return frozenset(name for text in expressions for name in names_in(text))
