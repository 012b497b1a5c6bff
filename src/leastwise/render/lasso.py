"""A lasso model's table: the terms that stayed, and no errors."""

import numpy as np

from leastwise.model.fitted import Fitted
from leastwise.notes import counted
from leastwise.render.smoothing import smoothing_text
from leastwise.render.text import number


def lasso_rows(fitted: Fitted, output: int, most: int) -> list[list[str]]:
    """A header, a row for each term that stayed, and rows of two cells that count the others."""
    listed, estimates = fitted.listing, fitted.listed_estimates[:, output]
    design, plain = fitted.design, fitted.plain_columns[listed.columns]
    stayed = plain & ((estimates != 0) | ((listed.columns == 0) & design.intercept))
    shown = np.flatnonzero(stayed)[:most]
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
    rows += [[s.term, smoothing_text(fitted, terms[s.term], s)] for s in fitted.smoothing]
    if left := int((plain & ~stayed).sum()):
        rows.append(["...", f"{counted(left, 'term')} left the model"])
    return rows
