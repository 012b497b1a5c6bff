"""The inner solve: the exact minimum of a loss's quadratic expansion plus a penalty."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from leastwise.errors import FitError
from leastwise.numeric import Indices, Matrix, Vector
from leastwise.penalties.penalty import Penalty
from leastwise.solvers.core.active_set import ActiveSet
from leastwise.solvers.core.hessian import Factor, Hessian
from leastwise.solvers.core.loss import Expansion

_MOST_ROUNDS, _MOST_RETURNS = 2_000, 3
_SLACK = 1e-9
_FLATTEST = 10  # errors by the true Hessian, over those by the steps'
_UNSOLVED = (
    "the monotone fit did not converge: its columns all but depend on each other.\n"
    "For a skewed input, write smooth(x) or log(x) in place of spline(x). Or add --ridge 1."
)


@dataclass(frozen=True, eq=False)
class Step:
    """From an expansion's point to the minimum."""

    expansion: Expansion
    hessian: Hessian
    penalty: Penalty
    point: Matrix
    factor: Factor  # over the coordinates that no kink or bound holds at 0
    # The inequalities that bind: their normals A, and a root of the inverse of Aᵀ·H⁻¹·A.
    binding: tuple[Matrix, Matrix] | None = None
    cuts: Matrix | None = None  # those of the normals that are the penalty's own, and no signs

    @cached_property
    def change(self) -> Matrix:
        return self.point - self.expansion.point

    @cached_property
    def _bend(self) -> Vector:
        bend: Vector = (self.change * (self.hessian @ self.change)).sum(axis=0)
        return np.maximum(bend, 0)

    @cached_property
    def saved(self) -> Vector:
        """By response: how much of the loss the step is expected to save."""
        found: Vector = -(self.change * self.expansion.gradient).sum(axis=0) - self._bend / 2
        return found

    @property
    def loss(self) -> float:
        """That which is expected at its end."""
        return max(self.expansion.loss - float(self.saved.sum()), 0)

    @cached_property
    def decrement(self) -> float:
        """Its squared length under the penalised Hessian."""
        return float(self._bend.sum() + np.vdot(self.change, self.penalty.gradient(self.change)))

    @cached_property
    def degrees_of_freedom(self) -> Vector:
        """As `Factor.degrees_of_freedom`, less what the binding inequalities take."""
        found = self.factor.degrees_of_freedom
        if self.binding is None:
            return found
        normals, rotated = self.binding[0] @ self.binding[1], self.penalty.rotated
        moves = self.factor.solve(normals)
        unpenalised = normals - self.penalty.gradient(moves)
        taken: Vector = (rotated(moves) * rotated(unpenalised)).sum(axis=1)
        return found - taken[: len(found)]

    @property
    def effective_df(self) -> float:
        """Of all the coordinates together, absorbed levels included."""
        absorbed = self.hessian.absorbed
        return float(self.degrees_of_freedom.sum()) + (absorbed.rank if absorbed else 0)

    def error_factor(self) -> Factor:
        """Of the Hessian that errors rest on. No bound or inequality that binds narrows them."""
        information = self.expansion.information
        if information is None and self.penalty.signs is None:
            return self.factor
        factor = (information or self.hessian).factor(self.penalty)
        if self.penalty.signs is not None:
            stepped = (self.expansion.hessian or self.hessian).factor(self.penalty)
            with suppress(np.linalg.LinAlgError):
                if np.linalg.norm(factor.root()) <= _FLATTEST * np.linalg.norm(stepped.root()):
                    return factor
        # Far from its free minimum, a robust or quantile loss may not curve up across a bound.
        return factor.on_face(self.factor.free)


def minimum(
    expansion: Expansion, hessian: Hessian, penalty: Penalty, guess: Matrix | None = None
) -> Step:
    """The step under all of the penalty but its inequalities. A `guess` near its end saves time.

    LinAlgError if a smooth penalty leaves the Hessian singular.
    """
    factor, centre = hessian.factor(penalty), expansion.point
    if penalty.l1 is None and penalty.signs is None:
        descent = -expansion.gradient - penalty.gradient(centre)
        return Step(expansion, hessian, penalty, centre + factor.solve(descent), factor)
    size = len(factor.reduced)
    origin = penalty.rotated(centre[:size])
    if factor.memo is None or factor.memo[0] is not centre:
        descent = -expansion.gradient - penalty.gradient(centre)
        # The active set judges rounding by the largest curvature, and a term's can be vast.
        units = np.ones(size)
        if penalty.blocks is not None:
            units /= np.sqrt(np.maximum(factor.reduced.diagonal() / hessian.curvature, 1))
        reduced = factor.reduced * units * units[:, None] if penalty.blocks else factor.reduced
        gradient = -factor.reduce(descent)[:, 0] * units
        active_set = ActiveSet(origin[:, 0] / units, gradient, reduced, penalty.signs)
        factor.memo = centre, descent, units, active_set
    _, descent, units, active_set = factor.memo
    weights = np.zeros(size) if penalty.l1 is None else penalty.l1 * units
    start = (origin if guess is None else penalty.rotated(guess[:size]))[:, 0] / units
    along = (active_set.minimise(weights, start) * units)[:, None]
    point = dense = penalty.rotated(along, back=True)
    if size < len(centre):
        point = centre + factor.extend(along - origin, descent)
        point[:size] = dense
    free, root = active_set.face()
    return Step(expansion, hessian, penalty, point, factor.on_face(free, root * units[free, None]))


def obeying(step: Step, cuts: Matrix | None = None) -> Step:
    """The minimum under the penalty's inequalities too, given that without them.

    Once the coordinates with a kink or a bound have their signs, those are more inequalities.
    Each round then frees the zeros whose slope passes their kink, which lowers the objective. The
    `cuts` of an earlier step save most of the search.
    """
    penalty, centre = step.penalty, step.expansion.point
    if penalty.violations is None:
        return step
    normals = penalty.violations(step.point[:, 0])
    if not normals.size:
        return step
    normals = normals if cuts is None or not cuts.size else cuts
    factor, size = step.hessian.factor(penalty), len(step.factor.reduced)
    l1, bounds = (np.zeros(size) if v is None else v for v in (penalty.l1, penalty.signs))
    kinked = (l1 > 0) | (bounds != 0)
    signs = np.sign(step.point[:size, 0]) * kinked
    seen, is_optimal = set[bytes](), False
    for _ in range(_MOST_ROUNDS):
        signed = np.flatnonzero(signs)
        face = factor.on_face(np.flatnonzero(~kinked | (signs != 0))) if kinked.any() else factor
        origin = centre.copy()
        origin[:size][kinked & (signs == 0)] = 0
        slope = _gradient_at(step, origin)
        slope[:size, 0] += l1 * signs
        sides = np.zeros((len(centre), len(signed)))
        sides[signed, np.arange(len(signed))] = signs[signed]
        known = np.hstack([sides, normals])
        point, known, multipliers, (held, root) = _project(
            face, origin - face.solve(slope), known, penalty
        )
        normals, pinned = known[:, len(signed) :], signed[held[held < len(signed)]]
        point[pinned] = 0
        descent = (normals @ multipliers[len(signed) :] - _gradient_at(step, point)[:, 0])[:size]
        slack = _SLACK * (l1 + np.abs(step.expansion.gradient[:size, 0]) + np.abs(slope[:size, 0]))
        at_zero = kinked & ((signs == 0) | np.isin(np.arange(size), pinned))
        entering = at_zero & (np.abs(descent) > l1 + slack) & (bounds * descent >= 0)
        # Where a zero meets an inequality the multipliers are not unique, and signs could cycle.
        # So the pinned keep theirs until the minimum is known, and are then only tidied away.
        is_optimal = is_optimal or not entering.any() or signs.tobytes() in seen
        seen.add(signs.tobytes())
        if not is_optimal:
            signs[entering] = np.sign(descent[entering])
        elif len(pinned):
            signs[pinned] = 0
        else:
            binding, cuts = (known[:, held], root), known[:, held[held >= len(signed)]]
            return replace(step, point=point, factor=face, binding=binding, cuts=cuts)
    raise FitError(_UNSOLVED)


def _gradient_at(step: Step, point: Matrix) -> Matrix:
    """Of the expansion plus the quadratic part of the penalty."""
    moved = step.hessian @ (point - step.expansion.point)
    return step.expansion.gradient + moved + step.penalty.gradient(point)


def _project(
    factor: Factor, target: Matrix, normals: Matrix, penalty: Penalty
) -> tuple[Matrix, Matrix, Vector, tuple[Indices, Matrix]]:
    """The nearest point that obeys; the normals, with those found on the way; their multipliers;
    and the face of those that bind. The dual problem has only bounds.
    """
    assert penalty.violations is not None
    moves = factor.solve(normals)
    multipliers: Vector = np.zeros(normals.shape[1])
    n_given, entries = len(multipliers), Counter(normal.tobytes() for normal in normals.T)
    while True:
        gram = normals.T @ moves
        units = np.where(gram.diagonal() > 0, gram.diagonal(), np.inf) ** -0.5
        zeros, slack = np.zeros(len(units)), (normals.T @ target)[:, 0] * units
        dual = ActiveSet(zeros, slack, gram * units * units[:, None], zeros + 1)
        try:
            # Inequalities that are opposite but for rounding leave it without a minimum.
            with np.errstate(over="raise"):
                multipliers = dual.minimise(
                    zeros, np.append(multipliers, zeros[len(multipliers) :])
                )
        except (FloatingPointError, FitError):
            raise FitError(_UNSOLVED) from None
        point = target + moves @ (multipliers * units)[:, None]
        keys = [normal.tobytes() for normal in normals.T]
        known = set(keys)
        new = [a for a in penalty.violations(point[:, 0]).T if a.tobytes() not in known]
        if not new:
            held, root = dual.face()
            return point, normals, multipliers * units, (held, root * units[held, None])
        # Those that no longer bind would pile up by thousands. One that keeps returning stays.
        stays = (multipliers > 0) | np.array([entries[key] > _MOST_RETURNS for key in keys], bool)
        stays[:n_given] = True
        entries.update(normal.tobytes() for normal in new)
        added, multipliers = np.array(new).T, multipliers[stays]
        normals = np.hstack([normals[:, stays], added])
        moves = np.hstack([moves[:, stays], factor.solve(added)])
