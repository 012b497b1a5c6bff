"""Confidence intervals for the probabilities of several classes."""

import numpy as np

from leastwise.design.matrix import DesignMatrix
from leastwise.numeric import Matrix, Vector

# Each row has a vector for each class, as long as all the coefficients.
_MOST_CELLS = 500_000


def class_intervals(
    x: DesignMatrix, eta: Matrix, roots: Matrix, own: Matrix, critical: Vector
) -> Matrix:
    """By end, class and row. They are symmetric in each class's log-odds against all the others.

    `own` is a root, by class and row, of any covariance beside that of `roots`.
    """
    ends = np.empty((2, eta.shape[1] + 1, len(eta)))
    size = max(_MOST_CELLS // (len(roots) * roots.shape[2]), 16)
    for start in range(0, len(eta), size):
        run = slice(start, start + size)
        log_odds, errors = _log_odds(x[run], eta[run], roots, own[:, run])
        for end, sign in zip(ends, (-1, 1), strict=True):
            end[:, run] = np.exp(-np.logaddexp(0, -log_odds - sign * critical[run] * errors))
    return ends


def _log_odds(x: DesignMatrix, eta: Matrix, roots: Matrix, own: Matrix) -> tuple[Matrix, Matrix]:
    """With their standard errors, by class and row."""
    every, rows = np.vstack([np.zeros(len(eta)), eta.T]), np.arange(len(eta))
    spread = np.zeros((len(every), len(eta), roots.shape[2]))
    for place, root in zip(spread[1:], roots, strict=True):
        place[:] = x @ root
    if own.shape[2]:
        spread = np.dstack([spread, own])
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
