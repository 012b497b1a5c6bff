"""What `select` prints above the winner's table: a short leaderboard and the verdict."""

from leastwise.formula.lags import with_bare_lags
from leastwise.formula.syntax import unparse
from leastwise.formula.terms import read_formula
from leastwise.inference.selection import Candidate, SelectionReport
from leastwise.notes import counted
from leastwise.render.scores import LOSSES, class_lines
from leastwise.render.smoothing import detail_lines, ranking_lines
from leastwise.render.text import columns, length, number, wrap

_SHOWN, _MOST_TERMS = 6, 8
_FIGURES_WIDTH = 44
_DETAIL_WIDTH = len(" + detail")
_VERDICTS = {"balanced": "Balanced", "high-bias": "High bias", "high-variance": "High variance"}


def leaders(report: SelectionReport) -> list[Candidate]:
    """Each formula at its best penalty (each penalty, if there is one formula), the best first."""
    fitted = sorted(
        (c for c in report.candidates if c.cv_loss is not None), key=lambda c: c.cv_loss or 0
    )
    if len({candidate.formula for candidate in fitted}) > 1:
        best = {(c.formula, c.detail): c for c in (*reversed(fitted), report.best)}
        fitted = [c for c in fitted if best[c.formula, c.detail] == c]
    shown = fitted[:_SHOWN]
    return shown if report.best in shown else [*shown[:-1], report.best]


def selection_text(report: SelectionReport, width: int, weighted: bool, scale: str = "") -> str:
    """`scale` names what the effects of the inputs are measured on."""
    loss = "weighted " * weighted + LOSSES[report.loss]
    shown = leaders(report)
    if report.series is not None:
        return _series_text(report, shown, width)
    room = width - _DETAIL_WIDTH * any(candidate.detail for candidate in shown)
    names, legend = _short_names([candidate.formula for candidate in shown], room)
    penalties = ["ridge", "lasso"] if any(c.lasso for c in report.candidates) else ["ridge"]
    rows = [["  candidate", *penalties, "df", "training", "validation", "±"]]
    for c, name in zip(shown, names, strict=True):
        losses = number(c.train_loss), number(c.cv_loss), number(c.cv_se, 2)
        mark = "* " if c == report.best else "  "
        strengths = [number(getattr(c, penalty)) for penalty in penalties]
        rows.append(
            [mark + name + " + detail" * c.detail, *strengths, number(c.effective_df, 3), *losses]
        )
    heading = f"{counted(len(report.candidates), 'candidate')}, by {loss} on {report.validation}:"
    errors = [f"Validation {loss} {number(report.best.cv_loss)}."]
    if len(report.candidates) > 1 and report.nested_loss is not None:
        errors.append(f"Nested, for the whole search, {number(report.nested_loss)}.")
    if report.test_loss is not None:
        errors.append(f"On the test rows {number(report.test_loss)}.")
    verdict = f"{_VERDICTS[report.diagnosis.verdict]}. {report.diagnosis.advice}"
    lines = [*wrap(heading, width), "", *columns(rows, width), *legend, ""]
    lines += [*wrap(" ".join(errors), width), *wrap(verdict, width)]
    ranking = [*ranking_lines(report, scale, width), *detail_lines(report, width)]
    others = [line for text in other_errors(report, loss) for line in wrap(text, width)]
    if report.left_out is not None:
        lines = [*wrap(_expectation(report, loss), width), *others, "", *ranking, *lines]
    else:
        lines += [*others, "", *ranking[:-1]] if ranking else others
    if report.scores is not None:
        lines += ["", "On the validation rows:", *class_lines(report.scores, width)]
    return "\n".join(lines)


def _series_text(report: SelectionReport, shown: list[Candidate], width: int) -> str:
    rows = [["  candidate", "RMSE"]]
    rows += [
        [f"{'*' if c == report.best else ' '} {c.description}", number(c.cv_loss)] for c in shown
    ]
    heading = f"{counted(len(report.candidates), 'candidate')}, by {report.validation}:"
    expected = (
        f"Expected RMSE of such forecasts: {number(report.nested_loss or report.best.cv_loss)}."
    )
    ending = wrap(f"{expected} {report.diagnosis.advice}", width)
    return "\n".join([*wrap(heading, width), "", *columns(rows, width), "", *ending])


def other_errors(report: SelectionReport, loss: str) -> list[str]:
    """A sentence each for the error without detail, and on rows unlike those of training."""
    said = []
    if report.detail is not None and report.readable_loss is not None:
        said.append(f"Without the detail: {loss} {number(report.readable_loss)}.")
    for beyond in report.beyond:
        rows = "After the last" if beyond.kind == "later" else "On a level never seen of"
        said.append(f"{rows} {beyond.column}: {loss} {number(beyond.loss)}.")
    return said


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
    own, shared = own_terms(list(letters), _MOST_TERMS)
    named = [*zip(letters.values(), own, strict=True), *[("...", shared)] * bool(shared)]
    legend = ["", *(line for name, terms in named for line in wrap(f"{name}: {terms}", width))]
    return [letters[formula] for formula in formulas], legend


def own_terms(formulas: list[str], most: int) -> tuple[list[str], str]:
    """Each right side with "..." for the terms that all have, if they differ; and those terms."""
    terms = [_terms(formula) for formula in formulas]
    shared = set.intersection(*map(set, terms)) if len(set(formulas)) > 1 else set()
    own = [["..."] * bool(shared) + [term for term in each if term not in shared] for each in terms]
    common = _sum([term for term in terms[0] if term in shared], most) if shared else ""
    return [_sum(each, most) for each in own], common


def _terms(text: str) -> list[str]:
    formula = read_formula(text, str, ())
    return ["0"] * (not formula.intercept) + [
        with_bare_lags(":".join(map(unparse, t))) for t in formula.terms
    ]


def _sum(terms: list[str], most: int) -> str:
    if len(terms) > most:
        terms = [*terms[: most - 1], f"{len(terms) - most + 1:,} more"]
    return " + ".join(terms) or "1"
