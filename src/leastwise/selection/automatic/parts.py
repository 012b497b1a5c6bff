"""The terms that the search may use, each with its columns in a sample of the rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate
from typing import Any

import msgspec
import numpy as np

from leastwise.design.categorical import count_levels
from leastwise.design.design import INTERCEPT, Column, Design, Layout
from leastwise.design.encode import Encoder
from leastwise.design.matrix import DesignMatrix
from leastwise.design.rows import Rows
from leastwise.design.sandwich import sandwich
from leastwise.design.terms import Term
from leastwise.errors import FitError
from leastwise.families.family import Family
from leastwise.fitting.prepare import PreparedData
from leastwise.formula.syntax import Node, column_names, label
from leastwise.formula.terms import Formula
from leastwise.numeric import Indices, Mask, Matrix, Vector
from leastwise.penalties.terms import PENALISED_KINDS, TermPenalty, term_penalties
from leastwise.runners.store import InMemory
from leastwise.runners.threads import Threads
from leastwise.selection.automatic.inputs import PAIR_KNOTS, Input, pair_term
from leastwise.solvers.core.frame import eliminated_term, standardised
from leastwise.solvers.core.setup import Setup
from leastwise.solvers.problem import Problem, TrainingRows
from leastwise.summary.batches import Batch, HeldBatch
from leastwise.summary.dataset import Dataset, Reader

# Under a loss that resists outliers, an effect needs enough rows to outvote one.
_OUTVOTING_ROWS = 3


@dataclass(frozen=True, eq=False)
class Part:
    """The effect of one input, with the indicator of its gaps; or that of a pair."""

    node: Node
    inputs: tuple[Input, ...]
    design: Design  # with no intercept and no response
    x: Any  # sparse, over the sample
    penalties: tuple[TermPenalty, ...]  # one for each of its terms

    @property
    def size(self) -> int:
        return len(self.design.columns)

    @cached_property
    def unusual(self) -> Mask:
        """The rows that differ from the commonest. Only they tell of an effect."""
        keys = self.x @ np.random.default_rng(0).standard_normal(self.size)
        values, counts = np.unique(keys, return_counts=True)
        return np.asarray(keys != values[counts.argmax()])


def places_of(parts: Sequence[Part]) -> dict[Part, slice]:
    """Their columns side by side, after the intercept. As in any design, shrunk levels are last."""
    ordered = sorted(parts, key=lambda part: part.design.terms[0].kind == "shrunk")
    starts = accumulate((part.size for part in ordered), initial=1)
    return {part: slice(at, at + part.size) for part, at in zip(ordered, starts, strict=False)}


@dataclass(frozen=True, slots=True, eq=False)
class Response:
    """The sample's Y as a family sees it."""

    family: Family
    constant: Design  # of the intercept alone
    y: Matrix
    offset: Matrix | None
    # If it stands in for least squares: what that takes off Y.
    shift: float | None = None

    @classmethod
    def of(
        cls, family: Family, constant: Design, rows: Rows, shift: float | None = None
    ) -> "Response":
        encoder = Encoder(constant)
        return cls(family, constant, encoder.responses(rows), encoder.offset(rows), shift)

    def by_output(self, rows: Rows) -> list["Response"]:
        """One for each of several quantiles; else just itself."""
        if len(self.family.output_suffixes) == 1:
            return [self]
        each = (msgspec.structs.replace(self.constant, outputs=(y,)) for y in self.constant.outputs)
        return [Response.of(self.family.of_output(k), own, rows) for k, own in enumerate(each)]


class _SampleRows(TrainingRows):
    """Some rows of the sample, whose matrices are at hand."""

    def __init__(self, dataset: Dataset, design: Design, batch: Batch) -> None:
        weights = batch.weights_or_ones
        super().__init__(dataset, design, float(weights.sum()), weights @ batch.y / weights.sum())
        self.batches = self.wide_batches = HeldBatch(batch)
        self.n_rows = len(weights)


class Parts:
    """Makes each part once, for all the splits, and the problem of any of them together."""

    def __init__(
        self, data: PreparedData, base: Formula, rows: Rows, directions: Mapping[str, int]
    ) -> None:
        """`base` has the response and any offset, and `rows` are the sample."""
        # Pairs of categories add the levels that they have in the sample.
        self._levels = dict(data.profile.levels)
        self._data = replace(data, profile=replace(data.profile, levels=self._levels))
        self._base, self._resolver = base, self._data.resolver()
        self.rows, self.directions = rows, directions
        self.weights: Vector = rows.weights_or_ones
        reader = Reader(data.dataset.reader.row_filter, True, partial(_among, rows.indices))
        self._dataset = Dataset(Threads(1), [InMemory(rows.block)], reader)
        self._indicated: set[str] = set()  # the indicators of gaps that some part has
        # X of the inputs' own effects, which every side fits.
        self._additive: dict[tuple[Part, ...], Any] = {}
        self._pairs: dict[tuple[Input, Input], Part] = {}
        self._margins: dict[Input, Matrix] = {}

    def telling(
        self, inputs: Sequence[Input], knots: int
    ) -> tuple[tuple[Part, ...], dict[str, str]]:
        """The own effects of the inputs that tell something; and the other columns, with why."""
        first, reasons = dict[bytes, Part](), dict[str, str]()
        probe = np.random.default_rng(0).standard_normal(self.rows.size)
        for part in (self._part(found.term(knots), (found,)) for found in inputs):
            # The products with a random vector tell columns apart, in whatever order they come.
            key = np.sort(np.round(part.x.T @ probe, 6) + 0.0).tobytes()
            if first.setdefault(key, part) is not part:
                name = next(column_names(part.inputs[0].node))
                reasons[name] = f"the same as {label(first[key].inputs[0].node)}"
        for part in first.values():
            for name in column_names(part.inputs[0].node):
                reasons.pop(name, None)
        least = 1 if self._data.family.is_likelihood else _OUTVOTING_ROWS
        thin = [part for part in first.values() if part.unusual.sum() < least]
        reasons |= {n: "too few rows" for part in thin for n in column_names(part.inputs[0].node)}
        if len(thin) == len(first):
            raise FitError("no input varies in enough rows.\nUse more rows.")
        own = tuple(part for part in first.values() if part not in thin)
        self._additive[own] = self._side_by_side(own)
        return own, reasons

    def pair(self, first: Input, second: Input) -> Part:
        """What two inputs add to their own effects."""
        if (first, second) not in self._pairs:
            self._pairs[first, second] = self._part(pair_term(first, second), (first, second))
        return self._pairs[first, second]

    def margin(self, found: Input) -> Matrix:
        """Centred columns of total variance 1, whose products are those of a pair's penalty."""
        if found not in self._margins:
            part = self._part(found.term(PAIR_KNOTS), (found,))
            (penalty,), cells = part.penalties, part.x.toarray()
            if penalty.basis is not None:
                cells = cells @ penalty.basis[0]
            elif found.size == 2:
                cells = cells[:, :1] * 2**0.5
            cells = (cells - cells.mean(axis=0)) / np.sqrt(penalty.weights[0, 0])
            self._margins[found] = np.ascontiguousarray(cells.T, np.float32)
        return self._margins[found]

    def design(self, parts: Sequence[Part], response: Response) -> Design:
        """That of an intercept and these parts, at their `places_of`."""
        layout = Layout({Column(): INTERCEPT})
        for part, at in places_of(parts).items():
            layout.update(zip(part.design.columns, part.design.names, strict=True))
            layout.terms += tuple(_moved(term, at.start) for term in part.design.terms)
        return self._resolver.design(layout, response.constant.outputs, response.constant.classes)

    def setup(self, parts: tuple[Part, ...], response: Response, rows: Indices) -> Setup:
        """That of these parts on some rows. Their penalties keep the scale of the whole sample."""
        x = self._additive[parts] if parts in self._additive else self._side_by_side(parts)
        batch = Batch(DesignMatrix(x), response.y, self.rows.weights, response.offset).take(rows)
        if response.family.models_classes:
            batch = _with_every_class(batch)
        dataset = self._dataset.subset(partial(_among, self.rows.indices[rows]))
        side = _SampleRows(dataset, design := self.design(parts, response), batch)
        problem = Problem(side, response.family, directions=self.directions, for_validation=True)
        penalties = (penalty for part in places_of(parts) for penalty in part.penalties)
        each = zip(penalties, design.listed_terms, strict=True)
        return Setup(problem, terms=[replace(penalty, term=term) for penalty, term in each])

    def _side_by_side(self, parts: Sequence[Part]) -> Any:
        from scipy import sparse

        ones = sparse.csr_array(np.ones((self.rows.size, 1)))
        return sparse.hstack([ones, *(part.x for part in places_of(parts))], format="csr")

    def _part(self, node: Node, inputs: tuple[Input, ...]) -> Part:
        for text in set(self._data.factors[node].needs.levels) - self._levels.keys():
            self._levels[text] = count_levels(self.rows, text)
        whole, layout = self._resolver.columns(self._base.with_terms([(node,)])), Layout()
        for term in whole.terms:
            is_gaps = term.factors[0].startswith("missing(") and term.name not in self._indicated
            if is_gaps or term.kind in PENALISED_KINDS:
                layout.terms += (_moved(term, len(layout) - term.start),)
                layout.update(list(whole.items())[term.columns])
                self._indicated.add(term.name)
        design = self._resolver.design(layout, (), None)
        x, terms = Encoder(design).wide_predictors(self.rows), term_penalties(design, pooled=True)
        shares, largest = self.weights / self.weights.sum(), eliminated_term(terms, ())
        sums = sandwich(x, shares[:, None], None if largest is None else largest.columns)
        penalties = standardised(terms, (), sums, x.body.T @ shares, 1.0)
        return Part(node, inputs, design, x.body, tuple(penalties))


def _moved(term: Term, distance: int) -> Term:
    return msgspec.structs.replace(term, start=term.start + distance, stop=term.stop + distance)


def _among(positions: Indices, chunks: Iterator[Rows]) -> Iterator[Rows]:
    return (rows.take(np.isin(rows.indices, positions)) for rows in chunks)


def _with_every_class(batch: Batch) -> Batch:
    """With half a row of each class that has none, which keeps its intercept finite."""
    absent, weights = np.flatnonzero(~batch.y.any(axis=0)), batch.weights_or_ones
    if not len(absent):
        return batch
    y, halves = np.eye(batch.y.shape[1])[absent], np.full(len(absent), weights.mean() / 2)
    added = replace(batch.take(np.zeros_like(absent)), y=y, weights=halves)
    return Batch.joined([replace(batch, weights=weights), added])
