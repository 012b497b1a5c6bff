"""What a classifier's errors would be at other thresholds."""

from dataclasses import dataclass
from typing import Any

from leastwise.report.evidence import Evidence
from leastwise.report.plots.classes import class_scores


@dataclass(frozen=True, slots=True)
class Thresholds:
    caption: str
    rows: list[list[str]]  # the header first
    chosen: int = 0  # the row of the model's own threshold


def thresholds_of(evidence: Evidence) -> Thresholds | None:
    scores, basis = class_scores(evidence)
    if scores is None or not evidence.fitted.gives_probabilities:
        return None
    if len(scores["classes"]) > 2:
        return _by_confidence(scores, basis)
    return _of_two_classes(scores, basis) if "thresholds" in scores else None


def _of_two_classes(scores: dict[str, Any], basis: str) -> Thresholds:
    (no, negatives), (yes, positives) = ((c["class"], c["rows"]) for c in scores["classes"])
    rows = [["threshold", "accepted", "false alarms", "misses", "wrong in all"]]
    chosen, n_rows = 0, negatives + positives
    # The tenths, the two ends and the model's own, of a list that goes by twentieths.
    every = scores["thresholds"]
    for entry in (
        e
        for e in every
        if e in (every[0], *every[1::2], every[-1]) or e["threshold"] == scores["threshold"]
    ):
        hits = (entry["recall"] or 0) * positives
        alarms, misses = entry["rows"] - hits, positives - hits
        shares = [(entry["rows"], n_rows), (alarms, negatives), (misses, positives)]
        shares.append((alarms + misses, n_rows))
        rows.append([f"{entry['threshold']:.0%}", *(_share(*each) for each in shares)])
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
