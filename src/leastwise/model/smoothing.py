"""What a fitted model tells of its smooth and shrunk terms."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import msgspec
import numpy as np

from leastwise.design.encode import Encoder
from leastwise.design.rows import Rows
from leastwise.design.terms import Term
from leastwise.model.fitted import Fitted
from leastwise.numeric import Matrix, Vector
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
            figures = np.dstack([fitted.estimates[term.columns], fitted.std_errors[term.columns]])
            entry["levels"] = [
                {"output": output, "level": level, **effect, "estimate": value, "std_error": error}
                for k, output in enumerate(fitted.outputs)
                for (level, effect), (value, error) in zip(
                    cells, figures[:, k].tolist(), strict=True
                )
            ]
        entries.append(entry)
    return entries


def new_level_variances(fitted: Fitted, rows: Rows, output: int = 0) -> Vector:
    """What a shrunk level that training did not have adds to a linear predictor's variance."""
    design, variances = fitted.design, np.zeros(rows.size)
    for term, covariance in spreads_of(fitted, output):
        if (new := design.category_of(term).codes(rows) < 0).any():
            z: Matrix = np.ones((1, 1))
            if term.effects:
                z = Encoder(design.effects_of(term)).predictors(rows)
            variances += new * np.maximum((z @ covariance * z).sum(axis=1), 0)
    return variances


def new_level_df(fitted: Fitted, rows: Rows) -> Vector:
    """At most the degrees of freedom of that variance, in a mixed model; else infinite."""
    df = np.full(rows.size, np.inf)
    for term in fitted.design.shrunk_terms if fitted.freedom.mixed else ():
        category = fitted.design.category_of(term)
        df = np.minimum(df, np.where(category.codes(rows) < 0, len(category.levels) - 1, np.inf))
    return np.asarray(np.maximum(df, 1))


def spreads_of(fitted: Fitted, output: int = 0) -> Iterator[tuple[Term, Matrix]]:
    """The shrunk terms, each with the covariance of a level's effects where that is known."""
    terms = {term.name: term for term in fitted.design.shrunk_terms}
    for found in fitted.smoothing:
        if found.sds:
            yield terms[found.term], np.outer(found.sds, found.sds) * found.correlation
        elif found.sd is not None:
            yield terms[found.term], np.square([[found.sd]])
        elif found.term in terms and fitted.uncertainty:
            yield terms[found.term], np.array([[_mean_square(fitted, terms[found.term], output)]])


def _mean_square(fitted: Fitted, term: Term, output: int) -> float:
    """Of the true effects of the levels, given the rows. Several outputs share no one SD."""
    found, at = fitted.uncertainty, term.columns
    assert found is not None
    parts = fitted.coef[at, output], found.root(output)[at], found.level_root(output)[at]
    total = sum(float(np.square(part).sum()) for part in parts)
    return total / term.size / fitted.design.output_variables[output].scale ** 2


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
