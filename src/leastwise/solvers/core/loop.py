"""The one loop. It minimises any loss plus any penalty, and is the same in any units.

    repeat:
        expand the loss to second order              (one pass)
        retune the penalty's strengths by REML       (no pass)
        step to the minimum of the two together      (no pass)
        search along that step, or for a curve among ever more damped ones

It stops when a step no longer moves the linear predictors. The loss would be a poor guide: it also
stops changing where classes are separated, while the linear predictors of those rows go on growing.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Generic, TypeAlias, TypeVar

import numpy as np

from leastwise.numeric import Matrix, Vector
from leastwise.penalties.penalty import Penalty
from leastwise.solvers.core.hessian import Hessian
from leastwise.solvers.core.inner import Step, minimum, obeying
from leastwise.solvers.core.loss import Expansion, Loss, RowsLoss
from leastwise.solvers.core.reml import Reml, Stride
from leastwise.solvers.core.trust_region import TrustRegion

L = TypeVar("L", bound=Loss)
L_co = TypeVar("L_co", bound=Loss, covariant=True)

# Moves are root mean squares of the change in eta, relative to eta itself where that passes this.
_LARGE_ETA = 3
_LONGEST_MOVE, _SHORT_MOVE = 30, 1e-6
# Moves that no longer shrink, this near the tolerance, are rounding. So is this share of eta.
_NEAR_TOLERANCE, _OF_ETA = 1e3, 1e-5
# An old Hessian is kept while each step is at most this share of the one before.
_GOOD_CONTRACTION, _ASSUMED_CONTRACTION = 0.4, 0.1
_MOST_HALVINGS, _ROUNDING = 40, 1e-12
# Newton's step gains half of what the slope promises. One by the expected curvature can be twice
# too long, and would then swing from side to side while gaining next to nothing.
_SUFFICIENT_DECREASE = 0.2
# A finite fit rarely needs more Hessians than the first, while separated classes never stop.
_HESSIANS_BEFORE_CHECK, MOST_HESSIANS = 14, 200
# A robust loss's true Hessian takes over from the safe one after a move this short.
_NEAR_MOVE = 0.02
# Where that is indefinite, it takes the least of these shares of the safe one that will do. The
# safe one alone would creep off a saddle for hundreds of steps.
_SAFE_PARTS = 0.0, 0.03, 0.1, 0.3
# A squared error that is a smaller share of the one it was taken from has lost too many digits.
_SAFE_SHARE, _LEAST_DISPERSION = 1e-6, 1e-22
_LEAST_NOISE = 1e-7  # of eta, in other families: with less, the steps would chase rounding
# What one expansion is trusted with: a squared distance in standard errors for each degree of
# freedom, and a fall in the logarithm of a strength.
_TRUSTED_DISTANCE, _LONGEST_FALL = 10.0, 4.0
# The effect of a level with two far rows can drift for ever along a flat stretch of a robust loss.
_HESSIANS_BEFORE_DRIFT, _DRIFT = 60, 1e-3
# So can a strength that hardly matters. By then a change of so many degrees of freedom is none.
_SLOW_STRENGTHS = 0.01


@dataclass(frozen=True, slots=True)
class Precision:
    """When to stop: at a short enough move or decrement, once the strengths have settled."""

    move: float = 0.0
    decrement: float = 0.0  # the squared length of a step, in standard errors
    longest_move: float = math.inf  # that a short decrement may stop at
    strengths: float = math.inf  # a change of them, in degrees of freedom
    most_retunings: int = 0  # for one Hessian; with none, the strengths stay
    # Further steps with one Hessian, each of which costs only a gradient.
    reuses: int = 0
    # Whether REML allows for the curvature's change with the strengths, as Laplace's method does.
    laplace: bool = False
    sizes: Vector | None = None  # with these, the steps keep within a `TrustRegion`


@dataclass(frozen=True, slots=True, eq=False)
class Minimum(Generic[L_co]):
    """Where the loop ended. Only one that did not converge may have no `last_step`."""

    loss: L_co
    point: Matrix
    expansion: Expansion
    last_step: Step | None
    iterations: int
    converged: bool
    dispersion: Vector
    start: "Minimum[L_co] | None" = None  # of a robust or a quantile loss: the run that led to it

    @property
    def step(self) -> Step:
        assert self.last_step is not None
        return self.last_step

    @property
    def penalty(self) -> Penalty:
        return self.step.penalty

    @property
    def value(self) -> float:
        """The loss at the point."""
        return self.step.loss if self.converged else self.expansion.loss


Fit: TypeAlias = Minimum[RowsLoss]


def minimise(
    loss: L,
    penalty: Penalty,
    start: Matrix | Expansion,
    precision: Precision,
    *,
    guess: Matrix | None = None,
    hessian: Hessian | None = None,
    check_separation: Callable[[], None] | None = None,
    most_hessians: int = MOST_HESSIANS,
) -> Minimum[L]:
    """The minimum, from a point or its expansion. `hessian` estimates one to begin with.

    `guess` is near the end of the first step. `check_separation` is called if the steps go on long.
    """
    if not isinstance(start, Expansion):
        start = loss.expand(start, curvature=hessian is None)
    here, metric = start, start.hessian or hessian
    tuner, step = _Tuner(loss, precision), None
    trials = _halvings if precision.sizes is None else TrustRegion(precision.sizes).trials
    last_move, iteration, n_hessians, age = math.inf, 0, 0, 0
    while math.isfinite(here.loss):
        iteration, age = iteration + 1, age + 1
        if fresh := here.hessian is not None:
            hessian, n_hessians, age = here.hessian, n_hessians + 1, 0
            if n_hessians == _HESSIANS_BEFORE_CHECK and check_separation is not None:
                check_separation()
            # A curve's Jacobian changes too much for the first to measure its moves.
            metric = metric if precision.sizes is None else hessian
        assert hessian is not None
        assert metric is not None
        try:
            exact = last_move < _NEAR_MOVE and not loss.family.is_likelihood
            step = _newton_step(here, hessian, penalty, guess, exact)
            step = tuner.obeying(tuner.retuned(step, n_hessians) if fresh else step)
        except np.linalg.LinAlgError:
            if fresh:
                break
            here = loss.expand(here.point, curvature=True)
            continue
        penalty, guess = step.penalty, step.point
        move = _move(step, metric, loss.unit) if precision.move < math.inf else 0.0
        is_short = _is_short(step, move, last_move, precision, tuner.dispersion)
        if loss.family.is_least_squares and precision.move == math.inf:
            is_short = tuner.keeps_digits(step)
        if not loss.family.is_likelihood and n_hessians > _HESSIANS_BEFORE_DRIFT:
            is_short |= 0 < move < _DRIFT
        if is_short and tuner.may_stop(fresh):
            return Minimum(loss, step.point, here, step, iteration, True, tuner.dispersion)
        if n_hessians >= most_hessians:
            break
        # With an old Hessian, each step shrinks the next by about the same ratio.
        ratio = move if fresh else move / last_move if iteration > 1 else _ASSUMED_CONTRACTION
        renew = is_short or age >= precision.reuses
        renew |= precision.move > 0 and (
            ratio >= _GOOD_CONTRACTION or move * ratio <= precision.move / 2
        )
        moved = _line_search(loss, step, move, renew, trials(step, move))
        if moved is None and fresh:
            break
        moved = moved or loss.expand(here.point, curvature=True)
        if moved.hessian is None and precision.move and penalty.is_smooth:
            hessian = _bfgs_update(hessian, here, moved)
        tuner.follow(moved, step)
        here, last_move = moved, move or math.inf
    return Minimum(loss, here.point, here, step, iteration, False, tuner.dispersion)


class _Tuner:
    """Keeps REML in step with the loop."""

    def __init__(self, loss: Loss, precision: Precision) -> None:
        self._loss, self._precision = loss, precision
        self._reml = Reml(loss.n_rows if isinstance(loss, RowsLoss) else math.inf)
        self.dispersion: Vector = np.ones(1)
        # Whether the latest Hessian changed no strength; and whether it may be the last.
        self._is_steady, self._is_trusted, self._is_refined = True, False, False
        self._stride = Stride()
        self._obeyed: tuple[Step, Step] | None = None

    def retuned(self, step: Step, n_hessians: int) -> Step:
        """The step at better strengths, if the expansion can be trusted to choose them."""
        precision, family = self._precision, self._loss.family
        if (pearson := step.expansion.pearson) is not None:
            if not family.is_likelihood:
                # What a step saves of such a loss says nothing of its Pearson's statistic.
                self._reml = replace(self._reml, least_dispersion=pearson / self._reml.n_rows)
            elif not family.is_least_squares:
                noise = (_LEAST_NOISE * self._loss.unit) ** 2 * step.hessian.curvature
                self._reml = replace(self._reml, least_dispersion=noise / self._reml.n_rows)
            self.dispersion = self._reml.dispersion(step)
        if step.penalty.blocks is None or not precision.most_retunings:
            self._is_steady = True
            return step
        wanted = max(precision.strengths, _SLOW_STRENGTHS * (n_hessians > _HESSIANS_BEFORE_DRIFT))
        tolerance, most, fall = wanted, precision.most_retunings, math.inf
        if not family.is_least_squares:
            tolerance, fall = max(tolerance, 0.1 ** (n_hessians - 1)), _LONGEST_FALL
            # The first is safe, for at the null model the curvature is the same in every row.
            if n_hessians > 1 and not self._is_near(step, _TRUSTED_DISTANCE):
                most = 0
        step, n_changes, size = self._reml.maximise(step, tolerance, most, fall, self._stride)
        self.dispersion, is_settled = self._reml.dispersion(step), size < wanted
        self._is_steady = family.is_least_squares or (is_settled and not n_changes)
        reach = _TRUSTED_DISTANCE * precision.strengths
        self._is_trusted = is_settled and precision.reuses > 0 and self._is_near(step, reach)
        return step

    def obeying(self, step: Step) -> Step:
        """The step under the penalty's inequalities too, starting from those that bound last."""
        if self._obeyed is None or self._obeyed[0] is not step:
            self._obeyed = step, obeying(step, self._obeyed[1].cuts if self._obeyed else None)
        return self._obeyed[1]

    def may_stop(self, fresh: bool) -> bool:
        return self._is_steady if fresh else self._is_trusted

    def keeps_digits(self, step: Step) -> bool:
        """For least squares, whose expansion is exact. A fit all but exact needs one more."""
        pearson = step.expansion.pearson
        if pearson is None or self._is_refined:
            return True
        if (2 * step.saved < (1 - _SAFE_SHARE) * pearson).all():
            return True
        self._reml = replace(self._reml, least_dispersion=_LEAST_DISPERSION * pearson)
        self._is_refined = True
        return False

    def follow(self, here: Expansion, step: Step) -> None:
        """After a step, which Laplace's method takes a pass to allow for."""
        loss = self._loss
        if self._precision.laplace and isinstance(loss, RowsLoss):
            found = loss.log_det_gradient(here.point, step.factor)
            self._reml = replace(self._reml, log_det_gradient=found)

    def _is_near(self, step: Step, reach: float) -> bool:
        noise = self.dispersion[0] or math.inf
        return bool(self.obeying(step).decrement < reach * (1 + step.effective_df) * noise)


def _newton_step(
    here: Expansion, hessian: Hessian, penalty: Penalty, guess: Matrix | None, exact: bool
) -> Step:
    """With `exact`, by the loss's true Hessian, or by a positive definite one near it."""
    if exact and here.information is not None:
        for part in _SAFE_PARTS:
            dense = part * hessian.dense + (1 - part) * here.information.dense
            near = replace(hessian, dense=dense)
            with suppress(np.linalg.LinAlgError):
                near.factor(penalty).solve(here.gradient)
                return minimum(here, near, penalty, guess)
    return minimum(here, hessian, penalty, guess)


def _move(step: Step, metric: Hessian, unit: float) -> float:
    """By the first Hessian, which sees the rows that later ones give no weight; and by the latest,
    in which a far row hides no other.
    """
    size = metric.length(step.expansion.point) / unit
    by_first = metric.length(step.change) / unit / max(size / _LARGE_ETA, 1)
    if step.hessian is metric:
        return by_first
    size = step.hessian.length(step.expansion.point) / unit
    return max(by_first, step.hessian.length(step.change) / unit / max(size * _OF_ETA, 1))


def _is_short(
    step: Step, move: float, last_move: float, precision: Precision, dispersion: Vector
) -> bool:
    stalled = last_move / 2 < move < min(_NEAR_TOLERANCE * precision.move, _SHORT_MOVE)
    if move < precision.move or stalled:
        return True
    may_stop = precision.decrement > 0 and move <= precision.longest_move
    return may_stop and step.decrement <= precision.decrement * dispersion[0]


def _halvings(step: Step, move: float) -> Iterator[tuple[float, Matrix]]:
    """Ever smaller shares of a step, with the points that they lead to."""
    for length in _LONGEST_MOVE / max(move, _LONGEST_MOVE) * 0.5 ** np.arange(_MOST_HALVINGS):
        yield length, step.point if length == 1 else step.expansion.point + length * step.change


@np.errstate(over="ignore", invalid="ignore")  # a wild step fails the test of descent
def _line_search(
    loss: Loss, step: Step, move: float, curvature: bool, trials: Iterable[tuple[float, Matrix]]
) -> Expansion | None:
    """The expansion at the first of the trials that lowers the objective enough."""
    here, penalty = step.expansion, step.penalty
    if loss.family.is_least_squares:
        return replace(loss.expand(step.point, curvature=False), hessian=step.hessian)

    def slope(at: Expansion) -> float:
        kinks = penalty.kinked(step.point) - penalty.kinked(here.point)
        return float(np.vdot(step.change, at.gradient + penalty.gradient(at.point))) + kinks

    value, promised = here.loss + penalty.value(here.point), -slope(here)
    rounding = 2 * _ROUNDING * abs(value)
    for length, point in trials:
        trial = loss.expand(point, curvature=curvature)
        if not math.isfinite(trial.loss):
            continue
        gain = value - trial.loss - penalty.value(point) + rounding
        # A start that breaks an inequality promises nothing.
        if gain >= _SUFFICIENT_DECREASE * length * promised or promised < 0:
            return trial
        # With counts in the millions the loss is too rough for a short step, but its slope is not.
        if move < _SHORT_MOVE and abs(slope(trial)) < promised / 2:
            return trial
    return None


def _bfgs_update(hessian: Hessian, before: Expansion, after: Expansion) -> Hessian:
    """The least change that agrees with how the gradient changed over a step."""
    step, seen = (after.point - before.point).ravel(), (after.gradient - before.gradient).ravel()
    if hessian.cross is not None or step @ seen <= 0:
        return hessian
    expected = hessian.dense @ step
    change = np.outer(seen, seen / (step @ seen)) - np.outer(expected, expected / (step @ expected))
    return Hessian(hessian.dense + change, hessian.curvature)
