"""Runs the iterative solver that was asked for, and explains how it went."""

import sys
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from leastwise.descent_options import STOCHASTIC, WITH_RATE, GradientDescent
from leastwise.design.expansion import Expansion
from leastwise.errors import FitError, OptionError
from leastwise.notes import Note, counted, listing
from leastwise.numeric import Matrix
from leastwise.solvers.descent import methods
from leastwise.solvers.descent.cost import Cost, NarrowCost, Point, Printed
from leastwise.solvers.solution import Solution, SolverReport

_MOST_STEPS = {"gd": 20_000, "momentum": 20_000, "sgd": 2_000, "adam": 2_000}
_MOST_STEPS_OTHERWISE, _MOST_STEPS_ON_SUMMARY = 5_000, 100_000
_PATH_COEFFICIENTS = 50
# Up to about 100 every step is kept, and after that one for each 2% more.
_PATH_SPACING = 1.02
_BLOWN_UP = 1e8
_RESTARTS = 4


class _Rates(NamedTuple):
    used: float
    advised: float
    stable: float  # beyond it, full-batch steps can grow without end


class Descent:
    """One run of a method on a cost, until it has `arrived`, diverges or runs out of steps."""

    def __init__(
        self,
        cost: Cost,
        asked: GradientDescent,
        arrived: Callable[[Point], bool],
        start: Matrix | None = None,
    ) -> None:
        """FitError if it diverges."""
        self._cost, self._asked = cost, asked
        self._rates: _Rates | None = None
        self._scaling: methods.Scaling = cost.balanced
        if asked.method in WITH_RATE:
            self._scaling = cost.standardised() if asked.standardize else Printed(cost.design)
            self._rates = self._choose_rates()
        start = self._start() if start is None else start
        with np.errstate(all="ignore"):
            self.point = self._before = cost.at(start)  # the last, and the one a step earlier
            self._values = [self.point.value]  # at the start, and after each step
            self._path = {0: start} if start.size <= _PATH_COEFFICIENTS else {}
            self.converged = arrived(self.point)
            self._follow(arrived)
        if not self.converged:
            self._refuse_divergence()

    @property
    def steps(self) -> int:
        return len(self._values) - 1

    def report(self) -> SolverReport:
        problem, path = self._cost.problem, []
        outputs = problem.design.output_variables[-problem.n_predictors :]
        scales, shifts = np.array([(y.scale, y.shift) for y in outputs]).T
        kept = self._path and self._path | {self.steps: self.point.coef}
        if kept:
            expansion = Expansion(problem.design)
            for coef in kept.values():
                printed = expansion.times(coef) / scales
                printed[0] += shifts
                path.append(tuple(printed.T.ravel().tolist()))
        with np.errstate(over="ignore"):
            costs = np.array(self._values) / self._cost.moments.weight / scales[0] / scales[0]
        return SolverReport(
            self._asked.method,
            problem.rows.dataset.passes,
            self.steps,
            self.converged,
            tuple(np.minimum(costs, sys.float_info.max).tolist()),
            None if self._rates is None else self._rates.used,
            tuple(path),
            tuple(kept),
        )

    def notes(self, error: float | None = None) -> list[Note]:
        """`error` is the largest relative one of a coefficient, where that is known."""
        asked, rates, notes = self._asked, self._rates, []
        if rates is not None and asked.rate is not None:
            advice = f"Try --rate {rates.advised:.3g}, or leave the rate to be chosen."
            if self._oscillates(rates):
                message = f"At the rate {rates.used:g} the steps overshoot and oscillate. {advice}"
                notes.append(Note("oscillating", message))
            elif not self.converged and rates.used < rates.advised / 3:
                message = f"The rate {rates.used:g} is too small to arrive in time. {advice}"
                notes.append(Note("rate-too-small", message))
        if self.converged:
            return notes
        if not asked.standardize:
            remedy = "Allow more steps with --max-iter, or leave out --no-standardize."
        elif rates is not None:
            remedy = "Allow more steps with --max-iter, or use --solver lbfgs or direct."
        else:
            remedy = (
                "Give more steps with --max-iter, a larger --tol or --ridge, or --solver direct."
            )
        steps = counted(self.steps, "epoch" if asked.method in STOCHASTIC else "step")
        distance = "" if error is None else f" (one is off by {error:.2g} times its size)"
        message = (
            f"{asked.method} did not converge in {steps}. The coefficients are not the best "
            f"fit{distance}, so they have no standard errors or tests. {remedy}"
        )
        return [Note("not-converged", message), *notes]

    def _follow(self, arrived: Callable[[Point], bool]) -> None:
        """Conjugate gradients drift, so a true evaluation checks them, and they may start again."""
        cost, method, values, due = self._cost, self._asked.method, self._values, 1
        most = _MOST_STEPS.get(method, _MOST_STEPS_OTHERWISE)
        if isinstance(cost, NarrowCost) and cost.is_quadratic and method in ("gd", "momentum"):
            most = _MOST_STEPS_ON_SUMMARY
        most = self._asked.max_iter or most
        for _ in range(_RESTARTS if method == "cg" else 1):
            if self.converged or self.steps >= most or not np.isfinite(values[-1]):
                break
            for point in self._points():
                self._before, self.point, self.converged = self.point, point, arrived(point)
                values.append(point.value)
                if self._path and self.steps >= due:
                    self._path[self.steps], due = point.coef, int(self.steps * _PATH_SPACING)
                if self.converged or self.steps >= most or self._blew_up:
                    break
            if method == "cg":
                self.point = cost.at(self.point.coef)
                values[-1], self.converged = self.point.value, arrived(self.point)

    def _points(self) -> Iterator[Point]:
        cost, asked, point = self._cost, self._asked, self.point
        if self._rates is None:
            return (methods.cg if asked.method == "cg" else methods.lbfgs)(cost, point)
        known = cost, self._scaling, self._rates.used
        if asked.method not in STOCHASTIC:
            inertia = methods.INERTIA if asked.method == "momentum" else 0.0
            adaptive = asked.rate is None and not cost.is_bounded
            return methods.gradient_descent(*known, inertia, adaptive, point)
        size, is_adam = self._batch_size(), asked.method == "adam"
        # Adam's steps do not shrink with the gradient, so even a given rate is only its first.
        adaptive = is_adam or asked.rate is None
        return methods.stochastic_descent(
            *known, point, size=size, seed=asked.seed, is_adam=is_adam, adaptive=adaptive
        )

    @property
    def _blew_up(self) -> bool:
        return not self._values[-1] <= _BLOWN_UP * self._values[0] < np.inf

    def _batch_size(self) -> int:
        return self._asked.batch_size or min(max(32, self._cost.batches.n_rows // 256), 4_096)

    def _choose_rates(self) -> _Rates:
        cost, method = self._cost, self._asked.method
        curvature = cost.steepest_curvature(self._scaling) or 1.0
        advised, stable = 1 / curvature, 2 / curvature
        if method == "momentum":
            stable *= 1 + methods.INERTIA
        elif method == "adam":
            advised = 0.1 * float(cost.spreads.max()) / curvature**0.5
        elif method == "sgd":
            # A small batch can be much more curved than all the rows together.
            advised /= 1 + len(cost.design.columns) / self._batch_size()
        return _Rates(self._asked.rate or advised, advised, stable)

    def _start(self) -> Matrix:
        cost, given = self._cost, self._asked.start
        if given is None and (self._rates is None or not cost.is_bounded):
            return cost.null_model()
        design, shape = cost.design, (cost.problem.n_predictors, len(cost.design.columns))
        if given is not None and len(given) != shape[0] * shape[1]:
            each = f", for each of {shape[0]} outputs" if shape[0] > 1 else ""
            raise OptionError(
                f"--start has {counted(len(given), 'value')}, but the model has "
                f"{counted(shape[0] * shape[1], 'coefficient')}.\n"
                f"Give them in this order: {listing(design.names)}{each}."
            )
        printed = np.zeros(shape[::-1]) if given is None else np.reshape(given, shape).T
        if design.outputs:
            printed[0] -= [y.shift for y in design.outputs]
            printed *= [y.scale for y in design.outputs]
        return printed if given is None else Printed(design).times(printed)

    def _refuse_divergence(self) -> None:
        rates, values = self._rates, self._values
        if not np.isfinite(values[0]):
            raise FitError(
                "the cost at the start is too large to compute with.\n"
                "Use a smaller --start, or divide the largest column by a constant."
            )
        if rates is None:
            if self._blew_up:
                raise FitError(
                    f"{self._asked.method} diverged: the columns are too nearly dependent.\n"
                    "Use --solver direct, or a larger --ridge."
                )
            return
        # A classifier's gradient is bounded, so its cost jumps about instead of exploding.
        rising = max(values[-10:]) > values[0]
        if self._cost.is_quadratic:
            rising |= len(values) > 1 and values[-1] > values[-2] * (1 + 1e-9)
        is_unstable = rates.used > rates.stable and self._asked.method != "adam"
        if self._blew_up or (rising and is_unstable):
            batches = " for full batches" if self._asked.method == "sgd" else ""
            raise FitError(
                f"the descent diverged: at the rate {rates.used:g} the cost had grown by step "
                f"{self.steps:,}. The largest stable rate{batches} is "
                f"{_rounded_down(rates.stable):.3g}.\n"
                f"Use --rate {rates.advised:.3g}, or leave the rate to be chosen."
            )

    def _oscillates(self, rates: _Rates) -> bool:
        if rates.used <= 1.5 * rates.advised or not self.steps or self._asked.method == "adam":
            return False
        last, before = (
            self._scaling.transposed_times(p.gradient) for p in (self.point, self._before)
        )
        # Momentum swings by design, and sgd's cost is noisy, so there only failure counts.
        turned = np.vdot(last, before) < 0
        if self.converged:
            return bool(turned) and self._asked.method == "gd"
        return bool(turned or (np.diff(self._values[-10:]) > 0).any())


def refuse_unconverged(solution: Solution, asked: GradientDescent | None) -> None:
    """Raise a FitError if a descent stopped short, unless the user set its number of steps."""
    said = {note.code: note.message for note in solution.notes}
    if "not-converged" in said and not (asked and asked.max_iter):
        cause, _, remedy = said["not-converged"].rpartition(". ")
        of_rate = said.get("oscillating") or said.get("rate-too-small")
        raise FitError(
            f"{cause}.\n{of_rate or remedy} With --max-iter, the last step is kept as it is."
        )


def _rounded_down(value: float) -> float:
    """To three digits."""
    unit = 10 ** (np.floor(np.log10(value)) - 2)
    return float(np.floor(value / unit * (1 + 1e-12)) * unit)
