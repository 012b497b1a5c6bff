"""Whether a wide model with little or no penalty has one finite answer. Descent would not say."""

from functools import partial
from itertools import islice

import numpy as np

from leastwise.design.matrix import is_sparse, with_values
from leastwise.errors import FitError
from leastwise.families.family import Family
from leastwise.notes import listing
from leastwise.numeric import Matrix
from leastwise.solvers.descent.cost import Cost
from leastwise.solvers.descent.methods import conjugate_gradients
from leastwise.solvers.descent.objective import Likelihood, Point
from leastwise.solvers.solver import Undetermined
from leastwise.summary.batches import Batch, Batches
from leastwise.summary.sums import Sums

_PROBE_STEPS, _PROBE_TOLERANCE = 5_000, 1e-11
_LOST = 1e-3


def refuse_undetermined(cost: Cost, rows: Likelihood, coef: Matrix) -> None:
    """Solves for random coefficients from their own products with the Hessian at `coef`.

    What comes back is right but for its part along the directions in which the cost is flat.
    """
    scaling = cost.balanced
    shape, hessp = (len(coef), 1), cost.hessp
    if not cost.is_quadratic:
        shape, hessp = coef.shape, partial(rows.hessp, at=coef)
    planted = scaling.times(np.random.default_rng(0).normal(size=shape))
    point = Point(np.zeros(shape), 0.0, 0.0, -hessp(planted))
    goal = _PROBE_TOLERANCE * np.linalg.norm(scaling.transposed_times(point.gradient))
    for point in islice(conjugate_gradients(cost, hessp, point), _PROBE_STEPS):  # noqa: B020
        if np.linalg.norm(scaling.transposed_times(point.gradient)) <= goal:
            break
    lost = np.abs(scaling.solve(point.coef - planted)).max(axis=1)
    if lost.max() <= _LOST:
        return
    order = np.argsort(-lost, kind="stable")
    names = [cost.design.names[j] for j in order[: int((lost > _LOST * lost.max()).sum())]]
    cause = "depend on each other, or all but do"
    if rows.family.models_classes:
        cause = "separate the classes or depend on each other"
    raise Undetermined(
        f"the columns {listing(names)} {cause}, so the rows do not determine their "
        "coefficients.\nAdd --ridge 1, or a larger one, or leave out the term that the others "
        "imply. For up to 10,000 coefficients, --solver direct drops dependent columns by itself."
    )


def refuse_lopsided(batches: Batches, family: Family) -> None:
    """The usual separation in wide data: a rare word or level that some class never has."""
    above, below = batches.reduce(partial(_signs_by_outcome, family), "Checking").parts
    lopsided = np.zeros(len(above), bool)
    for one, other in ((above > 0, below > 0), (below > 0, above > 0)):
        # No row of some class is on one side of 0, and no row of the others on the other side.
        elsewhere = other.sum(axis=1, keepdims=True) > other
        lopsided |= (~one & ~elsewhere).any(axis=1) & (one | other).any(axis=1)
    if lopsided.any():
        names = batches.design.names[-len(lopsided) :]
        at_fault = listing([names[j] for j in np.flatnonzero(lopsided)])
        raise FitError(
            f"{family.separated.format(at_fault)}, so the best coefficients are infinite.\n"
            "Add --ridge 1 for a finite fit."
        )


def _signs_by_outcome(family: Family, batch: Batch) -> Sums:
    body, held = batch.x.body, family.outcomes(batch.y)
    if is_sparse(body):
        sides = [with_values(body, (sign * body.data > 0).astype(float)) for sign in (1, -1)]
    else:
        sides = [body > 0, body < 0]
    return Sums(tuple(side.T @ held for side in sides))
