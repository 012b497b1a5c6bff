"""What `score` prints."""

from typing import Any

from leastwise.model.prediction.score import Scores
from leastwise.render.summary import rows_text
from leastwise.render.text import (
    LOSSES,
    Blocks,
    columns,
    count_text,
    number,
    screen,
    terminal_width,
)

_ERRORS = LOSSES | {"share_below": "share below"}
_ERRORS |= {"mae": "mean abs. error", "bias": "bias", "r_squared": "R²"}
_ERRORS |= {"accuracy": "accuracy", "roc_auc": "ROC AUC"}


def scores_text(scores: Scores) -> str:
    return screen([f"Scored on {rows_text(scores.rows)}.", "", *_scores(scores.scores)])


def _scores(entries: list[dict[str, Any]]) -> Blocks:
    found = entries[0]
    if "confusion" not in found or "group" in found:
        titles = [key for key in ("group", "output") if key in found]
        shown = {key: name for key, name in _ERRORS.items() if key in found}
        rows = [[*(e[key] for key in titles), *(number(e[key]) for key in shown)] for e in entries]
        yield columns([[*titles, *shown.values()], *rows], range(len(titles)))
        return
    yield from class_blocks(found)
    if "thresholds" in found:
        keys = ("precision", "recall", "specificity")
        rows = [
            [f"{row['threshold']:g}", count_text(row["rows"]), *(number(row[k], 3) for k in keys)]
            for row in found["thresholds"][1::2]  # the tenths
        ]
        yield from ["", columns([["threshold", "rows called", *keys], *rows], ())]


def class_blocks(found: dict[str, Any]) -> Blocks:
    """A classifier's scores: in all, by class, their confusion and their calibration."""
    classes, width = found["classes"], terminal_width()
    names = [c["class"] for c in classes]
    yield (
        f"Accuracy {found['accuracy']:.1%}, log loss {number(found['log_loss'])}, "
        f"ROC AUC {number(found['roc_auc'], 3)}."
    )
    if "mean_steps" in found:
        yield (
            f"The chosen class is {number(found['mean_steps'], 3)} steps off on average, and "
            f"within one step for {found['within_one_step']:.1%}. Ranked probability score "
            f"{number(found['ranked_probability_score'])}."
        )
    if "threshold" in found:
        yield f'A row is called "{names[1]}" at a threshold of {found["threshold"]:g}.'
    keys = ("precision", "recall", "roc_auc")
    rows = [[c["class"], count_text(c["rows"]), *(number(c[k], 3) for k in keys)] for c in classes]
    yield from ["", columns([["class", "rows", "precision", "recall", "ROC AUC"], *rows])]
    counts = [[count_text(value) for value in row] for row in found["confusion"]]
    for labels in (names, [str(k) for k in range(1, len(names) + 1)]):
        sides = names if labels is names else [f"{k} {name}" for k, name in enumerate(names, 1)]
        rows = [[side, *row] for side, row in zip(sides, counts, strict=True)]
        confusion = columns([["actual \\ predicted", *labels], *rows], width=10 * width)
        if max(map(len, confusion)) <= width:
            yield from ["", confusion]
            break
    subject = f'P("{names[1]}")' if len(names) == 2 else "P(chosen class)"
    rows = [
        [f"{b['predicted']:.2f}", f"{b['observed']:.2f}", count_text(b["rows"])]
        for b in found["calibration"]
    ]
    yield from ["", columns([[f"calibration: {subject}", "observed", "rows"], *rows], ())]
