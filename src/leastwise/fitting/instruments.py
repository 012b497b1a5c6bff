"""A formula with instruments, fitted: its two stages, and what their strength lets it claim."""

import math
from dataclasses import replace

import msgspec
import numpy as np

from leastwise.fitting.assemble import Provenance, assemble
from leastwise.fitting.prepare import PreparedData
from leastwise.fitting.problem import check_errors, problem_of
from leastwise.formula.terms import Formula
from leastwise.inference.anderson_rubin import AndersonRubin, Instruments
from leastwise.inference.first_stage import FirstStage
from leastwise.model.fitted import Fitted
from leastwise.model.questions.hypotheses import Tester
from leastwise.notes import Note, listing
from leastwise.solvers.direct.two_stage import TwoStage
from leastwise.solvers.problem import TrainingRows

# Below the first F no usual error holds. Below the second, the usual interval of an instrumented
# input may still miss too often (Lee, McCrary, Moreira and Porter, 2022).
_WEAK, _STRONG = 10, 100
# Beyond that, t is still skewed by the confounding over the root of the instruments' χ². At this
# much, the change from one interval to the other leaves 94% coverage.
_MOST_SKEW = 0.04
# Many instruments bias the estimate. An F of this much for each keeps that to 0.4 of its error.
_FOR_EACH_INSTRUMENT = 6
_DISAGREEMENT = 0.01


def fit_with_instruments(data: PreparedData, formula: Formula) -> Fitted:
    """By two-stage least squares. Classical errors need no pass beyond the summary's."""
    stages, settings = data.stages(formula), data.settings
    rows = data.resolved or data.training_rows(stages.joint.without_absorbed())
    joint = replace(problem_of(rows, data.family, settings), beside=stages.model.absorbed)
    check_errors(replace(joint, rows=data.training_rows(stages.model)), settings)
    two_stage = TwoStage.of(stages, joint)
    problem = problem_of(
        TrainingRows(data.dataset, stages.model, rows.weight), data.family, settings
    )
    provenance = Provenance.of(data, formula)
    fitted = assemble(problem, two_stage.solution(data.dataset.passes), provenance)

    names = stages.joint.names
    found = Instruments(names[stages.instrumented], names[stages.instruments], fitted.se)
    # Two stages maximise no likelihood.
    unknown = ("log_likelihood", "aic", "bic", "first_stage_f", "sargan_p_value")
    statistics = fitted.statistics[0] | dict.fromkeys(unknown)
    fitted = msgspec.structs.replace(fitted, instruments=found, statistics=[statistics])
    if fitted.uncertainty is None:
        return fitted
    if fitted.has_classical_errors and statistics["f_statistic"] is not None:
        slopes = range(int(fitted.design.intercept), fitted.listed.stop)
        statistics["f_statistic"] = finite(Tester(fitted, [0]).columns("", slopes).statistic)
    first = FirstStage.of(two_stage, problem, fitted.uncertainty, settings, provenance.structure)
    # R counts the rows that absorbed effects use up, which makes Sargan's test reject too often.
    n_rows = data.dataset.counts.observations - two_stage.n_effects * (settings.se != "classical")
    statistics["first_stage_f"] = finite(first.least_f)
    statistics["sargan_p_value"] = finite(first.sargan_p_value(n_rows))
    return _with_agreement_noted(_for_strength(fitted, found, first))


def _for_strength(fitted: Fitted, found: Instruments, first: FirstStage) -> Fitted:
    """With Anderson and Rubin's test, and without the usual errors, as far as weakness demands."""
    count, strength = len(first.fit.instruments), first.strength
    surplus = max(count - len(first.fit.instrumented) - 1, 0)
    needed = max(_WEAK, _FOR_EACH_INSTRUMENT * surplus**2 / count)
    is_weak, inputs = strength < needed, listing(found.instrumented)
    weak = (
        f"The instruments are weak: their F for {inputs} is {strength:.3g}, where {needed:.0f} is "
        "needed. The estimates may be far off, and the usual errors do not hold."
    )
    if fitted.settings.se == "classical":
        message = f"{weak} Without --se classical they are replaced or withheld."
        return _noted(fitted, "weak-instruments", message) if is_weak else fitted
    test = first.anderson_rubin()
    if test and strength >= max(needed, _STRONG, (test.confounding / _MOST_SKEW) ** 2 / count):
        test = None
    described = "" if test is None else _described(test, inputs, fitted.settings.level)
    fitted = msgspec.structs.replace(
        fitted, instruments=msgspec.structs.replace(found, anderson_rubin=test)
    )
    if not is_weak:
        message = f"At the instruments' F of {strength:.3g}, a t test is in doubt. {described}"
        return fitted if test is None else _noted(fitted, "anderson-rubin", message)
    fitted = msgspec.structs.replace(
        fitted,
        uncertainty=None,
        std_errors=np.full(fitted.std_errors.shape, np.nan),
        statistics=[fitted.statistics[0] | dict.fromkeys(("f_statistic", "sargan_p_value"))],
    )
    message = f"{weak} So they are withheld; --se classical prints them. {described}"
    return _noted(fitted, "weak-instruments", message.strip())


def _described(test: AndersonRubin, name: str, level: float) -> str:
    text = f"The interval and the p-value of {name} are Anderson and Rubin's, which hold at any F."
    stretches = test.accepted(level)
    if not stretches:
        return f"{text} They reject every value, so the instruments disagree with each other."
    if len(stretches) > 1:
        low, high = stretches[0][1] * test.unit, stretches[1][0] * test.unit
        return f"{text} Within that interval, values from {low:.3g} to {high:.3g} are rejected."
    if math.isinf(stretches[0][0]) and math.isinf(stretches[0][1]):
        return f"{text} They reject no value: the rows do not tell its effect."
    return text


def _with_agreement_noted(fitted: Fitted) -> Fitted:
    p_value = fitted.statistics[0]["sargan_p_value"]
    if not (isinstance(p_value, float) and p_value < _DISAGREEMENT):
        return fitted
    message = (
        f"The instruments point to different effects (Sargan's test, p {p_value:.1g}). One of them "
        f"may act on {fitted.response} directly, or the effect may differ between rows. Fit with "
        "each by itself to see how far they part."
    )
    return _noted(fitted, "instruments-disagree", message)


def _noted(fitted: Fitted, code: str, message: str) -> Fitted:
    assert fitted.instruments is not None
    note = Note(code, message, fitted.instruments.instrumented)
    return msgspec.structs.replace(fitted, notes=(*fitted.notes, note))


def finite(value: float) -> float | None:
    """The value, or None for one that a saved model cannot hold."""
    return float(value) if math.isfinite(value) else None
