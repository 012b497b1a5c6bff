"""From open data to cross-validation: one pass profiles the rows and plans their folds."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from leastwise.checks.run import expect_checks
from leastwise.data.source import Source
from leastwise.design.factors import Categorical
from leastwise.design.profile import Profile, ProfileRequest
from leastwise.design.rows import Rows
from leastwise.errors import DataError, FitError, OptionError
from leastwise.families.family import Family
from leastwise.fitting.fit import build_problem
from leastwise.fitting.prepare import SAMPLED_ROWS, OpenData, PreparedData
from leastwise.fitting.table import filled_from
from leastwise.fitting.uninformative import without_uninformative_levels
from leastwise.formula.candidates import is_auto
from leastwise.formula.syntax import RANDOM, Call, Name, Node, column_names, is_call, quote
from leastwise.formula.terms import ABSORBED, Formula
from leastwise.numeric import Indices
from leastwise.penalties.terms import PENALISED_KINDS
from leastwise.selection.assign import census, rows_before
from leastwise.selection.folds import Folds
from leastwise.selection.menu import probe, sized, straight
from leastwise.selection.plan import Plan, Planner
from leastwise.settings import Strength
from leastwise.solvers.choose import solve
from leastwise.summary.dataset import chunk_rows
from leastwise.summary.excerpt import Excerpt, spread_runs
from leastwise.summary.sums import Sums, Together

_ROWS_PER_COLUMN = 5
_LEAST_CHUNK = 16_384  # rows; in a sample, each chunk costs a copy of every column
# With more inputs than this, the verdict tries no curves.
MOST_CURVED = 50


@dataclass(frozen=True, slots=True)
class SearchOptions:
    """How the user wants candidates compared and the winner tested."""

    folds: Folds
    test: float | Source | None
    rule: str
    detail: bool  # whether the automatic model may have any
    ridge_given: bool
    is_automatic: bool = False  # whether the user named a target, and no formula


@dataclass(frozen=True, slots=True, eq=False)
class CrossValidation:
    """The training rows, and how they are split."""

    data: PreparedData
    plan: Plan
    # With its own parameters held fixed, or the losses of two fits could not be compared.
    family: Family
    options: SearchOptions

    @property
    def row_curvature(self) -> float:
        """About that of a row's loss, by which a penalty is measured."""
        means, is_bounded = self.data.response_means, math.isfinite(self.family.greatest_curvature)
        return 1.0 if is_bounded or means is None else self.family.typical_curvature(means)

    def sample(self, n_rows: float) -> Rows:
        """About so many random rows in memory, with their cells."""
        dataset, plan = self.data.dataset, self.plan
        row_filter = dataset.reader.row_filter
        chosen = plan.whole.subset(partial(plan.assigner.thinned, n_rows / dataset.counts.used))
        size = max(chunk_rows(len(row_filter.numeric)), _LEAST_CHUNK)
        found = chosen.reduce(_copied, size, "Sampling")
        block, cells = found.first.block(), np.concatenate(found.second.parts[0])
        return replace(next(row_filter.cut(block, block.n_rows + 1)), cells=cells)

    def takes_penalised_terms(self, formula: Formula) -> bool:
        """Whether a model of smooth and shrunk terms could stand in for this one."""
        settings, is_one = self.data.settings, len(formula.outputs) == 1
        is_one &= self.data.classes is None or self.family.models_classes
        is_usual = settings.solver in ("auto", "direct") and not settings.firth
        return is_one and is_usual and formula.intercept


def at_most(most: int, n_rows: int) -> Indices:
    """The positions of all of so many rows, or of a half, a third and so on, without a period."""
    return spread_runs(n_rows, n_rows / max(math.ceil(n_rows / most), 1), 0)


def make_splits(
    data: OpenData, given: Sequence[Formula], options: SearchOptions
) -> CrossValidation:
    """The plan of the folds, and the rows that are not kept for the test, prepared."""
    folds, test = options.folds, options.test if isinstance(options.test, float) else 0.0
    if folds.time is not None and data.types[folds.time].is_labels:
        raise DataError(
            f'--time needs numbers or dates, but "{folds.time}" holds text.\n'
            "Check it with leastwise inspect."
        )
    factors = [factor for formula in given for factor in formula.factors]
    absorbed = list(dict.fromkeys(factor for factor in factors if is_call(factor, ABSORBED)))
    if any(folds.column in {*column_names(node)} for node in absorbed) and not folds.fold_column:
        raise OptionError(
            f"the folds hold out whole levels of {folds.column}, and an absorbed effect predicts "
            f"no new level.\nWrite shrunk({quote(str(folds.column))}), or choose other folds."
        )
    set_aside = None
    if absorbed:
        effects = given[0].with_terms(zip(absorbed))
        finite = without_uninformative_levels(data.profiled(data.request_for(effects)), effects)
        data, set_aside = replace(data, dataset=finite.dataset), finite.set_aside
    request, column = _request(data, given), () if folds.column is None else (quote(folds.column),)
    of_plan = ProfileRequest(sampled=column) if folds.time else ProfileRequest(levels=column)
    wider = ProfileRequest.of_all([request, of_plan])

    data.dataset.expect_more_passes()
    if data.settings.se != "classical":
        expect_checks(data.dataset)
    step = partial(_survey, wider, None if data.classes is None else data.classes.expression)
    found = data.dataset.reduce(step, data.profiled_rows(wider, SAMPLED_ROWS), "Profiling")
    prepared = data.with_profile(found.first)
    closed_form = prepared.family.is_least_squares and not data.settings.lasso
    closed_form &= not any(is_call(n, *PENALISED_KINDS, ABSORBED) for n in factors)
    closed_form &= not any(formula.curve for formula in given)
    strata = None if data.classes is None else prepared.resolver().category(data.classes)
    starts = rows_before(found.second, strata)
    plan = Planner(prepared, folds, test, closed_form).plan(strata, starts)
    if test:
        if data.dataset.reader.row_filter.fills:
            plan = replace(plan, whole=filled_from(plan.whole, plan.counted_rows(plan.cells())))
        prepared = replace(data, dataset=plan.counted_rows(plan.cells())).profiled(request)
    prepared = replace(prepared, set_aside=set_aside)
    return CrossValidation(prepared, plan, _common_family(prepared, given), options)


def inputs_of(given: Sequence[Formula]) -> list[Node]:
    """The columns that the formulas mention, as plain factors."""
    found: dict[str, Node] = {}
    for factor in dict.fromkeys(factor for formula in given for factor in formula.factors):
        if is_call(factor, *RANDOM, ABSORBED):
            continue
        as_levels = is_call(factor, "factor")
        for name in column_names(factor):
            found.setdefault(name, Call("factor", (Name(name),)) if as_levels else Name(name))
    return list(found.values())


def _request(data: OpenData, given: Sequence[Formula]) -> ProfileRequest:
    factors = [probe(f, data) if is_auto(f) else f for formula in given for f in formula.factors]
    factors += [straight(f) for formula in given for f in formula.factors if is_auto(f)]
    inputs = inputs_of(given)
    numeric = [node for node in inputs if not isinstance(data.factors[node], Categorical)]
    # The diagnosis tries curves, which need a sample of each column, only where there are few.
    curves = [sized("spline", node, 3) for node in numeric] if len(numeric) <= MOST_CURVED else []
    return data.request(dict.fromkeys([*factors, *inputs, *curves]))


def _survey(request: ProfileRequest, classes: str | None, rows: Rows) -> Together[Profile, Sums]:
    return Together(Profile.of(request, rows), census(classes, rows))


def _copied(rows: Rows) -> Together[Excerpt, Sums]:
    return Together(Excerpt.of(rows.block, rows.indices), Sums(([rows.cells],)))


def _common_family(data: PreparedData, given: Sequence[Formula]) -> Family:
    """With the parameters it has in the plain model of all the inputs."""
    if not data.family.parameters:
        return data.family
    plain = replace(given[0], terms=tuple(zip(inputs_of(given))), intercept=True, curve=None)
    problem = replace(build_problem(data, plain), method="auto", descent=None, needs_root=False)
    problem = replace(problem, directions={})

    def under(ridge: float) -> Family:
        return solve(problem.at(Strength(ridge=ridge))).family or data.family

    # Ridge only where it is needed: outliers in a column inflate its SD, and so its penalty.
    if problem.rows.n_rows >= _ROWS_PER_COLUMN * len(problem.design.columns):
        with suppress(FitError):
            return under(0.0)
    return under(1.0)
