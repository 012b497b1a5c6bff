"""The whole of `select`: split, cross-validate, choose, refit, and give an account."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NoReturn

import msgspec

from leastwise.data.source import Want
from leastwise.errors import FitError, FormulaError
from leastwise.fitting.fit import fit_prepared
from leastwise.fitting.prepare import OpenData
from leastwise.fitting.table import TrainingTable
from leastwise.formula.candidates import candidates, is_auto
from leastwise.formula.terms import Formula
from leastwise.model.fitted import Fitted
from leastwise.selection.findings import Findings, why_failed, with_findings
from leastwise.selection.scores import CandidateScore, choose
from leastwise.selection.search import Search
from leastwise.selection.splits import Validation, inputs_of, make_splits


def select(
    table: TrainingTable,
    texts: Sequence[str],
    validation: Validation,
    ridge_given: bool,
    known: Formula | None = None,
) -> Fitted:
    """The candidate with the least held-out loss, refitted, with the report of the search.

    `known` is what the one text stands for, where that need not be parsed.
    """
    table, validation = _with_plan_columns(table, validation)
    read = [known or table.formula(text) for text in texts]
    if len({formula.outputs for formula in read}) > 1:
        raise FormulaError(
            "the formulas have different left sides, so their errors cannot be compared.\n"
            "Select for one response at a time."
        )
    has_auto = any(is_auto(factor) for formula in read for factor in formula.factors)
    if has_auto and not (ridge_given or table.settings.firth or table.settings.lasso):
        ridge = msgspec.structs.replace(table.settings.ridge, strength="auto")
        table = replace(table, settings=msgspec.structs.replace(table.settings, ridge=ridge))
    written = dict(zip(read, texts, strict=True))
    given = [formula for open_formula in read for formula in candidates(open_formula)]

    def search_and_refit(data: OpenData) -> Fitted:
        cv = make_splits(data, given, validation)
        search = Search(cv, given)
        tried = search.cross_validate()
        best = choose(tried, validation.rule, search.floor) or _explain_failure(search, tried[0])
        nested = search.nested_loss(best, validation.rule)
        fitted = _refit(search, best)
        findings = Findings(search, tried, best, nested, written, inputs_of(given))
        return with_findings(fitted, findings, table, validation)

    return table.open(given, search_and_refit)


def _with_plan_columns(
    table: TrainingTable, validation: Validation
) -> tuple[TrainingTable, Validation]:
    """With the column that decides the folds, as the table spells it."""
    named = {key: getattr(validation.folds, key) for key in ("group", "time", "fold_column")}
    spelled = {key: table.source.resolve(name) for key, name in named.items() if name}
    folds = msgspec.structs.replace(validation.folds, **spelled)
    want: Want = "infer" if folds.time else "category"
    columns = {folds.column: want} if folds.column else {}
    return replace(table, plan_columns=columns), replace(validation, folds=folds)


def _refit(search: Search, chosen: CandidateScore) -> Fitted:
    data = replace(search.cv.data, settings=search.cv.data.settings.at(chosen.strength))
    rows = search.scorer.summarised(data.training_rows(data.design(chosen.formula)))
    return fit_prepared(replace(data, resolved=rows), chosen.formula)


def _explain_failure(search: Search, first: CandidateScore) -> NoReturn:
    # If all the rows cannot be fitted either, that error says more.
    _refit(search, first)
    raise FitError(
        f"no candidate could be validated: {why_failed(search, first)}.\n"
        "Add --ridge auto, use fewer terms or more folds, or merge rare classes."
    )
