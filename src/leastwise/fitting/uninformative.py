"""Leaves out the rows that absorbed effects fit exactly, whatever the slopes.

Those are levels of a single row; levels whose effect would be infinite, such as a firm of only
zeros; and rows that inputs and effects together can fit at infinity. They say nothing about the
slopes, but would count as rows and as clusters.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import msgspec
import numpy as np

from leastwise.design.categorical import Category
from leastwise.design.design import Design, Variable
from leastwise.design.encode import Encoder
from leastwise.design.factors import Categorical
from leastwise.design.rows import Rows
from leastwise.design.usage import columns_by_input
from leastwise.errors import FitError
from leastwise.families import make_family
from leastwise.families.family import Family
from leastwise.fitting.prepare import SAMPLED_ROWS, PreparedData
from leastwise.formula.syntax import Text, number_text, unparse
from leastwise.formula.terms import Formula
from leastwise.kernels.grouped import GroupSums
from leastwise.model.prediction.predict import SEPARATED
from leastwise.notes import Note, listing
from leastwise.numeric import Mask, Matrix
from leastwise.solvers.choose import solve
from leastwise.solvers.problem import Problem, TrainingRows
from leastwise.summary.dataset import chunk_rows
from leastwise.summary.sums import Sums

# A finite fit rarely takes more. A separated one goes on until its rows weigh nothing.
USUAL_STEPS = 12
# From the one to the other, a separated row's linear predictor moves by about log(100) or more.
_MARGINS, _LEAST_MOVE = (1e-5, 1e-7), 1.0
_LEAST_PART = 0.01  # of that move, for an input to be named


def without_uninformative_levels(data: PreparedData, formula: Formula) -> PreparedData:
    """The data without lone rows and infinite levels. Leaving some out can make others such."""
    if data.factors.plain_names(formula):
        return data
    factors = [data.factors[node] for node in formula.factors]
    absorbed = [f for f in factors if isinstance(f, Categorical) and f.role == "absorbed"]
    if not absorbed or data.n_slopes > 1:
        return data
    if not data.family.separated:
        return _without_singletons(data, absorbed)
    encoder = Encoder(data.design(Formula(formula.outputs, (), True)))
    while True:
        finite = _without_infinite(data, encoder, absorbed)
        if (data := _without_singletons(finite, absorbed)) is finite:
            return data


def _without_infinite(
    data: PreparedData, encoder: Encoder, absorbed: Sequence[Categorical]
) -> PreparedData:
    kept = [(c, np.ones(len(c.levels), bool)) for c in map(data.resolver().category, absorbed)]
    dataset, changed = data.dataset, True
    while changed:
        changed = False
        for category, finite in kept:
            step = partial(_outcomes_by_level, data.family, encoder, category)
            has_both = dataset.reduce(step, SAMPLED_ROWS, "Checking").dense().all(axis=1)
            if not has_both.any():
                raise FitError(
                    f"{data.family.separated.format(category.name)}, in every level.\n"
                    "Leave it out of the absorbed effects."
                )
            if (finite & ~has_both).any():
                finite &= has_both
                selector = _Within([(c, mask.copy()) for c, mask in kept])
                dataset, changed = data.dataset.recounted_subset(selector), len(kept) > 1
    if dataset is data.dataset:
        return data
    names = tuple(category.name for category, finite in kept if not finite.all())
    message = (
        f"In some levels of {listing(names)} the response never leaves the end of its range. Their "
        "effects would be infinite, and they say nothing about the other coefficients."
    )
    return data.only(_Within(kept), "(infinite effect)", Note("infinite-effects", message, names))


def _without_singletons(data: PreparedData, absorbed: Sequence[Categorical]) -> PreparedData:
    if not any(1 in data.profile.levels[factor.expression].values() for factor in absorbed):
        return data
    categories = list(map(data.resolver().category, absorbed))
    step = partial(_codes_by_level, categories)
    totals = data.dataset.reduce(step, SAMPLED_ROWS, "Checking").dense()
    names = tuple(c.name for c, own in _by_category(categories, totals) if (own[:, 0] == 1).any())
    if not names:
        return data
    _remove_singletons(totals)
    if not totals.any():
        raise FitError(
            f"the effects of {listing(names)} fit every row exactly, so no row is left to estimate "
            "the slopes from.\nAbsorb a category whose levels have several rows each."
        )
    kept = [(category, own[:, 0] > 0) for category, own in _by_category(categories, totals)]
    message = (
        f"A row that is alone in its level of {listing(names)} is fitted exactly by that level's "
        "effect, and says nothing about the other coefficients."
    )
    return data.only(_Within(kept), "(alone in a level)", Note("singletons", message, names))


def _remove_singletons(totals: Matrix) -> None:
    """Takes lone rows off the totals until none is left, with no further pass.

    The totals of a level with one row are that row's own, so they tell its other levels.
    """
    alone = np.flatnonzero(totals[:, 0] == 1)
    while len(alone):
        lone_rows = np.unique(totals[alone], axis=0)
        levels = lone_rows[:, 1:].astype(np.intp)
        np.subtract.at(totals, levels, lone_rows[:, None])
        alone = levels[totals[levels, 0] == 1]


def _codes_by_level(categories: Sequence[Category], rows: Rows) -> GroupSums:
    """For the levels of all the categories, numbered in one run: their rows' count and codes."""
    starts = np.cumsum([0, *(len(category.levels) for category in categories)])
    codes = np.array([category.codes(rows) for category in categories]) + starts[:-1, None]
    values = np.vstack([np.ones(rows.size), codes])
    if rows.frequencies is not None:
        values *= rows.frequencies
    return GroupSums.of(codes.ravel(), np.tile(values, len(codes)).T, int(starts[-1]))


def _by_category(
    categories: Sequence[Category], totals: Matrix
) -> Iterator[tuple[Category, Matrix]]:
    ends = np.cumsum([len(category.levels) for category in categories])
    return zip(categories, np.split(totals, ends[:-1]), strict=True)


@dataclass(frozen=True, slots=True, eq=False)
class _Within:
    """A Selector of the rows in some levels of each category."""

    kept: Sequence[tuple[Category, Mask]]

    def __call__(self, chunks: Iterator[Rows]) -> Iterator[Rows]:
        for rows in chunks:
            yield rows.take(np.all([mask[c.codes(rows)] for c, mask in self.kept], axis=0))


def _outcomes_by_level(
    family: Family, encoder: Encoder, category: Category, rows: Rows
) -> GroupSums:
    held = family.outcomes(encoder.responses(rows))
    return GroupSums.of(category.codes(rows), held, len(category.levels))


def without_separated_rows(data: PreparedData, problem: Problem) -> PreparedData | None:
    """The data without the rows that are fitted at infinity; None if there are none, or no effects.

    Moving each response a little inside its range makes the fit finite. As that margin shrinks, the
    linear predictors of separated rows run off with its logarithm, and the others stay put.
    """
    design, family = problem.design, data.family
    if design.without_absorbed() is design or not family.separated or problem.n_predictors > 1:
        return None
    try:
        first, second = (_fit_inside(data, problem, margin) for margin in _MARGINS)
    except FitError:
        return None
    separated = _Separated(Encoder(design), second - first)
    n_rows, parts = data.dataset.reduce(separated.totals, separated.chunk_rows, "Checking").parts
    if not 0 < n_rows < data.dataset.counts.used:
        return None
    inputs = columns_by_input(design.without_absorbed())
    names = tuple(name for name, own in inputs.items() if parts[own].sum() > _LEAST_PART * n_rows)
    message = (
        f"In them the response is at the end of its range, and {listing([*names, 'the effects'])} "
        "can fit that exactly with infinite coefficients, so they say nothing about the others."
    )
    return data.only(separated, SEPARATED, Note("infinite-effects", message, names))


def _fit_inside(data: PreparedData, problem: Problem, margin: float) -> Matrix:
    """The coefficients for a response that has the same outcomes, and a margin from its ends."""
    design, is_binomial = problem.design, data.family.name == "binomial"
    text = _share(design) if is_binomial else f"I({design.outputs[0].expression} > 0)"
    response = Variable(text, -margin, 1 / (1 + 2 * margin))
    inside = msgspec.structs.replace(design, outputs=(response,), classes=None, offsets=())
    family = make_family("binomial" if is_binomial else "poisson", classes=False)
    rows = TrainingRows(data.dataset, inside, data.profile.weight)
    return solve(replace(problem, rows=rows, family=family)).coef.hi


def _share(design: Design) -> str:
    """A binomial response as an expression between 0 and 1."""
    if (classes := design.classes) is None:
        return design.outputs[0].expression
    if classes.values is not None:
        return f"I({classes.expression} == {number_text(classes.values[0])})"
    return f"I({classes.expression} == {unparse(Text(classes.levels[0]))})"


@dataclass(frozen=True, slots=True, eq=False)
class _Separated:
    """A Selector of the rows whose linear predictor hardly changes along `direction`."""

    encoder: Encoder
    direction: Matrix

    def __call__(self, chunks: Iterator[Rows]) -> Iterator[Rows]:
        return (rows.take(~self._moves(rows)) for rows in chunks)

    @property
    def chunk_rows(self) -> int:
        return chunk_rows(self.encoder.design.row_entries)

    def totals(self, rows: Rows) -> Sums:
        """How many rows are separated, and how far each listed column moves them in all."""
        listed = Encoder(self.encoder.design.without_absorbed())
        x = listed.predictors(rows.take(self._moves(rows)))
        return Sums((len(x), np.abs(x * self.direction[: x.shape[1], 0]).sum(axis=0)))

    def _moves(self, rows: Rows) -> Mask:
        moves: Mask = np.abs(self.encoder.wide_predictors(rows) @ self.direction) > _LEAST_MOVE
        return moves[:, 0]
