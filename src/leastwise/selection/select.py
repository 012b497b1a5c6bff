"""The whole of `select`: split, cross-validate, choose, refit, and give an account."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import NoReturn

import msgspec
import numpy as np

from leastwise.data.source import Want
from leastwise.design.rows import Rows
from leastwise.errors import FitError, FormulaError
from leastwise.fitting.fit import fit_prepared
from leastwise.fitting.means import with_means
from leastwise.fitting.prepare import OpenData
from leastwise.fitting.smearing import with_smearing
from leastwise.fitting.spreads import with_spreads
from leastwise.fitting.table import TrainingTable
from leastwise.formula.candidates import candidates, is_auto
from leastwise.formula.syntax import Call, Name, column_names, is_call, quote
from leastwise.formula.terms import Formula
from leastwise.model.fitted import Fitted
from leastwise.selection.account.findings import Findings, why_failed, with_findings
from leastwise.selection.automatic.inputs import read_columns
from leastwise.selection.contest import Contest
from leastwise.selection.scoring.scores import CandidateScore
from leastwise.selection.search import CrossValidation, Search
from leastwise.selection.splits import Validation, inputs_of, make_splits
from leastwise.summary.dataset import chunk_rows
from leastwise.summary.sums import Sums


def select(
    table: TrainingTable,
    texts: Sequence[str],
    validation: Validation,
    ridge_given: bool,
    known: Formula | None = None,
) -> Fitted:
    """The candidate with the least held-out loss, refitted, with the report of the search.

    `known` is what the one text stands for, where that need not be parsed. One text that is no
    formula names the target of the automatic model.
    """
    table, validation = _with_plan_columns(table, validation)
    is_automatic = known is None and len(texts) == 1 and names_a_column(table, texts[0])
    if is_automatic:
        settings = msgspec.structs.replace(table.settings, missing="fill")
        table = replace(table, settings=settings, is_automatic=True)
        known = automatic_formula(table, texts[0], validation.folds.time)
    read = [_without_exposure(known or table.formula(text)) for text in texts]
    if any(formula.instruments for formula in read):
        raise FormulaError(
            "select cannot take instruments: held-out error favours the confounded fit, which "
            "they are there to avoid.\nUse fit, and test its terms."
        )
    if any(formula.curve for formula in read):
        raise FormulaError(
            "select cannot take a curve with parameters.\nFit each curve, and use compare or score."
        )
    if len({formula.outputs for formula in read}) > 1:
        raise FormulaError(
            "the formulas have different left sides, so their errors cannot be compared.\n"
            "Select for one response at a time."
        )
    has_auto = any(is_auto(factor) for formula in read for factor in formula.factors)
    if (has_auto or is_automatic) and not (
        ridge_given or table.settings.firth or table.settings.lasso
    ):
        ridge = msgspec.structs.replace(table.settings.ridge, strength="auto")
        table = replace(table, settings=msgspec.structs.replace(table.settings, ridge=ridge))
    written = dict(zip(read, texts, strict=True))
    given = [formula for open_formula in read for formula in candidates(open_formula)]

    def again_with(family: str) -> Fitted:
        settings = msgspec.structs.replace(table.settings, family=family)
        return replace(table, settings=settings).open(given, search_and_refit)

    def search_and_refit(data: OpenData) -> Fitted:
        if family := _implied_family(data, given[0], is_automatic):
            return again_with(family)
        formulas, unread = given, dict[str, str]()
        if is_automatic:
            nodes, unread = read_columns(data, list(given[0].inputs()))
            formulas = [given[0].with_terms((Call("auto", (node,)),) for node in nodes)]
        cv = make_splits(data, formulas, validation)
        contest = Contest.of(cv, formulas, validation, is_automatic)
        tried = contest.candidates()
        best = contest.choose(tried) or _explain_failure(contest.search, tried[0])
        nested = contest.nested_loss(best)
        try:
            fitted = with_means(_refit_winner(contest, best), cv.data.dataset)
        except FitError:
            # A fit that is all but exact may not converge under a link that nobody asked for.
            if contest.automatic is None or not contest.automatic.changes_link(best):
                raise
            return again_with(cv.family.name)
        if not is_automatic:
            fitted = with_spreads(fitted, cv.data.dataset)
        fitted = with_smearing(fitted, cv.data.dataset)
        left_out = {**unread, **contest.left_out} if is_automatic else None
        findings = Findings(contest, tried, best, nested, written, inputs_of(formulas), left_out)
        if contest.leaks:
            without = _loss_without(contest.leaks, cv, formulas[0], validation)
            findings = replace(findings, without_leaks=without)
        return with_findings(fitted, findings, table, validation)

    return table.open(given, search_and_refit)


def _exposures(formula: Formula) -> set[str]:
    """The columns of offsets that are logarithms."""
    return {name for node in formula.offsets if is_call(node, "log") for name in column_names(node)}


def _without_exposure(formula: Formula) -> Formula:
    """In auto(.) + offset(log(years)), the years must stay proportional: they are no input."""
    exposures = _exposures(formula)
    dotted = (f for f in formula.factors if isinstance(f, Call) and f.dotted and is_auto(f))
    taken = [factor for factor in dotted if exposures.intersection(column_names(factor))]
    return formula.substitute(dict.fromkeys(taken)) if taken else formula


def _implied_family(data: OpenData, formula: Formula, is_automatic: bool) -> str | None:
    """Where the user has left it open: two classes for 0 and 1, and rates for an exposure."""
    settings, (output, *others) = data.settings, formula.outputs
    is_settled = settings.family or settings.link or settings.robust or settings.quantile
    if is_settled or data.classes or others or not isinstance(output, Name):
        return None
    if _exposures(formula) and formula.terms and all(map(is_auto, formula.factors)):
        return "poisson"
    if not is_automatic:
        return None
    step, size = partial(_count_values, output.name), chunk_rows(1)
    if data.dataset.glance(step, size)[0].parts[2]:
        return None
    zeros, ones, other = data.dataset.reduce(step, size, "Checking").parts
    return "binomial" if zeros and ones and not other else None


def _count_values(name: str, rows: Rows) -> Sums:
    """Of 0, of 1 and of any other."""
    zeros, ones = (np.count_nonzero(rows.column(name) == value) for value in (0, 1))
    return Sums((zeros, ones, rows.size - zeros - ones))


def _loss_without(
    columns: Collection[str], cv: CrossValidation, formula: Formula, asked: Validation
) -> float | None:
    """The nested error of the same search without some columns."""
    leaky = (f for f in formula.factors if not set(column_names(f)).isdisjoint(columns))
    other = Contest.of(cv, [formula.substitute(dict.fromkeys(leaky))], asked, True)
    best = other.choose(other.candidates())
    return None if best is None else other.nested_loss(best)


def names_a_column(table: TrainingTable, text: str) -> bool:
    return isinstance(text, str) and ("~" not in text or text in table.source.columns)


def automatic_formula(table: TrainingTable, target: str, time: str | None) -> Formula:
    """The time that orders the folds is an input too, for trends and seasons."""
    name = target.strip().strip("`") if not table.source.find(target) else target
    formula = table.formula(f"{quote(table.source.resolve(name))} ~ 1 + auto(.)")
    if time is None or Name(time) in formula.outputs:
        return formula
    return formula.with_terms([*formula.terms, (Call("auto", (Name(time),)),)])


def _with_plan_columns(
    table: TrainingTable, validation: Validation
) -> tuple[TrainingTable, Validation]:
    """With the column that decides the folds, as the table spells it."""
    named = {key: getattr(validation.folds, key) for key in ("group", "time", "fold_column")}
    spelled = {key: table.source.resolve(name) for key, name in named.items() if name}
    folds = msgspec.structs.replace(validation.folds, **spelled)
    want: Want = "clock" if folds.time else "category"
    columns = {folds.column: want} if folds.column else {}
    return replace(table, plan_columns=columns), replace(validation, folds=folds)


def _refit_winner(contest: Contest, best: CandidateScore) -> Fitted:
    data, automatic = contest.search.cv.data, contest.automatic
    if automatic is not None and automatic.has(best):
        return automatic.refit(best)
    fitted = _refit(contest.search, best)
    if not (held := contest.bounded_columns(best)):
        return fitted
    ranges = data.dataset.reader.row_filter.ranges(data.dataset.counts)
    bounds = {name: ends for name, ends in ranges.items() if name in held}
    return msgspec.structs.replace(fitted, design=fitted.design.held_within(bounds), memory=None)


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
