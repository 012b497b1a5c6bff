"""What `select` prints above the winner's table: a short leaderboard and the verdict."""

from leastwise.assess.selection import Candidate, SelectionReport
from leastwise.notes import counted
from leastwise.render.scores import class_lines
from leastwise.render.text import columns, number, wrap

_SHOWN = 6
_VERDICTS = {"balanced": "Balanced", "high-bias": "High bias", "high-variance": "High variance"}


def leaders(report: SelectionReport) -> list[Candidate]:
    """Each formula at its best penalty (each penalty, if there is one formula), the best first."""
    fitted = sorted(
        (c for c in report.candidates if c.cv_loss is not None), key=lambda c: c.cv_loss or 0
    )
    if len({candidate.formula for candidate in fitted}) > 1:
        best = {c.formula: c for c in reversed(fitted)} | {report.best.formula: report.best}
        fitted = [candidate for candidate in fitted if best[candidate.formula] == candidate]
    shown = fitted[:_SHOWN]
    return shown if report.best in shown else [*shown[:-1], report.best]


def selection_text(report: SelectionReport, width: int) -> str:
    loss = "RMSE" if report.loss == "rmse" else "log loss"
    rows = [["  candidate", "ridge", "df", "training", "validation", "±"]]
    for c in leaders(report):
        name = ("* " if c == report.best else "  ") + c.formula.partition(" ~ ")[2][:400]
        losses = number(c.train_loss), number(c.cv_loss), number(c.cv_se, 2)
        rows.append([name, number(c.ridge), number(c.effective_df, 3), *losses])
    heading = f"{counted(len(report.candidates), 'candidate')}, by {loss} on {report.validation}:"
    errors = [f"Validation {loss} {number(report.best.cv_loss)}."]
    if len(report.candidates) > 1 and report.nested_loss is not None:
        errors.append(f"Nested, for the whole search, {number(report.nested_loss)}.")
    if report.test_loss is not None:
        errors.append(f"On the test rows {number(report.test_loss)}.")
    verdict = f"{_VERDICTS[report.diagnosis.verdict]}. {report.diagnosis.advice}"
    lines = [*wrap(heading, width), "", *columns(rows, width), ""]
    lines += [*wrap(" ".join(errors), width), *wrap(verdict, width)]
    if report.scores is not None:
        lines += ["", "On held-out rows:", *class_lines(report.scores, width)]
    return "\n".join(lines)
