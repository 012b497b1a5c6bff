"""Runs the iterative solver that was asked for, and explains how it went."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from leastwise.descent_options import STOCHASTIC, WITH_RATE, GradientDescent
from leastwise.design.expansion import Expansion
from leastwise.errors import FitError, OptionError
from leastwise.notes import Note, counted, listing
from leastwise.numeric import Matrix
from leastwise.solvers.descent.cost import Cost, Squares
from leastwise.solvers.descent.methods import INERTIA, conjugate_gradients, gradient_descent, lbfgs
from leastwise.solvers.descent.objective import Likelihood, Point
from leastwise.solvers.descent.stochastic import Adam, MiniBatches
from leastwise.solvers.descent.trace import Method, Trace, follow
from leastwise.solvers.scaling import Printed, Scaling
from leastwise.solvers.solution import Solution, SolverReport

_MOST_STEPS = {"gd": 20_000, "momentum": 20_000, "sgd": 2_000, "adam": 2_000}
_MOST_STEPS_OTHERWISE, _MOST_STEPS_ON_SUMMARY = 5_000, 100_000


@dataclass(frozen=True, slots=True)
class Rates:
    used: float
    advised: float
    stable: float  # beyond it, full-batch steps can grow without end


class Descent:
    """One method on one cost."""

    def __init__(self, cost: Cost, asked: GradientDescent, rows: Likelihood | None) -> None:
        """`rows` is what sgd and adam draw from."""
        self._cost, self._asked, self._rows = cost, asked, rows
        self._rates: Rates | None = None
        self._scaling: Scaling = cost.balanced
        if asked.method in WITH_RATE:
            self._scaling = cost.standardised() if asked.standardize else Printed(cost.design)
            self._rates = self._choose_rates()

    def run(self, arrived: Callable[[Point], bool], start: Matrix | None = None) -> Trace:
        cost, asked = self._cost, self._asked
        most = _MOST_STEPS.get(asked.method, _MOST_STEPS_OTHERWISE)
        if isinstance(cost.objective, Squares) and asked.method in ("gd", "momentum"):
            most = _MOST_STEPS_ON_SUMMARY
        start = self._start() if start is None else start
        most, drifts = asked.max_iter or most, asked.method == "cg"
        trace = follow(cost, self._method(), start, arrived, most, drifts=drifts)
        if not trace.converged:
            self._refuse_divergence(trace)
        return trace

    def report(self, trace: Trace, passes: int) -> SolverReport:
        design = self._cost.design
        outputs = design.output_variables[-self._cost.problem.n_predictors :]
        scales, shifts = np.array([(y.scale, y.shift) for y in outputs]).T
        path = []
        expansion = Expansion(design) if trace.path else None
        for coef in trace.path.values():
            assert expansion is not None
            printed = expansion.times(coef) / scales
            printed[0] += shifts
            path.append(tuple(printed.T.ravel().tolist()))
        with np.errstate(over="ignore"):
            costs = np.array(trace.values) / self._cost.moments.weight / scales[0] / scales[0]
        return SolverReport(
            self._asked.method,
            passes,
            trace.steps,
            trace.converged,
            tuple(np.minimum(costs, sys.float_info.max).tolist()),
            None if self._rates is None else self._rates.used,
            tuple(path),
            tuple(trace.path),
        )

    def notes(self, trace: Trace, error: float | None = None) -> list[Note]:
        """`error` is the largest relative one of a coefficient, where that is known."""
        asked, rates, notes = self._asked, self._rates, []
        if rates is not None and asked.rate is not None:
            advice = f"Try --rate {rates.advised:.3g}, or leave the rate to be chosen."
            if self._oscillates(trace, rates):
                message = f"At the rate {rates.used:g} the steps overshoot and oscillate. {advice}"
                notes.append(Note("oscillating", message))
            elif not trace.converged and rates.used < rates.advised / 3:
                message = f"The rate {rates.used:g} is too small to arrive in time. {advice}"
                notes.append(Note("rate-too-small", message))
        if trace.converged:
            return notes
        if not asked.standardize:
            remedy = "Raise --max-iter, or leave out --no-standardize."
        elif rates is not None:
            remedy = "Raise --max-iter, or use --solver lbfgs or direct."
        else:
            remedy = "Raise --max-iter or --tol, use a larger --ridge, or use --solver direct."
        steps = counted(trace.steps, "epoch" if asked.method in STOCHASTIC else "step")
        distance = "" if error is None else f" (one is off by {error:.2g} times its size)"
        message = (
            f"{asked.method} did not converge in {steps}. The coefficients are not the best "
            f"fit{distance}, so they have no standard errors or tests. {remedy}"
        )
        return [Note("not-converged", message), *notes]

    def _method(self) -> Method:
        cost, asked, rates = self._cost, self._asked, self._rates
        if asked.method == "cg":
            return partial(conjugate_gradients, cost, cost.hessp)
        if rates is None:
            return partial(lbfgs, cost)
        if asked.method not in STOCHASTIC:
            inertia = INERTIA if asked.method == "momentum" else 0.0
            adaptive = asked.rate is None and not cost.is_bounded
            return partial(gradient_descent, cost, self._scaling, rates.used, inertia, adaptive)
        assert self._rows is not None
        batches = MiniBatches(cost, self._rows, self._scaling, self._batch_size(), asked.seed)
        adam = Adam() if asked.method == "adam" else None
        # Adam's steps do not shrink with the gradient, so even a given rate is only its first.
        return partial(batches.descend, rates.used, adam, adam is not None or asked.rate is None)

    def _batch_size(self) -> int:
        assert self._rows is not None
        return self._asked.batch_size or min(max(32, self._rows.batches.n_rows // 256), 4_096)

    def _choose_rates(self) -> Rates:
        cost, method = self._cost, self._asked.method
        curvature = cost.steepest_curvature(self._scaling) or 1.0
        advised, stable = 1 / curvature, 2 / curvature
        if method == "momentum":
            stable *= 1 + INERTIA
        elif method == "adam":
            advised = 0.1 * float(cost.spreads.max()) / curvature**0.5
        elif method == "sgd":
            # A small batch can be much more curved than all the rows together.
            advised /= 1 + len(cost.design.columns) / self._batch_size()
        return Rates(self._asked.rate or advised, advised, stable)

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

    def _refuse_divergence(self, trace: Trace) -> None:
        rates, values = self._rates, trace.values
        if not np.isfinite(values[0]):
            raise FitError(
                "the cost at the start is too large to compute with.\n"
                "Use a smaller --start, or divide the largest column by a constant."
            )
        if rates is None:
            if trace.blew_up:
                raise FitError(
                    f"{self._asked.method} diverged: the columns are too nearly dependent.\n"
                    "Use --solver direct, or a larger --ridge."
                )
            return
        # A classifier's gradient is bounded, so its cost jumps about instead of exploding.
        rising = max(values[-10:]) > values[0]
        if self._cost.is_quadratic:
            rising |= len(values) > 1 and values[-1] > values[-2] * (1 + 1e-9)
        if trace.blew_up or (rising and rates.used > rates.stable and self._is_constant()):
            batches = " for full batches" if self._asked.method == "sgd" else ""
            raise FitError(
                f"the descent diverged: at the rate {rates.used:g} the cost had grown by step "
                f"{trace.steps:,}. The largest stable rate{batches} is "
                f"{_rounded_down(rates.stable):.3g}.\n"
                f"Use --rate {rates.advised:.3g}, or leave the rate to be chosen."
            )

    def _is_constant(self) -> bool:
        return self._asked.method != "adam"

    def _oscillates(self, trace: Trace, rates: Rates) -> bool:
        if rates.used <= 1.5 * rates.advised or not trace.steps or not self._is_constant():
            return False
        last, before = (
            self._scaling.transposed_times(point.gradient) for point in (trace.point, trace.before)
        )
        # Momentum swings by design, and sgd's cost is noisy, so there only failure counts.
        turned = np.vdot(last, before) < 0
        if trace.converged:
            return bool(turned) and self._asked.method == "gd"
        return bool(turned or (np.diff(trace.values[-10:]) > 0).any())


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
