"""From a table to what any fit needs of it: its usable rows, its response and its profile."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial

import msgspec
import numpy as np

from leastwise import limits
from leastwise.data.block import ColumnType
from leastwise.design import plain
from leastwise.design.categorical import Category
from leastwise.design.design import Column, Design, Variable
from leastwise.design.factors import Categorical, Factor, interpret, type_of
from leastwise.design.filters.row_filter import RowCounts
from leastwise.design.matrix import FEW_COLUMNS
from leastwise.design.profile import Profile, ProfileRequest
from leastwise.design.resolve import Resolver
from leastwise.design.rows import Rows
from leastwise.design.spellings import check_spellings
from leastwise.design.stages import Stages
from leastwise.errors import FormulaError
from leastwise.families.family import Family, check_response
from leastwise.fitting.problem import problem_of
from leastwise.fitting.response import check_order, choose_family, first_values, for_rates, in_order
from leastwise.formula.syntax import Call, Node, quote, unparse
from leastwise.formula.terms import Formula
from leastwise.notes import Note
from leastwise.numeric import Vector
from leastwise.settings import Settings
from leastwise.solvers.direct.ladder import SMALL_CELLS
from leastwise.solvers.problem import TrainingRows
from leastwise.summary.dataset import Dataset, Selector, chunk_rows
from leastwise.summary.sums import Sums

_PROFILED_CELLS = 4_000_000
_GLANCED_ROWS, _FAR_MEAN = 256, 1_000
# Samples and long lists of levels are costly to merge, so those take more rows at a time.
PROFILED_ROWS, SAMPLED_ROWS = 16_384, 262_144


class Factors(dict[Node, Factor]):
    """What each factor of a formula is, given the columns' types. Each is worked out once."""

    def __init__(
        self, types: Mapping[str, ColumnType], formula: Formula, names: tuple[str, ...]
    ) -> None:
        """`names` are the bare names of that formula, which are costly to find in a wide one."""
        self.types = types
        self._labelled = {name for name, found in types.items() if found.is_labels}
        self._known = formula, names

    def __missing__(self, node: Node) -> Factor:
        self[node] = interpret(node, self.types)
        return self[node]

    def plain_names(self, formula: Formula) -> tuple[str, ...]:
        """The formula's terms if all are numeric columns, which need no look one by one."""
        names = self._known[1] if formula is self._known[0] else plain.bare_names(formula)
        return names if not self._labelled or self._labelled.isdisjoint(names) else ()


@dataclass(frozen=True, eq=False)
class OpenData:
    """A table's usable rows and its response, before anything is known of their values."""

    dataset: Dataset
    settings: Settings
    factors: Factors
    outputs: tuple[Node, ...]
    classes: Categorical | None
    reading_notes: tuple[Note, ...]

    @property
    def types(self) -> Mapping[str, ColumnType]:
        return self.factors.types

    @cached_property
    def responses(self) -> tuple[str, ...]:
        """The numeric ones, as expressions."""
        return () if self.classes else tuple(map(unparse, self.outputs))

    @property
    def groupings(self) -> tuple[str, ...]:
        """The columns of clusters and of a panel's units, as expressions."""
        return tuple(map(quote, self.settings.groupings))

    def request(self, nodes: Iterable[Node], names: tuple[str, ...] = ()) -> ProfileRequest:
        """What must be profiled for these factors and plain columns, and for the response."""
        each = [ProfileRequest(plain.quoted(names)), *(self.factors[n].needs for n in nodes)]
        each.append(self.classes.needs if self.classes else ProfileRequest(self.responses))
        each.append(ProfileRequest(levels=self.groupings))
        if any(request.sampled for request in each):
            # The responses are hashed into the sample too, so that it holds few repeated rows.
            each.append(ProfileRequest(sampled=self.responses))
        return ProfileRequest.of_all(each)

    def request_for(self, formula: Formula) -> ProfileRequest:
        """As `request`, for one formula."""
        names = self.factors.plain_names(formula)
        return self.request(() if names else formula.factors, names)

    def profiled(self, request: ProfileRequest) -> "PreparedData":
        """With a profile of all the rows, from one pass."""
        self.dataset.expect_more_passes()
        costly = request.sampled or len(request.levels) > (self.classes is not None)
        size = self.profiled_rows(request, SAMPLED_ROWS if costly else PROFILED_ROWS)
        return self.with_profile(
            self.dataset.reduce(partial(Profile.of, request), size, "Profiling")
        )

    def profiled_rows(self, request: ProfileRequest, most: int) -> int:
        """How many rows to profile at a time."""
        entries = self.dataset.reader.row_filter.sparse_entries
        if entries and len(request.spreads) > 2 * FEW_COLUMNS:
            return int(_PROFILED_CELLS / entries) + 32
        return min(most, _PROFILED_CELLS // (len(request.spreads) + 1) + 32)

    def with_profile(self, profile: Profile) -> "PreparedData":
        """With a profile that was made elsewhere."""
        check_spellings(profile.levels, self.types)
        known = self.dataset, self.settings, self.factors, self.outputs, self.classes
        return PreparedData(*known, self.reading_notes, profile)


@dataclass(frozen=True, slots=True, eq=False)
class SetAside:
    """Why some usable rows are not fitted."""

    whole: RowCounts  # with them
    dropped: Counter[str]  # by their key among the dropped rows
    reasons: Mapping[str, Note]  # by the same


@dataclass(frozen=True, eq=False)
class PreparedData(OpenData):
    """With the profile, any formula over these columns can be resolved to a design."""

    profile: Profile
    # Where `prepare` has already resolved its one formula, and maybe summarised the rows.
    resolved: TrainingRows | None = None
    set_aside: SetAside | None = None

    @cached_property
    def class_levels(self) -> Category | None:
        """The classes, the reference first."""
        if self.classes is None:
            return None
        found = in_order(self.resolver().category(self.classes), self.settings, self.outputs[0])
        if self.settings.family == "ordinal":
            check_order(found, self.classes, type_of(found.expression, self.types))
        return found

    @cached_property
    def family(self) -> Family:
        """It is checked against the range of the response."""
        family = choose_family(self.settings, self.class_levels, len(self.outputs))
        for response in () if family.is_least_squares else self.responses:
            low, _, high = self.profile.spread(response)
            if family.complaint(low) or family.complaint(high):
                self.dataset.reduce(partial(_check, family, response), chunk_rows(1), "Checking")
            family = for_rates(family, self.settings, response, self.dataset)
        return family

    @property
    def n_slopes(self) -> int:
        """How many coefficients each column has for the classes; 1 for numbers."""
        classes = self.class_levels
        return 1 if classes is None or self.family.orders_classes else len(classes.levels) - 1

    @cached_property
    def response_means(self) -> Vector | None:
        """The weighted means of Y before any shift, if the profile tells them."""
        classes = self.class_levels
        if classes is None:
            return np.array([self.profile.spread(response)[1] for response in self.responses])
        if self.settings.weights is not None:
            return None
        sizes = self.profile.levels[classes.expression]
        totals = np.array([sizes[level] for level in classes.values or classes.levels], float)
        return np.asarray(totals / sizes.total())

    def only(self, selector: Selector, key: str, why: Note) -> "PreparedData":
        """The rows that `selector` keeps, profiled anew. The others are counted under `key`."""
        dataset = self.dataset.recounted_subset(selector)
        rest = replace(self, dataset=dataset).profiled(self.profile.needs)
        aside = self.set_aside or SetAside(self.dataset.counts, Counter(), {})
        dropped = aside.dropped + Counter({key: self.dataset.counts.used - dataset.counts.used})
        return replace(rest, set_aside=SetAside(aside.whole, dropped, {**aside.reasons, key: why}))

    @cached_property
    def far_inputs(self) -> dict[str, float]:
        """Those whose mean a far value has drawn away, each with the middle of its first rows."""
        profile, texts = self.profile, self.profile.needs.spreads
        if not 0 < len(texts) <= FEW_COLUMNS:
            return {}
        if not (first := first_values(self.dataset, texts, _GLANCED_ROWS)).size:
            return {}
        middle = np.median(first, axis=1)
        spread = np.median(np.abs(first - middle[:, None]), axis=1)
        is_far = (np.abs(profile.mean - middle) > _FAR_MEAN * spread) & (spread > 0)
        return {texts[j]: float(middle[j]) for j in np.flatnonzero(is_far)}

    @cached_property
    def _centred_profile(self) -> Profile:
        """With far inputs centred on their middle, for a loss that may give a row no weight."""
        profile, settings = self.profile, self.settings
        is_linear = settings.family in (None, "gaussian") and settings.link in (None, "identity")
        if (is_linear and not (self.classes or settings.robust)) or not self.far_inputs:
            return profile
        means = map(self.far_inputs.get, profile.needs.spreads, profile.mean)
        return replace(profile, mean=np.fromiter(means, float))

    def resolver(self) -> Resolver:
        """A new one. Formulas that share it share their variables and pieces."""
        # The lasso's zeros must be those of the printed coefficients.
        return Resolver(
            self.factors, self._centred_profile, self.types, as_printed=bool(self.settings.lasso)
        )

    def design(self, formula: Formula) -> Design:
        """The columns of one formula."""
        resolver, names = self.resolver(), self.factors.plain_names(formula)
        found = (
            plain.plain_design(names, formula.intercept, self._centred_profile) if names else None
        )
        if found is None:
            return self.with_response(resolver, resolver.columns(formula), formula.intercept)
        limits.COLUMNS.check(len(names), f"The formula, with {len(names):,} columns,")
        response = self.with_response(resolver, {Column(): ""}, formula.intercept)
        design = msgspec.structs.replace(found, outputs=response.outputs, classes=response.classes)
        # What the property would work out, column by column.
        design.__dict__["plain_inputs"] = names
        return design

    def stages(self, formula: Formula) -> Stages:
        """The columns of a formula with instruments."""
        resolver = self.resolver()
        with_response = partial(self.with_response, resolver, intercept=formula.intercept)
        return Stages.of(formula, resolver, with_response)

    def with_response(
        self, resolver: Resolver, columns: Mapping[Column, str], intercept: bool
    ) -> Design:
        """The design of these columns and the response."""
        if not columns:
            raise FormulaError("the formula gives no columns.\nKeep the intercept, or add a term.")
        if self.family.is_least_squares:
            # A penalised intercept is pulled toward 0, so the response's origin must stay.
            shifted = intercept and not self.settings.ridge.penalize_intercept
            outputs = [resolver.variable(text, shifted) for text in self.responses]
        else:
            suffixes = self.family.output_suffixes
            outputs = [Variable(text, 0.0, 1.0, end) for text in self.responses for end in suffixes]
        design = resolver.design(columns, outputs, self.class_levels)
        if design.offsets and self.classes and self.n_slopes > 1:
            raise FormulaError(
                "an offset needs one linear predictor, and these classes have one each.\n"
                "Write it as an ordinary term."
            )
        return design

    def training_rows(self, design: Design) -> TrainingRows:
        """All the rows, seen through a design."""
        means = None if self.family.is_least_squares else self.response_means
        return TrainingRows(self.dataset, design, self.profile.weight, means)


def prepare(data: OpenData, formula: Formula) -> PreparedData:
    """The data with what one formula needs. That takes a pass, unless the first rows will do."""
    request = data.request_for(formula)
    return _from_first_rows(data, formula, request) or data.profiled(request)


def _from_first_rows(
    data: OpenData, formula: Formula, request: ProfileRequest
) -> PreparedData | None:
    """For least squares on numbers, whose one pass can then be the fit itself.

    Plain columns need only be shifted to somewhere near their middle, and the accuracy check
    notices if the first rows were too far from it.
    """
    dataset, settings = data.dataset, data.settings
    is_wide = max(len(request.spreads), len(formula.terms)) > FEW_COLUMNS
    if request.levels or request.sampled or formula.curve or is_wide:
        return None
    if not choose_family(settings, None, len(data.outputs)).is_least_squares:
        return None
    is_transformed = any(isinstance(node, Call) for node in data.outputs)
    if not settings.classical_errors or settings.descent or is_transformed:
        dataset.expect_more_passes()
    size = SMALL_CELLS // (len(request.spreads) + 1) + 1
    profile, are_all = dataset.glance(partial(Profile.of, request), size)
    if not profile.weight:
        return None
    first = data.with_profile(profile)
    design = first.stages(formula).joint if formula.instruments else first.design(formula)
    if are_all:
        return replace(first, resolved=TrainingRows(dataset, design, profile.weight, small=True))
    if settings.ridge.penalize_intercept or not is_linear(design.columns):
        return None
    rows = TrainingRows(dataset, design, None)
    linear = rows.try_gram(problem_of(rows, first.family, settings).solve_linear)
    if linear is None or len(linear.decomposition.dependence.aliased):
        return None
    return replace(first, resolved=rows)


def is_linear(columns: Collection[Column]) -> bool:
    """Whether no column is a power or a product of numbers."""
    return all(sum(k for _, k in column.powers) < 2 for column in columns)


def _check(family: Family, response: str, rows: Rows) -> Sums:
    check_response(family, response, rows)
    return Sums(())
