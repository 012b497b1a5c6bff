"""Which solver a problem gets, and what none can do."""

from leastwise import limits
from leastwise.design.matrix import FEW_COLUMNS
from leastwise.errors import OptionError
from leastwise.families.binomial import Logistic
from leastwise.families.pinball import Pinball
from leastwise.numeric import Matrix
from leastwise.solvers.direct.solver import Direct
from leastwise.solvers.problem import TYPICAL_PASSES, Problem, Solver, Undetermined
from leastwise.solvers.solution import Solution

# Up to this many coefficients, dependent columns are worth the wait for a direct solve.
_DIRECT_RESCUE = 4_000
# A few seconds' operations. Standard errors and the check for dependent columns are worth that.
_AFFORDABLE = 1e11


def choose_solver(problem: Problem) -> Solver:
    """The solver for a problem; OptionError if what it asks for does not go together."""
    _check(problem)
    size, family = problem.n_coefficients, problem.family
    if family.is_least_squares and problem.is_plain and size <= FEW_COLUMNS and not problem.descent:
        return Direct()
    # These load late, to spare a small table's plain fit forty modules.
    from leastwise.solvers.core.solver import Newton
    from leastwise.solvers.descent.solver import NarrowDescent, Wide
    from leastwise.solvers.quantile.solver import MOST_COLUMNS, Simplex

    if isinstance(family, Pinball):
        is_exact = not (problem.has_levels_or_terms or problem.monotone) and size <= MOST_COLUMNS
        return Simplex() if is_exact else Newton(is_wide=problem.has_levels_or_terms)
    may_be_wide = problem.method == "auto" and size > FEW_COLUMNS and family.is_likelihood
    if not problem.is_plain or family.orders_classes:
        if problem.features == ["absorbed effects"] and family.is_least_squares:
            return Direct(is_wide=True)
        wide = may_be_wide and bool(problem.lasso) and _is_wide(problem)
        return Newton(is_wide=wide or problem.has_levels_or_terms)
    if problem.descent:
        narrow = len(problem.design.columns) <= FEW_COLUMNS and size <= 4 * FEW_COLUMNS
        return NarrowDescent() if narrow else Wide(is_wide=True)
    if may_be_wide and not problem.firth and _prefers_wide(problem, size):
        return Wide(is_wide=True)
    return _exact(problem)


def solve(problem: Problem, start: Matrix | None = None) -> Solution:
    """The solution, by the solver that suits the problem."""
    try:
        return choose_solver(problem).solve(problem, start)
    except Undetermined:
        if problem.descent or problem.n_coefficients > _DIRECT_RESCUE:
            raise
        return _exact(problem).solve(problem)


def _exact(problem: Problem) -> Solver:
    from leastwise.solvers.core.solver import Newton

    return Direct() if problem.family.is_least_squares else Newton()


def _check(problem: Problem) -> None:
    family, ridge, method = problem.family, problem.ridge, problem.method
    if method in ("pinv", "cg") and family.is_likelihood and not family.is_least_squares:
        raise OptionError(f"--solver {method} is for least squares.\nUse --solver auto or lbfgs.")
    if method not in ("auto", "direct") and (features := problem.features):
        raise OptionError(
            f"{features[0]} cannot be combined with --solver {method}.\nLeave --solver out."
        )
    if problem.firth and (features := problem.features):
        raise OptionError(f"--firth cannot be combined with {features[0]}.\nLeave one of them out.")
    if problem.firth and type(family) is not Logistic:
        raise OptionError(
            f"--firth is for two classes with the logit link, not the {family.name} "
            f"family with the {family.link.name} link.\nUse --ridge."
        )
    if problem.lasso and ridge.strength and ridge.penalize_intercept and not ridge.standardize:
        raise OptionError(
            "--lasso cannot be combined with a ridge penalty on the raw intercept.\n"
            "Standardise the ridge penalty, or leave the intercept free."
        )
    if family.orders_classes and (ridge.penalize_intercept or not problem.design.intercept):
        raise OptionError(
            "the thresholds of ordered classes are their intercept, so it must be there, and free."
            "\nLeave out the 0 or -1 of the formula, and any penalty on the intercept."
        )
    is_joint = problem.n_slopes > 1
    if problem.design.absorbed and is_joint:
        raise OptionError(
            "absorbed effects take one linear predictor, not one for each class.\n"
            "Write the category as a term, with factor()."
        )
    if problem.design.absorbed and ridge.penalize_intercept:
        raise OptionError(
            "with absorbed effects there is no intercept to penalise.\nLeave that option out."
        )
    if problem.directions and is_joint:
        raise OptionError(
            "--increasing and --decreasing cannot be combined with more than two classes, whose "
            "probabilities cannot all move one way.\nModel one class against the rest."
        )


def _prefers_wide(problem: Problem, size: int) -> bool:
    # Only the direct way gives robust errors, or drops the columns that too few rows leave over.
    if problem.needs_root:
        return size > limits.DENSE_COLUMNS.most
    surplus = len(problem.design.columns) > problem.rows.n_rows
    if surplus and not problem.ridge.strength and size <= _DIRECT_RESCUE:
        return False
    return _is_wide(problem)


def _is_wide(problem: Problem) -> bool:
    """Whether a problem is too wide for a direct solve to be the cheaper way."""
    size, n_columns = problem.n_coefficients, len(problem.design.columns)
    if size > limits.DENSE_COLUMNS.most:
        return True
    n_rows = problem.rows.n_rows
    direct, iterative = n_rows * size**2 + 10 * size**3, TYPICAL_PASSES * problem.pass_cost
    return n_columns > FEW_COLUMNS and (n_columns > n_rows or direct > max(_AFFORDABLE, iterative))
