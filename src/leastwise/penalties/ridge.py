"""Ridge, in the solver's columns."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from leastwise.design.design import Design
from leastwise.design.expansion import Expansion
from leastwise.design.matrix import FEW_COLUMNS
from leastwise.numeric import Mask, Matrix, Vector
from leastwise.numeric.double import Double
from leastwise.numeric.sparse import as_dense
from leastwise.strengths import Ridge
from leastwise.summary.moments import Moments

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class RidgePenalty:
    """strength·(‖slopes @ w‖² + (intercept @ w)²)/2. It is false if the strength is 0."""

    strength: float
    slopes: Any  # a vector for a diagonal, or a dense or sparse matrix
    intercept: Matrix | None = None  # one row, if it is penalised
    # What rounding took from the rows of `exact_root`, for iterative refinement.
    remainder: Matrix | None = None

    def __bool__(self) -> bool:
        return bool(self.strength)

    def __matmul__(self, coef: Matrix) -> Matrix:
        """The gradient, without forming a square matrix."""
        root = self.slopes
        found = np.square(root)[:, None] * coef if root.ndim == 1 else root.T @ (root @ coef)
        if self.intercept is not None:
            found += self.intercept.T @ (self.intercept @ coef)
        return np.asarray(self.strength * found)

    @cached_property
    def centred_diagonal(self) -> Vector:
        """That of the Hessian once the columns are centred, which parts them from the intercept."""
        squares = self.slopes * self.slopes
        diagonal = squares if squares.ndim == 1 else squares.sum(axis=0)
        diagonal[0] += self.intercept is not None
        return np.asarray(self.strength * diagonal)

    def exact_root(self) -> Double:
        """As `root`, without the strength."""
        rows = np.diag(self.slopes) if self.slopes.ndim == 1 else as_dense(self.slopes)
        rows = rows if self.intercept is None else np.vstack([self.intercept, rows])
        return Double.of(rows) if self.remainder is None else Double(rows, self.remainder)

    @cached_property
    def root(self) -> Matrix:
        """Rows to stack under the design: the penalty is half their squared error."""
        if not self:
            return np.empty((0, len(self.slopes)))
        return math.sqrt(self.strength) * self.exact_root().hi

    @cached_property
    def hessian(self) -> Matrix:
        """As a dense matrix."""
        return self.root.T @ self.root


def ridge_penalty(ridge: Ridge, design: Design, moments: Moments | None) -> RidgePenalty:
    """For columns with these moments, which a strength of 0 does not need."""
    if not ridge.value or moments is None:
        return RidgePenalty(0.0, np.zeros(len(design.columns)))
    has_intercept = design.intercept and ridge.penalize_intercept
    if ridge.standardize:
        # Shifting has already centred the inputs of powers and products at their means, and the
        # intercept of centred columns is the prediction at their means.
        slopes, intercept = (
            np.where(unit_free(design), 1.0, moments.deviations),
            moments.means[None],
        )
        slopes[: design.intercept], remainder = 0, None
    else:
        slopes, intercept, remainder = _once(_as_printed, design)
    if remainder is not None and not has_intercept:
        remainder = remainder[design.intercept :]
    return RidgePenalty(ridge.value, slopes, intercept if has_intercept else None, remainder)


def unit_free(design: Design) -> Mask:
    """Which columns ridge takes as they are, and not as if scaled to a deviation of 1."""
    return _once(_unit_free, design)


def _unit_free(design: Design) -> Mask:
    if not design.pieces:
        return np.zeros(len(design.columns), bool)
    return np.array([design.is_unit_free(column) for column in design.columns])


def _as_printed(design: Design) -> tuple[Any, Matrix, Matrix | None]:
    """The rows that give the user's own slopes and intercept, and any remainder of them all."""
    first, expansion = int(design.intercept), Expansion(design)
    if len(design.columns) <= FEW_COLUMNS:
        exact = expansion.dense()
        return exact.hi[first:], exact.hi[:1], exact.lo
    printed = expansion.sparse()
    slopes, diagonal = printed[first:], np.pad(printed.diagonal()[first:], (first, 0))
    return slopes if slopes.nnz > slopes.shape[0] else diagonal, printed[:1].toarray(), None


def _once(work: Callable[[Design], T], design: Design) -> T:
    """A search asks for each fold and strength, and a design is too large to hash."""
    memo: dict[str, Any] = vars(design)
    if work.__name__ not in memo:
        memo[work.__name__] = work(design)
    found: T = memo[work.__name__]
    return found
