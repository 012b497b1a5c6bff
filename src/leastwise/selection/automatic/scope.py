"""How large a search the table leaves room for."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from leastwise.selection.automatic.inputs import KNOTS, Input
from leastwise.selection.search import CrossValidation

# Curves get fewer knots to stay near the first count of coefficients. Past the second, categories
# are left out, the largest first; and if that is not enough there is no search.
_USUAL_COEFFICIENTS, _MOST_COEFFICIENTS = 700, 2_000
_ROWS_PER_KNOT, _LEAST_KNOTS = 4, 4
_MANY_LEVELS = 100
LEAST_ROWS = 15


@dataclass(frozen=True, slots=True, eq=False)
class Scope:
    """The inputs that there is room for, the knots of a curve, and the effort to spend."""

    inputs: list[Input]
    knots: int
    crowded_out: list[Input]
    rounds: int = 3  # of screening for pairs
    most_splits: int | None = None
    detail: bool = False

    @classmethod
    def of(cls, cv: CrossValidation, inputs: Sequence[Input]) -> "Scope | None":
        """None if there is no room, or too little to go by."""
        classes, n_rows = cv.data.class_levels, cv.data.dataset.counts.used
        n_predictors = 1 if classes is None else len(classes.levels) - 1
        if not inputs or n_rows < LEAST_ROWS:
            return None
        n_curves = sum(not found.levels for found in inputs)
        # The largest category costs little, for its levels are eliminated.
        dense = sorted((i for i in inputs if i.levels), key=lambda found: found.size)[:-1]
        crowded_out = []
        while (2 * n_curves + sum(i.size for i in dense)) * n_predictors > _MOST_COEFFICIENTS:
            if not dense or dense[-1].size < _MANY_LEVELS:
                return None
            crowded_out.append(dense.pop())
        room = _USUAL_COEFFICIENTS // n_predictors - sum(found.size for found in dense)
        least = min(
            _LEAST_KNOTS, max(_MOST_COEFFICIENTS // 2 // n_predictors // (n_curves or 1), 2)
        )
        sizes = np.array([found.size for found in inputs if not found.levels])
        knots = min(KNOTS, max(n_rows // _ROWS_PER_KNOT, least))
        while knots > least and np.minimum(sizes, knots).sum() > room:
            knots -= 1
        return cls([i for i in inputs if i not in crowded_out], knots, crowded_out)
