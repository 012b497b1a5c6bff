"""What `score` prints."""

from typing import Any

from leastwise.model.prediction.score import Scores
from leastwise.render.summary import rows_text
from leastwise.render.text import columns, number, wrap

# What each family calls its mean loss.
LOSSES = {"deviance": "mean deviance", "log_loss": "log loss", "rmse": "RMSE"}
LOSSES |= {"pinball_loss": "pinball loss", "bisquare_loss": "bisquare loss"}
_ERRORS = LOSSES | {"share_below": "share below"}
_ERRORS |= {"mae": "mean abs. error", "bias": "bias", "r_squared": "R²"}


def scores_text(scores: Scores, width: int) -> str:
    lines = [*wrap(f"Scored on {rows_text(scores.rows)}.", width), ""]
    if "group" in scores.scores[0]:
        return "\n".join(lines + _by_group(scores.scores, width))
    if "confusion" in scores.scores[0]:
        found = scores.scores[0]
        return "\n".join([*lines, *class_lines(found, width), *_threshold_lines(found, width)])
    shown = {key: name for key, name in _ERRORS.items() if key in scores.scores[0]}
    rows = [[entry["output"], *(number(entry[key]) for key in shown)] for entry in scores.scores]
    return "\n".join(lines + columns([["output", *shown.values()], *rows], width))


def _by_group(entries: list[dict[str, Any]], width: int) -> list[str]:
    names = _ERRORS | {"accuracy": "accuracy", "roc_auc": "ROC AUC"}
    shown = {key: name for key, name in names.items() if key in entries[0]}
    rows = [[e["group"], e["output"], *(number(e[key]) for key in shown)] for e in entries]
    return columns([["group", "output", *shown.values()], *rows], width, (0, 1))


def class_lines(found: dict[str, Any], width: int) -> list[str]:
    classes = found["classes"]
    lines = wrap(
        f"Accuracy {found['accuracy']:.1%}, log loss {number(found['log_loss'])}, "
        f"ROC AUC {number(found['roc_auc'], 3)}.",
        width,
    )
    if "mean_steps" in found:
        lines += wrap(
            f"The chosen class is {number(found['mean_steps'], 3)} steps off on average, and "
            f"within one step for {found['within_one_step']:.1%}. Ranked probability score "
            f"{number(found['ranked_probability_score'])}.",
            width,
        )
    if "threshold" in found:
        positive, threshold = classes[1]["class"], found["threshold"]
        lines += wrap(f'A row is called "{positive}" at a threshold of {threshold:g}.', width)
    keys = ("precision", "recall", "roc_auc")
    rows = [[c["class"], _count(c["rows"]), *(number(c[key], 3) for key in keys)] for c in classes]
    lines += ["", *columns([["class", "rows", "precision", "recall", "ROC AUC"], *rows], width)]
    names = [c["class"] for c in classes]
    counts = [[_count(value) for value in row] for row in found["confusion"]]
    for labels in (names, [str(k) for k in range(1, len(names) + 1)]):
        sides = names if labels is names else [f"{k} {name}" for k, name in enumerate(names, 1)]
        rows = [[side, *row] for side, row in zip(sides, counts, strict=True)]
        confusion = columns([["actual \\ predicted", *labels], *rows], 10 * width)
        if max(map(len, confusion)) <= width:
            lines += ["", *confusion]
            break
    subject = f'P("{names[1]}")' if len(names) == 2 else "P(chosen class)"
    rows = [
        [f"{b['predicted']:.2f}", f"{b['observed']:.2f}", _count(b["rows"])]
        for b in found["calibration"]
    ]
    return [
        *lines,
        "",
        *columns([[f"calibration: {subject}", "observed", "rows"], *rows], width, ()),
    ]


def _threshold_lines(found: dict[str, Any], width: int) -> list[str]:
    if "thresholds" not in found:
        return []
    keys = ("precision", "recall", "specificity")
    rows = [
        [f"{row['threshold']:g}", _count(row["rows"]), *(number(row[key], 3) for key in keys)]
        for row in found["thresholds"][1::2]  # the tenths
    ]
    return ["", *columns([["threshold", "rows called", *keys], *rows], width, ())]


def _count(weight: float) -> str:
    return number(int(weight) if weight % 1 == 0 else weight)
