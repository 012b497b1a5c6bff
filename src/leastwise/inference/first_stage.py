"""How strong the instruments are, and whether they agree, under the model's own kind of errors.

All of it comes from regressions on the instruments: of the model's residuals, of each instrumented
column, and for just one of those, of a mixture that gives the covariance between the two.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import msgspec
import numpy as np

from leastwise.design.expansion import Expansion
from leastwise.errors import FitError
from leastwise.inference.anderson_rubin import AndersonRubin
from leastwise.inference.covariance import standard_errors
from leastwise.inference.covariance.solved import Solved, Structure, classical_uncertainty
from leastwise.inference.freedom import Freedom
from leastwise.inference.uncertainty import Uncertainty
from leastwise.inference.wald import chi_squared_tail
from leastwise.numeric import Matrix, Vector
from leastwise.numeric.distributions import f_tail
from leastwise.settings import Settings
from leastwise.solvers.direct.two_stage import TwoStage
from leastwise.solvers.problem import Problem, TrainingRows

_ENDLESS_DF = 1e9
_SINGULAR = 1e-10


@dataclass(frozen=True, slots=True, eq=False)
class FirstStage:
    """Arrays are by regression. The instruments are orthonormal, given the exogenous columns."""

    fit: TwoStage
    effects: Matrix  # their coefficients
    covariances: Matrix
    noise: Matrix  # the covariance of the instrumented columns' residuals
    step: float  # the mixture is the residuals less so much of the instrumented column
    df: float  # the second of F; NaN if the rows or clusters are too few for these errors
    factor: float
    is_classical: bool

    @classmethod
    def of(
        cls,
        fit: TwoStage,
        problem: Problem,
        errors: Uncertainty,
        settings: Settings,
        structure: Structure,
    ) -> Self:
        """`problem` and `errors` are the model's. Errors that are not classical take passes."""
        count, kept = len(fit.instrumented), fit.instruments
        coef = np.hstack([fit.coef, -np.eye(len(fit.coef))[:, fit.instrumented]])
        of_response = np.eye(1, count + 1)[0]
        squares = fit.on_instruments(of_response, coef).deviance
        step = math.sqrt(squares[0] / squares[1]) if squares[:2].all() else 1.0
        if count == 1:
            coef, of_response = coef @ [[1, 0, 1], [0, 1, -step]], np.append(of_response, 1)
        solved = _solved(fit, problem, of_response, coef, settings, structure)
        if errors.lags is not None:
            solved = replace(solved, settings=msgspec.structs.replace(settings, lags=errors.lags))
        found = standard_errors(solved, errors.departures)[0]
        # The root is triangular, so its last directions are the instruments' own.
        whiten = np.linalg.inv(solved.classical.roots[0][kept, -len(kept) :])
        roots = np.array([whiten @ found.root(k)[kept] for k in range(len(of_response))])
        covariances, coef = roots @ roots.mT, solved.solution.coef.hi
        df, factor = Freedom(solved.design, found).of_joint_test(np.eye(len(kept)), [0], kept)
        spreads = np.linalg.eigvalsh(covariances[0])
        if found.withheld or not spreads[0] > _SINGULAR * spreads[-1]:
            df = math.nan
        residuals = fit.summary.r[:, : len(fit.coef)] @ coef[: len(fit.coef), 1 : count + 1]
        if fit.within is not None:
            residuals = residuals[1:]  # the absorbed effects have the intercept
        noise = residuals.T @ residuals / solved.residual_df
        tests = float(np.minimum(df, _ENDLESS_DF)), factor, found.kind == "classical"
        return cls(fit, (whiten @ coef[kept]).T, covariances, noise, step, *tests)

    @property
    def least_f(self) -> float:
        """Over the instrumented columns: Wald's F for the instruments in its first stage."""
        each = zip(self.effects[self._inputs], self.covariances[self._inputs], strict=True)
        least = min(_chi_squared(effects, covariance) for effects, covariance in each)
        return math.nan if math.isnan(self.df) else least * self.factor / self.effects.shape[1]

    @property
    def strength(self) -> float:
        """Cragg and Donald's F, that of the combination of inputs which is predicted worst.

        It allows for the kind of errors as Montiel Olea and Pflueger's effective F does.
        """
        effects = self.effects[self._inputs]
        spread = np.linalg.pinv(effects.T)
        worst = np.linalg.eigvals(spread @ spread.T @ self.noise).real.max()
        traces = np.trace(self.covariances[self._inputs], axis1=1, axis2=2)
        inflation = (traces / np.maximum(self.noise.diagonal(), np.finfo(float).tiny)).max()
        return float(1 / (worst * inflation)) if worst * inflation > 0 else math.inf

    def sargan_p_value(self, n_rows: float) -> float:
        """Whether the instruments agree: Sargan's test or, under other errors, Hansen's J."""
        surplus, left = self.effects.shape[1] - len(self.noise), self.effects[0]
        if not surplus or math.isnan(self.df):
            return math.nan
        if self.is_classical:
            share = float(left @ left / self.fit.second.squared_error[0])
            return chi_squared_tail(n_rows * share, surplus)
        # The combinations of the instruments that predict no instrumented column.
        idle = np.linalg.svd(self.effects[self._inputs])[2][len(self.noise) :]
        chi_squared = _chi_squared(idle @ left, idle @ self.covariances[0] @ idle.T)
        return f_tail(chi_squared * self.factor / surplus, surplus, self.df)

    def anderson_rubin(self) -> AndersonRubin | None:
        """None unless one column is instrumented, and the rows give its test a covariance."""
        stages = self.fit.stages
        if stages.instrumented.stop - stages.instrumented.start > 1 or math.isnan(self.df):
            return None
        design = stages.model.without_absorbed()
        column = int(np.flatnonzero(stages.places == self.fit.instrumented[0])[0])
        unit = Expansion(design).times(np.eye(len(design.columns), 1, -column))[column, 0]
        # In units of the residuals' error, so that all the terms are near 1.
        scale = float(np.trace(self.covariances[0])) ** -0.5
        left, own, mixture = self.covariances * scale**2
        own *= self.step**2
        return AndersonRubin(
            column,
            float(unit / design.outputs[0].scale),
            float(self.fit.second.coef[column, 0]),
            self.step,
            self.effects[:2] * [[scale], [-scale * self.step]],
            np.array([left, mixture - left - own, own]),
            self.df,
            float(self.factor),
        )

    @property
    def _inputs(self) -> slice:
        return slice(1, len(self.noise) + 1)


def _solved(
    fit: TwoStage,
    problem: Problem,
    of_response: Vector,
    coef: Matrix,
    settings: Settings,
    structure: Structure,
) -> Solved:
    """The regressions of `TwoStage.on_instruments`, as a model with an output for each."""
    solution, joint, rows = fit.on_instruments(of_response, coef), fit.stages.joint, problem.rows
    (y,) = joint.outputs
    outputs = tuple(msgspec.structs.replace(y, scale=y.scale * m) for m in of_response.tolist())
    design = msgspec.structs.replace(joint, outputs=outputs)
    n_rows = rows.dataset.counts.observations
    if n_rows <= solution.rank:
        raise FitError(
            "the instruments and the other inputs are as many as the rows, so they predict every "
            "input exactly, confounding and all.\nUse fewer instruments."
        )
    classical = classical_uncertainty(
        solution, solution.deviance / (n_rows - solution.rank), n_rows
    )
    assert classical is not None
    problem = replace(problem, rows=TrainingRows(rows.dataset, design, rows.weight))
    return Solved(problem, solution, classical, settings, structure)


def _chi_squared(effects: Vector, covariance: Matrix) -> float:
    if not covariance.any():
        return math.inf
    return float(effects @ np.linalg.pinv(covariance, hermitian=True) @ effects)
