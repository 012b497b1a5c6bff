"""Rough costs of the ways to solve, in the floating-point operations of a matrix product."""

from leastwise import limits
from leastwise.design.matrix import FEW_COLUMNS
from leastwise.solvers.problem import Problem

# A few seconds. Standard errors and the check for dependent columns are worth that much.
_AFFORDABLE = 1e11
_TYPICAL_PASSES = 150
# A pass waits for memory, so an entry costs far more than its four operations.
_DENSE_ENTRY, _SPARSE_ENTRY, _COEFFICIENT = 25, 60, 500
_MOST_DUAL_ROWS = 5_000


def is_wide(problem: Problem) -> bool:
    """Whether a problem is too wide for a direct solve to be the cheaper way."""
    size, n_columns = n_coefficients(problem), len(problem.design.columns)
    if size > limits.DENSE_COLUMNS.most:
        return True
    if n_columns <= FEW_COLUMNS:
        return False
    n_rows = problem.rows.n_rows
    direct = n_rows * size**2 + 10 * size**3
    return n_columns > n_rows or direct > max(_AFFORDABLE, _iterative(problem))


def dual_is_cheaper(problem: Problem) -> bool:
    """Whether to solve for one number a row, in place of one a column."""
    cheap = _dual(problem) < max(_AFFORDABLE / 10, _iterative(problem))
    return cheap and problem.rows.n_rows < min(len(problem.design.columns), _MOST_DUAL_ROWS)


def steps_before_dual(problem: Problem) -> int:
    """How many steps to try first, for half its cost: on many tables a few dozen arrive."""
    dual = _dual(problem)
    return int(dual / 2 / pass_cost(problem)) if dual > _AFFORDABLE / 10 else 0


def n_coefficients(problem: Problem) -> int:
    """How many are solved for together."""
    classes = None if problem.family.orders_classes else problem.design.classes
    return len(problem.design.columns) * (1 if classes is None else len(classes.levels) - 1)


def pass_cost(problem: Problem) -> float:
    """Of one product with X and one with its transpose."""
    entries = problem.rows.dataset.row_entries(problem.design)
    price = _DENSE_ENTRY if entries >= len(problem.design.columns) else _SPARSE_ENTRY
    return price * entries * problem.rows.n_rows + _COEFFICIENT * n_coefficients(problem)


def _dual(problem: Problem) -> float:
    n_rows = problem.rows.n_rows
    return n_rows**2 * problem.rows.dataset.row_entries(problem.design) + n_rows**3


def _iterative(problem: Problem) -> float:
    return _TYPICAL_PASSES * pass_cost(problem)
