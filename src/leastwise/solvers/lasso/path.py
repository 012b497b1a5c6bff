"""Follows the lasso's minimum down a list of strengths."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from leastwise.errors import FitError
from leastwise.numeric import Indices, Matrix, Vector
from leastwise.solvers.lasso.active_set import ActiveSet
from leastwise.solvers.lasso.losses import Loss, Quadratic

_MOST_STEPS, _MOST_HALVINGS = 200, 60
# Moves are root mean squares of the change in eta. One that no longer shrinks here is rounding.
_LONGEST_MOVE, _SHORT_MOVE = 30, 1e-6
_ROUNDING = 1e-12
# The columns that a working set holds beside those in use: at least so many, or this share more.
_FEWEST_SPARE, _SPARE_SHARE = 100, 0.6
# How many strengths one pass may check, and how many coefficients they may have between them.
_MOST_CHECKED, _MOST_CHECKED_CELLS = 12, 2_000_000
_SLACK = 1e-10


@dataclass(frozen=True, slots=True, eq=False)
class Minimum:
    """At one strength, in standardised columns."""

    coef: Matrix  # by linear predictor and column
    loss: float  # without the penalties
    degrees_of_freedom: float
    steps: int  # of Newton's method, since the path began


@dataclass(frozen=True, slots=True, eq=False)
class Objective:
    """The loss, plus ridge·coef²/2, plus a strength times the columns' L1 weights."""

    loss: Loss
    ridge: Vector
    unit: float  # a change in the linear predictor that matters
    # What an expansion of the loss leaves out may be about this share of the objective.
    tolerance: float

    def pressures(self, coefs: Matrix) -> Matrix:
        """By set of coefficients and column: the least strength that would keep it at 0."""
        weights = self.loss.columns.l1_weights
        gradients = self.loss.gradients(coefs)[1] + self.ridge * coefs
        found: Matrix = np.abs(gradients).max(axis=1) / np.where(weights > 0, weights, np.inf)
        return found


def follow(objective: Objective, lassos: Sequence[float], start: Matrix) -> Iterator[Minimum]:
    """The minimum at each strength; FitError at the first that has none.

    Of many columns only a working set is solved for. A pass then checks, for several strengths
    at once, that no other column should have entered.
    """
    if start.size <= objective.loss.few:
        newton = _Newton(objective, np.arange(start.shape[1]), start, 0)
        yield from map(newton.minimise, lassos)
        return
    most = max(min(_MOST_CHECKED, _MOST_CHECKED_CELLS // start.size), 1)
    coef, pressures = start, objective.pressures(start[None])[0]
    done, steps, stride = 0, 0, most
    while done < len(lassos):
        working = _working_set(objective, coef, pressures)
        newton, found = _Newton(objective, working, coef, steps), []
        for lasso in lassos[done : done + stride]:
            try:
                found.append(newton.minimise(lasso))
            except FitError:
                if not found:
                    raise
                break
        seen = objective.pressures(np.array([minimum.coef for minimum in found]))
        outside = np.delete(seen, working, axis=1).max(axis=1, initial=0)
        missed = outside > np.array(lassos[done : done + len(found)]) * (1 + _SLACK)
        n_right = int(missed.argmax()) if missed.any() else len(found)
        yield from found[:n_right]
        last = min(n_right, len(found) - 1)
        coef, steps, done = found[last].coef, found[-1].steps, done + n_right
        # After a miss, the columns that caused it come first. So each round gains something.
        pressures = seen[last]
        stride = min(n_right + 2, most)


def _working_set(objective: Objective, coef: Matrix, pressures: Vector) -> Indices:
    """The columns in use, and those that press hardest to enter."""
    used = coef.any(axis=0) | (objective.loss.columns.l1_weights == 0)
    size = int(used.sum() + max(_FEWEST_SPARE // len(coef), _SPARE_SHARE * used.sum(), 1))
    order = np.argsort(-np.where(used, np.inf, pressures), kind="stable")
    return np.sort(order[:size])


class _Newton:
    """Proximal Newton steps on a working set. An expansion serves all the strengths near it."""

    def __init__(self, objective: Objective, working: Indices, start: Matrix, steps: int) -> None:
        self._objective, self._working, self._shape = objective, working, start.shape
        self._weights = np.tile(objective.loss.columns.l1_weights[working], len(start))
        self._ridge = np.tile(objective.ridge[working], len(start))
        self._coef, self._steps = start[:, working].ravel(), steps
        self._model = _Model(objective.loss.expanded(working, self._coef), self._ridge)
        if not self._model.is_finite:
            raise FitError(
                "the lasso starts from coefficients of 0, where this link gives no valid mean.\n"
                "Keep the intercept, or use the log link."
            )

    def minimise(self, lasso: float) -> Minimum:
        weights, last_move = lasso * self._weights, math.inf
        for step in range(_MOST_STEPS):
            model = self._model
            self._coef, loss, bend = model.minimise(weights, self._coef)
            move = self._move(model, bend)
            stalled = last_move / 2 < move < _SHORT_MOVE
            if stalled or self._has_arrived(model, weights, bend):
                return self._minimum(loss)
            if not step and (borrowed := self._borrow(weights)):
                return borrowed
            self._model, last_move = self._line_search(weights, move), move
            self._steps += 1
        raise _no_minimum()

    def _move(self, model: "_Model", bend: float) -> float:
        return math.sqrt(bend / model.curvature) / self._objective.unit

    def _has_arrived(self, model: "_Model", weights: Vector, bend: float) -> bool:
        """The third-order term is about the second-order one times the move."""
        tolerance = self._objective.tolerance
        if tolerance == math.inf:
            return True
        return self._move(model, bend) * bend <= tolerance * model.value(weights)

    def _borrow(self, weights: Vector) -> Minimum | None:
        """The minimum, if an expansion that other rows have paid for is near enough."""
        known = self._objective.loss.known_near(self._coef, self._model.hessian)
        if known is None or not (model := _Model(known, self._ridge)).is_finite:
            return None
        coef, loss, bend = model.minimise(weights, self._coef)
        if not self._has_arrived(model, weights, bend):
            return None
        self._model, self._coef = model, coef
        return self._minimum(loss)

    def _line_search(self, weights: Vector, move: float) -> "_Model":
        loss, centre = self._objective.loss, self._model.centre
        allowed = self._model.value(weights) * (1 + _ROUNDING)
        length = 1.0 if loss.is_quadratic else _LONGEST_MOVE / max(move, _LONGEST_MOVE)
        for _ in range(_MOST_HALVINGS):
            coef = self._coef if length == 1 else centre + length * (self._coef - centre)
            trial = _Model(loss.expanded(self._working, coef), self._ridge)
            # The loss is too rough to judge a very short step.
            if trial.is_finite and (trial.value(weights) <= allowed or move < _SHORT_MOVE):
                return trial
            length /= 2
        raise _no_minimum()

    def _minimum(self, loss: float) -> Minimum:
        coef = np.zeros(self._shape)
        coef[:, self._working] = self._coef.reshape(len(coef), -1)
        return Minimum(coef, max(loss, 0), self._model.degrees_of_freedom(), self._steps)


class _Model:
    """An expansion of the loss, with the ridge penalty added."""

    def __init__(self, expansion: Quadratic, ridge: Vector) -> None:
        self.centre, self.hessian, self._ridge = expansion.centre, expansion.hessian, ridge
        self.is_finite = math.isfinite(expansion.loss + self.hessian.trace())
        # About the sum of the rows' curvatures, since the columns have a mean square of 1.
        self.curvature = float(self.hessian.diagonal().max()) or 1.0
        if ridge.any():
            self.hessian = self.hessian + np.diag(ridge)
        self._value = expansion.loss + self._ridge_at(self.centre)
        self._gradient = expansion.gradient + ridge * self.centre
        self._active_set = ActiveSet(self.centre, self._gradient, self.hessian)

    def value(self, weights: Vector) -> float:
        """The objective at the centre."""
        return self._value + float(weights @ np.abs(self.centre))

    def minimise(self, weights: Vector, start: Vector) -> tuple[Vector, float, float]:
        """The minimum, the loss there, and step·Hessian·step for the step from the centre."""
        coef, gradient = self._active_set.minimise(weights, start)
        step = coef - self.centre
        slope, bend = float(step @ self._gradient), float(step @ (gradient - self._gradient))
        return coef, self._value + slope + bend / 2 - self._ridge_at(coef), max(bend, 0)

    def degrees_of_freedom(self) -> float:
        return self._active_set.degrees_of_freedom(self._ridge)

    def _ridge_at(self, coef: Vector) -> float:
        return float(self._ridge @ np.square(coef)) / 2


def _no_minimum() -> FitError:
    return FitError(
        "the lasso did not converge: some fitted means run to the edge of their range.\n"
        "Use a larger --lasso, or add --ridge 1."
    )
