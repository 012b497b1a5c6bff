"""Which terms of a penalised fit the rows give no evidence for."""

from collections.abc import Mapping, Sequence

import numpy as np

from leastwise.numeric import Indices, Matrix, Vector
from leastwise.selection.automatic.parts import Part
from leastwise.solvers.core.inner import minimum, obeying
from leastwise.solvers.core.loop import Fit

# The logarithm of the Bayes factor that a term needs, against leaving it out.
_LEAST_EVIDENCE = -0.25
_GONE = 1e15  # a factor on a strength that leaves nothing of its term


def pruned(fit: Fit, parts: Sequence[Part]) -> tuple[tuple[Part, ...], Matrix, float]:
    """The parts that stay; and the coefficients and the degrees of freedom without the others."""
    step, frame, point = fit.step, fit.loss.frame, fit.point
    numbers = {penalty.term.name: j for j, penalty in enumerate(frame.terms)}
    terms = {part: [numbers[penalty.term.name] for penalty in part.penalties] for part in parts}
    # A curve for each level averages 0 there, so it needs the levels' own effects.
    curved = (part for part in parts if part.design.terms[0].kind == "smooth")
    needed = {(found,) for part in curved for found in part.inputs if found.levels}
    places = {
        part: np.r_[tuple(frame.coordinates[j] for j in terms[part])]
        for part in parts
        if part.inputs not in needed
    }
    if dropped := _needless(fit, places):
        strengths = step.penalty.strengths.copy()
        for j in (j for part in dropped for j in terms[part]):
            strengths[frame.strengths[j]] *= _GONE
        step = obeying(minimum(step.expansion, step.hessian, step.penalty.retuned(strengths)))
        point = step.point.copy()
        point[np.concatenate([places[part] for part in dropped])] = 0
    kept = tuple(part for part in parts if part not in dropped)
    return kept, frame.coefficients(point), step.effective_df


def _needless(fit: Fit, places: Mapping[Part, Indices]) -> list[Part]:
    """Of some parts with their coordinates, those to leave out.

    The weakest goes first and the rest are judged without it, so of two alike one stays.
    """
    step, n_dense, unit = fit.step, fit.loss.frame.n_dense, np.sqrt(fit.step.factor.diagonal)
    # In these units each coordinate's prior is standard normal.
    root = (step.factor.root() * unit[:, None])[:n_dense]
    covariance, effects = root @ root.T, step.point.ravel() * unit / (fit.dispersion[0] or 1) ** 0.5
    dropped, scores = [], {}
    for part, at in places.items():
        if at[0] < n_dense:
            scores[part] = _evidence(covariance[np.ix_(at, at)], effects[at])
            continue
        # Eliminated levels are all but independent.
        left = np.maximum(1 - step.degrees_of_freedom[at], np.finfo(float).eps)
        if (np.square(effects[at]) / left + np.log(left)).sum() / 2 < _LEAST_EVIDENCE:
            dropped.append(part)
    for part in sorted((p for p in scores if scores[p] < _LEAST_EVIDENCE), key=scores.__getitem__):
        at = places[part]
        own = covariance[np.ix_(at, at)]
        if _evidence(own, effects[at]) < _LEAST_EVIDENCE:
            dropped.append(part)
            slopes = np.linalg.solve(own, covariance[at]).T
            effects[:n_dense] -= slopes @ effects[at]
            covariance -= slopes @ covariance[at]
    return dropped


def _evidence(covariance: Matrix, effects: Vector) -> float:
    """The prior's density at 0 over the posterior's, after Savage and Dickey."""
    try:
        lower = np.linalg.cholesky(covariance)
    except np.linalg.LinAlgError:  # the effects are known to within rounding
        return np.inf
    distance = np.square(np.linalg.solve(lower, effects)).sum()
    return float(distance / 2 + np.log(lower.diagonal()).sum())
