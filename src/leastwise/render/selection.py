"""What `select` prints above the winner's table: a leaderboard, a verdict, what matters."""

from contextlib import suppress

from leastwise.errors import LeastwiseError
from leastwise.formula.lags import with_bare_lags
from leastwise.formula.syntax import unparse
from leastwise.formula.terms import read_formula
from leastwise.inference.selection import Candidate, DetailReport, SelectionReport
from leastwise.model.fitted import Fitted
from leastwise.notes import counted, listing
from leastwise.render.scores import class_blocks
from leastwise.render.text import LOSSES, Blocks, columns, length, number, screen, terminal_width

_SHOWN, _MOST_TERMS = 6, 8
_MOST_RANKED, _MOST_DETAILED, _MOST_CROSSED, _BAR = 15, 5, 4, 20
_FIGURES_WIDTH = 44
_DETAIL_WIDTH = len(" + detail")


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


def leader_columns(report: SelectionReport) -> dict[str, list[str]]:
    """The figures of the `leaders`, by heading."""
    shown = leaders(report)
    penalties = ["ridge", "lasso"] if any(c.lasso for c in report.candidates) else ["ridge"]
    return {penalty: [number(getattr(c, penalty)) for c in shown] for penalty in penalties} | {
        "df": [number(c.effective_df, 3) for c in shown],
        "training": [number(c.train_loss) for c in shown],
        "validation": [number(c.cv_loss) for c in shown],
        "±": [number(c.cv_se, 2) for c in shown],
    }


def selection_text(fitted: Fitted) -> str:
    report = fitted.selection
    assert report is not None
    return screen(_series(report) if report.series else _search(fitted, report))


def _search(fitted: Fitted, report: SelectionReport) -> Blocks:
    """The automatic model opens with what matters, and any other search with its leaders."""
    loss = "weighted " * (fitted.settings.weights is not None) + LOSSES[report.loss]
    ranking = [*_ranking(report, effect_scale(fitted)), *_detail(report)]
    if report.left_out is not None:
        yield _expectation(report, loss)
        yield from [*other_errors(report, loss), "", *ranking, *_leaderboard(report, loss)]
    else:
        yield from [*_leaderboard(report, loss), *other_errors(report, loss)]
        yield from ["", *ranking[:-1]] if ranking else []
    if report.scores is not None:
        yield from ["", "On the validation rows:", *class_blocks(report.scores)]


def _leaderboard(report: SelectionReport, loss: str) -> Blocks:
    shown, figures = leaders(report), leader_columns(report)
    room = terminal_width() - _DETAIL_WIDTH * any(candidate.detail for candidate in shown)
    names, legend = _short_names([candidate.formula for candidate in shown], room)
    rows = [["  candidate", *figures]]
    for c, name, *cells in zip(shown, names, *figures.values(), strict=True):
        rows.append([f"{'*' if c == report.best else ' '} {name}{' + detail' * c.detail}", *cells])
    yield f"{counted(len(report.candidates), 'candidate')}, by {loss} on {report.validation}:"
    yield from ["", columns(rows), *legend, ""]
    errors = [f"Validation {loss} {number(report.best.cv_loss)}."]
    if len(report.candidates) > 1 and report.nested_loss is not None:
        errors.append(f"Nested, for the whole search, {number(report.nested_loss)}.")
    if report.test_loss is not None:
        errors.append(f"On the test rows {number(report.test_loss)}.")
    yield " ".join(errors)
    yield f"{report.diagnosis.verdict.replace('-', ' ').capitalize()}. {report.diagnosis.advice}"


def _series(report: SelectionReport) -> Blocks:
    rows = [["  candidate", "RMSE"]]
    for c in leaders(report):
        rows.append([f"{'*' if c == report.best else ' '} {c.description}", number(c.cv_loss)])
    yield f"{counted(len(report.candidates), 'candidate')}, by {report.validation}:"
    yield from ["", columns(rows), ""]
    expected = number(report.nested_loss or report.best.cv_loss)
    yield f"Expected RMSE of such forecasts: {expected}. {report.diagnosis.advice}"


def _ranking(report: SelectionReport, scale: str) -> Blocks:
    """The inputs and pairs by how much they matter, and what was left out."""
    if ranked := report.importance:
        rows = [["input", "effect", "share", ""]]
        for found in ranked[:_MOST_RANKED]:
            bar = "#" * round(_BAR * found.sd / (ranked[0].sd or 1))
            share = f"{found.share:.0%}" if found.share >= 0.005 else "<1%"
            rows.append([" with ".join(found.inputs), number(found.sd, 3), share, bar.ljust(_BAR)])
        if rest := ranked[_MOST_RANKED:]:
            rows.append([f"{len(rest):,} more", "", f"{sum(r.share for r in rest):.0%}", ""])
        yield f"What matters, by the standard deviation of its effect on {scale}:"
        yield from ["", columns(rows), ""]
    by_reason: dict[str, list[str]] = {}
    for name, reason in (report.left_out or {}).items():
        by_reason.setdefault(reason, []).append(name)
    if parts := [f"{listing(names, 8)} ({reason})" for reason, names in by_reason.items()]:
        yield from [f"Left out: {'; '.join(parts)}.", ""]


def _detail(report: SelectionReport) -> Blocks:
    """The size of any detail, and the inputs that it uses together."""
    if report.detail is None:
        return
    yield from [detail_text(report.detail), ""]
    rows = [
        [listing(found.inputs, _MOST_CROSSED), number(found.sd, 3), f"{found.share:.0%}"]
        for found in report.detail.together[:_MOST_DETAILED]
    ]
    yield from [columns([["used together", "effect", "share"], *rows]), ""] if rows else []


def detail_text(detail: DetailReport) -> str:
    """What the detail is made of, and how much of the prediction it makes."""
    kinds = [f"{counted(detail.tables, 'lookup table')} with {counted(detail.cells, 'cell')}"]
    kinds *= bool(detail.tables)
    kinds += [f"{detail.centres:,} radial bases"] * bool(detail.centres)
    text = f"Detail makes {detail.share:.1%} of the prediction's variance: {' and '.join(kinds)}."
    text = text if kinds else "On all the rows, the detail has no table or radial basis."
    if detail.readable_weight != 1:
        text += f" Beside it, the readable terms have the weight {detail.readable_weight:.2f}."
    return text


def effect_scale(fitted: Fitted) -> str:
    """What the linear predictor is, in words."""
    link = fitted.distribution.link.name
    if link == "identity":
        return fitted.response
    return "the log-odds" if link == "logit" else f"the {link} of {fitted.response}"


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
    legend = ["", *(f"{name}: {terms}" for name, terms in named)]
    return [letters[formula] for formula in formulas], legend


def own_terms(formulas: list[str], most: int) -> tuple[list[str], str]:
    """Each right side with "..." for the terms that all have, if they differ; and those terms."""
    terms = [_terms(formula) for formula in formulas]
    shared = set.intersection(*map(set, terms)) if len(set(formulas)) > 1 else set()
    own = [["..."] * bool(shared) + [term for term in each if term not in shared] for each in terms]
    common = _sum([term for term in terms[0] if term in shared], most) if shared else ""
    return [_sum(each, most) for each in own], common


def _terms(text: str) -> list[str]:
    """Those of the right side. A curve is one, and without its parameters reads as another text."""
    with suppress(LeastwiseError):
        formula = read_formula(text, str, ())
        if not formula.curve and with_bare_lags(str(formula)) == text:
            terms = (with_bare_lags(":".join(map(unparse, term))) for term in formula.terms)
            return [*["0"] * (not formula.intercept), *terms]
    return [text.partition(" ~ ")[2]]


def _sum(terms: list[str], most: int) -> str:
    if len(terms) > most:
        terms = [*terms[: most - 1], f"{len(terms) - most + 1:,} more"]
    return " + ".join(terms) or "1"
