"""The account of a search: its candidates, the winner's test and diagnosis, and its notes."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache

import msgspec

from leastwise import limits
from leastwise.checks.dropped import uneven_drop_notes
from leastwise.data.source import Source
from leastwise.design.plain import formula_text
from leastwise.errors import DataError, FitError
from leastwise.fitting.errors import withheld
from leastwise.fitting.table import TrainingTable
from leastwise.formula.candidates import edges
from leastwise.formula.syntax import column_names
from leastwise.formula.terms import Formula
from leastwise.inference.data_notes import row_notes
from leastwise.inference.selection import Candidate, CurvePoint, SelectionReport
from leastwise.model.fitted import Fitted, RowUsage
from leastwise.model.prediction.new_rows import NewRows
from leastwise.model.prediction.score import Scores, score, score_dataset
from leastwise.notes import Note, listing
from leastwise.penalties.terms import is_penalised
from leastwise.selection.account import suspicions
from leastwise.selection.account.diagnosis import diagnose
from leastwise.selection.account.held_out import HeldOut, class_scores, errors_beyond
from leastwise.selection.account.importance import detail_report, rank_inputs
from leastwise.selection.account.lasso_report import lasso_path
from leastwise.selection.contest import Contest
from leastwise.selection.leaks import leak_note, straight_leaks
from leastwise.selection.scoring.scores import CandidateScore
from leastwise.selection.splits import CrossValidation, at_most, inputs_of

_RANKED_ROWS = 5_000


def with_findings(
    fitted: Fitted,
    contest: Contest,
    table: TrainingTable,
    written: Mapping[Formula, str],
    unread: Mapping[str, str],
) -> Fitted:
    """The refitted winner, with the report of the search and its notes.

    `written` has the user's formulas with their text, and `unread` the columns that offer the
    automatic model no input, with the reason.
    """
    cv, options, inputs = contest.cv, contest.cv.options, inputs_of(contest.given)
    notes = [*fitted.notes, *_search_notes(contest, fitted, written)]
    notes += uneven_drop_notes(fitted, cv.plan.whole)
    times, left_out = suspicions.time_columns(fitted, table.source), None
    if options.folds.column is None:
        notes += suspicions.time_order_notes(fitted, cv.data.dataset, times)
        notes += suspicions.repeated_id_notes(table.source, table.runner, fitted.responses)
    offered = [name for node in inputs for name in column_names(node)]
    if options.is_automatic:
        reasons = {**unread, **contest.left_out}
        reasons |= {name: "no help" for name in offered if name not in reasons}
        left_out = {name: why for name, why in reasons.items() if name not in fitted.predictors}
    elif leaks := straight_leaks(cv.data, inputs, times):
        notes.append(leak_note(leaks))
    rows, tested = fitted.rows, _test(table, cv, fitted)
    if isinstance(options.test, float):
        counts, row_filter = cv.plan.whole.counts, cv.plan.whole.reader.row_filter
        usage = RowUsage.of(counts, row_filter)
        dropped = usage.dropped | {"(test)": counts.used - rows.used}
        rows = msgspec.structs.replace(
            rows, read=usage.read, dropped=dropped, filtered=usage.filtered, totals=usage.totals
        )
        notes = [*row_notes(counts, row_filter), *notes]
    for note in () if tested is None else tested.notes:
        if note.code != "weighted-scores":
            notes.append(Note(note.code, f"Test rows: {note.message}", note.columns))
    report = _report(contest, fitted, written, left_out, tested)
    notes += [*_input_notes(contest, offered, left_out), *suspicions.validation_notes(report)]
    fitted = msgspec.structs.replace(fitted, rows=rows, notes=tuple(notes), selection=report)
    if len(contest.tried) == 1:
        why = suspicions.grouped_rows_note(fitted, options.folds.group)
        return fitted if why is None else withheld(fitted, why)
    remedy = "The nested error allows for the search."
    if contest.nested_loss is None:
        remedy = "There is no nested error for this search; --test gives an unbiased one."
    if fitted.uncertainty is not None:
        remedy += " Tests do not, since the model was chosen on these same rows."
    return withheld(fitted, Note("post-selection", remedy))


def _report(
    contest: Contest,
    fitted: Fitted,
    written: Mapping[Formula, str],
    left_out: dict[str, str] | None,
    tested: Scores | None,
) -> SelectionReport:
    cv, best, automatic = contest.cv, contest.best, contest.automatic
    union, metric = contest.search.union, contest.search.metric

    @cache
    def text(formula: Formula) -> str:
        """Spelled out, unless that is too long to be read back."""
        full = formula_text(formula)
        return full if len(full) <= limits.FORMULA_LENGTH.most else written.get(formula, full)

    def shown(mean: float | None) -> float | None:
        return None if mean is None else metric.shown(mean)

    def candidate(score: CandidateScore) -> Candidate:
        formula, (ridge, lasso), link = score.formula, score.strength, None
        if automatic is not None and score.stage is not None:
            size, link = automatic.size(score), automatic.chosen_link(score)
        else:
            size = union.size(formula)
        if score.failed:
            return Candidate(text(formula), ridge, None, None, None, size, None, lasso)
        error = score.error
        if metric.is_root:
            error *= metric.unit / (2 * math.sqrt(score.loss) or 1)
        losses = shown(score.train), shown(score.loss), None if math.isnan(error) else error
        is_descent = formula in union.wide and not is_penalised(union.design_of(formula))
        df = None if score.has_detail or is_descent else score.effective_df
        return Candidate(text(formula), ridge, *losses, size, df, lasso, link, score.has_detail)

    held_out, curve = HeldOut.of(contest), contest.search_of(best).learning_curve(best)
    validation, ranked = cv.plan.description, None
    if automatic is not None and best.stage is not None and automatic.is_sampled:
        validation += f", with fits to a sample of {automatic.rows.size:,} rows"
    if held_out is not None and contest.empty is not None:
        ranked = held_out.rows.at(at_most(_RANKED_ROWS, held_out.rows.size))
    return SelectionReport(
        best=candidate(best),
        candidates=tuple(map(candidate, contest.tried)),
        nested_loss=shown(contest.nested_loss),
        test_loss=None if tested is None else _pooled_loss(tested, cv.family.loss_name),
        learning_curve=tuple(CurvePoint(n, metric.shown(a), metric.shown(b)) for n, a, b in curve),
        diagnosis=diagnose(contest, held_out, curve),
        loss=cv.family.loss_name,
        validation=validation,
        scores=None if cv.data.classes is None else class_scores(contest, held_out),
        lasso_path=lasso_path(contest, fitted.estimates, candidate),
        importance=() if ranked is None else rank_inputs(fitted, ranked),
        left_out=left_out,
        spreads=() if held_out is None else held_out.spreads(fitted, cv.options.folds.time),
        forward=cv.plan.clock is not None,
        readable_loss=shown(contest.readable_loss),
        detail=None if ranked is None else detail_report(fitted, ranked),
        beyond=tuple(errors_beyond(contest, fitted, held_out)),
    )


def _input_notes(
    contest: Contest, offered: list[str], left_out: dict[str, str] | None
) -> Iterator[Note]:
    """On the columns that are left out, that cost most of the rows, or that restate the target."""
    if left_out:
        named = [f"{name} ({reason})" for name, reason in left_out.items()]
        yield Note("left-out", f"Left out {listing(named, 12)}.", tuple(left_out))
    counts = contest.cv.plan.whole.counts
    gaps = {name: count for name, count in counts.missing.most_common() if name in offered}
    if contest.empty and 2 * min(sum(gaps.values()), counts.read - counts.used) > counts.read:
        message = (
            f"auto() saw only {counts.used:,} of {counts.read:,} rows, because it needs every "
            f"column that it may choose: {listing(list(gaps))}. Add --missing fill to keep them."
        )
        yield Note("most-rows-dropped", message, tuple(gaps))
    if contest.leaks:
        yield leak_note(contest.leaks, _errors_with_and_without_leaks(contest))


def _errors_with_and_without_leaks(contest: Contest) -> tuple[float, float] | None:
    formula, shown = contest.given[0], contest.search.metric.shown
    leaky = (f for f in formula.factors if not contest.leaks.keys().isdisjoint(column_names(f)))
    with suppress(FitError):
        other = Contest(contest.cv, [formula.substitute(dict.fromkeys(leaky))])
        if contest.nested_loss is not None and other.nested_loss is not None:
            return shown(contest.nested_loss), shown(other.nested_loss)
    return None


def _test(table: TrainingTable, cv: CrossValidation, fitted: Fitted) -> Scores | None:
    if isinstance(test := cv.options.test, Source):
        return score(fitted, NewRows(test, table.runner, table.block_rows))
    if test is None:
        return None
    if cv.plan.whole.counts.used == fitted.rows.used:
        raise DataError(f"--test {test:g} holds out no row.\nUse a larger fraction.")
    return score_dataset(fitted, cv.plan.counted_rows(~cv.plan.cells()))


def _pooled_loss(scores: Scores, loss: str) -> float:
    """Several responses are pooled as a root mean square, and several quantiles as a mean."""
    losses = [entry[loss] for entry in scores.scores]
    if loss != "rmse":
        return math.fsum(losses) / len(losses)
    return math.hypot(*losses) / math.sqrt(len(losses))


def _search_notes(
    contest: Contest, fitted: Fitted, written: Mapping[Formula, str]
) -> Iterator[Note]:
    search, tried, best = contest.search, contest.tried, contest.best
    has_formulas, is_exact = not contest.cv.options.is_automatic, best.loss <= search.floor
    if has_formulas and (failed := [trial for trial in tried if trial.failed]):
        names = list(dict.fromkeys(str(t.formula).partition(" ~ ")[2][:60] for t in failed))
        message = (
            f"Passed over {len(failed):,} of {len(tried):,} candidates ({listing(names, 4)}): "
            f"{search.why_failed(failed[0])}."
        )
        yield Note("candidate-failed", message)
    ends = [text for formula in written for text in edges(formula, best.formula)]
    # Where no term is left, every stronger penalty gives the same model.
    has_terms = best.effective_df > 1.01 and fitted.coef[int(fitted.design.intercept) :].any()
    for penalty, value in best.strength._asdict().items():
        values = sorted({getattr(strength, penalty) for strength in search.strengths})
        if values[1:] and value and has_terms and value in (values[0], values[-1]):
            ends.append(f"{penalty} {value:g}")
    if ends and has_formulas and not is_exact:
        message = f"The winner lies at the edge of what was tried: {listing(ends)}."
        yield Note("edge-of-range", f"{message} Widen the search.")
    if is_exact and len(best.formula.terms) > 1:
        message = "The inputs give the target exactly. Check that it was not computed from them."
        used = dict.fromkeys(name for f in best.formula.factors for name in column_names(f))
        yield Note("target-leak", message, tuple(used))
