"""A fit's standard errors: which kind holds, which are withheld, and the F test that follows."""

import math
from collections.abc import Callable, Iterator

import msgspec
import numpy as np

from leastwise.design.design import INTERCEPT
from leastwise.design.usage import own_lags
from leastwise.families.family import Assessment
from leastwise.inference.coefficients import is_at_bound
from leastwise.inference.covariance import standard_errors
from leastwise.inference.covariance.solved import Solved
from leastwise.inference.uncertainty import Departures, Uncertainty
from leastwise.model.fitted import Fitted
from leastwise.model.questions.hypotheses import Tester
from leastwise.model.smoothing import spreads_of
from leastwise.notes import Note, listing
from leastwise.numeric import Mask
from leastwise.penalties.monotone import Monotone
from leastwise.penalties.terms import is_unpenalised

ROWS_NEEDED = Note(
    "errors-need-rows",
    "Classical errors do not hold for these rows, and those that do need the earlier rows too, so "
    "there are none. Fit all the rows at once, or fit with --se classical before updating.",
)
# A quantile has errors if so many rows lie beyond it, and one for each coefficient.
_FEWEST_BEYOND = 5
# At this bias, a spread that grows fivefold along an input moves its slope by about one error.
# The median has a little too, where the noise is skewed.
_MOST_BIAS, _MEDIAN_BIAS = 4.0, 0.15
# The share of a slope in log odds that each unit of ignored variance takes, and the bias in
# standard errors at which a 95% interval covers 92%.
_ATTENUATION, _MOST_ATTENUATION = 0.17, 0.5


# What a fit's rows show; None if the errors that they call for need other rows.
Screen = Callable[[Solved, Assessment], Departures | None]
WITHHELD = (
    "So the coefficients get no errors or p-values; bands of curves and predictions are still "
    "given. --se classical prints them all the same."
)


def uncertainty_of(
    fit: Solved, assessment: Assessment, screen: Screen
) -> tuple[Uncertainty | None, list[Note]]:
    """The covariance that holds, if there is one, and notes on it."""
    settings = fit.settings
    is_screened = settings.se != "classical" and fit.solution.report.converged
    departures = screen(fit, assessment) if is_screened else Departures()
    if departures is None:
        return None, [ROWS_NEEDED]
    found, notes = standard_errors(fit, departures)
    # BLAS rounds by the layout in memory, which must be that of a loaded model.
    found = msgspec.structs.replace(found, roots=np.ascontiguousarray(found.roots))
    if not settings.quantile:
        return found, notes
    lacking, reasons = _quantiles_without_errors(fit)
    found = msgspec.structs.replace(found, scales=np.where(lacking, np.nan, found.scales))
    return None if lacking.all() else found, [*notes, *reasons]


def _quantiles_without_errors(fit: Solved) -> tuple[Mask, list[Note]]:
    """Which quantiles have intervals that would miss, and the notes that say why."""
    quantiles, notes = np.array(fit.settings.quantile), []
    fewest = math.ceil(max(_FEWEST_BEYOND, fit.solution.effective_df))
    thin = fit.n_rows * np.minimum(quantiles, 1 - quantiles) < fewest - 1e-9
    if thin.any():
        message = (
            f"Fewer than {fewest} rows lie beyond the quantile "
            f"{listing(list(map(str, quantiles[thin])))}, so it has no errors or intervals. "
            "Use more rows, fewer terms, or a quantile nearer 0.5."
        )
        notes.append(Note("extreme-quantile", message))
    # The incidental-parameter bias, in standard errors and up to a factor.
    bias = _n_level_effects(fit) * np.maximum(np.abs(2 * quantiles - 1), _MEDIAN_BIAS)
    biased = bias > _MOST_BIAS * np.sqrt(fit.n_rows * quantiles * (1 - quantiles))
    if biased.any():
        message = (
            "The levels are many and their rows few, which biases the coefficients of the quantile "
            f"{listing(list(map(str, quantiles[biased])))} toward those of the mean by more than "
            "their errors allow for. Use a coarser category, or fit the mean."
        )
        if fit.settings.se == "auto" and (biased & ~thin).any():
            thin, message = thin | biased, f"{message} Only --se hc1 gives those errors."
        notes.append(Note("short-levels", message))
    return thin, notes


def _n_level_effects(fit: Solved) -> float:
    """The degrees of freedom that absorbed and shrunk levels take."""
    shrunk = {term.name for term in fit.design.listed_terms if term.kind == "shrunk"}
    terms = fit.solution.shrinkage.terms if fit.solution.shrinkage else ()
    n_absorbed = sum(len(category.levels) for category in fit.absorbed)
    return n_absorbed + sum(found.effective_df for found in terms if found.term in shrunk)


def with_bounds(fitted: Fitted, monotone: Monotone) -> Fitted:
    """With the coefficients that a bound holds at exactly 0, without errors, and named."""
    is_bounded = monotone.signs != 0
    is_bounded[list(monotone.curved_columns)] = True
    held = is_at_bound(fitted.estimates, fitted.std_errors)
    held &= (is_bounded & fitted.plain_columns)[:, None]
    if not (names := tuple(fitted.design.names[j] for j in np.flatnonzero(held.any(axis=1)))):
        return fitted
    message = (
        f"Held at 0: {listing(names)}. The rows pull against the sign that was asked for. A "
        "coefficient at its bound has no standard error."
    )
    return msgspec.structs.replace(
        fitted,
        estimates=np.where(held, 0.0, fitted.estimates),
        std_errors=np.where(held, np.nan, fitted.std_errors),
        coef=np.where(held, 0.0, fitted.coef),
        notes=(*fitted.notes, Note("at-bound", message, names)),
    )


def with_tests(fitted: Fitted) -> Fitted:
    """With an F test that rests on the model's own errors, and without any that would mislead."""
    reasons = [note for note in fitted.notes if note.code == "tied-quantile"]
    notes = [note for note in fitted.notes if note not in reasons]
    fitted = msgspec.structs.replace(fitted, notes=(*notes, *_lone_notes(fitted)))
    reasons += _reasons_to_withhold(fitted) if fitted.uncertainty else ()
    for why in reasons:
        fitted = withheld(fitted, why)
    # A wide model has no covariance, but its classical F test needs none.
    is_classical = fitted.has_classical_errors or fitted.se == fitted.settings.se == "classical"
    if is_classical and not (fitted.smoothing or fitted.listed.start):
        return fitted
    slopes = range(int(fitted.design.intercept), fitted.listed.stop)
    statistics = [dict(entry) for entry in fitted.statistics]
    for k, entry in enumerate(statistics):
        if entry.get("f_statistic") is None:
            continue
        entry["f_statistic"] = None
        # The strengths of smooth and shrunk terms were chosen to fit, so the test does not hold.
        if fitted.gives_errors and not fitted.smoothing:
            test = Tester(fitted, [k]).columns("", slopes)
            if math.isfinite(test.p_value):
                entry["f_statistic"] = test.statistic
                if test.df_residual != entry["df_residual"]:
                    entry["f_df_residual"] = test.df_residual
    return msgspec.structs.replace(fitted, statistics=statistics)


def _reasons_to_withhold(fitted: Fitted) -> Iterator[Note]:
    if fitted.settings.ridge.value:
        message = "Ridge pulls the coefficients toward 0, and their intervals would miss the truth."
        yield Note("penalised", message)
    inputs = fitted.design.inputs() if fitted.rows.filled else ()
    if filled := [name for name in fitted.rows.filled if name in inputs]:
        message = (
            f"Filling the gaps of {listing(filled)} suits prediction, but biases the coefficients. "
            "To test them, leave out --missing fill."
        )
        yield Note("filled-errors", message, tuple(filled))
    yield from _short_panel_notes(fitted)
    if fitted.mixed == "reml" and fitted.outputs[1:]:
        message = (
            "The responses share one ratio of the levels' variance to the rows', which may suit "
            "none of them. To test them, fit them one at a time."
        )
        yield Note("approximate-variances", message)
    if fitted.mixed == "pql" and fitted.distribution.models_classes and _is_attenuated(fitted):
        message = (
            "With bounds, absorbed effects or unordered classes a mixed model is fitted by "
            "penalised quasi-likelihood. The levels have so few rows that this pulls the "
            "coefficients toward 0 by more than their errors allow for."
        )
        yield Note("approximate-variances", message)


def _is_attenuated(fitted: Fitted) -> bool:
    """Whether the doubt about each level's intercept, which the fit ignores, biases some slope."""
    doubt, dfs = 0.0, {found.term: found.effective_df for found in fitted.smoothing}
    for term, covariance in spreads_of(fitted):
        if not term.effects or term.effects[0][0] == INTERCEPT:
            known = dfs[term.name] / len(fitted.outputs) + fitted.design.n_fixed
            doubt += covariance[0, 0] * max(1 - known / term.size, 0)
    slopes = slice(int(fitted.design.intercept), fitted.design.n_fixed)
    bias = _ATTENUATION * doubt * np.abs(fitted.estimates[slopes])
    return bool((bias > _MOST_ATTENUATION * fitted.std_errors[slopes]).any())


def _short_panel_notes(fitted: Fitted) -> Iterator[Note]:
    """Nickell's bias, which is about the root of units over periods, in standard errors."""
    units = [c for c in fitted.design.categories if c.name == fitted.settings.group]
    if not units or fitted.instruments:
        return
    n_units, lagged = len(units[0].levels), own_lags(fitted.design)
    n_periods = fitted.rows.used / n_units
    if lagged and n_units > max(n_periods / 10, 1):
        message = (
            f"With an effect for each {units[0].name} and about {n_periods:.0f} periods of each, "
            f"the coefficient of {lagged[0]} is biased, by more than its error would allow for. "
            "To test it, fit the changes, with an earlier value as the instrument: "
            "diff(y) ~ 1 | lag(diff(y), 1) ~ lag(y, 2)."
        )
        yield Note("short-panel", message, tuple(lagged))


def _lone_notes(fitted: Fitted) -> Iterator[Note]:
    """On the coefficients that rest on one row, cluster or period."""
    if fitted.uncertainty is None or not fitted.freedom.has_unseen:
        return
    lone = np.isnan(fitted.freedom.of_coefficients(fitted.coef.shape[1])).any(axis=1)
    lone &= fitted.plain_columns & np.isfinite(fitted.estimates).all(axis=1)
    if not (names := [fitted.design.names[j] for j in np.flatnonzero(lone)]):
        return
    code, unit, remedy = "leverage-one", "row", "Merge rare levels, or get more rows of them."
    if fitted.se == "cluster" or (fitted.se == "hac" and fitted.settings.time):
        code, unit = "degenerate-errors", "cluster" if fitted.se == "cluster" else "period"
        remedy = f"A comparison needs several {unit}s on each side; a control needs no error."
    elif fitted.settings.robust:
        unit = "row that was not set aside"
    message = (
        f"No error or p-value for {listing(names)}: the fit there rests on a single {unit}, and "
        f"passes through it whatever its noise. {remedy}"
    )
    yield Note(code, message, tuple(names))


def withheld(fitted: Fitted, why: Note) -> Fitted:
    """The model with this note, and with no error or test of any coefficient.

    Under `--se classical` it keeps them, as R would give them. Only the first reason's note says
    what is withheld.
    """
    uncertainty = fitted.uncertainty
    if uncertainty is None or uncertainty.withheld or fitted.settings.se == "classical":
        return msgspec.structs.replace(fitted, notes=(*fitted.notes, why))
    kept = (note for note in fitted.notes if note.code != "lopsided-interval")
    return msgspec.structs.replace(
        fitted,
        uncertainty=msgspec.structs.replace(uncertainty, withheld=why.code),
        std_errors=np.where(is_unpenalised(fitted.design)[:, None], np.nan, fitted.std_errors),
        statistics=[e | dict.fromkeys(e.keys() & {"f_statistic"}) for e in fitted.statistics],
        profile=(),
        notes=(*kept, Note(why.code, f"{why.message} {WITHHELD}", why.columns)),
    )
