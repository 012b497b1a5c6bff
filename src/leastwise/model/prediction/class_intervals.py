"""Confidence intervals for the probabilities of several classes."""

import numpy as np

from leastwise.design.matrix import DesignMatrix
from leastwise.families.family import Family
from leastwise.families.ordinal import Ordinal
from leastwise.numeric import Matrix, Vector

# Each row has a vector for each class, as long as all the coefficients.
_MOST_CELLS = 500_000


def class_intervals(
    family: Family, x: DesignMatrix, eta: Matrix, roots: Matrix, own: Matrix, critical: Vector
) -> Matrix:
    """By end, class and row. They are symmetric in each class's log-odds against all the others.

    `own` is a root, by class and row, of any covariance beside that of `roots`.
    """
    ends = np.empty((2, eta.shape[1] + 1, len(eta)))
    size = max(_MOST_CELLS // (len(roots) * roots.shape[2]), 16)
    for start in range(0, len(eta), size):
        run = slice(start, start + size)
        spread = _spread(x[run], roots, own[:, run])
        if isinstance(family, Ordinal):
            log_odds, errors = _ordered_log_odds(family, eta[run], spread[1:])
        else:
            log_odds, errors = _log_odds(eta[run], spread)
        for end, sign in zip(ends, (-1, 1), strict=True):
            end[:, run] = np.exp(-np.logaddexp(0, -log_odds - sign * critical[run] * errors))
    return ends


def _spread(x: DesignMatrix, roots: Matrix, own: Matrix) -> Matrix:
    """By class, row and direction: a root of the linear predictors' covariance. The first is 0."""
    spread = np.zeros((len(roots) + 1, len(x), roots.shape[2]))
    for place, root in zip(spread[1:], roots, strict=True):
        place[:] = x @ root
    return np.dstack([spread, own]) if own.shape[2] else spread


def _ordered_log_odds(family: Ordinal, eta: Matrix, spread: Matrix) -> tuple[Matrix, Matrix]:
    """As `_log_odds`. A class lies between two thresholds, and all the others beyond them."""
    inside, (higher, lower, density) = family.log_probabilities(eta).T, family.link.logs(eta.T)
    nothing = np.full((1, len(eta)), -np.inf)
    outside = np.logaddexp(np.vstack([nothing, lower]), np.vstack([higher, nothing]))
    slopes = np.zeros((len(inside), *spread.shape[1:]))
    slopes[1:] = np.exp(density - (inside + outside)[1:])[:, :, None] * spread
    slopes[:-1] -= np.exp(density - (inside + outside)[:-1])[:, :, None] * spread
    return inside - outside, np.linalg.norm(slopes, axis=2)


def _log_odds(eta: Matrix, spread: Matrix) -> tuple[Matrix, Matrix]:
    """With their standard errors, by class and row."""
    every, rows = np.vstack([np.zeros(len(eta)), eta.T]), np.arange(len(eta))
    # 1 - p has no digits left for a class that is sure, so the likeliest is set against its rivals.
    top = every.argmax(axis=0)
    rivals = every.copy()
    rivals[top, rows] = -np.inf
    against, total = np.logaddexp.reduce(rivals), np.logaddexp.reduce(every)
    lead = spread[top, rows] - np.einsum("kn,knr->nr", np.exp(rivals - against), spread)
    others = -np.expm1(rivals - total)
    spread -= spread[top, rows] - np.exp(against - total)[:, None] * lead
    log_odds = every - total - np.log(others)
    errors = np.sqrt(np.einsum("knr,knr->kn", spread, spread)) / others
    log_odds[top, rows] = every[top, rows] - against
    errors[top, rows] = np.linalg.norm(lead, axis=1)
    return log_odds, errors
