"""What a fitted model tells of its smooth and shrunk terms."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import msgspec
import numpy as np

from leastwise.design.encode import Encoder
from leastwise.design.matrix import DesignMatrix
from leastwise.design.rows import Rows
from leastwise.design.terms import Term
from leastwise.model.fitted import Fitted
from leastwise.numeric import Matrix, Vector
from leastwise.penalties.terms import is_unpenalised as is_unpenalised
from leastwise.solvers.solution import Smoothing


def smoothing(fitted: Fitted) -> list[dict[str, Any]]:
    """As in the JSON. A shrunk term has the effect of each level, with its standard error."""
    design, entries = fitted.design, []
    terms = {term.name: term for term in design.listed_terms}
    for found in fitted.smoothing:
        entry, term = msgspec.to_builtins(found), terms[found.term]
        if term.kind == "shrunk":
            effects = [{"effect": name} for names in term.effects for name in names]
            if effects:
                entry["effects"] = [each["effect"] for each in effects]
            cells = list(product(design.category_of(term).levels, effects or [{}]))
            estimates, errors = (
                a[term.columns].T.tolist() for a in (fitted.estimates, fitted.std_errors)
            )
            entry["levels"] = [
                {
                    "output": output,
                    "level": level,
                    **effect,
                    "estimate": estimate,
                    "std_error": error,
                }
                for output, *own in zip(fitted.outputs, estimates, errors, strict=False)
                for (level, effect), estimate, error in zip(cells, *own, strict=True)
            ]
        entries.append(entry)
    return entries


def new_level_variances(fitted: Fitted, rows: Rows) -> Vector:
    """What a shrunk level that training did not have adds to a linear predictor's variance."""
    design, variances = fitted.design, np.zeros(rows.size)
    for term, covariance in spreads_of(fitted):
        if (new := design.category_of(term).codes(rows) < 0).any():
            z = (
                Encoder(design.effects_of(term)).predictors(rows)
                if term.effects
                else np.ones((1, 1))
            )
            variances += new * np.maximum((z @ covariance * z).sum(axis=1), 0)
    return variances


def new_level_df(fitted: Fitted, rows: Rows) -> Vector:
    """At most the degrees of freedom of that variance, in a mixed model; else infinite."""
    df = np.full(rows.size, np.inf)
    for term in fitted.design.shrunk_terms if fitted.freedom.mixed else ():
        category = fitted.design.category_of(term)
        df = np.minimum(df, np.where(category.codes(rows) < 0, len(category.levels) - 1, np.inf))
    return np.asarray(np.maximum(df, 1))


def spreads_of(fitted: Fitted) -> Iterator[tuple[Term, Matrix]]:
    """The shrunk terms, each with the covariance of a level's effects where that is known."""
    terms = {term.name: term for term in fitted.design.shrunk_terms}
    for found in fitted.smoothing:
        if found.sds:
            yield terms[found.term], np.outer(found.sds, found.sds) * found.correlation
        elif found.sd is not None:
            yield terms[found.term], np.square([[found.sd]])


def without_levels(fitted: Fitted, terms: Sequence[Term]) -> Fitted:
    """The model for a typical level of some shrunk terms: with their effects known to be 0."""
    kept, names = np.ones((len(fitted.coef), 1)), {term.name for term in terms}
    for term in terms:
        kept[term.columns] = 0
    if (found := fitted.uncertainty) is not None:
        own = found.level_roots if kept[found.first_level, 0] else None
        found = msgspec.structs.replace(found, roots=found.roots * kept, level_roots=own)
    smoothing = [Smoothing(s.term, 0.0) if s.term in names else s for s in fitted.smoothing]
    return msgspec.structs.replace(
        fitted, coef=fitted.coef * kept, uncertainty=found, smoothing=tuple(smoothing)
    )


def random_columns(fitted: Fitted) -> slice:
    """Those of a mixed model's random effects. Its other effects are those of the population."""
    terms = fitted.design.shrunk_terms if fitted.mixed else ()
    return slice(terms[0].start, terms[-1].stop) if terms else slice(0, 0)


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
