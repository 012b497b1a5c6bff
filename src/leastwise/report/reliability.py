"""Whether the rows behave as the model assumes: its classes, probabilities and counts, in words."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import chdtrc

from leastwise.checks.influence import pearson
from leastwise.notes import listing
from leastwise.numeric import Matrix
from leastwise.render.text import number
from leastwise.report.evidence import Evidence
from leastwise.report.tables import percent

_MOST_CROSSED, _MOST_MISTAKES = 10, 15
# A gap between claimed and observed chances counts if it is this large, and this rare by chance.
_LEAST_GAP, _ALARM_RATE = 0.05, 0.01
# Counts scatter as assumed if their variance is within this factor of the model's.
_USUAL_SCATTER = 1.25


def classes_found(found: dict[str, Any], rows: str) -> Iterator[str]:
    """How often a classifier is right, and which classes it confuses. `found` holds its scores."""
    classes = [entry for entry in found["classes"] if entry["rows"]]
    commonest = max(classes, key=lambda entry: entry["rows"])
    baseline = commonest["rows"] / sum(entry["rows"] for entry in classes)
    yield (
        f"The model picks the right class for {percent(found['accuracy'])} of {rows}. Always "
        f'answering "{commonest["class"]}" would be right for {percent(baseline)}.'
    )
    if "within_one_step" in found:
        yield f"It is within one class of the truth for {percent(found['within_one_step'])}."
    said = [
        f'"{actual}" for "{predicted}" (in {share} of the "{actual}" rows)'
        for actual, predicted, _, share in _mistakes(found)[:2]
    ]
    if said:
        yield f"It {'most often ' * (len(classes) > 2)}mistakes {listing(said)}."
    missed = [f'"{entry["class"]}"' for entry in classes if entry["precision"] is None]
    if missed:
        yield f"It never picks the {'classes' if missed[1:] else 'class'} {listing(missed, 4)}."


def confusion_table(found: dict[str, Any]) -> list[list[str]]:
    """Actual by predicted classes; of many classes, the commonest mistakes."""
    names = [entry["class"] for entry in found["classes"]]
    if len(names) > _MOST_CROSSED:
        rows = [[f"{a}, predicted {b}", *rest] for a, b, *rest in _mistakes(found)]
        return [["commonest mistakes", "rows", "share of the class"], *rows[:_MOST_MISTAKES]]
    each = zip(names, found["confusion"], strict=True)
    return [
        ["class", *(f"as {name}" for name in names)],
        *([name, *map(count_text, counts)] for name, counts in each),
    ]


def count_text(count: float) -> str:
    """Of rows, which under weights need not be whole."""
    return number(int(count) if count % 1 == 0 else float(count), 3)


def _mistakes(found: dict[str, Any]) -> list[tuple[str, str, str, str]]:
    """The commonest first: the actual class, the predicted one, the rows and their share."""
    counts, names = np.array(found["confusion"]), [entry["class"] for entry in found["classes"]]
    cells = [(i, j) for i, j in np.argwhere(counts).tolist() if i != j]
    cells.sort(key=lambda cell: -counts[cell])
    return [
        (names[i], names[j], count_text(counts[i, j]), percent(counts[i, j] / counts[i].sum()))
        for i, j in cells
    ]


def calibration_bins(found: dict[str, Any]) -> Matrix:
    """By bin: the chance that was claimed, the share that was observed, and the rows."""
    keys = ("predicted", "observed", "rows")
    return np.array([[entry[key] for entry in found["calibration"]] for key in keys], float)


def calibration(found: dict[str, Any], rows: str, n_rows: int | None) -> str:
    """Whether probabilities can be trusted. `n_rows` is given if the scores add up weights."""
    claimed, observed, sizes = calibration_bins(found)
    sizes *= n_rows / sizes.sum() if n_rows else 1
    gaps = np.abs(observed - claimed)
    # With half a row off each gap, and a floor, one surprise among near certainties proves little.
    variances = np.maximum(sizes * claimed * (1 - claimed), 1)
    squares = np.square(np.maximum(sizes * gaps - 0.5, 0)) / variances
    worst = int(np.argmax(squares * (gaps >= _LEAST_GAP)))
    if gaps[worst] >= _LEAST_GAP and chdtrc(len(sizes), squares.sum()) < _ALARM_RATE:
        return (
            f"Do not take its probabilities at face value: where it gave about "
            f"{percent(claimed[worst])}, that came true for {percent(observed[worst])} of {rows}."
        )
    points = 100 * np.average(gaps, weights=sizes)
    if points >= 100 * _LEAST_GAP:
        return (
            f"There are too few rows to tell whether its probabilities can be trusted: they are "
            f"{points:.0f} percentage points off on average, which chance could explain."
        )
    return (
        f"Its probabilities can be taken at face value, as far as {rows} show: they are "
        f"{points:.1f} percentage points off on average."
    )


def scatter(evidence: Evidence) -> Iterator[str]:
    """Whether counts vary as much as their family says."""
    fitted, sample, entry = evidence.fitted, evidence.sample, evidence.fitted.statistics[0]
    if not fitted.distribution.models_counts or entry.get("dispersion") != 1:
        return
    assumed = f"the {fitted.family} family assumes"
    if excess := fitted.departures.overdispersion:
        yield (
            f"The counts scatter more than {assumed}, with {excess:.2g} times its variance. The "
            "intervals are widened to allow for that."
        )
    elif sample is not None and not any(note.code == "overdispersed" for note in fitted.notes):
        ratio = float(np.square(pearson(fitted, sample)[0]).mean())
        if evidence.standing != "other":
            ratio *= fitted.rows.used / max(float(entry["df_residual"] or 0), 1)
        if fitted.settings.weights != fitted.settings.precisions:
            ratio /= sample.weights.mean()
        times = f"{ratio:.2f} times its variance"
        if ratio > _USUAL_SCATTER:
            yield f"The counts scatter more than {assumed}, with {times}; that may be chance."
        elif ratio < 1 / _USUAL_SCATTER:
            yield f"The counts scatter less than {assumed}, with {times}: intervals are cautious."
        else:
            yield f"The counts scatter about as much as {assumed}, with {times}."
