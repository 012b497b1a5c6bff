"""One formula, fitted."""

from functools import partial

from leastwise.checks.run import checked, expect_checks
from leastwise.fitting.absorbed_levels import without_uninformative_levels
from leastwise.fitting.assemble import Provenance, assemble
from leastwise.fitting.prepare import OpenData, PreparedData, prepare
from leastwise.fitting.table import TrainingTable
from leastwise.formula.terms import Formula
from leastwise.model.fitted import Fitted
from leastwise.model.prediction.predict import check_threshold
from leastwise.solvers.choose import choose_solver, solve
from leastwise.solvers.problem import Problem


def fit(table: TrainingTable, formula: Formula, *, check: bool = False) -> Fitted:
    """The model that minimises the family's loss over the table's usable rows, plus any penalty.

    With `check`, its notes say what is wrong with the residuals.
    """
    return table.open([formula], partial(fit_open, formula=formula, check=check))


def fit_open(data: OpenData, formula: Formula, *, check: bool = False) -> Fitted:
    """As `fit`, for a table that is open already."""
    if check:
        expect_checks(data.dataset)
    data = without_uninformative_levels(prepare(data, formula), formula)
    fitted = fit_prepared(data, formula)
    return checked(fitted, data.dataset) if check else fitted


def fit_prepared(data: PreparedData, formula: Formula) -> Fitted:
    """As `fit`, for data that is prepared already."""
    problem = build_problem(data, formula)
    solver = choose_solver(problem)
    solution = solve(solver, problem)
    return assemble(problem, solution, Provenance.of(data, formula))


def build_problem(data: PreparedData, formula: Formula) -> Problem:
    """The formula's columns, with the family and the penalties."""
    rows = data.resolved or data.training_rows(data.design(formula))
    check_threshold(rows.design, data.settings.threshold)
    return Problem(rows, data.family, data.settings)
