"""Which terms of a penalised fit the rows give no evidence for."""

from collections.abc import Mapping, Sequence

import numpy as np

from leastwise.numeric import Indices, Matrix, Vector
from leastwise.selection.automatic.parts import Part
from leastwise.solvers.core.frame import Frame
from leastwise.solvers.core.inner import minimum, obeying
from leastwise.solvers.core.loop import Fit

# The logarithm of the Bayes factor that a term needs, against leaving it out.
_LEAST_EVIDENCE = -0.25
_GONE = 1e15  # a factor on a strength that leaves nothing of its term


def coordinates_of(frame: Frame) -> dict[str, tuple[slice, slice]]:
    """By term's name, and under "" for the intercept: its coordinates and its strengths."""
    each = zip(frame.terms, frame.coordinates, frame.strengths, strict=True)
    terms = {penalty.term.name: (at, own) for penalty, at, own in each}
    return {"": (slice(frame.gaps.stop * frame.n_joint), slice(0)), **terms}


def pruned(fit: Fit, parts: Sequence[Part]) -> tuple[dict[Part, float], Matrix, float]:
    """The parts that stay, with their evidence; and the coefficients and df without the others."""
    step, point, terms = fit.step, fit.point, coordinates_of(fit.loss.frame)
    # A curve for each level averages 0 there, so it needs the levels' own effects.
    curved = (part for part in parts if part.design.terms[0].kind == "smooth")
    needed = {(found,) for part in curved for found in part.inputs if found.levels}
    optional = (part for part in parts if part.inputs not in needed)
    places = {p: np.r_[tuple(terms[term.name][0] for term in p.design.terms)] for p in optional}
    scores = _scores(fit, places)
    if dropped := [part for part in scores if scores[part] < _LEAST_EVIDENCE]:
        strengths = step.penalty.strengths.copy()
        for term in (term for part in dropped for term in part.design.terms):
            strengths[terms[term.name][1]] *= _GONE
        step = obeying(minimum(step.expansion, step.hessian, step.penalty.retuned(strengths)))
        point = step.point.copy()
        point[np.concatenate([places[part] for part in dropped])] = 0
    kept = {part: scores.get(part, 0.0) for part in parts if part not in dropped}
    return kept, fit.loss.frame.coefficients(point), step.effective_df


def _scores(fit: Fit, places: Mapping[Part, Indices]) -> dict[Part, float]:
    """The evidence for each of some parts with their coordinates.

    The weakest goes first and the rest are judged without it, so of two alike one stays.
    """
    step, n_dense, unit = fit.step, fit.loss.frame.n_dense, np.sqrt(fit.step.factor.diagonal)
    # In these units each coordinate's prior is standard normal.
    root = (step.factor.root() * unit[:, None])[:n_dense]
    effects = step.point.ravel() * unit / (fit.dispersion[0] or 1) ** 0.5
    scores = {}
    for part, at in places.items():
        if at[0] < n_dense:
            scores[part] = _evidence(root[at], effects[at])
            continue
        # Eliminated levels are all but independent.
        left = np.maximum(1 - step.degrees_of_freedom[at], np.finfo(float).eps)
        scores[part] = float((np.square(effects[at]) / left + np.log(left)).sum() / 2)
    dense = (part for part, at in places.items() if at[0] < n_dense)
    weak = sorted((p for p in dense if scores[p] < _LEAST_EVIDENCE), key=scores.__getitem__)
    for count, part in enumerate(weak, 1):
        at = places[part]
        scores[part] = _evidence(own := root[at], effects[at])
        if scores[part] < _LEAST_EVIDENCE:
            rest = np.concatenate([at[:0], *(places[other] for other in weak[count:])])
            slopes = root[rest] @ np.linalg.solve(own @ own.T, own).T
            effects[rest] -= slopes @ effects[at]
            root[rest] -= slopes @ own
    return scores


def _evidence(root: Matrix, effects: Vector) -> float:
    """The prior's density at 0 over that of a posterior with this root (Savage and Dickey)."""
    try:
        lower = np.linalg.cholesky(root @ root.T)
    except np.linalg.LinAlgError:  # the effects are known to within rounding
        return np.inf
    distance = np.square(np.linalg.solve(lower, effects)).sum()
    return float(distance / 2 + np.log(lower.diagonal()).sum())
