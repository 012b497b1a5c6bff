"""One row for a basis in a table of coefficients, whose own p-values would mean nothing."""

import math

from leastwise.design.terms import Term
from leastwise.model.fitted import Fitted
from leastwise.model.questions.hypotheses import Tester
from leastwise.notes import counted
from leastwise.penalties.terms import PENALISED_KINDS
from leastwise.render.smoothing import effect_rows, smoothing_text
from leastwise.render.text import number, p_value

# People read and quote the coefficients of a polynomial up to a cubic.
_MOST_POWERS = 3


def is_summarised(fitted: Fitted, term: Term) -> bool:
    """Whether a table gives the term one row, and not one for each of its coefficients."""
    if term.kind in PENALISED_KINDS:
        return term.size > 0
    if term.kind != "basis" or term.size < 2:
        return False
    columns = fitted.design.columns[term.columns]
    return term.size > _MOST_POWERS or any(map(fitted.design.is_unit_free, columns))


def table_entries(fitted: Fitted, output: int) -> list[int | list[str]]:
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
            text = smoothing_text(fitted, term, smoothed[term.name])
            below = list(effect_rows(term, smoothed[term.name]))
        elif tester is not None and not math.isnan((test := tester.terms([term])).statistic):
            name = "χ²" if test.df_residual is None else "F"
            text += f"; {name} {number(test.statistic)} on {number(test.df)} df"
            text += f", p {p_value(test.p_value)}"
        entries[term.start - first : term.stop - first] = [[term.name, text], *below]
    return entries
