"""Whether the rows behave as the model assumes: its classes, probabilities and counts, in words."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import chdtrc

from leastwise.notes import listing
from leastwise.numeric import Matrix
from leastwise.render.text import Cells, count_text
from leastwise.report.evidence import Evidence
from leastwise.report.tables import percent

_MOST_CROSSED, _MOST_MISTAKES = 10, 15
# A gap between claimed and observed chances counts if it is this large, and this rare by chance.
_LEAST_GAP, _ALARM_RATE = 0.05, 0.01
# Counts scatter as assumed if their variance is within this factor of the model's.
_USUAL_SCATTER = 1.25


@dataclass(frozen=True, slots=True)
class Thresholds:
    caption: str
    rows: Cells  # the header first
    chosen: int = 0  # the row of the model's own threshold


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


def confusion_table(found: dict[str, Any]) -> Cells:
    """Actual by predicted classes; of many classes, the commonest mistakes."""
    names = [entry["class"] for entry in found["classes"]]
    if len(names) > _MOST_CROSSED:
        rows = [[f"{a}, predicted {b}", *rest] for a, b, *rest in _mistakes(found)]
        return [["commonest mistakes", "rows", "share of the class"], *rows[:_MOST_MISTAKES]]
    each = zip(names, found["confusion"], strict=True)
    return [
        ["class", *(f"as {name}" for name in names)],
        *([name, *(count_text(n, 3) for n in counts)] for name, counts in each),
    ]


def _mistakes(found: dict[str, Any]) -> list[tuple[str, str, str, str]]:
    """The commonest first: the actual class, the predicted one, the rows and their share."""
    counts, names = np.array(found["confusion"]), [entry["class"] for entry in found["classes"]]
    cells = [(i, j) for i, j in np.argwhere(counts).tolist() if i != j]
    cells.sort(key=lambda cell: -counts[cell])
    return [
        (names[i], names[j], count_text(n := counts[i, j], 3), percent(n / counts[i].sum()))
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


def thresholds_of(evidence: Evidence) -> Thresholds | None:
    scores, basis = evidence.class_scores[0], evidence.class_basis
    if scores is None or not evidence.fitted.gives_probabilities:
        return None
    if len(scores["classes"]) > 2:
        return _by_confidence(scores, basis)
    return _of_two_classes(scores, basis) if "thresholds" in scores else None


def _of_two_classes(scores: dict[str, Any], basis: str) -> Thresholds:
    (no, negatives), (yes, positives) = ((c["class"], c["rows"]) for c in scores["classes"])
    rows = [["threshold", "accepted", "false alarms", "misses", "wrong in all"]]
    chosen, n_rows = 0, negatives + positives
    shown = (0.05, *(np.arange(1, 10) / 10), 0.95, scores["threshold"])
    for entry in (e for e in scores["thresholds"] if e["threshold"] in shown):
        hits = (entry["recall"] or 0) * positives
        alarms, misses = entry["rows"] - hits, positives - hits
        shares = [(entry["rows"], n_rows), (alarms, negatives), (misses, positives)]
        shares.append((alarms + misses, n_rows))
        rows.append([f"{entry['threshold'] * 100:g}%", *(_share(*each) for each in shares)])
        chosen = len(rows) - 1 if entry["threshold"] == scores["threshold"] else chosen
    caption = (
        f"A row is accepted as {yes} if its chance reaches the threshold. False alarms are the "
        f"share of the {no} rows that are accepted, and misses the share of the {yes} rows that "
        f"are not. The model uses {scores['threshold'] * 100:g}%; --threshold changes that. {basis}"
    )
    return Thresholds(caption, rows, chosen)


def _by_confidence(scores: dict[str, Any], basis: str) -> Thresholds:
    """The bins of the calibration are tenths of the likeliest class's chance."""
    bins = scores["calibration"]
    right = [each["rows"] * each["observed"] for each in bins]
    n_rows = sum(each["rows"] for each in bins)
    rows = [["threshold", "accepted", "wrong among the accepted", "wrong among the others"]]
    for j, first in enumerate(bins):
        accepted, tenths = sum(each["rows"] for each in bins[j:]), int(first["predicted"] * 10)
        others = n_rows - accepted
        shares = [(accepted, n_rows), (accepted - sum(right[j:]), accepted)]
        shares.append((others - sum(right[:j]), others if j else 0))
        rows.append([f"{min(tenths, 9)}0%", *(_share(*each) for each in shares)])
    caption = f"A prediction is accepted if the likeliest class reaches the threshold. {basis}"
    return Thresholds(caption, rows)


def _share(count: float, among: float) -> str:
    return f"{abs(count) / among:.1%}" if among else "-"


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
        ratio = float(np.square(sample.whitened(fitted, sample.x).residuals).mean())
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
