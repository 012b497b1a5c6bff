"""Standard errors of a model with smooth or shrunk terms.

A sandwich alone would take the penalised effects for fixed, and miss that they were drawn: the
intercept of a few groups would look as sure as that of many. So each penalty adds its share of
the classical covariance, as in mgcv. Levels that lie within clusters need none, for there the
clusters' own spread shows it.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import msgspec
import numpy as np

from leastwise.design.categorical import Category
from leastwise.design.rows import Rows
from leastwise.design.terms import Term
from leastwise.inference.covariance.clustered import is_nested
from leastwise.inference.covariance.mm import with_true_curvature
from leastwise.inference.covariance.solved import Errors, Sandwich, Solved, copies_of
from leastwise.inference.freedom import coefficient_rows
from leastwise.inference.uncertainty import Uncertainty
from leastwise.penalties.terms import is_unpenalised
from leastwise.summary.gram import square_root
from leastwise.summary.sums import Sums

_MATTERS = 1.15  # an error this much too small leaves a 95% interval 91%
# A sandwich of more products than this is tried on the coefficients alone first, with a margin.
_COSTLY, _MAY_MATTER = 1e9, 1.08


def with_penalties(
    fit: Solved, sandwich: Callable[[Solved], Errors], clusters: Sequence[Category] = ()
) -> Errors:
    """A sandwich over rows or these clusters, with what any penalties add to it."""
    solution, classical, shrinkage = fit.solution, fit.classical, fit.solution.shrinkage
    if fit.settings.robust and fit.problem.has_levels_or_terms:
        fit = with_true_curvature(fit)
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


def with_variances(fit: Solved, chosen: Errors) -> Errors:
    """With what a mixed model's errors owe to its variances being estimated.

    Its random effects take up much of what makes rows differ. So a sandwich that was not asked for
    is kept only where it matters, and then makes no error smaller.
    """
    (found, notes), mixed, own = chosen, fit.solution.mixed, fit.classical
    if mixed is None:
        return chosen
    settings = fit.settings
    widening = mixed.widening if settings.se == "classical" else mixed.restricted
    if widening is not None:
        roots, (left, right) = own.roots.copy(), widening
        roots[:, :, : len(left)] += roots[:, :, : len(left)] @ left @ right.T
        own = msgspec.structs.replace(own, roots=roots)
    is_asked = not settings.classical_errors or fit.solution.dispersion is not None
    if found is fit.classical or not (is_asked or _is_wider(fit, found, own)):
        found, notes = own, []
    elif not is_asked and len(own.roots) == 1:
        found = fit.at_least(found, own)
    if settings.se == "classical" and not fit.problem.family.is_least_squares:
        return found, notes  # z tests, as in glmer
    return msgspec.structs.replace(found, satterthwaite=mixed.satterthwaite), notes


def spread_may_matter(fit: Solved) -> bool:
    """False if a cheap pass shows that `with_variances` would not keep a costly sandwich."""
    whole = fit.sandwich
    if fit.solution.mixed is None or fit.problem.rows.n_rows * whole.root.shape[1] ** 2 < _COSTLY:
        return True
    sandwich = replace(whole, root=whole.root @ fit.directions.T)
    step = partial(_variance_sums, sandwich)
    seen, expected = fit.dataset.reduce(step, sandwich.chunk_rows, "Checking").parts
    seen = seen * fit.n_rows / fit.residual_df / np.square(fit.classical.scales[:, None])
    return bool((1 + seen - expected > _MAY_MATTER**2).any())


def _variance_sums(sandwich: Sandwich, rows: Rows) -> Sums:
    """By direction: what the rows add to its variance, by their residuals and under the model."""
    white = sandwich.whitened(rows)
    seen = (np.square(white.gradients) / copies_of(rows)[:, None]).sum(axis=1)
    return Sums((seen, np.square(white.factors).sum(axis=(0, 1))))


def _is_wider(fit: Solved, found: Uncertainty, own: Uncertainty) -> bool:
    """Whether some coefficient's error is so much larger that its usual interval would mislead."""
    tested = is_unpenalised(fit.design)[: fit.design.n_fixed]
    errors = [
        np.hypot.reduce(coefficient_rows(fit.design, each.roots), axis=2) * each.scales[:, None]
        for each in (found, own)
    ]
    return bool((errors[0] > _MATTERS * errors[1])[:, tested].any())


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
