"""A curve with parameters, fitted: its statistics, and its intervals from the profile."""

from collections.abc import Iterator
from functools import partial

import msgspec
import numpy as np

from leastwise.design.expression import check
from leastwise.design.rows import Rows
from leastwise.fitting.assemble import Provenance, assemble
from leastwise.fitting.instruments import finite
from leastwise.fitting.prepare import PreparedData
from leastwise.fitting.problem import problem_of
from leastwise.formula.terms import Formula
from leastwise.model.document import reaches
from leastwise.model.fitted import Fitted
from leastwise.notes import Note, listing
from leastwise.numeric import Matrix, Vector
from leastwise.solvers.curve.solver import solve_curve
from leastwise.summary.dataset import chunk_rows
from leastwise.summary.sums import Sums

# The symmetric interval misleads if an end is off by this share of its half-width.
_LOPSIDED = 0.5


def fit_curve(data: PreparedData, formula: Formula) -> Fitted:
    """By nonlinear least squares. Its errors are those of the linear model that touches it."""
    assert formula.curve is not None
    settings, (response,) = data.settings, data.responses
    check(formula.curve.at(np.ones(len(formula.curve.names)).tolist()))
    found = solve_curve(
        formula.curve, response, data.dataset, data.profile.weight, robust=settings.robust
    )
    problem = problem_of(found.rows, data.family, settings)
    fitted = assemble(problem, found.solution, Provenance.of(data, formula))
    statistics = fitted.statistics[0]
    if not settings.robust:
        # No parameter is an intercept, so there is no F test, but R² still compares with the mean.
        statistics = statistics | _explained(data, float(found.solution.deviance[0]), fitted)
        statistics |= {"f_statistic": None}
        statistics.pop("f_df_residual", None)
    notes = tuple(note for note in fitted.notes if note.code != "uncentred-r-squared")
    fitted = msgspec.structs.replace(
        fitted, estimates=found.point, statistics=[statistics], notes=notes
    )
    if not fitted.gives_errors:
        return fitted
    symmetric = reaches(fitted)[:, 0]
    ends = found.intervals(symmetric)
    profile = tuple((finite(low), finite(high)) for low, high in ends.tolist())
    notes += tuple(_interval_notes(fitted, ends, symmetric))
    return msgspec.structs.replace(fitted, profile=profile, notes=notes)


def _explained(data: PreparedData, error: float, fitted: Fitted) -> dict[str, float | None]:
    assert data.response_means is not None
    step = partial(_squares_about, data.responses[0], float(data.response_means[0]))
    (total,) = data.dataset.reduce(step, chunk_rows(1), "Scoring").parts
    n_rows = data.dataset.counts.observations
    df = n_rows - len(fitted.coef)
    return {
        "r_squared": 1 - error / total if total else None,
        "adj_r_squared": 1 - error / total * (n_rows - 1) / df if total and df else None,
    }


def _squares_about(response: str, mean: float, rows: Rows) -> Sums:
    squares = np.square(rows.values(response) - mean)
    return Sums((float(squares.sum() if rows.weights is None else squares @ rows.weights),))


def _interval_notes(fitted: Fitted, ends: Matrix, symmetric: Vector) -> Iterator[Note]:
    names, is_open = np.array(fitted.design.names), np.isinf(ends).any(axis=1)
    off = np.abs(ends - (fitted.estimates + np.outer(symmetric, [-1, 1]))).max(axis=1)
    if found := tuple(names[is_open].tolist()):
        message = (
            f"The rows set no limit to {listing(found)} on one side or both, so the standard "
            "errors understate the doubt. Add rows where the curve levels off, or simplify it."
        )
        yield Note("open-interval", message, found)
    if found := tuple(names[~is_open & (off > _LOPSIDED * symmetric)].tolist()):
        message = (
            f"The interval of {listing(found)} is far from the estimate ± 2 standard errors. Trust "
            "the interval: the errors, and the tests that rest on them, are rough."
        )
        yield Note("lopsided-interval", message, found)
