"""The whole of `select`: split, cross-validate, choose, refit, and give an account."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import msgspec
import numpy as np

from leastwise.data.source import Want
from leastwise.design.rows import Rows
from leastwise.errors import FitError, FormulaError
from leastwise.fitting.fit import check_least_squares
from leastwise.fitting.means import with_means
from leastwise.fitting.prepare import OpenData
from leastwise.fitting.residuals import with_smearing, with_spreads
from leastwise.fitting.table import TrainingTable
from leastwise.formula.candidates import candidates, is_auto
from leastwise.formula.curves import parameter_names
from leastwise.formula.syntax import Call, Name, column_names, is_call, quote
from leastwise.formula.terms import Formula
from leastwise.model.fitted import Fitted
from leastwise.notes import listing
from leastwise.selection.account.findings import with_findings
from leastwise.selection.automatic.inputs import read_columns
from leastwise.selection.contest import Contest
from leastwise.selection.splits import SearchOptions, make_splits
from leastwise.summary.dataset import chunk_rows
from leastwise.summary.sums import Sums


def select(
    table: TrainingTable, texts: Sequence[str], options: SearchOptions, known: Formula | None = None
) -> Fitted:
    """The candidate with the least held-out loss, refitted, with the report of the search.

    `known` is what the one text stands for, where that need not be parsed. One text that is no
    formula names the target of the automatic model.
    """
    table, options = _with_plan_columns(table, options)
    if known is None and names_a_column(table, texts):
        table = replace(_with_settings(table, missing="fill"), is_automatic=True)
        options = replace(options, is_automatic=True)
        known = automatic_formula(table, texts[0], options.folds.time)
    read = list(map(_without_exposure, [known] if known else read_formulas(table, texts)))
    if any(formula.instruments for formula in read):
        raise FormulaError(
            "select cannot take instruments: held-out error favours the confounded fit, which "
            "they are there to avoid.\nUse fit, and test its terms."
        )
    if len({formula.outputs for formula in read}) > 1:
        raise FormulaError(
            "the formulas have different left sides, so their errors cannot be compared.\n"
            "Select for one response at a time."
        )
    asked = table.settings
    is_open = options.is_automatic or any(is_auto(f) for formula in read for f in formula.factors)
    if is_open and not (options.ridge_given or asked.firth or asked.lasso):
        table = _with_settings(table, ridge=msgspec.structs.replace(asked.ridge, strength="auto"))
    written = dict(zip(read, texts, strict=True))
    given = [formula for open_formula in read for formula in candidates(open_formula)]

    def search_and_refit(data: OpenData) -> Fitted:
        for curve in (formula for formula in given if formula.curve):
            check_least_squares(replace(data, settings=asked), curve)
        if family := _implied_family(data, given[0], options.is_automatic):
            return _with_settings(table, family=family).open(given, search_and_refit)
        formulas, unread = given, dict[str, str]()
        if options.is_automatic:
            nodes, unread = read_columns(data, list(given[0].inputs()))
            formulas = [given[0].with_terms((Call("auto", (node,)),) for node in nodes)]
        contest = Contest(cv := make_splits(data, formulas, options), formulas)
        best, dataset = contest.best, cv.data.dataset
        try:
            fitted = with_means(contest.search_of(best).refit(best), dataset)
        except FitError:
            # A fit that is all but exact may not converge under a link that nobody asked for.
            if contest.automatic is None or contest.automatic.chosen_link(best) is None:
                raise
            return _with_settings(table, family=cv.family.name).open(given, search_and_refit)
        fitted = fitted if options.is_automatic else with_spreads(fitted, dataset)
        return with_findings(with_smearing(fitted, dataset), contest, table, written, unread)

    return table.open(given, search_and_refit)


def read_formulas(table: TrainingTable, texts: Sequence[str]) -> list[Formula]:
    """Each takes those of the table's parameters that it names, and without any is no curve."""
    if not isinstance(starts := table.parameters, Mapping) or not starts:
        return [table.formula(text) for text in texts]
    each = [{n: starts[n] for n in starts if n in parameter_names(text)} for text in texts]
    if unused := [str(name) for name in starts if not any(name in own for own in each)]:
        raise FormulaError(
            f"no formula uses the parameter {listing(unused)}.\n"
            "Check its spelling, or leave it out."
        )
    pairs = zip(texts, each, strict=True)
    return [replace(table, parameters=own or None).formula(text) for text, own in pairs]


def _with_settings(table: TrainingTable, **changes: object) -> TrainingTable:
    return replace(table, settings=msgspec.structs.replace(table.settings, **changes))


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


def names_a_column(table: TrainingTable, texts: Sequence[str]) -> bool:
    """Whether they are one text that is no formula. With parameters there must be one."""
    is_one = len(texts) == 1 and isinstance(texts[0], str) and table.parameters is None
    return is_one and ("~" not in texts[0] or texts[0] in table.source.columns)


def automatic_formula(table: TrainingTable, target: str, time: str | None) -> Formula:
    """The time that orders the folds is an input too, for trends and seasons."""
    name = target.strip().strip("`") if not table.source.find(target) else target
    formula = table.formula(f"{quote(table.source.resolve(name))} ~ 1 + auto(.)")
    if time is None or Name(time) in formula.outputs:
        return formula
    return formula.with_terms([*formula.terms, (Call("auto", (Name(time),)),)])


def _with_plan_columns(
    table: TrainingTable, options: SearchOptions
) -> tuple[TrainingTable, SearchOptions]:
    """With the column that decides the folds, as the table spells it."""
    named = {key: getattr(options.folds, key) for key in ("group", "time", "fold_column")}
    spelled = {key: table.source.resolve(name) for key, name in named.items() if name}
    folds = msgspec.structs.replace(options.folds, **spelled)
    want: Want = "clock" if folds.time else "category"
    columns = {folds.column: want} if folds.column else {}
    return replace(table, plan_columns=columns), replace(options, folds=folds)
