"""The account of a search: its candidates, the winner's test and diagnosis, and its notes."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import msgspec

from leastwise import limits
from leastwise.checks.dropped import uneven_drop_notes
from leastwise.data.source import Source
from leastwise.design.plain import formula_text
from leastwise.errors import DataError
from leastwise.fitting.table import TrainingTable
from leastwise.formula.candidates import edges
from leastwise.formula.syntax import Node, column_names
from leastwise.formula.terms import Formula
from leastwise.inference.data_notes import row_notes
from leastwise.inference.selection import Candidate, CurvePoint, SelectionReport
from leastwise.model.fitted import Fitted, RowUsage
from leastwise.model.new_rows import NewRows
from leastwise.model.score import Scores, score, score_dataset
from leastwise.notes import Note, listing
from leastwise.selection import review
from leastwise.selection.diagnosis import diagnose
from leastwise.selection.folds import Folds
from leastwise.selection.lasso_report import lasso_path
from leastwise.selection.scores import CandidateScore
from leastwise.selection.search import CrossValidation, Search
from leastwise.selection.splits import Validation
from leastwise.selection.suspicions import leak_notes, repeated_id_notes, validation_notes
from leastwise.selection.time_order import time_columns, time_order_notes

_MOST_CHECKED_COLUMNS = 2_000


@dataclass(frozen=True, slots=True, eq=False)
class Findings:
    """What a search found."""

    search: Search
    tried: Sequence[CandidateScore]
    best: CandidateScore
    nested: float | None
    # The formulas as the user gave them, with their text.
    written: Mapping[Formula, str]
    inputs: Sequence[Node]


def with_findings(
    fitted: Fitted, findings: Findings, table: TrainingTable, validation: Validation
) -> Fitted:
    """The refitted winner, with the report of the search and its notes."""
    search, folds, inputs = findings.search, validation.folds, findings.inputs
    cv, best = search.cv, findings.best
    notes = [*fitted.notes, *_search_notes(findings)]
    times = time_columns(fitted, table.source)
    notes += uneven_drop_notes(fitted, cv.plan.whole)
    if folds.column is None:
        notes += time_order_notes(fitted, cv.data.dataset, times)
        notes += repeated_id_notes(table.source, table.runner, fitted.responses)
    if 1 < len(inputs) <= _MOST_CHECKED_COLUMNS:
        plain = cv.union([Formula(best.formula.outputs, tuple(zip(inputs)), True)])
        if plain.design.width <= _MOST_CHECKED_COLUMNS:
            notes += leak_notes(cv.data.dataset, plain, times)
    rows, tested = fitted.rows, _test(table, cv, fitted, validation)
    if isinstance(validation.test, float):
        counts, row_filter = cv.plan.whole.counts, cv.plan.whole.reader.row_filter
        usage = RowUsage.of(counts, row_filter)
        dropped = usage.dropped | {"(test)": counts.used - rows.used}
        rows = msgspec.structs.replace(
            rows, read=usage.read, dropped=dropped, filtered=usage.filtered
        )
        notes = [*row_notes(counts, row_filter), *notes]
    for note in () if tested is None else tested.notes:
        if note.code != "weighted-scores":
            notes.append(Note(note.code, f"Test rows: {note.message}", note.columns))
    report = _report(findings, fitted, folds, tested)
    notes += validation_notes(report, fitted, folds)
    return msgspec.structs.replace(fitted, rows=rows, notes=tuple(notes), selection=report)


def _report(
    findings: Findings, fitted: Fitted, folds: Folds, tested: Scores | None
) -> SelectionReport:
    search, best, nested = findings.search, findings.best, findings.nested
    cv, union = search.cv, search.union
    loss, unit = cv.family.loss_name, union.output_weights[1]
    as_root = loss == "rmse"

    @cache
    def text(formula: Formula) -> str:
        """Spelled out, unless that is too long to be read back."""
        full = formula_text(formula)
        return (
            full if len(full) <= limits.FORMULA_LENGTH.most else findings.written.get(formula, full)
        )

    def shown(mean: float) -> float:
        return math.sqrt(mean) * unit if as_root else mean

    def candidate(score: CandidateScore) -> Candidate:
        formula, (ridge, lasso), size = (
            text(score.formula),
            score.strength,
            union.size(score.formula),
        )
        if score.failed:
            return Candidate(formula, ridge, None, None, None, size, None, lasso)
        error = score.error * unit / (2 * math.sqrt(score.loss) or 1) if as_root else score.error
        losses = shown(score.train), shown(score.loss), None if math.isnan(error) else error
        df = None if score.formula in union.wide else score.effective_df
        return Candidate(formula, ridge, *losses, size, df, lasso)

    challenge = review.challenge(search, best, findings.inputs)
    curve = review.learning_curve(search, best)
    return SelectionReport(
        best=candidate(best),
        candidates=tuple(map(candidate, findings.tried)),
        nested_loss=None if nested is None else shown(nested),
        test_loss=None if tested is None else _pooled_loss(tested, loss),
        learning_curve=tuple(CurvePoint(n, shown(s.train), shown(s.loss)) for n, s in curve),
        diagnosis=diagnose(best, challenge, search.floor, as_root, folds, findings.tried),
        loss=loss,
        validation=cv.plan.description,
        scores=None if cv.data.classes is None else review.held_out_scores(search, best),
        lasso_path=lasso_path(search, findings.tried, best, fitted.estimates, candidate),
    )


def _test(
    table: TrainingTable, cv: CrossValidation, fitted: Fitted, validation: Validation
) -> Scores | None:
    if isinstance(validation.test, Source):
        return score(fitted, NewRows(validation.test, table.runner, table.block_rows))
    if validation.test is None:
        return None
    plan = cv.plan
    if plan.whole.counts.used == fitted.rows.used:
        raise DataError(f"--test {validation.test:g} holds out no row.\nUse a larger fraction.")
    return score_dataset(
        fitted, plan.whole.selecting(plan.assigner.only(~plan.cells(range(plan.n_folds))))
    )


def _pooled_loss(scores: Scores, loss: str) -> float:
    """Several responses are pooled as a root mean square, and several quantiles as a mean."""
    losses = [entry[loss] for entry in scores.scores]
    if loss != "rmse":
        return math.fsum(losses) / len(losses)
    return math.hypot(*losses) / math.sqrt(len(losses))


def _search_notes(findings: Findings) -> Iterator[Note]:
    search, tried, best = findings.search, findings.tried, findings.best
    if failed := [trial for trial in tried if trial.failed]:
        names = list(dict.fromkeys(str(t.formula).partition(" ~ ")[2][:60] for t in failed))
        message = (
            f"Passed over {len(failed):,} of {len(tried):,} candidates ({listing(names, 4)}): "
            f"{why_failed(search, failed[0])}."
        )
        yield Note("candidate-failed", message)
    ends = [text for formula in findings.written for text in edges(formula, best.formula)]
    for penalty, value in best.strength._asdict().items():
        values = sorted({getattr(strength, penalty) for strength in search.strengths})
        if values[1:] and value and best.effective_df > 1.01 and value in (values[0], values[-1]):
            ends.append(f"{penalty} {value:g}")
    if ends and best.loss > search.floor:
        message = (
            f"The winner lies at the edge of what was tried: {listing(ends)}. Widen the search."
        )
        yield Note("edge-of-range", message)
    if len(tried) > 1:
        remedy = "The nested error allows for the search."
        if findings.nested is None:
            remedy = "There is no nested error for this search; --test gives an unbiased one."
        message = (
            "The model was chosen on these same rows, so its p-values and intervals are "
            f"optimistic. {remedy}"
        )
        yield Note("post-selection", message)
    if best.loss <= search.floor and len(best.formula.terms) > 1:
        message = "The inputs give the target exactly. Check that it was not computed from them."
        yield Note(
            "target-leak",
            message,
            tuple(dict.fromkeys(n for f in best.formula.factors for n in column_names(f))),
        )


def why_failed(search: Search, trial: CandidateScore) -> str:
    """Why a candidate has no score, in words."""
    if refusal := search.union.refused.get(trial.formula):
        return str(refusal).splitlines()[0].rstrip(".")
    stuck = ", or the descent did not converge" * (trial.formula in search.union.wide)
    if search.cv.family.models_classes:
        return f"in a training fold the classes are separated, or one is absent{stuck}"
    if not search.cv.family.is_least_squares:
        return f"a training fold has no finite fit{stuck}"
    return f"a training fold has too few rows to determine the coefficients{stuck}"
