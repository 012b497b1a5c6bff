"""Two-stage least squares, from one summary of the inputs, the instruments and the response."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from leastwise.design.stages import Stages
from leastwise.errors import FitError
from leastwise.notes import counted, listing
from leastwise.numeric import Indices, Matrix, Vector
from leastwise.numeric.double import Double
from leastwise.solvers.direct.linear import LinearFit, solve_linear
from leastwise.solvers.direct.rank import Decomposition, Dependence, decompose
from leastwise.solvers.direct.solver import absorbed_solution, linear_solution
from leastwise.solvers.direct.within import Within
from leastwise.solvers.problem import Problem
from leastwise.solvers.solution import Solution, SolverReport
from leastwise.strengths import Ridge
from leastwise.summary.moments import column_noise
from leastwise.summary.qr import QRSummary, triangle


@dataclass(frozen=True, eq=False)
class TwoStage:
    """Z is the exogenous columns and the instruments, which come first in the joint design."""

    stages: Stages
    summary: QRSummary  # of the joint design, less any absorbed effects
    noise: Vector
    within: Within | None

    @classmethod
    def of(cls, stages: Stages, joint: Problem) -> Self:
        """`joint` has the joint design's listed columns, `beside` its absorbed effects."""
        if (within := joint.within) is not None:
            return cls(stages, within.summary, within.noise, within)
        summary = joint.linear.summary
        noise = column_noise(joint.design, np.linalg.norm(summary.r, axis=0))
        return cls(stages, summary, noise, None)

    @cached_property
    def first(self) -> Decomposition:
        """Of Z. Its `rotated` holds all the joint columns, projected on Z."""
        r, size = self.summary.r, self.stages.instruments.stop
        return decompose(np.hstack([r[:, :size], r]), self.noise[:size])

    @cached_property
    def instruments(self) -> Indices:
        """Those that add something to the columns before them."""
        return np.setdiff1d(np.r_[self.stages.instruments], self.first.dependence.aliased)

    @cached_property
    def instrumented(self) -> Indices:
        """Those that have a coefficient, in the joint design."""
        dropped = self.stages.places[self._ordinary.decomposition.dependence.aliased]
        return np.setdiff1d(np.r_[self.stages.instrumented], dropped)

    @cached_property
    def second(self) -> LinearFit:
        """The fit to the projected columns, with the summary that gives its true residuals."""
        ordinary, projected = self._ordinary, self._fit(self.first.rotated)
        self._check_identified(ordinary.decomposition.rank - projected.decomposition.rank)
        parts = replace(projected.decomposition, dependence=ordinary.decomposition.dependence)
        return replace(ordinary, decomposition=parts, coef=projected.coef)

    @cached_property
    def coef(self) -> Matrix:
        """Those of the second stage, by joint column."""
        found = np.zeros((len(self.noise), 1))
        found[self.stages.places[: len(self.second.coef)]] = self.second.coef
        return found

    def solution(self, passes: int) -> Solution:
        """The model's; FitError if the instruments do not determine it."""
        linear, places, report = self.second, self.stages.places, SolverReport("2sls", passes)
        if (within := self.within) is None:
            solution = replace(linear_solution(linear, report), summary=None)
        else:
            own = within.effects[:, places], linear.summary, within.products[np.ix_(places, places)]
            within = Within(linear.design, within.categories, within.levels, *own)
            solution = absorbed_solution(within, linear, report)
        predicted = self.first.rotated[:, places[linear.design.x]] @ linear.decomposition.root
        coef, root = self._with_effects(self.coef, np.ones(1), self._first_root @ predicted)
        return replace(solution, projected=(self.stages.joint, coef, root))

    def on_instruments(self, of_response: Vector, coef: Matrix) -> Solution:
        """The regressions on Z of some outputs: so much of the response, less the joint columns
        times `coef`. The solution's coefficients are `coef` plus those on Z.
        """
        r, size = self.summary.r, len(coef)
        outputs = np.vstack([-coef, of_response])
        coef = coef + self._first_root @ self.first.rotated[:, : size + 1] @ outputs
        errors = np.square(r[:, : size + 1] @ np.vstack([-coef, of_response])).sum(axis=0)
        coef, root = self._with_effects(coef, of_response, self._first_root)
        rank, report = self.first.rank + self.n_effects, SolverReport("direct")
        independent = Dependence.none(len(coef))
        return Solution(Double.of(coef), root, errors, rank, rank, independent, report)

    @property
    def n_effects(self) -> int:
        """The absorbed effects' degrees of freedom, beside the intercept."""
        return 0 if self.within is None else self.within.levels.rank - 1

    @cached_property
    def _ordinary(self) -> LinearFit:
        return self._fit(self.summary.r)

    @property
    def _first_root(self) -> Matrix:
        return np.pad(self.first.root, ((0, len(self.noise) - len(self.first.root)), (0, 0)))

    def _fit(self, rows: Matrix) -> LinearFit:
        design, places = self.stages.model.without_absorbed(), self.stages.places
        summary = QRSummary(triangle(rows[:, places]), self.summary.n_rows)
        return solve_linear(design, summary, Ridge(), noise=self.noise[places[design.x]])

    def _with_effects(
        self, coef: Matrix, of_response: Vector, root: Matrix
    ) -> tuple[Matrix, Matrix]:
        if (within := self.within) is None:
            return coef, root
        effects = within.effects[:, within.design.y] * of_response
        return within.with_effects(coef, effects), within.with_effects(root[:, 1:])

    def _check_identified(self, n_undetermined: int) -> None:
        names, stages = self.stages.joint.names, self.stages
        inputs = listing(names[stages.instrumented] or ["the instrumented input"])
        others = "the other inputs" + " and the absorbed effects" * (self.within is not None)
        if not len(self.instrumented):
            raise FitError(
                f"nothing is left of {inputs} once {others} are allowed for, so it has no effect "
                "to estimate.\nLeave out the term that determines it."
            )
        if len(self.instruments) < len(self.instrumented):
            idle = [names[j] for j in np.setdiff1d(np.r_[stages.instruments], self.instruments)]
            cause = f" ({listing(idle)} can be written in terms of {others})" if idle else ""
            raise FitError(
                f"there are too few instruments: {len(self.instruments)} for "
                f"{counted(len(self.instrumented), 'instrumented column')}, {inputs}{cause}.\n"
                "Give at least one instrument for each."
            )
        if n_undetermined:
            raise FitError(
                f"the instruments do not determine the effect of {inputs}: beside {others}, they "
                "predict none of it, or not each one apart.\nUse instruments that move each input."
            )
