"""The account of a search: its candidates, the winner's test and diagnosis, and its notes."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import msgspec
import numpy as np

from leastwise import limits
from leastwise.checks.dropped import uneven_drop_notes
from leastwise.data.source import Source
from leastwise.design.plain import formula_text
from leastwise.errors import DataError
from leastwise.fitting.table import TrainingTable
from leastwise.formula.candidates import edges
from leastwise.formula.syntax import Node, column_names, is_call
from leastwise.formula.terms import Formula
from leastwise.inference.data_notes import row_notes
from leastwise.inference.selection import Beyond, Candidate, CurvePoint, Importance, SelectionReport
from leastwise.model.fitted import Fitted, RowUsage
from leastwise.model.prediction.new_rows import NewRows
from leastwise.model.prediction.score import Scores, score, score_dataset
from leastwise.model.withholding import withheld
from leastwise.notes import Note, listing
from leastwise.penalties.terms import PENALISED_KINDS
from leastwise.selection.account import review
from leastwise.selection.account.beyond import errors_beyond
from leastwise.selection.account.challenge import challenge
from leastwise.selection.account.diagnosis import diagnose
from leastwise.selection.account.held_out import HeldOut
from leastwise.selection.account.importance import detail_report, rank_inputs
from leastwise.selection.account.lasso_report import lasso_path
from leastwise.selection.account.suspicions import (
    grouped_rows_note,
    leak_notes,
    repeated_id_notes,
    validation_notes,
)
from leastwise.selection.account.time_order import time_columns, time_order_notes
from leastwise.selection.automatic.candidates import AutomaticSearch, has_detail
from leastwise.selection.contest import Contest
from leastwise.selection.folds import Folds
from leastwise.selection.scoring.scores import CandidateScore
from leastwise.selection.search import CrossValidation, Search
from leastwise.selection.splits import Validation

_MOST_CHECKED_COLUMNS = 2_000
_RANKED_ROWS = 5_000


@dataclass(frozen=True, slots=True, eq=False)
class Findings:
    """What a search found."""

    contest: Contest
    tried: Sequence[CandidateScore]
    best: CandidateScore
    nested: float | None
    # The formulas as the user gave them, with their text.
    written: Mapping[Formula, str]
    inputs: Sequence[Node]
    left_out: Mapping[str, str] | None  # for the automatic model
    without_leaks: float | None = None  # the nested error without the contest's suspects

    @property
    def search(self) -> Search:
        return self.contest.search

    def automatic(self, score: CandidateScore) -> AutomaticSearch | None:
        """The search of penalised models, if the candidate is one of them."""
        automatic = self.contest.automatic
        return automatic if automatic is not None and automatic.has(score) else None


def with_findings(
    fitted: Fitted, findings: Findings, table: TrainingTable, validation: Validation
) -> Fitted:
    """The refitted winner, with the report of the search and its notes."""
    search, folds, inputs = findings.search, validation.folds, findings.inputs
    cv, best = search.cv, findings.best
    notes = [*fitted.notes, *_search_notes(findings, fitted)]
    times = time_columns(fitted, table.source)
    notes += uneven_drop_notes(fitted, cv.plan.whole)
    if folds.column is None:
        notes += time_order_notes(fitted, cv.data.dataset, times)
        notes += repeated_id_notes(table.source, table.runner, fitted.responses)
    if findings.left_out is None and 1 < len(inputs) <= _MOST_CHECKED_COLUMNS:
        plain = cv.union([Formula(best.formula.outputs, tuple(zip(inputs)), True)])
        if plain.design.width <= _MOST_CHECKED_COLUMNS:
            notes += leak_notes(cv.data.dataset, plain, times)
    rows, tested = fitted.rows, _test(table, cv, fitted, validation)
    if isinstance(validation.test, float):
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
    report = _report(findings, fitted, folds, tested)
    notes += _left_out_notes(findings, report)
    notes += _suspect_notes(findings, report)
    notes += validation_notes(report)
    fitted = msgspec.structs.replace(fitted, rows=rows, notes=tuple(notes), selection=report)
    if len(findings.tried) == 1:
        why = grouped_rows_note(fitted, folds.group)
        return fitted if why is None else withheld(fitted, why)
    remedy = "The nested error allows for the search."
    if findings.nested is None:
        remedy = "There is no nested error for this search; --test gives an unbiased one."
    if fitted.uncertainty is not None:
        remedy += " Tests do not, since the model was chosen on these same rows."
    return withheld(fitted, Note("post-selection", remedy))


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
        return _shown(search, mean)

    def candidate(score: CandidateScore) -> Candidate:
        formula, (ridge, lasso), size = (
            text(score.formula),
            score.strength,
            union.size(score.formula),
        )
        link, known_df = None, score.formula not in union.wide or _is_penalised(score.formula)
        if automatic := findings.automatic(score):
            model = automatic.model(score)
            size = 1 + sum(part.size for part in model.kept)
            link = model.response.family.link.name if automatic.changes_link(score) else None
        if score.failed:
            return Candidate(formula, ridge, None, None, None, size, None, lasso)
        error = score.error * unit / (2 * math.sqrt(score.loss) or 1) if as_root else score.error
        losses = shown(score.train), shown(score.loss), None if math.isnan(error) else error
        df = score.effective_df if known_df and not has_detail(score) else None
        return Candidate(formula, ridge, *losses, size, df, lasso, link, has_detail(score))

    held_out, scores = HeldOut.of(findings.contest, best), None
    validation, automatic = cv.plan.description, findings.automatic(best)
    if automatic is None:
        curve = [(n, s.train, s.loss) for n, s in review.learning_curve(search, best)]
        scores = None if cv.data.classes is None else review.held_out_scores(search, best)
    else:
        curve = automatic.learning_curve(best)
        if held_out is not None and cv.data.classes is not None:
            scores = held_out.class_scores(cv.family)
        if automatic.is_sampled:
            validation += f", with fits to a sample of {automatic.rows.size:,} rows"
    richer = challenge(findings.contest, best, findings.tried, findings.inputs, held_out)
    importance: tuple[Importance, ...] = ()
    detail, readable, beyond = None, None, list[Beyond]()
    if held_out is not None and findings.contest.empty is not None:
        stride = math.ceil(held_out.rows.size / _RANKED_ROWS)
        ranked = held_out.rows.at(np.arange(0, held_out.rows.size, stride))
        importance, detail = rank_inputs(fitted, ranked), detail_report(fitted, ranked)
    if findings.contest.automatic is not None:
        readable = nested
    if has_detail(best):
        plain = findings.contest.choose([t for t in findings.tried if not has_detail(t)])
        readable = None if plain is None else findings.contest.nested_loss(plain, detail=False)
    if folds.fold_column is None and folds.column is not None and nested is not None:
        beyond.append(Beyond(folds.column, "later" if folds.time else "new-level", nested))
    if held_out is not None:
        beyond += errors_beyond(findings.contest, best, fitted, held_out.rows, folds)
    return SelectionReport(
        best=candidate(best),
        candidates=tuple(map(candidate, findings.tried)),
        nested_loss=None if nested is None else shown(nested),
        test_loss=None if tested is None else _pooled_loss(tested, loss),
        learning_curve=tuple(CurvePoint(n, shown(train), shown(held)) for n, train, held in curve),
        diagnosis=diagnose(best, richer, curve, search.floor, as_root, folds, findings.tried),
        loss=loss,
        validation=validation,
        scores=scores,
        lasso_path=lasso_path(search, findings.tried, best, fitted.estimates, candidate),
        importance=importance,
        left_out=_left_out(findings, fitted),
        spreads=() if held_out is None else held_out.spreads(cv.family, fitted, folds.time),
        forward=cv.plan.forward,
        readable_loss=None if readable is None else shown(readable),
        detail=detail,
        beyond=tuple(msgspec.structs.replace(each, loss=shown(each.loss)) for each in beyond),
    )


def _shown(search: Search, mean: float) -> float:
    """A mean loss as it is reported: for least squares, the RMSE in the user's units."""
    is_root = search.cv.family.loss_name == "rmse"
    return math.sqrt(mean) * search.union.output_weights[1] if is_root else mean


def _suspect_notes(findings: Findings, report: SelectionReport) -> Iterator[Note]:
    if not (leaks := findings.contest.leaks):
        return
    verb, them = ("restate", "them") if len(leaks) > 1 else ("restates", "it")
    message = (
        f"{listing(list(leaks))} all but {verb} the target (R² {max(leaks.values()):.3f} alone)."
    )
    if report.nested_loss is not None and findings.without_leaks is not None:
        without = _shown(findings.search, findings.without_leaks)
        message += (
            f" The expected error is {report.nested_loss:.4g} with {them}, "
            f"and {without:.4g} without."
        )
    message += " Leave out any column that will not be known when you predict."
    yield Note("target-leak", message, tuple(leaks))


def _is_penalised(formula: Formula) -> bool:
    return any(is_call(factor, *PENALISED_KINDS) for factor in formula.factors)


def _left_out(findings: Findings, fitted: Fitted) -> dict[str, str] | None:
    if findings.left_out is None:
        return None
    offered = (name for node in findings.inputs for name in column_names(node))
    useless = [name for name in offered if name not in fitted.predictors]
    unused = {n: why for n, why in findings.left_out.items() if n not in fitted.predictors}
    return unused | {name: "no help" for name in useless if name not in unused}


def _left_out_notes(findings: Findings, report: SelectionReport) -> Iterator[Note]:
    if report.left_out:
        named = [f"{name} ({reason})" for name, reason in report.left_out.items()]
        yield Note("left-out", f"Left out {listing(named, 12)}.", tuple(report.left_out))
    counts = findings.search.cv.plan.whole.counts
    inputs = {name for node in findings.inputs for name in column_names(node)}
    gaps = {name: count for name, count in counts.missing.most_common() if name in inputs}
    if (
        findings.contest.empty is not None
        and 2 * min(sum(gaps.values()), counts.read - counts.used) > counts.read
    ):
        message = (
            f"auto() saw only {counts.used:,} of {counts.read:,} rows, because it needs every "
            f"column that it may choose: {listing(list(gaps))}. Add --missing fill to keep them."
        )
        yield Note("most-rows-dropped", message, tuple(gaps))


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
        fitted, plan.whole.recounted_subset(plan.assigner.only(~plan.cells(range(plan.n_folds))))
    )


def _pooled_loss(scores: Scores, loss: str) -> float:
    """Several responses are pooled as a root mean square, and several quantiles as a mean."""
    losses = [entry[loss] for entry in scores.scores]
    if loss != "rmse":
        return math.fsum(losses) / len(losses)
    return math.hypot(*losses) / math.sqrt(len(losses))


def _search_notes(findings: Findings, fitted: Fitted) -> Iterator[Note]:
    search, tried, best = findings.search, findings.tried, findings.best
    if findings.left_out is None and (failed := [trial for trial in tried if trial.failed]):
        names = list(dict.fromkeys(str(t.formula).partition(" ~ ")[2][:60] for t in failed))
        message = (
            f"Passed over {len(failed):,} of {len(tried):,} candidates ({listing(names, 4)}): "
            f"{why_failed(search, failed[0])}."
        )
        yield Note("candidate-failed", message)
    ends = [text for formula in findings.written for text in edges(formula, best.formula)]
    # Where no term is left, every stronger penalty gives the same model.
    has_terms = best.effective_df > 1.01 and fitted.coef[int(fitted.design.intercept) :].any()
    for penalty, value in best.strength._asdict().items():
        values = sorted({getattr(strength, penalty) for strength in search.strengths})
        if values[1:] and value and has_terms and value in (values[0], values[-1]):
            ends.append(f"{penalty} {value:g}")
    if ends and best.loss > search.floor and findings.left_out is None:
        message = (
            f"The winner lies at the edge of what was tried: {listing(ends)}. Widen the search."
        )
        yield Note("edge-of-range", message)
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
        return refusal.message.splitlines()[0].rstrip(".")
    stuck = ", or the descent did not converge" * (trial.formula in search.union.wide)
    if search.cv.family.models_classes:
        return f"in a training fold the classes are separated, or one is absent{stuck}"
    if not search.cv.family.is_least_squares:
        return f"a training fold has no finite fit{stuck}"
    return f"a training fold has too few rows to determine the coefficients{stuck}"
