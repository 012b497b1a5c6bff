"""--by: one formula, fitted to the rows of each level of a column."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from leastwise.data.block import Block
from leastwise.data.source import Scan
from leastwise.design.categorical import Category
from leastwise.design.encode import Encoder
from leastwise.design.expansion import Expansion
from leastwise.design.factors import Categorical
from leastwise.design.filters.partition import partition
from leastwise.design.filters.row_filter import RowCounts, RowFilter
from leastwise.design.profile import Profile, ProfileRequest
from leastwise.design.rows import Rows
from leastwise.errors import FitError, FormulaError, LeastwiseError, OptionError
from leastwise.fitting.assemble import Provenance, assemble, describe_inputs
from leastwise.fitting.fit import fit
from leastwise.fitting.prepare import SAMPLED_ROWS, OpenData, is_linear
from leastwise.fitting.problem import problem_of
from leastwise.fitting.residuals import smeared, smearing_terms, with_smearing, with_spreads
from leastwise.fitting.table import TrainingTable
from leastwise.formula.syntax import column_names, quote
from leastwise.formula.terms import Formula
from leastwise.inference.covariance.screening import dates_of
from leastwise.inference.uncertainty import Departures
from leastwise.inference.unequal_spread import FEWEST_DF, SpreadSums
from leastwise.kernels.grouped import GroupSums
from leastwise.model.fitted import Fitted, RowUsage
from leastwise.model.groups import Grouping, Groups
from leastwise.model.prediction.original_scale import bends_of
from leastwise.notes import Note, counted, listing, unlike_flag
from leastwise.numeric import Indices, Mask, Matrix
from leastwise.runners.runner import Loadable
from leastwise.runners.threads import Threads
from leastwise.solvers.direct.solver import linear_solution
from leastwise.solvers.direct.stacked import StackedFits, StackedSums, solve_stacked
from leastwise.solvers.problem import Problem, TrainingRows
from leastwise.solvers.solution import SolverReport
from leastwise.summary.dataset import Dataset, Reader, chunk_rows
from leastwise.summary.qr import QRSummary

# Fewer groups than this are as quick one by one.
_STACKED_FROM = 30
_STACKED_COLUMNS, _STACKED_CELLS = 20, 20_000_000
_ROWS_PER_GROUP = 40
# So few cells take about the room of a model, so they are kept until that is asked for.
_KEPT_CELLS = 4_096


def fit_groups(table: TrainingTable, formula: Formula | str, by: str) -> Groups:
    """A model for each level. One that cannot be fitted is named, and does not stop the others."""
    by = table.source.resolve(by)
    table = replace(table, plan_columns={by: "category"})
    formula = table.formula(formula) if isinstance(formula, str) else formula
    if by in formula.inputs() or any(by in column_names(node) for node in formula.outputs):
        raise FormulaError(
            f"{by} does not vary within its own groups.\nTake it out of the formula."
        )
    if table.has_lags([formula]):
        table = table.as_series(None, by)
    return table.open([formula], partial(_fit_groups, table, formula, by))


def _fit_groups(table: TrainingTable, formula: Formula, by: str, data: OpenData) -> Groups:
    groups, sizes = _census(data, by)
    stack = _Stack.of(data, formula, groups, sizes)
    held = np.zeros(len(sizes), bool) if stack is None else stack.holds
    needs_rows = ~held if stack is None else ~held | stack.unequal.any(axis=1)
    models, errors, kept = {}, dict[int, LeastwiseError](), {}
    for k, group in _tables(table, data, groups, sizes, needs_rows):
        try:
            if stack is None or not held[k]:
                models[k] = fit(group, formula)
            elif sizes[k] * len(data.types) > _KEPT_CELLS:
                models[k] = group.open([formula], partial(stack.model, k))
            else:
                kept[k] = partial(group.open, [formula], partial(stack.model, k))
        except OptionError:
            raise
        except LeastwiseError as error:
            errors[k] = error
    errors |= _other_classes(models)
    if len(errors) == len(sizes):
        first, level = errors[min(errors)], unlike_flag(groups.levels[min(errors)])
        raise type(first)(f"no group could be fitted. In {by} {level}: {first.message}")

    @cache
    def model(k: int) -> Fitted:
        if stack is None or k in models:
            return models[k]
        return kept[k]() if k in kept else stack.model(k)

    # The first of the stacked groups gives the notes that they all would.
    noted = {k: model(k) for k in sorted({*models, *np.flatnonzero(held)[:1].tolist()} - {*errors})}
    whole = Provenance.of_rows(data)
    failed = {groups.levels[k]: errors[k].message.splitlines()[0] for k in sorted(errors)}
    notes = [*whole.notes, *_failure_notes(by, failed), *_own_notes(groups, noted, whole.notes)]
    usage = RowUsage.of(whole.counts, whole.row_filter)
    n_used = sum(own.rows.used for k, own in noted.items() if not held[k])
    n_used += 0 if stack is None else int(stack.sums.sizes[held].sum())
    if n_used < usage.used:
        usage = usage.less("(no model)", usage.used - n_used)
    grouping = Grouping(groups, usage, describe_inputs(whole, {}), tuple(notes), failed)
    return Groups(grouping, model, None if stack is None else stack.table(noted))


def _census(data: OpenData, by: str) -> tuple[Category, Indices]:
    """The groups and their sizes, counting rows that are not usable, so that none goes unnamed."""
    dataset = data.dataset
    dataset.expect_more_passes()
    rows = Dataset(
        dataset.runner,
        list(map(_ByName, dataset.parts)),
        Reader(RowFilter.of({by: data.types[by]}, None)),
    )
    # With the other labels, so that a level has one spelling in all the groups.
    labelled = dict.fromkeys([by, *dataset.reader.row_filter.labelled])
    request = ProfileRequest(levels=tuple(map(quote, labelled)))
    profile = rows.reduce(partial(Profile.of, request), SAMPLED_ROWS, "Counting")
    groups = data.with_profile(profile).resolver().category(Categorical(quote(by)))
    return groups, groups.sizes(profile.levels[quote(by)]).astype(np.intp)


@dataclass(frozen=True, slots=True)
class _ByName:
    """A part whose columns are taken one by one, and not as the array that they may be."""

    part: Loadable[Block]

    def load(self) -> Block:
        return replace(self.part.load(), matrix=None)


def _tables(
    table: TrainingTable, data: OpenData, groups: Category, sizes: Indices, wanted: Mask
) -> Iterator[tuple[int, TrainingTable]]:
    """Each wanted group, with a table of its rows."""
    scan, local = Scan(data.types, data.dataset.parts), Threads(1)
    for k, source, is_here in partition(scan, groups, sizes, wanted, table.runner):
        runner = local if is_here else table.runner
        yield k, TrainingTable(source, data.settings, runner, holds_numbers=data.classes is None)


def _other_classes(models: Mapping[int, Fitted]) -> dict[int, FitError]:
    """Predictions are columns of one table, so a group must have the usual classes."""
    classes = {k: models[k].design.output_names for k in sorted(models)}
    kinds = Counter(classes.values())
    usual = max(kinds, key=lambda names: (len(names), kinds[names]), default=())
    return {
        k: FitError(f"its classes are {listing(own)}, and not {listing(usual)}.")
        for k, own in classes.items()
        if own != usual
    }


def _failure_notes(by: str, failed: Mapping[str, str]) -> Iterator[Note]:
    if failed:
        level, reason = next(iter(failed.items()))
        message = (
            f"No model for {counted(len(failed), 'group')} of {by}: {listing(list(failed), 12)}. "
            f"In {unlike_flag(level)}, {reason}"
        )
        yield Note("group-failed", message, (by,))


def _own_notes(
    groups: Category, models: Mapping[int, Fitted], shared: Sequence[Note]
) -> Iterator[Note]:
    """Each kind of note once, with the groups that have it."""
    said, found = {note.code for note in shared}, dict[str, dict[str, Note]]()
    for k, model in models.items():
        for note in model.notes:
            if note.code not in said:
                found.setdefault(note.code, {}).setdefault(groups.levels[k], note)
    for by_level in found.values():
        (level, note), *others = by_level.items()
        likewise = f" Likewise in {listing([name for name, _ in others])}." if others else ""
        yield Note(
            note.code,
            f"In {groups.name} {unlike_flag(level)}: {note.message}{likewise}",
            note.columns,
        )


@dataclass(frozen=True, slots=True, eq=False)
class _Stack:
    """Plain least squares for all the groups from one pass. They share the table's shifts."""

    problem: Problem
    provenance: Provenance
    n_read: Indices
    sums: StackedSums
    fits: StackedFits
    smearing: Matrix | None  # by group, the totals of `smearing_terms`
    holds: Mask  # by group: whether its fit and its errors can be had from these sums
    unequal: Mask  # by group and output: whether its spread is, so that it has HC2 errors
    ratios: Matrix  # by group, column and output: its errors over the classical ones

    @classmethod
    def of(
        cls, data: OpenData, formula: Formula, groups: Category, sizes: Indices
    ) -> "_Stack | None":
        """None unless the model is simple enough, and the groups many."""
        request, settings = data.request_for(formula), data.settings
        if len(sizes) < _STACKED_FROM or request.levels or request.sampled or not formula.intercept:
            return None
        if settings.ridge.strength or settings.solver != "auto" or settings.missing == "fill":
            return None
        if settings.weights != settings.precisions or formula.instruments or formula.offsets:
            return None
        profile, _ = data.dataset.glance(
            partial(Profile.of, request), chunk_rows(len(request.spreads))
        )
        first = data.with_profile(profile)
        if not (profile.weight and settings.classical_errors and first.family.is_least_squares):
            return None
        design = first.design(formula)
        problem = problem_of(
            TrainingRows(data.dataset, design, profile.weight), first.family, settings
        )
        narrow = design.width <= _STACKED_COLUMNS and design.width**2 * len(sizes) <= _STACKED_CELLS
        if settings.se == "auto" and (settings.time or dates_of(design, data.dataset)):
            return None
        if not problem.is_plain or problem.firth or not (narrow and is_linear(design.columns)):
            return None
        step = partial(StackedSums.of, problem.rows.encoder, groups)
        size = min(max(chunk_rows(design.width), _ROWS_PER_GROUP * len(sizes)), 2 * SAMPLED_ROWS)
        ranges = partial(StackedSums.ranges, problem.rows.encoder, groups)
        sums = data.dataset.reduce(step, size, "Fitting", ranges)
        provenance = replace(Provenance.of(first, formula), notes=())
        fits, smearing = solve_stacked(sums, len(design.columns)), None
        holds, unequal, ratios = fits.accurate, np.zeros(fits.deviations.shape, bool), np.ones(())
        if settings.se == "auto":
            spread = SpreadSums.of_groups(problem.rows, groups, fits, size)
            unequal = spread.unequal_in_groups(sums.sizes - len(design.columns) >= FEWEST_DF)
            is_hc2 = np.asarray(unequal.any(axis=1))
            ratios = np.where(is_hc2[:, None, None], spread.hc2_ratios, 1)
            # A row of leverage 1 leaves some coefficients without HC2 errors.
            holds = holds & ~(is_hc2 & (spread.n_rows < sums.sizes))
        if bends_of(design.outputs):
            by_group = partial(_smearing_by_group, problem.rows.encoder, groups, fits.coef)
            smearing = data.dataset.reduce(by_group, size, "Smearing").dense()
        return cls(problem, provenance, sizes, sums, fits, smearing, holds, unequal, ratios)

    def table(self, others: Mapping[int, Fitted]) -> tuple[Matrix, Matrix]:
        """The estimates and their errors by group, with those that were fitted alone."""
        design, fits = self.problem.design, self.fits
        expansion = Expansion(design).dense().hi
        scales, shifts = np.array([(y.scale, y.shift) for y in design.outputs]).T
        with np.errstate(all="ignore"):
            estimates = expansion @ fits.coef / scales
            estimates[:, 0] += shifts
            units = np.linalg.norm(expansion @ fits.roots, axis=2)
            errors = units[:, :, None] * (fits.deviations / scales)[:, None] * self.ratios
        estimates[~self.holds] = errors[~self.holds] = np.nan
        for k, model in others.items():
            estimates[k], errors[k] = model.estimates, model.std_errors
        return estimates, errors

    def model(self, k: int, own: OpenData | None = None) -> Fitted:
        """One group's whole model, from its summary. Unequal spread needs its `own` rows too."""
        sums, design, n_used = self.sums, self.problem.design, int(self.sums.sizes[k])
        summary = QRSummary(np.ascontiguousarray(self.fits.factors[k]), n_used)
        dataset = self.problem.rows.dataset if own is None else own.dataset
        rows = TrainingRows(dataset, design, summary.moments(design.ones)[0])
        problem = replace(self.problem, rows=rows)
        solution = linear_solution(problem.solve_linear(summary), SolverReport("direct", 1))
        extremes = np.tile(sums.extremes[k], (2, 1))
        counts = RowCounts(
            int(self.n_read[k]), n_used, Counter(), 0, float(sums.log_weights[k]), extremes
        )
        departures = Departures(tuple(np.flatnonzero(self.unequal[k]).tolist()))
        provenance = replace(self.provenance, counts=counts, screen=lambda *_: departures)
        fitted = assemble(problem, solution, provenance)
        if own is not None:
            return with_smearing(with_spreads(fitted, dataset), dataset)
        return fitted if self.smearing is None else smeared(fitted, self.smearing[k])


def _smearing_by_group(encoder: Encoder, groups: Category, coef: Matrix, rows: Rows) -> GroupSums:
    codes, outputs = groups.codes(rows), encoder.design.outputs
    explained = encoder.compact_predictors(rows).panels().level_times(codes, coef)
    residuals = (encoder.targets(rows) - explained) / [output.scale for output in outputs]
    terms = smearing_terms(bends_of(outputs), rows, residuals)
    return GroupSums.of(codes, terms, len(groups.levels))
