"""Ridge, as blocks of a quadratic penalty."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import msgspec
import numpy as np

from leastwise.design.design import Design
from leastwise.design.expansion import Expansion
from leastwise.design.matrix import FEW_COLUMNS
from leastwise.numeric import Mask, Vector
from leastwise.penalties.quadratic import PenaltyBlock, QuadraticPenalty
from leastwise.strengths import Ridge
from leastwise.summary.moments import Moments

T = TypeVar("T")


def ridge_blocks(ridge: Ridge, design: Design, moments: Moments) -> tuple[PenaltyBlock, ...]:
    """A block for the intercept, if it is penalised, and one for the other coefficients."""
    if not ridge.value:
        return ()
    if ridge.standardize:
        # Shifting has already centred the inputs of powers and products at their means, and the
        # intercept of centred columns is the prediction at their means.
        slopes = slice(int(design.intercept), None)
        scales = np.where(unit_free(design), 1.0, moments.deviations)
        top = PenaltyBlock(slice(None), moments.means[None], 1.0)
        rest = PenaltyBlock(slopes, scales[slopes], 1.0)
    else:
        top, rest = _once(_as_printed, design)
    blocks = (top, rest) if design.intercept and ridge.penalize_intercept else (rest,)
    return tuple(replace(block, strength=ridge.value) for block in blocks)


def standardised_diagonal(ridge: Ridge, design: Design, moments: Moments) -> Vector:
    """The diagonal of ridge's Hessian once the columns are centred, for which it has no more."""
    on_slopes = msgspec.structs.replace(ridge, penalize_intercept=False)
    diagonal = QuadraticPenalty(
        len(design.columns), ridge_blocks(on_slopes, design, moments)
    ).diagonal()
    if design.intercept and ridge.penalize_intercept:
        diagonal[0] = ridge.value
    return diagonal


def unit_free(design: Design) -> Mask:
    """Which columns ridge takes as they are, and not as if scaled to a deviation of 1."""
    return _once(_unit_free, design)


def _unit_free(design: Design) -> Mask:
    if not design.pieces:
        return np.zeros(len(design.columns), bool)
    return np.array([design.is_unit_free(column) for column in design.columns])


def _as_printed(design: Design) -> tuple[PenaltyBlock, PenaltyBlock]:
    """The blocks that shrink the user's own coefficients."""
    first, expansion = int(design.intercept), Expansion(design)
    if len(design.columns) <= FEW_COLUMNS:
        exact = expansion.dense()
        top, rest = (
            PenaltyBlock(slice(None), rows.hi, 1.0, rows.lo) for rows in (exact[:1], exact[first:])
        )
        return top, rest
    printed = expansion.sparse()
    slopes = printed[first:, first:]
    root = slopes if slopes.nnz > slopes.shape[0] else slopes.diagonal()
    top = PenaltyBlock(slice(None), printed[:1].toarray(), 1.0)
    return top, PenaltyBlock(slice(first, None), root, 1.0)


def _once(work: Callable[[Design], T], design: Design) -> T:
    """A search asks for each fold and strength, and a design is too large to hash."""
    memo: dict[str, Any] = vars(design)
    if work.__name__ not in memo:
        memo[work.__name__] = work(design)
    found: T = memo[work.__name__]
    return found
