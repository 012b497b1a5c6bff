"""The whole of `select`: plan, search, refit, diagnose."""

import copy
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NoReturn

import msgspec

from leastwise import limits
from leastwise.data.source import Source, Want
from leastwise.design.factors import Categorical, interpret
from leastwise.design.matrix import FEW_COLUMNS
from leastwise.design.plain import formula_text
from leastwise.design.profile import Profile, ProfileRequest
from leastwise.design.rows import Rows
from leastwise.errors import DataError, FitError, FormulaError
from leastwise.families.family import check_covered
from leastwise.fitting.fit import fit
from leastwise.fitting.prepare import Job, Study
from leastwise.formula.candidates import candidates, edges, is_auto
from leastwise.formula.syntax import Call, Name, Node, column_names, quote
from leastwise.formula.terms import Formula
from leastwise.inference.data_notes import row_notes
from leastwise.inference.selection import Candidate, CurvePoint, SelectionReport
from leastwise.model.fitted import Fitted, RowUsage
from leastwise.model.new_rows import NewRows
from leastwise.model.score import Scores, score, score_dataset
from leastwise.notes import Note, listing
from leastwise.selection import review
from leastwise.selection.assign import Census
from leastwise.selection.diagnosis import diagnose
from leastwise.selection.folds import Folds
from leastwise.selection.menu import probe, sized
from leastwise.selection.plan import Planner
from leastwise.selection.scores import CandidateScore
from leastwise.selection.search import CrossValidation, Searched, search
from leastwise.selection.suspicions import leak_notes, repeated_id_notes, validation_notes
from leastwise.summary.sums import Together

_MOST_CHECKED_COLUMNS = 2_000


@dataclass(frozen=True, slots=True)
class Validation:
    folds: Folds
    test: float | Source | None
    rule: str


def select(
    job: Job,
    texts: Sequence[str],
    validation: Validation,
    ridge_given: bool,
    known: Formula | None = None,
) -> Fitted:
    """`known` is what the one text stands for, where that need not be parsed."""
    folds = validation.folds
    named = {key: getattr(folds, key) for key in ("group", "time", "fold_column")}
    folds = msgspec.structs.replace(
        folds, **{k: job.source.resolve(v) for k, v in named.items() if v}
    )
    want: Want = "infer" if folds.time else "category"
    job = replace(job, plan_columns={folds.column: want} if folds.column else {})
    read = [known or job.read(text) for text in texts]
    written = dict(zip(read, texts, strict=True))
    if len({formula.outputs for formula in written}) > 1:
        raise FormulaError(
            "the formulas have different left sides, so their errors cannot be compared.\n"
            "Select for one response at a time."
        )
    has_auto = any(is_auto(factor) for formula in written for factor in formula.factors)
    if has_auto and not ridge_given and not job.settings.firth:
        ridge = msgspec.structs.replace(job.settings.ridge, strength="auto")
        job = replace(job, settings=msgspec.structs.replace(job.settings, ridge=ridge))
    given = [formula for open_formula in read for formula in candidates(open_formula)]
    work = partial(_select, job, written, given, replace(validation, folds=folds))
    return job.run(given, work)


def _select(
    job: Job,
    written: Mapping[Formula, str],
    given: list[Formula],
    validation: Validation,
    study: Study,
) -> Fitted:
    folds, inputs = validation.folds, _inputs(given, study)
    cv = _arena(study, given, inputs, validation)
    searched = search(cv, given, validation.rule, folds.k == "loo" and folds.group is None)
    best = searched.best or _explain_failure(cv, searched)
    fitted = _refit(cv, best)
    squared, scale = not fitted.distribution.classifies, searched.union.output_weights[1]

    @cache
    def text(formula: Formula) -> str:
        """Spelled out, unless that is too long to be read back."""
        full = formula_text(formula)
        return full if len(full) <= limits.FORMULA_LENGTH.most else written.get(formula, full)

    def shown(loss: float) -> float:
        return math.sqrt(loss) * scale if squared else loss

    def candidate(trial: CandidateScore) -> Candidate:
        size = searched.union.size(trial.formula)
        if trial.failed:
            return Candidate(text(trial.formula), trial.strength, None, None, None, size, None)
        error = trial.error * scale / (2 * math.sqrt(trial.loss) or 1) if squared else trial.error
        losses = shown(trial.train), shown(trial.loss), None if math.isnan(error) else error
        df = None if trial.formula in searched.union.wide else trial.effective_df
        return Candidate(text(trial.formula), trial.strength, *losses, size, df)

    notes = [*fitted.notes, *_search_notes(written, searched, best, cv)]
    if folds.column is None:
        notes += repeated_id_notes(job.source, job.runner, fitted.responses)
    if 1 < len(inputs) <= _MOST_CHECKED_COLUMNS:
        plain = cv.union([Formula(best.formula.outputs, tuple(zip(inputs)), True)])
        if plain.design.width <= _MOST_CHECKED_COLUMNS:
            notes += leak_notes(cv.study.dataset, plain)
    rows, tested = fitted.rows, _test(job, cv, fitted, validation)
    if isinstance(validation.test, float):
        counts, row_filter = study.dataset.counts, study.dataset.reader.row_filter
        dropped = RowUsage.of(counts, row_filter).dropped | {"(test)": counts.used - rows.used}
        rows, notes = (
            RowUsage(counts.read, rows.used, dropped),
            [*row_notes(counts, row_filter), *notes],
        )
    if tested is not None:
        notes += [
            Note(n.code, f"Test rows: {n.message}", n.columns)
            for n in tested.notes
            if n.code != "weighted-scores"
        ]
    challenge = review.challenge(cv, searched, best, inputs)
    report = SelectionReport(
        best=candidate(best),
        candidates=tuple(map(candidate, searched.trials)),
        nested_loss=None if searched.nested is None else shown(searched.nested),
        test_loss=None if tested is None else _pooled_loss(tested, squared),
        learning_curve=tuple(
            CurvePoint(n, shown(t.train), shown(t.loss))
            for n, t in review.learning_curve(cv, searched, best)
        ),
        diagnosis=diagnose(best, challenge, searched.floor, squared, folds, searched.trials),
        loss="rmse" if squared else "log_loss",
        validation=cv.plan.description,
        scores=None if study.classes is None else review.held_out_scores(cv, searched, best),
    )
    notes += validation_notes(report, fitted, folds)
    return msgspec.structs.replace(fitted, rows=rows, notes=tuple(notes), selection=report)


def _inputs(given: Sequence[Formula], study: Study) -> list[Node]:
    """The columns that the formulas mention, as plain factors."""
    found: dict[str, Node] = {}
    for factor in dict.fromkeys(factor for formula in given for factor in formula.factors):
        as_levels = isinstance(factor, Call) and factor.function == "factor"
        for name in column_names(factor):
            found.setdefault(name, Call("factor", (Name(name),)) if as_levels else Name(name))
    return list(found.values())


def _arena(
    study: Study, given: Sequence[Formula], inputs: Sequence[Node], validation: Validation
) -> CrossValidation:
    """Plans the folds, and profiles the rows that are not kept for the test."""
    folds, test = validation.folds, validation.test if isinstance(validation.test, float) else 0.0
    factors = [probe(f, study) if is_auto(f) else f for formula in given for f in formula.factors]
    numeric = [n for n in inputs if not isinstance(interpret(n, study.types), Categorical)]
    # The diagnosis tries curves, which need a sample of each column, only where there are few.
    numeric = numeric if len(numeric) <= FEW_COLUMNS else []
    needs = study.needs(
        dict.fromkeys([*factors, *inputs, *(sized("spline", n, 3) for n in numeric)])
    )
    column = () if folds.column is None else (quote(folds.column),)
    if folds.time is not None and study.types[folds.time].is_labels:
        raise DataError(
            f'--time needs numbers or dates, but "{folds.time}" holds text.\n'
            "Check it with leastwise inspect."
        )
    wider = ProfileRequest.of_all(
        [needs, ProfileRequest(sampled=column) if folds.time else ProfileRequest(levels=column)]
    )
    classes = None if study.classes is None else study.classes.expression
    dataset = study.dataset
    dataset.expect_more_passes()
    size = study.profiled_rows(wider, 262_144)
    found = dataset.reduce(partial(_survey, wider, classes), size, "Profiling")
    profile, resolver = found.first, study.resolver(found.first)
    design = Formula(given[0].outputs, (), True)
    family = study.family(study.design(design, profile))
    check_covered(family, "select")
    strata = None if study.classes is None else resolver.category(study.classes)
    levels = resolver.category(Categorical(column[0])) if column and not folds.time else None
    planner = Planner(folds, test, profile, levels, strata, family.quadratic)
    plan = planner.plan(dataset, found.second.starts(strata))
    if test:
        study = copy.copy(study)
        study.dataset = dataset.selecting(plan.assigner.only(plan.cells(range(plan.n_folds))))
        profile = study.profile(needs)
    return CrossValidation(study, profile, plan)


def _survey(needs: ProfileRequest, classes: str | None, rows: Rows) -> Together[Profile, Census]:
    return Together(Profile.of(needs, rows), Census.of(classes, rows))


def _refit(cv: CrossValidation, best: CandidateScore) -> Fitted:
    study = copy.copy(cv.study)
    ridge = msgspec.structs.replace(study.settings.ridge, strength=best.strength)
    study.settings = msgspec.structs.replace(study.settings, ridge=ridge)
    return fit(study, best.formula, cv.profile)


def _test(job: Job, cv: CrossValidation, fitted: Fitted, validation: Validation) -> Scores | None:
    if isinstance(validation.test, Source):
        return score(fitted, NewRows(validation.test, job.runner, job.block_rows))
    if validation.test is None:
        return None
    plan = cv.plan
    if plan.whole.counts.used == fitted.rows.used:
        raise DataError(f"--test {validation.test:g} holds out no row.\nUse a larger fraction.")
    return score_dataset(
        fitted, plan.whole.selecting(plan.assigner.only(~plan.cells(range(plan.n_folds))))
    )


def _pooled_loss(scores: Scores, squared: bool) -> float | None:
    if not squared:
        return float(scores.scores[0]["log_loss"])
    errors = [entry["rmse"] for entry in scores.scores]
    return math.hypot(*errors) / math.sqrt(len(errors))


def _search_notes(
    written: Iterable[Formula], searched: Searched, best: CandidateScore, cv: CrossValidation
) -> Iterator[Note]:
    tried, strengths = searched.trials, sorted({trial.strength for trial in searched.trials})
    if failed := [trial for trial in tried if trial.failed]:
        names = list(dict.fromkeys(str(t.formula).partition(" ~ ")[2][:60] for t in failed))
        message = (
            f"Passed over {len(failed):,} of {len(tried):,} candidates ({listing(names, 4)}): "
            f"{_why_failed(cv, searched, failed[0])}."
        )
        yield Note("candidate-failed", message)
    ends = [text for formula in written for text in edges(formula, best.formula)]
    if (
        len(strengths) > 1
        and best.strength
        and best.effective_df > 1.01
        and best.strength in (strengths[0], strengths[-1])
    ):
        ends.append(f"ridge {best.strength:g}")
    if ends and best.loss > searched.floor:
        message = (
            f"The winner lies at the edge of what was tried: {listing(ends)}. Widen the search."
        )
        yield Note("edge-of-range", message)
    if len(tried) > 1:
        remedy = "The nested error allows for the search."
        if searched.nested is None:
            remedy = "There is no nested error for this search; --test gives an unbiased one."
        message = (
            "The model was chosen on these same rows, so its p-values and intervals are "
            f"optimistic. {remedy}"
        )
        yield Note("post-selection", message)
    if best.loss <= searched.floor and len(best.formula.terms) > 1:
        message = "The inputs give the target exactly. Check that it was not computed from them."
        yield Note(
            "target-leak",
            message,
            tuple(dict.fromkeys(n for f in best.formula.factors for n in column_names(f))),
        )


def _why_failed(cv: CrossValidation, searched: Searched, trial: CandidateScore) -> str:
    if refusal := searched.union.refused.get(trial.formula):
        return str(refusal).splitlines()[0].rstrip(".")
    stuck = ", or the descent did not converge" * (trial.formula in searched.union.wide)
    if cv.study.family(searched.union.design).classifies:
        return f"in a training fold the classes are separated, or one is absent{stuck}"
    return f"a training fold has too few rows to determine the coefficients{stuck}"


def _explain_failure(cv: CrossValidation, searched: Searched) -> NoReturn:
    # If all the rows cannot be fitted either, that error says more.
    _refit(cv, searched.trials[0])
    raise FitError(
        f"no candidate could be validated: {_why_failed(cv, searched, searched.trials[0])}.\n"
        "Add --ridge auto, use fewer terms or more folds, or merge rare classes."
    )
