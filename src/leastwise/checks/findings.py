"""What each check of the residuals found, in words and with a remedy."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np

from leastwise.checks.influence import LARGE_SHIFT, Swaying
from leastwise.checks.masked import Outliers
from leastwise.checks.patterns import MOST_INPUTS, PREDICTION, Along, Patterns
from leastwise.checks.sample import Sample
from leastwise.formula.syntax import quote
from leastwise.model.fitted import Fitted
from leastwise.notes import Note, counted

TITLES = {
    "curvature": "Curvature left over",
    "skewed": "Skew",
    "unequal-spread": "Unequal spread",
    "influential-rows": "Influential rows",
    "serial-correlation": "Serial correlation",
    "negative-predictions": "Negative counts",
}
_MOST_MASKED = 8
# Fewer predictions below 0 than this, and than this share of the rows, are no trouble.
_FEWEST_NEGATIVE, _LEAST_NEGATIVE_SHARE = 2, 0.01


@dataclass(frozen=True, slots=True)
class Check:
    """One check of one output."""

    code: str
    outcome: Literal["found", "clear", "skipped"]
    message: str
    columns: tuple[str, ...] = ()
    # It follows from another finding, or has been allowed for, so `fit` does not mention it.
    minor: bool = False

    @property
    def note(self) -> Note:
        return Note(self.code, self.message, self.columns)


def curvature(fitted: Fitted, patterns: Patterns) -> Check:
    """Whether a curve along some input would fit better."""
    code, bend = "curvature", patterns.bend
    if not patterns.numbers:
        return Check(code, "skipped", "There is no numeric input to bend along.")
    if bend is None:
        message = "No bend is both clear and large enough to matter."
        return Check(code, "clear", message + _scope(fitted))
    name = quote(bend.name)
    curve = f"smooth({name})" if _combines(fitted) else f"spline({name}, 5)"
    remedy = f"Write {curve} for it, or let select choose a term with auto({name})."
    if f"smooth({name}" in fitted.formula:
        remedy = f"Let its curve bend more, as in smooth({name}, k=60)."
    if bend.name == PREDICTION and fitted.distribution.is_least_squares:
        remedy = "Add interactions (a * b), or transform the response."
    elif bend.name == PREDICTION:
        remedy = "Add interactions (a * b), or try another --link."
    if fitted.design.curve:
        remedy = "Try a curve of another form, or one with a further parameter."
    message = (
        f"The residuals still curve along {_named(bend)}: following the curve would remove about "
        f"{bend.size:.0%} of the squared error. {remedy}"
    )
    return Check(code, "found", message, _columns(bend))


def skew(fitted: Fitted, sample: Sample, k: int, patterns: Patterns) -> Check:
    """Whether the errors have one long tail. Skewed amounts mostly spread unequally too."""
    if patterns.skew is None:
        return Check("skewed", "clear", "No skew is both clear and large enough to matter.")
    short, long = ("below", "above") if patterns.skew > 0 else ("above", "below")
    message = (
        f"The errors are skewed: most rows lie a little {short} the fit and a few far {long} it, "
        "so a symmetric prediction interval would be misplaced. "
    )
    low, remedy = _lowest_response(fitted, k), "To fit the typical row, use --quantile 0.5."
    if not _combines(fitted):
        remedy = "After select, --interval validated allows for that."
    if patterns.skew > 0 and low > 0:
        remedy = "Use --family gamma, or fit the log of the response."
    elif patterns.skew > 0 and low == 0 and _are_counts(fitted, sample, k):
        remedy = "For counts, use --family poisson or --family negative-binomial."
    elif patterns.skew > 0 and low == 0:
        remedy = "For amounts with zeros, use --family tweedie."
    if fitted.design.curve:
        remedy = "Take the log of both sides, or use --robust."
    return Check("skewed", "found", message + remedy + _alone(fitted))


def unequal_spread(fitted: Fitted, k: int, patterns: Patterns) -> Check:
    """Whether the errors are larger in some rows than in others."""
    code, spread = "unequal-spread", patterns.spread
    if not (patterns.numbers or patterns.groups):
        return Check(code, "skipped", "There is no input to compare along.")
    if spread is None:
        message = "No change in the errors' size is both clear and large enough to matter."
        return Check(code, "clear", message + _scope(fitted))
    if patterns.skew is not None:
        return Check(code, "skipped", "It comes with the skew: mend that first.")
    remedy = "To even it out, give --weights."
    if not fitted.distribution.is_least_squares:
        remedy = "To even it out, give --weights or try another --family."
    elif _lowest_response(fitted, k) > 0 and not fitted.design.curve:
        remedy = (
            "To even it out, give --weights, use --family gamma, or fit the log of the response."
        )
    message = (
        f"The errors' size changes with {_named(spread)}, by a factor of {_about(spread.size)}, so "
        f"the fit is less precise than it could be. {remedy}{_alone(fitted)}"
    )
    if fitted.has_classical_errors and fitted.gives_errors:
        message += " Its standard errors may be off: --se hc2 allows for that."
    return Check(code, "found", message, _columns(spread), not fitted.settings.classical_errors)


def single_rows(fitted: Fitted, swaying: Swaying, *, mixed: bool) -> Check:
    """Whether some row sways the fit by itself. Some `mixed` rows were held out for a test."""
    if not (count := swaying.count):
        return Check("influential-rows", "clear", "No single row sways the fit.")
    places = _listed([swaying.places.locate(row) for row in range(len(swaying.shifts))], count)
    held = " (or would, if held out for the test)" if mixed else ""
    subject, it = ("1 row sways", "it") if count == 1 else (f"{count:,} rows sway", "the first")
    message = (
        f"{subject} the fit{held}: {places}. Leaving {it} out moves an estimate by "
        f"{_about(swaying.shifts[0])} standard errors. {_outlier_remedy(fitted)}"
    )
    return Check("influential-rows", "found", message, minor=bool(swaying.shifts[0] < LARGE_SHIFT))


def masked_rows(fitted: Fitted, sample: Sample, outliers: Outliers) -> Check:
    """Outliers that sway the fit together."""
    count, far = len(outliers.rows), "lie far from the pattern of the others, and sway the fit"
    if len(sample) < fitted.rows.used:
        # To find a line in a long file would take longer than the fit.
        found = f"About {100 * count / len(sample):.2g}% of the rows {far}."
    else:
        places = [sample.places.locate(row) for row in sorted(outliers.rows[:_MOST_MASKED])]
        found = (
            f"{count:,} rows {far} together: {_listed(places, count)}. Leaving them out moves an "
            f"estimate by {_about(outliers.shift)} standard errors."
        )
    return Check("influential-rows", "found", f"{found} {_outlier_remedy(fitted)}")


def serial_correlation(fitted: Fitted, patterns: Patterns) -> Check:
    """Whether neighbouring rows err alike."""
    code = "serial-correlation"
    if fitted.se in ("cluster", "hac", "series"):
        return Check(code, "skipped", "The standard errors already allow for related rows.")
    if not fitted.gives_errors:
        return Check(code, "skipped", "The coefficients have no standard errors for it to spoil.")
    if patterns.is_sorted:
        return Check(code, "skipped", "The rows are sorted by the response, which mimics it.")
    if patterns.serial is None:
        slight, how = patterns.slight_serial, "not clearly related"
        if slight is not None:
            how = f"related, but only slightly (correlation {slight:.2f})"
        return Check(code, "clear", f"Neighbouring rows' errors are {how}.")
    message = (
        f"Each residual is related to the next in file order (correlation {patterns.serial:.2f}), "
        f"so the standard errors are probably too {'small' if patterns.serial > 0 else 'large'}. "
    )
    if patterns.bend is not None:
        message += "In a sorted table it can be mistaken for curvature, and curvature for it. "
    message += "For a series, name its clock with --time; for rows in groups, add --cluster COLUMN."
    return Check(code, "found", message)


def negative_counts(fitted: Fitted, sample: Sample, k: int) -> Check | None:
    """A finding if least squares predicts below 0 for a response of counts."""
    is_linear = fitted.distribution.is_least_squares and not fitted.design.curve
    if not (is_linear and _lowest_response(fitted, k) >= 0):
        return None
    output, name = fitted.design.outputs[k], fitted.outputs[k]
    # A fit of exactly 0, to a level whose counts are all 0, can round to just below it.
    count = int((sample.eta[:, k] / output.scale + output.shift < -1e-6).sum())
    enough = count >= max(_FEWEST_NEGATIVE, _LEAST_NEGATIVE_SHARE * len(sample))
    if not (enough and _are_counts(fitted, sample, k)):
        return None
    rows = f"{count:,} of {counted(len(sample), 'row')}"
    if len(sample) < fitted.rows.used:
        rows = f"about {count / len(sample):.0%} of the rows"
    message = (
        f"{name} looks like a count, yet least squares predicts a negative value for {rows}. "
        "Use --family poisson, with offset(log(exposure)) if the rows differ in size."
        + _alone(fitted)
    )
    return Check("negative-predictions", "found", message, (name,))


def _alone(fitted: Fitted) -> str:
    """What to add to advice on another family or loss, which takes one response."""
    advice = " For another --family or a quantile, fit this response alone."
    return advice if fitted.outputs[1:] else ""


def _lowest_response(fitted: Fitted, k: int) -> float:
    """-inf unless the response is a column as it stands."""
    name = fitted.outputs[k]
    low = fitted.inputs[name].low if name in fitted.responses else None
    return -np.inf if low is None else low


def _are_counts(fitted: Fitted, sample: Sample, k: int) -> bool:
    values = sample.columns[fitted.outputs[k]]
    return bool(values.max() > 1 and (values == np.round(values)).all())


def _combines(fitted: Fitted) -> bool:
    """Whether the model could take a smooth term, --robust or --quantile."""
    return not (fitted.settings.firth or fitted.settings.descent or fitted.instruments)


def _outlier_remedy(fitted: Fitted) -> str:
    remedy = "compare the fits with and without"
    if fitted.distribution.is_least_squares and _combines(fitted) and not fitted.outputs[1:]:
        remedy = "compare with --robust, which resists such rows"
    return f"Check for a mistake in the data; if there is none, {remedy}."


def _listed(places: list[str], count: int) -> str:
    """A file's name is given once."""
    shown = places[:1]
    for earlier, place in pairwise(places):
        file, _, line = place.rpartition(", ")
        shown.append(line if file == earlier.rpartition(", ")[0] else place)
    if count > len(places):
        shown.append(f"and {count - len(places):,} more")
    return "; ".join(shown)


def _about(size: float) -> str:
    return f"about {size:.2g}" if size < 99.5 else "over 100"


def _scope(fitted: Fitted) -> str:
    if len(fitted.predictors) <= MOST_INPUTS:
        return ""
    return f" Only the first {MOST_INPUTS} inputs were tried."


def _named(found: Along) -> str:
    return found.name or "the prediction"


def _columns(found: Along) -> tuple[str, ...]:
    return () if found.name == PREDICTION else (found.name,)
