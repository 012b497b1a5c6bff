"""Which terms of a penalised fit the rows give no evidence for."""

from collections.abc import Sequence

import numpy as np

from leastwise.numeric import Indices, Matrix, Vector
from leastwise.solvers.core.frame import Frame
from leastwise.solvers.core.loop import Fit

# The logarithm of the Bayes factor that a term needs, against leaving it out.
_LEAST_EVIDENCE = -0.25


def needless(frame: Frame, fit: Fit, groups: Sequence[Sequence[int]], kept: set[int]) -> set[int]:
    """Of the groups of the frame's penalties, those to leave out; never one that is `kept`.

    The weakest goes first and the rest are judged without it, so of two alike one stays.
    """
    step, n_dense = fit.step, frame.n_dense
    root, unit = step.factor.root(), np.sqrt(step.factor.diagonal)
    # In these units each coordinate's prior is standard normal.
    root, effects = (
        root * unit[:, None],
        step.point.ravel() * unit / (fit.dispersion[0] or 1) ** 0.5,
    )
    places: dict[int, Indices] = {}
    dropped = set()
    for number in (number for number in range(len(groups)) if number not in kept):
        runs = (frame.coordinates[j] for j in groups[number])
        at = np.concatenate([np.arange(run.start, run.stop) for run in runs])
        if at[0] < n_dense:
            places[number] = at
            continue
        # Eliminated levels are all but independent.
        left = np.maximum(1 - step.degrees_of_freedom[at], np.finfo(float).eps)
        if (np.square(effects[at]) / left + np.log(left)).sum() / 2 < _LEAST_EVIDENCE:
            dropped.add(number)
    covariance, effects = root[:n_dense] @ root[:n_dense].T, effects[:n_dense]
    scores = {n: _evidence(covariance[np.ix_(at, at)], effects[at]) for n, at in places.items()}
    for number in sorted(
        (n for n in scores if scores[n] < _LEAST_EVIDENCE), key=scores.__getitem__
    ):
        at = places[number]
        own = covariance[np.ix_(at, at)]
        if _evidence(own, effects[at]) < _LEAST_EVIDENCE:
            dropped.add(number)
            slopes = np.linalg.solve(own, covariance[at]).T
            effects, covariance = (
                effects - slopes @ effects[at],
                covariance - slopes @ covariance[at],
            )
    return dropped


def _evidence(covariance: Matrix, effects: Vector) -> float:
    """The prior's density at 0 over the posterior's, after Savage and Dickey."""
    try:
        lower = np.linalg.cholesky(covariance)
    except np.linalg.LinAlgError:  # the effects are known to within rounding
        return np.inf
    distance = np.square(np.linalg.solve(lower, effects)).sum()
    return float(distance / 2 + np.log(lower.diagonal()).sum())
