"""Adds rows to a least-squares or ridge model, from the factor that it keeps of the old ones."""

import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import msgspec
import numpy as np

from leastwise.checks.run import expect_checks
from leastwise.data.source import Scan
from leastwise.design.categorical import Category, spell
from leastwise.design.design import Design
from leastwise.design.encode import Encoder
from leastwise.design.factors import Categorical
from leastwise.design.filters.row_filter import RowCounts, RowFilter
from leastwise.design.profile import Profile, ProfileRequest
from leastwise.design.resolve import Resolver
from leastwise.design.rows import Rows
from leastwise.design.spellings import check_spellings, with_one_spelling
from leastwise.errors import DataError, FitError
from leastwise.families.family import Assessment
from leastwise.fitting.assemble import Provenance, assemble
from leastwise.fitting.errors import ROWS_NEEDED, withheld
from leastwise.fitting.extend_design import carried, grown_design
from leastwise.fitting.means import with_added_means
from leastwise.fitting.prepare import SAMPLED_ROWS
from leastwise.fitting.problem import problem_of
from leastwise.formula.lags import lag_call
from leastwise.formula.parse import parse_expression
from leastwise.formula.syntax import column_names, quote
from leastwise.inference.covariance.screening import departures_of
from leastwise.inference.covariance.solved import Solved, Structure
from leastwise.inference.data_notes import column_notes, level_notes, row_notes
from leastwise.inference.uncertainty import Departures
from leastwise.model.fitted import Fitted, Input, Memory
from leastwise.model.prediction.new_rows import NewRows
from leastwise.notes import Note, counted, listing
from leastwise.solvers.direct import ladder
from leastwise.solvers.direct.solver import linear_solution
from leastwise.solvers.problem import TrainingRows
from leastwise.solvers.solution import SolverReport
from leastwise.summary.dataset import Dataset, Reader
from leastwise.summary.qr import QRSummary

# Notes that stay true of the old rows. The others are worked out again, or were about a search.
_LASTING = frozenset({"read-as", "total-row", "sentinel", "target-leak", "basis-kept"})
# Each update is another chance of a false alarm, which would cost the model its errors.
_ALARMS = 0.01
Signature = tuple[float, ...]

# Fewer rows than this, of whole numbers up to that, can be alike by chance.
_MANY_ROWS, _SMALL_NUMBER = 50, 10
_TOLERANCE = 1e-9


def update(fitted: Fitted, rows: NewRows) -> Fitted:
    """The model of the old rows and these together."""
    memory, settings = _memory(fitted), fitted.settings
    named = filter(None, [settings.weights, settings.time, settings.group])
    columns = [*dict.fromkeys([*fitted.predictors, *fitted.responses, *named])]

    def work(scan: Scan) -> Fitted:
        reader = Reader(fitted.row_filter(columns, settings.weights).minding_codes(scan))
        dataset = Dataset(rows.runner, scan.parts, reader, scan.costly)
        expect_checks(dataset)
        return _grown(_with_declared_levels(fitted, scan), memory, dataset, scan)

    return rows.run(fitted, columns, partial(with_one_spelling, work, rows.runner))


def _with_declared_levels(fitted: Fitted, scan: Scan) -> Fitted:
    """With the new table's order of levels, where that agrees with the model's and adds to it."""
    inputs = dict(fitted.inputs)
    for name, new in scan.types.items():
        old = inputs[name].type
        if old.levels and new.with_only(old.levels).levels == old.levels:
            inputs[name] = Input(msgspec.structs.replace(old, levels=new.levels))
    return msgspec.structs.replace(fitted, inputs=inputs)


def _memory(fitted: Fitted) -> Memory:
    settings = fitted.settings
    if not fitted.distribution.is_least_squares:
        kind = fitted.distribution.title.lower()
        reason = f"a {kind} weighs every row by the coefficients, which new rows change"
    elif fitted.design.curve:
        reason = "a curve's slopes in the old rows depend on its parameters, which new rows change"
    elif fitted.instruments:
        reason = "it keeps no summary of its instruments"
    elif fitted.series:
        reason = "its scale and intervals rest on forecasts that were tested on the old rows"
    elif fitted.smoothing:
        reason = "the knots, levels and strengths of its terms were chosen on all the rows"
    elif fitted.listed.start:
        reason = "it keeps no sums by level for its absorbed effects"
    elif not settings.classical_errors:
        reason = "robust and clustered errors need the old rows' residuals, which new rows change"
    elif settings.lasso:
        reason = "--lasso chose its terms and their scales on all the rows"
    elif settings.is_monotone:
        reason = "it is held to rise or fall, and keeps no summary of its rows"
    elif settings.descent is not None:
        reason = f"the steps of --solver {settings.solver} depend on all the rows"
    elif fitted.selection is not None and fitted.selection.left_out is not None:
        reason = "the automatic model took its terms, ranges and fills for gaps from all the rows"
    elif fitted.design.bounds:
        reason = "its effects are flat beyond the range of the old rows, which new rows change"
    elif fitted.design.fills:
        reason = "--missing fill uses means of all the rows, which new rows change"
    elif fitted.memory is None:
        reason = "it is too wide to keep a summary of its rows, unless fitted with --solver direct"
    else:
        return fitted.memory
    raise FitError(f"the model cannot be updated exactly: {reason}.\nFit it again on all the rows.")


def _grown(fitted: Fitted, memory: Memory, dataset: Dataset, scan: Scan) -> Fitted:
    design, settings, row_filter = fitted.design, fitted.settings, dataset.reader.row_filter
    old, notes = QRSummary(memory.factor, fitted.rows.used), list(scan.notes)
    if design.pieces or (design.variables and not design.plain_inputs):
        design, profile = grown_design(fitted, old.moments(design.ones)[0], dataset)
        check_spellings(profile.levels, scan.types)
        ladder.check_narrow(len(design.columns))
        old = replace(old, r=carried(old.r, fitted.design, design))
        notes += [n for text, sizes in profile.levels.items() for n in level_notes(text, sizes)]
    size = ladder.qr_rows(design)
    added = dataset.reduce(partial(_factor, Encoder(design)), size, "Factoring")
    additions = _additions(memory, design, old, added, dataset)
    _check_periods(fitted, dataset)
    factor = old.merge(added)
    rows = TrainingRows(dataset, design, factor.moments(design.ones)[0])
    problem = problem_of(rows, fitted.distribution, settings)
    report = SolverReport(fitted.solver.name, dataset.passes)

    types = {name: found.type for name, found in fitted.inputs.items()}
    counts = _old_counts(fitted, memory, row_filter).merge(dataset.counts)
    notes += column_notes(row_filter)
    notes += _change_notes(fitted, design, row_filter.ranges(dataset.counts))
    lasting = [note for note in fitted.notes if note.code in _LASTING]
    latest = {(n.code, n.columns or n.message): n for n in (*lasting, *notes)}
    notes = [*row_notes(counts, row_filter), *latest.values()]
    structure = Structure(group=_units(settings.group, dataset, scan))
    known = fitted.formula, fitted.response, types, row_filter, counts, notes, settings, structure
    solution = linear_solution(problem.solve_linear(factor), report)
    grown = assemble(problem, solution, Provenance(*known, screen=partial(_screen, fitted)))
    grown = with_added_means(grown, fitted, dataset, added.moments(design.ones)[0] / rows.weight)
    held_out = _held_out(fitted)
    read, dropped = grown.rows.read + sum(held_out.values()), grown.rows.dropped | held_out
    changed = (*row_filter.numeric, *row_filter.labelled)
    grown = msgspec.structs.replace(
        grown,
        rows=msgspec.structs.replace(grown.rows, read=read, dropped=dropped),
        inputs=fitted.inputs | {name: grown.inputs[name] for name in changed},
        markers=fitted.markers,
        memory=grown.memory and msgspec.structs.replace(grown.memory, additions=additions),
    )
    if not (fitted.selection or any(note.code == "post-selection" for note in fitted.notes)):
        return grown
    message = (
        "The validation scores were of the earlier rows alone, and have been dropped. The model "
        "was chosen on those rows, which makes tests of it optimistic."
    )
    return withheld(grown, Note("post-selection", message))


def _screen(before: Fitted, fit: Solved, assessment: Assessment) -> Departures | None:
    """None unless classical errors hold for both the old rows and the new."""
    were_sound = before.se == "classical" and all(n.code != ROWS_NEEDED.code for n in before.notes)
    are_sound = were_sound and departures_of(fit, assessment, _ALARMS) == Departures()
    return Departures() if are_sound else None


def _additions(
    memory: Memory, design: Design, old: QRSummary, added: QRSummary, dataset: Dataset
) -> tuple[Signature, ...]:
    """The signatures of the sets of rows in the grown model. One that it has had is refused."""
    whole, new = signature(design, old), signature(design, added)
    known = memory.additions or (whole,)
    if not is_telling(dataset.counts):
        return known
    if is_among(new, (*known, whole)):
        raise DataError(
            f"these {added.n_rows:,} rows are in the model already, and would count twice.\n"
            "Give only new rows. If they truly occurred again, fit again on all the rows."
        )
    # A file that has grown at its end.
    if 1 < old.n_rows < added.n_rows and is_among(
        signature(design, first_rows(dataset, design, old.n_rows)), [whole]
    ):
        raise DataError(
            f"the first {old.n_rows:,} of these rows are in the model already, and would count "
            "twice.\nGive only the new rows, or fit again on all the rows."
        )
    return (*known, new)


def _check_periods(fitted: Fitted, dataset: Dataset) -> None:
    """Lags need some old rows again. Any more than those would be fitted a second time."""
    time = fitted.settings.time
    if time is None or not any(map(lag_call, fitted.predictors + fitted.responses)):
        return
    known, ranges = fitted.inputs[time], dataset.reader.row_filter.ranges(dataset.counts)
    first, last = ranges[time]
    if known.high is not None and first <= known.high < last:
        start, end = (spell(value, known.type.kind) for value in (first, known.high))
        raise DataError(
            f"the rows of {time} {start} to {end} are in the model already, and would count twice."
            "\nGive only as many old periods as the longest lag, or fit again on all the rows."
        )


def _units(group: str | None, dataset: Dataset, scan: Scan) -> Category | None:
    """Those of a panel's added rows, within which the default errors look for neighbours."""
    if group is None:
        return None
    request = ProfileRequest(levels=(quote(group),))
    profile = dataset.reduce(partial(Profile.of, request), SAMPLED_ROWS, "Counting")
    return Resolver({}, profile, scan.types).category(Categorical(quote(group)))


def _factor(encoder: Encoder, rows: Rows) -> QRSummary:
    classes = encoder.design.classes
    if classes is not None and (new := classes.codes(rows) < 0).any():
        raise DataError(
            f"{rows.locate(int(new.argmax()))}: {classes.name} has a class that the model lacks.\n"
            "Fit it again on all the rows."
        )
    return ladder.summary_of(QRSummary.of, encoder, rows)


def _held_out(fitted: Fitted) -> dict[str, int]:
    """The rows that `select` kept for its test, and that stay out."""
    return {why: n for why, n in fitted.rows.dropped.items() if why not in fitted.inputs}


def _old_counts(fitted: Fitted, memory: Memory, row_filter: RowFilter) -> RowCounts:
    held_out, zeros = _held_out(fitted), memory.zero_weights
    missing = Counter(fitted.rows.dropped) - Counter({str(row_filter.weights): zeros} | held_out)
    ranges = [fitted.inputs[name] for name in row_filter.numeric]
    ends = np.array([[r.low for r in ranges], [r.high for r in ranges]], float) * [[1], [-1]]
    read = fitted.rows.offered - sum(held_out.values())
    return RowCounts(
        read,
        fitted.rows.used,
        missing,
        zeros,
        memory.log_weights,
        np.vstack([ends] * 2),
        filtered=fitted.rows.filtered,
        repeats=(fitted.rows.observations or fitted.rows.used) - fitted.rows.used,
        totals=fitted.rows.totals,
    )


def _change_notes(
    fitted: Fitted, design: Design, ranges: dict[str, tuple[float, float]]
) -> Iterator[Note]:
    """`ranges` are those of the new rows."""
    for before, after in zip(fitted.design.pieces, design.pieces, strict=True):
        if isinstance(before, Category) and isinstance(after, Category):
            if new := sorted(set(after.levels) - set(before.levels)):
                message = f"{after.name} has {counted(len(new), 'new level')}: {listing(new)}."
                if after.levels[0] != before.levels[0]:
                    message += f' The reference is now "{after.levels[0]}", which comes first.'
                yield Note("levels-added", message, (after.name,))
        elif not isinstance(before, Category):
            for name in (n for e in before.inputs for n in column_names(parse_expression(e))):
                known = fitted.inputs[name]
                if known.low is None or known.high is None:
                    continue
                if ranges[name][0] < known.low or ranges[name][1] > known.high:
                    message = (
                        f"Added rows go beyond the range of {name} that the model had, but its "
                        "basis stays as it was laid out. To lay it over all the rows, fit again."
                    )
                    yield Note("basis-kept", message, (name,))


def signature(design: Design, summary: QRSummary) -> Signature:
    """The count of rows; the means, then the deviations, of the response and of a mix of columns.

    They come from the factor, so a fit pays nothing and the order of the rows does not matter.
    They are the same after an update has shifted the columns, or added levels.
    """
    mixes, offsets = np.zeros((summary.r.shape[1], 2)), np.zeros(2)
    for j, y in enumerate(design.output_variables, design.y.start):
        mixes[j] = _weight(str(j - design.y.start)) / y.scale
        offsets += mixes[j] * y.scale * y.shift
    for j, (column, name) in enumerate(zip(design.columns, design.names, strict=True)):
        if not column.powers:
            mixes[j, 1] = _weight(name)
        elif not column.parts and [k for _, k in column.powers] == [1]:
            x = design.variables[column.powers[0][0]]
            mixes[j, 1] = _weight(name) / x.scale
            offsets[1] += _weight(name) * x.shift
    mixed = np.column_stack([summary.r @ mixes, summary.r[:, design.ones]])
    _, means, deviations = QRSummary(mixed, summary.n_rows).moments(2)
    return (summary.n_rows, *(means[:2] + offsets).tolist(), *deviations[:2].tolist())


def _weight(name: str) -> float:
    return 1 + zlib.crc32(name.encode(errors="replace")) / 2**32


def is_among(rows: Signature, known: Sequence[Signature]) -> bool:
    """Whether one of the known signatures is of these rows, but for rounding."""
    others = np.array([other for other in known if other[0] == rows[0]]).reshape(-1, len(rows))
    means, deviations = np.reshape(rows[1:], (2, 2))
    margins = np.tile(_TOLERANCE * deviations + 1e-13 * np.abs(means), 2)
    return bool((np.abs(others[:, 1:] - rows[1:]) <= margins).all(axis=1).any())


def is_telling(counts: RowCounts) -> bool:
    """Whether other rows would hardly have the signature of these."""
    ends = counts.extremes[:2]
    is_measured = bool(((ends % 1 != 0) | (np.abs(ends) > _SMALL_NUMBER)).any())
    return counts.used >= (2 if is_measured else _MANY_ROWS)


def first_rows(dataset: Dataset, design: Design, n_rows: int) -> QRSummary:
    """The factor of a table's first usable rows, of which it must have so many."""
    encoder, found = Encoder(design), QRSummary(np.zeros((0, design.width)), 0)
    for part in dataset.parts:
        for rows in dataset.reader.chunks(part.load(), ladder.qr_rows(design)):
            wanted = rows.take(np.arange(rows.size) < n_rows - found.n_rows)
            found = found.merge(ladder.summary_of(QRSummary.of, encoder, wanted))
            if found.n_rows == n_rows:
                return found
    return found
