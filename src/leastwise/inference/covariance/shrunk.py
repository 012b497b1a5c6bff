"""Standard errors of a model with smooth or shrunk terms.

A sandwich alone would take the penalised effects for fixed, and miss that they were drawn: the
intercept of a few groups would look as sure as that of many. So each penalty adds its share of
the classical covariance, as in mgcv. Levels that lie within clusters need none, for there the
clusters' own spread shows it.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import msgspec
import numpy as np

from leastwise.design.categorical import Category
from leastwise.design.terms import Term
from leastwise.inference.covariance.clustered import is_nested
from leastwise.inference.covariance.solved import Errors, Solved
from leastwise.inference.uncertainty import Uncertainty
from leastwise.summary.gram import square_root


def with_penalties(
    fit: Solved, sandwich: Callable[[Solved], Errors], clusters: Sequence[Category] = ()
) -> Errors:
    """A sandwich over rows or these clusters, with what any penalties add to it."""
    solution, classical, shrinkage = fit.solution, fit.classical, fit.solution.shrinkage
    if shrinkage is None:
        return sandwich(fit.orthonormal() if fit.settings.robust or fit.settings.quantile else fit)
    nested = [term for term in shrinkage.penalised if _is_nested(fit, term, clusters)]
    size = classical.roots.shape[2]
    rows = (shrinkage.penalty_root(term) for term in shrinkage.penalised if term not in nested)
    penalty = sum((r.T @ r for r in rows), np.zeros((size, size)))
    if nested:
        # A cluster's gradient by its own levels is 0, once the penalty's is counted.
        root = fit.sandwich.root.reshape(len(classical.roots), -1, size).copy()
        for term in nested:
            root[:, term.columns] = 0
        names = {term.name for term in nested}
        within = sum(s.effective_df for s in shrinkage.terms if s.term in names) / len(root)
        marginal = replace(
            solution, root=np.vstack(list(root)), effective_df=solution.effective_df - within
        )
        fit = replace(fit, solution=marginal)
    if nested or fit.settings.robust or fit.settings.quantile:
        fit = fit.orthonormal(penalty)
    robust, notes = sandwich(fit)
    prior = classical.roots @ square_root(penalty).T
    prior = prior * (classical.scales / robust.scales)[: len(robust.roots), None, None]
    return msgspec.structs.replace(robust, roots=np.dstack([robust.roots, prior])), notes


def with_levels(fit: Solved, found: Uncertainty) -> Uncertainty:
    """With the variance that each of very many levels has of its own."""
    shrinkage = fit.solution.shrinkage
    if shrinkage is None or shrinkage.level_roots is None:
        return found
    n_predictors, _, size, n_directions = shrinkage.level_roots.shape
    own = shrinkage.level_roots.reshape(n_predictors, -1, n_directions)
    own = np.ascontiguousarray(own * fit.classical.scales[:, None, None])
    first = shrinkage.first_level
    return msgspec.structs.replace(found, level_roots=own, first_level=first, level_size=size)


def _is_nested(fit: Solved, term: Term, clusters: Sequence[Category]) -> bool:
    if term.kind != "shrunk":
        return False
    return any(is_nested(fit.dataset, fit.design.category_of(term), way) for way in clusters)
