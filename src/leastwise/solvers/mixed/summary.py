"""The spread of a shrunk term's effects in the user's units, and what to say at a boundary."""

from collections.abc import Iterator

import numpy as np

from leastwise.design.design import INTERCEPT
from leastwise.notes import Note, listing
from leastwise.numeric import Matrix
from leastwise.penalties.penalty import RandomTerm
from leastwise.solvers.core.inner import Step
from leastwise.solvers.mixed.variances import covariance_root, level_noise

# A variance is 0 below this share of a level's noise, or where all levels hold so few df.
_NO_VARIANCE, _NO_DF = 1e-6, 1e-4


def effects_root(term: RandomTerm, step: Step) -> Matrix:
    """Of the covariance of a level's effects, for a dispersion of 1. What has faded is 0."""
    root = covariance_root(term, step.penalty)
    least = max(_NO_VARIANCE, _NO_DF / term.n_levels) * level_noise(term, step)
    root = root * (np.square(root).sum(axis=0) > least)
    return root if term.penalty.basis is None else np.asarray(term.penalty.basis[0] @ root)


def boundary_notes(term: RandomTerm, step: Step) -> Iterator[Note]:
    """For each set of related effects whose covariance is singular."""
    root, own = effects_root(term, step), term.penalty.term
    group = ":".join(own.factors)
    for at, names in zip(term.penalty.related, own.effects or [(INTERCEPT,)], strict=True):
        rank = int(root[at, at].any(axis=0).sum())
        named = listing(["the intercept" if name == INTERCEPT else name for name in names])
        if rank == len(names):
            continue
        if not rank:
            where = f" in {named}" if own.effects else ""
            found = (
                f"The levels of {group} differ{where} no more than chance would make them, so the "
                "best estimate of that SD is 0."
            )
        elif len(names) == 2:
            sign = "+" if (root @ root.T)[at, at][0, 1] > 0 else "-"
            found = (
                f"Among the levels of {group}, {named} vary only together, so the best estimate "
                f"of their correlation is {sign}1."
            )
        else:
            found = (
                f"Among the levels of {group}, the {len(names)} effects of {named} vary in only "
                f"{rank} independent way{'s' * (rank > 1)}."
            )
        message = f"{found} This is a result and no failure: more levels or rows might show more."
        yield Note("boundary-fit", message, own.factors)
