"""Rough costs of the ways to solve, in the floating-point operations of a matrix product."""

from leastwise import limits
from leastwise.design.design import Design
from leastwise.design.matrix import FEW_COLUMNS
from leastwise.summary.dataset import Dataset

# A few seconds. Standard errors and the check for dependent columns are worth that much.
_AFFORDABLE = 1e11
_TYPICAL_PASSES = 150
# A pass waits for memory, so an entry costs far more than its four operations.
_DENSE_ENTRY, _SPARSE_ENTRY, _COEFFICIENT = 25, 60, 500
_MOST_DUAL_ROWS = 5_000


def is_wide(dataset: Dataset, design: Design) -> bool:
    """Whether a design is too wide for the direct way. The rows must have been counted."""
    n, size = dataset.counts.used, n_coefficients(design)
    if size > limits.DENSE_COLUMNS.most:
        return True
    if len(design.columns) <= FEW_COLUMNS:
        return False
    direct = n * size**2 + 10 * size**3
    return len(design.columns) > n or direct > max(_AFFORDABLE, _iterative(dataset, design))


def dual_is_cheaper(dataset: Dataset, design: Design) -> bool:
    n = dataset.counts.used
    cheap = _dual(dataset, design) < max(_AFFORDABLE / 10, _iterative(dataset, design))
    return cheap and n < min(len(design.columns), _MOST_DUAL_ROWS)


def steps_before_dual(dataset: Dataset, design: Design) -> int:
    """How many steps to try first, for half its cost: on many tables a few dozen arrive."""
    dual = _dual(dataset, design)
    return int(dual / 2 / pass_cost(dataset, design)) if dual > _AFFORDABLE / 10 else 0


def n_coefficients(design: Design) -> int:
    """How many are solved for together."""
    return len(design.columns) * (1 if design.classes is None else len(design.classes.levels) - 1)


def pass_cost(dataset: Dataset, design: Design) -> float:
    entries = dataset.row_entries(design)
    price = _DENSE_ENTRY if entries >= len(design.columns) else _SPARSE_ENTRY
    return price * entries * dataset.counts.used + _COEFFICIENT * n_coefficients(design)


def _dual(dataset: Dataset, design: Design) -> float:
    n = dataset.counts.used
    return n**2 * dataset.row_entries(design) + n**3


def _iterative(dataset: Dataset, design: Design) -> float:
    return _TYPICAL_PASSES * pass_cost(dataset, design)
