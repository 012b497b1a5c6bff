"""What a fitted model tells of its smooth and shrunk terms."""

from typing import Any

import msgspec
import numpy as np

from leastwise.design.matrix import DesignMatrix
from leastwise.design.rows import Rows
from leastwise.model.fitted import Fitted
from leastwise.numeric import Matrix, Vector
from leastwise.penalties.terms import is_unpenalised as is_unpenalised


def smoothing(fitted: Fitted) -> list[dict[str, Any]]:
    """As in the JSON. A shrunk term has the effect of each level, with its standard error."""
    design, entries = fitted.design, []
    terms = {term.name: term for term in design.listed_terms}
    for found in fitted.smoothing:
        entry, term = msgspec.to_builtins(found), terms[found.term]
        if term.kind == "shrunk":
            levels = design.category_of(term).levels
            estimates, errors = (
                a[term.columns].T.tolist() for a in (fitted.estimates, fitted.std_errors)
            )
            entry["levels"] = [
                {"output": output, "level": level, "estimate": estimate, "std_error": error}
                for output, *own in zip(fitted.outputs, estimates, errors, strict=False)
                for level, estimate, error in zip(levels, *own, strict=True)
            ]
        entries.append(entry)
    return entries


def new_level_variances(fitted: Fitted, rows: Rows) -> Vector:
    """What a shrunk level that training did not have adds to a linear predictor's variance."""
    design, variances = fitted.design, np.zeros(rows.size)
    deviations = {found.term: found.sd for found in fitted.smoothing}
    for term in design.listed_terms if deviations else ():
        if deviation := deviations.get(term.name):
            variances[design.category_of(term).codes(rows) < 0] += deviation**2
    return variances


def level_spreads(fitted: Fitted, rows: Rows, x: DesignMatrix) -> Matrix:
    """By class, row and direction: a root of the covariance that the row's shrunk levels add."""
    n_classes, uncertainty = fitted.coef.shape[1] + 1, fitted.uncertainty
    parts: list[Matrix] = [np.empty((n_classes, rows.size, 0))]
    if uncertainty is not None and uncertainty.level_roots is not None:
        own = [x @ uncertainty.level_root(k) for k in range(n_classes - 1)]
        parts.append(np.array([0 * own[0], *own]))
    if (variances := new_level_variances(fitted, rows)).any():
        # A new level moves all the predictors of ordered classes alike.
        moved = np.ones((n_classes, 1)) if fitted.distribution.orders_classes else np.eye(n_classes)
        parts.append(moved[:, None] * np.sqrt(variances)[:, None])
    return np.dstack(parts)
