"""One row for a basis in a table of coefficients, whose own p-values would mean nothing."""

import math
from collections.abc import Iterator

from leastwise.design.terms import Term
from leastwise.model.fitted import Fitted
from leastwise.model.hypotheses import Tester
from leastwise.notes import counted
from leastwise.render.text import number, p_value

# People read and quote the coefficients of a polynomial up to a cubic.
_MOST_POWERS = 3


def is_summarised(fitted: Fitted, term: Term) -> bool:
    """Whether a table gives the term one row, and not one for each of its coefficients."""
    if term.kind != "basis" or term.size < 2:
        return False
    columns = fitted.design.columns[term.columns]
    return term.size > _MOST_POWERS or any(map(fitted.design.is_unit_free, columns))


def summary_rows(fitted: Fitted, output: int) -> Iterator[tuple[Term, list[str]]]:
    """Each such term with its row: its name, and its joint test in words."""
    terms = [term for term in fitted.design.terms if is_summarised(fitted, term)]
    tester = Tester(fitted, [output]) if terms and fitted.uncertainty else None
    for term in terms:
        text = counted(term.size, "coefficient")
        if tester is not None and not math.isnan((test := tester.terms([term])).statistic):
            name = "χ²" if test.df_residual is None else "F"
            text += (
                f"; {name} {number(test.statistic)} on {test.df:,} df, p {p_value(test.p_value)}"
            )
        yield term, [term.name, text]
