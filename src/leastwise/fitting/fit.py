"""One formula, fitted."""

from dataclasses import replace
from functools import partial

from leastwise.checks.proportional_odds import with_odds_checked
from leastwise.checks.run import checked, expect_checks
from leastwise.errors import FitError, OptionError
from leastwise.fitting.assemble import Provenance, assemble
from leastwise.fitting.means import with_means
from leastwise.fitting.prepare import OpenData, PreparedData, prepare
from leastwise.fitting.problem import check_errors, problem_of
from leastwise.fitting.residuals import with_smearing, with_spreads
from leastwise.fitting.table import TrainingTable
from leastwise.fitting.uninformative import (
    USUAL_STEPS,
    without_separated_rows,
    without_uninformative_levels,
)
from leastwise.formula.terms import Formula
from leastwise.model.fitted import Fitted
from leastwise.model.prediction.predict import check_threshold
from leastwise.solvers.choose import solve
from leastwise.solvers.problem import Problem


def fit(table: TrainingTable, formula: Formula, *, check: bool = False) -> Fitted:
    """The model that minimises the family's loss over the table's usable rows, plus any penalty.

    With `check`, its notes say what is wrong with the residuals.
    """
    return table.open([formula], partial(fit_open, formula=formula, check=check))


def fit_open(data: OpenData, formula: Formula, *, check: bool = False) -> Fitted:
    """As `fit`, for a table that is open already."""
    if check or data.settings.se != "classical":
        expect_checks(data.dataset)
    if formula.instruments or formula.curve:
        check_least_squares(data, formula)
    data = without_uninformative_levels(prepare(data, formula), formula)
    if formula.instruments:
        from leastwise.fitting.instruments import fit_with_instruments

        fitted = fit_with_instruments(data, formula)
    elif formula.curve:
        from leastwise.fitting.curve import fit_curve

        fitted = fit_curve(data, formula)
    else:
        fitted, data = _fit_unseparated(data, formula)
    fitted = checked(fitted, data.dataset) if check else fitted
    # Where the formula is resolved already, only the first rows may have been profiled.
    fitted = with_means(fitted, data.dataset, None if data.resolved else data.profile)
    return with_smearing(with_spreads(fitted, data.dataset), data.dataset)


def check_least_squares(data: OpenData, formula: Formula) -> None:
    """Refuse the options that instruments and curves do not take."""
    settings = data.settings
    rivals = {
        f"--family {settings.family}": settings.family not in (None, "gaussian"),
        f"--link {settings.link}": settings.link not in (None, "identity"),
        "--firth": settings.firth,
        "--robust": settings.robust and formula.instruments,
        "--quantile": settings.quantile,
        "--ridge": settings.ridge.strength,
        "--lasso": settings.lasso,
        "--increasing or --decreasing": settings.increasing or settings.decreasing,
        "--missing fill": settings.missing == "fill",
        f"--solver {settings.solver}": settings.solver not in ("auto", "direct"),
    }
    what, why = "instruments", "the two stages give the effect only as plain least squares"
    if formula.curve:
        what, why = "curves", "their parameters are fitted by least squares or --robust"
    for rival in (name for name, given in rivals.items() if given):
        raise OptionError(f"{what} cannot be combined with {rival}: {why}.\nLeave it out.")
    if data.classes is not None or len(data.outputs) > 1:
        raise OptionError(
            f"{what} take one response of numbers.\n"
            'Fit each by itself; for the chance of a class, write I(y == "yes").'
        )


def _fit_unseparated(data: PreparedData, formula: Formula) -> tuple[Fitted, PreparedData]:
    """The model and its rows. Only a fit that fails, or that drags on, can have separated ones."""
    try:
        fitted = fit_prepared(data, formula)
    except FitError:
        if (rest := without_separated_rows(data, build_problem(data, formula))) is None:
            raise
    else:
        is_slow = fitted.listed.start and fitted.solver.iterations > USUAL_STEPS
        if not (is_slow and (rest := without_separated_rows(data, build_problem(data, formula)))):
            return fitted, data
    return _fit_unseparated(without_uninformative_levels(rest, formula), formula)


def fit_prepared(data: PreparedData, formula: Formula, *, mixed: bool = True) -> Fitted:
    """As `fit`, for data that is prepared already. `mixed` is as in `Problem`."""
    problem = build_problem(data, formula)
    problem = problem if mixed else replace(problem, mixed=False)
    check_errors(problem, data.settings)
    try:
        solution = solve(problem)
    except FitError as error:
        raise _naming_far_value(error, data) from None
    if not solution.report.converged:
        from leastwise.solvers.descent.run import refuse_unconverged

        refuse_unconverged(solution, data.settings.descent)
    provenance = Provenance.of(data, formula)
    fitted = assemble(problem, solution, provenance)
    return with_odds_checked(fitted, data.dataset, provenance.structure.clusters)


def _naming_far_value(error: FitError, data: PreparedData) -> FitError:
    """The error with the first far value among the inputs, which is its likeliest cause."""
    for text in (text for text in data.far_inputs if text not in data.responses):
        middle = data.far_inputs[text]
        low, _, high = data.profile.spread(text)
        cause, _, remedy = error.message.partition("\n")
        return FitError(
            f"{cause} {text} reaches {max(low, high, key=lambda end: abs(end - middle)):.3g}, "
            f"while most of its values lie near {middle:.3g}.\nIf that is a mistake, correct it, "
            f"or leave the row out with --where. {remedy}"
        )
    return error


def build_problem(data: PreparedData, formula: Formula) -> Problem:
    """The formula's columns, with the family and the penalties."""
    rows = data.resolved or data.training_rows(data.design(formula))
    check_threshold(rows.design, data.settings.threshold)
    return problem_of(rows, data.family, data.settings)
