"""Smooth and shrunk terms, one row for each; and the inputs of the automatic model, ranked."""

from collections.abc import Iterator

from leastwise.design.terms import Term
from leastwise.inference.selection import DetailReport, SelectionReport
from leastwise.model.fitted import Fitted
from leastwise.notes import counted, listing
from leastwise.render.text import columns, number, wrap
from leastwise.solvers.solution import Smoothing

_MOST_RANKED, _MOST_DETAILED, _MOST_CROSSED, _BAR = 15, 5, 4, 20


def smoothing_text(fitted: Fitted, term: Term, found: Smoothing) -> str:
    """What stands for a smooth or shrunk term in a table of coefficients."""
    text = f"{found.effective_df:.2f} effective df"
    if fitted.gives_probabilities and len(fitted.outputs) > 1:
        text += " in all"
    if len(fitted.settings.quantile) > 1:
        text += ", the quantiles' mean"
    if term.kind != "shrunk":
        return text
    spread = "" if found.sd is None else f" with SD {number(found.sd)}"
    return f"{counted(term.size // term.width, 'level')}{spread}; {text}"


def effect_rows(term: Term, found: Smoothing) -> Iterator[list[str]]:
    """For a term with slopes: each effect's SD, and its correlations with those before it."""
    first = 0
    for names in term.effects if found.sds else ():
        for j, name in enumerate(names, first):
            others = zip(found.correlation[j][first:j], found.sds[first:], names, strict=False)
            ties = [f"{r:z.2f} with {other}" for r, sd, other in others if sd and found.sds[j]]
            related = f"; correlation {', '.join(ties)}" if ties else ""
            yield [f"  {name}", f"SD {number(found.sds[j])}{related}"]
        first += len(names)


def ranking_lines(report: SelectionReport, scale: str, width: int) -> list[str]:
    """The inputs and pairs by how much they matter, and what was left out."""
    lines, ranked = [], report.importance
    if ranked:
        rows = [["input", "effect", "share", ""]]
        for found in ranked[:_MOST_RANKED]:
            bar = "#" * round(_BAR * found.sd / (ranked[0].sd or 1))
            share = f"{found.share:.0%}" if found.share >= 0.005 else "<1%"
            rows.append([" with ".join(found.inputs), number(found.sd, 3), share, bar.ljust(_BAR)])
        if rest := ranked[_MOST_RANKED:]:
            rows.append([f"{len(rest):,} more", "", f"{sum(r.share for r in rest):.0%}", ""])
        heading = f"What matters, by the standard deviation of its effect on {scale}:"
        lines += [*wrap(heading, width), "", *(line.rstrip() for line in columns(rows, width)), ""]
    by_reason: dict[str, list[str]] = {}
    for name, reason in (report.left_out or {}).items():
        by_reason.setdefault(reason, []).append(name)
    if by_reason:
        parts = [f"{listing(names, 8)} ({reason})" for reason, names in by_reason.items()]
        lines += [*wrap(f"Left out: {'; '.join(parts)}.", width), ""]
    return lines


def detail_lines(report: SelectionReport, width: int) -> list[str]:
    """The size of any detail, and the inputs that it uses together."""
    if report.detail is None:
        return []
    rows = [["used together", "effect", "share"]]
    for found in report.detail.together[:_MOST_DETAILED]:
        rows.append(
            [listing(found.inputs, _MOST_CROSSED), number(found.sd, 3), f"{found.share:.0%}"]
        )
    table = [*columns(rows, width), ""] if rows[1:] else []
    return [*wrap(detail_text(report.detail), width), "", *table]


def detail_text(detail: DetailReport) -> str:
    """What the detail is made of, and how much of the prediction it makes."""
    kinds = [f"{counted(detail.tables, 'lookup table')} with {counted(detail.cells, 'cell')}"]
    kinds = kinds * bool(detail.tables) + [f"{detail.centres:,} radial bases"] * bool(
        detail.centres
    )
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
