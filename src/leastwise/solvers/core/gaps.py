"""What the gaps between the intercepts of ordered classes add to a Hessian."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from leastwise.design.sandwich import Sandwich
from leastwise.families.ordinal import Cumulative
from leastwise.numeric import Matrix
from leastwise.numeric.sparse import is_sparse, placed
from leastwise.solvers.core.hessian import Hessian
from leastwise.summary.batches import Batch


@dataclass(frozen=True, slots=True, eq=False)
class WithGaps:
    """Second derivatives, summed over rows."""

    common: Sandwich  # by the coefficients that all linear predictors share
    cross: Matrix  # by column and gap
    own: Matrix  # by two gaps

    @classmethod
    def of(cls, common: Sandwich, batch: Batch, found: Cumulative) -> Self:
        cross = batch.x.T @ batch.weighted(found.with_common_change())
        return cls(common, cross[:, 1:], found.total(batch.weights)[1:, 1:])

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.common + other.common, self.cross + other.cross, self.own + other.own
        )


def bordered(hessian: Hessian, gaps: slice, border: Matrix, own: Matrix) -> Hessian:
    """The Hessian with its empty rows and columns at `gaps` filled. `border` is by coordinate."""
    dense, cross, size = hessian.dense.copy(), hessian.cross, len(hessian.dense)
    dense[:, gaps], dense[gaps] = border[:size], border[:size].T
    dense[gaps, gaps] = own
    if cross is not None and is_sparse(cross):
        from scipy.sparse import csr_array

        cross = cross + placed(csr_array(border[size:].T), gaps.start, size).T
    elif cross is not None:
        cross = np.array(cross)
        cross[:, gaps] = border[size:]
    return replace(hessian, dense=dense, cross=cross)
