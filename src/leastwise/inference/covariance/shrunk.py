"""Standard errors of a model with smooth or shrunk terms.

A sandwich alone would take the penalised effects for fixed, and miss that they were drawn: the
intercept of a few groups would look as sure as that of many. So each penalty adds its share of
the classical covariance, as in mgcv. Levels that lie within clusters need none, for there the
clusters' own spread shows it.
"""

from collections.abc import Sequence
from dataclasses import replace

import msgspec
import numpy as np

from leastwise.design.categorical import Category
from leastwise.design.terms import Term
from leastwise.inference.covariance.clustered import is_nested
from leastwise.inference.covariance.covariance import Classical, Covariance, Uncertainty
from leastwise.notes import Note
from leastwise.solvers.problem import Problem
from leastwise.solvers.solution import Solution
from leastwise.summary.gram import square_root


class WithShrinkage(Covariance):
    """Another kind of error, with what the penalties add to it."""

    def __init__(self, inner: Covariance, clusters: Sequence[Category]) -> None:
        self._inner, self._clusters = inner, clusters

    def estimate(
        self, problem: Problem, solution: Solution, classical: Uncertainty
    ) -> tuple[Uncertainty | None, list[Note]]:
        shrinkage, notes = solution.shrinkage, list[Note]()
        assert shrinkage is not None
        found: Uncertainty | None = classical
        if not isinstance(self._inner, Classical):
            found, notes = self._robust(problem, solution, classical)
        if found is None or shrinkage.level_roots is None:
            return found, notes
        own = shrinkage.level_roots.swapaxes(0, 1) * classical.scales[:, None, None]
        changed = {"level_roots": np.ascontiguousarray(own), "first_level": shrinkage.first_level}
        return msgspec.structs.replace(found, **changed), notes

    def _robust(
        self, problem: Problem, solution: Solution, classical: Uncertainty
    ) -> tuple[Uncertainty | None, list[Note]]:
        shrinkage, root = solution.shrinkage, solution.root
        assert shrinkage is not None
        assert root is not None
        nested = [term for term in shrinkage.penalty_roots if self._is_nested(problem, term)]
        # A cluster's gradient by its own levels is 0, once the penalty's is counted.
        root = root.reshape(len(classical.roots), -1, root.shape[1]).copy()
        for term in nested:
            root[:, term.columns] = 0
        names = {term.name for term in nested}
        within = sum(s.effective_df for s in shrinkage.terms if s.term in names) / len(root)
        marginal = replace(
            solution, root=np.vstack(list(root)), effective_df=solution.effective_df - within
        )
        robust, notes = self._inner.estimate(problem, marginal, classical)
        if robust is None:
            return None, notes
        size = root.shape[2]
        rows = [r.reshape(-1, size) for t, r in shrinkage.penalty_roots.items() if t not in nested]
        prior = (
            classical.roots @ square_root(sum((r.T @ r for r in rows), np.zeros((size, size)))).T
        )
        prior = prior * (classical.scales / robust.scales)[: len(robust.roots), None, None]
        return msgspec.structs.replace(robust, roots=np.dstack([robust.roots, prior])), notes

    def _is_nested(self, problem: Problem, term: Term) -> bool:
        if term.kind != "shrunk":
            return False
        levels = problem.design.category_of(term)
        return any(is_nested(problem.rows.dataset, levels, way) for way in self._clusters)
