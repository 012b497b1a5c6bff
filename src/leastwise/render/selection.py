"""What `select` prints above the winner's table: a short leaderboard and the verdict."""

from leastwise.formula.syntax import unparse
from leastwise.formula.terms import read_formula
from leastwise.inference.selection import Candidate, SelectionReport
from leastwise.notes import counted
from leastwise.render.scores import LOSSES, class_lines
from leastwise.render.smoothing import ranking_lines
from leastwise.render.text import columns, length, number, wrap

_SHOWN = 6
_FIGURES_WIDTH = 44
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


def selection_text(report: SelectionReport, width: int, weighted: bool, scale: str = "") -> str:
    """`scale` names what the effects of the inputs are measured on."""
    loss = "weighted " * weighted + LOSSES[report.loss]
    shown = leaders(report)
    names, legend = _short_names([candidate.formula for candidate in shown], width)
    penalties = ["ridge", "lasso"] if any(c.lasso for c in report.candidates) else ["ridge"]
    rows = [["  candidate", *penalties, "df", "training", "validation", "±"]]
    for c, name in zip(shown, names, strict=True):
        losses = number(c.train_loss), number(c.cv_loss), number(c.cv_se, 2)
        mark = "* " if c == report.best else "  "
        strengths = [number(getattr(c, penalty)) for penalty in penalties]
        rows.append([mark + name, *strengths, number(c.effective_df, 3), *losses])
    heading = f"{counted(len(report.candidates), 'candidate')}, by {loss} on {report.validation}:"
    errors = [f"Validation {loss} {number(report.best.cv_loss)}."]
    if len(report.candidates) > 1 and report.nested_loss is not None:
        errors.append(f"Nested, for the whole search, {number(report.nested_loss)}.")
    if report.test_loss is not None:
        errors.append(f"On the test rows {number(report.test_loss)}.")
    verdict = f"{_VERDICTS[report.diagnosis.verdict]}. {report.diagnosis.advice}"
    lines = [*wrap(heading, width), "", *columns(rows, width), *legend, ""]
    lines += [*wrap(" ".join(errors), width), *wrap(verdict, width)]
    ranking = ranking_lines(report, scale, width)
    if report.left_out is not None:
        lines = [*wrap(_expectation(report, loss), width), "", *ranking, *lines]
    elif ranking:
        lines += ["", *ranking[:-1]]
    if report.scores is not None:
        lines += ["", "On the validation rows:", *class_lines(report.scores, width)]
    return "\n".join(lines)


def _expectation(report: SelectionReport, loss: str) -> str:
    expected = report.best.cv_loss if report.nested_loss is None else report.nested_loss
    without = min((c.cv_loss for c in report.candidates if c.size == 1 and c.cv_loss), default=None)
    against = "" if without is None else f", against {number(without)} with no inputs"
    return f"Expected {loss} on new rows: {number(expected)}{against}."


def _short_names(formulas: list[str], width: int) -> tuple[list[str], list[str]]:
    """The right sides if they fit in the table; else letters, and lines that spell them out."""
    sides = [formula.partition(" ~ ")[2] for formula in formulas]
    if max(map(length, sides)) <= width - _FIGURES_WIDTH:
        return sides, []
    letters = dict(zip(dict.fromkeys(formulas), "ABCDEFGH", strict=False))
    terms = {formula: _terms(formula) for formula in letters}
    shared = set.intersection(*map(set, terms.values())) if len(terms) > 1 else set()
    legend = [""]
    for formula, letter in letters.items():
        own = [term for term in terms[formula] if term not in shared]
        legend += wrap(f"{letter}: {_sum(['...'] * bool(shared) + own)}", width)
    if shared:
        legend += wrap(f"...: {_sum([t for t in terms[formulas[0]] if t in shared])}", width)
    return [letters[formula] for formula in formulas], legend


def _terms(text: str) -> list[str]:
    formula = read_formula(text, str, ())
    return ["0"] * (not formula.intercept) + [":".join(map(unparse, t)) for t in formula.terms]


def _sum(terms: list[str], most: int = 8) -> str:
    if len(terms) > most:
        terms = [*terms[: most - 1], f"{len(terms) - most + 1:,} more"]
    return " + ".join(terms) or "1"
