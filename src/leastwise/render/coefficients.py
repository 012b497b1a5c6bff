"""The rows of a table of coefficients, for the terminal and the page alike."""

import math
from collections.abc import Iterator

import numpy as np

from leastwise.design.terms import Term
from leastwise.model.document import coefficient_table, ratio_keys
from leastwise.model.fitted import Fitted
from leastwise.model.questions.hypotheses import Tester
from leastwise.notes import counted
from leastwise.penalties.terms import PENALISED_KINDS
from leastwise.render.text import Cells, interval_digits, number, p_value
from leastwise.solvers.solution import Smoothing

_MOST_ROWS = 200
# People read and quote the coefficients of a polynomial up to a cubic.
_MOST_POWERS = 3


def coefficient_rows(fitted: Fitted, output: int) -> Cells:
    """A header, then a row for each term. That of a dropped term or a basis has two cells."""
    if fitted.settings.lasso:
        return _lasso_rows(fitted, output)
    size, percent = len(fitted.listing.names), f"{fitted.settings.level * 100:g}%"
    entries, own = _entries(fitted, output), slice(output * size, (output + 1) * size)
    table = {key: column[own] for key, column in coefficient_table(fitted).items()}
    keys, header = ["lower", "upper", "statistic"], [f"{percent} from", "to", "t"]
    df = np.array(table["df"], float)
    if np.isinf(df).any() and not fitted.freedom.mixed:
        header[-1] = "z"
    if ratio := fitted.distribution.link.ratio:
        keys, header = list(ratio_keys(fitted)), [ratio, *header[:2]]
    if (df < fitted.freedom.most).any() or fitted.freedom.mixed:
        keys, header = [*keys, "df"], [*header, "df"]
    held = fitted.listing.take(fitted.at_bound).T.ravel()[own]
    rows = [["term", "estimate", "std error", *header, "p"]]
    equations = fitted.constraints.equations if fitted.constraints else {}
    for j in entries[:_MOST_ROWS]:
        if isinstance(j, list):
            rows.append(j)
            continue
        term = str(table["term"][j])
        estimate, error, p = (float(table[key][j]) for key in ("estimate", "std_error", "p_value"))
        if math.isnan(estimate):
            reason = f": {term} = {equations[term]}" if term in equations else ""
            rows.append([term, f"dropped{reason}"])
            continue
        if held[j]:
            rows.append([term, "0, at its bound; no error"])
            continue
        digits = interval_digits(estimate, error)
        rest = [number(table[key][j], 3 if key in ("statistic", "df") else digits) for key in keys]
        for place, key in enumerate(keys):
            if key in ("lower", "upper") and math.isinf(float(table[key][j])):
                rest[place] = str(table[key][j])  # an open end, as of Anderson and Rubin's interval
        rows.append([term, number(estimate, max(digits, 6)), number(error, 3), *rest, p_value(p)])
    if len(entries) > _MOST_ROWS:
        rows.append(["...", f"and {len(entries) - _MOST_ROWS:,} more terms, which the JSON holds"])
    return rows


def is_summarised(fitted: Fitted, term: Term) -> bool:
    """Whether a table gives the term one row, and not one for each of its coefficients."""
    if term.kind in PENALISED_KINDS:
        return term.size > 0
    if term.kind != "basis" or term.size < 2:
        return False
    columns = fitted.design.columns[term.columns]
    return term.size > _MOST_POWERS or any(map(fitted.design.is_unit_free, columns))


def _entries(fitted: Fitted, output: int) -> list[int | list[str]]:
    """In order: the position of a listed coefficient, or the two cells that stand for a basis."""
    stop = fitted.listed.stop
    first = stop - len(fitted.listing.names)
    entries: list[int | list[str]] = list(range(stop - first))
    bases = () if fitted.design.plain_inputs else fitted.design.terms
    terms = [term for term in bases if is_summarised(fitted, term)]
    smoothed = {found.term: found for found in fitted.smoothing}
    tester = Tester(fitted, [output]) if terms[len(smoothed) :] and fitted.gives_errors else None
    for term in reversed(terms):
        text, below = counted(term.size, "coefficient"), []
        if term.name in smoothed:
            text = _smoothing_text(fitted, term, smoothed[term.name])
            below = list(_effect_rows(term, smoothed[term.name]))
        elif tester is not None and not math.isnan((test := tester.terms([term])).statistic):
            name = "χ²" if test.df_residual is None else "F"
            text += f"; {name} {number(test.statistic)} on {number(test.df)} df"
            text += f", p {p_value(test.p_value)}"
        entries[term.start - first : term.stop - first] = [[term.name, text], *below]
    return entries


def _lasso_rows(fitted: Fitted, output: int) -> Cells:
    """A header, a row for each term that stayed, and rows of two cells that count the others."""
    listed, estimates = fitted.listing, fitted.listed_estimates[:, output]
    design, plain = fitted.design, fitted.plain_columns[listed.columns]
    stayed = plain & ((estimates != 0) | ((listed.columns == 0) & design.intercept))
    shown = np.flatnonzero(stayed)[:_MOST_ROWS]
    names = [listed.names[j] for j in shown]
    table = {"term": names, "estimate": [number(float(x), 6) for x in estimates[shown]]}
    if ratio := fitted.distribution.link.ratio:
        with np.errstate(over="ignore"):
            table[ratio] = [number(float(x), 4) for x in np.exp(estimates[shown])]
        table[ratio][: listed.n_thresholds] = "-" * listed.n_thresholds
    if fitted.selection is not None and (path := fitted.selection.lasso_path):
        counts = [path.folds_kept.get(name) for name in names]
        table["folds kept"] = ["" if n is None else f"{n} of {path.n_folds}" for n in counts]
    rows = [list(table), *map(list, zip(*table.values(), strict=True))]
    if more := int(stayed.sum()) - len(shown):
        rows.append(["...", f"and {more:,} more that stayed, which the JSON holds"])
    terms = {term.name: term for term in design.listed_terms}
    rows += [[s.term, _smoothing_text(fitted, terms[s.term], s)] for s in fitted.smoothing]
    if left := int((plain & ~stayed).sum()):
        rows.append(["...", f"{counted(left, 'term')} left the model"])
    return rows


def _smoothing_text(fitted: Fitted, term: Term, found: Smoothing) -> str:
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


def _effect_rows(term: Term, found: Smoothing) -> Iterator[list[str]]:
    """For a term with slopes: each effect's SD, and its correlations with those before it."""
    first = 0
    for names in term.effects if found.sds else ():
        for j, name in enumerate(names, first):
            others = zip(found.correlation[j][first:j], found.sds[first:], names, strict=False)
            ties = [f"{r:z.2f} with {other}" for r, sd, other in others if sd and found.sds[j]]
            related = f"; correlation {', '.join(ties)}" if ties else ""
            yield [f"  {name}", f"SD {number(found.sds[j])}{related}"]
        first += len(names)
