"""All the checks of the residuals: on an excerpt for `fit`, and in full for a report."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

import msgspec
import numpy as np

from leastwise.checks import findings
from leastwise.checks.dropped import uneven_drop_notes
from leastwise.checks.findings import Check
from leastwise.checks.influence import Survey, Swaying, has_leverage, survey_sample, survey_table
from leastwise.checks.masked import GAP, Outliers, find_outliers, those_apart
from leastwise.checks.patterns import Patterns
from leastwise.checks.sample import MOST_COLUMNS, Sample, draw_sample
from leastwise.model.fitted import Fitted
from leastwise.model.prediction.predict import Asked, Predictor
from leastwise.numeric import Indices
from leastwise.summary.dataset import Dataset
from leastwise.summary.excerpt import EXCERPT_ROWS

# Whether a table's rows are those of the fit. "mixed" also holds the test rows of `select`.
Standing = Literal["training", "mixed", "other"]

MOST_OUTPUTS = 6
# Each check's chance of a false alarm, shared among the inputs and outputs that it tries.
ALARM_RATE = 0.008
# A pattern this likely by chance may still be why some rows look like outliers.
_LENIENT_RATE = 0.05
# A curve that removes this share of the other rows' squared error may explain the outliers too.
_PLAIN_BEND = 1 / 3
_FEWEST_DF = 5
# `fit` checks every row of a small table, and an excerpt of a larger one.
_SMALL_CELLS, _ROWS_PER_COLUMN, _MOST_FIT_COLUMNS, _MOST_EXCERPT_COLUMNS = 30_000, 8, 250, 2_000
_TOO_FEW = "There are too few rows for the number of coefficients."


def expect_checks(dataset: Dataset) -> None:
    """Have the next pass set aside the rows that the default errors and `checked` look at."""
    row_filter = dataset.reader.row_filter
    n_columns = len(row_filter.numeric) + len(row_filter.labelled)
    if n_columns <= _MOST_EXCERPT_COLUMNS:
        checked_columns = n_columns if n_columns <= _MOST_FIT_COLUMNS else 0
        dataset.keep_excerpt(max(EXCERPT_ROWS, _ROWS_PER_COLUMN * checked_columns))


def checked(fitted: Fitted, dataset: Dataset) -> Fitted:
    """The model, with notes on what the checks find in its training rows."""
    notes = list(uneven_drop_notes(fitted, dataset))
    if (sample := training_sample(fitted, dataset)) is not None:
        survey = survey_sample(fitted, sample, _n_outputs(fitted)) if has_leverage(fitted) else None
        checks = _checks(fitted, sample, survey)
        notes += [check.note for check in checks if check.outcome == "found" and not check.minor]
    return msgspec.structs.replace(fitted, notes=(*fitted.notes, *notes)) if notes else fitted


def run_checks(
    fitted: Fitted, dataset: Dataset, sample: Sample, standing: Standing
) -> tuple[Check, ...]:
    """Every check with its outcome. Influential rows are sought among all the rows."""
    if reason := obstacle(fitted):
        return (Check("curvature", "skipped", reason),)
    survey = None
    if standing != "other" and has_leverage(fitted):
        survey = survey_table(fitted, dataset, _n_outputs(fitted), training=standing == "training")
    return _checks(fitted, sample, survey, mixed=standing == "mixed")


def obstacle(fitted: Fitted) -> str | None:
    """Why this model's residuals cannot be checked, if they cannot."""
    classes, settings = fitted.design.classes, fitted.settings
    if not fitted.solver.converged:
        return "The solver has not converged, so the residuals are not those of the best fit."
    if classes is not None and (len(classes.levels) > 2 or not fitted.gives_probabilities):
        return "The checks cover numeric responses, and probabilities of two classes."
    if fitted.instruments:
        return "With instruments the residuals should follow an input, so they are not checked."
    if settings.robust or settings.quantile:
        return "The checks cover fits of the mean, not robust fits or quantiles."
    if settings.weights != settings.precisions:
        return f"The checks cover precision weights, not {settings.weight_kind} weights."
    if fitted.design.width > MOST_COLUMNS or len(fitted.inputs) > MOST_COLUMNS:
        return f"The checks cover models of up to {MOST_COLUMNS:,} columns."
    if float(fitted.statistics[0].get("df_residual") or 0) < _FEWEST_DF:
        return _TOO_FEW
    if any(note.code in ("exact-fit", "constant-response") for note in fitted.notes):
        return "The fit is exact, so the residuals are only rounding."
    return None


def training_sample(fitted: Fitted, dataset: Dataset) -> Sample | None:
    """The dataset's excerpt if that holds enough usable rows, and else what a pass draws.

    None if the model cannot be checked quickly.
    """
    if fitted.design.width > _MOST_FIT_COLUMNS or obstacle(fitted):
        return None
    n_rows = dataset.counts.used
    is_small = n_rows <= EXCERPT_ROWS or n_rows * fitted.design.width <= _SMALL_CELLS
    rows = dataset.excerpt
    if rows is not None and rows.size >= (n_rows if is_small else EXCERPT_ROWS // 4):
        return Sample.of(Predictor(fitted, Asked()), rows)
    return draw_sample(fitted, dataset, n_rows, n_rows if is_small else 2 * EXCERPT_ROWS)


def _n_outputs(fitted: Fitted) -> int:
    return min(len(fitted.outputs), MOST_OUTPUTS)


@np.errstate(all="ignore")
def _checks(
    fitted: Fitted, sample: Sample, survey: Survey | None, *, mixed: bool = False
) -> tuple[Check, ...]:
    checks: list[Check] = []
    for k in range(_n_outputs(fitted)):
        prefix = f"For {fitted.outputs[k]}: " if len(fitted.outputs) > 1 else ""
        found = _of_output(fitted, sample, k, survey.parts[k] if survey else None, mixed)
        checks += [replace(check, message=prefix + check.message) for check in found]
    return tuple(checks)


def _of_output(
    fitted: Fitted, sample: Sample, k: int, swaying: Swaying | None, mixed: bool
) -> Iterator[Check]:
    rate = ALARM_RATE / _n_outputs(fitted)
    patterns = Patterns(fitted, sample, k, rate)
    if patterns.projection.df < _FEWEST_DF:
        yield Check("curvature", "skipped", _TOO_FEW)
        return
    masked = None if swaying is None else _masked(fitted, sample, k, patterns, swaying.count)
    if masked is not None:
        influence, rows = findings.masked_rows(fitted, sample, masked), masked.rows
    elif swaying is not None:
        influence = findings.single_rows(fitted, swaying, mixed=mixed)
        rows = np.flatnonzero(np.isin(sample.places.numbers, swaying.places.numbers))
    else:
        reason = "These are not the rows that the model was fitted to."
        if not has_leverage(fitted):
            reason = "A row's leverage under this penalty is not known."
        influence, rows = Check("influential-rows", "skipped", reason), np.empty(0, np.intp)
    # Outliers pass for curves and funnels, so those are judged without them.
    if 0 < len(rows) <= patterns.projection.df - _FEWEST_DF:
        patterns = _without(fitted, sample, k, rate, rows)
    shapes = [findings.curvature(fitted, patterns)]
    if patterns.has_symmetry:
        shapes.append(findings.skew(fitted, sample, k, patterns))
    if patterns.has_spread:
        shapes.append(findings.unequal_spread(fitted, k, patterns))
    if masked and patterns.bend is not None:
        shapes[0] = Check("curvature", "skipped", "Outliers pass for a curve: settle them first.")
    negative = findings.negative_counts(fitted, sample, k)
    if negative is not None:
        # The right family mends the rest.
        yield negative
        shapes, influence = [replace(c, minor=True) for c in shapes], replace(influence, minor=True)
    elif not patterns.has_shape:
        influence = replace(influence, minor=False)
    yield from (*shapes, influence, findings.serial_correlation(fitted, patterns))


def _masked(
    fitted: Fitted, sample: Sample, k: int, patterns: Patterns, n_single: int
) -> Outliers | None:
    """Outliers that no curve, funnel or long tail explains, beyond those that stand out singly."""
    # Among many rows, outliers that matter show as some pattern, and the search can be spared.
    worthwhile = len(sample) >= fitted.rows.used or (patterns.has_shape and not n_single)
    if not (patterns.has_symmetry and worthwhile):
        return None
    outliers = find_outliers(patterns.projection, sample.y[:, k])
    if outliers is None:
        return None
    rest = _without(fitted, sample, k, _LENIENT_RATE, outliers.rows)
    if (bend := rest.bend) and bend.size > _PLAIN_BEND:
        noises = [each.with_curve(bend.name).noise for each in (patterns, rest)]
        if noises[0] < GAP * noises[1]:
            return None
    if rest.has_shape:
        outliers = those_apart(patterns.projection, outliers)
    return outliers if outliers and len(outliers.rows) > n_single else None


def _without(fitted: Fitted, sample: Sample, k: int, rate: float, rows: Indices) -> Patterns:
    kept = np.ones(len(sample), bool)
    kept[rows] = False
    return Patterns(fitted, sample, k, rate, kept)
